"""Inner products, lengths and sums of vectors."""

import numpy as np

from nbdist._jit import Array, Real, any_lane, by_precision, fma, kernel, select, sqrt, zero
from nbdist.kernels.special.elementary import INF, maximum

_SAFE = (2.0**100, 2.0**900)  # a sum of squares within this factor of 1 has lost nothing


@kernel(simd=True)
def dot(a: Array, b: Array) -> Real:
    """Return the inner product."""
    total = zero(a, b)
    for i in range(len(a)):
        total = fma(a[i], b[i], total)
    return total


@kernel(simd=True, unroll=True)
def inner(v: Array, x: Array, loc: Array) -> Real:
    """Return ``v.(x - loc)``."""
    odd = len(v) & 1
    first = second = zero(v, x, loc)  # two sums hide each other's latency
    if odd:
        first += v[0] * (x[0] - loc[0])
    for i in range(odd, len(v), 2):
        j, k = np.uint64(i), np.uint64(i + 1)
        first, second = fma(v[j], x[j] - loc[j], first), fma(v[k], x[k] - loc[k], second)
    return first + second


@kernel(simd=True)
def shift(z: Array, step: Real, v: Array) -> None:
    """Add ``step v`` to `z`."""
    for i in range(len(z)):
        z[i] = fma(step, v[i], z[i])


@kernel(simd=True, inline=False)
def length(v: Array) -> Real:
    """Return a vector's length, even where its square is out of range."""
    square, safe = dot(v, v), by_precision(v, _SAFE)
    unsafe = (square < 1.0 / safe) | (square > safe)
    if not any_lane(unsafe):
        return sqrt(square)
    largest = shrunk = zero(v)
    for i in range(len(v)):
        largest = maximum(largest, abs(v[i]))
    unsafe &= (largest > 0.0) & (largest < INF)
    for i in range(len(v) if any_lane(unsafe) else 0):
        shrunk = fma(v[i] / largest, v[i] / largest, shrunk)
    return select(unsafe, largest * sqrt(shrunk), sqrt(square))
