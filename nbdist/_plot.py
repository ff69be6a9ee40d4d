"""Pictures of a density over data."""

import math
from typing import Any

import numpy as np

from nbdist._engine import arrays

try:
    from matplotlib import pyplot
except ModuleNotFoundError as error:
    raise ImportError("plot needs matplotlib: install nbdist with its [plot] extra.") from error

MASSES = np.array([0.99, 0.95, 0.8, 0.5])
"""The probabilities inside the contours."""


def _window(*samples: Any) -> Any:
    """Return the ends of each axis: all but the rarest points, and heavy tails cut short."""
    ends = []
    for points in filter(len, samples):
        low, left, right, high = np.quantile(points, [0.001, 0.1, 0.9, 0.999], axis=0)
        reach = 3 * (right - left)
        ends += [np.maximum(low, left - reach), np.minimum(high, right + reach)]
    low, high = np.min(ends, 0), np.max(ends, 0)
    return np.stack([low - 0.08 * (high - low), high + 0.08 * (high - low)], axis=1)


def _curve(dist: Any, data: Any, window: Any, ax: Any) -> None:
    low, high = window
    if dist._discrete:
        edges = np.arange(math.floor(low), math.ceil(high) + 2) - 0.5
        x, style = edges[:-1] + 0.5, {"marker": "o", "linestyle": "none"}
    else:
        edges = np.linspace(low, high, int(np.clip(2.5 * len(data) ** (1 / 3) + 8, 12, 100)))
        x, style = np.linspace(low, high, 1001), {}
    if len(data):
        # Rows outside the window still count, so the bars stay on the density's scale.
        weights = np.full(len(data), 1 / (len(data) * (edges[1] - edges[0])))
        ax.hist(data, edges, weights=weights, color="0.82", edgecolor="white", linewidth=0.4)
    density = dist._evaluate("pdf", x.reshape(-1, *dist.event_shape))
    ax.plot(x, density, label=type(dist).__name__, **style)
    ax.set_ylabel("probability" if dist._discrete else "density")


def _contours(dist: Any, data: Any, draws: Any, window: Any, ax: Any) -> None:
    def logpdf(points: Any) -> Any:
        return dist._evaluate("logpdf", points.reshape(*points.shape[:-1], *dist.event_shape))

    grid = np.meshgrid(*[np.linspace(low, high, 301) for low, high in window])
    values = logpdf(np.stack(grid, axis=-1))
    if np.isfinite(values).mean() < 0.01:
        raise ValueError("a singular distribution has no contours: plot a marginal([i]) of it")
    if any(other.has_data() for other in ax.get_shared_x_axes().get_siblings(ax)):
        window = [
            (min(a[0], b[0]), max(a[1], b[1]))
            for a, b in zip(window, ax.viewLim.get_points().T, strict=True)
        ]
    if len(data):
        size = float(np.clip(4000 / len(data), 1, 14))
        ax.scatter(*data.T, s=size, color="0.55", linewidths=0, rasterized=len(data) > 5000)
    (key,) = ax.plot([], [], label=type(dist).__name__)
    levels = np.quantile(logpdf(draws), 1 - MASSES)
    lines = ax.contour(*grid, values, levels, colors=key.get_color(), linestyles="solid")
    ax.clabel(lines, fmt={at: f"{m:.0%}" for at, m in zip(levels, MASSES, strict=True)}, fontsize=8)
    ax.set(xlim=window[0], ylim=window[1])


def plot(dist: Any, data: Any, ax: Any) -> Any:
    """Do `Distribution.plot`."""
    shape, size = dist.event_shape, math.prod(dist.event_shape)
    if dist.batch_shape:
        raise ValueError(f"this is a batch of shape {dist.batch_shape}: plot one member, dist[i]")
    if size > 2:
        how = "dist.marginal([0, 1])" if hasattr(dist, "marginal") else "a marginal of it"
        raise ValueError(f"plot shows one or two dimensions, not shape {shape}: plot {how}")
    if not dist.valid:
        raise ValueError("compiled code built this distribution from bad parameters")
    points = np.empty((0, *shape)) if data is None else arrays.floats(data, "data")
    if points.shape[1:] != shape and not (size == 1 and points.size == len(points)):
        raise ValueError(f"data has shape {points.shape}, but a point has shape {shape}")
    points = points.reshape(-1, size)
    points = points[np.isfinite(points).all(1)]
    draws = dist.rvs(40_000, rng=0).reshape(-1, size).astype(float)
    window = _window(draws[np.isfinite(draws).all(1)], points)
    ax = pyplot.gca() if ax is None else ax
    if size == 1:
        _curve(dist, points[:, 0], window[0], ax)
    else:
        _contours(dist, points, draws, window, ax)
    labels = getattr(data, "columns", [getattr(data, "name", None)])
    ax.set(**{key: str(v) for key, v in zip(("xlabel", "ylabel"), labels, strict=False) if v})
    return ax
