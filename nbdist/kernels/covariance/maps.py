"""A packed float64 covariance under linear maps and conditioning, for each structure.

Everything works on the rows of a root F, each in its own units. ``A S A'`` would square the
condition number, and ``S22 - S21 S11^-1 S12`` can come out indefinite. `coarse` is 1 if the
covariance was held in float32, and each function returns the status of its result.

- ``select(cov, indices, coarse, out)`` keeps some coordinates.
- ``transform(cov, A, coarse, rounded, out)`` gives the dense ``A S A.T``. `rounded` is 1 if A came
  in float32.
- ``regress(cov, given, rest, errors, coarse, block, gain, out)`` packs the covariance of the given
  coordinates in `block`, and that of the rest, given them, in `out`. The mean of the rest moves by
  `gain` times the first items that ``block.observe`` writes. The values may be off by `errors`.
- ``rescale(cov, factor, out)`` multiplies by ``factor**2``.
"""

import numpy as np

from nbdist._jit import Array, Real, kernel, sqrt, strong
from nbdist._jit.deferred import deferred, insist
from nbdist._jit.scratch import fresh
from nbdist.kernels.covariance import factoring, low_rank, packed, roots
from nbdist.kernels.covariance.dense import DEVIATIONS
from nbdist.kernels.covariance.packed import BY_ENTRIES, FADING, FULL, NOISE, OK, RANK, SUPPORT
from nbdist.kernels.covariance.singular import rounding
from nbdist.kernels.linalg import blas, moves
from nbdist.kernels.linalg.sizes import LARGE
from nbdist.kernels.linalg.vectors import length
from nbdist.kernels.special.elementary import hypot

_EXCESS = 30.0
"""A slack of fewer times a coordinate's noise is not passed on: along a chain of maps it grows."""
_LEAST_SPREAD = 1e-5
"""No slack makes more than this share of a deviation count as rounding."""


@kernel(allocates=True)
def _uncertainty(cov: Array, coarse: Real) -> tuple[Real, Array, Array]:
    """Return a dense covariance's noise, and each coordinate's deviation and slack."""
    d, F = packed.dimension(cov), roots.root_of(cov)
    sd, slack = np.empty(d), np.zeros(d)
    for i in range(d):
        sd[i] = length(F[i])
    if cov[SUPPORT] != FULL:
        insist(roots.read_slack(cov, slack))
    return max(cov[NOISE], rounding.arithmetic(d, coarse)), sd, slack


@kernel(allocates=True)
def _margins(cov: Array, indices: Array, coarse: Real) -> tuple[Real, Array, Array]:
    """Return the noise, and for some rows of the root their bounds and their slack."""
    noise, sd, own = _uncertainty(cov, coarse)
    bounds, slack = np.empty(len(indices)), np.empty(len(indices))
    for k, i in enumerate(indices):
        slack[k] = max(noise * sd[i], own[i])
        bounds[k] = max(noise * sd[i], min(own[i], _LEAST_SPREAD * sd[i]))
    return noise, bounds, slack


@kernel(allocates=True, inline=False)
def _pack_block(cov: Array, indices: Array, coarse: Real, out: Array) -> bool:
    """Pack some coordinates from the given entries, and tell whether their full rank is clear."""
    if not (cov[BY_ENTRIES] and (cov[SUPPORT] == FULL or cov[SUPPORT] == FADING)):
        return False
    d, m = packed.dimension(cov), len(indices)
    S, block = packed.matrices(cov, d, d)[2], fresh((m, m))
    for i in range(m):
        for j in range(m):
            block[i, j] = S[indices[i], indices[j]]
    # The noise of a fading matrix tells what precision its entries came in.
    coarse = max(coarse, strong(cov[NOISE] ** 2 > rounding.epsilon(strong(1.0))))
    return factoring.pack_matrix(block, coarse, out) == OK


@kernel(allocates=True)
def _lower(cov: Array, indices: Array) -> Array:
    """Return some rows of the root, rotated until they are lower triangular."""
    rows = moves.picked(roots.root_of(cov), indices)
    blas.triangularize(rows)
    return rows


@deferred
def select_dense(cov: Array, indices: Array, coarse: Real, out: Array) -> Real:
    if _pack_block(cov, indices, coarse, out):
        return OK
    if cov[SUPPORT] == FULL:
        return roots.pack_lower(_lower(cov, indices)[:, : len(indices)], out)
    return _select_singular(cov, indices, coarse, cov[SUPPORT] < FADING, indices.copy(), out)


