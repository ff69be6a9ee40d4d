"""The multivariate extended skew normal as ``loc + alpha U + L z``, Adcock and Shutes' form.

With ``v = L^-1 alpha``, `stretch` is ``sqrt(1 + v.v)`` and `direction` is ``v / stretch``. Then
``t = tau / stretch + direction.L^-1 (x - loc)``, and the likeliest U is ``max(t, 0) / stretch``.
The density's square is that of the noise and of U at this mode, so ``scale + alpha alpha.T`` is
never formed. With a singular scale only `draw` works, and the densities are NaN.
"""

from nbdist._jit import Array, Real, any_lane, by_precision, fma, kernel, like, select, view, zero
from nbdist.kernels.covariance.adjoint import Adjoint
from nbdist.kernels.covariance.protocol import Factored, limit_where_nan
from nbdist.kernels.linalg import cholesky
from nbdist.kernels.linalg.vectors import dot, inner, shift
from nbdist.kernels.multivariate_normal import factor_distance
from nbdist.kernels.random import Stream
from nbdist.kernels.shared import one_sided
from nbdist.kernels.shared.multivariate_skew import (
    growth_of,
    latent,
    latent_change,
    log_scaled_ndtr,
    stretch_of,
)
from nbdist.kernels.special.elementary import (
    INF,
    LARGEST,
    LOG_2PI,
    NAN,
    bounded_from,
    log,
    maximum,
    minimum,
)

_FAR = (2.0**100, 2.0**960)  # a shorter step takes no float out of range


@kernel(simd=True)
def whitened_alpha(alpha: Array, scale: Factored, out: Array) -> None:
    scale.whiten_vector(alpha, out)
    for i in range(0 if scale.has_full_rank() else len(out)):
        out[i] = NAN


@kernel(simd=True)
def stretch(whitened_alpha: Array) -> Real:
    return stretch_of(whitened_alpha)


@kernel(simd=True)
def growth(whitened_alpha: Array, stretch: Real) -> Real:
    return growth_of(whitened_alpha, stretch)


@kernel(simd=True)
def latent_mean(tau: Real) -> Real:
    return one_sided.mean(tau)


@kernel(simd=True)
def shrink(stretch: Real) -> Real:
    return 1.0 / stretch


@kernel(simd=True)
def direction(whitened_alpha: Array, stretch: Real, out: Array) -> None:
    for i in range(len(out)):
        out[i] = whitened_alpha[i] / stretch


@kernel(simd=True)
def slope(direction: Array, scale: Factored, out: Array) -> None:
    """Write the gradient of t in x."""
    scale.unwhiten(direction, out)


@kernel(simd=True)
def _miss(t: Real, along: Real, tau: Real, shrink: Real) -> Real:
    """Return the step in t from the computed mode to the true one.

    It would be 0 but for rounding, which matters where `alpha` dwarfs the noise.
    """
    return select(t > 0.0, fma(fma(-t, shrink, tau), shrink, along), 0.0)


@kernel(simd=True)
def _log_weight(t: Real, square: Real, along: Real, tau: Real, shrink: Real) -> Real:
    """Return the log-weight from ``y.y`` and ``direction.y``, for the noise y at the mode."""
    mode, miss = maximum(t, 0.0) * shrink, _miss(t, along, tau, shrink)
    above = mode - maximum(tau, 0.0)
    prior = above * fma(-2.0, minimum(tau, 0.0), above)
    return fma(-0.5, maximum(fma(-miss, miss, square), 0.0) + prior, log_scaled_ndtr(t))


@kernel(simd=True)
def log_weight(
    x: Array, loc: Array, scale: Factored, tau: Real, shrink: Real, direction: Array, slope: Array
) -> Real:
    t = fma(tau, shrink, inner(slope, x, loc))
    square, along = scale.shifted_sums(x, loc, -maximum(t, 0.0), direction)
    value = _log_weight(t, square, along, tau, shrink)
    return limit_where_nan(value, x, _limit(scale))


@kernel(simd=True)
def _limit(scale: Factored) -> Real:
    return like(scale.size(), -INF if scale.has_full_rank() else NAN)


@kernel(simd=True)
def log_normalizer(tau: Real, scale: Factored, stretch: Real) -> Real:
    return scale.log_gaussian_integral() + log(stretch) + log_scaled_ndtr(tau)


