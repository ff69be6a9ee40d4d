"""The multivariate normal. Its weight is ``exp(-q / 2)``, for the squared distance q."""

from nbdist._jit import Array, Real, fma, kernel, like, zero
from nbdist.kernels import cholesky, covariance
from nbdist.kernels.elementary import INF, LOG_2PI
from nbdist.kernels.random import Stream


@kernel(simd=True)
def logpdf(x: Array, mean: Array, L: Array, work: Array) -> Real:
    """Return the log-density, from the covariance's Cholesky factor and d items of `work`."""
    q = factor_distance(x, mean, L, work)
    return -0.5 * (q + fma(like(q, len(x)), LOG_2PI, cholesky.logdet(L)))


@kernel(simd=True)
def factor_distance(x: Array, loc: Array, L: Array, work: Array) -> Real:
    """Return the squared distance under ``L L.T``, and leave the whitened point in `work`."""
    for j in range(len(x)):
        work[j] = x[j] - loc[j]
    cholesky.solve_lower(L, work, work)
    q = zero(work)
    for j in range(len(x)):
        q = fma(work[j], work[j], q)
    return covariance.settle_nan(q, x, INF)


@kernel(simd=True)
def mahalanobis(x: Array, mean: Array, cov: Array) -> Real:
    return covariance.distance(x, mean, cov)


@kernel(simd=True)
def log_weight(x: Array, mean: Array, cov: Array) -> Real:
    return -0.5 * mahalanobis(x, mean, cov)


@kernel(simd=True)
def log_normalizer(cov: Array) -> Real:
    return covariance.log_gaussian_integral(cov)


@kernel(simd=True)
def log_density(x: Array, mean: Array, cov: Array) -> Real:
    # The normaliser is one step from the factor, and not worth a pass of its own.
    return log_weight(x, mean, cov) - log_normalizer(cov)


@kernel(simd=True)
def draw(stream: Stream, mean: Array, cov: Array, out: Array) -> None:
    covariance.draw(stream, mean, cov, 1.0, out)


@kernel(simd=True)
def grad_logpdf(x: Array, mean: Array, cov: Array, out: Array) -> None:
    covariance.solve_residual(covariance.unpack(cov), x, mean, -1.0, out)


@kernel(simd=True, work=2)
def score(
    x: Array,
    mean: Array,
    cov: Array,
    log_normalizer: Real,
    d_mean: Array,
    d_cov: Array,
    work: Array,
) -> Real:
    covariance.add_elliptical_score(covariance.unpack(cov), x, mean, 1.0, d_mean, d_cov, work)
    return log_weight(x, mean, cov) - log_normalizer


@kernel(simd=True, work=1)
def add_canonical_gradient(
    d_mean: Array, mean: Array, cov: Array, d_h: Array, d_precision: Array, work: Array
) -> None:
    """Carry the gradient in ``mean = P^-1 h`` over to h and P."""
    d = len(mean)
    covariance.multiply_point(d_mean, cov, work)
    for i in range(d):
        d_h[i] += work[i]
        for j in range(d):
            d_precision[i, j] -= 0.5 * (work[i] * mean[j] + work[j] * mean[i])
