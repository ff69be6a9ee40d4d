"""Connect a family's kernels to its fields, by the names of their arguments.

A field is a parameter, or a constant that the kernel of the same name derives from other
fields. A kernel's arguments come in this order: for a method, the point or a random stream;
fields; ``out``, or ``d_<parameter>`` for each array parameter; ``work``.
"""

import functools
import inspect
from dataclasses import dataclass
from typing import Any

from nbdist._engine.apply import single
from nbdist._engine.formula import RESULT, STREAM, TOTAL, WORK, Formula, Role, Slot
from nbdist._jit import Real, rint, select
from nbdist._jit.calls import cached
from nbdist._jit.compiler import wrapping
from nbdist.kernels.elementary import INF, exp, isnan

LOG_DENSITIES = ("logpdf", "log_weight", "loglik", "score")
"""Methods that give -inf, not NaN, for a distribution that is not valid."""
_REQUIRED = ("logpdf", "pdf", "loglik", "log_weight")
_CDF_GROUP = ("cdf", "sf", "logcdf", "logsf", "ppf", "isf")
OPTIONAL = ("draw", *_CDF_GROUP, "mahalanobis", "grad_logpdf", "score")


@dataclass(frozen=True, eq=False)
class Binding:
    """A kernel as one family calls it."""

    formula: Formula
    fields: tuple[str, ...]
    takes_out: bool
    work: int

    @functools.cached_property
    def entry(self) -> Any:
        """``entry(dtype)`` is the kernel compiled for one point."""
        return functools.cache(functools.partial(single, self.formula))


def find(family: Any, name: str) -> Any:
    """Return one of a family's kernels."""
    if not hasattr(getattr(family.kernels, name, None), "simd"):
        raise AttributeError(f"{family.__name__} has no {name} kernel")
    return getattr(family.kernels, name)


@cached
def arguments(function: Any) -> tuple[str, ...]:
    """Return the names of a kernel's arguments; one that takes ``*args`` lists them itself."""
    return getattr(function, "arguments", None) or tuple(inspect.signature(function).parameters)


@cached
def slot(family: Any, field: str) -> Slot:
    """Return how kernels get a field. A derived array has the shape of a point."""
    if field in family._parameters:
        return family._parameters[field].slot
    return Slot(Role.READ, len(family.event_axes) * ("out" in arguments(find(family, field))))


@cached
def bind(family: Any, method: str) -> Binding:
    """Return the kernel behind a method or a derived field."""
    function, names = resolve(family, method)
    rank = len(family.event_axes)
    known = {"out": Slot(Role.WRITE, rank), "work": WORK}
    if method in (*_REQUIRED, *OPTIONAL):
        known[names[0]] = STREAM if method == "draw" else Slot(Role.READ, rank)
    returns = [] if "out" in names else [TOTAL if method in ("loglik", "score") else RESULT]
    if method == "score":
        for name, parameter in family._parameters.items():
            known[f"d_{name}"] = Slot(Role.ADD, parameter.slot.rank)
            returns += [] if parameter.axes else [TOTAL]
    fields = tuple(name for name in names if name not in known)
    slots = [known[name] if name in known else slot(family, name) for name in names]
    return Binding(Formula(function, (*slots, *returns)), fields, "out" in names, function.work)


@cached
def resolve(family: Any, method: str) -> tuple[Any, tuple[str, ...]]:
    """Return a method's kernel and the names of its arguments."""
    if method in ("loglik", "pdf"):
        function, names = resolve(family, "logpdf")
        return _exponential(function) if method == "pdf" else function, names
    if method == "logpdf" and not hasattr(family.kernels, "log_density"):
        function, names = resolve(family, "log_weight")
        return _normalised(function), (names[0], "log_normalizer", *names[1:])
    function = find(family, "log_density" if method == "logpdf" else method)
    if method in ("logpdf", "log_weight") and not family.event_axes:
        return _on_support(function, family._discrete), arguments(function)
    return function, arguments(function)


def _on_support(function: Any, discrete: bool) -> Any:
    @wrapping(function, tag=discrete)
    def on_support(x: Real, *rest: Any) -> Real:
        outside = (abs(x) == INF) | (rint(x) != x) if discrete else abs(x) == INF
        return select(isnan(x), x, select(outside, -INF, function(x, *rest)))

    return on_support


def _normalised(log_weight: Any) -> Any:
    @wrapping(log_weight)
    def normalised(x: Any, log_normalizer: Real, *rest: Any) -> Real:
        return log_weight(x, *rest) - log_normalizer

    return normalised


def _exponential(logpdf: Any) -> Any:
    @wrapping(logpdf)
    def exponential(*args: Any) -> Real:
        return exp(logpdf(*args))

    return exponential


@cached
def derived(family: Any) -> tuple[str, ...]:
    """Return the derived fields that compiled code may need, each after those it rests on."""
    order: dict[str, None] = {}

    def visit(names: tuple[str, ...]) -> None:
        for name in names:
            if name not in family._parameters and name not in order:
                visit(bind(family, name).fields)
                order[name] = None

    visit(("log_normalizer", *getattr(family, "_eager", ())))
    for condition in family.constraints:
        visit(arguments(condition.accepts))
    for method in methods(family):
        visit(bind(family, method).fields)
    return tuple(order)


def methods(family: Any) -> tuple[str, ...]:
    """Return the methods that a family has kernels for."""
    return (*_REQUIRED, *[name for name in OPTIONAL if hasattr(family.kernels, name)])
