"""``log det(I + W'W)`` and its derivatives, where parts of W are huge.

W is the n x m matrix ``R = x - loc`` whitened on both sides, as ``L_S^-1 R L_O^-T``, with n >= m.
Whitening spreads an outlier over all of W, whose rounding then swamps the lesser singular values.
But ``det(I + W'W) det(O) = det(Z'Z)`` for ``Z = diag(L_O', L_S^-1) [I; R]``, and column operations
on ``[I; R]`` change that only by their own determinant. So `maxvol` first reduces ``[I; R]`` to a
basis Y with no large entries, which is then safe to whiten and to factor as ``Q T``.

Y's rows are scaled by powers of two, so that each has about the same effect on Z.
"""

from typing import NamedTuple

from nbdist._jit import (
    Array,
    Mask,
    Real,
    any_lane,
    by_precision,
    fma,
    kernel,
    like,
    pow2,
    rint,
    select,
    split_exponent,
    sqrt,
    view,
    zero,
)
from nbdist.kernels.covariance.protocol import Side
from nbdist.kernels.linalg import cholesky, maxvol
from nbdist.kernels.linalg.vectors import dot
from nbdist.kernels.matrix_t import stacked
from nbdist.kernels.special.elementary import log, maximum, minimum

WORK = 10
"""The length of a work array, as a multiple of R's size."""
_MAX_EXPONENT = (126.0, 1022.0)  # the largest whose power of two, and its inverse, are normal


class _Work(NamedTuple):
    """Views of a work array. `Y` is the basis, whose row i is scaled by ``2**units[i]``."""

    Y: Array
    Q: Array
    L_O: Array
    Tt: Array
    """The transpose of T."""
    units: Array
    basic: Array
    """The row of Y that is unit vector j, for each j."""
    spare: Array


@kernel(simd=True)
def _carve(work: Array, n: int, m: int) -> _Work:
    tall, square = (n + m) * m, m * m
    vectors = 2 * (tall + square)
    return _Work(
        view(work, 0, (n + m, m)),
        view(work, tall, (n + m, m)),
        view(work, 2 * tall, (m, m)),
        view(work, 2 * tall + square, (m, m)),
        view(work, vectors, (n + m,)),
        view(work, vectors + n + m, (m,)),
        view(work, vectors + n + 2 * m, (m,)),
    )


@kernel(simd=True)
def _blocks(A: Array) -> tuple[Array, Array]:
    """Return the first m rows of an (n + m) x m matrix, and the other n."""
    rows, m = A.shape
    return view(A, 0, (m, m)), view(A, m * m, (rows - m, m))


@kernel(simd=True, inline=False)
def _ldexp(x: Real, k: Real) -> Real:
    """Return ``x * 2**k``, where the power alone may be out of range."""
    limit = 2.0 * by_precision(k, _MAX_EXPONENT)
    k = minimum(maximum(k, -limit), limit)
    half = rint(0.5 * k)
    return x * pow2(half) * pow2(k - half)


@kernel(simd=True, inline=False)
def _unscale_rows(A: Array, units: Array, out: Array) -> None:
    for i in range(len(A)):
        factor = _ldexp(zero(A) + 1.0, -units[i])
        for j in range(A.shape[1]):
            out[i, j] = factor * A[i, j]


@kernel(simd=True, inline=False)
def _headroom(units: Array) -> Real:
    """Return the power of two by which Y and F are held, so that tiny entries do not underflow."""
    largest = zero(units)
    for i in range(len(units)):
        largest = maximum(largest, abs(units[i]))
    return rint((by_precision(units, _MAX_EXPONENT) - largest) / 3.0)


@kernel(simd=True, inline=False)
def _times_transpose(A: Array, B: Array, spare: Array) -> None:
    """Replace A by ``A B'``, for a square B."""
    for i in range(len(A)):
        for j in range(len(B)):
            spare[j] = dot(A[i], B[j])
        for j in range(len(B)):
            A[i, j] = spare[j]


@kernel(simd=True)
def _orthonormalize(Q: Array, Tt: Array) -> None:
    """Factor the matrix in `Q` as ``Q T``, by modified Gram-Schmidt."""
    for k in range(len(Tt)):
        for j in range(k):
            Tt[k, j] = stacked.dot(Q, j, k)
            stacked.subtract(Q, Tt[k, j], j, k)
        Tt[k, k] = sqrt(stacked.dot(Q, k, k))
        for i in range(len(Q)):
            Q[i, k] /= Tt[k, k]


@kernel(simd=True)
def logdet(x: Array, loc: Array, left: Side, right: Side, far: Mask, work: Array) -> Real:
    """Return ``log det(I + W'W)`` where `far` holds. The sides may be bare Cholesky factors."""
    n, m = x.shape
    half = _blocks(_carve(work, n, m).Y)[1]
    for i in range(n):
        for j in range(m):
            half[i, j] = 0.5 * x[i, j] - 0.5 * loc[i, j]  # the whole difference can overflow
    return _logdet(left, right, far, n, m, work)


