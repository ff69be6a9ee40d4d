"""The `range` of kernels: a counter that is compared with its end.

Numba's own takes a hundred instructions a loop, and advances only while items are left. NVVM cannot
see through that test, so on a GPU it finds no trip count and unrolls nothing.
"""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.datamodel import models, register_default
from numba.core.imputils import lower_builtin

from nbdist._jit.calls import Call, primitive


class Counter(types.SimpleIteratorType):
    """An iterator over integers: a pointer to its next value, its end, and its step."""

    def __init__(self, item: types.Integer) -> None:
        super().__init__(f"Counter[{item}]", item)


@register_default(Counter)
class _CounterModel(models.StructModel):
    def __init__(self, manager: Any, ty: Counter) -> None:
        item = ty.yield_type
        members = [("next", types.EphemeralPointer(item)), ("stop", item), ("step", item)]
        super().__init__(manager, ty, members)


def _type_count(context: Any, *args: types.Type) -> Call:
    unsigned = all(ty == types.uint64 for ty in args[:2])
    ty = Counter(types.uint64 if unsigned else types.int64)

    def emit(context: Any, builder: ir.IRBuilder, *values: ir.Value) -> ir.Value:
        given = [
            context.cast(builder, *pair, ty.yield_type) for pair in zip(values, args, strict=True)
        ]
        zero, one = given[0].type(0), given[0].type(1)
        start, stop, step = [zero, *given, one] if len(given) == 1 else [*given, one][:3]
        position = cgutils.alloca_once_value(builder, start)
        return cgutils.make_anonymous_struct(builder, [position, stop, step])

    return Call(ty, emit)


@primitive(_type_count)
def count(*bounds: int) -> range:
    """Return ``range(*bounds)``, for one ``for`` loop."""
    return range(*bounds)


@lower_builtin("iternext", Counter)
def _advance(context: Any, builder: ir.IRBuilder, sig: Any, args: Any) -> ir.Value:
    """Emit the next value, and whether it is within the range."""
    position, stop, step = cgutils.unpack_tuple(builder, args[0], 3)
    value = builder.load(position)
    rising = builder.icmp_signed(">", step, step.type(0))
    below, above = (builder.icmp_signed(order, value, stop) for order in "<>")
    builder.store(builder.add(value, step, flags=["nsw"]), position)
    return cgutils.make_anonymous_struct(builder, [value, builder.select(rising, below, above)])
