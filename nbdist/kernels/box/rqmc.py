"""Randomised quasi-Monte Carlo: double the points until the replicates' mean weights agree.

A *run* is an array that holds one such estimate, so that it can be resumed. It starts with the
proposal, and goes on with the entries below. Work is counted in *steps*, of one variable at one
point; inner products count too.
"""

import numpy as np

from nbdist._jit import Array, Real, kernel, sqrt, strong, view
from nbdist._jit.deferred import deferred, must_run, ran
from nbdist._jit.interrupts import interrupted
from nbdist._jit.lanes import lane_sum, load_lanes, wide_zero, width
from nbdist._jit.scratch import on_stack
from nbdist._jit.tasks import share
from nbdist.kernels.box import sobol, union, weights
from nbdist.kernels.box.constraints import (
    CENTRE,
    LOWER,
    TILT,
    TILT_CHANGE,
    UPPER,
    contiguous,
    count_variables,
    row_length,
)
from nbdist.kernels.box.proposal import (
    DF,
    LOG_CEILING,
    LOG_CONSTANT,
    LOG_SCALE,
    MAGNITUDE,
    MODE,
    PROPOSAL_SIZE,
    is_t,
)
from nbdist.kernels.box.sobol import REPLICATES
from nbdist.kernels.special.elementary import INF, NAN, exp, log, log1p

ESTIMATE = PROPOSAL_SIZE  # the logarithm of the mean weight
ERROR = ESTIMATE + 1  # its relative error
STEPS = ESTIMATE + 2  # the work that it took
STOP_ABOVE = ESTIMATE + 3  # a run stops early if its estimate is greater
SEED = ESTIMATE + 4
_POINTS = ESTIMATE + 5  # in each replicate so far
_LAST_SPREAD = ESTIMATE + 6  # the error that the last round alone suggested
_SUMS = ESTIMATE + 7  # replicate r's sum of weights is run[_SUMS + r] exp(run[_LEVELS + r])
_LEVELS = _SUMS + REPLICATES

BUDGET = 2.0**30
"""The most steps for one box."""
CHUNK = 2048
"""The points that are weighed at once."""

_CONFIDENCE = 4.5  # standard errors: Student's quantile for 99.7%, with eight replicates
_FIRST_ROUND, _FEWEST = 512, 64  # points in a replicate: as a rule, and if they take many steps
_UNINTERRUPTED = 2.0**23  # the most steps between two checks for Ctrl-C
_THREADED = 2.0**14  # the fewest steps that repay threads
_RARE = 6.0  # the log-probability, negated, from which few points reach a limit


@kernel(allocates=True)
def new_run(df: Real, log_scale: Real, seed: int) -> Array:
    """Return a run that has no points, and whose proposal is still to be fitted."""
    run = np.zeros(_LEVELS + REPLICATES)
    run[DF], run[LOG_SCALE], run[SEED] = df, log_scale, seed
    run[LOG_CEILING] = run[STOP_ABOVE] = run[ERROR] = INF
    for r in range(REPLICATES):
        run[_LEVELS + r] = -INF
    return run


@kernel
def steps_per_point(plan: Array) -> Real:
    """Return the steps that one point in each replicate takes."""
    count = count_variables(plan)
    return strong(REPLICATES * (count + len(plan) * (0.05 + count / 150.0)))


@kernel
def standard_error(means: Array) -> Real:
    """Return the standard error of the replicates' mean."""
    centre, square = strong(0.0), strong(0.0)
    for r in range(REPLICATES):
        centre += means[r] / REPLICATES
    for r in range(REPLICATES):
        deviation = means[r] - centre
        square += deviation * deviation
    return sqrt(square / (REPLICATES * (REPLICATES - 1)))


@kernel
def inflated(error: Real) -> Real:
    """Return an error that comes from the replicates' spread, raised by up to half if it is large.

    Only heavy-tailed weights leave a large one, and a sample that lacks the greatest of them has
    both too low a mean and too small a spread.
    """
    return error * (1.0 + min(20.0 * error, 0.5))


@kernel
def is_nearly_singular(plan: Array) -> bool:
    """Tell whether some row is almost determined by the variables before it.

    Such a row may cut off a region that few points reach.
    """
    found = count_variables(plan) < len(plan)
    for i in range(len(plan)):
        found |= row_length(plan, i) > 10.0
    return found


@kernel
def _unseen_fraction(plan: Array, run: Array) -> Real:
    """Return a guess at the fraction of the probability that is cut off where points seldom go."""
    total, df = strong(0.0), run[DF]
    for i in range(len(plan)):
        size = row_length(plan, i)
        for side in range(2):
            sign = 1.0 if side == 0 else -1.0
            limit = sign * plan[i, UPPER - side]
            if is_t(df):
                z = max(limit, 0.0) * exp(run[MODE]) / size
                depth = rarity = 0.5 * df * log1p(z * z / df)
            else:
                z = max(limit - sign * plan[i, CENTRE], 0.0) / size
                explained = 1.0 - 1.0 / (size * size)  # of its variance, by the earlier variables
                depth = 0.5 * (z * z)
                rarity = 2.0 * depth * explained / (1.0 + explained)
            if rarity > _RARE:
                total += 0.1 * exp(-depth) / sqrt(1.0 + depth)
    return total


