"""The `range` of kernels on a GPU.

Numba's own advances only while items are left. NVVM cannot see through that test, so it finds
no trip count, unrolls nothing, and works out every address afresh.
"""

from typing import Any

from numba.core import cgutils, types
from numba.core.datamodel import models, register_default
from numba.core.imputils import lower_builtin

from nbdist._jit.calls import Call, primitive


class Counter(types.SimpleIteratorType):
    """An iterator over integers: where its next value is kept, its end, and its step."""

    def __init__(self, item: types.Integer) -> None:
        super().__init__(f"Counter[{item}]", item)


@register_default(Counter)
class _CounterModel(models.StructModel):
    def __init__(self, manager: Any, ty: Counter) -> None:
        item = ty.yield_type
        members = [("next", types.EphemeralPointer(item)), ("stop", item), ("step", item)]
        super().__init__(manager, ty, members)


def _type_count(context: Any, *args: types.Type) -> Call:
    unsigned = all(ty == types.uint64 for ty in args)
    ty = Counter(types.uint64 if unsigned else types.int64)

    def emit(context: Any, builder: Any, *values: Any) -> Any:
        given = [
            context.cast(builder, *pair, ty.yield_type) for pair in zip(values, args, strict=True)
        ]
        zero, one = (context.get_constant(ty.yield_type, k) for k in (0, 1))
        start, stop, step = [zero, *given, one] if len(given) == 1 else [*given, one][:3]
        counter = context.make_helper(builder, ty)
        counter.next, counter.stop, counter.step = (
            cgutils.alloca_once_value(builder, start),
            stop,
            step,
        )
        return counter._getvalue()

    return Call(ty, emit)


@primitive(_type_count)
def count(*bounds: int) -> range:
    """Do what `range` does, for one ``for`` loop."""
    return range(*bounds)


@lower_builtin("iternext", Counter)
def _advance(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    counter = context.make_helper(builder, sig.args[0], args[0])
    value, stop, step = builder.load(counter.next), counter.stop, counter.step
    rising = builder.icmp_signed(">", step, step.type(0))
    below, above = (builder.icmp_signed(order, value, stop) for order in "<>")
    pair = context.make_helper(builder, sig.return_type)
    pair.first, pair.second = value, builder.select(rising, below, above)
    builder.store(builder.add(value, step, flags=["nsw"]), counter.next)
    return pair._getvalue()
