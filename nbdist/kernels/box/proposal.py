"""Fit the importance density for a plan: its tilts, and for a t the law of its scale.

A t is a normal whose limits are multiplied by ``s = sqrt(chi2 / df)``. From a uniform u, log(s) is
proposed as ``mode + left log(u) - right log(1 - u)``. Those exponential tails are fitted to be
heavier than the tails of the *profile*: the density of log(s) times the greatest weight given s.

A *proposal* is an array with the entries below. The tilts themselves are in the plan.
"""

import numpy as np

from nbdist._jit import Array, Real, fma, kernel, select, sqrt, strong
from nbdist._jit.deferred import deferred, must_run
from nbdist._jit.lanes import add_lanes, load_lanes, wide_zero, width
from nbdist.kernels.box import tilting
from nbdist.kernels.box.constraints import TILT, TILT_CHANGE, WIDTH, contiguous, distance
from nbdist.kernels.special import saddle
from nbdist.kernels.special.elementary import (
    INF,
    exp,
    expm1,
    hypot,
    log,
    log1p,
    log1pmx,
    maximum,
    minimum,
)

DF = 0
LOG_SCALE = 1  # the plan's limits were multiplied by exp(LOG_SCALE), and s is relative to that
MODE, _LEFT, _RIGHT = 2, 3, 4
_TILTED_AT, _TILT_SPAN = 5, 6  # the s at which TILT holds, and the rise in s for one TILT_CHANGE
LOG_CONSTANT = 7  # what the log-weights leave out
MAGNITUDE = 8  # about the size of the terms in a log-weight, which sets its rounding error
LOG_CEILING = 9  # an upper bound on the log-probability
PROPOSAL_SIZE = 10

NORMAL = np.full(PROPOSAL_SIZE, INF)
"""All that `weights` needs to know of any normal's proposal."""
UNDERFLOW = 1500.0
"""The square of the standard deviations beyond which a normal's tail probability is 0."""

_MOST_STEPS = 80


@kernel
def is_t(df: Real) -> bool:
    """Tell whether a t with so many degrees of freedom differs from a normal."""
    return df < 1e25


@kernel(inline=False)
def rescale(constraints: Array, df: Real) -> Real:
    """Multiply a t's limits by the likeliest scale given its least likely row. Return its log."""
    if not is_t(df):
        return strong(0.0)
    log_scale = log(sqrt(df)) - log(hypot(sqrt(df), distance(constraints)))
    root = exp(0.5 * log_scale)  # the scale itself may underflow
    for i in range(len(constraints)):
        for j in range(WIDTH + 1):
            constraints[i, j] = constraints[i, j] * root * root
    return log_scale


@kernel(allocates=True)
def fit(plan: Array, proposal: Array) -> None:
    """Write the plan's tilts, and complete a proposal that has `DF`, `LOG_SCALE` and zeros."""
    if is_t(proposal[DF]):
        must_run(_fit_t(plan, proposal[DF], proposal[LOG_SCALE], proposal))
    else:
        bound = tilting.tilt(plan, strong(1.0), strong(1e-4))[0]
        proposal[MAGNITUDE] = abs(bound)
        proposal[LOG_CEILING] = bound + 1.0 + 1e-12 * abs(bound)


@kernel(simd=True)
def _log_density(t: Real, df: Real) -> Real:
    """Return the log-density of ``t = log(s)``, but for the `LOG_CONSTANT`."""
    growth = expm1(2.0 * t)
    return 0.5 * df * select(abs(t) < 0.25, log1pmx(growth), fma(2.0, t, -growth))


@kernel
def _scale_at(t: Real) -> Real:
    return exp(max(t, -600.0))


@kernel(allocates=True, inline=False)
def _log_profile(plan: Array, df: Real, log_scale: Real, t: Real) -> Real:
    """Return the log-profile at ``t = log(s)``, roughly, and write the tilts for that scale."""
    bound = tilting.tilt(plan, _scale_at(t), strong(0.02))[0]
    return _log_density(log_scale + t, df) + bound


