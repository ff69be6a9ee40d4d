"""The verbs of a factored covariance S, which are all that a family's kernels know of it.

S is ``F F.T``, and W is F's inverse. Each structure is a subclass, so its verbs are chosen when
compiling. The normal and the t need only those of `Elliptical`. `Factored` adds the verbs that
take F to be triangular.

The gradient in S goes back through an `Adjoint`. For a `Factored` it is the gradient in E, for the
root ``F (I + E)`` with E lower triangular. Kernels add to it, and `gradients` turns it into the
form that S was given in.
"""

from typing import Any, TypeAlias

import numpy as np

from nbdist._jit import (
    Array,
    Mask,
    Real,
    Result,
    Struct,
    any_lane,
    by_precision,
    fma,
    kernel,
    like,
    select,
    sqrt,
    view,
    zero,
)
from nbdist._jit.deferred import ran
from nbdist._jit.scratch import acquire, origin, release
from nbdist.kernels import random
from nbdist.kernels.covariance.adjoint import Adjoint
from nbdist.kernels.covariance.packed import (
    DIMENSION,
    FULL,
    LOGDET,
    PROJECTED,
    RANK,
    SUBSPACE,
    SUPPORT,
)
from nbdist.kernels.linalg import any_size, cholesky, large, substitution
from nbdist.kernels.linalg.sizes import is_large, is_solved, suits_blas
from nbdist.kernels.linalg.vectors import length
from nbdist.kernels.random import Stream
from nbdist.kernels.special.elementary import (
    EPSILON,
    INF,
    LARGEST,
    LOG_2PI,
    NAN,
    isnan,
    maximum,
    minimum,
)

_WHITENER, _ROOT, _WHITENER_TRANSPOSED = range(3)
_LONGEST = (2.0**-16, 2.0**-32)  # a draw's whitened length, as a share of the largest float


@kernel(simd=True, inline=False)
def has_nan(x: Array) -> Mask:
    """Tell whether a vector holds a NaN."""
    found = isnan(zero(x))
    for j in range(len(x)):
        found |= isnan(x[j])
    return found


@kernel(simd=True)
def limit_where_nan(value: Real, x: Array, limit: Real) -> Real:
    """Return `value`, with `limit` where it is NaN only because `x` is infinite or huge."""
    if any_lane(isnan(value)):
        return select(has_nan(x), NAN, select(isnan(value), limit, value))
    return value


@kernel(simd=True)
def allowance(model: Real, rounding: Real) -> Real:
    """Return the share of its size by which rounding may have moved a number off a support."""
    return 4.0 * maximum(like(model, rounding), by_precision(model, EPSILON))


@kernel(simd=True, inline=False)
def solved_sums(
    L: Array, x: Array, loc: Array, shrink: Real, step: Real, v: Array
) -> tuple[Real, Real]:
    """Return ``y.y`` and ``v.y``, for ``y = shrink L^-1 (x - loc) + step v``."""
    z = acquire(len(L), zero(x, loc, L))
    substitution.forward(L, x, loc, z)
    square = along = zero(z, step, v)
    for i in range(np.uint64(len(L))):
        y = fma(step, v[i], shrink * z[i])
        square, along = fma(y, y, square), fma(v[i], y, along)
    release(z)
    return square, along


@kernel(simd=True, inline=False)
def _solved_entry(L: Array, j: int, g: Array, divisor: Real) -> Real:
    z = acquire(len(L), zero(L, g, divisor))
    for i in range(len(L)):
        z[i] = g[i] / divisor
    substitution.backward(L, z)
    entry = z[j]
    release(z)
    return entry


