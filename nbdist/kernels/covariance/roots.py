"""Pack a covariance from a root F, so that its condition number is never squared.

A singular result takes the `noise` of `packed`, and a `slack`: the deviation by which a point may
miss the support, in each coordinate.
"""

import numpy as np

from nbdist._jit import Array, Real, Result, fma, kernel, sqrt, strong, view
from nbdist._jit.deferred import deferred, insist
from nbdist._jit.scratch import acquire, fresh, on_stack, release
from nbdist.kernels.covariance import packed
from nbdist.kernels.covariance.packed import (
    FADING,
    HEADER,
    INHERITED,
    LOGDET,
    NOISE,
    NOT_FINITE,
    OK,
    RANK,
    SINGULAR,
    SUBSPACE,
    SUPPORT,
)
from nbdist.kernels.covariance.singular import rounding
from nbdist.kernels.linalg import blas, cholesky, large, moves
from nbdist.kernels.linalg.sizes import LARGE
from nbdist.kernels.linalg.vectors import dot, length, shift
from nbdist.kernels.special.elementary import INF, NAN, log

IF_A_GAP = 0.5
"""For `resolved`: only if one more pivot would have shown, had they gone on falling as they do."""
_UNALTERED = 0.01  # the share of a deviation that a repair's slack may reach
_ROOM = LARGE * LARGE


@kernel
def root_of(cov: Array) -> Array:
    """Return a packed dense covariance's root, with a column for each of its dimensions."""
    d = packed.dimension(cov)
    return Result(packed.matrices(cov, d, d)[1][:, : int(cov[RANK])])


@kernel(inline=False)
def multiply_out(out: Array) -> None:
    """Write the matrix that a packed root stands for."""
    d = packed.dimension(out)
    blas.gram(root_of(out), packed.matrices(out, d, d)[2])


@kernel(inline=False)
def store_lower(L: Array, out: Array) -> Real:
    """Pack a Cholesky factor, but leave the given matrix as it is."""
    d = len(L)
    packed.start(d, False, out)
    root = packed.matrices(out, d, d)[1]
    moves.copy(L, root)
    large.write_whitener(out)
    out[LOGDET] = cholesky.logdet(root)
    if not cholesky.is_finite(root):
        return strong(NOT_FINITE)
    return strong(OK if out[LOGDET] > -INF else SINGULAR)


@kernel
def pack_lower(L: Array, out: Array) -> Real:
    """Pack ``L L.T``."""
    status = store_lower(L, out)
    multiply_out(out)
    return status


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
def _complete(B: Array, order: Array, out: Array) -> Real:
    """Do as `_null_space` by LAPACK, from whichever of the two spaces is the smaller."""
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
        return _complete(B, order, out)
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
    """Pack a root whose rows, taken in `order`, are the lower trapezoid L. Leave the given matrix.

    The first r of them are the pivots. Each of the others is B times those, in standard units.
    """
    d, r = L.shape
    packed.start(d, False, out)
    whitener, root, _ = packed.matrices(out, d, d)
    scratch, floor = acquire(d * (2 * r + 1), strong(0.0)), rounding.arithmetic(d, strong(0.0))
    sd, standard = view(scratch, 0, (d,)), view(scratch, d, (d, r))
    for i in range(d):
        size = length(L[i])
        sd[i] = size if size else slack[order[i]] if slack[order[i]] else strong(1.0)
        moves.clear(whitener[i], 0)
        for j in range(np.uint64(r)):
            root[order[i], j], standard[i, j] = L[i, j], L[i, j] / sd[i]
    W, B, square = standard[:r], view(scratch, d + d * r, (d - r, r)), strong(0.0)
    blas.invert(W)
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
        out[HEADER + i] = sqrt(max(allowed, floor * floor * weight))
    out[LOGDET] += _null_space(B, order, root[:, r:])
    release(scratch)
    # The noise stays below the least spread, so that no map takes that for rounding.
    out[RANK], out[SUPPORT], out[NOISE] = r, SUBSPACE, max(min(noise, 0.2 / sqrt(square)), floor)
    return OK if abs(out[LOGDET]) < INF else NOT_FINITE


