"""Normalise a box's constraints, split them into independent blocks, and estimate each block."""

import numpy as np

from nbdist._jit import Array, Real, kernel, sqrt, strong, view
from nbdist._jit.deferred import deferred, must_run
from nbdist._jit.interrupts import interrupted
from nbdist._jit.scratch import on_stack
from nbdist.kernels.box import exact, proposal, reordering, selection
from nbdist.kernels.box.accuracy import LARGEST_ERROR
from nbdist.kernels.box.constraints import (
    HEADER,
    LOWER,
    UPPER,
    WIDTH,
    coefficients,
    contiguous,
    copy_row,
    count_variables,
    distance,
    divide_row,
    new_constraints,
    row_length,
)
from nbdist.kernels.box.proposal import is_t
from nbdist.kernels.box.rqmc import BUDGET, ERROR, new_run
from nbdist.kernels.special.elementary import INF

MOST_COORDINATES = 1000

_UNCORRELATED = 1e-15  # a smaller correlation is rounding


@kernel(allocates=True)
def log_probability(
    constraints: Array, df: Real, log_condition: Real, rtol: Real, pool: int
) -> tuple[Real, Real]:
    """Return the log-probability that a spherical t meets the constraints, and its error.

    Unless `log_condition` is 0, it is the last row's log-probability, and the result is conditional
    on that row. The constraints are overwritten. A `pool` of threads, if not 0, shares the
    replicates, which changes no bit of the result.
    """
    error = on_stack(1, df)
    error[0] = 0.0
    value = must_run(_estimate(constraints, df, log_condition, rtol, pool, error))
    return value, error[0]


@kernel
def _normalise(constraints: Array) -> int:
    """Move the rows that limit anything to the top, with unit length, and return their count.

    The result is -1 if the box is empty.
    """
    count = 0
    for i in range(len(constraints)):
        row, size = constraints[i], row_length(constraints, i)
        lower, upper = row[LOWER], row[UPPER]
        if not row[WIDTH] > 0.0 or (size == 0.0 and not lower < 0.0 <= upper):
            return -1
        if (size != 0.0) & ((lower / size > -INF) | (upper / size < INF)):
            divide_row(row, size, len(row) - HEADER, constraints[count])
            count += 1
    return count


@kernel
def _is_cone(constraints: Array) -> bool:
    """Tell whether all the finite limits are 0, so that a t has the normal's probability."""
    is_cone = True
    for i in range(len(constraints)):
        lower, upper = constraints[i, LOWER], constraints[i, UPPER]
        is_cone &= ((lower == 0.0) & (upper == INF)) | ((lower == -INF) & (upper == 0.0))
    return is_cone


@deferred
def _estimate(
    given: Array, df: Real, log_condition: Real, rtol: Real, pool: int, error: Array
) -> Real:
    whole = contiguous(given)
    count = _normalise(whole)
    if count <= 0:
        return strong(-INF if count else 0.0)
    constraints = view(whole, 0, (count, whole.shape[1]))
    rtol = min(rtol, LARGEST_ERROR)
    has_scale = is_t(df) and not _is_cone(constraints)
    if distance(constraints) > (1.7e308 if has_scale else 1e154):  # even the logarithm overflows
        return strong(-INF)
    if has_scale:  # which ties all the blocks together
        value = _of_block(constraints, df, log_condition, rtol, strong(BUDGET), 0, pool, error)
        return min(must_run(value), 0.0)
    return _of_independent_blocks(constraints, log_condition, rtol, pool, error)


@kernel
def _label_blocks(constraints: Array, labels: Array, stack: Array) -> int:
    """Number the connected components of the rows' correlations from 1, and return their count."""
    count = 0
    for first in range(len(labels)):
        if labels[first]:
            continue
        count += 1
        labels[first], stack[0] = count, first
        depth = 1
        while depth:
            depth -= 1
            row = coefficients(constraints[stack[depth]])
            while len(row) > 1 and row[-1] == 0.0:  # skip the zeros of a triangular root
                row = view(row, 0, (len(row) - 1,))
            for i in range(first + 1, len(labels)):
                if labels[i]:
                    continue
                if abs(reordering.long_dot(row, coefficients(constraints[i]))) > _UNCORRELATED:
                    labels[i], stack[depth] = count, i
                    depth += 1
    return count


@deferred
def _of_independent_blocks(
    given: Array, log_condition: Real, rtol: Real, pool: int, error: Array
) -> Real:
    """Return the sum of the log-probabilities of a normal's blocks.

    The blocks that need random points share the budget and the squared error by their sizes.
    """
    constraints, (m, width) = contiguous(given), given.shape
    labels, sizes = np.zeros(m, np.intp), np.zeros(m + 1, np.intp)
    count = _label_blocks(constraints, labels, np.zeros(m, np.intp))
    for i in range(m):
        sizes[labels[i]] += 1
    sampled = 0
    for i in range(m):
        sampled += sizes[labels[i]] > 2
    total, squared_error = strong(0.0), strong(0.0)
    for label in range(1, count + 1):
        block = constraints
        if count > 1:
            block, k = new_constraints(sizes[label], width - HEADER), 0
            for i in range(m):
                if labels[i] == label:
                    copy_row(constraints[i], width - HEADER, block[k])
                    k += 1
        fraction = np.float64(len(block)) / max(sampled, len(block))
        condition = log_condition if labels[m - 1] == label else strong(0.0)
        own_rtol, budget, seed = rtol * sqrt(fraction), BUDGET * fraction, label - 1
        error[0] = 0.0
        value = _of_block(block, strong(INF), condition, own_rtol, budget, seed, pool, error)
        total += min(must_run(value), 0.0)
        squared_error += error[0] * error[0]  # as each block has points of its own
        if interrupted(100 + block.size):
            squared_error = strong(INF)
            break
    error[0] = sqrt(squared_error)
    return total


@deferred
def _of_block(
    given: Array,
    df: Real,
    log_condition: Real,
    rtol: Real,
    budget: Real,
    seed: int,
    pool: int,
    error: Array,
) -> Real:
    """Return one block's log-probability, and write its error unless it is exact."""
    constraints, (m, width) = contiguous(given), given.shape
    if m == 1 and log_condition != 0.0:
        return strong(0.0)
    log_scale = proposal.rescale(constraints, df) if m > 1 else strong(0.0)
    plan = new_constraints(m, min(m, width - HEADER))
    threshold = strong(1e-18) if m == 2 else selection.rank_threshold(rtol)
    if not must_run(reordering.reorder(constraints, threshold, -1, plan)):
        error[0] = INF
        return strong(0.0)
    if count_variables(plan) == 1:
        return exact.of_one_variable(plan, df, log_scale) - log_condition
    if m == 2 and not is_t(df):
        return exact.of_two_normals(plan, log_condition)
    run = new_run(df, log_scale, seed)
    value = selection.log_probability(constraints, plan, run, log_condition, rtol, budget, pool)
    error[0] = run[ERROR]
    return value
