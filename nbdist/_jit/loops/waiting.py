"""Keep the main thread free to take Ctrl-C while other threads run long kernels."""

import contextlib
import ctypes
import threading
from collections.abc import Callable
from concurrent import futures
from typing import TypeVar

import numba

from nbdist._jit import interrupts
from nbdist._jit.loops import threads

T = TypeVar("T")

_POLL = 0.05  # seconds between checks, since not every signal wakes a thread that waits for a lock


def _stop(helper: threading.Thread, outcome: futures.Future[T]) -> None:
    """Interrupt a thread's kernels, and its Python: the compiler, or the loop over slabs."""
    with interrupts.stopping():
        ident, error = ctypes.c_ulong(helper.ident or 0), ctypes.py_object(KeyboardInterrupt)
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ident, error)
        while helper.is_alive() and not outcome.done():
            with contextlib.suppress(KeyboardInterrupt):  # an interrupted compilation passes it on
                futures.wait([outcome], _POLL)


def interruptibly(work: Callable[[], T], is_threaded: bool) -> T:
    """Return ``work()``, whose kernels poll `interrupted`, so that Ctrl-C stops all its threads.

    A main thread that had finished its part of a parallel loop could not stop the others. So work
    that `is_threaded` is started from a helper thread, while the main thread only waits.
    """
    if threading.current_thread() is not threading.main_thread():
        while True:  # a Ctrl-C meant for the main thread aborts this work too, so retry
            before, result = interrupts.stops(), work()
            if interrupts.stops() == before and not before % 2:
                return result
    if is_threaded:
        with threads.lend():  # this starts the threads; if busy now, they may be free later
            workers = numba.get_num_threads()
        is_threaded = workers > 1
    if not is_threaded:
        return work()
    outcome: futures.Future[T] = futures.Future()

    def start() -> None:
        try:
            numba.set_num_threads(workers)
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    helper = threading.Thread(target=start, name="nbdist", daemon=True)
    try:
        helper.start()
        while not futures.wait([outcome], _POLL).done:
            pass
    finally:
        if helper.is_alive() and not outcome.done():
            _stop(helper, outcome)
    return outcome.result()
