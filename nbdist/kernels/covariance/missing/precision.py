"""Single entries of the precision.

For an array of rows, a dense matrix gets a table of them: its packed array is copied, and followed
by ``W.T W`` and the variances.
"""

import numpy as np

from nbdist._jit import Array, Real, fma, kernel, strong, view
from nbdist._jit.deferred import deferred, must_run
from nbdist._jit.scratch import origin
from nbdist.kernels.covariance import dense_layout as layout
from nbdist.kernels.covariance import packed
from nbdist.kernels.covariance.dense import Dense, unpack
from nbdist.kernels.covariance.packed import OK
from nbdist.kernels.covariance.protocol import Elliptical, generic
from nbdist.kernels.linalg import blas

FREE, CONSTANT, RELATED = range(3)
"""The roles of a coordinate on a singular support: in no relation, constant, or tied to others."""


@kernel
def length_with_table(d: int) -> int:
    """Return the length of a packed dense covariance that has its table."""
    return layout.length(d) + d * (d + 1)


@deferred
def copy_with_table(cov: Array, out: Array) -> Real:
    """Copy a packed dense covariance to a float64 array, and write its table there."""
    for i in range(len(out)):
        out[i] = cov[i] if i < len(cov) else 0.0
    if packed.has_density(out):
        S = unpack(out)
        if S.solves():
            must_run(layout.add_whitener(out))
        blas.gram(view(S.whitener, 0, (S.r, S.d)).T, view(out, len(cov), (S.d, S.d)))
        for j in range(S.d):
            out[len(cov) + S.d * S.d + j] = S.variance(j)
    return OK


@kernel
def _has_table(S: Dense) -> bool:
    return len(S.packed) > layout.length(S.d)


@kernel
def has_entries(S: Dense) -> bool:
    """Tell whether there is a table or a whitener, one of which `entry` needs."""
    return _has_table(S) or not S.solves()


@kernel(short=True)
def entry(S: Dense, i: int, j: int) -> Real:
    """Return an entry of the precision."""
    if _has_table(S):
        return np.float64(S.packed[np.uint64(layout.length(S.d)) + S.at(i, j)])
    total = strong(0.0)
    for k in range(max(i, j) if S.triangular else 0, S.r):
        total = fma(np.float64(S.whitener[S.at(k, i)]), S.whitener[S.at(k, j)], total)
    return total


@kernel
def variance(S: Dense, j: int) -> Real:
    """Return a coordinate's variance."""
    return S.packed[layout.length(S.d) + S.d * S.d + j] if _has_table(S) else S.variance(j)


@kernel
def role(S: Dense, j: int) -> int:
    """Return a coordinate's role."""
    for k in range(S.r, S.d if packed.is_subspace(S.packed) else 0):
        if S.whitener[S.at(k, j)] != 0.0:
            for i in range(S.r):
                if S.root[S.at(j, i)] != 0.0:
                    return RELATED
            return CONSTANT
    return FREE


@kernel
def varying(roles: Array, indices: Array, count: int) -> tuple[int, bool]:
    """Drop the constant coordinates from the first `count` indices.

    Return how many are left, and whether any of those is `RELATED`.
    """
    kept, any_related = 0, False
    for j in view(indices, 0, (count,)):
        indices[kept] = j
        kept += roles[j] != CONSTANT
        any_related |= roles[j] == RELATED
    return kept, any_related


@kernel(allocates=True)
def unit_distance(S: Elliptical, j: int) -> Real:
    """Return the distance of a unit vector, which is an entry of the precision's diagonal."""
    unit = np.zeros(S.d)
    unit[j] = 1.0
    return S.distance(unit, origin(unit), strong(0.0))


@generic(allocates=True)
def conditional_precision(S: Elliptical, j: int) -> Real:
    """Return 1 over a coordinate's variance given all the others; 0 if they determine it."""
    return unit_distance(S, j)


@conditional_precision.register(Dense)
def _conditional_precision(S: Dense, j: int) -> Real:
    if role(S, j) != FREE:
        return strong(0.0)
    return entry(S, j, j) if has_entries(S) else unit_distance(S, j)
