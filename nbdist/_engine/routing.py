"""Recognise arrays that live elsewhere, without importing their libraries."""

import importlib
import sys
from typing import Any

import numpy as np

_PLAIN = (np.ndarray, float, int, list, type(None))


def is_lazy(value: Any) -> bool:
    """Tell whether `value` is a Dask array."""
    return isinstance(value, getattr(sys.modules.get("dask.array"), "Array", ()))


def is_on_device(value: Any) -> bool:
    """Tell whether `value` is an array on a GPU."""
    if type(value) in _PLAIN:
        return False
    if hasattr(type(value), "is_cuda"):
        return bool(value.is_cuda)
    return hasattr(type(value), "__cuda_ndarray__") or hasattr(value, "__cuda_array_interface__")


def backend(*values: Any) -> Any:
    """Return the module that must handle `values`, or None if they are in host memory.

    It has ``evaluate``, ``loglik``, ``sample`` and ``elementwise``.
    """
    for value in values:
        if type(value) not in _PLAIN:
            if is_lazy(value):
                return importlib.import_module("nbdist._dask")
            if is_on_device(value):
                return importlib.import_module("nbdist.cuda._scoring")
    return None


def unsimulated(value: Any) -> Any:
    """Return the NumPy array behind an array of Numba's CUDA simulator, and all else as it is."""
    return getattr(value, "_ary", value)
