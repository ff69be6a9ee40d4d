"""Linear algebra on plain matrices: Cholesky factors, triangular solves and BLAS."""
