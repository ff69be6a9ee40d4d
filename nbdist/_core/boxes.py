"""Bind a family's fields to the kernel for the probability of a box, for Python and ``@njit``.

For a `MultivariateT` the function that is written out is

    def box(_upper, _lower, _rtol, _as_log, _pool, loc, scale, df):
        _constraints, _log_condition = elliptical(_upper, _lower, loc, unpack(scale))
        return probability(_constraints, _log_condition, df, _rtol, _as_log, _pool)
"""

import math

from nbdist._core.binding import Binding
from nbdist._core.declaration import arguments
from nbdist._core.kinds import Kind
from nbdist._jit import kernel, strong
from nbdist._jit.calls import cached
from nbdist._jit.loops.formula import LENGTH, RESULT, VECTOR, WEIGHT, formula_of
from nbdist._jit.text import Source
from nbdist.kernels.box.estimate import MOST_COORDINATES
from nbdist.kernels.box.family import probability

TOO_WIDE = f"a joint probability can have at most {MOST_COORDINATES} coordinates"
BAD_TOLERANCE = "rtol must lie between 0 and 1"

_LEADING = {"_upper": VECTOR, "_lower": VECTOR, "_rtol": WEIGHT, "_as_log": LENGTH, "_pool": LENGTH}
_IF_ABSENT = {"df": math.inf, "tau": 0.0}


@cached
def bind_box(kind: Kind) -> Binding:
    """Return the kernel ``box(upper, lower, rtol, as_log, pool, *fields) -> (value, error)``."""
    family, source = kind.family, Source()
    renamed = {"loc": family._centre, "scale": family._matrix}
    names = [renamed.get(name, name) for name in (*arguments(family._box_constraints)[2:], "df")]

    def argument(name: str) -> str:
        if name in kind.forms:
            return source.call(kind.forms[name].unpack, *kind.fields_for([name]))
        return (
            name if name in kind.parameters else source.call(strong, source.refer(_IF_ABSENT[name]))
        )

    *parameters, df = map(argument, names)
    constraints = source.call(family._box_constraints, "_upper", "_lower", *parameters)
    result = source.call(probability, "_constraints, _log_condition", df, "_rtol, _as_log, _pool")
    source.lines += [f"_constraints, _log_condition = {constraints}", f"return {result}"]
    fields = kind.fields_for(name for name in names if name in kind.parameters)
    function = kernel(allocates=True)(source.kernel("box", [*_LEADING, *fields], simd=False))
    slots = *_LEADING.values(), *map(kind.slot, fields), RESULT, RESULT
    return Binding(formula_of(function, *slots, heavy=True), fields, takes_out=False, work=0)
