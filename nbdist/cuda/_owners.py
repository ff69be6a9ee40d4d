"""GPU arrays of other libraries: their memory, their stream, and new arrays of their kind."""

import contextlib
import functools
import importlib
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from nbdist.cuda._runtime import SIMULATED, cuda


class Memory(NamedTuple):
    """Where a device array's items are. `array` keeps them alive."""

    array: Any
    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype[Any]
    writable: bool

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def overlaps(self, other: "Memory") -> bool:
        """Tell whether the two arrays' spans of addresses meet."""
        (low, high), (other_low, other_high) = self._span(), other._span()
        return 0 not in self.shape + other.shape and low < other_high and other_low < high

    def _span(self) -> tuple[int, int]:
        reaches = [(n - 1) * step for n, step in zip(self.shape, self.strides, strict=True)]
        low = self.address + sum(min(reach, 0) for reach in reaches)
        return low, low + sum(map(abs, reaches)) + self.dtype.itemsize


def describe(array: Any) -> Memory:
    """Read an array's CUDA array interface."""
    simulated = SIMULATED and hasattr(array, "_ary")
    face = array._ary.__array_interface__ if simulated else array.__cuda_array_interface__
    shape, dtype = tuple(map(int, face["shape"])), np.dtype(face["typestr"])
    if face.get("mask") is not None or dtype.kind not in "fiub":
        raise TypeError(f"a GPU array must hold real numbers and no mask, not {dtype}")
    dense = [dtype.itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    address, read_only = face["data"]
    strides = tuple(map(int, face.get("strides") or dense))
    return Memory(array, address or 0, shape, strides, dtype, not read_only)


class Owner:
    """The library of an array; this class serves Numba, and any that has no class of its own."""

    def __init__(self, array: Any) -> None:
        self.array = array

    @functools.cached_property
    def device(self) -> int:
        if SIMULATED:
            return 0
        current, address = cuda.get_current_device().id, describe(self.array).address
        if len(cuda.gpus) == 1 or not address:
            return current
        driver = cuda.cudadrv.driver
        ordinal = driver.binding.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        return int(
            driver.driver.cuPointerGetAttribute(ordinal, driver.binding.CUdeviceptr(address))
        )

    @property
    def named_stream(self) -> int | None:
        """The array's own stream, unless it is the default one, which waits for the others."""
        handle = None if SIMULATED else self.array.__cuda_array_interface__.get("stream")
        return None if handle == 1 else handle

    @property
    def stream(self) -> Any:
        """The stream that orders work on the array."""
        if hasattr(self.array, "__cuda_ndarray__"):
            return self.array.stream
        return _external(self.array.__cuda_array_interface__.get("stream"))

    def readable(self, array: Any) -> Any:
        """Return an input in a type that kernels read."""
        return array

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        return cuda.device_array(shape, dtype, stream=self.stream)

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        """Make the array's device the current one."""
        with cuda.gpus[self.device]:
            yield


def _external(handle: int | None) -> Any:
    return cuda.external_stream(handle) if handle else 0


class CuPy(Owner):
    @property
    def device(self) -> int:
        return self.array.device.id

    @property
    def stream(self) -> Any:
        return _external(importlib.import_module("cupy").cuda.get_current_stream().ptr)

    def readable(self, array: Any) -> Any:
        return array.astype(np.float32) if array.dtype == np.float16 else array

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        return importlib.import_module("cupy").empty(shape, dtype)

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        with self.array.device, super().active():
            yield


class Torch(Owner):
    @property
    def device(self) -> int:
        return self.array.device.index

    @property
    def stream(self) -> Any:
        torch = importlib.import_module("torch")
        return _external(torch.cuda.current_stream(self.array.device).cuda_stream)

    def readable(self, array: Any) -> Any:
        if array.requires_grad:
            raise TypeError(
                "this tensor requires grad, but autograd cannot see into nbdist's kernels:"
                " pass x.detach(), and use grad_logpdf for the gradient"
            )
        narrow = array.is_floating_point() and array.element_size() < 4
        return (array.float() if narrow else array).resolve_neg()

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        torch = importlib.import_module("torch")
        return torch.empty(shape, dtype=getattr(torch, dtype.name), device=self.array.device)

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        with importlib.import_module("torch").cuda.device(self.array.device), super().active():
            yield


def owner_of(first: Any, *others: Any) -> Owner:
    """Return the owner of arrays that are to meet in one kernel."""

    def one(array: Any) -> Owner:
        packages = {base.__module__.partition(".")[0] for base in type(array).__mro__}
        return (CuPy if "cupy" in packages else Torch if "torch" in packages else Owner)(array)

    owner, *rest = owners = [one(array) for array in (first, *others)]
    if any(type(other) is not type(owner) or other.device != owner.device for other in rest):
        raise TypeError("GPU arrays in one call must come from one library, and be on one device")
    if type(owner) is not Owner:
        return owner
    streams = {each.named_stream: each for each in owners if each.named_stream}
    if len(streams) > 1:
        raise ValueError("GPU arrays in one call must not be bound to different streams")
    return next(iter(streams.values()), owner)
