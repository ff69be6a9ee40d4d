"""Matrices that are singular, nearly singular or indefinite. Positive definite ones skip all this.

| Module | Holds |
|---|---|
| `rounding` | the tolerances |
| `indefinite` | a quick proof that a matrix is beyond repair |
| `numerical_rank`, `spectrum` | the rank of a matrix that is given by its entries, and its repair |
| `roots` | the rank of one that is given by a root, and the packing of every singular matrix |
| `support` | the test of a point against the support, and the pseudo-inverse |
| `maps` | how rounding errors pass through marginals, conditionals and affine maps |
| `spark` | Spark ML's rule |
"""
