"""Whiten a matrix that has large parts, without rounding its small parts away.

Whitening ``R = x - loc`` as ``W = A R B'`` spreads an outlier over all of W, whose rounding
then swamps the lesser singular values. So R is first split, by elimination with complete
pivoting, into ``C U``: columns of falling size, and a well-conditioned U. With ``B U' = Q T``
for an orthogonal Q and an upper triangular T, ``V = W Q = A C T'`` has W's singular values,
and each of its columns is accurate to its own size. Demmel, Gu, Eisenstat, Slapnicar, Veselic
and Drmac (1999) start their accurate SVD in the same way. One pattern is beyond it: if the
pivot lies where a huge row crosses a huge column, its fill-in rounds the other entries away.

R is n x m with n >= m. It is held with its rows and columns scaled by powers of two, so that
each entry is about as large as its whitened image, and all of it over ``2**shift``. Lanes
pivot differently, so nothing is permuted: masks pick the pivots out.
"""

from typing import NamedTuple

from nbdist._jit import (
    Array,
    Mask,
    Real,
    by_precision,
    fma,
    kernel,
    like,
    rint,
    select,
    split_exponent,
    sqrt,
    view,
    zero,
)
from nbdist.kernels import cholesky, kronecker, stacked
from nbdist.kernels.elementary import maximum
from nbdist.kernels.stacked import Stack, power, product

WORK = stacked.WORK + 7
"""The length of a `Stack` and the `Split` that follows it, as a multiple of R's size."""
_CEILING = (100.0, 1000.0)  # the largest exponent in R, which leaves room for growth
_LIFT = (80.0, 900.0)  # the gradient is held times this power of two, lest it underflow early
_LARGE = 2.0  # from this diagonal entry of L on, a pivot's row of the gradient is solved for


class Split(NamedTuple):
    """Views of a work array.

    `C` is held over ``2**levels``, and `Tt` is T's transpose. Step k pivots in row
    ``pivot_rows[k]``, and column j's turn comes at step ``turns[j]``.
    """

    spare: Array
    C: Array
    U: Array
    Q: Array
    Tt: Array
    pivot_rows: Array
    turns: Array


@kernel(simd=True)
def _carve(work: Array, n: int, m: int) -> Split:
    tall, square = stacked.WORK * n * m, (stacked.WORK + 2) * n * m
    return Split(
        view(work, tall, (n, m)),
        view(work, tall + n * m, (n, m)),
        view(work, square, (m, m)),
        view(work, square + m * m, (m, m)),
        view(work, square + 2 * m * m, (m, m)),
        view(work, square + 3 * m * m, (m,)),
        view(work, square + 3 * m * m + m, (m,)),
    )


@kernel(simd=True)
def _exponent(x: Real) -> Real:
    return split_exponent(abs(x))[1]


@kernel(simd=True, inline=False)
def _unit(side: Array, j: int) -> Real:
    """Return the exponent by which row or column `j` is scaled."""
    return _exponent(kronecker.weight(side, j))


@kernel(simd=True, inline=False)
def _scaled(x: Real, k: Real) -> Real:
    """Return ``x * 2**k``, where the power alone may be out of range."""
    half = rint(0.5 * k)
    return x * power(half) * power(k - half)


@kernel(simd=True, inline=False)
def _scale_rows(side: Array, V: Array) -> None:
    """Divide each row by its unit's power of two."""
    for i in range(len(V)):
        factor = power(-_unit(side, i))
        for j in range(V.shape[1]):
            V[i, j] *= factor


@kernel(simd=True)
def _balance(left: Array, right: Array, R: Array) -> Real:
    """Turn half of R into the scaled R, and return `shift`."""
    n, m = R.shape
    shift = zero(R)
    for i in range(n):
        unit = _unit(left, i) + 1.0
        for j in range(m):
            top = _exponent(R[i, j]) + (unit + _unit(right, j))
            shift = maximum(shift, top - by_precision(R, _CEILING))
    for i in range(n):
        unit = _unit(left, i) + 1.0
        for j in range(m):
            R[i, j] = _scaled(R[i, j], (unit + _unit(right, j)) - shift)
    return shift


