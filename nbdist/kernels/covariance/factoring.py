"""Factor a matrix whose rank is plain, and pack it in the layout that `packed` describes.

Each ``pack_*`` kernel writes a float64 `out` and returns a status. `coarse` is 1 for a matrix
that was given in float32, and 0 otherwise. `SINGULAR` from them means only that there is doubt,
which `numerical_rank.settle` removes.
"""

import numpy as np

from nbdist._jit import Array, Real, any_lane, fma, kernel, like, select, sqrt, zero
from nbdist.kernels.covariance import packed
from nbdist.kernels.covariance.packed import (
    INDEFINITE,
    LOGDET,
    NOT_A_FACTOR,
    NOT_FINITE,
    OK,
    RANK,
    REPAIRED,
    SINGULAR,
    SUBSPACE,
    SUPPORT,
    matrices,
)
from nbdist.kernels.covariance.singular import numerical_rank, rounding
from nbdist.kernels.linalg import cholesky, large
from nbdist.kernels.linalg.sizes import suits_blas
from nbdist.kernels.special.elementary import INF, NAN, log


@kernel(simd=True, short=True)
def _pack(A: Array, inverted: bool, coarse: Real, out: Array) -> Real:
    """Pack a covariance or, if `inverted`, a precision.

    The trace of its correlations' inverse bounds the least eigenvalue, and d the largest; a
    factorisation that merely succeeds proves nothing. A finite trace does prove that the
    matrix is finite.
    """
    d = len(A)
    if suits_blas(d, out):
        return zero(out) + large.pack(A, inverted, coarse, out)
    packed.start(d, not inverted, out)
    whitener, root, given = matrices(out, d, d)
    even = zero(out) == 0.0
    for i in range(np.uint64(d)):
        for j in range(np.uint64(i + 1)):
            given[i, j] = given[j, i] = cholesky.between(like(out, A[i, j]), like(out, A[j, i]))
            even &= A[i, j] == A[j, i]
    if any_lane(~even):
        even = cholesky.is_symmetric(A, rounding.asymmetry(coarse))
    own, inverse = (whitener, root) if inverted else (root, whitener)
    if inverted:  # factoring from the far corner gives a lower whitener
        cholesky.eliminate(given[::-1, ::-1], own.T[::-1, ::-1])
    else:
        cholesky.eliminate(given, own)
    cholesky.invert(own, inverse)
    logdet, trace = cholesky.logdet(own), zero(out)
    out[LOGDET] = -logdet if inverted else logdet
    for i in range(np.uint64(d)):
        row = zero(out)
        for j in range(np.uint64(i + 1)):
            k = i if inverted else j
            row = fma(inverse[i, j] * given[k, k], inverse[i, j], row)
        trace += row
    clear = trace * rounding.wider_cutoff(d, coarse, like(coarse, d)) < 1.0
    return select(clear & even, zero(out) + OK, SINGULAR)


@kernel(simd=True)
def pack_matrix(A: Array, coarse: Real, out: Array) -> Real:
    """Pack a covariance matrix."""
    return _pack(A, False, coarse, out)


@kernel(simd=True)
def pack_precision(P: Array, coarse: Real, out: Array) -> Real:
    """Pack the inverse of `P`."""
    return _pack(P, True, coarse, out)


@kernel(simd=True)
def pack_cholesky(L: Array, coarse: Real, out: Array) -> Real:
    """Pack ``L L.T``."""
    d = len(L)
    if suits_blas(d, out):
        return zero(out) + large.pack_cholesky(L, out)
    packed.start(d, False, out)
    whitener, root, given = matrices(out, d, d)
    for i in range(d):
        for j in range(d):
            root[i, j] = given[i, j] = L[i, j]
    cholesky.invert(root, whitener)
    out[LOGDET] = cholesky.logdet(root)
    status = select(cholesky.is_factor(given), zero(out) + OK, NOT_A_FACTOR)
    return select(cholesky.is_finite(given), status, NOT_FINITE)


@kernel
def pack_variances(variances: Array, least: Real, out: Array) -> Real:
    """Pack a diagonal matrix, with the variances up to `least` taken for zeros."""
    d = len(variances)
    packed.start(d, True, out)
    whitener, root, given = matrices(out, d, 1)
    for j in range(d):
        variance = given[0, j] = like(out, variances[j])
        if not abs(variance) < INF:
            out[LOGDET] = NAN
        elif variance > least:
            root[0, j] = sqrt(variance)
            whitener[0, j] = 1.0 / root[0, j]
            out[LOGDET] += log(variance)
        else:
            whitener[0, j] = root[0, j] = 0.0
            out[RANK], out[SUPPORT] = out[RANK] - 1.0, SUBSPACE
    return like(out, OK if abs(out[LOGDET]) < INF else NOT_FINITE)


@kernel
def pack_diagonal(variances: Array, coarse: Real, out: Array) -> Real:
    """Pack a diagonal matrix, whose variances may be zero."""
    status = pack_variances(variances, 0.0, out)
    least = largest = zero(out)
    for j in range(len(variances) if out[SUPPORT] == SUBSPACE else 0):
        least, largest = min(least, like(out, variances[j])), max(largest, like(out, variances[j]))
    if status == OK and least < 0.0:
        out[SUPPORT], out[LOGDET] = REPAIRED, NAN
        return like(out, OK if -least < numerical_rank.SLIGHT * largest else INDEFINITE)
    return status
