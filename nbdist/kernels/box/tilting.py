"""Botev's minimax exponential tilting: the means that make the greatest importance weight least.

Let G be the plan's coefficients and ``S = G G' - I``. Shift each row's interval by c, and let m and
P be the mean and the probability of a standard normal there. The saddle point has ``c = S m``. It
is the minimum of

    m' S m / 2 - c' m + sum(log P),

which is convex in m, and there equals the greatest log-weight. Newton's method finds it.

A dependent row has no noise of its own, so it is given a little, and multiplied by a *gain* that
makes that noise standard. The noise is then reduced in stages.
"""

import numpy as np

from nbdist._jit import Array, Real, fma, kernel, sqrt, strong, view
from nbdist._jit.deferred import deferred, must_run, ran
from nbdist._jit.interrupts import interrupted
from nbdist._jit.scratch import on_stack
from nbdist.kernels.box import univariate
from nbdist.kernels.box.constraints import (
    CENTRE,
    HEADER,
    LOWER,
    TILT,
    UPPER,
    WIDTH,
    contiguous,
    count_variables,
    gram,
    is_dependent,
    row_length,
    variable_of,
)
from nbdist.kernels.linalg import any_size, cholesky
from nbdist.kernels.linalg.sizes import is_large
from nbdist.kernels.linalg.vectors import dot
from nbdist.kernels.special.elementary import INF, NAN

_MOST_STEPS = 300
_FIRST_NOISE = 1e-2  # in a dependent row, as a fraction of its length
_NOISE_RATIO = 10**1.5  # between one stage and the next
_STAGES = 3

# The rows of a *point*, which has a column for each row of the plan: c, m, the variance beside m,
# and the residual S m - c.
_SHIFT, _MEAN, _VARIANCE, _RESIDUAL = range(4)


@kernel(allocates=True)
def tilt(plan: Array, scale: Real, tolerance: Real) -> tuple[Real, Real]:
    """Write the plan's `TILT` and `CENTRE`, for limits that are multiplied by `scale`.

    Return the greatest log-weight, and Laplace's estimate of log(mean weight / greatest weight).
    That is -inf if the method did not converge.
    """
    out = on_stack(2, scale)
    must_run(_tilt(plan, scale, tolerance, out))
    return out[0], out[1]


@deferred
def _tilt(given: Array, scale: Real, tolerance: Real, out: Array) -> Real:
    plan, m = contiguous(given), len(given)
    count = count_variables(plan)
    gains, point, work = np.zeros(m), np.zeros((4, m)), np.zeros(m * (3 * m + 7))
    _start(plan, scale, gains, point, work)
    previous = strong(NAN)
    for stage in range(_STAGES if count < m else 1):
        if stage:
            must_run(_reduce_noise(plan, scale, gains, point))
        bound, out[1] = _minimise(plan, scale, gains, tolerance, point, work)
        out[0] = bound
        if abs(bound - previous) < 0.1:
            break
        previous = bound
    _write_tilts(plan, gains, point, np.zeros(count))
    return strong(0.0)


@kernel
def _interval(plan: Array, i: int, gain: Real, c: Real) -> tuple[Real, Real, Real]:
    return fma(plan[i, LOWER], gain, -c), fma(plan[i, UPPER], gain, -c), plan[i, WIDTH] * gain


@kernel
def _start(plan: Array, scale: Real, gains: Array, point: Array, means: Array) -> None:
    """Write the gains, and the shifts with each variable at its untilted conditional mean."""
    for i in range(len(plan)):
        k = variable_of(plan, i)
        c, gain = dot(view(plan[i], HEADER, (k,)), means), strong(1.0)
        if is_dependent(plan, i):
            gain = 1.0 / (_FIRST_NOISE * row_length(plan, i))
            c = (c + means[k]) * gain
        else:
            means[k] = univariate.moments(*_interval(plan, i, scale, c))[0]
        gains[i], point[_SHIFT, i] = gain, c


@deferred
def _reduce_noise(given: Array, scale: Real, gains: Array, point: Array) -> Real:
    """Raise the dependent rows' gains. An active one keeps its distance from its nearer limit."""
    plan = contiguous(given)
    for i in range(len(plan)):
        if is_dependent(plan, i):
            c = point[_SHIFT, i]
            a, b, _ = _interval(plan, i, gains[i] * scale, c)
            near = a if abs(a) < abs(b) else b
            is_active = abs(point[_MEAN, i]) >= 1e-9
            point[_SHIFT, i] = (c + near) * _NOISE_RATIO - near if is_active else c * _NOISE_RATIO
            gains[i] *= _NOISE_RATIO
    return strong(0.0)


@kernel
def _write_tilts(plan: Array, gains: Array, point: Array, tilts: Array) -> None:
    """Write each variable's tilt: the sum, over later rows, of its coefficient times their m."""
    for i in range(len(plan) - 1, -1, -1):
        row, k, mean, gain = plan[i], variable_of(plan, i), point[_MEAN, i], gains[i]
        row[TILT], row[CENTRE] = tilts[k], (point[_SHIFT, i] + mean) / gain
        for j in range(k):
            tilts[j] = fma(row[HEADER + j], mean * gain, tilts[j])


@kernel
def _write_products(plan: Array, gains: Array, G: Array, S: Array) -> None:
    """Write G with each row multiplied by its gain, and S."""
    for i in range(len(G)):
        for k in range(G.shape[1]):
            G[i, k] = plan[i, HEADER + k] * gains[i]
    is_done = is_large(len(G)) and ran(gram(G, S))
    for i in range(len(G)):
        row = G[i]
        for j in range(0 if is_done else i):
            S[i, j] = S[j, i] = dot(row, G[j])
        earlier = view(row, 0, (variable_of(plan, i) + is_dependent(plan, i),))
        S[i, i] = dot(earlier, earlier)


