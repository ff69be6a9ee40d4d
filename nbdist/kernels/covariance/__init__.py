"""Covariance matrices as kernels see them. Start with `protocol`, then `diagonal`.

A matrix is factored once, as ``S = F F.T``. F is its *root*, and ``F^-1`` its *whitener*. These are
*packed* in one flat array, between a header and the user's input (the *given* array). A *structure*
is a storage scheme: dense, diagonal or low rank. The *adjoint* is the array in which a gradient is
accumulated. The Python side is `nbdist._core.covariance`.

| Module | Holds |
|---|---|
| `protocol` | what a structure must supply, and what a family's kernels may call |
| `base`, `triangular` | the two base classes, with the defaults |
| `dispatch` | `Structure`, and generic functions that a structure may specialise |
| `packed` | the header of the flat array in which a factored matrix is stored |
| `dense`, `diagonal`, `low_rank` | one structure each; `dense_layout` has the first one's array |
| `operations` | whole vectors and matrices, for the methods of `nbdist.Covariance` |
| `maps` | marginals, conditionals, affine maps and multiples |
| `singular/` | numerical rank, repair, the support, and Spark's rule |
| `missing/` | rows with missing values |
| `adjoint`, `scaled`, `kronecker` | gradients' sums; a matrix times a number; matrix-variate laws |
"""