@kernel(simd=True, inline=False)
def _logdet(left: Side, right: Side, far: Mask, n: int, m: int, work: Array) -> Real:
    """Return `logdet`, given half of R in Y's last rows, so that x's layout does not matter."""
    w = _carve(work, n, m)
    for j in range(m):
        for k in range(m):
            w.Y[j, k] = w.L_O[j, k] = like(work, j == k)
    right.whiten_along(w.L_O, 0)
    cholesky.invert(w.L_O, w.L_O)
    for j in range(m):
        largest = zero(work)
        for k in range(j + 1):
            largest = maximum(largest, abs(w.L_O[j, k]))
        w.units[j] = split_exponent(largest)[1]
    for i in range(n):
        w.units[m + i] = split_exponent(abs(left.weight(i)))[1]

    exponents = w.Q
    for i in range(n + m):
        for j in range(m):
            shift = w.units[i] - w.units[j] + like(work, i >= m)  # the 1 undoes the halving
            w.Y[i, j], exponents[i, j] = maxvol.split(w.Y[i, j], shift)
    total = maxvol.reduce(w.Y, exponents, w.basic, far, w.spare, w.Tt[0])
    headroom = _headroom(w.units)
    for i in range(n + m):
        for j in range(m):
            w.Y[i, j] = _ldexp(w.Y[i, j], exponents[i, j] + headroom)

    _unscale_rows(w.Y, w.units, w.Q)
    top, bottom = _blocks(w.Q)
    _times_transpose(top.T, w.L_O.T, w.spare)
    left.whiten_along(bottom, 0)
    _orthonormalize(w.Q, w.Tt)
    for j in range(m):
        total += log(_ldexp(w.Tt[j, j], w.units[j] - headroom) / abs(w.L_O[j, j]))
    return 2.0 * total


@kernel(simd=True, inline=False)
def projections(far: Mask, P: Array, N: Array, work: Array) -> None:
    """After `logdet`, write P with ``P P' = W (I + W'W)^-1 W'``, and ``N = I - (I + W'W)^-1``.

    Q spans ``[I; W]``, so P is its bottom block, and N the top left block of ``I - Q Q'``. That
    projector is its own square, and the square does not cancel where N is small.
    """
    n, m = P.shape
    w = _carve(work, n, m)
    for j in range(m):
        for i in range(n):
            P[i, j] = select(far, w.Q[m + i, j], P[i, j])
        for k in range(m):
            N[j, k] = select(far, 0.0, N[j, k])
    for i in range(n + m):
        for j in range(m):
            w.spare[j] = select(far, like(work, i == j) - dot(w.Q[i], w.Q[j]), 0.0)
        for j in range(m):
            for k in range(m):
                N[j, k] = fma(w.spare[j], w.spare[k], N[j, k])


@kernel(simd=True, inline=False)
def _residual(Y: Array, F: Array, diagonal: Real, inverse: Real, out: Array) -> None:
    """Write ``diagonal I - inverse F'Y``."""
    for j in range(len(out)):
        for k in range(len(out)):
            product = inverse * dot(F[:, j], Y[:, k])
            out[j, k] = diagonal - product if j == k else -product


@kernel(simd=True, inline=False)
def gradient(left: Side, right: Side, far: Mask, factor: Real, out: Array, work: Array) -> None:
    """After `logdet` and any `projections`, write `factor` times half its gradient in x.

    With ``F = diag(O, S^-1) Y (T'T)^-1``, that is F's bottom block times the transpose of Y's top
    one. F must satisfy ``F'Y = I``. One step of iterative refinement removes the error of
    unwhitening. The basic rows, where an outlier makes entries tiny, are then solved for.
    """
    n, m = out.shape
    w = _carve(work, n, m)
    headroom = _headroom(w.units)
    lifted, inverse = pow2(headroom), pow2(-headroom)
    F, (top, bottom), residual = w.Q, _blocks(w.Q), w.Tt
    for j in range(m):
        for k in range(j + 1):
            w.Tt[j, k] *= inverse * inverse
    cholesky.invert(w.Tt, w.Tt)
    _times_transpose(F, w.Tt.T, w.spare)
    right.colorize_along(top, 0)
    left.unwhiten_along(bottom, 0)
    _unscale_rows(F, w.units, F)

    _residual(w.Y, F, zero(work) + 2.0, inverse * inverse, residual)
    _times_transpose(F, residual, w.spare)
    for k in range(m):
        for i in range(n + m):
            for j in range(m if any_lane(w.basic[k] == i) else 0):
                F[i, j] = select(w.basic[k] == i, 0.0, F[i, j])
    _residual(w.Y, F, lifted, inverse, residual)
    for k in range(m):
        for i in range(m, n + m):
            for j in range(m if any_lane(w.basic[k] == i) else 0):
                F[i, j] = select(w.basic[k] == i, residual[j, k], F[i, j])

    _times_transpose(bottom, _blocks(w.Y)[0], w.spare)
    mantissa, exponent = split_exponent(factor)
    for i in range(n):
        for j in range(m):
            shift = w.units[m + i] - w.units[j] + (exponent - 2.0 * headroom)
            out[i, j] = select(far, _ldexp(mantissa * bottom[i, j], shift), out[i, j])
