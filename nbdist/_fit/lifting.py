"""Adapt a fitting method to data far from the origin, and to a family of numbers."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nbdist._core.covariance.covariance import Covariance
from nbdist._fit.rows import Rows
from nbdist._fit.sample import Found, Sample, Values

Method = Callable[..., Found]


def centred(method: Method, family: Any, sample: Sample, fixed: Values, **options: Any) -> Found:
    """Run a method on data near the origin, where a location has all its digits."""
    name, centre = "loc" if "loc" in family._members else "mean", sample.bulk()[0]
    moved = {name: fixed[name] - centre} if name in fixed else {}
    values, cause = method(family, sample.rescaled(centre), fixed | moved, **options)
    return Found(values | {name: values[name] + centre}, cause)


def fitted(relative: Any, sample: Any, fixed: Values, **options: Any) -> Found:
    """Run another family's method."""
    if relative._fit_method.streams and isinstance(sample, Sample):
        weights = sample.shares if sample.weighted else None
        sample = Rows.of(sample.as_given(), weights, relative.event_axes)
    return relative._fit_method.function(relative, sample, fixed, **options)


def as_vector(
    relative: Any,
    family: Any,
    sample: Sample | Rows,
    fixed: Values,
    in_units: tuple[str, ...] = ("loc", "scale"),
    reach: float = 1e140,
    **options: Any,
) -> Found:
    """Fit a univariate family as its `relative` in one dimension, in units that cannot overflow.

    `in_units` are the parameters in the units of the data, and `reach` is that of `Sample.bulk`.
    """
    column, unit = sample.as_column(reach)
    names = dict(zip(family._members, relative._members, strict=False))
    units = {name: unit if name in in_units else 1.0 for name in names}
    lifted: Values = {}
    for name, value in fixed.items():
        value = np.full((1,) * len(relative._members[names[name]].axes), value / units[name])[()]
        lifted[names[name]] = Covariance.from_cholesky(value) if name == "scale" else value
    found, cause = fitted(relative, column, lifted, **options)
    values = {}
    for name, own in names.items():
        value = found[own].cholesky if name == "scale" else found[own]
        values[name] = np.asarray(value).item() * units[name]
    return Found(values, cause)
