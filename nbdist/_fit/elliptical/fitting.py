"""The fitting methods of the normals and t's. The driver applies `missing` as it reads the data."""

import math
from typing import Any

from nbdist._fit.adapters import fit_as_vector
from nbdist._fit.driver import fits
from nbdist._fit.elliptical import estimation, factor_analysis
from nbdist._fit.em import ridge as ridges
from nbdist._fit.estimate import Estimate, Values
from nbdist._fit.rows import Rows
from nbdist.distributions.multivariate.multivariate_normal import MultivariateNormal
from nbdist.distributions.multivariate.multivariate_t import MultivariateT
from nbdist.distributions.univariate.normal import Normal
from nbdist.distributions.univariate.student_t import StudentT


def _added(family: Any, rows: Rows, fixed: Values, ridge: float) -> Any:
    """Return what `ridge` adds to each variance."""
    if not ridges.checked(ridge):
        return 0.0
    if family._matrix in fixed:
        raise ValueError(f"ridge has no effect on a fixed {family._matrix}: give only one")
    is_t = "df" in family._parameters and fixed.get("df", 0.0) < math.inf
    return ridge * ridges.variances(rows, robust=is_t)


@fits(MultivariateNormal, streams=True)
def _fit_multivariate_normal(
    family: Any,
    rows: Rows,
    fixed: Values,
    *,
    ridge: float = 0.0,
    factors: int | None = None,
    missing: bool = False,
) -> Estimate:
    added = _added(family, rows, fixed, ridge)
    if factors is not None:
        return factor_analysis.fit(family, rows, fixed, added, factors)
    return estimation.fit(family, rows, fixed, added)


@fits(MultivariateT, streams=True)
def _fit_multivariate_t(
    family: Any, rows: Rows, fixed: Values, *, ridge: float = 0.0, missing: bool = False
) -> Estimate:
    return estimation.fit(family, rows, fixed, _added(family, rows, fixed, ridge))


@fits(Normal, StudentT, streams=True)
def _fit_univariate(
    family: Any, rows: Rows, fixed: Values, *, ridge: float = 0.0, missing: bool = False
) -> Estimate:
    if family is Normal:
        return fit_as_vector(MultivariateNormal, family, rows, fixed, ridge=ridge)
    return fit_as_vector(MultivariateT, family, rows, fixed, max_spreads=1e300, ridge=ridge)
