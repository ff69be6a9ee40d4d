"""`Elliptical`, the base class of every structure."""

from typing import Any

from nbdist._jit import (
    Array,
    Mask,
    Real,
    Struct,
    any_lane,
    by_precision,
    fma,
    kernel,
    like,
    select,
    zero,
)
from nbdist._jit.scratch import acquire, release
from nbdist.kernels import random
from nbdist.kernels.covariance.adjoint import Adjoint
from nbdist.kernels.covariance.packed import DIMENSION, LOGDET, RANK, has_full_rank, is_projected
from nbdist.kernels.linalg.vectors import dot, shift
from nbdist.kernels.random import Stream
from nbdist.kernels.special.elementary import INF, LARGEST, LOG_2PI, NAN, isnan, maximum, minimum

_LONGEST = (2.0**-16, 2.0**-32)  # a draw's whitened length, as a fraction of the largest float


@kernel(simd=True, inline=False)
def has_nan(x: Array) -> Mask:
    """Tell whether a vector holds a NaN."""
    found = isnan(zero(x))
    for j in range(len(x)):
        found |= isnan(x[j])
    return found


@kernel(simd=True)
def limit_where_nan(value: Real, x: Array, limit: Real) -> Real:
    """Return `value`, with `limit` where it is NaN only because `x` is infinite or huge."""
    if any_lane(isnan(value)):
        return select(has_nan(x), NAN, select(isnan(value), limit, value))
    return value


