"""Sums over a slab of contiguous float64 rows. The lanes run along a row, a panel of columns wide.

Each kernel is one task: it takes the rows from ``job[0]`` to ``job[1]``, and adds to an `out` whose
rows are padded to whole panels. `blank` is a zero with a panel's lanes.
"""

import functools
from typing import Any

import numpy as np

from nbdist._jit import Array, Real, fma, kernel, select, sqrt, strong, view
from nbdist._jit.decorator import wrapping
from nbdist._jit.lanes import add_lanes, load_lanes, numbers, width, zeros
from nbdist._jit.scratch import acquire, release
from nbdist.kernels.special.elementary import INF, isnan, maximum, minimum

LOW, HIGH, WEIGHT, FIRST, SECOND, SUMMARIES = range(6)
_BLOCK = 128  # rows, so that a panel fits in the L1 cache


@kernel(simd=True)
def rescale(x: Array, centre: Array, unit: Real, out: Array) -> None:
    """Write ``(x - centre) / unit``."""
    for j in range(len(x)):
        out[j] = (x[j] - centre[j]) / unit


@kernel
def _prefetch(d: int) -> int:
    """Return how many numbers ahead of a load to prefetch."""
    return max(16 * d, 512)


@kernel
def summarize(blank: Real, job: Array, x: Array, weights: Array, centre: Array, out: Array) -> None:
    """Write each column's extremes, weight and two moments about `centre`, ignoring NaN."""
    d, flat, wide = x.shape[1], view(x, 0, (x.size,)), width(blank)
    sums = acquire(SUMMARIES * (out.shape[1] // wide), blank)
    table = view(sums, 0, (SUMMARIES, out.shape[1] // wide))
    for p in range(table.shape[1]):
        table[LOW, p], table[HIGH, p] = blank + INF, blank - INF
        table[WEIGHT, p] = table[FIRST, p] = table[SECOND, p] = blank
    for start in range(job[0], job[1], _BLOCK // 8):
        for p in range(table.shape[1]):
            low, high, left = table[LOW, p], table[HIGH, p], d - p * wide
            total = first = second = blank
            origin = load_lanes(low, centre, p * wide, left, 0)
            for i in range(start, min(start + _BLOCK // 8, job[1])):
                value = load_lanes(low, flat, i * d + p * wide, left, _prefetch(d))
                weight = weights[np.uint64(i)]
                low, high = minimum(low, value), maximum(high, value)
                r = select(isnan(value), 0.0, value - origin)
                total += select(isnan(value), 0.0, weight)
                first, second = fma(weight, r, first), fma(weight * r, r, second)
            table[LOW, p], table[HIGH, p] = low, high
            table[WEIGHT, p] += total
            table[FIRST, p] += first
            table[SECOND, p] += second
    for k in range(len(sums)):
        add_lanes(view(out, 0, (out.size,)), k * wide, sums[k])
    release(sums)


@kernel
def _pack(blank: Real, x: Array, picks: Array, roots: Array, centre: Array, panels: Array) -> None:
    """Write the picked rows less `centre`, times the `roots` of their weights, panel by panel."""
    d, flat, wide = x.shape[1], view(x, 0, (x.size,)), width(blank)
    for start in range(0, len(picks), 16):  # a few rows at a time, for the prefetcher's sake
        for p in range(len(panels)):
            left, panel = d - p * wide, panels[p]
            origin = load_lanes(blank, centre, p * wide, left, 0)
            for b in range(np.uint64(start), np.uint64(min(start + 16, len(picks)))):
                value = load_lanes(origin, flat, picks[b] * d + p * wide, left, _prefetch(d))
                panel[b] = (value - origin) * roots[b]


@kernel
def _add_panel(blank: Real, panels: Array, p: int, roots: Array, d: int, out: Array) -> None:
    """Add a panel's columns of the products, from the diagonal down, and of the first moments."""
    wide, pitch, count = width(blank), out.shape[1], np.uint64(len(roots))
    panel, flat, first = panels[p], view(out, 0, (out.size,)), blank
    for b in range(count):
        first = fma(roots[b], panel[b], first)
    add_lanes(flat, pitch * pitch + p * wide, first)
    for top in range(p * wide, d, 4):
        left = view(numbers(panels[top // wide]), top % wide, (_BLOCK, wide))
        s0 = s1 = s2 = s3 = blank
        for b in range(count):
            term = panel[b]
            s0, s1 = fma(left[b, 0], term, s0), fma(left[b, 1], term, s1)
            s2, s3 = fma(left[b, 2], term, s2), fma(left[b, 3], term, s3)
        add_lanes(flat, top * pitch + p * wide, s0)
        add_lanes(flat, (top + 1) * pitch + p * wide, s1)
        add_lanes(flat, (top + 2) * pitch + p * wide, s2)
        add_lanes(flat, (top + 3) * pitch + p * wide, s3)


@kernel
def add_moments(
    blank: Real, job: Array, x: Array, weights: Array, centres: Array, out: Array
) -> Real:
    """Add weighted moments about a centre: the second's lower triangle, and a row for the first.

    ``job[2]`` picks the column of `weights` and the centre. Tasks may share one `out`: each does
    strip ``job[3]`` of ``job[4]``. It returns the weight, and skips rows that have none.
    """
    k, strip, strips = job[2], job[3], job[4]
    own, count = weights[:, k], out.shape[1] // width(blank)
    scratch, roots = acquire(count * _BLOCK, blank), acquire(_BLOCK, strong(0.0))
    panels, picks = view(scratch, 0, (count, _BLOCK)), acquire(_BLOCK, job[0])
    total, i, stop = strong(0.0), job[0], job[1]
    while i < stop:
        taken, weight = 0, strong(0.0)
        while i < stop and taken < _BLOCK:
            row_weight = own[np.uint64(i)]
            picks[np.uint64(taken)], roots[np.uint64(taken)] = i, row_weight
            taken, weight, i = taken + (row_weight != 0.0), weight + row_weight, i + 1
        for b in range(np.uint64(taken)):
            roots[b] = sqrt(roots[b])
        _pack(blank, x, picks[:taken], roots, centres[k], panels)
        for p in range(count):  # later panels are shorter, so they are dealt to strips in a zigzag
            if min(p % (2 * strips), (-1 - p) % (2 * strips)) == strip:
                _add_panel(blank, panels, p, roots[:taken], x.shape[1], out)
        total += weight
    release(scratch)
    release(roots)
    release(picks)
    return total


@functools.cache
def in_panels(function: Any, count: int) -> Any:
    """Return one of these kernels, for panels of `count` columns."""
    blank = zeros(count)

    @wrapping(function, tag=count, inline=False)
    def task(*operands: Any) -> Any:
        return function(blank(), *operands)

    return task
