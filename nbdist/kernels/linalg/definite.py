"""Multiply a triangular factor out, into a matrix that can be factored again."""

from nbdist._jit import Array, Real, any_lane, by_precision, fma, kernel, like, select, sqrt, zero
from nbdist._jit.deferred import ran
from nbdist.kernels.linalg import large
from nbdist.kernels.linalg.sizes import suits_blas
from nbdist.kernels.special.elementary import EPSILON, LARGEST, TINY, maximum, minimum

_DOUBLE_EPSILON = EPSILON[1]


@kernel(simd=True)
def _product(out: Array) -> None:
    """Replace an upper triangular U by ``U.T U``, which is exactly symmetric."""
    if suits_blas(len(out), out):
        for i in range(len(out)):
            for j in range(i):
                out[i, j] = 0.0
        if ran(large.gram(out.T, out)):
            return
    for i in range(len(out) - 1, -1, -1):
        for j in range(i, -1, -1):
            total = zero(out)
            for k in range(j + 1):
                total = fma(out[k, i], out[k, j], total)
            out[i, j] = out[j, i] = total


@kernel(simd=True)
def reach(out: Array) -> Real:
    """Return the largest entry that a factor may have, if its product is to be finite."""
    return sqrt(by_precision(out, LARGEST) / like(out, 2 * len(out)))


@kernel(simd=True, inline=False)
def _inverse_trace(U: Array) -> Real:
    """Return the trace of the inverse of ``U.T U``'s correlations; U's lower part is scratch."""
    trace = zero(U)
    if suits_blas(len(U), U):
        return trace + like(U, large.inverse_trace(U.T))
    for j in range(len(U)):
        square = zero(U)
        for k in range(j + 1):
            square = fma(U[k, j], U[k, j], square)
        head = sqrt(square) / U[j, j]
        trace = fma(head, head, trace)
        for i in range(j + 1, len(U)):
            total = U[j, i] * head
            for k in range(j + 1, i):
                total = fma(U[k, i], U[k, j], total)
            U[i, j] = -total / U[i, i]
            trace = fma(U[i, j], U[i, j], trace)
    return trace


@kernel(simd=True)
def multiply_out(out: Array) -> None:
    """Replace an upper triangular U by ``U.T U``, and keep that finite and safe to factor.

    Where the least eigenvalue of its correlations may be lost in rounding, the diagonal is
    raised by as much: well over what `nbdist.Covariance` takes for noise, and this product's own.
    """
    d, limit, determinant = len(out), reach(out), zero(out) + 1.0
    for j in range(d):
        square = zero(out)
        for k in range(j + 1):
            out[k, j] = minimum(maximum(out[k, j], -limit), limit)
            square = fma(out[k, j], out[k, j], square)
        determinant *= out[j, j] * out[j, j] / square
    noise = like(out, d) * fma(like(out, 32 * d), _DOUBLE_EPSILON, 6.0 * by_precision(out, EPSILON))
    fragile = ~(determinant > 3.0 * noise)  # the other eigenvalues' product is below e
    if any_lane(fragile):
        fragile &= ~(_inverse_trace(out) * noise < 1.0)
    _product(out)
    for j in range(d):
        raised = select(fragile, fma(noise, out[j, j], out[j, j]), out[j, j])
        out[j, j] = maximum(raised, by_precision(out, TINY))
