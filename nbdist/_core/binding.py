"""Connect a family's kernels to its fields, by the names of their arguments.

For each method, a short wrapper is generated that calls the kernel, and adds what all families
share: subtracting the log-normaliser, testing the support, and applying weights. For a normal's
`logpdf` it is

    def logpdf(_x, loc, scale, log_normalizer):
        _value = log_weight(_x, loc, scale) - log_normalizer
        return restricted(_x, is_finite(_x), _value)

Its arguments come in one order: the point or a random stream, a weight, fields, arrays to write
or add to, and scratch.
"""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbdist._core.declaration import (
    CDF_GROUP,
    METHODS,
    MOMENTS,
    Method,
    arguments,
    callees,
    has_kernel,
    methods_of,
    requests,
)
from nbdist._core.domains import REAL, SIMPLEX, Domain
from nbdist._core.kinds import Kind
from nbdist._core.parts import part_class
from nbdist._jit import like, select, strong, view, zero
from nbdist._jit.loops.entries import on_point
from nbdist._jit.loops.formula import (
    RESULT,
    STREAM,
    TOTAL,
    WEIGHT,
    WORK,
    Formula,
    Role,
    Slot,
    formula_of,
)
from nbdist._jit.scratch import on_stack
from nbdist._jit.sources import are_ours, sources_of
from nbdist._jit.text import Source
from nbdist.kernels.covariance.adjoint import as_adjoint
from nbdist.kernels.shared import domains, guards
from nbdist.kernels.special.elementary import exp, floor, weighted

LOG_DENSITIES = ("logpdf", "log_weight", "loglik", "score", "marginal_logpdf")
"""Methods that give -inf, not NaN, for a distribution that is not valid."""

_PLAIN = Method()
_LIMITS = {"cdf": (0, 1), "sf": (1, 0), "logcdf": (-math.inf, 0), "logsf": (0, -math.inf)}


@dataclass(frozen=True, eq=False)
class Binding:
    """A method's generated wrapper for one `Kind`, and the names of the fields to pass to it."""

    formula: Formula
    fields: tuple[str, ...]
    takes_out: bool
    work: int
    """The length of its scratch array, as a multiple of the number of entries in a point."""
    method: Method = _PLAIN
    rounding: float = 0.0
    if_invalid: float = math.nan
    """The method's result at every point, for a distribution that is not valid."""

    @functools.cached_property
    def entry(self) -> Any:
        """``entry(dtype)`` is the kernel compiled for one point."""
        return functools.cache(functools.partial(on_point, self.formula))


def _has_ends(support: Domain) -> bool:
    """Tell whether a support is an interval with an end that may be finite."""
    return bool(support.bounds and support.bounds != REAL.bounds and not support.whole)


def bind(kind: Kind, method: str, rounding: float = 0.0, weighted: bool = False) -> Binding:
    """Return the cached `Binding` for a method or a derived field.

    `rounding` is the machine epsilon of the least precise input, or 0 if none is less precise than
    the computation. A point may miss the support by that relative error.
    """
    key = (method, rounding, weighted) if rounding or weighted else method
    if key not in kind.bindings:
        kind.bindings[key] = _Binder(kind, method, rounding, weighted).finish()
    return kind.bindings[key]


