"""A multivariate probit by Gibbs sampling: which of four measures of a wine are above their median?

Each wine has a latent normal vector, whose signs are its four outcomes. Its mean is linear in the
alcohol. The chain samples an unrestricted covariance, and rescales each draw to unit variances.
"""

import numba
import numpy as np
from sklearn.datasets import load_wine

import nbdist

PRIOR_ROWS = 0.1  # the prior sample size for the coefficients, which are normal given cov


def data():
    wines = load_wine(as_frame=True).data
    measures = wines[["total_phenols", "flavanoids", "hue", "proline"]]
    alcohol = (wines.alcohol - wines.alcohol.mean()) / wines.alcohol.std()
    return np.c_[np.ones(len(wines)), alcohol], (measures > measures.median()).to_numpy()


def limits(Y):
    return np.where(Y, 0.0, -np.inf), np.where(Y, np.inf, 0.0)


@numba.njit
def sample(X, lower, upper, steps, rng):
    (n, p), d = X.shape, lower.shape[1]
    rowcov = np.linalg.inv(X.T @ X + PRIOR_ROWS * np.eye(p))
    B, cov = np.zeros((p, d)), np.eye(d)
    coefficients, correlations = np.empty((steps, p, d)), np.empty((steps, d, d))
    for step in range(steps):
        Z = nbdist.TruncatedMultivariateNormal(X @ B, cov, lower=lower, upper=upper).rvs(n, rng)
        centre = rowcov @ (X.T @ Z)
        scatter = np.eye(d) + Z.T @ Z - (Z.T @ X) @ centre
        cov = nbdist.InverseWishart(d + 1 + n, scatter).rvs(None, rng)
        B = nbdist.MatrixNormal(centre, rowcov, cov).rvs(None, rng)
        sd = np.sqrt(np.diag(cov))
        coefficients[step], correlations[step] = B / sd, cov / np.outer(sd, sd)
    return coefficients, correlations


def log_likelihood(B, R, X, Y):
    lower, upper = limits(Y)
    return nbdist.MultivariateNormal(X @ B, R).logcdf(upper, lower=lower).sum()


if __name__ == "__main__":
    X, Y = data()
    B, R = (each[500:].mean(0) for each in sample(X, *limits(Y), 3000, np.random.default_rng(0)))
    print(f"slopes {B[1].round(2)}, correlations\n{R.round(2)}")
    for name, matrix in ("with", R), ("without", np.eye(4)):
        print(f"log-likelihood {name} them: {log_likelihood(B, matrix, X, Y):.2f}")
