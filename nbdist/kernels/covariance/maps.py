"""Marginals, conditionals, affine maps and multiples of a float64 covariance.

Each function packs its result in `out`, and returns a status. The versions here work on a dense
copy, and give a dense result. A structure that `is_closed` has its own, which keep the structure
for all but an affine map. `is_float32` is 1 if the covariance was held in float32.

All work on the rows of a root F, each in its own units. ``A S A.T`` would square the condition
number, and ``S22 - S21 S11^-1 S12`` can come out indefinite.
"""

import numpy as np

from nbdist._jit import Array, Real, kernel, select, strong, zero
from nbdist._jit.deferred import deferred
from nbdist._jit.scratch import fresh
from nbdist.kernels.covariance import dense, operations, packed
from nbdist.kernels.covariance import dense_layout as layout
from nbdist.kernels.covariance.packed import DIMENSION, NOISE, OK
from nbdist.kernels.covariance.protocol import Elliptical, Factored, generic
from nbdist.kernels.covariance.singular import maps as singular
from nbdist.kernels.covariance.singular import roots, rounding
from nbdist.kernels.linalg import blas, moves
from nbdist.kernels.linalg.sizes import LARGE
from nbdist.kernels.linalg.vectors import length
from nbdist.kernels.special.elementary import NAN


@generic(allocates=True)
def as_dense(S: Elliptical) -> Array:
    """Return the matrix as a packed dense one. Only deferred functions may call this."""
    L, out = fresh((S.d, S.d)), fresh(layout.length(S.d))
    operations.cholesky(S, L)
    layout.pack_product(L, out)
    return out


@as_dense.register(dense.Dense)
def _own_array(S: dense.Dense) -> Array:
    return S.packed


@kernel(allocates=True, inline=False)
def _pack_block(cov: Array, indices: Array, is_float32: Real, out: Array) -> bool:
    """Pack some coordinates from the given entries, and tell whether their full rank is clear."""
    if not packed.may_have_definite_blocks(cov):
        return False
    m = len(indices)
    entries, block = layout.matrices(cov, int(cov[DIMENSION]))[2], fresh((m, m))
    for i in range(m):
        for j in range(m):
            block[i, j] = entries[indices[i], indices[j]]
    # The noise of an ill-conditioned matrix tells what precision its entries came in.
    is_float32 = max(is_float32, strong(cov[NOISE] ** 2 > rounding.epsilon(strong(1.0))))
    return dense.pack_matrix(block, is_float32, out) == OK


@generic(defer=True)
def marginal(S: Elliptical, indices: Array, is_float32: Real, out: Array) -> Real:
    """Pack the covariance of some coordinates."""
    cov = as_dense(S)
    if _pack_block(cov, indices, is_float32, out):
        return OK
    if packed.has_full_rank(cov):
        return _marginal_from_root(cov, indices, out)
    return singular.marginal(cov, indices, is_float32, packed.has_density(cov), indices.copy(), out)


@deferred
def _marginal_from_root(cov: Array, indices: Array, out: Array) -> Real:
    L = blas.triangular_rows(layout.root(cov), indices)
    return layout.pack_product(L[:, : len(indices)], out)


@generic(defer=True)
def affine(S: Elliptical, A: Array, is_float32: Real, A_is_float32: Real, out: Array) -> Real:
    """Pack ``A S A.T``, which is dense."""
    cov = as_dense(S)
    F = layout.root(cov)
    rows = fresh((len(A), F.shape[1]))
    blas.product(1.0, moves.copied(A), F, 0.0, rows)
    sd, slack = singular.sd_and_slack(cov)
    return singular.pack_image(cov, rows, A, sd, slack, is_float32, A_is_float32, out)


@generic(defer=True)
def regress(
    S: Elliptical,
    given: Array,
    rest: Array,
    errors: Array,
    is_float32: Real,
    block: Array,
    gain: Array,
    out: Array,
) -> Real:
    """Pack the covariance of the `given` coordinates in `block`, and the conditional one in `out`.

    The mean of the `rest` moves by `gain` times the first items that `observe` writes for the
    block. The given values may be off by `errors`.
    """
    cov = as_dense(S)
    if not packed.has_full_rank(cov):
        return singular.regress(cov, given, rest, errors, is_float32, block, gain, out)
    k, order = len(given), moves.joined(given, rest)
    if _is_increasing(order):
        return _split_packed(cov, k, block, gain, out)
    reordered = fresh(len(cov))
    if len(order) >= LARGE and _pack_block(cov, order, is_float32, reordered):
        return _split_packed(reordered, k, block, gain, out)
    return _split(blas.triangular_rows(layout.root(cov), order)[:, :], k, block, gain, out)


@kernel(inline=False)
def _split(L: Array, k: int, block: Array, gain: Array, out: Array) -> Real:
    """Write `regress`'s results from a Cholesky factor whose first k rows are the given ones."""
    moves.copy(L[k:, :k], gain)
    return layout.pack_product(L[:k, :k], block) or layout.pack_product(L[k:, k:], out)


@kernel
def _split_packed(cov: Array, k: int, block: Array, gain: Array, out: Array) -> Real:
    # A view does not keep its array alive, but an argument lasts until the call returns.
    return _split(layout.root(cov), k, block, gain, out)


@kernel
def _is_increasing(indices: Array) -> bool:
    increasing = True
    for k in range(1, len(indices)):
        increasing &= indices[k] > indices[k - 1]
    return increasing


@generic(simd=True)
def observe(S: Factored, x: Array, loc: Array, rounding: Real, out: Array) -> Real:
    """Write a vector whose squared length is the distance of `x`, and return its length.

    The length is NaN off the support.
    """
    S.whiten(x, loc, out)
    for i in range(S.r, S.d):
        out[i] = 0.0
    size = length(out)
    return select(S.restrict(zero(size), x, loc, size, rounding) == 0.0, size, NAN)


@generic(defer=True)
def rescale(S: Elliptical, factor: Real, out: Array) -> Real:
    """Pack ``factor**2 S``."""
    cov = as_dense(S)
    F, slack = moves.copied(layout.root(cov)), np.zeros(S.d)
    if not packed.has_full_rank(cov):
        slack = singular.sd_and_slack(cov)[1]
    for i in range(S.d):
        slack[i] *= factor
        for j in range(F.shape[1]):
            F[i, j] *= factor
    return roots.pack_factor(F, 0.0, cov[NOISE], slack, strong(packed.has_density(cov)), out)
