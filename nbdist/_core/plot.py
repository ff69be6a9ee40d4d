"""Pictures of a density over data."""

import math
from typing import Any

import numpy as np

from nbdist._core import calls
from nbdist._engine import arrays, labels

MASSES = np.array([0.99, 0.95, 0.8, 0.5])
"""The probabilities inside the contours."""
_MOST_MARKS = 300


def _padded(low: Any, high: Any, fraction: float = 0.06) -> Any:
    reach = np.where(high > low, fraction * high - fraction * low, 1.0)
    return np.stack([low - reach, high + reach], axis=-1)


def _bulk(points: Any) -> Any:
    """Return the ends of each axis: all but the rarest points, and heavy tails cut short."""
    low, left, right, high = np.quantile(points, [0.001, 0.1, 0.9, 0.999], axis=0)
    reach = np.where(right > left, 3 * (right - left), np.inf)
    return _padded(np.maximum(low, left - reach), np.minimum(high, right + reach))


def _histogram(data: Any, discrete: bool, ax: Any) -> None:
    """Draw bars that are as fine as the bulk of the data needs, and a tick under each outlier."""
    (low, high), first, last = _bulk(data), data.min(), data.max()
    width = (high - low) / np.clip(2.5 * len(data) ** (1 / 3) + 8, 12, 100)
    if discrete:
        width, first = math.ceil(width / 2), math.floor(first) - 0.5
    # Only bars that hold something are drawn, so a far outlier costs one.
    bins, counts = np.unique(np.floor((data - first) / width), return_counts=True)
    style = {"color": "0.82", "edgecolor": "white" if last - first < 200 * width else "0.82"}
    ax.bar(
        first + bins * width,
        counts / (len(data) * width),
        width,
        align="edge",
        linewidth=0.4,
        **style,
    )
    if len(far := data[(data < low) | (data > high)]):
        ax.scatter(far, 0 * far, marker=2, color="0.4", linewidths=0.8, zorder=3)


def _curve(dist: Any, data: Any, draws: Any, ax: Any, style: dict[str, Any]) -> None:
    bulk = _bulk(draws)
    low, high = min(bulk[0], data.min(initial=np.inf)), max(bulk[1], data.max(initial=-np.inf))
    x = np.union1d(np.linspace(low, high, 1001), np.linspace(bulk[0], bulk[1], 1001))
    if dist._kind.discrete:
        x = np.unique(np.rint(x))
        style = (
            {"marker": "o", "linestyle": "none"} | style if np.ptp(bulk) < _MOST_MARKS else style
        )
    if len(data):
        _histogram(data, dist._kind.discrete, ax)
    ax.plot(x, calls.run(dist, "pdf", x.reshape(-1, *dist.event_shape)), **style)
    ax.set_ylabel("probability" if dist._kind.discrete else "density")


