"""A tile of rows with holes, and the notes that are kept on each."""

from typing import NamedTuple

import numpy as np

from nbdist._jit import Array, Real, kernel, sqrt, strong, view
from nbdist.kernels.special.elementary import isnan

RANK, COUNTED, LOGDET, DISTANCE, SHARE, STATE, NOTES = range(7)
"""A row's notes. The first four are its observed block's, and `SHARE` is its weight in a spread."""
QUICK, PENDING, CAREFUL, UNCHECKED = 0.0, 1.0, 2.0, 3.0
"""The states. Only a `CAREFUL` row has its `DISTANCE`, and whole residuals in its `scales`.

An `UNCHECKED` row is `QUICK` if it lies on the support once filled, and otherwise `PENDING`.
"""

LEAST_PIVOT = (1e-2, 1e-4)  # as a share of its entry


class Tile(NamedTuple):
    """Views of one array of ``5 d + NOTES`` rows. `scales` turn ``P (x - loc)`` into residuals."""

    x: Array
    loc: Array
    g: Array
    filled: Array
    scales: Array
    notes: Array


@kernel(simd=True)
def carve(flat: Array, d: int, width: int, rest: tuple[int, ...]) -> Tile:
    """Cut up an array whose rows have `width` items, in the shape `rest`."""
    size, shape = d * width, (d,) + rest
    return Tile(
        view(flat, 0, shape),
        view(flat, size, shape),
        view(flat, 2 * size, shape),
        view(flat, 3 * size, shape),
        view(flat, 4 * size, shape),
        view(flat, 5 * size, (NOTES,) + rest),
    )


@kernel
def find(t: Tile, lane: int, missing: bool, out: Array) -> int:
    """List a row's missing entries, or the others, and return their number."""
    count = 0
    for j in range(np.uint64(len(t.x))):
        out[np.uint64(count)] = j
        count += isnan(t.x[j, np.uint64(lane)]) == missing
    return count


@kernel
def most_holes(t: Tile) -> int:
    """Return the most that a row lacks, which `holes` notes as its `DISTANCE`."""
    most = 0
    for count in t.notes[DISTANCE]:
        most = max(most, int(count))
    return most


@kernel
def drop(t: Tile, lane: int, count: int, change: Real) -> None:
    """Note that a row's observed block has `count` dimensions fewer than the whole."""
    t.notes[RANK, lane] -= count
    t.notes[COUNTED, lane] -= count
    t.notes[LOGDET, lane] += change


@kernel
def has_pivots(P: Array, L: Array, least: Real) -> bool:
    """Tell whether each pivot of a factor has kept a share of its entry in P."""
    clear = True
    for a in range(len(L)):
        clear &= L[a, a] * L[a, a] > least * P[a, a]
    return clear


@kernel
def scale_of(precision: Real) -> Real:
    """Return the deviation that goes with a precision; 0 for none."""
    return 1.0 / sqrt(precision) if precision > 0.0 else strong(0.0)
