"""How `fit` finds each of the normals and t's."""

import math
from typing import Any

from nbdist._fit.driver import fits
from nbdist._fit.elliptical import em
from nbdist._fit.elliptical.estimation import on_support
from nbdist._fit.elliptical.factors import factor_analysis
from nbdist._fit.lifting import as_vector
from nbdist._fit.rows import Rows
from nbdist._fit.sample import Found, Values
from nbdist.distributions.multivariate.multivariate_normal import MultivariateNormal
from nbdist.distributions.multivariate.multivariate_t import MultivariateT
from nbdist.distributions.univariate.normal import Normal
from nbdist.distributions.univariate.student_t import StudentT


def _added(family: Any, rows: Rows, fixed: Values, ridge: float) -> Any:
    """Return what `ridge` adds to each variance."""
    if em.checked(ridge) and family._matrix in fixed:
        raise ValueError(f"ridge has no effect on a fixed {family._matrix}: give only one")
    is_t = "df" in family._members and fixed.get("df", 0.0) < math.inf
    return ridge and ridge * em.scales(rows, is_t)


@fits(MultivariateNormal, streams=True)
def _fit_multivariate_normal(
    family: Any,
    rows: Rows,
    fixed: Values,
    *,
    ridge: float = 0.0,
    factors: int | None = None,
    missing: bool = False,
) -> Found:
    if factors is not None:
        return factor_analysis(family, rows, fixed, _added(family, rows, fixed, ridge), factors)
    return on_support(family, rows, fixed, _added(family, rows, fixed, ridge))


@fits(MultivariateT, streams=True)
def _fit_multivariate_t(
    family: Any, rows: Rows, fixed: Values, *, ridge: float = 0.0, missing: bool = False
) -> Found:
    return on_support(family, rows, fixed, _added(family, rows, fixed, ridge))


@fits(Normal, streams=True)
def _fit_normal(
    family: Any, rows: Rows, fixed: Values, *, ridge: float = 0.0, missing: bool = False
) -> Found:
    return as_vector(MultivariateNormal, family, rows, fixed, ridge=ridge)


@fits(StudentT, streams=True)
def _fit_student_t(
    family: Any, rows: Rows, fixed: Values, *, ridge: float = 0.0, missing: bool = False
) -> Found:
    return as_vector(MultivariateT, family, rows, fixed, reach=1e300, ridge=ridge)
