"""Hand numbered tasks to a pool of threads, from compiled code.

A pool is the address of ``spread(task, payload, count)`` from `loops.threads`, or 0 for none.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types

from nbdist._jit.calls import Call, primitive
from nbdist._jit.compiler import call

TASK = ir.FunctionType(ir.VoidType(), [cgutils.intp_t] * 2)
"""``task(payload, index)``."""
SPREAD = (types.intp,) * 3

Body = Callable[[Any, ir.Value, list[ir.Value], Callable[[], None]], None]
"""``body(builder, index, values, flag)`` emits a task, which calls `flag` to report a failure."""


def emit_tasks(
    context: Any, builder: Any, body: Body, values: Any, pool: Any, own: Any, count: Any
) -> None:
    """Emit `count` tasks on the `pool`, or without one those in the range `own` on this thread."""
    job = cgutils.alloca_once_value(builder, cgutils.make_anonymous_struct(builder, values))
    failed = cgutils.alloca_once_value(builder, cgutils.false_bit)
    shared = cgutils.make_anonymous_struct(builder, [job, failed])
    shared = cgutils.alloca_once_value(builder, shared)

    task = ir.Function(builder.module, TASK, builder.module.get_unique_name("task"))
    task.linkage = "internal"
    inside, (address, index) = ir.IRBuilder(task.append_basic_block()), task.args
    places = cgutils.unpack_tuple(inside, inside.load(inside.inttoptr(address, shared.type)), 2)
    given = cgutils.unpack_tuple(inside, inside.load(places[0]), len(values))
    body(inside, index, given, lambda: inside.store(cgutils.true_bit, places[1]))
    inside.ret_void()

    payload = builder.ptrtoint(shared, cgutils.intp_t)
    with builder.if_else(cgutils.is_null(builder, pool)) as (serial, threaded):
        with serial, cgutils.for_range(builder, own[1], start=own[0]) as loop:
            builder.call(task, [payload, loop.index])
        with threaded:
            form = context.call_conv.get_function_type(types.none, SPREAD)
            spread = builder.inttoptr(pool, form.as_pointer())
            args = [builder.ptrtoint(task, cgutils.intp_t), payload, count]
            context.call_conv.call_function(builder, spread, types.none, SPREAD, args)
    with cgutils.if_unlikely(builder, builder.load(failed)):
        message = "a kernel failed: it raised an exception, or had no memory for its scratch"
        context.call_conv.return_user_exc(builder, RuntimeError, (message,))


def _type_parallel_for(
    context: Any, pool: Any, count: Any, function: Any, *args: types.Type
) -> Call:
    inner = call(function.typing_key, context, types.intp, *args)

    def emit(context: Any, builder: Any, pool: Any, count: Any, _: Any, *values: Any) -> None:
        def body(builder: Any, index: Any, values: Any, flag: Any) -> None:
            inner.emit(context, builder, index, *values, on_error=flag)

        emit_tasks(context, builder, body, values, pool, (count.type(0), count), count)

    return Call(types.none, emit)


@primitive(_type_parallel_for)
def share(pool: int, count: int, function: Any, *args: Any) -> None:
    """Call the kernel ``function(i, *args)`` for each i below `count`, in any order."""
    for i in range(count):
        function(i, *args)
