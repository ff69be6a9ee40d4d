"""Mend a row by factoring its observed block, which is slow but never cancels."""

from typing import Any

import numpy as np

from nbdist._jit import Array, Real, by_precision, copysign, fma, kernel, sqrt, strong, view
from nbdist._jit.deferred import deferred, insist
from nbdist._jit.scratch import fresh, origin
from nbdist.kernels.covariance import dense, diagonal, low_rank, maps, packed, roots
from nbdist.kernels.covariance.missing.precision import (
    dense_precision,
    diagonal_precision,
    low_rank_precision,
)
from nbdist.kernels.covariance.missing.tile import (
    CAREFUL,
    COUNTED,
    DISTANCE,
    LEAST_PIVOT,
    LOGDET,
    PENDING,
    RANK,
    SHARE,
    STATE,
    Tile,
    carve,
    find,
    has_pivots,
    scale_of,
)
from nbdist.kernels.covariance.packed import FADING, OK, PROJECTED, SUPPORT
from nbdist.kernels.covariance.singular import spark
from nbdist.kernels.linalg import any_size, cholesky
from nbdist.kernels.linalg.vectors import dot
from nbdist.kernels.special.elementary import EPSILON, INF, NAN, isnan


@kernel(inline=False)
def _from_block(f: dense.Dense, S: Array, t: Tile, lane: int, order: Array, room: Array) -> bool:
    """Mend a row by the Cholesky factor of its observed entries, if that is clear of rounding."""
    n = find(t, lane, False, order)
    v, A, L = view(room, 0, (n,)), view(room, n, (n, n)), view(room, n + n * n, (n, n))
    if not 0 < n <= f.steps:
        return False
    for a in range(n):
        row, v[a] = S[order[a]], np.float64(t.x[order[a], lane]) - t.loc[order[a], lane]
        for b in range(np.uint64(a + 1)):
            A[a, b] = row[np.uint64(order[b])]
    any_size.factorize(A, L)
    if not has_pivots(A, L, strong(by_precision(f.packed, LEAST_PIVOT))):
        return False
    any_size.solve_lower(L, v, v)
    t.notes[DISTANCE, lane], t.notes[LOGDET, lane] = dot(v, v), cholesky.logdet(L)
    t.notes[RANK, lane] = t.notes[COUNTED, lane] = n
    any_size.solve_upper(L, v, v)
    for j in range(f.d):
        if isnan(t.x[j, lane]):
            shift = strong(0.0)
            for a in range(np.uint64(n)):
                shift = fma(S[j, np.uint64(order[a])], v[a], shift)
            t.filled[j, lane] = t.loc[j, lane] + shift
    return t.notes[DISTANCE, lane] < INF


@deferred
def by_cholesky(cov: Array, flat: Array, width: int) -> Real:
    """Mend those pending rows of a dense matrix whose blocks have full rank."""
    f = dense.unpack(cov)
    t, order = carve(flat, f.d, width, (width,)), np.empty(f.d, np.intp)
    room, wide = np.empty(f.d * (2 * f.d + 1)), cov.astype(np.float64)
    if not cov[packed.BY_ENTRIES]:
        roots.multiply_out(wide)
    S = packed.matrices(wide, f.d, f.d)[2]
    for lane in range(width):
        if t.notes[STATE, lane] == PENDING and _from_block(f, S, t, lane, order, room):
            t.notes[STATE, lane] = CAREFUL
    return OK


@kernel(allocates=True)
def _dense_blame(f: dense.Dense, x: Array, loc: Array, rounding: Real, out: Array) -> None:
    """Give an infinite residual to each coordinate in a relation that the row breaks.

    Two relations that share a coordinate combine into others, so blame spreads through them.
    """
    pulls, blamed, length = np.zeros(f.d), np.zeros(f.d, np.bool_), sqrt(f.square_sum(x, loc))
    spent, spreads = np.zeros(f.d, np.bool_), True
    while spreads:
        spreads = False
        for k in range(f.steps, f.d):
            if spent[k]:
                continue
            miss, row = f.whitened(k, x, loc), view(f.whitener, k * f.d, (f.d,))
            spent[k] = f.breaks(k, miss, x, loc, length, rounding, np.True_)
            for j in range(f.d):
                spent[k] |= blamed[j] and row[j] != 0.0
            for j in range(f.d if spent[k] else 0):
                if row[j] != 0.0:
                    pulls[j], blamed[j], spreads = fma(miss, row[j], pulls[j]), True, True
    for j in range(f.d):
        out[j] = copysign(INF, pulls[j]) if blamed[j] else out[j]


@kernel
def _diagonal_blame(f: diagonal.Diagonal, x: Array, loc: Array, rounding: Real, out: Array) -> None:
    for j in range(f.d):
        if f.root[j] == 0.0 and x[j] != loc[j]:
            out[j] = copysign(INF, x[j] - loc[j])


