"""The one `prange` loop, which every kernel shares, and the rules for when it is safe.

Numba's workqueue layer aborts when two threads enter it, and GNU OpenMP kills a forked
child that uses its parent's pool. So one caller at a time gets the pool, a forked child
never does, and everyone else runs the same code on their own thread.
"""

import contextlib
import functools
import multiprocessing
import os
import threading
from collections.abc import Iterator
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.np.ufunc import parallel

from nbdist._jit.cache import compiled
from nbdist._jit.calls import Call, primitive

TASK = ir.FunctionType(ir.VoidType(), [cgutils.intp_t] * 2)
"""``task(payload, worker)``."""

_SPREAD = (types.intp,) * 3
_turn = threading.Lock()


def _give_up_inherited_pool() -> None:
    if parallel._is_initialized:
        _turn.acquire(blocking=False)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_give_up_inherited_pool)
if multiprocessing.parent_process() is not None:
    _give_up_inherited_pool()


def _emit_run(context: Any, builder: ir.IRBuilder, task: Any, payload: Any, worker: Any) -> None:
    builder.call(builder.inttoptr(task, TASK.as_pointer()), [payload, worker])


@primitive(lambda context, *args: Call(types.none, _emit_run))
def _run(task: int, payload: int, worker: int) -> None:
    """Call the task at an address."""


def _spread(task: int, payload: int, workers: int) -> None:
    for worker in numba.prange(workers):
        _run(task, payload, worker)


@functools.cache
def _address() -> int:
    result = compiled(_spread, _SPREAD, parallel=True, _nrt=True)
    return result.library.get_pointer_to_function(result.fndesc.llvm_func_name)


@contextlib.contextmanager
def pool() -> Iterator[tuple[int, int]]:
    """Yield the `pool` and `workers` arguments for a large sweep."""
    if not _turn.acquire(blocking=False):
        yield 0, 1
        return
    try:
        workers = numba.get_num_threads()
        yield _address() if workers > 1 else 0, workers
    finally:
        _turn.release()


def emit_spread(
    context: Any, builder: ir.IRBuilder, pool: Any, task: Any, payload: Any, workers: Any
) -> None:
    """Emit the calls of `task` for each worker."""
    payload = builder.ptrtoint(payload, cgutils.intp_t)
    with builder.if_else(cgutils.is_null(builder, pool)) as (serial, threaded):
        with serial:
            builder.call(task, [payload, cgutils.intp_t(0)])
        with threaded:
            form = context.call_conv.get_function_type(types.none, _SPREAD)
            spread = builder.inttoptr(pool, form.as_pointer())
            args = [builder.ptrtoint(task, cgutils.intp_t), payload, workers]
            context.call_conv.call_function(builder, spread, types.none, _SPREAD, args)
