"""Average a plan's weights over more and more points, until the replicates agree."""

import numpy as np

from nbdist._jit import Array, Real, kernel, sqrt, strong
from nbdist._jit.deferred import deferred, insist
from nbdist._jit.lanes import lane_sum, load_lanes, wide_zero, width
from nbdist._jit.tasks import share
from nbdist.kernels.box import exact, mixing, ordering, sobol, tilting, weights
from nbdist.kernels.box.ordering import (
    FACTS,
    LOWER,
    TILT,
    TURN,
    UNIT,
    UPPER,
    WIDTH,
    count_variables,
)
from nbdist.kernels.box.sobol import REPLICATES
from nbdist.kernels.linalg.vectors import length
from nbdist.kernels.special.elementary import INF, exp, hypot, log

MOST_COORDINATES = 1000
CHUNK = 2048
"""The points that are weighed at once."""
BUDGET = 2.0**30
"""The most steps, of one variable at one point, for one box. Inner products count too."""
CONFIDENCE = 4.5
"""The standard errors in an error estimate: Student's quantile for 99.7%."""

_FEWEST = 1024  # points in each replicate
_THREADED = 2.0**14  # the least steps that repay threads
_SHARP = 10.0  # a row this much longer than its own noise may cut off a region that few points see
_NORMAL = 1e25  # degrees of freedom
_REMOTE = 1e100  # deviations


@kernel
def cost(plan: Array) -> Real:
    """Return the steps that one point in each replicate counts for."""
    count = count_variables(plan)
    return strong(REPLICATES * (count + len(plan) * (0.05 + count / 150.0)))


@kernel
def spread(means: Array) -> Real:
    """Return the standard error of the replicates' mean."""
    centre, square = strong(0.0), strong(0.0)
    for r in range(REPLICATES):
        centre += means[r] / REPLICATES
    for r in range(REPLICATES):
        square += (means[r] - centre) ** 2
    return sqrt(square / (REPLICATES * (REPLICATES - 1)))


@kernel
def is_sharp(plan: Array) -> bool:
    """Tell whether some row is all but determined by the variables before it."""
    sharp = count_variables(plan) < len(plan)
    for i in range(len(plan)):
        sharp |= length(plan[i, FACTS:]) > _SHARP
    return sharp


@kernel
def sum_below(logs: Array, level: Real) -> Real:
    """Return the sum of the weights, each over ``exp(level)``."""
    total = wide_zero()
    for start in range(0, len(logs), width(total)):
        total += exp(load_lanes(total, logs, start, width(total), 0) - level)
    return lane_sum(total)


@kernel(allocates=True, inline=False)
def _extend(
    r: int, plan: Array, narrow: Array, law: Array, table: Array, done: int, count: int, sums: Array
) -> None:
    """Add weights to replicate r, whose sum is ``sums[r, 0] exp(sums[r, 1])``.

    Unless it is empty, `narrow` is the plan in float32.
    """
    logs, nothing = np.empty(min(count - done, CHUNK)), np.empty((0, 0))
    total, level = sums[r, 0], sums[r, 1]
    for first in range(done, count, len(logs)):
        if len(narrow):
            insist(weights.in_float32(narrow, law, table[r], first, logs, nothing))
        else:
            insist(weights.in_float64(plan, law, table[r], first, logs, nothing))
        found = sum_below(logs, level)
        if not found < 1e100:
            top = level
            for value in logs:
                top = max(top, value)
            found = sum_below(logs, top) if top > -INF else strong(0.0)
            total, level = total * exp(level - top) if total else total, top
        total += found
    sums[r, 0], sums[r, 1] = total, level


@kernel(allocates=True, inline=False)
def average(plan: Array, law: Array, size: Real, rtol: Real, pool: int, out: Array) -> Real:
    """Return the log of the mean weight, whose terms are of about that `size`. Write its error."""
    d, largest, terms = count_variables(plan) + (len(law) > 0), strong(0.0), strong(0.0)
    for i in range(len(plan)):
        terms += (abs(plan[i, TILT]) + 2.0 * abs(plan[i, TURN])) ** 2  # they cancel in a weight
        for bound in plan[i, LOWER], plan[i, UPPER]:
            largest = max(largest, abs(bound) if abs(bound) < INF else 0.0)
    # No number of points removes rounding, nor the least scale that a t's walk can take.
    floor = 1e-15 * max(terms - 10.0 * size, 0.0)
    floor += exp(-600.0 * law[0]) if len(law) and largest > 1e270 else 0.0
    # float32 is three times as fast, where its rounding is a small part of the error allowed.
    coarse = 1e-6 * (0.5 * len(plan) + max(size, 0.5 * terms)) < rtol and largest < 1e15
    coarse &= not is_sharp(plan)
    narrow = plan.astype(np.float32) if coarse else np.empty((0, 0), np.float32)
    table, parts, sums = sobol.scrambled(d), np.zeros((REPLICATES, 2)), np.empty(REPLICATES)
    for r in range(REPLICATES):
        parts[r, 1] = -INF
    fewest, error = 0.5 / rtol if is_sharp(plan) else strong(_FEWEST), strong(0.0)
    done, count, most = 0, _FEWEST // 2, min(BUDGET / cost(plan), 2.0**sobol.COLUMNS)
    while True:
        threads, level = pool if (count - done) * cost(plan) >= _THREADED else 0, strong(-INF)
        share(threads, len(sums), _extend, plan, narrow, law, table, done, count, parts)
        for r in range(REPLICATES):
            level = max(level, parts[r, 1])
        for r in range(REPLICATES):
            sums[r] = parts[r, 0] * exp(parts[r, 1] - level) if parts[r, 0] else 0.0
        total = sums.sum()
        own = CONFIDENCE * REPLICATES * spread(sums) / total if total > 0.0 else strong(0.0)
        # Eight replicates can agree by chance, but twice the points never gain much over threefold.
        error, last = max(own, 0.35 * error), own
        if (count >= fewest and error <= max(rtol, floor)) or 2 * count > most:
            out[0] = max(error, floor)
            return level + log(total / (REPLICATES * count))
        done, count, error = count, 2 * count, last


