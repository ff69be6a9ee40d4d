"""The multivariate skew normal: the extended one, with tau as a derived field that is 0."""

from nbdist._jit import Array, Real, kernel, zero
from nbdist.kernels import multivariate_extended_skew_normal as extended
from nbdist.kernels.covariance.adjoint import Adjoint
from nbdist.kernels.covariance.protocol import Factored
from nbdist.kernels.multivariate_extended_skew_normal import (  # noqa: F401
    draw,
    grad_logpdf,
    log_normalizer,
    log_weight,
    offset,
    recoil,
    slope,
    stretch,
)


@kernel(simd=True)
def tau(alpha: Array) -> Real:
    return zero(alpha)


@kernel(simd=True)
def logpdf(x: Array, alpha: Array, loc: Array, L: Array, work: Array) -> Real:
    """Return the log-density, from the scale's Cholesky factor and d items of `work`."""
    return extended.logpdf(x, alpha, loc, L, 0.0, work)


@kernel(simd=True, work=2)
def score(
    x: Array,
    alpha: Array,
    loc: Array,
    scale: Factored,
    log_normalizer: Real,  # noqa: F811
    d_alpha: Array,
    d_loc: Array,
    d_scale: Adjoint,
    work: Array,
) -> Real:
    none = zero(log_normalizer)
    parts = extended.add_score(x, alpha, loc, scale, none, none, d_alpha, d_loc, d_scale, work)
    return parts[0] - log_normalizer
