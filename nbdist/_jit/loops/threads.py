"""Run a loop on several threads: Numba's pool where that is safe, and otherwise our own.

Numba's pool is unsafe in two cases. Its workqueue layer aborts if two threads enter it at once, and
one of them may be the user's. And a forked child may have lost its parent's pool. In both, a
`ThreadPoolExecutor` does the work.

Numba's threads wait for each other by spinning. If other work takes a core from one of them, a loop
of microseconds takes milliseconds. So we track the time that threading saves (CPU time minus wall
time). When that turns negative, calls run on one thread for a while.
"""

import contextlib
import ctypes
import functools
import multiprocessing
import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent import futures
from typing import Any

import numba
from llvmlite import binding, ir
from numba.core import cgutils, types
from numba.np.ufunc import parallel

from nbdist._jit.calls import Call, primitive
from nbdist._jit.compiler import compiled
from nbdist._jit.loops.openmp import start_threads
from nbdist._jit.scratch import call_libc
from nbdist._jit.tasks import SPREAD, TASK

MOST: int = numba.config.NUMBA_NUM_THREADS
"""The size of Numba's pool of threads."""

# Times are in nanoseconds.
_MOST_SAVED = 5_000_000  # earlier gains excuse this much loss
_MOST_LOST = 1_000_000  # more than it takes to wake sleeping threads
_LONGEST_PAUSE = 1_000_000_000
_FIRST_PENALTY = 4

_saved = ctypes.c_int64()
"""The CPU time of the loop's tasks, less the time that the loop took."""
binding.add_symbol("nbdist_saved", ctypes.addressof(_saved))


@functools.cache
def _has_fine_clock() -> bool:
    """Tell whether a thread's CPU time can be read finely. Windows and sandboxes count ticks."""
    readings = {time.thread_time_ns() for _ in range(100)}
    return hasattr(time, "CLOCK_THREAD_CPUTIME_ID") and len(readings) > 2


class _Pools:
    """This process's threads. One caller at a time gets them."""

    def __init__(self, is_child: bool) -> None:
        self.turn = threading.Lock()
        self.may_be_inherited = is_child and parallel._is_initialized
        self.paused_until, self.penalty = 0, _FIRST_PENALTY

    @functools.cached_property
    def executor(self) -> futures.Executor:
        return futures.ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS, "nbdist")

    @functools.cached_property
    def prange_loop(self) -> int:
        """The address of the `prange` loop, or 0 if it is not safe or cannot be timed."""
        if self.may_be_inherited:
            return 0
        start_threads()
        if not _has_fine_clock() or numba.threading_layer() == "workqueue":
            return 0
        result = compiled(_spread, SPREAD, parallel=True, _nrt=True)
        return result.library.get_pointer_to_function(result.fndesc.llvm_func_name)

    def review(self, saved: int) -> int:
        """Suspend threading if it has lost time, with exponential backoff. Return the balance."""
        if saved > _MOST_SAVED:
            self.penalty = _FIRST_PENALTY
            return _MOST_SAVED
        if saved > -_MOST_LOST:
            return saved
        self.paused_until = time.monotonic_ns() + min(-saved * self.penalty, _LONGEST_PAUSE)
        self.penalty = min(4 * self.penalty, _LONGEST_PAUSE // _MOST_LOST)
        return 0


_pools = _Pools(multiprocessing.parent_process() is not None)


def _after_fork() -> None:
    global _pools
    _pools = _Pools(True)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


@contextlib.contextmanager
def lend() -> Iterator[tuple[int, int]]:
    """Reserve the threads, and yield ``(pool, workers)``.

    `pool` is the address of the `prange` loop, or 0 if that cannot be used. If the threads are busy
    or suspended, the pair is ``(0, 1)``.
    """
    pools = _pools
    if time.monotonic_ns() < pools.paused_until or not pools.turn.acquire(blocking=False):
        yield 0, 1
        return
    try:
        pool, workers = pools.prange_loop, numba.get_num_threads()
        yield pool if workers > 1 else 0, workers
    finally:
        _saved.value = pools.review(_saved.value)
        pools.turn.release()


def spread(loop: Callable[..., None], *args: Any) -> None:
    """Call ``loop(pool, worker, workers, *args)``, which releases the GIL, on all the threads."""
    with lend() as (pool, workers):
        if pool:
            return loop(pool, 0, workers, *args)
        # An executor takes no work once the main thread has ended.
        if workers == 1 or not threading.main_thread().is_alive():
            return loop(0, 0, 1, *args)

        def task(worker: int) -> int:
            before = time.thread_time_ns()
            loop(0, worker, workers, *args)
            return time.thread_time_ns() - before

        start = time.monotonic_ns()
        others = [_pools.executor.submit(task, k) for k in range(1, workers)]
        try:
            busy = task(0)
        finally:
            futures.wait(others)
        busy += sum(other.result() for other in others)
        if _has_fine_clock():
            _saved.value += busy - (time.monotonic_ns() - start)


def _emit_run(context: Any, builder: ir.IRBuilder, task: Any, payload: Any, worker: Any) -> None:
    builder.call(builder.inttoptr(task, TASK.as_pointer()), [payload, worker])


@primitive(lambda context, *args: Call(types.none, _emit_run))
def _run(task: int, payload: int, worker: int) -> None:
    """Call the task at an address."""


def _emit_count(context: Any, builder: ir.IRBuilder, clock: Any, sign: Any) -> None:
    long = ir.IntType(8 * ctypes.sizeof(ctypes.c_long))
    now = cgutils.alloca_once(builder, ir.ArrayType(long, 2))
    call_libc(builder, "clock_gettime", cgutils.int32_t, builder.trunc(clock, cgutils.int32_t), now)
    seconds, rest = cgutils.unpack_tuple(builder, builder.load(now), 2)
    reading = builder.add(builder.mul(seconds, long(10**9)), rest)
    total = builder.module.globals.get("nbdist_saved") or cgutils.add_global_variable(
        builder.module, long, "nbdist_saved"
    )
    builder.atomic_rmw("add", total, builder.mul(sign, reading), "monotonic")


@primitive(lambda context, *args: Call(types.none, _emit_count))
def _count(clock: int, sign: int) -> None:
    """Add a clock's reading, times `sign`, to `_saved`."""


def _spread(task: int, payload: int, workers: int) -> None:
    _count(time.CLOCK_MONOTONIC, 1)
    for worker in numba.prange(workers):
        _count(time.CLOCK_THREAD_CPUTIME_ID, -1)
        _run(task, payload, worker)
        _count(time.CLOCK_THREAD_CPUTIME_ID, 1)
    _count(time.CLOCK_MONOTONIC, -1)
