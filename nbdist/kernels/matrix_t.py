"""The matrix t. Its weight is ``det(I + W'W)**(-(df + n + p - 1) / 2)``, W the whitened point.

The transpose of a matrix t is one too, so every kernel turns a wide point on its side and
works on an n x m matrix with n >= m. `left` and `right` are its scale matrices.
"""

from typing import Any

from nbdist._jit import (
    Array,
    Mask,
    Real,
    Result,
    any_lane,
    by_precision,
    fma,
    kernel,
    like,
    select,
    sqrt,
    view,
    zero,
)
from nbdist.kernels import random
from nbdist.kernels.covariance import kronecker
from nbdist.kernels.covariance.adjoint import Adjoint
from nbdist.kernels.covariance.protocol import BareFactor, Side
from nbdist.kernels.linalg import cholesky, graded, stacked
from nbdist.kernels.multivariate_t import log_mixing, log_spread, log_spread_slope, mixing
from nbdist.kernels.random import Stream
from nbdist.kernels.special.elementary import INF, NAN, bounded, exp, log, maximum, minimum

_NEAR = (2.0**10, 2.0**20)
"""The largest ``|W|**2`` for plain whitening, which leaves an error of ``eps |W|`` in W."""
_GRADIENT = graded.PROBED_WORK + 3  # the work of `_gradient`


@kernel
def logpdf(x: Array, df: Real, loc: Array, L_row: Array, L_col: Array, work: Array) -> Real:
    """Return the log-density, from the scales' Cholesky factors and 10 n p items of `work`."""
    df, row, column = like(work, df), BareFactor(L_row), BareFactor(L_col)
    return log_weight(x, df, loc, row, column, work) - log_normalizer(df, row, column)


@kernel(simd=True)
def _tall(matrix: Array) -> Array:
    return Result(matrix.T if matrix.shape[0] < matrix.shape[1] else matrix)


@kernel(simd=True)
def _sides(x: Array, row: Any, column: Any) -> tuple[Any, Any]:
    """Order what belongs to the rows and the columns of `x` as for `_tall`."""
    wide = x.shape[0] < x.shape[1]
    return (column if wide else row), (row if wide else column)


@kernel(simd=True)
def _power(x: Array, df: Real) -> Real:
    return df + like(df, x.shape[0] + x.shape[1] - 1)


@kernel(simd=True)
def _logdet(
    x: Array, loc: Array, left: Side, right: Side, probed: bool, work: Array
) -> tuple[Real, Mask]:
    """Factor a tall point. Return ``log det(I + W'W)``, and whether the point is far."""
    s = stacked.carve(work, x.shape[0], x.shape[1])
    far = ~(kronecker.whiten(x, loc, left, right, s.V) <= by_precision(work, _NEAR))
    for j in range(len(s.levels)):
        s.levels[j] = 0.0
    if any_lane(far):
        graded.whiten(x, loc, left, right, far, probed, work)
    logdet = stacked.factorize(s, not any_lane(far))
    if any_lane(far):
        limit = select(kronecker.has_nan(x), NAN, like(logdet, INF))
        logdet = select(far, stacked.leveled_logdet(s), logdet)
        logdet = select(cholesky.is_finite(x), logdet, limit)
    return logdet, far


@kernel(simd=True, work=graded.WORK)
def log_weight(x: Array, df: Real, loc: Array, rowscale: Side, colscale: Side, work: Array) -> Real:
    left, right = _sides(x, rowscale.untyped(), colscale.untyped())
    return -0.5 * _power(x, df) * _logdet(_tall(x), _tall(loc), left, right, False, work)[0]


@kernel
def log_normalizer(df: Real, rowscale: Side, colscale: Side) -> Real:
    # Given those before it, column j is a multivariate t with df + j degrees of freedom.
    n, p = rowscale.size(), colscale.size()
    total, d = kronecker.log_gaussian_integral(rowscale, colscale), like(df, maximum(n, p))
    for j in range(int(minimum(n, p))):
        total += log_spread(df + j, d) - 0.5 * d * log(df + j)
    return total


@kernel
def normalizer_slope(df: Real, rowscale: Side, colscale: Side) -> Real:
    n, p = rowscale.size(), colscale.size()
    total, d = zero(df), like(df, maximum(n, p))
    for j in range(int(minimum(n, p))):
        total += log_spread_slope(df + j, d) - 0.5 * d / (df + j)
    return total


