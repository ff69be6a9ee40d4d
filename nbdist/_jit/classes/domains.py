"""`Domain.between`, and a domain's `constrain`, `unconstrain` and `pull_back`, in compiled code."""

import functools
import inspect
import math
from typing import Any

import numpy as np
from numba.core import errors, types
from numba.core.typing.templates import AttributeTemplate, infer_getattr

from nbdist._core.domains import ArrayMap, Domain
from nbdist._jit import Array, Real, kernel, like, select, strong, zero
from nbdist._jit.calls import Call, bound_method, on_cuda
from nbdist._jit.classes.grids import joint_shape
from nbdist._jit.classes.types import DomainType, get_field
from nbdist._jit.compiler import call, forward
from nbdist._jit.decorator import named, wrapping
from nbdist._jit.public import number_type
from nbdist._jit.scratch import fill_nan
from nbdist.kernels.shared import domains
from nbdist.kernels.special.elementary import NAN

_METHODS = "constrain", "unconstrain", "pull_back"


@kernel(allocates=True)
def _float64_copy(end: Array) -> Array:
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
    copies = [
        ndim and call(_float64_copy, context, end) for end, ndim in zip(given, ndims, strict=True)
    ]

    def emit(context: Any, builder: Any, *values: Any) -> Any:
        ends = [
            copy.emit(context, builder, value)
            if copy
            else context.cast(builder, value, end, types.float64)
            for copy, end, value in zip(copies, given, values, strict=False)
        ]
        return context.make_tuple(builder, ty.state, ends)

    return Call(ty, emit)


@kernel
def _on_interval(function: Any, ends: Any, *numbers: Real) -> Real:
    """Return ``function(*numbers, lower, upper)``, or NaN if the ends are out of order."""
    (lower, upper), model = ends, zero(*numbers)
    return select(lower < upper, function(*numbers, like(model, lower), like(model, upper)), NAN)


@kernel
def _constrain(ends: Any, given: Real) -> tuple[Real, float]:
    u = strong(given)
    log_jacobian = _on_interval(domains.interval_log_jacobian, ends, u)
    return _on_interval(domains.to_interval, ends, u), np.float64(log_jacobian)


def _unconstrain(accepts: Any) -> Any:
    @wrapping(accepts, simd=False)
    def inverse(ends: Any, given: Real) -> Real:
        x = strong(given)
        return select(accepts(x), _on_interval(domains.from_interval, ends, x), NAN)

    return inverse


@kernel
def _pull_back(ends: Any, u: Real, g: Real) -> Real:
    model = strong(zero(u, g))
    numbers = like(model, u), like(model, g), like(model, 1.0)
    return _on_interval(domains.pull_back_interval, ends, *numbers)


@kernel(allocates=True)
def _broadcast(ends: Any, given: Array | Real) -> tuple[Array, Array, Array]:
    """Return an interval's ends and some values, in the shape that they broadcast to."""
    lower, upper = np.asarray(ends[0]), np.asarray(ends[1])
    values = np.asarray(given).astype(np.float64)
    shape = joint_shape(lower.shape, upper.shape, values.shape)
    return (
        np.broadcast_to(lower, shape),
        np.broadcast_to(upper, shape),
        np.broadcast_to(values, shape),
    )


@functools.cache
def _interval_method(name: str, accepts: Any, on_arrays: bool, ends_vary: bool) -> Any:
    """Return a method of an interval, for numbers or for arrays. Its ends may be arrays too."""
    inverse = _unconstrain(accepts or domains.is_finite)
    function: Any = {"constrain": _constrain, "unconstrain": inverse, "pull_back": _pull_back}[name]
    has_jacobian, has_gradient = name == "constrain", name == "pull_back"

    @wrapping(function)
    def of_numbers(domain: Any, *numbers: Real) -> Any:
        return function((get_field(domain, "lower"), get_field(domain, "upper")), *numbers)

    # Numba prunes the statements that test a flag, though it would not prune an expression.
    @wrapping(function, tag=ends_vary, allocates=True)
    def of_arrays(domain: Any, given: Array, *g: Array) -> Any:
        ends = get_field(domain, "lower"), get_field(domain, "upper")
        if ends_vary:
            lower, upper, values = _broadcast(ends, given)
        else:
            values = given
        if has_gradient:  # noqa: SIM102
            if values.shape != g[0].shape:
                raise ValueError("u and g differ in shape")
        out, total = np.empty(values.shape, type(strong(zero(values, *g)))), np.float64(0)
        for index in np.ndindex(values.shape):
            if ends_vary:  # noqa: SIM108
                own = lower[index], upper[index]
            else:
                own = ends
            if has_jacobian:
                out[index], log_jacobian = function(own, values[index])
                total += log_jacobian
            elif has_gradient:
                out[index] = function(own, values[index], g[0][index])
            else:
                out[index] = function(own, values[index])
        if has_jacobian:
            return out, total
        return out

    return of_arrays if on_arrays else of_numbers


