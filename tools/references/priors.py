"""The gamma, inverse gamma, beta, log-normal, half-t, Dirichlet and LKJ, and their functions."""

import functools
import itertools

import mpmath as mp
import numpy as np

from tools.references import CDF, GRADIENT, Recorder, derivative, incomplete

SHAPES = 1e-4, 0.04, 1.0, 2.5, 30.0, 4e6, 1e15
PAIRS = (1e-4, 1e-3), (0.3, 40.0), (1.0, 3.5), (2.5, 4.0), (1e15, 0.02), (6.0, 3e6), (50.0, 80.0)
PAIRS += ((1e15, 3e14),)
LEVELS = 1e-300, 1e-9, 0.3


def log_beta(*shapes):
    return mp.fsum(map(mp.loggamma, shapes)) - mp.loggamma(mp.fsum(shapes))


def add_tails(out, on, log_tails, params, x):
    """Record the cdfs, from ``log_tails(x, **params)``, which gives both logarithms."""
    for (side, name), prefix in itertools.product(enumerate(["cdf", "sf"]), ["", "log"]):

        def oracle(side=side, prefix=prefix, **inputs):
            value = log_tails(**inputs)[side]
            return value if prefix else incomplete.exp(value)

        out.add(on, prefix + name, oracle, params, {"x": x}, CDF)


def add_moments(out, on, raw, params):
    """Record the moments, from ``raw(k, **params)``."""

    def moments(**inputs):
        with mp.workdps(120):
            a, b, c, d = (raw(k, **inputs) for k in range(1, 5))
            var = b - a * a
            third, fourth = c - 3 * a * b + 2 * a**3, d - 4 * a * c + 6 * a * a * b - 3 * a**4
            return a, var, third / var**1.5, fourth / var**2 - 3

    for k, name in enumerate(["mean", "var", "skewness", "excess_kurtosis"]):
        out.add(on, name, lambda k=k, **inputs: moments(**inputs)[k], params, rtol=CDF)


def add_family(out, on, params, points, logpdf, log_tails, quantile):
    for x in points:
        out.add(on, "logpdf", logpdf, params, {"x": x})
        add_tails(out, on, log_tails, params, x)
    for x in points[1:3]:
        out.gradients(on, logpdf, params, x)
    for (upper, name), p in itertools.product(enumerate(["ppf", "isf"]), LEVELS):
        out.add(on, name, functools.partial(quantile, upper=bool(upper)), params, {"p": p}, CDF)


def around(mean, sd, last=np.inf):
    points = [1e-300, mean + 0.4 * sd, mean - 3 * sd, mean + 30 * sd, mean / 3, 1e4 * (mean + 1)]
    return [x for x in [*points, 1 - 1e-15] if 0 < x < last]


gamma_quantile = functools.cache(
    lambda a, p, upper: incomplete.gamma_quantile(a, p, upper, mp.log(a))
)
beta_quantile = functools.cache(
    lambda a, b, p, upper: incomplete.beta_quantile(a, b, p, upper, mp.log(a / b))
)


def gammas(out):
    for a in SHAPES:
        params, points = {"shape": a, "scale": 3.0}, around(a, a**0.5)
        add_family(
            out,
            "Gamma",
            params,
            [3 * x for x in points],
            lambda x, shape, scale: (
                shape * mp.log(x / scale) - x / scale - mp.loggamma(shape) - mp.log(x)
            ),
            lambda x, shape, scale: incomplete.gamma_tails(shape, x / scale),
            lambda p, upper, shape, scale: scale * gamma_quantile(shape, p, upper),
        )
        add_family(
            out,
            "InverseGamma",
            params,
            [3 / x for x in points],
            lambda x, shape, scale: (
                shape * mp.log(scale / x) - scale / x - mp.loggamma(shape) - mp.log(x)
            ),
            lambda x, shape, scale: incomplete.gamma_tails(shape, scale / x)[::-1],
            lambda p, upper, shape, scale: scale / gamma_quantile(shape, p, not upper),
        )
        add_moments(out, "Gamma", lambda k, shape, scale: mp.rf(shape, k) * scale**k, params)
        if a > 4:
            add_moments(
                out, "InverseGamma", lambda k, shape, scale: mp.rf(shape, -k) * scale**k, params
            )
        for on, sign in ("Gamma", 1), ("InverseGamma", -1):

            def entropy(shape, scale, sign=sign):
                return (
                    shape + mp.log(scale) + mp.loggamma(shape) + (sign - shape) * mp.psi(0, shape)
                )

            out.add(on, "entropy", entropy, params, rtol=CDF)


def dirichlet_entropy(alpha):
    total = mp.fsum(alpha)
    return log_beta(*alpha) - mp.fsum((a - 1) * (mp.psi(0, a) - mp.psi(0, total)) for a in alpha)


