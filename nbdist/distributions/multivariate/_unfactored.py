"""A normal with a small covariance for each point, which is factored as the point is scored.

The stored factors would take four times the matrices' memory, and most of the time would go on
mapping it. They are made only if something else asks for them.
"""

import functools
import math
from typing import Any

import numpy as np

from nbdist._core.covariance import packing
from nbdist._core.covariance.covariance import Covariance
from nbdist._core.covariance.structures import IN_LANES, MATRIX, Form
from nbdist._core.parameters import MatrixParameter
from nbdist._engine.apply import apply
from nbdist._engine.arrays import F64, Floats
from nbdist._jit.loops.formula import RESULT, WORK, Role, Slot, formula_of
from nbdist.kernels.covariance.dense import MOST_IN_LANES, check_in_lanes

_FEWEST = 4096
_CHECK = formula_of(check_in_lanes, Slot(Role.READ, 2), Slot(Role.WRITE, 2), WORK, RESULT)


class Unfactored(Covariance):
    """A stack of float64 matrices that clearly have full rank."""

    _entries: Floats

    def __init__(self, entries: Floats) -> None:
        entries.flags.writeable = False
        vars(self).update(_entries=entries, form=MATRIX, dimension=entries.shape[-1])
        vars(self).update(dtype=F64, given_dtype=F64, _is_definite=True)

    @functools.cached_property
    def packed(self) -> Floats:  # type: ignore[override]
        return packing.pack(MATRIX, self._entries, "", False)[0]

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self._entries.shape[:-2]

    @property
    def given(self) -> Floats:
        return self._entries

    def _replace(self, **changes: Any) -> Any:
        return Covariance.from_packed(self.packed, MATRIX)._replace(**changes)

    def fields(self) -> tuple[Any, ...]:
        return ()

    def simpler_form(self) -> Form:
        return IN_LANES

    def simplest(self) -> Floats:
        return self.matrix


class StackParameter(MatrixParameter):
    """Declares a matrix, of which a long stack is held `Unfactored`."""

    def validate(self, value: Any, singular: str) -> Covariance:
        shape: Any = value.shape if type(value) is np.ndarray and value.dtype is F64 else ()
        if (
            math.prod(shape[:-2]) >= _FEWEST
            and 0 < shape[-2] == shape[-1] <= MOST_IN_LANES
            and singular != "spark"
        ):
            entries, status = np.empty(shape), np.empty(shape[:-2])
            work = MATRIX.structure.sizes(shape[-1], 0).packed
            apply(_CHECK, [value, entries, work, status], status.shape, F64)
            if not status.any():
                return Unfactored(entries)
        return super().validate(value, singular)
