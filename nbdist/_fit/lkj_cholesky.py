"""Fit the LKJ distribution."""

from typing import Any

from nbdist._fit.driver import fits
from nbdist._fit.sample import Found, Sample, Values
from nbdist._fit.search import along
from nbdist.distributions.matrix.lkj_cholesky import LKJCholesky


@fits(LKJCholesky)
def _fit(family: Any, sample: Sample, fixed: Values) -> Found:
    sample.require_density(family(fixed["d"]), f"must be {family.support.text}")
    return along(family, sample, "eta", fixed)
