"""A covariance ``F F.T + D``, for a d x k factor and a positive diagonal, at O(d k) a point.

With ``G = D^-1/2 F``, the QR factorisation of G stacked on I has the blocks Q and T, and
``R = T^-1``. For ``w = D^-1/2 (x - loc)`` and ``t = Q.T w``, the likeliest values of the factors
are ``u = T t``, and they leave ``e = w - Q t``. The distance is ``e.e + u.u``, in which nothing
cancels as it does in Woodbury's formula. The whitener is ``(I - Q (I + T)^-1 Q.T) D^-1/2``.

An adjoint holds the sums of ``u e.T`` and of ``e**2``, and then the number of points.
"""

import numpy as np

from nbdist._jit import (
    Array,
    Real,
    any_lane,
    by_precision,
    fma,
    kernel,
    like,
    sqrt,
    strong,
    view,
    zero,
)
from nbdist._jit.deferred import deferred, insist
from nbdist._jit.scratch import acquire, fresh, origin, release
from nbdist.kernels import random
from nbdist.kernels.covariance import packed
from nbdist.kernels.covariance.adjoint import PADDING, Adjoint
from nbdist.kernels.covariance.packed import (
    DIMENSION,
    FACTORS,
    HEADER,
    LOGDET,
    NOT_FINITE,
    NOT_POSITIVE,
    OK,
    Sizes,
)
from nbdist.kernels.covariance.protocol import Elliptical, limit_where_nan
from nbdist.kernels.linalg import blas, cholesky, moves
from nbdist.kernels.linalg.vectors import dot, length
from nbdist.kernels.random import Stream
from nbdist.kernels.special.elementary import INF, NAN, isnan, log

_ONE = (1.0, 1.0)
_WELL_POSED = 100.0  # the mean variance inflation of the factors


@kernel(simd=True)
def _gather(M: Array, x: Array, loc: Array, t: Array) -> None:
    """Write ``M.T (x - loc)``. Four sums stay in registers, and then two."""
    k, flat = len(t), view(M, 0, (M.size,))
    for first in range(0, k - 2, 4):
        t0 = t1 = t2 = t3 = zero(t)
        last = min(3, k - 1 - first)
        for j in range(np.uint64(len(x))):
            row, r = view(flat, int(np.int64(j)) * k + first, (last + 1,)), x[j] - loc[j]
            t0, t1 = fma(row[0], r, t0), fma(row[1], r, t1)
            t2, t3 = fma(row[2], r, t2), fma(row[np.uint64(last)], r, t3)
        t[first + last], t[first], t[first + 1], t[first + 2] = t3, t0, t1, t2
    if k & 3 == 1 or k & 3 == 2:
        a, b, t0, t1 = np.uint64(k & ~3), np.uint64(k - 1), zero(t), zero(t)
        for j in range(np.uint64(len(x))):
            r = x[j] - loc[j]
            t0, t1 = fma(M[j, a], r, t0), fma(M[j, b], r, t1)
        t[a], t[b] = t0, t1


@kernel(simd=True)
def _times(M: Array, i: int, t: Array) -> Real:
    """Return item `i` of ``M t``."""
    total = zero(t)
    for j in range(np.uint64(len(t))):
        total = fma(M[np.uint64(i), j], t[j], total)
    return total