@kernel(allocates=True, inline=False)
def store_unresolved(F: Array, support: int, noise: Real, slack: Array, out: Array) -> Real:
    """Pack a root that has draws, but no density. Leave the given matrix."""
    d, r = F.shape
    packed.start(d, False, out)
    whitener, root, _ = packed.matrices(out, d, d)
    whitener.fill(strong(NAN))
    moves.copy(F, root[:, :r])
    for i in range(d):
        moves.clear(root[i], r)
        out[HEADER + i] = slack[i]
    out[RANK], out[LOGDET], out[SUPPORT], out[NOISE] = r, NAN, support, noise
    return strong(OK if cholesky.is_finite(F) else NOT_FINITE)


@deferred
def read_slack(cov: Array, out: Array) -> Real:
    """Write a slack that gives a dense covariance's tolerances again."""
    d, r = packed.dimension(cov), int(cov[RANK])
    whitener = packed.matrices(cov, d, d)[0]
    for i in range(d):
        out[i] = cov[HEADER + i] if cov[SUPPORT] >= FADING else 0.0
        if cov[SUPPORT] == SUBSPACE and not length(whitener[:r, i]):
            for k in range(r, d):
                if whitener[k, i]:
                    out[i] = cov[HEADER + k] / whitener[k, i]
    return OK


@kernel(allocates=True)
def _store(L: Array, order: Array, noise: Real, slack: Array, resolved: bool, out: Array) -> Real:
    if resolved:
        status = insist(store_singular(L, order, noise, slack, out))
    else:
        F = fresh(L.shape)
        for i in range(len(L)):
            moves.copy(L[i : i + 1], F[order[i] : order[i] + 1])
        status = store_unresolved(F, INHERITED, noise, slack, out)
    multiply_out(out)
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
    rows: Array, bounds: Array, noise: Real, slack: Array, resolved: Real, order: Array, out: Array
) -> Real:
    """Pack ``rows rows.T``, where each row is known to within its bound.

    A result of lower rank has a density if it is `resolved`, and its pivots come first in `order`.
    One of full rank lacks it only if it owes part of a variance to a repair.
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
        if resolved or not altered:
            return pack_lower(whole[:, :m], out)
        return _store(whole[:, :m], order, noise, slack, False, out)
    if resolved == IF_A_GAP and 2 < rank < min(m, n):
        a, b, c = scaled[rank - 3, rank - 3], scaled[rank - 2, rank - 2], scaled[rank - 1, rank - 1]
        resolved = strong(c / min(a / b, b / c) > 4.0)
    for i in range(m):
        for j in range(rank):
            scaled[i, j] *= bounds[order[i]]
    return _store(scaled[:, :rank], order, noise, slack, resolved > 0.0, out)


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
    F: Array, coarse: Real, noise: Real, slack: Array, resolved: Real, out: Array
) -> Real:
    """Pack ``F F.T``. If F is triangular in some order, or is not `resolved`, it stays the root."""
    (d, r), order = F.shape, np.empty(len(F), np.intp)
    while r and not length(F[:, r - 1]):
        r -= 1
    root, margin = moves.copied(F[:, :r]), slack.copy()
    if not cholesky.is_finite(root):
        return NOT_FINITE
    if not resolved and r <= d:
        status = store_unresolved(root, INHERITED, noise, margin, out)
        multiply_out(out)
        return status
    if r == d and cholesky.is_factor(root):
        return pack_lower(root, out)
    if r < d and _trapezoid_order(root, margin, order):
        return _store(moves.picked(root, order), order, noise, margin, True, out)
    bounds, noise = np.empty(d), max(noise, rounding.arithmetic(d, coarse))
    for i in range(d):
        bounds[i] = noise * length(root[i])
        margin[i] = max(margin[i], bounds[i])
    return pack_rows(root, bounds, noise, margin, resolved, order, out)
