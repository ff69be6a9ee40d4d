"""``log det(I + V'V)`` and its derivatives, from the QR factorisation of I stacked on V.

V is n x m with n >= m. Forming V'V would square V's condition number, and adding I would
round a small V away. Instead one rotation a column takes ``[1; v]`` to ``[r; 0]`` with
``r**2 = 1 + |v|**2``, and multiplies the later columns by ``(I + v v')**(-1/2)``.
"""

import numpy as np

from nbdist._jit import (
    Array,
    Real,
    any_lane,
    fma,
    kernel,
    like,
    select,
    sqrt,
    strong,
    zero,
)
from nbdist._jit.deferred import deferred, ran
from nbdist.kernels.linalg import blas, cholesky, large, moves
from nbdist.kernels.linalg.sizes import suits_blas
from nbdist.kernels.special.elementary import NAN, log1p, maximum

_FULL = 2.0**60  # a product beyond this goes into its logarithm


@kernel(simd=True)
def dot(V: Array, j: int, k: int) -> Real:
    """Return the inner product of two columns."""
    total = zero(V)
    for i in range(np.uint64(len(V))):
        total = fma(V[i, np.uint64(j)], V[i, np.uint64(k)], total)
    return total


@kernel(simd=True)
def subtract(V: Array, factor: Real, j: int, k: int) -> None:
    """Take `factor` times column `j` from column `k`."""
    for i in range(np.uint64(len(V))):
        V[i, np.uint64(k)] = fma(-factor, V[i, np.uint64(j)], V[i, np.uint64(k)])


@kernel(simd=True)
def _square(V: Array, L: Array, j: int) -> Real:
    """Return ``L[j, j]**2 - 1``, for V as it was given."""
    square = dot(V, j, j)
    short = square < 1.0
    for k in range(j):
        square = fma(-L[j, k], L[j, k], square)
    return select(short, maximum(square, 0.0), fma(L[j, j], L[j, j], -1.0))


@deferred
def _factorize_with_lapack(V: Array, L: Array) -> Real:
    (n, m), total = V.shape, strong(0.0)
    rows = np.zeros((m, m + n))
    moves.copy(V.T, rows[:, m:])
    for j in range(m):
        rows[j, j] = 1.0
    blas.triangularize(rows)
    moves.copy(rows[:, :m], L)
    for j in range(m):
        total += log1p(_square(V, rows, j))
    return total


@kernel(simd=True)
def factorize(V: Array, L: Array) -> Real:
    """Write the Cholesky factor L of ``I + V'V``, and return the log-determinant.

    Each column of V is left as it was when its turn came, unless LAPACK does the work.
    """
    m = len(L)
    if suits_blas(m, V):
        return zero(V) + like(V, _factorize_with_lapack(V, L))
    total = excess = zero(V)
    for j in range(m):
        square = dot(V, j, j)
        r = sqrt(1.0 + square)
        L[j, j] = r
        if j + 1 < m:
            shrink = 1.0 / (r * (1.0 + r))
            for k in range(j + 1, m):
                factor = shrink * dot(V, j, k)
                L[k, j] = factor * (1.0 + r)
                subtract(V, factor, j, k)
        # The product of 1 + square, less 1: no term is negative, and one logarithm serves all.
        excess = fma(excess, square, excess + square)
        full = excess > _FULL
        if j + 1 == m or any_lane(full):
            full |= j + 1 == m
            total, excess = select(full, total + log1p(excess), total), select(full, 0.0, excess)
    return total


@kernel(simd=True)
def orthonormalize(V: Array, L: Array, squared_sines: Array) -> None:
    """After `factorize`, turn V into ``P = V L^-T`` and L into its inverse.

    Half the log-determinant's gradient in V is then ``P L^-1``, and
    ``V (I + V'V)^-1 V' = P P'``. `squared_sines` gets each rotation's ``1 - 1 / r**2``.
    """
    m = len(L)
    if suits_blas(m, V):
        for j in range(m):
            squared_sines[j] = _square(V, L, j) / L[j, j] / L[j, j]
        if not ran(large.apply(L, True, False, V.T) + large.invert(L, L)):
            L[0, 0] = NAN
        return
    for j in range(m - 1, -1, -1):
        r = L[j, j]
        shrink, inverse = 1.0 / (r * (1.0 + r)), 1.0 / r
        for k in range(j + 1, m):
            subtract(V, shrink * dot(V, j, k), j, k)
        for i in range(len(V)):
            V[i, j] *= inverse
        squared_sines[j] = dot(V, j, j)
    cholesky.invert(L, L)


@kernel(simd=True)
def complement(inverse: Array, squared_sines: Array, out: Array) -> None:
    """After `orthonormalize`, write ``I - (I + V'V)^-1``, which is accurate for a small V too."""
    m = len(inverse)
    has_gram = suits_blas(m, out) and ran(large.gram(inverse.T, out))
    for i in range(m):
        for j in range(i + 1):
            total = out[i, j] if has_gram and j < i else zero(out)
            for k in range(m if has_gram and j < i else i + (i == j), m):
                total = fma(inverse[k, i], inverse[k, j], total)
            out[i, j] = out[j, i] = squared_sines[i] - total if i == j else -total


@kernel(simd=True, inline=False)
def product(A: Array, B: Array, out: Array) -> None:
    """Write ``A B``."""
    if suits_blas(len(B), out) and ran(large.multiply(A, B, out)):
        return
    for i in range(np.uint64(out.shape[0])):
        for j in range(np.uint64(out.shape[1])):
            total = zero(out)
            for k in range(np.uint64(len(B))):
                total = fma(A[i, k], B[k, j], total)
            out[i, j] = total
