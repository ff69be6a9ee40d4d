"""Whiten a matrix that has large parts, without rounding its small parts away.

Whitening ``R = x - loc`` as ``W = A R B'`` spreads an outlier over all of W, whose rounding
then swamps the lesser singular values. So R is first split, by elimination with complete
pivoting, into ``C U``: columns of falling size, and a well-conditioned U. With ``B U' = Q T``
for an orthogonal Q and an upper triangular T, ``V = W Q = A C T'`` has W's singular values,
and each of its columns is accurate to its own size. Demmel, Gu, Eisenstat, Slapnicar, Veselic
and Drmac (1999) start their accurate SVD in the same way.

If the pivot lies where a huge row crosses a huge column, its fill-in would round the other
entries away. There its row is cleared with whichever columns do the least harm.

R is n x m with n >= m. It is held with its rows and columns scaled by powers of two, so that
each entry is about as large as its whitened image, and all of it over ``2**shift``. Lanes
pivot differently, so nothing is permuted: masks pick the pivots out.
"""

from typing import NamedTuple

from nbdist._jit import (
    Array,
    Mask,
    Real,
    Result,
    any_lane,
    by_precision,
    fma,
    kernel,
    like,
    rint,
    select,
    split_exponent,
    sqrt,
    view,
    zero,
)
from nbdist.kernels.covariance.protocol import Side
from nbdist.kernels.linalg import cholesky, stacked
from nbdist.kernels.linalg.stacked import Stack, power, product
from nbdist.kernels.linalg.vectors import dot
from nbdist.kernels.special.elementary import INF, maximum, minimum

WORK = stacked.WORK + 7
"""The length of a `Stack` and the `Split` that follows it, as a multiple of R's size."""
PROBED_WORK = WORK + 1
"""The same, with the probes that `gradient` needs."""
_CEILING = (100.0, 1000.0)  # the largest exponent in R, which leaves room for growth
_LIFT = (80.0, 900.0)  # the gradient is held times this power of two, lest it underflow early
_SWAMPED = (2.0**4, 2.0**8)  # fill-in this much larger than an entry takes too many of its bits
_LARGE = 2.0  # from this diagonal entry of L on, a pivot's row of the gradient is solved for


class Split(NamedTuple):
    """Views of a work array.

    `C` is held over ``2**levels``, `inverse` is U's, and `Tt` is T's transpose. Step k pivots in
    row ``pivot_rows[k]``, and column j's turn comes at step ``turns[j]``.

    For the gradient, each step but the last keeps a probe: the column that then seems to single
    out the pivot's row best. It is ``R in_R[k]``, and also ``C in_C[k]``.
    """

    spare: Array
    C: Array
    inverse: Array
    Q: Array
    Tt: Array
    pivot_rows: Array
    turns: Array
    in_R: Array
    in_C: Array


@kernel(simd=True)
def _carve(work: Array, n: int, m: int) -> Split:
    tall, square = stacked.WORK * n * m, (stacked.WORK + 2) * n * m
    return Split(
        view(work, tall, (n, m)),
        view(work, tall + n * m, (n, m)),
        view(work, square, (m, m)),
        view(work, square + m * m, (m, m)),
        view(work, square + 2 * m * m, (m, m)),
        view(work, square + 3 * m * m, (m,)),
        view(work, square + 3 * m * m + m, (m,)),
        view(work, square + 3 * m * m + 2 * m, (m - 1, m)),
        view(work, square + 4 * m * m + m, (m - 1, m)),
    )


@kernel(simd=True)
def _probes(work: Array, n: int, m: int, probed: bool) -> Array:
    """Return a column for each step's probe, held like C's; none unless `probed`."""
    return Result(view(work, WORK * n * m, (n, m - 1 if probed else 0)))


@kernel(simd=True)
def _exponent(x: Real) -> Real:
    return split_exponent(abs(x))[1]


