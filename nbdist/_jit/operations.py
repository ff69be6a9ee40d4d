"""Short LLVM code for the built-in operations that kernels use most.

Numba copies an array's descriptor to the stack to read one field of it, and compiles a whole
function for `min`, `int` or `np.empty`. Each function here takes the types of an operation's
arguments, and returns None for those that it leaves to Numba. The results are the same as Numba's.
"""

import functools
import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.registry import cpu_target
from numba.core.typing.npydecl import parse_shape

from nbdist._jit.calls import Call
from nbdist._jit.numbers import Lanes, Weak
from nbdist._jit.primitives import array_field


def _is_item_index(array: types.Type, index: types.Type) -> bool:
    """Tell whether ``array[index]`` is one number, and not a view."""
    indices = index.types if isinstance(index, types.BaseTuple) else [index]
    return (
        type(array) is types.Array
        and array.aligned
        and isinstance(array.dtype, types.Number | types.Boolean | Lanes)
        and len(indices) == array.ndim
        and all(isinstance(ty, types.Integer) for ty in indices)
    )


def _item_pointer(
    array_type: types.Array, index_type: Any, context: Any, builder: Any, array: Any, index: Any
) -> ir.Value:
    if isinstance(index_type, types.BaseTuple):
        given = zip(cgutils.unpack_tuple(builder, index, len(index_type)), index_type, strict=True)
    else:
        given = zip([index], [index_type], strict=True)

    def per_axis(name: str) -> list[ir.Value]:
        return [array_field(builder, array, name, axis) for axis in range(array_type.ndim)]

    shape, indices = per_axis("shape"), []
    for (value, ty), length in zip(given, shape, strict=True):
        position = context.cast(builder, value, ty, types.intp)
        if ty.signed:  # a negative index counts from the end
            is_negative = cgutils.is_neg_int(builder, position)
            position = builder.select(is_negative, builder.add(position, length), position)
        indices.append(position)
    strides = per_axis("strides") if array_type.layout == "A" else None
    data, layout = array_field(builder, array, "data"), array_type.layout
    return cgutils.get_item_pointer2(
        context, builder, data, shape, strides, layout, indices, False, context.enable_boundscheck
    )


def _getitem(array: types.Type, index: types.Type) -> Call | None:
    if not _is_item_index(array, index):
        return None

    def emit(context: Any, builder: Any, *values: ir.Value) -> ir.Value:
        pointer = _item_pointer(array, index, context, builder, *values)
        return context.unpack_value(builder, array.dtype, pointer)

    return Call(array.dtype, emit)


def _setitem(array: types.Type, index: types.Type, item: types.Type) -> Call | None:
    if not _is_item_index(array, index):
        return None

    def emit(context: Any, builder: Any, *values: ir.Value) -> None:
        pointer = _item_pointer(array, index, context, builder, *values[:2])
        value = context.cast(builder, values[2], item, array.dtype)
        context.pack_value(builder, array.dtype, value, pointer)

    return Call(types.none, emit)


def _len(array: types.Type) -> Call | None:
    if type(array) is not types.Array or not array.ndim:
        return None
    return Call(types.intp, lambda _, builder, value: array_field(builder, value, "shape", 0))


def _int(*args: types.Type) -> Call | None:
    if len(args) != 1 or not isinstance(args[0], types.Float | types.Boolean):
        return None
    return Call(types.intp, lambda context, builder, x: context.cast(builder, x, *args, types.intp))


def _extreme(beats: Any, *args: types.Type) -> Call | None:
    """Type `min` or `max` of numbers. As in Python, a NaN is the result only if it comes first."""
    if len(args) < 2 or not all(isinstance(ty, types.Integer | types.Float | Weak) for ty in args):
        return None
    ty = cpu_target.typing_context.unify_types(*map(types.unliteral, args))

    def emit(context: Any, builder: Any, *values: ir.Value) -> ir.Value:
        compare = context.get_function(beats, types.boolean(ty, ty))
        best, *rest = (context.cast(builder, *pair, ty) for pair in zip(values, args, strict=True))
        for value in rest:
            best = builder.select(compare(builder, (value, best)), value, best)
        return best

    return Call(ty, emit)


def _new_array(is_zeroed: bool, shape: types.Type, *rest: types.Type) -> Call | None:
    """Type `np.empty` or `np.zeros`, with no dtype or with one such as ``np.int64``."""
    if parse_shape(shape) is None or not all(isinstance(ty, types.NumberClass) for ty in rest):
        return None
    ty = types.Array(rest[0].dtype if rest else types.float64, parse_shape(shape), "C")

    def emit(context: Any, builder: Any, lengths: ir.Value, *_: ir.Value) -> ir.Value:
        from numba.np import arrayobj  # slow to import, and not needed with a warm cache

        checked = arrayobj._parse_shape(context, builder, shape, lengths)
        array = arrayobj._empty_nd_impl(context, builder, ty, checked)
        if is_zeroed:
            cgutils.memset(builder, array.data, builder.mul(array.itemsize, array.nitems), 0)
        return array._getvalue()

    return Call(ty, emit)


_FUNCTIONS: dict[Any, Any] = {
    operator.getitem: _getitem,
    operator.setitem: _setitem,
    len: _len,
    int: _int,
    np.empty: functools.partial(_new_array, False),
    np.zeros: functools.partial(_new_array, True),
    min: functools.partial(_extreme, operator.lt),
    max: functools.partial(_extreme, operator.gt),
}


def direct_call(function: Any, args: tuple[types.Type, ...]) -> Call | None:
    """Return the short code for a call, or None. `function` is an operator, or a callee's type."""
    typer = _FUNCTIONS.get(function.typing_key if type(function) is types.Function else function)
    return typer and typer(*args)
