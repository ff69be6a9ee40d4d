"""Workloads of fits, mixtures and rows with missing values."""

import functools
import warnings

import numpy as np
from scipy import linalg
from sklearn.mixture import GaussianMixture

import nbdist

from .workload import Topic, Work, add, add_overhead, ready, with_jax

NUMBERS = 4 * 10**6
STEPS = 5


def _mixture(d, k):
    """Return components that overlap, so that every row has a weight in each."""
    rng = np.random.default_rng(0)
    roots = np.eye(d) + 0.3 * rng.normal(size=(k, d, d)) / d**0.5
    components = nbdist.MultivariateNormal(rng.normal(size=(k, d)) / d**0.5, roots @ roots.mT)
    dist = nbdist.Mixture(rng.dirichlet(np.full(k, 9.0)), components)
    return dist, dist.rvs(NUMBERS // d // 4, rng=1)


def _in_sklearn(dist, x, steps):
    start = {"weights_init": dist.proportions, "means_init": dist.components.mean}
    start["precisions_init"] = np.linalg.inv(dist.components.cov)
    model = GaussianMixture(
        len(dist.proportions), max_iter=steps, tol=0, init_params="random_from_data", **start
    )
    with warnings.catch_warnings(action="ignore"):
        return model.fit(x)


def mixture_logpdf(d, k):
    dist, x = _mixture(d, k)
    W = np.linalg.inv(np.linalg.cholesky(dist.components.cov))
    offsets = np.log(dist.proportions) - dist.components.log_normalizer

    def in_jax(jax):
        def logpdf(x, W, shifts, offsets):
            z = (x @ W).reshape(len(x), k, d) - shifts
            return jax.nn.logsumexp(offsets - 0.5 * (z * z).sum(-1), axis=1)

        return logpdf

    shifts = np.einsum("kij,kj->ki", W, dist.components.mean)
    contenders = {
        "nbdist": ready(dist.logpdf, x),
        "scikit-learn": lambda: functools.partial(_in_sklearn(dist, x, 1).score_samples, x),
        "JAX": with_jax(in_jax, x, W.reshape(k * d, d).T, shifts, offsets),
    }
    return Work(contenders, len(x))


def em_steps(d, k):
    """Each side's preparation counts too. scikit-learn ends with one more expectation step."""
    dist, x = _mixture(d, k)

    def ours():
        with warnings.catch_warnings(action="ignore"):
            return nbdist.Mixture.fit(x, init=dist, max_iter=STEPS, tol=0)

    peer = ready(_in_sklearn, dist, x, STEPS)
    return Work({"nbdist": ready(ours), "scikit-learn": peer}, STEPS)


def normal_fit(d):
    x = np.random.default_rng(0).normal(5.0, 1.0, (NUMBERS // d, d))
    ours = ready(nbdist.MultivariateNormal.fit, x)
    return Work({"nbdist": ours, "NumPy": ready(np.cov, x, rowvar=False)})


def missing_values(d, levels=0):
    """A tenth of the entries are missing. The last `levels` columns are a one-hot encoding."""
    cov = np.eye(d) + 0.5
    if levels:
        cov = linalg.block_diag(cov[levels:, levels:], (np.eye(levels) - 1 / levels) / levels)
    dist, rng = nbdist.MultivariateNormal(np.zeros(d), cov), np.random.default_rng(0)
    x = dist.rvs(NUMBERS // d, rng)
    ours = ready(dist.marginal_logpdf, np.where(rng.random(x.shape) < 0.1, np.nan, x))
    return Work({"nbdist": ours, "plain": ready(dist.logpdf, x)}, len(x))


for _d, _k in (8, 8), (32, 16):
    add(Topic.ARRAYS, f"Mixture.logpdf, d = {_d}, k = {_k}", mixture_logpdf, _d, _k)
    add(Topic.FITS, f"Mixture.fit: one EM step, d = {_d}, k = {_k}", em_steps, _d, _k)
for _d in 8, 128:
    add(Topic.FITS, f"MultivariateNormal.fit, d = {_d}", normal_fit, _d)
for _name, _levels in {"10% missing": 0, "10% missing, 8 one-hot columns": 8}.items():
    _name = f"marginal_logpdf, d = 30, {_name}"
    add_overhead(_name, "logpdf of complete rows", missing_values, 30, _levels)