@kernel(simd=True)
def _eliminate(g: Split, k: int) -> Real:
    """Take step `k` on the R in `g.spare`: write C's column and U's row, and return the pivot."""
    R = g.spare
    n, m = R.shape
    pivot = row = column = zero(R)
    for j in range(m):
        for i in range(n):
            better = (abs(R[i, j]) >= abs(pivot)) & (g.turns[j] > k)
            pivot = select(better, R[i, j], pivot)
            row, column = select(better, like(R, i), row), select(better, like(R, j), column)
    g.pivot_rows[k] = row
    for i in range(n):
        entry = zero(R)
        for j in range(m):
            entry = select(column == j, R[i, j], entry)
        g.C[i, k] = entry
    down = power(-_exponent(pivot))
    head = select(pivot == 0.0, 1.0, pivot * down)
    inverse = 1.0 / head
    for j in range(m):
        top = zero(R)
        for i in range(n):
            top = select(row == i, R[i, j] * down, top)
        g.U[k, j] = select(column == j, 1.0, top * inverse)
        g.turns[j] = select(column == j, like(R, k), g.turns[j])
        for i in range(n):
            # Kahan's 2 x 2 determinant, so that what a matrix of rank one leaves is exact.
            cross = g.C[i, k] * top
            minor = fma(R[i, j], head, -cross) - fma(g.C[i, k], top, -cross)
            R[i, j] = select((row == i) | (column == j), 0.0, minor * inverse)
    return pivot


@kernel(simd=True)
def _orthogonalize(Q: Array, Tt: Array) -> None:
    """Factor the matrix in `Q` as ``Q T``, by Gram and Schmidt's method. Twice is enough."""
    m = len(Q)
    for k in range(m):
        for j in range(m):
            Tt[k, j] = 0.0
        for _ in range(2):
            for j in range(k):
                along = stacked.dot(Q, j, k)
                stacked.subtract(Q, along, j, k)
                Tt[k, j] += along
        Tt[k, k] = sqrt(stacked.dot(Q, k, k))
        for i in range(m):
            Q[i, k] /= Tt[k, k]


@kernel(simd=True)
def whiten(x: Array, loc: Array, left: Array, right: Array, far: Mask, work: Array) -> None:
    """Where `far` holds, replace the `Stack`'s V and levels. Sides may be Cholesky factors."""
    n, m = x.shape
    half = _carve(work, n, m).spare
    for i in range(n):
        for j in range(m):
            half[i, j] = 0.5 * x[i, j] - 0.5 * loc[i, j]  # the whole difference can overflow
    _whiten(left, right, far, n, m, work)


@kernel(simd=True, inline=False)
def _whiten(left: Array, right: Array, far: Mask, n: int, m: int, work: Array) -> None:
    s, g = stacked.carve(work, n, m), _carve(work, n, m)
    shift = _balance(left, right, g.spare)
    for j in range(m):
        g.turns[j] = like(work, m)
    for k in range(m):
        pivot = _eliminate(g, k)
        level = select(far & (pivot != 0.0), maximum(_exponent(pivot) + shift, 0.0), 0.0)
        s.levels[k], factor = level, power(shift - level)
        for i in range(n):
            g.C[i, k] *= factor
        for j in range(m):
            g.Q[j, k] = g.U[k, j]
    _scale_rows(right, g.Q)
    kronecker.whiten_along(right, g.Q, 0)
    _orthogonalize(g.Q, g.Tt)
    # L is free until the stack is factored.
    for j in range(m):
        for k in range(m):
            s.L[k, j] = g.Tt[k, j] * power(s.levels[k] - s.levels[j])
    product(g.C, s.L, g.spare)
    _scale_rows(left, g.spare)
    kronecker.whiten_along(left, g.spare, 0)
    for i in range(n):
        for j in range(m):
            s.V[i, j] = select(far, g.spare[i, j], s.V[i, j])


