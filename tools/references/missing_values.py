"""The normal and the t on rows with missing entries, and their p-values."""

import itertools

import mpmath as mp
import numpy as np

from tools.references import CDF, Recorder, covariance, whiten
from tools.references.elliptical import t_logpdf


def _seen(x):
    return [j for j in range(len(x)) if not mp.isnan(x[j])]


def _block(matrix, rows, columns=(0,)):
    return mp.matrix([[matrix[i, j] for j in columns] for i in rows])


def _observed(x, loc, scale):
    o = _seen(x)
    return _block(x, o), _block(loc, o), _block(scale, o, o)


def marginal_logpdf(x, df, loc, scale):
    x, loc, scale = _observed(x, loc, scale)
    return t_logpdf(x, df, loc, scale)


def impute(x, df, loc, scale):
    (seen, centre, block), whole = _observed(x, loc, scale), range(len(x))
    return loc + _block(scale, whole, _seen(x)) * (block**-1 * (seen - centre))


def residuals(x, df, loc, scale):
    (seen, centre, block), found = _observed(x, loc, scale), x.copy()
    precision = block**-1
    for a, j in enumerate(_seen(x)):
        found[j] = (precision * (seen - centre))[a] / mp.sqrt(precision[a, a])
    return found


def _tails(x, df, loc, scale):
    x, loc, scale = _observed(x, loc, scale)
    q, half = mp.norm(whiten(scale, x - loc)[0]) ** 2, mp.mpf(len(x)) / 2
    if df == mp.inf:
        return mp.gammainc(half, q / 2, regularized=True)
    if q < len(x):
        return 1 - mp.betainc(half, df / 2, 0, q / (df + q), regularized=True)
    return mp.betainc(df / 2, half, 0, df / (df + q), regularized=True)


ORACLES = {
    "marginal_logpdf": marginal_logpdf,
    "impute": impute,
    "residuals": residuals,
    "pvalue": _tails,
    "logpvalue": lambda **inputs: mp.log(_tails(**inputs)),
}


def main():
    rng, dfs = np.random.default_rng(0), itertools.cycle([0.3, 2.5, 40.0, 1e3, np.inf])
    with Recorder("missing_values") as out, mp.workdps(90):
        for d, condition, units in itertools.product((2, 3, 6), (10, 1e8), (0, 6)):
            matrix = covariance(rng, d, condition, units)
            root = np.linalg.cholesky(matrix)
            loc = root @ rng.normal(size=d) * 5
            for reach, gone in itertools.product((1e-3, 1.0, 12.0, 1e170), (0, d // 2)):
                x, df = loc + reach * root @ rng.normal(size=d), next(dfs)
                x[rng.permutation(d)[:gone]] = np.nan
                for get, oracle in ORACLES.items():
                    rtol, t = (
                        CDF if "pvalue" in get else 1e-12,
                        {"df": df, "loc": loc, "scale": matrix},
                    )
                    if "value" in get or "logpdf" in get:
                        out.add("MultivariateT", get, oracle, t, {"x": x}, rtol)
                    if reach < 1e3:

                        def normal(x, mean, cov, oracle=oracle):
                            return oracle(x=x, df=mp.inf, loc=mean, scale=cov)

                        law = {"mean": loc, "cov": matrix}
                        out.add("MultivariateNormal", get, normal, law, {"x": x}, rtol)


if __name__ == "__main__":
    main()
