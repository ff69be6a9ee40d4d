"""Work with a factored covariance S, packed into one flat array.

The array holds a header, a vector of tolerances, and three matrices: the whitener W, the
root F and the matrix that the user gave. ``F F.T = S`` and ``W F = I``. At full rank F is the
Cholesky factor. At rank r < d, the first r rows of W and columns of F have those roles; W's
other rows measure how far a point is off the support, and F's other columns are an
orthonormal basis of the null space. A diagonal S stores each matrix as one row.
"""

from typing import NamedTuple

import numpy as np

from nbdist._jit import (
    Array,
    Mask,
    Real,
    any_lane,
    by_precision,
    fma,
    kernel,
    select,
    sqrt,
    view,
    zero,
)
from nbdist.kernels import random
from nbdist.kernels.elementary import EPSILON, INF, LOG_2PI, NAN, isnan
from nbdist.kernels.random import Stream

DIMENSION, RANK, LOGDET, LAYOUT, SUPPORT, HEADER = range(6)
TRIANGULAR, DIAGONAL, GENERAL = range(3)  # layouts
FULL, SUBSPACE, PROJECTED = range(3)  # supports; Spark's projects points on the subspace


class Factor(NamedTuple):
    """Views of a packed covariance.

    `step` is the distance between rows: d, or 0 if diagonal. A diagonal matrix keeps a zero
    variance in its place, with a weight of 0, so its `rank` here is always d.
    """

    d: int
    rank: int
    layout: int
    restricted: bool
    step: int
    slack: Array
    whitener: Array
    root: Array


@kernel(simd=True)
def _factor(cov: Array, d: int, rank: int, layout: int, restricted: bool) -> Factor:
    rank, step, size = (d, 0, d) if layout == DIAGONAL else (rank, d, d * d)
    whitener, root = view(cov, HEADER + d, (size,)), view(cov, HEADER + d + size, (size,))
    return Factor(d, rank, layout, restricted, step, view(cov, HEADER, (d,)), whitener, root)


@kernel(simd=True)
def unpack(cov: Array) -> Factor:
    """Read a packed covariance."""
    d, rank, layout = int(cov[DIMENSION]), int(cov[RANK]), int(cov[LAYOUT])
    return _factor(cov, d, rank, layout, cov[SUPPORT] == SUBSPACE)


@kernel(simd=True)
def dimension(cov: Array) -> Real:
    """Return the number of dimensions that a density's constant counts."""
    return cov[DIMENSION] if cov[SUPPORT] == PROJECTED else cov[RANK]


@kernel(simd=True)
def has_full_rank(cov: Array) -> bool:
    """Tell whether the matrix has an inverse."""
    return cov[SUPPORT] == FULL


@kernel(simd=True)
def logdet(cov: Array) -> Real:
    """Return the logarithm of the product of the nonzero eigenvalues."""
    return cov[LOGDET]


@kernel(simd=True)
def log_gaussian_integral(cov: Array) -> Real:
    """Return the logarithm of the integral of ``exp(-distance / 2)``."""
    return 0.5 * fma(dimension(cov), LOG_2PI, logdet(cov))


@kernel(simd=True)
def at(f: Factor, i: int, j: int) -> int:
    """Return where entry (i, j) lies in `f.whitener`, `f.root` or a `tangent`."""
    return np.uint64(i * f.step + j)  # type: ignore[return-value]


@kernel(simd=True)
def columns(f: Factor, i: int) -> tuple[int, int]:
    """Return the range of row `i`'s nonzero entries, in the whitener or the root."""
    return (i if f.layout == DIAGONAL else 0), (i + 1 if f.layout <= DIAGONAL else f.d)


@kernel(simd=True)
def rows(f: Factor, j: int) -> tuple[int, int]:
    """Return the range of column `j`'s nonzero entries, in the whitener or the root."""
    return (j if f.layout <= DIAGONAL else 0), (j + 1 if f.layout == DIAGONAL else f.d)


@kernel(simd=True, unroll=True)
def whitened(f: Factor, i: int, x: Array, loc: Array) -> Real:
    """Return coordinate `i` of ``W (x - loc)``."""
    z = zero(x, loc, f.whitener)
    first, last = columns(f, i)
    for j in range(np.uint64(first), np.uint64(last)):
        z = fma(f.whitener[np.uint64(i * f.step) + j], x[j] - loc[j], z)
    return z


