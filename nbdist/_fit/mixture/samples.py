"""The rows that starts race on: some at random, and those that lie far from the rest."""

import functools
from typing import Any, NamedTuple

import numpy as np

from nbdist._engine.arrays import Floats
from nbdist._fit.rows import Rows

_MOST_STRAYS = 100


class _Strays(NamedTuple):
    """The rows that lie farthest outside a box, in that order."""

    x: Floats
    weights: Floats
    excess: Floats


def _farthest(*parts: tuple[Floats, ...]) -> _Strays:
    x, weights, excess = map(np.concatenate, zip(*parts, strict=True))
    kept = np.argsort(-excess, kind="stable")[:_MOST_STRAYS]
    return _Strays(x[kept], weights[kept], excess[kept])


def _excess(low: Floats, high: Floats, x: Floats) -> Floats:
    return np.fmax.reduce(np.fmax(low - x, x - high) / (high - low), 1)


def _outside(low: Floats, high: Floats, x: Floats, weights: Floats) -> _Strays:
    beyond = ((x < low) | (x > high)).any(1)
    return _farthest((x[beyond], weights[beyond], _excess(low, high, x[beyond])))


def representative(rows: Rows, count: int, rng: Any) -> tuple[Floats, Floats]:
    """Return about `count` rows, with weights that make them stand for all.

    A few far rows can decide a likelihood, so they are not left to chance.
    """
    if count >= rows.count_kept:
        return rows.some(count)
    x, weights = rows.by_weight(count, rng)
    low, high = np.quantile(np.where(np.isnan(x), rows.middle, x), [0.001, 0.999], axis=0)
    low, high = low - (high - low), high + (high - low)
    if not np.any((rows.ends[0] < low) | (rows.ends[1] > high)):
        return x, weights
    far = rows.reduce(functools.partial(_outside, low, high), _farthest)
    kept = ~(_excess(low, high, x) > (far.excess[-1] if len(far.x) == _MOST_STRAYS else 0.0))
    return np.r_[x[kept], far.x], np.r_[weights[kept], far.weights * count / rows.weight]
