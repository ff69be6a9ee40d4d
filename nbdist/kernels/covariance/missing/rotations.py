"""Measure a row with holes in a fixed amount of memory, as a GPU's thread must.

The observed entries' distance is the least that any values in the holes can give. That is a
least-squares problem, whose equations are rotated into a triangle one at a time. The unknowns are
the holes under a dense matrix, and the factors under a low-rank one.

Each structure's function returns the root of the distance, and the observed block's rank. The root
is not finite for an infinite entry, and negative for a row that cannot be measured.
"""

from nbdist._jit import (
    Array,
    Real,
    Result,
    by_precision,
    fma,
    kernel,
    like,
    select,
    sqrt,
    view,
    zero,
)
from nbdist._jit.scratch import on_stack
from nbdist.kernels.covariance.dense import DEVIATIONS, Dense
from nbdist.kernels.covariance.diagonal import Diagonal
from nbdist.kernels.covariance.low_rank import LowRank
from nbdist.kernels.covariance.packed import PROJECTED, SUPPORT
from nbdist.kernels.covariance.protocol import allowance
from nbdist.kernels.linalg.vectors import dot
from nbdist.kernels.special.elementary import EPSILON, INF, hypot, isnan, minimum

MOST_UNKNOWNS = 40
"""A GPU reserves the room for this many for each of its threads, whether or not a row has holes."""
_ROOM = (MOST_UNKNOWNS + 1) * (MOST_UNKNOWNS + 6) // 2
_GROWTH = 32.0  # of rounding errors, over the rotations
_MOST_BLUR = 1e-3  # so that a huge entry does not hide a relation


@kernel
def _count_holes(x: Array) -> int:
    count = 0
    for j in range(len(x)):
        count += isnan(x[j])
    return count


@kernel
def _carve(room: Array, n: int) -> tuple[Array, Array, Array]:
    """Return zeros for an equation in n unknowns, for n sums, and for the triangle."""
    size = n * (n + 3) // 2
    for i in range(2 * n + 1 + size):
        room[i] = 0.0
    return view(room, 0, (n + 1,)), view(room, n + 1, (n,)), view(room, 2 * n + 1, (size,))


