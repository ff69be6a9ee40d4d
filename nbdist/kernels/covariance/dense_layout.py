"""The packed array of a dense covariance, which `dense`, `maps` and `singular` all write.

The header is followed by d tolerances and three d x d matrices: the whitener W, the root F and
what the user gave.

- At full rank F is the Cholesky factor. From d = `SOLVED` on, W is left unwritten, unless a GPU or
  rows with missing values need it.
- At rank r < d, the first r rows of W and columns of F have those roles. W's other rows are the
  linear relations that hold on the support, each with its tolerance. F's other columns are an
  orthonormal basis of the null space.
- With no density there is only F, and each tolerance is a coordinate's slack.
"""

from nbdist._jit import Array, Real, Result, kernel, strong, view
from nbdist._jit.deferred import deferred
from nbdist.kernels.covariance import packed
from nbdist.kernels.covariance.packed import DIMENSION, HEADER, LOGDET, NOT_FINITE, OK, RANK
from nbdist.kernels.linalg import blas, cholesky, moves
from nbdist.kernels.linalg.sizes import SOLVED
from nbdist.kernels.special.elementary import INF


@kernel(simd=True)
def length(d: int) -> int:
    """Return the length of the packed array."""
    return HEADER + d + 3 * d * d


@kernel(simd=True)
def tolerances(cov: Array, d: int) -> Array:
    """Return the tolerances."""
    return Result(view(cov, HEADER, (d,)))


@kernel(simd=True)
def matrices(cov: Array, d: int) -> tuple[Array, Array, Array]:
    """Return the whitener, the root and the given matrix."""
    first, shape = HEADER + d, (d, d)
    return (
        view(cov, first, shape),
        view(cov, first + d * d, shape),
        view(cov, first + 2 * d * d, shape),
    )


@kernel(simd=True)
def flat_factors(cov: Array, d: int) -> tuple[Array, Array]:
    """Return the whitener and the root as vectors. On a GPU, the array ends with those."""
    return view(cov, HEADER + d, (d * d,)), view(cov, HEADER + d + d * d, (d * d,))


@kernel(simd=True)
def start(d: int, source: int, out: Array) -> tuple[Array, Array, Array]:
    """Write the header and the tolerances of a matrix of full rank, and return its `matrices`."""
    packed.start(d, 0, source, out)
    for i in range(d):
        out[HEADER + i] = 0.0
    return matrices(out, d)


@kernel
def root(cov: Array) -> Array:
    """Return the root, with as many columns as the rank."""
    return Result(matrices(cov, int(cov[DIMENSION]))[1][:, : int(cov[RANK])])


@kernel
def write_whitener(cov: Array) -> None:
    """Invert the Cholesky factor."""
    whitener, L, _ = matrices(cov, int(cov[DIMENSION]))
    moves.copy(L, whitener)
    blas.invert(whitener)


@deferred
def add_whitener(cov: Array) -> Real:
    """Write the whitener of a matrix that was packed without one."""
    if cov[DIMENSION] >= SOLVED and packed.has_full_rank(cov):
        write_whitener(cov)
    return OK


@kernel(inline=False)
def write_product(cov: Array) -> None:
    """Write ``F F.T`` in the place of the given matrix."""
    blas.gram(root(cov), matrices(cov, int(cov[DIMENSION]))[2])
    packed.set_source(cov, packed.PRODUCT)


@kernel(inline=False)
def store_cholesky(L: Array, out: Array) -> Real:
    """Pack ``L L.T``, but leave the given matrix as it is. Return a status."""
    F = start(len(L), packed.OTHER, out)[1]
    moves.copy(L, F)
    if len(L) < SOLVED:
        write_whitener(out)
    out[LOGDET] = cholesky.logdet(F)
    if not cholesky.is_finite(F):
        return strong(NOT_FINITE)
    return strong(OK if out[LOGDET] > -INF else packed.SINGULAR)


@kernel
def pack_product(L: Array, out: Array) -> Real:
    """Pack ``L L.T``, as if that matrix had been given. Return a status."""
    status = store_cholesky(L, out)
    write_product(out)
    return status
