"""The factor ``T(w; n)`` by which a skew-t's density differs from twice the t's.

T is Student's cdf, ``n = df + d``, and ``w = alpha.z root`` for ``root**2 = n / (df + z.z)``.
"""

from typing import NamedTuple

import numpy as np

from nbdist._jit import Real, fma, kernel, like, select, zero
from nbdist.kernels import multivariate_t, student_t
from nbdist.kernels.special import t_tail
from nbdist.kernels.special.elementary import INF, bounded, exp, log, minimum
from nbdist.kernels.special.gamma import digamma_excess

_ONE = np.float64(1.0)
_STENCIL = (4.0, -3.0, 4.0 / 3.0, -0.25)  # for a first derivative, on the changes over 1 to 4 steps


class Factor(NamedTuple):
    """``log T(w; n)``, its derivative in w, and that in the logarithm of the tail beyond w."""

    value: Real
    hazard: Real
    tail_slope: Real


@kernel(simd=True)
def log_factor(w: Real, n: Real, constant: Real) -> Real:
    """Return ``log T(w; n)``, given n's `tail_constant`."""
    return student_t.logcdf(bounded(w), n + zero(w), zero(w), zero(w) + 1.0, constant + zero(w))


@kernel(simd=True, inline=False)
def with_derivatives(w: Real, n: Real, constant: Real) -> Factor:
    """Return ``log T(w; n)`` and its derivatives, given n's `tail_constant`."""
    w, n, nought, one = bounded(w), n + zero(w), zero(w), zero(w) + 1.0
    factor, depth = student_t.outer_tail(w, n, nought, one, constant + nought)
    tail, u = factor * exp(-depth), student_t.depth_at(w, n, nought, one)[1]
    tail_slope = select(w > 0.0, -tail / (1.0 - tail), 1.0)
    hazard = abs(tail_slope) * t_tail.peak(n, constant + nought) * exp(-0.5 * u) / factor
    return Factor(student_t.log_of_tail(factor, depth, w > 0.0), hazard, tail_slope)


@kernel(simd=True, inline=False)
def _series_slope(w: Real, n: Real) -> Real:
    """Return the derivative in n of the logarithm of `t_tail.series`.

    That is nearly a rational function of ``1 / n``, so differences in float64 keep ten digits.
    """
    w, n = w * _ONE, n * _ONE
    nought, inverse = zero(w), 1.0 / n
    step, first, total = 2e-3 * (inverse + 1.0 / fma(w, w, 40.0)), nought, nought
    for k in range(5):
        df = 1.0 / fma(like(step, k), step, inverse)
        depth, u = student_t.depth_at(w, df, nought, nought + 1.0)
        odds = minimum(w / df * w, 1e30)
        found = t_tail.series(minimum(depth, 1e30), u, odds / (1.0 + odds), df)[0]
        first = found if k == 0 else first
        total += _STENCIL[k - 1] * log(found / first) if k else nought
    return -inverse * (inverse * total / step)


@kernel(simd=True)
def constant_slope(n: Real) -> Real:
    """Return the derivative of the logarithm of `tail_constant`."""
    return 0.5 * (digamma_excess(0.5 * n, like(n, 0.5)) - 20.0 / n / (n + 20.0))


@kernel(simd=True)
def df_slope(w: Real, at: Factor, q: Real, df: Real, d: Real, constant_slope: Real) -> Real:
    """Return the derivative of ``log T(w; n)`` in `df`, for ``q = z.z``."""
    w, n = bounded(w), df + d + zero(w)
    depth = student_t.depth_at(w, n, zero(w), zero(w) + 1.0)[0]
    own = multivariate_t.log_decay_slope(w * w, -depth, n, zero(w))
    own += like(w, _series_slope(w, n)) + constant_slope
    drift = 0.5 * select(q == INF, 1.0, (q - d) / (df + q)) / n
    return select(df == INF, 0.0, fma(at.hazard * w, drift, at.tail_slope * own))
