"""Write a family's box as linear constraints on a spherical vector, and return its probability.

A family names one of the three kernels that build constraints. After the limits, their arguments
name its parameters. They return the constraints and ``log_condition``: for a skew family the
log-probability of the last row, on which the others are conditioned, and otherwise 0.
"""

import numpy as np

from nbdist._jit import Array, Real, fma, kernel, strong
from nbdist._jit.interrupts import interrupted
from nbdist.kernels.box import estimate
from nbdist.kernels.box.constraints import (
    HEADER,
    LOWER,
    ORIGIN,
    UPPER,
    coefficients,
    new_constraints,
    set_limits,
)
from nbdist.kernels.covariance.protocol import Elliptical
from nbdist.kernels.shared.multivariate_skew import stretch_of
from nbdist.kernels.special.elementary import INF, LOG_2, NAN, exp, isnan
from nbdist.kernels.special.gaussian import log_ndtr


@kernel(allocates=True)
def limited_rows(upper: Array, lower: Array, loc: Array, scale: Elliptical, spare: int) -> Array:
    """Return a row of the scale's root for each coordinate that has a limit.

    `spare` more rows and variables are left as zeros. After Ctrl-C, no coordinate gets a row.
    """
    d, width = len(upper), scale.root_width()
    if interrupted(100 + d * width):
        d = 0
    count = 0
    for j in range(d):
        count += (lower[j] != -INF) | (upper[j] != INF)
    constraints = new_constraints(count + spare, width + spare)
    i = 0
    for j in range(d):
        if (lower[j] != -INF) | (upper[j] != INF):
            row = constraints[i]
            scale.write_root_row(j, coefficients(row))
            set_limits(row, lower[j], upper[j], np.float64(loc[j]))
            row[ORIGIN] = j
            i += 1
    return constraints


@kernel
def _limit_latent(row: Array, tau: Real) -> Real:
    """Make a row the condition ``U > -tau``, and return its log-probability."""
    set_limits(row, -tau, strong(INF), strong(0.0))
    return log_ndtr(np.float64(tau)) if tau else strong(-LOG_2)


@kernel(allocates=True)
def elliptical(upper: Array, lower: Array, loc: Array, scale: Elliptical) -> tuple[Array, Real]:
    """Return the constraints for ``X = loc + L z``, where L is a root of the scale."""
    return limited_rows(upper, lower, loc, scale, 0), strong(0.0)


@kernel(allocates=True)
def whitened_skew(
    upper: Array, lower: Array, loc: Array, scale: Elliptical, alpha: Array, tau: Real
) -> tuple[Array, Real]:
    """Return the constraints for ``X = loc + L z``, given ``U > -tau``.

    The latent variable is ``U = (alpha . z + e) / sqrt(1 + alpha . alpha)``, for one more normal e.
    """
    constraints = limited_rows(upper, lower, loc, scale, 1)
    latent = constraints[-1]
    for j in range(len(alpha)):
        latent[HEADER + j] = alpha[j]
    stretch = stretch_of(coefficients(latent))
    latent[-1] = 1.0
    for j in range(HEADER, len(latent)):
        latent[j] /= stretch
    return constraints, _limit_latent(latent, tau)


@kernel(allocates=True)
def additive_skew(
    upper: Array, lower: Array, loc: Array, scale: Elliptical, alpha: Array, tau: Real
) -> tuple[Array, Real]:
    """Return the constraints for ``X = loc + alpha (U + tau) + L z``, given ``U > -tau``."""
    constraints = limited_rows(upper, lower, loc, scale, 1)
    for row in constraints[:-1]:
        j = int(row[ORIGIN])
        set_limits(row, lower[j], upper[j], fma(np.float64(alpha[j]), tau, loc[j]))
        row[-1] = alpha[j]
    constraints[-1, -1] = 1.0
    return constraints, _limit_latent(constraints[-1], tau)


@kernel(allocates=True)
def probability(
    constraints: Array, log_condition: Real, df: Real, rtol: Real, as_log: int, pool: int
) -> tuple[Real, Real]:
    """Return the probability of the constraints, or its logarithm, and its relative error."""
    if interrupted(0):
        return strong(NAN), strong(INF)
    for i in range(len(constraints)):
        if isnan(constraints[i, LOWER]) | isnan(constraints[i, UPPER]):
            return strong(NAN), strong(0.0)
    value, error = strong(0.0), strong(0.0)
    if len(constraints) > (1 if log_condition else 0):  # some coordinate has a limit
        value, error = estimate.log_probability(
            constraints, np.float64(df), log_condition, rtol, pool
        )
        error += 1e-15 * abs(log_condition)  # the rounding in what was subtracted
    return value if as_log else exp(value), error
