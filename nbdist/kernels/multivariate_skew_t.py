"""The multivariate skew-t, in the Cholesky form. Its weight is the t's, times `skew_t_factor`'s."""

from nbdist._jit import Array, Real, any_lane, fma, isfinite, kernel, like, select, sqrt, view, zero
from nbdist.kernels import multivariate_extended_skew_normal as extended
from nbdist.kernels import multivariate_t, random
from nbdist.kernels.covariance.adjoint import Adjoint
from nbdist.kernels.covariance.protocol import Factored, limit_where_nan
from nbdist.kernels.linalg.vectors import dot
from nbdist.kernels.random import Stream
from nbdist.kernels.shared import skew_t_factor
from nbdist.kernels.special import t_tail
from nbdist.kernels.special.elementary import (
    INF,
    LOG_2,
    bounded,
    bounded_from,
    isnan,
    maximum,
    minimum,
)

slope, stretch, normalizer_slope = extended.slope, extended.stretch, multivariate_t.normalizer_slope


@kernel
def skewing_constant(df: Real, scale: Factored) -> Real:
    return t_tail.tail_constant(df + scale.density_dimension())


@kernel
def constant_slope(df: Real, scale: Factored) -> Real:
    return skew_t_factor.constant_slope(df + scale.density_dimension())


@kernel
def log_normalizer(df: Real, scale: Factored) -> Real:
    return multivariate_t.log_normalizer(df, scale) - LOG_2


@kernel(simd=True)
def _decay(q: Real, x: Array, df: Real, loc: Array, scale: Factored) -> tuple[Real, Real, Real]:
    """Return the squared distance, the t's log-weight and `root`."""
    q = select(isnan(q), INF, q)
    value = multivariate_t.log_weight_at(q, x, df, loc, scale, zero(q))
    return q, value, multivariate_t.root_irls_weight(q, value, df, scale.density_dimension())


@kernel(simd=True)
def log_weight(
    x: Array, df: Real, alpha: Array, loc: Array, scale: Factored, skewing_constant: Real
) -> Real:
    q, along = scale.shifted_sums(x, loc, zero(df), alpha)
    _, value, root = _decay(q, x, df, loc, scale)
    w, far = along * root, ~isfinite(along)
    if any_lane(far):  # shrink the point first
        half = zero(w)
        for j in range(scale.d):
            half = fma(
                scale.unwhitened(j, alpha, like(w, 1.0)), (0.5 * x[j] - 0.5 * loc[j]) * root, half
            )
        w = select(far, 2.0 * half, w)
    value += skew_t_factor.log_factor(w, df + scale.density_dimension(), skewing_constant)
    return limit_where_nan(value, x, -INF)


@kernel(simd=True)
def draw(
    stream: Stream, df: Real, alpha: Array, loc: Array, scale: Factored, stretch: Real, out: Array
) -> None:
    for i in range(scale.d):
        out[i] = random.normal(stream, i)
    extended.add_skewness(out, abs(like(out, random.normal(stream, scale.d))), alpha, stretch)
    largest = maximum(2.0 * sqrt(dot(out, out)), 1.0)  # the density whitens the draw again
    scale.colorize(out, out)
    for i in range(scale.d):
        largest = maximum(largest, abs(out[i]))
    # A draw that overflows keeps its direction, or it might land behind the wall.
    size = minimum(
        multivariate_t.mixing(stream, df, scale.d + 1), bounded(zero(out) + INF) / largest
    )
    for i in range(scale.d):
        out[i] = bounded_from(fma(size, out[i], loc[i]), loc[i])


@kernel(simd=True)
def _gradient(
    x: Array,
    df: Real,
    alpha: Array,
    loc: Array,
    scale: Factored,
    constant: Real,
    z: Array,
    g: Array,
) -> tuple[Real, Real, Real, Real, skew_t_factor.Factor]:
    """Write z and the gradient in it, which may be one array. Return q, `_decay`'s, w and T."""
    scale.whiten(x, loc, z)
    (q, value, root), n = _decay(dot(z, z), x, df, loc, scale), df + scale.density_dimension()
    w = zero(root)
    for i in range(scale.d):
        w = fma(alpha[i], root * z[i], w)
    at = skew_t_factor.with_derivatives(w, n, constant)
    irls_weight = select(df == INF, 1.0, 1.0 + at.hazard * w / n)
    for i in range(scale.d):
        g[i] = root * fma(at.hazard, alpha[i], -irls_weight * (root * z[i]))
    return q, value, root, w, at


@kernel(simd=True)
def grad_logpdf(
    x: Array,
    df: Real,
    alpha: Array,
    loc: Array,
    scale: Factored,
    skewing_constant: Real,
    out: Array,
) -> None:
    _gradient(x, df, alpha, loc, scale, skewing_constant, out, out)
    scale.unwhiten(out, out)


@kernel(simd=True, work=2)
def score(
    x: Array,
    df: Real,
    alpha: Array,
    loc: Array,
    scale: Factored,
    log_normalizer: Real,
    normalizer_slope: Real,
    skewing_constant: Real,
    constant_slope: Real,
    d_alpha: Array,
    d_loc: Array,
    d_scale: Adjoint,
    work: Array,
) -> tuple[Real, Real]:
    z, g, d = view(work, 0, (scale.d,)), view(work, scale.d, (scale.d,)), scale.density_dimension()
    q, value, root, w, at = _gradient(x, df, alpha, loc, scale, skewing_constant, z, g)
    for i in range(scale.d):
        d_alpha[i] += at.hazard * (root * z[i])
    scale.add_score(g, z, d_loc, d_scale)
    d_df = multivariate_t.log_decay_slope(q, value, df, d) - normalizer_slope
    d_df += skew_t_factor.df_slope(w, at, q, df, d, constant_slope)
    return limit_where_nan(value + at.value, x, -INF) - log_normalizer, d_df
