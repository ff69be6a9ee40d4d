"""A standard normal on the interval from a to b, whose `width` is given apart for its digits."""

from typing import NamedTuple

from nbdist._jit import (
    Real,
    any_lane,
    by_precision,
    fma,
    kernel,
    select,
    split_exponent,
    zero,
)
from nbdist.kernels.special import interval
from nbdist.kernels.special.elementary import (
    EPSILON,
    INF,
    LOG_2,
    TINY,
    bounded,
    exp,
    log,
    log1p,
    log_parts,
    maximum,
    minimum,
)
from nbdist.kernels.special.gaussian import log_ndtr, log_phi, ndtr, ndtri, ndtri_exp

FLAT = (0.03, 1e-3)
"""By precision: if the log-density changes by less over an interval, draws there are uniform."""
_FAR = (9.0, 33.0)  # the standard deviations beyond which probabilities are kept as logarithms


@kernel(simd=True)
def _from_nearer_limit(a: Real, b: Real, width: Real) -> tuple[Real, Real, Real]:
    """Return the normal's mean and the two limits, measured from the limit nearer to 0."""
    from_top, whole = abs(b) <= abs(a), (a == -INF) & (b == INF)
    loc = select(whole, 0.0, -select(from_top, b, a))
    return loc, select(from_top, -width, 0.0), select(from_top & ~whole, 0.0, width)


@kernel(simd=True, inline=False)
def log_mass(a: Real, b: Real, width: Real) -> Real:
    """Return ``log(Phi(b) - Phi(a))``, with a small absolute error."""
    loc, lower, upper = _from_nearer_limit(a, b, width)
    mass = interval.mass(loc, zero(a) + 1.0, lower, upper)
    return interval.log_product(minimum(width, 1.0), mass) + log_phi(interval.clip(zero(a), a, b))


@kernel(inline=False)
def moments(a: Real, b: Real, width: Real) -> tuple[Real, Real]:
    """Return the mean and the variance. The variance has a small absolute error."""
    loc, lower, upper = _from_nearer_limit(a, b, width)
    mode = interval.clip(zero(a), a, b)
    shift, drop = interval.expectations(loc, zero(a) + 1.0, lower, upper)
    variance = 2.0 * (drop - abs(mode * shift)) - shift * shift
    return mode + shift, minimum(maximum(variance, 0.0), 1.0)


class Weight(NamedTuple):
    """The importance weight ``mantissa 2**exponent exp(rest)``, which grows without logarithms."""

    mantissa: Real
    exponent: Real
    rest: Real


@kernel(simd=True)
def logarithm(weight: Weight) -> Real:
    """Return a weight's logarithm."""
    mantissa, exponent, rest = weight
    return fma(exponent, LOG_2, rest) + log_parts(mantissa - 1.0, zero(rest))


@kernel(simd=True, inline=False)
def _far_in_the_tail(low: Real, high: Real, u: Real) -> tuple[Real, Real]:
    """Return the interval's log-probability and its quantile u, where the cdf would underflow."""
    top = log_ndtr(high)
    ratio = select(low > -INF, exp(log_ndtr(low) - top), 0.0)
    return top + log1p(-ratio), ndtri_exp(top + log(fma(u, 1.0 - ratio, ratio)))


@kernel(simd=True)
def step(
    weight: Weight, tilt: Real, a: Real, b: Real, width: Real, u: Real, two_sided: bool, draws: bool
) -> tuple[Weight, Real]:
    """Return the weight after one more variable ``tilt + t``, and t, the interval's quantile u.

    The weight is multiplied by ``(Phi(b) - Phi(a)) exp(-tilt t - tilt**2 / 2)``. The last variable
    has no tilt, so its quantile is skipped unless the caller `draws`.
    """
    low, high, below, mirrored = a, b, zero(u), u < 0.0
    if two_sided:  # the lower tail has the digits
        mirrored = a + b > 0.0
        low, high = select(mirrored, -b, a), select(mirrored, -a, b)
        u = select(mirrored, 1.0 - u, u)
        below = ndtr(low)
    mass = ndtr(high) - below
    t = rest = zero(u)
    far = high < -by_precision(u, _FAR)
    if draws:
        p = maximum(fma(u, mass, below), by_precision(u, TINY))
        t = ndtri(select(far, 0.5, minimum(p, 1.0 - 0.5 * by_precision(u, EPSILON))))
    if any_lane(far):
        log_far, quantile = _far_in_the_tail(low, high, u)
        mass, t, rest = select(far, 1.0, mass), select(far, quantile, t), select(far, log_far, rest)
    if two_sided:
        flat = width * (1.0 + abs(high)) < by_precision(u, FLAT)
        if any_lane(flat):
            t, mass = select(flat, fma(u, width, low), t), select(flat, 1.0, mass)
            rest = select(flat, log(maximum(width, 0.0)) + log_phi(t), rest)
        t = select(mirrored, -t, t)
    if two_sided or any_lane(far):  # the interval may be empty, or infinitely far
        t = select(rest > -INF, bounded(t), 0.0)
    mantissa, exponent = split_exponent(weight.mantissa * mass)
    rest = fma(-tilt, fma(0.5, tilt, t), weight.rest + rest)
    return Weight(mantissa, weight.exponent + exponent, rest), t
