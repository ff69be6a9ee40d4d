"""The support of a singular dense matrix S: the subspace on which its linear relations hold.

Relation i, for r <= i < d, is row i of the whitener times ``x - loc``.
"""

from typing import TYPE_CHECKING

import numpy as np

from nbdist._jit import Array, Mask, Real, any_lane, by_precision, fma, kernel, select, zero
from nbdist._jit.deferred import deferred
from nbdist._jit.scratch import fresh
from nbdist.kernels.covariance import dense_layout as layout
from nbdist.kernels.covariance import packed
from nbdist.kernels.covariance.packed import DIMENSION, OK, RANK
from nbdist.kernels.covariance.singular.rounding import allowance
from nbdist.kernels.linalg import blas, moves
from nbdist.kernels.special.elementary import EPSILON, INF, isnan

if TYPE_CHECKING:
    from nbdist.kernels.covariance.dense import Dense

MOST_MISS = 8.0
"""How far a point may miss the support, in standard deviations of the variance that was dropped."""


@kernel(simd=True)
def tolerance(S: "Dense", i: int) -> Real:
    """Return the standard deviation that was dropped from relation `i`."""
    dropped = layout.tolerances(S.packed, S.d)[i]
    return max(dropped, 2.0 * by_precision(S.root, EPSILON) * (dropped > 0))


@kernel(simd=True)
def extent(S: "Dense", i: int, x: Array, loc: Array) -> Real:
    """Return the total size of the terms in relation `i`, leaving out missing values."""
    size = zero(x, loc, S.whitener)
    for j in range(S.d):
        term = select(isnan(x[j]), 0.0, abs(x[j]) + abs(loc[j]))
        size = fma(abs(S.whitener[S.at(i, j)]), term, size)
    return size


@kernel(simd=True)
def violates(
    S: "Dense", i: int, miss: Real, x: Array, loc: Array, length: Real, rounding: Real, asked: Mask
) -> Mask:
    """Tell whether a point misses relation `i` by too much, in the lanes where that is `asked`.

    It may miss by more in proportion to its whitened length, and by the rounding of `x` and `loc`.
    """
    excess = abs(miss) - tolerance(S, i) * (MOST_MISS + length)
    violated = (excess > 0.0) & asked
    if any_lane(violated):
        violated &= excess > allowance(length, rounding) * extent(S, i, x, loc)
    return violated


@kernel(simd=True, inline=False)
def _is_off_support(S: "Dense", x: Array, loc: Array, length: Real, rounding: Real) -> Mask:
    off = length < 0.0
    for i in range(S.r, S.d, 4):
        misses = S.whitened_four(i, x, loc)
        for k in range(min(4, S.d - i)):
            off |= violates(S, i + k, misses[k], x, loc, length, rounding, ~off)
    return off


@kernel(simd=True)
def restrict(self: "Dense", q: Real, x: Array, loc: Array, length: Real, rounding: Real) -> Real:
    """Return `q`, or infinity if `x`, whose whitened length is `length`, is off the support."""
    if packed.is_subspace(self.packed):
        return select(_is_off_support(self, x, loc, length, rounding), INF, q)
    return q


@kernel(simd=True)
def project(self: "Dense", v: Array) -> None:
    """Project a vector on the support, in place."""
    for k in range(self.r, self.d):
        along = zero(v)
        for i in range(self.d):
            along = fma(self.root[self.at(i, k)], v[i], along)
        for i in range(self.d):
            v[i] = fma(-along, self.root[self.at(i, k)], v[i])


@kernel(allocates=True)
def inverse_root(cov: Array) -> Array:
    """Return the r x d pseudo-inverse of a packed singular matrix's root."""
    d, r = int(cov[DIMENSION]), int(cov[RANK])
    whitener, F, _ = layout.matrices(cov, d)
    W, null, along = moves.copied(whitener[:r]), moves.copied(F[:, r:]), fresh((r, d - r))
    blas.product(1.0, W, null, 0.0, along)
    blas.product(-1.0, along, null.T, 1.0, W)
    return W


@deferred
def expand_gradient(cov: Array, in_precision: bool, in_cholesky: bool, out: Array) -> Real:
    """Carry a gradient from the r whitened coordinates to the d x d form that was given.

    `out` starts with it, in its lower triangle. A precision or a Cholesky factor is singular only
    under Spark's rule.
    """
    d, r = int(cov[DIMENSION]), int(cov[RANK])
    outer = moves.copied(layout.root(cov)) if in_precision else moves.copied(inverse_root(cov).T)
    half = np.empty((d, r))
    moves.mirror(out[:r, :r].T)
    blas.product(1.0, outer, out[:r, :r], 0.0, half)
    blas.product(1.0, half, outer.T, 0.0, out)
    if in_cholesky:
        blas.product(2.0, moves.copied(out), moves.copied(layout.matrices(cov, d)[2]), 0.0, out)
    return OK
