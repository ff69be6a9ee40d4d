"""The scratch for a tile of rows with missing values, one row to each SIMD lane."""

from typing import NamedTuple

import numpy as np

from nbdist._jit import Array, Real, by_precision, kernel, sqrt, strong, view
from nbdist.kernels.special.elementary import isnan

RANK, DENSITY_DIMENSION, LOGDET, DISTANCE, MISSING, WEIGHT, STATE, NOTES = range(8)
"""A row's notes. The first four are its observed block's, and `MISSING` counts its NaN."""

# The states of a row
FILLED = 0.0  # its conditional means are in place, and give its distance
UNCHECKED = 1.0  # the same, if it then lies on the singular support; if not, it is pending
PENDING = 2.0  # it needs its observed block
FACTORED = 3.0  # that block gave its `DISTANCE`, and left its whole residuals in `sd`

_LEAST_PIVOT = (1e-2, 1e-4)


class Tile(NamedTuple):
    """Views of one array of ``5 d + NOTES`` rows."""

    x: Array
    loc: Array
    g: Array
    """``P (x - loc)``, with `loc` for the missing values."""
    filled: Array
    sd: Array
    """Each entry's standard deviation given the row's other observed entries."""
    notes: Array


@kernel(simd=True)
def _carve(flat: Array, d: int, width: int, rest: tuple[int, ...]) -> Tile:
    size, shape = d * width, (d,) + rest
    return Tile(
        view(flat, 0, shape),
        view(flat, size, shape),
        view(flat, 2 * size, shape),
        view(flat, 3 * size, shape),
        view(flat, 4 * size, shape),
        view(flat, 5 * size, (NOTES,) + rest),
    )


@kernel(simd=True)
def of_lanes(room: Array, d: int) -> Tile:
    """Return the tile over an array whose items are whole sets of lanes."""
    return _carve(room, d, 1, ())


@kernel
def of_numbers(flat: Array, d: int, width: int) -> Tile:
    """Return the tile over the same memory as plain numbers, with a column for each lane."""
    return _carve(flat, d, width, (width,))


@kernel
def find(t: Tile, lane: int, missing: bool, out: Array) -> int:
    """List a row's missing entries, or the observed ones, and return their number."""
    count = 0
    for j in range(np.uint64(len(t.x))):
        out[np.uint64(count)] = j
        count += isnan(t.x[j, np.uint64(lane)]) == missing
    return count


@kernel
def most_missing(t: Tile) -> int:
    """Return the most values that any row lacks."""
    most = 0
    for count in t.notes[MISSING]:
        most = max(most, int(count))
    return most


@kernel
def leave_pending(t: Tile, complete_too: bool) -> None:
    """Mark as `PENDING` the rows that have missing values, or all rows."""
    for lane in range(t.notes.shape[1]):
        if complete_too or t.notes[MISSING, lane]:
            t.notes[STATE, lane] = PENDING


@kernel
def drop(t: Tile, lane: int, count: int, change: Real) -> None:
    """Note that a row's observed block has `count` dimensions fewer, and add to its `LOGDET`."""
    t.notes[RANK, lane] -= count
    t.notes[DENSITY_DIMENSION, lane] -= count
    t.notes[LOGDET, lane] += change


@kernel
def least_pivot(model: Array) -> Real:
    """Return the fraction of its entry that a pivot must keep, in the precision of `model`."""
    return strong(by_precision(model, _LEAST_PIVOT))


@kernel
def has_pivots(P: Array, L: Array, least: Real) -> bool:
    """Tell whether each pivot of a Cholesky factor has kept that fraction of its entry in P."""
    clear = True
    for a in range(len(L)):
        clear &= L[a, a] * L[a, a] > least * P[a, a]
    return clear


@kernel
def sd_from(precision: Real) -> Real:
    """Return ``precision**-0.5``, or 0 for a coordinate that the others determine."""
    return 1.0 / sqrt(precision) if precision > 0.0 else strong(0.0)
