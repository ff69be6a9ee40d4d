"""The lazy `loglik_and_grad`: each block's share, added up in a tree."""

import math
from typing import Any

import dask
import dask.array as da
import numpy as np

from nbdist._core.structures import LowRankGradient
from nbdist._dask import blocks
from nbdist._engine import arrays


def _block_gradient(
    dist: Any, index: tuple[slice, ...], block: Any, coarsest: Any, weights: Any
) -> list[Any]:
    """Return one block's share of the value and of the gradient in the class's parameters."""
    whole = dist._with(dist._values, {})
    vars(whole)["_origin"] = ""
    value, parts = (whole[index] if index else whole).loglik_and_grad(
        blocks.as_given(block, coarsest), weights
    )
    shares = [value]
    for part, (shape, rank) in zip(parts, _gradient_shapes(whole), strict=True):
        if isinstance(part, LowRankGradient):
            part = np.concatenate([part.factor, part.diagonal[..., None]], -1)
        # Indexing broadcast the parameters, so that is summed away again.
        batch = shape[: len(shape) - rank]
        own = index[len(index) - len(batch) :] if batch else ()
        share: Any = np.zeros(shape)
        target = share[
            (*[s if n > 1 else slice(None) for s, n in zip(own, batch, strict=True)], ...)
        ]
        part = np.sum(part, tuple(range(np.ndim(part) - len(shape))))
        target += np.sum(
            part, tuple(k for k, n in enumerate(target.shape) if n == 1), keepdims=True
        )
        shares.append(share)
    return shares


def _gradient_shapes(dist: Any) -> list[tuple[tuple[int, ...], int]]:
    """Return the shape of the gradient in each parameter, and how many axes are not batch axes."""
    kind, shapes = dist._kind, []
    for name in kind.gradients:
        value = dist._values[name]
        rank = kind.forms[name].rank if name in kind.forms else len(kind.members[name].axes)
        shapes.append((value.given_shape if name in kind.forms else np.shape(value), rank))
    return shapes


def _add(*shares: list[Any]) -> list[Any]:
    with np.errstate(all="ignore"):
        return [sum(parts) for parts in zip(*shares, strict=True)]


def _finish(dist: Any, shares: list[Any]) -> list[Any]:
    value, *parts = shares
    return [np.asarray(each) for each in (value, *dist._gradient_builder()(*map(np.array, parts)))]


def _measured(array: Any) -> Any:
    """Return a Dask array with its chunks' lengths, which may take a pass over the data."""
    return array.copy().compute_chunk_sizes() if math.isnan(array.size) else array


def _cut_alike(x: Any, weights: Any, ndim: int) -> tuple[Any, Any]:
    """Return both, with a block of weights for each block of `x` along the axes that they span."""
    weights = weights[(None,) * (ndim - weights.ndim)]
    along = [(a, b) for a, b in zip(x.chunks, weights.chunks, strict=False) if b != (1,)]
    if not all(len(a) == len(b) and np.array_equal(a, b, equal_nan=True) for a, b in along):
        x, weights = _measured(x), _measured(weights)
        arrays.broadcast(x=x.shape[:ndim], weights=weights.shape)
        cuts = [c if n == sum(c) else -1 for c, n in zip(x.chunks, weights.shape, strict=False)]
        weights = weights.rechunk(tuple(cuts))
    return x, weights


def loglik_and_grad(dist: Any, x: Any, weights: Any) -> Any:
    """Return the lazy weighted sum, and a lazy array for each field of its gradient."""
    coarsest = getattr(x, "coarsest", None)
    x, _ = blocks.cut(dist, "score", x, weights)
    ndim = x.ndim - len(dist.event_shape)
    if weights is not None:
        x, weights = _cut_alike(x, weights, ndim)
        weights = weights.to_delayed()
    shared, shares = dask.delayed(dist, pure=True, traverse=False), []
    spans, share = blocks.members(dist, x), dask.delayed(_block_gradient, pure=True)
    for place, block in np.ndenumerate(x.to_delayed()):
        own = None if weights is None else weights[tuple(map(int.__mod__, place, weights.shape))]
        shares.append(share(shared, blocks.index_at(spans, place[:ndim]), block, coarsest, own))
    while len(shares) > 1:
        shares = [
            dask.delayed(_add, pure=True)(*shares[k : k + 8]) for k in range(0, len(shares), 8)
        ]
    done = dask.delayed(_finish, pure=True)(shared, shares[0])
    model = dist._gradient_builder()(*[np.zeros(shape) for shape, _ in _gradient_shapes(dist)])
    value, *parts = (
        da.from_delayed(done[k], np.shape(a), float) for k, a in enumerate((0, *model))
    )
    for k, name in enumerate(model._fields):
        parts[k] = (
            dist._values[name].by_argument(parts[k]) if name in dist._kind.forms else parts[k]
        )
    return value, type(model)(*parts)
