"""The LKJ distribution, on the Cholesky factor L of a correlation matrix.

The rows are independent. Row k, counted from 0, has ``L[k, k]**2 ~ Beta(c, k / 2)`` for
``c = eta + (d - 1 - k) / 2``, and points in a uniform direction otherwise. The weight is the
product of ``L[k, k]**(2 c - 2)``. A row's length may miss 1 by rounding, and is divided out.
"""

from nbdist._jit import Array, Real, by_precision, fma, kernel, like, select, sqrt, zero
from nbdist.kernels import random
from nbdist.kernels.random import Stream
from nbdist.kernels.shared import rounded
from nbdist.kernels.special.elementary import LOG_PI, TINY, exp, expm1, hypot, log, maximum
from nbdist.kernels.special.gamma import digamma_rise, log_gamma_ratio

_ASYMPTOTIC = 1e5


@kernel(simd=True)
def _shapes(k: int, d: int, eta: Real) -> tuple[Real, Real]:
    return fma(0.5, like(eta, d - 1 - k), eta), fma(0.5, like(eta, k), zero(eta))


@kernel(simd=True)
def _half_power(k: int, d: int, eta: Real) -> Real:
    return fma(0.5, like(eta, d - k - 3), eta)


@kernel(simd=True)
def _log_length(x: Array, k: int) -> Real:
    excess = fma(x[k, k], x[k, k], -1.0)
    for j in range(k):
        excess = fma(x[k, j], x[k, j], excess)
    return 0.5 * (excess + rounded.log1pmx(excess))


@kernel(simd=True)
def log_weight(x: Array, eta: Real) -> Real:
    total = zero(x, eta)
    for k in range(1, len(x)):
        total = fma(_half_power(k, len(x), eta), log(x[k, k]) - _log_length(x, k), total)
    return 2.0 * total


@kernel(simd=True)
def log_normalizer(d: int, eta: Real) -> Real:
    total = zero(eta)
    for k in range(1, d):
        c, half = _shapes(k, d, eta)
        total += fma(half, LOG_PI - log(c), -log_gamma_ratio(c, half))
    return total


@kernel(simd=True)
def draw(stream: Stream, eta: Real, out: Array) -> None:
    out[0, 0] = 1.0
    for k in range(1, len(out)):
        c, first, square = _shapes(k, len(out), eta)[0], k * (k + 1) // 2, zero(out)
        for j in range(k):
            out[k, j], out[j, k] = random.normal(stream, first + j), 0.0
            square = fma(out[k, j], out[k, j], square)
        own = sqrt(2.0) * sqrt(c) * exp(0.5 * random.log_unit_gamma(c, stream, first + k))
        size = hypot(own, sqrt(square))
        for j in range(k):
            out[k, j] /= size
        out[k, k] = maximum(own / size, by_precision(eta, TINY))


@kernel(simd=True)
def grad_logpdf(x: Array, eta: Real, out: Array) -> None:
    for k in range(len(x)):
        for j in range(len(x)):
            out[k, j] = 2.0 * _half_power(k, len(x), eta) / x[k, k] if j == k > 0 else zero(out)


@kernel(simd=True)
def digamma_term(d: int, eta: Real) -> Real:
    """Return the derivative of ``-log_normalizer`` in `eta`."""
    total = zero(eta)
    for k in range(1, d):
        total += digamma_rise(*_shapes(k, d, eta))
    return total


@kernel(simd=True)
def score(x: Array, eta: Real, log_normalizer: Real, digamma_term: Real) -> tuple[Real, Real]:
    total = zero(x, eta)
    for k in range(1, len(x)):
        total += log(x[k, k]) - _log_length(x, k)
    return log_weight(x, eta) - log_normalizer, fma(2.0, total, digamma_term)


@kernel(simd=True)
def entropy(d: int, eta: Real, log_normalizer: Real) -> Real:
    total = log_normalizer
    for k in range(1, d):
        c, half = _shapes(k, d, eta)
        total = fma(c - 1.0, digamma_rise(c, half), total)
    return total


@kernel
def _diagonal(k: int, d: int, eta: Real) -> tuple[Real, Real]:
    """Return a diagonal entry's mean square, and the log of its squared mean over that."""
    c, half = _shapes(k, d, eta)
    change = log_gamma_ratio(c, like(c, 0.5)) - log_gamma_ratio(c + half, like(c, 0.5))
    return c / (c + half), 2.0 * select(c > _ASYMPTOTIC, -half / (8.0 * c) / (c + half), change)


@kernel
def mean(d: int, eta: Real, out: Array) -> None:
    for k in range(d):
        square, log_ratio = _diagonal(k, d, eta)
        for j in range(d):
            out[k, j] = sqrt(square) * exp(0.5 * log_ratio) if j == k else zero(out)


@kernel
def var(d: int, eta: Real, out: Array) -> None:
    for k in range(d):
        square, log_ratio = _diagonal(k, d, eta)
        for j in range(k):
            out[k, j], out[j, k] = 0.5 / fma(0.5, like(eta, d - 1), eta), 0.0
        out[k, k] = abs(square * expm1(log_ratio))
