"""Read matrices, and gradients in them, out of a packed covariance."""

from nbdist._jit import Array, fma, kernel, view, zero
from nbdist.kernels.covariance import GENERAL, at, columns, project, rows, unpack, unwhiten_gradient
from nbdist.kernels.elementary import hypot


@kernel
def root(cov: Array, out: Array) -> None:
    """Write the root F, with zeros past the rank."""
    f = unpack(cov)
    for i in range(f.d):
        first, last = columns(f, i)
        for j in range(f.d):
            out[i, j] = f.root[at(f, i, j)] if first <= j < min(last, f.rank) else 0.0


@kernel
def _mirror(out: Array) -> None:
    for i in range(len(out)):
        for j in range(i):
            out[j, i] = out[i, j]


@kernel
def matrix(cov: Array, out: Array) -> None:
    """Write ``F F.T``."""
    f = unpack(cov)
    for i in range(f.d):
        for j in range(i + 1):
            total = zero(out)
            for k in range(columns(f, i)[0], min(columns(f, j)[1], f.rank)):
                total = fma(f.root[at(f, i, k)], f.root[at(f, j, k)], total)
            out[i, j] = total
    _mirror(out)


@kernel
def _project_columns(cov: Array, out: Array) -> None:
    f = unpack(cov)
    for j in range(f.d):
        project(f, out[:, j])
    _mirror(out)


@kernel(work=1)
def precision(cov: Array, out: Array, work: Array) -> None:
    """Write the inverse, or the pseudo-inverse."""
    f = unpack(cov)
    for j in range(f.d):
        first, last = rows(f, j)
        for i in range(f.d):
            work[i] = f.whitener[at(f, i, j)] if first <= i < last else 0.0
        unwhiten_gradient(f, work, out[j])
    _project_columns(cov, out)


@kernel(work=1)
def matrix_gradient(cov: Array, tangent: Array, out: Array, work: Array) -> None:
    """Turn a tangent A (see `add_tangent`) into the gradient in S, ``W.T sym(A) W / 2``."""
    f = unpack(cov)
    A = view(tangent, 0, (f.d, f.d))
    for j in range(f.d):
        for i in range(f.rank):
            total = zero(work)
            for k in range(rows(f, j)[0], f.rank):
                total = fma(A[max(i, k), min(i, k)], f.whitener[at(f, k, j)], total)
            work[i] = 0.5 * total
        unwhiten_gradient(f, work, out[j])
    _project_columns(cov, out)


@kernel(work=1)
def precision_gradient(cov: Array, tangent: Array, out: Array, work: Array) -> None:
    """Turn a tangent A into the gradient in the precision, ``-F sym(A) F.T / 2``."""
    f = unpack(cov)
    A = view(tangent, 0, (f.d, f.d))
    for i in range(f.d):
        for j in range(i + 1):
            total = zero(work)
            for k in range(i + 1):
                total = fma(f.root[at(f, i, k)], A[max(j, k), min(j, k)], total)
            work[j] = -0.5 * total
        for j in range(i + 1):
            total = zero(work)
            for k in range(j + 1):
                total = fma(work[k], f.root[at(f, j, k)], total)
            out[i, j] = total
    _mirror(out)


@kernel(work=1)
def cholesky_gradient(cov: Array, tangent: Array, out: Array, work: Array) -> None:
    """Turn a tangent A into the gradient in the Cholesky factor, the lower part of ``W.T A``."""
    f = unpack(cov)
    for i in range(f.d):
        for j in range(f.d):
            total = zero(work)
            for k in range(i, f.d if j <= i else 0):
                total = fma(f.whitener[at(f, k, i)], tangent[at(f, k, j)], total)
            out[i, j] = total


@kernel(work=1)
def diagonal_gradient(cov: Array, tangent: Array, out: Array, work: Array) -> None:
    """Turn a tangent into the gradient in the variances."""
    f = unpack(cov)
    for j in range(f.d):
        out[j] = 0.5 * tangent[j] * f.whitener[j] * f.whitener[j]


@kernel
def lower_root(cov: Array, out: Array) -> None:
    """Write the Cholesky factor. A singular matrix's root is made triangular by rotations."""
    root(cov, out)
    f = unpack(cov)
    for i in range(f.d if f.layout == GENERAL else 0):
        for j in range(i + 1, f.d):
            length = hypot(out[i, i], out[i, j])
            if length > 0.0:
                c, s = out[i, i] / length, out[i, j] / length
                for k in range(i + 1, f.d):
                    out[k, i], out[k, j] = (
                        c * out[k, i] + s * out[k, j],
                        c * out[k, j] - s * out[k, i],
                    )
                out[i, i], out[i, j] = length, 0.0
