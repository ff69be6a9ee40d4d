"""Weighted sums over a slab's rows. How they are split into tasks never depends on the threads."""

import functools
from typing import Any, NamedTuple, Self

import numpy as np

from nbdist._engine.apply import apply, run_tasks
from nbdist._engine.arrays import F64, Floats
from nbdist._jit.lanes import registers
from nbdist._jit.loops.formula import NUMBER, RESULT, VECTOR, Formula, Role, Slot, formula_of
from nbdist.kernels.fitting import moments

_JOB = Slot(Role.BITS, 1, dense=True)
_ROWS = Slot(Role.SHARED, 2, dense=True)
_OUT = Slot(Role.WRITE, 2, dense=True)
_SUMMARIZE = _JOB, _ROWS, Slot(Role.SHARED, 1), Slot(Role.SHARED, 1, dense=True), _OUT
_ADD_MOMENTS = _JOB, _ROWS, Slot(Role.SHARED, 2), _ROWS, _OUT, RESULT
_RESCALE = formula_of(moments.rescale, VECTOR, VECTOR, NUMBER, Slot(Role.WRITE, 1))

_SMALL = 2**13  # numbers, up to which NumPy is about as quick as a kernel and compiles nothing
_MOST_TASKS = 32
_LEAST_WORK = 2**18  # multiplications in a task
_MOST_SUMS = 2**19  # numbers in all the tasks' partial sums, unless one set of them takes more


class Columns(NamedTuple):
    """Each column's extremes, and its weighted sums of 1, ``x - centre`` and that squared."""

    low: Floats
    high: Floats
    weight: Floats
    first: Floats
    second: Floats

    def join(self, other: Self) -> "Columns":
        """Return the summary of two slabs together."""
        sums = map(np.add, self[2:], other[2:])
        return Columns(np.minimum(self.low, other.low), np.maximum(self.high, other.high), *sums)


class Moments(NamedTuple):
    """Weighted sums about each of k centres. `second` has only its lower triangles."""

    weight: Floats
    first: Floats
    second: Floats


@functools.lru_cache(64)
def _in_panels(function: Any, slots: tuple[Slot, ...], d: int) -> tuple[Formula, int]:
    """Return a kernel's formula for rows of length d, and d padded to whole panels.

    A panel is two SIMD registers wide, unless a row fits in one.
    """
    one = max(registers()[0] // 8, 4)
    width = one if d <= one else max(registers()[0] // 4, 4)
    return formula_of(moments.in_panels(function, width), *slots), -(-d // width) * width


@functools.lru_cache(16)
def _jobs(rows: int, parts: int, k: int = 1, strips: int = 1) -> Any:
    """Return each task's first row, end row, centre, strip of columns and number of strips."""
    part, centre, strip = np.indices((parts, k, strips))
    start, stop = part * rows // parts, (part + 1) * rows // parts
    return np.stack([start, stop, centre, strip, np.full_like(strip, strips)], -1)


def contiguous(x: Floats, centre: Any = 0.0, unit: float = 1.0) -> Floats:
    """Return ``(x - centre) / unit`` in C order, which the other functions here require."""
    if x.flags.c_contiguous and unit == 1 and not np.any(centre):
        return x
    if x.size <= _SMALL:
        return np.subtract(x, centre, order="C") / unit
    out = np.empty(x.shape)
    apply(_RESCALE, [x, centre + np.zeros(x.shape[1]), np.array(unit), out], x.shape[:1], F64)
    return out


def columns(x: Floats, weights: Floats, centre: Floats) -> Columns:
    """Summarise each column, ignoring NaN."""
    if x.size <= _SMALL:
        values = x.T.copy()
        present = values == values
        r, w = np.where(present, values - centre[:, None], 0.0), present * weights
        low = np.fmin.reduce(values, 1, initial=np.inf)
        high = np.fmax.reduce(values, 1, initial=-np.inf)
        return Columns(low, high, w.sum(1), (w * r).sum(1), (w * r * r).sum(1))
    n, d = x.shape
    formula, padded = _in_panels(moments.summarize, _SUMMARIZE, d)
    most = min(_MOST_TASKS, _MOST_SUMS // (moments.SUMMARIES * padded))
    parts = max(min(4 * n * padded // _LEAST_WORK, most), 1)
    out = np.zeros((parts, moments.SUMMARIES, padded))
    run_tasks(formula, [_jobs(n, parts)[:, 0, 0], x, weights, centre, out], (parts,), parts > 1)
    low, high, *sums = out[..., :d].swapaxes(0, 1)
    return Columns(low.min(0), high.max(0), *(each.sum(0) for each in sums))


def about(x: Floats, weights: Floats, centres: Floats) -> Moments:
    """Return the moments about each centre, which has its own column of `weights`."""
    (n, d), k = x.shape, len(centres)
    formula, padded = _in_panels(moments.add_moments, _ADD_MOMENTS, d)
    tasks = min(n * k * padded * (d + 8) // (2 * _LEAST_WORK), _MOST_TASKS)
    parts = max(min(-(-tasks // k), _MOST_SUMS // (k * padded * padded), n // 512), 1)
    if parts > 1:
        parts -= parts % 2
    strips = max(min(tasks // (parts * k), padded // 64), 1)
    shape = parts, k, strips
    out, weight = np.zeros((parts, k, 1, padded + 1, padded)), np.empty(shape)
    operands = [_jobs(n, *shape), x, weights, np.ascontiguousarray(centres), out, weight]
    run_tasks(formula, operands, shape, tasks > 1)
    sums = (out.sum(0) if parts > 1 else out[0])[:, 0]
    return Moments(weight[..., 0].sum(0), sums[:, padded, :d], sums[:, :d, :d])
