"""The multivariate t. Its weight is ``(1 + q / df)**(-(df + d) / 2)``, q the squared distance."""

from nbdist._jit import Array, Real, any_lane, by_precision, fma, kernel, like, select, sqrt, zero
from nbdist.kernels import cholesky, covariance, random
from nbdist.kernels.elementary import INF, LOG_2PI, exp, log, log1p, log1pmx
from nbdist.kernels.gamma import digamma_excess, log_gamma_ratio
from nbdist.kernels.multivariate_normal import factor_distance
from nbdist.kernels.random import Stream

SHRINK = (2.0**-80, 2.0**-600)
"""A factor that brings a square which overflowed back into range."""


@kernel(simd=True)
def log_decay(q: Real, df: Real, d: Real) -> Real:
    """Return the log-weight from the squared distance."""
    return select(df == INF, -0.5 * q, -0.5 * (df + d) * log1p(q / df))


@kernel(simd=True)
def log_far_decay(shrunk: Real, df: Real, d: Real) -> Real:
    """Return `log_decay` from ``q SHRINK**2``, where ``q / df`` overflows."""
    return -0.5 * (df + d) * (log(shrunk) - log(df) - 2.0 * log(by_precision(shrunk, SHRINK)))


@kernel
def log_spread(df: Real, d: Real) -> Real:
    """Return the log-normaliser less that of a normal with the same scale matrix."""
    return -log_gamma_ratio(0.5 * df, 0.5 * d)


@kernel
def log_spread_slope(df: Real, d: Real) -> Real:
    """Return the derivative of `log_spread` in `df`."""
    return -0.5 * digamma_excess(0.5 * df, 0.5 * d)


@kernel
def mean_log_decay(df: Real, d: Real) -> Real:
    """Return the mean of the log-weight, which tends to ``-d / 2``."""
    if df == INF:
        return -0.5 * d
    return -0.5 * ((df + d) * digamma_excess(0.5 * df, 0.5 * d) + d * (1.0 + d / df))


@kernel(simd=True)
def pull(q: Real, df: Real, d: Real) -> Real:
    """Return ``(df + d) / (df + q)``, by which the t's gradient differs from the normal's."""
    return select(df == INF, 1.0, (df + d) / (df + q))


@kernel(simd=True)
def log_decay_slope(q: Real, value: Real, df: Real, d: Real) -> Real:
    """Return the derivative in `df` of `log_decay`, whose result was `value`."""
    share = select(q == INF, 1.0, q / (df + q))
    # log1p(q / df) - share cancels for a large df.
    excess = select(share < 0.5, -log1pmx(-share), -2.0 * value / (df + d) - share)
    return select(df == INF, 0.0, 0.5 * (d / df * share - excess))


@kernel(simd=True)
def stretch(stream: Stream, df: Real, slot: int) -> Real:
    """Draw ``sqrt(df / chi2)``, which turns a normal variate into a t."""
    return exp(-0.5 * random.log_unit_gamma(0.5 * df, stream, slot))


@kernel
def logpdf(x: Array, df: Real, loc: Array, L: Array, work: Array) -> Real:
    """Return the log-density, from the scale's Cholesky factor and d items of `work`."""
    q = factor_distance(x, loc, L, work)
    d, df = like(q, len(x)), like(q, df)
    value = log_decay(q, df, d)
    if q / df == INF:
        shrunk = zero(q)
        for j in range(len(x)):
            z = by_precision(q, SHRINK) * work[j]
            shrunk = fma(z, z, shrunk)
        value = log_far_decay(shrunk, df, d) if shrunk < INF else value
    return value - 0.5 * fma(d, LOG_2PI, cholesky.logdet(L)) - log_spread(df, d)


@kernel(simd=True)
def mahalanobis(x: Array, loc: Array, scale: Array) -> Real:
    return covariance.distance(x, loc, scale)


@kernel(simd=True, inline=False)
def _shrunk_distance(x: Array, loc: Array, scale: Array) -> Real:
    f = covariance.unpack(scale)
    shrink = by_precision(zero(x, loc), SHRINK)
    q = covariance.scaled_distance(f, x, loc, shrink)
    if f.restricted:
        q = select(covariance.is_off_support(f, x, loc, sqrt(q) / shrink), INF, q)
    return select(q < INF, q, INF)


@kernel(simd=True)
def _log_weight(q: Real, x: Array, df: Real, loc: Array, scale: Array) -> Real:
    d = covariance.dimension(scale)
    value = log_decay(q, df, d)
    far = (value == -INF) & (df < INF)
    if any_lane(far):
        value = select(far, log_far_decay(_shrunk_distance(x, loc, scale), df, d), value)
    return value


@kernel(simd=True)
def log_weight(x: Array, df: Real, loc: Array, scale: Array) -> Real:
    return _log_weight(mahalanobis(x, loc, scale), x, df, loc, scale)


@kernel
def log_normalizer(df: Real, scale: Array) -> Real:
    return covariance.log_gaussian_integral(scale) + log_spread(df, covariance.dimension(scale))


@kernel
def normalizer_slope(df: Real, scale: Array) -> Real:
    return log_spread_slope(df, covariance.dimension(scale))


@kernel
def entropy(df: Real, scale: Array, log_normalizer: Real) -> Real:
    return log_normalizer - mean_log_decay(df, covariance.dimension(scale))


@kernel(simd=True)
def draw(stream: Stream, df: Real, loc: Array, scale: Array, out: Array) -> None:
    covariance.draw(stream, loc, scale, stretch(stream, df, len(out)), out)


@kernel(simd=True)
def _root_pull(q: Real, value: Real, df: Real, d: Real) -> Real:
    """Return the square root of `pull`, which is in range even where `q` overflows."""
    far = sqrt(1.0 + d / df) * exp(value / (df + d))
    return select((q == INF) & (df < INF), far, sqrt(pull(q, df, d)))


@kernel(simd=True)
def grad_logpdf(x: Array, df: Real, loc: Array, scale: Array, out: Array) -> None:
    q = mahalanobis(x, loc, scale)
    root = _root_pull(q, _log_weight(q, x, df, loc, scale), df, covariance.dimension(scale))
    covariance.solve_residual(covariance.unpack(scale), x, loc, -root, out)
    for j in range(len(out)):
        out[j] *= root


@kernel(simd=True, work=2)
def score(
    x: Array,
    df: Real,
    loc: Array,
    scale: Array,
    log_normalizer: Real,
    normalizer_slope: Real,
    d_loc: Array,
    d_scale: Array,
    work: Array,
) -> tuple[Real, Real]:
    q, d = mahalanobis(x, loc, scale), covariance.dimension(scale)
    value = _log_weight(q, x, df, loc, scale)
    root = _root_pull(q, value, df, d)
    covariance.add_elliptical_score(covariance.unpack(scale), x, loc, root, d_loc, d_scale, work)
    return value - log_normalizer, log_decay_slope(q, value, df, d) - normalizer_slope
