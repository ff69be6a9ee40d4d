"""BLAS and LAPACK on float64 matrices in C order, or our own code where that is quicker.

Only deferred functions may call them. Fortran sees each matrix transposed, so a lower triangle
here is an upper one there. Unless a function says otherwise, a matrix may be a block of a larger
one, but has contiguous rows.
"""

import numpy as np

from nbdist._jit import Array, Real, copysign, fma, kernel, strong
from nbdist._jit.deferred import routine
from nbdist._jit.scratch import fresh
from nbdist.kernels.linalg import cholesky, moves, panels
from nbdist.kernels.linalg.sizes import LARGE
from nbdist.kernels.linalg.vectors import dot, length

_gemm, _syrk, _trsm, _trmm, _trsv = (
    routine(f"d{name}", "blas") for name in ("gemm", "syrk", "trsm", "trmm", "trsv")
)
_potrf, _pstrf, _trtri, _geqrf, _geqp3, _orgqr, _syevd = (
    routine(f"d{name}", "lapack")
    for name in ("potrf", "pstrf", "trtri", "geqrf", "geqp3", "orgqr", "syevd")
)
_N, _T, _L, _R, _U, _V = b"NTLRUV"
_PANEL = 64  # columns of scratch that let LAPACK work in blocks


@kernel
def _by_rows(A: Array) -> bool:
    return A.strides[1] == 8 and (len(A) == 1 or A.strides[0] >= 8 * A.shape[1])


