"""Fit the beta and the Dirichlet."""

from typing import Any

import numpy as np
import scipy

from nbdist._core.domains import SIMPLEX, UNIT_INTERVAL
from nbdist._engine import arrays
from nbdist._engine.arrays import Floats
from nbdist._engine.elementwise import evaluate
from nbdist._fit.driver import fits
from nbdist._fit.estimate import NO_SPREAD, Estimate, Values
from nbdist._fit.families.positive import log_mean_excess
from nbdist._fit.optimize import maximize_positive, root
from nbdist._fit.sample import Sample
from nbdist.distributions.multivariate.dirichlet import Dirichlet
from nbdist.distributions.univariate.beta import Beta
from nbdist.kernels.special.gamma import digamma_error


def _concentrations(sample: Sample, x: Floats) -> Floats:
    """Return the concentrations whose law has the same mean logarithms as the proportions `x`.

    They are ``total mean exp(v)``. With ``e(a) = log(a) - psi(a)``, each v solves
    ``v = e(alpha) - e(total) - excess``, in which nothing cancels however large the total.
    """
    if np.any(edge := x <= 0):
        where = arrays.first_index(np.asarray(edge.any(1)))[1]
        raise ValueError(
            f"x{where} is on the edge of the support, so the likelihood has no maximum"
        )
    if np.all(x == x[0]):
        raise ValueError(NO_SPREAD)
    mean = sample.mean(x)
    excess = log_mean_excess(sample, x, mean)

    def shifts(total: float) -> Floats:
        floor = excess + evaluate(digamma_error, a=total)
        psi = np.log(total) + np.log(mean) - floor
        guess = np.where(psi > -2.22, np.exp(psi) + 0.5, -1 / (psi + np.euler_gamma))  # Minka's
        v = np.log(guess) - np.log(total) - np.log(mean)
        for _ in range(6):
            alpha = np.exp(v + np.log(total) + np.log(mean))
            slope = alpha * scipy.special.polygamma(1, alpha)
            v = v - (v - evaluate(digamma_error, a=alpha) + floor) / slope
        return v

    total = np.exp(root(lambda t: float(mean @ np.expm1(shifts(np.exp(t)))), -30.0, 600.0))
    return np.exp(shifts(total) + np.log(total) + np.log(mean))


@fits(Beta)
def _fit_beta(family: Any, sample: Sample, fixed: Values) -> Estimate:
    UNIT_INTERVAL.require(sample.x, "x")
    if fixed:
        return maximize_positive(family, sample, "b" if "a" in fixed else "a", fixed)
    a, b = _concentrations(sample, np.c_[sample.x, 1 - sample.x])
    return Estimate({"a": a, "b": b})


@fits(Dirichlet)
def _fit_dirichlet(family: Any, sample: Sample, fixed: Values) -> Estimate:
    sample.require_density(family(np.ones(sample.x.shape[1])), f"must be {SIMPLEX.text}")
    return Estimate({"alpha": _concentrations(sample, sample.x / sample.x.sum(1, keepdims=True))})
