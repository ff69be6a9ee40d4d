"""Four Gibbs chains in parallel, for the mean and covariance of normal data.

The prior is cov ~ InverseWishart(DF, I) and mean | cov ~ N(0, cov / KAPPA).
"""

import numba
import numpy as np
from sklearn.datasets import load_iris

import nbdist

DF, KAPPA = 6.0, 0.1


@numba.njit
def run_chain(X, key, means, covs):
    n, d = X.shape
    centre, mean = X.sum(0) / (n + KAPPA), np.zeros(d)
    for step in range(len(means)):
        # Each chain has its own key, and each draw its own counter.
        scatter = np.eye(d) + (X - mean).T @ (X - mean) + KAPPA * np.outer(mean, mean)
        cov = nbdist.InverseWishart(DF + n + 1, scatter).draw(key, 2 * step, covs[step])
        mean = nbdist.MultivariateNormal(centre, cov / (n + KAPPA)).draw(key, 2 * step + 1)
        means[step] = mean


@numba.njit(parallel=True)
def sample(X, steps, seed, chains=4):
    d = X.shape[1]
    means, covs = np.empty((chains, steps, d)), np.empty((chains, steps, d, d))
    for chain in numba.prange(chains):
        run_chain(X, seed * chains + np.int64(chain), means[chain], covs[chain])
    return means, covs


def data():
    """Return the measurements of the 50 setosa irises."""
    return np.ascontiguousarray(load_iris().data[:50])


if __name__ == "__main__":
    means, covs = sample(data(), 10_000, seed=1)
    print("each chain's mean:", means[:, 100:].mean(1).round(3), sep="\n")
    print("the covariance:", covs[:, 100:].mean((0, 1)).round(3), sep="\n")
