"""Numba types for distributions and covariances. Each is laid out as a tuple, its state."""

from typing import Any

import numpy as np
from numba.core import cgutils, imputils, types
from numba.core.datamodel import models, register_default
from numba.core.pythonapi import NativeValue, box, unbox
from numba.core.typing.typeof import typeof_impl

from nbdist._core import binding
from nbdist._core.covariance import Covariance
from nbdist._core.family import Family
from nbdist._core.packing import Form
from nbdist._core.parameters import MatrixParameter
from nbdist._engine import arrays
from nbdist._engine.apply import NUMBA_TYPES
from nbdist._jit.cache import DIGEST
from nbdist._jit.calls import Call, cached, expose, lent
from nbdist.kernels import covariance


def frozen(real: types.Type, ndim: int) -> types.Type:
    """Return the type of a field: a number, or a read-only array."""
    return types.Array(real, ndim, "C", readonly=True) if ndim else real


def shape_type(ndim: int) -> types.Type:
    """Return the type of a shape."""
    return types.Tuple([types.intp] * ndim)


def _freeze(value: Any, dtype: np.dtype[Any], ndim: int) -> Any:
    if not ndim:
        return arrays.clean(np.asarray(value), dtype)[()]
    array = np.ascontiguousarray(arrays.clean(np.asarray(value), dtype))
    # An empty batch gets one member, for an index out of range to land on.
    array = array if array.size else np.zeros(np.maximum(array.shape, 1), dtype)
    array = array[(*[None] * (ndim - array.ndim), ...)]
    array.flags.writeable = False
    return array


class StateType(types.Type):
    """A type whose values are the tuple `state`, with a name for each member.

    The type's name holds nbdist's digest, so a user's cached function that takes such an
    argument is compiled again after an upgrade.
    """

    details: tuple[Any, ...]
    """The arguments that built it."""

    def __init__(self, name: str, members: dict[str, types.Type]) -> None:
        self.members = members
        self.state = types.Tuple(list(members.values()))
        super().__init__(f"{name}@{DIGEST[:8]}")

    def get(self, builder: Any, value: Any, member: str) -> Any:
        """Emit a borrowed member."""
        return builder.extract_value(value, list(self.members).index(member))

    def lend(self, member: str) -> Call:
        """Return the call that reads a member."""
        return lent(
            Call(self.members[member], lambda _, b, value, *rest: self.get(b, value, member))
        )

    def flatten(self, obj: Any) -> tuple[Any, ...]:
        """Return the state of a Python object."""
        raise NotImplementedError

    def rebuild(self, state: tuple[Any, ...]) -> Any:
        """Return the Python object for a state."""
        raise NotImplementedError


class CovarianceType(StateType):
    """The type of a `Covariance`. One that is not valid has a NaN log-determinant."""

    def __init__(self, real: types.Type, form: Form, batch_ndim: int = 0) -> None:
        self.details = self.real, self.form, self.batch_ndim = real, form, batch_ndim
        name = f"Covariance[{real}, {form}, {batch_ndim}d]"
        super().__init__(name, {"packed": frozen(real, batch_ndim + 1)})

    def flatten(self, obj: Covariance) -> tuple[Any, ...]:
        # Numba keeps only the address of a large constant, so the object must own the array.
        if "_state" not in vars(obj):
            vars(obj)["_state"] = (_freeze(obj._packed, obj.dtype, self.batch_ndim + 1),)
        return vars(obj)["_state"]

    def rebuild(self, state: tuple[Any, ...]) -> Covariance:
        return _adopt(state[0], self.form)


def _adopt(packed: Any, form: Form) -> Covariance:
    return Covariance._adopt(packed, form, int(packed.flat[covariance.DIMENSION]))


