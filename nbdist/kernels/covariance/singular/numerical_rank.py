"""Judge a matrix that is not clearly positive definite, by the eigenvalues of its correlations.

| They are | The matrix |
|---|---|
| all above `rounding.cutoff` | has full rank |
| some within it, below a clear gap | is singular |
| some within it, with no gap | has draws, but no density |
| some negative, but by little | is replaced by the nearest semidefinite one, with no density |
"""

import numpy as np

from nbdist._jit import Array, Real, fma, kernel, like, sqrt, strong, view
from nbdist._jit.deferred import deferred, insist, ran
from nbdist._jit.scratch import acquire, fresh, on_stack, release
from nbdist.kernels.covariance import packed, roots
from nbdist.kernels.covariance.packed import (
    ASYMMETRIC,
    BY_ENTRIES,
    FADING,
    INDEFINITE,
    LOGDET,
    NOT_FINITE,
    OK,
    REPAIRED,
    SINGULAR,
    SWAMPED,
)
from nbdist.kernels.covariance.singular import rounding, spectrum
from nbdist.kernels.linalg import blas, cholesky, moves
from nbdist.kernels.linalg.sizes import LARGE
from nbdist.kernels.special.elementary import INF, NAN

TOLERATED = 1e-4
"""The share of the correlations' size by which a matrix may be indefinite or asymmetric."""
SLIGHT = 1e-8
"""Failing that, the share of its largest variance."""
_GAP = 25.0  # how far above the cutoff the next eigenvalue would have had to be
_CHASM = 1e8  # and how far, for the wider cutoff to hold
_ROOM = 3 * LARGE * LARGE
_WILD = 4.0  # no correlation of a matrix that can be repaired is as large


@kernel(inline=False)
def skew(A: Array, sd: Array) -> tuple[Real, Real]:
    """Write the deviations. Return the largest asymmetry of the correlations and of the entries."""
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
            wild |= not abs(R[i, j]) < _WILD
        wild |= S[i, i] < 0.0
        R[i, i] = S[i, i] > 0.0
    release(inverse)
    return -1 if wild else count


@kernel
def _eliminate(R: Array, least: Real, order: Array, L: Array, left: Array) -> int:
    """Do as `blas.factorize_pivoted` on a small matrix, and return the number of columns."""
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
def _is_plainly_singular(R: Array, L: Array, order: Array, cutoff: Real, W: Array) -> bool:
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
def _count_above(values: Array, cutoff: Real) -> int:
    count = 0
    for value in values:
        count += value > cutoff
    return count


@kernel
def _has_gap(kept: Array, cutoff: Real) -> bool:
    """Tell whether one more eigenvalue would have shown, had they gone on falling as they do."""
    fall = kept[1] / kept[0] if len(kept) > 1 else strong(1.0)
    fall = min(fall, kept[2] / kept[1]) if len(kept) > 2 else fall
    return kept[0] / fall > _GAP * cutoff


@kernel(allocates=True, inline=False)
def eigenroot(values: Array, vectors: Array, count: int, sd: Array) -> Array:
    """Return the root that the last `count` eigenvalues give, the largest first."""
    F = moves.copied(vectors[::-1][:count].T)
    sizes = np.empty(count)
    for k in range(count):
        sizes[k] = sqrt(values[-1 - k])
    for i in range(len(F)):
        for k in range(np.uint64(count)):
            F[i, k] *= sizes[k] * sd[i]
    return F


@kernel(inline=False)
def _store_singular(L: Array, order: Array, sd: Array, noise: Real, out: Array) -> Real:
    slack = acquire(len(L), strong(0.0))
    for i in range(len(L)):
        slack[i] = noise * sd[i]
        for j in range(L.shape[1]):
            L[i, j] *= sd[order[i]]
    status = roots.store_singular(L, order, noise, slack, out)
    out[BY_ENTRIES] = 1.0
    release(slack)
    return status


