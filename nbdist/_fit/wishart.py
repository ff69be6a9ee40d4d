"""Fit the Wishart and the inverse Wishart."""

from typing import Any

import numpy as np

from nbdist._core.covariance.covariance import Covariance
from nbdist._fit.driver import fits
from nbdist._fit.sample import Found, Sample, Values
from nbdist._fit.search import root
from nbdist.distributions.matrix.inverse_wishart import InverseWishart
from nbdist.distributions.matrix.wishart import Wishart

_SPARE = np.log([1e-8, 1e12])  # the range of df - (d - 1)


@fits(Wishart, InverseWishart)
def _fit(family: Any, sample: Sample, fixed: Values) -> Found:
    """Find `df` by its slope, with the scale in closed form for each."""
    d = sample.x.shape[1]
    sizes = np.abs(np.diagonal(sample.x, axis1=1, axis2=2)).max(0)
    probe = family(d + 1.0, Covariance.from_diagonal(np.where(sizes > 0, sizes, 1.0)))
    sample.require_density(probe, "is not symmetric and positive definite")
    sample = sample._replace(x=sample.x / 2 + sample.x.mT / 2)
    if family is Wishart:
        typical, power = sample.mean(sample.x), -1
    else:
        typical, power = _inverse(sample.mean(_inverse(sample.x))), 1

    def values(df: float) -> Values:
        return {"df": df, "scale": (typical + typical.T) / 2 * df**power} | fixed

    def slope(t: float) -> float:
        return sample.score(family(**values(d - 1 + np.exp(t))))[1]["df"]

    if "df" in fixed:
        return Found(values(fixed["df"]))
    t = root(slope, *_SPARE)
    cause = "df runs to infinity: the matrices in x hardly differ" if t == _SPARE[1] else ""
    return Found(values(d - 1 + np.exp(t)), cause)


def _inverse(matrices: Any) -> Any:
    """Invert through the correlations, so that units do not matter."""
    deviations = np.sqrt(np.diagonal(matrices, axis1=-2, axis2=-1))
    products = deviations[..., :, None] * deviations[..., None, :]
    return np.linalg.inv(matrices / products) / products
