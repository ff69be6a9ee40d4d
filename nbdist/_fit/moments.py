"""Run the kernels that sum a slab's rows. The tasks depend on its shape, not on the threads."""

import functools
from typing import Any, NamedTuple

import numpy as np

from nbdist._engine.apply import apply, run_tasks
from nbdist._engine.arrays import F64, Floats
from nbdist._jit.lanes import registers
from nbdist._jit.loops.formula import (
    FACTOR,
    NUMBER,
    RESULT,
    VECTOR,
    Formula,
    Role,
    Slot,
    formula_of,
)
from nbdist.kernels.fitting import moments

_JOB, _ROWS = Slot(Role.BITS, 1, dense=True), Slot(Role.SHARED, 2, dense=True)
_OUT = Slot(Role.WRITE, 2, dense=True)
_SUMMARIZE = _JOB, _ROWS, Slot(Role.SHARED, 1), FACTOR, _OUT
_MOMENTS = _JOB, _ROWS, Slot(Role.SHARED, 2), _ROWS, _OUT, RESULT
_RESCALE = formula_of(moments.rescale, VECTOR, VECTOR, NUMBER, Slot(Role.WRITE, 1))
_TASKS = 32
_LEAST_WORK = 2**18  # multiplications in a task
_ROOM = 2**19  # numbers in all the tasks' sums, unless one set of them takes more


class Moments(NamedTuple):
    """Weighted sums about k centres. `second` has only its lower triangles."""

    weight: Floats
    first: Floats
    second: Floats


@functools.lru_cache(64)
def _for_rows(function: Any, slots: tuple[Slot, ...], d: int) -> tuple[Formula, int]:
    """Return a kernel whose panels are two registers wide unless one will do, and a padded d."""
    one = max(registers()[0] // 8, 4)
    count = one if d <= one else max(registers()[0] // 4, 4)
    return formula_of(moments.in_panels(function, count), *slots), -(-d // count) * count


@functools.lru_cache(16)
def _jobs(rows: int, parts: int, k: int = 1, strips: int = 1) -> Any:
    part, centre, strip = np.indices((parts, k, strips))
    ends = part * rows // parts, (part + 1) * rows // parts
    return np.stack([*ends, centre, strip, 0 * strip + strips], -1)


def contiguous(x: Floats, centre: Any = 0.0, unit: float = 1.0) -> Floats:
    """Return the rows ``(x - centre) / unit`` as the other functions take them."""
    if x.flags.c_contiguous and unit == 1 and not np.any(centre):
        return x
    out = np.empty(x.shape)
    apply(_RESCALE, [x, centre + np.zeros(x.shape[1]), np.array(unit), out], x.shape[:1], F64)
    return out


def summary(x: Floats, weights: Floats, centre: Floats) -> Floats:
    """Return the rows that `moments.summarize` writes."""
    (n, d), (formula, pitch) = x.shape, _for_rows(moments.summarize, _SUMMARIZE, x.shape[1])
    parts = max(min(4 * n * pitch // _LEAST_WORK, _TASKS, _ROOM // (moments.SUMMARIES * pitch)), 1)
    out = np.zeros((parts, moments.SUMMARIES, pitch))
    run_tasks(formula, [_jobs(n, parts)[:, 0, 0], x, weights, centre, out], (parts,), parts > 1)
    return join_summaries(*out[..., :d])


def join_summaries(*each: Floats) -> Floats:
    """Return the summary of several slabs."""
    found = np.sum(each, 0)
    found[moments.LOW] = np.min([one[moments.LOW] for one in each], 0)
    found[moments.HIGH] = np.max([one[moments.HIGH] for one in each], 0)
    return found


def about(x: Floats, weights: Floats, centres: Floats) -> Moments:
    """Return the moments about each centre, which has a column of `weights`."""
    (n, d), k = x.shape, len(centres)
    formula, pitch = _for_rows(moments.add_moments, _MOMENTS, d)
    wanted = min(n * k * pitch * (d + 8) // (2 * _LEAST_WORK), _TASKS)
    parts = max(min(-(-wanted // k), _ROOM // (k * pitch * pitch), n // 512), 1)
    parts -= parts > 1 and parts & 1
    strips = max(min(wanted // (parts * k), pitch // 64), 1)
    shape = parts, k, strips
    out, weight = np.zeros((parts, k, 1, pitch + 1, pitch)), np.empty(shape)
    operands = [_jobs(n, *shape), x, weights, np.ascontiguousarray(centres), out, weight]
    run_tasks(formula, operands, shape, wanted > 1)
    sums = (out.sum(0) if parts > 1 else out[0])[:, 0]
    return Moments(weight[..., 0].sum(0), sums[:, pitch, :d], sums[:, :d, :d])


def symmetric(lower: Floats) -> Floats:
    """Return the matrices that have these lower triangles."""
    return np.where(np.tri(lower.shape[-1], dtype=bool), lower, lower.mT)
