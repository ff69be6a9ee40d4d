"""Workloads of samplers and fits: one point at a time, gradients, and whole programs."""

import subprocess
import sys

import numba
import numpy as np
from scipy import stats

import nbdist

from .scoring import gaussian
from .workload import Topic, Work, add, ready, with_jax

REPEATS = 1000


def repeated(call):
    def run():
        for _ in range(REPEATS):
            call()

    return lambda: run


def equivalents(name):
    """Return our class, SciPy's family, a point, and the parameters for each."""
    if name == "MultivariateNormal":
        mean, cov, X = gaussian(4)
        return nbdist.MultivariateNormal, stats.multivariate_normal, X[0], (mean, cov), (mean, cov)
    if name == "SkewNormal":
        return nbdist.SkewNormal, stats.skewnorm, 0.3, (3.0, 1.0, 2.0), (3.0, 1.0, 2.0)

    def truncated(loc, scale, lower):
        return nbdist.TruncatedNormal(loc, scale, lower=lower)

    return truncated, stats.truncnorm, 0.3, (1.0, 2.0, 0.0), (-0.5, np.inf, 1.0, 2.0)


def python_call(name):
    cls, family, x, ours, theirs = equivalents(name)
    dist, frozen = cls(*ours), family(*theirs)
    contenders = {"nbdist": lambda: dist.logpdf(x), "SciPy": lambda: frozen.logpdf(x)}
    return Work({k: repeated(call) for k, call in contenders.items()}, REPEATS)


def python_build(name):
    cls, family, x, ours, theirs = equivalents(name)
    contenders = {
        "nbdist": lambda: cls(*ours).logpdf(x),
        "SciPy": lambda: family.logpdf(x, *theirs),
    }
    return Work({k: repeated(call) for k, call in contenders.items()}, REPEATS)


@numba.njit
def _each_point(dist, X):
    total = 0.0
    for i in range(len(X)):
        total += dist.logpdf(X[i])
    return total


@numba.njit
def _bare_point(x, mean, W, constant):
    q = 0.0
    for i in range(len(x)):
        z = 0.0
        for j in range(i + 1):
            z += W[i, j] * (x[j] - mean[j])
        q += z * z
    return constant - 0.5 * q


@numba.njit
def _each_bare_point(X, mean, W, constant):
    total = 0.0
    for i in range(len(X)):
        total += _bare_point(X[i], mean, W, constant)
    return total


def compiled_call(name):
    cls, _, _, ours, _ = equivalents(name)
    dist = cls(*ours)
    X = dist.rvs(20 * REPEATS, rng=0)
    contenders = {"nbdist": ready(_each_point, dist, X)}
    if dist.event_shape:
        W = np.linalg.inv(np.linalg.cholesky(dist.cov))
        contenders["Numba"] = ready(_each_bare_point, X, ours[0], W, -dist.log_normalizer)
    return Work(contenders, len(X))


@numba.njit
def _with_linalg(mean, covs, X):
    total = 0.0
    for i in range(len(X)):
        L = np.linalg.cholesky(covs[i])
        z = np.linalg.solve(L, X[i] - mean)
        total -= 0.5 * (z @ z + len(z) * np.log(2 * np.pi)) + np.log(np.diag(L)).sum()
    return total


def compiled_build(name):
    cls, _, _, ours, _ = equivalents(name)
    X, (first, second, *_) = cls(*ours).rvs(REPEATS, rng=0), ours
    build = cls if isinstance(cls, type) else numba.njit(cls)
    # The scale changes at each call, so that the compiler cannot hoist the construction.
    seconds, rest = np.multiply.outer(np.linspace(1, 2, len(X)), second), ours[2:]

    @numba.njit
    def run(first, seconds, X):
        total = 0.0
        for i in range(len(X)):
            total += build(first, seconds[i], *rest).logpdf(X[i])
        return total

    contenders = {"nbdist": ready(run, first, seconds, X)}
    if X.ndim > 1:
        contenders["Numba"] = ready(_with_linalg, first, seconds, X)
    return Work(contenders, len(X))


