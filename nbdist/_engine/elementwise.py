"""Apply a kernel of numbers to broadcast arrays from Python, as a ufunc would."""

import functools
from typing import Any

import numpy as np

from nbdist._engine import arrays, labels
from nbdist._engine.apply import apply
from nbdist._engine.backends import backend
from nbdist._jit.loops.entries import on_point
from nbdist._jit.loops.formula import NUMBER, RESULT, Formula


@functools.cache
def formula_for(function: Any) -> Formula:
    """Return the formula of a kernel whose arguments and result are numbers."""
    return Formula(function, (*[NUMBER] * function.__code__.co_argcount, RESULT))


def evaluate(function: Any, out: Any = None, check: Any = None, /, **values: Any) -> Any:
    """Return the kernel `function` of broadcast `values`, which are in its arguments' order.

    On the host, ``check(**values)`` runs first.
    """
    if out is None and check is None and all(type(value) is float for value in values.values()):
        return np.float64(on_point(formula_for(function), arrays.F64)(tuple(values.values())))
    known: labels.Labels = {}
    if elsewhere := backend(*values.values()):
        values = {k: labels.matched(known, k, v, adopt=elsewhere.adopt) for k, v in values.items()}
        return elsewhere.elementwise(function, out, check, values)
    values = {name: labels.matched(known, name, value) for name, value in values.items()}
    if check:
        check(**values)
    sources = {name: arrays.source(value, name) for name, value in values.items()}
    dtype = arrays.promote(*map(arrays.precision, values.values(), sources.values()))
    shape = arrays.broadcast(**{name: source.shape for name, source in sources.items()})
    result = arrays.output(out, shape, dtype, *sources.values(), in_place=True)
    apply(formula_for(function), [*sources.values(), result], shape, working(dtype, values))
    return result[()] if out is None else out


def working(dtype: np.dtype[Any], values: dict[str, Any]) -> np.dtype[Any]:
    """Return the precision that gives a result of `dtype` without rounding a Python number."""
    rounds = dtype is arrays.F32 and any(map(arrays.is_rounded, values.values()))
    return arrays.F64 if rounds else dtype
