"""Walk a plan at many of Sobol's points, a point in each lane."""

from typing import Any

import numpy as np

from nbdist._jit import Array, Real, by_precision, fma, kernel, like, select, strong, view, zero
from nbdist._jit.deferred import deferred
from nbdist._jit.lanes import numbers, width, zeros_beside
from nbdist._jit.scratch import acquire, release
from nbdist.kernels.box import sobol, steps
from nbdist.kernels.box.mixing import Mixing, propose
from nbdist.kernels.box.ordering import CENTRE, FACTS, LOWER, TILT, TURN, UPPER, VARIABLE, WIDTH
from nbdist.kernels.covariance.packed import OK
from nbdist.kernels.special.elementary import EPSILON, INF, maximum, minimum

THIN = 0.1
"""A row whose `WIDTH` is less has its values measured from its lower bound, not its `CENTRE`."""
_EXTREME = (1e-20, 1e-290)  # the least scale, and the inverse of the greatest


@kernel(simd=True)
def shift(row: Array, k: int, z: Array) -> Real:
    """Return what the first `k` variables add to a row. Two sums hide each other's latency."""
    first, second, own = zero(z), zero(z), view(row, FACTS, (k,))
    if k & 1:
        first = own[0] * z[0]
    for j in range(k & 1, k, 2):
        i, next_ = np.uint64(j), np.uint64(j + 1)
        first, second = fma(own[i], z[i], first), fma(own[next_], z[next_], second)
    return first + second


@kernel(simd=True)
def uniform(model: Real, bits: Any) -> Real:
    """Return 32 bits as a number strictly between 0 and 1."""
    return minimum(
        fma(like(model, bits), 2.0**-32, 2.0**-33), 1.0 - 0.5 * by_precision(model, EPSILON)
    )


@kernel(simd=True)
def walk(plan: Array, scale: Real, turn: Real, z: Array, values: Array, whole: bool) -> Real:
    """Turn uniform numbers in `z` into the variables, and return the log-weight.

    Unless `values` is empty, write each row's there. Last variables with no bounds are left at
    their means, but for a `whole` draw.
    """
    weight, i, m = steps.unit_weight(scale), 0, len(plan)
    while i < m:
        row, k = plan[i], int(plan[i, VARIABLE])
        tilt = fma(turn, row[TURN], row[TILT])
        c, two_sided, i = shift(row, k, z) + tilt, row[LOWER] > -INF, i + 1
        a, b, span = fma(row[LOWER], scale, -c), fma(row[UPPER], scale, -c), row[WIDTH] * scale
        while i < m and plan[i, VARIABLE] == k:
            other = shift(plan[i], k, z) + tilt
            low, high = fma(plan[i, LOWER], scale, -other), fma(plan[i, UPPER], scale, -other)
            raised, lowered = low > a, high < b
            a, b, two_sided = maximum(a, low), minimum(b, high), two_sided or plan[i, LOWER] > -INF
            span = select(
                raised & lowered, plan[i, WIDTH] * scale, select(raised | lowered, b - a, span)
            )
            i += 1
        u, t = z[k], zero(scale)
        if whole or two_sided or row[UPPER] < INF or (i < m and plan[i, UPPER] < INF):
            weight, t = steps.step(weight, tilt, a, b, span, u, two_sided, i < m or len(values) > 0)
        z[k] = tilt + t
        if len(values):
            flat = span * (1.0 + minimum(abs(a), abs(b))) < by_precision(u, steps.NARROW)
            values[k] = (
                select(flat, u * span, t - a) if row[WIDTH] < THIN else (c - row[CENTRE]) + t
            )
    return steps.logarithm(weight)


def _weigher(dtype: Any) -> Any:
    blank, no_bits, wide = (zeros_beside(dtype, each) for each in (dtype, np.uint32, np.float64))

    def weigh(
        plan: Array, law: Array, directions: Array, first: int, out: Array, values: Array
    ) -> Real:
        """Write the log-weights of the points from `first` on, and any `values` of the rows.

        `law` holds a `Mixing`, whose dimension comes first, or is empty for a normal. A t's scale
        is the last of the `values`.
        """
        n, d, is_t, lanes = len(out), len(directions), len(law) > 0, width(blank())
        room, bits, offsets = acquire(2 * d, blank()), acquire(d, no_bits()), np.empty(d, np.uint32)
        result, own = acquire(1, wide()), view(room, d, (len(values),))
        rows = view(numbers(plan), 0, plan.shape)
        for k in range(d):
            sobol.first_points(directions[k], view(numbers(bits), k * lanes, (lanes,)))
            offsets[k] = sobol.offset(directions[k], first)
        for start in range(0, n, lanes):
            for k in range(d if start else 0):  # Gray's code changes one digit at a time
                offsets[k] ^= directions[k, sobol.digit(start)]
            scale, turn, extra = blank() + 1.0, blank(), wide()
            if is_t:
                mixing = Mixing(law[0], law[1], law[2], law[3], law[4], law[5], law[6])
                s, extra = propose(mixing, uniform(wide(), bits[0] ^ offsets[0]))
                least = strong(by_precision(scale, _EXTREME))
                scale = like(scale, minimum(maximum(s, least), 1.0 / least))
                turn = like(scale, minimum(maximum((s - mixing.first) / mixing.span, -1.0), 2.0))
            for k in range(int(is_t), d):
                room[k - is_t] = uniform(scale, bits[k] ^ offsets[k])
            found = walk(rows, scale, turn, room, own, False)
            if is_t and len(values):
                own[d - 1] = scale
            result[0] = select(found > -INF, like(extra, found) + extra, -INF)
            for lane in range(np.uint64(lanes)):
                out[np.uint64(start) + lane] = numbers(result)[lane]
            for k in range(len(values)):
                for lane in range(lanes):
                    values[k, start + lane] = numbers(own)[k * lanes + lane]
        release(room)
        release(bits)
        release(result)
        return strong(OK)

    weigh.__name__ = weigh.__qualname__ = f"in_{np.dtype(dtype).name}"
    return deferred(weigh)


in_float32, in_float64 = _weigher(np.float32), _weigher(np.float64)
