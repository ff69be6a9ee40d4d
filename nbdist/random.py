"""Random numbers as pure functions of a key and a counter, for ``prange`` and CUDA code.

The generator is Philox4x32-10. `key` and `counter` are 64-bit integers, and a pair is never
to be used twice: not by two of these functions, nor by a distribution's ``draw``. In Python
the arguments may be arrays, which broadcast.
"""

import functools
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nbdist._engine import arrays, labels
from nbdist._engine.apply import apply
from nbdist._engine.arrays import Floats
from nbdist._engine.labelled import with_axes
from nbdist._jit import Real, kernel, like, strong, to_bits
from nbdist._jit.calls import primitive
from nbdist._jit.compiler import forward
from nbdist._jit.loops.formula import NUMBER, RESULT, Formula, Role, Slot
from nbdist.kernels import random
from nbdist.kernels.random import Stream

__all__ = ["gamma", "normal", "uniform"]

_BITS = Slot(Role.BITS)
_ONE = np.float64(1)


@kernel(simd=True)
def _uniform(key: Any, counter: Any) -> Real:
    return random.uniform(Stream(to_bits(key), to_bits(counter), _ONE), 0)


@kernel(simd=True)
def _normal(key: Any, counter: Any) -> Real:
    return random.normal(Stream(to_bits(key), to_bits(counter), _ONE), 0)


@kernel(simd=True)
def _gamma(shape: Real, key: Any, counter: Any) -> Real:
    unit = strong(like(shape, 1.0))
    return random.gamma(like(unit, shape), Stream(to_bits(key), to_bits(counter), unit), 0)


_UNIFORM = Formula(_uniform, (_BITS, _BITS, RESULT))
_NORMAL = Formula(_normal, (_BITS, _BITS, RESULT))
_GAMMA = Formula(_gamma, (NUMBER, _BITS, _BITS, RESULT))


def _evaluate(formula: Formula, dtype: Any, key: Any, counter: Any, **numbers: Any) -> Any:
    known: labels.Labels = {}
    operands = {name: np.asarray(labels.matched(known, name, v)) for name, v in numbers.items()}
    for name, value in ("key", key), ("counter", counter):
        orders = labels.match(known, name, value)
        operands[name] = labels.reorder(arrays.as_bits(value, name), orders)
    out = np.empty(arrays.broadcast(**{name: a.shape for name, a in operands.items()}), dtype)
    apply(formula, [*operands.values(), out], out.shape, dtype)
    return out[()]


@primitive(functools.partial(forward, _uniform))
def uniform(key: ArrayLike, counter: ArrayLike) -> Floats:
    """Return a float64 that is uniform on the open interval (0, 1).

    Examples
    --------
    >>> bool(nbdist.random.uniform(7, 0) == nbdist.random.uniform(7, [0, 1])[0])
    True
    """
    return _evaluate(_UNIFORM, arrays.F64, key, counter)


@primitive(functools.partial(forward, _normal))
def normal(key: ArrayLike, counter: ArrayLike) -> Floats:
    """Return a standard normal float64."""
    return _evaluate(_NORMAL, arrays.F64, key, counter)


@primitive(functools.partial(forward, _gamma))
def gamma(shape: ArrayLike, key: ArrayLike, counter: ArrayLike) -> Floats:
    """Return a gamma variate with scale 1, in the precision of `shape`.

    A `shape` that is not positive raises `ValueError` in Python, and gives NaN elsewhere.
    """
    values = arrays.floats(shape, "shape")
    if not np.all(values > 0):
        index, where = arrays.first_index(~(values > 0))
        raise ValueError(f"shape must be positive, not {values[index]}{where}")
    return _evaluate(
        _GAMMA, values.dtype, key, counter, shape=with_axes(values, labels.of(shape, "shape"))
    )
