"""The short way to build a distribution, for samplers that build one at each step in Python."""

import math
from typing import Any

import numpy as np

from nbdist._core.covariance import Covariance
from nbdist._core.packing import MATRIX
from nbdist._core.parameters import REAL, MatrixParameter
from nbdist._engine.arrays import F64
from nbdist.kernels.factoring import packed_size

_SIZES = {(d, d): packed_size(d, d) for d in range(1, 33)}
_NUMBER, _VECTOR, _MATRIX = range(3)


def plan(family: Any) -> list[tuple[str, int, Any]] | None:
    """Return each parameter's name, kind and test; None unless the family has one short axis."""
    steps = []
    for name, parameter in family._parameters.items():
        kind = _MATRIX if isinstance(parameter, MatrixParameter) else len(parameter.axes)
        fits = parameter.axes == family.event_axes * kind and len(family.event_axes) <= 1
        if not fits or (kind == _MATRIX) != isinstance(parameter, MatrixParameter):
            return None
        if kind == _VECTOR and parameter.domain is not REAL:
            return None
        steps.append((name, kind, parameter.domain.accepts))
    return steps


def hold(state: dict[str, Any], steps: Any, values: dict[str, Any], singular: str) -> bool:
    """Do what `Family.__init__` would for good floats and small float64 arrays of full rank.

    For anything else return False, and leave it to find the fault.
    """
    fields: dict[str, Any] = {}
    d = 0
    for name, kind, accepts in steps:
        value = values[name]
        if kind == _NUMBER:
            if type(value) is not float or not accepts(value):
                return False
            fields[name] = value
            continue
        if type(value) is not np.ndarray or value.dtype is not F64 or value.ndim != kind:
            return False
        d = d or len(value)
        if kind == _VECTOR:
            if not (0 < len(value) == d <= 32 and math.isfinite(sum(value.tolist()))):
                return False
            fields[name] = value.copy()
            continue
        if len(value) != d or not (size := _SIZES.get(value.shape)):
            return False
        packed = fields[name] = np.empty(size)
        if MATRIX.entry((value, 0.0, packed)):
            return False
    state["_fields"], state["_quick"] = fields, {}
    state["batch_shape"], state["event_shape"] = (), (d,) if d else ()
    state["_singular"], state["_precision"], state["dtype"] = singular, F64 if d else None, F64
    return True


def values_of(steps: Any, fields: dict[str, Any], event_shape: tuple[int, ...]) -> dict[str, Any]:
    """Return the parameters that `hold` stored as fields."""
    return {
        name: Covariance._adopt(fields[name], MATRIX, *event_shape)
        if kind == _MATRIX
        else fields[name]
        for name, kind, _ in steps
    }
