"""The subsample on which starts are compared: some rows at random, and the outliers."""

import functools
from typing import Any, NamedTuple

import numpy as np

from nbdist._engine.arrays import Floats
from nbdist._fit.rows import Rows

_MOST_OUTLIERS = 100


class _Outliers(NamedTuple):
    """The rows that lie farthest outside a box, farthest first."""

    x: Floats
    weights: Floats
    excess: Floats


def _farthest(*parts: tuple[Floats, ...]) -> _Outliers:
    x, weights, excess = map(np.concatenate, zip(*parts, strict=True))
    kept = np.argsort(-excess, kind="stable")[:_MOST_OUTLIERS]
    return _Outliers(x[kept], weights[kept], excess[kept])


def _excess(low: Floats, high: Floats, x: Floats) -> Floats:
    return np.fmax.reduce(np.fmax(low - x, x - high) / (high - low), 1)


def _outside(low: Floats, high: Floats, x: Floats, weights: Floats) -> _Outliers:
    beyond = ((x < low) | (x > high)).any(1)
    return _farthest((x[beyond], weights[beyond], _excess(low, high, x[beyond])))


def with_outliers(rows: Rows, count: int, rng: Any) -> tuple[Floats, Floats]:
    """Return about `count` rows, with weights that make them stand for all.

    A few far rows can decide a likelihood, so they are not left to chance.
    """
    x, weights = rows.subsample(count, rng)
    if count >= rows.count:
        return x, weights
    low, high = np.quantile(np.where(np.isnan(x), rows.rough_mean, x), [0.001, 0.999], axis=0)
    low, high = low - (high - low), high + (high - low)
    if not np.any((rows.extremes[0] < low) | (rows.extremes[1] > high)):
        return x, weights
    far = rows.reduce(functools.partial(_outside, low, high), _farthest)
    kept = ~(_excess(low, high, x) > (far.excess[-1] if len(far.x) == _MOST_OUTLIERS else 0.0))
    return np.r_[x[kept], far.x], np.r_[weights[kept], far.weights * count / rows.weight]
