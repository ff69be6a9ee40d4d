"""The tails of the gamma and beta distributions, for any shapes. Both have three regions.

- In the corner, where the first shape and the scaled point are below 3, one power series gives
  both tails, however small the shape.
- Near the centre of a law with large shapes, Temme's uniform expansion corrects a normal tail.
- Elsewhere a continued fraction gives the tail on the point's own side.
"""

from typing import Any, NamedTuple

import numpy as np

from nbdist._jit import (
    Mask,
    Real,
    any_lane,
    by_precision,
    copysign,
    fma,
    kernel,
    like,
    select,
    sqrt,
    zero,
)
from nbdist.kernels.special import saddle
from nbdist.kernels.special.elementary import EPSILON, INF, NAN, exp, expm1, is_normal, log, log1p
from nbdist.kernels.special.gamma import log_factorial, log_gamma_step
from nbdist.kernels.special.gaussian import INV_SQRT_2PI, excess
from nbdist.kernels.special.saddle import Chance, Place

_CORNER, _CENTRAL = 3.0, 12.0
_MOST_BLOCKS = 50  # of four terms; none takes more than about 16


class Tail(NamedTuple):
    """The smaller tail, or nearly: ``factor exp(-depth)``, beyond the point if it is `upper`.

    ``density exp(-depth)`` is the density of the point's logarithm, or of its logit.
    """

    factor: Real
    depth: Real
    upper: Mask
    density: Real


@kernel(simd=True)
def probability(tail: Tail, upper: Mask) -> Real:
    """Return the probability beyond the point if `upper`, and otherwise below it."""
    own = tail.factor * exp(-tail.depth)
    return select(tail.upper ^ upper, 1.0 - own, own)


@kernel(simd=True)
def log_probability(tail: Tail, upper: Mask) -> Real:
    """Return the logarithm of `probability`."""
    other = log1p(-tail.factor * exp(-tail.depth))
    return select(tail.upper ^ upper, other, log(tail.factor) - tail.depth)


@kernel(simd=True)
def either(which: Mask, first: Tail, second: Tail) -> Tail:
    """Return `first` where `which` holds, and `second` elsewhere."""
    return Tail(
        select(which, first.factor, second.factor),
        select(which, first.depth, second.depth),
        (which & first.upper) | (~which & second.upper),
        select(which, first.density, second.density),
    )


@kernel(simd=True, inline=False)
def _corner(a: Real, power: Real, decay: Real, base: Real, fall: Real, pending: Mask) -> Tail:
    """Sum ``exp(power) (1 + a sum(t[n] / (a + n)))``, where ``t[n] = t[n - 1] (base - fall / n)``.

    `decay` is the logarithm of the density's other factor.
    """
    total, term = zero(power), zero(power) + 1.0
    for block in range(_MOST_BLOCKS):
        if not any_lane(pending):
            break
        top, bottom = zero(total), zero(total) + 1.0
        for k in range(1, 5):
            n = like(by_precision(a, EPSILON), 4 * block + k)
            term *= fma(fall, -1.0 / n, base)
            top, bottom = fma(top, a + n, term * bottom), bottom * (a + n)
        total = select(pending, total + top / bottom, total)
        pending &= abs(term) > by_precision(a, EPSILON) * abs(total)
    grown, factor, density = exp(power), fma(a, total, 1.0), a * exp(decay)
    upper = grown * factor > 0.5
    beyond = fma(-grown * a, total, -expm1(power))
    return Tail(
        select(upper, beyond, factor),
        select(upper, 0.0, -power),
        upper,
        select(upper, density * grown, density),
    )


@kernel(simd=True)
def _fraction(terms: Any, law: Any, value: Real, pending: Mask) -> Real:
    """Return ``value + a[1] / (b[1] + a[2] / ...)``, where ``terms(n, law)`` is ``a[n], b[n]``."""
    top_before, bottom_before = zero(value) + 1.0, zero(value)
    for block in range(_MOST_BLOCKS):
        if not any_lane(pending):
            break
        top, bottom = value, zero(value) + 1.0
        for k in range(1, 5):
            a, b = terms(like(by_precision(value, EPSILON), 4 * block + k), law)
            top_before, top = top, fma(b, top, a * top_before)
            bottom_before, bottom = bottom, fma(b, bottom, a * bottom_before)
        inverse = 1.0 / bottom
        value = select(pending, top * inverse, value)
        top_before, bottom_before = top_before * inverse, bottom_before * inverse
        change = fma(value, bottom_before, -top_before)
        pending &= abs(change) > 4.0 * by_precision(value, EPSILON) * abs(top_before)
    return value


