"""A distribution's methods in compiled code, on one point or on an array of points."""

import functools
from typing import Any

import numpy as np
from numba.core import cgutils, errors, types

from nbdist._core.binding import LOG_DENSITIES, Binding, bind
from nbdist._core.compiled.types import DistributionType, member
from nbdist._engine.elementwise import number_type
from nbdist._engine.formula import Role
from nbdist._engine.sweep import sweep
from nbdist._jit import Array, Real, kernel, like, strong
from nbdist._jit.calls import Call, cached, lent, on_cuda, primitive
from nbdist._jit.compiler import Result, forward, is_none, wrapping
from nbdist._jit.scratch import cell, empty_for, fill_nan, same_start, spans_meet
from nbdist.kernels.elementary import INF, NAN

_BLOCK = 4096


def _type_unit(context: Any, dist: DistributionType, x: types.Type) -> Call:
    # An integer point is a float64, as in NumPy; a lone integer does not promote.
    asked = [number_type(x.dtype)] if isinstance(x, types.Array) else [x] * (x != types.none)
    real = number_type(dist.real, *asked)
    return Call(real, lambda context, builder, *_: context.get_constant(real, 1.0))


@primitive(_type_unit)
def unit_for(dist: Any, x: Any) -> Real:
    """Return 1 in the precision in which `dist` scores `x`."""
    return np.result_type(dist.dtype, *[] if x is None else [x]).type(1)


def _cast_fields(dist: DistributionType, bound: Binding, real: types.Type) -> Call:
    tys = [real if dist.members[name] == dist.real else dist.members[name] for name in bound.fields]

    def emit(context: Any, builder: Any, value: Any, *_: Any) -> Any:
        fields = [
            context.cast(builder, dist.get(builder, value, name), dist.members[name], ty)
            for name, ty in zip(bound.fields, tys, strict=True)
        ]
        return context.make_tuple(builder, types.Tuple(tys), fields)

    return Call(types.Tuple(tys), emit)


@functools.cache
def fields_for(bound: Binding) -> Any:
    @primitive(lambda context, dist, unit: lent(_cast_fields(dist, bound, unit)))
    def fields(dist: Any, unit: Real) -> Any:
        """Return the fields that a kernel takes, with numbers in the precision of `unit`."""

    return fields


@kernel
def event_size(dist: Any) -> int:
    """Return the number of entries in a point."""
    size = 1
    for length in (1, *member(dist, "event_shape")):
        size *= length
    return size


@cached
def _at_point(family: Any, method: str) -> Any:
    """Return ``kernel(dist, x, out, work)``, for a method with a number as its result."""
    bound = bind(family, method)
    function, fields, units = bound.formula.function, fields_for(bound), bound.work
    scalar, impossible = not family.event_axes, method in LOG_DENSITIES

    @wrapping(function, tag=(family, method), allocates=bool(units))
    def at_point(dist: Any, x: Any, out: None, work: Array) -> Real:
        unit = unit_for(dist, x)
        if not scalar:  # noqa: SIM102 (Numba prunes this test, but not half of one)
            if x.shape != member(dist, "event_shape"):
                return like(unit, NAN)
        if not member(dist, "valid"):
            return like(unit, -INF if impossible else NAN)
        if scalar:
            return like(unit, function(like(unit, x), *fields(dist, unit)))
        if not units:
            return like(unit, function(x, *fields(dist, unit)))
        scratch = empty_for(work, (units * x.size,), unit)
        if len(scratch) < units * x.size:
            return like(unit, NAN)
        return like(unit, function(x, *fields(dist, unit), scratch))

    return at_point


@cached
def into(family: Any, method: str) -> Any:
    """Return ``kernel(dist, lead, unit, out, work)``, for a method that writes a point."""
    bound = bind(family, method)
    function, fields, units = bound.formula.function, fields_for(bound), bound.work
    checks_point = method != "draw"

    @wrapping(function, tag=(family, method), allocates=True)
    def write(dist: Any, lead: Any, unit: Real, out: Array, work: Array) -> None:
        fits = out.shape == member(dist, "event_shape") and member(dist, "valid") != 0
        if checks_point:
            fits &= lead.shape == out.shape
        if units:
            scratch = empty_for(work, (units * out.size,), unit)
            if fits and len(scratch) >= units * out.size:
                function(lead, *fields(dist, unit), out, scratch)
                return
        elif fits:
            function(lead, *fields(dist, unit), out)
            return
        fill_nan(out)

    return write


@cached
def _vector_at_point(family: Any, method: str) -> Any:
    write = into(family, method)

    @wrapping(write, allocates=True)
    def vector_at_point(dist: Any, x: Array, out: Array, work: Array) -> Array:
        unit = unit_for(dist, x)
        result = empty_for(out, member(dist, "event_shape"), unit)
        if same_start(result, x):
            fill_nan(result)
        else:
            write(dist, x, unit, result, work)
        return Result(result)

    return vector_at_point


