"""One Metropolis chain per GPU thread, each with a proposal covariance of its own.

Each thread factors its matrix, and draws normal proposals that do not depend on its state.
"""

import math

import numpy as np
from numba import cuda

import nbdist
import nbdist.cuda
from nbdist.kernels import multivariate_normal

D = 2
TARGET = nbdist.MultivariateSkewNormal([3.0, -1.0], [0.0, 0.0], [[1.0, 0.4], [0.4, 1.5]])


@cuda.jit
def metropolis(target, centre, covariances, steps, states):
    chain = cuda.grid(1)  # also the chain's key
    if chain >= len(states):
        return
    L = cuda.local.array((D, D), np.float64)
    proposal, work = cuda.local.array(D, np.float64), cuda.local.array(D, np.float64)
    nbdist.linalg.cholesky(covariances[chain], L)
    current = -math.inf
    for step in range(steps):
        counter = step * (D + 1)
        for i in range(D):
            work[i] = nbdist.random.normal(chain, counter + i)
            proposal[i] = centre[i]
            for j in range(i + 1):
                proposal[i] += L[i, j] * work[j]
        ratio = target.logpdf(proposal) - multivariate_normal.logpdf(proposal, centre, L, work)
        if math.log(nbdist.random.uniform(chain, counter + D)) < ratio - current:
            current = ratio
            for i in range(D):
                states[chain, i] = proposal[i]


def sample(chains=2**16, steps=200, threads=128):
    """Return each chain's last state."""
    covariances = nbdist.Wishart(30.0, TARGET.cov / 15).rvs(chains, rng=0)
    states = cuda.device_array((chains, D))
    inputs = nbdist.cuda.to_device(TARGET), cuda.to_device(TARGET.mean), cuda.to_device(covariances)
    metropolis[-(-chains // threads), threads](*inputs, steps, states)
    return states.copy_to_host()


if __name__ == "__main__":
    print("mean", sample().mean(0).round(3), "; exactly", TARGET.mean.round(3))
