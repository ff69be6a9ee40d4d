"""Reduce a basis to one with bounded entries, by Gauss-Jordan exchanges.

Y is (n + m) x m, and m of its rows, the basic ones, form the identity. An exchange pivots on a
large entry: column operations turn its row into a unit vector, and that row becomes basic. The
columns span the same space as before. This is the maxvol algorithm (Knuth 1985; Goreinov,
Oseledets, Savostyanov, Tyrtyshnikov and Zamarashkin 2010). It ends, because each exchange
multiplies the determinant of the original basic rows by the pivot.

Any large entry will do as a pivot, and the largest is not the best: where a huge row crosses a
huge column, its fill-in would round all the other entries away. So pivots are chosen for the
least fill-in, by Markowitz's rule applied to the entries' exponents.

An entry is held as a mantissa and an exponent, so nothing overflows or underflows. SIMD lanes
pivot differently, so an index is a `Real`, and masks pick its entries out.
"""

from nbdist._jit import (
    Array,
    Mask,
    Real,
    any_lane,
    by_precision,
    copysign,
    fma,
    kernel,
    like,
    pow2,
    select,
    split_exponent,
    zero,
)
from nbdist.kernels.special.elementary import INF, LOG_2, TINY, log, maximum

_BOUND = 3.0  # the largest exponent in the result
_ZERO = -1e6  # the exponent of 0
_NEGLIGIBLE = -80.0  # a term this many powers of two below another is lost beside it
_PIVOT_WEIGHT = 0.9
_MOST_EXCHANGES = 100  # for each column; about one is usual


@kernel(simd=True)
def split(value: Real, exponent: Real) -> tuple[Real, Real]:
    """Return the mantissa and the exponent of ``value * 2**exponent``."""
    mantissa, own = split_exponent(abs(value))
    is_zero = abs(value) < by_precision(value, TINY)
    return select(is_zero, 0.0, copysign(mantissa, value)), select(is_zero, _ZERO, own + exponent)


@kernel(simd=True)
def _pick(mantissas: Array, exponents: Array, index: Real) -> tuple[Real, Real]:
    """Return one entry of a vector; 0 for an index of -1."""
    mantissa, exponent = zero(index), zero(index) + _ZERO
    for k in range(len(mantissas)):
        mantissa = select(index == k, mantissas[k], mantissa)
        exponent = select(index == k, exponents[k], exponent)
    return mantissa, exponent


@kernel(simd=True)
def _choose_pivot(exponents: Array, active: Mask, column_means: Array) -> tuple[Real, Real]:
    """Return the row and the column of the next pivot, or -1 twice if all entries are bounded.

    Pivot (i, j) adds ``Y[k, j] Y[i, l] / Y[i, j]`` to entry (k, l). The mean exponent of that
    fill-in is the mean over column j, plus that over row i, less the pivot's own. Entries below 1
    count as 1. The mean also rewards fill-in that is harmless already, so the pivot's exponent is
    weighted a little less. On random patterns of outliers, 0.9 to 0.95 lost the fewest digits.
    """
    rows, m = exponents.shape
    per_row = 1.0 / like(exponents, rows - m)
    per_column = 1.0 / like(exponents, max(m, 2))  # so that one column pivots on its largest entry
    for j in range(m):
        total = zero(exponents)
        for i in range(rows):
            total += maximum(exponents[i, j], 0.0)
        column_means[j] = total * per_row
    least = zero(exponents) + INF
    row = column = zero(exponents) - 1.0
    for i in range(rows):
        total = zero(exponents)
        for j in range(m):
            total += maximum(exponents[i, j], 0.0)
        row_mean = total * per_column
        for j in range(m if any_lane(total > _BOUND) else 0):
            fill_in = fma(-_PIVOT_WEIGHT, exponents[i, j], row_mean + column_means[j])
            better = active & (exponents[i, j] > _BOUND) & (fill_in < least)
            least = select(better, fill_in, least)
            row, column = select(better, like(row, i), row), select(better, like(row, j), column)
    return row, column


@kernel(simd=True)
def _exchange(
    Y: Array, exponents: Array, row: Real, column: Real, top: Array, top_exponents: Array
) -> tuple[Real, Real]:
    """Pivot on an entry and return it; 1 in lanes that have no pivot. `top` holds its row."""
    rows, m = Y.shape
    pivot, pivot_exponent = zero(Y) + 1.0, zero(Y)
    for j in range(m):
        top[j], top_exponents[j] = _pick(Y[:, j], exponents[:, j], row)
        pivot = select(column == j, top[j], pivot)
        pivot_exponent = select(column == j, top_exponents[j], pivot_exponent)
        # With -1 here and 0 in the column itself, the update below divides it by the pivot.
        top[j] = select(column == j, -1.0, top[j])
        top_exponents[j] = select(column == j, 0.0, top_exponents[j])
    inverse = 1.0 / pivot
    for i in range(rows):
        side, side_exponent = _pick(Y[i], exponents[i], column)
        # A row with 0 in the pivot's column must not be rounded, as other lanes may skip it.
        divisor, reciprocal = select(side == 0.0, 1.0, pivot), select(side == 0.0, 1.0, inverse)
        for j in range(m if any_lane(side != 0.0) else 0):
            own_exponent = select(column == j, _ZERO, exponents[i, j])
            fill_exponent = (side_exponent - pivot_exponent) + top_exponents[j]
            common = maximum(own_exponent, fill_exponent)
            own = Y[i, j] * pow2(maximum(own_exponent - common, _NEGLIGIBLE))
            factor = top[j] * pow2(maximum(fill_exponent - common, _NEGLIGIBLE))
            # Kahan's 2 x 2 determinant, so that a matrix of rank one leaves exact zeros.
            fill = side * factor
            value = (fma(own, divisor, -fill) - fma(side, factor, -fill)) * reciprocal
            Y[i, j], exponents[i, j] = split(value, common)
    return pivot, pivot_exponent


@kernel(simd=True)
def reduce(
    Y: Array, exponents: Array, basic: Array, active: Mask, first: Array, second: Array
) -> Real:
    """Bound the entries of ``Y * 2**exponents`` where `active` holds; its top is the identity.

    Return the logarithm of the pivots' product. Row ``basic[j]`` ends as unit vector j. `first`
    and `second` are scratch of length m.
    """
    m = len(basic)
    for j in range(m):
        basic[j] = like(Y, j)
    log_mantissas = total_exponent = zero(Y)
    for _ in range(_MOST_EXCHANGES * m):
        row, column = _choose_pivot(exponents, active, first)
        if not any_lane(row >= 0.0):
            break
        pivot, exponent = _exchange(Y, exponents, row, column, first, second)
        log_mantissas += log(abs(pivot))
        total_exponent += exponent
        for j in range(m):
            basic[j] = select(column == j, row, basic[j])
    return fma(total_exponent, LOG_2, log_mantissas)
