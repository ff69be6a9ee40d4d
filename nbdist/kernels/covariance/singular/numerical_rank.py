"""Classify a matrix that is not clearly positive definite, by its correlations' eigenvalues.

| The eigenvalues | The matrix |
|---|---|
| are all above `rounding.cutoff` | has full rank |
| include some within it, below a clear gap | is singular |
| include some within it, with no gap | is ill-conditioned: it has draws, but no density |
| include slightly negative ones | is replaced by the nearest semidefinite one, with no density |
"""

import numpy as np

from nbdist._jit import Array, Real, fma, kernel, like, sqrt, strong, view
from nbdist._jit.deferred import deferred, must_run, ran
from nbdist._jit.scratch import acquire, fresh, on_stack, release
from nbdist.kernels.covariance import dense_layout as layout
from nbdist.kernels.covariance import packed
from nbdist.kernels.covariance.packed import ASYMMETRIC, INDEFINITE, LOGDET, NOT_FINITE, SINGULAR
from nbdist.kernels.covariance.singular import roots, rounding, spectrum
from nbdist.kernels.covariance.singular.rounding import SLIGHT, TOLERATED, WILD
from nbdist.kernels.covariance.singular.spectrum import count_above
from nbdist.kernels.linalg import blas, cholesky, moves
from nbdist.kernels.linalg.sizes import LARGE
from nbdist.kernels.special.elementary import INF, NAN

_GAP = 25.0  # how far above the cutoff the next eigenvalue would have had to be
_WIDE_GAP = 1e8  # and how far, for the wider cutoff to hold
_ROOM = 3 * LARGE * LARGE


@kernel(inline=False)
def measure_asymmetry(A: Array, sd: Array) -> tuple[Real, Real]:
    """Return the largest asymmetry of the correlations and of the entries, and write `sd`."""
    relative = absolute = strong(0.0)
    for i in range(len(A)):
        sd[i] = sqrt(abs(like(sd, A[i, i])))
    for i in range(0 if moves.is_own_mirror(A) else len(A)):
        for j in range(i):
            gap = abs(like(sd, A[i, j]) - A[j, i])
            if gap:
                relative, absolute = max(relative, gap / sd[i] / sd[j]), max(absolute, gap)
    return relative, absolute


@kernel(inline=False)
def _correlate(S: Array, sd: Array, R: Array) -> int:
    """Write the correlations, and return how many variances are positive; -1 if they rule it out.

    A coordinate with no variance has zeros.
    """
    d, inverse, count, wild = len(S), acquire(len(S), strong(0.0)), 0, False
    for i in range(d):
        inverse[i], count = 1.0 / sd[i], count + (S[i, i] > 0.0)
    for i in range(d):
        for j in range(np.uint64(d)):
            R[i, j] = S[i, j] * inverse[i] * inverse[j] if S[i, j] else strong(0.0)
            wild |= not abs(R[i, j]) < WILD
        wild |= S[i, i] < 0.0
        R[i, i] = S[i, i] > 0.0
    release(inverse)
    return -1 if wild else count


@kernel
def _eliminate(R: Array, least: Real, order: Array, L: Array, left: Array) -> int:
    """Write a small matrix's pivoted Cholesky factor, and return how many pivots exceed `least`."""
    d = len(R)
    L.fill(strong(0.0))
    for i in range(d):
        order[i], left[i] = i, R[i, i]
    for k in range(d):
        best = k
        for i in range(k + 1, d):
            best = i if left[i] > left[best] else best
        if not left[best] > least:
            return k
        order[k], order[best], left[k], left[best] = order[best], order[k], left[best], left[k]
        for j in range(k):
            L[k, j], L[best, j] = L[best, j], L[k, j]
        L[k, k] = sqrt(left[k])
        for i in range(k + 1, d):
            entry = R[order[i], order[k]]
            for j in range(k):
                entry = fma(-L[i, j], L[k, j], entry)
            L[i, k] = entry / L[k, k]
            left[i] = fma(-L[i, k], L[i, k], left[i])
    return d


@kernel
def _is_clearly_singular(R: Array, L: Array, order: Array, cutoff: Real, W: Array) -> bool:
    """Tell, with no eigenvalues, whether a small pivoted factor leaves rounding below a gap."""
    (d, r), square, trace = L.shape, strong(0.0), strong(0.0)
    for i in range(r, d):
        for j in range(r, d):
            entry = R[order[i], order[j]]
            for k in range(r):
                entry = fma(-L[i, k], L[j, k], entry)
            square = fma(entry, entry, square)
    cholesky.invert(L[:r], W)
    for i in range(r):
        for j in range(i + 1):
            trace = fma(W[i, j], W[i, j], trace)
    return r < d and square <= cutoff * cutoff and trace * trace * d * d * _GAP * cutoff < 1.0


