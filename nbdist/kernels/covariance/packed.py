"""The header with which every packed covariance starts.

The structure's own arrays follow it, and what the user gave comes last. The status, the state and
the source are codes, which only the functions here read or write. In Python, a predicate also
takes a whole stack, transposed.

| Entry | Holds |
|---|---|
| `DIMENSION`, `RANK` | d, and the rank |
| `WIDTH` | k, a structure's second size, such as its number of factors; otherwise 0 |
| `LOGDET` | the logarithm of the product of the nonzero eigenvalues |
| `NOISE` | the fraction of each standard deviation to which a singular matrix's root is known |
| status | `OK`, or why what was given is not valid |
| state | whether a valid matrix has full rank, and whether it has a density |
| source | how what was given relates to the matrix |
"""

from nbdist._jit import Array, Real, kernel, like, view
from nbdist.kernels.special.elementary import NAN

DIMENSION, WIDTH, RANK, LOGDET, NOISE, _STATUS, _STATE, _SOURCE, HEADER = range(9)

# The statuses. `nbdist._core.covariance.packing.CAUSES` has the message for each.
OK, SINGULAR, NEARLY_SINGULAR, NOT_FINITE, ASYMMETRIC, INDEFINITE = map(float, range(6))
NOT_A_FACTOR, NOT_POSITIVE, NO_VARIANCE, CUT_OFF, OFF_SUPPORT = map(float, range(6, 11))

# The states that have a density
FULL_RANK = 0
SUBSPACE = 1  # singular: points off its support have density 0
PROJECTED = 2  # singular under Spark's rule: points are projected on its support
# The states that have only draws
ILL_CONDITIONED = 3  # no gap separates its eigenvalues from rounding
REPAIRED = 4  # it was slightly indefinite or asymmetric
REPAIRED_BY_SIZE = 5  # its correlations were far from valid, but only among tiny variances
INHERITED = 6  # it is a root, or a map's result, whose rank is not known

# The sources
ENTRIES = 0  # what was given is the matrix, and defines it
PRODUCT = 1  # the root defines the matrix, and their product stands for what was given
OTHER = 2  # what was given is something else, such as a precision


@kernel(simd=True)
def start(d: int, k: int, source: int, out: Array) -> None:
    """Write the header of a valid matrix of full rank, with a log-determinant of 0."""
    out[DIMENSION] = out[RANK] = like(out, d)
    out[WIDTH] = like(out, k)
    out[LOGDET] = out[NOISE] = 0.0
    out[_STATUS] = OK
    out[_STATE] = like(out, FULL_RANK)
    out[_SOURCE] = like(out, source)


@kernel
def set_rank(cov: Array, rank: int, state: int) -> None:
    """Write the rank and the state."""
    cov[RANK] = rank
    cov[_STATE] = state


@kernel
def set_source(cov: Array, source: int) -> None:
    """Write the source."""
    cov[_SOURCE] = source


@kernel(inline=False)
def invalidate(status: Real, d: int, k: int, kept: int, out: Array) -> None:
    """Record why a matrix is not valid, and make all but its last `kept` numbers NaN."""
    start(d, k, ENTRIES, out)
    out[LOGDET] = NAN
    out[_STATUS] = status
    body = view(out, HEADER, (len(out) - kept - HEADER,))
    for i in range(len(body)):
        body[i] = NAN


@kernel
def status(cov: Array) -> Real:
    """Return the status."""
    return cov[_STATUS]


@kernel
def state(cov: Array) -> Real:
    """Return the state, to be copied or reported."""
    return cov[_STATE]


@kernel
def source(cov: Array) -> Real:
    """Return the source, to be copied."""
    return cov[_SOURCE]


@kernel
def is_valid(cov: Array) -> bool:
    """Tell whether it came from a proper matrix."""
    return cov[_STATUS] == OK


@kernel(simd=True)
def has_full_rank(cov: Array) -> bool:
    """Tell whether it has an inverse, if it is valid."""
    return cov[_STATE] == FULL_RANK


@kernel(simd=True)
def is_subspace(cov: Array) -> bool:
    """Tell whether points must be tested against a singular support."""
    return cov[_STATE] == SUBSPACE


@kernel(simd=True)
def is_projected(cov: Array) -> bool:
    """Tell whether Spark's rule has lowered its rank."""
    return cov[_STATE] == PROJECTED


@kernel
def has_density(cov: Array) -> bool:
    """Tell whether it is valid, and has a rank that a density or an inverse can rest on."""
    return (cov[_STATUS] == OK) & (cov[_STATE] < ILL_CONDITIONED)


@kernel
def has_only_draws(cov: Array) -> bool:
    """Tell whether it is valid, but has no density. Only a valid matrix has a state above 0."""
    return cov[_STATE] >= ILL_CONDITIONED


@kernel
def is_definite(cov: Array) -> bool:
    """Tell whether it is valid, and has full rank."""
    return cov[_STATUS] + cov[_STATE] == 0.0


@kernel
def is_defined_by_entries(cov: Array) -> bool:
    """Tell whether the given matrix defines it, so that the root is only an approximation."""
    return cov[_SOURCE] == ENTRIES


@kernel
def holds_matrix(cov: Array) -> bool:
    """Tell whether the matrix itself is stored in the place of what was given."""
    return cov[_SOURCE] != OTHER


@kernel
def may_have_definite_blocks(cov: Array) -> bool:
    """Tell whether its entries define it, and it was found neither singular nor indefinite."""
    is_sound = (cov[_STATE] == FULL_RANK) | (cov[_STATE] == ILL_CONDITIONED)
    return is_sound & (cov[_SOURCE] == ENTRIES)


@kernel
def fault(cov: Array, needs_inverse: bool) -> int:
    """Return the status. If an inverse is needed, a lower rank is a fault too."""
    if needs_inverse and cov[_STATUS] == OK and cov[_STATE] != FULL_RANK:
        return int(like(cov, SINGULAR if cov[_STATE] < ILL_CONDITIONED else NEARLY_SINGULAR))
    return int(cov[_STATUS])


@kernel
def first_fault(stack: Array, needs_inverse: bool) -> int:
    """Return the first `fault` in a contiguous stack."""
    found = 0
    for first in range(0, stack.size, stack.shape[-1]):
        found = found or fault(view(stack, first, stack.shape[-1:]), needs_inverse)
    return found


@kernel
def worst_state(stack: Array) -> int:
    """Return the highest state in a contiguous stack, or that of one matrix."""
    flat = view(stack, 0, (stack.size,))
    found = flat[_STATE]
    if stack.ndim > 1:
        for first in range(0, stack.size, stack.shape[-1]):
            found = max(found, flat[first + _STATE])
    return int(found)


@kernel
def any_lacks_density(stack: Array) -> bool:
    """Tell whether any matrix in a contiguous stack has only draws."""
    return worst_state(stack) >= ILL_CONDITIONED


@kernel
def dimensions(stack: Array) -> tuple[int, int]:
    """Return d and k, for one matrix or a contiguous stack."""
    header = view(stack, 0, (HEADER,))
    return int(header[DIMENSION]), int(header[WIDTH])
