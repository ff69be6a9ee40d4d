"""The tests of the ready-made domains, and the maps from free numbers onto them.

Each map is three kernels: one takes `u` to x and gives the log-Jacobian, one takes x back, and
one turns a gradient `g` in x into the gradient in `u` of the function plus the log-Jacobian.
"""

from nbdist._jit import (
    Array,
    Mask,
    Real,
    by_precision,
    copysign,
    fma,
    kernel,
    like,
    rint,
    select,
    sqrt,
    zero,
)
from nbdist.kernels.linalg import cholesky, definite
from nbdist.kernels.shared.rounded import tolerance
from nbdist.kernels.special.elementary import (
    EPSILON,
    INF,
    LARGEST,
    LOG_2,
    NAN,
    TINY,
    bounded,
    exp,
    expm1,
    hypot,
    log,
    log1p,
    maximum,
    minimum,
)

_LOG_LARGEST = (88.72283, 709.782712893384)


@kernel(simd=True)
def is_number(x: Real) -> Mask:
    return x == x


@kernel(simd=True)
def is_finite(x: Real) -> Mask:
    return abs(x) < INF


@kernel(simd=True)
def is_above_zero(x: Real) -> Mask:
    return x > 0.0


@kernel(simd=True)
def is_positive(x: Real) -> Mask:
    return (x > 0.0) & (x < INF)


@kernel(simd=True)
def is_between(x: Real, lower: Real, upper: Real) -> Mask:
    return (x >= lower) & (x <= upper) & (abs(x) < INF)


@kernel(simd=True)
def is_whole(x: Real) -> Mask:
    return (rint(x) == x) & (abs(x) < INF)


@kernel(simd=True)
def _grown(u: Real) -> Real:
    """Return ``exp(u)``, short of 0 and infinity."""
    return minimum(maximum(exp(u), by_precision(u, TINY)), by_precision(u, LARGEST))


@kernel(simd=True)
def _growth(u: Real) -> tuple[Real, Real, Real]:
    """Return `_slope`'s results for `_grown`.

    Where that has stopped at the largest float, the log-Jacobian turns and falls. If it rose on, a
    posterior would be highest out there.
    """
    limit = by_precision(u, _LOG_LARGEST)
    past = u > limit
    return (
        select(past, 0.0, _grown(u)),
        select(past, 2.0 * limit - u, u),
        select(past, -1.0, zero(u) + 1.0),
    )


@kernel(simd=True)
def _slope(u: Real, lower: Real, upper: Real) -> tuple[Real, Real, Real]:
    """Return the derivative of `to_interval`, its logarithm, and that logarithm's derivative."""
    odds = exp(-abs(u))
    both, neither = (lower > -INF) & (upper < INF), (lower == -INF) & (upper == INF)
    logistic = (upper - lower) * odds / ((1.0 + odds) * (1.0 + odds))
    log_logistic = log(upper - lower) - abs(u) - 2.0 * log1p(odds)
    tanh = copysign(expm1(-abs(u)) / (1.0 + odds), u)
    slope, log_slope, bend = _growth(u)
    return (
        select(both, logistic, select(neither, 1.0, select(lower > -INF, slope, -slope))),
        select(both, log_logistic, select(neither, 0.0, log_slope)),
        select(both, -tanh, select(neither, 0.0, bend)),
    )


@kernel(simd=True)
def off_the_ends(x: Real, lower: Real, upper: Real) -> Real:
    """Move a number that has rounded onto an end, where a density may be infinite, just inside."""
    step = maximum(bounded(abs(x)) * by_precision(x, EPSILON), by_precision(x, TINY))
    step = minimum(step, 0.5 * upper - 0.5 * lower)
    return select(x == lower, x + step, select(x == upper, x - step, x))


@kernel(simd=True)
def to_interval(u: Real, lower: Real, upper: Real) -> Real:
    """Map a number into an interval: as it is, by an exponential, or by the logistic function."""
    odds = exp(-abs(u))
    gap = (upper - lower) * (odds / (1.0 + odds))
    one_sided = select(lower > -INF, lower + _grown(u), select(upper < INF, upper - _grown(u), u))
    both = (lower > -INF) & (upper < INF)
    x = select(both, select(u < 0.0, lower + gap, upper - gap), one_sided)
    return off_the_ends(x, lower, upper)


@kernel(simd=True)
def interval_log_jacobian(u: Real, lower: Real, upper: Real) -> Real:
    return _slope(u, lower, upper)[1]


@kernel(simd=True)
def from_interval(x: Real, lower: Real, upper: Real) -> Real:
    above, below = log(x - lower), log(upper - x)
    one_sided = select(lower > -INF, above, select(upper < INF, below, x))
    return select((lower > -INF) & (upper < INF), above - below, one_sided)


@kernel(simd=True)
def pull_from_interval(u: Real, g: Real, lower: Real, upper: Real) -> Real:
    slope, _, bend = _slope(u, lower, upper)
    return fma(g, slope, bend)


@kernel(simd=True)
def is_simplex(x: Array, rounding: Real) -> Mask:
    total, proper = zero(x), zero(x) == 0.0
    for i in range(len(x)):
        total += x[i]
        proper &= x[i] >= 0.0
    return proper & (abs(total - 1.0) <= tolerance(total, rounding, len(x)))


@kernel
def _log_partition(u: Array) -> Real:
    """Return the logarithm of the sum of the exponentials of `u` and of 0."""
    top = zero(u)
    for i in range(len(u)):
        top = maximum(u[i], top)
    total = exp(-top)
    for i in range(len(u)):
        total += exp(u[i] - top)
    return top + log(total)


