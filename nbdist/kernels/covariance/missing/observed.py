"""What a family needs of a covariance, for rows in which NaN marks a missing value.

Products with the whole matrix run in SIMD lanes. What depends on a row's own pattern is left to
`fill` and `blocks`, or on a GPU to `rotations`, which gives only a distance and a rank.
"""

from typing import NamedTuple

from nbdist._jit import (
    Array,
    Mask,
    Real,
    any_lane,
    by_precision,
    fma,
    kernel,
    like,
    select,
    strong,
    view,
    zero,
)
from nbdist._jit.calls import on_cuda, primitive
from nbdist._jit.compiler import call
from nbdist._jit.deferred import ran
from nbdist._jit.lanes import numbers, width
from nbdist._jit.scratch import acquire, cell, release
from nbdist.kernels.covariance.missing import blocks, fill, rotations, tile
from nbdist.kernels.covariance.missing.tile import (
    DENSITY_DIMENSION,
    DISTANCE,
    FACTORED,
    FILLED,
    LOGDET,
    MISSING,
    NOTES,
    PENDING,
    RANK,
    STATE,
    UNCHECKED,
    WEIGHT,
)
from nbdist.kernels.covariance.packed import is_projected
from nbdist.kernels.covariance.protocol import Elliptical, has_nan
from nbdist.kernels.special.elementary import INF, LOG_2PI, NAN, isnan, log

SHRINK = (2.0**-80, 2.0**-600)
"""A factor that brings a square which overflowed back into range."""


class Observed(NamedTuple):
    """A row's observed entries. The first four are what their block's methods would return."""

    distance: Real
    rank: Real
    density_dimension: Real
    logdet: Real
    shrunk: Real
    """``SHRINK**2 distance``, if the distance is huge."""
    has_missing: Mask


@kernel(simd=True)
def log_gaussian_integral(seen: Observed) -> Real:
    """Return the logarithm of the integral of ``exp(-distance / 2)`` over the observed entries."""
    return 0.5 * fma(seen.density_dimension, LOG_2PI, seen.logdet)


@kernel(simd=True, inline=False)
def shrunk_distance(x: Array, loc: Array, cov: Elliptical, rounding: Real) -> Real:
    """Return ``SHRINK**2`` times the distance."""
    q = cov.shrunk_distance(x, loc, by_precision(zero(x, loc), SHRINK), rounding)
    return select(q < INF, q, INF)


@kernel(simd=True)
def _shrunk(q: Real, x: Array, loc: Array, cov: Elliptical, rounding: Real) -> Real:
    shrunk = q * by_precision(q, SHRINK) * by_precision(q, SHRINK)
    if any_lane(q == INF):
        return select(q == INF, like(q, shrunk_distance(x, loc, cov, rounding)), shrunk)
    return shrunk


@kernel(simd=True)
def whole(cov: Elliptical, x: Array, loc: Array, rounding: Real) -> Observed:
    """Measure a row that has no missing values."""
    q = cov.distance(x, loc, rounding)
    rank, density_dimension, logdet = (
        like(q, cov.rank()),
        like(q, cov.density_dimension()),
        like(q, cov.logdet()),
    )
    return Observed(q, rank, density_dimension, logdet, _shrunk(q, x, loc, cov, rounding), q < 0.0)


@kernel(simd=True)
def _unit(cov: Elliptical, x: Array, loc: Array) -> Real:
    """Return a zero of the type that a tile's items must have."""
    return zero(x, loc, cov.packed, cov.scale_factor())


@kernel(simd=True)
def _load(x: Array, loc: Array, weight: Real, room: Array) -> None:
    """Copy a row to a tile, with `loc` for its missing values."""
    t, count = tile.of_lanes(room, len(x)), zero(room)
    for j in range(len(x)):
        t.x[j], t.loc[j] = x[j], loc[j]
        t.filled[j] = select(isnan(t.x[j]), t.loc[j], t.x[j])
        count = select(isnan(t.x[j]), count + 1.0, count)
    t.notes[MISSING] = count
    t.notes[WEIGHT] = like(room, weight)


@kernel(simd=True, inline=False)
def _fill(cov: Elliptical, rounding: Real, wants_sd: bool, cov_sum: Array, room: Array) -> Observed:
    """Fill and measure a loaded tile. `fill.fill_tile` describes `wants_sd` and `cov_sum`."""
    S, t = cov.unscaled(), tile.of_lanes(room, cov.d)
    notes, count = t.notes, t.notes[MISSING]
    notes[RANK], notes[DENSITY_DIMENSION], notes[LOGDET] = (
        S.rank(),
        S.density_dimension(),
        S.logdet(),
    )
    notes[DISTANCE] = 0.0
    notes[STATE] = FILLED
    if any_lane(count > 0.0):
        S.solve_unprojected(t.filled, t.loc, 1.0, t.g)
    if is_projected(S.packed):  # each block has a cutoff of its own
        notes[STATE] = select((count > 0.0) | wants_sd, zero(count) + PENDING, FILLED)
    elif not ran(fill.fill_tile(S, numbers(room), width(room), wants_sd, cov_sum)):
        notes[STATE] = PENDING
    q, blank = cov.distance(t.filled, t.loc, rounding), count == cov.d
    notes[STATE] = select(blank, FILLED, notes[STATE])
    if not S.has_full_rank():
        doubted = ~blank if wants_sd else notes[STATE] == UNCHECKED
        notes[STATE] = select((q == INF) & doubted, PENDING, notes[STATE])
    if any_lane(notes[STATE] == PENDING):
        blocks.factor_pending(S, numbers(room), width(room), wants_sd, cov_sum, rounding)
    factor = like(q, cov.scale_factor())
    q = select(isnan(q), INF, q)  # an infinite entry leaves NaN in the missing ones
    q = select(notes[STATE] == FACTORED, notes[DISTANCE] / factor / factor, q)
    q = select(blank, 0.0, select(notes[STATE] == PENDING, NAN, q))
    logdet = notes[LOGDET]
    if any_lane(factor != 1.0):
        logdet = fma(2.0 * notes[DENSITY_DIMENSION], log(factor), logdet)
    return Observed(
        q,
        select(blank, 0.0, notes[RANK]),
        select(blank, 0.0, notes[DENSITY_DIMENSION]),
        select(blank, 0.0, logdet),
        _shrunk(q, t.filled, t.loc, cov, rounding),
        count > 0.0,
    )


