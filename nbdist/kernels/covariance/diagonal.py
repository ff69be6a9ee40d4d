"""A diagonal covariance, whose variances may be zero."""

import numpy as np

from nbdist._jit import Array, Mask, Real, fma, kernel, view, zero
from nbdist.kernels.covariance import packed
from nbdist.kernels.covariance.packed import DIMENSION, HEADER, Sizes
from nbdist.kernels.covariance.protocol import Factored, allowance, limit_where_nan
from nbdist.kernels.special.elementary import INF


class Diagonal(Factored):
    """A covariance with d entries in its whitener and root, which are 0 for a zero variance."""

    @kernel(simd=True)
    def pitch(self) -> int:
        return 0

    @kernel(simd=True)
    def is_triangular(self) -> bool:
        return True

    @kernel(simd=True)
    def columns(self, i: int) -> tuple[int, int]:
        return i, i + 1

    @kernel(simd=True)
    def rows(self, j: int) -> tuple[int, int]:
        return j, j + 1

    @kernel(simd=True, unroll=True)
    def shifted_sums(self, x: Array, loc: Array, step: Real, v: Array) -> tuple[Real, Real]:
        square = along = zero(x, loc, self.whitener, step, v)
        for j in range(np.uint64(self.d)):
            y = fma(step, v[j], self.whitener[j] * (x[j] - loc[j]))
            square, along = fma(y, y, square), fma(v[j], y, along)
        return square, along

    @kernel(simd=True, inline=False)
    def is_off_support(self, x: Array, loc: Array, length: Real, rounding: Real) -> Mask:
        off, share = length < 0.0, allowance(length, rounding)
        for j in range(self.d):
            if self.root[j] == 0.0:
                off |= abs(x[j] - loc[j]) > share * (abs(x[j]) + abs(loc[j]))
        return off

    @kernel(simd=True, unroll=True)
    def distance(self, x: Array, loc: Array, rounding: Real) -> Real:
        q = zero(x, loc, self.whitener)
        for j in range(np.uint64(len(x))):
            z = self.whitener[j] * (x[j] - loc[j])
            q = fma(z, z, q)
        return limit_where_nan(self.on_support(q, x, loc, q, rounding), x, INF)


@kernel(simd=True)
def unpack(cov: Array) -> Diagonal:
    """Read a packed diagonal covariance."""
    d = int(cov[DIMENSION])
    return Diagonal(cov, d, d, view(cov, HEADER + d, (d,)), view(cov, HEADER + 2 * d, (d,)))


@kernel
def sizes(d: int, k: int) -> Sizes:
    """Return the sizes for d coordinates."""
    return Sizes(packed.length(d, 1), 1, d, d, 0)
