"""A dense covariance of any rank. Its distance is the inner loop of every vector family."""

import numpy as np

from nbdist._jit import (
    Array,
    Mask,
    Real,
    any_lane,
    by_precision,
    fma,
    kernel,
    select,
    sqrt,
    view,
    zero,
)
from nbdist._jit.scratch import acquire, release
from nbdist.kernels.covariance import packed
from nbdist.kernels.covariance.adjoint import PADDING
from nbdist.kernels.covariance.packed import DIMENSION, FULL, HEADER, RANK, SUPPORT, Sizes
from nbdist.kernels.covariance.protocol import Factored, allowance, limit_where_nan, solved_sums
from nbdist.kernels.linalg import substitution
from nbdist.kernels.linalg.sizes import LARGE, is_solved
from nbdist.kernels.linalg.vectors import dot
from nbdist.kernels.special.elementary import EPSILON, INF, isnan

DEVIATIONS = 8.0
"""How far a point may miss a singular support, in deviations of the variance that was dropped."""


class Dense(Factored):
    """A covariance with d x d entries in its whitener and root: triangular, at full rank."""

    triangular: bool

    @kernel(simd=True)
    def pitch(self) -> int:
        return self.d

    @kernel(simd=True)
    def is_triangular(self) -> bool:
        return self.triangular

    @kernel(simd=True)
    def columns(self, i: int) -> tuple[int, int]:
        return 0, (i + 1 if self.triangular else self.d)

    @kernel(simd=True)
    def rows(self, j: int) -> tuple[int, int]:
        return (j if self.triangular else 0), self.d

    @kernel
    def variance(self, i: int) -> Real:
        """Return a coordinate's variance."""
        row = view(self.root, i * self.d, (min(self.columns(i)[1], self.steps),))
        return dot(row, row)

    @kernel(simd=True, unroll=True)
    def whitened_four(self, i: int, x: Array, loc: Array) -> tuple[Real, Real, Real, Real]:
        """Return coordinates `i` to ``i + 3`` of ``W (x - loc)``.

        Four sums stay in registers, so each load of `x` feeds four multiplications. Below full
        rank, rows past the end repeat the last one.
        """
        W, d = self.whitener, self.d
        last = i + 3 if self.triangular else d - 1
        w0, w1 = view(W, i * d, (d,)), view(W, min(i + 1, last) * d, (d,))
        w2, w3 = view(W, min(i + 2, last) * d, (d,)), view(W, min(i + 3, last) * d, (d,))
        z0 = z1 = z2 = z3 = zero(x, loc, W)
        for j in range(np.uint64(i + 4 if self.triangular else d)):
            r = x[j] - loc[j]
            z0, z1 = fma(w0[j], r, z0), fma(w1[j], r, z1)
            z2, z3 = fma(w2[j], r, z2), fma(w3[j], r, z3)
        return z0, z1, z2, z3

    @kernel(simd=True, unroll=True)
    def square_sum(self, x: Array, loc: Array) -> Real:
        """Return the squared length of ``W (x - loc)``."""
        q = zero(x, loc, self.whitener)
        for i in range(self.steps & 3):
            z = self.whitened(i, x, loc)
            q = fma(z, z, q)
        for i in range(self.steps & 3, self.steps, 4):
            z0, z1, z2, z3 = self.whitened_four(i, x, loc)
            q += fma(z0, z0, z1 * z1) + fma(z2, z2, z3 * z3)
        return q

    @kernel(simd=True)
    def whiten(self, x: Array, loc: Array, out: Array) -> None:
        if self.solves():
            substitution.forward(self.lower(), x, loc, out)
            return
        for i in range(self.steps & 3):
            out[i] = self.whitened(i, x, loc)
        for i in range(self.steps & 3, self.steps, 4):
            out[i], out[i + 1], out[i + 2], out[i + 3] = self.whitened_four(i, x, loc)

    @kernel(simd=True, unroll=True)
    def shifted_sums(self, x: Array, loc: Array, step: Real, v: Array) -> tuple[Real, Real]:
        if self.solves():
            return solved_sums(self.lower(), x, loc, 1.0, step, v)
        square = along = zero(x, loc, self.whitener, step, v)
        for i in range(self.steps & 3):
            y = fma(step, v[i], self.whitened(i, x, loc))
            square, along = fma(y, y, square), fma(v[i], y, along)
        for i in range(self.steps & 3, self.steps, 4):
            z = self.whitened_four(i, x, loc)
            for k in range(4):
                entry = v[np.uint64(i + k)]
                y = fma(step, entry, z[k])
                square, along = fma(y, y, square), fma(entry, y, along)
        return square, along

    @kernel(simd=True)
    def tolerance(self, i: int) -> Real:
        """Return the deviation that was dropped from the relation in row `i`."""
        tolerance = self.packed[HEADER + i]
        return max(tolerance, 2.0 * by_precision(self.root, EPSILON) * (tolerance > 0))

    @kernel(simd=True)
    def extent(self, i: int, x: Array, loc: Array) -> Real:
        """Return the size of the terms in that relation, but for those that are missing."""
        size = zero(x, loc, self.whitener)
        for j in range(self.d):
            term = select(isnan(x[j]), 0.0, abs(x[j]) + abs(loc[j]))
            size = fma(abs(self.whitener[self.at(i, j)]), term, size)
        return size

    @kernel(simd=True)
    def breaks(
        self, i: int, miss: Real, x: Array, loc: Array, length: Real, rounding: Real, asked: Mask
    ) -> Mask:
        """Tell whether a point misses the relation in row `i` by too much, where that is `asked`.

        It may miss by more in proportion to its length, and by the rounding of `x` and `loc`.
        """
        excess = abs(miss) - self.tolerance(i) * (DEVIATIONS + length)
        broken = (excess > 0.0) & asked
        if any_lane(broken):
            broken &= excess > allowance(length, rounding) * self.extent(i, x, loc)
        return broken

    @kernel(simd=True, inline=False)
    def is_off_support(self, x: Array, loc: Array, length: Real, rounding: Real) -> Mask:
        off = length < 0.0
        for i in range(self.steps, self.d, 4):
            misses = self.whitened_four(i, x, loc)
            for k in range(min(4, self.d - i)):
                off |= self.breaks(i + k, misses[k], x, loc, length, rounding, ~off)
        return off

    @kernel(simd=True)
    def distance(self, x: Array, loc: Array, rounding: Real) -> Real:
        if self.triangular and not is_solved(len(x)):
            # With its shape a constant, the usual case is compiled without the other's tests.
            q = _dense(self.packed, len(x), len(x), True).square_sum(x, loc)
        else:
            q = _other_distance(x, loc, self.packed, rounding)
        return limit_where_nan(q, x, INF)