class Elliptical(Struct):
    """A covariance of any structure, with the verbs that need no particular root."""

    packed: Array
    d: int

    @kernel(simd=True)
    def size(self) -> Real:
        """Return the dimension, as a float."""
        return self.packed[DIMENSION]

    @kernel(simd=True)
    def counted(self) -> Real:
        """Return the number of dimensions that a density's constant counts."""
        return self.packed[DIMENSION if self.packed[SUPPORT] == PROJECTED else RANK]

    @kernel(simd=True)
    def has_full_rank(self) -> bool:
        """Tell whether the matrix has an inverse."""
        return self.packed[SUPPORT] == FULL

    @kernel(simd=True)
    def logdet(self) -> Real:
        """Return the logarithm of the product of the nonzero eigenvalues."""
        return self.packed[LOGDET]

    @kernel(simd=True)
    def log_gaussian_integral(self) -> Real:
        """Return the logarithm of the integral of ``exp(-distance / 2)``."""
        return 0.5 * fma(self.counted(), LOG_2PI, self.logdet())

    @kernel(simd=True)
    def unscaled(self) -> Any:
        """Return the stored matrix, of which this one is ``times()**2`` times."""
        return self

    @kernel(simd=True)
    def times(self) -> Real:
        """Return the factor on the stored matrix's deviations."""
        return like(self.packed, 1.0)

    def distance(self, x: Array, loc: Array, rounding: Real) -> Real:
        """Return the squared Mahalanobis distance; infinite off the support."""
        raise NotImplementedError

    def shrunk_distance(self, x: Array, loc: Array, shrink: Real, rounding: Real) -> Real:
        """Return ``shrink**2 distance``, for when the plain distance overflows."""
        raise NotImplementedError

    def is_constant(self, i: int) -> bool:
        """Tell whether a coordinate has no variance."""
        raise NotImplementedError

    def root_width(self) -> int:
        """Return the number of columns in the root that `write_root_row` gives."""
        raise NotImplementedError

    def write_root_row(self, i: int, out: Array) -> None:
        """Write a row of some root of S over zeros. For a `Factored` it is F."""
        raise NotImplementedError

    def solve(self, x: Array, loc: Array, factor: Real, out: Array) -> None:
        """Write ``factor S^-1 (x - loc)``, along the support."""
        raise NotImplementedError

    @kernel(simd=True)
    def pull(self, x: Array, loc: Array, factor: Real, out: Array) -> None:
        """Do as `solve`, but for any multiple of a null vector.

        In very mixed units, taking that out costs the other coordinates their digits.
        """
        self.solve(x, loc, factor, out)

    def draw_centred(self, stream: Stream, out: Array) -> None:
        """Write a normal draw about 0, whose variates take slots 0 to d - 1."""
        raise NotImplementedError

    @kernel(simd=True)
    def draw(self, stream: Stream, loc: Array, factor: Real, out: Array) -> None:
        """Write `loc` plus `factor` times what `draw_centred` gives.

        A factor that would take the draw, or its distance, out of range is cut short.
        """
        self.draw_centred(stream, out)
        huge = by_precision(out, LARGEST)
        factor = minimum(like(out, factor) + zero(out), huge * by_precision(out, _LONGEST))
        if any_lane(factor > 1.0):
            for i in range(self.d):
                room = (0.5 * huge - 0.5 * abs(loc[i])) / abs(out[i])
                factor = minimum(factor, maximum(room, 1.0))
        for i in range(self.d):
            out[i] = fma(factor, out[i], loc[i])

    def begin_score(self, x: Array, loc: Array, rounding: Real, work: Array) -> Real:
        """Return the `distance`, and leave in 2 d items of `work` what `finish_score` needs."""
        raise NotImplementedError

    def finish_score(
        self, x: Array, loc: Array, root: Real, d_loc: Array, adjoint: Adjoint, work: Array
    ) -> None:
        """Add one point's share to the gradients in `loc` and S.

        The density is ``h(distance) / det(F)``, and the slope of ``log h`` is ``-root**2 / 2``.
        """
        raise NotImplementedError

    @kernel(simd=True)
    def add_elliptical_score(
        self, x: Array, loc: Array, root: Real, d_loc: Array, adjoint: Adjoint, work: Array
    ) -> None:
        """Do `begin_score` and `finish_score`."""
        self.begin_score(x, loc, 0.0, work)
        self.finish_score(x, loc, root, d_loc, adjoint, work)


