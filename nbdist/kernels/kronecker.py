"""Matrices whose covariance is a Kronecker product, of S over rows and O over columns.

The product is never formed: each factor acts on its own side, in place. Both have full rank,
so their roots and whiteners are lower triangular or diagonal. A `side` is a packed covariance
or, for a function that says so, a Cholesky factor.
"""

import numpy as np

from nbdist._jit import Array, Mask, Real, fma, kernel, like, zero
from nbdist.kernels import cholesky, covariance, random
from nbdist.kernels.covariance import at, columns, rows, unpack
from nbdist.kernels.elementary import LOG_2PI, isnan, maximum
from nbdist.kernels.random import Stream

_WHITENER, _ROOT, _WHITENER_TRANSPOSED = range(3)


@kernel(simd=True, inline=False)
def _multiply(side: Array, which: int, matrix: Array, axis: int) -> None:
    """Multiply each column of `matrix` by a triangular matrix; each row, if `axis` is 1.

    Four columns go at once, so that their sums overlap. Those past the end repeat the last.
    """
    V = matrix.T if axis else matrix
    f, upper, last = unpack(side), which == _WHITENER_TRANSPOSED, V.shape[1] - 1
    entries = f.root if which == _ROOT else f.whitener
    for j in range(0, V.shape[1], 4):
        j0, j1 = np.uint64(j), np.uint64(min(j + 1, last))
        j2, j3 = np.uint64(min(j + 2, last)), np.uint64(min(j + 3, last))
        for step in range(f.d):
            i = step if upper else f.d - 1 - step
            start, stop = rows(f, i) if upper else columns(f, i)
            z0 = z1 = z2 = z3 = zero(V)
            for index in range(start, stop):
                c, k = entries[at(f, index, i) if upper else at(f, i, index)], np.uint64(index)
                z0, z1 = fma(c, V[k, j0], z0), fma(c, V[k, j1], z1)
                z2, z3 = fma(c, V[k, j2], z2), fma(c, V[k, j3], z3)
            row = np.uint64(i)
            V[row, j0], V[row, j1], V[row, j2], V[row, j3] = z0, z1, z2, z3


@kernel(simd=True)
def whiten_along(side: Array, V: Array, axis: int) -> None:
    """Whiten the vectors that run along `axis`. `side` may be a Cholesky factor."""
    if side.ndim == 1:
        _multiply(side, _WHITENER, V, axis)
    else:
        for j in range(V.shape[1 - axis]):
            vector = V[j, :] if axis else V[:, j]
            cholesky.solve_lower(side, vector, vector)


@kernel(simd=True)
def unwhiten_along(side: Array, G: Array, axis: int) -> None:
    """Carry a gradient back through `whiten_along`."""
    _multiply(side, _WHITENER_TRANSPOSED, G, axis)


@kernel(simd=True)
def weight(side: Array, j: int) -> Real:
    """Return about how long unit vector `j` is once whitened. `side` may be a Cholesky factor."""
    if side.ndim == 2:
        return 1.0 / abs(side[j, j])
    f, largest = unpack(side), zero(side)
    first, last = rows(f, j)
    for i in range(first, last):
        largest = maximum(largest, abs(f.whitener[at(f, i, j)]))
    return largest


@kernel(simd=True)
def whiten(x: Array, loc: Array, left: Array, right: Array, W: Array) -> Real:
    """Write ``W = chol(S)^-1 (x - loc) chol(O)^-T``, and return the sum of its squares.

    The sides may be Cholesky factors.
    """
    n, p = np.uint64(W.shape[0]), np.uint64(W.shape[1])
    for i in range(n):
        for j in range(p):
            W[i, j] = x[i, j] - loc[i, j]
    whiten_along(left, W, 0)
    whiten_along(right, W, 1)
    total = zero(W)
    for i in range(n):
        q = zero(W)
        for j in range(p):
            q = fma(W[i, j], W[i, j], q)
        total += q
    return total


@kernel(simd=True)
def unwhiten_gradient(left: Array, right: Array, G: Array) -> None:
    """Turn a gradient in W into the gradient in x."""
    unwhiten_along(left, G, 0)
    unwhiten_along(right, G, 1)


@kernel(simd=True)
def colorize(left: Array, right: Array, Z: Array) -> None:
    """Turn Z into ``chol(S) Z chol(O).T``."""
    _multiply(left, _ROOT, Z, 0)
    _multiply(right, _ROOT, Z, 1)


@kernel(simd=True)
def draw_white(stream: Stream, out: Array) -> None:
    """Fill a matrix with normal variates, which take the slots below its size."""
    n, p = out.shape
    for i in range(n):
        for j in range(p):
            out[i, j] = random.normal(stream, i * p + j)


@kernel(simd=True)
def add_tangent(side: Array, factor: Real, V: Array, count: int, tangent: Array) -> None:
    """Add ``factor V V.T - count I`` to a tangent (see `covariance.add_tangent`)."""
    f = unpack(side)
    for i in range(f.d):
        for j in range(columns(f, i)[0], i + 1):
            total = zero(V)
            for k in range(V.shape[1]):
                total = fma(V[i, k], V[j, k], total)
            tangent[at(f, i, j)] += fma(factor, total, like(V, -count if i == j else 0))


@kernel(simd=True)
def size(side: Array) -> Real:
    """Return a side's dimension, as a float. `side` may be a Cholesky factor."""
    if side.ndim == 2:
        return like(side, len(side))
    return side[covariance.DIMENSION]


@kernel(simd=True)
def _logdet(side: Array) -> Real:
    if side.ndim == 2:
        return cholesky.logdet(side)
    return covariance.logdet(side)


@kernel(simd=True)
def log_gaussian_integral(left: Array, right: Array) -> Real:
    """Return the log of the integral of ``exp(-|W|**2 / 2)``. Sides may be Cholesky factors."""
    n, p = size(left), size(right)
    return 0.5 * fma(n * p, LOG_2PI, p * _logdet(left) + n * _logdet(right))


@kernel(simd=True, inline=False)
def has_nan(x: Array) -> Mask:
    """Tell whether a matrix holds a NaN."""
    found = isnan(zero(x))
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            found |= isnan(x[i, j])
    return found
