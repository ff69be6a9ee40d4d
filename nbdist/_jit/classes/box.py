"""`cdf` and `logcdf` of a vector in compiled code."""

import functools
from typing import Any

import numpy as np
from numba.core import cgutils, errors, types

from nbdist._core.binding import bind
from nbdist._core.kinds import kind_of
from nbdist._jit import Array, kernel, strong, view
from nbdist._jit.calls import Call, cached, on_cuda, primitive
from nbdist._jit.classes.grids import Grid, joint_shape
from nbdist._jit.classes.methods import batch_axes
from nbdist._jit.classes.types import DistributionType, member
from nbdist._jit.compiler import forward, is_none
from nbdist._jit.decorator import named
from nbdist._jit.interrupts import rethrow
from nbdist._jit.public import number_type
from nbdist.distributions.multivariate._box import BAD_TOLERANCE, TOO_WIDE, Box, sources
from nbdist.kernels.box import accuracy
from nbdist.kernels.box.accuracy import AccuracyWarning
from nbdist.kernels.box.estimate import MOST_COORDINATES
from nbdist.kernels.special.elementary import INF, NAN, exp

_MISSED = "the probability of a box missed its tolerance"


def _type_run(context: Any, dist: DistributionType, shape: Any, *arrays: types.Type) -> Call:
    found, form = sources(dist.family), dist.kind.forms[dist.family._matrix]
    found |= zip(form.fields("scale"), form.fields(dist.family._matrix), strict=True)
    details = [{"scale": form, "singular": "any"}.get(name) for name in Box._members]
    bound, names = bind(kind_of(Box, tuple(details)), "estimate"), ("x", "lower", "accuracy", "out")
    order = "x", *bound.fields, "out"
    given = {k: dist.members.get(each) for k, each in found.items()} | dict(
        zip(names, arrays, strict=True)
    )
    tys = [ty if isinstance(ty, types.Array) else types.float64 for ty in map(given.get, order)]
    grid = Grid(bound.formula, types.float64, len(shape), context, tys)

    def emit(context: Any, builder: Any, value: Any, lengths: Any, *rest: Any) -> None:
        def operand(name: str, ty: types.Type) -> Any:
            if name in names:
                return rest[names.index(name)]
            if isinstance(each := found[name], str):
                return context.cast(builder, dist.get(builder, value, each), given[name], ty)
            return context.get_constant(ty, each)

        lengths = cgutils.unpack_tuple(builder, lengths, len(shape))
        grid.emit(context, builder, lengths, list(map(operand, order, tys)))

    return Call(types.none, emit)


@primitive(_type_run)
def _run(dist: Any, shape: Any, x: Array, lower: Array, accuracy: Array, out: Array) -> None:
    """Run `Box`'s kernel at each place of the batch."""


@cached
def _probability(as_log: bool, lower_is: str, lone: bool, real: types.Type) -> Any:
    absent, is_number, number = lower_is == "absent", lower_is == "number", np.dtype(str(real)).type

    def probability(dist: Any, x: Array, lower: Any, rtol: float) -> Any:
        (d,) = member(dist, "event_shape")
        if d > MOST_COORDINATES:
            raise ValueError(TOO_WIDE)
        if not 0.0 < rtol < 1.0:
            raise ValueError(BAD_TOLERANCE)
        if absent:
            low = np.full(d, strong(-INF))
        elif is_number:
            low = np.full(d, np.float64(strong(lower)))
        else:
            low = lower
        if x.shape[-1] != d or low.shape[-1] != d:
            raise ValueError("the shape of x or lower does not fit the distribution")
        shape = joint_shape(member(dist, "batch_shape"), x.shape[:-1], low.shape[:-1])
        found, out = np.full(shape + (2,), strong(NAN)), np.empty(shape, number)
        if not member(dist, "fault"):
            _run(dist, shape, x, low, np.full(2, np.float64(strong(rtol))), found)
        pairs, flat = view(found, 0, (out.size, 2)), view(out, 0, (out.size,))
        rethrow()
        worst = strong(0.0)
        for i in range(len(flat)):
            if accuracy.is_refused(pairs[i, 1]):
                flat[i] = NAN
            else:
                flat[i], worst = (
                    pairs[i, 0] if as_log else exp(pairs[i, 0]),
                    max(worst, pairs[i, 1]),
                )
        if worst > rtol and not accuracy.warn_of_box(worst, rtol):
            raise AccuracyWarning(_MISSED)
        if lone:
            return out[()]
        return out

    return kernel(allocates=True)(named(probability, as_log, lower_is, lone, real))


def _type(name: str, context: Any, dist: DistributionType, x: Any, lower: Any, rtol: Any) -> Call:
    if on_cuda(context):
        raise errors.TypingError(f"a CUDA kernel cannot call a vector's {name}")
    ndim, reals = max(batch_axes(context, dist, name, x), dist.batch_ndim), [dist.real, x.dtype]
    lower_is = "absent" if is_none(lower) else "number" if number_type(lower) else "array"
    if lower_is == "array":
        ndim, reals = max(ndim, batch_axes(context, dist, name, lower)), [*reals, lower.dtype]
    real = number_type(*map(number_type, reals))
    function = _probability(name == "logcdf", lower_is, not ndim, real)
    return forward(function, context, dist, x, lower, rtol)


type_cdf, type_logcdf = (functools.partial(_type, name) for name in ("cdf", "logcdf"))
