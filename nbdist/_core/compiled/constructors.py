"""Build distributions in compiled code. A bad value clears `valid`; a bad shape raises."""

import contextlib
import functools
import inspect
import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
from numba.core import cgutils, errors, types
from numba.core.datamodel import models, register_default
from numba.core.typing.templates import infer_global

from nbdist._core import binding
from nbdist._core.compiled import covariance
from nbdist._core.compiled.types import CovarianceType, DistributionType, StateType
from nbdist._core.covariance import Covariance
from nbdist._core.packing import MATRIX
from nbdist._core.parameters import MatrixParameter, Parameter
from nbdist._engine.elementwise import number_type
from nbdist._jit import Array, Real, kernel, view
from nbdist._jit.calls import Call, F, expose, lent, on_cuda, template
from nbdist._jit.compiler import call, wrapping
from nbdist.kernels import factoring
from nbdist.kernels.covariance import FULL, SUPPORT


class ClassType(types.Function):
    """The type of one of our classes, which is called to construct and has class methods."""

    def __init__(self, constructor: Any) -> None:
        super().__init__(constructor)
        self.owner = self.typing_key


register_default(ClassType)(models.OpaqueModel)


def register(cls: type) -> None:
    """Let compiled code call a class; by its own ``_type_construction``, if it has one."""
    typer = getattr(cls, "_type_construction", None) or functools.partial(_construct, cls)
    infer_global(cls, ClassType(template(cls, typer, inspect.signature(cls))))


def compiled_as(twin: Any, gradient: Any = None) -> Callable[[F], F]:
    """Give a class method its form for compiled code, a kernel with the same arguments.

    If `twin` calls `mark_origin`, ``gradient(dist, *parts)`` turns the gradient in the class's
    parameters into one in the method's.
    """

    def decorate(function: Any) -> Any:
        function.twin, function.gradient = twin, gradient
        return function

    return decorate


def mark_origin(dist: Any, method: str) -> Any:
    """In compiled code, return `dist` marked as built by a class method."""


def _type_mark(context: Any, dist: DistributionType, method: types.Type) -> Call | None:
    if not isinstance(method, types.StringLiteral):
        return None
    ty = dist.replace(origin=method.literal_value)
    return lent(Call(ty, lambda context, builder, value, _: value))


expose(mark_origin, _type_mark, literals=True)


@kernel(allocates=True)
def _copy(array: Array, unit: Real) -> Array:
    out = np.empty(array.shape, type(unit))
    if array.ndim == 1:
        for i in range(np.uint64(len(array))):
            out[i] = array[i]
    else:
        for index in np.ndindex(array.shape):
            out[index] = array[index]
    return out


@kernel(allocates=True)
def _projected(cov: Array) -> Array:
    out = np.empty(len(cov), cov.dtype)
    factoring.as_projected(cov, out)
    return out


@kernel
def _has_full_rank(cov: Array) -> bool:
    return covariance.is_valid(cov) and cov[SUPPORT] == FULL


@functools.cache
def _all_accepted(accepts: Any) -> Any:
    @wrapping(accepts)
    def all_accepted(array: Array) -> bool:
        accepted = True
        for value in view(array, 0, (array.size,)):
            accepted &= accepts(value)
        return accepted

    return all_accepted


@functools.cache
def _derive_with_memory(function: Any, takes_out: bool) -> Any:
    work = function.work

    @wrapping(function, allocates=True)
    def derive(shape: tuple[int, ...], unit: Real, *fields: Any) -> Any:
        out = np.empty(shape, type(unit))
        if not takes_out:
            return function(*fields, np.empty(work * out.size, type(unit)))
        if work:
            function(*fields, out, np.empty(work * out.size, type(unit)))
        else:
            function(*fields, out)
        return out

    return derive


def _mode(family: Any, ty: types.Type) -> str:
    if not isinstance(ty, types.Omitted | types.StringLiteral):
        raise errors.TypingError(f"write singular= as a literal, one of {family.singular_modes}")
    mode = ty.value if isinstance(ty, types.Omitted) else ty.literal_value
    if mode not in family.singular_modes:
        raise errors.TypingError(f"singular must be one of {family.singular_modes}, not {mode!r}")
    return mode


def _only_passes_on(cls: Any) -> bool:
    """Call a constructor on markers, and tell whether they arrive as its parameters."""
    markers = {name: 0.3 + 0.01 * math.pi * k for k, name in enumerate(cls._parameters)}
    arrived: dict[str, Any] = {}
    probe, untouched = object.__new__(cls), SimpleNamespace(take=lambda value, _: value)
    vars(probe).update(_parameters=dict.fromkeys(markers, untouched), _plan=None, constraints=())
    vars(probe)["_hold"] = lambda values, _: arrived.update(values)
    with contextlib.suppress(TypeError, ValueError, AttributeError, IndexError):
        probe.__init__(**markers)
    return arrived == markers and inspect.signature(cls).parameters.keys() <= {*markers, "singular"}


def _construct(cls: Any, context: Any, *args: types.Type) -> Call:
    if cls is Covariance:
        return covariance.construct(MATRIX, context, *args)
    if not _only_passes_on(cls):
        raise errors.TypingError(
            f"compiled code cannot run {cls.__name__}.__init__, which does more than pass each"
            " parameter on under its own name: build it in Python, and pass it in"
        )
    given = dict(zip(inspect.signature(cls).parameters, args, strict=True))
    return construct(
        cls, _mode(cls, given["singular"]) if "singular" in given else "raise", context, given
    )


