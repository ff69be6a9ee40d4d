"""A plan that draws the rows' common factor first, given which they may be nearly independent."""

import numpy as np

from nbdist._jit import Array, Real, fma, kernel, sqrt, strong
from nbdist._jit.deferred import deferred
from nbdist.kernels.box import reordering
from nbdist.kernels.box.constraints import (
    HEADER,
    coefficients,
    contiguous,
    copy_row,
    new_constraints,
    set_limits,
)
from nbdist.kernels.box.reordering import long_dot
from nbdist.kernels.special.elementary import INF

_ITERATIONS = 40
_LEAST_UNIQUENESS = 1e-9  # the fraction of a row's variance that the factor must leave


@kernel
def _fit(constraints: Array, loadings: Array) -> None:
    """Write the last row: the factor of a maximum likelihood factor analysis of the others.

    It has unit length. Its own noise is the last variable, on which the others do not depend.
    """
    factor, signal = coefficients(constraints[-1]), strong(0.0)
    for i in range(len(loadings)):
        correlation = long_dot(coefficients(constraints[i]), coefficients(constraints[0]))
        loadings[i] = 0.5 * correlation + 1e-3
    for _ in range(_ITERATIONS):
        signal = strong(0.0)
        for j in range(len(factor)):
            factor[j] = 0.0
        for i in range(len(loadings)):
            row, loading = coefficients(constraints[i]), loadings[i]
            weight = loading / max(1.0 - loading * loading, _LEAST_UNIQUENESS)
            signal = fma(weight, loading, signal)
            for j in range(len(factor)):
                factor[j] = fma(weight, row[j], factor[j])
        size = sqrt(signal / (1.0 + signal) / max(long_dot(factor, factor), 1e-300))
        for j in range(len(factor)):
            factor[j] *= size
        for i in range(len(loadings)):
            loadings[i] = long_dot(coefficients(constraints[i]), factor)
    factor[-1] = sqrt(1.0 / (1.0 + signal))


@deferred
def reorder(given: Array, threshold: Real, plan: Array) -> Real:
    """Write the plan of constraints of unit length, with a first row for their common factor.

    Return 1, or 0 if interrupted.
    """
    constraints, m, rank = contiguous(given), len(given), given.shape[1] - HEADER
    extended = new_constraints(m + 1, rank + 1)
    for i in range(m):
        copy_row(constraints[i], rank, extended[i])
    set_limits(extended[m], strong(-INF), strong(INF), strong(0.0))
    _fit(extended, np.zeros(m))
    return reordering.reorder(extended, threshold, m, plan)
