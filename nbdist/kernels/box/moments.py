"""The mean and the covariance of a normal on a box, from the weighted points of its plan.

The moments are ratios of *sums*: those of the weighted products of ``(*values, 1)`` with itself.
"""

import numpy as np

from nbdist._jit import Array, Real, fma, kernel, sqrt, strong
from nbdist._jit.deferred import deferred, must_run
from nbdist._jit.interrupts import interrupted
from nbdist._jit.lanes import lane_sum, load_lanes, wide_zero, width
from nbdist.kernels.box import common_factor, proposal, rqmc, sobol, weights
from nbdist.kernels.box.constraints import (
    CENTRE,
    HEADER,
    LOWER,
    ORIGIN,
    UNIT,
    UPPER,
    WIDTH,
    contiguous,
    divide_row,
    row_length,
)
from nbdist.kernels.box.rqmc import CHUNK
from nbdist.kernels.box.sobol import REPLICATES
from nbdist.kernels.linalg import moves
from nbdist.kernels.linalg.vectors import dot
from nbdist.kernels.special.elementary import INF, exp

TOLERANCE = 1e-4
"""The error that is aimed for, in standard deviations."""
_BUDGET = rqmc.BUDGET / 3


@kernel
def _add_points(logs: Array, log_bound: Real, values: Array, pairs: bool, sums: Array) -> None:
    """Add a chunk of points to one replicate's sums. BLAS would wake its threads for each chunk."""
    d = len(values) - 1
    for n in range(CHUNK):
        values[d, n] = exp(0.5 * (logs[n] - log_bound))
    for j in range(d):
        for n in range(CHUNK):
            values[j, n] *= values[d, n]
    for i in range(d + 1):
        for j in range(0 if pairs or i == d else i, i + 1):
            total, first, second = wide_zero(), values[i], values[j]
            for n in range(0, CHUNK, width(total)):
                own = load_lanes(total, first, n, width(total), 0)
                total = fma(own, load_lanes(total, second, n, width(total), 0), total)
            sums[i, j] += lane_sum(total)
            sums[j, i] = sums[i, j]


@kernel
def _pooled(sums: Array, i: int, j: int) -> Real:
    total = strong(0.0)
    for r in range(REPLICATES):
        total += sums[r, i, j]
    return total


@kernel
def _write_moments(plan: Array, sums: Array, out: Array) -> None:
    """Write the rows' covariance and then their mean, from all the replicates' sums.

    The last variables, which have no limits and were not drawn, are added in closed form.
    """
    d, limited = len(plan), 0
    weight = _pooled(sums, d, d)
    for j in range(d):
        out[d, j] = _pooled(sums, d, j) / weight
        if plan[j, UPPER] < INF:
            limited = j + 1
    for i in range(d):
        for j in range(d):
            out[i, j] = _pooled(sums, i, j) / weight - out[d, i] * out[d, j]
            if min(i, j) >= limited:
                out[i, j] += dot(plan[i][HEADER + limited :], plan[j][HEADER + limited :])


@kernel
def _error(sums: Array, moments: Array, pairs: bool, own: Array) -> Real:
    """Return the greatest error in a mean or half a variance, or with `pairs` a covariance."""
    d, worst = moments.shape[1], strong(0.0)
    for i in range(d + 1):
        for j in range(0 if pairs or i == d else i, min(i + 1, d)):
            unit = sqrt(moments[j, j]) * (2.0 * sqrt(moments[i, i]) if i < d else 1.0)
            for r in range(REPLICATES):
                weight = sums[r, d, d]
                own[r] = sums[r, i, j] / weight
                if i < d:
                    own[r] -= sums[r, d, i] * sums[r, d, j] / (weight * weight)
            error = rqmc.standard_error(own) / unit if unit != 0.0 else strong(0.0)
            worst = max(worst, error) if error == error else strong(INF)
    return rqmc.inflated(3.0 * worst)  # the greatest of many needs fewer standard errors than one


@kernel
def _undo_reordering(plan: Array, moments: Array, out: Array) -> None:
    """Write the rows' moments in the box's own order and units, without a common factor's."""
    d, size = len(plan), out.shape[1]
    for i in range(d - size, d):
        place, unit = int(plan[i, ORIGIN]), plan[i, UNIT]
        anchor = plan[i, LOWER if plan[i, WIDTH] < weights.THIN else CENTRE]
        out[size, place] = (anchor + moments[d, i]) * unit
        for j in range(d - size, d):
            out[place, int(plan[j, ORIGIN])] = moments[i, j] * (unit * plan[j, UNIT])


@deferred
def _integrate(given: Array, log_bound: Real, pairs: bool, out: Array) -> Real:
    """Double the points until the moments meet `TOLERANCE` or the budget. Return their error."""
    plan, d = contiguous(given), len(given)
    table, cost = sobol.scrambled(d, 0), rqmc.steps_per_point(plan)
    logs, values = np.zeros(CHUNK), np.zeros((d + 1, CHUNK))
    sums, moments = np.zeros((REPLICATES, d + 1, d + 1)), np.zeros((d + 1, d))
    done, count = 0, CHUNK
    while True:
        for first in range(done, count, CHUNK):
            for r in range(REPLICATES):
                if interrupted(CHUNK * cost):
                    return strong(INF)
                must_run(
                    weights.in_float64(plan, proposal.NORMAL, table[r], first, logs, values[:d])
                )
                _add_points(logs, log_bound, values, pairs, sums[r])
        _write_moments(plan, sums, moments)
        error = _error(sums, moments, pairs, np.zeros(REPLICATES))
        if error <= TOLERANCE or count >= 1 << sobol.COLUMNS or count * cost > _BUDGET:
            _undo_reordering(plan, moments, out)
            return error
        done, count = count, 2 * count


@deferred
def _with_common_factor(given: Array, pairs: bool, out: Array) -> Real:
    """Write the moments by a plan that draws the common factor first, and return their error."""
    plan, d = contiguous(given), len(given)
    rows, other = np.zeros(plan.shape), np.zeros((d + 1, plan.shape[1] + 1))
    for i in range(d):
        divide_row(plan[i], row_length(plan, i), d, rows[i])
    if not must_run(common_factor.reorder(rows, strong(0.0), other)):
        return strong(INF)
    fitted = rqmc.new_run(strong(INF), strong(0.0), 0)
    proposal.fit(other, fitted)
    if not fitted[proposal.LOG_CEILING] > -INF:
        return strong(INF)
    for row in other[1:]:
        source = rows[int(row[ORIGIN])]
        row[ORIGIN], row[UNIT] = source[ORIGIN], row[UNIT] * source[UNIT]
    return _integrate(other, fitted[proposal.LOG_CEILING], pairs, out)


@kernel(allocates=True)
def estimate(plan: Array, log_bound: Real, pairs: bool, out: Array) -> Real:
    """Write the covariance and then the mean, in the box's own order. Return their error.

    The plan has full rank and its tilts. Without `pairs`, which take more points, the entries off
    the diagonal have no meaning. If the plan misses `TOLERANCE`, the common factor is tried too.
    """
    error = must_run(_integrate(plan, log_bound, pairs, out))
    if error <= TOLERANCE or interrupted(0):
        return error
    other = np.zeros(out.shape)
    other_error = must_run(_with_common_factor(plan, pairs, other))
    if other_error < error:
        moves.copy(other, out)
    return min(error, other_error)