@kernel
def _has_gap(kept: Array, cutoff: Real) -> bool:
    """Tell whether one more eigenvalue would have shown, at the rate at which they fall."""
    fall = kept[1] / kept[0] if len(kept) > 1 else strong(1.0)
    fall = min(fall, kept[2] / kept[1]) if len(kept) > 2 else fall
    return kept[0] / fall > _GAP * cutoff


@kernel(inline=False)
def _store_singular(L: Array, order: Array, sd: Array, noise: Real, out: Array) -> Real:
    slack = acquire(len(L), strong(0.0))
    for i in range(len(L)):
        slack[i] = noise * sd[i]
        for j in range(L.shape[1]):
            L[i, j] *= sd[order[i]]
    status = roots.store_singular(L, order, noise, slack, out)
    packed.set_source(out, packed.ENTRIES)
    release(slack)
    return status


@kernel
def _by_pivots(S: Array, is_float32: Real, out: Array) -> Real:
    """Pack a small symmetric matrix if it is clearly singular, and otherwise return `SINGULAR`."""
    d, scratch, places = len(S), on_stack(_ROOM, strong(0.0)), on_stack(LARGE, np.intp(0))
    R, L, W = (
        view(scratch, 0, (d, d)),
        view(scratch, d * d, (d, d)),
        view(scratch, 2 * d * d, (d, d)),
    )
    sd, order = view(scratch, 3 * d * d, (d,)), places[:d]
    for i in range(d):
        sd[i] = sqrt(abs(S[i, i]))
    varied, cutoff = _correlate(S, sd, R), rounding.cutoff(d, is_float32, strong(1.0))
    rank = _eliminate(R, sqrt(cutoff), order, L, W[0])
    if varied < 0 or not _is_clearly_singular(R, L[:, :rank], order, cutoff, W):
        return strong(SINGULAR)
    noise = sqrt(rounding.cutoff(d, is_float32, varied / max(rank, 1))) * (rank < varied)
    return _store_singular(L[:, :rank], order, sd, noise, out)


@deferred
def _by_eigenvalues(
    R: Array, sd: Array, varied: int, symmetric: bool, is_float32: Real, out: Array
) -> Real:
    """Classify and pack the correlations R, of which `varied` coordinates have a variance."""
    d, order = len(R), np.empty(len(R), np.intp)
    L = blas.factorize_pivoted(R, d * rounding.epsilon(is_float32), order)
    count = L.shape[1] + spectrum.SPARE
    values, vectors = np.empty(count), fresh((count if 4 * count <= d else 0, d))
    if not (len(vectors) and ran(spectrum.leading(R, order[:count], is_float32, values, vectors))):
        values, vectors = np.empty(d), np.empty((0, d))
        must_run(spectrum.whole(R, values, vectors))
    cutoff = rounding.cutoff(d, is_float32, values[-1])
    wider = rounding.wider_cutoff(d, is_float32, values[-1])
    if values[-count_above(values, wider)] > _WIDE_GAP * cutoff:
        cutoff = wider
    rank, semidefinite = count_above(values, cutoff), symmetric and values[0] >= -cutoff
    if not values[0] >= -max(TOLERATED * values[-1], cutoff):
        return INDEFINITE
    if semidefinite and rank == d and abs(out[LOGDET]) < INF:
        return packed.OK
    # Where exact zeros alone make it singular, no gap is needed and there is no noise.
    if (
        semidefinite
        and rank < d
        and (rank == varied or _has_gap(values[len(values) - rank :], cutoff))
    ):
        L = L if L.shape[1] >= rank else blas.factorize_pivoted(R, strong(0.0), order)
        if L.shape[1] >= rank:
            return _store_singular(L[:, :rank], order, sd, sqrt(cutoff) * (rank < varied), out)
    if not len(vectors):
        vectors = fresh((d, d))
        must_run(spectrum.whole(R, values, vectors))
    F = spectrum.root(values, vectors, min(rank, count_above(values, 0.0)), sd)
    if semidefinite and F.shape[1] == d:  # rounding stopped Cholesky's method
        blas.triangularize(F)
        status = layout.store_cholesky(F, out)
    else:
        noise = sqrt(max(cutoff, -values[0]))
        state = packed.ILL_CONDITIONED if semidefinite else packed.REPAIRED
        status = roots.store_without_density(F, state, noise, np.zeros(d), out)
    if semidefinite:
        packed.set_source(out, packed.ENTRIES)
    else:
        layout.write_product(out)
    return status