@kernel(allocates=True)
def _find_mode(plan: Array, df: Real, log_scale: Real, least: Real) -> tuple[Real, Real]:
    """Return the profile's mode to within `least`, by a pattern search, and its logarithm there."""
    mode, stride = strong(0.0), least
    peak = _log_profile(plan, df, log_scale, mode)
    for _ in range(_MOST_STEPS):
        for _ in range(2):
            value = _log_profile(plan, df, log_scale, mode + stride)
            if value > peak:
                break
            stride = -stride
        if value > peak:
            mode, peak, stride = mode + stride, value, 2.0 * stride
        elif abs(stride) <= least:
            break
        else:
            stride *= max(0.25, least / abs(stride))
    return mode, peak


@kernel(allocates=True, inline=False)
def _fit_tail(
    plan: Array, df: Real, log_scale: Real, mode: Real, peak: Real, stride: Real, tilts: Array
) -> tuple[Real, Real]:
    """Return the decay length of an exponential above one of the profile's tails.

    Also return the first scale at which the profile has clearly fallen, and write its `tilts`.
    """
    decay, shoulder = strong(0.0), strong(0.0)
    for _ in range(_MOST_STEPS):
        drop = max(peak - _log_profile(plan, df, log_scale, mode + stride), 0.0)
        decay = max(decay, abs(stride) / (drop + 1.5))
        if shoulder == 0.0 and not drop < 0.4:
            shoulder = _scale_at(mode + stride)
            for i in range(len(plan)):
                tilts[i] = plan[i, TILT]
        if not drop < 8.0:
            break
        stride *= 2.0
    return decay, shoulder


@deferred
def _fit_t(given: Array, df: Real, log_scale: Real, out: Array) -> Real:
    plan, m = contiguous(given), len(given)
    least = 1.0 / sqrt(2.0 * (df + m))  # about the least standard deviation of the profile
    mode, peak = _find_mode(plan, df, log_scale, least)
    low_tilts, high_tilts = np.zeros(m), np.zeros(m)
    left, low = _fit_tail(plan, df, log_scale, mode, peak, -least, low_tilts)
    right, high = _fit_tail(plan, df, log_scale, mode, peak, least, high_tilts)
    for i in range(m):
        plan[i, TILT], plan[i, TILT_CHANGE] = low_tilts[i], high_tilts[i] - low_tilts[i]
    out[MODE], out[_LEFT], out[_RIGHT] = mode, 1.5 * left, 1.2 * right
    out[_TILTED_AT], out[_TILT_SPAN] = low, max(high - low, 1e-7 * high)
    out[LOG_CONSTANT] = log(df) - saddle.log_spread(0.5 * df)
    bound = peak - _log_density(log_scale + mode, df)
    out[MAGNITUDE] = min(10.0 + 2.0 * abs(bound), 1e6 if 1.5 * left < 3.0 else INF)
    out[LOG_CEILING] = INF
    return strong(0.0)


@deferred
def draw_scales(proposal: Array, uniforms: Array, out: Array) -> Real:
    """Add to three rows of `out`: the scales, their multiples of `TILT_CHANGE`, their log-weights.

    The number of `uniforms` is a multiple of the machine's lanes.
    """
    n, lanes = len(uniforms), width(wide_zero())
    left, right = proposal[_LEFT], proposal[_RIGHT]
    for start in range(0, n, lanes):
        u = load_lanes(wide_zero(), uniforms, start, lanes, 0)
        t = fma(left, log(u), fma(-right, log1p(-u), proposal[MODE]))
        scale = exp(t)
        change = (scale - proposal[_TILTED_AT]) / proposal[_TILT_SPAN]
        log_jacobian = log(left / u + right / (1.0 - u))
        log_weight = _log_density(t + proposal[LOG_SCALE], proposal[DF]) + log_jacobian
        add_lanes(out, start, scale)
        add_lanes(out, n + start, minimum(maximum(change, -1.0), 2.0))
        add_lanes(out, 2 * n + start, log_weight)
    return strong(0.0)
