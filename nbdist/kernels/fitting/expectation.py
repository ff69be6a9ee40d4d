"""EM's expectation step on one row, for a mixture of normals or t's.

Every row counts as on the support of a singular matrix, since the current location may be off it.
The row's weight is each kernel's first argument, which the engine always loads into SIMD lanes, so
weighted and unweighted data use the same compiled loop.
"""

import functools
from typing import Any

import numpy as np

from nbdist._jit import Array, Real, any_lane, fma, kernel, like, select, view, zero
from nbdist._jit.decorator import wrapping
from nbdist._jit.scratch import acquire, release
from nbdist.kernels import multivariate_t
from nbdist.kernels.covariance.missing import observed
from nbdist.kernels.covariance.protocol import Elliptical, has_nan
from nbdist.kernels.mixture import normalize
from nbdist.kernels.special.elementary import INF, minimum

MIN_DF, MAX_DF = 1e-3, 1e8
WEIGHT, D_TAIL, D2_TAIL, D_SIZE, D2_SIZE, D2_CROSS, T_SUMS = range(7)
"""The sums for a t: its weight, and the first and second derivatives of its log-likelihood.

They are in ``tail = 1 / df``, in the logarithm of the scale matrix's size, and in both.
"""

_ANY_ROUNDING: Any = np.float32(INF)  # typed as the families' own, to share their compiled code
_NEGLIGIBLE = 2.0**-64  # a smaller responsibility becomes 0, so that later sums skip the row
_STEP = 1e-4  # of a finite difference


@kernel(simd=True)
def _measure_complete(cov: Elliptical, x: Array, loc: Array) -> tuple[Real, Real, Real]:
    """Return a row's squared distance, its dimension, and the normal's log-normaliser."""
    return cov.distance(x, loc, _ANY_ROUNDING), cov.density_dimension(), cov.log_gaussian_integral()


@kernel(simd=True)
def _measure_observed(cov: Elliptical, x: Array, loc: Array) -> tuple[Real, Real, Real]:
    """Return the squared distance, dimension and log-normaliser of a row's observed entries."""
    seen = observed.measure(cov, x, loc, _ANY_ROUNDING)
    return seen.distance, seen.density_dimension, observed.log_gaussian_integral(seen)


@kernel(simd=True)
def _to_responsibilities(terms: Array, weight: Real) -> Real:
    """Turn joint log-densities into weighted responsibilities, and return the log-likelihood."""
    logpdf = normalize(terms)
    for k in range(len(terms)):
        terms[k] = select(terms[k] < _NEGLIGIBLE, 0.0, terms[k] * weight)
    return weight * logpdf


@functools.cache
def of_normals(unpack: Any, has_missing: bool) -> Any:
    """Return the kernel that writes a row's weighted responsibilities, and returns its loglik."""
    measure = _measure_observed if has_missing else _measure_complete

    @wrapping(measure, unpack)
    def expect(
        weight: Real, x: Array, log_prior: Array, loc: Array, cov: Array, out: Array
    ) -> Real:
        for k in range(len(log_prior)):
            q, _, log_normalizer = measure(unpack(cov[k]), x, loc[k])
            out[k] = log_prior[k] - (0.5 * q + log_normalizer)
        return _to_responsibilities(out, weight)

    return expect


# The t's normaliser depends on the dimension `d`, which differs from `full` only in rows with
# missing values. For all other rows it is computed once, and not in each lane.


@kernel(simd=True)
def _log_spread(df: Real, d: Real, full: Real) -> Real:
    if any_lane(d != full):
        return multivariate_t.log_normalizer_excess(like(d, df), d)
    return like(d, multivariate_t.log_normalizer_excess(df, full))


@kernel(simd=True, inline=False)
def _normalizer_derivatives(df: Real, d: Real) -> tuple[Real, Real]:
    """Return the first two derivatives in ``1 / df`` of minus the log-normaliser."""
    step = _STEP * (1.0 / df + 0.01)
    other = 1.0 / (1.0 / df + step)
    first = df * df * multivariate_t.log_normalizer_excess_slope(df, d)
    return first, (
        other * other * multivariate_t.log_normalizer_excess_slope(other, d) - first
    ) / step