@kernel
def _top(triangle: Array, n: int, a: int) -> Array:
    """Return the triangle's equation that starts with unknown `a`."""
    return Result(view(triangle, a * (2 * n + 3 - a) // 2, (n + 1 - a,)))


@kernel(apart=True)
def _rotate_in(triangle: Array, exact: int, row: Array) -> Real:
    """Take in an equation, and return what is left of its last item.

    The triangle's equations whose bits are set in `exact` must hold, so they stay as they are.
    """
    n = len(row) - 1
    for a in range(n):
        top, lead = _top(triangle, n, a), row[a]
        if lead != 0.0 and (exact >> a) & 1:
            for b in range(1, len(top)):
                row[a + b] = fma(-lead / top[0], top[b], row[a + b])
        elif lead != 0.0:
            size = hypot(top[0], lead)
            c, s, top[0] = top[0] / size, lead / size, size
            for b in range(1, len(top)):
                old, new = top[b], row[a + b]
                top[b], row[a + b] = fma(c, old, s * new), fma(c, new, -s * old)
    return row[n]


@kernel(apart=True)
def _equation(f: Dense, i: int, x: Array, loc: Array, row: Array) -> bool:
    """Write a row of the whitener: its entries for the holes, then its product with the rest.

    Tell whether it involves a hole.
    """
    a, total, involved = 0, zero(row), False
    for j in range(f.d):
        entry = f.whitener[f.at(i, j)] if j < f.columns(i)[1] else zero(f.whitener)
        if isnan(x[j]):
            row[a], a, involved = entry, a + 1, involved | (entry != 0.0)
        else:
            total = fma(entry, x[j] - loc[j], total)
    row[a] = total
    return involved


@kernel(apart=True)
def _is_clear(triangle: Array, exact: int, a: int, noise: Array, z: Array) -> bool:
    """Tell whether pivot `a` outweighs its column's `noise`, and what earlier pivots pass on."""
    n, doubt, z[a] = len(noise), noise[a], 1.0
    for b in range(a - 1, -1, -1):
        top, z[b] = _top(triangle, n, b), 0.0
        if (exact >> b) & 1:
            z[b] = -dot(view(top, 1, (a - b,)), view(z, b + 1, (a - b,))) / top[0]
            doubt = fma(abs(z[b]), noise[b], doubt)
    return _top(triangle, n, a)[0] > doubt


@kernel(apart=True)
def dense(f: Dense, x: Array, loc: Array, rounding: Real) -> tuple[Real, int]:
    """Measure a row. The relations of a singular matrix come first, and fix what holes they can."""
    n, miss = _count_holes(x), zero(x, loc, f.packed)
    if n == f.d:
        return miss, 0
    if n > MOST_UNKNOWNS or f.packed[SUPPORT] == PROJECTED:
        return like(miss, -1.0), 0
    row, noise, triangle = _carve(on_stack(_ROOM, miss), n)
    length = tolerance = extent = miss
    for i in range(f.steps, f.d):
        if _equation(f, i, x, loc, row):
            for a in range(n):
                noise[a] = fma(_GROWTH * by_precision(f.packed, EPSILON), abs(row[a]), noise[a])
            miss = hypot(miss, _rotate_in(triangle, 0, row))
            tolerance = hypot(tolerance, like(miss, f.tolerance(i)))
            extent = hypot(extent, f.extent(i, x, loc))

    a, exact, rank, rounded = 0, 0, f.steps - n, allowance(miss, rounding) * extent
    blur = tolerance + minimum(rounded, _MOST_BLUR)
    for j in range(f.d if f.steps < f.d else 0):
        if isnan(x[j]):
            top, sd = _top(triangle, n, a), sqrt(f.variance(j))
            noise[a] += select(sd > 0.0, blur / sd, 0.0)
            if _is_clear(triangle, exact, a, noise, row):
                exact, rank = exact | 1 << a, rank + 1
            else:  # the relations leave this hole free, so its equation is one in the later holes
                tolerance += top[0] * sd
                for b in range(n + 1):
                    row[b] = top[b - a] if b > a else zero(top)
                for b in range(len(top)):
                    top[b] = 0.0
                miss = hypot(miss, _rotate_in(triangle, 0, row))
            a += 1

    for i in range(f.steps):
        _equation(f, i, x, loc, row)
        length = hypot(length, _rotate_in(triangle, exact, row))
    off = not miss <= fma(tolerance, DEVIATIONS + length, rounded)
    for i in range(f.steps, f.d):
        if not _equation(f, i, x, loc, row):
            off |= f.breaks(i, row[n], x, loc, length, rounding, True) or isnan(row[n])
    return select(off, INF, length), rank


@kernel(apart=True)
def diagonal(f: Diagonal, x: Array, loc: Array, rounding: Real) -> tuple[Real, int]:
    """Measure a row, for which there is nothing to solve."""
    length, rank = zero(x, loc, f.packed), 0
    if f.packed[SUPPORT] == PROJECTED and _count_holes(x) < f.d:
        return like(length, -1.0), 0
    for j in range(f.d):
        if not isnan(x[j]):
            length, rank = hypot(length, f.whitener[j] * (x[j] - loc[j])), rank + (f.root[j] > 0.0)
    return f.on_support(length, x, loc, length, rounding), rank


@kernel(apart=True)
def low_rank(f: LowRank, x: Array, loc: Array, rounding: Real) -> tuple[Real, int]:
    """Measure a row, with any number of holes."""
    length, rank = zero(x, loc, f.packed), f.d - _count_holes(x)
    if f.k > MOST_UNKNOWNS:
        return like(length, -1.0 if rank else 0.0), 0
    row, _, triangle = _carve(on_stack(_ROOM, length), f.k)
    for a in range(f.k):
        _top(triangle, f.k, a)[0] = 1.0
    for j in range(f.d):
        if not isnan(x[j]):
            for a in range(f.k):
                row[a] = f.weights[j] * f.given[j, a]
            row[f.k] = f.weights[j] * (x[j] - loc[j])
            length = hypot(length, _rotate_in(triangle, 0, row))
    return length, rank