@kernel
def _settle_plainly(S: Array, coarse: Real, out: Array) -> Real:
    """Pack a small symmetric matrix if it is plainly singular, and otherwise return `SINGULAR`."""
    d, scratch, places = len(S), on_stack(_ROOM, strong(0.0)), on_stack(LARGE, np.intp(0))
    R, L, W = (
        view(scratch, 0, (d, d)),
        view(scratch, d * d, (d, d)),
        view(scratch, 2 * d * d, (d, d)),
    )
    sd, order = view(scratch, 3 * d * d, (d,)), places[:d]
    for i in range(d):
        sd[i] = sqrt(abs(S[i, i]))
    varied, cutoff = _correlate(S, sd, R), rounding.cutoff(d, coarse, strong(1.0))
    rank = _eliminate(R, sqrt(cutoff), order, L, W[0])
    if varied < 0 or not _is_plainly_singular(R, L[:, :rank], order, cutoff, W):
        return strong(SINGULAR)
    noise = sqrt(rounding.cutoff(d, coarse, varied / max(rank, 1))) * (rank < varied)
    return _store_singular(L[:, :rank], order, sd, noise, out)


@deferred
def _by_eigenvalues(R: Array, sd: Array, varied: int, even: bool, coarse: Real, out: Array) -> Real:
    """Judge and pack the correlations R, of which `varied` coordinates have a variance."""
    d, order = len(R), np.empty(len(R), np.intp)
    L = blas.factorize_pivoted(R, d * rounding.epsilon(coarse), order)
    count = L.shape[1] + spectrum.SPARE
    values, vectors = np.empty(count), fresh((count if 4 * count <= d else 0, d))
    if not (len(vectors) and ran(spectrum.leading(R, order[:count], coarse, values, vectors))):
        values, vectors = np.empty(d), np.empty((0, d))
        insist(spectrum.whole(R, values, vectors))
    cutoff = rounding.cutoff(d, coarse, values[-1])
    wider = rounding.wider_cutoff(d, coarse, values[-1])
    if values[-_count_above(values, wider)] > _CHASM * cutoff:
        cutoff = wider
    rank, sound = _count_above(values, cutoff), even and values[0] >= -cutoff
    if not values[0] >= -max(TOLERATED * values[-1], cutoff):
        return INDEFINITE
    if sound and rank == d and abs(out[LOGDET]) < INF:
        return OK
    # Where exact zeros alone make it singular, no gap is needed and there is no noise.
    if sound and rank < d and (rank == varied or _has_gap(values[len(values) - rank :], cutoff)):
        L = L if L.shape[1] >= rank else blas.factorize_pivoted(R, strong(0.0), order)
        if L.shape[1] >= rank:
            return _store_singular(L[:, :rank], order, sd, sqrt(cutoff) * (rank < varied), out)
    if not len(vectors):
        vectors = fresh((d, d))
        insist(spectrum.whole(R, values, vectors))
    F = eigenroot(values, vectors, min(rank, _count_above(values, 0.0)), sd)
    if sound and F.shape[1] == d:  # rounding stopped Cholesky's method
        blas.triangularize(F)
        status = roots.store_lower(F, out)
    else:
        noise = sqrt(max(cutoff, -values[0]))
        status = roots.store_unresolved(F, FADING if sound else REPAIRED, noise, np.zeros(d), out)
    out[BY_ENTRIES] = sound
    if not sound:
        roots.multiply_out(out)
    return status


@kernel(allocates=True)
def _clip(S: Array, level: Real, out: Array) -> Real:
    """Write `S` without its negative part, and return that part's size.

    Eigenvalues are only as accurate as the largest, which would swamp small units. So the
    variances above a `level` are eliminated first, and only what they leave is clipped.
    """
    d, order = len(S), np.empty(len(S), np.intp)
    L = blas.factorize_pivoted(S, level, order)
    r, F, fault = L.shape[1], np.zeros((d, d)), strong(0.0)
    for i in range(d):
        moves.copy(L[i : i + 1], F[order[i] : order[i] + 1, :r])
    if r < d:
        left, values, vectors = fresh((d - r, d - r)), np.empty(d - r), fresh((d - r, d - r))
        blas.gram(L[r:], left)
        for i in range(d - r):
            for j in range(d - r):
                left[i, j] = S[order[r + i], order[r + j]] - left[i, j]
        insist(spectrum.whole(left, values, vectors))
        rest = eigenroot(values, vectors, _count_above(values, 0.0), np.ones(d - r))
        for i in range(d - r):
            moves.copy(rest[i : i + 1], F[order[r + i] : order[r + i] + 1, r : r + rest.shape[1]])
        fault = max(fault, -values[0])
    blas.gram(F, out)
    return fault


