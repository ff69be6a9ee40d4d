"""Which attributes, methods and indexing compiled code sees, and what it is told of the rest."""

import functools
import inspect
import operator
from typing import Any

from numba.core import cgutils, errors, imputils, types
from numba.core.typing.templates import AttributeTemplate, infer_getattr, infer_global, signature

from nbdist._core import binding, packing
from nbdist._core.compiled import covariance, gradients, methods, sampling
from nbdist._core.compiled.constructors import ClassType
from nbdist._core.compiled.types import CovarianceType, DistributionType, StateType
from nbdist._core.covariance import Covariance
from nbdist._jit import Real, kernel, like
from nbdist._jit.calls import Call, Typer, on_cuda, template
from nbdist._jit.compiler import call, forward
from nbdist.kernels.elementary import NAN

_ALIASES = {"logpmf": "logpdf", "pmf": "pdf"}
_CPU_ONLY = {
    "loglik": "sum logpdf(x[i]) in a loop",
    "loglik_and_grad": "use logpdf and grad_logpdf",
    "rvs": "use draw(key, counter)",
}


def _bound(receiver: types.Type, typer: Typer, form: inspect.Signature) -> types.BoundFunction:
    key = functools.partial(typer)  # lowerings are found by key, so each method needs its own
    return types.BoundFunction(template(key, typer, form), receiver)


def _form(owner: type, name: str, *extra: str) -> inspect.Signature:
    """Return a method's Python signature, with more optional parameters."""
    form = inspect.signature(getattr(owner, name))
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    added = [inspect.Parameter(parameter, kind, default=None) for parameter in extra]
    return form.replace(parameters=[*form.parameters.values(), *added])


@functools.cache
def _method(ty: DistributionType, name: str) -> types.BoundFunction | None:
    family, kernel_name = ty.family, _ALIASES.get(name, name)
    special: dict[str, tuple[str, Typer]] = {
        "loglik": ("loglik", methods.loglik),
        "loglik_and_grad": ("score", gradients.loglik_and_grad),
        "rvs": ("draw", sampling.rvs),
        "draw": ("draw", sampling.draw),
    }
    needed, typer = special.get(
        name, (kernel_name, functools.partial(methods.evaluate, kernel_name))
    )
    if not hasattr(family, name):
        return None
    if needed not in binding.methods(family):
        if needed in binding.OPTIONAL:
            raise errors.TypingError(f"{family.__name__} has no {needed} kernel")
        return None
    if ty.batch_ndim:
        raise errors.TypingError(f"pick one member of the batch first: write dist[i].{name}(...)")
    return _bound(ty, typer, _form(family, name, *["work"] * (name not in _CPU_ONLY)))


@kernel
def _if_valid(valid: int, value: Real) -> Real:
    return value if valid else like(value, NAN)


def _reading(ty: StateType, inner: Call, *members: str) -> Call:
    def emit(context: Any, builder: Any, value: Any) -> Any:
        return inner.emit(context, builder, *[ty.get(builder, value, name) for name in members])

    return Call(inner.returns, emit)


def _attribute(context: Any, ty: Any, name: str) -> Call | None:
    if isinstance(ty, CovarianceType):
        inner = covariance.attribute(context, ty.members["packed"], ty.form, name)
        return inner and _reading(ty, inner, "packed")
    if name in (forms := dict(ty.forms)):
        inner = covariance.attribute(context, ty.members[name], forms[name], "matrix")
        return inner and _reading(ty, inner, name)
    if name in (*ty.family._parameters, "batch_shape", "event_shape"):
        return ty.lend(name)
    if name in ty.family._compiled_attributes:
        return ty.family._compiled_attributes[name](context, ty)
    if name == "valid":
        return _reading(ty, Call(types.boolean, lambda _, b, x: cgutils.is_not_null(b, x)), name)
    if name == "log_normalizer" and not ty.batch_ndim:
        return _reading(ty, call(_if_valid, context, types.int8, ty.real), "valid", name)
    if name == "singular" and ty.family.singular_modes:
        text = types.unicode_type
        return Call(text, lambda c, builder, _: c.get_constant_generic(builder, text, ty.singular))
    return None


def _python_only(owner: type, name: str) -> Any:
    if hasattr(owner, name) and not name.startswith("_"):
        raise errors.TypingError(
            f"{owner.__name__}.{name} works only in Python: call it there, and pass the result in"
        )