@kernel(simd=True)
def draw(stream: Stream, df: Real, loc: Array, rowscale: Side, colscale: Side, out: Array) -> None:
    """Write ``loc + chol(S) Z T^-1 chol(O)'``, where T is Bartlett's factor of a Wishart.

    Only T's last pivot has as few as `df` degrees of freedom, and its inverse can overflow.
    What that has beyond 1, ``surplus**2``, is applied last, so that infinities never meet.
    """
    Y = _tall(out)
    n, m = Y.shape
    kronecker.draw_white(stream, Y)
    root = exp(0.5 * log_mixing(stream, df, (n + m) * m - 1)) / sqrt(sqrt(df))
    surplus, kept = maximum(root, 1.0), minimum(root, 1.0)
    for i in range(n):
        Y[i, m - 1] *= kept * kept
    for j in range(m - 2, -1, -1):
        freedom = df + like(df, m - 1 - j)
        inverse = mixing(stream, freedom, (n + j) * m + j) / sqrt(freedom)
        shrunk = inverse / surplus / surplus
        for i in range(n):
            Y[i, j] *= shrunk
        for k in range(j + 1, m):
            stacked.subtract(Y, inverse * random.normal(stream, (n + k) * m + j), k, j)
    kronecker.colorize(rowscale, colscale, out)
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            y = out[i, j]
            out[i, j] = select(y == 0.0, loc[i, j], bounded(fma(y * surplus, surplus, loc[i, j])))


@kernel(simd=True)
def _scratch(work: Array, n: int, m: int) -> tuple[Array, Array, Array]:
    """Return two m x m matrices and a vector, from the work that `graded` leaves alone."""
    start = graded.PROBED_WORK * n * m
    first, second = view(work, start, (m, m)), view(work, start + m * m, (m, m))
    return first, second, view(work, start + 2 * m * m, (m,))


@kernel(simd=True)
def _gradient(left: Side, right: Side, far: Mask, power: Real, G: Array, work: Array) -> None:
    """After `_logdet`, write the gradient of ``power logdet / 2`` in x."""
    n, m = G.shape
    s, (J, Z, shares) = stacked.carve(work, n, m), _scratch(work, n, m)
    stacked.orthonormalize(s, not any_lane(far), shares)
    stacked.product(s.V, s.L, G)
    for i in range(n):
        for j in range(m):
            G[i, j] *= power
    kronecker.unwhiten_gradient(left, right, G)
    if any_lane(far):
        graded.gradient(left, right, far, power, J, Z, G, work)


@kernel(simd=True, work=_GRADIENT + 1)
def grad_logpdf(
    x: Array, df: Real, loc: Array, rowscale: Side, colscale: Side, out: Array, work: Array
) -> None:
    (left, right), target = _sides(x, rowscale.untyped(), colscale.untyped()), _tall(out)
    logdet, far = _logdet(_tall(x), _tall(loc), left, right, True, work)
    G = view(work, _GRADIENT * x.size, target.shape)
    _gradient(left, right, far, _power(x, df), G, work)
    for i in range(G.shape[0]):
        for j in range(G.shape[1]):
            target[i, j] = select(logdet < INF, -G[i, j], NAN)


@kernel(simd=True, work=_GRADIENT + 1)
def score(
    x: Array,
    df: Real,
    loc: Array,
    rowscale: Side,
    colscale: Side,
    log_normalizer: Real,
    normalizer_slope: Real,
    d_loc: Array,
    d_rowscale: Adjoint,
    d_colscale: Adjoint,
    work: Array,
) -> tuple[Real, Real]:
    left, right = _sides(x, rowscale.untyped(), colscale.untyped())
    d_left, d_right = _sides(x, d_rowscale, d_colscale)
    power, (n, m) = _power(x, df), _tall(x).shape
    logdet, far = _logdet(_tall(x), _tall(loc), left, right, True, work)
    G = view(work, _GRADIENT * x.size, (n, m))
    _gradient(left, right, far, power, G, work)
    for i in range(n):
        for j in range(m):
            d_loc[_sides(x, i, j)] += G[i, j]

    # The sides' adjoints are power W (I + W'W)^-1 W' - m I and power (I - (I + W'W)^-1) - n I.
    s, (N, _, shares) = stacked.carve(work, n, m), _scratch(work, n, m)
    kronecker.add_adjoint(left, power, s.V, m, d_left)
    stacked.complement(s, shares, N)
    if any_lane(far):
        graded.rotate_back(far, n, N, work)
    for i in range(m):
        for j in range(right.columns(i)[0], i + 1):
            right.add_to_adjoint(d_right, i, j, fma(power, N[i, j], like(N, -n if i == j else 0)))
    return -0.5 * power * logdet - log_normalizer, -0.5 * logdet - normalizer_slope