@kernel(allocates=True)
def _clip(S: Array, level: Real, out: Array) -> Real:
    """Write `S` without its negative part, and return that part's size.

    Eigenvalues are only as accurate as the largest, which would ruin small units. So the
    variances above a `level` are eliminated first, and only what they leave is clipped.
    """
    d, order = len(S), np.empty(len(S), np.intp)
    L = blas.factorize_pivoted(S, level, order)
    r, F, defect = L.shape[1], np.zeros((d, d)), strong(0.0)
    for i in range(d):
        moves.copy(L[i : i + 1], F[order[i] : order[i] + 1, :r])
    if r < d:
        left, values, vectors = fresh((d - r, d - r)), np.empty(d - r), fresh((d - r, d - r))
        blas.gram(L[r:], left)
        for i in range(d - r):
            for j in range(d - r):
                left[i, j] = S[order[r + i], order[r + j]] - left[i, j]
        must_run(spectrum.whole(left, values, vectors))
        rest = spectrum.root(values, vectors, count_above(values, 0.0), np.ones(d - r))
        for i in range(d - r):
            moves.copy(rest[i : i + 1], F[order[r + i] : order[r + i] + 1, r : r + rest.shape[1]])
        defect = max(defect, -values[0])
    blas.gram(F, out)
    return defect


@deferred
def _repair_by_size(S: Array, asymmetry: Real, is_float32: Real, out: Array) -> Real:
    """Repair a matrix whose whole defect is slight beside its largest variance."""
    d, largest, positive = len(S), strong(0.0), True
    for i in range(d):
        largest, positive = max(largest, S[i, i]), positive and S[i, i] > 0.0
    if not asymmetry <= SLIGHT * largest:
        return ASYMMETRIC
    values, vectors, sd = np.empty(d), fresh((d, d)), np.ones(d)
    must_run(spectrum.whole(S, values, vectors[:0]))
    if not -values[0] < SLIGHT * largest:
        return INDEFINITE
    nearest, R = fresh((d, d)), fresh((d, d))
    defect = _clip(S, 1e4 * max(-values[0], rounding.epsilon(strong(0.0)) * largest), nearest)
    slack = np.full(d, sqrt(max(defect, asymmetry)))
    measure_asymmetry(nearest, sd)
    _correlate(nearest, sd, R)
    must_run(spectrum.whole(R, values, vectors))
    cutoff = rounding.cutoff(d, is_float32, values[-1])
    F = spectrum.root(values, vectors, count_above(values, cutoff), sd)
    state = packed.REPAIRED_BY_SIZE if positive else packed.REPAIRED
    status = roots.store_without_density(F, state, sqrt(cutoff), slack, out)
    layout.write_product(out)
    return status


@deferred
def classify(A: Array, is_float32: Real, out: Array) -> Real:
    """Finish the matrix that `dense.pack_matrix` left in doubt."""
    d = len(A)
    S = layout.matrices(out, d)[2]
    if not cholesky.is_finite(S):
        return NOT_FINITE
    if d < LARGE and cholesky.is_symmetric(A, rounding.asymmetry(is_float32)):
        status = _by_pivots(S, is_float32, out)
        if status != SINGULAR:
            return status
    return _classify_fully(A, S, is_float32, out)


@deferred
def _classify_fully(A: Array, S: Array, is_float32: Real, out: Array) -> Real:
    d = len(A)
    sd, R = np.empty(d), fresh((d, d))
    relative, absolute = measure_asymmetry(A, sd)
    varied, symmetric = _correlate(S, sd, R), relative <= rounding.asymmetry(is_float32)
    if not varied and symmetric:
        return _store_singular(R[:, :0], np.arange(d), sd, strong(0.0), out)
    status = strong(INDEFINITE if relative <= TOLERATED else ASYMMETRIC)
    if varied > 0 and relative <= TOLERATED:
        status = _by_eigenvalues(R, sd, varied, symmetric, is_float32, out)
    if status != INDEFINITE and status != ASYMMETRIC:
        return status
    repaired = _repair_by_size(S, absolute, is_float32, out)
    return status if repaired > 0.0 else repaired


@deferred
def classify_precision(P: Array, is_float32: Real, out: Array) -> Real:
    """Finish what `dense.pack_precision` left in doubt. It must have full rank."""
    d = len(P)
    S = layout.matrices(out, d)[2]
    sd, R, values = np.empty(d), fresh((d, d)), np.empty(d)
    if not cholesky.is_finite(S):
        return NOT_FINITE
    if measure_asymmetry(P, sd)[0] > rounding.asymmetry(is_float32):
        return ASYMMETRIC
    if _correlate(S, sd, R) < 0:
        return INDEFINITE
    if not ran(spectrum.whole(R, values, np.empty((0, d)))):
        return NAN
    cutoff = rounding.cutoff(d, is_float32, values[-1])
    if values[0] > cutoff and abs(out[LOGDET]) < INF:
        return packed.OK
    return SINGULAR if values[0] >= -cutoff else INDEFINITE
