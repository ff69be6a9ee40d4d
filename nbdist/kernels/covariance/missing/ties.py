"""Mend a row whose holes take part in the relations of a singular matrix.

Elimination splits the holes into those that the relations fix, p, and the rest, which can move
along the columns of some Z. Then ``Z.T P_mm Z`` stands for ``P_mm``, and the determinant gains the
factor ``det(U_p U_p.T)``, for an orthonormal basis U of the null space.
"""

import numpy as np

from nbdist._jit import Array, Real, Result, by_precision, fma, kernel, sqrt, strong, view
from nbdist.kernels.covariance import dense
from nbdist.kernels.covariance.missing.precision import TIED, entry, variance
from nbdist.kernels.covariance.missing.tile import LEAST_PIVOT, Tile, drop, has_pivots
from nbdist.kernels.covariance.packed import NOISE
from nbdist.kernels.linalg import any_size, cholesky
from nbdist.kernels.linalg.vectors import dot
from nbdist.kernels.special.elementary import INF, NAN, isnan

_LEAST_SQUARE = 1e-8  # of a row of U, whose errors are absolute
_HARMLESS = 1e-11
"""A relation's noise counts in a determinant as if its coordinate had the largest unit."""


@kernel(allocates=True)
def survey(f: dense.Dense, t: Tile, roles: Array) -> Array:
    """Return a row with each coordinate's deviation, above each relation's miss for each lane."""
    width = t.x.shape[1]
    out = np.zeros((1 + f.d - f.steps, max(f.d, width)))
    for j in range(f.d):
        out[0, j] = sqrt(variance(f, j)) if roles[j] == TIED else strong(0.0)
        for i in range(f.steps, f.d if roles[j] == TIED else 0):
            weight, misses = np.float64(f.whitener[f.at(i, j)]), out[1 + i - f.steps]
            for lane in range(np.uint64(width if weight else 0)):
                offset = np.float64(t.filled[j, lane]) - t.loc[j, lane]
                misses[lane] = fma(weight, offset, misses[lane])
    return out


@kernel
def room_for(f: dense.Dense, m: int) -> int:
    """Return how much scratch `mend` needs for m holes."""
    return (f.d - f.steps + 3 * m + 1) * (m + 1)


@kernel(short=True)
def _relations(f: dense.Dense, gone: Array, misses: Array, room: Array) -> Array:
    """Return the relations that involve a hole: their entries for the holes, and their misses."""
    m, count = len(gone), 0
    for i in range(f.steps, f.d):
        row, involved = view(room, count * (m + 1), (m + 1,)), False
        for a in range(np.uint64(m)):
            row[a] = f.whitener[f.at(i, gone[a])]
            involved |= row[a] != 0.0
        row[m], count = misses[i - f.steps], count + involved
    return Result(view(room, 0, (count, m + 1)))


@kernel(short=True)
def _eliminate(M: Array, gone: Array, sd: Array, noise: Real, least: Real) -> int:
    """Solve the relations for as many holes as they fix, and list those first.

    Return their number, or -1 if a pivot is neither clear nor within the `noise`.
    """
    m = len(gone)
    for c in range(min(len(M), m)):
        best, raw, row, column = strong(0.0), strong(0.0), c, c
        for i in range(c, len(M)):
            for a in range(c, m):
                size = abs(M[np.uint64(i), np.uint64(a)])
                raw, size = max(raw, size), size * sd[np.uint64(gone[np.uint64(a)])]
                if size > best:
                    best, row, column = size, i, a
        if best < least:
            for j in range(np.uint64(len(sd) if raw else 0)):
                best = INF if raw * sd[j] > _HARMLESS else best
            return c if best <= noise else -1
        gone[c], gone[column] = gone[column], gone[c]
        for i in range(np.uint64(len(M) if column != c else 0)):
            M[i, c], M[i, column] = M[i, column], M[i, c]
        top, chosen, inverse = M[c], M[row], 1.0 / M[row, c]
        for a in range(np.uint64(c), np.uint64(m + 1)):
            chosen[a], top[a] = top[a], chosen[a] * inverse
        for i in range(len(M)):
            other = M[i]
            for a in range(np.uint64(c + 1), np.uint64(m + 1 if i != c else 0)):
                other[a] = fma(-other[c], top[a], other[a])
    return min(len(M), m)


