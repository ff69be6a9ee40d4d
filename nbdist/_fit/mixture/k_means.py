"""Partitions for EM to start from: k-means under several scalings of the columns."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy

from nbdist._engine.apply import apply
from nbdist._engine.arrays import F64, Floats
from nbdist._fit import matrices, moments
from nbdist._fit.slabs import SLAB
from nbdist._jit import Array, fma, kernel, zero
from nbdist._jit.loops.formula import VECTOR, Role, Slot, formula_of

_LLOYD_STEPS = 20


@kernel(simd=True)
def _squared_distances(z: Array, centres: Array, out: Array) -> None:
    for k in range(len(out)):
        centre, total = centres[k], zero(z)
        for j in range(np.uint64(len(z))):
            total = fma(z[j] - centre[j], z[j] - centre[j], total)
        out[k] = total


def _distances(z: Floats, centres: Floats) -> Floats:
    """Return the squared distance from each row to each centre."""
    out = np.empty((len(z), len(centres)))
    formula = formula_of(_squared_distances, VECTOR, Slot(Role.SHARED, 2), Slot(Role.WRITE, 1))
    apply(formula, [z, centres, out], z.shape[:1], F64)
    return out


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
        odds = weights * nearest if chosen and nearest.any() else weights
        picks = rng.choice(len(z), 2 + int(np.log(k)) if chosen else 1, p=odds / odds.sum())
        each = np.minimum(_distances(z, z[picks]), nearest[:, None])
        best = np.argmin(np.einsum("i,ik", weights, each))
        chosen, nearest = [*chosen, picks[best]], each[:, best]
    return z[chosen]


def _centroids(z: Floats, weights: Floats, labels: Any, k: int) -> Floats:
    """Return the clusters' weighted means; NaN for an empty one."""
    membership = scipy.sparse.csc_array((weights, labels, np.arange(len(z) + 1)), (k, len(z)))
    return membership @ z / np.bincount(labels, weights, k)[:, None]


def _k_means(z: Floats, weights: Floats, k: int, steps: int, rng: np.random.Generator) -> Any:
    centres = _seeds(z, weights, k, rng)
    labels = _nearest(z, centres)
    for _ in range(steps):
        means = _centroids(z, weights, labels, k)
        centres = np.where(np.isnan(means), centres, means)
        labels, old = _nearest(z, centres), labels
        if np.array_equal(labels, old):
            break
    return labels


def cluster_moments(
    x: Floats, weights: Floats, labels: Any, k: int
) -> tuple[Floats, Floats, Floats]:
    """Return the clusters' weights, means and covariances. An empty one is like the whole."""
    weight, means = np.empty(k), np.empty((k, x.shape[1]))
    second = np.empty((*means.shape, x.shape[1]))
    for j in range(k):
        own = np.flatnonzero(labels == j)
        rows, own_weights = (x[own], weights[own]) if own.size else (x, 1e-6 * weights)
        weight[j] = own_weights.sum()
        means[j] = np.einsum("i,ij", own_weights, rows) / weight[j]
        second[j] = (
            moments.about(rows, own_weights[:, None], means[j : j + 1]).second[0] / weight[j]
        )
    return weight, means, matrices.symmetric(second)


def _positive(spread: Floats) -> Floats:
    return np.where(spread > 0, spread, 1.0)


def _std(x: Floats, weights: Floats) -> Floats:
    return np.sqrt(np.average((x - np.average(x, 0, weights)) ** 2, 0, weights))


def central_range(x: Floats, weights: Floats) -> Floats:
    """Return each column's weighted 2% and 98% quantiles."""
    return np.quantile(x, [0.02, 0.98], axis=0, weights=weights, method="inverted_cdf")


def distinct(labellings: Iterator[Any]) -> Iterator[Any]:
    """Leave out the partitions that differ from an earlier one only in their numbering."""
    seen = set()
    for labels in labellings:
        _, firsts, groups = np.unique(labels, return_index=True, return_inverse=True)
        if (key := firsts[groups].tobytes()) not in seen:
            seen.add(key)
            yield labels


def partitions(x: Floats, weights: Floats, k: int, rng: np.random.Generator) -> Iterator[Any]:
    """Yield an endless series of labels for complete rows. None depends on the columns' units."""
    x = x - np.median(x, 0)
    sd, span = _positive(_std(x, weights)), _positive(np.ptp(x, axis=0))
    clipped = np.clip(x, *central_range(x, weights))
    inner = _positive(np.ptp(clipped, axis=0))
    while True:
        for steps in _LLOYD_STEPS, 0:
            for z in x / sd, x / span, clipped / inner:
                yield (labels := _k_means(z, weights, k, steps, rng))
            # The spread within those clusters is a better unit, and may show others.
            within = _std(x - _centroids(x, weights, labels, k)[labels], weights)
            yield _k_means(x / (within + 1e-3 * sd), weights, k, _LLOYD_STEPS, rng)
            random_scaling = np.exp(1.5 * rng.normal(size=len(sd)))
            yield _k_means(x / sd * random_scaling, weights, k, _LLOYD_STEPS, rng)
