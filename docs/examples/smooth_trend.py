"""Draw a smooth trend from its posterior, by forward filtering and backward sampling.

The state is a level and a slope. Only the slope has noise, so the state's noise is singular, and so
is each backward step: the next state fixes the sum of this level and this slope.
"""

import numba
import numpy as np

from nbdist import MultivariateNormal

STEP, OBSERVE = np.array([[1.0, 1.0], [0.0, 1.0]]), np.array([[1.0, 0.0]])
STATE_NOISE, ERROR, START = np.diag([0.0, 0.01]), np.array([[4.0]]), 1e6 * np.eye(2)


def data(n=100):
    rng = np.random.default_rng(0)
    return 50 + np.cumsum(np.cumsum(rng.normal(0, 0.1, n))) + rng.normal(0, 2, n)


@numba.njit
def joint(state, A, noise):
    """Return the distribution of ``(A x + e, x)``, for a state x and independent noise e."""
    m, d = A.shape
    cov, mixing = np.zeros((m + d, m + d)), np.eye(m + d)
    cov[:m, :m], cov[m:, m:], mixing[:m, m:] = noise, state.cov, A
    return MultivariateNormal(np.append(np.zeros(m), state.mean), cov).affine(mixing)


@numba.njit
def sample(y, draws, rng):
    """Return draws of the whole path, and the log-likelihood."""
    state, pairs, loglik = MultivariateNormal(np.zeros(2), START), [], 0.0
    for t in range(len(y)):
        if t:
            pairs.append(joint(state, STEP, STATE_NOISE))
            state = pairs[-1].marginal((0, 1))
        observed = joint(state, OBSERVE, ERROR)
        loglik += observed.marginal(0).logpdf(y[t : t + 1])
        state = observed.conditional(0, y[t])  # the Kalman update
    paths = np.empty((draws, len(y), 2))
    for path in paths:
        path[-1] = state.rvs(rng=rng)
        for t in range(len(y) - 2, -1, -1):
            path[t] = pairs[t].conditional((0, 1), path[t + 1]).rvs(rng=rng)
    return paths, loglik


if __name__ == "__main__":
    paths, loglik = sample(data(), 1000, np.random.default_rng(1))
    level, slope = paths[:, -1].T
    print(f"log-likelihood {loglik:.2f}")
    print(f"last level {level.mean():.2f} +- {level.std():.2f}, slope {slope.mean():.2f}")
