"""Factor and solve with one float64 matrix, in panels that are as wide as the SIMD lanes.

Up to `LIMIT`, one thread of this is as fast as LAPACK on several. It also leaves BLAS's threads
asleep: awake, they spin on the cores that the next sweep needs, and hold it up for milliseconds.
"""

import numpy as np

from nbdist._jit import Array, Real, Result, fma, kernel, select, sqrt, strong, view
from nbdist._jit.lanes import numbers, wide_zero, width
from nbdist._jit.scratch import acquire, origin, release
from nbdist.kernels.linalg import moves, substitution
from nbdist.kernels.special.elementary import NAN

LIMIT = 600


@kernel
def _grid(panel: Array) -> Array:
    """Return a panel as a matrix, with a column for each lane."""
    return Result(view(numbers(panel), 0, (len(panel), width(panel))))


@kernel(inline=False)
def _load(V: Array, panel: Array) -> None:
    """Give each column of `V` a lane, and the spare lanes zeros."""
    for i in range(len(V) if V.shape[1] < width(panel) else 0):
        panel[i] = wide_zero()
    moves.copy(V, _grid(panel)[: len(V), : V.shape[1]])


@kernel
def _pivot(panel: Array, i: int, lane: int, column: Real) -> Real:
    """Finish column `i` of a factor, whose diagonal entry is in `lane`."""
    panel[i] = column
    entry = _grid(panel)[i, lane]
    size = sqrt(select(entry > 0.0, entry, NAN))
    panel[i] = column = column * (1.0 / size)
    return column


@kernel(inline=False)
def _factorize_block(panel: Array, top: int) -> None:
    """Finish a factor's rows from `top` on, a row to a lane, given their first `top` entries."""
    Z = _grid(panel)
    first = top + ((len(panel) - top) & 3)
    for i in range(top, first):
        z0 = panel[i]
        for j in range(i):
            z0 = fma(Z[j, i - top], -panel[j], z0)
        _pivot(panel, i, i - top, z0)
    for i in range(first, len(panel), 4):
        k, z0, z1, z2, z3 = i - top, panel[i], panel[i + 1], panel[i + 2], panel[i + 3]
        for j in range(np.uint64(i)):
            known, row = -panel[j], view(Z, int(np.int64(j)) * width(panel) + k, (4,))
            z0, z1 = fma(row[0], known, z0), fma(row[1], known, z1)
            z2, z3 = fma(row[2], known, z2), fma(row[3], known, z3)
        z0 = -_pivot(panel, i, k, z0)
        z1 = -_pivot(panel, i + 1, k + 1, fma(Z[i, k + 1], z0, z1))
        z2 = -_pivot(panel, i + 2, k + 2, fma(Z[i + 1, k + 2], z1, fma(Z[i, k + 2], z0, z2)))
        z3 = fma(Z[i + 2, k + 3], z2, fma(Z[i + 1, k + 3], z1, fma(Z[i, k + 3], z0, z3)))
        _pivot(panel, i + 3, k + 3, z3)


@kernel(inline=False)
def factorize(A: Array, L: Array) -> bool:
    """Write the Cholesky factor of A's upper triangle, and tell if it has one. `L` is not `A`."""
    d, scratch = len(A), acquire(len(A), wide_zero())
    top, bottom = 0, (d - 1) % width(scratch) + 1
    is_definite = True
    while top < d and is_definite:
        panel = scratch[:bottom]
        _load(A[:bottom, top:bottom], panel)
        substitution.forward(L[:top, :top], panel, origin(panel), panel)
        _factorize_block(panel, top)
        moves.copy(_grid(panel)[:, : bottom - top].T, L[top:bottom, :bottom])
        is_definite = L[bottom - 1, bottom - 1] > 0.0
        top, bottom = bottom, bottom + width(scratch)
    release(scratch)
    moves.clear_upper(L)
    return is_definite


@kernel(inline=False)
def solve(L: Array, transposed: bool, V: Array) -> None:
    """Solve with L's lower triangle, or its transpose, for each column of `V` and in place."""
    panel = acquire(len(L), wide_zero())
    for first in range(0, V.shape[1], width(panel)):
        some = V[:, first : first + width(panel)]
        _load(some, panel)
        if transposed:
            substitution.backward(L, panel)
        else:
            substitution.forward(L, panel, origin(panel), panel)
        moves.copy(_grid(panel)[:, : some.shape[1]], some)
    release(panel)


@kernel(inline=False)
def invert(L: Array) -> None:
    """Invert a lower triangular matrix in place. Each panel needs only the columns from its own."""
    d, scratch = len(L), acquire(len(L), wide_zero())
    for first in range(0, d, width(scratch)):
        panel, count = scratch[: d - first], min(width(scratch), d - first)
        for i in range(len(panel)):
            panel[i] = wide_zero()
        for i in range(count):
            _grid(panel)[i, i] = strong(1.0)
        substitution.forward(L[first:, first:], panel, origin(panel), panel)
        moves.copy(_grid(panel)[:, :count], L[first:, first : first + count])
    release(scratch)
