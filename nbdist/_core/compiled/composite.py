"""Compiled code for a family that holds other distributions, as fields with a prefix."""

from typing import Any

from numba import typeof
from numba.core import errors, types

from nbdist._core.compiled import constructors
from nbdist._core.compiled.types import CovarianceType, DistributionType
from nbdist._jit.calls import Call, lent
from nbdist._jit.compiler import is_none

__all__ = ["construct", "family_of", "function", "function_of", "is_none", "part"]


def family_of(ty: types.Type) -> Any:
    """Return the class of an argument that must be one distribution."""
    if not isinstance(ty, DistributionType) or ty.batch_ndim:
        raise errors.TypingError(f"expected one distribution, not {ty}")
    return ty.family


def function_of(ty: types.Type) -> Any:
    """Return the function behind an argument that must be jitted."""
    if not hasattr(ty, "dispatcher"):
        raise errors.TypingError(f"expected an @njit function, not {ty}")
    return ty.dispatcher


def construct(
    family: Any, context: Any, args: tuple[Any, ...], parts: dict[str, int], extra: dict[str, Any]
) -> Call:
    """Return the call that builds `family` from the distributions among `args`.

    `parts` gives each prefix's position in `args`. `extra` gives each other parameter as a
    position, a constant or the name of an earlier parameter.
    """
    sources: dict[str, tuple[types.Type, Any]] = {}
    for prefix, position in parts.items():
        ty, forms = args[position], dict(args[position].forms)
        for name in ty.family._parameters:
            own = CovarianceType(ty.real, forms[name]) if name in forms else ty.members[name]
            sources[f"{prefix}_{name}"] = own, (position, name)
    for name, source in extra.items():
        if isinstance(source, str):
            sources[name] = sources[source]
        elif isinstance(source, int):
            sources[name] = args[source], (source, None)
        else:
            sources[name] = types.Omitted(source), (0, None)
    singular = args[next(iter(parts.values()))].singular
    given = {name: ty for name, (ty, _) in sources.items()}
    inner = constructors.construct(family, singular, context, given)

    def emit(context: Any, builder: Any, *values: Any) -> Any:
        taken = []
        for ty, (position, name) in sources.values():
            value = (
                args[position].get(builder, values[position], name) if name else values[position]
            )
            packed = isinstance(ty, CovarianceType)
            taken.append(context.make_tuple(builder, ty.state, [value]) if packed else value)
        return inner.emit(context, builder, *taken)

    return Call(inner.returns, emit)


def function(w: Any, context: Any, whole: DistributionType) -> Call:
    """Return the call that reads a function which the family holds."""
    ty = typeof(w)
    return Call(ty, lambda context, builder, _: context.get_constant_generic(builder, ty, w))


def part(prefix: str, family: Any, context: Any, whole: DistributionType) -> Call:
    """Return the call that reads one of the distributions inside `whole`."""
    start = f"{prefix}_"
    forms = tuple((k.removeprefix(start), form) for k, form in whole.forms if k.startswith(start))
    singular = whole.singular if family.singular_modes else "raise"
    ty = whole.replace(family=family, forms=forms, singular=singular)

    def emit(context: Any, builder: Any, value: Any) -> Any:
        no_axes = context.get_constant_null(ty.members["event_shape"])
        event = whole.get(builder, value, "event_shape") if ty.rank else no_axes
        head = [whole.get(builder, value, name) for name in ("valid", "batch_shape")]
        fields = [whole.get(builder, value, start + name) for name in ty.fields]
        return context.make_tuple(builder, ty.state, [*head, event, *fields])

    return lent(Call(ty, emit))