class LowRank(Elliptical):
    """`weights` is ``D^-1/2``, `probes` is ``D^-1/2 Q``, and each row of `given` is ``[F, D]``.

    The whitener has the middle matrix `whitening`, and the root is ``D^1/2 + F coloring Q.T``.
    """

    k: int
    weights: Array
    probes: Array
    Q: Array
    T: Array
    whitening: Array
    coloring: Array
    given: Array

    @kernel(simd=True, inline=False)
    def _distance(self, x: Array, loc: Array, shrink: Real) -> Real:
        t, w, Q = acquire(self.k, zero(x, loc, self.Q)), self.weights, self.Q
        _gather(self.probes, x, loc, t)
        q = zero(t)
        for i in range(self.k):
            u = shrink * _times(self.T, i, t)
            q = fma(u, u, q)
        for i in range(self.d & 3):
            e0 = shrink * (w[i] * (x[i] - loc[i]) - _times(Q, i, t))
            q = fma(e0, e0, q)
        for i in range(self.d & 3, self.d, 4):
            a, b, c, e = np.uint64(i), np.uint64(i + 1), np.uint64(i + 2), np.uint64(i + 3)
            e0, e1 = w[a] * (x[a] - loc[a]) - zero(t), w[b] * (x[b] - loc[b]) - zero(t)
            e2, e3 = w[c] * (x[c] - loc[c]) - zero(t), w[e] * (x[e] - loc[e]) - zero(t)
            for j in range(np.uint64(self.k)):
                known = t[j]
                e0, e1 = fma(Q[a, j], -known, e0), fma(Q[b, j], -known, e1)
                e2, e3 = fma(Q[c, j], -known, e2), fma(Q[e, j], -known, e3)
            if any_lane(shrink != 1.0):
                e0, e1, e2, e3 = shrink * e0, shrink * e1, shrink * e2, shrink * e3
            q += fma(e0, e0, e1 * e1) + fma(e2, e2, e3 * e3)
        release(t)
        return q

    @kernel(simd=True)
    def distance(self, x: Array, loc: Array, rounding: Real) -> Real:
        return limit_where_nan(self._distance(x, loc, by_precision(x, _ONE)), x, INF)

    @kernel(simd=True)
    def shrunk_distance(self, x: Array, loc: Array, shrink: Real, rounding: Real) -> Real:
        return self._distance(x, loc, shrink)

    @kernel
    def is_constant(self, i: int) -> bool:
        return False

    @kernel
    def root_width(self) -> int:
        return self.k + self.d

    @kernel
    def write_root_row(self, i: int, out: Array) -> None:
        for j in range(self.k):
            out[j] = self.given[i, j]
        out[self.k + i] = sqrt(np.float64(self.given[i, self.k]))

    @kernel(simd=True, inline=False)
    def split(self, x: Array, loc: Array, u: Array, e: Array) -> None:
        """Write u and e. A second projection gives e its digits where D is small."""
        t = acquire(self.k, zero(e))
        _gather(self.probes, x, loc, t)
        for i in range(self.k):
            u[i] = _times(self.T, i, t)
        for i in range(self.d):
            e[i] = self.weights[i] * (x[i] - loc[i]) - _times(self.Q, i, t)
        _gather(self.Q, e, origin(e), t)
        for i in range(self.k):
            t[i] -= _times(self.T.T, i, u)
        for i in range(self.k):
            u[i] += _times(self.T, i, t)
        for i in range(self.d):
            e[i] -= _times(self.Q, i, t)
        release(t)

    @kernel(simd=True, inline=False)
    def solve(self, x: Array, loc: Array, factor: Real, out: Array) -> None:
        u = acquire(self.k, zero(out))
        self.split(x, loc, u, out)
        for i in range(self.d):
            out[i] = factor * out[i] * self.weights[i]
        release(u)

    @kernel(simd=True, inline=False)
    def draw_centred(self, stream: Stream, out: Array) -> None:
        u, other = acquire(self.k, zero(out)), random.branch(stream, 0, random.ATTEMPTS)
        for j in range(self.k):
            u[j] = random.normal(other, j)
        for i in range(self.d):
            out[i] = random.normal(stream, i) / self.weights[i] + _times(self.given, i, u)
        release(u)

    @kernel(simd=True)
    def begin_score(self, x: Array, loc: Array, rounding: Real, work: Array) -> Real:
        return self.distance(x, loc, rounding)

    @kernel(simd=True, inline=False)
    def finish_score(
        self, x: Array, loc: Array, root: Real, d_loc: Array, adjoint: Adjoint, work: Array
    ) -> None:
        u, e = acquire(self.k, zero(work)), view(work, 0, (self.d,))
        self.split(x, loc, u, e)
        for i in range(self.d):
            e[i] *= root
            d_loc[i] += root * e[i] * self.weights[i]
            adjoint.add(self.k * self.d + i, e[i] * e[i])
        adjoint.add_products(root, u[:, None], e[:, None], False)
        adjoint.add((self.k + 1) * self.d, zero(e) + 1.0)
        release(u)

    @kernel(simd=True)
    def observe(self, x: Array, loc: Array, rounding: Real, out: Array) -> Real:
        """Write u and then e, and return their length."""
        self.split(x, loc, out[: self.k], out[self.k :])
        return length(out)

    # What `Covariance`'s own methods need

    @kernel(simd=True)
    def project(self, v: Array) -> None:
        """Do nothing, as the rank is full."""

    @kernel(simd=True, inline=False)
    def _through(self, M: Array, middle: Array, v: Array, out: Array) -> None:
        """Write ``middle M.T v`` to k items."""
        t = acquire(self.k, zero(out))
        _gather(M, v, origin(v), t)
        for i in range(self.k):
            out[i] = _times(middle, i, t)
        release(t)

    @kernel(simd=True, inline=False)
    def whiten_vector(self, v: Array, out: Array) -> None:
        """Write ``W v``."""
        u = acquire(self.k, zero(out))
        self._through(self.probes, self.whitening, v, u)
        for i in range(self.d):
            out[i] = self.weights[i] * v[i] - _times(self.Q, i, u)
        release(u)

    @kernel(simd=True, inline=False)
    def colorize(self, z: Array, out: Array) -> None:
        """Write the root times `z`, which `out` may be."""
        u = acquire(self.k, zero(out))
        self._through(self.Q, self.coloring, z, u)
        for i in range(self.d):
            out[i] = z[i] / self.weights[i] + _times(self.given, i, u)
        release(u)

    @kernel(simd=True, inline=False)
    def multiply(self, b: Array, out: Array) -> None:
        """Write the matrix times `b`."""
        u = acquire(self.k, zero(out))
        for j in range(self.k):
            u[j] = dot(self.given[:, j], b)
        for i in range(self.d):
            out[i] = fma(self.given[i, self.k], b[i], _times(self.given, i, u))
        release(u)


