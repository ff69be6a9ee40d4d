"""Launch a kernel cheaply: arguments are flattened once, with placeholders for what changes."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any

from nbdist.cuda._runtime import SIMULATED, cuda


@dataclasses.dataclass(frozen=True)
class Given:
    """A placeholder for ``values[index]``, an integer or a NumPy float given at each launch."""

    index: int


def _filled(tree: Any, values: Sequence[Any]) -> Any:
    if isinstance(tree, tuple):
        return getattr(tree, "_make", tuple)(_filled(each, values) for each in tree)
    return values[tree.index] if isinstance(tree, Given) else tree


def _leaves(tree: Any) -> Iterator[Any]:
    for each in tree:
        yield from _leaves(each) if isinstance(each, tuple) else [each]


@functools.cache
def _dispatcher(function: Any) -> Any:
    return cuda.jit(function)


@functools.lru_cache(256)
def _core_stream(device: int, handle: int) -> Any:
    from cuda.core import Stream

    return Stream.from_handle(handle)


@dataclasses.dataclass(eq=False)
class Launch:
    """A kernel's Python function, its configuration, and its arguments."""

    function: Any
    blocks: int
    threads: int
    shared_bytes: int
    args: tuple[Any, ...]
    _ready: dict[int, Any] = dataclasses.field(default_factory=dict)

    def arguments(self, values: Sequence[Any]) -> tuple[Any, ...]:
        """Return the arguments, as Numba would take them."""
        return _filled(self.args, values)

    def _prepare(self, values: Sequence[Any]) -> Any:
        from cuda.core import LaunchConfig, launch

        dispatcher = _dispatcher(self.function)
        kernel = dispatcher.compile(tuple(map(dispatcher.typeof_pyval, self.arguments(values))))
        config = LaunchConfig(grid=self.blocks, block=self.threads, shmem_size=self.shared_bytes)
        flat = list(_leaves(self.args))
        gaps = [(k, each.index) for k, each in enumerate(flat) if isinstance(each, Given)]
        return launch, config, kernel.library.get_cufunc().kernel, flat, gaps

    def __call__(self, values: Sequence[Any], device: int, stream: int) -> None:
        """Queue it on a stream of the current `device`."""
        if SIMULATED:
            configured = _dispatcher(self.function)[self.blocks, self.threads, 0, self.shared_bytes]
            return configured(*self.arguments(values))
        if device not in self._ready:
            self._ready[device] = self._prepare(values)
        launch, config, kernel, flat, gaps = self._ready[device]
        flat = flat.copy()
        for k, index in gaps:
            flat[k] = values[index]
        return launch(_core_stream(device, stream), config, kernel, *flat)