@kernel(simd=True, inline=False)
def _unit(side: Side, j: int) -> Real:
    """Return the exponent by which row or column `j` is scaled."""
    return _exponent(side.weight(j))


@kernel(simd=True, inline=False)
def _scaled(x: Real, k: Real) -> Real:
    """Return ``x * 2**k``, where the power alone may be out of range."""
    half = rint(0.5 * k)
    return x * power(half) * power(k - half)


@kernel(simd=True, inline=False)
def _scale_rows(side: Side, V: Array) -> None:
    """Divide each row by its unit's power of two."""
    for i in range(len(V)):
        factor = power(-_unit(side, i))
        for j in range(V.shape[1]):
            V[i, j] *= factor


@kernel(simd=True)
def _balance(left: Side, right: Side, R: Array) -> Real:
    """Turn half of R into the scaled R, and return `shift`."""
    n, m = R.shape
    shift = zero(R)
    for i in range(n):
        unit = _unit(left, i) + 1.0
        for j in range(m):
            top = _exponent(R[i, j]) + (unit + _unit(right, j))
            shift = maximum(shift, top - by_precision(R, _CEILING))
    for i in range(n):
        unit = _unit(left, i) + 1.0
        for j in range(m):
            R[i, j] = _scaled(R[i, j], (unit + _unit(right, j)) - shift)
    return shift


class _Sweep(NamedTuple):
    """An elimination under way: the matrix it began with is ``R Ut'``, and `inverse` is U's."""

    R: Array
    Ut: Array
    inverse: Array


@kernel(simd=True)
def _in_row(A: Array, i: int, column: Real) -> Real:
    """Return ``A[i, column]``, for a `column` that differs between lanes."""
    entry = zero(A)
    for j in range(A.shape[1]):
        entry = select(column == j, A[i, j], entry)
    return entry


@kernel(simd=True)
def _cleared(entry: Real, head: Real, side: Real, top: Real, inverse: Real) -> Real:
    """Return ``entry - side top / head``, where `inverse` is ``1 / head``."""
    # Kahan's 2 x 2 determinant, so that what a matrix of rank one leaves is exact.
    cross = side * top
    return (fma(entry, head, -cross) - fma(side, top, -cross)) * inverse


@kernel(simd=True)
def _swamps(g: Split, k: int, pivot: Real, floor: Real) -> Mask:
    """Tell whether step `k` would swamp two entries in each of two columns.

    Less than that is harmless, since fill-in can cancel only within a 2 x 2 block.
    """
    R, limit = g.spare, by_precision(pivot, _SWAMPED)
    columns = zero(R)
    for j in range(R.shape[1]):
        ratio, count = _in_row(R.T, j, g.pivot_rows[k]) / pivot, zero(R)
        for i in range(len(R)):
            count += like(R, abs(g.C[i, k] * ratio) > limit * maximum(abs(R[i, j]), floor))
        columns += like(R, count > 1.0)
    return columns > 1.0


