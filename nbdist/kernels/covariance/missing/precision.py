"""Single entries of the precision, for each structure."""

from typing import Any

import numpy as np

from nbdist._jit import Real, fma, kernel, strong
from nbdist._jit.scratch import origin
from nbdist.kernels.covariance import dense, diagonal, low_rank, packed
from nbdist.kernels.covariance.packed import SUBSPACE, SUPPORT

FREE, CONSTANT, TIED = range(3)


@kernel
def has_table(f: dense.Dense) -> bool:
    """Tell whether the precision is stored, and with it the whitener."""
    return len(f.packed) > packed.length(f.d, f.d)


@kernel
def has_entries(f: dense.Dense) -> bool:
    """Tell whether the precision's entries are at hand."""
    return has_table(f) or not f.solves()


@kernel(short=True)
def entry(f: dense.Dense, i: int, j: int) -> Real:
    """Return an entry of the precision."""
    if has_table(f):
        return np.float64(f.packed[np.uint64(packed.length(f.d, f.d)) + f.at(i, j)])
    total = strong(0.0)
    for k in range(max(i, j) if f.triangular else 0, f.steps):
        total = fma(np.float64(f.whitener[f.at(k, i)]), f.whitener[f.at(k, j)], total)
    return total


@kernel
def variance(f: dense.Dense, j: int) -> Real:
    """Return a coordinate's variance."""
    return f.packed[packed.length(f.d, f.d) + f.d * f.d + j] if has_table(f) else f.variance(j)


@kernel
def role(f: dense.Dense, j: int) -> int:
    """Tell whether a singular support holds a coordinate constant, or ties it to others."""
    for k in range(f.steps, f.d if f.packed[SUPPORT] == SUBSPACE else 0):
        if f.whitener[f.at(k, j)] != 0.0:
            return CONSTANT if f.is_constant(j) else TIED
    return FREE


@kernel(allocates=True)
def unit_distance(f: Any, j: int) -> Real:
    unit = np.zeros(f.d)
    unit[j] = 1.0
    return f.distance(unit, origin(unit), strong(0.0))


@kernel(allocates=True)
def dense_precision(f: dense.Dense, j: int) -> Real:
    """Return an entry of the precision's diagonal; 0 if the others determine that coordinate."""
    if role(f, j) != FREE:
        return strong(0.0)
    return entry(f, j, j) if has_entries(f) else unit_distance(f, j)


@kernel
def diagonal_precision(f: diagonal.Diagonal, j: int) -> Real:
    """Do as `dense_precision`."""
    return np.float64(f.whitener[j]) * f.whitener[j]


@kernel(allocates=True)
def low_rank_precision(f: low_rank.LowRank, j: int) -> Real:
    """Do as `dense_precision`."""
    kept = strong(1.0)
    for item in f.Q[j]:
        kept = fma(-item, item, kept)
    return kept * f.weights[j] * f.weights[j] if kept > 0.05 else unit_distance(f, j)
