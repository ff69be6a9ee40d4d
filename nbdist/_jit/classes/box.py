"""`cdf` and `logcdf` of a vector in compiled code."""

import functools
from typing import Any

import numpy as np
from numba.core import errors, types

from nbdist._core.binding import Binding
from nbdist._core.boxes import BAD_TOLERANCE, TOO_WIDE, bind_box
from nbdist._jit import Array, kernel, strong
from nbdist._jit.calls import Call, cached, on_cuda
from nbdist._jit.classes.grids import joint_shape
from nbdist._jit.classes.methods import batch_axes, sweeper
from nbdist._jit.classes.types import DistributionType, get_field
from nbdist._jit.compiler import forward, is_none
from nbdist._jit.decorator import wrapping
from nbdist._jit.interrupts import rethrow
from nbdist._jit.lanes import numbers
from nbdist._jit.public import number_type
from nbdist.kernels.box import accuracy
from nbdist.kernels.box.accuracy import AccuracyWarning
from nbdist.kernels.box.estimate import MOST_COORDINATES
from nbdist.kernels.special.elementary import INF, NAN


@kernel(allocates=True)
def _check_accuracy(values: Array, errors: Array, rtol: float) -> None:
    """Turn the estimates that are refused into NaN, and warn if any other missed `rtol`."""
    worst = strong(0.0)
    for i in range(len(values)):
        if accuracy.is_refused(errors[i]):
            values[i] = NAN
        else:
            worst = max(worst, errors[i])
    if worst > rtol and not accuracy.warn_of_box(worst, rtol):
        raise AccuracyWarning("the probability of a box missed its tolerance")


@cached
def _method(bound: Binding, as_log: int, has_limits: bool, is_one: bool, real: types.Type) -> Any:
    """Return the method's kernel. `has_limits` says that `lower` is an array."""
    run, dtype = sweeper(bound), np.dtype(str(real)).type

    @wrapping(bound.formula.function, tag=(as_log, has_limits, is_one, real), allocates=True)
    def probability(dist: Any, x: Array, lower: Any, rtol: float) -> Any:
        (d,) = get_field(dist, "event_shape")
        if d > MOST_COORDINATES:
            raise ValueError(TOO_WIDE)
        if not 0.0 < rtol < 1.0:
            raise ValueError(BAD_TOLERANCE)
        if lower is None:
            limits = np.full(d, strong(-INF))
        elif has_limits:
            limits = lower
        else:
            limits = np.full(d, np.float64(strong(lower)))
        if x.shape[-1] != d or limits.shape[-1] != d:
            raise ValueError("the shape of x or lower does not fit the distribution")
        shape = joint_shape(get_field(dist, "batch_shape"), x.shape[:-1], limits.shape[:-1])
        values, errors = np.empty(shape, dtype), np.full(shape, strong(NAN))
        tolerance = np.float64(strong(rtol))
        if not get_field(dist, "fault"):
            run(dist, (x, limits, tolerance, as_log, 0), shape, values, errors)
        rethrow()
        _check_accuracy(numbers(values), numbers(errors), tolerance)
        if is_one:
            return values[()]
        return values

    return probability


def _type(name: str, context: Any, dist: DistributionType, x: Any, lower: Any, rtol: Any) -> Call:
    if on_cuda(context):
        raise errors.TypingError(f"a CUDA kernel cannot call a vector's {name}")
    has_limits = not (is_none(lower) or number_type(lower))
    arrays = (x, lower) if has_limits else (x,)
    ndim = max(dist.batch_ndim, *[batch_axes(context, dist, name, each) for each in arrays])
    real = number_type(dist.real, *[number_type(each.dtype) for each in arrays])
    function = _method(bind_box(dist.kind), int(name == "logcdf"), has_limits, not ndim, real)
    return forward(function, context, dist, x, lower, rtol)


type_cdf = functools.partial(_type, "cdf")
type_logcdf = functools.partial(_type, "logcdf")
