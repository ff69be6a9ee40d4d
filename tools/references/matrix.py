"""The matrix normal and the matrix t.

The oracles work in the data's own coordinates, with enough digits that nothing cancels.
"""

import functools
import itertools

import mpmath as mp
import numpy as np

from tools.references import CDF, GRADIENT, Recorder, covariance, whiten

SHAPES = [(1, 1), (2, 2), (3, 2), (2, 3), (4, 3), (1, 3), (3, 1), (2, 5)]
KINDS = ["draw", "full", "entry", "entries", "row", "column", "rank one"]


def solve(matrix, b):
    """Return ``matrix^-1 b`` and the log-determinant, for a positive definite matrix."""
    whitener, logdet = whiten(matrix, mp.eye(matrix.rows))
    return whitener.T * (whitener * b), logdet


def normal_entropy(mean, rowcov, colcov):
    n, p = mean.rows, mean.cols
    logdets = p * whiten(rowcov, mean)[1] + n * whiten(colcov, mean.T)[1]
    return (n * p * mp.log(2 * mp.pi * mp.e) + logdets) / 2


def normal_logpdf(x, mean, rowcov, colcov):
    W = whiten(colcov, whiten(rowcov, x - mean)[0].T)[0]
    return (W.rows * W.cols - mp.mnorm(W, "f") ** 2) / 2 - normal_entropy(mean, rowcov, colcov)


def normal_gradient(name, x, mean, rowcov, colcov):
    if name == "colcov":
        return normal_gradient("rowcov", x.T, mean.T, colcov, rowcov)
    G = solve(colcov, solve(rowcov, x - mean)[0].T)[0].T
    if name == "rowcov":
        return (G * colcov * G.T - x.cols * solve(rowcov, mp.eye(x.rows))[0]) / 2
    return G if name == "mean" else -G


def _widened(x, loc, rowscale, colscale):
    """Return ``(S + R O^-1 R')^-1``, the log of ``det(I + W'W)``, and ``R O^-1``."""
    solved = solve(colscale, (x - loc).T)[0].T
    inverse, logdet = solve(rowscale + solved * (x - loc).T, mp.eye(x.rows))
    return inverse, logdet - whiten(rowscale, x)[1], solved


def _gamma_sum(function, df, n, p):
    return mp.fsum(function((df + n + j) / 2) - function((df + j) / 2) for j in range(p))


def t_logpdf(x, df, loc, rowscale, colscale):
    n, p = x.rows, x.cols
    logdets = p * whiten(rowscale, x)[1] + n * whiten(colscale, x.T)[1]
    constant = _gamma_sum(mp.loggamma, df, n, p) - (n * p * mp.log(mp.pi) + logdets) / 2
    return constant - (df + n + p - 1) / 2 * _widened(x, loc, rowscale, colscale)[1]


def t_gradient(name, x, df, loc, rowscale, colscale):
    if name == "colscale":
        return t_gradient("rowscale", x.T, df, loc.T, colscale, rowscale)
    n, p = x.rows, x.cols
    inverse, logdet, solved = _widened(x, loc, rowscale, colscale)
    if name == "df":
        return (_gamma_sum(mp.digamma, df, n, p) - logdet) / 2
    if name == "rowscale":
        return ((df + n - 1) * solve(rowscale, mp.eye(n))[0] - (df + n + p - 1) * inverse) / 2
    return (df + n + p - 1) * inverse * solved * (1 if name == "loc" else -1)


def t_variance(df, loc, rowscale, colscale):
    entries = [[rowscale[i, i] * colscale[j, j] for j in range(loc.cols)] for i in range(loc.rows)]
    return mp.matrix(entries) / (df - 2)


def point(rng, kind, reach, df, loc, rowscale, colscale):
    """Return a typical point with one part of it, which `kind` names, moved `reach` out."""
    n, p = loc.shape
    left, right = np.linalg.cholesky(rowscale), np.linalg.cholesky(colscale)
    typical = left @ rng.normal(size=(n, p)) @ right.T / np.sqrt(max(df, 1))
    units = np.sqrt(np.outer(np.diag(rowscale), np.diag(colscale)))
    rows, columns, part = rng.permutation(n), rng.permutation(p), np.zeros((n, p))
    if kind == "full":
        part = left @ rng.normal(size=(n, p)) @ right.T / units
    elif kind == "entry":
        part[rows[0], columns[0]] = rng.normal()
    elif kind == "entries":
        part[rows[-1], columns[-1]] = reach**-0.5
        part[rows[0], columns[0]] = rng.normal()
    elif kind == "row":
        part[rows[0]] = rng.normal(size=p)
    elif kind == "column":
        part[:, columns[0]] = rng.normal(size=n)
    elif kind == "rank one":
        part = np.outer(rng.normal(size=n), rng.normal(size=p))
    return loc + typical + reach * part * units


def parameters(rng, shape, condition, units, df=1.0):
    """Return a location a few standard deviations from 0, and two scale matrices."""
    row, column = (covariance(rng, d, condition, units) for d in shape)
    loc = np.linalg.cholesky(row) @ rng.normal(size=shape) @ np.linalg.cholesky(column).T
    return 3 * loc / np.sqrt(max(df, 1)), row, column


def digits(reach):
    """Return enough digits to hold ``I + W'W`` without losing its smallest entries."""
    return 80 + 2 * int(abs(np.log10(reach)))


def add_gradients(out, on, oracle, params, x):
    shared = {"params": params, "args": {"x": x}, "rtol": GRADIENT}
    out.add(on, "grad_logpdf", functools.partial(oracle, "x"), **shared)
    for name in params:
        out.add(on, "loglik_and_grad", functools.partial(oracle, name), field=name, **shared)


def main():
    rng = np.random.default_rng(0)
    with Recorder("matrix") as out:
        for shape, (condition, units) in itertools.product(SHAPES, [(10, 0), (10, 6), (1e8, 3)]):
            values = parameters(rng, shape, condition, units)
            params = dict(zip(("mean", "rowcov", "colcov"), values, strict=True))
            x = point(rng, "full", rng.choice([0.0, 40.0]), 1.0, *values)
            out.add("MatrixNormal", "logpdf", normal_logpdf, params, {"x": x})
            out.add("MatrixNormal", "entropy", normal_entropy, params, rtol=CDF)
            if shape in SHAPES[2:4]:
                add_gradients(out, "MatrixNormal", normal_gradient, params, x)

        dfs = itertools.cycle([0.1, 1.0, 2.5, 19.0, 21.0, 1e3, 1e8, 1e15, 1e12, 0.4, 7.0])
        scales = itertools.cycle([(10, 0), (10, 6), (1e8, 0), (1e3, 3), (1e8, 6)])
        reaches = itertools.cycle([1e-3, 30.0, 700.0, 3e3, 1e8, 1e17, 1e60, 1e200, 1e280])
        for count, (_, shape, kind) in enumerate(itertools.product(range(2), SHAPES, KINDS)):
            df, reach = next(dfs), next(reaches)
            values = df, *parameters(rng, shape, *next(scales), df)
            params = dict(zip(("df", "loc", "rowscale", "colscale"), values, strict=True))
            x = point(rng, kind, reach, *values)
            with mp.workdps(digits(reach)):
                out.add("MatrixT", "logpdf", t_logpdf, params, {"x": x})
                if count < len(SHAPES) * len(KINDS):
                    add_gradients(out, "MatrixT", t_gradient, params, x)
            if kind == "draw" and df > 2:
                out.add("MatrixT", "var", t_variance, params)


if __name__ == "__main__":
    main()
