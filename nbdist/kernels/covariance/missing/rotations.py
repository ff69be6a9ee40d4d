"""Measure a row with missing values in a fixed amount of memory, as a GPU's thread must.

The distance of the observed entries is the least that any values of the missing ones can give. That
is a least-squares problem, whose equations are rotated into a triangle one at a time.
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
from nbdist.kernels.covariance.dense import Dense
from nbdist.kernels.covariance.protocol import Elliptical, generic
from nbdist.kernels.covariance.singular import support
from nbdist.kernels.covariance.singular.rounding import allowance
from nbdist.kernels.covariance.singular.support import MOST_MISS
from nbdist.kernels.linalg.vectors import dot
from nbdist.kernels.special.elementary import EPSILON, INF, hypot, isnan, minimum

MOST_UNKNOWNS = 40
"""A GPU reserves the room for this many in each of its threads, whether or not any is missing."""
ROOM = (MOST_UNKNOWNS + 1) * (MOST_UNKNOWNS + 6) // 2
UNKNOWN = -1.0
"""The length of a row that cannot be measured."""
_GROWTH = 32.0  # of rounding errors, over the rotations
_MOST_BLUR = 1e-3  # so that a huge entry does not hide a relation


@generic(apart=True)
def observed_length(S: Elliptical, x: Array, loc: Array, rounding: Real) -> tuple[Real, int]:
    """Return the square root of the observed entries' distance, and the rank of their block.

    The root is not finite for an infinite entry.
    """
    return like(zero(x, loc, S.packed), UNKNOWN), 0


@kernel
def count_missing(x: Array) -> int:
    """Return the number of NaN in a vector."""
    count = 0
    for j in range(len(x)):
        count += isnan(x[j])
    return count


@kernel
def carve(room: Array, n: int) -> tuple[Array, Array, Array]:
    """Return zeros for an equation in n unknowns, for n sums, and for the triangle."""
    size = n * (n + 3) // 2
    for i in range(2 * n + 1 + size):
        room[i] = 0.0
    return view(room, 0, (n + 1,)), view(room, n + 1, (n,)), view(room, 2 * n + 1, (size,))


@kernel
def equation(triangle: Array, n: int, a: int) -> Array:
    """Return the triangle's equation that starts with unknown `a`."""
    return Result(view(triangle, a * (2 * n + 3 - a) // 2, (n + 1 - a,)))


@kernel(apart=True)
def rotate_in(triangle: Array, exact: int, row: Array) -> Real:
    """Take in an equation, and return what is left of its last item.

    The triangle's equations whose bits are set in `exact` must hold, so they stay as they are.
    """
    n = len(row) - 1
    for a in range(n):
        top, lead = equation(triangle, n, a), row[a]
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
def _whitener_row(S: Dense, i: int, x: Array, loc: Array, row: Array) -> bool:
    """Write row `i` of W: its entries for the missing values, then its product with the rest.

    Tell whether it involves a missing value.
    """
    a, total, involved = 0, zero(row), False
    for j in range(S.d):
        entry = S.whitener[S.at(i, j)] if j < S.columns(i)[1] else zero(S.whitener)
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
        top, z[b] = equation(triangle, n, b), 0.0
        if (exact >> b) & 1:
            z[b] = -dot(view(top, 1, (a - b,)), view(z, b + 1, (a - b,))) / top[0]
            doubt = fma(abs(z[b]), noise[b], doubt)
    return equation(triangle, n, a)[0] > doubt


@observed_length.register(Dense)
def _dense(S: Dense, x: Array, loc: Array, rounding: Real) -> tuple[Real, int]:
    """The unknowns are the missing values. A singular matrix's relations first fix some of them."""
    n, miss = count_missing(x), zero(x, loc, S.packed)
    if n == S.d:
        return miss, 0
    if n > MOST_UNKNOWNS:
        return like(miss, UNKNOWN), 0
    row, noise, triangle = carve(on_stack(ROOM, miss), n)
    length = tolerance = extent = miss
    for i in range(S.r, S.d):
        if _whitener_row(S, i, x, loc, row):
            for a in range(n):
                noise[a] = fma(_GROWTH * by_precision(S.packed, EPSILON), abs(row[a]), noise[a])
            miss = hypot(miss, rotate_in(triangle, 0, row))
            tolerance = hypot(tolerance, like(miss, support.tolerance(S, i)))
            extent = hypot(extent, support.extent(S, i, x, loc))

    a, exact, rank, rounded = 0, 0, S.r - n, allowance(miss, rounding) * extent
    blur = tolerance + minimum(rounded, _MOST_BLUR)
    for j in range(S.d if S.r < S.d else 0):
        if isnan(x[j]):
            top, sd = equation(triangle, n, a), sqrt(S.variance(j))
            noise[a] += select(sd > 0.0, blur / sd, 0.0)
            if _is_clear(triangle, exact, a, noise, row):
                exact, rank = exact | 1 << a, rank + 1
            else:  # the relations leave this unknown free, so its equation is one in later ones
                tolerance += top[0] * sd
                for b in range(n + 1):
                    row[b] = top[b - a] if b > a else zero(top)
                for b in range(len(top)):
                    top[b] = 0.0
                miss = hypot(miss, rotate_in(triangle, 0, row))
            a += 1

    for i in range(S.r):
        _whitener_row(S, i, x, loc, row)
        length = hypot(length, rotate_in(triangle, exact, row))
    off = not miss <= fma(tolerance, MOST_MISS + length, rounded)
    for i in range(S.r, S.d):
        if not _whitener_row(S, i, x, loc, row):
            off |= support.violates(S, i, row[n], x, loc, length, rounding, True) or isnan(row[n])
    return select(off, INF, length), rank
