"""Work out a distribution's labels, shapes and precision from its parameters' values."""

import functools
from typing import Any

from nbdist._core import ordering
from nbdist._core.covariance.covariance import Covariance
from nbdist._core.kinds import kind_of
from nbdist._core.ordering import Permutation
from nbdist._core.parameters import Description, MatrixParameter, Parameter, Part
from nbdist._engine import arrays, labels
from nbdist._engine.labels import Labels


def match_labels(
    family: Any, known: Labels, given: dict[str, Any], moves: list[Permutation] | None = None
) -> dict[str, Any]:
    """Align labelled parameters. Record their labels in `known`, and permutations in `moves`.

    A matrix sets the order, since a factor's rows cannot be moved.
    """
    parameters, matched, moves = family._parameters, {}, [] if moves is None else moves

    def priority(name: str) -> int:
        return -isinstance(given[name], Covariance) - isinstance(
            parameters[name], MatrixParameter | Part
        )

    for name in sorted(given, key=priority):
        value, parameter = given[name], parameters[name]
        if isinstance(value, Covariance) and value.labels:
            own = labels.along(value.labels, value.shape, "dd")
            labels.require(known, name, own, parameter.axes)
            moves += ordering.under(name, value.moves, parameter.axes[:1])
            value = value.labelled({})
        elif isinstance(parameter, Part) and hasattr(value, "_kind"):
            add_labels_of_part(family, known, name, value)
        elif parameter.slot and labels.may_have(value):
            value, own = parameter.match(known, value)
            moves += own
        matched[name] = value
    return matched


def add_labels_of_part(family: Any, known: Labels, name: str, part: Any) -> None:
    """Add to `known` a part's batch labels, and its event labels if it sets the event shape."""
    first = next(k for k, parameter in family._parameters.items() if isinstance(parameter, Part))
    rank = len(part.event_shape) if name == first and not family.event_axes else 0
    shape = part.batch_shape + part.event_shape[:rank]
    own = labels.along(part._labels, shape, part._kind.event_axes[:rank])
    labels.require(known, name, own, family._parameters[name].axes + "01"[:rank])


def has_python_numbers(parameter: Any, item: Description) -> bool:
    """Tell whether a parameter's value is a Python number, or a part that holds one."""
    if isinstance(parameter, Part):
        return bool(measure(item.detail.family, *item.inner)["_has_python_numbers"])
    return isinstance(parameter, Parameter) and item.dtype is None


@functools.lru_cache(256)
def measure(family: Any, *described: tuple[Any, ...]) -> dict[str, Any]:
    """Return a distribution's shapes, precision and kind, from its parameters' descriptions.

    All distributions that are described alike share them, and the plans for their calls.
    """
    items = [Description(*each) for each in described]
    kind = kind_of(family, tuple(item.detail for item in items))
    lengths: dict[str, tuple[int, str]] = {}
    batches = {}
    for (name, parameter), (shape, _, detail, _) in zip(
        family._parameters.items(), items, strict=True
    ):
        axes = parameter.axes
        if name in kind.parts:
            axes += kind.event_axes if name == kind.point_part else ""
            shape = shape if name == kind.point_part else shape[: len(shape) - detail.rank]
        split, said = len(shape) - len(axes), f"{name} has shape {shape}"
        batches[name] = shape[:split]
        for axis, length in zip(axes, shape[split:], strict=True):
            expected, witness = lengths.setdefault(axis, (length, said))
            if length != expected:
                raise ValueError(f"{witness}, but {said}")
    dtypes = [item.dtype for item in items if item.dtype is not None]
    return {
        "batch_shape": arrays.broadcast(**batches),
        "event_shape": tuple(lengths[axis][0] for axis in kind.event_axes),
        "dtype": arrays.promote(*dtypes),
        "_precision": arrays.promote(*dtypes) if dtypes else None,
        "_has_python_numbers": any(
            has_python_numbers(parameter, item)
            for parameter, item in zip(family._parameters.values(), items, strict=True)
        ),
        "_kind": kind,
        "_described": described,
        "_ndims": tuple(map(len, batches.values())),
        "_simpler_forms": {
            name: item.inner[1]
            for name, item in zip(family._parameters, items, strict=True)
            if name in kind.forms and item.inner[1]
        },
        "_plans": {},
        "_lengths": {axis: length for axis, (length, _) in lengths.items()},
    }