class Factored(Elliptical):
    """A covariance whose whitener and root are stored, flat, in a packed array.

    `steps` is how many whitened coordinates there are: the rank, but for a diagonal matrix d,
    as it keeps a zero variance in its place. Subclasses say where the entries lie.
    """

    steps: int
    whitener: Array
    root: Array

    # Where the entries lie

    def pitch(self) -> int:
        """Return the distance between rows: d, or 0 if only the diagonal is stored."""
        raise NotImplementedError

    def is_triangular(self) -> bool:
        """Tell whether the whitener and the root are lower triangular."""
        raise NotImplementedError

    @kernel(simd=True)
    def solves(self) -> bool:
        """Tell whether there is no whitener, so that kernels solve with the `lower` root."""
        return is_solved(self.pitch()) and self.is_triangular()

    @kernel(simd=True)
    def lower(self) -> Array:
        """Return the root as a matrix, which has one row if it is diagonal."""
        return Result(view(self.root, 0, (max(self.pitch(), 1), self.d)))

    @kernel(simd=True)
    def at(self, i: int, j: int) -> int:
        """Return where entry (i, j) lies in the whitener, the root or an adjoint."""
        return np.uint64(i * self.pitch() + j)  # type: ignore[return-value]

    def columns(self, i: int) -> tuple[int, int]:
        """Return the range of row `i`'s nonzero entries, in the whitener or the root."""
        raise NotImplementedError

    def rows(self, j: int) -> tuple[int, int]:
        """Return the range of column `j`'s nonzero entries, in the whitener or the root."""
        raise NotImplementedError

    @kernel(simd=True)
    def entry(self, i: int, j: int) -> Real:
        """Return entry (i, j) of the root, for j <= i."""
        return self.root[self.at(i, j)] if j >= self.columns(i)[0] else zero(self.root)

    @kernel(simd=True)
    def weight(self, j: int) -> Real:
        """Return about how long unit vector `j` is once whitened."""
        if self.solves():
            return 1.0 / self.entry(j, j)
        largest, (first, last) = zero(self.whitener), self.rows(j)
        for i in range(first, last):
            largest = maximum(largest, abs(self.whitener[self.at(i, j)]))
        return largest

    @kernel
    def is_constant(self, i: int) -> bool:
        first, last = self.columns(i)
        constant = True
        for j in range(first, min(last, self.steps)):
            constant &= self.root[self.at(i, j)] == 0.0
        return constant

    @kernel
    def root_width(self) -> int:
        return max(self.steps, 1)

    @kernel
    def write_root_row(self, i: int, out: Array) -> None:
        first, last = self.columns(i)
        for j in range(first, min(last, self.steps)):
            out[j] = self.root[self.at(i, j)]

    @kernel(simd=True)
    def untyped(self) -> "DenseOrDiagonal":
        """Return a matrix of full rank under one type, whatever its structure."""
        return DenseOrDiagonal(self.packed, self.d, self.d, self.whitener, self.root, self.pitch())

    # Whitening

    @kernel(simd=True, unroll=True)
    def whitened(self, i: int, x: Array, loc: Array) -> Real:
        """Return coordinate `i` of ``W (x - loc)``, unless it `solves`."""
        z, (first, last) = zero(x, loc, self.whitener), self.columns(i)
        for j in range(np.uint64(first), np.uint64(last)):
            z = fma(self.whitener[self.at(i, 0) + j], x[j] - loc[j], z)
        return z

    @kernel(simd=True)
    def whiten(self, x: Array, loc: Array, out: Array) -> None:
        """Write ``W (x - loc)`` to the first `steps` items of `out`, which is not `x`."""
        for i in range(self.steps):
            out[i] = self.whitened(i, x, loc)

    @kernel(simd=True)
    def whiten_vector(self, v: Array, out: Array) -> None:
        """Write ``W v``, and then zeros. `out` is not `v`."""
        if self.solves():
            substitution.forward(self.lower(), v, origin(v), out)
            return
        for i in range(self.d):
            total, (first, last) = zero(out), self.columns(i)
            for j in range(first, last if i < self.steps else first):
                total = fma(self.whitener[self.at(i, j)], v[j], total)
            out[i] = total

    def shifted_sums(self, x: Array, loc: Array, step: Real, v: Array) -> tuple[Real, Real]:
        """Return ``y.y`` and ``v.y``, for ``y = W (x - loc) + step v``."""
        raise NotImplementedError

    def is_off_support(self, x: Array, loc: Array, length: Real, rounding: Real) -> Mask:
        """Tell whether `x`, whose whitened length is `length`, lies off a singular support."""
        raise NotImplementedError

    @kernel(simd=True)
    def on_support(self, q: Real, x: Array, loc: Array, length: Real, rounding: Real) -> Real:
        """Return `q`, or infinity for a point that `is_off_support`."""
        if self.packed[SUPPORT] == SUBSPACE:
            return select(self.is_off_support(x, loc, length, rounding), INF, q)
        return q

    @kernel(simd=True)
    def shrunk_distance(self, x: Array, loc: Array, shrink: Real, rounding: Real) -> Real:
        if self.solves():
            return solved_sums(self.lower(), x, loc, shrink, 0.0, origin(x))[0]
        q = zero(x, loc, self.whitener)
        for i in range(self.steps):
            z = shrink * self.whitened(i, x, loc)
            q = fma(z, z, q)
        return self.on_support(q, x, loc, sqrt(q) / shrink, rounding)

    @kernel(simd=True)
    def project(self, v: Array) -> None:
        """Project a vector on the support, in place."""
        for k in range(self.steps, self.d):
            along = zero(v)
            for i in range(self.d):
                along = fma(self.root[self.at(i, k)], v[i], along)
            for i in range(self.d):
                v[i] = fma(-along, self.root[self.at(i, k)], v[i])

    @kernel(simd=True)
    def solve(self, x: Array, loc: Array, factor: Real, out: Array) -> None:
        self.pull(x, loc, factor, out)
        self.project(out)

    @kernel(simd=True)
    def pull(self, x: Array, loc: Array, factor: Real, out: Array) -> None:
        if self.solves():
            substitution.forward(self.lower(), x, loc, out)
            for j in range(self.d):
                out[j] *= factor
            substitution.backward(self.lower(), out)
            return
        for j in range(self.d):
            out[j] = 0.0
        for i in range(self.steps):
            z, (first, last) = factor * self.whitened(i, x, loc), self.columns(i)
            for j in range(first, last):
                out[j] = fma(self.whitener[self.at(i, j)], z, out[j])

    # Colouring

    @kernel(simd=True)
    def colorize(self, z: Array, out: Array) -> None:
        """Write the root times the first `steps` items of `z`. At full rank, `out` may be `z`."""
        for i in range(self.d - 1, -1, -1):
            total, (first, last) = zero(z, self.root), self.columns(i)
            for k in range(np.uint64(first), np.uint64(min(last, self.steps))):
                total = fma(self.root[self.at(i, 0) + k], z[k], total)
            out[i] = total

    @kernel(simd=True)
    def add_root_column(self, k: int, z: Real, out: Array) -> None:
        """Add `z` times column `k` of the root to `out`."""
        first, last = self.rows(k)
        for i in range(first, last):
            out[i] = fma(self.root[self.at(i, k)], z, out[i])

    @kernel(simd=True)
    def multiply(self, b: Array, out: Array) -> None:
        """Write the matrix times `b`."""
        for i in range(self.d):
            out[i] = 0.0
        for k in range(self.steps):
            z, (first, last) = zero(b, self.root), self.rows(k)
            for i in range(first, last):
                z = fma(self.root[self.at(i, k)], b[i], z)
            self.add_root_column(k, z, out)

    @kernel(simd=True)
    def draw_centred(self, stream: Stream, out: Array) -> None:
        if is_large(self.pitch()):
            self._draw_by_rows(stream, out)
            return
        for i in range(self.d):
            out[i] = 0.0
        for k in range(self.steps):
            self.add_root_column(k, random.normal(stream, k), out)

    @kernel(simd=True, inline=False)
    def _draw_by_rows(self, stream: Stream, out: Array) -> None:
        z = acquire(self.steps, zero(out))
        for k in range(self.steps):
            z[k] = random.normal(stream, k)
        self.colorize(z, out)
        release(z)

    # Matrices, side by side

    @kernel(simd=True, inline=False)
    def _along(self, which: int, matrix: Array, axis: int) -> None:
        """Multiply each column of `matrix` by a triangular matrix; each row, if `axis` is 1.

        Four columns go at once, so that their sums overlap. Those past the end repeat the last.
        """
        V = matrix.T if axis else matrix
        upper, last = which == _WHITENER_TRANSPOSED, V.shape[1] - 1
        solves = self.solves() and which != _ROOT
        if suits_blas(min(self.pitch(), 4 * V.shape[1]), V) and ran(
            large.apply(self.lower(), which != _ROOT, upper, V)
        ):
            return
        entries = self.root if solves or which == _ROOT else self.whitener
        for j in range(0, V.shape[1], 4):
            j0, j1 = np.uint64(j), np.uint64(min(j + 1, last))
            j2, j3 = np.uint64(min(j + 2, last)), np.uint64(min(j + 3, last))
            for step in range(self.d):
                i = step if upper != solves else self.d - 1 - step
                start, stop = self.rows(i) if upper else self.columns(i)
                start, stop = start + (solves and upper), stop - (solves and not upper)
                z0 = z1 = z2 = z3 = zero(V)
                for index in range(start, stop):
                    c = entries[self.at(index, i) if upper else self.at(i, index)]
                    k = np.uint64(index)
                    z0, z1 = fma(c, V[k, j0], z0), fma(c, V[k, j1], z1)
                    z2, z3 = fma(c, V[k, j2], z2), fma(c, V[k, j3], z3)
                row = np.uint64(i)
                if solves:
                    c = 1.0 / entries[self.at(i, i)]
                    z0, z1 = (V[row, j0] - z0) * c, (V[row, j1] - z1) * c
                    z2, z3 = (V[row, j2] - z2) * c, (V[row, j3] - z3) * c
                V[row, j0], V[row, j1], V[row, j2], V[row, j3] = z0, z1, z2, z3

    @kernel(simd=True)
    def whiten_along(self, V: Array, axis: int) -> None:
        """Whiten the vectors that run along an axis of a matrix, in place."""
        self._along(_WHITENER, V, axis)

    @kernel(simd=True)
    def colorize_along(self, V: Array, axis: int) -> None:
        """Undo `whiten_along`."""
        self._along(_ROOT, V, axis)

    @kernel(simd=True)
    def unwhiten_along(self, G: Array, axis: int) -> None:
        """Carry a gradient back through `whiten_along`."""
        self._along(_WHITENER_TRANSPOSED, G, axis)

    # The gradient's way back

    @kernel(simd=True)
    def unwhiten(self, g: Array, out: Array) -> None:
        """Turn a gradient in whitened coordinates into ``W.T g``, along the support.

        At full rank, `out` may be `g`.
        """
        if self.solves():
            for j in range(self.d):
                out[j] = g[j]
            substitution.backward(self.lower(), out)
            return
        nothing = g[0] - g[0]  # a NaN in g must outlast this, even where out is g
        for j in range(0 if self.is_triangular() else self.d):
            out[j] = nothing
        for i in range(self.steps):
            entry, (first, last) = g[i], self.columns(i)
            if self.is_triangular():
                out[i] = 0.0
            for j in range(np.uint64(first), np.uint64(last)):
                out[j] = fma(self.whitener[self.at(i, 0) + j], entry, out[j])
        self.project(out)

    @kernel(simd=True)
    def unwhitened(self, j: int, g: Array, divisor: Real) -> Real:
        """Return coordinate `j` of ``W.T (g / divisor)``."""
        if self.solves():
            return _solved_entry(self.lower(), j, g, divisor)
        total, (first, last) = zero(self.whitener, g, divisor), self.rows(j)
        for i in range(first, last):
            total = fma(self.whitener[self.at(i, j)], g[i] / divisor, total)
        return total

    @kernel(simd=True)
    def add_to_adjoint(self, adjoint: Adjoint, i: int, j: int, value: Real) -> None:
        """Add to entry (i, j) of an adjoint, for j <= i among row `i`'s `columns`."""
        adjoint.add(self.at(i, j), value)

    @kernel(simd=True)
    def add_below(self, adjoint: Adjoint, factor: Real, a: Array, b: Array) -> None:
        """Add the part of ``factor a b.T`` below the diagonal to an adjoint."""
        if adjoint.is_pooled():
            adjoint.add_products(factor, a[: self.steps, None], b[:, None], True)
            return
        for i in range(self.steps):
            entry, row = factor * a[i], self.at(i, 0)
            for j in range(np.uint64(self.columns(i)[0]), np.uint64(i)):
                adjoint.sums[row + j] += entry * b[j]

    @kernel(simd=True)
    def add_score(self, g: Array, z: Array, d_loc: Array, adjoint: Adjoint) -> None:
        """Add one point's share to the gradients in `loc` and S, for a density ``h(z) / det(F)``.

        `g` is the gradient of ``log h`` at ``z = W (x - loc)``, so the adjoint's share is
        ``-g z.T - I``. It overwrites `z`.
        """
        self.add_below(adjoint, -1.0, g, z)
        for i in range(self.steps):
            self.add_to_adjoint(adjoint, i, i, -fma(g[i], z[i], 1.0))
        self.unwhiten(g, z)
        for j in range(self.d):
            d_loc[j] -= z[j]

    @kernel(simd=True)
    def begin_score(self, x: Array, loc: Array, rounding: Real, work: Array) -> Real:
        self.whiten(x, loc, work)
        q = zero(work)
        for i in range(np.uint64(self.steps)):
            q = fma(work[i], work[i], q)
        return limit_where_nan(self.on_support(q, x, loc, sqrt(q), rounding), x, INF)

    @kernel(simd=True)
    def finish_score(
        self, x: Array, loc: Array, root: Real, d_loc: Array, adjoint: Adjoint, work: Array
    ) -> None:
        z, g = view(work, 0, (self.d,)), view(work, self.d, (self.d,))
        for i in range(self.steps):
            g[i] = -root * (root * z[i])
        self.add_score(g, z, d_loc, adjoint)

    @kernel(simd=True)
    def observe(self, x: Array, loc: Array, rounding: Real, out: Array) -> Real:
        """Write a vector whose square is the distance. Return its length; NaN off the support."""
        self.whiten(x, loc, out)
        for i in range(self.steps, self.d):
            out[i] = 0.0
        size = length(out)
        return select(self.on_support(zero(size), x, loc, size, rounding) == 0.0, size, NAN)


