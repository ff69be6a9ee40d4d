"""A diagonal covariance, whose variances may be zero.

The header is followed by three vectors: the whitener's diagonal, the root's, and the variances.
"""

import numpy as np

from nbdist._jit import Array, Real, fma, kernel, like, select, sqrt, strong, view, zero
from nbdist.kernels.covariance import maps, operations, packed
from nbdist.kernels.covariance.missing import blocks, fill, precision, rotations, tile
from nbdist.kernels.covariance.packed import DIMENSION, HEADER, INDEFINITE, LOGDET, NOT_FINITE, OK
from nbdist.kernels.covariance.protocol import Factored, Sizes, Structure, limit_where_nan
from nbdist.kernels.covariance.singular import maps as singular
from nbdist.kernels.covariance.singular import spark
from nbdist.kernels.covariance.singular.rounding import SLIGHT, allowance
from nbdist.kernels.linalg import moves
from nbdist.kernels.special.elementary import INF, NAN, hypot, isnan, log


class Diagonal(Factored):
    """A covariance with d entries in its whitener and root, which are 0 for a zero variance."""

    @kernel(simd=True)
    def pitch(self) -> int:
        return 0

    @kernel(simd=True)
    def is_triangular(self) -> bool:
        return True

    @kernel(simd=True)
    def columns(self, i: int) -> tuple[int, int]:
        return i, i + 1

    @kernel(simd=True)
    def rows(self, j: int) -> tuple[int, int]:
        return j, j + 1

    @kernel
    def given(self, j: int) -> Real:
        """Return a variance as it was given, which may be slightly negative."""
        return self.packed[HEADER + 2 * self.d + j]

    @kernel(simd=True, unroll=True)
    def shifted_sums(self, x: Array, loc: Array, step: Real, v: Array) -> tuple[Real, Real]:
        square = along = zero(x, loc, self.whitener, step, v)
        for j in range(np.uint64(self.d)):
            y = fma(step, v[j], self.whitener[j] * (x[j] - loc[j]))
            square, along = fma(y, y, square), fma(v[j], y, along)
        return square, along

    @kernel(simd=True, unroll=True)
    def distance(self, x: Array, loc: Array, rounding: Real) -> Real:
        q = zero(x, loc, self.whitener)
        for j in range(np.uint64(len(x))):
            z = self.whitener[j] * (x[j] - loc[j])
            q = fma(z, z, q)
        return limit_where_nan(self.restrict(q, x, loc, q, rounding), x, INF)

    @kernel(simd=True)
    def restrict(self, q: Real, x: Array, loc: Array, length: Real, rounding: Real) -> Real:
        if packed.is_subspace(self.packed):
            return _restrict(self, q, x, loc, allowance(length, rounding))
        return q


@kernel(simd=True, inline=False)
def _restrict(S: Diagonal, q: Real, x: Array, loc: Array, allowed: Real) -> Real:
    for j in range(S.d):
        if S.root[j] == 0.0:
            q = select(abs(x[j] - loc[j]) > allowed * (abs(x[j]) + abs(loc[j])), INF, q)
    return q


@kernel(simd=True)
def unpack(cov: Array) -> Diagonal:
    """Read a packed diagonal covariance."""
    d = int(cov[DIMENSION])
    return Diagonal(cov, d, d, view(cov, HEADER, (d,)), view(cov, HEADER + d, (d,)))


@kernel
def sizes(d: int, k: int) -> Sizes:
    """Return the sizes for d coordinates."""
    return Sizes(HEADER + 3 * d, 1, d, 0, d, 0)


DIAGONAL = Structure(Diagonal, unpack, sizes, is_closed=True, reads_given=False)


@kernel
def _pack_above(variances: Array, cutoff: Real, state: int, out: Array) -> int:
    """Pack the variances above `cutoff`, and return their number. A lower rank has this `state`."""
    d = len(variances)
    packed.start(d, 0, packed.ENTRIES, out)
    S, rank = unpack(out), d
    for j in range(d):
        variance = out[HEADER + 2 * d + j] = like(out, variances[j])
        if not abs(variance) < INF:
            out[LOGDET] = NAN
        elif variance > cutoff:
            S.root[j] = sqrt(variance)
            S.whitener[j] = 1.0 / S.root[j]
            out[LOGDET] += log(variance)
        else:
            S.whitener[j] = S.root[j] = 0.0
            rank -= 1
    if rank < d:
        packed.set_rank(out, rank, state)
    return rank


