"""Run a formula over broadcast arrays of any size and layout.

The batch is cut into slabs, which bound both the memory for conversions and the wait for
Ctrl-C. Each slab is viewed as a grid of at most two axes, for `sweep`.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numba.core import types

from nbdist._engine import threads
from nbdist._engine.arrays import F32, F64, clean
from nbdist._engine.formula import Formula, Role, Slot
from nbdist._engine.sweep import sweep
from nbdist._jit.cache import compiled
from nbdist._jit.calls import primitive
from nbdist._jit.compiler import named

SLAB = 2**21
"""Numbers in a slab, for a SIMD kernel."""
SCALAR_COST = 16
"""How much slower a number is taken to be without SIMD."""
LARGEST_TILE = 2**13
"""Points with more numbers than this go one at a time."""
_THREADED = 2**16  # the least work that repays starting threads
_RUN = 64  # a multiple of every lane count
SMALL_POINT = _RUN
"""Points with up to this many numbers go in lanes, however few they are."""

_U64 = np.dtype(np.uint64)
NUMBA_TYPES = {
    F32: types.float32,
    F64: types.float64,
    _U64: types.uint64,
    np.dtype(int): types.intp,
}
_VIRTUAL = (Role.STREAM, Role.WORK)


class Counters(NamedTuple):
    """The operand for a random stream: its key, and the counter of the first point."""

    key: int
    first: int = 0


def apply(
    formula: Formula, operands: Sequence[Any], shape: tuple[int, ...], dtype: np.dtype[Any]
) -> None:
    """Run `formula` in precision `dtype` at each point of the batch `shape`.

    There is one operand a slot: what `arrays.source` returns for an input, an array for an
    output, a length for scratch and `Counters` for a stream. The caller has checked shapes.
    """
    if 0 in shape:
        return
    size = 1
    for slot, operand in zip(formula.slots, operands, strict=True):
        if slot.rank and slot.role in (Role.READ, Role.WRITE):
            size = max(size, math.prod(operand.shape[-slot.rank :]))
    cost = size * (1 if formula.function.simd else SCALAR_COST)
    for slab, slab_shape in _slabs(formula.slots, operands, shape, max(1, SLAB // cost)):
        ready = [_prepare(s, a, dtype) for s, a in zip(formula.slots, slab, strict=True)]
        _run_slab(formula, ready, slab_shape, dtype, size)


def _slabs(
    slots: Sequence[Slot], operands: Sequence[Any], shape: tuple[int, ...], limit: int
) -> Iterator[tuple[Sequence[Any], tuple[int, ...]]]:
    if math.prod(shape) <= limit:
        yield operands, shape
        return
    axis = next(axis for axis, length in enumerate(shape) if length > 1)
    rest = math.prod(shape[axis + 1 :])
    step = max(1, limit // rest)
    for start in range(0, shape[axis], step):
        stop = min(start + step, shape[axis])
        parts = []
        for slot, part in zip(slots, operands, strict=True):
            if slot.role is Role.STREAM:
                part = Counters(part.key, part.first + start * rest)
            elif slot.role is not Role.WORK:
                own = axis - len(shape) + part.ndim - slot.rank
                if own >= 0 and part.shape[own] > 1:
                    part = part[(*[slice(None)] * own, slice(start, stop))]
            parts.append(part)
        yield from _slabs(slots, parts, (*shape[:axis], stop - start, *shape[axis + 1 :]), limit)


def _prepare(slot: Slot, operand: Any, dtype: np.dtype[Any]) -> Any:
    if slot.is_output or slot.role in _VIRTUAL:
        return operand
    array = clean(operand, _U64 if slot.role is Role.BITS else dtype)
    batch_strides = array.strides[: array.ndim - slot.rank]
    if 0 in batch_strides:
        return array[tuple(slice(None if stride else 1) for stride in batch_strides)]
    return array


def join_axes(
    shape: tuple[int, ...], steps: Sequence[Sequence[int]]
) -> tuple[list[int], list[int]]:
    """Drop axes of length 1, and join those that every operand steps through evenly.

    `steps` has each operand's strides, with 0 where it is broadcast. Returns the new lengths,
    and for each the last of the old axes in it.
    """
    lengths: list[int] = []
    axes: list[int] = []
    for axis, length in enumerate(shape):
        if length == 1:
            continue
        if axes and all(own[axes[-1]] == own[axis] * length for own in steps):
            lengths[-1], axes[-1] = lengths[-1] * length, axis
        else:
            lengths.append(length)
            axes.append(axis)
    return lengths, axes


def _merge(arrays: list[Any], shape: tuple[int, ...]) -> tuple[list[Any], list[int]]:
    steps = [[step * (n > 1) for n, step in zip(a.shape, a.strides, strict=True)] for a in arrays]
    lengths, axes = join_axes(shape, steps)
    merged = []
    for a in arrays:
        own = [n if a.shape[axis] > 1 else 1 for n, axis in zip(lengths, axes, strict=True)]
        merged.append(a.reshape((*own, *a.shape[len(shape) :])))
    return merged, lengths


def _order(slots: list[Slot], arrays: list[Any], lengths: list[int]) -> list[int]:
    """Sort the batch axes so that the last is the best to run SIMD lanes along."""

    def merit(axis: int) -> tuple[int, bool, int]:
        moving = [(s, a) for s, a in zip(slots, arrays, strict=True) if a.shape[axis] > 1]
        shareable = all(slot.role is not Role.SHARED for slot, _ in moving)
        spread = sum(abs(a.strides[axis]) for slot, a in moving if slot.role is Role.READ)
        return min(lengths[axis], 16), shareable, -spread

    inner = max(range(len(lengths)), key=lambda axis: (merit(axis), axis))
    return [*sorted(set(range(len(lengths))) - {inner}, key=lengths.__getitem__), inner]


def _run_slab(
    formula: Formula, operands: list[Any], shape: tuple[int, ...], dtype: np.dtype[Any], size: int
) -> None:
    places = [i for i, slot in enumerate(formula.slots) if slot.role not in _VIRTUAL]
    slots = [formula.slots[i] for i in places]

    def padded(arrays: list[Any], ndim: int) -> list[Any]:
        pairs = zip(slots, arrays, strict=True)
        return [a[(*[None] * (ndim + slot.rank - a.ndim), ...)] for slot, a in pairs]

    arrays, lengths = [operands[i] for i in places], list(shape)
    if len(shape) > 1:
        arrays, lengths = _merge(padded(arrays, len(shape)), shape)
    lengths = [1] * (2 - len(lengths)) + lengths
    arrays = padded(arrays, len(lengths))
    steps = [math.prod(lengths[axis + 1 :]) for axis in range(len(lengths))]
    if lengths[0] > 1:
        order = _order(slots, arrays, lengths)
        arrays = [a.transpose(*order, *range(len(order), a.ndim)) for a in arrays]
        lengths, steps = [lengths[axis] for axis in order], [steps[axis] for axis in order]
    for index in np.ndindex(*lengths[:-2]) if len(lengths) > 2 else [()]:
        grid = list(operands)
        for place, a in zip(places, arrays, strict=True):
            grid[place] = a[tuple(map(lambda i, n: i % n, index, a.shape))] if index else a
        for place, slot in enumerate(formula.slots):
            if slot.role is Role.STREAM:
                first = grid[place].first + sum(map(int.__mul__, index, steps))
                grid[place] = (grid[place].key, first % 2**64, *steps[-2:])
        _run_grid(formula, grid, lengths[-2], lengths[-1], dtype, size)


def _run_grid(
    formula: Formula, grid: list[Any], outer: int, inner: int, dtype: np.dtype[Any], size: int
) -> None:
    simd = formula.function.simd
    varies, sums = [], []
    for place, (slot, a) in enumerate(zip(formula.slots, grid, strict=True)):
        moves = slot.role not in _VIRTUAL and a.shape[1] > 1
        if slot.role is Role.SHARED and moves:
            simd = False
        if slot.role is Role.ADD and a.shape[:2] != (outer, inner):
            sums.append((place, a))
        # The point itself always comes in lanes, so a kernel can take its type from it.
        varies.append(moves or slot.role is Role.WRITE or (place == 0 and slot.role is Role.READ))
    largest = max([size, *(a[0, 0].size for _, a in sums)])
    simd = simd and largest <= (LARGEST_TILE if inner >= 8 else SMALL_POINT)
    block = _block(size, inner * outer * largest, simd)
    for place, a in sums:
        grid[place] = np.zeros(
            (outer, inner if varies[place] else -(-inner // block), *a.shape[2:])
        )

    loop = _loop(formula, dtype, simd, tuple(varies), _output_types(formula, grid))
    if outer * inner * _cost(size, simd) < _THREADED:
        loop(0, 1, outer, inner, block, tuple(grid))
    else:
        with threads.pool() as (pool, workers):
            loop(pool, workers, outer, inner, block, tuple(grid))

    with np.errstate(all="ignore"):
        for place, a in sums:
            a += grid[place].sum(tuple(k for k in (0, 1) if a.shape[k] == 1), keepdims=True)


def _block(size: int, numbers: int, simd: bool) -> int:
    run = _RUN if simd else 1
    return max(min(2**15 // size, 4096), numbers // SLAB) // run * run or run


def _cost(size: int, simd: bool) -> int:
    return size * (1 + size // 64) * (1 if simd else SCALAR_COST)


def row_loop(
    formula: Formula, size: int, dtype: np.dtype[Any], outputs: tuple[np.dtype[Any], ...]
) -> tuple[Callable[..., None], int]:
    """Return the loop that `apply` uses for one row of small points, and its longest block."""
    simd, slots = formula.function.simd, formula.slots
    varies = [s.role is Role.WRITE or (i == 0 and s.role is Role.READ) for i, s in enumerate(slots)]
    most = min(_block(size, 0, simd), _THREADED // _cost(size, simd))
    return _loop(formula, dtype, simd, tuple(varies), outputs), most


def _output_types(formula: Formula, grid: list[Any]) -> tuple[np.dtype[Any], ...]:
    return tuple(a.dtype for slot, a in zip(formula.slots, grid, strict=True) if slot.is_output)


@functools.cache
def _loop(
    formula: Formula,
    dtype: np.dtype[Any],
    simd: bool,
    varies: tuple[bool, ...],
    outputs: tuple[np.dtype[Any], ...],
) -> Callable[..., None]:
    # Only tiles and sums are compiled differently for an operand that varies.
    matters = [s.role is Role.ADD or (simd and s.rank > 0) for s in formula.slots]
    if (plain := tuple(map(bool.__and__, varies, matters))) != varies:
        return _loop(formula, dtype, simd, plain, outputs)

    remaining = iter(outputs)

    def numba_type(slot: Slot) -> types.Type:
        if slot.role in _VIRTUAL:
            return types.intp if slot.role is Role.WORK else types.UniTuple(types.uint64, 4)
        item = next(remaining) if slot.is_output else _U64 if slot.role is Role.BITS else dtype
        return types.Array(NUMBA_TYPES[item], 2 + slot.rank, "A", readonly=not slot.is_output)

    @primitive(
        lambda context, *args: sweep(formula, NUMBA_TYPES[dtype], simd, varies, context, args[-1])
    )
    def run(*args: Any) -> None:
        """Emit the sweep."""

    def loop(pool: int, workers: int, outer: int, inner: int, block: int, operands: Any) -> None:
        run(pool, workers, outer, inner, block, operands)

    args = (*[types.intp] * 5, types.Tuple([numba_type(slot) for slot in formula.slots]))
    named(loop, formula.function, formula.slots, dtype, simd, varies)
    return compiled(loop, args, nogil=True).entry_point


@functools.cache
def single(formula: Formula, dtype: np.dtype[Any]) -> Callable[[tuple[Any, ...]], Any]:
    """Return the kernel compiled for one point. It takes a tuple of clean arguments."""
    function, real = formula.function, NUMBA_TYPES[dtype]

    def numba_type(slot: Slot) -> types.Type:
        inputs = slot.role in (Role.READ, Role.SHARED)
        return types.Array(real, slot.rank, slot.layout, readonly=inputs) if slot.rank else real

    def one(operands: Any) -> Any:
        return function(*operands)

    args = types.Tuple([numba_type(slot) for slot in formula.slots if not slot.is_returned])
    return compiled(named(one, function, formula.slots), (args,)).entry_point