def _temme(count: int, skew: Any) -> Any:
    """Return the series of ``eta / w``, where ``w w' = eta (1 + skew w - (1 - skew**2) w**2 / 4)``.

    It is in the first axis. `skew`, and each coefficient, is a polynomial along the second.
    """

    def times(p: Any, q: Any) -> Any:
        return np.convolve(p, q)[:count]

    w, square, inverse = np.zeros((3, count + 2, count))
    w[1, 0] = square[2, 0] = inverse[0, 0] = 1.0
    for m in range(3, count + 2):
        bend = square[m - 2] - times(square[m - 2], times(skew, skew))
        square[m] = (times(w[m - 2], skew) - bend / 4) * 2 / m
        w[m - 1] = (square[m] - sum(times(w[i], w[m - i]) for i in range(2, m - 1))) / 2
    for m in range(1, count):
        inverse[m] = -sum(times(w[i + 1], inverse[m - i]) for i in range(1, m + 1))
    return inverse[:count]


def _in_both_precisions(table: Any) -> tuple[Any, Any]:
    return np.array(table[:13], np.float32), np.array(table)


# A gamma's skew is 1. A beta's is (b - a) / (a + b), and its polynomials are even or odd.
_GAMMA_SERIES = _in_both_precisions(_temme(27, [1.0])[:, 0])
_BETA_SERIES = _in_both_precisions(
    [np.roll(p, -(m % 2))[::2] for m, p in enumerate(_temme(27, [0.0, 1.0]))]
)


@kernel(simd=True)
def _gamma_coefficient(m: int, skew: Real) -> Real:
    return zero(skew) + by_precision(skew, _GAMMA_SERIES)[m]


@kernel(simd=True)
def _beta_coefficient(m: int, skew: Real) -> Real:
    table, total = by_precision(skew, _BETA_SERIES), zero(skew)
    for k in range(m >> 1, -1, -1):
        total = fma(total, skew * skew, table[m, k])
    return total * skew if m & 1 else total


@kernel(simd=True)
def _central(coefficient: Any, skew: Real, size: Real, gap: Real, depth: Real) -> Tail:
    """Integrate ``exp(-size eta**2 / 2) eta / w`` by parts (Temme 1979), for ``|eta| <= 1``."""
    z, root, inverse = sqrt(2.0 * depth), sqrt(size), 1.0 / size
    eta, total, last, before = copysign(z / root, gap), zero(z), zero(z), zero(z)
    for m in range(len(by_precision(z, _GAMMA_SERIES)) - 1, 0, -1):
        last, before = fma(like(z, m + 1) * inverse, before, coefficient(m, skew)), last
        total = fma(total, eta, last)
    scale = INV_SQRT_2PI / (fma(before, inverse, 1.0) * root)
    factor = fma(copysign(scale, gap), total, INV_SQRT_2PI / (z + excess(z)))
    return Tail(factor, depth, copysign(zero(z) + 1.0, gap) > 0.0, scale * size)


@kernel(simd=True)
def _gamma_terms(n: Real, law: tuple[Real, ...]) -> tuple[Real, Real]:
    first, step, rise, bend = law
    return n * fma(n, bend, rise), fma(n, step, first)


