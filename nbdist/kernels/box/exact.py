"""The plans that need no random points: those with one variable, and two of a normal."""

from typing import NamedTuple

import numpy as np

from nbdist._jit import Array, Real, fma, kernel, select, sqrt, strong
from nbdist._jit.deferred import deferred, must_run
from nbdist._jit.lanes import lane_sum, load_lanes, numbers, zeros
from nbdist._jit.scratch import on_stack
from nbdist.kernels import student_t
from nbdist.kernels.box import univariate
from nbdist.kernels.box.constraints import HEADER, LOWER, ORIGIN, UNIT, UPPER, WIDTH
from nbdist.kernels.box.proposal import UNDERFLOW, is_t
from nbdist.kernels.box.weights import intersection
from nbdist.kernels.special import legendre, wedge
from nbdist.kernels.special.elementary import INF, exp, expm1, log, log1p
from nbdist.kernels.special.gaussian import log_phi, ndtr
from nbdist.kernels.special.t_tail import tail_constant

# Gauss-Legendre's rule on [0, 1], in order. Spare lanes repeat the last node, with weight 0.
_ORDER, _LANES = 24, 32
_nodes, _weights = np.array(sorted(legendre.rule(_ORDER).tolist())).T
_NODES = np.pad((_nodes + 1) / 2, (0, _LANES - _ORDER), "edge")
_WEIGHTS = np.pad(_weights / 2, (0, _LANES - _ORDER))
_zero_lanes = zeros(_LANES)

_NEAR_ONE = -1e-4  # a log-probability from which a quadrature's complement loses digits
_REMOTE = 1e100  # standard deviations
_NEGLIGIBLE = 36.0  # what lies this far below a log-concave function's peak adds nothing
_MOST_PANELS = 200


@kernel
def _interval(plan: Array, i: int) -> tuple[Real, Real, Real]:
    return plan[i, LOWER], plan[i, UPPER], plan[i, WIDTH]


@deferred
def of_one_variable(plan: Array, df: Real, log_scale: Real) -> Real:
    """Return the log-probability of a plan whose rows all bound the same variable."""
    interval = _interval(plan, 0)
    for i in range(1, len(plan)):
        interval = intersection(interval, _interval(plan, i))
    a, b, width = interval
    if not width > 0.0:
        return strong(-INF)
    if not is_t(df):
        return _of_normal(a, b, width)
    root = exp(-0.5 * log_scale)
    return _of_t(a * root * root, b * root * root, width * root * root, df)


@kernel
def _of_normal(a: Real, b: Real, width: Real) -> Real:
    """Return an interval's log-probability under a standard normal, with its digits near 0."""
    value = univariate.log_mass(a, b, width)
    return log1p(-ndtr(a) - ndtr(-b)) if value > -0.5 else value


@deferred
def _of_t(a: Real, b: Real, width: Real, df: Real) -> Real:
    """Return an interval's log-probability under a standard t, by quadrature if the cdfs cancel."""
    if a + b > 0.0:
        a, b = -b, -a
    loc, scale, constant = strong(0.0), strong(1.0), tail_constant(df)
    low = student_t.logcdf(a, df, loc, scale, constant)
    high = student_t.logcdf(b, df, loc, scale, constant)
    if not low > high - 1e-3 or not width < sqrt(df) + abs(b):
        return high + (log1p(-exp(low - high)) if low < high - 1.0 else log(-expm1(low - high)))
    top, total = student_t.logpdf(b, df, loc, scale), strong(0.0)
    for i in range(_ORDER):
        x = fma(-width, _NODES[i], b)
        total += _WEIGHTS[i] * exp(student_t.logpdf(x, df, loc, scale) - top)
    return top + log(total) + log(width)


@deferred
def of_two_normals(plan: Array, log_condition: Real) -> Real:
    """Return the log-probability of a normal's plan of two variables, less `log_condition`."""
    if plan[0, LOWER] == plan[1, LOWER] == -INF:
        s = abs(plan[1, UNIT])
        h, k = plan[0, UPPER], plan[1, UPPER] * s
        most = _REMOTE + 2.0 * max(-min(h, k), 0.0)
        value = must_run(_of_quadrant(min(h, most), min(k, most), plan[1, HEADER] * s, s))
        if not log_condition:
            return value
    else:
        value = must_run(_of_rectangle(plan))
    if value - log_condition > _NEAR_ONE:
        return log1p(-_outside_rectangle(plan, log_condition))
    return value - log_condition


@deferred
def _outside_rectangle(plan: Array, log_condition: Real) -> Real:
    """Return the conditional probability of leaving a rectangle, from the pieces outside it."""
    total, k = strong(0.0), 1
    if not log_condition:
        total = -expm1(_of_normal(*_interval(plan, 0)))
    elif plan[1, ORIGIN]:
        k = 0  # the other is the latent row, which is never left
    for side in range(LOWER, UPPER + 1):
        piece, limit = plan.copy(), plan[k, side]
        if (limit * plan[k, UNIT]) ** 2 < UNDERFLOW - 2.0 * log_condition:
            piece[k, LOWER], piece[k, UPPER] = (limit, INF) if side == UPPER else (-INF, limit)
            piece[k, WIDTH] = INF
            total += exp(_of_rectangle(piece) - log_condition)
    return total


@kernel(inline=False)
def _log_wedge(h: Real, k: Real, rho: Real, s: Real) -> Real:
    h, k = max(h, k), min(h, k)
    gap = h + k if rho < 0.0 else h - k
    sign = strong(-1.0 if rho < 0.0 else 1.0)
    slack = s * s / (1.0 + abs(rho))  # 1 - |rho|, with the digits that s has
    along_h, along_k = sign * fma(slack, h, -gap) / s, fma(sign * slack, k, gap) / s
    factor, depth = wedge.mass(wedge.Wedge(h, k, rho, along_h, along_k, gap, s / (1.0 + abs(rho))))
    return log(factor) - depth + log_phi(min(k, 0.0))


