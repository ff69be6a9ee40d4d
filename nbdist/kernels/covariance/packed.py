"""The layout of a factored covariance S in one flat array, which only this package reads.

The array holds a header, a vector of tolerances, and three matrices: the whitener W, the
root F and the matrix that the user gave. ``F F.T = S`` and ``W F = I``. A diagonal S stores
each matrix as one row, and `low_rank` has a body of its own.

- At full rank F is the Cholesky factor. A large one has no W, except for a GPU or for holes.
- At rank r < d, the first r rows of W and columns of F have those roles. W's other rows measure
  how far a point is off the support, each with its tolerance, and F's other columns are an
  orthonormal basis of the null space.
- With no density, there is only F, and the tolerances are those of the coordinates.

For rows with holes, a copy of a dense array ends with a fourth matrix, ``W.T W``, and the
variances.

`NOISE` is the share of a coordinate's deviation to which a singular F is known. `BY_ENTRIES` is
1 if the given matrix defines S, and 0 if F does.
"""

from typing import NamedTuple

from nbdist._jit import Array, Real, kernel, like, view
from nbdist.kernels.special.elementary import NAN

DIMENSION, RANK, LOGDET, STATUS, SUPPORT, NOISE, BY_ENTRIES, HEADER = range(8)
FACTORS = HEADER
"""Where a low-rank matrix has k."""
FULL, SUBSPACE, PROJECTED, FADING, REPAIRED, SWAMPED, INHERITED = range(7)
"""The supports. Spark's projects points on the subspace, and the last four have no density.

A matrix is `SWAMPED` if it was repaired though its variances are all positive, and only their
sizes excuse its fault.
"""
OK, SINGULAR, UNRESOLVED, NOT_FINITE, ASYMMETRIC, INDEFINITE = map(float, range(6))
NOT_A_FACTOR, NOT_POSITIVE, NO_VARIANCE, CUT_OFF, OFF_SUPPORT = map(float, range(6, 11))


class Sizes(NamedTuple):
    """The lengths that go with a structure, for d coordinates and k factors."""

    packed: int
    columns: int
    """Of what was given, which ends the packed array."""
    adjoint: int
    observed: int
    """What the verb `observe` writes."""
    latent: int
    """How much of that moves a conditional mean."""


@kernel
def no_factors(cov: Array) -> int:
    """Return k, for a structure that has none."""
    return 0


@kernel(simd=True)
def length(d: int, height: int) -> int:
    """Return the length of a packed covariance whose matrices have `height` rows."""
    return HEADER + d + 3 * height * d


@kernel(simd=True)
def matrices(cov: Array, d: int, height: int) -> tuple[Array, Array, Array]:
    """Return the whitener, the root and the given matrix."""
    start, size, shape = HEADER + d, height * d, (height, d)
    return (
        view(cov, start, shape),
        view(cov, start + size, shape),
        view(cov, start + 2 * size, shape),
    )


@kernel(simd=True)
def start(d: int, by_entries: bool, out: Array) -> None:
    """Write the header and the tolerances of a matrix of full rank."""
    out[DIMENSION] = out[RANK] = like(out, d)
    out[LOGDET], out[STATUS], out[SUPPORT] = 0.0, OK, like(out, FULL)
    out[NOISE], out[BY_ENTRIES] = 0.0, like(out, by_entries)
    for i in range(d):
        out[HEADER + i] = 0.0


@kernel(inline=False)
def spoil(status: Real, d: int, k: int, kept: int, out: Array) -> None:
    """Record why a matrix is not valid, and make all but its last `kept` numbers NaN."""
    start(d, True, out)
    out[LOGDET], out[STATUS] = NAN, status
    for i in range(HEADER, len(out) - kept):
        out[i] = NAN
    out[FACTORS] = k


@kernel
def dimension(cov: Array) -> int:
    """Return the matrix's dimension."""
    return int(cov[DIMENSION])


@kernel
def common_dimension(stack: Array) -> int:
    """Return the dimension of the matrices in a contiguous stack."""
    return dimension(view(stack, 0, stack.shape[-1:]))


@kernel
def rank(cov: Array) -> int:
    """Return the rank, or 0 if the matrix is not valid."""
    return int(cov[RANK]) if is_valid(cov) else 0


@kernel
def logdet(cov: Array) -> Real:
    """Return the logarithm of the product of the nonzero eigenvalues."""
    return cov[LOGDET]


@kernel
def is_valid(cov: Array) -> bool:
    """Tell whether it came from a proper matrix."""
    return cov[STATUS] == OK


@kernel
def has_whitener(cov: Array) -> bool:
    """Tell whether it is valid, and has a rank that a density or an inverse can rest on."""
    return is_valid(cov) and cov[SUPPORT] < FADING


@kernel
def fault(cov: Array, needs_inverse: bool) -> int:
    """Return the status, which is a fault for a lower rank if an inverse is needed."""
    if needs_inverse and is_valid(cov) and cov[SUPPORT] != FULL:
        return int(like(cov, SINGULAR if has_whitener(cov) else UNRESOLVED))
    return int(cov[STATUS])


@kernel
def first_fault(stack: Array, needs_inverse: bool) -> int:
    """Return the first `fault` in a contiguous stack."""
    found = 0
    for first in range(0, stack.size, stack.shape[-1]):
        found = found or fault(view(stack, first, stack.shape[-1:]), needs_inverse)
    return found


@kernel
def worst_support(stack: Array) -> int:
    """Return the last of the supports, in their order, that a contiguous stack has."""
    flat = view(stack, 0, (stack.size,))
    found = flat[SUPPORT]
    if stack.ndim > 1:
        for first in range(0, stack.size, stack.shape[-1]):
            found = max(found, flat[first + SUPPORT])
    return int(found)


@kernel
def restate(cov: Array, header: tuple[int, ...]) -> None:
    """Write the dimension, rank and support again, so that a compiler can see their values."""
    cov[DIMENSION], cov[RANK], cov[SUPPORT] = header
