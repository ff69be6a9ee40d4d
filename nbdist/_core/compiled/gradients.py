"""`loglik_and_grad` in compiled code."""

import functools
from typing import Any

import numpy as np
from numba.core import errors, types

from nbdist._core import packing
from nbdist._core.binding import Binding
from nbdist._core.compiled import covariance
from nbdist._core.compiled.methods import batch_axes, bound_for, lacks_density, over_batch
from nbdist._core.compiled.types import DistributionType, member
from nbdist._core.structures import LOW_RANK, Form, LowRankGradient
from nbdist._engine.elementwise import number_type
from nbdist._engine.formula import Role
from nbdist._jit import Array, kernel, strong
from nbdist._jit.calls import Call, primitive
from nbdist._jit.compiler import call, forward, is_none
from nbdist._jit.decorator import named, wrapping
from nbdist._jit.scratch import fill_nan, fresh, type_cell
from nbdist.kernels.linalg import packed
from nbdist.kernels.special.elementary import INF, NAN


def _together(*functions: Any) -> Any:
    """Return a function that calls each kernel with its arguments, and returns their results."""

    def typer(context: Any, *args: types.Type) -> Call:
        calls = [call(function, context, *args) for function in functions]
        ty = types.Tuple([each.returns for each in calls])

        def emit(context: Any, builder: Any, *values: Any) -> Any:
            return context.make_tuple(
                builder, ty, [c.emit(context, builder, *values) for c in calls]
            )

        return Call(ty, emit)

    @primitive(typer)
    def together(*args: Any) -> Any:
        """Call each kernel."""

    return together


def _array_steps(name: str, place: int) -> tuple[Any, Any]:
    def start(dist: Any) -> Array:
        return np.zeros(member(dist, name).shape)

    def finish(dist: Any, sums: Any, finite: bool) -> Array:
        if not finite:
            fill_nan(sums[place])
        return sums[place]

    return start, finish


def _matrix_steps(name: str, place: int, form: Form) -> tuple[Any, Any]:
    gradient, read = packing.unpacking(form.unpack, form.gradient), covariance.whole(name)
    sizes, factors = form.structure.sizes, form.structure.factors
    given, in_parts = covariance.given_of(form), form is LOW_RANK

    def start(dist: Any) -> Array:
        cov = member(dist, name)
        sums = fresh(sizes(packed.dimension(cov), factors(cov)).tangent)
        sums.fill(strong(0.0))
        return sums

    def finish(dist: Any, sums: Any, finite: bool) -> Any:
        cov = read(dist)
        out = fresh(given(cov).shape)
        if finite:
            gradient(cov, sums[place], out, np.empty(len(out)))
        else:
            fill_nan(out)
        if in_parts:
            return LowRankGradient(out[:, :-1].copy(), out[:, -1].copy())
        return out

    return start, finish


def _number_step(place: int) -> Any:
    def finish(dist: Any, sums: Any, finite: bool) -> float:
        return sums[place][()] if finite else strong(NAN)

    return finish


def _type_cells(count: int, context: Any) -> Call:
    one = type_cell(context)
    ty = types.UniTuple(one.returns, count)
    return Call(ty, lambda c, b: c.make_tuple(b, ty, [one.emit(c, b) for _ in range(count)]))


@kernel(allocates=True)
def _as_weights(weights: Any, shape: tuple[int, ...]) -> Array:
    return np.broadcast_to(np.asarray(weights, np.float64), shape)


@functools.cache
def _score(ty: DistributionType, bound: Binding, ndim: int) -> Any:
    kind, family = ty.kind, ty.family
    arrays = [name for name in kind.gradients if kind.members[name].axes]
    places = [*arrays, "", *[name for name in kind.gradients if name not in arrays]]

    def step(function: Any, name: str) -> Any:
        return kernel(allocates=True)(named(function, kind, name))

    starts, finishes = [], []
    for name in kind.gradients:
        place = places.index(name)
        if name in arrays:
            start, finish = (
                _matrix_steps(name, place, kind.forms[name].plain)
                if name in kind.forms
                else _array_steps(name, place)
            )
            starts.append(step(start, name))
        else:
            finish = _number_step(place)
        finishes.append(step(finish, name))

    @primitive(functools.partial(_type_cells, len(places) - len(arrays)))
    def cells() -> Any:
        """Return a cell for the value, and one for each number among the parameters."""

    over, start_all, finish_all = over_batch(bound, ndim), _together(*starts), _together(*finishes)
    value_at, gradient_type, checks = len(arrays), family.Gradient, bool(ndim + ty.rank)
    convert = getattr(family, ty.origin).gradient if ty.origin else None
    weighted = bound.formula.slots[1].role is Role.WEIGHT
    converts, lone = convert is not None, ndim == 0

    @wrapping(over, *[convert] * converts, tag=kind, allocates=True)
    def score(dist: Any, x: Array, weights: Any) -> tuple[float, Any]:
        fits = True
        if checks:
            fits = x.shape[ndim:] == member(dist, "event_shape")
        if not fits and not lone:
            raise ValueError("the shape of x does not fit the distribution")
        if not weighted:
            leads: Any = (x,)
        elif lone:
            leads = (x, np.float64(weights))
        else:
            leads = (x, _as_weights(weights, x.shape[:ndim]))
        sums = start_all(dist) + cells()
        if fits and not lacks_density(dist):
            over(dist, leads, *sums)
        else:
            sums[value_at][()] = -INF if fits else NAN
        value = sums[value_at][()]
        parts = finish_all(dist, sums, abs(value) < INF)
        if converts:
            return value, convert(dist, *parts)  # type: ignore[misc]
        return value, gradient_type(*parts)

    return score


def loglik_and_grad(context: Any, dist: DistributionType, x: Any, weights: Any) -> Call:
    """Type ``dist.loglik_and_grad(x, weights=None)``."""
    ndim, weighted = batch_axes(context, dist, "loglik_and_grad", x), not is_none(weights)
    real = weighted and number_type(getattr(weights, "dtype", weights))
    if weighted and (not real or getattr(weights, "ndim", 0) > ndim):
        raise errors.TypingError(
            f"weights must be a number, or a real array with at most {ndim} axes, not {weights}"
        )
    function = _score(dist, bound_for(dist, "score", x, weighted), ndim)
    return forward(function, context, dist, x, weights)
