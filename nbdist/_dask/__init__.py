"""The back end for Dask arrays, Dask data frames, and xarrays over Dask.

Start with `scoring`, which implements `nbdist._engine.backends.Backend` by running the usual NumPy
code on each block. `blocks` rechunks so that no point is split between blocks. `gradients` and
`fitting` reduce over the blocks. This module only registers the back end, without importing Dask.
"""

from typing import Any

from nbdist._engine import backends
from nbdist._engine.tables import is_a, is_dask_frame


def owns(value: Any) -> bool:
    """Tell whether `value` is a Dask array, frame or series, or an xarray backed by Dask."""
    array = value.variable._data if is_a(value, "xarray", "DataArray") else value
    return is_a(array, "dask.array", "Array") or is_dask_frame(value)


def _load() -> backends.Backend:
    from nbdist._dask import scoring

    return scoring


backends.register(owns, _load)
