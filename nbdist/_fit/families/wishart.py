"""Fit the Wishart and the inverse Wishart."""

from typing import Any

import numpy as np

from nbdist._core.covariance.covariance import Covariance
from nbdist._fit.driver import fits
from nbdist._fit.estimate import Estimate, Values
from nbdist._fit.matrices import numpy_inverse
from nbdist._fit.optimize import root
from nbdist._fit.sample import Sample
from nbdist.distributions.matrix.inverse_wishart import InverseWishart
from nbdist.distributions.matrix.wishart import Wishart

_LOG_RANGE = np.log([1e-8, 1e12])  # the range of df - (d - 1)


@fits(Wishart, InverseWishart)
def _fit(family: Any, sample: Sample, fixed: Values) -> Estimate:
    """Find `df` at the root of its derivative, with the scale in closed form for each."""
    d = sample.x.shape[1]
    sizes = np.abs(np.diagonal(sample.x, axis1=1, axis2=2)).max(0)
    probe = family(d + 1.0, Covariance.from_diagonal(np.where(sizes > 0, sizes, 1.0)))
    sample.require_density(probe, "is not symmetric and positive definite")
    sample = sample.with_x(sample.x / 2 + sample.x.mT / 2)
    if family is Wishart:
        typical, power = sample.mean(sample.x), -1
    else:
        typical, power = numpy_inverse(sample.mean(numpy_inverse(sample.x))), 1

    def values(df: float) -> Values:
        return {"df": df, "scale": (typical + typical.T) / 2 * df**power} | fixed

    def derivative(t: float) -> float:
        return sample.score(family(**values(d - 1 + np.exp(t))))[1]["df"]

    if "df" in fixed:
        return Estimate(values(fixed["df"]))
    t = root(derivative, *_LOG_RANGE)
    warning = "df runs to infinity: the matrices in x hardly differ" if t == _LOG_RANGE[1] else ""
    return Estimate(values(d - 1 + np.exp(t)), warning)
