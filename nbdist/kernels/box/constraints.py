"""Linear constraints ``lower < a . z <= upper`` on a vector z, as the rows of one matrix.

A row has `HEADER` named columns, and then its coefficients a.

A *plan* is such a matrix in triangular form. A row's last nonzero coefficient is 1, so the row
bounds that variable given the earlier ones. A singular matrix has fewer variables than rows: a row
with no variable of its own is *dependent*, and follows the row whose variable it also bounds.
"""

import numpy as np

from nbdist._jit import Array, Real, Result, kernel, strong, view
from nbdist._jit.deferred import deferred
from nbdist._jit.lanes import numbers
from nbdist.kernels.linalg import blas
from nbdist.kernels.linalg.vectors import length

LOWER, UPPER = 0, 1
WIDTH = 2  # upper - lower, taken before the limits were shifted, so a narrow one has its digits
VARIABLE = 3  # in a plan, the index of the variable that the row bounds
ORIGIN, UNIT = 4, 5  # the row is the original one of index ORIGIN, divided by UNIT
TILT = 6  # the mean from which the row's variable is proposed
TILT_CHANGE = 7  # how that changes with a t's scale
CENTRE = 8  # the value of a . z at the saddle point of the tilting
HEADER = 9


@kernel(allocates=True)
def new_constraints(rows: int, variables: int) -> Array:
    """Return a matrix of constraints that is all zeros."""
    return np.zeros((rows, HEADER + variables))


@kernel
def contiguous(matrix: Array) -> Array:
    """Return a contiguous matrix under that type, which a deferred function's arguments lose."""
    return Result(view(numbers(matrix), 0, matrix.shape))


@kernel
def coefficients(row: Array) -> Array:
    """Return a view of a row's coefficients."""
    return Result(view(row, HEADER, (len(row) - HEADER,)))


@kernel(inline=False)
def row_length(constraints: Array, i: int) -> Real:
    """Return the length of row i's coefficients, which is the standard deviation of ``a . z``."""
    return length(coefficients(constraints[i]))


@kernel
def set_limits(row: Array, lower: Real, upper: Real, centre: Real) -> None:
    """Write limits of any precision to a row, measured from `centre`."""
    low, high = np.float64(lower), np.float64(upper)
    row[LOWER] = low - centre
    row[UPPER] = high - centre
    row[WIDTH] = 0.0 if low >= high else high - low


@kernel(inline=False)
def divide_row(row: Array, divisor: Real, count: int, out: Array) -> None:
    """Write a constraint over `divisor`, as far as its first `count` coefficients."""
    first, second = row[LOWER] / divisor, row[UPPER] / divisor
    out[LOWER], out[UPPER] = min(first, second), max(first, second)
    out[WIDTH] = row[WIDTH] / abs(divisor)
    out[VARIABLE], out[ORIGIN], out[UNIT] = row[VARIABLE], row[ORIGIN], row[UNIT] * divisor
    out[TILT] = out[TILT_CHANGE] = out[CENTRE] = 0.0
    for j in range(np.uint64(HEADER), np.uint64(HEADER + count)):
        out[j] = row[j] / divisor


@kernel
def copy_row(row: Array, count: int, out: Array) -> None:
    """Copy a constraint, as far as its first `count` coefficients."""
    for j in range(np.uint64(HEADER + count)):
        out[j] = row[j]


@kernel
def distance(constraints: Array) -> Real:
    """Return the distance from 0 of the furthest of the rows' intervals."""
    furthest = strong(0.0)
    for i in range(len(constraints)):
        furthest = max(furthest, max(constraints[i, LOWER], -constraints[i, UPPER]))
    return furthest


@kernel
def variable_of(plan: Array, i: int) -> int:
    """Return the index of the variable that row i bounds."""
    return int(plan[i, VARIABLE])


@kernel
def count_variables(plan: Array) -> int:
    """Return the number of variables, which is the rank of the constraints."""
    return variable_of(plan, len(plan) - 1) + 1


@kernel
def is_dependent(plan: Array, i: int) -> bool:
    """Tell whether row i bounds the same variable as the row before it."""
    return i > 0 and variable_of(plan, i) == variable_of(plan, i - 1)


@deferred
def gram(rows: Array, out: Array) -> Real:
    """Write ``rows rows'`` by BLAS."""
    blas.gram(rows, out)
    return strong(0.0)