class DenseOrDiagonal(Factored):
    """A matrix of full rank that is dense or diagonal, as its `row_pitch` says at run time."""

    row_pitch: int

    @kernel(simd=True)
    def pitch(self) -> int:
        return self.row_pitch

    @kernel(simd=True)
    def is_triangular(self) -> bool:
        return True

    @kernel(simd=True)
    def columns(self, i: int) -> tuple[int, int]:
        return (0 if self.row_pitch else i), i + 1

    @kernel(simd=True)
    def rows(self, j: int) -> tuple[int, int]:
        return j, (self.d if self.row_pitch else j + 1)


class BareFactor(Struct):
    """A covariance known only by its Cholesky factor, with the verbs that densities need."""

    L: Array

    @kernel(simd=True)
    def size(self) -> Real:
        return like(self.L, len(self.L))

    @kernel(simd=True)
    def logdet(self) -> Real:
        return cholesky.logdet(self.L)

    @kernel(simd=True)
    def columns(self, i: int) -> tuple[int, int]:
        return 0, i + 1

    @kernel(simd=True)
    def entry(self, i: int, j: int) -> Real:
        return self.L[i, j]

    @kernel(simd=True)
    def lower(self) -> Array:
        return Result(self.L)

    @kernel(simd=True)
    def weight(self, j: int) -> Real:
        return 1.0 / abs(self.L[j, j])

    @kernel(simd=True)
    def untyped(self) -> "BareFactor":
        return self

    @kernel(simd=True)
    def whiten_along(self, V: Array, axis: int) -> None:
        any_size.solve_columns(self.L, False, V.T if axis else V)


Side: TypeAlias = Any
"""A `Factored` or, where only a density is wanted, a `BareFactor`."""
