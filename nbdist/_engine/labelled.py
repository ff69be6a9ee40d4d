"""`LabelledArray`, the ndarray subclass in which labelled parameters and moments are returned."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbdist._engine import arrays, labels


def _plain(value: Any) -> Any:
    return np.asarray(value) if isinstance(value, LabelledArray) else value


def _order(given: Any, seen: list[Any]) -> Any:
    """Find the same labels in another order in `seen`, and return ``(permutation, those labels)``.

    If there are none, add `given` to `seen` and return None.
    """
    for wanted in seen:
        if len(wanted) == len(given):
            with contextlib.suppress(ValueError):
                line = with_axes(np.broadcast_to(0, len(given)), [given])
                if (order := labels.match({-1: wanted}, "", line).get(-1)) is not None:
                    return order, wanted
    seen.append(given)
    return None


def _lined_up(value: Any, seen: list[Any]) -> Any:
    """Return an operand, or a list of them, with each axis in the order of an earlier operand's."""
    if type(value) in (list, tuple) and not arrays.NUMBERS.issuperset(map(type, value)):
        return type(value)(_lined_up(item, seen) for item in value)
    if not isinstance(value, LabelledArray):
        return value
    array, axes = np.asarray(value), list(value._axes)
    for axis, given in enumerate(axes):
        if given is not None and given is not labels.UNKNOWN and (found := _order(given, seen)):
            array, axes[axis] = array.take(found[0], axis), found[1]
    return with_axes(array, axes)


class LabelledArray(np.ndarray[Any, Any]):
    """A NumPy array that remembers the names on its axes, so that nbdist can match them again.

    A distribution with names gives its parameters and moments in one. Copies, pickles and
    elementwise arithmetic keep the names; indexing and other operations drop them. Where NumPy
    combines two that have the same names in different orders, the second is put in the first's
    order. pandas and other libraries see a plain array, and go by position.
    """

    _axes: tuple[Any, ...] = ()

    def __getitem__(self, index: Any) -> Any:
        return np.asarray(self)[index]

    def __setitem__(self, index: Any, value: Any) -> None:
        is_whole = np.shape(value) == self.shape if isinstance(value, LabelledArray) else False
        np.asarray(self)[index] = _lined_up((self, value), [])[1] if is_whole else value

    def copy(self, *args: Any, **options: Any) -> Any:
        """Return a copy with the same names."""
        return with_axes(np.asarray(self).copy(*args, **options), self._axes)

    def astype(self, *args: Any, **options: Any) -> Any:
        """Return the numbers in another type, with the same names."""
        return with_axes(np.asarray(self).astype(*args, **options), self._axes)

    def round(self, *args: Any, **options: Any) -> Any:
        """Return the rounded numbers, with the same names."""
        return np.round(self, *args, **options)

    def dot(self, *args: Any, **options: Any) -> Any:
        """Return the product that `np.dot` gives."""
        return np.dot(self, *args, **options)

    def sort(self, *args: Any, **options: Any) -> None:
        """Sort in place, which drops the names."""
        np.asarray(self).sort(*args, **options)
        self._axes = ()

    def __copy__(self) -> Any:
        return self.copy("K")

    def __deepcopy__(self, memo: Any) -> Any:
        return self.copy("K")

    def __reduce_ex__(self, protocol: Any) -> Any:
        state = labels.plain({k: each for k, each in enumerate(self._axes) if each is not None})
        return np.ndarray.view, (np.asarray(self), LabelledArray), state or None

    def __setstate__(self, state: Any) -> None:
        self._axes = tuple(map(state.get, range(self.ndim)))

    def __repr__(self) -> str:
        return repr(np.asarray(self))

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        plain = tuple(map(_plain, _lined_up(args, [])))
        result = super().__array_function__(function, types, plain, options)
        keeps = function in (np.copy, np.round, np.around) and type(result) is np.ndarray
        return with_axes(result, self._axes) if keeps else result

    def __array_ufunc__(self, ufunc: Any, method: Any, *inputs: Any, **options: Any) -> Any:
        out, known = options.get("out", ()), labels.Labels()
        inputs = _lined_up((out, inputs), [])[1]
        if method == "__call__" and not ufunc.signature:
            try:
                for each in inputs:
                    if isinstance(each, LabelledArray):
                        labels.match(known, "", each)
            except ValueError:  # different names go by position
                known = {}
        options = {
            k: tuple(map(_plain, v)) if k == "out" else _plain(v) for k, v in options.items()
        }
        result = getattr(ufunc, method)(*map(_plain, inputs), **options)
        if len(out) == 1:
            return out[0]
        return labelled(result, known)


def with_axes(array: NDArray[Any], axes: Sequence[Any]) -> Any:
    """Return a view of an array with labels, or None, for each axis; itself if all are None."""
    if all(each is None for each in axes):
        return array
    view = array.view(LabelledArray)
    view._axes = tuple(axes)
    return view


def labelled(value: Any, known: labels.Labels, axes: str = "") -> Any:
    """Give an array the `known` labels that fit it. Its last axes have the letters `axes`."""
    if not known or type(value) is not np.ndarray:
        return value
    return with_axes(value, labels.along(known, value.shape, axes))
