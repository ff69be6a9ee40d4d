"""Run by test_processes.py: score from everywhere at once, and get the same bits."""

import multiprocessing
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np

import nbdist
from nbdist._jit.loops import threads as engine

DIST = nbdist.MultivariateNormal(np.zeros(3), np.eye(3) + 0.5)
WIDE = nbdist.MultivariateT(4.0, np.zeros(6), np.eye(6) + 0.5)


def work(_=None):
    x = DIST.rvs(150_001, rng=1)
    return x.tobytes(), DIST.logpdf(x).tobytes(), DIST.loglik(x), WIDE.logcdf(np.arange(6.0))


def fresh(_):
    return DIST.rvs().tobytes()


def fraction_on_other_threads(_):
    """Return the most of several calls, since a busy machine may leave one to a single thread."""
    work()
    fractions = []
    for _ in range(10):
        engine._pools.paused_until = 0  # these tests have more threads than cores
        start = time.thread_time(), time.process_time()
        DIST.rvs(10**6)
        fractions.append(1 - (time.thread_time() - start[0]) / (time.process_time() - start[1]))
    return max(fractions)


@numba.njit(parallel=True, nogil=True)
def spin(n):
    total = 0.0
    for i in numba.prange(n):
        total += i**0.5
    return total


def in_a_fork(depth):
    """Run the user's own `prange` in a forked child, and in a child of that."""
    child = multiprocessing.get_context("fork").Process(target=after_fork, args=(depth,))
    child.start()
    child.join()
    assert child.exitcode == 0


def after_fork(depth):
    assert spin(2) == 1
    if depth:
        in_a_fork(depth - 1)


@numba.njit(parallel=True)
def nested(dist, x):
    out = np.empty(4)
    for i in numba.prange(4):
        out[i] = dist.loglik(x)
    return out


if __name__ == "__main__":
    DIST.logpdf(np.zeros((100, 3)))
    DIST.cdf(np.zeros(3))
    assert not numba.np.ufunc.parallel._is_initialized, "a small input started threads"
    expect = work()
    assert multiprocessing.get_start_method(allow_none=True) is None
    assert numba.threading_layer() == sys.argv[1]
    in_a_fork(1)
    for count in 1, 2, 5:
        numba.set_num_threads(count)
        assert work() == expect
    with ThreadPoolExecutor(6) as threads:
        assert set(threads.map(work, range(12))) == {expect}
    np.testing.assert_allclose(nested(DIST, DIST.rvs(150_001, rng=1)), expect[2], rtol=1e-13)
    with ThreadPoolExecutor(1) as thread:
        users = thread.submit(lambda: [spin(10**7) for _ in range(100)])
        while not users.done():
            assert work() == expect
    for method in "fork", "spawn":
        with multiprocessing.get_context(method).Pool(2) as pool:
            assert set(pool.map(work, range(3))) == {expect}
            assert min(pool.map(fraction_on_other_threads, range(2))) > 0.2
            assert len(set(pool.map(fresh, range(6), chunksize=1))) == 6
