"""A bootstrap particle filter on a GPU, with one particle per thread.

A state in the plane follows x[t] = DECAY x[t - 1] + step from x = 0, and is observed with noise.
PyTorch or CuPy would keep the cumulative sum on the device; here NumPy does it.
"""

import numpy as np
from numba import cuda

import nbdist
import nbdist.cuda

DECAY = 0.9
STEP = nbdist.MultivariateNormal(np.zeros(2), [[0.3, 0.1], [0.1, 0.2]])
NOISE = nbdist.MultivariateNormal(np.zeros(2), np.eye(2))


@cuda.jit
def advance(step, noise, key, t, observed, cumulative, old, new, log_weights):
    i, n = cuda.grid(1), len(old)
    if i >= n:
        return
    # Stratified resampling: find the parent by bisection on the cumulative weights.
    counter = 2 * (t * n + i)
    target, low, high = (i + nbdist.random.uniform(key, counter)) / n, 0, n - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if cumulative[middle] < target else (low, middle)
    residual = cuda.local.array(2, np.float64)
    step.draw(key, counter + 1, new[i])
    for j in range(2):
        new[i, j] += DECAY * old[low, j]
        residual[j] = observed[t, j] - new[i, j]
    log_weights[i] = noise.logpdf(residual)


def log_evidence(observations, particles=2**16, key=1, threads=128):
    step, noise = nbdist.cuda.to_device(STEP), nbdist.cuda.to_device(NOISE)
    old, new = (cuda.to_device(np.zeros((particles, 2))) for _ in range(2))
    observed, log_weights = cuda.to_device(observations), cuda.device_array(particles)
    weights, total = np.ones(particles), 0.0
    for t in range(len(observations)):
        cumulative = cuda.to_device(np.cumsum(weights) / weights.sum())
        launch = advance[-(-particles // threads), threads]
        launch(step, noise, key, t, observed, cumulative, old, new, log_weights)
        logs = log_weights.copy_to_host()
        weights = np.exp(logs - logs.max())
        total += logs.max() + np.log(weights.mean())
        old, new = new, old
    return total


def data(steps):
    powers = np.tril(DECAY ** np.subtract.outer(np.arange(steps), np.arange(steps)))
    observations = powers @ STEP.rvs(steps, rng=0) + NOISE.rvs(steps, rng=1)
    cov = np.kron(powers @ powers.T, STEP.cov) + np.kron(np.eye(steps), NOISE.cov)
    exact = nbdist.MultivariateNormal(np.zeros(2 * steps), cov).logpdf(observations.ravel())
    return observations, exact


if __name__ == "__main__":
    observations, exact = data(50)
    print(f"log evidence {log_evidence(observations):.3f}; exactly {exact:.3f}")
