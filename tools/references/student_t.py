"""Student's t, and the multivariate t's entropy."""

import itertools

import mpmath as mp
import numpy as np

from tools.references import Recorder, covariance, whiten
from tools.references.gaussian import log_ndtr, ndtri


def log_beta(df):
    with mp.extradps(int(mp.log10(1 + df)) + 5):
        return mp.loggamma(df / 2) + mp.log(mp.pi) / 2 - mp.loggamma((df + 1) / 2)


def logpdf(x, df, loc=0, scale=1):
    square = ((x - loc) / scale) ** 2
    if df == mp.inf:
        return -(square + mp.log(2 * mp.pi * scale**2)) / 2
    return -(df + 1) / 2 * mp.log1p(square / df) - log_beta(df) - mp.log(df * scale**2) / 2


def log_tail(t, df):
    """Return log P(T > t) for t >= 0: a series near the centre, a continued fraction beyond."""
    if df == mp.inf:
        return log_ndtr(-t)
    a, square = df / 2, t * t
    if square < min(df, 30):
        term = total = mp.mpf(1)
        for k in itertools.count():
            term *= (a + k + 0.5) / (k + 1.5) * square / (df + square)
            total += term
            if term < mp.eps * total:
                return mp.log(0.5 - t * mp.exp(logpdf(t, df)) * total)
    # Gauss's fraction for 2F1(1/2, 1; a + 1; -df / t**2), by Lentz's method.
    total, upper, lower = mp.mpf(1), mp.mpf(1), mp.mpf(0)
    for k in itertools.count(1):
        part = k * (df + k - 1) / (4 * (a + k - 1) * (a + k)) * df / square
        upper, lower = 1 + part / upper, 1 / (1 + part * lower)
        total *= upper * lower
        if abs(upper * lower - 1) < 100 * mp.eps:
            return logpdf(t, df) + mp.log((1 / t + t / df) / total)


def logcdf(x, df, loc=0, scale=1):
    tail = log_tail(abs(x - loc) / scale, df)
    return tail if x < loc else mp.log1p(-_exp(tail))


def logsf(x, df, loc=0, scale=1):
    return logcdf(loc, df, x, scale)


def _exp(y):
    return mp.exp(y) if y > -1e4 else mp.mpf(0)


def ppf(p, df, loc=0, scale=1):
    if p == 0.5 or df == mp.inf:
        return loc + scale * ndtri(p)
    # The log-tail is concave in s = asinh(t / sqrt(df)), so Newton's method converges.
    target, root = mp.log(min(p, 1 - p)), mp.sqrt(df)
    s = mp.sqrt(-2 * target / df)
    for _ in range(200):
        t = root * mp.sinh(s)
        tail = log_tail(t, df)
        step = (tail - target) * mp.exp(tail - logpdf(t, df)) / mp.hypot(root, t)
        s += step
        if abs(step) < 1e-15 * min(s, 1):
            return loc + mp.sign(p - 0.5) * scale * root * mp.sinh(s)
    raise ArithmeticError(f"no quantile at {p} for df = {df}")


def entropy(df, d, logdet):
    if df == mp.inf:
        return (d * mp.log(2 * mp.pi * mp.e) + logdet) / 2
    with mp.extradps(int(mp.log10(1 + df))):
        a, total = df / 2, (df + d) / 2
        normalizer = (d * mp.log(df * mp.pi) + logdet) / 2 + mp.loggamma(a) - mp.loggamma(total)
        return normalizer + total * (mp.digamma(total) - mp.digamma(a))


AT_POINTS = {
    "logpdf": logpdf,
    "logcdf": logcdf,
    "logsf": logsf,
    "cdf": lambda **inputs: _exp(logcdf(**inputs)),
    "sf": lambda **inputs: _exp(logsf(**inputs)),
}
QUANTILES = {"ppf": ppf, "isf": lambda p, df, loc=0, scale=1: ppf(p, df, loc, -scale)}
DFS = (1e-3, 0.1, 0.7, 1.0, 2.0, 4.5, 19.0, 60.0, 1e3, 1e6, 1e15, 1e200, np.inf)


def main():
    rng = np.random.default_rng(0)
    frames = itertools.cycle([(0.0, 1.0), (3.0, 1e-3), (0.0, 1.0), (-1e6, 7.0), (0.0, 1.0)])
    with Recorder("student_t") as out:
        for df in DFS:
            for z in (-1e300, -1e20, -140.0, -30.0, -2.0, -1e-9, 0.3, 5.0, 35.0, 1e150):
                loc, scale = next(frames)
                params, x = {"df": df, "loc": loc, "scale": scale}, loc + scale * z
                for get, oracle in AT_POINTS.items():
                    out.add("StudentT", get, oracle, params, {"x": x})
                if df <= 1e15 and z in (-1e300, -30.0, -1e-9, 0.3):
                    # Differences take steps in proportion to loc, which must show beside x.
                    with mp.workdps(80):
                        moved = params | {"loc": x / 8} if z == -1e300 else params
                        out.gradients("StudentT", logpdf, moved, x)
            for p in (1e-300, 1e-25, 1e-4, 0.2, 0.47, 0.499, 0.5 + 1e-12, 1 - 1e-12):
                for get, oracle in QUANTILES.items():
                    out.add("StudentT", get, oracle, {"df": df}, {"p": p})

            def univariate(df, scale):
                return entropy(df, 1, 2 * mp.log(scale))

            def multivariate(df, loc, scale):
                return entropy(df, len(loc), whiten(scale, loc)[1])

            out.add("StudentT", "entropy", univariate, {"df": df, "scale": 3.0})
            for d in (2, 7):
                params = {"df": df, "loc": np.zeros(d), "scale": covariance(rng, d, 100, 3)}
                out.add("MultivariateT", "entropy", multivariate, params)

        # Here the standardised point overflows, or the standard quantile.
        params = {"df": 0.5, "loc": -1e308, "scale": 1e-200}
        for get, oracle in AT_POINTS.items():
            out.add("StudentT", get, oracle, params, {"x": 1e308})
        out.add("StudentT", "ppf", ppf, {"df": 0.5, "scale": 1e-200}, {"p": 1e-200})


if __name__ == "__main__":
    main()
