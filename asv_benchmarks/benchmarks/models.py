"""Workloads of whole Bayesian models: priors, counts, and one parameter per row under ``@njit``."""

import numba
import numpy as np
from scipy import stats

import nbdist

from .workload import Topic, Work, add, ready, with_jax, with_torch

N = 10**6


@numba.njit
def _regression(beta, s, X, y):
    value, g = nbdist.StudentT(4.0, X @ beta, s).loglik_and_grad(y)
    return value, g.loc @ X, g.scale


def t_regression(order):
    rng = np.random.default_rng(0)
    X, beta = rng.normal(size=(10**4, 5)), np.ones(5)
    y, by_columns = X @ beta + rng.standard_t(4, len(X)), order == "F"

    def in_jax(jax):
        logpdf = jax.scipy.stats.t.logpdf

        def loglik(beta, s, X, y):
            return logpdf(y, 4.0, beta @ X if by_columns else X @ beta, s).sum()

        return jax.value_and_grad(loglik, (0, 1))

    ours = ready(_regression, beta, 1.5, np.asarray(X, order=order), y)
    peer = with_jax(in_jax, beta, 1.5, X.T.copy() if by_columns else X, y)
    return Work({"nbdist": ours, "JAX": peer})


def hierarchical():
    from docs.examples import hierarchical as example

    X, y = example.data()

    def in_jax(jax):
        jnp, laws = jax.numpy, jax.scipy.stats

        def log_posterior(u, X, y):
            scales, rho, beta, effects = (
                jnp.exp(u[:3]),
                jnp.tanh(u[3]),
                u[4:6],
                u[6:].reshape(-1, 2),
            )
            L = scales[:2, None] * jnp.array([[1, 0], [rho, jnp.sqrt(1 - rho**2)]])
            z = jax.scipy.linalg.solve_triangular(L, (effects - beta).T, lower=True)
            value = laws.norm.logpdf(z).sum() - len(y) * jnp.log(jnp.diag(L)).sum()
            value += laws.norm.logpdf(y, effects @ X.T, scales[2]).sum()
            value += laws.t.logpdf(scales, 3, 0, 2.5).sum() + u[:3].sum()
            return value + laws.norm.logpdf(beta, 0, 10).sum() + 2 * jnp.log1p(-(rho**2))

        return jax.value_and_grad(log_posterior)

    args = example.start(X, y), X, y
    return Work({"nbdist": ready(example.log_posterior, *args), "JAX": with_jax(in_jax, *args)})


@numba.njit
def _walk(rng, n):
    x = 0.0
    for _ in range(n):
        x = nbdist.Normal(0.5 * x, 2.0).rvs(rng=rng)
    return x


@numba.njit
def _walk_by_numba(rng, n):
    x = 0.0
    for _ in range(n):
        x = rng.normal(0.5 * x, 2.0)
    return x


def one_normal():
    args = np.random.default_rng(0), 10**5
    return Work({"nbdist": ready(_walk, *args), "Numba": ready(_walk_by_numba, *args)}, args[1])


def gamma(method):
    dist = nbdist.Gamma(3.5, 2.0)
    x = np.random.default_rng(0).random(N) if method == "ppf" else dist.rvs(N, rng=0)
    contenders = {
        "nbdist": ready(getattr(dist, method), x),
        "SciPy": ready(getattr(stats.gamma(3.5, scale=2.0), method), x),
    }

    def in_jax(jax):
        return lambda x, a, s: getattr(jax.scipy.stats.gamma, method)(x, a, scale=s)

    def in_torch(torch):
        law = torch.distributions.Gamma(*torch.tensor([3.5, 0.5], dtype=torch.float64))
        return law.cdf if method == "cdf" else law.log_prob

    if method != "ppf":
        contenders |= {"JAX": with_jax(in_jax, x, 3.5, 2.0), "PyTorch": with_torch(in_torch, x)}
    return Work(contenders, N)


def beta_cdf():
    x = (dist := nbdist.Beta(2.5, 4.5)).rvs(N, rng=0)
    return Work({"nbdist": ready(dist.cdf, x), "SciPy": ready(stats.beta(2.5, 4.5).cdf, x)}, N)


def rates():
    return np.exp(np.random.default_rng(0).normal(2, 1, N))


def poisson_logpmf():
    args = np.random.default_rng(1).poisson(rate := rates()), rate

    def in_torch(torch):
        return lambda k, rate: torch.distributions.Poisson(rate).log_prob(k)

    contenders = {
        "nbdist": ready(lambda k, rate: nbdist.Poisson(rate).logpmf(k), *args),
        "SciPy": ready(stats.poisson.logpmf, *args),
        "JAX": with_jax(lambda jax: jax.scipy.stats.poisson.logpmf, *args),
        "PyTorch": with_torch(in_torch, args[0].astype(float), rate),
    }
    return Work(contenders, N)


def gamma_draws():
    rng = np.random.default_rng(0)
    ours = ready(nbdist.Gamma(3.5, 2.0).rvs, N, rng)
    return Work({"nbdist": ours, "NumPy": ready(rng.gamma, 3.5, 2.0, N)}, N)


def poisson_draws():
    rng, rate = np.random.default_rng(0), rates()
    ours = ready(lambda: nbdist.Poisson(rate).rvs(rng=rng))
    return Work({"nbdist": ours, "NumPy": ready(rng.poisson, rate)}, N)


for order, name in {"C": "C order", "F": "Fortran order"}.items():
    add(Topic.GRADIENTS, f"t regression's gradient, 10,000 x 5, {name}", t_regression, order)
add(Topic.GRADIENTS, "Hierarchical regression's gradient", hierarchical)
add(Topic.DRAWS, "Normal.rvs, one at a time under njit", one_normal)
for name in "logpdf", "cdf", "ppf":
    add(Topic.ARRAYS, f"Gamma.{name}", gamma, name)
add(Topic.ARRAYS, "Beta.cdf", beta_cdf)
add(Topic.ARRAYS, "Poisson.logpmf, one rate per row", poisson_logpmf)
add(Topic.DRAWS, "Gamma.rvs", gamma_draws)
add(Topic.DRAWS, "Poisson.rvs, one rate per draw", poisson_draws)