@kernel(simd=True, unroll=True)
def whitened_four(f: Factor, i: int, x: Array, loc: Array) -> tuple[Real, Real, Real, Real]:
    """Return coordinates `i` to ``i + 3`` of ``W (x - loc)``, for a layout other than diagonal.

    This is the inner loop of every vector family. Four sums stay in registers, so each
    load of `x` feeds four multiplications. In a general layout, rows past the end repeat the
    last one.
    """
    last = i + 3 if f.layout == TRIANGULAR else f.d - 1
    w0, w1 = view(f.whitener, i * f.d, (f.d,)), view(f.whitener, min(i + 1, last) * f.d, (f.d,))
    w2 = view(f.whitener, min(i + 2, last) * f.d, (f.d,))
    w3 = view(f.whitener, min(i + 3, last) * f.d, (f.d,))
    z0 = z1 = z2 = z3 = zero(x, loc, f.whitener)
    for j in range(np.uint64(i + 4 if f.layout == TRIANGULAR else f.d)):
        r = x[j] - loc[j]
        z0, z1, z2, z3 = fma(w0[j], r, z0), fma(w1[j], r, z1), fma(w2[j], r, z2), fma(w3[j], r, z3)
    return z0, z1, z2, z3


@kernel(simd=True)
def unblocked(f: Factor) -> int:
    """Return how many leading rows go through `whitened`; `whitened_four` takes the rest."""
    return f.rank if f.layout == DIAGONAL else f.rank & 3


@kernel(simd=True, unroll=True)
def _square_sum(f: Factor, x: Array, loc: Array) -> Real:
    q = zero(x, loc, f.whitener)
    for i in range(unblocked(f)):
        z = whitened(f, i, x, loc)
        q = fma(z, z, q)
    for i in range(unblocked(f), f.rank, 4):
        z0, z1, z2, z3 = whitened_four(f, i, x, loc)
        q += fma(z0, z0, z1 * z1) + fma(z2, z2, z3 * z3)
    return q


@kernel(simd=True, unroll=True)
def inner(v: Array, x: Array, loc: Array) -> Real:
    """Return ``v.(x - loc)``."""
    odd = len(v) & 1
    first = second = zero(v, x, loc)  # two sums hide each other's latency
    if odd:
        first += v[0] * (x[0] - loc[0])
    for i in range(odd, len(v), 2):
        j, k = np.uint64(i), np.uint64(i + 1)
        first, second = fma(v[j], x[j] - loc[j], first), fma(v[k], x[k] - loc[k], second)
    return first + second


@kernel(simd=True, unroll=True)
def shifted_sums(f: Factor, x: Array, loc: Array, step: Real, v: Array) -> tuple[Real, Real]:
    """Return ``y.y`` and ``v.y``, for ``y = W (x - loc) + step v``."""
    square = along = zero(x, loc, f.whitener, step, v)
    if f.layout == DIAGONAL:
        for j in range(np.uint64(f.d)):
            y = fma(step, v[j], f.whitener[j] * (x[j] - loc[j]))
            square, along = fma(y, y, square), fma(v[j], y, along)
        return square, along
    for i in range(unblocked(f)):
        y = fma(step, v[i], whitened(f, i, x, loc))
        square, along = fma(y, y, square), fma(v[i], y, along)
    for i in range(unblocked(f), f.rank, 4):
        z = whitened_four(f, i, x, loc)
        for k in range(4):
            entry = v[np.uint64(i + k)]
            y = fma(step, entry, z[k])
            square, along = fma(y, y, square), fma(entry, y, along)
    return square, along


@kernel(simd=True, inline=False)
def scaled_distance(f: Factor, x: Array, loc: Array, scale: Real) -> Real:
    """Return ``|scale W (x - loc)|**2``, for when the plain distance overflows."""
    q = zero(x, loc, f.whitener)
    for i in range(f.rank):
        z = scale * whitened(f, i, x, loc)
        q = fma(z, z, q)
    return q


