"""The multivariate normal on a box. Its weight is ``exp(-q / 2)`` there, q the squared distance.

`plan` has a last row for the facts of the whole. `memo` has the box's log-probability and its
error, which compiled code works out only when a density first needs them.
"""

import numpy as np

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
from nbdist._jit.deferred import deferred, insist
from nbdist._jit.interrupts import interrupted
from nbdist._jit.lanes import numbers
from nbdist.kernels import random
from nbdist.kernels.box import (
    accuracy,
    average,
    estimate,
    moments,
    ordering,
    sobol,
    steps,
    tilting,
    weights,
)
from nbdist.kernels.box.family import set_bounds
from nbdist.kernels.box.ordering import CENTRE, FACTS, ORIGIN, UNIT, WIDTH
from nbdist.kernels.covariance.protocol import Factored
from nbdist.kernels.linalg import moves
from nbdist.kernels.random import Stream
from nbdist.kernels.shared import guards
from nbdist.kernels.special.elementary import EPSILON, INF, NAN, exp, isnan, log, maximum, minimum

BOUND, RATE = range(2)
"""The greatest log-weight, and about the share of proposals that rejection accepts."""
LEAST_RATE = 1e-4
TOLERANCE = 1e-4
"""The relative error of the normaliser."""

_ATTEMPTS = int(100 / LEAST_RATE)
_PILOT = 2048  # points
_PATIENCE = 256  # the rejected coordinates after which a draw looks for Ctrl-C


@kernel
def ordered(lower: Array, upper: Array) -> bool:
    """Tell whether every lower bound is below its upper one."""
    below = True
    for j in range(len(lower)):
        below &= lower[j] < upper[j]
    return below


@deferred
def _pilot(plan: Array, bound: Real) -> Real:
    logs, directions = np.empty(_PILOT), sobol.scrambled(len(plan), 0)[0]
    insist(weights.in_float64(plan, np.empty(0), directions, 0, logs, np.empty((0, 0))))
    return average.sum_below(logs, bound) / _PILOT


@deferred
def _plan(A: Array, bounds: Array, out: Array) -> Real:
    d = len(A)
    own = np.empty((d, FACTS + d))
    if not insist(ordering.arrange(A, bounds, 0.0, -1, own)):
        return strong(0.0)
    saddle = tilting.tilt(own, strong(1.0), strong(1e-9))
    rate = exp(saddle.log_rate) if saddle.converged else strong(0.0)
    if saddle.converged and (rate < 0.1 or average.is_sharp(own)):
        rate = _pilot(own, saddle.bound)
    moves.copy(own, out[:d])
    out[d, BOUND], out[d, RATE] = saddle.bound, rate
    return rate


@kernel(allocates=True)
def plan(loc: Array, scale: Factored, lower: Array, upper: Array, out: Array) -> None:
    d = len(loc)
    A, bounds = np.zeros((d, d)), np.empty((d, 3))
    usable = scale.has_full_rank() and ordered(lower, upper) and d <= estimate.MOST_COORDINATES
    for j in range(d if usable else 0):
        scale.write_root_row(j, A[j])
        set_bounds(lower[j], upper[j], loc[j], bounds[j])
        usable &= abs(loc[j]) < INF and abs(A[j, j]) < INF
    for index in np.ndindex(out.shape):
        out[index] = 0.0
    if usable:
        _plan(A, bounds, out)


@kernel(simd=True)
def memo(plan: Array, out: Array) -> None:
    out[0] = out[1] = NAN


@kernel(allocates=True)
def _rows(plan: Array) -> Array:
    return plan[: len(plan) - 1].astype(np.float64)


@deferred
def _measure(plan: Array, out: Array) -> Real:
    rows, error = _rows(plan), np.full(1, strong(INF))
    out[0] = NAN
    if len(rows) <= estimate.MOST_COORDINATES and rows[0, WIDTH] > 0.0:
        out[0] = estimate.log_probability(rows[:, FACTS:], rows, INF, 0.0, TOLERANCE, 0, error)
    out[1] = error[0]
    return out[0]


@kernel
def measure(plan: Array, out: Array) -> None:
    """Write the `memo`, for Python to judge."""
    out[0] = _measure(plan, out)


