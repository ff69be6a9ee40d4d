"""What the Wishart and its inverse share: both densities depend on Bartlett's factor alone.

With Cholesky factors L of the point and F of the scale, it is the lower triangular
``A = F^-1 L`` for the Wishart and ``A = L^-1 F`` for the inverse. In ``r = diag(A)**2 / df``,

    2 log f = df sum(log(r) - r + 1) -+ (d + 1) sum(log(r)) - sum(A[i, j]**2 for j < i)

whose terms stay of order 1 at a typical point however large `df` is, as do those of log Z.
One d x d array, `pair`, holds L and, above the diagonal, the rest of A transposed.
"""

from nbdist._jit import Array, Real, any_lane, by_precision, fma, kernel, like, select, view, zero
from nbdist._jit.deferred import ran
from nbdist._jit.scratch import acquire, release
from nbdist.kernels import random
from nbdist.kernels.covariance.adjoint import Adjoint
from nbdist.kernels.covariance.protocol import BareFactor, Factored, Side
from nbdist.kernels.linalg import any_size, large
from nbdist.kernels.linalg.sizes import suits_blas
from nbdist.kernels.shared import rounded
from nbdist.kernels.special.elementary import (
    INF,
    LOG_2PI,
    LOG_PI,
    NAN,
    TINY,
    isnan,
    log,
    log1p,
    log1pmx,
)
from nbdist.kernels.special.gamma import digamma_error, stirling_error


@kernel(simd=True)
def _divide(top: Side, bottom: Side, pair: Array) -> None:
    """Write ``bottom^-1 top``, transposed, above the diagonal of `pair`."""
    d = len(pair)
    if suits_blas(d, pair) and ran(large.divide(top.lower(), bottom.lower(), pair)):
        return
    for j in range(d - 1):
        first = top.entry(j, j) / bottom.entry(j, j)
        for i in range(j + 1, d):
            total = fma(-bottom.entry(i, j), first, top.entry(i, j))
            for k in range(max(j + 1, bottom.columns(i)[0]), i):
                total = fma(-bottom.entry(i, k), pair[j, k], total)
            pair[j, i] = total / bottom.entry(i, i)


@kernel(simd=True, inline=False)
def decompose(x: Array, F: Side, inverse: bool, rounding: Real, pair: Array) -> None:
    """Fill `pair`. Its last entry is NaN unless `x` is symmetric and positive definite."""
    any_size.factorize(x, pair)
    last, symmetric = len(x) - 1, any_size.is_symmetric(x, rounded.tolerance(x, rounding, 1))
    pair[last, last] = select(symmetric, pair[last, last], NAN)
    if inverse:
        _divide(F, BareFactor(pair), pair)
    else:
        _divide(BareFactor(pair), F, pair)


@kernel(simd=True)
def _diagonal(x: Array, F: Side, inverse: bool, pair: Array, j: int) -> tuple[Real, Real]:
    """Return ``A[j, j]`` and its square.

    A large `df` magnifies the square's rounding errors, so it comes from the pivot itself.
    """
    pivot, scale = x[j, j] + zero(pair), F.entry(j, j)
    for k in range(j):
        pivot = fma(-pair[j, k], pair[j, k], pivot)
    if inverse:
        return scale / pair[j, j], scale / pivot * scale
    return pair[j, j] / scale, pivot / scale / scale


@kernel(simd=True, inline=False)
def _log_far_ratio(point: Real, scale: Real, df: Real, inverse: bool) -> Real:
    """Return ``log(r)`` from the diagonals of L and F, where r leaves the range of floats."""
    gap = 2.0 * (log(point) - log(scale))
    return (-gap if inverse else gap) - log(df)


@kernel(simd=True)
def log_weight(
    x: Array, df: Real, F: Side, inverse: bool, rounding: Real, pair: Array
) -> tuple[Real, Real]:
    """Fill `pair`, and return ``log f`` and ``sum(log(r))``."""
    decompose(x, F, inverse, rounding, pair)
    d, total, logdet = len(x), zero(pair), zero(pair)
    for j in range(d):
        square = _diagonal(x, F, inverse, pair, j)[1]
        ratio, offset, tiny = square / df, (square - df) / df, by_precision(pair, TINY)
        log_ratio, far = log(ratio), (ratio < tiny) | (square < tiny) | (ratio == INF)
        if any_lane(far):
            log_far = _log_far_ratio(pair[j, j], F.entry(j, j) + zero(pair), df, inverse)
            log_ratio = select(far, log_far, log_ratio)
        near, gap = abs(offset) < 0.5, log1pmx(offset)
        total += select(near, df * gap, fma(df, log_ratio, df - square))
        logdet += select(near, gap + offset, log_ratio)
        for i in range(j + 1, d):
            total = fma(-pair[j, i], pair[j, i], total)
    value = 0.5 * fma(like(pair, d + 1 if inverse else -d - 1), logdet, total)
    value = select(isnan(pair[d - 1, d - 1]), NAN, value)
    if any_lane(isnan(value)):
        value = select(isnan(value), -INF, value)
        for i in range(d):
            for j in range(d):
                value = select(isnan(x[i, j]), NAN, value)
    return value, logdet