class DistributionType(StateType):
    """The type of a distribution. In a batch, every field has all the batch axes."""

    def __init__(
        self,
        family: Any,
        real: types.Type,
        batch_ndim: int,
        forms: tuple[tuple[str, Form], ...],
        singular: str,
        origin: str,
    ) -> None:
        self.family, self.real, self.batch_ndim = family, real, batch_ndim
        self.forms, self.singular, self.origin = forms, singular, origin
        self.details = family, real, batch_ndim, forms, singular, origin
        self.rank = len(family.event_axes)
        self.fields = (*family._parameters, *binding.derived(family))
        members = {
            "valid": types.int8,
            "batch_shape": shape_type(batch_ndim),
            "event_shape": shape_type(self.rank),
        }
        for name in self.fields:
            members[name] = frozen(real, batch_ndim + binding.slot(family, name).rank)
        parts = [real, f"{batch_ndim}d", *dict(forms).values(), singular, origin]
        listed = ", ".join(str(part) for part in parts if part != "")
        super().__init__(f"{family.__module__}.{family.__qualname__}[{listed}]", members)

    @property
    def key(self) -> tuple[Any, ...]:
        return self.family, self.name

    def replace(self, **changes: Any) -> "DistributionType":
        names = "family", "real", "batch_ndim", "forms", "singular", "origin"
        return DistributionType(**dict(zip(names, self.details, strict=True)) | changes)

    def flatten(self, obj: Family) -> tuple[Any, ...]:
        if "_state" not in vars(obj):
            fields = [
                _freeze(obj._field(name), obj.dtype, getattr(self.members[name], "ndim", 0))
                for name in self.fields
            ]
            vars(obj)["_state"] = (np.int8(obj.valid), obj.batch_shape, obj.event_shape, *fields)
        return vars(obj)["_state"]

    def rebuild(self, state: tuple[Any, ...]) -> Family:
        members = dict(zip(self.members, state, strict=True))
        values = {name: members[name] for name in self.family._parameters}
        for name, value in values.items():
            if isinstance(self.family._parameters[name], MatrixParameter):
                values[name] = _adopt(value, dict(self.forms)[name])
            elif isinstance(value, float) and self.real == types.float32:
                values[name] = np.float32(value)
        obj = object.__new__(self.family)
        vars(obj).update(valid=bool(members["valid"]), _origin=self.origin)
        obj._hold(values, self.singular)
        return obj


_distribution_type = cached(DistributionType)


def type_of(obj: Family | Covariance, context: Any = None) -> StateType:
    """Return the Numba type of a distribution or a covariance."""
    if "_type" not in vars(obj):
        real, ndim = NUMBA_TYPES[obj.dtype], len(obj.batch_shape)
        if isinstance(obj, Covariance):
            vars(obj)["_type"] = CovarianceType(real, obj._form, ndim)
        else:
            forms = tuple((k, v._form) for k, v in obj._values.items() if isinstance(v, Covariance))
            details = real, ndim, forms, obj._singular, obj._origin
            vars(obj)["_type"] = _distribution_type(type(obj), *details)
    return vars(obj)["_type"]


typeof_impl.register(Family, type_of)
typeof_impl.register(Covariance, type_of)


@register_default(CovarianceType)
@register_default(DistributionType)
class StateModel(models.ProxyModel):
    """Lays a value out as its state, also in a kernel's flattened arguments."""

    def __init__(self, manager: Any, ty: StateType) -> None:
        super().__init__(manager, ty)
        self._proxied_model = manager[ty.state]
        self._fields = getattr(self._proxied_model, "_fields", ())  # for debug information

    def traverse(self, builder: Any) -> list[Any]:
        return [(self.fe_type.state, lambda value: value)]

    def inner_models(self) -> list[Any]:
        return self._proxied_model.inner_models()


for _owner in (Family, Covariance):
    _owner._flattened = property(lambda obj: type_of(obj).flatten(obj))  # type: ignore[union-attr]


@unbox(StateType)
def _unbox(ty: StateType, obj: Any, c: Any) -> NativeValue:
    state = c.pyapi.object_getattr_string(obj, "_flattened")
    result = cgutils.alloca_once_value(c.builder, c.context.get_constant_null(ty))
    failed = cgutils.alloca_once_value(c.builder, cgutils.true_bit)
    with c.builder.if_then(cgutils.is_not_null(c.builder, state), likely=True):
        native = c.unbox(ty.state, state)
        c.builder.store(native.value, result)
        c.builder.store(native.is_error, failed)
        c.pyapi.decref(state)
    return NativeValue(c.builder.load(result), is_error=c.builder.load(failed))


@box(StateType)
def _box(ty: StateType, value: Any, c: Any) -> Any:
    state = c.box(ty.state, value)
    rebuild = c.pyapi.unserialize(c.pyapi.serialize_object(ty.rebuild))
    result = c.pyapi.call_function_objargs(rebuild, [state])
    c.pyapi.decref(rebuild)
    c.pyapi.decref(state)
    return result


@imputils.lower_constant(StateType)
def _constant(context: Any, builder: Any, ty: StateType, obj: Any) -> Any:
    return context.get_constant_generic(builder, ty.state, ty.flatten(obj))


def member(owner: Any, name: str) -> Any:
    """In compiled code, return a member of a state by its literal name; a matrix is packed."""


def _type_member(context: Any, owner: StateType, name: types.Type) -> Call | None:
    return owner.lend(name.literal_value) if isinstance(name, types.StringLiteral) else None


expose(member, _type_member, literals=True)
