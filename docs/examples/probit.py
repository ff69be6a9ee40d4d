"""Albert and Chib's Gibbs sampler for probit regression, on the Wisconsin breast cancer data."""

import numba
import numpy as np
from sklearn.datasets import load_breast_cancer

import nbdist

PRIOR_SD = 3.0


def data(columns):
    """Return an intercept beside standardised features, and which tumours are benign."""
    features, benign = load_breast_cancer(return_X_y=True)
    chosen = features[:, columns]
    return np.c_[np.ones(len(chosen)), (chosen - chosen.mean(0)) / chosen.std(0)], benign == 1


@numba.njit
def sample(X, y, steps, rng):
    n, p = X.shape
    precision = X.T @ X + np.eye(p) / PRIOR_SD**2
    beta, latent, chain = np.zeros(p), np.empty(n), np.empty((steps, p))
    for step in range(steps):
        means = X @ beta
        for i in range(n):
            lower, upper = (0.0, np.inf) if y[i] else (-np.inf, 0.0)
            latent[i] = nbdist.TruncatedNormal(means[i], lower=lower, upper=upper).rvs(rng=rng)
        beta = nbdist.MultivariateNormal.from_canonical(latent @ X, precision).rvs(rng=rng)
        chain[step] = beta
    return chain


if __name__ == "__main__":
    chain = sample(*data(slice(10)), 20_000, np.random.default_rng(0))[2000:]
    names = ["intercept", *load_breast_cancer().feature_names[:10]]
    for name, mean, sd in zip(names, chain.mean(0), chain.std(0), strict=True):
        print(f"{name:24} {mean:6.2f} +- {sd:.2f}")