@kernel(simd=True)
def logpdf(x: Array, alpha: Array, loc: Array, L: Array, tau: Real, work: Array) -> Real:
    """Return the log-density, from the scale's Cholesky factor and 2 d items of `work`."""
    y, w = view(work, 0, (len(x),)), view(work, len(x), (len(x),))
    cholesky.solve_lower(L, alpha, w)
    s, tau = stretch_of(w), like(y, tau)
    direction(w, s, w)
    factor_distance(x, loc, L, y)
    t = tau / s + dot(w, y)
    shift(y, -maximum(t, 0.0), w)
    value = limit_where_nan(_log_weight(t, dot(y, y), dot(w, y), tau, 1.0 / s), x, -INF)
    constant = 0.5 * fma(like(y, len(x)), LOG_2PI, cholesky.logdet(L))
    return value - (constant + log(s) + log_scaled_ndtr(tau))


@kernel(simd=True)
def draw(stream: Stream, alpha: Array, loc: Array, scale: Factored, tau: Real, out: Array) -> None:
    scale.draw(stream, loc, 1.0, out)
    u, longest = one_sided.draw(stream, len(out), tau), zero(alpha)
    for i in range(len(out)):
        longest = maximum(longest, abs(alpha[i]))
    largest = by_precision(u, LARGEST)
    far = u * longest > by_precision(u, _FAR)
    if any_lane(far):
        # U stops where a coordinate would overflow, since the mass lies along alpha.
        for i in range(len(out)):
            room = largest - maximum(select(alpha[i] > 0.0, loc[i], -loc[i]), 0.0)
            u = select(far & (alpha[i] != 0.0), minimum(u, room / abs(alpha[i])), u)
    for i in range(len(out)):
        out[i] = bounded_from(fma(u, alpha[i], out[i]), loc[i])


@kernel(simd=True)
def _mean_noise(
    z: Array, tau: Real, shrink: Real, direction: Array
) -> tuple[Real, Real, Real, Real]:
    """Turn a whitened point into the mean of its noise, which is minus the gradient in it.

    Return ``direction.z``, the log-weight, and `latent` at t.
    """
    reach = dot(direction, z)
    t = fma(tau, shrink, reach)
    shift(z, -maximum(t, 0.0), direction)
    square, along = dot(z, z), dot(direction, z)
    hazard, mean = latent(t)
    shift(z, -select(t > 0.0, hazard + _miss(t, along, tau, shrink), mean), direction)
    return reach, _log_weight(t, square, along, tau, shrink), hazard, mean


@kernel(simd=True)
def grad_logpdf(
    x: Array, loc: Array, scale: Factored, tau: Real, shrink: Real, direction: Array, out: Array
) -> None:
    scale.whiten(x, loc, out)
    _mean_noise(out, tau, shrink, direction)
    for i in range(scale.d):
        out[i] = -out[i]
    scale.unwhiten(out, out)


@kernel(simd=True)
def _add_adjoint(
    scale: Factored, noise: Array, w: Array, lost: Real, shrink: Real, adjoint: Adjoint
) -> None:
    """Add the noise's second moment less I; its covariance is ``(1 - lost) w w.T``."""
    # 1 - w[i]**2 cancels, so it is summed from shrink**2 and the other squares.
    before, after = shrink * shrink, zero(w)
    scale.add_below(adjoint, 1.0, noise, noise)
    scale.add_below(adjoint, 1.0 - lost, w, w)
    for i in range(scale.d):
        shortfall = fma(lost * w[i], w[i], before)
        scale.add_to_adjoint(adjoint, i, i, fma(noise[i], noise[i], -shortfall))
        before = fma(w[i], w[i], before)
    for i in range(scale.d - 1, 0, -1):
        after = fma(w[i], w[i], after)
        scale.add_to_adjoint(adjoint, i - 1, i - 1, -after)


@kernel(simd=True, work=2)
def score(
    x: Array,
    loc: Array,
    scale: Factored,
    tau: Real,
    shrink: Real,
    growth: Real,
    direction: Array,
    slope: Array,
    latent_mean: Real,
    log_normalizer: Real,
    d_alpha: Array,
    d_loc: Array,
    d_scale: Adjoint,
    work: Array,
) -> tuple[Real, Real]:
    # Each gradient is that of the joint density of x and U, averaged over U given x.
    noise, solved = view(work, 0, (scale.d,)), view(work, scale.d, (scale.d,))
    scale.whiten(x, loc, noise)
    reach, value, hazard, mean = _mean_noise(noise, tau, shrink, direction)
    lost = hazard * mean
    _add_adjoint(scale, noise, direction, lost, shrink, d_scale)
    scale.unwhiten(noise, solved)
    for i in range(scale.d):
        d_loc[i] += solved[i]
        d_alpha[i] += shrink * fma(mean, solved[i], (lost - 1.0) * slope[i])
    change = latent_change(reach, tau, shrink, growth)[1]
    value = limit_where_nan(value, x, _limit(scale))
    return value - log_normalizer, shrink * fma(-growth, latent_mean, change)
