"""A domain's maps in compiled code."""

import functools
import inspect
import math
from typing import Any

import numpy as np
from numba.core import errors, types
from numba.core.typing.templates import AttributeTemplate, infer_getattr

from nbdist._core.domains import ArrayMap, Domain
from nbdist._jit import Array, Real, kernel, like, select, strong, zero
from nbdist._jit.calls import Call, bound_method, on_cuda, primitive
from nbdist._jit.classes.grids import joint_shape
from nbdist._jit.classes.types import DomainType, member
from nbdist._jit.compiler import call, forward
from nbdist._jit.decorator import named, wrapping
from nbdist._jit.public import number_type
from nbdist._jit.scratch import fill_nan
from nbdist.kernels.shared import domains
from nbdist.kernels.special.elementary import NAN

_VERBS = "constrain", "unconstrain", "pull_back"


@kernel
def _on_interval(function: Any, domain: Any, *numbers: Real) -> Real:
    unit = strong(zero(*numbers))
    lower, upper = member(domain, "lower"), member(domain, "upper")
    return select(lower < upper, function(*numbers, like(unit, lower), like(unit, upper)), NAN)


@kernel
def _constrain_number(domain: Any, given: Real) -> tuple[Real, float]:
    u = strong(given)
    log_jacobian = _on_interval(domains.interval_log_jacobian, domain, u)
    return _on_interval(domains.to_interval, domain, u), np.float64(log_jacobian)


@kernel(allocates=True)
def _constrain_numbers(domain: Any, u: Array) -> tuple[Array, float]:
    x, total = np.empty(u.shape, type(strong(zero(u)))), np.float64(0)
    for index in np.ndindex(u.shape):
        x[index], log_jacobian = _constrain_number(domain, u[index])
        total += log_jacobian
    return x, total


@kernel
def _pull_number(domain: Any, u: Real, g: Real) -> Real:
    unit = strong(zero(u, g))
    return _on_interval(domains.pull_from_interval, domain, like(unit, u), like(unit, g))


@kernel(allocates=True)
def _pull_numbers(domain: Any, u: Array, g: Array) -> Array:
    if u.shape != g.shape:
        raise ValueError("u and g differ in shape")
    out = np.empty(u.shape, type(strong(zero(u, g))))
    for index in np.ndindex(u.shape):
        out[index] = _pull_number(domain, u[index], g[index])
    return out


@functools.cache
def _for_interval(accepts: Any, on_array: bool) -> tuple[Any, ...]:
    """Return the three verbs for an interval, on a number or on an array."""
    test = accepts or domains.is_finite

    @wrapping(test)
    def unconstrain_number(domain: Any, given: Real) -> Real:
        x = strong(given)
        return select(test(x), _on_interval(domains.from_interval, domain, x), NAN)

    @wrapping(test, allocates=True)
    def unconstrain_numbers(domain: Any, x: Array) -> Array:
        u = np.empty(x.shape, type(strong(zero(x))))
        for index in np.ndindex(x.shape):
            u[index] = unconstrain_number(domain, x[index])
        return u

    if on_array:
        return _constrain_numbers, unconstrain_numbers, _pull_numbers
    return _constrain_number, unconstrain_number, _pull_number


_INTERVAL = DomainType(Domain.between("lower", "upper"))


@primitive(lambda *_: Call(_INTERVAL, lambda c, b, *ends: c.make_tuple(b, _INTERVAL.state, ends)))
def _interval(lower: float, upper: float) -> Domain:
    """Return the interval between two float64 numbers."""
    return Domain.between(lower, upper)


@kernel(allocates=True)
def _own(end: Array) -> Array:
    return end.copy().astype(np.float64)


def type_between(context: Any, lower: Any, upper: Any, whole: types.Type) -> Call:
    """Type ``Domain.between(lower, upper, whole=False)``."""
    given, ndims = (lower, upper), tuple(getattr(ty, "ndim", 0) for ty in (lower, upper))
    if not all(
        number_type(ty.dtype if ndim else ty) for ty, ndim in zip(given, ndims, strict=True)
    ):
        raise errors.TypingError(
            f"the ends must be numbers or real arrays, not {lower} and {upper}"
        )
    if any(ndims) and on_cuda(context):
        raise errors.TypingError("in a CUDA kernel, the ends must be numbers")
    if not isinstance(whole, types.Omitted | types.BooleanLiteral):
        raise errors.TypingError("write whole= as True or False")
    is_whole = isinstance(whole, types.BooleanLiteral) and whole.literal_value
    ty = DomainType(Domain.between("lower", "upper", is_whole), ndims)
    copies = [ndim and call(_own, context, end) for end, ndim in zip(given, ndims, strict=True)]

    def emit(context: Any, builder: Any, *values: Any) -> Any:
        ends = [
            copy.emit(context, builder, value)
            if copy
            else context.cast(builder, value, end, types.float64)
            for copy, end, value in zip(copies, given, values, strict=False)
        ]
        return context.make_tuple(builder, ty.state, ends)

    return Call(ty, emit)


