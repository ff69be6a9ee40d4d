"""Immutability, printing and batch indexing, for both distributions and covariances."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np


class Immutable:
    """An object whose own methods set its attributes through ``vars(self)``."""

    def __setattr__(self, name: str, value: Any) -> NoReturn:
        raise AttributeError(
            f"{type(self).__name__} is immutable: build a new one to change {name}"
        )

    def __delattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"{type(self).__name__} is immutable")

    if TYPE_CHECKING:

        def __iter__(self) -> Iterator[Self]: ...

    else:

        @property
        def __iter__(self):
            """None for a single object, so that iterating over it raises `TypeError`.

            For a batch the attribute is absent, so Python iterates with ``__getitem__``. It is not
            a method because pandas treats any object with an ``__iter__`` method as a list.
            """
            if self.batch_shape:
                raise AttributeError("__iter__")


def show(value: Any) -> str:
    """Return a parameter as one short line."""
    if isinstance(value, float):
        return repr(float(value))
    if not isinstance(value, np.ndarray | np.generic):
        return repr(value)
    text = np.array2string(np.asarray(value), separator=", ", threshold=36, edgeitems=2)
    return " ".join(text.split()).replace("[ ", "[").replace(" ]", "]").replace(" ,", ",")


def index_batch(array: Any, rank: int, batch_shape: tuple[int, ...], index: Any) -> Any:
    """Broadcast an array to `batch_shape` and index it, leaving its last `rank` axes whole."""
    if np.ndim(array) == rank:
        return array
    event = array.shape[array.ndim - rank :]
    index = index if isinstance(index, tuple) else (index,)
    part = np.broadcast_to(array, batch_shape + event)[(*index, *[slice(None)] * rank)]
    if not rank and not np.ndim(part):
        return part[()]
    part = np.ascontiguousarray(part)
    part.flags.writeable = False
    return part
