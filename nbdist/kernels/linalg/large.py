"""Steps of d**3 on one large matrix, by BLAS and LAPACK.

Those that are deferred serve any caller, and return 0 unless they say otherwise.
"""

import numpy as np

from nbdist._jit import Array, Real, kernel, sqrt, strong
from nbdist._jit.deferred import deferred
from nbdist._jit.lanes import numbers
from nbdist._jit.scratch import fresh
from nbdist.kernels.linalg import blas, cholesky, moves
from nbdist.kernels.linalg.vectors import length
from nbdist.kernels.special.elementary import NAN

_MISS = 1e-6  # about the chance that a probe is blind to the least eigenvector
_MOST_SOLVES = 40


@kernel(inline=False)
def symmetrize(A: Array, sd: Array, allowed: Real) -> bool:
    """Average a matrix with its transpose, and tell whether that moved no correlation far."""
    symmetric = True
    for top in range(0, len(A), moves.BLOCK):
        bottom = min(top + moves.BLOCK, len(A))
        for j in range(bottom):
            column, limit = np.uint64(j), allowed * sd[j]
            for i in range(np.uint64(max(top, j + 1)), np.uint64(bottom)):
                symmetric &= abs(A[i, column] - A[column, i]) <= limit * sd[i]
                A[i, column] = A[column, i] = cholesky.between(A[i, column], A[column, i])
    return symmetric


@kernel(allocates=True, inline=False)
def exceeds(L: Array, sizes: Array, cutoff: Real) -> bool:
    """Tell whether all eigenvalues of ``L L.T / outer(sizes, sizes)`` are clearly above `cutoff`.

    Each solve stretches a probe's part along the least eigenvector by ``eigenvalue**-0.5``. So
    if the whole probe grows more slowly than the cutoff allows, no such part was there.
    """
    probe, state = np.empty(len(L)), np.uint64(1)
    for i in range(len(L)):
        state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        probe[i] = strong(np.int64(state)) * 2.0**-62 * sizes[i]
    reach = shrink = sqrt(strong(cutoff))
    for step in range(_MOST_SOLVES):
        blas.solve(L, step % 2 == 1, probe)
        square = strong(0.0)
        for i in range(np.uint64(len(L))):
            if step % 2:
                probe[i] *= sizes[i]
            square += probe[i] * probe[i]
        growth = sqrt(square)
        reach *= growth
        if reach < _MISS or not (growth * shrink < 1.0 or step == 0):
            break
        reach *= shrink
        for i in range(np.uint64(len(L))):
            probe[i] *= sizes[i] / growth if step % 2 else 1.0 / growth
        if step == _MOST_SOLVES - 1:
            return False
    return reach < _MISS


@deferred
def factorize(A: Array, out: Array) -> Real:
    """Write the Cholesky factor of A's lower triangle; NaN if it is not positive definite."""
    L = fresh(A.shape)
    if not (blas.factorize(moves.copied(A.T), L) and cholesky.logdet(L) < np.inf):
        L.fill(strong(NAN))
    moves.copy(L, out)
    return 0.0


@kernel(allocates=True)
def _expanded(L: Array) -> Array:
    """Return a copy of a factor, which has one row if it is diagonal."""
    if len(L) == L.shape[1]:
        return moves.copied(L)
    out = np.zeros((L.shape[1], L.shape[1]))
    for i in range(len(out)):
        out[i, i] = L[0, i]
    return out


@deferred
def apply(L: Array, inverse: bool, transposed: bool, V: Array) -> Real:
    """Multiply `V` by L's lower triangle, by its inverse, or by the transpose of either."""
    by_columns = V.strides[0] < V.strides[1]
    work = moves.copied(V.T if by_columns else V)
    blas.apply(moves.copied(L), inverse, transposed, work.T if by_columns else work)
    moves.copy(work, V.T if by_columns else V)
    return 0.0


@deferred
def divide(top: Array, bottom: Array, out: Array) -> Real:
    """Write ``bottom^-1 top`` for two factors, transposed and above the diagonal alone."""
    turned = moves.copied(_expanded(top).T)
    blas.apply(_expanded(bottom), True, False, turned.T)
    for i in range(len(out) - 1):
        moves.copy(turned[i : i + 1, i + 1 :], out[i : i + 1, i + 1 :])
    return 0.0


@deferred
def gram(rows: Array, out: Array) -> Real:
    """Write ``rows rows.T``. `out` may be `rows`, or its transpose."""
    by_columns, result = rows.strides[0] < rows.strides[1], fresh(out.shape)
    work = moves.copied(rows.T if by_columns else rows)
    blas.gram(work.T if by_columns else work, result)
    moves.copy(result, out)
    return 0.0


@deferred
def multiply(A: Array, B: Array, out: Array) -> Real:
    """Write ``A B``."""
    result = fresh(out.shape)
    blas.product(1.0, moves.copied(A), moves.copied(B), 0.0, result)
    moves.copy(result, out)
    return 0.0


@deferred
def invert(L: Array, out: Array) -> Real:
    """Write the inverse of a lower triangular matrix."""
    inverse = moves.copied(L)
    blas.invert(inverse)
    moves.copy(inverse, out)
    return 0.0


@deferred
def triangularize(rows: Array, out: Array) -> Real:
    """Write the lower triangular factor of ``rows rows.T``, for no more rows than columns."""
    work = moves.copied(rows)
    blas.triangularize(work)
    moves.copy(work[:, : len(out)], out)
    return 0.0


@deferred
def is_own_mirror(A: Array) -> Real:
    """Return 1 if a matrix is exactly symmetric, and otherwise 0."""
    return strong(moves.is_own_mirror(A))


@deferred
def inverse_trace(L: Array) -> Real:
    """Return the trace of the inverse of ``L L.T``'s correlations, from L's lower triangle."""
    W = moves.copied(L)
    moves.clear_upper(W)
    for i in range(len(W)):
        size = length(W[i])
        for j in range(np.uint64(i + 1)):
            W[i, j] /= size
    blas.invert(W)
    return length(numbers(W)) ** 2