@kernel
def _pitch(A: Array) -> int:
    """Return Fortran's leading dimension, for a matrix with contiguous rows or columns."""
    if _by_rows(A):
        return max(A.strides[0] // 8, A.shape[1], 1)
    return max(A.strides[1] // 8, A.shape[0], 1)


@kernel(inline=False)
def product(factor: Real, A: Array, B: Array, kept: Real, out: Array) -> None:
    """Write ``factor A B + kept out``. `A` and `B` may be transposed."""
    if out.size * len(B) < LARGE * LARGE:  # quicker than the call, which also refuses empty ones
        for i in range(len(out)):
            for j in range(out.shape[1]):
                total = dot(A[i], B[:, j])
                out[i, j] = fma(factor, total, kept * out[i, j] if kept != 0.0 else 0.0)
        return
    (m, n), first, second = out.shape, _N if _by_rows(B) else _T, _N if _by_rows(A) else _T
    _gemm(first, second, n, m, len(B), factor, B, _pitch(B), A, _pitch(A), kept, out, _pitch(out))


@kernel(inline=False)
def gram(rows: Array, out: Array) -> None:
    """Write ``rows rows.T``, exactly symmetric. `rows` may be transposed."""
    m, n = rows.shape
    if m * n <= LARGE * LARGE // 2 or not n:
        for i in range(m):
            for j in range(i + 1):
                total = strong(0.0)
                for k in range(n):
                    total = fma(rows[i, k], rows[j, k], total)
                out[i, j] = out[j, i] = total
    else:
        _syrk(
            _L, _T if _by_rows(rows) else _N, m, n, 1.0, rows, _pitch(rows), 0.0, out, _pitch(out)
        )
        moves.mirror(out)


@kernel(inline=False)
def apply(L: Array, inverse: bool, transposed: bool, V: Array) -> None:
    """Multiply `V`, which may be transposed, by L's lower triangle or by its inverse."""
    side, (m, n) = (_R, V.shape[::-1]) if _by_rows(V) else (_L, V.shape)
    turn = _T if transposed == _by_rows(V) else _N
    if inverse and LARGE <= len(L) <= panels.LIMIT:
        panels.solve(L, transposed, V)
    elif inverse:
        _trsm(side, _U, turn, _N, m, n, 1.0, L, _pitch(L), V, _pitch(V))
    else:
        _trmm(side, _U, turn, _N, m, n, 1.0, L, _pitch(L), V, _pitch(V))


@kernel
def solve(L: Array, transposed: bool, v: Array) -> None:
    """Solve with L's lower triangle, for one contiguous vector and in place."""
    _trsv(_U, _N if transposed else _T, _N, len(v), L, _pitch(L), v, 1)


@kernel(inline=False)
def factorize(A: Array, L: Array) -> bool:
    """Write a symmetric matrix's Cholesky factor, and tell whether it has one.

    It reads the upper triangle, as OpenBLAS is up to twice as fast on that side.
    """
    if len(A) <= panels.LIMIT:
        return panels.factorize(A, L)
    moves.copy(A, L)
    failed = _potrf(_L, len(L), L, _pitch(L))
    moves.mirror(L)
    moves.clear_upper(L)
    return not failed


@kernel(inline=False)
def invert(L: Array) -> None:
    """Invert a lower triangular matrix in place."""
    if len(L) < LARGE:
        cholesky.invert(L, L)
    elif len(L) <= panels.LIMIT:
        panels.invert(L)
    else:
        _trtri(_U, _N, len(L), L, _pitch(L))


@kernel(allocates=True, inline=False)
def factorize_pivoted(A: Array, least: Real, order: Array) -> Array:
    """Return the Cholesky factor of ``A[order][:, order]``, up to the first pivot below `least`.

    It chooses the `order`, and the factor has a column for each pivot.
    """
    d, U = len(A), moves.copied(A)
    picks, count = np.empty(d, np.int32), np.zeros(1, np.int32)
    _pstrf(_L, d, U, d, picks, count, least, np.empty(2 * d))
    for i in range(d):
        order[i] = picks[i] - 1
    L = moves.copied(U[: count[0]].T)
    moves.clear_upper(L[: count[0]])
    return L


@kernel
def _reflect(rows: Array) -> None:
    """Apply Householder reflections, as dgeqrf does but without its cost for a call."""
    m, n = rows.shape
    for k in range(min(m, n - 1)):
        tail = length(rows[k, k + 1 :])
        if tail > 0.0:
            head = -copysign(length(rows[k, k:]), rows[k, k])
            gap = rows[k, k] - head
            for j in range(k + 1, n):
                rows[k, j] /= gap
            for i in range(k + 1, m):
                along = rows[i, k]
                for j in range(k + 1, n):
                    along = fma(rows[i, j], rows[k, j], along)
                along *= gap / head
                rows[i, k] += along
                for j in range(k + 1, n):
                    rows[i, j] = fma(along, rows[k, j], rows[i, j])
            rows[k, k] = head


@kernel(inline=False)
def _tidy(rows: Array) -> None:
    """Clear what a QR factorisation leaves above the diagonal, and make that positive."""
    moves.clear_upper(rows)
    signs = min(len(rows), rows.shape[1])
    for i in range(len(rows) - 1, -1, -1):
        for j in range(np.uint64(min(i + 1, signs))):
            rows[i, j] = (-rows[i, j] if rows[j, j] < 0.0 else rows[i, j]) + 0.0


@kernel(allocates=True, inline=False)
def triangularize(rows: Array) -> None:
    """Rotate rows in place until they are lower triangular, which keeps ``rows rows.T``."""
    m, n = rows.shape
    if min(m, n) < LARGE // 2 or max(m, n) < LARGE:
        _reflect(rows)
    else:
        _geqrf(n, m, rows, _pitch(rows), np.empty(m), np.empty(_PANEL * m), _PANEL * m)
    _tidy(rows)


@kernel(allocates=True)
def triangular_rows(A: Array, indices: Array) -> Array:
    """Return some rows of a matrix, rotated until they are lower triangular."""
    rows = moves.picked(A, indices)
    triangularize(rows)
    return rows


@kernel(allocates=True, inline=False)
def _pivot(rows: Array, order: Array) -> Array:
    """Run dgeqp3, and return its reflectors' scales."""
    m, n = rows.shape
    picks, scales, room = np.zeros(m, np.int32), np.empty(m), (_PANEL if m > LARGE else 3) * (m + 1)
    _geqp3(n, m, rows, _pitch(rows), picks, scales, np.empty(room), room)
    for i in range(m):
        order[i] = picks[i] - 1
    return scales


@kernel(allocates=True)
def triangularize_pivoted(rows: Array, order: Array) -> None:
    """Triangularise rows in place, and move them into an `order` in which the diagonal falls."""
    _pivot(rows, order)
    _tidy(rows)


@kernel(allocates=True, inline=False)
def orthonormalize(rows: Array, order: Array, L: Array, basis: Array) -> None:
    """Factor independent rows as ``rows[order] = L basis[:m]``; any more rows complete the basis.

    With the largest coordinates first and the rows pivoted, each coordinate keeps its own
    relative accuracy whatever its units (Cox and Higham 1998).
    """
    (m, n), count = rows.shape, len(basis)
    sizes = np.zeros(n)
    for i in range(m):
        for j in range(np.uint64(n)):
            sizes[j] = min(sizes[j], -abs(rows[i, j]))
    places, Q = np.argsort(sizes), fresh((count, n))
    for i in range(m):
        for j in range(np.uint64(n)):
            Q[i, j] = rows[i, places[j]]
    scales = _pivot(Q[:m], order)
    moves.copy(Q[:m, :m], L)
    _orgqr(n, count, m, Q, n, scales, np.empty(_PANEL * count), _PANEL * count)
    for i in range(count):
        sign = copysign(1.0, L[i, i] if i < m else strong(1.0))
        for j in range(np.uint64(n)):
            basis[i, places[j]] = sign * Q[i, j]
    _tidy(L)


@kernel(allocates=True, inline=False)
def diagonalize(A: Array, with_vectors: bool) -> Array:
    """Return a symmetric matrix's ascending eigenvalues. Its rows become the vectors if wanted."""
    d = len(A)
    room = 1 + (_PANEL + 6) * d + 2 * d * d * with_vectors
    values, integers = np.empty(d), np.empty(3 + 5 * d, np.int32)
    job = _V if with_vectors else _N
    if _syevd(job, _L, d, A, _pitch(A), values, fresh(room), room, integers, len(integers)):
        values.fill(strong(np.nan))
    return values
