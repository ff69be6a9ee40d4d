"""Draws from a normal law on an interval, at about the same cost wherever it lies.

Inversion serves unless it would lose digits. There, one of two rejection samplers does, and
each accepts over 90% of its proposals.
"""

import numpy as np

from nbdist._jit import Mask, Real, any_lane, fma, kernel, like, select, sqrt, zero
from nbdist.kernels import random
from nbdist.kernels.random import Stream
from nbdist.kernels.special import interval
from nbdist.kernels.special.elementary import bounded, exp, log
from nbdist.kernels.special.interval import MAX_DROP, Span, clip
from nbdist.kernels.truncated_normal.quantiles import near_and_far, through_cdf

_REMOTE = 3.5  # standard deviations out, from where inversion loses four bits
_NARROW = 0.125  # the same, for the width in units of the density's own length
_ONE = np.uint64(1)

Variates = tuple[Real, Real, Real]
Law = tuple[Real, Real, Real, Real]


@kernel(simd=True)
def _variates(stream: Stream, attempt: int) -> Variates:
    """Return a tail's probability and its side, and a uniform for the test of acceptance."""
    first, second = random.bits(stream, 0, attempt)
    # Small uniforms are the finest, so both tails come from them. `to_uniform` skips this bit.
    side = fma(2.0, like(stream.unit, second & _ONE), -1.0)
    return 0.5 * random.to_uniform(stream, first), side, random.to_uniform(stream, second)


@kernel(simd=True)
def _from_rayleigh(p: Real, q: Real, u: Real, span: Span) -> tuple[Real, Mask]:
    """Propose ``z - near`` from ``z phi(z)``, and tell if it is rejected (Marsaglia 1964)."""
    fall = interval.far_drop(span)
    if any_lane(fall < MAX_DROP):
        q = fma(p, exp(-fall), q)
    inverse = 1.0 / span.near
    twice = -2.0 * log(q) * inverse
    ratio = sqrt(fma(twice, inverse, 1.0))
    return twice / (1.0 + ratio), u * ratio > 1.0


@kernel(simd=True)
def _propose(
    variates: Variates, law: Law, span: Span, x: Real, narrow: Mask, remote: Mask
) -> tuple[Real, Mask, Mask]:
    """Put proposals into the lanes of `x` that need one, and return those that still do."""
    (tail, side, u), (loc, scale, lower, upper) = variates, law
    mode = clip(loc, lower, upper)
    if any_lane(remote):
        p, q = near_and_far(tail, side, span)
        t, rejected = _from_rayleigh(p, q, u, span)
        x = select(remote, fma(span.sign * scale, t, mode), x)
        remote &= rejected
    if any_lane(narrow):
        flat = fma(side * tail, upper - lower, select(side > 0.0, lower, upper))
        x = select(narrow, flat, x)
        narrow &= u > exp(-interval.drop(flat, loc, scale, mode))
    return x, narrow, remote


@kernel(simd=True, inline=False)
def _retry(stream: Stream, law: Law, span: Span, x: Real, narrow: Mask, remote: Mask) -> Real:
    """Finish the rejected lanes. Inline, this loop's invariants would be paid for by every draw."""
    for attempt in range(1, random.ATTEMPTS):
        x, narrow, remote = _propose(_variates(stream, attempt), law, span, x, narrow, remote)
        if not any_lane(narrow | remote):
            break
    return x


@kernel(simd=True)
def draw(stream: Stream, loc: Real, scale: Real, lower: Real, upper: Real) -> Real:
    law, span = (loc, scale, lower, upper), interval.standardise(loc, scale, lower, upper)
    variates = _variates(stream, 0)
    tail, side, _ = variates
    narrow = (span.width * (abs(span.near) + 1.0) < _NARROW) & (tail > 0.0)  # a mask for each lane
    remote = (span.near > _REMOTE) & ~narrow
    x = zero(tail)
    if any_lane(~(narrow | remote)):
        p, q = near_and_far(tail, side, span)
        t = through_cdf(p, q, span, narrow | remote)
        x = fma(span.sign * scale, t, clip(loc, lower, upper))
    x, narrow, remote = _propose(variates, law, span, x, narrow, remote)
    if any_lane(narrow | remote):
        x = _retry(stream, law, span, x, narrow, remote)
    return clip(x, bounded(lower), bounded(upper))
