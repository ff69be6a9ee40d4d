"""Return each gradient in the order in which its parameter was given.

Labelled parameters, such as pandas series, may list the same labels in different orders. A
distribution sorts them into one order, and records each `Permutation`, to undo it in the gradient.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from nbdist._engine import arrays, labels
from nbdist._engine.labelled import with_axes


class Permutation(NamedTuple):
    """How to put one axis of a gradient back in its parameter's order."""

    path: tuple[str, ...]
    """The fields that lead to the array, in the nested gradient."""
    axis: int
    key: str | int
    """The key of the axis's labels in `Labels`: a letter, or a batch axis's negative index."""
    places: Any
    """For each entry in the user's order, its index in the stored order."""


def matched(
    known: labels.Labels, name: str, value: Any, axes: str, *path: str
) -> tuple[Any, list[Permutation]]:
    """Return a parameter in the order of the `known` labels, and the moves that undo that."""
    if type(value) in (list, tuple) and labels.may_have(value):
        items, moves = zip(
            *[matched(known, name, each, axes, *path) for each in value], strict=True
        )
        places = {str([(m.axis, m.places.tolist()) for m in each]) for each in moves}
        # Items that came in different orders are left in the distribution's own.
        return list(items), moves[0] if len(places) == 1 else []
    orders = labels.match(known, name, value, axes)
    return labels.reorder(arrays.source(value, name), orders) if orders else value, [
        Permutation(path, axis, labels.key_of(axis, axes), places)
        for axis, places in labels.inverse(orders).items()
    ]


def under(name: str, moves: Iterable[Permutation], letter: str) -> list[Permutation]:
    """Adapt a `Covariance`'s moves to the parameter `name`, whose axes are called `letter`."""
    return [
        move._replace(path=(name, *move.path), key=letter if move.key == "d" else move.key)
        for move in moves
    ]


def of_points(moves: Iterable[Permutation]) -> tuple[Permutation, ...]:
    """Return the moves on event axes, which are those that survive indexing the batch."""
    return tuple(move for move in moves if isinstance(move.key, str))


def plain(moves: Iterable[Permutation]) -> list[tuple[Any, ...]]:
    """Return moves as a pickle holds them."""
    return [tuple(move) for move in moves]


def restored(stored: Iterable[tuple[Any, ...]]) -> tuple[Permutation, ...]:
    """Return the moves that a pickle held."""
    return tuple(Permutation(*each) for each in stored)


def moved(gradient: Any, move: Permutation, known: labels.Labels) -> Any:
    """Return a gradient with one axis of one array in the given order, and labelled so."""
    if move.path:
        name, inner = move.path[0], move._replace(path=move.path[1:])
        if name not in gradient._fields:  # as a part, a normal has no gradient in h
            return gradient
        return gradient._replace(**{name: moved(getattr(gradient, name), inner, known)})
    axes = list(getattr(gradient, "_axes", [None] * gradient.ndim))
    axes[move.axis] = labels.taken(known[move.key], move.places)
    return with_axes(np.take(gradient, move.places, move.axis), axes)
