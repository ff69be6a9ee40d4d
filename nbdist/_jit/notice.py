"""Tell a waiting user, once, that nbdist is compiling."""

import contextlib
import sys
import threading
import time
from collections.abc import Iterator

MESSAGE = "nbdist: compiling for this first call; later calls will be fast"
DELAY = 2.0
"""Seconds of compiling before the message appears. A pause this long restarts the count."""


def _is_watched() -> bool:
    """Tell whether stderr is a terminal, or this process is a notebook's kernel."""
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    if hasattr(shell, "kernel") or type(sys.stderr).__module__.startswith(("ipykernel", "marimo")):
        return True
    try:
        return sys.stderr.isatty()
    except (AttributeError, OSError, ValueError):  # it is missing or closed
        return False


class Notice:
    """Adds up the time of a run of compilations, which take turns under Numba's lock."""

    def __init__(self) -> None:
        self.is_shown = False
        self.spent = 0.0
        self.last_end = time.monotonic()

    def _show(self) -> None:
        self.is_shown = True
        with contextlib.suppress(AttributeError, OSError, ValueError):
            sys.stderr.write(f"{MESSAGE}\n")
            sys.stderr.flush()

    @contextlib.contextmanager
    def timing(self) -> Iterator[None]:
        """Time one compilation. A timer shows the message, since one LLVM pass can take seconds."""
        if self.is_shown or not _is_watched():
            yield
            return
        start = time.monotonic()
        if start - self.last_end > DELAY:
            self.spent = 0.0
        timer = threading.Timer(DELAY - self.spent, self._show)
        timer.name = "nbdist-notice"
        timer.daemon = True
        try:
            with contextlib.suppress(RuntimeError):  # no thread can start while Python exits
                timer.start()
            yield
        finally:
            timer.cancel()
            if timer.is_alive():
                timer.join()
            self.last_end = time.monotonic()
            self.spent += self.last_end - start