def proportions(out):
    for a, b in PAIRS:
        params, mean = {"a": a, "b": b}, a / (a + b)
        add_family(
            out,
            "Beta",
            params,
            around(min(mean, 1 - 2e-15), (mean * b / (a + b) / (a + b + 1)) ** 0.5, 1),
            lambda x, a, b: (a - 1) * mp.log(x) + (b - 1) * mp.log1p(-x) - log_beta(a, b),
            lambda x, a, b: incomplete.beta_tails(a, b, incomplete.logit(x)),
            lambda p, upper, a, b: beta_quantile(a, b, p, upper),
        )
        add_moments(out, "Beta", lambda k, a, b: mp.rf(a, k) / mp.rf(a + b, k), params)
        out.add("Beta", "entropy", lambda a, b: dirichlet_entropy([a, b]), params, rtol=CDF)
        out.add("special", "betaln", lambda a, b: log_beta(a, b), {}, params)

    def logpdf(x, alpha):
        return mp.fsum((a - 1) * mp.log(v) for a, v in zip(alpha, x, strict=True)) - log_beta(
            *alpha
        )

    for size in SHAPES:
        params = {"alpha": size * np.array([1.0, 2.0, 5.0])}
        for x in [0.125 + 2.0**-27, 0.25, 0.625 - 2.0**-27], [1e-300, 0.75, 0.25]:
            out.add("Dirichlet", "logpdf", logpdf, params, {"x": x})
            out.gradients("Dirichlet", logpdf, params, x)
        out.add("Dirichlet", "entropy", dirichlet_entropy, params, rtol=CDF)


def half_t(out):
    def logpdf(x, df, scale):
        constant = mp.log(2 / scale / mp.sqrt(df)) - log_beta(df / 2, 0.5)
        return constant - (df + 1) / 2 * mp.log1p((x / scale) ** 2 / df)

    def quantile(p, upper, df, scale):
        logit = incomplete.beta_logit(mp.mpf(0.5), df / 2, p, upper, -mp.log(df))
        return scale * mp.sqrt(df) * mp.exp(logit / 2)

    def raw(k, df, scale):
        return (scale * mp.sqrt(df)) ** k * mp.exp(
            log_beta((df - k) / 2, mp.mpf(k + 1) / 2) - log_beta(df / 2, 0.5)
        )

    for df in 1e-4, 1.0, 7.5, 1e15:
        params = {"df": df, "scale": 3.0}
        add_family(
            out,
            "HalfStudentT",
            params,
            [1e-300, 0.5, 4.0, 1e-7, 100.0, 1e100],
            logpdf,
            lambda x, df, scale: incomplete.beta_tails(
                mp.mpf(0.5), df / 2, mp.log((x / scale) ** 2 / df)
            ),
            quantile,
        )
        if df > 4:
            add_moments(out, "HalfStudentT", raw, params)


def log_normal(out):
    def log_tails(x, mu, sigma):
        z = (mp.log(x) - mu) / sigma
        least = mp.ncdf(-abs(z))
        return (mp.log(least), mp.log1p(-least))[:: -1 if z > 0 else 1]

    def quantile(p, upper, mu, sigma):
        z = mp.findroot(lambda z: mp.log(mp.ncdf(z) / p), -mp.sqrt(-2 * mp.log(p)))
        return mp.exp(mu + sigma * (-z if upper else z))

    for mu, sigma in (0.0, 1e-7), (2.0, 0.5), (-30.0, 9.0):
        params = {"mu": mu, "sigma": sigma}
        add_family(
            out,
            "LogNormal",
            params,
            [1e-300, *np.exp(mu + sigma * np.array([0.3, -4, 45]))],
            lambda x, mu, sigma: (
                -(((mp.log(x) - mu) / sigma) ** 2) / 2 - mp.log(x * sigma * mp.sqrt(2 * mp.pi))
            ),
            log_tails,
            quantile,
        )
        add_moments(
            out, "LogNormal", lambda k, mu, sigma: mp.exp(k * mu + (k * sigma) ** 2 / 2), params
        )


def lkj(out):
    def rows(d, eta):
        return [(k, eta + mp.mpf(d - 1 - k) / 2, mp.mpf(k) / 2) for k in range(1, d)]

    def log_z(d, eta):
        return mp.fsum(
            h * mp.log(mp.pi) + mp.loggamma(c) - mp.loggamma(c + h) for _, c, h in rows(d, eta)
        )

    def logpdf(x, eta):
        terms = [(2 * c - 2) * mp.log(x[k, k] / mp.norm(x[k, :])) for k, c, _ in rows(4, eta)]
        return mp.fsum(terms) - log_z(4, eta)

    def entropy(eta):
        return log_z(4, eta) + mp.fsum(
            (c - 1) * (mp.psi(0, c + h) - mp.psi(0, c)) for _, c, h in rows(4, eta)
        )

    for eta in SHAPES:
        x = np.tri(4, k=-1) * np.sin(np.arange(16).reshape(4, 4)) / (eta + 1) ** 0.5 + np.eye(4)
        params, args = {"eta": eta}, {"x": x / np.linalg.norm(x, axis=1, keepdims=True)}
        out.add("LKJCholesky", "logpdf", logpdf, params, args)
        out.add(
            "LKJCholesky",
            "loglik_and_grad",
            derivative(logpdf, "eta"),
            params,
            args,
            GRADIENT,
            field="eta",
        )
        out.add("LKJCholesky", "entropy", entropy, params, rtol=CDF)
        for row in out.rows[-3:]:
            row["params"]["d"] = 4


if __name__ == "__main__":
    with Recorder("priors") as recorder:
        for part in gammas, proportions, half_t, log_normal, lkj:
            part(recorder)
