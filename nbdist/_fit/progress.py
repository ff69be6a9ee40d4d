"""A fit's progress bar, which counts passes over the data."""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import Any

_bar: contextvars.ContextVar[Any] = contextvars.ContextVar("bar", default=None)
_FORMAT = "{desc}: {n:.1f} passes [{elapsed}, {rate_fmt}{postfix}]"


def _new_bar(name: str) -> Any:
    from tqdm import tqdm

    return tqdm(desc=name, unit="pass", bar_format=_FORMAT, miniters=0)


@contextlib.contextmanager
def shown(name: str, wanted: bool) -> Iterator[None]:
    """Make a new bar the current one inside the block, or hide any bar if none is `wanted`."""
    with _new_bar(name) if wanted else contextlib.nullcontext() as bar:
        token = _bar.set(bar)
        try:
            yield
        finally:
            _bar.reset(token)


def advance(passes: float = 1.0) -> None:
    """Count a pass, or a part of one."""
    if (bar := _bar.get()) is not None:
        bar.update(passes)


def note(text: str) -> None:
    """Show a measure of convergence beside the bar."""
    if (bar := _bar.get()) is not None:
        bar.set_postfix_str(text, refresh=False)
