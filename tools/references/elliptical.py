"""The normal, the multivariate normal and t, and the multivariate gamma function."""

import itertools

import mpmath as mp
import numpy as np

from tools.references import Recorder, covariance, whiten
from tools.references.gaussian import log_ndtr, ndtri

NORMAL = {
    "logpdf": lambda x, loc, scale: -(((x - loc) / scale) ** 2 + mp.log(2 * mp.pi * scale**2)) / 2,
    "cdf": lambda x, loc, scale: mp.ncdf((x - loc) / scale),
    "sf": lambda x, loc, scale: mp.ncdf((loc - x) / scale),
    "logcdf": lambda x, loc, scale: log_ndtr((x - loc) / scale),
    "logsf": lambda x, loc, scale: log_ndtr((loc - x) / scale),
}


def normal_logpdf(x, mean, cov):
    z, logdet = whiten(cov, x - mean)
    return -(mp.norm(z) ** 2 + logdet + len(x) * mp.log(2 * mp.pi)) / 2


def t_logpdf(x, df, loc, scale):
    if df == mp.inf:
        return normal_logpdf(x, loc, scale)
    (z, logdet), d = whiten(scale, x - loc), len(x)
    constant = mp.loggamma((df + d) / 2) - mp.loggamma(df / 2) - d * mp.log(df * mp.pi) / 2
    return constant - logdet / 2 - (df + d) / 2 * mp.log1p(mp.norm(z) ** 2 / df)


def multigammaln(a, d):
    terms = [mp.loggamma(a - mp.mpf(j) / 2) for j in range(int(mp.nint(d)))]
    return len(terms) * (len(terms) - 1) * mp.log(mp.pi) / 4 + mp.fsum(terms)


def multidigamma(a, d):
    return mp.fsum(mp.digamma(a - mp.mpf(j) / 2) for j in range(int(mp.nint(d))))


def main():
    rng = np.random.default_rng(0)
    with Recorder("elliptical") as out:
        for loc, scale in [(0.0, 1.0), (3.0, 1e-3), (-1e6, 7.0)]:
            params = {"loc": loc, "scale": scale}
            for z in (-140.0, -30.0, -2.0, 0.3, 8.0, 35.0):
                for get, oracle in NORMAL.items():
                    out.add("Normal", get, oracle, params, {"x": loc + scale * z})
                out.gradients("Normal", NORMAL["logpdf"], params, loc + scale * z)
            for p in (1e-300, 1e-9, 0.3, 1 - 1e-12):
                out.add(
                    "Normal", "ppf", lambda p, loc, scale: loc + scale * ndtri(p), params, {"p": p}
                )
                out.add(
                    "Normal", "isf", lambda p, loc, scale: loc - scale * ndtri(p), params, {"p": p}
                )

        dfs = itertools.cycle([0.1, 1.0, 2.5, 19.0, 21.0, 1e3, 1e8, 1e15, 1e200, np.inf, 7.0])
        for d, condition, units in itertools.product((1, 2, 5, 9), (10, 1e8), (0, 6)):
            matrix = covariance(rng, d, condition, units)
            root = np.linalg.cholesky(matrix)
            loc = root @ rng.normal(size=d) * 5
            for reach in (0.1, 1.0, 100.0, 1e170):
                x, df = loc + reach * root @ rng.normal(size=d), next(dfs)
                normal, t = {"mean": loc, "cov": matrix}, {"df": df, "loc": loc, "scale": matrix}
                with mp.workdps(260 if df == 1e200 else 50):
                    out.add("MultivariateT", "logpdf", t_logpdf, t, {"x": x})
                if reach < 1e3:
                    out.add("MultivariateNormal", "logpdf", normal_logpdf, normal, {"x": x})
                if d <= 2 and reach < 1e3:
                    out.gradients("MultivariateNormal", normal_logpdf, normal, x)
                if d <= 2 and df <= 1e15:
                    with mp.workdps(250 if reach > 1e3 else 50):
                        out.gradients("MultivariateT", t_logpdf, t, x)

        for d, above in itertools.product((1, 2, 5, 30), (1e-9, 0.3, 1.0, 4.0, 11.0, 1e4, 1e15)):
            args = {"a": (d - 1) / 2 + above, "d": d}
            out.add("special", "multigammaln", multigammaln, {}, args)
            out.add("special", "multidigamma", multidigamma, {}, args)


if __name__ == "__main__":
    main()