@kernel
def sizes(d: int, k: int) -> Sizes:
    """Return the sizes for d coordinates."""
    return Sizes(HEADER + 1 + 2 * d + 3 * k * (d + k), k + 1, d * (k + 1) + PADDING, d + k, k)


@kernel
def factors(cov: Array) -> int:
    """Return k."""
    return int(cov[FACTORS])


@kernel(simd=True)
def unpack(cov: Array) -> LowRank:
    """Read a packed low-rank covariance."""
    d, k = int(cov[DIMENSION]), int(cov[FACTORS])
    tall, square = HEADER + 1 + d, HEADER + 1 + d + 2 * d * k
    return LowRank(
        cov,
        d,
        k,
        view(cov, HEADER + 1, (d,)),
        view(cov, tall, (d, k)),
        view(cov, tall + d * k, (d, k)),
        view(cov, square, (k, k)),
        view(cov, square + k * k, (k, k)),
        view(cov, square + 2 * k * k, (k, k)),
        view(cov, square + 3 * k * k, (d, k + 1)),
    )


@kernel(allocates=True)
def _by_cholesky(G: Array, L: Array, Q: Array) -> Real:
    """Write Q and ``L = T.T`` from ``I + G.T G``, and return its log-determinant.

    That is quick, but squares the condition number. The result is NaN where this would show.
    """
    k, C = len(L), np.empty(L.shape)
    blas.gram(G.T, C)
    for j in range(k):
        C[j, j] += 1.0
    if not (cholesky.is_finite(C) and blas.factorize(C, L)):
        return strong(NAN)
    logdet, inflation = cholesky.logdet(L), strong(0.0)
    blas.invert(L)
    for j in range(k):
        inflation = fma(C[j, j], dot(L[j:, j], L[j:, j]), inflation)
    if not inflation < _WELL_POSED * k:
        return strong(NAN)
    blas.product(1.0, G, L.T, 0.0, Q)
    return logdet


