"""Spark ML's rule: keep the eigenvalues of the matrix itself above ``eps d`` times the largest.

Points are projected on the span of what is kept, and the normaliser counts all d dimensions.
"""

import numpy as np

from nbdist._jit import Array, Real, kernel, sqrt, strong
from nbdist._jit.deferred import deferred, must_run
from nbdist._jit.scratch import fresh
from nbdist.kernels.covariance import dense_layout as layout
from nbdist.kernels.covariance import operations, packed
from nbdist.kernels.covariance.packed import ASYMMETRIC, CUT_OFF, DIMENSION, LOGDET, NOT_FINITE, OK
from nbdist.kernels.covariance.protocol import Elliptical, generic
from nbdist.kernels.covariance.singular import numerical_rank, spectrum
from nbdist.kernels.covariance.singular.rounding import SLIGHT, TOLERATED
from nbdist.kernels.linalg import blas, cholesky, large, moves
from nbdist.kernels.linalg.sizes import SOLVED
from nbdist.kernels.linalg.vectors import dot
from nbdist.kernels.special.elementary import EPSILON, log

_EPSILON = EPSILON[1]


@kernel
def cutoff(d: int, largest: Real) -> Real:
    """Return the size up to which an eigenvalue is dropped."""
    return _EPSILON * d * max(largest, strong(0.0))


@generic(allocates=True)
def apply_rule(S: Elliptical) -> Real:
    """Rewrite a float64 matrix's packed array under the rule, and return a status.

    By default a matrix is accepted as it is if it surely keeps every eigenvalue, and else refused.
    """
    return strong(OK if cutoff(S.d, operations.condition_bound(S)) < 1.0 else CUT_OFF)


@kernel
def apply_to_dense(S: Elliptical) -> Real:
    """Drop a dense matrix's small eigenvalues, unless a quick bound shows that it has none."""
    if not S.has_full_rank():
        return _truncate(S.packed, False)
    whitener, root, _ = layout.matrices(S.packed, S.d)
    trace = inverse_trace = strong(0.0)
    for i in range(S.d):
        trace += dot(root[i, : i + 1], root[i, : i + 1])
        inverse_trace += dot(whitener[i], whitener[i]) if S.d < SOLVED else 0.0
    if S.d < SOLVED:
        keeps_all = cutoff(S.d, trace * inverse_trace) < 1.0
    else:
        keeps_all = _large_keeps_all(root, trace) == 1.0
    return strong(OK) if keeps_all else _truncate(S.packed, True)


@deferred
def _large_keeps_all(L: Array, trace: Real) -> Real:
    return strong(large.exceeds(L, np.full(len(L), sqrt(trace)), _EPSILON * len(L)))


@deferred
def _truncate(cov: Array, has_cholesky: bool) -> Real:
    d, source = int(cov[DIMENSION]), int(packed.source(cov))
    whitener, root, matrix = layout.matrices(cov, d)
    if not packed.is_defined_by_entries(cov):
        matrix = fresh((d, d))
        blas.gram(layout.root(cov), matrix)
    if not cholesky.is_finite(matrix):
        return NOT_FINITE
    values, vectors = np.empty(d), fresh((d, d))
    must_run(spectrum.whole(matrix, values, vectors))
    rank = spectrum.count_above(values, cutoff(d, values[-1]))
    if not rank:
        return packed.NO_VARIANCE
    if rank == d and has_cholesky:
        return OK
    F = spectrum.root(values, vectors, rank, np.ones(d))
    if rank == d:
        blas.triangularize(F)
        status = layout.store_cholesky(F, cov)
        packed.set_source(cov, source)
        return status
    layout.start(d, source, cov)
    moves.copy(vectors[::-1].T, root)
    moves.copy(F, root[:, :rank])
    for k in range(d):
        size = sqrt(values[-1 - k]) if k < rank else strong(1.0)
        cov[LOGDET] += 2.0 * log(size)
        for j in range(d):
            whitener[k, j] = vectors[-1 - k, j] / size
    packed.set_rank(cov, rank, packed.PROJECTED)
    return OK


@deferred
def classify(A: Array, is_float32: Real, out: Array) -> Real:
    """Finish a matrix that `dense.pack_matrix` did not accept. Spark takes any symmetric one."""
    d, largest = len(A), strong(0.0)
    matrix = layout.matrices(out, d)[2]
    if not cholesky.is_finite(matrix):
        return NOT_FINITE
    for i in range(d):
        largest = max(largest, matrix[i, i])
    relative, absolute = numerical_rank.measure_asymmetry(A, np.empty(d))
    if relative > TOLERATED and absolute > SLIGHT * largest:
        return ASYMMETRIC
    return _truncate(out, abs(out[LOGDET]) < np.inf)


@kernel
def suspend(cov: Array) -> bool:
    """Make marginals go by a truncated matrix's entries, and tell whether it was truncated.

    The rule applies to each marginal anew, as the cutoff depends on its own largest eigenvalue.
    """
    was_truncated = packed.is_projected(cov)
    if was_truncated:
        packed.set_rank(cov, int(cov[packed.RANK]), packed.ILL_CONDITIONED)
    return was_truncated
