"""Spark ML's rule: keep the eigenvalues of the matrix itself above ``eps d`` times the largest.

Points are projected on what is left. Each ``adapt_*`` kernel rewrites a packed covariance that
way, and returns a status.
"""

import numpy as np

from nbdist._jit import Array, Real, kernel, like, sqrt, strong
from nbdist._jit.deferred import deferred, insist
from nbdist._jit.scratch import fresh
from nbdist.kernels.covariance import factoring, low_rank, packed, roots
from nbdist.kernels.covariance.packed import (
    ASYMMETRIC,
    BY_ENTRIES,
    CUT_OFF,
    FULL,
    LOGDET,
    NO_VARIANCE,
    NOT_FINITE,
    OK,
    PROJECTED,
    RANK,
    SUPPORT,
)
from nbdist.kernels.covariance.singular import numerical_rank, spectrum
from nbdist.kernels.linalg import blas, cholesky, large, moves
from nbdist.kernels.linalg.sizes import SOLVED
from nbdist.kernels.linalg.vectors import dot
from nbdist.kernels.special.elementary import EPSILON, log

_EPSILON = EPSILON[1]


@deferred
def _is_clear(L: Array, trace: Real) -> Real:
    return strong(large.is_clear(L, np.full(len(L), sqrt(trace)), _EPSILON * len(L)))


@kernel
def _keeps_all(cov: Array) -> bool:
    """Tell, with no eigenvalues, whether a matrix of full rank keeps it."""
    d = packed.dimension(cov)
    whitener, root, _ = packed.matrices(cov, d, d)
    trace = inverse_trace = strong(0.0)
    for i in range(d):
        trace += dot(root[i, : i + 1], root[i, : i + 1])
        inverse_trace += dot(whitener[i], whitener[i]) if d < SOLVED else 0.0
    return (
        trace * inverse_trace * d * _EPSILON < 1.0 if d < SOLVED else _is_clear(root, trace) == 1.0
    )


@deferred
def _truncate(has_factor: bool, out: Array) -> Real:
    d, by_entries = packed.dimension(out), out[BY_ENTRIES]
    whitener, root, S = packed.matrices(out, d, d)
    if not by_entries:
        S = fresh((d, d))
        blas.gram(roots.root_of(out), S)
    if not cholesky.is_finite(S):
        return NOT_FINITE
    values, vectors, rank = np.empty(d), fresh((d, d)), 0
    insist(spectrum.whole(S, values, vectors))
    while rank < d and values[-1 - rank] > _EPSILON * d * max(values[-1], strong(0.0)):
        rank += 1
    if not rank or (rank == d and has_factor):
        return OK if rank else NO_VARIANCE
    F = numerical_rank.eigenroot(values, vectors, rank, np.ones(d))
    if rank == d:
        blas.triangularize(F)
        status = roots.store_lower(F, out)
        out[BY_ENTRIES] = by_entries
        return status
    packed.start(d, by_entries > 0.0, out)
    moves.copy(vectors[::-1].T, root)
    moves.copy(F, root[:, :rank])
    for k in range(d):
        size = sqrt(values[-1 - k]) if k < rank else strong(1.0)
        out[LOGDET] += 2.0 * log(size)
        for j in range(d):
            whitener[k, j] = vectors[-1 - k, j] / size
    out[RANK], out[SUPPORT] = rank, PROJECTED
    return OK


@kernel
def adapt_dense(cov: Array) -> Real:
    """Adapt a dense covariance."""
    full = cov[SUPPORT] == FULL
    return strong(OK) if full and _keeps_all(cov) else _truncate(full, cov)


@deferred
def settle(A: Array, coarse: Real, out: Array) -> Real:
    """Stand in for `numerical_rank.settle`, as Spark takes any symmetric matrix."""
    d, largest = len(A), strong(0.0)
    S = packed.matrices(out, d, d)[2]
    if not cholesky.is_finite(S):
        return NOT_FINITE
    for i in range(d):
        largest = max(largest, S[i, i])
    relative, absolute = numerical_rank.skew(A, np.empty(d))
    if relative > numerical_rank.TOLERATED and absolute > numerical_rank.SLIGHT * largest:
        return ASYMMETRIC
    return _truncate(abs(out[LOGDET]) < np.inf, out)


@kernel
def adapt_diagonal(cov: Array) -> Real:
    """Adapt a diagonal covariance."""
    d, largest = packed.dimension(cov), like(cov, 0.0)
    variances = packed.matrices(cov, d, 1)[2][0]
    for j in range(d):
        largest = max(largest, variances[j])
    factoring.pack_variances(variances, _EPSILON * d * largest, cov)
    cov[SUPPORT] = FULL if cov[RANK] == d else PROJECTED
    return strong(OK if cov[RANK] else NO_VARIANCE)


@kernel
def adapt_low_rank(cov: Array) -> Real:
    """Accept a low-rank covariance if it has no eigenvalue to lose."""
    given = low_rank.unpack(cov).given
    square, least, largest = strong(0.0), given[0, -1], given[0, -1]
    for row in given:
        square += dot(row[:-1], row[:-1])
        least, largest = min(least, row[-1]), max(largest, row[-1])
    return strong(OK if least > _EPSILON * len(given) * (square + largest) else CUT_OFF)
