"""Workloads on large arrays: a million points, or 8e6 / d rows if that is fewer."""

import importlib

import numpy as np
from scipy import special, stats

import nbdist

from .workload import Topic, Work, add, add_overhead, ready, with_jax, with_torch

N = 10**6


def gaussian(d, dtype=np.float64):
    rng = np.random.default_rng(d)
    A, rows = rng.normal(size=(d, d)), min(N, 8 * N // d)
    arrays = rng.normal(size=d), A @ A.T / d + np.eye(d), rng.normal(size=(rows, d))
    return [array.astype(dtype) for array in arrays]


def normal(d, dtype=np.float64):
    mean, cov, X = gaussian(d, dtype)

    def in_torch(torch):
        return torch.distributions.MultivariateNormal(*map(torch.tensor, (mean, cov))).log_prob

    contenders = {
        "nbdist": ready(nbdist.MultivariateNormal(mean, cov).logpdf, X),
        "SciPy": ready(stats.multivariate_normal(mean, cov).logpdf, X),
        "JAX": with_jax(lambda jax: jax.scipy.stats.multivariate_normal.logpdf, X, mean, cov),
        "PyTorch": with_torch(in_torch, X),
    }
    return Work(contenders, len(X))


def beside_tuned_jax(d):
    mean, cov, X = gaussian(d)
    W = np.linalg.inv(np.linalg.cholesky(cov))
    tuned = with_jax(lambda jax: lambda X, mu, W: (((X - mu) @ W.T) ** 2).sum(1), X, mean, W)
    ours = ready(nbdist.MultivariateNormal(mean, cov).logpdf, X)
    return Work({"nbdist": ours, "JAX": tuned}, len(X))


def student(d):
    loc, scale, X = gaussian(d)
    contenders = {
        "nbdist": ready(nbdist.MultivariateT(4.0, loc, scale).logpdf, X),
        "SciPy": ready(stats.multivariate_t(loc, scale, 4.0).logpdf, X),
    }
    return Work(contenders, len(X))


def covariance_per_row():
    cov = nbdist.Wishart(12.0, np.eye(4)).rvs(N // 10, rng=0)
    mean, X = np.zeros(4), gaussian(4)[2][: len(cov)]

    def in_torch(torch):
        return lambda X, mean, cov: torch.distributions.MultivariateNormal(mean, cov).log_prob(X)

    contenders = {
        "nbdist": ready(lambda: nbdist.MultivariateNormal(mean, cov).logpdf(X)),
        "JAX": with_jax(lambda jax: jax.scipy.stats.multivariate_normal.logpdf, X, mean, cov),
        "PyTorch": with_torch(in_torch, X, mean, cov),
    }
    return Work(contenders, len(X))


def normal_cdf(name):
    rng = np.random.default_rng(0)
    x = rng.random(N) if name == "ndtri" else 3 * rng.normal(size=N)
    contenders = {
        "nbdist": ready(getattr(nbdist.special, name), x),
        "SciPy": ready(getattr(special, name), x),
        "JAX": with_jax(lambda jax: getattr(jax.scipy.special, name), x),
        "PyTorch": with_torch(lambda torch: getattr(torch.special, name), x),
    }
    return Work(contenders, N)


def with_numba_stats(family, method, *args):
    def prepare():
        function = getattr(importlib.import_module(f"numba_stats.{family}"), method)
        return lambda: function(*args)

    return prepare


def univariate(name):
    ours, family, args = {
        "Normal": (nbdist.Normal(1.0, 2.0), "norm", (1.0, 2.0)),
        "StudentT": (nbdist.StudentT(4.0, 1.0, 2.0), "t", (4.0, 1.0, 2.0)),
        "TruncatedNormal": (
            nbdist.TruncatedNormal(lower=-1.0, upper=2.0),
            "truncnorm",
            (-1.0, 2.0, 0.0, 1.0),
        ),
    }[name]
    x = ours.rvs(N, rng=0)
    contenders = {
        "nbdist": ready(ours.logpdf, x),
        "SciPy": ready(getattr(stats, family)(*args).logpdf, x),
        "JAX": with_jax(lambda jax: getattr(jax.scipy.stats, family).logpdf, x, *args),
        "numba-stats": with_numba_stats(family, "logpdf", x, *args),
    }
    return Work(contenders, N)


def skew_normal(method):
    dist = nbdist.SkewNormal(3.0)
    x = np.random.default_rng(0).random(N // 10) if method == "ppf" else dist.rvs(N, rng=0)
    contenders = {
        "nbdist": ready(getattr(dist, method), x),
        "SciPy": ready(getattr(stats.skewnorm(3.0), method), x),
    }
    if method == "logpdf":

        def in_jax(jax):
            norm = jax.scipy.stats.norm
            return lambda x, alpha: np.log(2) + norm.logpdf(x) + norm.logcdf(alpha * x)

        contenders["JAX"] = with_jax(in_jax, x, 3.0)
    return Work(contenders, len(x))


def truncated_draws():
    lower = 3 * np.random.default_rng(0).normal(size=N)

    def in_jax(jax):
        return lambda seed, lower: jax.random.truncated_normal(jax.random.key(seed), lower, np.inf)

    contenders = {
        "nbdist": ready(lambda: nbdist.TruncatedNormal(lower=lower).rvs()),
        "SciPy": ready(stats.truncnorm.rvs, lower, np.inf),
        "JAX": with_jax(in_jax, 0, lower),
    }
    return Work(contenders, N)


def matrices(name):
    row, column, loc = gaussian(4)[1], gaussian(3)[1], np.ones((4, 3))
    if name == "MatrixT":
        ours, theirs = nbdist.MatrixT(5.0, loc, row, column), stats.matrix_t(loc, row, column, 5.0)
    else:
        ours, theirs = nbdist.MatrixNormal(loc, row, column), stats.matrix_normal(loc, row, column)
    X = ours.rvs(8 * N // 12, rng=0)
    contenders = {"nbdist": ready(ours.logpdf, X), "SciPy": ready(theirs.logpdf, X)}
    return Work(contenders, len(X))


def skewed(name, d):
    loc, scale, X = gaussian(d)
    plain, column = nbdist.MultivariateNormal(loc, scale), X[:, 0].copy()
    tau = {} if name == "MultivariateSkewNormal" else {"tau": -0.5}
    contenders = {
        "nbdist": ready(getattr(nbdist, name)(np.ones(d), loc, scale, **tau).logpdf, X),
        "plain": ready(lambda: (plain.logpdf(X), nbdist.special.log_ndtr(column))),
    }
    return Work(contenders, len(X))


def less_simple(case, d):
    mean, cov, X = gaussian(d)
    dist = plain = nbdist.MultivariateNormal(mean, cov)
    x = X
    if case == "Fortran order":
        x = np.asfortranarray(X)
    elif case == "one mean per row":
        dist = nbdist.MultivariateNormal(X[::-1], cov)
    elif case == "a batch of 8":
        dist = nbdist.MultivariateNormal(X[:8], cov * np.arange(1, 9)[:, None, None])
        x = X[: len(X) // 8, None]
    else:
        half = np.linalg.cholesky(cov)[:, : d // 2]
        dist = nbdist.MultivariateNormal(mean, half @ half.T)
        x = dist.rvs(len(X), rng=0)
    return Work({"nbdist": ready(dist.logpdf, x), "plain": ready(plain.logpdf, X)}, len(X))


for d in 2, 7, 8, 32, 45, 128, 512:
    add(Topic.ARRAYS, f"MultivariateNormal.logpdf, d = {d}", normal, d)
add(Topic.ARRAYS, "MultivariateNormal.logpdf, d = 32, float32", normal, 32, np.float32)
for d in 8, 32, 128:
    add(Topic.ARRAYS, f"MultivariateNormal.logpdf beside tuned JAX, d = {d}", beside_tuned_jax, d)
add(Topic.ARRAYS, "MultivariateNormal: one 4 x 4 covariance per row", covariance_per_row)
add(Topic.ARRAYS, "MultivariateT.logpdf, d = 8", student, 8)
for name in "ndtr", "log_ndtr", "ndtri":
    add(Topic.ARRAYS, f"special.{name}", normal_cdf, name)
for name in "Normal", "StudentT", "TruncatedNormal":
    add(Topic.ARRAYS, f"{name}.logpdf", univariate, name)
for name in "logpdf", "cdf", "ppf":
    add(Topic.ARRAYS, f"SkewNormal.{name}", skew_normal, name)
add(Topic.DRAWS, "TruncatedNormal.rvs, one bound per draw", truncated_draws)
for name in "MatrixNormal", "MatrixT":
    add(Topic.ARRAYS, f"{name}.logpdf, 4 x 3", matrices, name)
for d in 8, 32:
    for name in "MultivariateSkewNormal", "MultivariateExtendedSkewNormal", "MESN":
        add_overhead(f"{name}.logpdf, d = {d}", "the normal's, plus log_ndtr", skewed, name, d)
    for case, baseline in {
        "Fortran order": "C order",
        "one mean per row": "one mean",
        "a batch of 8": "no batch",
        "half rank": "full rank",
    }.items():
        add_overhead(f"MultivariateNormal.logpdf, d = {d}, {case}", baseline, less_simple, case, d)
