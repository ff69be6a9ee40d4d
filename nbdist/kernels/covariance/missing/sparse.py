"""Mend a tile under a diagonal or a low-rank matrix."""

import numpy as np

from nbdist._jit import Array, Real, by_precision, fma, strong
from nbdist._jit.deferred import deferred
from nbdist.kernels.covariance import diagonal, low_rank
from nbdist.kernels.covariance.missing.precision import low_rank_precision
from nbdist.kernels.covariance.missing.tile import (
    DISTANCE,
    LEAST_PIVOT,
    PENDING,
    QUICK,
    STATE,
    carve,
    drop,
    find,
    has_pivots,
    scale_of,
)
from nbdist.kernels.covariance.packed import OK, PROJECTED, SUPPORT
from nbdist.kernels.linalg import any_size, cholesky
from nbdist.kernels.special.elementary import isnan, log


@deferred
def quick_diagonal(cov: Array, flat: Array, width: int, scaled: bool, spread: Array) -> Real:
    """Do as `dense.quick_dense`, but for the spread."""
    f = diagonal.unpack(cov)
    t = carve(flat, f.d, width, (width,))
    for j in range(f.d):
        varies = f.root[j] > 0.0
        change = -2.0 * log(np.float64(f.root[j])) if varies else strong(0.0)
        for lane in range(width):
            gone = isnan(t.x[j, lane])
            drop(t, lane, gone & varies, change if gone else strong(0.0))
            t.scales[j, lane] = f.root[j]
    for lane in range(width if cov[SUPPORT] == PROJECTED else 0):
        t.notes[STATE, lane] = PENDING if t.notes[DISTANCE, lane] else QUICK
    return OK


@deferred
def quick_low_rank(cov: Array, flat: Array, width: int, scaled: bool, spread: Array) -> Real:
    """Do as `quick_diagonal`. Woodbury's formula turns ``P_mm`` into ``I - Q_m.T Q_m``."""
    f = low_rank.unpack(cov)
    k, t, gone = f.k, carve(flat, f.d, width, (width,)), np.empty(f.d, np.intp)
    v, C, L, unit = np.empty(k), np.empty((k, k)), np.empty((k, k)), np.eye(k)
    for j in range(f.d if scaled else 0):
        t.scales[j].fill(scale_of(low_rank_precision(f, j)))
    for lane in range(width):
        m, change = find(t, lane, True, gone), strong(0.0)
        t.notes[STATE, lane] = PENDING if m else QUICK
        if scaled or not m:
            continue
        for a in range(k):
            v[a] = 0.0
            for b in range(k):
                C[a, b] = unit[a, b]
        for j in gone[:m]:
            row, h = f.Q[j], np.float64(t.g[j, lane]) / f.weights[j]
            change += log(np.float64(f.weights[j]))
            for a in range(np.uint64(k)):
                v[a] = fma(h, row[a], v[a])
                for b in range(a + np.uint64(1)):
                    C[a, b] = fma(-np.float64(row[a]), row[b], C[a, b])
        any_size.factorize(C, L)
        if has_pivots(unit, L, strong(by_precision(flat, LEAST_PIVOT))):
            any_size.solve_lower(L, v, v)
            any_size.solve_upper(L, v, v)
            for j in gone[:m]:
                h = np.float64(t.g[j, lane]) / f.weights[j]
                for a in range(np.uint64(k)):
                    h = fma(f.Q[j, a], v[a], h)
                t.filled[j, lane] -= h / f.weights[j]
            drop(t, lane, m, 2.0 * change + cholesky.logdet(L))
            t.notes[STATE, lane] = QUICK
    return OK
