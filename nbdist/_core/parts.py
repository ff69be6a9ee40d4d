"""Generate the class that represents a part (a nested distribution) inside kernels."""

import functools
import math
from typing import Any

from nbdist._core.declaration import arguments, has_kernel
from nbdist._core.kinds import Kind
from nbdist._jit import Struct, any_lane, kernel, like, zero
from nbdist._jit.decorator import is_kernel
from nbdist._jit.loops.formula import NUMBER
from nbdist._jit.text import Source, briefly_named
from nbdist.kernels import random
from nbdist.kernels.special.elementary import exp, weighted


@kernel(simd=True)
def _yes(self: Any) -> bool:
    return True


@kernel(simd=True)
def _no(self: Any) -> bool:
    return False


def _fields(source: Source, kind: Kind, bound: Any, owner: str, model: str) -> list[str]:
    """Return the text of a kernel's fields, with the numbers in the type of the `model`."""
    model = source.call(zero, model)
    return [
        source.call(like, model, f"{owner}.{k}") if kind.slot(k) == NUMBER else f"{owner}.{k}"
        for k in bound.fields
    ]


def _add_score(kind: Kind, bound: Any, simd: bool) -> Any:
    """Return the method that adds component k's weighted gradient at x to the accumulators.

    Its argument ``sums`` is the tuple ``(weight, *accumulators)``.
    """
    source, arrays = Source(), []
    numbers: list[str] = []
    for place, slot in enumerate(kind.gradients.values(), 1):
        own = f"sums[{place}]"
        if slot.pooled_from:
            index = f"min(k, len({own}[0]) - 1)"
            arrays.append(f"({own}[0][{index}], {own}[1][{index}], {own}[2])")
        else:
            (arrays if slot.rank else numbers).append(f"{own}[min(k, len({own}) - 1)]")
    weight = source.call(weighted, "sums[0]", source.call(like, "sums[0]", "responsibility"))
    args = [
        *_fields(source, kind, bound, "one", "x"),
        *arrays,
        *(["self.work"] if bound.work else []),
    ]
    source.lines += [
        "one = self[k]",
        f"found = {source.call(bound.formula.function, 'x', weight, *args)}",
    ]
    source.lines += [f"{own} += found[{place}]" for place, own in enumerate(numbers, 1)]
    return source.kernel("add_score", ["self", "k", "x", "responsibility", "sums"], simd)


def _add_boundary_score(kind: Kind, simd: bool) -> Any:
    """Return the method for points of probability 0 whose probability has a nonzero gradient.

    A rate of 0 cannot give a count of 1, yet that probability has a derivative in the rate. The
    family's `boundary_score` kernel returns it. ``exp(factor)`` is the component's proportion over
    the mixture's density.
    """
    source = Source()
    source.lines.append("pass")
    if has_kernel(kind.family, "boundary_score"):
        edge = kind.kernel("boundary_score")
        args = [source.call(like, "x", f"self[k].{name}") for name in arguments(edge)[1:]]
        weight = source.call(weighted, "sums[0]", source.call(exp, "factor"))
        source.lines += [
            f"if {source.call(any_lane, f'own == {source.refer(-math.inf)}')}:",
            f"    found = {source.call(edge, 'x', *args)}",
            *[
                f"    sums[{place + 1}][min(k, len(sums[{place + 1}]) - 1)] += "
                + source.call(weighted, f"found[{place}]", weight)
                for place in range(len(kind.gradients))
            ],
        ]
    return source.kernel("add_boundary_score", ["self", "k", "x", "own", "factor", "sums"], simd)


@functools.cache
def part_class(kind: Kind, bindings: tuple[tuple[str, Any], ...], stacked: bool) -> Any:
    """Return a part's class, from each method's binding. Index a `stacked` one for a component.

    Besides its fields it holds scratch, and a `place` that gives its draws a stream of their own.
    """
    simd = all(bound.formula.function.simd for _, bound in bindings)
    namespace: dict[str, Any] = {"fields": (*kind.fields, "work", "place"), "simd": simd}
    namespace["units"] = max(bound.work for _, bound in bindings)
    if stacked:
        source = Source()
        # A field that the components share has length 1.
        picks = [
            f"self.{k}[min(k, len(self.{k}) - 1)]" if kind.varies(k) else f"self.{k}"
            for k in kind.fields
        ]
        one = part_class(kind, bindings, False)
        source.lines.append(
            f"return {source.call(one, *picks, 'self.work', 'self.place + 256 * k')}"
        )
        namespace["__getitem__"] = source.kernel("pick", ["self", "k"], simd)
        if score := dict(bindings).get("score"):
            namespace["add_score"] = _add_score(kind, score, simd)
            namespace["add_boundary_score"] = _add_boundary_score(kind, simd)
    for method, bound in () if stacked else bindings:
        if method == "score":
            continue
        source = Source()
        args = _fields(source, kind, bound, "self", "x.unit" if method == "draw" else "x")
        args += ["out"] if bound.takes_out else []
        args += ["self.work"] if bound.work else []
        lead, more = "x", []
        if method == "draw":
            lead, more = source.call(random.branch, "x", "self.place", "n"), ["n=0"]
        source.lines.append(f"return {source.call(bound.formula.function, lead, *args)}")
        namespace[method] = source.kernel(method, ["self", "x", "out=None", *more], simd)
    namespace["is_discrete"] = _yes if kind.discrete else _no
    if kind.discrete and not stacked:
        namespace |= {
            k.replace("pdf", "pmf"): namespace[k] for k in ("logpdf", "pdf") if k in namespace
        }
    code = [each for each in namespace.values() if is_kernel(each)]
    return briefly_named(type("Part", (Struct,), namespace), *code, kind.fields)