@deferred
def _by_tilting(plan: Array, df: Real, base: Real, rtol: Real, pool: int, out: Array) -> Real:
    if df < _NORMAL:
        law, bound = mixing.fit(plan, df, base)
        size = min(10.0 + 2.0 * abs(bound), 1e6 if law.left < 3.0 else INF)
        return average(plan, np.array(law), size, rtol, pool, out) + mixing.log_constant(df)
    bound = tilting.tilt(plan, strong(1.0), strong(1e-4)).bound
    found = average(plan, np.empty(0), abs(bound), rtol, pool, out)
    return min(found, bound + 1.0 + 1e-12 * abs(bound))


@kernel
def _intersection(plan: Array) -> tuple[Real, Real, Real]:
    a, b, span = plan[0, LOWER], plan[0, UPPER], plan[0, WIDTH]
    for row in plan[1:]:
        raised, lowered = row[LOWER] > a, row[UPPER] < b
        a, b = max(a, row[LOWER]), min(b, row[UPPER])
        span = row[WIDTH] if raised and lowered else b - a if raised or lowered else span
    return a, b, span


@deferred
def log_probability(A: Array, bounds: Array, df: Real, rtol: Real, pool: int, out: Array) -> Real:
    """Return that of ``lower < A z <= upper``, and write its relative error to ``out[0]``.

    `bounds` has the ends and the width for each row, and is overwritten. z is a spherical t.
    The replicates are shared among the threads of a `pool`, which changes no bit.
    """
    m, nearest, out[0] = 0, strong(0.0), 0.0
    rows, is_normal = np.empty(A.shape), not df < _NORMAL
    for i in range(len(A)):
        size, lower, upper = length(A[i]), bounds[i, LOWER], bounds[i, UPPER]
        if not bounds[i, WIDTH] > 0.0 or (size == 0.0 and not lower < 0.0 <= upper):
            return strong(-INF)
        lower, upper = lower / size, upper / size
        nearest = max(nearest, abs(min(max(lower, 0.0), upper)) if size else 0.0)
        if size and (lower > -INF or upper < INF):
            for j in range(A.shape[1]):
                rows[m, j] = A[i, j] / size
            bounds[m, LOWER], bounds[m, UPPER], bounds[m, WIDTH] = (
                lower,
                upper,
                bounds[i, WIDTH] / size,
            )
            m += 1
    if not m or nearest > (1e154 if is_normal else 1.7e308):
        return strong(-INF if m else 0.0)
    base = strong(0.0)
    if m > 1 and not is_normal:  # where the t's scale is likeliest, for the least likely row
        base = log(sqrt(df)) - log(hypot(sqrt(df), nearest))
        for i in range(m):
            for j in range(3):
                bounds[i, j] = bounds[i, j] * exp(0.5 * base) * exp(0.5 * base)
    plan = np.empty((m, FACTS + min(m, A.shape[1])))
    ordering.arrange(rows[:m], bounds, 1e-18 if m == 2 else min(0.01 * rtol, 1e-6), plan)
    if count_variables(plan) == 1:
        a, b, span = _intersection(plan)
        if not span > 0.0:
            return strong(-INF)
        back = exp(-0.5 * base)
        if is_normal:
            return exact.of_normal(a, b, span)
        return insist(exact.of_t(a * back * back, b * back * back, span * back * back, df))
    if m > 2 or not is_normal:
        return min(insist(_by_tilting(plan, df, base, rtol, pool, out)), 0.0)
    slope, s = plan[1, FACTS], abs(plan[1, UNIT])
    if plan[0, LOWER] == plan[1, LOWER] == -INF:
        h, k = (
            min(plan[0, UPPER], _REMOTE + 2.0 * nearest),
            min(plan[1, UPPER] * s, _REMOTE + 2.0 * nearest),
        )
        return min(insist(exact.of_quadrant(h, k, slope * s, s)), 0.0)
    return min(insist(exact.of_rectangle(plan[0, :3], plan[1, :3], slope)), 0.0)
