"""The Wishart and the inverse Wishart."""

import itertools

import mpmath as mp
import numpy as np

from tools.references import SYMMETRIC, Recorder, covariance, whiten
from tools.references.elliptical import multigammaln

MATRICES = SYMMETRIC | {"x"}


def _trace_and_logdets(top, bottom):
    """Return ``tr(bottom^-1 top)``, and the log-determinants of both."""
    root = mp.cholesky(top, tol=0)
    z, logdet = whiten(bottom, root)
    diagonal = [root[i, i] for i in range(root.rows)]
    return mp.mnorm(z, "f") ** 2, 2 * mp.log(mp.fprod(diagonal)), logdet


def _constant(df, d):
    return df * d / 2 * mp.log(2) + multigammaln(df / 2, d)


def wishart(x, df, scale):
    (trace, of_x, of_scale), d = _trace_and_logdets(x, scale), x.rows
    return ((df - d - 1) * of_x - trace - df * of_scale) / 2 - _constant(df, d)


def inverse_wishart(x, df, scale):
    (trace, of_scale, of_x), d = _trace_and_logdets(scale, x), x.rows
    return (df * of_scale - (df + d + 1) * of_x - trace) / 2 - _constant(df, d)


def _entrywise(function, scale):
    indices = range(scale.rows)
    return mp.matrix(
        [[function(scale[i, j] ** 2, scale[i, i] * scale[j, j]) for j in indices] for i in indices]
    )


def wishart_var(df, scale):
    return _entrywise(lambda square, product: df * (square + product), scale)


def inverse_wishart_var(df, scale):
    n = df - scale.rows
    below = n * (n - 1) ** 2 * (n - 3)
    return _entrywise(lambda square, product: ((n + 1) * square + (n - 1) * product) / below, scale)


LOGPDF = {"Wishart": wishart, "InverseWishart": inverse_wishart}


def typical(rng, on, df, scale):
    """Return a draw, but from chi-squares of at least 3 degrees, so that floats can hold it."""
    d = len(scale)
    A = np.tril(rng.normal(size=(d, d)), -1)
    A += np.diag(np.sqrt(rng.chisquare(np.maximum(df - np.arange(d), 3))))
    root = np.linalg.cholesky(scale) @ (A if on == "Wishart" else np.linalg.inv(A).T)
    x = root @ root.T
    return (x + x.T) / 2


def main():
    rng = np.random.default_rng(0)
    spares = itertools.cycle([1e-9, 0.1, 1.0, 4.5, 17.0, 23.0, 300.0, 1e5, 1e8, 1e12, 1e15])
    shapes = itertools.product((1, 2, 3, 6), (10, 1e8), (0, 6), (1, 1, 1, 1e-3, 50))
    with Recorder("wishart") as out:
        for (d, condition, units, stretch), on in itertools.product(shapes, LOGPDF):
            params = {"df": d - 1 + next(spares), "scale": covariance(rng, d, condition, units)}
            x = stretch * typical(rng, on, **params)
            out.add(on, "logpdf", LOGPDF[on], params, {"x": x}, symmetric=MATRICES)
            if d <= 2 or (d == 3 and stretch == 1):
                out.gradients(on, LOGPDF[on], params, x, MATRICES)

        # The ratio of the point to the scale underflows.
        scale, x = covariance(rng, 3), covariance(rng, 3)
        for on, size in (("Wishart", 1e250), ("InverseWishart", 1e-250)):
            params = {"df": 5.5, "scale": scale * size}
            out.add(on, "logpdf", LOGPDF[on], params, {"x": x / size}, symmetric=MATRICES)
            out.gradients(on, LOGPDF[on], params, x / size, MATRICES)

        for df in (6 + 1e-9, 9.5, 1e15):
            params = {"df": df, "scale": covariance(rng, 3, 100, 6)}
            out.add("Wishart", "mean", lambda df, scale: df * scale, params)
            out.add("Wishart", "var", wishart_var, params)
            out.add("InverseWishart", "mean", lambda df, scale: scale / (df - 4), params)
            out.add("InverseWishart", "var", inverse_wishart_var, params)


if __name__ == "__main__":
    main()
