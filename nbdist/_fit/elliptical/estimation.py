"""Fit a normal or t so that it gives each of its own rows a density, even if it is singular."""

import dataclasses
from typing import Any

import numpy as np

from nbdist._core.covariance.covariance import Covariance
from nbdist._engine.arrays import F64, Floats
from nbdist._fit.data import as_given
from nbdist._fit.elliptical.algorithm import estimate
from nbdist._fit.estimate import Estimate, Values, join_warnings
from nbdist._fit.rows import Rows


def _excludes_rows(family: Any, rows: Rows, values: Values, dtype: np.dtype[Any] = F64) -> bool:
    """Tell whether any row is off a singular support, by more than `dtype`'s rounding."""
    loc, matrix = values[family._centre], values[family._matrix]
    if matrix.rank == matrix.dimension:
        return False
    constant = matrix.variances == 0
    if matrix.rank == np.count_nonzero(~constant) and np.all((rows.extremes == loc)[:, constant]):
        return False
    dist = family._build(values)
    logpdf = dist.marginal_logpdf if rows.has_missing else dist.logpdf
    return bool(rows.reduce(lambda x, _: np.isinf(logpdf(as_given(x, dtype))).sum()))


def _widened(rows: Rows, loc: Floats, matrix: Covariance) -> Covariance:
    """Return a singular matrix whose support has enough slack to take in every row."""

    def distances_off_support(x: Floats, _: Floats) -> Floats:
        r = np.nan_to_num(x - loc)
        return abs(r - matrix.colorize(matrix.whiten(r))).max(0, initial=0.0)

    slack = rows.reduce(distances_off_support, np.maximum, 3 * len(loc))
    return Covariance.from_factor(matrix.root, slack=slack * np.sqrt(matrix.dimension))


def fit(family: Any, rows: Rows, fixed: Values, added: Any) -> Estimate:
    """Return all the parameters. A ridge has `added` to the variances."""
    name = family._matrix
    values, warning = estimate(family, rows, fixed, added)
    if name in fixed:
        if _excludes_rows(family, rows, values, rows.given_dtype):
            raise ValueError("some rows of x are off the support of the singular matrix")
        return Estimate(values, warning)
    if _excludes_rows(family, rows, values):
        # A few rows are off by more than rounding, so fit again and put nothing down to rounding.
        values, warning = estimate(family, dataclasses.replace(rows, magnitude=0.0), fixed, added)
        if _excludes_rows(family, rows, values):  # those rows have almost no weight
            values[name] = _widened(rows, values[family._centre], values[name])
    if (rank := values[name].rank) < (d := values[name].dimension):
        singular = (
            f"x varies in only {rank} of its {d} dimensions, so the result is singular, and gives"
            " -inf off their plane"
        )
        warning = join_warnings(singular, warning)
    return Estimate(values, warning)


def predictive(family: Any, rows: Rows, fixed: Values) -> Estimate:
    """Return the t that a new row follows, if these are from a normal with unknown parameters."""
    if (n := rows.count) <= (d := rows.event_shape[0]):
        raise ValueError(f"too few rows: x has {n}, and needs {d + 1}")
    values, warning = fit(family, rows, {"df": np.inf}, 0.0)
    df = n - int(values["scale"].rank)
    scale = values["scale"].scaled(np.sqrt((n + 1) / df))
    return Estimate(values | {"df": df, "scale": scale}, warning)