@kernel(simd=True, inline=False)
def gamma_tail(a: Real, at: Place) -> Tail:
    """Return the tail of a gamma law with scale 1, for a > 0 and a point that is not negative."""
    x, depth, upper = at.x, at.deviance, at.gap > 0.0
    proper = (a > 0.0) & (a < INF) & (x >= 0.0)
    corner = proper & (a < _CORNER) & (x < _CORNER)
    central = proper & (a >= _CENTRAL) & (depth <= 0.5 * a)
    end = proper & ~corner & ((x == INF) | (depth == INF))
    unit = select(end, 1.0, zero(x) + NAN)
    tail, rest = Tail(unit, zero(x) + INF, upper, unit), proper & ~(corner | central | end)
    if any_lane(rest):
        # Legendre's fraction beyond the centre and Perron's before it, each scaled to start near 1.
        s = 1.0 / (abs(at.gap) + 2.0)
        first = select(upper, at.gap + 1.0, -at.gap) * s
        law = (
            first,
            select(upper, 2.0 * s, s),
            select(upper, a, x) * s * s,
            select(upper, -s * s, 0.0),
        )
        density = a * exp(-saddle.log_spread(a))
        found = Tail(density * s / _fraction(_gamma_terms, law, first, rest), depth, upper, density)
        tail = either(rest, found, tail)
    if any_lane(central):
        tail = either(central, _central(_gamma_coefficient, a, a, at.gap, depth), tail)
    if any_lane(corner):
        log_x = select(is_normal(x), log(x), at.log_ratio + log(a))
        power = fma(a, log_x, -log_factorial(a))
        tail = either(corner, _corner(a, power, -x, zero(x), x, corner), tail)
    return tail


@kernel(simd=True)
def _beta_terms(m: Real, law: tuple[Real, ...]) -> tuple[Real, Real]:
    """Return the terms of DiDonato and Morris's fraction (1992), scaled by `s` and `h`."""
    a, b, x, y, lead, h, s = law
    below, above = (a + (2.0 * m - 1.0)) * h, (a + (2.0 * m + 1.0)) * h
    both = h / (below * above)
    under, over = above * both, below * both
    left = m * ((b - m) * x * s) * under
    top = left * ((a + (m - 1.0)) * under) * ((a + b + (m - 1.0)) * x * s)
    return top, fma((a + m) * over, fma(m, 1.0 + y, lead) * s, fma(m, s, left))


@kernel(simd=True, apart=True)
def beta_tail(a: Real, b: Real, c: Chance, gap: Real) -> Tail:
    """Return the tail of a beta law at ``c.p``, for ``gap = (a + b) p - a``."""
    first, second = saddle.binomial_places(a, b, c, gap)
    depth, size, upper = first.deviance + second.deviance, saddle.harmonic(a, b), gap > 0.0
    proper = (a > 0.0) & (b > 0.0) & (a + b < INF) & (c.p >= 0.0) & (c.q >= 0.0)
    turned = c.p > 0.5  # the corner is at whichever end is nearer
    near, far, x = select(turned, b, a), select(turned, a, b), select(turned, c.q, c.p)
    corner = proper & (near < _CORNER) & (far * x < _CORNER)
    central = proper & (size >= _CENTRAL) & (depth <= 0.5 * size)
    end = proper & ~corner & (depth == INF)
    unit = select(end, 1.0, zero(x) + NAN)
    tail, rest = Tail(unit, zero(x) + INF, upper, unit), proper & ~(corner | central | end)
    if any_lane(rest):
        own, other, lead = select(upper, b, a), select(upper, a, b), abs(gap) + 1.0
        h, s = 1.0 / (own + 1.0), 1.0 / (lead + 1.0)
        law = own, other, select(upper, c.q, c.p), select(upper, c.p, c.q), lead, h, s
        value = _fraction(_beta_terms, law, own * h * lead * s, rest)
        density = size * exp(-saddle.log_joint_spread(a, b))
        tail = either(rest, Tail(density * s / value, depth, upper, density), tail)
    if any_lane(central):
        found = _central(_beta_coefficient, (b - a) / (a + b), size, gap, depth)
        tail = either(central, found, tail)
    if any_lane(corner):
        scale, ratio = log_gamma_step(far, near)
        log_x = select(is_normal(x), log(scale * x), select(turned, c.log_q, c.log_p) + log(scale))
        power, decay = fma(near, log_x, ratio - log_factorial(near)), far * log1p(-x)
        found = _corner(near, power, decay, x, far * x, corner)
        tail = either(
            corner, Tail(found.factor, found.depth, found.upper ^ turned, found.density), tail
        )
    return tail
