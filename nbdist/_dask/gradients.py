"""The lazy `loglik_and_grad`: each block's value and gradient, summed in a tree."""

from typing import Any

import dask
import dask.array as da
import numpy as np

from nbdist._dask import blocks


def _block_gradient(
    dist: Any, index: tuple[slice, ...], block: Any, narrowest: Any, weights: Any
) -> list[Any]:
    """Return one block's log-likelihood, followed by its gradients in `Kind.gradients` order."""
    whole = dist._with(dist._values, {})
    some = whole[index] if index else whole
    vars(some)["_gradient_builder"] = lambda: lambda *parts: parts
    value, parts = some.loglik_and_grad(blocks.as_given(block, narrowest), weights)
    partials = [value]
    for part, (shape, rank) in zip(parts, _gradient_shapes(whole), strict=True):
        if isinstance(part, tuple):  # a form that is given as a matrix and a vector
            part = np.concatenate([part[0], part[1][..., None]], -1)
        # Indexing broadcast the parameters, so that is summed away again.
        batch = shape[: len(shape) - rank]
        own = index[len(index) - len(batch) :] if batch else ()
        padded: Any = np.zeros(shape)
        target = padded[
            (*[s if n > 1 else slice(None) for s, n in zip(own, batch, strict=True)], ...)
        ]
        part = np.sum(part, tuple(range(np.ndim(part) - len(shape))))
        target += np.sum(
            part, tuple(k for k, n in enumerate(target.shape) if n == 1), keepdims=True
        )
        partials.append(padded)
    return partials


def _gradient_shapes(dist: Any) -> list[tuple[tuple[int, ...], int]]:
    """Return the shape of the gradient in each parameter, and how many axes are not batch axes."""
    kind, shapes = dist._kind, []
    for name, slot in kind.gradients.items():
        value, form = dist._leaf(name), kind.matrices.get(name, [None])[0]
        shape = value.given_shape if form else np.shape(value)
        shapes.append((shape, min(len(shape), slot.rank + (form.rank - 1 if form else 0))))
    return shapes


def _add(*partials: list[Any]) -> list[Any]:
    with np.errstate(all="ignore"):
        return [sum(parts) for parts in zip(*partials, strict=True)]


def _finish(dist: Any, partials: list[Any]) -> tuple[Any, Any]:
    value, *parts = map(np.array, partials)
    for k, name in enumerate(dist._kind.gradients):
        parts[k] = (
            dist._leaf(name).by_argument(parts[k]) if name in dist._kind.matrices else parts[k]
        )
    return value, dist._gradient_builder()(*parts)


def _lazy_like(model: Any, promised: Any) -> Any:
    """Wrap a delayed result as nested tuples of Dask arrays, shaped like `model`."""
    if isinstance(model, tuple):
        items = [_lazy_like(each, promised[k]) for k, each in enumerate(model)]
        return getattr(model, "_make", tuple)(items)
    return da.from_delayed(promised, np.shape(model), float)


def loglik_and_grad(dist: Any, x: Any, weights: Any) -> Any:
    """Return the lazy weighted sum, and a lazy array for each field of its gradient."""
    narrowest = getattr(x, "narrowest", None)
    x, _ = blocks.cut(dist, "score", x, weights)
    ndim = x.ndim - len(dist.event_shape)
    if weights is not None:
        x, weights = blocks.cut_alike(x, weights, ndim)
        weights = weights.to_delayed()
    shared, partials = dask.delayed(dist, pure=True, traverse=False), []
    spans, on_block = blocks.batch_spans(dist, x), dask.delayed(_block_gradient, pure=True)
    for place, block in np.ndenumerate(x.to_delayed()):
        own = None if weights is None else weights[tuple(map(int.__mod__, place, weights.shape))]
        partials.append(
            on_block(shared, blocks.index_at(spans, place[:ndim]), block, narrowest, own)
        )
    done = dask.delayed(_finish, pure=True)(shared, blocks.tree(_add, partials))
    return _lazy_like(_finish(dist, [0.0, *[np.zeros(s) for s, _ in _gradient_shapes(dist)]]), done)
