"""Bring constraints into triangular form, with the variable reordering of Gibson et al. (1994).

This is Gram-Schmidt on the rows of a root, since a covariance would square the condition number.
The next row is always the least likely one, given the conditional means of the variables so far.
"""

import numpy as np

from nbdist._jit import Array, Real, fma, kernel, sqrt, strong, view
from nbdist._jit.deferred import deferred
from nbdist._jit.interrupts import interrupted
from nbdist._jit.lanes import lane_sum, load_lanes, numbers, zeros
from nbdist._jit.scratch import acquire, release
from nbdist.kernels.box import univariate
from nbdist.kernels.box.constraints import (
    HEADER,
    LOWER,
    ORIGIN,
    UNIT,
    UPPER,
    VARIABLE,
    WIDTH,
    coefficients,
    contiguous,
    divide_row,
    row_length,
)
from nbdist.kernels.special.elementary import INF

_LANES = 8
_zero_lanes = zeros(_LANES)
_ROUNDING = 1e-15


@kernel(inline=False)
def long_dot(a: Array, b: Array) -> Real:
    """Return the inner product of two contiguous vectors, with lanes along them."""
    total = _zero_lanes()
    for j in range(0, len(a), _LANES):
        count = len(a) - j
        total = fma(load_lanes(total, a, j, count, 0), load_lanes(total, b, j, count, 0), total)
    return lane_sum(total)


@kernel
def _project_out(residual: Array, direction: Array) -> tuple[Real, Real]:
    """Remove a row's component along a unit direction. Return it, and the length that is left."""
    products = squares = _zero_lanes()
    for j in range(np.uint64(len(residual))):
        products = fma(residual[j], direction[j], products)
    along = lane_sum(products)
    for j in range(np.uint64(len(residual))):
        left = residual[j] = fma(-along, direction[j], residual[j])
        squares = fma(left, left, squares)
    return along, max(sqrt(lane_sum(squares)), 1e-150)


@kernel
def _start(constraints: Array, rows: Array, residuals: Array) -> None:
    """Scale each row to unit length, with the sign that gives it an upper limit."""
    for i in range(len(rows)):
        source, row = constraints[i], rows[i]
        size = row_length(constraints, i) * (-1.0 if source[UPPER] == INF else 1.0)
        divide_row(source, size, 0, row)
        row[ORIGIN], row[UNIT] = i, size
        given, residual = coefficients(source), residuals[i]
        for j in range(np.uint64(len(residual))):
            residual[j] = given[j] / size if j < np.uint64(len(given)) else 0.0


@kernel
def _standardised(row: Array, mean: Real, sd: Real) -> tuple[Real, Real, Real]:
    return (row[LOWER] - mean) / sd, (row[UPPER] - mean) / sd, row[WIDTH] / sd


@kernel
def _least_likely(rows: Array, means: Array, sds: Array) -> int:
    """Return the index of the least likely of the rows that are left, or -1 if none is."""
    best, lowest = -1, strong(INF)
    for i in range(len(rows)):
        sd = sds[i]
        if sd > 0.0:
            a, b, width = _standardised(rows[i], means[i], sd)
            value = univariate.log_mass(a, b, width) if (b < INF) | (a > -INF) else strong(1.0)
            if (best < 0) | (value < lowest):
                best, lowest = i, value
    return best


@kernel
def _resolution(row: Array, pivot: Array, along: Real, pivot_sd: Real) -> Real:
    """Return the least change in a row's value that could matter to the probability.

    It is small if the interval is narrow, or far out, or leaves little of the pivot's interval.
    """
    lower, upper = row[LOWER], row[UPPER]
    own = min(row[WIDTH], 1.0 / (1.0 + min(abs(lower), abs(upper))))
    first, second = pivot[LOWER] * along / pivot_sd, pivot[UPPER] * along / pivot_sd
    overlap = min(upper, max(first, second)) - max(lower, min(first, second))
    return overlap if overlap < own else own


@kernel(inline=False)
def _place(row: Array, k: int, coefficient: Real, plan: Array, place: int) -> None:
    """Write a row to the plan as a bound on variable k, in which it has that coefficient."""
    row[HEADER + k], row[VARIABLE] = coefficient, k
    divide_row(row, coefficient, k + 1, plan[place])


@kernel
def _triangularise(
    constraints: Array, threshold: Real, first: int, work: Array, plan: Array
) -> int:
    """Return the number of rows that were written to the plan."""
    m, rank = len(plan), constraints.shape[1] - HEADER
    panels = (rank + _LANES - 1) // _LANES
    # Given the variables so far: each row's mean, its standard deviation (0 once it is placed), its
    # coefficients on those variables, and its component orthogonal to them.
    means, sds, rows = view(work, 0, (m,)), view(work, m, (m,)), view(work, 2 * m, plan.shape)
    scratch = acquire(m * panels, _zero_lanes())
    residuals = view(scratch, 0, (m, panels))
    _start(constraints, rows, view(numbers(scratch), 0, (m, panels * _LANES)))
    for i in range(m):
        sds[i] = 1.0
    placed = 0
    for k in range(m):
        best = first if (k == 0) & (first >= 0) else _least_likely(rows, means, sds)
        if best < 0 or interrupted(m * (10 + panels)):
            break
        pivot, direction, pivot_sd = rows[best], residuals[best], sds[best]
        _place(pivot, k, pivot_sd, plan, placed)
        placed += 1
        sds[best] = 0.0
        mean = univariate.moments(*_standardised(pivot, means[best], pivot_sd))[0]
        for j in range(panels):
            direction[j] = direction[j] / pivot_sd
        for i in range(m):
            if sds[i] > 0.0:
                row = rows[i]
                along, sd = _project_out(residuals[i], direction)
                row[HEADER + k] = along
                means[i] = fma(along, mean, means[i])
                least = threshold * _resolution(row, pivot, along, pivot_sd)
                if (threshold > 0.0) & ((k + 1 == rank) | (sd <= max(least, _ROUNDING * (k + 4)))):
                    _place(row, k, along, plan, placed)
                    placed += 1
                    sd = strong(0.0)
                sds[i] = sd
    release(scratch)
    return placed


@deferred
def reorder(constraints: Array, threshold: Real, first: int, plan: Array) -> Real:
    """Write the plan, over zeros, of constraints that have no zero row.

    Row `first` goes first, unless that is -1. A row becomes dependent once its conditional standard
    deviation is under `threshold` times its `_resolution`, and never if `threshold` is 0. The
    result is 1, or 0 if it was interrupted.
    """
    work = np.zeros(2 * len(plan) + plan.size)
    placed = _triangularise(contiguous(constraints), threshold, first, work, contiguous(plan))
    return strong(1.0 if placed == len(plan) else 0.0)
