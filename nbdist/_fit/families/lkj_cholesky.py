"""Fit the LKJ distribution."""

from typing import Any

from nbdist._fit.driver import fits
from nbdist._fit.estimate import Estimate, Values
from nbdist._fit.optimize import maximize_positive
from nbdist._fit.sample import Sample
from nbdist.distributions.matrix.lkj_cholesky import LKJCholesky


@fits(LKJCholesky)
def _fit(family: Any, sample: Sample, fixed: Values) -> Estimate:
    sample.require_density(family(fixed["d"]), f"must be {family.support.text}")
    return maximize_positive(family, sample, "eta", fixed)