@deferred
def _of_quadrant(h: Real, k: Real, rho: Real, s: Real) -> Real:
    """Return ``log P(X <= h, Y <= k)`` at the correlation rho, for ``s = sqrt(1 - rho**2)``."""
    if min(h, k) < 1.0:
        return _log_wedge(h, k, rho, s)
    return log1p(exp(_log_wedge(-h, -k, rho, s)) - ndtr(-h) - ndtr(-k))


class _Integrand(NamedTuple):
    """``phi(anchor + t) (Phi(upper - slope t) - Phi(lower - slope t))``, log-concave in t."""

    anchor: Real
    lower: Real
    upper: Real
    width: Real
    slope: Real


@kernel(inline=False)
def _log_values(f: _Integrand, start: Real, size: Real) -> Real:
    """Return the integrand's logarithm at a panel's nodes, one in each lane."""
    t = fma(size, load_lanes(_zero_lanes(), _NODES, 0, _LANES, 0), start)
    a, b = fma(-f.slope, t, f.lower), fma(-f.slope, t, f.upper)
    return univariate.log_mass(a, b, f.width + _zero_lanes()) + log_phi(f.anchor + t)


@kernel(inline=False)
def _integral(f: _Integrand, start: Real, size: Real, top: Real) -> Real:
    """Return the integral over a panel, divided by ``exp(top)``."""
    weights = load_lanes(_zero_lanes(), _WEIGHTS, 0, _LANES, 0)
    values = exp(_log_values(f, start, size) - top)
    return size * lane_sum(select(weights > 0.0, weights * values, 0.0))


@kernel
def _zoom(f: _Integrand, low: Real, high: Real) -> tuple[Real, Real, Real]:
    """Shrink an interval to where the integrand matters. Return it, and the greatest logarithm."""
    lanes, top = on_stack(1, _zero_lanes()), strong(-INF)
    values = numbers(lanes)
    for _ in range(_MOST_PANELS):
        start, size = low, high - low
        lanes[0], top = _log_values(f, start, size), strong(-INF)
        for i in range(_ORDER):
            top = max(top, values[i])
        level = top - _NEGLIGIBLE - 1e-14 * abs(top)
        i, j = 0, _ORDER - 1
        while i < j and values[i] < level:
            low, i = fma(size, _NODES[i], start), i + 1
        while j > i and values[j] < level:
            high, j = fma(size, _NODES[j], start), j - 1
        if not high - low < 0.5 * size:
            break
    return low, high, top


@kernel
def _cut(f: _Integrand, low: Real, high: Real, cuts: Array) -> int:
    """Write the sorted ends of the first panels, and return the number of panels.

    A steep slope turns each limit of the second variable into a step, which gets its own panel.
    """
    cuts[0], count = low, 1
    for k in range(4 if abs(f.slope) * (high - low) > 16.0 else 0):
        cut = ((f.lower if k < 2 else f.upper) + (8.0 if k & 1 else -8.0)) / f.slope
        if low < cut < high:
            cuts[count], count = cut, count + 1
    cuts[count] = high
    for i in range(count):
        for j in range(i + 1, count):
            cuts[i], cuts[j] = min(cuts[i], cuts[j]), max(cuts[i], cuts[j])
    return count


@kernel
def _log_integral(f: _Integrand, low: Real, high: Real) -> Real:
    """Return the integral's logarithm, halving panels until their two estimates agree."""
    low, high, top = _zoom(f, low, high)
    cuts = on_stack(8, top)
    count = _cut(f, low, high, cuts)
    # The stack of panels that are still to be halved.
    starts, sizes = on_stack(_MOST_PANELS, top), on_stack(_MOST_PANELS, top)
    integrals, whole = on_stack(_MOST_PANELS, top), strong(0.0)
    for i in range(count):
        starts[i], sizes[i] = cuts[i], cuts[i + 1] - cuts[i]
        integrals[i] = _integral(f, starts[i], sizes[i], top)
        whole += integrals[i]
    tolerance = (1e-12 + 1e-14 * abs(top)) * whole
    total, halvings = strong(0.0), 0
    while count and top > -INF:
        count, halvings = count - 1, halvings + 1
        start, half = starts[count], 0.5 * sizes[count]
        left, right = _integral(f, start, half, top), _integral(f, start + half, half, top)
        if 2 * halvings < _MOST_PANELS and abs(left + right - integrals[count]) > tolerance:
            sizes[count], integrals[count] = half, left
            starts[count + 1], sizes[count + 1], integrals[count + 1] = start + half, half, right
            count += 2
        else:
            total += left + right
    return top + log(total)


@deferred
def _of_rectangle(plan: Array) -> Real:
    """Return the log-probability of two normal variables, by quadrature over the first."""
    (a, b, first_width), (lower, upper, width) = _interval(plan, 0), _interval(plan, 1)
    slope = plan[1, HEADER]
    anchor = min(max(a, 0.0), b)  # the first variable's likeliest value, alone
    if first_width < 1.0:
        anchor, low, high = a, strong(0.0), first_width
    else:
        second = min(max(lower - slope * anchor, 0.0), upper - slope * anchor)
        reach = sqrt(anchor * anchor + second * second) + 40.0
        low, high = max(a, -reach) - anchor, min(b, reach) - anchor
    f = _Integrand(anchor, fma(-slope, anchor, lower), fma(-slope, anchor, upper), width, slope)
    return _log_integral(f, low, high)
