"""The matrix t. Its weight is ``det(I + W'W)**(-(df + n + p - 1) / 2)``, W the whitened point.

The transpose of a matrix t is one too, so every kernel turns a wide point on its side and
works on an n x m matrix with n >= m. `left` and `right` are its scale matrices. `stacked` has the
determinant for a point that is near `loc`, and `graded` for one that is far from it.
"""

from typing import Any, NamedTuple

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
from nbdist.kernels.linalg import cholesky
from nbdist.kernels.matrix_t import graded, stacked
from nbdist.kernels.multivariate_t import (
    log_mixing,
    log_normalizer_excess,
    log_normalizer_excess_slope,
    mixing,
)
from nbdist.kernels.random import Stream
from nbdist.kernels.special.elementary import INF, NAN, bounded, exp, log, maximum, minimum

_NEAR = (2.0**10, 2.0**20)
"""The largest ``|W|**2`` for plain whitening, which leaves an error of ``eps |W|`` in W."""
_GRADIENT_WORK = graded.WORK + 5


class _Work(NamedTuple):
    """Views of a work array, for `stacked`'s V and L and for the gradient.

    They follow `graded`'s part of it. The density needs only V and L, and lets `graded` reuse them.
    """

    V: Array
    L: Array
    G: Array
    """The gradient in x of ``power logdet / 2``."""
    N: Array
    """``I - (I + W'W)^-1``"""
    squared_sines: Array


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
    x: Array, loc: Array, left: Side, right: Side, V: Array, L: Array, work: Array
) -> tuple[Real, Mask]:
    """Return ``log det(I + W'W)`` for a tall point, and whether it is too far to whiten plainly.

    Near points leave `stacked`'s factors in V and L, and far ones leave `graded`'s in `work`.
    """
    far = ~(kronecker.whiten(x, loc, left, right, V) <= by_precision(work, _NEAR))
    logdet = stacked.factorize(V, L) if any_lane(~far) else zero(work)
    if any_lane(far):
        finite = cholesky.is_finite(x)
        logdet = select(far, graded.logdet(x, loc, left, right, far & finite, work), logdet)
        logdet = select(finite, logdet, select(kronecker.has_nan(x), NAN, like(logdet, INF)))
    return logdet, far


@kernel(simd=True, work=graded.WORK)
def log_weight(x: Array, df: Real, loc: Array, rowscale: Side, colscale: Side, work: Array) -> Real:
    left, right = _sides(x, rowscale.untyped(), colscale.untyped())
    n, m = _tall(x).shape
    V, L = view(work, 0, (n, m)), view(work, n * m, (m, m))
    return -0.5 * _power(x, df) * _logdet(_tall(x), _tall(loc), left, right, V, L, work)[0]


@kernel
def log_normalizer(df: Real, rowscale: Side, colscale: Side) -> Real:
    # Given those before it, column j is a multivariate t with df + j degrees of freedom.
    n, p = rowscale.size(), colscale.size()
    total, d = kronecker.log_gaussian_integral(rowscale, colscale), like(df, maximum(n, p))
    for j in range(int(minimum(n, p))):
        total += log_normalizer_excess(df + j, d) - 0.5 * d * log(df + j)
    return total


@kernel
def normalizer_slope(df: Real, rowscale: Side, colscale: Side) -> Real:
    n, p = rowscale.size(), colscale.size()
    total, d = zero(df), like(df, maximum(n, p))
    for j in range(int(minimum(n, p))):
        total += log_normalizer_excess_slope(df + j, d) - 0.5 * d / (df + j)
    return total


@kernel(simd=True)
def draw(stream: Stream, df: Real, loc: Array, rowscale: Side, colscale: Side, out: Array) -> None:
    """Write ``loc + chol(S) Z T^-1 chol(O)'``, where T is Bartlett's factor of a Wishart.

    Only T's last pivot has as few as `df` degrees of freedom, and its inverse can overflow.
    Its part above 1, ``overflowing**2``, is applied last, so that infinities never meet.
    """
    Y = _tall(out)
    n, m = Y.shape
    kronecker.draw_white(stream, Y)
    root = exp(0.5 * log_mixing(stream, df, (n + m) * m - 1)) / sqrt(sqrt(df))
    overflowing, moderate = maximum(root, 1.0), minimum(root, 1.0)
    for i in range(n):
        Y[i, m - 1] *= moderate * moderate
    for j in range(m - 2, -1, -1):
        own_df = df + like(df, m - 1 - j)
        inverse = mixing(stream, own_df, (n + j) * m + j) / sqrt(own_df)
        shrunk = inverse / overflowing / overflowing
        for i in range(n):
            Y[i, j] *= shrunk
        for k in range(j + 1, m):
            stacked.subtract(Y, inverse * random.normal(stream, (n + k) * m + j), k, j)
    kronecker.colorize(rowscale, colscale, out)
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            y = out[i, j]
            out[i, j] = select(
                y == 0.0, loc[i, j], bounded(fma(y * overflowing, overflowing, loc[i, j]))
            )


@kernel(simd=True)
def _carve(work: Array, n: int, m: int) -> _Work:
    start, size = graded.WORK * n * m, n * m
    return _Work(
        view(work, start, (n, m)),
        view(work, start + size, (m, m)),
        view(work, start + 2 * size, (n, m)),
        view(work, start + 3 * size, (m, m)),
        view(work, start + 4 * size, (m,)),
    )


@kernel(simd=True)
def _near_gradient(left: Side, right: Side, power: Real, w: _Work) -> None:
    """After `_logdet`, write G for the near points."""
    stacked.orthonormalize(w.V, w.L, w.squared_sines)
    stacked.product(w.V, w.L, w.G)
    for i in range(w.G.shape[0]):
        for j in range(w.G.shape[1]):
            w.G[i, j] *= power
    kronecker.unwhiten_gradient(left, right, w.G)


@kernel(simd=True, work=_GRADIENT_WORK)
def grad_logpdf(
    x: Array, df: Real, loc: Array, rowscale: Side, colscale: Side, out: Array, work: Array
) -> None:
    left, right = _sides(x, rowscale.untyped(), colscale.untyped())
    power, target = _power(x, df), _tall(out)
    n, m = target.shape
    w = _carve(work, n, m)
    logdet, far = _logdet(_tall(x), _tall(loc), left, right, w.V, w.L, work)
    if any_lane(~far):
        _near_gradient(left, right, power, w)
    if any_lane(far):
        graded.gradient(left, right, far, power, w.G, work)
    for i in range(n):
        for j in range(m):
            target[i, j] = select(logdet < INF, -w.G[i, j], NAN)


@kernel(simd=True, work=_GRADIENT_WORK)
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
    w = _carve(work, n, m)
    logdet, far = _logdet(_tall(x), _tall(loc), left, right, w.V, w.L, work)
    if any_lane(~far):
        _near_gradient(left, right, power, w)
        stacked.complement(w.L, w.squared_sines, w.N)
    if any_lane(far):
        graded.projections(far, w.V, w.N, work)
        graded.gradient(left, right, far, power, w.G, work)
    for i in range(n):
        for j in range(m):
            d_loc[_sides(x, i, j)] += w.G[i, j]

    # The sides' adjoints are power W (I + W'W)^-1 W' - m I and power N - n I.
    kronecker.add_adjoint(left, power, w.V, m, d_left)
    for i in range(m):
        for j in range(right.columns(i)[0], i + 1):
            right.add_to_adjoint(
                d_right, i, j, fma(power, w.N[i, j], like(w.N, -n if i == j else 0))
            )
    return -0.5 * power * logdet - log_normalizer, -0.5 * logdet - normalizer_slope
