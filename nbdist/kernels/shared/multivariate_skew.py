"""What the forms of the multivariate skew normal share.

A draw is a normal vector plus a fixed vector times U, the variable of `one_sided`. Given the
draw, ``stretch U`` is such a variable too, with a number t in place of tau. Far below zero
``log Phi(t)`` and ``log Phi(tau)`` are large squares that cancel against the normal density's,
so each form takes both squares out, and sums what is left from terms of one sign.
"""

from nbdist._jit import (
    Array,
    Real,
    any_lane,
    by_precision,
    fma,
    kernel,
    pow2,
    select,
    split_exponent,
    sqrt,
    zero,
)
from nbdist.kernels.shared import skew
from nbdist.kernels.special.elementary import _reduce, log, log_parts, maximum, minimum
from nbdist.kernels.special.gaussian import _FAR, INV_SQRT_2PI, _mills


@kernel(simd=True)
def log_scaled_ndtr(x: Real) -> Real:
    """Return ``log Phi(x) + min(x, 0)**2 / 2``; above 0, only to within an ulp of 1."""
    far = by_precision(x, _FAR)
    ratio = INV_SQRT_2PI * _mills(minimum(abs(x), far))
    # Below exp(-40) the tail no longer counts, so its exponential needs no care for underflow.
    k, e = _reduce(maximum(-0.5 * x * x, -40.0), 0.0)
    m, power = split_exponent(select(x > 0.0, fma(-pow2(k), fma(ratio, e, ratio), 1.0), ratio))
    value = log_parts(m - 1.0, power)
    if any_lane(x < -far):
        value = select(x < -far, value - log(x / -far), value)
    return value


@kernel(simd=True, inline=False)
def latent(t: Real) -> tuple[Real, Real]:
    """Return ``phi(t) / Phi(t)``, and t more. Their product is 1 less U's variance at tau = t."""
    return skew.latent(t)


@kernel(simd=True)
def latent_change(reach: Real, tau: Real, shrink: Real, growth: Real) -> tuple[Real, Real]:
    """Return ``latent(t) - latent(tau)``, for ``t = reach + shrink tau``.

    `shrink` is ``1 / stretch``, and `growth` is ``stretch - 1``. Along alpha, the law is
    `skew`'s.
    """
    delta = sqrt(growth * shrink * (1.0 + shrink))
    y = select(delta > 0.0, reach * shrink / delta, 0.0)
    return skew.latent_change(y, skew.Shape(delta, shrink, tau))


@kernel(simd=True)
def _scaled_square(v: Array) -> tuple[Real, Real]:
    """Return c >= 1 and ``v.v / c**2``, which does not overflow."""
    largest = zero(v)
    for i in range(len(v)):
        largest = maximum(largest, abs(v[i]))
    scale = select(largest > by_precision(v, (2.0**40, 2.0**480)), largest, 1.0)
    square = zero(v)
    for i in range(len(v)):
        square = fma(v[i] / scale, v[i] / scale, square)
    return scale, square


@kernel(simd=True)
def stretch_of(v: Array) -> Real:
    """Return ``sqrt(1 + v.v)``."""
    scale, square = _scaled_square(v)
    return scale * sqrt(square + 1.0 / (scale * scale))


@kernel(simd=True)
def growth_of(v: Array, stretch: Real) -> Real:
    """Return ``stretch - 1``, accurate for a short `v`."""
    scale, square = _scaled_square(v)
    return scale * square * (scale / (1.0 + stretch))