@kernel(short=True)
def _log_volume(f: dense.Dense, fixed: Array, least: Real, room: Array) -> Real:
    """Return ``log det(U_p U_p.T)``; NaN if it is not clear of rounding."""
    c, shape = len(fixed), (f.d - f.steps,)
    G, L, clear = view(room, 0, (c, c)), view(room, c * c, (c, c)), True
    for a in range(c):
        u = view(f.root, fixed[a] * f.d + f.steps, shape)
        for b in range(a + 1):
            G[a, b] = dot(u, view(f.root, fixed[b] * f.d + f.steps, shape))
        clear &= G[a, a] > _LEAST_SQUARE
    cholesky.eliminate(G, L)
    return cholesky.logdet(L) if clear and has_pivots(G, L, least) else strong(NAN)


@kernel(short=True)
def _reduce(f: dense.Dense, gone: Array, B: Array, v: Array, P: Array, A: Array) -> None:
    """Carry the gradient `v` to where the relations `B` hold, and it and P over to Z.

    `A` gets ``Z.T P_mm Z``, and the diagonal of `P` the size of that one's terms.
    """
    c, m = len(B), len(gone)
    for a in range(m):
        for b in range(np.uint64(m)):
            P[a, b] = entry(f, gone[a], gone[b])
        for p in range(np.uint64(c)):
            v[a] = fma(-P[a, p], B[p, m], v[a])
    for a in range(c, m):
        size = P[a, a]
        for p in range(c):
            v[a], size = fma(-B[p, a], v[p], v[a]), fma(B[p, a] * B[p, a], P[p, p], size)
            for b in range(np.uint64(a + 1)):
                P[a, b] = fma(-B[p, a], P[p, b], P[a, b])
        for b in range(c, a + 1):
            total = P[a, b]
            for p in range(np.uint64(c)):
                total = fma(-P[a, p], B[p, b], total)
            A[a - c, b - c] = total
        P[a, a] = size


@kernel(inline=False, short=True)
def mend(f: dense.Dense, t: Tile, lane: int, gone: Array, surveyed: Array, room: Array) -> bool:
    """Fill a row's holes, none of which is constant, and tell whether that kept its digits."""
    m, least = len(gone), strong(by_precision(t.x, LEAST_PIVOT))
    M = _relations(f, gone, surveyed[1:, lane], room)
    c = _eliminate(M, gone, surveyed[0], 0.1 * np.float64(f.packed[NOISE]), least)
    if c < 0:
        return False
    B, rest, n = view(room, 0, (c, m + 1)), view(room, M.size, (len(room) - M.size,)), m - c
    change = _log_volume(f, gone[:c], least, rest)
    v, P = view(rest, 0, (m,)), view(rest, m, (m, m))
    A, L = view(rest, m + m * m, (n, n)), view(rest, m + m * m + n * n, (n, n))
    for a in range(m):
        v[a] = t.g[gone[a], lane]
    _reduce(f, gone, B, v, P, A)
    step = view(v, c, (n,))
    if n:
        any_size.factorize(A, L)
        any_size.solve_lower(L, step, step)
        any_size.solve_upper(L, step, step)
    if isnan(change) or not has_pivots(P[c:, c:], L, least):
        return False
    for p in range(c):
        v[p] = B[p, m] - dot(view(B[p], c, (n,)), step)
    for a in range(m):
        t.filled[gone[a], lane] -= v[a]
    drop(t, lane, n, change + cholesky.logdet(L))
    return True
