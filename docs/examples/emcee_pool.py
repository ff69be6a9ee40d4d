"""emcee with a pool of processes, for the location and log-scale of heavy-tailed data."""

import multiprocessing

import emcee
import numba
import numpy as np

import nbdist

PRIOR = nbdist.Normal(0.0, 5.0)
DATA = nbdist.StudentT(3.0, 1.0, 2.0).rvs(100, rng=0)


@numba.njit
def log_posterior(theta):
    return PRIOR.loglik(theta) + nbdist.StudentT(3.0, theta[0], np.exp(theta[1])).loglik(DATA)


def log_probability(theta):
    """A plain function, which the pool sends by name."""
    return log_posterior(theta)


def sample(steps=1000, walkers=32):
    start = PRIOR.rvs((walkers, 2), rng=1) / 10
    log_posterior(start[0])  # forked workers inherit the compiled code
    with multiprocessing.Pool(2) as pool:
        sampler = emcee.EnsembleSampler(walkers, 2, log_probability, pool=pool)
        sampler.random_state = np.random.RandomState(0).get_state()
        sampler.run_mcmc(start, steps)
    return sampler.get_chain(discard=steps // 5, flat=True)


if __name__ == "__main__":
    for name, draws in zip(["loc", "log scale"], sample().T, strict=True):
        print(f"{name:10} {draws.mean():5.2f} +- {draws.std():.2f}")