@kernel(simd=True)
def _dense(cov: Array, d: int, rank: int, triangular: bool) -> Dense:
    whitener, root = view(cov, HEADER + d, (d * d,)), view(cov, HEADER + d + d * d, (d * d,))
    return Dense(cov, d, rank, whitener, root, triangular)


@kernel(simd=True)
def unpack(cov: Array) -> Dense:
    """Read a packed dense covariance."""
    return _dense(cov, int(cov[DIMENSION]), int(cov[RANK]), cov[SUPPORT] == FULL)


@kernel(simd=True, inline=False)
def _other_distance(x: Array, loc: Array, cov: Array, rounding: Real) -> Real:
    matrix = _dense(cov, len(x), int(cov[RANK]), False)
    if is_solved(len(x)) and cov[SUPPORT] == FULL:
        z = acquire(len(x), zero(x, loc, cov))
        q = substitution.forward(matrix.lower(), x, loc, z)
        release(z)
        return q
    q = matrix.square_sum(x, loc)
    return matrix.on_support(q, x, loc, sqrt(q), rounding)


@kernel
def sizes(d: int, k: int) -> Sizes:
    """Return the sizes for d coordinates."""
    return Sizes(packed.length(d, d), d, d * d + PADDING * (d >= LARGE), d, d)
