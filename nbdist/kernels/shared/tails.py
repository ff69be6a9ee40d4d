"""Write a family's cdfs from the one kernel that gives its `Tail`."""

import inspect
from typing import Any

from nbdist._jit import kernel
from nbdist._jit.text import Source
from nbdist.kernels.special.incomplete import Tail, log_probability, probability


def cdfs(tail: Any) -> list[Any]:
    """Return `cdf`, `sf`, `logcdf` and `logsf`, with the arguments that `tail` has."""
    names, found = list(inspect.signature(tail).parameters), []
    for prefix, measure in ("", probability), ("log", log_probability):
        for name, upper in ("cdf", False), ("sf", True):
            source = Source()
            source.lines.append(
                f"return {source.call(measure, source.call(tail, *names), str(upper))}"
            )
            found.append(source.kernel(prefix + name, names, simd=True))
    return found


@kernel(simd=True)
def mirrored(tail: Tail) -> Tail:
    """Return the tail of a variable that falls as this one rises."""
    return Tail(tail.factor, tail.depth, ~tail.upper, tail.density)
