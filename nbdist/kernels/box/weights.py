"""Separation of variables: draw a plan's variables in turn, and return the importance weight."""

from typing import Any

import numpy as np

from nbdist._jit import Array, Real, by_precision, fma, kernel, like, select, strong, view, zero
from nbdist._jit.deferred import deferred, ran
from nbdist._jit.lanes import numbers, width, zeros_beside
from nbdist._jit.scratch import acquire, on_stack, release
from nbdist.kernels.box import sobol, univariate
from nbdist.kernels.box.constraints import (
    CENTRE,
    HEADER,
    LOWER,
    TILT,
    TILT_CHANGE,
    UPPER,
    VARIABLE,
    WIDTH,
    contiguous,
)
from nbdist.kernels.box.proposal import DF, draw_scales, is_t
from nbdist.kernels.special.elementary import INF, NAN, maximum, minimum

THIN = 0.1
"""A row whose `WIDTH` is less has its values measured from its lower limit, not its `CENTRE`."""
_LEAST_SCALE = (1e-20, 1e-290)  # of a t, by precision; its inverse is the greatest


@kernel(simd=True)
def partial_sum(row: Array, k: int, z: Array) -> Real:
    """Return what the first k variables add to a row. Two sums hide each other's latency."""
    first = second = zero(z)
    own = view(row, HEADER, (k,))
    if k & 1:
        first = own[0] * z[0]
    for j in range(k & 1, k, 2):
        i, following = np.uint64(j), np.uint64(j + 1)
        first, second = fma(own[i], z[i], first), fma(own[following], z[following], second)
    return first + second


@kernel(simd=True)
def _interval(row: Array, scale: Real, shift: Real) -> tuple[Real, Real, Real]:
    return fma(row[LOWER], scale, -shift), fma(row[UPPER], scale, -shift), row[WIDTH] * scale


@kernel(simd=True)
def intersection(first: Any, second: Any) -> tuple[Real, Real, Real]:
    """Return the limits and the width of what two intervals have in common."""
    (a, b, old), (low, high, new) = first, second
    raised, lowered = low > a, high < b
    a, b = maximum(a, low), minimum(b, high)
    return a, b, select(raised & lowered, new, select(raised | lowered, b - a, old))


@kernel(simd=True)
def log_weight(
    plan: Array, scale: Real, change: Real, z: Array, values: Array, whole: bool
) -> Real:
    """Turn the uniform numbers in `z` into the variables, and return their log-weight.

    The limits are multiplied by `scale`, and the tilts move by `change` times `TILT_CHANGE`. Unless
    `values` is empty, each variable's row has its value written there, measured as `THIN` says.
    Variables with no limits come last, and stay at their means unless the draw is to be `whole`.
    """
    weight = univariate.Weight(zero(scale) + 1.0, zero(scale), zero(scale))
    i, m, keeps_values = 0, len(plan), len(values) > 0
    while i < m:
        row = plan[i]
        k = int(row[VARIABLE])
        tilt = fma(change, row[TILT_CHANGE], row[TILT])
        shift = partial_sum(row, k, z) + tilt
        interval, two_sided = _interval(row, scale, shift), row[LOWER] > -INF
        i += 1
        while i < m and plan[i, VARIABLE] == k:
            dependent = plan[i]
            own = _interval(dependent, scale, partial_sum(dependent, k, z) + tilt)
            interval = intersection(interval, own)
            two_sided |= dependent[LOWER] > -INF
            i += 1
        a, b, span = interval
        u, t = z[k], zero(scale)
        needs_t = t == 0.0  # in every lane
        if keeps_values:  # begun before the step, which then has fewer numbers to keep in registers
            values[k] = shift - row[CENTRE]
            if row[WIDTH] < THIN:
                flat = span * (1.0 + minimum(abs(a), abs(b))) < by_precision(u, univariate.FLAT)
                values[k], needs_t = select(flat, u * span, -a), ~flat
        if whole or two_sided or row[UPPER] < INF or (i < m and plan[i, UPPER] < INF):
            draws = i < m or keeps_values
            weight, t = univariate.step(weight, tilt, a, b, span, u, two_sided, draws)
        z[k] = tilt + t
        if keeps_values:
            values[k] += select(needs_t, t, 0.0)
    return univariate.logarithm(weight)


@kernel
def store_lanes(lanes: Array, k: int, out: Array, start: int) -> None:
    """Copy the lanes of item k to consecutive numbers of a contiguous array, from `start` on."""
    count = width(lanes)
    source, target = view(numbers(lanes), k * count, (count,)), view(numbers(out), start, (count,))
    for lane in range(np.uint64(count)):
        target[lane] = source[lane]


def _at_sobol_points(dtype: Any) -> Any:
    """Return the function that weighs many points in one precision, with a point in each lane."""
    real, double, word = (zeros_beside(dtype, each) for each in (dtype, np.float64, np.uint32))

    def weigh(
        plan: Array, proposal: Array, directions: Array, first: int, out: Array, values: Array
    ) -> Real:
        """Write the log-weights of the points from `first` on, and any `values` of the rows.

        A t's scale takes the first of Sobol's dimensions, and is the last of the `values`. Those
        are contiguous, with a column for each point.
        """
        n, d, lanes = len(out), len(directions), width(real())
        is_scaled, status = is_t(proposal[DF]), strong(0.0)
        z, bits = acquire(2 * d, real()), acquire(2 * d, word())
        variables, own_values = view(z, is_scaled, (d - is_scaled,)), view(z, d, (len(values),))
        offsets = view(numbers(bits), d * lanes, (d,))
        u, scales, result = on_stack(1, double()), on_stack(3, double()), on_stack(1, double())
        for k in range(d):
            sobol.first_points(directions[k], view(numbers(bits), k * lanes, (lanes,)))
            offsets[k] = sobol.offset(directions[k], first)
        for start in range(0, n, lanes):
            if start:  # in Gray code order, one bit changes at a time
                bit = np.uint64(sobol.lowest_bit(start))
                for k in range(np.uint64(d)):
                    offsets[k] ^= directions[k, bit]
            scale, change, scale_weight = real() + 1.0, real(), double()
            if is_scaled:
                u[0] = sobol.uniform(double(), bits[0] ^ offsets[0])
                scales[0] = scales[1] = scales[2] = double()
                if not ran(draw_scales(proposal, numbers(u), numbers(scales))):
                    status = strong(NAN)
                    break
                least = strong(by_precision(scale, _LEAST_SCALE))
                scale = like(scale, minimum(maximum(scales[0], least), 1.0 / least))
                change, scale_weight = like(scale, scales[1]), scales[2]
            for k in range(np.uint64(is_scaled), np.uint64(d)):
                z[k] = sobol.uniform(scale, bits[k] ^ offsets[k])
            value = log_weight(contiguous(plan), scale, change, variables, own_values, False)
            result[0] = select(value > -INF, like(scale_weight, value) + scale_weight, -INF)
            store_lanes(result, 0, out, start)
            if is_scaled & (len(values) > 0):
                own_values[d - 1] = scale
            for k in range(len(values)):
                store_lanes(own_values, k, values, k * n + start)
        release(z)
        release(bits)
        return status

    weigh.__name__ = weigh.__qualname__ = f"in_{np.dtype(dtype).name}"
    return deferred(weigh)


in_float32, in_float64 = _at_sobol_points(np.float32), _at_sobol_points(np.float64)
