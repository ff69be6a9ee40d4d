"""Steps of d**3 on one large matrix, which BLAS and LAPACK take. All are deferred."""

import numpy as np

from nbdist._jit import Array, Real, kernel, sqrt, strong
from nbdist._jit.deferred import deferred
from nbdist._jit.lanes import numbers
from nbdist._jit.scratch import fresh
from nbdist.kernels.covariance import packed
from nbdist.kernels.covariance.packed import LOGDET, NOT_A_FACTOR, NOT_FINITE, OK, SINGULAR
from nbdist.kernels.covariance.singular import rounding
from nbdist.kernels.linalg import blas, cholesky, moves
from nbdist.kernels.linalg.sizes import SOLVED
from nbdist.kernels.linalg.vectors import length
from nbdist.kernels.special.elementary import NAN

_MISS = 1e-6  # about the chance that a probe is blind to the least eigenvector
_MOST_SOLVES = 40


@kernel(inline=False)
def _average(A: Array, sd: Array, allowed: Real) -> bool:
    """Average a matrix with its transpose, and tell whether that moved no correlation far."""
    even = True
    for top in range(0, len(A), moves.BLOCK):
        bottom = min(top + moves.BLOCK, len(A))
        for j in range(bottom):
            column, limit = np.uint64(j), allowed * sd[j]
            for i in range(np.uint64(max(top, j + 1)), np.uint64(bottom)):
                even &= abs(A[i, column] - A[column, i]) <= limit * sd[i]
                A[i, column] = A[column, i] = cholesky.between(A[i, column], A[column, i])
    return even


@kernel(allocates=True, inline=False)
def is_clear(L: Array, sizes: Array, cutoff: Real) -> bool:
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


@kernel
def write_whitener(out: Array) -> None:
    """Give a packed Cholesky factor its inverse, if kernels will need that."""
    d = packed.dimension(out)
    if d < SOLVED:
        whitener, root, _ = packed.matrices(out, d, d)
        moves.copy(root, whitener)
        blas.invert(whitener)


@deferred
def pack(A: Array, inverted: bool, coarse: Real, out: Array) -> Real:
    """Do as `factoring.pack_matrix`, or if `inverted` as `pack_precision`."""
    d = len(A)
    packed.start(d, not inverted, out)
    _, root, given = packed.matrices(out, d, d)
    moves.copy(A, given)
    sd = np.empty(d)
    for i in range(d):
        sd[i] = sqrt(given[i, i])
    even = moves.is_own_mirror(given) or _average(given, sd, rounding.asymmetry(coarse))
    if inverted:  # factoring from the far corner gives a lower whitener
        own, sd = fresh((d, d)), sd[::-1].copy()
        factored = blas.factorize(moves.copied(given[::-1, ::-1]), own)
    else:
        own, factored = root, blas.factorize(given, root)
    clear = even and factored and is_clear(own, sd, rounding.wider_cutoff(d, coarse, strong(d)))
    out[LOGDET] = cholesky.logdet(own) if factored else NAN
    if inverted:
        out[LOGDET] = -out[LOGDET]
        moves.copy(own.T[::-1, ::-1], root)
        blas.invert(root)
    write_whitener(out)
    return OK if clear else SINGULAR


@deferred
def pack_cholesky(L: Array, out: Array) -> Real:
    """Do as `factoring.pack_cholesky`."""
    d = len(L)
    packed.start(d, False, out)
    _, root, given = packed.matrices(out, d, d)
    moves.copy(L, given)
    moves.copy(given, root)
    write_whitener(out)
    out[LOGDET] = cholesky.logdet(root)
    if cholesky.is_factor(root):
        return OK
    return NOT_A_FACTOR if cholesky.is_finite(root) else NOT_FINITE


@deferred
def factorize(A: Array, out: Array) -> Real:
    """Do as `cholesky.eliminate`."""
    L, last = fresh(A.shape), len(A) - 1
    if not (blas.factorize(moves.copied(A.T), L) and cholesky.logdet(L) < np.inf):
        L[last, last] = NAN
    moves.copy(L, out)
    return OK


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
    return OK


@deferred
def divide(top: Array, bottom: Array, out: Array) -> Real:
    """Write ``bottom^-1 top`` for two factors, transposed and above the diagonal alone."""
    turned = moves.copied(_expanded(top).T)
    blas.apply(_expanded(bottom), True, False, turned.T)
    for i in range(len(out) - 1):
        moves.copy(turned[i : i + 1, i + 1 :], out[i : i + 1, i + 1 :])
    return OK


@deferred
def gram(rows: Array, out: Array) -> Real:
    """Write ``rows rows.T``. `out` may be `rows`, or its transpose."""
    by_columns, result = rows.strides[0] < rows.strides[1], fresh(out.shape)
    work = moves.copied(rows.T if by_columns else rows)
    blas.gram(work.T if by_columns else work, result)
    moves.copy(result, out)
    return OK


@deferred
def multiply(A: Array, B: Array, out: Array) -> Real:
    """Write ``A B``."""
    result = fresh(out.shape)
    blas.product(1.0, moves.copied(A), moves.copied(B), 0.0, result)
    moves.copy(result, out)
    return OK


@deferred
def invert(L: Array, out: Array) -> Real:
    """Write the inverse of a lower triangular matrix."""
    inverse = moves.copied(L)
    blas.invert(inverse)
    moves.copy(inverse, out)
    return OK


@deferred
def triangularize(rows: Array, out: Array) -> Real:
    """Write the lower triangular factor of ``rows rows.T``, for no more rows than columns."""
    work = moves.copied(rows)
    blas.triangularize(work)
    moves.copy(work[:, : len(out)], out)
    return OK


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