class Elliptical(Struct):
    """A covariance ``S = F F.T``, for any root F. This is all that the normal and the t need.

    An argument `rounding` is the relative rounding error of a point, by which it may miss a
    singular support.
    """

    packed: Array
    d: int

    # Required

    def whiten_vector(self, v: Array, out: Array) -> None:
        """Write ``W v``, with zeros past the rank. `out` is not `v`."""
        raise NotImplementedError

    def colorize(self, z: Array, out: Array) -> None:
        """Write ``F z``. At full rank, `out` may be `z`."""
        raise NotImplementedError

    def solve(self, x: Array, loc: Array, factor: Real, out: Array) -> None:
        """Write ``factor S^-1 (x - loc)``, with the pseudo-inverse if S is singular."""
        raise NotImplementedError

    def finish_score(
        self, x: Array, loc: Array, root: Real, d_loc: Array, adjoint: Adjoint, work: Array
    ) -> None:
        """Add one point's terms to the gradients in `loc` and S, after `begin_score`.

        The density is ``h(distance) / det(F)``, and the slope of ``log h`` is ``-root**2 / 2``.
        """
        raise NotImplementedError

    # From the header

    @kernel(simd=True)
    def size(self) -> Real:
        """Return the dimension, as a float."""
        return self.packed[DIMENSION]

    @kernel(simd=True)
    def rank(self) -> Real:
        """Return the rank, as a float."""
        return self.packed[RANK]

    @kernel(simd=True)
    def density_dimension(self) -> Real:
        """Return the dimension in a density's normaliser: the rank, but d under Spark's rule."""
        return self.packed[DIMENSION if is_projected(self.packed) else RANK]

    @kernel(simd=True)
    def has_full_rank(self) -> bool:
        """Tell whether the matrix has an inverse."""
        return has_full_rank(self.packed)

    @kernel(simd=True)
    def logdet(self) -> Real:
        """Return the logarithm of the product of the nonzero eigenvalues."""
        return self.packed[LOGDET]

    @kernel(simd=True)
    def log_gaussian_integral(self) -> Real:
        """Return the logarithm of the integral of ``exp(-distance / 2)``."""
        return 0.5 * fma(self.density_dimension(), LOG_2PI, self.logdet())

    # Defaults, which a structure may replace by faster versions

    @kernel(simd=True)
    def distance(self, x: Array, loc: Array, rounding: Real) -> Real:
        """Return the squared Mahalanobis distance; infinite off the support."""
        return limit_where_nan(self.shrunk_distance(x, loc, like(x, 1.0), rounding), x, INF)

    @kernel(simd=True, inline=False)
    def shrunk_distance(self, x: Array, loc: Array, shrink: Real, rounding: Real) -> Real:
        """Return ``shrink**2 distance``, for when the plain distance overflows."""
        unit = zero(x, loc, self.packed, shrink)
        offset, z = acquire(self.d, unit), acquire(self.d, unit)
        for j in range(self.d):
            offset[j] = shrink * (x[j] - loc[j])
        self.whiten_vector(offset, z)
        q = dot(z, z)
        release(offset)
        release(z)
        return q

    @kernel(simd=True)
    def begin_score(self, x: Array, loc: Array, rounding: Real, work: Array) -> Real:
        """Return the `distance`. It may leave 2 d items in `work`, for `finish_score`."""
        return self.distance(x, loc, rounding)

    @kernel(simd=True)
    def draw_centred(self, stream: Stream, out: Array) -> None:
        """Write a normal draw with mean 0, whose variates take slots 0 to d - 1."""
        for j in range(self.d):
            out[j] = random.normal(stream, j)
        self.colorize(out, out)

    @kernel(simd=True, inline=False)
    def multiply(self, b: Array, out: Array) -> None:
        """Write ``S b``. `out` is not `b`."""
        column = acquire(self.d, zero(out))
        for i in range(self.d):
            out[i] = 0.0
        for k in range(self.d):
            _write_root_column(self, k, column)
            shift(out, dot(column, b), column)
        release(column)

    @kernel
    def root_width(self) -> int:
        """Return the number of columns in the root that `write_root_row` gives."""
        return self.d

    @kernel(inline=False)
    def write_root_row(self, i: int, out: Array) -> None:
        """Write the nonzero entries in row `i` of some root of S, which for a `Factored` is F."""
        column = acquire(self.d, zero(out))
        for k in range(self.d):
            _write_root_column(self, k, column)
            out[k] = column[i]
        release(column)

    # Defaults for a matrix of full rank

    @kernel(simd=True)
    def restrict(self, q: Real, x: Array, loc: Array, length: Real, rounding: Real) -> Real:
        """Return `q`, or infinity if `x`, whose whitened length is `length`, is off the support."""
        return q

    @kernel(simd=True)
    def project(self, v: Array) -> None:
        """Project a vector on the support, in place."""

    @kernel(simd=True)
    def solve_unprojected(self, x: Array, loc: Array, factor: Real, out: Array) -> None:
        """Write what `solve` does, plus any vector in the null space.

        In very mixed units, removing that vector costs the other coordinates their digits.
        """
        self.solve(x, loc, factor, out)

    # Defaults for a matrix that is not `Scaled`

    @kernel(simd=True)
    def unscaled(self) -> Any:
        """Return the stored matrix, of which this one is ``scale_factor()**2`` times."""
        return self

    @kernel(simd=True)
    def scale_factor(self) -> Real:
        """Return the factor on the stored matrix's standard deviations."""
        return like(self.packed, 1.0)

    # For families

    @kernel(simd=True)
    def draw(self, stream: Stream, loc: Array, factor: Real, out: Array) -> None:
        """Write `loc` plus `factor` times what `draw_centred` gives.

        A factor that would take the draw, or its distance, out of range is reduced.
        """
        self.draw_centred(stream, out)
        huge = by_precision(out, LARGEST)
        factor = minimum(like(out, factor) + zero(out), huge * by_precision(out, _LONGEST))
        if any_lane(factor > 1.0):
            for i in range(self.d):
                room = (0.5 * huge - 0.5 * abs(loc[i])) / abs(out[i])
                factor = minimum(factor, maximum(room, 1.0))
        for i in range(self.d):
            out[i] = fma(factor, out[i], loc[i])

    @kernel(simd=True)
    def add_elliptical_score(
        self, x: Array, loc: Array, root: Real, d_loc: Array, adjoint: Adjoint, work: Array
    ) -> None:
        """Call `begin_score`, and then `finish_score`."""
        self.begin_score(x, loc, 0.0, work)
        self.finish_score(x, loc, root, d_loc, adjoint, work)


@kernel(simd=True)
def _write_root_column(S: Elliptical, k: int, out: Array) -> None:
    for i in range(S.d):
        out[i] = like(out, i == k)
    S.colorize(out, out)