@deferred
def _select_singular(
    cov: Array, indices: Array, coarse: Real, resolved: bool, order: Array, out: Array
) -> Real:
    noise, bounds, slack = _margins(cov, indices, coarse)
    rows = moves.picked(roots.root_of(cov), indices)
    return roots.pack_rows(rows, bounds, noise, slack, strong(resolved), order, out)


@kernel(allocates=True, inline=False)
def _noise_of(A: Array, sd: Array, rounded: Real) -> Real:
    """Return a float32 matrix's rounding if its rows are dependent to within that, and else 0."""
    if not rounded:
        return strong(0.0)
    (m, d), rows, bounds = A.shape, moves.copied(A), np.empty(len(A))
    noise = rounding.arithmetic(d, rounded)
    for i in range(m):
        for j in range(d):
            rows[i, j] *= sd[j]
        bounds[i] = noise * length(rows[i])
    blas.triangularize(rows)
    return strong(0.0) if m <= d and roots.is_independent(rows[:, :m], bounds) else noise


@kernel(allocates=True)
def _pack_image(
    rows: Array, A: Array, noise: Real, sd: Array, excess: Array, resolved: bool, out: Array
) -> Real:
    """Pack the rows ``A F``, each of which is known to `noise` times the size of its terms."""
    m, d = A.shape
    bounds, slack, terms = np.empty(m), np.empty(m), np.empty((2, d))
    for i in range(m):
        for j in range(np.uint64(d)):
            terms[0, j], terms[1, j] = A[i, j] * sd[j], A[i, j] * excess[j]
        bounds[i] = noise * length(terms[0])
        slack[i] = max(bounds[i], length(terms[1]))
    verdict = strong(resolved) * roots.IF_A_GAP
    return roots.pack_rows(rows, bounds, noise, slack, verdict, np.empty(m, np.intp), out)


@deferred
def transform_dense(cov: Array, A: Array, coarse: Real, rounded: Real, out: Array) -> Real:
    (noise, sd, excess), F = _uncertainty(cov, coarse), roots.root_of(cov)
    rows = fresh((len(A), F.shape[1]))
    blas.product(1.0, moves.copied(A), F, 0.0, rows)
    for j in range(len(sd)):
        excess[j] *= excess[j] > _EXCESS * noise * sd[j]
    noise = max(noise, _noise_of(A, sd, rounded))
    return _pack_image(rows, A, noise, sd, excess, cov[SUPPORT] < FADING, out)


@kernel(allocates=True)
def _joined(first: Array, second: Array) -> Array:
    both = np.empty(len(first) + len(second), np.intp)
    for k in range(len(both)):
        both[k] = first[k] if k < len(first) else second[k - len(first)]
    return both


@kernel
def _is_rising(indices: Array) -> bool:
    rising = True
    for k in range(1, len(indices)):
        rising &= indices[k] > indices[k - 1]
    return rising


@deferred
def regress_dense(
    cov: Array,
    given: Array,
    rest: Array,
    errors: Array,
    coarse: Real,
    block: Array,
    gain: Array,
    out: Array,
) -> Real:
    if cov[SUPPORT] != FULL:
        return _regress_singular(cov, given, rest, errors, coarse, block, gain, out)
    k, both = len(given), _joined(given, rest)
    if _is_rising(both):
        L = roots.root_of(cov)
    else:
        moved = fresh(len(cov))
        quick = len(both) >= LARGE and _pack_block(cov, both, coarse, moved)
        L = moves.copied(roots.root_of(moved))[:, :] if quick else _lower(cov, both)[:, :]
    moves.copy(L[k:, :k], gain)
    return roots.pack_lower(L[:k, :k], block) or roots.pack_lower(L[k:, k:], out)


@deferred
def _regress_singular(
    cov: Array,
    given: Array,
    rest: Array,
    errors: Array,
    coarse: Real,
    block: Array,
    gain: Array,
    out: Array,
) -> Real:
    """Regress on as many of the given coordinates as are independent."""
    order, m = np.empty(len(given), np.intp), len(rest)
    status = _select_singular(cov, given, coarse, True, order, block)
    if status:
        return status
    s = int(block[RANK])
    both = _joined(given[order[:s]], rest)
    L, (noise, bounds, slack) = _lower(cov, both), _margins(cov, both, coarse)
    gain.fill(strong(0.0))
    moves.copy(L[s:, :s], gain[:, :s])
    slopes, terms = moves.copied(L[s:, :s]), np.empty(s)
    if s:
        blas.apply(L[:s, :s], True, True, slopes.T)
    # A residual inherits the noise of the given coordinates, and the support their errors.
    for i in range(m):
        drift = strong(0.0)
        for j in range(s):
            terms[j] = slopes[i, j] * bounds[j]
            drift += abs(slopes[i, j]) * errors[order[j]] / DEVIATIONS
        bounds[s + i] = hypot(bounds[s + i], length(terms))
        slack[s + i] = max(slack[s + i], bounds[s + i]) + drift
    resolved, order = cov[SUPPORT] < FADING, np.empty(m, np.intp)
    return roots.pack_rows(L[s:, s:], bounds[s:], noise, slack[s:], strong(resolved), order, out)


