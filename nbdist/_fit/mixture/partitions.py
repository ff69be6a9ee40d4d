"""Partitions for EM to start from: k-means in several measures, none of which has units."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy

from nbdist._core.covariance.covariance import Covariance
from nbdist._engine.arrays import Floats
from nbdist._fit import moments
from nbdist._fit.rows import SLAB
from nbdist.distributions.multivariate.multivariate_normal import MultivariateNormal

_LLOYD = 20  # steps


def _distances(z: Floats, centres: Floats) -> Floats:
    unit = Covariance.from_diagonal(np.ones(z.shape[1]))
    return MultivariateNormal(centres, unit).mahalanobis(z[:, None])


def _nearest(z: Floats, centres: Floats) -> Any:
    step = max(SLAB // len(centres), 1)
    return np.concatenate(
        [_distances(z[i : i + step], centres).argmin(1) for i in range(0, len(z), step)]
    )


def _seeds(z: Floats, weights: Floats, k: int, rng: np.random.Generator) -> Floats:
    """Choose centres by k-means++, each the best of a few draws (Arthur and Vassilvitskii 2007)."""
    chosen: list[int] = []
    nearest = np.full(len(z), np.inf)
    for _ in range(k):
        chances = weights * nearest if chosen and nearest.any() else weights
        picks = rng.choice(len(z), 2 + int(np.log(k)) if chosen else 1, p=chances / chances.sum())
        each = np.minimum(_distances(z, z[picks]), nearest[:, None])
        best = np.argmin(np.einsum("i,ik", weights, each))
        chosen, nearest = [*chosen, picks[best]], each[:, best]
    return z[chosen]


def _members(labels: Any, weights: Floats, k: int) -> Any:
    n = len(labels)
    return scipy.sparse.csc_array((weights, labels, np.arange(n + 1)), (k, n))


def _k_means(z: Floats, weights: Floats, k: int, steps: int, rng: np.random.Generator) -> Any:
    centres = _seeds(z, weights, k, rng)
    labels = _nearest(z, centres)
    for _ in range(steps):
        sizes = np.bincount(labels, weights, k)[:, None]
        centres = np.where(sizes > 0, _members(labels, weights, k) @ z / sizes, centres)
        labels, old = _nearest(z, centres), labels
        if np.array_equal(labels, old):
            break
    return labels


def clusters(x: Floats, weights: Floats, labels: Any, k: int) -> tuple[Floats, Floats, Floats]:
    """Return the clusters' weights, means and covariances. An empty one is like the whole."""
    weight, means = np.empty(k), np.empty((k, x.shape[1]))
    second = np.empty((*means.shape, x.shape[1]))
    for j in range(k):
        own = np.flatnonzero(labels == j)
        rows, shares = (x[own], weights[own]) if own.size else (x, 1e-6 * weights)
        weight[j] = shares.sum()
        means[j] = np.einsum("i,ij", shares, rows) / weight[j]
        second[j] = moments.about(rows, shares[:, None], means[j : j + 1]).second[0] / weight[j]
    return weight, means, moments.symmetric(second)


def _positive(spread: Floats, instead: Any = 1.0) -> Floats:
    return np.where(spread > 0, spread, instead)


def _deviations(x: Floats, weights: Floats) -> Floats:
    return np.sqrt(np.average((x - np.average(x, 0, weights)) ** 2, 0, weights))


def quantiles(x: Floats, weights: Floats, tail: float) -> Floats:
    """Return each column's values that leave a `tail` of the weight below and above."""
    return np.quantile(x, [tail, 1 - tail], axis=0, weights=weights, method="inverted_cdf")


def distinct(partitions: Iterator[Any]) -> Iterator[Any]:
    """Leave out the partitions that differ from an earlier one only in their numbering."""
    seen = set()
    for labels in partitions:
        _, firsts, groups = np.unique(labels, return_index=True, return_inverse=True)
        if (key := firsts[groups].tobytes()) not in seen:
            seen.add(key)
            yield labels


def several(x: Floats, weights: Floats, k: int, rng: np.random.Generator) -> Iterator[Any]:
    """Yield labels for rows with no holes, without end."""
    x = x - np.median(x, 0)
    sd, span = _positive(_deviations(x, weights)), _positive(np.ptp(x, axis=0))
    clipped = np.clip(x, *quantiles(x, weights, 0.02))
    inner = _positive(np.ptp(clipped, axis=0))
    while True:
        for steps in _LLOYD, 0:
            for z in x / sd, x / span, clipped / inner:
                yield (labels := _k_means(z, weights, k, steps, rng))
            # The spread within those clusters is a better unit, and may show others.
            sizes = np.bincount(labels, weights, k)[:, None]
            within = x - (_members(labels, weights, k) @ x / sizes)[labels]
            yield _k_means(x / (_deviations(within, weights) + 1e-3 * sd), weights, k, _LLOYD, rng)
            yield _k_means(x / sd * np.exp(1.5 * rng.normal(size=len(sd))), weights, k, _LLOYD, rng)
