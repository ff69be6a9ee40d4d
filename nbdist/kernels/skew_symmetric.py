"""The skew-symmetric law ``f0(x) G(w(x - centre) + tau) / Z``, from the parts `base` and `G`.

A point may be a number, a vector or a matrix. For a number, `out` is None.
"""

from typing import Any

import numpy as np

from nbdist._jit import (
    Array,
    Mask,
    Real,
    Result,
    by_precision,
    kernel,
    like,
    pow2,
    to_bits,
    view,
    zero,
)
from nbdist._jit.calls import primitive
from nbdist._jit.compiler import call
from nbdist.kernels import random
from nbdist.kernels.random import Stream
from nbdist.kernels.shared.ranks import by_rank
from nbdist.kernels.special.elementary import INF, LOG_2, NAN, exp, log

RAREST = 1e-4
"""The lowest acceptance rate that the sampler takes on."""
_MOST_TRIES = 60.0  # tries, as a multiple of their expected number
_PROBES = 8
_TOLERANCE = (1e-3, 1e-6)


@kernel
def _loc(base: Any) -> Any:
    return Result(base.loc)


@kernel
def _mean(base: Any) -> Any:
    return Result(base.mean)


@kernel
def _origin(base: Any) -> Any:
    return Result(0.0)


def _finder(fields: tuple[str, ...]) -> Any:
    return _loc if "loc" in fields else _mean if "mean" in fields else _origin


@primitive(lambda context, base: call(_finder(base.cls.fields), context, base))
def _centre(base: Any) -> Any:
    """Return the base's `loc` or `mean`, or else the number 0."""
    return _finder(base.fields)(base)


@kernel
def _own(centre: Real, index: Any) -> Real:
    return centre


@kernel
def _item(centre: Array, index: Any) -> Real:
    return centre[index]


_entry = by_rank(_own, _item)
"""An entry of the centre, which may be one number for them all."""


@kernel
def _shift_number(x: Real, sign: Real, centre: Real, keep: Real, out: None) -> Real:
    return sign * (x - centre) + keep * centre


@kernel
def _shift_array(x: Array, sign: Real, centre: Any, keep: Real, out: Array) -> Any:
    for index in np.ndindex(x.shape):
        out[index] = _shift_number(x[index], sign, _entry(centre, index), keep, None)
    return Result(out)


_shifted = by_rank(_shift_number, _shift_array)
"""``sign (x - centre) + keep centre``: a number, or in `out`, which may be `x`."""


@kernel
def _no_scratch(x: Real, work: Array) -> None:
    return None


@kernel
def _scratch_like(x: Array, work: Array) -> Any:
    return Result(view(work, 0, x.shape))


_scratch = by_rank(_no_scratch, _scratch_like)
"""The start of `work` in the shape of a point; None if that is a number."""


@kernel
def _draw_number(out: None, base: Any, stream: Stream, attempt: int) -> Real:
    return base.draw(stream, None, attempt)


@kernel
def _draw_array(out: Array, base: Any, stream: Stream, attempt: int) -> Any:
    base.draw(stream, out, attempt)
    return Result(out)


_propose = by_rank(_draw_number, _draw_array)
"""A draw from f0: a number, or in `out`."""


@kernel(allocates=True)  # w may make temporaries
def _skew(x: Any, sign: Real, base: Any, w: Any, work: Array) -> Real:
    return like(work, w(_shifted(x, sign, _centre(base), 0.0, _scratch(x, work))))


@kernel(work=1)
def log_weight(x: Any, base: Any, w: Any, G: Any, tau: Real, work: Array) -> Real:
    value = base.logpdf(x)
    if value > -INF:
        value += G.logcdf(_skew(x, 1.0, base, w, work) + tau)
    return value


@kernel(work=1)
def draw(
    stream: Stream,
    base: Any,
    w: Any,
    G: Any,
    tau: Real,
    log_normalizer: Real,
    out: Any,
    work: Array,
) -> Any:
    """Keep a draw from f0 with probability G; otherwise mirror it, or if tau != 0 try again."""
    rate = exp(log_normalizer)
    for attempt in range(int(_MOST_TRIES / rate) + 1 if rate >= RAREST else 1):
        x = _propose(out, base, stream, attempt)
        u = random.to_uniform(stream, random.bits(stream, 1, attempt)[0])
        kept = log(u) < G.logcdf(_skew(x, 1.0, base, w, work) + tau)
        if kept and rate >= RAREST:
            return Result(x)
        if tau == 0.0:
            return Result(_shifted(x, -1.0, _centre(base), 1.0, out))
    return Result(_shifted(x, NAN, _centre(base), 1.0, out))


@kernel
def _discrepancy(a: Real, b: Real) -> Real:
    """Return how far apart two numbers are, relative to their size or to 1."""
    if a == b:
        return zero(a)
    gap = abs(a - b) / (1.0 + abs(a) + abs(b))
    return gap if gap < INF else like(a, 1.0)


@kernel(inline=False)
def _symmetry_errors(base: Any, w: Any, out: Any, work: Array) -> tuple[Real, Real]:
    """Return how far from symmetric f0 is, and w from odd, at some draws from f0."""
    asymmetry = evenness = zero(work)
    for probe in range(_PROBES):
        x = _propose(out, base, Stream(to_bits(0), to_bits(0), like(work, 1.0)), probe)
        ahead, density = _skew(x, 1.0, base, w, work), base.logpdf(x)
        if density > -INF:
            evenness = max(evenness, _discrepancy(ahead, -_skew(x, -1.0, base, w, work)))
            mirrored = _shifted(x, -1.0, _centre(base), 1.0, out)
            asymmetry = max(asymmetry, _discrepancy(density, base.logpdf(mirrored)))
    return asymmetry, evenness


@kernel
def example_point(base: Any, tau: Real, out: Any) -> Any:
    """Return a draw from f0, from which other derived fields learn a point's shape."""
    return Result(_propose(out, base, Stream(to_bits(0), to_bits(0), like(tau, 1.0)), 0))


@kernel(work=2)
def base_asymmetry(base: Any, w: Any, example_point: Any, work: Array) -> Real:
    return _symmetry_errors(base, w, _scratch(example_point, work[len(work) // 2 :]), work)[0]


@kernel(work=2)
def w_evenness(base: Any, w: Any, example_point: Any, work: Array) -> Real:
    return _symmetry_errors(base, w, _scratch(example_point, work[len(work) // 2 :]), work)[1]


@kernel
def G_asymmetry(G: Any, tau: Real) -> Real:
    worst = zero(tau)
    for probe in range(_PROBES):
        at = pow2(like(tau, 3 * probe - 12))
        worst = max(worst, _discrepancy(exp(G.logcdf(at)) + exp(G.logcdf(-at)), like(tau, 1.0)))
    return worst


@kernel
def base_is_symmetric(base_asymmetry: Real) -> Mask:
    return base_asymmetry < by_precision(base_asymmetry, _TOLERANCE)


@kernel
def w_is_odd(w_evenness: Real) -> Mask:
    return w_evenness < by_precision(w_evenness, _TOLERANCE)


@kernel
def G_is_symmetric(G_asymmetry: Real) -> Mask:
    return G_asymmetry < by_precision(G_asymmetry, _TOLERANCE)


@kernel
def is_possible(log_normalizer: Real, tau: Real) -> Mask:
    return (log_normalizer <= 0.0) & ((tau != 0.0) | (abs(log_normalizer + LOG_2) < 1e-6))
