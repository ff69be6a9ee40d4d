"""Measure and fill a row by factoring its observed block, which is slow but never cancels."""

from typing import Any

import numpy as np

from nbdist._jit import Array, Real, by_precision, copysign, fma, kernel, sqrt, strong, view
from nbdist._jit.decorator import wrapping
from nbdist._jit.deferred import deferred, must_run
from nbdist._jit.scratch import fresh, origin
from nbdist.kernels.covariance import dense, maps, packed
from nbdist.kernels.covariance import dense_layout as layout
from nbdist.kernels.covariance.missing import tile
from nbdist.kernels.covariance.missing.precision import conditional_precision
from nbdist.kernels.covariance.missing.tile import (
    DENSITY_DIMENSION,
    DISTANCE,
    FACTORED,
    PENDING,
    STATE,
    Tile,
)
from nbdist.kernels.covariance.packed import OK
from nbdist.kernels.covariance.protocol import Elliptical, Structure, generic
from nbdist.kernels.covariance.singular import spark, support
from nbdist.kernels.linalg import any_size, cholesky
from nbdist.kernels.linalg.vectors import dot
from nbdist.kernels.special.elementary import EPSILON, INF, NAN, isnan


@deferred
def factor_definite_blocks(cov: Array, flat: Array, width: int) -> Real:
    """Finish those pending rows of a dense matrix whose blocks clearly have full rank."""
    S = dense.unpack(cov)
    t, seen = tile.of_numbers(flat, S.d, width), np.empty(S.d, np.intp)
    room, wide = np.empty(S.d * (2 * S.d + 1)), cov.astype(np.float64)
    if not packed.is_defined_by_entries(cov):
        layout.write_product(wide)
    for lane in range(width):
        if t.notes[STATE, lane] == PENDING and _by_cholesky(S, wide, t, lane, seen, room):
            t.notes[STATE, lane] = FACTORED
    return OK


@kernel(inline=False)
def _by_cholesky(S: dense.Dense, wide: Array, t: Tile, lane: int, seen: Array, room: Array) -> bool:
    """Finish a row by its block's Cholesky factor, and tell whether that is clear of rounding."""
    n, matrix = tile.find(t, lane, False, seen), layout.matrices(wide, S.d)[2]
    v, A, L = view(room, 0, (n,)), view(room, n, (n, n)), view(room, n + n * n, (n, n))
    if not 0 < n <= S.r:
        return False
    for a in range(n):
        v[a] = np.float64(t.x[seen[a], lane]) - t.loc[seen[a], lane]
        row = matrix[seen[a]]
        for b in range(np.uint64(a + 1)):
            A[a, b] = row[np.uint64(seen[b])]
    any_size.factorize(A, L)
    if not tile.has_pivots(A, L, tile.least_pivot(S.packed)):
        return False
    any_size.solve_lower(L, v, v)
    t.notes[DISTANCE, lane] = dot(v, v)
    t.notes[tile.LOGDET, lane] = cholesky.logdet(L)
    t.notes[tile.RANK, lane] = t.notes[DENSITY_DIMENSION, lane] = n
    any_size.solve_upper(L, v, v)
    for j in range(S.d):
        if isnan(t.x[j, lane]):
            shift = strong(0.0)
            for a in range(np.uint64(n)):
                shift = fma(matrix[j, np.uint64(seen[a])], v[a], shift)
            t.filled[j, lane] = t.loc[j, lane] + shift
    return t.notes[DISTANCE, lane] < INF


def by_marginals(structure: Structure) -> Any:
    """Return `factor_pending` for a structure that `is_closed`."""
    unpack, sizes = structure.unpack, structure.sizes

    @wrapping(unpack, allocates=True)
    def factor(
        given: Elliptical, flat: Array, width: int, wants_sd: bool, cov_sum: Array, rounding: Real
    ) -> Real:
        cov = given.packed.astype(np.float64)
        is_float32 = strong(by_precision(given.packed, (1.0, 0.0)))
        rounding = max(rounding, strong(by_precision(flat, EPSILON)))
        d, k = packed.dimensions(cov)
        S, as_spark = unpack(cov), spark.suspend(cov)
        t, indices = tile.of_numbers(flat, d, width), np.empty((2, d), np.intp)
        seen, block, sd, status = np.empty(0, np.intp), cov, np.zeros(d), strong(OK)
        for lane in range(width):
            if t.notes[STATE, lane] != PENDING:
                continue
            count = tile.find(t, lane, False, indices[0])
            missing = indices[1, : tile.find(t, lane, True, indices[1])]
            same = count == len(seen)  # consecutive rows often lack the same values
            for a in range(count if same else 0):
                same &= seen[a] == indices[0, a]
            if not same:
                seen, block = indices[0, :count].copy(), fresh(sizes(count, k).packed)
                status = must_run(maps.marginal(S, seen, is_float32, block))
                if as_spark and not status:
                    status = must_run(spark.apply_rule(unpack(block)))
                for a in range(count if wants_sd and not status else 0):
                    sd[a] = tile.sd_from(conditional_precision(unpack(block), a))
            t.notes[STATE, lane] = FACTORED
            if status:  # Spark refuses a block with no variance
                t.notes[DISTANCE, lane] = NAN
                continue
            _finish_row(S, unpack(block), t, lane, seen, missing, sd[: count * wants_sd], rounding)
            if len(cov_sum) and t.notes[tile.WEIGHT, lane]:
                weight = np.float64(t.notes[tile.WEIGHT, lane])
                _add_conditional_cov(S, unpack(block), seen, missing, weight, cov_sum)
        return strong(OK)

    return factor