@cached
def sweeper(family: Any, method: str) -> Any:
    """Return ``run(dist, lead, count, *outs)``, the engine's loop over one batch axis."""
    bound = bind(family, method)
    slots = bound.formula.slots

    def typer(context: Any, dist: DistributionType, lead: Any, count: Any, *outs: Any) -> Call:
        drawing = slots[0].role is Role.STREAM
        real = dist.real if drawing else _type_unit(context, dist, lead).returns
        simd = bound.formula.function.simd and (
            drawing or getattr(lead, "dtype", None) == real == dist.real
        )
        fields, size = _cast_fields(dist, bound, real), forward(event_size, context, dist)
        remaining, tail = iter(range(len(outs))), slots[1 + len(bound.fields) :]
        picks = [next(remaining) if slot.is_output else None for slot in tail]
        tys = [lead, *fields.returns, *[types.intp if k is None else outs[k] for k in picks]]
        varies = [i == 0 or slot.role is Role.WRITE for i, slot in enumerate(slots)]
        loop = sweep(bound.formula, real, simd, varies, context, tys)

        def emit(context: Any, builder: Any, dist: Any, lead: Any, count: Any, *outs: Any) -> None:
            work = builder.mul(size.emit(context, builder, dist), count.type(bound.work))
            taken = cgutils.unpack_tuple(
                builder, fields.emit(context, builder, dist), len(bound.fields)
            )
            values = [lead, *taken, *[work if k is None else outs[k] for k in picks]]
            pool, workers, outer, block = map(count.type, (0, 1, 1, _BLOCK))
            operands = cgutils.make_anonymous_struct(builder, values)
            loop.emit(context, builder, pool, workers, outer, count, block, operands)

        return Call(types.none, emit)

    @primitive(typer)
    def run(*args: Any) -> None:
        """Emit the sweep."""

    return run


@cached
def over_batch(family: Any, method: str, ndim: int) -> Any:
    """Return ``kernel(dist, x, *outs)`` for points with `ndim` batch axes."""
    run, summed = sweeper(family, method), method in ("loglik", "score")
    inner = over_batch(family, method, ndim - 1) if ndim > 1 else run
    nested, lone = ndim > 1, ndim == 0

    @wrapping(bind(family, method).formula.function, tag=(family, method, ndim), allocates=True)
    def over(dist: Any, x: Array, *outs: Array) -> None:
        if lone:
            run(dist, x, np.intp(1), *outs)
        elif not nested:
            run(dist, x, len(x), *outs)
        else:
            for i in range(len(x)):
                if summed:
                    inner(dist, x[i], *outs)
                else:
                    inner(dist, x[i], outs[0][i])

    return over


@cached
def _on_array(family: Any, method: str, ndim: int) -> Any:
    over, impossible = over_batch(family, method, ndim), method in LOG_DENSITIES
    kept = ndim + len(family.event_axes) * bind(family, method).takes_out
    in_place = not family.event_axes

    @wrapping(over, allocates=True)
    def on_array(dist: Any, x: Array, out: Array, work: Array) -> Array:
        result = empty_for(out, x.shape[:kept], unit_for(dist, x))
        if x.shape[ndim:] != member(dist, "event_shape") or result.shape != x.shape[:kept]:
            raise ValueError("the shape of x or out does not fit the distribution")
        if not member(dist, "valid"):
            result.fill(-INF if impossible else NAN)
        elif out is None:
            over(dist, x, result)
        else:
            safe = in_place and same_start(result, x) and result.strides[:ndim] == x.strides[:ndim]
            over(dist, x.copy() if spans_meet(result, x) and not safe else x, result)
        return result

    return on_array


@cached
def _loglik(family: Any, ndim: int) -> Any:
    over, at_point = over_batch(family, "loglik", ndim), _at_point(family, "logpdf")
    lone = ndim == 0

    @wrapping(over, allocates=True)
    def loglik(dist: Any, x: Array) -> float:
        if lone:
            return np.float64(at_point(dist, x, None, None))
        if x.shape[ndim:] != member(dist, "event_shape"):
            raise ValueError("the shape of x does not fit the distribution")
        if not member(dist, "valid"):
            return strong(-INF)
        total = cell()
        over(dist, x, total)
        return total[()]

    return loglik


def batch_axes(context: Any, dist: DistributionType, method: str, x: types.Type) -> int:
    """Return how many batch axes `x` has, and refuse what is no point or array of points."""
    is_array = isinstance(x, types.Array)
    ndim = (x.ndim if is_array else 0) - dist.rank
    if number_type(x.dtype if is_array else x) is None or ndim < 0 or (is_array and not x.ndim):
        point = ["a real number", "a vector, as a NumPy array", "a matrix, as a NumPy array"]
        raise errors.TypingError(
            f"{dist.family.__name__}.{method} takes {point[dist.rank]},"
            f" or an array of them, not {x}"
        )
    if ndim and on_cuda(context):
        raise errors.TypingError(
            f"in a CUDA kernel, {method} takes one point: write {method}(x[i])"
        )
    return ndim


def evaluate(method: str, context: Any, dist: Any, x: Any, out: Any, work: Any) -> Call:
    """Type ``dist.method(x, out=None, work=None)``."""
    if ndim := batch_axes(context, dist, method, x):
        function = _on_array(dist.family, method, ndim)
    elif bind(dist.family, method).takes_out:
        function = _vector_at_point(dist.family, method)
    elif is_none(out):
        function = _at_point(dist.family, method)
    else:
        raise errors.TypingError(f"{method} of one point is a number: drop out=, or write work=")
    return forward(function, context, dist, x, out, work)


def loglik(context: Any, dist: DistributionType, x: types.Type) -> Call:
    """Type ``dist.loglik(x)``."""
    return forward(_loglik(dist.family, batch_axes(context, dist, "loglik", x)), context, dist, x)