@functools.cache
def _array_methods(maps: ArrayMap, accepts: Any) -> tuple[Any, ...]:
    """Return the methods of a domain of vectors or matrices."""
    rank, offset, to, inverse, chain_rule = maps
    square, has_test = rank == 2, accepts is not None

    def method(function: Any) -> Any:
        return kernel(allocates=True)(named(function, to))

    @method
    def constrain(domain: Any, u: Array) -> tuple[Array, float]:
        n = int(math.sqrt(2 * len(u))) if square else len(u)
        if n - offset < 1 or (square and n * (n + 1) != 2 * len(u)):
            raise ValueError("the numbers in u do not fill a triangle")
        x = np.empty((n - offset, n - offset)[:rank], type(strong(zero(u))))
        return x, np.float64(to(u.astype(x.dtype), x))

    @method
    def unconstrain(domain: Any, given: Array) -> Array:
        if not len(given) or len(given) != given.shape[-1]:
            raise ValueError("x is empty, or not square")
        x, n = given.astype(type(strong(zero(given)))), len(given) + offset
        u = np.empty(n * (n + 1) // 2 if square else n, x.dtype)
        inverse(x, u)
        if has_test:  # noqa: SIM108 (Numba prunes a statement, but not an expression)
            valid = accepts(x, 0.0)
        else:
            valid = np.isfinite(u).all()
        if not valid:
            fill_nan(u)
        return u

    @method
    def pull_back(domain: Any, u: Array, g: Array) -> Array:
        x = constrain(domain, u)[0]
        if x.shape != g.shape:
            raise ValueError("the shape of g does not fit u")
        out = np.empty(len(u), type(zero(x, g)))
        chain_rule(u.astype(x.dtype), x, g, like(x, 1.0), out)
        return out

    return constrain, unconstrain, pull_back


def _type_method(name: str, context: Any, ty: DomainType, *args: types.Type) -> Call:
    domain, ranks = ty.domain, [getattr(arg, "ndim", 0) for arg in args]
    if not domain.has_map:
        raise errors.TypingError(f"no map leads onto {domain!r}")
    on_arrays = any((*ranks, *ty.ndims))
    if on_arrays and on_cuda(context):
        raise errors.TypingError(f"in a CUDA kernel, {name} takes a number")
    if maps := domain.array_map:
        wanted = {"constrain": [1], "unconstrain": [maps.rank], "pull_back": [1, maps.rank]}[name]
        method = _array_methods(maps, domain.accepts)[_METHODS.index(name)]
    else:
        wanted = [ranks[0], max(ranks[0], *ty.ndims)][: len(args)]
        method = _interval_method(name, domain.accepts, on_arrays, any(ty.ndims))
    if ranks != wanted or not all(number_type(getattr(arg, "dtype", arg)) for arg in args):
        raise errors.TypingError(f"{name} takes real arguments with {wanted} axes, not {args}")
    return forward(method, context, ty, *args)


@functools.cache
def _method(ty: DomainType, name: str) -> types.Type:
    signature = inspect.signature(getattr(Domain, name))
    return bound_method(ty, functools.partial(_type_method, name), signature)


@infer_getattr
class _DomainAttributes(AttributeTemplate):
    key = DomainType

    def generic_resolve(self, ty: DomainType, name: str) -> Any:
        return _method(ty, name) if name in _METHODS else None
