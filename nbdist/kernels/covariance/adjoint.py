"""The sums to which kernels add a matrix's gradient."""

import numpy as np

from nbdist._jit import Array, Real, Struct, fma, kernel, like, select, strong, view, zero
from nbdist._jit.lanes import add_lanes, lane_sum, numbers, wide_zero, width
from nbdist._jit.scratch import acquire, release
from nbdist.kernels.special.elementary import weighted

PADDING = 32
"""The spare items at a pool's end, to which `add_products` may add zeros."""
_DEPTH = 64  # about how many products one pass over the pool adds


class Adjoint(Struct):
    """Small sums lie in `sums`, a set for each lane. Large ones lie in one `pool` for all lanes.

    What a lane adds to the pool is first multiplied by `weight`: that of its point, or 0 if it
    has no point.
    """

    sums: Array
    pool: Array
    weight: Real

    @kernel(simd=True)
    def is_pooled(self) -> bool:
        """Tell whether the sums are in the pool."""
        return len(self.pool) > 0

    @kernel(simd=True)
    def add(self, index: int, value: Real) -> None:
        """Add to one sum."""
        if self.is_pooled():
            self.pool[index] += lane_sum(weighted(self.weight, like(self.weight, value)))
        else:
            self.sums[index] += value

    @kernel(simd=True)
    def add_products(self, factor: Real, A: Array, B: Array, lower: bool) -> None:
        """Add ``factor A B.T`` to the start of the pool, or only its part below the diagonal.

        With `lower`, what lies above the diagonal is left undefined.
        """
        step = max(_DEPTH // width(self.weight), 1)
        for first in range(0, A.shape[1], step):
            last = min(first + step, A.shape[1])
            _add_products(self.pool, self.weight, factor, A[:, first:last], B[:, first:last], lower)


@kernel(simd=True)
def as_adjoint(sums: Array, parts: tuple[Array, Array, Real], weight: Real) -> Adjoint:
    """Return an adjoint from the engine's parts, and the `sums` that stand for its first part."""
    return Adjoint(sums, parts[1], parts[2] * weight)


@kernel(simd=True, inline=False)
def _add_products(pool: Array, weight: Real, factor: Real, A: Array, B: Array, lower: bool) -> None:
    """Lanes of points become terms of a sum, and new lanes run along the pool's rows."""
    m, n, columns, lanes = len(A), len(B), A.shape[1], width(weight)
    depth, wide = columns * lanes, width(wide_zero())
    rows, panels = acquire(5 * columns, zero(weight)), acquire(-(-n // wide) * depth, wide_zero())
    left, right, turning = numbers(rows), numbers(panels), view(rows, 4 * columns, (columns,))
    for j in range(-(-n // wide) * wide):
        for k in range(columns):
            turning[k] = select((weight == 0.0) | (j >= n), 0.0, like(weight, B[min(j, n - 1), k]))
        start = np.uint64(j // wide * depth * wide + j % wide)
        for p in range(np.uint64(depth)):
            right[start + p * np.uint64(wide)] = left[np.uint64(4 * depth) + p]
    scale = weight * like(weight, factor)
    w0, w1 = view(left, 0, (depth,)), view(left, depth, (depth,))
    w2, w3 = view(left, 2 * depth, (depth,)), view(left, 3 * depth, (depth,))
    for top in range(0, m, 4):
        for r in range(4):
            for k in range(columns):
                value = scale * like(weight, A[min(top + r, m - 1), k])
                rows[r * columns + k] = select(weight == 0.0, 0.0, value)
        count = min(4, m - top)
        kept = strong(0.0), strong(0.0), strong(0.0), strong(0.0)
        if lower:
            ends = top * (n + 1), min(top + 1, m - 1) * (n + 1), min(top + 2, m - 1) * (n + 1)
            kept = pool[ends[0]], pool[ends[1]], pool[ends[2]], pool[(top + count - 1) * (n + 1)]
        for j in range(0, top + count - 1 if lower else n, wide):
            panel = view(panels, j // wide * depth, (depth,))
            s0 = s1 = s2 = s3 = wide_zero()
            for p in range(np.uint64(depth)):
                term = panel[p]
                s0, s1 = fma(w0[p], term, s0), fma(w1[p], term, s1)
                s2, s3 = fma(w2[p], term, s2), fma(w3[p], term, s3)
            add_lanes(pool, top * n + j, s0)
            if count > 1:
                add_lanes(pool, (top + 1) * n + j, s1)
            if count > 2:
                add_lanes(pool, (top + 2) * n + j, s2)
            if count > 3:
                add_lanes(pool, (top + 3) * n + j, s3)
        for r in range(count if lower else 0):
            pool[(top + r) * (n + 1)] = kept[r]
    release(rows)
    release(panels)
