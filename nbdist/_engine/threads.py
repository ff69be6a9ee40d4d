"""Spread a sweep over threads: Numba's, through the one `prange` loop, wherever that is safe.

Numba's workqueue layer aborts when two threads enter it, and the other may be the user's. GNU
OpenMP kills a forked child that uses its parent's pool. There, threads of our own do the work.
"""

import contextlib
import functools
import multiprocessing
import os
import threading
from collections.abc import Callable, Iterator
from concurrent import futures
from typing import Any

import numba
from llvmlite import ir
from numba.core import types
from numba.np.ufunc import parallel

from nbdist._jit.calls import Call, primitive
from nbdist._jit.compiler import compiled
from nbdist._jit.tasks import SPREAD, TASK


class _Pools:
    """This process's threads. One caller at a time gets them."""

    def __init__(self, is_child: bool) -> None:
        self.turn = threading.Lock()
        self.may_be_inherited = is_child and parallel._is_initialized

    @functools.cached_property
    def own(self) -> futures.Executor:
        return futures.ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS, "nbdist")

    @functools.cached_property
    def numbas(self) -> int:
        """The address of the `prange` loop, or 0 if it is not safe."""
        method = multiprocessing.get_start_method(allow_none=True)
        numba.get_num_threads()
        if method is None:  # starting Numba's threads has just fixed it
            multiprocessing.set_start_method(None, force=True)
        if self.may_be_inherited or numba.threading_layer() == "workqueue":
            return 0
        result = compiled(_spread, SPREAD, parallel=True, _nrt=True)
        return result.library.get_pointer_to_function(result.fndesc.llvm_func_name)


_pools = _Pools(multiprocessing.parent_process() is not None)


def _after_fork() -> None:
    global _pools
    _pools = _Pools(True)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


@contextlib.contextmanager
def lend() -> Iterator[tuple[int, int]]:
    """Hold the threads, and give Numba's pool or 0, and their number: 1 if another has them."""
    pools = _pools
    if not pools.turn.acquire(blocking=False):
        yield 0, 1
        return
    try:
        pool, workers = pools.numbas, numba.get_num_threads()
        yield pool if workers > 1 else 0, workers
    finally:
        pools.turn.release()


def spread(loop: Callable[..., None], *args: Any) -> None:
    """Call ``loop(pool, worker, workers, *args)``, which releases the GIL, on all the threads."""
    with lend() as (pool, workers):
        if pool:
            return loop(pool, 0, workers, *args)
        # An executor takes no work once the main thread has ended.
        workers = workers if threading.main_thread().is_alive() else 1
        others = [_pools.own.submit(loop, 0, k, workers, *args) for k in range(1, workers)]
        try:
            loop(0, 0, workers, *args)
        finally:
            futures.wait(others)
        for other in others:
            other.result()


def _emit_run(context: Any, builder: ir.IRBuilder, task: Any, payload: Any, worker: Any) -> None:
    builder.call(builder.inttoptr(task, TASK.as_pointer()), [payload, worker])


@primitive(lambda context, *args: Call(types.none, _emit_run))
def _run(task: int, payload: int, worker: int) -> None:
    """Call the task at an address."""


def _spread(task: int, payload: int, workers: int) -> None:
    for worker in numba.prange(workers):
        _run(task, payload, worker)