@kernel(simd=True, inline=False)
def is_off_support(f: Factor, x: Array, loc: Array, length: Real) -> Mask:
    """Tell whether `x`, whose whitened length is `length`, lies off a singular matrix's support.

    It may miss by eight deviations of the variance that the rank's cutoff dropped, by more
    in proportion to its length, and by the rounding of `x` and `loc`.
    """
    off = length < 0.0
    rounding = 4.0 * by_precision(length, EPSILON)
    for j in range(f.d if f.layout == DIAGONAL else 0):
        if f.root[j] == 0.0:
            off |= abs(x[j] - loc[j]) > rounding * (abs(x[j]) + abs(loc[j]))
    for i in range(f.rank, f.d, 4):
        misses = whitened_four(f, i, x, loc)
        for k in range(min(4, f.d - i)):
            miss = abs(misses[k]) - f.slack[i + k] * (8.0 + length)
            if any_lane((miss > 0.0) & ~off):
                size = zero(miss)
                for j in range(f.d):
                    size = fma(abs(f.whitener[at(f, i + k, j)]), abs(x[j]) + abs(loc[j]), size)
                off |= miss > rounding * size
    return off


@kernel(simd=True, inline=False)
def has_nan(x: Array) -> Mask:
    """Tell whether a vector holds a NaN."""
    found = isnan(zero(x))
    for j in range(len(x)):
        found |= isnan(x[j])
    return found


@kernel(simd=True)
def settle_nan(value: Real, x: Array, limit: Real) -> Real:
    """Return `value`, with `limit` where it is NaN only because `x` is infinite or huge."""
    if any_lane(isnan(value)):
        return select(has_nan(x), NAN, select(isnan(value), limit, value))
    return value


@kernel(simd=True, inline=False)
def _any_distance(x: Array, loc: Array, cov: Array) -> Real:
    f = unpack(cov)
    q = _square_sum(f, x, loc)
    if f.restricted:
        q = select(is_off_support(f, x, loc, sqrt(q)), INF, q)
    return q


@kernel(simd=True)
def distance(x: Array, loc: Array, cov: Array) -> Real:
    """Return the squared Mahalanobis distance; infinite off the support."""
    if cov[LAYOUT] == TRIANGULAR:
        # With its layout a constant, the usual case is compiled without the others' tests.
        q = _square_sum(_factor(cov, len(x), len(x), TRIANGULAR, False), x, loc)
    else:
        q = _any_distance(x, loc, cov)
    return settle_nan(q, x, INF)


@kernel(simd=True)
def whiten(f: Factor, x: Array, loc: Array, out: Array) -> None:
    """Write ``W (x - loc)`` to the first `rank` items of `out`, which is not `x`."""
    for i in range(unblocked(f)):
        out[i] = whitened(f, i, x, loc)
    for i in range(unblocked(f), f.rank, 4):
        out[i], out[i + 1], out[i + 2], out[i + 3] = whitened_four(f, i, x, loc)


@kernel(simd=True)
def project(f: Factor, v: Array) -> None:
    """Project a vector on the support, in place."""
    for k in range(f.rank, f.d):
        along = zero(v)
        for i in range(f.d):
            along = fma(f.root[at(f, i, k)], v[i], along)
        for i in range(f.d):
            v[i] = fma(-along, f.root[at(f, i, k)], v[i])


@kernel(simd=True)
def unwhiten_gradient(f: Factor, g: Array, out: Array) -> None:
    """Turn a gradient in whitened coordinates into ``W.T g``, along the support.

    At full rank, `out` may be `g`.
    """
    nothing = g[0] - g[0]  # a NaN in g must outlast this, even where out is g
    for j in range(f.d if f.layout == GENERAL else 0):
        out[j] = nothing
    for i in range(f.rank):
        entry, (first, last) = g[i], columns(f, i)
        if f.layout != GENERAL:
            out[i] = 0.0
        for j in range(np.uint64(first), np.uint64(last)):
            out[j] = fma(f.whitener[np.uint64(i * f.step) + j], entry, out[j])
    project(f, out)


@kernel(simd=True)
def add_root_column(f: Factor, k: int, z: Real, out: Array) -> None:
    """Add `z` times column `k` of the root to `out`."""
    first, last = rows(f, k)
    for i in range(first, last):
        out[i] = fma(f.root[at(f, i, k)], z, out[i])


