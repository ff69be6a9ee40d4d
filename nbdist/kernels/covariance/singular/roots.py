"""Pack a covariance of any rank from a root F, so that its condition number is never squared.

A singular result records its `noise`, the fraction of each standard deviation to which F is known.
It also takes a `slack` for each coordinate: the standard deviation by which a point may miss the
support. The ``store_*`` functions leave the given matrix as it is, and ``pack_*`` write ``F F.T``
there. All return a status.
"""

import numpy as np

from nbdist._jit import Array, Real, fma, kernel, sqrt, strong, view
from nbdist._jit.deferred import deferred, must_run
from nbdist._jit.scratch import acquire, fresh, on_stack, release
from nbdist.kernels.covariance import dense_layout as layout
from nbdist.kernels.covariance import packed
from nbdist.kernels.covariance.packed import DIMENSION, LOGDET, NOISE, NOT_FINITE, OK, RANK
from nbdist.kernels.covariance.singular import rounding
from nbdist.kernels.linalg import blas, cholesky, large, moves
from nbdist.kernels.linalg.sizes import LARGE
from nbdist.kernels.linalg.vectors import dot, length, shift
from nbdist.kernels.special.elementary import INF, NAN, log

IF_A_GAP = 0.5
"""For `has_density`: only if one more pivot would have shown, at the rate at which they fall."""
_UNALTERED = 0.01  # the fraction of a standard deviation that a repair's slack may reach
_ROOM = LARGE * LARGE


@kernel(inline=False)
def _reorthogonalize(rows: Array) -> Real:
    """Apply Gram-Schmidt to a few rows, and return the log-determinant of their Gram matrix."""
    total = strong(0.0)
    for k in range(len(rows)):
        # Units can differ by many orders, and each pass removes sixteen of them.
        for _ in range(3 if k else 1):
            for earlier in range(k):
                shift(rows[k], -dot(rows[earlier], rows[k]), rows[earlier])
            size = length(rows[k])
            for j in range(rows.shape[1]):
                rows[k, j] /= size
            total += 2.0 * log(size)
    return total


@deferred
def _large_null_space(B: Array, order: Array, out: Array) -> Real:
    """Write and return what `_null_space` does, by LAPACK, from the smaller of the two spaces."""
    (m, r), d = B.shape, len(order)
    count = min(m, r)
    if not r:
        moves.copy(np.eye(d), out)
        return 0.0
    rows, L, basis = np.zeros((count, d)), np.empty((count, count)), fresh((m if m <= r else d, d))
    for k in range(count):
        rows[k, order[r + k if m <= r else k]] = 1.0
        for j in range(d - count):
            rows[k, order[j if m <= r else r + j]] = -B[k, j] if m <= r else B[j, k]
    blas.orthonormalize(rows, np.empty(count, np.intp), L, basis)
    moves.copy(basis[len(basis) - m :].T, out)
    return cholesky.logdet(L)


@kernel
def _null_space(B: Array, order: Array, out: Array) -> Real:
    """Write a basis, in columns, of the space of the rows ``[-B, I]``, taken in `order`.

    Return ``log det(I + B B.T)``.
    """
    m, r = B.shape
    if m + r >= LARGE:
        return _large_null_space(B, order, out)
    rows = view(on_stack(_ROOM, strong(0.0)), 0, (m, m + r))
    rows.fill(strong(0.0))
    for k in range(m):
        rows[k, order[r + k]] = 1.0
        for j in range(r):
            rows[k, order[j]] = -B[k, j]
    logdet = _reorthogonalize(rows)
    moves.copy(rows.T, out)
    return logdet


