"""A covariance times the square of a number, so that a batch can share one factored matrix."""

from typing import Any

from nbdist._jit import Array, Real, any_lane, fma, kernel, select
from nbdist._jit.decorator import wrapping
from nbdist.kernels.covariance import operations
from nbdist.kernels.covariance.adjoint import Adjoint
from nbdist.kernels.covariance.protocol import Elliptical
from nbdist.kernels.random import Stream
from nbdist.kernels.special.elementary import INF, log


class Scaled(Elliptical):
    """``factor**2`` times the covariance `base`. Its adjoint is that of the product."""

    base: Any
    factor: Real

    @kernel(simd=True)
    def unscaled(self) -> Any:
        return self.base

    @kernel(simd=True)
    def scale_factor(self) -> Real:
        return self.factor

    @kernel(simd=True)
    def logdet(self) -> Real:
        return fma(2.0 * self.density_dimension(), log(self.factor), self.base.logdet())

    @kernel(simd=True)
    def _rescaled(self, q: Real, x: Array, loc: Array, rounding: Real) -> Real:
        if any_lane(q == INF):
            far = self.shrunk_distance(x, loc, 1.0, rounding)
            return select(q == INF, select(far < INF, far, INF), q / self.factor / self.factor)
        return q / self.factor / self.factor

    @kernel(simd=True)
    def distance(self, x: Array, loc: Array, rounding: Real) -> Real:
        return self._rescaled(self.base.distance(x, loc, rounding), x, loc, rounding)

    @kernel(simd=True, inline=False)
    def shrunk_distance(self, x: Array, loc: Array, shrink: Real, rounding: Real) -> Real:
        return self.base.shrunk_distance(x, loc, shrink / self.factor, rounding)

    @kernel
    def root_width(self) -> int:
        return self.base.root_width()

    @kernel
    def write_root_row(self, i: int, out: Array) -> None:
        self.base.write_root_row(i, out)
        for j in range(self.root_width()):
            out[j] *= self.factor

    @kernel(simd=True)
    def solve(self, x: Array, loc: Array, factor: Real, out: Array) -> None:
        self.base.solve(x, loc, factor / self.factor, out)
        for i in range(self.d):
            out[i] /= self.factor

    @kernel(simd=True)
    def draw_centred(self, stream: Stream, out: Array) -> None:
        self.base.draw_centred(stream, out)
        for i in range(self.d):
            out[i] *= self.factor

    @kernel(simd=True)
    def begin_score(self, x: Array, loc: Array, rounding: Real, work: Array) -> Real:
        return self._rescaled(self.base.begin_score(x, loc, rounding, work), x, loc, rounding)

    @kernel(simd=True)
    def finish_score(
        self, x: Array, loc: Array, root: Real, d_loc: Array, adjoint: Adjoint, work: Array
    ) -> None:
        self.base.finish_score(x, loc, root / self.factor, d_loc, adjoint, work)


@operations.variances.register(Scaled)
def _variances(S: Scaled, out: Array) -> None:
    operations.variances(S.base, out)
    for i in range(S.d):
        out[i] = out[i] * S.factor * S.factor


@operations.matrix.register(Scaled)
def _matrix(S: Scaled, out: Array) -> None:
    operations.matrix(S.base, out)
    for i in range(S.d):
        for j in range(S.d):
            out[i, j] = out[i, j] * S.factor * S.factor


def unpacker(unpack: Any) -> Any:
    """Return the kernel that reads a packed covariance and its factor."""

    @wrapping(unpack)
    def unpack_scaled(cov: Array, factor: Real) -> Scaled:
        base = unpack(cov)
        return Scaled(cov, base.d, base, factor)

    return unpack_scaled