@infer_getattr
class _DistributionAttributes(AttributeTemplate):
    key = DistributionType

    def generic_resolve(self, ty: DistributionType, name: str) -> Any:
        if name in _CPU_ONLY and on_cuda(self.context):
            raise errors.TypingError(f"a CUDA kernel cannot call {name}: {_CPU_ONLY[name]}")
        found = _attribute(self.context, ty, name)
        return found.returns if found else _method(ty, name) or _python_only(ty.family, name)


@functools.cache
def _covariance_method(ty: CovarianceType, name: str) -> types.BoundFunction:
    typer = functools.partial(covariance.method, name)
    return _bound(ty, typer, _form(Covariance, name, "out", "work"))


@infer_getattr
class _CovarianceAttributes(AttributeTemplate):
    key = CovarianceType

    def generic_resolve(self, ty: CovarianceType, name: str) -> Any:
        if name in covariance.METHODS:
            return _covariance_method(ty, name)
        found = _attribute(self.context, ty, name)
        return found.returns if found else _python_only(Covariance, name)


@imputils.lower_getattr_generic(StateType)
def _read(context: Any, builder: Any, ty: StateType, value: Any, name: str) -> Any:
    found = _attribute(context, ty, name)
    assert found is not None
    return found.emit(context, builder, value)


def _covariance_from(form: packing.Form, context: Any, cls: ClassType, given: Any) -> Call:
    inner = covariance.construct(form, context, given)
    return Call(inner.returns, lambda c, builder, _, value: inner.emit(c, builder, value))


@functools.cache
def _class_method(ty: ClassType, name: str) -> types.BoundFunction | None:
    function: Any = getattr(getattr(ty.owner, name, None), "__func__", None)
    forms = {form.method: form for form in (packing.CHOLESKY, packing.PRECISION, packing.DIAGONAL)}
    if ty.owner is Covariance and name in forms:
        typer = functools.partial(_covariance_from, forms[name])
    elif hasattr(function, "twin"):
        typer = functools.partial(forward, function.twin)
    else:
        return None
    return _bound(ty, typer, inspect.signature(function))


@infer_getattr
class _ClassAttributes(AttributeTemplate):
    key = ClassType

    def generic_resolve(self, ty: ClassType, name: str) -> Any:
        return _class_method(ty, name) or _python_only(ty.owner, name)


def type_index(context: Any, ty: Any, index: types.Type) -> Call:
    """Type ``it[i]``. An index out of range gives a distribution that is not valid."""
    indices = list(index) if isinstance(index, types.BaseTuple) else [index]
    if len(indices) > ty.batch_ndim or not all(isinstance(i, types.Integer) for i in indices):
        raise errors.TypingError(f"index with integers, at most {ty.batch_ndim}, not with {index}")
    if isinstance(ty, CovarianceType):
        raise errors.TypingError(
            "index a Covariance in Python, or a distribution that holds it here"
        )
    result = ty.replace(batch_ndim=ty.batch_ndim - len(indices))
    position = types.UniTuple(types.intp, len(indices))

    def emit(context: Any, builder: Any, value: Any, given: Any) -> Any:
        zero = cgutils.intp_t(0)
        raw = (
            cgutils.unpack_tuple(builder, given) if isinstance(index, types.BaseTuple) else [given]
        )
        valid, places = ty.get(builder, value, "valid"), []
        shape = cgutils.unpack_tuple(builder, ty.get(builder, value, "batch_shape"))
        for each, each_ty, length in zip(raw, indices, shape, strict=False):
            i = context.cast(builder, each, each_ty, types.intp)
            i = builder.select(builder.icmp_signed("<", i, zero), builder.add(i, length), i)
            valid = builder.select(builder.icmp_unsigned("<", i, length), valid, valid.type(0))
            places.append(i)
        members = [
            valid,
            context.make_tuple(builder, result.members["batch_shape"], shape[len(places) :]),
            ty.get(builder, value, "event_shape"),
        ]
        for name in ty.fields:
            array, array_ty = ty.get(builder, value, name), ty.members[name]
            lengths = cgutils.unpack_tuple(
                builder, context.make_array(array_ty)(context, builder, array).shape
            )
            # A broadcast axis has length 1, so it falls back to 0 like an index out of range.
            own = [
                builder.select(builder.icmp_unsigned("<", i, length), i, zero)
                for i, length in zip(places, lengths, strict=False)
            ]
            getitem = context.get_function(
                operator.getitem, signature(result.members[name], array_ty, position)
            )
            members.append(getitem(builder, (array, context.make_tuple(builder, position, own))))
        return context.make_tuple(builder, result.state, members)

    return Call(result, emit)


_INDEX = template(
    operator.getitem, type_index, inspect.signature(lambda it, index: 0), first=StateType
)
infer_global(operator.getitem, types.Function(_INDEX))
