"""The maps whose result may be singular, and how rounding errors pass through them.

Each row of a root is known to within a bound, which decides the result's rank. Each coordinate also
has a slack, the standard deviation by which a point may miss the support.
"""

import numpy as np

from nbdist._jit import Array, Real, kernel, strong
from nbdist._jit.deferred import deferred, must_run
from nbdist.kernels.covariance import dense_layout as layout
from nbdist.kernels.covariance import packed
from nbdist.kernels.covariance.packed import NOISE, RANK
from nbdist.kernels.covariance.singular import roots, rounding
from nbdist.kernels.covariance.singular.support import MOST_MISS
from nbdist.kernels.linalg import blas, moves
from nbdist.kernels.linalg.vectors import length
from nbdist.kernels.special.elementary import hypot

_LEAST_SLACK = 30.0
"""A slack below this many times a coordinate's noise is not passed on, or a chain would grow it."""
_MOST_BOUND = 1e-5
"""No slack makes more than this fraction of a standard deviation count as rounding."""


@kernel(allocates=True)
def sd_and_slack(cov: Array) -> tuple[Array, Array]:
    """Return each coordinate's standard deviation and slack, for a packed dense covariance."""
    F = layout.root(cov)
    sd, slack = np.empty(len(F)), np.zeros(len(F))
    for i in range(len(F)):
        sd[i] = length(F[i])
    if not packed.has_full_rank(cov):
        must_run(roots.read_slack(cov, slack))
    return sd, slack


@kernel(allocates=True)
def _uncertainty(cov: Array, indices: Array, is_float32: Real) -> tuple[Real, Array, Array]:
    """Return the root's relative noise, and the bounds and the slack of some of its rows."""
    sd, own = sd_and_slack(cov)
    noise = max(cov[NOISE], rounding.arithmetic(len(sd), is_float32))
    bounds, slack = np.empty(len(indices)), np.empty(len(indices))
    for k, i in enumerate(indices):
        slack[k] = max(noise * sd[i], own[i])
        bounds[k] = max(noise * sd[i], min(own[i], _MOST_BOUND * sd[i]))
    return noise, bounds, slack


@deferred
def marginal(
    cov: Array, indices: Array, is_float32: Real, has_density: bool, order: Array, out: Array
) -> Real:
    """Pack the covariance of some coordinates. Independent ones come first in `order`."""
    noise, bounds, slack = _uncertainty(cov, indices, is_float32)
    rows = moves.picked(layout.root(cov), indices)
    return roots.pack_rows(rows, bounds, noise, slack, strong(has_density), order, out)


@deferred
def regress(
    cov: Array,
    given: Array,
    rest: Array,
    errors: Array,
    is_float32: Real,
    block: Array,
    gain: Array,
    out: Array,
) -> Real:
    """Regress as `covariance.maps.regress` describes, on independent given coordinates."""
    order = np.empty(len(given), np.intp)
    status = marginal(cov, given, is_float32, True, order, block)
    if status:
        return status
    s, m = int(block[RANK]), len(rest)
    kept = moves.joined(given[order[:s]], rest)
    L = blas.triangular_rows(layout.root(cov), kept)
    noise, bounds, slack = _uncertainty(cov, kept, is_float32)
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
            drift += abs(slopes[i, j]) * errors[order[j]] / MOST_MISS
        bounds[s + i] = hypot(bounds[s + i], length(terms))
        slack[s + i] = max(slack[s + i], bounds[s + i]) + drift
    has_density, order = strong(packed.has_density(cov)), np.empty(m, np.intp)
    return roots.pack_rows(L[s:, s:], bounds[s:], noise, slack[s:], has_density, order, out)


@deferred
def _float32_noise(A: Array, sd: Array) -> Real:
    """Return a float32 matrix's rounding if its rows are dependent to within that, and else 0."""
    m, d = A.shape
    rows, bounds = moves.copied(A), np.empty(m)
    noise = rounding.arithmetic(d, strong(1.0))
    for i in range(m):
        for j in range(d):
            rows[i, j] *= sd[j]
        bounds[i] = noise * length(rows[i])
    blas.triangularize(rows)
    return strong(0.0) if m <= d and roots.is_independent(rows[:, :m], bounds) else noise


@kernel(allocates=True)
def pack_image(
    cov: Array,
    rows: Array,
    A: Array,
    sd: Array,
    slack: Array,
    is_float32: Real,
    A_is_float32: Real,
    out: Array,
) -> Real:
    """Pack ``A S A.T`` from the rows ``A F``, for a matrix of any structure. It overwrites `slack`.

    Each row is known to within the noise times the size of its terms.
    """
    m, d = A.shape
    noise = max(cov[NOISE], rounding.arithmetic(d, is_float32))
    for j in range(d):
        slack[j] *= slack[j] > _LEAST_SLACK * noise * sd[j]
    if A_is_float32:
        noise = max(noise, must_run(_float32_noise(A, sd)))
    bounds, new_slack, terms = np.empty(m), np.empty(m), np.empty((2, d))
    for i in range(m):
        for j in range(np.uint64(d)):
            terms[0, j], terms[1, j] = A[i, j] * sd[j], A[i, j] * slack[j]
        bounds[i] = noise * length(terms[0])
        new_slack[i] = max(bounds[i], length(terms[1]))
    has_density = strong(roots.IF_A_GAP if packed.has_density(cov) else 0.0)
    return roots.pack_rows(rows, bounds, noise, new_slack, has_density, np.empty(m, np.intp), out)
