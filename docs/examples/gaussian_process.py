"""A Gaussian process's hyperparameters on 500 points, by nutpie's NUTS.

The unknowns are the logarithms of the amplitude, the length scale and the noise's standard
deviation, each with a N(0, 2**2) prior. Every step builds, factors and differentiates a new
covariance.
"""

import numba
import numpy as np
import nutpie
from nutpie.compiled_pyfunc import from_pyfunc

import nbdist

PRIOR = nbdist.Normal(0.0, 2.0)


def data(n=500):
    s = np.sort(np.random.default_rng(0).uniform(0, 30, n))
    squares = np.subtract.outer(s, s) ** 2
    # With no jitter this kernel has no density, but it has draws.
    f = nbdist.MultivariateNormal(np.zeros(n), np.exp(-squares / 2)).rvs(rng=1)
    return squares, nbdist.Normal(f, 0.3).rvs(rng=2)


@numba.njit(nogil=True)
def log_posterior(theta, squares, y):
    amplitude, length, noise = np.exp(theta)
    K = amplitude**2 * np.exp(squares * (-0.5 / length**2))
    cov = K.copy()
    np.fill_diagonal(cov, amplitude**2 + noise**2)
    value, g = nbdist.MultivariateNormal(np.zeros(len(y)), cov).loglik_and_grad(y)
    # The gradient with respect to a hyperparameter is sum(g.cov * d cov).
    K *= g.cov
    gradient = [2 * K.sum(), np.sum(K * squares) / length**2, 2 * noise**2 * np.trace(g.cov)]
    return value + PRIOR.loglik(theta), np.array(gradient) + PRIOR.grad_logpdf(theta)


def sample(squares, y, draws=500):
    model = from_pyfunc(
        ndim=3,
        make_logp_fn=lambda: lambda theta: log_posterior(theta, squares, y),
        make_expand_fn=lambda *seeds: lambda theta: {"theta": theta.copy()},
        expanded_dtypes=[np.dtype(float)],
        expanded_shapes=[(3,)],
        expanded_names=["theta"],
        make_initial_point_fn=lambda seed: np.log([y.std(), 1.0, y.std() / 2]),
    )
    trace = nutpie.sample(model, draws=draws, tune=150, chains=2, seed=0, progress_bar=False)
    return np.asarray(trace.posterior["theta"]).reshape(-1, 3)


if __name__ == "__main__":
    for name, draws in zip(
        ["amplitude", "length", "noise"], np.exp(sample(*data())).T, strict=True
    ):
        print(f"{name:10} {draws.mean():.3f} +- {draws.std():.3f}")