@deferred
def rescale_dense(cov: Array, factor: Real, out: Array) -> Real:
    F, slack = moves.copied(roots.root_of(cov)), np.zeros(packed.dimension(cov))
    if cov[SUPPORT] != FULL:
        insist(roots.read_slack(cov, slack))
    for i in range(len(F)):
        slack[i] *= factor
        for j in range(F.shape[1]):
            F[i, j] *= factor
    return roots.pack_factor(F, 0.0, cov[NOISE], slack, strong(cov[SUPPORT] < FADING), out)


@kernel(allocates=True)
def _variances(cov: Array) -> Array:
    variances = packed.matrices(cov, packed.dimension(cov), 1)[2][0].copy()
    for j in range(len(variances)):
        variances[j] = max(variances[j], strong(0.0))
    return variances


@deferred
def select_diagonal(cov: Array, indices: Array, coarse: Real, out: Array) -> Real:
    return factoring.pack_diagonal(_variances(cov)[indices], coarse, out)


@deferred
def transform_diagonal(cov: Array, A: Array, coarse: Real, rounded: Real, out: Array) -> Real:
    d, rows = A.shape[1], moves.copied(A)
    sd = packed.matrices(cov, d, 1)[1][0]
    for i in range(len(A)):
        for j in range(np.uint64(d)):
            rows[i, j] *= sd[j]
    noise = max(rounding.arithmetic(d, coarse), _noise_of(A, sd, rounded))
    return _pack_image(rows, A, noise, sd, np.zeros(d), cov[SUPPORT] < FADING, out)


@deferred
def regress_diagonal(
    cov: Array,
    given: Array,
    rest: Array,
    errors: Array,
    coarse: Real,
    block: Array,
    gain: Array,
    out: Array,
) -> Real:
    return select_diagonal(cov, given, coarse, block) or select_diagonal(cov, rest, coarse, out)


@deferred
def rescale_diagonal(cov: Array, factor: Real, out: Array) -> Real:
    variances = packed.matrices(cov, packed.dimension(cov), 1)[2][0].copy()
    for j in range(len(variances)):
        variances[j] = variances[j] * factor * factor
    return factoring.pack_diagonal(variances, 0.0, out)


@deferred
def select_low_rank(cov: Array, indices: Array, coarse: Real, out: Array) -> Real:
    return low_rank.pack(moves.picked(low_rank.unpack(cov).given, indices), coarse, out)


@deferred
def transform_low_rank(cov: Array, A: Array, coarse: Real, rounded: Real, out: Array) -> Real:
    f, plain = low_rank.unpack(cov), moves.copied(A)
    rows, sd = fresh((len(A), f.k + f.d)), np.empty(f.d)
    blas.product(1.0, plain, f.given[:, : f.k], 0.0, rows[:, : f.k])
    for j in range(f.d):
        sd[j] = hypot(length(f.given[j, : f.k]), sqrt(f.given[j, f.k]))
    for i in range(len(A)):
        for j in range(f.d):
            rows[i, f.k + j] = plain[i, j] / f.weights[j]
    noise = max(rounding.arithmetic(f.d, coarse), _noise_of(A, sd, rounded))
    return _pack_image(rows, A, noise, sd, np.zeros(f.d), True, out)


@deferred
def regress_low_rank(
    cov: Array,
    given: Array,
    rest: Array,
    errors: Array,
    coarse: Real,
    block: Array,
    gain: Array,
    out: Array,
) -> Real:
    """Given some coordinates, the factors have the mean u and the root T of their `block`."""
    status = select_low_rank(cov, given, coarse, block)
    if status:
        return status
    f = low_rank.unpack(cov)
    rows = moves.picked(f.given, rest)
    moves.copy(rows[:, : f.k], gain)
    blas.product(1.0, moves.copied(gain), low_rank.unpack(block).T, 0.0, rows[:, : f.k])
    return low_rank.pack(rows, coarse, out)


@deferred
def rescale_low_rank(cov: Array, factor: Real, out: Array) -> Real:
    rows = moves.copied(low_rank.unpack(cov).given)
    for i in range(len(rows)):
        for j in range(rows.shape[1]):
            rows[i, j] *= factor
        rows[i, -1] *= factor
    return low_rank.pack(rows, 0.0, out)