@deferred
def _by_reflections(G: Array, order: Array, L: Array, Q: Array) -> Real:
    """Do as `_by_cholesky` for any G, with its columns taken in an `order` that this chooses."""
    d, k = G.shape
    rows, basis = np.zeros((k, d + k)), fresh((k, d + k))
    moves.copy(G.T, rows[:, :d])
    if not cholesky.is_finite(rows):
        return INF
    for j in range(k):
        rows[j, d + j] = 1.0
    blas.orthonormalize(rows, order, L, basis)
    moves.copy(basis[:, :d].T, Q)
    logdet = cholesky.logdet(L)
    blas.invert(L)
    return logdet


@deferred
def pack(given: Array, coarse: Real, out: Array) -> Real:
    """Pack the matrix whose factor is all but the last column of `given`, and that its diagonal."""
    d, k = len(given), given.shape[1] - 1
    packed.start(d, False, out)
    out[FACTORS] = k
    f, L, order, logdet = unpack(out), np.empty((k, k)), np.arange(k), strong(0.0)
    moves.copy(given, f.given)
    G = f.probes
    for i in range(d):
        f.weights[i] = weight = 1.0 / sqrt(f.given[i, k])
        logdet += log(f.given[i, k])
        for j in range(np.uint64(k)):
            G[i, j] = f.given[i, j] * weight
    if not cholesky.is_finite(f.given):
        return NOT_FINITE
    if not abs(logdet) < INF:
        return NOT_POSITIVE
    more = _by_cholesky(G, L, f.Q)
    out[LOGDET] = logdet + (insist(_by_reflections(G, order, L, f.Q)) if isnan(more) else more)
    if not out[LOGDET] < INF:
        return NOT_POSITIVE
    for i in range(d):
        weight = f.weights[i]
        for j in range(np.uint64(k)):
            f.probes[i, j] = f.Q[i, j] * weight
    for j in range(k):
        moves.copy(L.T[j : j + 1], f.T[order[j] : order[j] + 1])
        L[j, j] += 1.0
    blas.invert(L)
    moves.copy(L.T, f.whitening)
    for j in range(k):
        moves.copy(L[j : j + 1], f.coloring[order[j] : order[j] + 1])
    return OK


@kernel(allocates=True)
def _split_units(Q: Array, T: Array, chosen: Array, U: Array, kept: Array) -> None:
    """Do as `LowRank.split` for some unit vectors w: mend their rows of U, and their distances."""
    t, u, e = moves.picked(Q, chosen), moves.picked(U, chosen), fresh((len(chosen), len(Q)))
    blas.product(-1.0, t, Q.T, 0.0, e)
    for n, i in enumerate(chosen):
        e[n, i] += 1.0
    blas.product(1.0, e, Q, 0.0, t)
    blas.product(-1.0, u, T, 1.0, t)
    blas.product(1.0, t, T.T, 1.0, u)
    blas.product(-1.0, t, Q.T, 1.0, e)
    for n, i in enumerate(chosen):
        moves.copy(u[n : n + 1], U[i : i + 1])
        kept[i] = dot(u[n], u[n]) + dot(e[n], e[n])


@deferred
def write_gradient(cov: Array, adjoint: Array, out: Array) -> Real:
    """Turn an adjoint into the gradient in `given`."""
    f = unpack(cov)
    d, k, count = f.d, f.k, adjoint[(f.k + 1) * f.d]
    Q, T, U = moves.copied(f.Q), moves.copied(f.T), fresh((d, k))
    blas.product(1.0, Q, T.T, 0.0, U)
    kept, cancelled, found = np.empty(d), np.empty(d, np.intp), 0
    for i in range(d):
        kept[i] = 1.0 - dot(Q[i], Q[i])  # D times the precision, on the diagonal
        cancelled[found], found = i, found + (kept[i] < 0.25)  # at most 4 k / 3 are
    if found:
        _split_units(Q, T, cancelled[:found], U, kept)
    for i in range(d):
        weight = like(out, f.weights[i])
        for j in range(k):
            out[i, j] = weight * fma(-count, U[i, j], adjoint[j * d + i])
        out[i, k] = 0.5 * weight * fma(-count, kept[i], adjoint[k * d + i]) * weight
    return strong(OK)
