"""Mend a tile under a dense matrix."""

import numpy as np

from nbdist._jit import Array, Real, by_precision, fma, kernel, sqrt, strong, view
from nbdist._jit.deferred import deferred
from nbdist.kernels.covariance import dense
from nbdist.kernels.covariance.missing import ties
from nbdist.kernels.covariance.missing.blocks import by_cholesky
from nbdist.kernels.covariance.missing.precision import (
    CONSTANT,
    TIED,
    dense_precision,
    entry,
    has_entries,
    role,
    variance,
)
from nbdist.kernels.covariance.missing.tile import (
    LEAST_PIVOT,
    PENDING,
    QUICK,
    SHARE,
    STATE,
    UNCHECKED,
    Tile,
    carve,
    drop,
    find,
    has_pivots,
    most_holes,
    scale_of,
)
from nbdist.kernels.covariance.packed import FULL, OK, PROJECTED, SUPPORT
from nbdist.kernels.linalg import any_size, cholesky
from nbdist.kernels.linalg.vectors import dot, shift
from nbdist.kernels.special.elementary import isnan

_MOST_INFLATION = (1e4, 1e8)  # a missing entry's variance, over that given the others
_LEAST_BY_COLUMNS = (1e-3, 1e-7)  # as `LEAST_PIVOT`


@kernel(short=True)
def _downdate(f: dense.Dense, t: Tile, lane: int, gone: Array, L: Array, own: Array) -> bool:
    """Write the scales of a row with holes, and tell whether they kept their digits."""
    m, clear = len(L), True
    v = view(own, f.d, (m,))
    for j in range(f.d):
        if own[j] > 0.0 and not isnan(t.x[j, lane]):
            for a in range(m):
                v[a] = entry(f, gone[a], j)
            any_size.solve_lower(L, v, v)
            kept = own[j]
            for a in range(m):
                kept = fma(-v[a], v[a], kept)
            clear &= kept > by_precision(t.x, LEAST_PIVOT) * own[j]
            t.scales[j, lane] = scale_of(kept)
    return clear


@kernel(short=True)
def _add_spread(d: int, gone: Array, L: Array, share: Real, spread: Array) -> None:
    """Add ``share (L L.T)^-1`` to the lower triangle of a flat matrix. It inverts L."""
    cholesky.invert(L, L)
    for k in range(len(L)):
        for a in range(k + 1):
            item, row = share * L[k, a], view(spread, gone[a] * d, (d,))
            for b in range(np.uint64(a + 1)):
                row[np.uint64(gone[b])] += item * L[k, b]


@kernel(inline=False)
def _factor_by_columns(f: dense.Dense, gone: Array, L: Array, room: Array) -> None:
    """Factor ``P_mm`` by Gram-Schmidt on the whitener's columns, which loses half the digits."""
    first = f.rows(gone[0])[0]
    columns = view(room, 0, (len(L), f.steps - first))
    for a in range(len(L)):
        column, start = columns[a], f.rows(gone[a])[0]
        for i in range(first, f.steps):
            column[np.uint64(i - first)] = f.whitener[f.at(i, gone[a])] if i >= start else 0.0
        for b in range(a):
            along = dot(columns[b], column) / L[b, b]
            shift(column, -along / L[b, b], columns[b])
            L[a, b], L[b, a] = along, 0.0
        L[a, a] = sqrt(dot(column, column))


@kernel(short=True)
def _mend(
    f: dense.Dense, t: Tile, lane: int, gone: Array, scaled: bool, spread: Array, room: Array
) -> bool:
    """Fill holes that are in no relation, and tell whether that kept its digits."""
    d, m = f.d, len(gone)
    v, P, L = view(room, d, (m,)), view(room, d + m, (m, m)), view(room, d + m + m * m, (m, m))
    for a in range(m):
        v[a] = t.g[gone[a], lane]
        for b in range(a + 1):
            P[a, b] = entry(f, gone[a], gone[b])
    any_size.factorize(P, L)
    if not has_pivots(P, L, strong(by_precision(t.x, LEAST_PIVOT))):
        least = strong(by_precision(t.x, _LEAST_BY_COLUMNS))
        if scaled or not has_pivots(P, L, least):
            return False
        _factor_by_columns(f, gone, L, view(room, d + m + 2 * m * m, (m * d,)))
    any_size.solve_lower(L, v, v)
    any_size.solve_upper(L, v, v)
    for a in range(m):
        t.filled[gone[a], lane] -= v[a]
    drop(t, lane, m, cholesky.logdet(L))
    clear = not scaled or _downdate(f, t, lane, gone, L, room)
    if len(spread) and t.notes[SHARE, lane]:
        _add_spread(d, gone, L, np.float64(t.notes[SHARE, lane]), spread)
    return clear


@deferred
def quick_dense(cov: Array, flat: Array, width: int, scaled: bool, spread: Array) -> Real:
    """Mend a tile. If `scaled`, write its scales; add to the `spread` unless that is empty."""
    f = dense.unpack(cov)
    d, t = f.d, carve(flat, f.d, width, (width,))
    most, singular = most_holes(t), cov[SUPPORT] != FULL
    usable = has_entries(f) and cov[SUPPORT] != PROJECTED
    plain = not (scaled or len(spread)) and cov[SUPPORT] != PROJECTED
    inflation = by_precision(flat, _MOST_INFLATION)
    inflation = sqrt(inflation) / 10.0 if scaled else inflation  # residuals lose twice the digits
    gone = np.empty(2 * d, np.intp)
    room = np.empty(d + most * (2 * most + d + 1) + singular * ties.room_for(f, most))
    roles, surveyed, any_left = gone[d:], view(room, 0, (0, 0)), False
    for j in range(d if singular else 0):
        roles[j] = role(f, j)
    for j in range(d if scaled and usable else 0):
        room[j] = dense_precision(f, j)
        t.scales[j].fill(scale_of(room[j]))
    for lane in range(width):
        m, clear, tied = find(t, lane, True, gone), usable, False
        if not m and (usable or not scaled):
            continue
        if singular:
            listed, m = m, 0
            for j in view(gone, 0, (listed,)):
                gone[m], m, tied = j, m + (roles[j] != CONSTANT), tied or roles[j] == TIED
        # With few entries left, their own block is less work.
        clear &= (3 * m <= 2 * d + 32 or len(spread) > 0) and (plain or not tied)
        for a in range(m if clear else 0):
            clear &= entry(f, gone[a], gone[a]) * variance(f, gone[a]) < inflation
        if clear and tied:
            surveyed = surveyed if len(surveyed) else ties.survey(f, t, roles)
            clear = ties.mend(f, t, lane, view(gone, 0, (m,)), surveyed, room)
        elif clear and m:
            clear = _mend(f, t, lane, view(gone, 0, (m,)), scaled, spread, room)
        t.notes[STATE, lane] = (UNCHECKED if tied else QUICK) if clear else PENDING
        any_left |= not clear
    if any_left and plain:
        by_cholesky(cov, flat, width)
    return OK