@kernel(simd=True)
def _solve_pivot_rows(s: Stack, g: Split, lift: Real, Z: Array, F: Array) -> None:
    """Recompute the rows of F that hold large pivots from ``C' F = I - Z``.

    Those rows are as small as their pivots are large, but unwhitening leaves them with the
    rounding errors of all the others.
    """
    n, m = F.shape
    for k in range(m - 1, -1, -1):
        large = s.L[k, k] * power(-s.levels[k]) <= 1.0 / _LARGE
        row = select(large, g.pivot_rows[k], -1.0)
        for j in range(m):
            rest, pivot = (like(F, j == k) - Z[j, k]) * power(lift - s.levels[k]), zero(F)
            for i in range(n):
                rest = select(row == i, rest, fma(-g.C[i, k], F[i, j], rest))
                pivot = select(row == i, g.C[i, k], pivot)
            rest /= pivot
            for i in range(n):
                F[i, j] = select(row == i, rest, F[i, j])


@kernel(simd=True)
def _solve_columns(g: Split, F: Array, G: Array) -> None:
    """Solve ``G U' = F``."""
    n, m = F.shape
    for i in range(n):
        for j in range(m):
            G[i, j] = 0.0
        for k in range(m - 1, -1, -1):
            rest = F[i, k]
            for j in range(m):
                rest = fma(-g.U[k, j], G[i, j], rest)
            for j in range(m):
                G[i, j] = select(g.turns[j] == k, rest, G[i, j])


@kernel(simd=True, inline=False)
def gradient(
    left: Array, right: Array, far: Mask, factor: Real, J: Array, Z: Array, out: Array, work: Array
) -> None:
    """Where `far` holds, write `factor` times G, the gradient of half the log-determinant in x.

    Call it after `stacked.orthonormalize`; `J` and `Z` are m x m scratch. It finds
    ``F = G U' = A' P L^-1 T`` first, whose columns are graded like the inverse of V's, so that
    the small entries of G in an outlier's row and column come out accurate.
    """
    n, m = out.shape
    s, g = stacked.carve(work, n, m), _carve(work, n, m)
    room = zero(work)  # for the growth in unwhitening
    for i in range(n):
        room = maximum(room, _unit(left, i))
    lift = by_precision(work, _LIFT) - room
    for k in range(m):
        for j in range(m):
            Z[k, j] = g.Tt[j, k] * power(lift - s.levels[k])
    product(s.L, Z, J)
    F = g.spare
    product(s.V, J, F)
    kronecker.unwhiten_along(left, F, 0)
    _scale_rows(left, F)
    # Z' = T^-1 (I + V'V)^-1 T
    for j in range(m):
        for k in range(m):
            total = zero(Z)
            for i in range(k, m):
                total = fma(s.L[i, k], J[i, j], total)
            Z[j, k] = _scaled(total, -s.levels[k] - lift)
        cholesky.solve_upper(g.Tt, view(Z, j * m, (m,)), view(Z, j * m, (m,)))
    _solve_pivot_rows(s, g, lift, Z, F)
    G = g.C
    _solve_columns(g, F, G)
    mantissa, exponent = split_exponent(factor)
    for i in range(n):
        unit = _unit(left, i) + (exponent - lift)
        for j in range(m):
            entry = _scaled(mantissa * G[i, j], unit + _unit(right, j))
            out[i, j] = select(far, entry, out[i, j])


@kernel(simd=True, inline=False)
def rotate_back(far: Mask, n: int, N: Array, work: Array) -> None:
    """Where `far` holds, turn a symmetric N, which acts on V's columns, into ``Q N Q'`` for W's."""
    m = len(N)
    g = _carve(work, n, m)
    product(g.Q, N, g.U)
    for i in range(m):
        for j in range(m):
            total = zero(N)
            for k in range(m):
                total = fma(g.U[i, k], g.Q[j, k], total)
            N[i, j] = select(far, total, N[i, j])
