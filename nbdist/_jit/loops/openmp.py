"""Start Numba's threads without harm to the rest of the process.

Starting Numba's threading layer has side effects, which are undone here. It locks in
`multiprocessing`'s start method, and resets OpenMP's thread count, which PyTorch may share. Under
GNU OpenMP, Numba also kills any forked child that later runs a `prange`.
"""

import ctypes
import multiprocessing
import os
import sys

import numba


def _exporting(symbol: str, *paths: str | None) -> list[ctypes.CDLL]:
    """Load the libraries at `paths`, and return those with `symbol`. None is the process itself."""
    return [lib for lib in map(ctypes.CDLL, paths) if hasattr(lib, symbol)]


def start_threads() -> None:
    """Start Numba's threading layer, if it has not started."""
    on_linux = sys.platform == "linux"
    shared = _exporting("omp_get_max_threads", None) if on_linux else []
    counts = [lib.omp_get_max_threads() for lib in shared]
    method = multiprocessing.get_start_method(allow_none=True)
    numba.get_num_threads()
    if method is None:
        multiprocessing.set_start_method(None, force=True)
    for lib, count in zip(shared, counts, strict=True):
        lib.omp_set_num_threads(count)
    if on_linux and numba.threading_layer() == "omp":
        _allow_forks()


def _allow_forks() -> None:
    """End the forking thread's idle team before each fork, so that both sides start new ones.

    A child would otherwise wait for ever on threads that it does not have. Numba kills it for that
    reason, unless `launch_threads` has run in the child; with a count of 0 that does nothing else.
    """
    from numba.np.ufunc import omppool

    runtimes = _exporting("omp_pause_resource_all", None, omppool.__file__)
    launch = ctypes.CFUNCTYPE(None, ctypes.c_int)(omppool.launch_threads)
    soft = 1  # the kind of pause that keeps OpenMP's settings
    if runtimes:
        os.register_at_fork(
            before=lambda: [lib.omp_pause_resource_all(soft) for lib in runtimes],
            after_in_child=lambda: launch(0),
        )
