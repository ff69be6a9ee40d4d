"""What `Sample` and `Rows` have in common: the checks on a fit's data, and its rough statistics."""

import abc
import dataclasses
from typing import Any, Self, TypeAlias

import numpy as np

from nbdist._engine import arrays
from nbdist._engine.arrays import F32, F64, Floats
from nbdist._engine.tables import rounded

PREVIEW = 1000
"""The number of rows from which rough statistics are taken."""

Fault: TypeAlias = tuple[str, tuple[int, ...]]
"""The start of an error message about a bad number, and that number's index."""


def require_shape(shape: tuple[int, ...], event_axes: str) -> None:
    """Raise `ValueError` unless the data have one row for each point."""
    square = event_axes == "dd"
    if len(shape) != 1 + len(event_axes) or 0 in shape[1:] or (square and shape[1] != shape[2]):
        wanted = ", ".join(["rows", *event_axes]) if event_axes else "rows,"
        raise ValueError(f"x has shape {shape}, but must have shape ({wanted})")


def require_weight_for_each_row(x: Any, weights: Any) -> None:
    """Raise `ValueError` unless the weights, if there are any, match the rows."""
    if weights is not None and weights.shape != x.shape[:1]:
        raise ValueError(f"weights has shape {weights.shape}, but x has shape {x.shape}")


def bad_value(x: Floats, missing: bool | None = None) -> Fault | None:
    """Return the first entry that is not allowed. `missing` is None if it is not an option."""
    if not np.any(bad := np.isinf(x) if missing else ~np.isfinite(x)):
        return None
    index = arrays.first_index(bad)[0]
    wanted = "finite" if missing else "finite, with no NaN"
    hint = " (or pass missing=True)" if missing is False and np.isnan(x[index]) else ""
    return f"x must be {wanted}{hint}, but is {x[index]}", index


def bad_weight(weights: Floats | None) -> Fault | None:
    """Return the first weight that is negative or not finite."""
    if weights is None or not np.any(bad := ~((weights >= 0) & (weights < np.inf))):
        return None
    index = arrays.first_index(bad)[0]
    return f"weights must be finite and not negative, but is {weights[index]}", index


def require_no(fault: Fault | None) -> None:
    """Raise `ValueError` for a fault."""
    if fault:
        raise ValueError(fault[0] + arrays.at_index(fault[1]))


def total_frequency(weights: Floats | None) -> float:
    """Return the number of rows that weights stand for, capped so that it cannot overflow."""
    return 0.0 if weights is None else float(np.minimum(weights, 1e9).sum())


def narrowest_dtype(x: Any) -> np.dtype[Any]:
    """Return float32 if any column of the user's data is rounded to that or further."""
    return F32 if arrays.rounding(F64, x) else F64


def float32_columns(x: Floats) -> Any:
    """Tell which columns hold only numbers that float32 can represent."""
    return np.all((x == x.astype(F32)) | np.isnan(x), axis=0)


def as_given(x: Floats, given_dtype: np.dtype[Any]) -> Any:
    """Return float64 rows, marked so that a test of the support allows for their rounding."""
    return x if given_dtype == F64 else rounded(x, given_dtype)


def _median(values: Floats) -> Floats:
    """Return each coordinate's upper median, ignoring NaN."""
    middle = np.count_nonzero(values == values, axis=0, keepdims=True) // 2
    return np.take_along_axis(np.sort(values, axis=0), middle, 0)[0]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Data(abc.ABC):
    """The checked rows of a fit. Rows of zero weight have been dropped."""

    weighted: bool
    frequency: float
    """The sum of the weights as they were given, or 0 if none were."""
    magnitude: Any
    """Each coordinate's largest size before any centring, which limits a location's resolution."""
    given_dtype: np.dtype[Any]
    """The narrowest type that the rows came in."""
    is_float32: Any
    """Which coordinates were rounded to float32. The columns of a data frame can differ."""

    @property
    @abc.abstractmethod
    def count(self) -> int:
        """The number of rows."""

    @property
    @abc.abstractmethod
    def event_shape(self) -> tuple[int, ...]:
        """The shape of a row, as it was given."""

    @property
    @abc.abstractmethod
    def extremes(self) -> Floats:
        """Each coordinate's minimum and maximum."""

    @property
    @abc.abstractmethod
    def preview(self) -> Floats:
        """Up to `PREVIEW` of the rows."""

    @abc.abstractmethod
    def as_column(self, max_spreads: float = 1e140) -> tuple[Self, float]:
        """Return numbers as a column, in a unit that keeps their squares in range, and the unit."""

    @property
    def size(self) -> float:
        """The sample size: the number of rows, or the sum of their frequencies if that is more."""
        return max(self.count, self.frequency)

    @property
    def rounding(self) -> Any:
        """About how far rounding may have moved each coordinate of a row."""
        return 2 * np.where(self.is_float32, np.finfo(F32).eps, np.finfo(F64).eps) * self.magnitude

    def centre_and_spread(self, max_spreads: float = 1e140) -> tuple[Floats, Floats]:
        """Return about each coordinate's median, and its median absolute deviation.

        The spread is positive, and large enough that no row lies over `max_spreads` of it from the
        centre. With the default, squares do not overflow.
        """
        some, (low, high) = self.preview, self.extremes
        centre = np.fmax(_median(some), low)
        # Ties at the centre, such as a sparse column's zeros, say nothing about the spread.
        typical = _median(np.where(some == centre, np.nan, abs(some - centre)))
        widest = np.maximum(high - centre, centre - low)
        spread = np.where(typical > 0, np.maximum(typical, widest / max_spreads), widest)
        return centre, np.where(spread > 0, spread, np.where(centre == 0, 1.0, abs(centre)))
