"""A covariance's verbs for rows in which NaN marks a missing entry.

Products with the whole matrix run in lanes. What depends on a row's own pattern is left to
`mending`. On a GPU that gives only a distance and a rank.
"""

from typing import Any, NamedTuple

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
from nbdist._jit.calls import Call, on_cuda, primitive
from nbdist._jit.compiler import call
from nbdist._jit.deferred import ran
from nbdist._jit.lanes import numbers, width
from nbdist._jit.scratch import acquire, cell, release
from nbdist.kernels.covariance.dense import Dense
from nbdist.kernels.covariance.diagonal import Diagonal
from nbdist.kernels.covariance.low_rank import LowRank
from nbdist.kernels.covariance.missing import blocks, rotations, sparse
from nbdist.kernels.covariance.missing.dense import quick_dense
from nbdist.kernels.covariance.missing.tile import (
    CAREFUL,
    COUNTED,
    DISTANCE,
    LOGDET,
    NOTES,
    PENDING,
    QUICK,
    RANK,
    SHARE,
    STATE,
    UNCHECKED,
    Tile,
    carve,
)
from nbdist.kernels.covariance.packed import RANK as WHOLE_RANK
from nbdist.kernels.covariance.protocol import Elliptical, has_nan
from nbdist.kernels.special.elementary import INF, LOG_2PI, NAN, isnan, log

SHRINK = (2.0**-80, 2.0**-600)
"""A factor that brings a square which overflowed back into range."""


def _by_structure(*functions: Any) -> Any:
    """Return the function that passes its other arguments to the one for its first's structure."""
    table = dict(zip((Dense, Diagonal, LowRank), functions, strict=True))

    def choose(structure: type) -> Any:
        return next(table[k] for k in structure.__mro__ if k in table)

    def typer(context: Any, cov: Any, *rest: Any) -> Call:
        inner = call(choose(cov.cls), context, *rest)
        return Call(inner.returns, lambda c, builder, _, *values: inner.emit(c, builder, *values))

    @primitive(typer)
    def chosen(cov: Elliptical, *rest: Any) -> Any:
        return choose(type(cov))(*rest)

    return chosen


_quick = _by_structure(quick_dense, sparse.quick_diagonal, sparse.quick_low_rank)
_careful = _by_structure(blocks.careful_dense, blocks.careful_diagonal, blocks.careful_low_rank)
_rotate = _by_structure(rotations.dense, rotations.diagonal, rotations.low_rank)


class Observed(NamedTuple):
    """What the observed entries of a row have in place of the verbs of the same names."""

    distance: Real
    rank: Real
    counted: Real
    logdet: Real
    shrunk: Real
    """``SHRINK**2 distance``, if the distance is huge."""
    has_missing: Mask


@kernel(simd=True)
def log_gaussian_integral(seen: Observed) -> Real:
    """Do as the verb of that name."""
    return 0.5 * fma(seen.counted, LOG_2PI, seen.logdet)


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
    """Measure a row as if it had no holes."""
    q = cov.distance(x, loc, rounding)
    rank, counted, logdet = like(q, cov.packed[WHOLE_RANK]), like(q, cov.counted()), cov.logdet()
    return Observed(q, rank, counted, like(q, logdet), _shrunk(q, x, loc, cov, rounding), q < 0.0)


@kernel(simd=True)
def _room(cov: Elliptical, x: Array, loc: Array) -> Real:
    """Return a zero of the type that a tile's items must have."""
    return zero(x, loc, cov.packed, cov.times())


@kernel(simd=True, inline=False)
def _mend(
    cov: Elliptical,
    x: Array,
    loc: Array,
    rounding: Real,
    scaled: bool,
    share: Real,
    spread: Array,
    room: Array,
) -> Observed:
    d, base, t = len(x), cov.unscaled(), _tile(room, len(x))
    count, notes = zero(room), t.notes
    for j in range(d):
        t.x[j], t.loc[j] = x[j], loc[j]
        t.filled[j] = select(isnan(t.x[j]), t.loc[j], t.x[j])
        count = select(isnan(t.x[j]), count + 1.0, count)
    notes[RANK], notes[COUNTED] = base.packed[WHOLE_RANK], base.counted()
    notes[LOGDET], notes[DISTANCE], notes[SHARE], notes[STATE] = base.logdet(), count, share, QUICK
    if any_lane(count > 0.0):
        base.pull(t.filled, t.loc, 1.0, t.g)
    if not ran(_quick(base, base.packed, numbers(room), width(room), scaled, spread)):
        notes[STATE] = PENDING
    q, blank = cov.distance(t.filled, t.loc, rounding), count == d
    notes[STATE] = select(blank, QUICK, notes[STATE])
    if not base.has_full_rank():
        doubted = ~blank if scaled else notes[STATE] == UNCHECKED
        notes[STATE] = select((q == INF) & doubted, PENDING, notes[STATE])
    if any_lane(notes[STATE] == PENDING):
        _careful(base, base.packed, numbers(room), width(room), scaled, spread, strong(rounding))
    times = like(q, cov.times())
    # An infinite entry leaves NaN in the holes.
    q = select(notes[STATE] == CAREFUL, notes[DISTANCE] / times / times, select(isnan(q), INF, q))
    q = select(blank, 0.0, select(notes[STATE] == PENDING, NAN, q))
    logdet = notes[LOGDET]
    if any_lane(times != 1.0):
        logdet = fma(2.0 * notes[COUNTED], log(times), logdet)
    return Observed(
        q,
        select(blank, 0.0, notes[RANK]),
        select(blank, 0.0, notes[COUNTED]),
        select(blank, 0.0, logdet),
        _shrunk(q, t.filled, t.loc, cov, rounding),
        count > 0.0,
    )


