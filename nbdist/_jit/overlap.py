"""Tell whether arrays share memory, in compiled code."""

from typing import Any

import numpy as np
from numba.core import cgutils, types

from nbdist._jit.calls import Call, primitive
from nbdist._jit.decorator import kernel
from nbdist._jit.primitives import Array, array_field


def _type_address(context: Any, ty: types.Array) -> Call:
    def emit(context: Any, builder: Any, value: Any) -> Any:
        return builder.ptrtoint(array_field(builder, value, "data"), cgutils.intp_t)

    return Call(types.intp, emit)


@primitive(_type_address)
def _address(array: Array) -> int:
    return int(array.ctypes.data)


@kernel
def coincide(a: Array, b: Array) -> bool:
    """Tell whether two arrays of one shape are the same memory, item for item."""
    same = _address(a) == _address(b) and a.itemsize == b.itemsize
    for axis in range(min(a.ndim, b.ndim)):
        same &= a.strides[axis] == b.strides[axis] or a.shape[axis] == 1
    return same and a.ndim == b.ndim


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


@kernel
def _offset(array: Array, index: tuple[int, ...]) -> int:
    offset = 0
    for axis in range(len(index)):
        offset += index[axis] * array.strides[axis]
    return offset


@kernel(inline=False)
def _items_meet(a: Array, b: Array) -> bool:
    """Test each item of `a` against the nearest one in each row of `b`."""
    step, last = b.strides[-1], b.shape[-1] - 1
    for index in np.ndindex(b.shape):
        if index[-1] == 0:
            start = _address(b) + _offset(b, index) - _address(a)
            for other in np.ndindex(a.shape):
                gap = start - _offset(a, other)
                below = -gap // step if step else 0
                for k in range(max(0, min(below, last)), max(0, min(below + 1, last)) + 1):
                    if -b.itemsize < gap + k * step < a.itemsize:
                        return True
    return False


@kernel
def overlap(a: Array, b: Array) -> bool:
    """Tell whether two arrays share memory. Columns of one matrix do not."""
    return spans_meet(a, b) and _items_meet(a, b)


@kernel
def clash(given: Array | None, array: Array) -> bool:
    """Tell whether an ``out=`` or ``work=`` was given, and shares memory with an array."""
    if given is None:
        return False
    return overlap(given, array)