@kernel(inline=False)
def log_normalizer(df: Real, d: int, logdet: Real, inverse: bool) -> Real:
    """Return log Z, from the scale's log-determinant, by Stirling's series."""
    size, lift = like(df, d), random.subnormal_factor(df)
    total = 0.5 * (size + 1.0) * fma(-size if inverse else size, log(df), logdet)
    if lift > 1.0:  # a subnormal df cannot be halved; the terms below are then const - log(df)
        total, df = total + log(lift), lift * df
    log_half = log(0.5 * df)
    total += size * (0.25 * LOG_PI * (size - 1.0) + 0.5 * LOG_2PI)
    for j in range(d):
        # With a = df / 2, this is lgamma(a - step) - a log(a) + a - log(2 pi) / 2.
        step = 0.5 * like(df, j)
        shape = 0.5 * df - step
        total += stirling_error(shape) - fma(shape - 0.5, log1p(step / shape), -step)
        total -= (step + 0.5) * log_half
    return total


@kernel
def dimension(scale: Factored) -> Real:
    return scale.size()


@kernel(simd=True)
def has_density(df: Real, dimension: Real) -> Real:
    return df > dimension - 1.0


@kernel
def least_df(df: Real, dimension: Real) -> Real:
    """Return the fewest degrees of freedom among the chi-squares on the diagonal of A."""
    return df - (dimension - 1.0)


@kernel
def df_slope(df: Real, scale: Factored) -> Real:
    """Return the derivative of the log-density in `df` where every r is 1."""
    total = zero(df)
    for j in range(scale.d):
        step = 0.5 * like(df, j)
        shape = 0.5 * df - step
        total += log1p(step / shape) + digamma_error(shape)
    return 0.5 * total


@kernel(simd=True)
def _excess(pair: Array, df: Real, diagonal: tuple[Real, Real], i: int, j: int, rows: bool) -> Real:
    """Return entry (i, j) of ``A A.T - df I`` if `rows`, and otherwise of ``A.T A - df I``.

    `diagonal` is that of column j, and i >= j if `rows` and i <= j otherwise.
    """
    total = diagonal[1] - df if i == j else diagonal[0] * pair[min(i, j), max(i, j)]
    if rows:
        for k in range(j):
            total = fma(pair[k, i], pair[k, j], total)
    else:
        for k in range(j + 1, len(pair)):
            total = fma(pair[i, k], pair[j, k], total)
    return total


@kernel(simd=True)
def _multiply_out(x: Array, F: Side, inverse: bool, pair: Array, rows: bool, out: Array) -> bool:
    """Write ``A A.T`` if `rows`, and otherwise ``A.T A``, where BLAS can; tell whether it did."""
    if not suits_blas(len(x), pair):
        return False
    for i in range(len(x)):
        for j in range(len(x)):
            out[i, j] = pair[i, j] if j > i else 0.0
        out[i, i] = _diagonal(x, F, inverse, pair, i)[0]
    return ran(large.gram(out.T, out) if rows else large.gram(out, out))


@kernel(simd=True)
def gradient(
    x: Array, df: Real, F: Side, inverse: bool, rounding: Real, out: Array, pair: Array
) -> None:
    """Write the gradient in `x`, as ``L^-T G L^-1`` so that `df` cancels on one diagonal."""
    decompose(x, F, inverse, rounding, pair)
    d, half = len(x), like(pair, 0.5 if inverse else -0.5)
    ready = _multiply_out(x, F, inverse, pair, inverse, out)
    for j in range(d):
        diagonal = _diagonal(x, F, inverse, pair, j)
        for i in range(j if inverse else 0, d if inverse else j + 1):
            part = out[j, i] if ready and i != j else _excess(pair, df, diagonal, i, j, inverse)
            out[i, j] = out[j, i] = half * part
        out[j, j] -= 0.5 * like(pair, d + 1)
    any_size.solve_columns(pair, True, out.T)
    any_size.solve_columns(pair, True, out)
    for j in range(d):
        for i in range(j):
            out[i, j] = out[j, i]


@kernel(simd=True, inline=False)
def score(
    x: Array, df: Real, F: Factored, inverse: bool, rounding: Real, adjoint: Adjoint, pair: Array
) -> tuple[Real, Real]:
    """Add to the scale's `adjoint`; return ``log f``, and the slope in `df` less `df_slope`."""
    value, logdet = log_weight(x, df, F, inverse, rounding, pair)
    products = acquire(x.size if suits_blas(F.pitch(), pair) else 0, zero(pair))
    whole = view(products, 0, x.shape)
    ready = len(products) > 0 and _multiply_out(x, F, inverse, pair, not inverse, whole)
    for j in range(F.d):
        diagonal = _diagonal(x, F, inverse, pair, j)
        first, last = F.columns(j) if inverse else F.rows(j)
        for i in range(first, last):
            if ready and i != j:
                part = whole[j, i]
            else:
                part = _excess(pair, df, diagonal, i, j, not inverse)
            F.add_to_adjoint(adjoint, max(i, j), min(i, j), -part if inverse else part)
    release(products)
    return value, 0.5 * logdet
