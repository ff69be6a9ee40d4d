"""Read vectors and whole matrices out of a covariance `f`."""

from typing import Any

import numpy as np

from nbdist._jit import Array, Real, kernel, view, zero
from nbdist._jit.deferred import deferred, insist
from nbdist._jit.scratch import fresh, origin
from nbdist.kernels.covariance import dense, packed
from nbdist.kernels.covariance.low_rank import LowRank
from nbdist.kernels.covariance.packed import FULL, OK, RANK, SUPPORT
from nbdist.kernels.covariance.protocol import Factored
from nbdist.kernels.linalg import blas, large, moves


@kernel(simd=True, work=1)
def whiten(f: Any, x: Array, out: Array, work: Array) -> None:
    """Write the pseudo-inverse of the root times `x`, then zeros past the rank."""
    for i in range(f.d):
        work[i] = x[i]
    f.project(work)
    f.whiten_vector(work, out)


@kernel(simd=True)
def colorize(f: Any, z: Array, out: Array) -> None:
    """Write the root times `z`. At full rank, `out` may be `z`."""
    f.colorize(z, out)


@kernel(simd=True)
def multiply(f: Any, b: Array, out: Array) -> None:
    """Write the matrix times `b`."""
    f.multiply(b, out)


@kernel(simd=True, work=1)
def solve(f: Any, b: Array, out: Array, work: Array) -> None:
    """Write the pseudo-inverse of the matrix times `b`."""
    v = work[: f.d]
    for i in range(f.d):
        v[i] = b[i]
    f.project(v)
    f.solve(v, origin(v), 1.0, out)


@kernel(simd=True)
def observe(f: Any, x: Array, loc: Array, rounding: Real, out: Array) -> Real:
    """Do the verb of that name."""
    return f.observe(x, loc, rounding, out)


@kernel
def root(f: Factored, out: Array) -> None:
    """Write the root F, with zeros past the rank."""
    for i in range(f.d):
        first, last = f.columns(i)
        for j in range(f.d):
            out[i, j] = f.root[f.at(i, j)] if first <= j < min(last, f.steps) else 0.0


@kernel(allocates=True)
def matrix(f: Factored, out: Array) -> None:
    """Write ``F F.T``."""
    root(f, out)
    if f.pitch():
        insist(large.gram(out, out))
    for i in range(0 if f.pitch() else f.d):
        out[i, i] *= out[i, i]


@kernel(allocates=True)
def lower_root(f: Factored, out: Array) -> None:
    """Write the Cholesky factor. A singular matrix's root is made triangular by rotations."""
    root(f, out)
    if not f.is_triangular():
        insist(large.triangularize(out, out))


@kernel(allocates=True)
def inverse_root(cov: Array) -> Array:
    """Return the pseudo-inverse of a packed dense covariance's root."""
    d, r = packed.dimension(cov), int(cov[RANK])
    whitener, F, _ = packed.matrices(cov, d, d)
    W = moves.copied(F if cov[SUPPORT] == FULL else whitener[:r])
    if cov[SUPPORT] == FULL:
        blas.invert(W)
    else:
        null, along = moves.copied(F[:, r:]), fresh((r, d - r))
        blas.product(1.0, W, null, 0.0, along)
        blas.product(-1.0, along, null.T, 1.0, W)
    return W


@deferred
def _dense_precision(cov: Array, out: Array) -> Real:
    return large.gram(inverse_root(cov).T, out)


@kernel(allocates=True)
def precision(f: Factored, out: Array) -> None:
    """Write the inverse, or the pseudo-inverse."""
    if f.pitch():
        insist(_dense_precision(f.packed, out))
    for i in range(0 if f.pitch() else f.d):
        for j in range(f.d):
            out[i, j] = f.whitener[i] * f.whitener[i] if i == j else zero(out)


@deferred
def add_whitener(cov: Array) -> Real:
    """Give a packed dense covariance its whitener, if it has none."""
    d = packed.dimension(cov)
    if dense.unpack(cov).solves():
        moves.copy(inverse_root(cov), packed.matrices(cov, d, d)[0])
    return OK


@deferred
def _write_products(cov: Array, out: Array) -> Real:
    d = packed.dimension(cov)
    insist(add_whitener(cov))
    return large.gram(moves.copied(packed.matrices(cov, d, d)[0][: int(cov[RANK])]).T, out)


@kernel
def appended(d: int) -> int:
    """Return how many numbers `append_precision` adds."""
    return d * (d + 1)


@kernel(allocates=True)
def append_precision(cov: Array, out: Array) -> None:
    """Copy a packed dense covariance to `out`, and then write ``W.T W`` and the variances."""
    d = packed.dimension(cov)
    for i in range(len(out)):
        out[i] = cov[i] if i < len(cov) else 0.0
    if packed.has_whitener(cov):
        insist(_write_products(view(out, 0, cov.shape), view(out, len(cov), (d, d))))
        for j in range(d):
            out[len(cov) + d * d + j] = dense.unpack(cov).variance(j)


@kernel(allocates=True)
def low_rank_root(f: LowRank, out: Array) -> None:
    """Write the root that `colorize` multiplies by."""
    turned = fresh((f.k, f.d))
    insist(large.multiply(f.coloring, f.Q.T, turned))
    insist(large.multiply(f.given[:, : f.k], turned, out))
    for i in range(f.d):
        out[i, i] += 1.0 / f.weights[i]


@kernel(allocates=True)
def low_rank_matrix(f: LowRank, out: Array) -> None:
    """Write ``F F.T + D``."""
    insist(large.gram(f.given[:, : f.k], out))
    for i in range(f.d):
        out[i, i] += f.given[i, f.k]


@kernel(allocates=True)
def low_rank_lower_root(f: LowRank, out: Array) -> None:
    """Write the Cholesky factor."""
    low_rank_root(f, out)
    insist(large.triangularize(out, out))


@kernel(allocates=True)
def low_rank_precision(f: LowRank, out: Array) -> None:
    """Write the inverse."""
    unit = np.zeros(f.d, out.dtype)
    for i in range(f.d):
        unit[i] = 1.0
        f.solve(unit, origin(unit), 1.0, out[i])
        unit[i] = 0.0
    moves.mirror(out)