@kernel(allocates=True)
def _broadcast(domain: Any, given: Array | Real) -> tuple[Array, Array, Array]:
    """Return an interval's ends and some values, in the shape that they broadcast to."""
    lower, upper = np.asarray(member(domain, "lower")), np.asarray(member(domain, "upper"))
    values = np.asarray(given).astype(np.float64)
    shape = joint_shape(lower.shape, upper.shape, values.shape)
    return (
        np.broadcast_to(lower, shape),
        np.broadcast_to(upper, shape),
        np.broadcast_to(values, shape),
    )


@kernel(allocates=True)
def _constrain_each(domain: Any, given: Array | Real) -> tuple[Array, float]:
    lower, upper, u = _broadcast(domain, given)
    x, total = np.empty(u.shape), np.float64(0)
    for index in np.ndindex(u.shape):
        x[index], log_jacobian = _constrain_number(_interval(lower[index], upper[index]), u[index])
        total += log_jacobian
    return x, total


@kernel(allocates=True)
def _unconstrain_each(domain: Any, given: Array | Real) -> Array:
    lower, upper, x = _broadcast(domain, given)
    u = np.empty(x.shape)
    for index in np.ndindex(x.shape):
        u[index] = _on_interval(
            domains.from_interval, _interval(lower[index], upper[index]), x[index]
        )
    return u


@kernel(allocates=True)
def _pull_each(domain: Any, given: Array | Real, g: Array) -> Array:
    lower, upper, u = _broadcast(domain, given)
    if u.shape != g.shape:
        raise ValueError("the shape of g does not fit u and the ends")
    out = np.empty(u.shape)
    for index in np.ndindex(u.shape):
        out[index] = _pull_number(_interval(lower[index], upper[index]), u[index], g[index])
    return out


@functools.cache
def _for_arrays(maps: ArrayMap, accepts: Any) -> tuple[Any, ...]:
    """Return the three verbs for a domain of vectors or matrices."""
    rank, spare, to, back, pull = maps
    square, tested = rank == 2, accepts is not None

    def verb(function: Any) -> Any:
        return kernel(allocates=True)(named(function, to))

    @verb
    def constrain(domain: Any, u: Array) -> tuple[Array, float]:
        n = int(math.sqrt(2 * len(u))) if square else len(u)
        if n - spare < 1 or (square and n * (n + 1) != 2 * len(u)):
            raise ValueError("the numbers in u do not fill a triangle")
        x = np.empty((n - spare, n - spare)[:rank], type(strong(zero(u))))
        return x, np.float64(to(u.astype(x.dtype), x))

    @verb
    def unconstrain(domain: Any, given: Array) -> Array:
        if not len(given) or len(given) != given.shape[-1]:
            raise ValueError("x is empty, or not square")
        x, n = given.astype(type(strong(zero(given)))), len(given) + spare
        u = np.empty(n * (n + 1) // 2 if square else n, x.dtype)
        back(x, u)
        if tested:  # noqa: SIM108 (Numba prunes a statement, but not an expression)
            proper = accepts(x, 0.0)
        else:
            proper = np.isfinite(u).all()
        if not proper:
            fill_nan(u)
        return u

    @verb
    def pull_back(domain: Any, u: Array, g: Array) -> Array:
        x = constrain(domain, u)[0]
        if x.shape != g.shape:
            raise ValueError("the shape of g does not fit u")
        out = np.empty(len(u), type(zero(x, g)))
        pull(u.astype(x.dtype), x, g, out)
        return out

    return constrain, unconstrain, pull_back


def _type_verb(name: str, context: Any, ty: DomainType, *args: types.Type) -> Call:
    domain, ranks = ty.domain, [getattr(arg, "ndim", 0) for arg in args]
    if not domain.has_map:
        raise errors.TypingError(f"no map leads onto {domain!r}")
    if any((*ranks, *ty.ndims)) and on_cuda(context):
        raise errors.TypingError(f"in a CUDA kernel, {name} takes a number")
    if maps := domain.array_map:
        wanted = {"constrain": [1], "unconstrain": [maps.rank], "pull_back": [1, maps.rank]}[name]
        verbs = _for_arrays(maps, domain.accepts)
    elif any(ty.ndims):
        wanted = [ranks[0], max(ranks[0], *ty.ndims)][: len(args)]
        verbs = _constrain_each, _unconstrain_each, _pull_each
    else:
        wanted, verbs = ranks[:1] * len(args), _for_interval(domain.accepts, ranks[0] > 0)
    if ranks != wanted or not all(number_type(getattr(arg, "dtype", arg)) for arg in args):
        raise errors.TypingError(f"{name} takes real arguments with {wanted} axes, not {args}")
    return forward(verbs[_VERBS.index(name)], context, ty, *args)


@functools.cache
def _verb(ty: DomainType, name: str) -> types.Type:
    form = inspect.signature(getattr(Domain, name))
    return bound_method(ty, functools.partial(_type_verb, name), form)


@infer_getattr
class _DomainAttributes(AttributeTemplate):
    key = DomainType

    def generic_resolve(self, ty: DomainType, name: str) -> Any:
        return _verb(ty, name) if name in _VERBS else None
