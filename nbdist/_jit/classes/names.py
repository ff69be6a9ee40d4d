"""Carry labels through compiled code, as one integer in the state, so that no type depends on them.

The integer is a token, by which a distribution that is passed in and returned finds its labels
again. One that is built in compiled code has no labels. If the function had labelled inputs, its
labels are set to `labels.UNKNOWN`, so that matching it by name raises instead of guessing.
"""

import dataclasses
import secrets
import weakref
from collections.abc import Iterable
from typing import Any

from llvmlite import ir

from nbdist._core import ordering
from nbdist._core.covariance.covariance import Covariance
from nbdist._core.layout import add_labels_of_part
from nbdist._engine import arrays, labels
from nbdist._engine.labelled import LabelledArray

TOKEN = ir.IntType(64)
NONE, BUILT, LOST = range(3)
"""Reserved tokens: passed in unlabelled, built from arrays, and derived from a labelled object.

All others are random, so that those in another process's cached code match nothing. A negative one
says that a parameter was reordered.
"""


@dataclasses.dataclass
class _Record:
    token: int
    known: labels.Labels
    moves: tuple[ordering.Permutation, ...]
    ndim: int


_RECORDS: weakref.WeakValueDictionary[int, _Record] = weakref.WeakValueDictionary()
"""Each lives as long as its distribution or covariance."""


def _described(obj: Any) -> tuple[labels.Labels, tuple[ordering.Permutation, ...], tuple[int, ...]]:
    """Return the labels, the moves and the shape of a distribution or a covariance."""
    if isinstance(obj, Covariance):
        return obj.labels, obj.moves, obj.shape
    return obj._labels, obj._moves, (*obj.batch_shape, *obj._lengths.values())


def token_of(obj: Any) -> int:
    """Return the token of a distribution or a covariance."""
    known, moves, _ = _described(obj)
    if not known:
        return NONE
    if "_record" not in vars(obj):
        is_moved = not isinstance(obj, Covariance) and obj._has_moves()
        token = (LOST + 1 + secrets.randbits(62)) * (-1 if is_moved else 1)
        record = _Record(token, known, moves, len(obj.batch_shape))
        _RECORDS[token] = vars(obj)["_record"] = record
    return vars(obj)["_record"].token


def emit_derived(builder: Any, token: Any) -> Any:
    """Emit the token of a distribution that is derived from another."""
    is_labelled = builder.icmp_unsigned(">", token, TOKEN(BUILT))
    return builder.select(is_labelled, TOKEN(LOST), TOKEN(BUILT))


def _lengths(values: Iterable[Any]) -> list[int]:
    """Return the lengths of the axes of everything that has labels among some arguments."""
    found: list[int] = []
    for value in values:
        if isinstance(value, tuple | list):
            found += _lengths(value[:1] if type(value) is list else value)
        elif type(value) in arrays.PLAIN:
            continue
        elif isinstance(value, LabelledArray):
            found += value.shape if value._axes else ()
        elif isinstance(value, Covariance) or hasattr(value, "_kind"):
            known, _, shape = _described(value)
            found += shape if known else ()
    return found


def note_global(context: Any, obj: Any) -> None:
    """Record that the function which is being compiled reads `obj` as a global."""
    vars(context.active_code_library).setdefault("_labelled_lengths", set()).update(_lengths([obj]))


def _in_globals(library: Any, seen: set[Any]) -> set[int]:
    seen.add(library)
    found = set(getattr(library, "_labelled_lengths", ()))
    for callee in getattr(library, "_linking_libraries", ()):
        found |= set() if callee in seen else _in_globals(callee, seen)
    return found


def emit_inputs(c: Any) -> Any:
    """Emit the pair of the Python call's arguments and the `_lengths` of the function's globals."""
    function, libraries = c.builder.function, c.context._codelib_stack
    lengths = _in_globals(libraries[-1], set()) if libraries else ()
    constants = c.pyapi.unserialize(c.pyapi.serialize_object(tuple(sorted(lengths))))
    is_wrapper = function.name.startswith("_ZN7cpython")
    inputs = c.pyapi.tuple_pack(
        [function.args[1] if is_wrapper else c.pyapi.borrow_none(), constants]
    )
    c.pyapi.decref(constants)
    return inputs


def recall(
    token: int, inputs: Any, shape: tuple[int, ...], axes: str
) -> tuple[labels.Labels, tuple[ordering.Permutation, ...]]:
    """Return the labels and the moves of a result, whose last axes have the letters `axes`."""
    if token == NONE:
        return {}, ()
    if record := _RECORDS.get(token):
        if record.ndim == len(shape) - len(axes):
            return record.known, record.moves
        kept = range(len(axes) - len(shape), 0)  # compiled code indexes the first axes
        known = labels.of_points(record.known) | {
            k: v for k, v in record.known.items() if k in kept
        }
        return known, tuple(move for move in record.moves if move.key in known)
    lengths = [*_lengths(inputs[0] or ()), *inputs[1]]
    if token == BUILT and not lengths:
        return {}, ()
    return {
        labels.key_of(axis, axes): labels.UNKNOWN
        for axis in range(-len(shape), 0)
        if shape[axis] > 1 and (-axis <= len(axes) or shape[axis] in lengths or token > LOST)
    }, ()


def restore(dist: Any, token: int, inputs: Any) -> None:
    """Give labels to a distribution that compiled code returns. Its parts have theirs."""
    shape, axes = dist.batch_shape + dist.event_shape, dist._kind.event_axes
    if token == BUILT and dist._kind.point_part:
        token = NONE
    known, moves = recall(token, inputs, shape, axes)
    for name in () if known else dist._kind.parts:
        add_labels_of_part(type(dist), known, name, dist._values[name])
    if known:
        vars(dist).update(_labels=known, _moves=moves)
