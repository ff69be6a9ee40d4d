"""``log det(I + V'V)`` and its derivatives, from the QR factorisation of I stacked on V.

V is n x m with n >= m. Forming V'V would square V's condition number, and adding I would
round a small V away. Instead one rotation a column takes ``[1; v]`` to ``[r; 0]`` with
``r**2 = 1 + |v|**2``, and multiplies the later columns by ``(I + v v')**(-1/2)``.

Column j of both blocks may be held divided by ``2**levels[j]``, which keeps it in range.
"""

from typing import NamedTuple

import numpy as np

from nbdist._jit import (
    Array,
    Real,
    any_lane,
    by_precision,
    fma,
    kernel,
    like,
    pow2,
    select,
    sqrt,
    strong,
    view,
    zero,
)
from nbdist._jit.deferred import deferred, ran
from nbdist.kernels.linalg import blas, cholesky, large, moves
from nbdist.kernels.linalg.sizes import suits_blas
from nbdist.kernels.special.elementary import LOG_2, NAN, log, log1p, maximum, minimum

WORK = 3
"""The length of a `Stack`, as a multiple of V's size."""
_EXPONENT = (126.0, 1022.0)  # the largest whose power of two, and its inverse, are normal
_FULL = 2.0**60  # a product beyond this goes into its logarithm


class Stack(NamedTuple):
    """Views of the start of a work array. ``L L.T`` is to be ``I + V'V``."""

    V: Array
    L: Array
    levels: Array


@kernel(simd=True)
def carve(work: Array, n: int, m: int) -> Stack:
    """Lay out a work array."""
    return Stack(view(work, 0, (n, m)), view(work, n * m, (m, m)), view(work, (n + m) * m, (m,)))


@kernel(simd=True)
def power(k: Real) -> Real:
    """Return ``2**k`` for a whole `k`, or the nearest normal power of two."""
    limit = by_precision(k, _EXPONENT)
    return pow2(minimum(maximum(k, -limit), limit))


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
def _factorize_together(V: Array, L: Array) -> Real:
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
def factorize(s: Stack, plain: bool) -> Real:
    """Fill in L, and return the log-determinant where all levels are 0, as they are if `plain`.

    Each column of V is left as it was when its turn came, unless LAPACK does the work.
    """
    m = len(s.L)
    if plain and suits_blas(m, s.V):
        return zero(s.V) + like(s.V, _factorize_together(s.V, s.L))
    total = excess = zero(s.V)
    for j in range(m):
        unit, square = power(-s.levels[j]), dot(s.V, j, j)
        r = sqrt(fma(unit, unit, square))
        s.L[j, j] = r
        if j + 1 < m:
            shrink = 1.0 / (r * (unit + r))
            for k in range(j + 1, m):
                factor = shrink * dot(s.V, j, k)
                s.L[k, j] = factor * (unit + r)
                subtract(s.V, factor, j, k)
        # The product of 1 + square, less 1: no term is negative, and one logarithm serves all.
        excess = fma(excess, square, excess + square)
        full = excess > _FULL
        if j + 1 == m or any_lane(full):
            full |= j + 1 == m
            total, excess = select(full, total + log1p(excess), total), select(full, 0.0, excess)
    return total


@kernel(simd=True)
def leveled_logdet(s: Stack) -> Real:
    """Return the log-determinant after `factorize`, at any levels. It must not be small."""
    total = zero(s.V)
    for j in range(len(s.L)):
        total += fma(s.levels[j], LOG_2, log(s.L[j, j]))
    return 2.0 * total


@kernel(simd=True)
def orthonormalize(s: Stack, plain: bool, shares: Array) -> None:
    """After `factorize`, turn V into ``P = V L^-T`` and L into its inverse.

    Half the log-determinant's gradient in V is then ``P L^-1``, and
    ``V (I + V'V)^-1 V' = P P'``. `shares` gets ``1 - 1 / r**2`` for each column.
    """
    m = len(s.L)
    if plain and suits_blas(m, s.V):
        for j in range(m):
            shares[j] = _square(s.V, s.L, j) / s.L[j, j] / s.L[j, j]
        if not ran(large.apply(s.L, True, False, s.V.T) + large.invert(s.L, s.L)):
            s.L[0, 0] = NAN
        return
    for j in range(m - 1, -1, -1):
        unit, r = power(-s.levels[j]), s.L[j, j]
        shrink, inverse = 1.0 / (r * (unit + r)), 1.0 / r
        for k in range(j + 1, m):
            subtract(s.V, shrink * dot(s.V, j, k), j, k)
        for i in range(len(s.V)):
            s.V[i, j] *= inverse
        shares[j] = dot(s.V, j, j)
    cholesky.invert(s.L, s.L)


@kernel(simd=True)
def complement(s: Stack, shares: Array, out: Array) -> None:
    """After `orthonormalize`, write ``I - (I + V'V)^-1``, which is accurate for a small V too."""
    m = len(s.L)
    ready = suits_blas(m, out) and ran(large.gram(s.L.T, out))
    for i in range(m):
        unit = power(-s.levels[i])
        for j in range(i + 1):
            total = out[i, j] if ready and j < i else zero(out)
            for k in range(m if ready and j < i else i + (i == j), m):
                total = fma(s.L[k, i], s.L[k, j], total)
            total *= unit * power(-s.levels[j])
            out[i, j] = out[j, i] = shares[i] - total if i == j else -total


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