@deferred
def store_singular(L: Array, order: Array, noise: Real, slack: Array, out: Array) -> Real:
    """Store a root whose rows, taken in `order`, are the lower trapezoid L.

    The first r of them are the pivots. Each of the others is B times those, in standard units.
    """
    d, r = L.shape
    whitener, root, _ = layout.start(d, packed.OTHER, out)
    tolerances = layout.tolerances(out, d)
    scratch, floor = acquire(d * (2 * r + 1), strong(0.0)), rounding.arithmetic(d, strong(0.0))
    sd, standard = view(scratch, 0, (d,)), view(scratch, d, (d, r))
    for i in range(d):
        size = length(L[i])
        sd[i] = size if size else slack[order[i]] if slack[order[i]] else strong(1.0)
        moves.clear(whitener[i], 0)
        for j in range(np.uint64(r)):
            root[order[i], j], standard[i, j] = L[i, j], L[i, j] / sd[i]
    W, B, square = standard[:r], view(scratch, d + d * r, (d - r, r)), strong(0.0)
    if r < LARGE:  # a small matrix need not compile the blocked code
        cholesky.invert(W, W)
    else:
        must_run(large.invert(W, W))
    blas.product(1.0, standard[r:], W, 0.0, B)
    for i in range(r):
        out[LOGDET] += 2.0 * log(abs(L[i, i]))
        for j in range(i + 1):
            whitener[i, order[j]], square = W[i, j] / sd[j], fma(W[i, j], W[i, j], square)
    for i in range(r, d):
        own = slack[order[i]] / sd[i]
        allowed, weight = own * own, strong(length(L[i]) > 0.0)
        for j in range(r):
            # Rounding noise would be magnified by the ratio of the units.
            b = B[i - r, j] if abs(B[i - r, j]) > floor else strong(0.0)
            whitener[i, order[j]], B[i - r, j] = -b / sd[j], b * (sd[i] / sd[j])
            part = b * slack[order[j]] / sd[j]
            allowed, weight = fma(part, part, allowed), fma(b, b, weight)
        whitener[i, order[i]] = 1.0 / sd[i]
        tolerances[i] = sqrt(max(allowed, floor * floor * weight))
    out[LOGDET] += _null_space(B, order, root[:, r:])
    release(scratch)
    packed.set_rank(out, r, packed.SUBSPACE)
    # The noise stays below the least singular value, so that no map takes that for rounding.
    out[NOISE] = max(min(noise, 0.2 / sqrt(square)), floor)
    return OK if abs(out[LOGDET]) < INF else NOT_FINITE


@kernel(allocates=True, inline=False)
def store_without_density(F: Array, state: int, noise: Real, slack: Array, out: Array) -> Real:
    """Store a root that has draws, but no density."""
    d, r = F.shape
    whitener, root, _ = layout.start(d, packed.OTHER, out)
    tolerances = layout.tolerances(out, d)
    whitener.fill(strong(NAN))
    moves.copy(F, root[:, :r])
    for i in range(d):
        moves.clear(root[i], r)
        tolerances[i] = slack[i]
    packed.set_rank(out, r, state)
    out[LOGDET] = NAN
    out[NOISE] = noise
    return strong(OK if cholesky.is_finite(F) else NOT_FINITE)


@deferred
def read_slack(cov: Array, out: Array) -> Real:
    """Write a slack that gives a dense covariance's tolerances again."""
    d, r = int(cov[DIMENSION]), int(cov[RANK])
    whitener, tolerances = layout.matrices(cov, d)[0], layout.tolerances(cov, d)
    for i in range(d):
        out[i] = 0.0 if packed.has_density(cov) else tolerances[i]
        if packed.is_subspace(cov) and not length(whitener[:r, i]):
            for k in range(r, d):
                if whitener[k, i]:
                    out[i] = tolerances[k] / whitener[k, i]
    return OK


@kernel(allocates=True)
def _pack_trapezoid(
    L: Array, order: Array, noise: Real, slack: Array, has_density: bool, out: Array
) -> Real:
    if has_density:
        status = must_run(store_singular(L, order, noise, slack, out))
    else:
        F = fresh(L.shape)
        for i in range(len(L)):
            moves.copy(L[i : i + 1], F[order[i] : order[i] + 1])
        status = store_without_density(F, packed.INHERITED, noise, slack, out)
    layout.write_product(out)
    return status


@kernel(allocates=True)
def is_independent(L: Array, bounds: Array) -> bool:
    """Tell whether no change of a factor's rows, within their bounds, could make it singular."""
    W, square = moves.copied(L), strong(0.0)
    for i in range(len(L)):
        if not L[i, i] > bounds[i]:
            return False
    blas.invert(W)
    for i in range(len(L)):
        for j in range(i + 1):
            square = fma(W[i, j] * bounds[j], W[i, j] * bounds[j], square)
    return square < 1.0


