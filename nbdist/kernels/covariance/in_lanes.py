"""Small matrices of full rank, one to each SIMD lane, that are factored in scratch."""

from nbdist._jit import Array, Real, kernel, view, zero
from nbdist.kernels.covariance import factoring, packed
from nbdist.kernels.covariance.dense import Dense
from nbdist.kernels.covariance.protocol import limit_where_nan
from nbdist.kernels.special.elementary import INF


class InLanes(Dense):
    """It has the verbs of a normal's density, which never branch on its header."""

    @kernel(simd=True)
    def counted(self) -> Real:
        return self.size()

    @kernel(simd=True)
    def distance(self, x: Array, loc: Array, rounding: Real) -> Real:
        return limit_where_nan(self.square_sum(x, loc), x, INF)


@kernel(simd=True)
def check(A: Array, out: Array, work: Array) -> Real:
    """Write the matrix as it would be stored, and return the status of packing it in `work`."""
    status = factoring.pack_matrix(A, zero(work), work)
    given = packed.matrices(work, len(A), len(A))[2]
    for i in range(len(A)):
        for j in range(len(A)):
            out[i, j] = given[i, j]
    return status


@kernel(simd=True)
def factored(A: Array, work: Array) -> InLanes:
    """Factor a matrix that passed the `check`."""
    d = len(A)
    factoring.pack_matrix(A, zero(work), work)
    whitener, root, _ = packed.matrices(work, d, d)
    return InLanes(work, d, d, view(whitener, 0, (d * d,)), view(root, 0, (d * d,)), True)