@kernel(simd=True, inline=False)
def _measure_incomplete(cov: Elliptical, x: Array, loc: Array, rounding: Real) -> Observed:
    room = acquire(5 * len(x) + NOTES, _unit(cov, x, loc))
    _load(x, loc, zero(room), room)
    seen = _fill(cov, rounding, False, view(cell(), 0, (0,)), room)
    release(room)
    return seen


@kernel(simd=True)
def _on_cpu(cov: Elliptical, x: Array, loc: Array, rounding: Real) -> Observed:
    # Under one type of `rounding`, a fit and the methods of its result share their compiled code.
    if any_lane(has_nan(x)):
        return _measure_incomplete(cov, x, loc, like(strong(0.0), rounding))
    return whole(cov, x, loc, like(strong(0.0), rounding))


@kernel(simd=True)
def _on_gpu(cov: Elliptical, x: Array, loc: Array, rounding: Real) -> Observed:
    seen = whole(cov, x, loc, rounding)  # a block's threads may have to call this together
    if not isnan(seen.distance):
        return seen
    length, count = rotations.observed_length(cov.unscaled(), x, loc, rounding)
    unknown = length < 0.0 or (is_projected(cov.packed) and rotations.count_missing(x) < cov.d)
    length = select(unknown, NAN, select(isnan(length), INF, length)) / cov.scale_factor()
    length = like(seen.distance, length)
    rank, shrunk = like(length, count), length * by_precision(length, SHRINK)
    return Observed(length * length, rank, rank, like(length, NAN), shrunk * shrunk, True)


@primitive(lambda context, *args: call(_on_gpu if on_cuda(context) else _on_cpu, context, *args))
def _on_either(cov: Elliptical, x: Array, loc: Array, rounding: Real) -> Observed:
    return _on_gpu(cov, x, loc, rounding)  # only the simulator runs plain Python


@kernel(simd=True)
def measure(cov: Elliptical, x: Array, loc: Array, rounding: Real) -> Observed:
    """Measure the observed entries of a row. If any is missing, a GPU gives no determinant."""
    return _on_either(cov, x, loc, rounding)


@kernel(simd=True, inline=False)
def complete(
    cov: Elliptical, x: Array, loc: Array, rounding: Real, weight: Real, cov_sum: Array, out: Array
) -> None:
    """Write `x` with conditional means for its missing values.

    Unless `cov_sum` is empty, add `weight` times their conditional covariance to the lower triangle
    of that flat matrix. For that the covariance must be dense.
    """
    room = acquire(5 * len(x) + NOTES, _unit(cov, x, loc))
    _load(x, loc, like(room, weight), room)
    failed = isnan(_fill(cov, like(strong(0.0), rounding), False, cov_sum, room).distance)
    filled = tile.of_lanes(room, len(x)).filled
    for j in range(len(x)):
        out[j] = select(isnan(x[j]) & failed, NAN, filled[j])
    release(room)


@kernel(simd=True)
def impute(cov: Elliptical, x: Array, loc: Array, rounding: Real, out: Array) -> None:
    """Write `x` with conditional means for its missing values."""
    if any_lane(has_nan(x)):
        complete(cov, x, loc, rounding, 0.0, view(cell(), 0, (0,)), out)
        return
    for j in range(len(x)):
        out[j] = x[j]


@kernel(simd=True, inline=False)
def residuals(cov: Elliptical, x: Array, loc: Array, rounding: Real, out: Array) -> None:
    """Write each entry's distance from its mean given the others, in standard deviations."""
    room = acquire(5 * len(x) + NOTES, _unit(cov, x, loc))
    _load(x, loc, zero(room), room)
    seen = _fill(cov, like(strong(0.0), rounding), True, view(cell(), 0, (0,)), room)
    t, failed = tile.of_lanes(room, len(x)), isnan(seen.distance)
    cov.unscaled().solve_unprojected(t.filled, t.loc, 1.0, t.g)
    for j in range(len(x)):
        failed |= abs(t.x[j]) == INF
    for j in range(len(x)):
        value = select(t.notes[STATE] == FACTORED, t.sd[j], fma(t.g[j], t.sd[j], 0.0))
        value = select(failed, NAN, value / cov.scale_factor())
        out[j] = select(abs(t.x[j]) < INF, value, t.x[j])
    release(room)
