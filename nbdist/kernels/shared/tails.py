"""Write a family's kernels for both tails, from one kernel that serves either."""

import inspect
from typing import Any

from nbdist._jit import kernel
from nbdist._jit.text import Source
from nbdist.kernels.special.incomplete import Tail, log_probability, probability


def cdfs(tail: Any, measures: tuple[Any, Any] = (probability, log_probability)) -> list[Any]:
    """Return `cdf`, `sf`, `logcdf` and `logsf`, with the arguments that `tail` has.

    Each is ``measure(tail(x, ...), upper)``. The default `measures` take a `Tail`.
    """
    names, found = list(inspect.signature(tail).parameters), []
    for prefix, measure in zip(("", "log"), measures, strict=True):
        for name, upper in ("cdf", "False"), ("sf", "True"):
            source = Source()
            source.lines.append(f"return {source.call(measure, source.call(tail, *names), upper)}")
            found.append(source.kernel(prefix + name, names, simd=True))
    return found


def quantiles(quantile: Any) -> list[Any]:
    """Return `ppf` and `isf`, from the kernel ``quantile(p, upper, ...)``."""
    p, _, *parameters = inspect.signature(quantile).parameters
    found = []
    for name, upper in ("ppf", "False"), ("isf", "True"):
        source = Source()
        source.lines.append(f"return {source.call(quantile, p, upper, *parameters)}")
        found.append(source.kernel(name, [p, *parameters], simd=True))
    return found


@kernel(simd=True)
def mirrored(tail: Tail) -> Tail:
    """Return the tail of a variable that falls as this one rises."""
    return Tail(tail.factor, tail.depth, ~tail.upper, tail.density)
