"""Results and scratch in compiled code, which the caller may or may not supply."""

from typing import Any

import numpy as np
from numba.core import cgutils, errors, types

from nbdist._jit.calls import Call, lent, on_cuda, primitive
from nbdist._jit.compiler import call, kernel
from nbdist._jit.primitives import Array, Real, borrow

NAN = float("nan")


@kernel(allocates=True)
def _empty(shape: int | tuple[int, ...], unit: Real) -> Array:
    return np.empty(shape, type(unit))


def _type_empty_for(context: Any, given: types.Type, shape: Any, unit: types.Type) -> Call:
    if given != types.none:
        proper = isinstance(given, types.Array) and given.mutable and given.dtype == unit
        if not proper:
            raise errors.TypingError(f"out= or work= must be a writable {unit} array, not {given}")
        if isinstance(shape, types.BaseTuple) and given.ndim != len(shape):
            raise errors.TypingError(f"out= or work= must have {len(shape)} axes, not {given.ndim}")
        return lent(Call(given, lambda context, builder, array, *_: array))
    if on_cuda(context):
        raise errors.TypingError(
            "a CUDA kernel cannot allocate: pass out= or work=, such as a cuda.local.array"
        )
    inner = call(_empty, context, shape, unit)
    return Call(
        inner.returns, lambda context, builder, _, *rest: inner.emit(context, builder, *rest)
    )


@primitive(_type_empty_for)
def empty_for(given: Array | None, shape: int | tuple[int, ...], unit: Real) -> Array:
    """Return `given`, or if it is None a new array of the type of `unit`.

    With a length for `shape`, `given` may have any number of axes.
    """
    return np.empty(shape, type(unit)) if given is None else given


@kernel(inline=False)
def _fill_vector(out: Array) -> None:
    for i in range(len(out)):
        out[i] = NAN


@kernel(inline=False)
def _fill_any(out: Array) -> None:
    for index in np.ndindex(out.shape):
        out[index] = NAN


def _type_fill(context: Any, out: types.Array) -> Call:
    if not isinstance(out.dtype, types.Float):
        return Call(types.none, lambda *_: None)
    return call(_fill_vector if out.ndim == 1 else _fill_any, context, out)


@primitive(_type_fill)
def fill_nan(out: Array) -> None:
    """Fill an array of floats with NaN."""
    out[...] = NAN


def type_cell(context: Any) -> Call:
    """Type `cell`."""
    ty = types.Array(types.float64, 0, "C")

    def emit(context: Any, builder: Any) -> Any:
        data = cgutils.alloca_once_value(builder, context.get_constant(types.float64, 0.0))
        return borrow(context, builder, ty, data, [])

    return Call(ty, emit)


@primitive(type_cell)
def cell() -> Array:
    """Return a float64 zero as an array with no axes, which lives until the caller returns."""
    return np.zeros(())


def _type_address(context: Any, ty: types.Array) -> Call:
    def emit(context: Any, builder: Any, value: Any) -> Any:
        data = context.make_array(ty)(context, builder, value).data
        return builder.ptrtoint(data, cgutils.intp_t)

    return Call(types.intp, emit)


@primitive(_type_address)
def _address(array: Array) -> int:
    return int(array.ctypes.data)


@kernel
def same_start(a: Array, b: Array) -> bool:
    """Tell whether two arrays start at the same address."""
    return _address(a) == _address(b)


@kernel
def _span(array: Array) -> tuple[int, int]:
    low = high = _address(array)
    for axis in range(array.ndim):
        reach = (array.shape[axis] - 1) * array.strides[axis]
        low, high = low + min(reach, 0), high + max(reach, 0)
    return low, high + array.itemsize


@kernel
def spans_meet(a: Array, b: Array) -> bool:
    """Tell whether two arrays may share memory."""
    first, second = _span(a), _span(b)
    return first[0] < second[1] and second[0] < first[1]