@kernel(simd=True)
def _tile(room: Array, d: int) -> Tile:
    return carve(room, d, 1, ())


@kernel(simd=True, inline=False)
def _measure(cov: Elliptical, x: Array, loc: Array, rounding: Real) -> Observed:
    room = acquire(5 * len(x) + NOTES, _room(cov, x, loc))
    seen = _mend(cov, x, loc, rounding, False, zero(room), view(cell(), 0, (0,)), room)
    release(room)
    return seen


@kernel(simd=True)
def _on_cpu(cov: Elliptical, x: Array, loc: Array, rounding: Real) -> Observed:
    if any_lane(has_nan(x)):
        return _measure(cov, x, loc, rounding)
    return whole(cov, x, loc, rounding)


@kernel(simd=True)
def _on_gpu(cov: Elliptical, x: Array, loc: Array, rounding: Real) -> Observed:
    seen = whole(cov, x, loc, rounding)  # a block's threads may have to call this together
    if not isnan(seen.distance):
        return seen
    length, count = _rotate(cov.unscaled(), cov.unscaled(), x, loc, rounding)
    length = select(length < 0.0, NAN, select(isnan(length), INF, length)) / cov.times()
    length = like(seen.distance, length)
    rank, shrunk = like(length, count), length * by_precision(length, SHRINK)
    return Observed(length * length, rank, rank, like(length, NAN), shrunk * shrunk, True)


@primitive(lambda context, *args: call(_on_gpu if on_cuda(context) else _on_cpu, context, *args))
def _on_either(cov: Elliptical, x: Array, loc: Array, rounding: Real) -> Observed:
    return _on_gpu(cov, x, loc, rounding)  # only the simulator runs plain Python


@kernel(simd=True)
def measure(cov: Elliptical, x: Array, loc: Array, rounding: Real) -> Observed:
    """Measure the observed entries of a row. With holes, a GPU gives no determinant."""
    return _on_either(cov, x, loc, rounding)


@kernel(simd=True, inline=False)
def complete(
    cov: Elliptical, x: Array, loc: Array, rounding: Real, share: Real, spread: Array, out: Array
) -> None:
    """Write `x` with its conditional means in its holes.

    Unless `spread` is empty, add `share` times their conditional covariance to its lower triangle.
    For that the matrix must be dense.
    """
    room = acquire(5 * len(x) + NOTES, _room(cov, x, loc))
    filled = _tile(room, len(x)).filled
    seen = _mend(cov, x, loc, rounding, False, like(room, share), spread, room)
    for j in range(len(x)):
        out[j] = select(isnan(x[j]) & isnan(seen.distance), NAN, filled[j])
    release(room)


@kernel(simd=True)
def impute(cov: Elliptical, x: Array, loc: Array, rounding: Real, out: Array) -> None:
    """Write `x` with its conditional means in its holes."""
    if any_lane(has_nan(x)):
        complete(cov, x, loc, rounding, 0.0, view(cell(), 0, (0,)), out)
        return
    for j in range(len(x)):
        out[j] = x[j]


@kernel(simd=True, inline=False)
def residuals(cov: Elliptical, x: Array, loc: Array, rounding: Real, out: Array) -> None:
    """Write each entry's distance from its mean given the others, in conditional deviations."""
    room = acquire(5 * len(x) + NOTES, _room(cov, x, loc))
    t = _tile(room, len(x))
    lost = isnan(
        _mend(cov, x, loc, rounding, True, zero(room), view(cell(), 0, (0,)), room).distance
    )
    cov.unscaled().pull(t.filled, t.loc, 1.0, t.g)
    for j in range(len(x)):
        lost |= abs(t.x[j]) == INF
    for j in range(len(x)):
        value = select(t.notes[STATE] == CAREFUL, t.scales[j], fma(t.g[j], t.scales[j], 0.0))
        value = select(lost, NAN, value / cov.times())
        out[j] = select(abs(t.x[j]) < INF, value, t.x[j])
    release(room)
