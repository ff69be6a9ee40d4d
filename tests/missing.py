"""Matrices of each structure, and rows with missing values."""

import numpy as np

from nbdist import Covariance

KINDS = "dense", "diagonal", "low rank", "constants", "tied", "rank 3"


def draws_with_nan(dist, rng, n=70):
    """Return draws of which ever more entries are missing, from none to all."""
    x = dist.rvs(n, rng)
    return np.where(rng.random(x.shape) < np.linspace(0, 1, n)[:, None], np.nan, x)


def matrices(kind, d, rng):
    F, D = rng.normal(size=(d, 3)), rng.uniform(0.5, 2, d)
    units = 10.0 ** rng.uniform(-6, 6, d)[:, None]
    constant = np.c_[F, np.diag(D)] * (np.arange(d) % 3 > 0)[:, None]
    tied = np.r_[np.c_[F, np.diag(D)][:-2], np.zeros((2, d + 3))]
    tied[-1] = tied[0] - 2 * tied[1]
    return {
        "dense": lambda: (F @ F.T + np.diag(D)) * units * units.T,
        "diagonal": lambda: Covariance.from_diagonal(D * (np.arange(d) != 1)),
        "low rank": lambda: Covariance.from_low_rank(F, D),
        "constants": lambda: constant @ constant.T,
        "tied": lambda: Covariance.from_factor(tied * units),
        "rank 3": lambda: F @ F.T,
    }[kind]()
