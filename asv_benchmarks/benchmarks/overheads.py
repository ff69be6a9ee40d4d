"""Overheads: what less simple input costs, beside the simplest form of the same call."""

import subprocess
import sys

import numpy as np

import nbdist

from .inference import REPEATS, repeated
from .scoring import gaussian
from .workload import Seconds, Work, add_overhead, ready


def beside(call, plain):
    return Work({"nbdist": repeated(call), "plain": repeated(plain)}, REPEATS)


def an_integer():
    dist = nbdist.Normal()
    return beside(lambda: dist.logpdf(1), lambda: dist.logpdf(1.0))


def with_out():
    dist, x, out = nbdist.Normal(), np.linspace(0, 1, 20), np.empty(20)
    return beside(lambda: dist.logpdf(x, out=out), lambda: dist.logpdf(x))


def numpy_numbers():
    loc, scale = np.array([1.0, 2.0])
    return beside(
        lambda: nbdist.Normal(loc, scale).logpdf(0.3), lambda: nbdist.Normal(1.0, 2.0).logpdf(0.3)
    )


def weighted():
    dist = nbdist.MultivariateNormal(*gaussian(16)[:2])
    X, weights = dist.rvs(10**5, rng=0), np.random.default_rng(1).random(10**5)
    run = dist.loglik_and_grad
    return Work({"nbdist": ready(run, X, weights), "plain": ready(run, X)}, len(X))


FIRST_CALL = """
import time, numba, numpy as np, nbdist
function = numba.njit(lambda m, c, x: {})
start = time.perf_counter()
function(np.zeros(4), np.eye(4), np.ones((100, 4)))
print(time.perf_counter() - start)
"""


def first_call():
    def contender(body):
        command = [sys.executable, "-c", FIRST_CALL.format(body)]
        return ready(lambda: Seconds(subprocess.check_output(command)))

    return Work(
        {
            "nbdist": contender("nbdist.MultivariateNormal(m, c).loglik_and_grad(x)[0]"),
            "plain": contender("(x - m).sum() + c[0, 0]"),
        }
    )


add_overhead("Normal.logpdf of one integer", "one float", an_integer)
add_overhead("Normal.logpdf of 20 points, with out=", "no out=", with_out)
add_overhead("Normal: build from np.float64 and score", "Python floats", numpy_numbers)
add_overhead("MultivariateNormal gradient with weights, d = 16", "no weights", weighted)
add_overhead("First call of a new njit function, warm cache", "one that only sums", first_call)
