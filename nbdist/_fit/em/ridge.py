"""The `ridge` option, which adds a fraction of each column's variance to a matrix's diagonal."""

import numbers
from typing import Any

import numpy as np

from nbdist._engine.arrays import Floats
from nbdist._fit.rows import Rows

_OUTLIER = 30  # median absolute deviations, which for a normal are 20 standard deviations


def checked(ridge: float) -> float:
    """Return `ridge`, and raise `ValueError` unless it is a valid fraction."""
    if not isinstance(ridge, numbers.Real) or not 0 <= float(ridge) < np.inf:
        raise ValueError(f"ridge must be one number, finite and not negative, not {ridge!r}")
    return ridge


def variances(rows: Rows, robust: bool) -> Floats:
    """Return the variances of which a ridge is a fraction; 1 for a constant column.

    `robust` leaves outliers out, for a law that would otherwise be unaffected by them.
    """
    found, (low, high) = rows.means_and_variances()[1], rows.extremes
    if np.any(lost := (found < 1e-300) & (low < high) & (high - low < 1e-140)):
        raise ValueError(f"the variance of column {rows.name(np.argmax(lost))} of x underflows")
    one = np.float64(rows.reader.unit) ** -2
    if robust:
        (centre, spread), some = rows.centre_and_spread(1e300), rows.preview
        limits = centre + np.outer([-_OUTLIER, _OUTLIER], spread)
        if np.any((low < limits[0]) | (high > limits[1])):
            found = np.minimum(rows.means_and_variances(limits)[1], found)
        # A column that is constant but for a stray value has no spread to judge that value by.
        nearly_constant = np.sum(abs(some - centre) > 0, 0) <= min(2, len(some) // 10)
        found = np.where(nearly_constant, np.minimum(found, one), found)
    return np.where(found > 0, found, one)


def per_step(added: Any, observed: Any) -> Any:
    """Return what each step adds to the variances of columns with this `observed` fraction.

    Imputation carries the last step's addition over, so the full amount would accumulate. This
    keeps the total within 1.25 times `added`.
    """
    return added * np.minimum(1.25 * observed, 1.0)
