"""The log-normal distribution. Its weight is the normal's at ``log(x)``, over x."""

from nbdist._jit import Real, kernel
from nbdist.kernels import normal
from nbdist.kernels.random import Stream
from nbdist.kernels.special.elementary import exp, log


@kernel(simd=True)
def log_weight(x: Real, mu: Real, sigma: Real) -> Real:
    y = log(x)
    return normal.log_weight(y, mu, sigma) - y


@kernel(simd=True)
def log_normalizer(sigma: Real) -> Real:
    return normal.log_normalizer(sigma)


@kernel(simd=True)
def draw(stream: Stream, mu: Real, sigma: Real) -> Real:
    return exp(normal.draw(stream, mu, sigma))


@kernel(simd=True)
def cdf(x: Real, mu: Real, sigma: Real) -> Real:
    return normal.cdf(log(x), mu, sigma)


@kernel(simd=True)
def sf(x: Real, mu: Real, sigma: Real) -> Real:
    return normal.sf(log(x), mu, sigma)


@kernel(simd=True)
def logcdf(x: Real, mu: Real, sigma: Real) -> Real:
    return normal.logcdf(log(x), mu, sigma)


@kernel(simd=True)
def logsf(x: Real, mu: Real, sigma: Real) -> Real:
    return normal.logsf(log(x), mu, sigma)


@kernel(simd=True)
def ppf(p: Real, mu: Real, sigma: Real) -> Real:
    return exp(normal.ppf(p, mu, sigma))


@kernel(simd=True)
def isf(p: Real, mu: Real, sigma: Real) -> Real:
    return exp(normal.isf(p, mu, sigma))


@kernel(simd=True)
def grad_logpdf(x: Real, mu: Real, sigma: Real) -> Real:
    return (normal.grad_logpdf(log(x), mu, sigma) - 1.0) / x


@kernel(simd=True)
def score(x: Real, mu: Real, sigma: Real, log_normalizer: Real) -> tuple[Real, Real, Real]:
    y = log(x)
    value, d_mu, d_sigma = normal.score(y, mu, sigma, log_normalizer)
    return value - y, d_mu, d_sigma