@kernel
def _rounding(plan: Array, run: Array) -> tuple[Real, Real]:
    """Return the relative errors that no number of points removes, in float32 and in float64."""
    largest, terms = strong(0.0), strong(0.0)
    for i in range(len(plan)):
        tilt = abs(plan[i, TILT]) + 2.0 * abs(plan[i, TILT_CHANGE])
        terms += tilt * tilt  # these cancel in a weight
        for side in range(LOWER, UPPER + 1):
            limit = abs(plan[i, side])
            if largest < limit < INF:
                largest = limit
    df, magnitude = run[DF], run[MAGNITUDE]
    single = 1e-6 * (0.5 * len(plan) + max(magnitude, 0.5 * terms))
    double = 1e-15 * max(terms - 10.0 * magnitude, 0.0)
    if is_t(df) & (largest > 1e270):  # smaller scales would matter than `weights` can hold
        double += exp(-600.0 * df)
    return single if largest < 1e15 else strong(INF), double


@kernel(inline=False)
def sum_weights(logs: Array, level: Real) -> Real:
    """Return ``sum(exp(logs - level))``."""
    total = wide_zero()
    for start in range(0, len(logs), width(total)):
        total += exp(load_lanes(total, logs, start, width(total), 0) - level)
    return lane_sum(total)


@kernel(inline=False)
def _extend(
    r: int, plan: Array, single: Array, faces: Array, table: Array, count: int, run: Array
) -> None:
    """Add `count` weights to replicate r. Unless it is empty, `single` is the plan in float32."""
    logs = view(on_stack(CHUNK, strong(0.0)), 0, (min(count, CHUNK),))
    directions, no_values = table[r], view(logs, 0, (0, 0))
    total, level, done = run[_SUMS + r], run[_LEVELS + r], int(run[_POINTS])
    for first in range(done, done + count, len(logs)):
        if len(faces):
            status = union.weigh(plan, faces, directions, first, logs)
        elif len(single):
            status = weights.in_float32(single, run, directions, first, logs, no_values)
        else:
            status = weights.in_float64(plan, run, directions, first, logs, no_values)
        if not ran(status):
            total = strong(NAN)
            break
        more = sum_weights(logs, level)
        if not more < 1e100:  # raise the level to the greatest log-weight
            top = level
            for i in range(len(logs)):
                top = max(top, logs[i])
            more = sum_weights(logs, top) if top > -INF else strong(0.0)
            total, level = total * exp(level - top) if total else total, top
        total += more
    run[_SUMS + r], run[_LEVELS + r] = total, level


@kernel
def _update(run: Array, unseen: Real, floor: Real) -> Real:
    """Write the run's estimate and its error, and return the sum of the weights, up to a factor."""
    level, total, sums = strong(-INF), strong(0.0), on_stack(REPLICATES, floor)
    for r in range(REPLICATES):
        level = max(level, run[_LEVELS + r])
    for r in range(REPLICATES):
        own = run[_SUMS + r]
        own = sums[r] = own * exp(run[_LEVELS + r] - level) if own else own
        total += own
    points, spread = run[_POINTS], strong(0.0)
    if total > 0.0:
        spread = inflated(_CONFIDENCE * REPLICATES * standard_error(sums) / total)
    estimate = level + log(total / (REPLICATES * points)) + run[LOG_CONSTANT]
    run[ESTIMATE] = min(estimate, run[LOG_CEILING])
    # Eight replicates can agree by chance, but twice the points never gain much over threefold.
    error = max(spread, 0.35 * run[_LAST_SPREAD])
    # They also all agree about a region that none of them has reached.
    error = max(error, min(unseen, 0.5 / points))
    run[ERROR], run[_LAST_SPREAD] = max(error, floor), spread
    return total


@deferred
def integrate(given: Array, faces: Array, run: Array, rtol: Real, budget: Real, pool: int) -> Real:
    """Continue a run until it meets `rtol` or its budget of steps, and return its `ESTIMATE`.

    The weights are those of the tilted plan, or if there are `faces` those of their `union`.
    """
    plan = contiguous(given)
    single_floor, floor = _rounding(plan, run)
    is_delicate = len(faces) > 0 or is_nearly_singular(plan)
    unseen = strong(INF) if is_delicate else _unseen_fraction(plan, run)
    # float32 is three times as fast, where its rounding is a small part of the error allowed.
    rows = len(plan) if single_floor < rtol and not is_delicate else 0
    single = view(plan, 0, (rows, plan.shape[1])).astype(np.float32)
    extra = union.DIMENSIONS if len(faces) else int(is_t(run[DF]))
    table = sobol.scrambled(count_variables(plan) + extra, int(run[SEED]))
    cost = steps_per_point(plan) + union.steps_per_point(len(plan), len(faces))
    most_at_once = _FEWEST
    while 2 * most_at_once * cost <= _UNINTERRUPTED:
        most_at_once *= 2
    first_round = min(_FIRST_ROUND, most_at_once)
    while True:
        done = int(run[_POINTS])
        is_met = (run[ERROR] <= max(rtol, floor)) | (run[ESTIMATE] > run[STOP_ABOVE])
        is_spent = (2 * done > budget / cost) | (2 * done > 1 << sobol.COLUMNS)
        if (done > first_round) & (is_met | is_spent):
            return run[ESTIMATE]
        more = max(done, first_round)
        count = min(more, most_at_once)
        for _ in range(more // count):
            if interrupted(count * cost):
                run[ERROR] = INF
                return strong(-INF)
            threads = pool if count * cost >= _THREADED else 0
            share(threads, len(table), _extend, plan, single, faces, table, count, run)
            run[_POINTS] += count
        must_run(_update(run, unseen, floor))
        run[STEPS] = run[_POINTS] * cost
