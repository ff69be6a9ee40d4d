"""Partition a Dask array's rows for a fit. Each pass over the data is one reduction."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import dask

from nbdist._dask import blocks
from nbdist._fit import progress


def _call(held: list[Any], *args: Any) -> Any:
    with progress.shown("", False):
        return held[0](*args)


class Blocks(NamedTuple):
    """The delayed blocks of whole rows, and those of their weights or None."""

    x: list[Any]
    weights: list[Any]

    def gather(self, function: Callable[..., Any], combine: Callable[..., Any]) -> Any:
        shared = dask.delayed([function], traverse=False)  # it goes to each worker once
        each = enumerate(zip(self.x, self.weights, strict=True))
        results = [dask.delayed(_call)(shared, k, *block) for k, block in each]
        found = blocks.tree(combine, results).compute()
        progress.advance()
        return found


def parts(x: Any, weights: Any) -> Blocks:
    """Return the rows and their weights in matching blocks."""
    x = blocks.whole_points(x, x.ndim - 1)
    if weights is None:
        return Blocks(list(x.to_delayed().flat), [None] * x.npartitions)
    weights = blocks.adopt(weights, "weights")
    lengths = x.shape[0], *weights.shape
    if weights.ndim != 1 or (lengths[0] != lengths[1] and not math.isnan(sum(lengths))):
        raise ValueError(f"weights has shape {weights.shape}, but x has shape {x.shape}")
    x, weights = blocks.cut_alike(x, weights, 1)
    return Blocks(list(x.to_delayed().flat), list(weights.to_delayed().flat))