@kernel(simd=True, inline=False)
def _clear_gently(g: Split, sweep: _Sweep, k: int, pending: Mask, floor: Real) -> None:
    """Where `pending` holds, clear the pivot's row but for its largest entry, smallest first.

    Each entry goes by a multiple of at most 1 of another column: the one that disturbs its own
    column the least. Entries below `floor`, the size of the noise, need no care.
    """
    R, row, pivot_column = sweep.R, g.pivot_rows[k], zero(g.turns)
    n, m = R.shape
    for j in range(m):
        pivot_column = select(g.turns[j] == k, like(R, j), pivot_column)
    tops, weights = g.Q[:, k], g.C[:, k + 1]  # neither is in use yet
    for _ in range(m - k - 1):
        top, target = zero(R) + INF, zero(R) - 1.0
        for j in range(m):
            tops[j] = _in_row(R.T, j, row)
            better = pending & (g.turns[j] > k) & (tops[j] != 0.0) & (abs(tops[j]) < abs(top))
            top, target = select(better, tops[j], top), select(better, like(R, j), target)
        for i in range(n):
            weights[i] = 1.0 / maximum(abs(_in_row(R, i, target)), floor)
        least, source = zero(R) + INF, pivot_column
        for j in range(m):
            harm, ratio = zero(R), top / tops[j]
            for i in range(n):
                harm = maximum(harm, abs(R[i, j] * ratio) * weights[i])
            better = (target != j) & (tops[j] != 0.0) & (harm < least)
            least, source = select(better, harm, least), select(better, like(R, j), source)
        head = _in_row(g.Q.T, k, source)
        down = power(-_exponent(head))
        head, top = head * down, top * down
        inverse = 1.0 / head
        for i in range(n):
            entry = _cleared(_in_row(R, i, target), head, _in_row(R, i, source), top, inverse)
            for j in range(m):
                R[i, j] = select(target == j, select(row == i, 0.0, entry), R[i, j])
        for i in range(m):
            gained = top * inverse * _in_row(sweep.Ut, i, target)
            lost = top * inverse * _in_row(sweep.inverse, i, source)
            for j in range(m):
                sweep.Ut[i, j] += select((source == j) & (target >= 0.0), gained, 0.0)
                sweep.inverse[i, j] -= select(target == j, lost, 0.0)


@kernel(simd=True, inline=False)
def _keep_probe(g: Split, sweep: _Sweep, k: int, floor: Real, probes: Array) -> None:
    """Keep the column whose entry in the pivot's row most outweighs its other entries.

    An entry weighs as much as the gradient in its row: about 1 over that row's least entry.
    """
    R, loads = sweep.R, g.Q[:, k]
    n, m = R.shape
    for j in range(m):
        loads[j] = 0.0
    for i in range(n):
        least = zero(R) + INF
        for j in range(m):
            least = select(g.turns[j] >= k, minimum(least, abs(R[i, j])), least)
        weight = 1.0 / maximum(least, floor)
        for j in range(m):
            loads[j] = maximum(loads[j], maximum(abs(R[i, j]), floor) * weight)
    best = column = zero(R)
    for j in range(m):
        merit = abs(_in_row(R.T, j, g.pivot_rows[k])) / loads[j]
        best, column = maximum(best, merit), select(merit > best, like(R, j), column)
    for j in range(m):
        g.in_R[k, j] = _in_row(sweep.inverse, j, column)
    for i in range(n):
        probes[i, k] = _in_row(R, i, column)


@kernel(simd=True)
def _eliminate(g: Split, sweep: _Sweep, k: int, far: Mask, floor: Real, probes: Array) -> Real:
    """Take step `k`: write column k of C, of U's inverse and, in Q, of U'. Return the pivot."""
    R = sweep.R
    n, m = R.shape
    pivot = row = column = zero(R)
    for j in range(m):
        for i in range(n):
            better = (abs(R[i, j]) >= abs(pivot)) & (g.turns[j] > k)
            pivot = select(better, R[i, j], pivot)
            row, column = select(better, like(R, i), row), select(better, like(R, j), column)
    g.pivot_rows[k] = row
    for i in range(n):
        g.C[i, k] = _in_row(R, i, column)
    for j in range(m):
        g.turns[j] = select(column == j, like(R, k), g.turns[j])
    if k < probes.shape[1]:
        _keep_probe(g, sweep, k, floor, probes)
    if k + 2 < m:
        swamps = far & _swamps(g, k, pivot, floor)
        if any_lane(swamps):
            _clear_gently(g, sweep, k, swamps, floor)
    for i in range(m):
        g.Q[i, k], g.inverse[i, k] = _in_row(sweep.Ut, i, column), _in_row(sweep.inverse, i, column)
    down = power(-_exponent(pivot))
    head = select(pivot == 0.0, 1.0, pivot * down)
    inverse = 1.0 / head
    for j in range(m):
        top = _in_row(R.T, j, row) * down
        ratio = select(column == j, 0.0, top * inverse)
        for i in range(m):
            g.Q[i, k] = fma(ratio, sweep.Ut[i, j], g.Q[i, k])
            sweep.inverse[i, j] = fma(-ratio, g.inverse[i, k], sweep.inverse[i, j])
        for i in range(n):
            entry = _cleared(R[i, j], head, g.C[i, k], top, inverse)
            R[i, j] = select((row == i) | (column == j), 0.0, entry)
    return pivot


