"""Matrices whose covariance is a Kronecker product, of S over rows and O over columns.

The product is never formed: each factor acts on its own side, in place. Both have full rank,
so their roots and whiteners are lower triangular or diagonal. For a density, a side may be a
`BareFactor`.
"""

import numpy as np

from nbdist._jit import Array, Mask, Real, fma, kernel, like, zero
from nbdist.kernels import random
from nbdist.kernels.covariance.adjoint import Adjoint
from nbdist.kernels.covariance.protocol import Side
from nbdist.kernels.random import Stream
from nbdist.kernels.special.elementary import LOG_2PI, isnan


@kernel(simd=True)
def whiten(x: Array, loc: Array, left: Side, right: Side, W: Array) -> Real:
    """Write ``W = chol(S)^-1 (x - loc) chol(O)^-T``, and return the sum of its squares."""
    n, p = np.uint64(W.shape[0]), np.uint64(W.shape[1])
    for i in range(n):
        for j in range(p):
            W[i, j] = x[i, j] - loc[i, j]
    left.whiten_along(W, 0)
    right.whiten_along(W, 1)
    total = zero(W)
    for i in range(n):
        q = zero(W)
        for j in range(p):
            q = fma(W[i, j], W[i, j], q)
        total += q
    return total


@kernel(simd=True)
def unwhiten_gradient(left: Side, right: Side, G: Array) -> None:
    """Turn a gradient in W into the gradient in x."""
    left.unwhiten_along(G, 0)
    right.unwhiten_along(G, 1)


@kernel(simd=True)
def colorize(left: Side, right: Side, Z: Array) -> None:
    """Turn Z into ``chol(S) Z chol(O).T``."""
    left.colorize_along(Z, 0)
    right.colorize_along(Z, 1)


@kernel(simd=True)
def draw_white(stream: Stream, out: Array) -> None:
    """Fill a matrix with normal variates, which take the slots below its size."""
    n, p = out.shape
    for i in range(n):
        for j in range(p):
            out[i, j] = random.normal(stream, i * p + j)


@kernel(simd=True)
def add_adjoint(side: Side, factor: Real, V: Array, count: int, adjoint: Adjoint) -> None:
    """Add ``factor V V.T - count I`` to an adjoint."""
    if adjoint.is_pooled():
        adjoint.add_products(factor, V, V, True)
    for i in range(side.d):
        for j in range(i if adjoint.is_pooled() else side.columns(i)[0], i + 1):
            total = zero(V)
            for k in range(V.shape[1]):
                total = fma(V[i, k], V[j, k], total)
            side.add_to_adjoint(adjoint, i, j, fma(factor, total, like(V, -count if i == j else 0)))


@kernel(simd=True)
def log_gaussian_integral(left: Side, right: Side) -> Real:
    """Return the log of the integral of ``exp(-|W|**2 / 2)``."""
    n, p = left.size(), right.size()
    return 0.5 * fma(n * p, LOG_2PI, p * left.logdet() + n * right.logdet())


@kernel(simd=True, inline=False)
def has_nan(x: Array) -> Mask:
    """Tell whether a matrix holds a NaN."""
    found = isnan(zero(x))
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            found |= isnan(x[i, j])
    return found
