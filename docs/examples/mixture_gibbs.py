"""A Gibbs sampler for a mixture of normals, on the petals of Fisher's irises.

The proportions have a flat Dirichlet prior. Each component has
``cov ~ InverseWishart(DF, SCALE I)`` and ``mean ~ N(0, cov / KAPPA)``.
"""

import numba
import numpy as np
from sklearn.datasets import load_iris

import nbdist

KAPPA, DF, SCALE = 0.1, 4.0, 0.2


def data():
    X, species = load_iris(return_X_y=True)
    return (X[:, 2:] - X[:, 2:].mean(0)) / X[:, 2:].std(0), species


@numba.njit
def sample(X, K, steps, rng):
    """Return each step's labels."""
    (n, d), labels = X.shape, np.empty((steps, len(X)), np.int64)
    z = np.argsort(np.argsort(X[:, 0])) * K // n
    counts, centres, scales = np.empty(K), np.empty((K, d)), np.empty((K, d, d))
    for step in range(steps):
        for k in range(K):
            own = X[z == k]
            counts[k], centres[k] = len(own), own.sum(0) / (len(own) + KAPPA)
            mean_term = (len(own) + KAPPA) * np.outer(centres[k], centres[k])
            scales[k] = SCALE * np.eye(d) + own.T @ own - mean_term
        proportions = nbdist.Dirichlet(1 + counts).rvs(rng=rng)
        covs = nbdist.InverseWishart(DF + counts, scales).rvs(rng=rng)
        means = nbdist.MultivariateNormal(centres, covs / (counts + KAPPA)[:, None, None]).rvs(
            rng=rng
        )
        logits = nbdist.MultivariateNormal(means, covs).logpdf(X[:, None]) + np.log(proportions)
        labels[step] = z = nbdist.Categorical(logits).rvs(rng=rng)
    return labels


if __name__ == "__main__":
    X, species = data()
    labels = sample(X, 3, 2000, np.random.default_rng(0))[200:]
    together = (labels[:, :, None] == labels[:, None]).mean(0) > 0.5
    print(
        f"{np.mean(together == (species[:, None] == species)):.0%} of pairs agree with the species"
    )
