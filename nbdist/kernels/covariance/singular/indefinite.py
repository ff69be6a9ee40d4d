"""Prove, with no eigenvalues, that a matrix whose Cholesky factorisation failed is not valid.

`numerical_rank` accepts a matrix only if adding `TOLERATED` times its correlations' norm to their
diagonal makes it semidefinite, or adding `SLIGHT` times its largest variance does. So it is refused
if a second factorisation fails, with a little more than the larger of the two added to each
variance. That is how a sampler's bad proposal costs about what a good one does.

Both functions take the symmetrised float64 matrix. They return `NOT_FINITE`, `INDEFINITE`, or
`SINGULAR` if the matrix is still in doubt.
"""

import numpy as np

from nbdist._jit import Array, Mask, Real, fma, kernel, like, select, sqrt, strong, view, zero
from nbdist._jit.scratch import acquire, release
from nbdist.kernels.covariance.packed import INDEFINITE, NOT_FINITE, SINGULAR
from nbdist.kernels.covariance.singular.rounding import SLIGHT, TOLERATED, WILD
from nbdist.kernels.linalg import blas, cholesky

_MARGIN = 1.01  # far more than the factorisation's own rounding
_SAFE = 1e290  # within this factor of 1, it neither overflows nor underflows


@kernel(simd=True, short=True)
def _add_tolerance(S: Array, is_precision: bool, out: Array) -> tuple[Mask, Mask]:
    """Write S with its raised diagonal. Tell whether S is finite, and whether it is in range."""
    d = np.uint64(len(S))
    inverse_sd = out[0]
    largest = square = nan_unless_finite = zero(S)
    for i in range(d):
        inverse_sd[i] = select(S[i, i] > 0.0, 1.0 / sqrt(S[i, i]), 0.0)
        largest = select(S[i, i] > largest, S[i, i], largest)
        for j in range(i + np.uint64(1)):
            correlation = S[i, j] * inverse_sd[i] * inverse_sd[j]
            square = fma(correlation, correlation, square)
            nan_unless_finite = fma(S[i, j], 0.0, nan_unless_finite)
    norm, wild = sqrt(2.0 * square), WILD * like(S, len(S))  # at least the largest eigenvalue
    relative = _MARGIN * TOLERATED * select(norm < wild, norm, wild)
    absolute = fma(largest, 0.0 if is_precision else _MARGIN * SLIGHT, 1.0 / _SAFE)
    for i in range(d):
        for j in range(d):
            out[i, j] = S[i, j]
        out[i, i] += select(relative * S[i, i] > absolute, relative * S[i, i], absolute)
    return nan_unless_finite == 0.0, largest < _SAFE


@kernel(simd=True, inline=False)
def diagnose(S: Array, symmetric: Mask, is_precision: bool) -> Real:
    """Return the status of a small matrix, or of one in each SIMD lane."""
    scratch = acquire(S.size, zero(S))
    raised = view(scratch, 0, S.shape)
    finite, in_range = _add_tolerance(S, is_precision, raised)
    cholesky.eliminate(raised, raised)
    proved = symmetric & in_range & ~(scratch[S.size - 1] > 0.0)
    release(scratch)
    return select(finite, select(proved, zero(S) + INDEFINITE, SINGULAR), NOT_FINITE)


@kernel
def diagnose_large(S: Array, symmetric: bool, is_precision: bool, raised: Array, L: Array) -> Real:
    """Return the status of a large matrix, with two more of its size for scratch."""
    finite, in_range = _add_tolerance(S, is_precision, raised)
    if not finite:
        return strong(NOT_FINITE)
    proved = symmetric and in_range and not blas.factorize(raised, L)
    return strong(INDEFINITE if proved else SINGULAR)
