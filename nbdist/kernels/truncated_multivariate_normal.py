"""The multivariate normal on a box. Its weight is ``exp(-q / 2)`` there, q the squared distance.

Draws are by rejection from the tilted proposal of `nbdist.kernels.box` (Botev 2017). The table
`plan` is the box's tilted plan, with one more row for `LOG_BOUND` and `RATE`. The table `memo` has
the box's log-probability and its error, which are estimated only when a density first needs them.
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
from nbdist._jit.deferred import deferred, must_run
from nbdist._jit.interrupts import interrupted
from nbdist._jit.lanes import numbers
from nbdist.kernels import random
from nbdist.kernels.box import (
    accuracy,
    estimate,
    moments,
    proposal,
    reordering,
    rqmc,
    sobol,
    tilting,
    univariate,
    weights,
)
from nbdist.kernels.box.constraints import (
    CENTRE,
    HEADER,
    ORIGIN,
    UNIT,
    WIDTH,
    coefficients,
    contiguous,
    new_constraints,
    set_limits,
)
from nbdist.kernels.covariance.protocol import Factored
from nbdist.kernels.linalg import moves
from nbdist.kernels.random import Stream
from nbdist.kernels.shared import guards
from nbdist.kernels.special.elementary import EPSILON, INF, NAN, exp, isnan, log, maximum, minimum

LOG_BOUND, RATE = range(2)
"""The greatest log-weight, and about the fraction of proposals that rejection accepts."""
LEAST_RATE = 1e-4
TOLERANCE = 1e-4
"""The relative error of the normaliser."""

_ATTEMPTS = int(100 / LEAST_RATE)
_PILOT_POINTS = 2048
_UNINTERRUPTED = 256  # the rejected coordinates after which a draw checks for Ctrl-C


@kernel
def ordered(lower: Array, upper: Array) -> bool:
    """Tell whether every lower bound is below its upper one."""
    below = True
    for j in range(len(lower)):
        below &= lower[j] < upper[j]
    return below


@deferred
def _pilot_rate(plan: Array, log_bound: Real) -> Real:
    """Return the rate of acceptance in a pilot sample."""
    logs, directions = np.zeros(_PILOT_POINTS), sobol.scrambled(len(plan), 0)[0]
    must_run(weights.in_float64(plan, proposal.NORMAL, directions, 0, logs, np.zeros((0, 0))))
    return rqmc.sum_weights(logs, log_bound) / _PILOT_POINTS


@deferred
def _write_plan(constraints: Array, out: Array) -> Real:
    d = len(constraints)
    rows = new_constraints(d, d)
    if not must_run(reordering.reorder(contiguous(constraints), strong(0.0), -1, rows)):
        return strong(0.0)
    log_bound, log_rate = tilting.tilt(rows, strong(1.0), strong(1e-9))
    rate = exp(log_rate)
    if log_rate > -INF and (rate < 0.1 or rqmc.is_nearly_singular(rows)):
        rate = _pilot_rate(rows, log_bound)
    moves.copy(rows, out[:d])
    out[d, LOG_BOUND], out[d, RATE] = log_bound, rate
    return rate


@kernel(allocates=True)
def plan(loc: Array, scale: Factored, lower: Array, upper: Array, out: Array) -> None:
    """Write the tilted plan, or zeros for parameters that are not valid."""
    for i in range(len(out)):
        for j in range(out.shape[1]):
            out[i, j] = 0.0
    d = len(loc)
    if not (scale.has_full_rank() and ordered(lower, upper) and d <= estimate.MOST_COORDINATES):
        return
    constraints = new_constraints(d, d)
    for j in range(d):
        row = constraints[j]
        scale.write_root_row(j, coefficients(row))
        set_limits(row, lower[j], upper[j], np.float64(loc[j]))
        if not (abs(loc[j]) < INF and abs(row[HEADER + j]) < INF):
            return
    _write_plan(constraints, out)


@kernel(simd=True)
def memo(plan: Array, out: Array) -> None:
    out[0] = out[1] = NAN


@kernel(allocates=True)
def _rows(plan: Array) -> Array:
    """Return a float64 copy of the table `plan` without its last row."""
    return plan[: len(plan) - 1].astype(np.float64)


@kernel(allocates=True)
def box_probability(plan: Array) -> tuple[Real, Real]:
    """Return the box's log-probability and its error, which is infinite if there is no plan."""
    if not plan[0, WIDTH] > 0.0:
        return strong(NAN), strong(INF)
    return estimate.log_probability(_rows(plan), strong(INF), strong(0.0), strong(TOLERANCE), 0)