@kernel(simd=True)
def _orthogonalize(Q: Array, Tt: Array) -> None:
    """Factor the matrix in `Q` as ``Q T``, by Gram and Schmidt's method. Twice is enough."""
    m = len(Q)
    for k in range(m):
        for j in range(m):
            Tt[k, j] = 0.0
        for _ in range(2):
            for j in range(k):
                along = stacked.dot(Q, j, k)
                stacked.subtract(Q, along, j, k)
                Tt[k, j] += along
        Tt[k, k] = sqrt(stacked.dot(Q, k, k))
        for i in range(m):
            Q[i, k] /= Tt[k, k]


@kernel(simd=True)
def whiten(
    x: Array, loc: Array, left: Side, right: Side, far: Mask, probed: bool, work: Array
) -> None:
    """Where `far` holds, replace the `Stack`'s V and levels. Sides may be Cholesky factors."""
    n, m = x.shape
    half = _carve(work, n, m).spare
    for i in range(n):
        for j in range(m):
            half[i, j] = 0.5 * x[i, j] - 0.5 * loc[i, j]  # the whole difference can overflow
    _whiten(left, right, far, probed, n, m, work)


@kernel(simd=True, inline=False)
def _whiten(left: Side, right: Side, far: Mask, probed: bool, n: int, m: int, work: Array) -> None:
    s, g = stacked.carve(work, n, m), _carve(work, n, m)
    shift, probes = _balance(left, right, g.spare), _probes(work, n, m, probed)
    # L is free until the stack is factored, and Tt until Q is.
    sweep = _Sweep(g.spare, g.Tt, s.L)
    for j in range(m):
        g.turns[j] = like(work, m)
        for k in range(m):
            sweep.Ut[j, k] = sweep.inverse[j, k] = like(work, j == k)
    for k in range(m):
        pivot = _eliminate(g, sweep, k, far, power(-shift), probes)
        level = select(far & (pivot != 0.0), maximum(_exponent(pivot) + shift, 0.0), 0.0)
        s.levels[k], factor = level, power(shift - level)
        for i in range(n):
            g.C[i, k] *= factor
            if k < probes.shape[1]:
                probes[i, k] *= factor
    if probed:
        product(g.in_R, g.Q, g.in_C)
    _scale_rows(right, g.Q)
    right.whiten_along(g.Q, 0)
    _orthogonalize(g.Q, g.Tt)
    for j in range(m):
        for k in range(m):
            s.L[k, j] = g.Tt[k, j] * power(s.levels[k] - s.levels[j])
    product(g.C, s.L, g.spare)
    _scale_rows(left, g.spare)
    left.whiten_along(g.spare, 0)
    for i in range(n):
        for j in range(m):
            s.V[i, j] = select(far, g.spare[i, j], s.V[i, j])


@kernel(simd=True)
def _solve_entry(
    a: Array, b: Array, whole: Real, part: Real, factor: Real, row: Real
) -> tuple[Real, Real]:
    """Solve ``a.b = factor (whole - part)`` for ``b[row]``. Return it, and its terms' size."""
    rest, size, pivot = (whole - part) * factor, (abs(whole) + abs(part)) * factor, zero(b)
    for i in range(len(a)):
        rest = select(row == i, rest, fma(-a[i], b[i], rest))
        size = select(row == i, size, fma(abs(a[i]), abs(b[i]), size))
        pivot = select(row == i, a[i], pivot)
    return rest / pivot, size / abs(pivot)


