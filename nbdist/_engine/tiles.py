"""LLVM code that moves numbers between strided arrays and SIMD lanes, a point to a lane.

A tile is an array whose items are lanes: ``tile[j]`` holds coordinate j of several points.
Where the points run out, the last one fills the spare lanes, so nothing is read past the end.
"""

import functools
from typing import Any, NamedTuple

from llvmlite import ir
from numba.core import cgutils
from numba.core.registry import cpu_target

from nbdist._jit.numbers import splat

I32, INTP = ir.IntType(32), cgutils.intp_t

PADDING = 8
"""Spare items at a tile's end, which `fill` may overwrite."""


@functools.cache
def _registers() -> tuple[int, int]:
    """Return the bytes in a SIMD register, and how many registers one set of lanes spans.

    Several registers hide the latency of each instruction. The distance kernel keeps four
    sums in lanes, and these take up half of the machine's registers.
    """
    triple, _, features = cpu_target.target_context.codegen().magic_tuple()
    if "+avx512f" in features:
        return 64, 4
    if "+avx" in features:
        return 32, 2
    return 16, 2 if triple.startswith("x86") else 4


def lane_count(itemsize: int) -> int:
    """Return the number of points that a SIMD kernel takes at once on this machine."""
    size, count = _registers()
    return size * count // itemsize


class Points(NamedTuple):
    """`count` items of LLVM type `item`, `stride` bytes apart from the byte pointer `data` on."""

    item: ir.Type
    data: ir.Value
    stride: ir.Value
    count: ir.Value

    @property
    def itemsize(self) -> ir.Constant:
        return INTP(4 if isinstance(self.item, ir.FloatType) else 8)

    def pointer(self, builder: ir.IRBuilder, index: ir.Value, ty: ir.Type = None) -> ir.Value:
        address = builder.gep(self.data, [builder.mul(index, self.stride)])
        return builder.bitcast(address, (ty or self.item).as_pointer())

    def shifted(self, builder: ir.IRBuilder, index: ir.Value, stride: ir.Value) -> "Points":
        return self._replace(data=builder.gep(self.data, [builder.mul(index, stride)]))

    def clamp(self, builder: ir.IRBuilder, index: ir.Value) -> ir.Value:
        return smaller(builder, index, builder.sub(self.count, INTP(1)))

    def is_dense(self, builder: ir.IRBuilder, width: int) -> ir.Value:
        full = builder.icmp_signed("==", self.count, INTP(width))
        return builder.and_(full, builder.icmp_signed("==", self.stride, self.itemsize))


