"""The matrix normal. Its weight is ``exp(-|W|**2 / 2)``, for the whitened point W."""

from nbdist._jit import (
    Array,
    Real,
    any_lane,
    by_precision,
    fma,
    isfinite,
    kernel,
    like,
    select,
    view,
    zero,
)
from nbdist.kernels.covariance import kronecker
from nbdist.kernels.covariance.adjoint import Adjoint
from nbdist.kernels.covariance.missing.observed import SHRINK
from nbdist.kernels.covariance.protocol import BareFactor, Side
from nbdist.kernels.random import Stream
from nbdist.kernels.special.elementary import INF, bounded_from, isnan


@kernel(simd=True)
def logpdf(x: Array, mean: Array, L_row: Array, L_col: Array, work: Array) -> Real:
    """Return the log-density, from the covariances' Cholesky factors and n p items of `work`."""
    row, column = BareFactor(L_row), BareFactor(L_col)
    return log_weight(x, mean, row, column, work) - log_normalizer(row, column)


@kernel(simd=True)
def _whiten(x: Array, mean: Array, rowcov: Side, colcov: Side, W: Array) -> Real:
    """Whiten a point and return its distance, even if whitening one side alone overflows."""
    q = kronecker.whiten(x, mean, rowcov, colcov, W)
    if any_lane(~isfinite(q)):
        (n, p), unit = W.shape, select(isfinite(q), like(q, 1.0), by_precision(q, SHRINK))
        for i in range(n):
            for j in range(p):
                W[i, j] = unit * x[i, j] - unit * mean[i, j]
        rowcov.whiten_along(W, 0)
        colcov.whiten_along(W, 1)
        again = zero(q)
        for i in range(n):
            for j in range(p):
                W[i, j] /= unit
                again = fma(W[i, j], W[i, j], again)
        q = select(isfinite(q), q, again)
    return q


@kernel(simd=True, work=1)
def log_weight(x: Array, mean: Array, rowcov: Side, colcov: Side, work: Array) -> Real:
    # Keeping the half-whitened point is what makes this cost n p (n + p), and not (n p)**2.
    q = _whiten(x, mean, rowcov, colcov, view(work, 0, x.shape))
    if any_lane(isnan(q)):
        q = select(isnan(q) & ~kronecker.has_nan(x), INF, q)
    return -0.5 * q


@kernel(simd=True)
def log_normalizer(rowcov: Side, colcov: Side) -> Real:
    return kronecker.log_gaussian_integral(rowcov, colcov)


@kernel(simd=True)
def draw(stream: Stream, mean: Array, rowcov: Side, colcov: Side, out: Array) -> None:
    kronecker.draw_white(stream, out)
    kronecker.colorize(rowcov, colcov, out)
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = bounded_from(out[i, j] + mean[i, j], mean[i, j])


@kernel(simd=True)
def grad_logpdf(x: Array, mean: Array, rowcov: Side, colcov: Side, out: Array) -> None:
    _whiten(mean, x, rowcov, colcov, out)
    kronecker.unwhiten_gradient(rowcov, colcov, out)


@kernel(simd=True, work=1)
def score(
    x: Array,
    mean: Array,
    rowcov: Side,
    colcov: Side,
    log_normalizer: Real,
    d_mean: Array,
    d_rowcov: Adjoint,
    d_colcov: Adjoint,
    work: Array,
) -> Real:
    value = log_weight(x, mean, rowcov, colcov, work)
    (n, p), W = x.shape, view(work, 0, x.shape)
    kronecker.add_adjoint(rowcov, 1.0, W, p, d_rowcov)
    kronecker.add_adjoint(colcov, 1.0, W.T, n, d_colcov)
    kronecker.unwhiten_gradient(rowcov, colcov, W)
    for i in range(n):
        for j in range(p):
            d_mean[i, j] += W[i, j]
    return value - log_normalizer