@deferred
def _fill_memo(plan: Array, memo: Array) -> Real:
    """Write the `memo` from compiled code. Return the log-probability, or NaN if it is refused."""
    value, error = box_probability(plan)
    if interrupted(0):
        return NAN
    if accuracy.is_refused(error) or (
        error > TOLERANCE and not accuracy.warn_of_box(error, TOLERANCE)
    ):
        value = NAN
    memo[0] = value  # threads that meet here write the same bits
    memo[1] = error
    return value


@kernel(allocates=True)
def central_moments(plan: Array, pairs: int, out: Array) -> Real:
    """Write the covariance and then the mean less `loc`, and return their error."""
    return moments.estimate(_rows(plan), plan[len(plan) - 1, LOG_BOUND], pairs != 0, out)


@kernel(simd=True)
def log_normalizer(scale: Factored, plan: Array, memo: Array) -> Real:
    is_missing = isnan(memo[1])  # read first, as `_fill_memo` writes it last
    log_probability = memo[0]
    if is_missing:
        log_probability = like(log_probability, _fill_memo(plan, numbers(memo)))
    return scale.log_gaussian_integral() + log_probability


@kernel(simd=True)
def _is_inside(x: Array, lower: Array, upper: Array, rounding: Real) -> Mask:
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
    return select(_is_inside(x, lower, upper, rounding) | isnan(value), value, -INF)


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
    """Propose from the tilted plan, and accept with probability weight / greatest weight."""
    d, one = len(out), zero(out) + 1.0
    rows, z, values = plan[:d], view(work, 0, (d,)), view(work, d, (d,))
    # The bound allows for the weights' rounding, and for the uniform draws in narrow intervals.
    level = plan[d, LOG_BOUND] - 8.0 * by_precision(one, EPSILON) * abs(plan[d, LOG_BOUND])
    flat = by_precision(one, univariate.FLAT)
    for i in range(d):
        out[i] = NAN
        level += flat * (plan[i, WIDTH] < flat)
    pending = one * plan[d, RATE] >= LEAST_RATE
    for attempt in range(_ATTEMPTS):
        if not any_lane(pending) or (attempt * d > _UNINTERRUPTED and interrupted(d * (30 + d))):
            break
        u = one
        for i in range(0, d + 1, 2):
            first, second = random.bits(stream, i, attempt)
            u = like(one, random.to_uniform(stream, first))
            if i < d:
                z[i], u = u, like(one, random.to_uniform(stream, second))
            if i + 1 < d:
                z[i + 1] = u
        log_ratio = weights.log_weight(rows, one, zero(one), z, values, True) - level
        accepted = pending & (log(u) < log_ratio)
        for i in range(d if any_lane(accepted) else 0):
            j, unit = int(plan[i, ORIGIN]), plan[i, UNIT]
            if plan[i, WIDTH] < weights.THIN:
                x = fma(values[i], unit, lower[j] if unit > 0.0 else upper[j])
            else:
                x = fma(values[i] + plan[i, CENTRE], unit, loc[j])
            out[j] = select(accepted, minimum(maximum(x, lower[j]), upper[j]), out[j])
        pending &= ~accepted