class _Binder(Source):
    """Generates the source of the wrapper for one method or derived field."""

    def __init__(self, kind: Kind, method: str, rounding: float, weighted: bool) -> None:
        super().__init__()
        self.kind, self.method, self.rounding, self.weighted = kind, method, rounding, weighted
        self.is_density = method in ("logpdf", "pdf", "loglik")
        fused = has_kernel(kind.family, "log_density")
        self.name = ("log_density" if fused else "log_weight") if self.is_density else method
        self.function, self.normalises = kind.kernel(self.name), self.is_density and not fused
        self.inlined: list[str] = []
        self.asked = list(self.requests(self.name))
        if self.normalises:
            self.asked.append("log_normalizer")
        uses = self.function.uses
        self.parts = {k: _part(kind, k, rounding, uses) for k in self.asked if k in kind.parts}
        called = [self.function, *map(kind.kernel, callees(kind.family, self.name) + self.inlined)]
        self.simd = all(each.simd for each in (*called, *self.parts.values()))
        self.simd &= getattr(kind.support.accepts, "simd", True)
        self.units = sum(f.work for f in called) + sum(p.units for p in self.parts.values())
        self.units += sum(kind.forms[name].unpack.work for name in self.asked if name in kind.forms)
        self.used = 0
        self.part_scratch = {name: self.scratch(part.units) for name, part in self.parts.items()}
        self.out_rank = len(kind.axes_of(self.name))

    def requests(self, name: str) -> Iterator[str]:
        """Yield the names of the fields that a kernel needs.

        If a moment needs a scalar that is not stored, such as another moment, that scalar's kernel
        is called inline, and its own needs are yielded instead.
        """
        kind = self.kind
        for each in requests(kind.family, name):
            is_moment = each in MOMENTS and has_kernel(kind.family, each)
            is_field = each in kind.derived or (each in kind.parameters and not is_moment)
            is_stored = is_field or self.name not in MOMENTS
            if is_stored or kind.axes_of(each):
                yield each
            else:
                self.inlined.append(each)
                yield from self.requests(each)

    def scratch(self, units: int) -> str:
        """Return the source for the next slice of scratch, of `units` times a point's size."""
        start, self.used = self.used, self.used + units
        if units in (0, self.units):
            return "_work" if units else "None"
        size = f"(len(_work) // {self.units})"
        return self.call(view, "_work", f"{start} * {size}", f"({units} * {size},)")

    def invoke(self, name: str) -> str:
        """Return the text of a call to one of the family's kernels."""
        function, leads = self.kind.kernel(name), name in methods_of(self.kind.family)
        given = [self.argument(each, function) for each in arguments(function)[leads:]]
        return self.call(function, "_x", *given) if leads else self.call(function, *given)

    def argument(self, name: str, function: Any) -> str:
        kind = self.kind
        if name in METHODS:
            return self.invoke(name)
        if name in self.inlined:  # as a float, which a field would be
            return self.call(like, self.call(strong, "1.0"), self.invoke(name))
        if name in self.parts:
            place = str(list(kind.parts).index(name))
            fields = kind.fields_for([name])
            return self.call(self.parts[name], *fields, self.part_scratch[name], place)
        if name in kind.forms:
            unpack, fields = kind.forms[name].unpack, kind.fields_for([name])
            scratch = [self.scratch(unpack.work)] if unpack.work else []
            return self.call(unpack, *fields, *scratch)
        if name in self.asked:
            return name if kind.fields_for([name]) else self.refer(kind.details[name])
        if name == "rounding":
            return self.epsilon()
        if name == "work":
            return self.scratch(function.work)
        if name == "out":
            return "_out" if self.out_rank else "None"
        if (part := name.removeprefix("d_")) in kind.parts:
            weight = "_weight" if self.weighted else self.call(strong, "1.0")
            own = [f"_d_{k}" for k in kind.gradients if k.startswith(f"{part}__")]
            return f"({', '.join([weight, *own])},)"
        is_matrix = name.removeprefix("d_") in kind.forms
        sums = f"_{name}[0]" if is_matrix else f"_{name}"
        sums = self.call(guards.WeightedSums, sums, "_weight") if self.weighted else sums
        weight = "_weight" if self.weighted else "1.0"
        return self.call(as_adjoint, sums, f"_{name}", weight) if is_matrix else sums

    def ends(self, model: str = "_x") -> list[str]:
        """Return the source for the support's bounds, cast to the type of the variable `model`."""
        self.asked += self.kind.ends
        texts = [
            e if isinstance(e, str) else self.refer(float(e)) for e in self.kind.support.bounds
        ]
        return [self.call(like, model, text) for text in texts]

    def inside(self) -> str | None:
        """Return the source that tests the support, or None if that is left to the kernel."""
        support, kind = self.kind.support, self.kind
        if support.rank:
            return support.accepts and self.call(support.accepts, "_x", self.epsilon())
        if not kind.rank:
            self.lines += self.snap("_x")
            return self.holds("_x")
        if support is REAL:
            return None
        self.lines += [
            f"_zero = {self.call(zero, '_x')}",
            "_all = _zero == 0.0",
            "for _entry in _x.flat:",
            f"    _number = {self.call(like, '_zero', '_entry')}",
            *[f"    {line}" for line in self.snap("_number")],
            f"    _all &= {self.holds('_number')}",
        ]
        return "_all"

    def epsilon(self) -> str:
        return self.refer(np.float32(self.rounding))

    def snap(self, number: str) -> list[str]:
        """Return the line, if needed, that moves a number rounded past a bound back onto it."""
        if not (self.rounding and _has_ends(self.kind.support)):
            return []
        return [
            f"{number} = {self.call(guards.snapped, number, *self.ends(number), self.epsilon())}"
        ]

    def holds(self, number: str) -> str:
        """Return the test of one number against a support of numbers."""
        support = self.kind.support
        if support.accepts:
            test = self.call(support.accepts, number)
        else:
            test = self.call(domains.is_between, number, *self.ends(number))
        tested = support.whole and support.accepts
        whole = (self.kind.discrete or support.whole) and not tested
        return f"{test} & {self.call(domains.is_whole, number)}" if whole else test

    def write_density(self, value: str, others: list[str]) -> None:
        """Write `logpdf`, or one of its relatives, from the text of the kernel's call."""
        trusted = self.method == "score" and self.kind.support is REAL
        inside = None if trusted else self.inside()
        results = ", ".join(["_value", *others])
        call = f"{results} = {value}{' - log_normalizer' * self.normalises}"
        point = self.call(guards.nan_marker, "_x") if inside and self.kind.rank else "_x"
        if inside and not self.simd:  # scalar code may index by the point
            self.lines += [f"{name} = {self.call(zero, '_x')}" for name in ("_value", *others)]
            self.lines += [f"_inside = {inside}", "if _inside:", f"    {call}"]
        else:
            self.lines += [f"_inside = {inside}", call] if inside else [call]
        if inside:
            self.lines.append(
                f"_value = {self.call(guards.restricted, point, '_inside', '_value')}"
            )
        if self.weighted:
            results = ", ".join(self.call(weighted, "_weight", k) for k in ("_value", *others))
        self.lines.append(f"return {self.call(exp, results) if self.method == 'pdf' else results}")

    def write_cdf(self, value: str) -> None:
        """Write `cdf`, `ppf` or a relative, with the results for out-of-range arguments."""
        if self.method in _LIMITS:
            if self.kind.discrete:
                self.lines.append(f"_x = {self.call(floor, '_x')}")
            lower, upper = self.ends()
            limits = [self.call(like, "_x", self.refer(float(end))) for end in _LIMITS[self.method]]
            inside = self.call(domains.is_between, "_x", lower, upper)
            result = self.call(guards.beyond, "_x", lower, upper, *limits, "_value")
        else:
            inside = self.call(domains.is_between, "_x", "0.0", "1.0")
            nothing = self.call(like, "_x", self.refer(math.nan))
            result = self.call(select, inside, "_value", nothing)
        self.lines.append(
            f"_value = {value}" if self.simd else f"_value = {value} if {inside} else _x"
        )
        self.lines.append(f"return {result}")

    def write_declared(self, value: str) -> None:
        """Write a method that the family added, which is undefined outside the support."""
        is_integer = self.kind.family._methods[self.method].integer
        undefined = self.call(
            like, self.call(zero, "_x"), self.refer(-1.0 if is_integer else math.nan)
        )
        inside = self.inside() or "True"
        if self.simd:
            self.lines.append(f"return {self.call(select, inside, value, undefined)}")
        else:  # scalar code may index by the point
            self.lines.append(f"return {value} if {inside} else {undefined}")

    def ends_for_draws(self) -> list[str]:
        """Return the bounds that a draw's entries must lie strictly between, if any."""
        kind = self.kind
        if kind.support == SIMPLEX:
            return ["0.0", self.refer(math.inf)]
        # A truncated normal far in a tail has all its density on the bound itself.
        if kind.discrete or not _has_ends(kind.support) or (kind.ends and are_ours(kind.sources)):
            return []
        return self.ends("_x.unit")

    def finish(self) -> Binding:
        kind, method = self.kind, self.method
        leads = {"_x": STREAM if method == "draw" else Slot(Role.READ, kind.rank)}
        leads = (
            (leads | {"_weight": WEIGHT} if self.weighted else leads)
            if self.name in methods_of(kind.family)
            else {}
        )
        outs = {"_out": Slot(Role.WRITE, self.out_rank)} if self.out_rank else {}
        returned = [] if outs else [TOTAL if method in ("loglik", "score") else RESULT]
        for name, slot in kind.gradients.items() if method == "score" else ():
            if slot.rank:
                outs[f"_d_{name}"] = slot
            else:
                returned.append(TOTAL)
        if self.units and not kind.rank:
            models = (
                ["_x.unit" if method == "draw" else "_x"] if leads else kind.fields_for(self.asked)
            )
            unit = self.call(like, self.call(zero, *models), "1.0")
            self.lines.append(f"_work = {self.call(on_stack, str(self.units), unit)}")
        value = self.invoke(self.name)
        if self.is_density or method in LOG_DENSITIES:
            self.write_density(value, [f"_d{k}" for k in range(len(returned) - 1)])
        elif method in CDF_GROUP and kind.support is not REAL and kind.support.bounds:
            self.write_cdf(value)
        elif method in kind.family._methods and not self.out_rank and kind.support is not REAL:
            self.write_declared(value)
        elif method == "draw" and (ends := self.ends_for_draws()):
            self.lines += [value] if kind.rank else []
            guard, draw = (guards.all_within, "_out") if kind.rank else (guards.within, value)
            self.lines.append(f"return {self.call(guard, draw, '_x.unit', *ends)}")
        else:
            self.lines += self.snap("_x") if method == "grad_logpdf" and not kind.rank else []
            self.lines.append(value if self.out_rank else f"return {value}")

        fields, work = kind.fields_for(self.asked), self.units * bool(kind.rank)
        slots = leads | {k: kind.slot(k) for k in fields} | outs | ({"_work": WORK} if work else {})
        function = self.kernel(
            "logpdf" if method == "loglik" else method, [*slots], self.simd, work
        )
        if returned and not are_ours(sources_of(self.function)):
            numbers = [k for k, s in kind.gradients.items() if not s.rank and method == "score"]
            more = f", and then its derivative in {', '.join(numbers)}" if numbers else ""
            function.duty = f"{self.function.__qualname__} must return one number{more}"
        declared = kind.family._methods.get(method, _PLAIN)
        formula = formula_of(function, *slots.values(), *returned, heavy=declared.heavy)
        if_invalid = (
            -1.0 if declared.integer else -math.inf if method in LOG_DENSITIES else math.nan
        )
        takes_out = bool(self.out_rank)
        return Binding(formula, fields, takes_out, work, declared, self.rounding, if_invalid)


def _part(whole: Kind, name: str, rounding: float, uses: tuple[str, ...]) -> Any:
    """Return the class that represents a part in kernels, with the methods listed in `uses`."""
    kind, stacked = whole.parts[name], bool(whole.parameters[name].axes)
    usual = [
        method
        for method in kind.methods
        if method not in (*kind.family._methods, "loglik", "score")
    ]
    bindings = tuple((k, bind(kind, k, rounding, k == "score")) for k in uses or usual)
    if name != whole.point_part and any(bound.work for _, bound in bindings):
        raise TypeError(f"only a family's first part may need scratch, but {name} does")
    return part_class(kind, bindings, stacked)
