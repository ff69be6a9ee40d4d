"""Reuse a fitting method: on centred data, for a related family, or for a univariate one."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nbdist._core.covariance.covariance import Covariance
from nbdist._fit.data import Data
from nbdist._fit.estimate import Estimate, Values
from nbdist._fit.rows import Rows
from nbdist._fit.sample import Sample


def fit_centred(
    method: Callable[..., Estimate], family: Any, sample: Sample, fixed: Values, **options: Any
) -> Estimate:
    """Run a method on the data less their centre, so that the location has all its digits."""
    name = "loc" if "loc" in family._parameters else "mean"
    centre = sample.centre_and_spread()[0]
    moved = {name: fixed[name] - centre} if name in fixed else {}
    values, warning = method(family, sample.rescaled(centre), fixed | moved, **options)
    return Estimate(values | {name: values[name] + centre}, warning)


def fit_as(family: Any, data: Data, fixed: Values, **options: Any) -> Estimate:
    """Run the method that another family has registered."""
    if family._fit_method.streams and isinstance(data, Sample):
        data = Rows.of(data.as_given(), data.weights if data.weighted else None, family.event_axes)
    return family._fit_method.function(family, data, fixed, **options)


def fit_as_vector(
    multivariate: Any,
    family: Any,
    data: Data,
    fixed: Values,
    in_units: tuple[str, ...] = ("loc", "scale"),
    max_spreads: float = 1e140,
    **options: Any,
) -> Estimate:
    """Fit a univariate family as its `multivariate` form in one dimension.

    The data are divided by a unit from `Data.as_column`, which also scales the parameters that are
    `in_units`. The two families list their parameters in the same order.
    """
    column, unit = data.as_column(max_spreads)
    counterparts = dict(zip(family._parameters, multivariate._parameters, strict=False))
    units = {name: unit if name in in_units else 1.0 for name in counterparts}
    given: Values = {}
    for name, value in fixed.items():
        other = counterparts[name]
        value = np.full((1,) * len(multivariate._parameters[other].axes), value / units[name])[()]
        given[other] = Covariance.from_cholesky(value) if name == "scale" else value
    found, warning = fit_as(multivariate, column, given, **options)
    values = dict(fixed)
    for name, other in counterparts.items():
        if name not in fixed:
            value = np.sqrt(found[other].variances) if name == "scale" else found[other]
            values[name] = np.asarray(value).item() * units[name]
    return Estimate(values, warning)
