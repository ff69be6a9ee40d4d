"""Declarations of a family's parameters, which drive checks in Python and in compiled code."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nbdist._core.covariance import Covariance
from nbdist._core.immutable import index_batch
from nbdist._core.packing import MATRIX
from nbdist._engine import arrays
from nbdist._engine.formula import FACTOR, Role, Slot
from nbdist._jit import Mask, Real, kernel
from nbdist.kernels import covariance, factoring
from nbdist.kernels.elementary import INF


class Domain(NamedTuple):
    """The values that a parameter may take, or a condition on several parameters.

    `accepts` is a kernel that also works on NumPy arrays, and `text` completes "must be". A
    condition's message starts with `subject`, or else with the name of its first argument.
    """

    accepts: Callable[..., Any]
    text: str
    subject: str = ""


@kernel(simd=True)
def _finite(x: Real) -> Mask:
    return (x > -INF) & (x < INF)


@kernel(simd=True)
def _positive(x: Real) -> Mask:
    return (x > 0.0) & (x < INF)


@kernel(simd=True)
def _above_zero(x: Real) -> Mask:
    return x > 0.0


@kernel(simd=True)
def _number(x: Real) -> Mask:
    return x == x


REAL = Domain(_finite, "finite")
POSITIVE = Domain(_positive, "positive and finite")
POSITIVE_OR_INFINITE = Domain(_above_zero, "positive")
REAL_OR_INFINITE = Domain(_number, "a number")


class Parameter:
    """A parameter that is a number, or an array with one letter of `axes` for each axis.

    Parameters
    ----------
    domain : Domain
        What each entry may be.
    axes : str
        Axes with the same letter, in any parameter or in `event_axes`, have the same length.
    """

    def __init__(self, domain: Domain = REAL, axes: str = "") -> None:
        self.domain, self.axes, self.slot = domain, axes, Slot(Role.READ, len(axes))

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else self.show(instance._values[self.name], instance.dtype)

    def show(self, value: Any, dtype: np.dtype[Any]) -> Any:
        """Return a stored value as users see it."""
        if type(value) is np.ndarray:
            value.setflags(write=False)
        return dtype.type(value) if type(value) is float else value

    def take(self, value: Any, singular: str) -> Any:
        """Return a checked copy to store: a Python float stays one, so that it does not promote."""
        if type(value) in arrays.PYTHON_NUMBERS and not self.axes:
            number = float(value)
            if self.domain.accepts(number):
                return number
        stored = arrays.floats(value, self.name).copy()
        batch_ndim = stored.ndim - len(self.axes)
        if batch_ndim < 0 or (not stored.size and 0 in stored.shape[batch_ndim:]):
            wanted = f"(..., {', '.join(self.axes)})"
            raise ValueError(f"{self.name} has shape {stored.shape}, but must have shape {wanted}")
        accepted = self.domain.accepts(stored)
        if np.count_nonzero(accepted) < stored.size:
            index, where = arrays.first_index(~accepted)
            raise ValueError(f"{self.name} must be {self.domain.text}, not {stored[index]}{where}")
        return stored if stored.ndim else stored[()]

    def shape(self, value: Any) -> tuple[int, ...]:
        """Return a stored value's batch and event axes."""
        return getattr(value, "shape", ())

    def operand(self, value: Any) -> Any:
        """Return what kernels get of a stored value."""
        return value

    def pick(self, value: Any, batch_shape: tuple[int, ...], index: Any) -> Any:
        """Return a stored value's part in some members of the batch."""
        return index_batch(value, len(self.axes), batch_shape, index)

    def cast(self, value: Any, dtype: np.dtype[Any]) -> Any:
        """Return a stored value in another precision, to be taken again."""
        with np.errstate(over="ignore"):
            return np.asarray(value, dtype)


class MatrixParameter(Parameter):
    """A covariance or scale matrix, whose two axes are both `axis`. Kernels get it packed."""

    def __init__(self, axis: str) -> None:
        super().__init__(REAL, 2 * axis)
        self.slot = FACTOR

    def show(self, value: Covariance, dtype: np.dtype[Any]) -> Any:
        return value.matrix

    def take(self, value: Any, singular: str) -> Covariance:
        if not isinstance(value, Covariance):
            needs = factoring.ROOT if singular == "moments" else factoring.SUPPORT_AND_ROOT
            value = Covariance._from(MATRIX, value, self.name, needs)
        elif np.count_nonzero(np.isnan(value._packed[..., covariance.LOGDET])):
            raise ValueError(f"{self.name} is a Covariance that compiled code found not valid")
        if singular == "spark":
            return value._projected()
        if singular == "raise" and np.count_nonzero(
            lacking := value._packed[..., covariance.SUPPORT]
        ):
            index, where = arrays.first_index(lacking)
            rank = f"rank {np.asarray(value.rank)[index]} of {value._d}"
            raise ValueError(f"{self.name}{where} is singular ({rank}), and must have full rank")
        return value

    def shape(self, value: Covariance) -> tuple[int, ...]:
        return (*value._packed.shape[:-1], value._d, value._d)

    def operand(self, value: Covariance) -> Any:
        return value._packed

    def pick(self, value: Covariance, batch_shape: tuple[int, ...], index: Any) -> Covariance:
        return value._replace(index_batch(value._packed, 1, batch_shape, index))

    def cast(self, value: Covariance, dtype: np.dtype[Any]) -> Covariance:
        return value.astype(dtype)


@functools.lru_cache(256)
def measure(family: Any, *shapes: tuple[int, ...]) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Return the batch shape and the event shape, from the parameters' shapes."""
    lengths: dict[str, tuple[int, str]] = {}
    batches = {}
    for parameter, shape in zip(family._parameters.values(), shapes, strict=True):
        split, said = len(shape) - len(parameter.axes), f"{parameter.name} has shape {shape}"
        batches[parameter.name] = shape[:split]
        for axis, length in zip(parameter.axes, shape[split:], strict=True):
            expected, witness = lengths.setdefault(axis, (length, said))
            if length != expected:
                raise ValueError(f"{witness}, but {said}")
    return arrays.broadcast(**batches), tuple(lengths[axis][0] for axis in family.event_axes)
