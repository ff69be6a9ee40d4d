"""Quantiles of a normal law on an interval.

A quantile is named by `tail`, the probability of at most 1/2 that it cuts off, and `side`,
which is 1 if that lies below it and -1 if above. It is found as a distance from the mode, a
bound or 0, whichever keeps its digits.
"""

from math import factorial

from nbdist._jit import (
    Mask,
    Real,
    any_lane,
    by_precision,
    copysign,
    fma,
    kernel,
    select,
    sqrt,
    zero,
)
from nbdist.kernels.special import interval
from nbdist.kernels.special.elementary import INF, exp, log, log_sum, maximum, minimum
from nbdist.kernels.special.gaussian import excess, ndtr, ndtri
from nbdist.kernels.special.interval import MAX_DROP, Span, clip, standardise

_CLOSE = (1 / 5, 1 / 32)  # `_advance` is good to rounding while area (|slope| + 1) is below this


def _inverse_series() -> tuple[tuple[float, ...], ...]:
    """Return t / y, where y is the integral of ``exp(-c s - s**2 / 2)`` from 0 to t.

    Rows go by powers of ``y**2`` and columns by powers of ``c y``. The n-th derivative of t
    at 0 is a polynomial in c, and ``P[n + 1] = P[n]' + n c P[n]``.
    """
    P = {(1, 0): 1}
    for n in range(1, 10):
        for k in range(n + 1):
            P[n + 1, k] = (k + 1) * P.get((n, k + 1), 0) + n * P.get((n, k - 1), 0)
    return tuple(
        tuple(P[n, n - first] / factorial(n) for n in range(first, 11)) for first in range(1, 11, 2)
    )


_INVERSE = _inverse_series()


@kernel(simd=True)
def _advance(length: Real, slope: Real, scale: Real) -> Real:
    """Return how far it takes to gather a small area, from a point where the weight is 1.

    The area is `length` in data units, and the log-weight falls there by `slope` per `scale`.
    """
    y = length / scale
    return length * interval.polyval2(y * y, slope * y, _INVERSE)


@kernel(simd=True)
def _over_density(tail: Real, x: Real, loc: Real, scale: Real, mode: Real, total: Real) -> Real:
    """Return `tail` over the density at `x`, where the weight's integral is `total`."""
    # In two factors, as the reciprocal of a weight can overflow where `tail` is subnormal.
    root = exp(0.5 * interval.drop(x, loc, scale, mode))
    return tail * root * root * total


@kernel(simd=True, inline=False)
def _area(loc: Real, scale: Real, start: Real, stop: Real) -> Real:
    """Return the integral over a part of the interval, of a weight that is 1 at the part's mode."""
    return interval.unit(scale, start, stop) * interval.mass(loc, scale, start, stop)


@kernel(simd=True)
def near_and_far(tail: Real, side: Real, span: Span) -> tuple[Real, Real]:
    """Return `p` and `q`, the probabilities from a quantile to the near and the far bound."""
    own = side == span.sign
    return select(own, tail, 1.0 - tail), select(own, 1.0 - tail, tail)


@kernel(simd=True)
def through_cdf(p: Real, q: Real, span: Span, idle: Mask) -> Real:
    """Return the span's quantile less its mode, but for the lanes that are `idle`."""
    small, beyond = ndtr(-abs(span.near)), zero(span.far)
    if any_lane(span.far < 40.0):
        beyond = ndtr(-span.far)
    inside = span.near < 0.0
    below = fma(q, select(inside, small, 1.0 - small), p * (1.0 - beyond))
    above = fma(q, select(inside, 1.0 - small, small), p * beyond)
    # An idle lane's own value could send them all down the slow path of `ndtri`.
    z = ndtri(select(idle, 0.5, minimum(below, above)))
    return copysign(z, below - above) - maximum(span.near, 0.0)


@kernel(simd=True)
def _step(residual: Real, hazard: Real, mean: Real) -> Real:
    """Solve the cumulative hazard's quadratic expansion; its curvature is ``hazard * mean``."""
    twice = 2.0 * residual / hazard
    return twice / (1.0 + sqrt(fma(mean, twice, 1.0)))


@kernel(simd=True)
def _through_hazard(p: Real, q: Real, span: Span) -> Real:
    """Return the quantile less the mode, for a span that lies beside 0.

    The cumulative hazard is so nearly a parabola that three steps reach rounding error.
    """
    a, mean, fall = span.near, excess(span.near), interval.far_drop(span)
    first = a + mean
    if any_lane(fall < MAX_DROP):
        q = fma(p, exp(-fall) * first / (span.far + excess(span.far)), q)
    target = -log(q)
    t = _step(target, first, mean)
    for _ in range(2):
        mean = excess(a + t)
        hazard = (a + t) + mean
        t += _step(fma(-t, fma(0.5, t, a), target) - log_sum(hazard / first, 0.0), hazard, mean)
    return t


@kernel(simd=True)
def _from_mode(tail: Real, side: Real, span: Span) -> Real:
    """Return the quantile less the mode, to within the rounding of ``1 / (1 + abs(near))``."""
    p, q = near_and_far(tail, side, span)
    beside, t = span.near >= 0.0, zero(p)
    if any_lane(~beside):
        t = through_cdf(p, q, span, beside)
    if any_lane(beside):
        t = select(beside, _through_hazard(p, q, span), t)
    return span.sign * t


@kernel(simd=True, inline=False)
def quantile(
    tail: Real, side: Real, loc: Real, scale: Real, lower: Real, upper: Real, mass: Real
) -> Real:
    """Return a quantile whose distance from its tail's bound is accurate too."""
    span, mode = standardise(loc, scale, lower, upper), clip(loc, lower, upper)
    bound, total = select(side > 0.0, lower, upper), mass * interval.unit(scale, lower, upper)
    x = clip(fma(scale, _from_mode(tail, side, span), mode), lower, upper)

    length = _over_density(tail, bound, loc, scale, mode, total)
    slope = select(side == span.sign, span.near, -span.far)
    close = length / scale * (abs(slope) + 1.0) < by_precision(x, _CLOSE)
    if any_lane(close):
        x = select(close, fma(side, _advance(length, slope, scale), bound), x)

    # Near a bound, x bears the rounding of a long way from the mode. Newton's step removes it.
    rough = ~close & (8.0 * abs(x - bound) < abs(x - mode))
    if any_lane(rough):
        found = _area(loc, scale, minimum(x, bound), maximum(x, bound))
        miss = _over_density(tail, x, loc, scale, mode, total) - found
        x = select(rough & (8.0 * abs(miss) < found), fma(side, miss, x), x)

    # Near 0, any rounding on the way would swamp x, so measure from 0 itself.
    slope = -loc / scale
    small = 256.0 * abs(x) < minimum(abs(x - bound), scale / (abs(slope) + 1.0))
    small &= (lower < 0.0) & (upper > 0.0)
    if any_lane(small):
        origin = zero(x)
        peak = exp(interval.drop(origin, loc, scale, mode))
        below = _area(loc, scale, lower, origin) * select(loc < 0.0, peak, 1.0)
        above = _area(loc, scale, origin, upper) * select(loc > 0.0, peak, 1.0)
        length = side * fma(tail, below + above, -select(side > 0.0, below, above))
        x = select(small & (abs(length) < INF), _advance(length, slope, scale), x)
    return select(tail == 0.0, bound, clip(x, lower, upper))
