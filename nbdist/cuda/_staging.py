"""Copy parameters to the GPU, and keep what kernels read alive, without waiting for the device."""

import collections
import threading
import time
import weakref
from collections.abc import Sequence
from concurrent import futures
from typing import Any, NamedTuple

import numpy as np

from nbdist.cuda._runtime import SIMULATED, cuda, driver, upload

_LEAST, _MOST = 2**10, 2**24  # bytes in a slot
_ROOM = 2**27  # bytes in a pool, beyond which the host waits for a buffer to be free
_ALIGNMENT = 256
_PER_THREAD = 2  # CU_STREAM_PER_THREAD: one handle, but a different stream in each thread


class _Slot(NamedTuple):
    """A pinned host buffer, a device buffer of the same size, and an event after their last use."""

    host: Any
    memory: Any
    address: int
    event: Any


class _BufferPool:
    """A pool of buffers of one size on one device. Allocating would synchronise the GPU."""

    def __init__(self) -> None:
        self.returned: collections.deque[_Slot] = collections.deque()
        self.count, self.lock = 0, threading.Lock()

    def take(self, size: int) -> _Slot:
        with self.lock:
            for _ in range(min(len(self.returned), 8)):
                if self.returned[0].event.query():
                    return self.returned.popleft()
                self.returned.rotate(-1)
            if self.returned and self.count * size >= _ROOM:
                self.returned[0].event.synchronize()
            else:
                count = max(min(max(self.count, 8), _MOST // size), 1)
                host = cuda.pinned_array((count, size), np.uint8)
                memory = cuda.device_array(count * size, np.uint8)
                start = memory.device_ctypes_pointer.value
                self.returned.extendleft(
                    _Slot(row, memory, start + k * size, cuda.event(timing=False))
                    for k, row in enumerate(host)
                )
                self.count += count
            return self.returned.popleft()


_pools: dict[tuple[int, int], _BufferPool] = collections.defaultdict(_BufferPool)
_keeper, _local = futures.ThreadPoolExecutor(1, "nbdist"), threading.local()


def identity(stream: int) -> Any:
    """Return a cache key for a stream. The per-thread default stream gets one for each thread."""
    return vars(_local).setdefault("stream", object()) if stream == _PER_THREAD else stream


class Staged:
    """Arrays on the device, for use on the one stream that copies them there.

    With `blank`, the memory is reserved but nothing needs to be copied.
    """

    def __init__(
        self, arrays: Sequence[Any], device: int, stream: int, blank: bool = False
    ) -> None:
        starts = np.cumsum([0, *[-(-each.nbytes // _ALIGNMENT) * _ALIGNMENT for each in arrays]])
        size, self._stream = int(starts[-1]), stream
        self._slot: _Slot | None = None
        if SIMULATED or size > _MOST:
            self._copies = [upload(each) for each in arrays]
            self.addresses = [_address(each) for each in self._copies]
        elif size:
            pool = _pools[device, room := max(1 << (size - 1).bit_length(), _LEAST)]
            self._slot = slot = pool.take(room)
            weakref.finalize(self, pool.returned.append, slot)
            if not blank:
                for each, start in zip(arrays, starts, strict=False):
                    np.ndarray(each.shape, each.dtype, slot.host, start)[...] = each
                driver.driver.cuMemcpyHtoDAsync(slot.address, slot.host.ctypes.data, size, stream)
            self.addresses = [slot.address + start for start in starts[:-1].tolist()]
            self.used()
        else:
            self.addresses = [0] * len(arrays)

    def used(self) -> None:
        """Record an event, so the buffer is not reused until the work queued so far is done."""
        if self._slot:
            driver.driver.cuEventRecord(self._slot.event.handle, self._stream)


def _address(array: Any) -> int:
    return array._ary.ctypes.data if SIMULATED else array.device_ctypes_pointer.value or 0


def _event_on(stream: int) -> Any:
    event = cuda.event(timing=False)
    driver.driver.cuEventRecord(event.handle, stream)
    return event


def follow(stream: int, other: int) -> None:
    """Make later work on `stream` wait for the work so far on the `other`."""
    event = _event_on(other)
    driver.driver.cuStreamWaitEvent(stream, event.handle, 0)


def _keep(event: Any, things: Any) -> None:
    while not event.query():
        time.sleep(1e-3)


def hold(stream: int, things: Any) -> None:
    """Hold references to `things` until the work queued so far on `stream` is done."""
    _keeper.submit(_keep, _event_on(stream), things)
