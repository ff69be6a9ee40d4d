"""The inverse Wishart distribution. `bartlett` gives its weight."""

from nbdist._jit import Array, Real, fma, kernel, like, sqrt, view, zero
from nbdist._jit.deferred import ran
from nbdist._jit.scratch import acquire, release
from nbdist.kernels import multivariate_t, random
from nbdist.kernels.covariance.protocol import Factored
from nbdist.kernels.linalg import definite, large
from nbdist.kernels.linalg.sizes import suits_blas
from nbdist.kernels.random import Stream
from nbdist.kernels.shared import wisharts
from nbdist.kernels.shared.bartlett import df_slope, dimension, least_df
from nbdist.kernels.special.elementary import minimum

__all__ = ["df_slope", "dimension", "least_df", "logpdf"]

logpdf, log_weight, log_normalizer, grad_logpdf, score = wisharts.kernels(inverse=True)


@kernel(simd=True)
def _inverse_chi(stream: Stream, least_df: Real, j: int, d: int) -> Real:
    df = least_df + like(least_df, j)
    return multivariate_t.mixing(stream, df, j * d + j) / sqrt(df)


@kernel(simd=True, inline=False)
def _solve_together(stream: Stream, least_df: Real, scale: Factored, out: Array) -> bool:
    """Write all but the first row of what `draw` first holds, by BLAS; tell whether it did."""
    d, entries = len(out), acquire(out.size, zero(out))
    A = view(entries, 0, (d, d))
    for j in range(1, d):
        A[j, j] = 1.0 / _inverse_chi(stream, least_df, j, d)
        for i in range(d):
            out[j, i] = scale.entry(i, j) if i >= j else 0.0
        for k in range(j + 1, d):
            A[k, j] = random.normal(stream, k * d + j)
    done = ran(large.apply(A[1:, 1:], True, True, out[1:]))
    release(entries)
    return done


@kernel(simd=True)
def draw(stream: Stream, least_df: Real, scale: Factored, out: Array) -> None:
    """Draw ``B B.T``, where ``B A = F``. Row j of `out` first holds column j of B.

    Only the last column solved has a chi-square that may underflow. That column then keeps its
    direction, and is as long as floats allow.
    """
    d, limit = len(out), definite.reach(out)
    solved = suits_blas(d, out) and _solve_together(stream, least_df, scale, out)
    for j in range(0 if solved else d - 1, -1, -1):
        for i in range(j, d):
            out[j, i] = scale.entry(i, j)
        for k in range(j + 1, d):
            z = random.normal(stream, k * d + j)
            for i in range(k, d):
                out[j, i] = fma(-z, out[k, i], out[j, i])
        factor = _inverse_chi(stream, least_df, j, d)
        for i in range(j, d if j == 0 else 0):
            factor = minimum(factor, minimum(limit / abs(out[j, i]), limit * limit))
        for i in range(j, d):
            out[j, i] *= factor
    definite.multiply_out(out)
