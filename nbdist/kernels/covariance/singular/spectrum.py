"""The eigenvalues of a symmetric matrix, from a small subspace if its rank is low."""

import numpy as np

from nbdist._jit import Array, Real, kernel, sqrt, strong
from nbdist._jit.deferred import deferred
from nbdist._jit.scratch import fresh
from nbdist.kernels.covariance.packed import OK
from nbdist.kernels.covariance.singular import rounding
from nbdist.kernels.linalg import blas, moves
from nbdist.kernels.linalg.vectors import length
from nbdist.kernels.special.elementary import NAN

SPARE = 8
"""Dimensions to add to a guess of the rank."""


@kernel(allocates=True)
def _span(rows: Array) -> Array:
    count = len(rows)
    basis = fresh(rows.shape)
    blas.orthonormalize(rows, np.empty(count, np.intp), np.empty((count, count)), basis)
    return basis


@kernel(allocates=True)
def _leftover(R: Array, basis: Array) -> Real:
    """Estimate, by the power method, the norm of R on the complement of a subspace."""
    probe, image = np.empty((4, len(R))), np.empty((4, len(R)))
    along, size = np.empty((4, len(basis))), strong(0.0)
    for k in range(4):
        for i in range(len(R)):
            image[k, i] = np.sin(strong((k + 1) * (i + 1) * (i + 2)))
    for step in range(9):
        if step:
            blas.product(1.0, probe, R, 0.0, image)
        for _ in range(2):
            blas.product(1.0, image, basis.T, 0.0, along)
            blas.product(-1.0, along, basis, 1.0, image)
        size = strong(0.0)
        for k in range(4):
            own = length(image[k])
            size = max(size, own)
            for i in range(len(R)):
                probe[k, i] = image[k, i] / own if own else strong(0.0)
    return size


@deferred
def leading(R: Array, picks: Array, is_float32: Real, values: Array, vectors: Array) -> Real:
    """Write the eigenvalues of correlations R, ascending, within the span of the rows `picks`.

    Their vectors are rows. The result is NaN unless all the other eigenvalues are rounding.
    """
    count = len(picks)
    image, small = fresh((count, len(R))), np.empty((count, count))
    blas.product(1.0, _span(moves.picked(R, picks)), R, 0.0, image)
    basis = _span(image)
    blas.product(1.0, basis, R, 0.0, image)
    blas.product(1.0, image, basis.T, 0.0, small)
    found = blas.diagonalize(small, True)
    blas.product(1.0, small, basis, 0.0, vectors)
    for k in range(count):
        values[k] = found[k]
    cutoff = rounding.cutoff(len(R), is_float32, found[-1])
    return OK if _leftover(R, basis) < 0.6 * cutoff and found[0] > -cutoff else NAN


@deferred
def whole(R: Array, values: Array, vectors: Array) -> Real:
    """Write all the eigenvalues, ascending, and their vectors as rows unless `vectors` is empty."""
    work = moves.copied(R)
    found = blas.diagonalize(work, len(vectors) > 0)
    for k in range(len(R)):
        values[k] = found[k]
    moves.copy(work[: len(vectors)], vectors)
    return OK


@kernel
def count_above(values: Array, cutoff: Real) -> int:
    """Return how many eigenvalues exceed the cutoff."""
    count = 0
    for value in values:
        count += value > cutoff
    return count


@kernel(allocates=True, inline=False)
def root(values: Array, vectors: Array, count: int, sd: Array) -> Array:
    """Return the root that the `count` largest eigenvalues give, with its rows times `sd`."""
    F = moves.copied(vectors[::-1][:count].T)
    sizes = np.empty(count)
    for k in range(count):
        sizes[k] = sqrt(values[-1 - k])
    for i in range(len(F)):
        for k in range(np.uint64(count)):
            F[i, k] *= sizes[k] * sd[i]
    return F
