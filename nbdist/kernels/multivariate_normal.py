"""The multivariate normal. Its weight is ``exp(-q / 2)``, for the squared distance q."""

from nbdist._jit import Array, Real, fma, kernel, like, zero
from nbdist.kernels.covariance import operations
from nbdist.kernels.covariance.adjoint import Adjoint
from nbdist.kernels.covariance.missing import observed
from nbdist.kernels.covariance.protocol import Elliptical, Factored, limit_where_nan
from nbdist.kernels.linalg import any_size, cholesky
from nbdist.kernels.random import Stream
from nbdist.kernels.special import incomplete, saddle
from nbdist.kernels.special.elementary import INF, LOG_2PI, maximum
from nbdist.kernels.special.incomplete import Tail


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
    any_size.solve_lower(L, work, work)
    q = zero(work)
    for j in range(len(x)):
        q = fma(work[j], work[j], q)
    return limit_where_nan(q, x, INF)


@kernel(simd=True)
def mahalanobis(x: Array, mean: Array, cov: Elliptical, rounding: Real) -> Real:
    return cov.distance(x, mean, rounding)


@kernel(simd=True)
def log_weight(x: Array, mean: Array, cov: Elliptical, rounding: Real) -> Real:
    return -0.5 * mahalanobis(x, mean, cov, rounding)


@kernel(simd=True)
def log_normalizer(cov: Elliptical) -> Real:
    return cov.log_gaussian_integral()


@kernel(simd=True)
def log_density(x: Array, mean: Array, cov: Elliptical, rounding: Real) -> Real:
    # The normaliser is one step from the factor, and not worth a pass of its own.
    return log_weight(x, mean, cov, rounding) - log_normalizer(cov)


@kernel(allocates=True)
def var(cov: Elliptical, out: Array) -> None:
    operations.variances(cov, out)


@kernel
def entropy(cov: Elliptical) -> Real:
    return 0.5 * fma(cov.rank(), 1.0 + LOG_2PI, cov.logdet())


@kernel(simd=True)
def observed_logpdf(seen: observed.Observed) -> Real:
    """Return the log-density of a row's observed entries."""
    return 0.0 - (0.5 * seen.distance + observed.log_gaussian_integral(seen))


@kernel(simd=True)
def marginal_logpdf(x: Array, mean: Array, cov: Elliptical, rounding: Real) -> Real:
    return observed_logpdf(observed.measure(cov, x, mean, rounding))


@kernel(simd=True)
def impute(x: Array, mean: Array, cov: Elliptical, rounding: Real, out: Array) -> None:
    observed.impute(cov, x, mean, rounding, out)


@kernel(simd=True)
def residuals(x: Array, mean: Array, cov: Elliptical, rounding: Real, out: Array) -> None:
    observed.residuals(cov, x, mean, rounding, out)


@kernel(simd=True)
def chi_square_tail(seen: observed.Observed) -> Tail:
    """Return the tail at a row's distance. With a rank of 0, the distance is 0 or infinite."""
    a = 0.5 * maximum(seen.rank, 1.0)
    return incomplete.gamma_tail(a, saddle.of_quotient(a, seen.distance, zero(a) + 2.0))


@kernel(simd=True)
def pvalue(x: Array, mean: Array, cov: Elliptical, rounding: Real) -> Real:
    return incomplete.probability(chi_square_tail(observed.measure(cov, x, mean, rounding)), True)


@kernel(simd=True)
def logpvalue(x: Array, mean: Array, cov: Elliptical, rounding: Real) -> Real:
    return incomplete.log_probability(
        chi_square_tail(observed.measure(cov, x, mean, rounding)), True
    )


@kernel(simd=True)
def draw(stream: Stream, mean: Array, cov: Elliptical, out: Array) -> None:
    cov.draw(stream, mean, 1.0, out)


@kernel(simd=True)
def grad_logpdf(x: Array, mean: Array, cov: Elliptical, out: Array) -> None:
    cov.solve(x, mean, -1.0, out)


@kernel(simd=True, work=2)
def score(
    x: Array,
    mean: Array,
    cov: Elliptical,
    log_normalizer: Real,
    rounding: Real,
    d_mean: Array,
    d_cov: Adjoint,
    work: Array,
) -> Real:
    q = cov.begin_score(x, mean, rounding, work)
    cov.finish_score(x, mean, 1.0, d_mean, d_cov, work)
    return -0.5 * q - log_normalizer


@kernel(simd=True, work=1)
def add_canonical_gradient(
    cov: Factored, d_mean: Array, mean: Array, d_h: Array, d_precision: Array, work: Array
) -> None:
    """Carry the gradient in ``mean = P^-1 h`` over to h and P."""
    d = len(mean)
    cov.multiply(d_mean, work)
    for i in range(d):
        d_h[i] += work[i]
        for j in range(d):
            d_precision[i, j] -= 0.5 * (work[i] * mean[j] + work[j] * mean[i])