def construct(family: Any, singular: str, context: Any, given: dict[str, types.Type]) -> Call:
    """Return the call that builds a distribution from arguments of these names and types."""
    if on_cuda(context) and any(parameter.axes for parameter in family._parameters.values()):
        advice = "build it in Python, and pass nbdist.cuda.to_device(dist)"
        raise errors.TypingError(f"a CUDA kernel cannot build a {family.__name__}: {advice}")

    precisions, forms = [], []
    for name, parameter in family._parameters.items():
        ty = given[name]
        if isinstance(parameter, MatrixParameter):
            forms.append((name, ty.form if isinstance(ty, CovarianceType) else MATRIX))
        if isinstance(parameter, MatrixParameter) and isinstance(ty, CovarianceType):
            covariance.require_array(name, ty.members["packed"], 1)
            precisions.append(ty.real)
        elif parameter.axes:
            covariance.require_array(name, ty, len(parameter.axes))
            precisions.append(number_type(ty.dtype))
        elif not isinstance(ty, types.Omitted):
            if number_type(ty) is None:
                advice = "Build a batch in Python, pass it in and index it"
                raise errors.TypingError(f"in compiled code, {name} must be a number. {advice}.")
            precisions.append(ty)
    result = DistributionType(family, number_type(*precisions), 0, tuple(forms), singular, "")

    def emit(context: Any, builder: Any, *values: Any) -> Any:
        arguments = dict(zip(given, zip(given.values(), values, strict=True), strict=True))
        return _Construction(result, context, builder).emit(arguments)

    return Call(result, emit)


Typed = tuple[types.Type, Any]


class _Construction:
    """Emits the steps of one constructor call."""

    def __init__(self, ty: DistributionType, context: Any, builder: Any) -> None:
        self.ty, self.context, self.builder = ty, context, builder
        self.unit = ty.real, context.get_constant(ty.real, 1.0)
        self.valid = cgutils.true_bit

    def run(self, function: Any, *args: Typed) -> Typed:
        inner = call(function, self.context, *[ty for ty, _ in args])
        return inner.returns, inner.emit(self.context, self.builder, *[value for _, value in args])

    def require(self, function: Any, *args: Typed) -> None:
        self.valid = self.builder.and_(self.valid, self.run(function, *args)[1])

    def emit(self, arguments: dict[str, Typed]) -> Any:
        ty, family, context, builder = self.ty, self.ty.family, self.context, self.builder
        event = ty.members["event_shape"], self.event_shape(arguments)
        fields = {name: self.take(p, *arguments[name]) for name, p in family._parameters.items()}
        for name in binding.derived(family):
            bound = binding.bind(family, name)
            function, args = bound.formula.function, [fields[field] for field in bound.fields]
            if bound.takes_out or bound.work:
                function = _derive_with_memory(function, bound.takes_out)
                args = [event, self.unit, *args]
            found, value = self.run(function, *args)
            fields[name] = ty.members[name], context.cast(builder, value, found, ty.members[name])
        for condition in family.constraints:
            self.require(
                condition.accepts, *[fields[k] for k in binding.arguments(condition.accepts)]
            )
        valid = builder.zext(self.valid, cgutils.int8_t)
        no_batch = context.make_tuple(builder, ty.members["batch_shape"], [])
        values = [valid, no_batch, event[1], *[value for _, value in fields.values()]]
        return context.make_tuple(builder, ty.state, values)

    def event_shape(self, arguments: dict[str, Typed]) -> Any:
        """Check that the axes agree, before anything is allocated."""
        family, context, builder = self.ty.family, self.context, self.builder
        lengths: dict[str, Any] = {}
        for name, parameter in family._parameters.items():
            ty, value = arguments[name]
            shape = []
            if isinstance(ty, StateType):
                packed = ty.members["packed"], ty.get(builder, value, "packed")
                shape = [self.run(covariance.dimension, packed)[1]] * 2
            elif parameter.axes:
                shape = cgutils.unpack_tuple(
                    builder, context.make_array(ty)(context, builder, value).shape
                )
            for axis, length in zip(parameter.axes, shape, strict=True):
                differs = builder.icmp_signed("!=", length, lengths.setdefault(axis, length))
                with cgutils.if_unlikely(
                    builder, builder.or_(differs, cgutils.is_null(builder, length))
                ):
                    message = f"{family.__name__}: {name} is empty, or its shape does not fit"
                    context.call_conv.return_user_exc(builder, ValueError, (message,))
        event = [lengths[axis] for axis in family.event_axes]
        return context.make_tuple(builder, self.ty.members["event_shape"], event)

    def take(self, parameter: Parameter, ty: types.Type, value: Any) -> Typed:
        """Copy and check one parameter."""
        wanted, accepts = self.ty.members[parameter.name], parameter.domain.accepts
        if isinstance(parameter, MatrixParameter):
            value = self.take_matrix(ty, value)
            accepts = _has_full_rank if self.ty.singular == "raise" else covariance.is_valid
        elif parameter.axes:
            value, accepts = self.run(_copy, (ty, value), self.unit)[1], _all_accepted(accepts)
        elif isinstance(ty, types.Omitted):
            value = self.context.get_constant(wanted, float(ty.value))
        else:
            value = self.context.cast(self.builder, value, ty, wanted)
        self.require(accepts, (wanted, value))
        return wanted, value

    def take_matrix(self, ty: types.Type, value: Any) -> Any:
        context, builder, real = self.context, self.builder, self.ty.real
        if not isinstance(ty, CovarianceType):
            packed = self.run(
                covariance.packer(MATRIX, ty.dtype == types.float32, real), (ty, value)
            )
        else:
            packed = ty.members["packed"], ty.get(builder, value, "packed")
            if ty.real == real:
                context.nrt.incref(builder, *packed)
            else:
                packed = self.run(_copy, packed, self.unit)
        if self.ty.singular != "spark":
            return packed[1]
        projected = self.run(_projected, packed)[1]
        context.nrt.decref(builder, *packed)
        return projected
