"""`Covariance`, and the Python that calls the kernels in `nbdist.kernels.covariance`.

Start with `structures`, then `covariance`. A *form* is a way to give a matrix (as a covariance, a
precision, a Cholesky factor...), and a *structure* is a way to store it (dense, diagonal or low
rank). To *pack* is to validate and factor it into one flat array, which ends with a copy of the
user's input, the *given* array. A *stack* is a batch of matrices.

`packing` runs the factorisation and reports its errors. `maps` has marginals, affine maps and
conditionals. `gpu` adapts packed arrays for CUDA.
"""
