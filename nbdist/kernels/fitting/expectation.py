"""EM's expectation step for a mixture of normals or t's, of which one law is a special case.

The rows count as on the support of a singular matrix, as a guess of the centre may not be.
"""

import functools
from typing import Any

from nbdist._jit import Array, Real, any_lane, fma, kernel, like, select, view, zero
from nbdist._jit.decorator import wrapping
from nbdist._jit.scratch import acquire, release
from nbdist.kernels import multivariate_normal, multivariate_t
from nbdist.kernels.covariance import dense
from nbdist.kernels.covariance.missing import observed
from nbdist.kernels.covariance.protocol import has_nan
from nbdist.kernels.mixture import normalize
from nbdist.kernels.special.elementary import INF, minimum

FEWEST_DF, MOST_DF = 1e-3, 1e8
WEIGHT, SLOPE, BEND, SIZE_SLOPE, SIZE_BEND, CROSS, TERMS = range(7)
"""A t's sums: its weight, and the log-likelihood's derivatives in 1 / df and in log size."""

_NEGLIGIBLE = 2.0**-64  # a responsibility, which is dropped so that the row can be passed over
_STEP = 1e-4


@kernel(simd=True)
def _spread_terms(df: Real, d: Real) -> tuple[Real, Real]:
    """Return the first two derivatives in 1 / df of minus the normaliser."""
    step = _STEP * (1.0 / df + 0.01)
    other = 1.0 / (1.0 / df + step)
    slope = df * df * multivariate_t.log_spread_slope(df, d)
    return slope, (other * other * multivariate_t.log_spread_slope(other, d) - slope) / step


@kernel(simd=True)
def _add_df_terms(q: Real, df: Real, d: Real, whole: Real, weight: Real, sums: Array) -> None:
    share, value = q / (df + q), multivariate_t.log_decay(q, df, d)
    slope, pull = multivariate_t.log_decay_slope(q, value, df, d), multivariate_t.pull(q, df, d)
    bend = 0.5 * df * df * (df * fma(share, share, 4.0 * slope) + d * share * (share - 2.0))
    if any_lane(d != whole):
        first, second = _spread_terms(like(q, df), d)
    else:
        one, two = _spread_terms(df, whole)
        first, second = like(q, one), like(q, two)
    sums[SLOPE] += weight * (first - df * df * slope)
    sums[BEND] += weight * (second + bend)
    sums[SIZE_SLOPE] += weight * 0.5 * fma(pull, q, -d)
    sums[SIZE_BEND] -= weight * 0.5 * pull * df * share
    sums[CROSS] += weight * 0.5 * df * share * ((d - q) * (df / (df + q)))


@kernel(simd=True)
def _share(responsibility: Real, weight: Real) -> Real:
    return select(responsibility < _NEGLIGIBLE, 0.0, responsibility * weight)


@functools.cache
def of_normals(has_missing: bool) -> Any:
    """Return the kernel that writes a row's weight in each normal, and returns its log-density."""
    measure = observed.measure if has_missing else observed.whole

    @wrapping(measure)
    def expect(x: Array, weight: Real, logs: Array, loc: Array, cov: Array, out: Array) -> Real:
        for k in range(len(logs)):
            seen = measure(dense.unpack(cov[k]), x, loc[k], INF)
            out[k] = logs[k] + multivariate_normal.seen_logpdf(seen)
        value = normalize(out)
        for k in range(len(logs)):
            out[k] = _share(out[k], weight)
        return weight * value

    return expect


@functools.cache
def of_ts(has_missing: bool, unpack: Any) -> Any:
    """Do as `of_normals` for t's. `out` has the weights times their pulls, and then without."""
    measure = observed.measure if has_missing else observed.whole

    @wrapping(measure, unpack, inline=False)
    def expect(
        x: Array,
        weight: Real,
        logs: Array,
        loc: Array,
        cov: Array,
        df: Array,
        out: Array,
        sums: Array,
    ) -> Real:
        count = len(logs)
        distances, shares, sizes = (
            view(out, 0, (count,)),
            view(out, count, (count,)),
            acquire(count, zero(x)),
        )
        for k in range(count):
            scale = unpack(cov[k])
            seen = measure(scale, x, loc[k], INF)
            normalizer = multivariate_t.log_normalizer(df[k], scale)
            shares[k] = logs[k] + multivariate_t.seen_logpdf(seen, df[k], normalizer)
            distances[k], sizes[k] = minimum(seen.distance, 1e290), seen.counted
        value = normalize(shares)
        for k in range(count):
            q, d = distances[k], sizes[k]
            shares[k] = share = _share(shares[k], weight)
            out[k] = share * multivariate_t.pull(q, like(q, df[k]), d)
            sums[k, WEIGHT] += share
            if sums.shape[1] == TERMS and any_lane(share > 0.0):
                whole = unpack(cov[k]).counted()
                _add_df_terms(q, minimum(df[k], MOST_DF), d, whole, share, sums[k])
        release(sizes)
        return weight * value

    return expect


@functools.cache
def completer(unpack: Any) -> Any:
    """Return the kernel that fills a row's holes, and adds to a `spread` that is not empty."""

    @wrapping(unpack)
    def complete(x: Array, weight: Real, loc: Array, cov: Array, out: Array, spread: Any) -> None:
        _, pool, live = spread
        if any_lane(has_nan(x) & (weight > 0.0)):
            observed.complete(unpack(cov), x, loc, INF, weight * live, pool, out)
            return
        for j in range(len(x)):
            out[j] = x[j]

    return complete
