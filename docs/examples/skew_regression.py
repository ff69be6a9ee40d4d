"""Regression with skew normal errors, by nutpie's NUTS on analytic gradients.

The unknowns are an intercept, a slope, log(scale) and alpha, each with a N(0, 3**2) prior.
"""

import numba
import numpy as np
import nutpie
from nutpie.compiled_pyfunc import from_pyfunc

import nbdist

PRIOR = nbdist.Normal(0.0, 3.0)


def data(n=200):
    x = np.linspace(-1, 1, n)
    return x, 1.0 + 2.0 * x + nbdist.SkewNormal(4.0, 0.0, 1.5).rvs(n, rng=0)


@numba.njit
def log_posterior(theta, x, y):
    intercept, slope, log_scale, alpha = theta
    errors, residuals = nbdist.SkewNormal(alpha, intercept, np.exp(log_scale)), y - slope * x
    value, g = errors.loglik_and_grad(residuals)
    d_slope = -np.sum(x * errors.grad_logpdf(residuals))
    gradient = np.array([g.loc, d_slope, g.scale * errors.scale, g.alpha])
    return value + PRIOR.loglik(theta), gradient + PRIOR.grad_logpdf(theta)


def sample(x, y, draws=1000):
    model = from_pyfunc(
        ndim=4,
        make_logp_fn=lambda: lambda theta: log_posterior(theta, x, y),
        make_expand_fn=lambda *seeds: lambda theta: {"theta": theta.copy()},
        expanded_dtypes=[np.dtype(float)],
        expanded_shapes=[(4,)],
        expanded_names=["theta"],
        make_initial_point_fn=lambda seed: np.array([y.mean(), 0.0, 0.0, 1.0]),
    )
    trace = nutpie.sample(model, draws=draws, tune=500, chains=4, seed=0, progress_bar=False)
    return np.asarray(trace.posterior["theta"]).reshape(-1, 4)


if __name__ == "__main__":
    for name, draws in zip(
        ["intercept", "slope", "log scale", "alpha"], sample(*data()).T, strict=True
    ):
        print(f"{name:10} {draws.mean():5.2f} +- {draws.std():.2f}")