@kernel
def _no_blame(f: Any, x: Array, loc: Array, rounding: Real, out: Array) -> None:
    pass


@kernel(allocates=True)
def _predict(whole: Any, f: Any, seen: Array, x: Array, loc: Array, g: Array) -> Array:
    """Return how far the conditional mean is from the centre, and write ``S_oo^-1 (x - loc)``."""
    spread_out, shift = np.zeros(whole.d), np.empty(whole.d)
    f.pull(x, loc, strong(1.0), g)
    for a, j in enumerate(seen):
        spread_out[j] = g[a]
    whole.multiply(spread_out, shift)
    return shift


@kernel(allocates=True)
def _add_block_spread(
    whole: Any, f: Any, seen: Array, gone: Array, share: Real, spread: Array
) -> None:
    """Add the conditional covariance as that of the regressions' errors, which is semidefinite."""
    errors, column, g = np.zeros((len(gone), whole.d)), np.empty(whole.d), np.empty(len(seen))
    for a, i in enumerate(gone):
        errors[a, i] = 1.0
        whole.multiply(errors[a], column)
        f.pull(column[seen], origin(g), strong(1.0), g)
        for b, j in enumerate(seen):
            errors[a, j] = -g[b]
        whole.multiply(errors[a], column)
        for b in range(a + 1):
            spread[i * whole.d + gone[b]] += share * dot(errors[b], column)


def _careful(structure: Any, select: Any, adapt: Any, precision: Any, blame: Any) -> Any:
    unpack, sizes, has_factors = structure.unpack, structure.sizes, structure is low_rank

    def careful(
        given: Array, flat: Array, width: int, scaled: bool, spread: Array, rounding: Real
    ) -> Real:
        cov, coarse = given.astype(np.float64), strong(by_precision(given, (1.0, 0.0)))
        whole, as_spark = unpack(cov), cov[SUPPORT] == PROJECTED
        d, k = whole.d, low_rank.factors(cov) if has_factors else 0
        t, both = carve(flat, d, width, (width,)), np.empty((2, d), np.intp)
        rounding = max(rounding, strong(by_precision(flat, EPSILON)))
        cov[SUPPORT] = FADING if as_spark else cov[SUPPORT]  # so that `select` goes by the entries
        seen, block, scales, status = np.empty(0, np.intp), cov, np.zeros(d), strong(OK)
        for lane in range(width):
            if t.notes[STATE, lane] != PENDING:
                continue
            count, gone = find(t, lane, False, both[0]), both[1, : find(t, lane, True, both[1])]
            same = count == len(seen)
            for a in range(count if same else 0):
                same &= seen[a] == both[0, a]
            if not same:
                seen, block = both[0, :count].copy(), fresh(sizes(count, k).packed)
                status = insist(select(cov, seen, coarse, block))
                status = status or (insist(adapt(block)) if as_spark else status)
                for a in range(count if scaled and not status else 0):
                    scales[a] = scale_of(precision(unpack(block), a))
            t.notes[STATE, lane] = CAREFUL
            if status:  # Spark refuses a block with no variance
                t.notes[DISTANCE, lane] = NAN
                continue
            f, x, loc, g = unpack(block), np.empty(count), np.empty(count), np.empty(count)
            for a, j in enumerate(seen):
                x[a], loc[a] = t.x[j, lane], t.loc[j, lane]
            t.notes[RANK, lane], t.notes[COUNTED, lane] = block[packed.RANK], f.counted()
            t.notes[LOGDET, lane] = f.logdet()
            t.notes[DISTANCE, lane] = q = f.distance(x, loc, rounding)
            shift = _predict(whole, f, seen, x, loc, g)
            for j in gone:
                t.filled[j, lane] = t.loc[j, lane] + shift[j]
            if len(spread) and t.notes[SHARE, lane]:
                _add_block_spread(whole, f, seen, gone, np.float64(t.notes[SHARE, lane]), spread)
            for a in range(count if scaled else 0):
                g[a] *= scales[a]
            if scaled and q == INF:
                blame(f, x, loc, rounding, g)
            for a in range(count if scaled else 0):
                t.scales[seen[a], lane] = g[a]
        return strong(OK)

    careful.__name__ = careful.__qualname__ = f"careful_{structure.__name__.rpartition('.')[2]}"
    return deferred(careful)


careful_dense = _careful(dense, maps.select_dense, spark.adapt_dense, dense_precision, _dense_blame)
careful_diagonal = _careful(
    diagonal, maps.select_diagonal, spark.adapt_diagonal, diagonal_precision, _diagonal_blame
)
careful_low_rank = _careful(
    low_rank, maps.select_low_rank, spark.adapt_low_rank, low_rank_precision, _no_blame
)
