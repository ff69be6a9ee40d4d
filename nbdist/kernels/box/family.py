"""The kernels of `Box`, which stands for any vector law that has a joint cdf."""

import numpy as np

from nbdist._jit import Array, Real, fma, kernel, strong, zero
from nbdist._jit.deferred import insist
from nbdist._jit.interrupts import interrupted
from nbdist.kernels.box import estimate as boxes
from nbdist.kernels.box.ordering import LOWER, UPPER, WIDTH
from nbdist.kernels.covariance.protocol import Elliptical
from nbdist.kernels.shared.multivariate_skew import stretch_of
from nbdist.kernels.special.elementary import INF, LOG_2, NAN, isnan
from nbdist.kernels.special.gaussian import log_ndtr

PLAIN, WHITENED, ADDED = 0.0, 1.0, 2.0
"""The forms: no slant, that of the Cholesky form, and that of `MESN`."""


@kernel
def log_weight(x: Array, loc: Array) -> Real:
    return zero(x) + NAN


@kernel
def log_normalizer(df: Real) -> Real:
    return zero(df)


@kernel
def set_bounds(lower: Real, upper: Real, centre: Real, out: Array) -> None:
    """Write a row of `estimate.log_probability`'s bounds."""
    lower, upper, centre = np.float64(lower), np.float64(upper), np.float64(centre)
    out[LOWER], out[UPPER] = lower - centre, upper - centre
    out[WIDTH] = upper - lower if lower < upper else 0.0


@kernel(allocates=True)
def estimate(
    x: Array,
    lower: Array,
    df: Real,
    loc: Array,
    scale: Elliptical,
    alpha: Array,
    tau: Real,
    form: Real,
    accuracy: Array,
    pool: Real,
    out: Array,
) -> None:
    """Write the log-probability and its error. A slant is one more coordinate, the latent one."""
    d, r, count, skewed = len(x), scale.root_width(), 0, int(form != PLAIN)
    out[0], out[1] = NAN, INF  # what a failure leaves
    if interrupted(d * r):
        return
    for j in range(d):
        count += lower[j] > -INF or x[j] < INF
        if isnan(lower[j]) or isnan(x[j]):
            out[0], out[1] = NAN, 0.0
            return
    slant = alpha.astype(np.float64)
    A, bounds, i = np.zeros((count + skewed, r + skewed)), np.empty((count + skewed, 3)), 0
    for j in range(d):
        if lower[j] > -INF or x[j] < INF:
            scale.write_root_row(j, A[i])
            set_bounds(
                lower[j],
                x[j],
                fma(slant[j], tau, loc[j]) if form == ADDED else np.float64(loc[j]),
                bounds[i],
            )
            A[i, r + skewed - 1] += slant[j] if form == ADDED else 0.0
            i += 1
    condition, error = strong(0.0), np.zeros(1)
    if skewed:
        stretch = stretch_of(slant) if form == WHITENED else strong(1.0)
        for j in range(d if form == WHITENED else 0):
            A[count, j] = slant[j] / stretch
        A[count, r], condition = 1.0 / stretch, log_ndtr(tau) if tau else strong(-LOG_2)
        set_bounds(-tau, strong(INF), strong(0.0), bounds[count])
    found = strong(0.0)
    if count:
        found = boxes.log_probability(A, bounds, df, condition, accuracy[1], int(pool), error)
    out[0] = insist(found)
    out[1] = error[0] + 1e-15 * abs(condition) * (count > 0)
