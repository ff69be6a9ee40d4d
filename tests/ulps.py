"""Measure the normal cdf family against mpmath, in units of the last place."""

import mpmath as mp
import numpy as np

import nbdist
from tools.references import gaussian

FUNCTIONS = ("ndtr", "log_ndtr", "ndtri", "ndtri_exp", "erfcx", "inverse_mills")


def inputs(name, dtype, n):
    """Return points that cover every binade of a function's domain, and its centre densely."""
    rng, info = np.random.default_rng(1), np.finfo(dtype)
    sizes = 2 ** rng.uniform(info.minexp - info.nmant, info.maxexp - 0.01, n)
    edge = 39 if dtype is np.float64 else 14.5
    if name == "ndtri":
        near_one = 1 - 2 ** rng.uniform(-info.nmant, 0, n)
        x = [sizes[sizes < 1], rng.random(n), near_one, 10 ** rng.uniform(-8, -1, n)]
    elif name == "ndtri_exp":
        x = [-sizes, -(10 ** rng.uniform(-8, 3, 2 * n)), -rng.exponential(2, n)]
    else:
        x = [sizes * rng.choice([-1, 1], n), rng.uniform(-edge, edge, n), rng.normal(0, 2, 2 * n)]
    x = np.concatenate(x).astype(dtype)
    return x[(x != 0) & (x != 1)]


def worst(name, dtype, n):
    """Return the largest error, and where it is."""
    x = inputs(name, dtype, n)
    got = getattr(nbdist.special, name)(x)
    assert got.dtype == dtype
    errors = []
    for at, value in zip(x.tolist(), got.tolist(), strict=True):
        with mp.workdps(40 + 2 * max(0, int(mp.log10(abs(at))) * (name == "ndtri_exp"))):
            exact = getattr(gaussian, name)(mp.mpf(at))
        if abs(exact) > float(np.finfo(dtype).max):
            errors.append(0 if value == mp.sign(exact) * mp.inf else np.inf)
        else:
            errors.append(float(abs(value - exact) / float(np.spacing(dtype(abs(exact))))))
    return np.max(errors), x[np.argmax(errors)]