@kernel(simd=True)
def _solve_pivot_rows(
    s: Stack, g: Split, probes: Array, lift: Real, Z: Array, G: Array, spare: Array
) -> None:
    """Recompute the rows of G that hold large pivots from ``C' G U' = I - Z'``.

    Those rows are as small as their pivots are large, but unwhitening leaves them with the
    rounding errors of all the others. Each entry comes from C's column or from the probe,
    whichever cancels less.
    """
    n, m = G.shape
    for k in range(m - 1, -1, -1):
        large = s.L[k, k] * power(-s.levels[k]) <= 1.0 / _LARGE
        row, factor = select(large, g.pivot_rows[k], -1.0), power(lift - s.levels[k])
        for j in range(m if k + 1 < m else 0):
            spare[j] = dot(Z[j], g.in_C[k])
        for j in range(m):
            part = dot(g.inverse[j], Z[:, k])
            entry, size = _solve_entry(g.C[:, k], G[:, j], g.inverse[j, k], part, factor, row)
            if k + 1 < m:
                part = dot(g.inverse[j], spare)
                other = _solve_entry(probes[:, k], G[:, j], g.in_R[k, j], part, factor, row)
                entry = select(4.0 * other[1] < size, other[0], entry)
            for i in range(n):
                G[i, j] = select(row == i, entry, G[i, j])


@kernel(simd=True, inline=False)
def gradient(
    left: Side,
    right: Side,
    far: Mask,
    factor: Real,
    J: Array,
    Z: Array,
    out: Array,
    work: Array,
) -> None:
    """Where `far` holds, write `factor` times G, the gradient of half the log-determinant in x.

    Call it after a probed `whiten` and `stacked.orthonormalize`; `J` and `Z` are m x m scratch.
    It finds ``F = G U' = A' P L^-1 T`` first, whose columns are graded like the inverse of V's,
    so that the small entries of G in an outlier's row and column come out accurate.
    """
    n, m = out.shape
    s, g = stacked.carve(work, n, m), _carve(work, n, m)
    room = zero(work)  # for the growth in unwhitening
    for i in range(n):
        room = maximum(room, _unit(left, i))
    lift = by_precision(work, _LIFT) - room
    for k in range(m):
        for j in range(m):
            Z[k, j] = g.Tt[j, k] * power(lift - s.levels[k])
    product(s.L, Z, J)
    F = g.spare
    product(s.V, J, F)
    left.unwhiten_along(F, 0)
    _scale_rows(left, F)
    # Z' = T^-1 (I + V'V)^-1 T
    for j in range(m):
        for k in range(m):
            total = zero(Z)
            for i in range(k, m):
                total = fma(s.L[i, k], J[i, j], total)
            Z[j, k] = _scaled(total, -s.levels[k] - lift)
        cholesky.solve_upper(g.Tt, view(Z, j * m, (m,)), view(Z, j * m, (m,)))
    G, row = F, J[0]
    for i in range(n):
        for j in range(m):
            row[j] = F[i, j]
        for j in range(m):
            G[i, j] = dot(g.inverse[j], row)
    _solve_pivot_rows(s, g, _probes(work, n, m, True), lift, Z, G, row)
    mantissa, exponent = split_exponent(factor)
    for i in range(n):
        unit = _unit(left, i) + (exponent - lift)
        for j in range(m):
            entry = _scaled(mantissa * G[i, j], unit + _unit(right, j))
            out[i, j] = select(far, entry, out[i, j])


@kernel(simd=True, inline=False)
def rotate_back(far: Mask, n: int, N: Array, work: Array) -> None:
    """Where `far` holds, turn a symmetric N, which acts on V's columns, into ``Q N Q'`` for W's."""
    m = len(N)
    g = _carve(work, n, m)
    product(g.Q, N, g.inverse)
    for i in range(m):
        for j in range(m):
            total = zero(N)
            for k in range(m):
                total = fma(g.inverse[i, k], g.Q[j, k], total)
            N[i, j] = select(far, total, N[i, j])
