"""The vectors and matrices that the methods and attributes of `nbdist.Covariance` return."""

import numpy as np

from nbdist._jit import Array, Real, kernel, strong
from nbdist._jit.deferred import must_run
from nbdist._jit.scratch import origin
from nbdist.kernels.covariance.protocol import Elliptical, Factored, generic
from nbdist.kernels.linalg import large, moves
from nbdist.kernels.linalg.vectors import dot


@kernel(simd=True, work=1)
def whiten(S: Elliptical, x: Array, out: Array, work: Array) -> None:
    """Write the pseudo-inverse of the root times `x`, with zeros past the rank."""
    for i in range(S.d):
        work[i] = x[i]
    S.project(work)
    S.whiten_vector(work, out)


@kernel(simd=True)
def colorize(S: Elliptical, z: Array, out: Array) -> None:
    """Write the root times `z`. At full rank, `out` may be `z`."""
    S.colorize(z, out)


@kernel(simd=True)
def multiply(S: Elliptical, b: Array, out: Array) -> None:
    """Write the matrix times `b`."""
    S.multiply(b, out)


@kernel(simd=True, work=1)
def solve(S: Elliptical, b: Array, out: Array, work: Array) -> None:
    """Write the pseudo-inverse of the matrix times `b`."""
    v = work[: S.d]
    for i in range(S.d):
        v[i] = b[i]
    S.project(v)
    S.solve(v, origin(v), 1.0, out)


@generic(allocates=True)
def root(S: Elliptical, out: Array) -> None:
    """Write the d x d root that `colorize` multiplies by, with zeros past the rank."""
    out.fill(strong(0.0))
    for j in range(S.d):
        out[j, j] = 1.0
        S.colorize(out[:, j], out[:, j])


@root.register(Factored)
def _stored_root(S: Factored, out: Array) -> None:
    out.fill(strong(0.0))
    for i in range(S.d):
        S.write_root_row(i, out[i])


@generic(allocates=True)
def cholesky(S: Elliptical, out: Array) -> None:
    """Write the lower triangular L with ``L L.T = S``."""
    root(S, out)
    must_run(large.triangularize(out, out))


@cholesky.register(Factored)
def _stored_cholesky(S: Factored, out: Array) -> None:
    root(S, out)
    if not S.is_triangular():
        must_run(large.triangularize(out, out))


@kernel(allocates=True)
def root_product(S: Elliptical, out: Array) -> None:
    """Write ``F F.T``."""
    root(S, out)
    must_run(large.gram(out, out))


@generic(allocates=True)
def matrix(S: Elliptical, out: Array) -> None:
    """Write the matrix."""
    root_product(S, out)


@generic(allocates=True)
def variances(S: Elliptical, out: Array) -> None:
    """Write the matrix's diagonal."""
    F = np.empty((S.d, S.d))
    root(S, F)
    for i in range(S.d):
        out[i] = dot(F[i], F[i])


@generic(allocates=True)
def precision(S: Elliptical, out: Array) -> None:
    """Write the inverse, or the pseudo-inverse."""
    unit = np.zeros(S.d, out.dtype)
    for i in range(S.d):
        unit[i] = 1.0
        S.solve(unit, origin(unit), 1.0, out[i])
        unit[i] = 0.0
    moves.mirror(out)


@generic(allocates=True)
def condition_bound(S: Elliptical) -> Real:
    """Return an upper bound on the ratio of the largest eigenvalue to the least, at full rank."""
    diagonal, P = np.empty(S.d), np.empty((S.d, S.d))
    variances(S, diagonal)
    precision(S, P)
    return diagonal.sum() * np.trace(P)
