"""Families as users would declare them, each needing another part of the declaration."""

import math

import numpy as np

import nbdist
from nbdist import COUNT, POSITIVE, REAL, Parameter, kernel
from nbdist.kernels import exp, expm1, log, log1p, random, select


class Gumbel(nbdist.UnivariateDistribution):
    loc = Parameter(REAL, default=0.0)
    scale = Parameter(POSITIVE, default=1.0)

    class kernels:
        @kernel(simd=True)
        def log_weight(x, loc, scale):
            z = (x - loc) / scale
            return -z - exp(-z)

        @kernel(simd=True)
        def log_normalizer(scale):
            return log(scale)

        @kernel(simd=True)
        def cdf(x, loc, scale):
            return exp(-exp((loc - x) / scale))

        @kernel(simd=True)
        def draw(stream, loc, scale):
            return loc - scale * log(-log(random.uniform(stream, 0)))

        @kernel(simd=True)
        def score(x, loc, scale, log_normalizer):
            z = (x - loc) / scale
            slope = -expm1(-z) / scale
            return -z - exp(-z) - log_normalizer, slope, z * slope - 1.0 / scale


@kernel
def digamma(x):
    total = 0.0
    while x < 20:
        total, x = total - 1 / x, x + 1
    r = 1 / (x * x)
    return total + math.log(x) - 0.5 / x - r * (1 / 12 - r * (1 / 120 - r * (1 / 252 - r / 240)))


class Gamma(nbdist.ContinuousDistribution):
    shape = Parameter(POSITIVE)
    rate = Parameter(POSITIVE)
    support = POSITIVE

    class kernels:
        @kernel
        def log_weight(x, shape, rate):
            return (shape - 1) * math.log(x) - rate * x

        @kernel
        def log_normalizer(shape, rate):
            return math.lgamma(shape) - shape * math.log(rate)

        @kernel
        def draw(stream, shape, rate):
            return random.gamma(shape, stream, 0) / rate

        @kernel
        def offset(shape, rate):
            return math.log(rate) - digamma(shape)

        @kernel
        def score(x, shape, rate, log_weight, log_normalizer, offset):
            return log_weight - log_normalizer, math.log(x) + offset, shape / rate - x


class Pareto(nbdist.UnivariateDistribution):
    alpha = Parameter(POSITIVE)
    least = Parameter(POSITIVE)
    support = nbdist.Domain.between("least", math.inf)

    class kernels:
        @kernel(simd=True)
        def log_weight(x, alpha, least):
            return -(alpha + 1.0) * log(x / least)

        @kernel(simd=True)
        def log_normalizer(alpha, least):
            return log(least / alpha)

        @kernel(simd=True)
        def logsf(x, alpha, least):
            return -alpha * log(x / least)

        @kernel(simd=True)
        def sf(x, logsf):
            return exp(logsf)

        @kernel(simd=True)
        def cdf(x, sf):
            return 1.0 - sf

        @kernel(simd=True)
        def score(x, alpha, least, log_normalizer):
            t = log(x / least)
            return -(alpha + 1.0) * t - log_normalizer, 1.0 / alpha - t, alpha / least


class Extreme(nbdist.ContinuousDistribution):
    """The generalised extreme value law, whose support moves with every parameter."""

    xi, loc, scale = Parameter(REAL), Parameter(REAL), Parameter(POSITIVE)
    support = nbdist.Domain.between("first", "last")

    class kernels:
        first = kernel(lambda xi, loc, scale: loc - scale / xi if xi > 0 else -math.inf)
        last = kernel(lambda xi, loc, scale: loc - scale / xi if xi < 0 else math.inf)
        log_normalizer = kernel(lambda scale: log(scale))

        @kernel
        def log_weight(x, xi, loc, scale):
            y = log1p(xi * (x - loc) / scale) / xi if xi else (x - loc) / scale
            return -(1 + xi) * y - exp(-y)

        @kernel
        def score(x, xi, loc, scale, log_weight, log_normalizer):
            z = (x - loc) / scale
            y, slope = log1p(xi * z) / xi if xi else z, 1 / (1 + xi * z)
            tail, bend = exp(-y) - 1 - xi, (z * slope - y) / xi if abs(xi) > 1e-7 else -z * z / 2
            d_loc = -tail * slope / scale
            return log_weight - log_normalizer, tail * bend - y, d_loc, z * d_loc - 1 / scale