_factor_dense = by_marginals(dense.DENSE)


@generic(defer=True)
def factor_pending(
    S: Elliptical, flat: Array, width: int, wants_sd: bool, cov_sum: Array, rounding: Real
) -> Real:
    """Finish a tile's `PENDING` rows, by the marginal of each. The arguments are `fill_tile`'s."""
    return _factor_dense(dense.unpack(maps.as_dense(S)), flat, width, wants_sd, cov_sum, rounding)


@kernel(allocates=True)
def _finish_row(
    S: Elliptical,
    block: Elliptical,
    t: Tile,
    lane: int,
    seen: Array,
    missing: Array,
    sd: Array,
    rounding: Real,
) -> None:
    """Write a row's notes and conditional means. Unless `sd` is empty, write its residuals."""
    x, loc, g = np.empty(len(seen)), np.empty(len(seen)), np.empty(len(seen))
    for a, j in enumerate(seen):
        x[a], loc[a] = t.x[j, lane], t.loc[j, lane]
    t.notes[tile.RANK, lane] = block.rank()
    t.notes[DENSITY_DIMENSION, lane] = block.density_dimension()
    t.notes[tile.LOGDET, lane] = block.logdet()
    t.notes[DISTANCE, lane] = q = block.distance(x, loc, rounding)
    block.solve_unprojected(x, loc, strong(1.0), g)
    padded, shift = np.zeros(S.d), np.empty(S.d)
    for a, j in enumerate(seen):
        padded[j] = g[a]
    S.multiply(padded, shift)
    for j in missing:
        t.filled[j, lane] = t.loc[j, lane] + shift[j]
    for a in range(len(sd)):
        g[a] *= sd[a]
    if len(sd) and q == INF:
        mark_violations(block, x, loc, rounding, g)
    for a in range(len(sd)):
        t.sd[seen[a], lane] = g[a]


@kernel(allocates=True)
def _add_conditional_cov(
    S: Elliptical, block: Elliptical, seen: Array, missing: Array, weight: Real, cov_sum: Array
) -> None:
    """Add the conditional covariance as that of the regressions' errors, which is semidefinite."""
    errors, column, g = np.zeros((len(missing), S.d)), np.empty(S.d), np.empty(len(seen))
    for a, i in enumerate(missing):
        errors[a, i] = 1.0
        S.multiply(errors[a], column)
        block.solve_unprojected(column[seen], origin(g), strong(1.0), g)
        for b, j in enumerate(seen):
            errors[a, j] = -g[b]
        S.multiply(errors[a], column)
        for b in range(a + 1):
            cov_sum[i * S.d + missing[b]] += weight * dot(errors[b], column)


@generic(allocates=True)
def mark_violations(S: Elliptical, x: Array, loc: Array, rounding: Real, out: Array) -> None:
    """Give an infinite residual to each coordinate in a linear relation that the row violates."""


@mark_violations.register(dense.Dense)
def _mark_violations(S: dense.Dense, x: Array, loc: Array, rounding: Real, out: Array) -> None:
    """Two relations that share a coordinate combine into others, so the marks spread by them."""
    signs, marked, used = np.zeros(S.d), np.zeros(S.d, np.bool_), np.zeros(S.d, np.bool_)
    length, spreads = sqrt(S.square_sum(x, loc)), True
    while spreads:
        spreads = False
        for k in range(S.r, S.d):
            if used[k]:
                continue
            miss, row = S.whitened(k, x, loc), view(S.whitener, k * S.d, (S.d,))
            used[k] = support.violates(S, k, miss, x, loc, length, rounding, np.True_)
            for j in range(S.d):
                used[k] |= marked[j] and row[j] != 0.0
            for j in range(S.d if used[k] else 0):
                if row[j] != 0.0:
                    signs[j] = fma(miss, row[j], signs[j])
                    marked[j] = spreads = True
    for j in range(S.d):
        out[j] = copysign(INF, signs[j]) if marked[j] else out[j]