def _contours(dist: Any, data: Any, draws: Any, ax: Any, style: dict[str, Any]) -> None:
    def logpdf(points: Any) -> Any:
        return calls.run(dist, "logpdf", points.reshape(*points.shape[:-1], *dist.event_shape))

    heights = logpdf(draws)
    levels = np.quantile(heights, 1 - MASSES, method="nearest")
    inner = draws[heights >= levels[0]]
    # The grid lies along the bulk's own axes, and is finer near its middle, so that neither a thin
    # ridge nor the core of a heavy-tailed law falls between its lines.
    core = draws[heights >= levels[-1]]
    centre, std = core.mean(0), core.std(0)
    _, sizes, axes = np.linalg.svd((core - centre) / np.where(std, std, 1), full_matrices=False)
    if not sizes[1] > 1e-7 * sizes[0] or not std.all():
        raise ValueError("a singular distribution has no contours: plot a marginal([i]) of it")
    basis = (sizes / math.sqrt(len(core)))[:, None] * axes * std
    places = np.arcsinh(np.linalg.solve(basis.T, (inner - centre).T))
    lines = [np.sinh(np.linspace(a, b, 401)) for a, b in _padded(places.min(1), places.max(1))]
    grid = centre + np.stack(np.meshgrid(*lines), axis=-1) @ basis
    floor = levels[0] - 3 * (levels[-1] - levels[0]) - 1

    shown = [
        _padded(*np.quantile(inner, [0, 1], axis=0)).T
        if np.all(np.ptp(inner, 0) < 12 * np.ptp(core, 0))
        else _bulk(draws).T
    ]
    shown += [_padded(data.min(0), data.max(0), 0.04).T] if len(data) else []
    if any(other.has_data() for other in ax.get_shared_x_axes().get_siblings(ax)):
        shown.append(ax.viewLim.get_points())
    (key,) = ax.plot([], [], **style)
    if len(data):
        size = float(np.clip(4000 / len(data), 1, 14))
        ax.scatter(*data.T, s=size, color="0.55", linewidths=0, rasterized=len(data) > 5000)
    drawn = ax.contour(
        *np.moveaxis(grid, -1, 0),
        np.maximum(logpdf(grid), floor),
        np.unique(levels),
        colors=[key.get_color()],
        linestyles=[key.get_linestyle()],
        linewidths=key.get_linewidth(),
        alpha=key.get_alpha(),
        zorder=key.get_zorder(),
    )
    low, high = np.min(shown, axis=(0, 1)), np.max(shown, axis=(0, 1))
    ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
    # A label would wipe out a contour that far outliers have made small.
    roomy = [
        level
        for level in np.unique(levels)
        if np.all(np.ptp(draws[heights >= level], 0) > 0.15 * (high - low))
    ]
    names = {at: f"{mass:.0%}" for at, mass in zip(levels, MASSES, strict=True)}
    if roomy:
        ax.clabel(drawn, roomy, fmt=names, fontsize=8)


def points_for(dist: Any, data: Any) -> Any:
    """Check that one distribution can be drawn, and return the finite rows of `data`, flattened."""
    shape, size = dist.event_shape, math.prod(dist.event_shape)
    if dist.batch_shape:
        raise ValueError(f"this is a batch of shape {dist.batch_shape}: plot one element, dist[i]")
    dist.check()
    points = np.empty((0, *shape))
    if data is not None:
        axes = "" if size == 1 and np.ndim(data) == 1 else dist._kind.event_axes
        points = arrays.floats(labels.matched(dict(dist._labels), "data", data, axes), "data")
    if points.shape[1:] != shape and not (size == 1 and points.size == len(points)):
        raise ValueError(f"data has shape {points.shape}, but a point has shape {shape}")
    points = points.reshape(-1, size).astype(float)
    return points[np.isfinite(points).all(1)]


def plot(dist: Any, data: Any, ax: Any, style: dict[str, Any]) -> Any:
    """Draw a distribution over data, as `Distribution.plot` describes."""
    try:
        from matplotlib import cbook, lines, pyplot
    except ModuleNotFoundError as error:
        raise ImportError("plot needs matplotlib: install nbdist with its [plot] extra.") from error

    shape, size = dist.event_shape, math.prod(dist.event_shape)
    if size > 2 and not dist.batch_shape:
        how = "dist.marginal([0, 1])" if hasattr(dist, "marginal") else "a marginal of it"
        raise ValueError(f"plot shows one or two dimensions, not shape {shape}: plot {how}")
    points = points_for(dist, data)
    draws = points  # they show where the mass lies, if the family has no draws of its own
    if "draw" in dist._kind.methods or not len(points):
        draws = dist.astype(float).rvs(40_000, rng=0).reshape(-1, size).astype(float)
    style = {"label": type(dist).__name__} | cbook.normalize_kwargs(style, lines.Line2D)
    lines.Line2D([], [], **style)  # a bad option is refused before anything is drawn
    ax = pyplot.gca() if ax is None else ax
    if size == 1:
        _curve(dist, points[:, 0], draws[:, 0], ax, style)
    else:
        _contours(dist, points, draws, ax, style)
    names = dist.columns or getattr(data, "columns", [getattr(data, "name", None)])
    ax.set(**{key: str(v) for key, v in zip(("xlabel", "ylabel"), names, strict=False) if v})
    return ax