@kernel(simd=True)
def _add_derivatives(q: Real, df: Real, d: Real, full: Real, weight: Real, sums: Array) -> None:
    """Add a row's terms to the derivatives in a t's `sums`."""
    if any_lane(d != full):
        first, second = _normalizer_derivatives(like(d, df), d)
    else:
        one, two = _normalizer_derivatives(df, full)
        first, second = like(d, one), like(d, two)
    nu, p = like(q, df), like(q, d)
    fraction, irls = q / (nu + q), multivariate_t.irls_weight(q, nu, p)
    d_df = multivariate_t.log_decay_slope(q, multivariate_t.log_decay(q, nu, p), nu, p)
    d2_tail = nu * fma(fraction, fraction, 4.0 * d_df) + p * fraction * (fraction - 2.0)
    sums[D_TAIL] += weight * (first - nu * nu * d_df)
    sums[D2_TAIL] += weight * (second + 0.5 * nu * nu * d2_tail)
    sums[D_SIZE] += weight * 0.5 * fma(irls, q, -p)
    sums[D2_SIZE] -= weight * 0.5 * irls * nu * fraction
    sums[D2_CROSS] += weight * 0.5 * nu * fraction * ((p - q) * (nu / (nu + q)))


@functools.cache
def of_ts(unpack: Any, has_missing: bool, with_loglik: bool) -> Any:
    """Return the kernel for t's, which also adds to `sums`: all, or with one column the weights.

    `out` gets the weighted responsibilities times the IRLS weights ``(df + d) / (df + q)``, and
    then without them. A single t needs no density, so unless `with_loglik` the kernel returns 0.
    """
    measure = _measure_observed if has_missing else _measure_complete

    @wrapping(measure, unpack, tag=with_loglik, inline=False)
    def expect(
        weight: Real,
        x: Array,
        log_prior: Array,
        loc: Array,
        cov: Array,
        df: Array,
        out: Array,
        sums: Array,
    ) -> Real:
        count, loglik = len(log_prior), zero(x)
        distances, responsibilities = view(out, 0, (count,)), view(out, count, (count,))
        dimensions = acquire(count, zero(x))
        for k in range(count):
            scale = unpack(cov[k])
            distance, d, log_normalizer = measure(scale, x, loc[k])
            q = minimum(distance, 1e290)
            distances[k], dimensions[k], responsibilities[k] = q, like(q, d), weight
            if with_loglik:
                log_weight = multivariate_t.log_decay(q, like(q, df[k]), like(q, d))
                log_normalizer += _log_spread(df[k], d, scale.density_dimension())
                responsibilities[k] = log_prior[k] + (log_weight - log_normalizer)
        if with_loglik:
            loglik = _to_responsibilities(responsibilities, weight)
        for k in range(count):
            q, r, full = distances[k], responsibilities[k], unpack(cov[k]).density_dimension()
            out[k] = r * multivariate_t.irls_weight(q, like(q, df[k]), dimensions[k])
            sums[k, WEIGHT] += r
            if sums.shape[1] == T_SUMS and any_lane(r > 0.0):
                if has_missing:
                    _add_derivatives(q, minimum(df[k], MAX_DF), dimensions[k], full, r, sums[k])
                else:
                    _add_derivatives(q, minimum(df[k], MAX_DF), full, full, r, sums[k])
        release(dimensions)
        return loglik

    return expect


@functools.cache
def imputer(unpack: Any) -> Any:
    """Return the kernel that writes a row with conditional means for its missing values.

    It adds `weight` times their conditional covariance to `sums`, unless that is empty.
    """

    @wrapping(unpack)
    def impute(weight: Real, x: Array, loc: Array, cov: Array, out: Array, sums: Any) -> None:
        _, pooled, is_live = sums
        if any_lane(has_nan(x) & (weight > 0.0)):
            observed.complete(unpack(cov), x, loc, _ANY_ROUNDING, weight * is_live, pooled, out)
            return
        for j in range(len(x)):
            out[j] = x[j]

    return impute