@deferred
def _remember(plan: Array, memo: Array) -> Real:
    """Return the box's log-probability, or NaN if it is refused, and write the `memo`."""
    own = np.full(2, strong(NAN))
    found = _measure(plan, own)
    if interrupted(0) or isnan(own[1]):
        return NAN
    if accuracy.is_refused(own[1]) or (
        own[1] > TOLERANCE and not accuracy.warn_of_box(own[1], TOLERANCE)
    ):
        found = NAN
    memo[0] = found  # threads that meet here write the same bits
    memo[1] = own[1]
    return found


@kernel(allocates=True)
def summarize(plan: Array, pairs: Real, out: Array) -> Real:
    """Do as `moments.write`, about `loc`."""
    return moments.write(_rows(plan), plan[len(plan) - 1, BOUND], pairs != 0.0, out)


@kernel(simd=True)
def log_normalizer(scale: Factored, plan: Array, memo: Array) -> Real:
    is_new, found = isnan(memo[1]), memo[0]
    if is_new:
        found = like(found, _remember(plan, numbers(memo)))
    return scale.log_gaussian_integral() + found


@kernel(simd=True)
def _holds(x: Array, lower: Array, upper: Array, rounding: Real) -> Mask:
    inside = zero(x) == 0.0
    for j in range(len(x)):
        low, high = lower[j] + zero(x), upper[j] + zero(x)
        near = guards.snapped(x[j] + zero(low), low, high, like(low, rounding))
        inside &= ~((near < low) | (near > high))
    return inside


@kernel(simd=True)
def log_weight(
    x: Array, loc: Array, scale: Factored, lower: Array, upper: Array, rounding: Real
) -> Real:
    value = -0.5 * scale.distance(x, loc, rounding)
    return select(_holds(x, lower, upper, rounding) | isnan(value), value, -INF)


@kernel(simd=True)
def log_density(x: Array, log_weight: Real, scale: Factored, plan: Array, memo: Array) -> Real:
    return select(log_weight == -INF, log_weight, log_weight - log_normalizer(scale, plan, memo))


@kernel(simd=True)
def grad_logpdf(x: Array, loc: Array, scale: Factored, out: Array) -> None:
    scale.solve(x, loc, -1.0, out)


@kernel(simd=True, work=2, inline=False)
def draw(
    stream: Stream, loc: Array, lower: Array, upper: Array, plan: Array, out: Array, work: Array
) -> None:
    """Propose by the tilted plan, and accept by the weight's share of its greatest value."""
    d, one = len(out), zero(out) + 1.0
    rows, z, values = plan[:d], view(work, 0, (d,)), view(work, d, (d,))
    # Where the weights are rounded, or flat within a narrow row, their greatest is no sharper.
    level = plan[d, BOUND] - 8.0 * by_precision(one, EPSILON) * abs(plan[d, BOUND])
    for i in range(d):
        out[i] = NAN
        level += by_precision(one, steps.NARROW) * (
            plan[i, WIDTH] < by_precision(one, steps.NARROW)
        )
    pending = one * plan[d, RATE] >= LEAST_RATE
    for attempt in range(_ATTEMPTS):
        if not any_lane(pending) or (attempt * d > _PATIENCE and interrupted(d * (30 + d))):
            break
        u = one
        for i in range(0, d + 1, 2):
            first, second = random.bits(stream, i, attempt)
            u = like(one, random.to_uniform(stream, first))
            if i < d:
                z[i], u = u, like(one, random.to_uniform(stream, second))
            if i + 1 < d:
                z[i + 1] = u
        accepted = pending & (log(u) < weights.walk(rows, one, zero(one), z, values, True) - level)
        for i in range(d if any_lane(accepted) else 0):
            j, unit = int(plan[i, ORIGIN]), plan[i, UNIT]
            if plan[i, WIDTH] < weights.THIN:
                x = fma(values[i], unit, lower[j] if unit > 0.0 else upper[j])
            else:
                x = fma(values[i] + plan[i, CENTRE], unit, loc[j])
            out[j] = select(accepted, minimum(maximum(x, lower[j]), upper[j]), out[j])
        pending &= ~accepted