@kernel
def to_simplex(u: Array, out: Array) -> Real:
    """Write the softmax of `u` and a last 0."""
    shift, total = _log_partition(u), zero(u)
    for i in range(len(out)):
        log_share = (u[i] if i < len(u) else zero(u)) - shift
        out[i] = _grown(log_share)
        total += log_share
    return total


@kernel
def from_simplex(x: Array, out: Array) -> None:
    for i in range(len(out)):
        out[i] = log(x[i]) - log(x[len(out)])


@kernel
def pull_from_simplex(u: Array, x: Array, g: Array, out: Array) -> None:
    mean = zero(x, g)
    for i in range(len(x)):
        mean = fma(x[i], g[i], mean)
    for i in range(len(u)):
        out[i] = fma(x[i], g[i] - mean - like(x, len(x)), 1.0)


@kernel(simd=True)
def is_cholesky(x: Array, rounding: Real) -> Mask:
    return cholesky.is_factor(x)


@kernel
def _place(i: int, j: int) -> int:
    """Return where entry (i, j) of a lower triangle lies, when its rows follow each other."""
    return i * (i + 1) // 2 + j


@kernel
def to_cholesky(u: Array, out: Array) -> Real:
    """Write the rows of a lower triangle, with exponentials on its diagonal."""
    total = zero(u)
    for i in range(len(out)):
        for j in range(i):
            out[i, j], out[j, i] = u[_place(i, j)], 0.0
        out[i, i] = _grown(u[_place(i, i)])
        total += _growth(u[_place(i, i)])[1]
    return total


@kernel
def from_cholesky(x: Array, out: Array) -> None:
    for i in range(len(x)):
        for j in range(i + 1):
            out[_place(i, j)] = log(x[i, i]) if i == j else x[i, j]


@kernel
def pull_from_cholesky(u: Array, x: Array, g: Array, out: Array) -> None:
    for i in range(len(x)):
        slope, _, bend = _growth(u[_place(i, i)])
        for j in range(i + 1):
            out[_place(i, j)] = fma(g[i, i], slope, bend) if i == j else g[i, j]


@kernel(simd=True)
def is_correlation_cholesky(x: Array, rounding: Real) -> Mask:
    proper = cholesky.is_factor(x)
    for i in range(len(x)):
        square = zero(x)
        for j in range(i + 1):
            square = fma(x[i, j], x[i, j], square)
        proper &= abs(square - 1.0) <= tolerance(square, rounding, 1)
    return proper


@kernel
def _tanh_and_log_sech(u: Real) -> tuple[Real, Real]:
    change = expm1(-2.0 * abs(u))
    return copysign(change / (2.0 + change), u), -abs(u) - log1p(0.5 * change)


@kernel
def to_correlation_cholesky(u: Array, out: Array) -> Real:
    """Write rows of length 1, in which each entry takes the share ``tanh(u)`` of what is left."""
    total = zero(u)
    for i in range(len(out)):
        log_left = zero(u)
        for j in range(i):
            share, log_sech = _tanh_and_log_sech(u[_place(i - 1, j)])
            out[i, j], out[j, i] = share * exp(log_left), 0.0
            total += fma(2.0, log_sech, log_left)
            log_left += log_sech
        out[i, i] = _grown(log_left)
    return total


@kernel
def from_correlation_cholesky(x: Array, out: Array) -> None:
    for i in range(len(x)):
        left = x[i, i]
        for j in range(i - 1, -1, -1):
            sinh = abs(x[i, j]) / left
            asinh = log1p(fma(sinh, sinh / (1.0 + hypot(sinh, 1.0)), sinh))
            out[_place(i - 1, j)], left = copysign(asinh, x[i, j]), hypot(x[i, j], left)


@kernel
def pull_from_correlation_cholesky(u: Array, x: Array, g: Array, out: Array) -> None:
    for i in range(len(x)):
        left, later = x[i, i], g[i, i] * x[i, i]
        for j in range(i - 1, -1, -1):
            share, log_sech = _tanh_and_log_sech(u[_place(i - 1, j)])
            own = g[i, j] * left * exp(log_sech)
            out[_place(i - 1, j)] = fma(-share, later + like(x, i - j + 1), own)
            left, later = hypot(x[i, j], left), fma(g[i, j], x[i, j], later)


@kernel
def to_positive_definite(u: Array, out: Array) -> Real:
    """Write ``L L.T`` for the L of `to_cholesky`."""
    d = len(out)
    total = to_cholesky(u, out.T) + like(u, d) * LOG_2
    for i in range(d):
        total = fma(like(u, d - i), u[_place(i, i)], total)
    definite.multiply_out(out)
    return total


@kernel
def from_positive_definite(x: Array, out: Array) -> None:
    """Factor `x` straight into the rows of `out`."""
    for i in range(len(x)):
        for j in range(i + 1):
            entry = x[i, j] + zero(out)
            for k in range(j):
                entry = fma(-out[_place(i, k)], out[_place(j, k)], entry)
            out[_place(i, j)] = sqrt(entry) if i == j else entry / out[_place(j, j)]
    symmetric = cholesky.is_symmetric(x, tolerance(x, 0.0, 1))
    for i in range(len(x)):
        pivot = out[_place(i, i)]
        out[_place(i, i)] = log(pivot) if symmetric and pivot > 0.0 else NAN


@kernel
def pull_from_positive_definite(u: Array, x: Array, g: Array, out: Array) -> None:
    d = len(x)
    for j in range(d):
        pivot = _grown(u[_place(j, j)])
        for i in range(j, d):
            total = (g[i, j] + g[j, i]) * pivot
            for k in range(j + 1, d):
                total = fma(g[i, k] + g[k, i], u[_place(k, j)], total)
            out[_place(i, j)] = fma(total, pivot, like(x, d - j + 1)) if i == j else total