@kernel
def pack(variances: Array, is_float32: Real, out: Array) -> Real:
    """Pack the variances, and return a status. Slightly negative ones leave no density."""
    rank = _pack_above(variances, 0.0, packed.SUBSPACE, out)
    if isnan(out[LOGDET]):
        return like(out, NOT_FINITE)
    least = largest = zero(out)
    for j in range(len(variances) if rank < len(variances) else 0):
        least = min(least, like(out, variances[j]))
        largest = max(largest, like(out, variances[j]))
    if least < 0.0:
        packed.set_rank(out, rank, packed.REPAIRED)
        out[LOGDET] = NAN
        return like(out, OK if -least < SLIGHT * largest else INDEFINITE)
    return like(out, OK)


@kernel(work=1)
def gradient(S: Diagonal, adjoint: Array, out: Array, work: Array) -> None:
    """Write the gradient in the variances."""
    for j in range(S.d):
        out[j] = 0.5 * adjoint[j] * S.whitener[j] * S.whitener[j]


@operations.variances.register(Diagonal)
def _variances(S: Diagonal, out: Array) -> None:
    for j in range(S.d):
        out[j] = max(S.given(j), 0.0)


@operations.matrix.register(Diagonal)
def _matrix(S: Diagonal, out: Array) -> None:
    out.fill(strong(0.0))
    for j in range(S.d):
        out[j, j] = max(S.given(j), 0.0)


@spark.apply_rule.register(Diagonal)
def _apply_sparks_rule(S: Diagonal) -> Real:
    variances = view(S.packed, HEADER + 2 * S.d, (S.d,))
    cutoff = spark.cutoff(S.d, variances.max())
    has_variance = _pack_above(variances, cutoff, packed.PROJECTED, S.packed) > 0
    return strong(OK if has_variance else packed.NO_VARIANCE)


# Maps


@maps.marginal.register(Diagonal)
def _marginal(S: Diagonal, indices: Array, is_float32: Real, out: Array) -> Real:
    variances = np.empty(len(indices))
    for k, j in enumerate(indices):
        variances[k] = max(S.given(j), 0.0)
    return pack(variances, is_float32, out)


@maps.regress.register(Diagonal)
def _regress(
    S: Diagonal,
    given: Array,
    rest: Array,
    errors: Array,
    is_float32: Real,
    block: Array,
    gain: Array,
    out: Array,
) -> Real:
    return _marginal(S, given, is_float32, block) or _marginal(S, rest, is_float32, out)


@maps.affine.register(Diagonal)
def _affine(S: Diagonal, A: Array, is_float32: Real, A_is_float32: Real, out: Array) -> Real:
    rows, slack = moves.copied(A), np.zeros(S.d)
    for i in range(len(A)):
        for j in range(np.uint64(S.d)):
            rows[i, j] *= S.root[j]
    return singular.pack_image(S.packed, rows, A, S.root, slack, is_float32, A_is_float32, out)


@maps.rescale.register(Diagonal)
def _rescale(S: Diagonal, factor: Real, out: Array) -> Real:
    variances = np.empty(S.d)
    for j in range(S.d):
        variances[j] = S.given(j) * factor * factor
    return pack(variances, strong(0.0), out)


# Missing values

blocks.factor_pending.register(Diagonal)(blocks.by_marginals(DIAGONAL))


@fill.fill_tile.register(Diagonal)
def _fill_tile(S: Diagonal, flat: Array, width: int, wants_sd: bool, cov_sum: Array) -> Real:
    t = tile.of_numbers(flat, S.d, width)
    for j in range(S.d):
        varies = S.root[j] > 0.0
        change = -2.0 * log(np.float64(S.root[j])) if varies else strong(0.0)
        for lane in range(width):
            is_missing = isnan(t.x[j, lane])
            tile.drop(t, lane, is_missing & varies, change if is_missing else strong(0.0))
            t.sd[j, lane] = S.root[j]
    return OK


@precision.conditional_precision.register(Diagonal)
def _conditional_precision(S: Diagonal, j: int) -> Real:
    return np.float64(S.whitener[j]) * S.whitener[j]


@blocks.mark_violations.register(Diagonal)
def _mark_violations(S: Diagonal, x: Array, loc: Array, rounding: Real, out: Array) -> None:
    for j in range(S.d):
        if S.root[j] == 0.0 and x[j] != loc[j]:
            out[j] = INF * (x[j] - loc[j])


@rotations.observed_length.register(Diagonal)
def _observed_length(S: Diagonal, x: Array, loc: Array, rounding: Real) -> tuple[Real, int]:
    length, rank = zero(x, loc, S.packed), 0
    for j in range(S.d):
        if not isnan(x[j]):
            length = hypot(length, S.whitener[j] * (x[j] - loc[j]))
            rank += S.root[j] > 0.0
    return S.restrict(length, x, loc, length, rounding), rank