@kernel(inline=False)
def _evaluate(plan: Array, scale: Real, gains: Array, S: Array, point: Array) -> Real:
    """Complete a point from its shifts, and return the objective there."""
    shifts, means = point[_SHIFT], point[_MEAN]
    value = strong(0.0)
    for i in range(len(plan)):
        a, b, width = _interval(plan, i, gains[i] * scale, shifts[i])
        means[i], point[_VARIANCE, i] = univariate.moments(a, b, width)
        value += univariate.log_mass(a, b, width)
    for i in range(len(plan)):
        product, c = dot(S[i], means), shifts[i]
        point[_RESIDUAL, i] = product - c
        value = fma(means[i], fma(0.5, product, -c), value)
    return value


@deferred
def _solve_large(L: Array, v: Array) -> Real:
    any_size.solve_lower(contiguous(L), v, v)
    square = dot(v, v)
    any_size.solve_upper(contiguous(L), v, v)
    return square


@kernel
def _solve(L: Array, v: Array) -> Real:
    """Overwrite v with ``(L L')^-1 v``, and return its inner product with the old v."""
    square = _solve_large(L, v) if is_large(len(v)) else strong(NAN)
    if not ran(square):
        cholesky.solve_lower(L, v, v)
        square = dot(v, v)
        cholesky.solve_upper(L, v, v)
    return square


@kernel
def _newton_step(
    S: Array, point: Array, jitter: Real, B: Array, L: Array, D: Array, v: Array, step: Array
) -> Real:
    """Write Newton's step in c, and return the squared Newton decrement.

    It factors ``B = I + D S D``, where ``D**2 = -dm/dc``. The result is -1 if rounding prevents it.
    """
    m = len(S)
    for i in range(m):
        own = D[i] = sqrt(1.0 - point[_VARIANCE, i])
        v[i] = -own * point[_RESIDUAL, i]
        for j in range(i + 1):
            B[i, j] = own * S[i, j] * D[j]
        B[i, i] = (B[i, i] + 1.0) * (1.0 + jitter)
    any_size.factorize(B, L)
    if not L[m - 1, m - 1] > 0.0:
        return strong(-1.0)
    decrement = _solve(L, v)
    for i in range(m):
        v[i] *= D[i]
    for i in range(m):
        step[i] = point[_RESIDUAL, i] + dot(S[i], v)
    return decrement


@kernel
def _rounding(point: Array, value: Real) -> Real:
    """Return the rounding error in the objective, whose terms may cancel."""
    largest = abs(value)
    for i in range(point.shape[1]):
        c, mean = point[_SHIFT, i], point[_MEAN, i]
        if point[_VARIANCE, i] < 0.5:
            largest = max(largest, c * c + mean * mean)
    return 1e-14 * largest


@kernel
def _move(point: Array, D: Array, step: Array, size: Real, corrects: bool, trial: Array) -> None:
    """Write the shifts at the end of a step of that size, or else correct those of the `trial`.

    Steps are taken in c, which is unconstrained, but a narrow valley is straight in m. So the
    correction bends the step towards the m that it was meant to reach.
    """
    for i in range(len(step)):
        c = fma(size, step[i], point[_SHIFT, i])
        if corrects:
            stride = size * step[i]
            miss = trial[_MEAN, i] - fma(-D[i] * D[i], stride, point[_MEAN, i])
            change, most = miss / max(1.0 - trial[_VARIANCE, i], 1e-3), 0.5 * abs(stride)
            c = trial[_SHIFT, i] + min(max(change, -most), most)
        trial[_SHIFT, i] = c


@kernel
def _minimise(
    plan: Array, scale: Real, gains: Array, tolerance: Real, point: Array, work: Array
) -> tuple[Real, Real]:
    """Move the point to the minimum by damped Newton steps, and return what `tilt` does."""
    if interrupted(0):
        return strong(-INF), strong(-INF)
    m = len(plan)
    S, B, L = view(work, 0, (m, m)), view(work, m * m, (m, m)), view(work, 2 * m * m, (m, m))
    trial, vectors = view(work, 3 * m * m, (4, m)), view(work, m * (3 * m + 4), (3, m))
    D, step = vectors[0], vectors[1]
    _write_products(plan, gains, view(B, 0, (m, count_variables(plan))), S)
    value, jitter = _evaluate(plan, scale, gains, S, point), strong(1e-15)
    for _ in range(_MOST_STEPS):
        if (jitter > 1.0) | interrupted(m * (50 + m + m * m // 200)):
            break
        decrement = _newton_step(S, point, jitter, B, L, D, vectors[2], step)
        if decrement < 0.0:
            jitter *= 100.0
            continue
        slack = max(tolerance, _rounding(point, value))
        size, new = strong(1.0), strong(INF)
        while size > 1e-18:  # a backtracking line search, with Armijo's condition
            for corrections in range(4):
                _move(point, D, step, size, corrections > 0, trial)
                new = _evaluate(plan, scale, gains, S, trial)
                if not new > value + slack:
                    break
            if new <= value - 1e-4 * size * decrement + 0.1 * slack:
                break
            size *= 0.5 if new < value + 100.0 * (1.0 + decrement) else 0.125
        if not size > 1e-18:
            break
        for k in range(4):
            for i in range(m):
                point[k, i] = trial[k, i]
        if (size == 1.0) & (decrement < slack) & (value - new < slack):
            return new, -0.5 * cholesky.logdet(L)
        value = new
    return value, strong(-INF)