def probit():
    from docs.examples import probit as example

    (X, y), rng, steps = example.data(slice(10)), np.random.default_rng(0), 100

    def in_scipy():
        cov = np.linalg.inv(X.T @ X + np.eye(X.shape[1]) / example.PRIOR_SD**2)
        lower, upper, beta = np.where(y, 0, -np.inf), np.where(y, np.inf, 0), np.zeros(len(cov))
        for _ in range(steps):
            means = X @ beta
            latent = stats.truncnorm.rvs(lower - means, upper - means, means, random_state=rng)
            beta = stats.multivariate_normal.rvs(cov @ (latent @ X), cov, random_state=rng)

    return Work(
        {"nbdist": ready(example.sample, X, y, steps, rng), "SciPy": ready(in_scipy)}, steps
    )


def gradient(name, n):
    cls, _, _, ours, _ = equivalents(name)
    X = cls(*ours).rvs(n, rng=0)

    def in_jax(jax):
        def loglik(parameters, X):
            if name == "MultivariateNormal":
                return jax.scipy.stats.multivariate_normal.logpdf(X, *parameters).sum()
            (alpha, loc, scale), norm = parameters, jax.scipy.stats.norm
            return (
                np.log(2) + norm.logpdf(X, loc, scale) + norm.logcdf(alpha * (X - loc) / scale)
            ).sum()

        return jax.value_and_grad(loglik)

    run = numba.njit(lambda parameters, X: cls(*parameters).loglik_and_grad(X))
    return Work({"nbdist": ready(run, ours, X), "JAX": with_jax(in_jax, ours, X)})


def skew_fit():
    x = nbdist.SkewNormal(3.0, 1.0, 2.0).rvs(10**5, rng=0)
    assert nbdist.SkewNormal.fit(x).loglik(x) >= nbdist.SkewNormal(*stats.skewnorm.fit(x)).loglik(x)
    return Work({"nbdist": ready(nbdist.SkewNormal.fit, x), "SciPy": ready(stats.skewnorm.fit, x)})


def gaussian_process():
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    rng, kernel = np.random.default_rng(0), kernels.RBF(0.5)
    X, grid = rng.uniform(0, 10, (2000, 1)), np.linspace(0, 10, 500)[:, None]
    y = np.sin(X[:, 0]) + 0.3 * rng.normal(size=len(X))
    ours = nbdist.ESGP(kernel, 1.0, 0.0, 0.1)
    theirs = GaussianProcessRegressor(kernel, alpha=0.1, optimizer=None)
    contenders = {
        "nbdist": ready(lambda: ours.condition(X, y).predict(grid).std),
        "scikit-learn": ready(lambda: theirs.fit(X, y).predict(grid, return_std=True)),
    }
    return Work(contenders)


FIRST_CALL = "([0, 0], [[2, 1], [1, 2]]).logpdf([[1.0, 2.0]])"
START = {
    "nbdist": f"import nbdist; nbdist.MultivariateNormal{FIRST_CALL}",
    "SciPy": f"from scipy import stats; stats.multivariate_normal{FIRST_CALL}",
}


def warm_start():
    commands = {name: [sys.executable, "-c", code] for name, code in START.items()}
    return Work({k: ready(subprocess.run, command, check=True) for k, command in commands.items()})


for name in "MultivariateNormal", "SkewNormal", "TruncatedNormal":
    add(Topic.SINGLE_CALLS, f"{name}: score from Python", python_call, name)
    add(Topic.SINGLE_CALLS, f"{name}: build and score from Python", python_build, name)
    add(Topic.SINGLE_CALLS, f"{name}: score under njit", compiled_call, name)
    add(Topic.SINGLE_CALLS, f"{name}: build and score under njit", compiled_build, name)
for name in "MultivariateNormal", "SkewNormal":
    for n in 1000, 100_000:
        add(Topic.GRADIENTS, f"{name} gradient, {n:,} rows", gradient, name, n)
add(Topic.SINGLE_CALLS, "Probit regression: one Gibbs step", probit)
add(Topic.FITS, "SkewNormal.fit, 100,000 rows", skew_fit)
add(Topic.FITS, "ESGP: condition on 2,000 points, predict 500", gaussian_process)
add(Topic.SINGLE_CALLS, "Start Python, import, build and score, warm cache", warm_start)
