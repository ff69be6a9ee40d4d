"""Take arrays as users hold them, without copying a large one whole."""

import math
import numbers
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbdist._engine.routing import is_on_device

F32, F64 = np.dtype(np.float32), np.dtype(np.float64)
PYTHON_NUMBERS = (float, int, bool)


class Table:
    """A pandas object that is converted a slab at a time."""

    def __init__(self, data: Any, name: str) -> None:
        self.data, self.name, self.shape, self.ndim = data, name, data.shape, data.ndim
        kinds = set(data.dtypes) if data.ndim == 2 else {data.dtype}
        kinds = {getattr(kind, "subtype", kind) if kind.kind != "O" else kind for kind in kinds}
        self.plain = all(kind.kind in "fiub" for kind in kinds)
        narrow = self.plain and all(kind.kind == "f" and kind.itemsize <= 4 for kind in kinds)
        self.dtype = F32 if narrow else F64

    def __getitem__(self, index: tuple[slice, ...]) -> "Table":
        return Table(self.data.iloc[index if self.ndim == 2 else index[0]], self.name)

    def __array__(self, dtype: Any = None, copy: Any = None) -> NDArray[Any]:
        if self.plain:
            return self.data.to_numpy(dtype or self.dtype, na_value=np.nan)
        return _from_objects(self.data.to_numpy(object), self.name)


def _from_objects(items: NDArray[Any], name: str) -> NDArray[Any]:
    missing = getattr(sys.modules.get("pandas"), "NA", None)

    def convert(item: Any) -> float:
        if item is None or item is missing or item is np.ma.masked:
            return math.nan
        is_complex = isinstance(item, numbers.Complex) and not isinstance(item, numbers.Real)
        if is_complex or not isinstance(item, numbers.Number | np.bool_):
            raise TypeError(f"{name} must hold real numbers, not {type(item).__name__}")
        return float(item)  # type: ignore[arg-type]

    return np.fromiter(map(convert, items.flat), F64, items.size).reshape(items.shape)


def source(value: Any, name: str) -> Any:
    """Return `value` with a shape and a real dtype, to be sliced and then passed to `clean`."""
    if type(value) is not np.ndarray:
        pandas = sys.modules.get("pandas")
        if pandas and isinstance(value, pandas.DataFrame | pandas.Series):
            return Table(value, name)
        if isinstance(value, list | tuple) and any(map(np.ma.isMaskedArray, value)):
            return source(np.ma.stack(value), name)
        if is_on_device(value):
            raise TypeError(f"{name} is on a GPU, where it is not supported: copy it to the host")
        if not np.ma.isMaskedArray(value):
            value = np.asarray(value)
    if value.dtype.kind in "fiub":
        return value
    if value.dtype.kind == "O":
        return _from_objects(np.where(np.ma.getmaskarray(value), np.array(None), value), name)
    raise TypeError(f"{name} must hold real numbers, not {value.dtype}")


def clean(array: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Return a plain, aligned array of `dtype`, with NaN for what is missing."""
    if type(array) is np.ndarray and array.dtype == dtype and array.flags.aligned:
        return array
    with np.errstate(over="ignore"):
        if np.ma.isMaskedArray(array):
            values = np.array(array.data, dtype)
            np.copyto(values, np.nan, where=array.mask)
            return values
        return np.require(array, dtype, ["A", "E"])


def floats(value: Any, name: str) -> NDArray[Any]:
    """Return `value` whole, as a clean array of float32 or float64."""
    if type(value) is np.ndarray and value.dtype is F64 and value.flags.aligned:
        return value
    array = source(value, name)
    return clean(array, F32 if precision(array, array) is F32 else F64)


def as_bits(value: Any, name: str) -> NDArray[np.uint64]:
    """Return 64-bit integers, signed or not, as their bits."""
    if isinstance(value, int) and not -(2**63) <= value < 2**64:
        raise ValueError(f"{name} must fit in 64 bits, but is {value}")
    array = np.asarray(value)
    if array.dtype.kind not in "iu":
        raise TypeError(f"{name} must hold integers, not {array.dtype}")
    return array.astype(np.uint64, copy=False)


def precision(value: Any, array: Any) -> np.dtype[Any] | None:
    """Return the float type that `value`, held as `array`, asks for; None for a Python number."""
    if type(value) in PYTHON_NUMBERS:
        return None
    return F32 if array.dtype.kind == "f" and array.dtype.itemsize <= 4 else F64


def promote(*dtypes: np.dtype[Any] | None) -> np.dtype[Any]:
    """Return float32 if something asks for it and nothing asks for more, else float64."""
    asked = {dtype for dtype in dtypes if dtype is not None}
    return F32 if asked == {F32} else F64


def float_type(dtype: Any) -> np.dtype[Any]:
    """Return `dtype` as float32 or float64, and refuse any other."""
    if np.dtype(dtype) not in (F32, F64):
        raise TypeError(f"dtype must be float32 or float64, not {np.dtype(dtype)}")
    return F32 if np.dtype(dtype) == F32 else F64


def broadcast(**shapes: tuple[int, ...]) -> tuple[int, ...]:
    """Broadcast named batch shapes."""
    if len(distinct := set(shapes.values()) - {()}) <= 1:
        return distinct.pop() if distinct else ()
    try:
        return np.broadcast_shapes(*distinct)
    except ValueError:
        listed = ", ".join(f"{name} {shape}" for name, shape in shapes.items())
        raise ValueError(f"these batch shapes do not broadcast: {listed}") from None


def first_index(mask: NDArray[np.bool_]) -> tuple[tuple[int, ...], str]:
    """Return the first index where `mask` holds, and a phrase for it in an error message."""
    index = tuple(map(int, np.unravel_index(np.argmax(mask), np.shape(mask))))
    return index, f" at index {index[0] if len(index) == 1 else index}" if index else ""


def require_finite(array: NDArray[Any], name: str) -> None:
    """Refuse an array that holds NaN or infinity."""
    if np.any(bad := ~np.isfinite(array)):
        index, where = first_index(bad)
        raise ValueError(f"{name} must be finite, not {array[index]}{where}")


def require_fit(out: Any, writable: bool, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    """Refuse an `out` that cannot hold a result."""
    if out.shape != shape:
        raise ValueError(f"out has shape {out.shape}, but the result has shape {shape}")
    if out.dtype != dtype:
        raise TypeError(f"out has dtype {out.dtype}, but the result has dtype {dtype}")
    if not writable:
        raise ValueError("out is read-only")
    if 0 not in shape and any(n > 1 and not s for n, s in zip(shape, out.strides, strict=True)):
        raise ValueError("out overlaps itself")


def output(
    out: Any, shape: tuple[int, ...], dtype: np.dtype[Any], *inputs: Any, in_place: bool = False
) -> NDArray[Any]:
    """Return a new array for a result, or the caller's once it is known to be fit.

    With `in_place`, the caller's array may be one of the inputs, item for item.
    """
    if out is None:
        like = [a for a in inputs if isinstance(a, np.ndarray) and a.shape == shape]
        return np.empty(shape, dtype, "F" if in_place and like and like[0].flags.fnc else "C")
    if not isinstance(out, np.ndarray) or np.ma.isMaskedArray(out):
        raise TypeError(f"out must be a NumPy array, not {type(out).__name__}")
    require_fit(out, out.flags.writeable, shape, dtype)
    for array in inputs:
        if isinstance(array, np.ndarray) and np.shares_memory(out, array):
            same = out.__array_interface__ == array.__array_interface__
            if not (in_place and same):
                raise ValueError("out overlaps an input")
    return np.asarray(out)
