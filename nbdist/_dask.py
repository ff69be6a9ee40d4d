"""Score Dask arrays lazily, a block at a time."""

import functools
import math
from typing import Any

import dask
import dask.array as da
import numpy as np

from nbdist._core.binding import bind
from nbdist._engine import arrays
from nbdist._engine import elementwise as eager


def _refuse(out: Any) -> None:
    if out is not None:
        raise TypeError("a Dask array's result is lazy: drop out=, and use dask.array.store")


def _blocks(dist: Any, x: Any) -> tuple[Any, np.dtype[Any]]:
    """Return `x` with the result's batch shape and whole points in each block, and the dtype."""
    split = x.ndim - len(dist.event_shape)
    if any(map(math.isnan, x.shape[split:] if not dist.batch_shape else x.shape)):
        raise ValueError("these axes' lengths must be known: call x.compute_chunk_sizes() first")
    known = tuple(1 if math.isnan(length) else length for length in x.shape)
    _, shape, dtype = dist._points(np.broadcast_to(np.zeros((), x.dtype), known))
    whole = dict.fromkeys(range(split, x.ndim), -1)
    if any(x.numblocks[axis] > 1 for axis in whole):
        # Joining columns makes blocks larger, so the rows are cut again where that is possible.
        x = x.rechunk((dict.fromkeys(range(split), "auto") if known == x.shape else {}) | whole)
    return da.broadcast_to(x, shape + dist.event_shape) if dist.batch_shape else x, dtype


def _score(method: str, block: Any, dist: Any, block_info: Any = None) -> Any:
    if dist.batch_shape:
        place = block_info[0]["array-location"][: block.ndim - len(dist.event_shape)]
        pairs = zip(place[-len(dist.batch_shape) :], dist.batch_shape, strict=True)
        dist = dist[tuple(slice(*span) if length > 1 else slice(None) for span, length in pairs)]
    if method == "loglik":
        return dist.loglik(block).reshape((1,) * (block.ndim - len(dist.event_shape)))
    return dist._evaluate(method, block)


def _map(dist: Any, method: str, x: Any, dtype: Any, **options: Any) -> Any:
    dropped = range(x.ndim - len(dist.event_shape), x.ndim)
    dropped = dropped[:0] if bind(type(dist), method).takes_out else dropped
    # As one task, the distribution travels to each worker once.
    shared = dask.delayed(dist, pure=True, traverse=False)
    meta = np.empty((0,) * (x.ndim - len(dropped)), dtype)
    function = functools.partial(_score, method)
    return da.map_blocks(
        function, x, shared, token=method, drop_axis=list(dropped), meta=meta, **options
    )


def evaluate(dist: Any, method: str, x: Any, out: Any) -> Any:
    """Return a method's lazy result."""
    _refuse(out)
    return _map(dist, method, *_blocks(dist, x))


def loglik(dist: Any, x: Any) -> Any:
    """Return the lazy sum of the log-densities."""
    x = _blocks(dist, x)[0]
    ones = [(1,) * count for count in x.numblocks[: x.ndim - len(dist.event_shape)]]
    return _map(dist, "loglik", x, arrays.F64, chunks=tuple(ones)).sum()


def sample(dist: Any, counters: Any, size: Any, out: Any) -> None:
    """Refuse to draw into a Dask array."""
    _refuse(out)


def _block(function: Any, check: Any, names: tuple[str, ...], *blocks: Any) -> Any:
    return eager.evaluate(function, None, check, **dict(zip(names, blocks, strict=True)))


def elementwise(function: Any, out: Any, check: Any, values: dict[str, Any]) -> Any:
    """Return a special function's lazy result."""
    _refuse(out)
    lifted = [v if type(v) in arrays.PYTHON_NUMBERS else da.asanyarray(v) for v in values.values()]
    samples = [np.zeros(0, v.dtype) if isinstance(v, da.Array) else v for v in lifted]
    dtype = arrays.promote(*map(arrays.precision, samples, map(arrays.source, samples, values)))
    block = functools.partial(_block, function, check, tuple(values))
    return da.core.elemwise(block, *lifted, dtype=dtype)