@deferred
def pack_rows(
    rows: Array,
    bounds: Array,
    noise: Real,
    slack: Array,
    has_density: Real,
    order: Array,
    out: Array,
) -> Real:
    """Pack ``rows rows.T``, where each row is known to within its bound.

    `has_density` is 1, 0 or `IF_A_GAP`, and applies to a result of lower rank, whose pivots come
    first in `order`. One of full rank lacks a density only if a repair altered a variance.
    """
    m, n = rows.shape
    whole = moves.copied(rows)
    for i in range(m):
        order[i] = i
    if not (cholesky.is_finite(whole) and length(bounds) < INF):
        return NOT_FINITE
    blas.triangularize(whole)
    rank, scaled = m, np.zeros((m, max(min(m, n), 1)))
    if not (m <= n and is_independent(whole[:, :m], bounds)):
        for i in range(m):
            for j in range(min(m, n) if length(whole[i]) > bounds[i] else 0):
                scaled[i, j] = whole[i, j] / bounds[i]
        blas.triangularize_pivoted(scaled, order)
        rank = 0
        while rank < min(m, n) and scaled[rank, rank] > 1.0:
            rank += 1
    if rank == m:
        altered = False
        for i in range(m):
            order[i] = i
            altered |= slack[i] > max(bounds[i], _UNALTERED * length(whole[i]))
        if has_density or not altered:
            return layout.pack_product(whole[:, :m], out)
        return _pack_trapezoid(whole[:, :m], order, noise, slack, False, out)
    if has_density == IF_A_GAP and 2 < rank < min(m, n):
        a, b, c = scaled[rank - 3, rank - 3], scaled[rank - 2, rank - 2], scaled[rank - 1, rank - 1]
        has_density = strong(c / min(a / b, b / c) > 4.0)
    for i in range(m):
        for j in range(rank):
            scaled[i, j] *= bounds[order[i]]
    return _pack_trapezoid(scaled[:, :rank], order, noise, slack, has_density > 0.0, out)


@kernel(allocates=True)
def _trapezoid_order(F: Array, slack: Array, order: Array) -> bool:
    """Find an order of the rows in which F is a lower trapezoid, if there is one."""
    d, r = F.shape
    merits, used = np.zeros(r), np.zeros(d, np.bool_)
    for i in range(d):
        last = r - 1
        while last >= 0 and not F[i, last]:
            last -= 1
        if last >= 0:
            merit = abs(F[i, last]) / fma(1e-15, length(F[i]), slack[i])
            if merit > merits[last]:
                merits[last], order[last] = merit, i
    for j in range(r):
        if not merits[j]:
            return False
        used[order[j]] = True
    for i in range(d):
        if not used[i]:
            order[r], r = i, r + 1
    return True


@deferred
def pack_factor(
    F: Array, is_float32: Real, noise: Real, slack: Array, has_density: Real, out: Array
) -> Real:
    """Pack ``F F.T``. F stays the root if it is triangular in some order, or has no density."""
    (d, r), order = F.shape, np.empty(len(F), np.intp)
    while r and not length(F[:, r - 1]):
        r -= 1
    root, margin = moves.copied(F[:, :r]), slack.copy()
    if not cholesky.is_finite(root):
        return NOT_FINITE
    if not has_density and r <= d:
        status = store_without_density(root, packed.INHERITED, noise, margin, out)
        layout.write_product(out)
        return status
    if r == d and cholesky.is_factor(root):
        return layout.pack_product(root, out)
    if r < d and _trapezoid_order(root, margin, order):
        return _pack_trapezoid(moves.picked(root, order), order, noise, margin, True, out)
    bounds, noise = np.empty(d), max(noise, rounding.arithmetic(d, is_float32))
    for i in range(d):
        bounds[i] = noise * length(root[i])
        margin[i] = max(margin[i], bounds[i])
    return pack_rows(root, bounds, noise, margin, has_density, order, out)