def smaller(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    """Emit the smaller of two integers."""
    return builder.select(builder.icmp_signed("<", a, b), a, b)


def keep_rolled(builder: ir.IRBuilder, loop: Any) -> None:
    """Ask LLVM not to vectorise or unroll a finished loop, which would only slow compilation."""
    module = builder.module
    hints = [
        module.add_metadata(["llvm.loop.unroll.disable"]),
        module.add_metadata(["llvm.loop.vectorize.enable", ir.IntType(1)(0)]),
    ]
    node = ir.MDValue(module, hints, name=str(len(module.metadata)))
    node.operands = (node, *node.operands)
    loop.index.incomings[1][1].terminator.set_metadata("llvm.loop", node)


def each(builder: ir.IRBuilder, stop: ir.Value, start: ir.Value = None) -> Any:
    """Emit a loop around the body of a Python ``for``, which runs once and gets the index."""
    with cgutils.for_range(builder, stop, start=start) as loop:
        yield loop.index
    keep_rolled(builder, loop)


def load(builder: ir.IRBuilder, points: Points, width: int) -> ir.Value:
    """Emit a load of one number a point."""
    if width == 1:
        return builder.load(points.pointer(builder, INTP(0)), align=1)
    lanes = ir.VectorType(points.item, width)
    result, spill = cgutils.alloca_once(builder, lanes), cgutils.alloca_once(builder, lanes)
    with builder.if_else(points.is_dense(builder, width)) as (dense, other):
        with dense:
            builder.store(builder.load(points.pointer(builder, INTP(0), lanes), align=1), result)
        with other, builder.if_else(cgutils.is_null(builder, points.stride)) as (same, strided):
            with same:
                builder.store(splat(builder, load(builder, points, 1), width), result)
            with strided:
                items = builder.bitcast(spill, points.item.as_pointer())
                for lane in each(builder, INTP(width)):
                    source = points.pointer(builder, points.clamp(builder, lane))
                    builder.store(builder.load(source, align=1), builder.gep(items, [lane]))
                builder.store(builder.load(spill), result)
    return builder.load(result)


def store(builder: ir.IRBuilder, points: Points, value: ir.Value) -> None:
    """Emit a store of one number a point."""
    first = points.pointer(builder, INTP(0), value.type)
    if not isinstance(value.type, ir.VectorType):
        builder.store(value, first, align=1)
        return
    with builder.if_else(points.is_dense(builder, value.type.count)) as (dense, strided):
        with dense:
            builder.store(value, first, align=1)
        with strided:
            spill = cgutils.alloca_once_value(builder, value)
            scatter(builder, points, spill)


def scatter(builder: ir.IRBuilder, points: Points, lanes: ir.Value, add: bool = False) -> None:
    """Emit a copy of, or an addition of, the lanes behind a pointer, one at a time."""
    items = builder.bitcast(lanes, points.item.as_pointer())
    for lane in each(builder, points.count):
        value, target = builder.load(builder.gep(items, [lane])), points.pointer(builder, lane)
        value = builder.fadd(builder.load(target, align=1), value) if add else value
        builder.store(value, target, align=1)


def fill(
    builder: ir.IRBuilder, points: Points, length: ir.Value, step: ir.Value, tile: ir.Value
) -> None:
    """Emit a copy into a tile of `length` coordinates a point, which lie `step` bytes apart."""
    width = tile.type.pointee.count
    with builder.if_else(builder.icmp_signed("==", step, points.itemsize)) as (rows, columns):
        with rows:
            _fill_from_rows(builder, points, length, tile)
        with columns:
            for j in each(builder, length):
                column = load(builder, points.shifted(builder, j, step), width)
                builder.store(column, builder.gep(tile, [j]))


def _fill_from_rows(builder: ir.IRBuilder, points: Points, length: Any, tile: Any) -> None:
    """Transpose contiguous rows in registers, in square blocks and one narrower block."""
    height = _registers()[0] // points.itemsize.constant
    side = min(height, PADDING)
    whole, left = builder.sdiv(length, INTP(side)), builder.srem(length, INTP(side))
    for group in each(builder, INTP(tile.type.pointee.count // height)):
        first = builder.mul(group, INTP(height))
        lanes = [points.clamp(builder, builder.add(first, INTP(k))) for k in range(height)]
        rows = [points.pointer(builder, lane) for lane in lanes]
        for block in each(builder, whole):
            _transpose(builder, rows, builder.mul(block, INTP(side)), side, None, tile, group)
        for columns in (c for c in (2, 4, 8) if c <= side):
            above = builder.icmp_signed(">", left, INTP(0 if columns == 2 else columns // 2))
            fits = builder.and_(above, builder.icmp_signed("<=", left, INTP(columns)))
            with builder.if_then(fits):
                _transpose(builder, rows, builder.sub(length, left), columns, left, tile, group)


def _transpose(
    builder: ir.IRBuilder, rows: Any, start: Any, columns: int, valid: Any, tile: Any, group: Any
) -> None:
    """Move `columns` coordinates of `rows` into a tile; only the first `valid` are read."""
    height = len(rows)
    vectors = [_load_row(builder, builder.gep(row, [start]), columns, valid) for row in rows]
    while len(vectors) > columns:
        vectors = _shuffle_pairs(builder, vectors, range(2 * vectors[0].type.count))
    # Each round of splitting even from odd items moves one bit of the column into place.
    for _ in range(columns.bit_length() - 1):
        even, odd = (_shuffle_pairs(builder, vectors, range(k, 2 * height, 2)) for k in (0, 1))
        vectors = even + odd
    for k, vector in enumerate(vectors):
        item = builder.gep(tile, [builder.add(start, INTP(k))])
        builder.store(vector, builder.gep(builder.bitcast(item, vector.type.as_pointer()), [group]))


def _shuffle_pairs(builder: ir.IRBuilder, vectors: list[ir.Value], picks: range) -> list[ir.Value]:
    mask = ir.VectorType(I32, len(picks))(list(picks))
    pairs = zip(vectors[::2], vectors[1::2], strict=True)
    return [builder.shuffle_vector(a, b, mask) for a, b in pairs]


def _load_row(builder: ir.IRBuilder, pointer: ir.Value, count: int, valid: Any) -> ir.Value:
    ty = ir.VectorType(pointer.type.pointee, count)
    pointer = builder.bitcast(pointer, ty.as_pointer())
    if valid is None:
        return builder.load(pointer, align=1)
    limit = splat(builder, builder.trunc(valid, I32), count)
    mask = builder.icmp_signed("<", ir.VectorType(I32, count)(list(range(count))), limit)
    args = [pointer, I32(1), mask, ty(None)]
    name = f"llvm.masked.load.v{count}{ty.element.intrinsic_name}.p0"
    form = ir.FunctionType(ty, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, form, name), args)
