"""Workloads that make a new covariance at each step. Construction is part of every time."""

import numba
import numpy as np
from scipy import stats
from scipy.linalg import lapack

import nbdist

from .workload import Topic, Work, add, ready, with_jax, with_torch


def problem(d, rows=1):
    rng = np.random.default_rng(d)
    A = rng.normal(size=(d, d))
    return rng.normal(size=d), A @ A.T / d + np.eye(d), rng.normal(size=(rows, d))


def bare(mean, cov, x):
    """Return a point's log-density by LAPACK, in its faster memory order and with no checks."""
    L = lapack.dpotrf(cov.T, lower=True, clean=False)[0]
    z = lapack.dtrtrs(L, x - mean, lower=True)[0]
    return -0.5 * (z @ z + len(z) * 1.8378770664093453) - np.log(L.diagonal()).sum()


def score(mean, cov, x):
    return nbdist.MultivariateNormal(mean, cov).logpdf(x)


def score_and_grad(mean, cov, x):
    return nbdist.MultivariateNormal(mean, cov).loglik_and_grad(x)


WAYS = {"under njit": numba.njit, "from Python": lambda function: function}
SCORE, GRADIENT = ({way: wrap(f) for way, wrap in WAYS.items()} for f in (score, score_and_grad))


def one_point(d, way):
    mean, cov, (x,) = problem(d)
    return Work({"nbdist": ready(SCORE[way], mean, cov, x), "LAPACK": ready(bare, mean, cov, x)})


def gradient(d, rows, way):
    mean, cov, X = problem(d, rows)
    X = X[0] if rows == 1 else X

    def in_jax(jax):
        logpdf = jax.scipy.stats.multivariate_normal.logpdf
        return jax.value_and_grad(lambda mean, cov, X: logpdf(X, mean, cov).sum(), (0, 1))

    return Work(
        {"nbdist": ready(GRADIENT[way], mean, cov, X), "JAX": with_jax(in_jax, mean, cov, X)}
    )


def singular(d, rank):
    F = np.random.default_rng(0).normal(size=(d, rank))
    args = np.zeros(d), F @ F.T, F.sum(1) / 10
    peer = ready(stats.multivariate_normal.logpdf, args[2], *args[:2], allow_singular=True)
    return Work({"nbdist": ready(score, *args), "SciPy": peer})


def low_rank(d, k, rows):
    rng = np.random.default_rng(0)
    args = np.zeros(d), rng.normal(size=(d, k)), rng.uniform(0.5, 2, d), rng.normal(size=(rows, d))

    def ours(mean, F, D, X):
        return score(mean, nbdist.Covariance.from_low_rank(F, D), X)

    def in_torch(torch):
        return lambda *args: torch.distributions.LowRankMultivariateNormal(*args[:3]).log_prob(
            args[3]
        )

    return Work({"nbdist": ready(ours, *args), "PyTorch": with_torch(in_torch, *args)})


@numba.njit
def _updates(mean, covs, y):
    total = 0.0
    for cov in covs:
        total += nbdist.MultivariateNormal(mean, cov).conditional((0, 1), y).cov[0, 0]
    return total


@numba.njit
def _updates_by_hand(mean, covs, y):
    total = 0.0
    for cov in covs:
        gain = np.linalg.solve(cov[:2, :2], cov[:2, 2:]).T.copy()
        _ = mean[2:] + gain @ (y - mean[:2])
        total += (cov[2:, 2:] - gain @ cov[:2, 2:].copy())[0, 0]
    return total


def conditional():
    args = np.zeros(6), nbdist.Wishart(12.0, np.eye(6)).rvs(1000, rng=0), np.ones(2)
    return Work({"nbdist": ready(_updates, *args), "Numba": ready(_updates_by_hand, *args)}, 1000)


def other_family(name, d):
    loc, scale, (x,) = problem(d)
    ours, theirs = {
        "MultivariateT": (
            (4.0, loc, scale),
            lambda: stats.multivariate_t.logpdf(x, loc, scale, 4.0),
        ),
        "MatrixNormal": ((scale, scale, scale), lambda: stats.matrix_normal.logpdf(x, *ours)),
        "MatrixT": ((4.0, scale, scale, scale), lambda: stats.matrix_t.logpdf(x, *ours[1:], 4.0)),
        "Wishart": ((2.0 * d, scale), lambda: stats.wishart.logpdf(x, *ours)),
    }[name]
    x = getattr(nbdist, name)(*ours).rvs(rng=0)
    return Work(
        {"nbdist": ready(lambda: getattr(nbdist, name)(*ours).logpdf(x)), "SciPy": ready(theirs)}
    )


for way in WAYS:
    for d in 32, 128, 512, 1500:
        add(Topic.COVARIANCES, f"MultivariateNormal: new cov {way}, d = {d}", one_point, d, way)
for d in 128, 512:
    for rows, way in (1, "under njit"), (2000, "under njit"), (2000, "from Python"):
        size = "1 row" if rows == 1 else f"{rows:,} rows"
        name = f"MultivariateNormal gradient {way}, d = {d}, {size}"
        add(Topic.GRADIENTS, name, gradient, d, rows, way)
add(Topic.COVARIANCES, "Singular cov: rank 100, d = 1000", singular, 1000, 100)
add(Topic.COVARIANCES, "Low-rank cov: d = 2000, k = 10, 4,000 rows", low_rank, 2000, 10, 4000)
add(Topic.SINGLE_CALLS, "MultivariateNormal: condition on 2 of 6 under njit", conditional)
for name in "MultivariateT", "MatrixNormal", "MatrixT", "Wishart":
    add(Topic.COVARIANCES, f"{name}, d = 256", other_family, name, 256)