@deferred
def _by_size(S: Array, asymmetry: Real, coarse: Real, out: Array) -> Real:
    """Repair a matrix whose whole fault is slight beside its largest variance."""
    d, largest, positive = len(S), strong(0.0), True
    for i in range(d):
        largest, positive = max(largest, S[i, i]), positive and S[i, i] > 0.0
    if not asymmetry <= SLIGHT * largest:
        return ASYMMETRIC
    values, vectors, sd = np.empty(d), fresh((d, d)), np.ones(d)
    insist(spectrum.whole(S, values, vectors[:0]))
    if not -values[0] < SLIGHT * largest:
        return INDEFINITE
    nearest, R = fresh((d, d)), fresh((d, d))
    fault = _clip(S, 1e4 * max(-values[0], rounding.epsilon(strong(0.0)) * largest), nearest)
    slack = np.full(d, sqrt(max(fault, asymmetry)))
    skew(nearest, sd)
    _correlate(nearest, sd, R)
    insist(spectrum.whole(R, values, vectors))
    cutoff = rounding.cutoff(d, coarse, values[-1])
    F = eigenroot(values, vectors, _count_above(values, cutoff), sd)
    status = roots.store_unresolved(F, SWAMPED if positive else REPAIRED, sqrt(cutoff), slack, out)
    roots.multiply_out(out)
    return status


@deferred
def settle(A: Array, coarse: Real, out: Array) -> Real:
    """Finish the matrix that `factoring.pack_matrix` left in doubt."""
    d = len(A)
    S = packed.matrices(out, d, d)[2]
    if not cholesky.is_finite(S):
        return NOT_FINITE
    if d < LARGE and cholesky.is_symmetric(A, rounding.asymmetry(coarse)):
        status = _settle_plainly(S, coarse, out)
        if status != SINGULAR:
            return status
    return _settle_fully(A, S, coarse, out)


@deferred
def _settle_fully(A: Array, S: Array, coarse: Real, out: Array) -> Real:
    d = len(A)
    sd, R = np.empty(d), fresh((d, d))
    relative, absolute = skew(A, sd)
    varied, even = _correlate(S, sd, R), relative <= rounding.asymmetry(coarse)
    if not varied and even:
        return _store_singular(R[:, :0], np.arange(d), sd, strong(0.0), out)
    status = strong(INDEFINITE if relative <= TOLERATED else ASYMMETRIC)
    if varied > 0 and relative <= TOLERATED:
        status = _by_eigenvalues(R, sd, varied, even, coarse, out)
    if status != INDEFINITE and status != ASYMMETRIC:
        return status
    repaired = _by_size(S, absolute, coarse, out)
    return status if repaired > 0.0 else repaired


@deferred
def settle_precision(P: Array, coarse: Real, out: Array) -> Real:
    """Finish what `factoring.pack_precision` left in doubt. It must have full rank."""
    d = len(P)
    S, sd, R, values = packed.matrices(out, d, d)[2], np.empty(d), fresh((d, d)), np.empty(d)
    if not cholesky.is_finite(S):
        return NOT_FINITE
    if skew(P, sd)[0] > rounding.asymmetry(coarse):
        return ASYMMETRIC
    if _correlate(S, sd, R) < 0:
        return INDEFINITE
    if not ran(spectrum.whole(R, values, np.empty((0, d)))):
        return NAN
    cutoff = rounding.cutoff(d, coarse, values[-1])
    if values[0] > cutoff and abs(out[LOGDET]) < INF:
        return OK
    return SINGULAR if values[0] >= -cutoff else INDEFINITE