@kernel(simd=True)
def draw(stream: Stream, loc: Array, cov: Array, stretch: Real, out: Array) -> None:
    """Write ``loc + stretch F z`` for a normal z, whose variates take slots 0 to d - 1."""
    f = unpack(cov)
    for i in range(f.d):
        out[i] = 0.0
    for k in range(f.rank):
        add_root_column(f, k, random.normal(stream, k), out)
    for i in range(f.d):
        # A coordinate with no variance stays put under an infinite stretch too.
        out[i] = select(out[i] == 0.0, loc[i], fma(stretch, out[i], loc[i]))


@kernel(simd=True)
def add_tangent(f: Factor, g: Array, z: Array, tangent: Array) -> None:
    """Add one point's share to a matrix's `tangent`, for a density ``h(z) / det(F)``.

    A tangent is the gradient in E, for the root ``F (I + E)`` with E lower triangular. Here
    that is ``-g z.T - I``, with ``z = W (x - loc)`` and `g` the gradient of ``log h``.
    """
    for i in range(f.rank):
        entry, row = g[i], np.uint64(i * f.step)
        for j in range(np.uint64(columns(f, i)[0]), np.uint64(i)):
            tangent[row + j] -= entry * z[j]
        tangent[at(f, i, i)] -= fma(g[i], z[i], 1.0)


@kernel(simd=True)
def solve_residual(f: Factor, x: Array, loc: Array, factor: Real, out: Array) -> None:
    """Write ``factor S^-1 (x - loc)``, along the support, with no scratch."""
    for j in range(f.d):
        out[j] = 0.0
    for i in range(f.rank):
        z = factor * whitened(f, i, x, loc)
        first, last = columns(f, i)
        for j in range(first, last):
            out[j] = fma(f.whitener[at(f, i, j)], z, out[j])
    project(f, out)


@kernel(simd=True)
def add_score(f: Factor, g: Array, z: Array, d_loc: Array, tangent: Array) -> None:
    """Do `add_tangent`, and add the point's share to the gradient in `loc`. Overwrites `z`."""
    add_tangent(f, g, z, tangent)
    unwhiten_gradient(f, g, z)
    for j in range(f.d):
        d_loc[j] -= z[j]


@kernel(simd=True)
def add_elliptical_score(
    f: Factor, x: Array, loc: Array, root: Real, d_loc: Array, tangent: Array, work: Array
) -> None:
    """Do `add_score` for a whitened gradient of ``-root**2 z``, with 2 d items of `work`."""
    z, g = view(work, 0, (f.d,)), view(work, f.d, (f.d,))
    whiten(f, x, loc, z)
    for i in range(f.rank):
        g[i] = -root * (root * z[i])
    add_score(f, g, z, d_loc, tangent)


@kernel(simd=True, work=1)
def whiten_point(x: Array, cov: Array, out: Array, work: Array) -> None:
    """Write the pseudo-inverse of the root times `x`, then zeros past the rank."""
    f = unpack(cov)
    for i in range(f.d):
        work[i], out[i] = x[i], 0.0
    project(f, work)
    for i in range(f.rank):
        first, last = columns(f, i)
        for j in range(first, last):
            out[i] = fma(f.whitener[at(f, i, j)], work[j], out[i])


@kernel(simd=True)
def colorize_point(z: Array, cov: Array, out: Array) -> None:
    """Write the root times the first `rank` items of `z`. Unless singular, `out` may be `z`."""
    f = unpack(cov)
    for i in range(f.d - 1, -1, -1):
        total, (first, last) = zero(z, cov), columns(f, i)
        for k in range(first, min(last, f.rank)):
            total = fma(f.root[at(f, i, k)], z[k], total)
        out[i] = total


@kernel(simd=True)
def multiply_point(b: Array, cov: Array, out: Array) -> None:
    """Write the matrix times `b`."""
    f = unpack(cov)
    for i in range(f.d):
        out[i] = 0.0
    for k in range(f.rank):
        z = zero(b, cov)
        first, last = rows(f, k)
        for i in range(first, last):
            z = fma(f.root[at(f, i, k)], b[i], z)
        add_root_column(f, k, z, out)


@kernel(simd=True, work=1)
def solve_point(b: Array, cov: Array, out: Array, work: Array) -> None:
    """Write the pseudo-inverse of the matrix times `b`."""
    whiten_point(b, cov, out, work)
    for i in range(len(out)):
        work[i] = out[i]
    unwhiten_gradient(unpack(cov), work, out)
