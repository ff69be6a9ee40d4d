"""The first four moments of a normal law on an interval, in float64.

The textbook formulas serve only a wide interval around `loc`. Elsewhere they cancel, and a
Gauss rule takes over. Each case keeps the relative accuracy of a moment that is nearly 0.
"""

from nbdist._jit import Real, copysign, fma, kernel, sqrt
from nbdist.kernels.special import interval, legendre
from nbdist.kernels.special.elementary import exp, expm1, hypot, minimum
from nbdist.kernels.special.interval import Span

Moments = tuple[Real, Real, Real, Real]

_RULE = legendre.rule(32)
_DEPTH = 50.0  # weight beyond this drop adds nothing to a fourth moment


@kernel
def _cumulants(m1: Real, m2: Real, m3: Real, m4: Real) -> Moments:
    square = m1 * m1
    third = m3 - m1 * (3.0 * m2 - 2.0 * square)
    fourth = m4 - 4.0 * m1 * m3 - 3.0 * m2 * m2 + square * (12.0 * m2 - 6.0 * square)
    return m1, m2 - square, third, fourth


@kernel
def _of_compact(u: Real, v: Real) -> Moments:
    """Return the cumulants of the weight ``exp(-u s - v s**2 / 2)`` on [-1, 1]."""
    m0 = m1 = m2 = m3 = m4 = 0.0
    # Opposite nodes go together, so that odd moments are in proportion to a tiny u.
    for i in range(len(_RULE) // 2):
        s = _RULE[i, 0]
        left = _RULE[i, 1] * exp(s * (u - 0.5 * v * s))
        odd = left * expm1(-2.0 * u * s)
        even = fma(2.0, left, odd)
        m0, m2, m4 = m0 + even, m2 + even * s * s, m4 + even * s * s * s * s
        m1, m3 = m1 + odd * s, m3 + odd * s * s * s
    return _cumulants(m1 / m0, m2 / m0, m3 / m0, m4 / m0)


@kernel
def _of_falling(u: Real, v: Real) -> Moments:
    """Return the cumulants of the weight ``exp(-u s - v s**2 / 2)`` on [0, 1]."""
    m0 = m1 = m2 = m3 = m4 = 0.0
    for i in range(len(_RULE)):
        s = fma(0.5, _RULE[i, 0], 0.5)
        weight = _RULE[i, 1] * exp(-s * fma(0.5 * v, s, u))
        m0, m2, m4 = m0 + weight, m2 + weight * s * s, m4 + weight * s * s * s * s
        m1, m3 = m1 + weight * s, m3 + weight * s * s * s
    return _cumulants(m1 / m0, m2 / m0, m3 / m0, m4 / m0)


@kernel
def _of_wide(span: Span, tilt: Real, mass: Real) -> Moments:
    """Return the cumulants of a span around 0, whose log-density differs by `tilt` at its ends.

    The means of the Hermite polynomials are terms at the bounds alone, and they are the
    moments of what the law adds to a standard normal.
    """
    a, b, tilt = (
        -minimum(-span.near, 40.0),
        minimum(span.far, 40.0),
        minimum(tilt, interval.MAX_DROP),
    )
    near, far = exp(-0.5 * a * a) / mass, exp(-0.5 * b * b) / mass
    h1 = -near * expm1(-tilt)
    h3 = fma(a, a, -1.0) * h1 - 2.0 * tilt * far
    h4 = a * fma(a, a, -3.0) * near - b * fma(b, b, -3.0) * far
    first, second, third, fourth = _cumulants(h1, a * near - b * far, h3, h4)
    return first, 1.0 + second, third, fourth


@kernel(inline=False)
def moments(loc: Real, scale: Real, lower: Real, upper: Real, mass: Real) -> Moments:
    """Return the mean, the standard deviation, the skewness and the excess kurtosis."""
    span = interval.standardise(loc, scale, lower, upper)
    middle = interval.to_midpoint(loc, lower, upper) / scale
    radius, sign = 0.5 * upper - 0.5 * lower, copysign(1.0, middle)
    half = minimum(radius / scale, span.width)
    tilt = 2.0 * abs(middle) * half
    if half <= 2.0 and tilt <= 8.0:
        origin, length = 0.5 * lower + 0.5 * upper, radius
        first, second, third, fourth = _of_compact(0.5 * tilt, half * half)
    elif span.near < 0.0:
        origin, length = loc, scale
        first, second, third, fourth = _of_wide(span, tilt, mass)
    else:
        a, sign = span.near, span.sign
        extent = minimum(2.0 * _DEPTH / (a + hypot(a, sqrt(2.0 * _DEPTH))), span.width)
        origin, length = interval.clip(loc, lower, upper), scale * extent
        first, second, third, fourth = _of_falling(a * extent, extent * extent)
    std = sqrt(second)
    skewness = sign * third / (second * std) + 0.0  # a symmetric law's is 0, not -0
    return fma(sign * length, first, origin), length * std, skewness, fourth / (second * second)