class Binomial(nbdist.DiscreteDistribution):
    n = Parameter(COUNT)
    p = Parameter(nbdist.UNIT_INTERVAL)
    support = nbdist.Domain.between(0, "n")

    class kernels:
        @kernel
        def log_weight(k, n, p):
            ways = -math.lgamma(k + 1) - math.lgamma(n - k + 1)
            return ways + k * log(p) + (n - k) * log1p(-p)

        @kernel
        def log_normalizer(n):
            return -math.lgamma(n + 1)

        @kernel
        def cdf(k, n, p):
            term = total = (1 - p) ** n
            for j in range(int(k)):
                term *= (n - j) / (j + 1) * p / (1 - p)
                total += term
            return total

        @kernel
        def score(k, n, p, log_weight, log_normalizer):
            return log_weight - log_normalizer, k / p - (n - k) / (1 - p)


class Categorical(nbdist.DiscreteDistribution):
    p = Parameter(nbdist.SIMPLEX, "k")
    steps = nbdist.Table("k", 2)
    support = nbdist.Domain.between(0, "last")

    class kernels:
        @kernel
        def last(p):
            return len(p) - 1.0

        @kernel
        def steps(p, out):
            for k in range(len(p)):
                out[k, 0], out[k, 1] = log(p[k]), p[k] + (out[k - 1, 1] if k else 0.0)

        @kernel
        def log_weight(x, steps):
            return steps[int(x), 0]

        @kernel
        def log_normalizer(p):
            return 0.0

        @kernel
        def cdf(x, steps):
            return steps[int(x), 1]

        @kernel
        def draw(stream, steps):
            u, k = random.uniform(stream, 0), 0
            while k < len(steps) - 1 and steps[k, 1] < u:
                k += 1
            return k

        @kernel
        def score(x, p, d_p):
            d_p[int(x)] += 1 / p[int(x)]
            return log(p[int(x)])


class LKJCholesky(nbdist.ContinuousDistribution):
    d = nbdist.Dimension()
    eta = Parameter(POSITIVE, default=1.0)
    event_axes = "dd"
    support = nbdist.CORRELATION_CHOLESKY

    class kernels:
        @kernel(simd=True)
        def log_weight(L, d, eta):
            total = 0.0 * eta
            for k in range(1, d):
                total += (2.0 * eta + (d - k - 3)) * log(L[k, k])
            return total

        @kernel
        def log_normalizer(d, eta):
            total = 0.0
            for k in range(1, d):
                total += k / 2 * math.log(math.pi) + math.lgamma(eta + (d - 1 - k) / 2)
            return total - (d - 1) * math.lgamma(eta + (d - 1) / 2)


class Mixture(nbdist.ContinuousDistribution):
    proportions = Parameter(nbdist.SIMPLEX, "k")
    components = nbdist.Part("k")

    class kernels:
        @kernel(simd=True)
        def log_weight(x, proportions, components):
            total = components[0].logpdf(x) + log(proportions[0])
            for k in range(1, len(proportions)):
                term = components[k].logpdf(x) + log(proportions[k])
                total = select(term > total, term, total) + log1p(exp(-abs(term - total)))
            return total

        @kernel
        def log_normalizer(proportions):
            return 0.0

        @kernel
        def draw(stream, proportions, components, out):
            u, k = random.uniform(stream, 0), 0
            while k < len(proportions) - 1 and u > proportions[k]:
                u, k = u - proportions[k], k + 1
            return components[k].draw(stream, out)


class OwnNormal(nbdist.ContinuousDistribution):
    """The multivariate normal, from a covariance's methods and with no method of its own to fit."""

    centre = Parameter(REAL, "d")
    spread = nbdist.MatrixParameter("d")
    event_axes = "d"

    class kernels:
        @kernel(simd=True)
        def log_weight(x, centre, spread, rounding):
            return -0.5 * spread.distance(x, centre, rounding)

        @kernel(simd=True)
        def log_normalizer(spread):
            return spread.log_gaussian_integral()

        @kernel(simd=True, work=2)
        def score(x, centre, spread, log_normalizer, d_centre, d_spread, work):
            spread.add_elliptical_score(x, centre, 1.0, d_centre, d_spread, work)
            return -0.5 * spread.distance(x, centre, 0.0) - log_normalizer


L2 = np.array([[1.0, 0.0], [0.6, 0.8]])


def exponential(**kernels):
    """Return an exponential family with some kernels added or replaced."""
    kernels = {
        "log_weight": kernel(lambda x, a: -a * x),
        "log_normalizer": kernel(lambda a: -np.log(a)),
    } | kernels
    members = {"a": Parameter(POSITIVE), "kernels": type("kernels", (), kernels)}
    return type("Exponential", (nbdist.ContinuousDistribution,), members)
