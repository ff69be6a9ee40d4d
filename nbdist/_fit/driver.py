"""Maximum likelihood: check the input, run the family's method, and report what it found."""

import inspect
import math
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from nbdist._core.covariance.covariance import Covariance
from nbdist._core.declaration import arguments, has_kernel
from nbdist._core.layout import match_labels
from nbdist._core.members import Dimension, MatrixParameter, Parameter, Singular
from nbdist._core.wiring import Argument, wiring
from nbdist._engine import labels
from nbdist._engine.arrays import F64
from nbdist._fit import general, progress
from nbdist._fit.rows import Rows
from nbdist._fit.sample import Found, Sample, Values

M = TypeVar("M", bound=Callable[..., Any])


class FitWarning(UserWarning, RuntimeWarning):
    """A fit ended on a boundary of its parameters, was penalised, or did not converge."""


class Method(NamedTuple):
    """A way to fit, and the class that it was written for."""

    function: Callable[..., Any]
    family: Any
    streams: bool = False


def fits(*families: Any, streams: bool = False) -> Callable[[M], M]:
    """Make a function the method by which ``fit`` finds some families' parameters.

    It is called as ``method(family, sample, fixed)``, and returns the free parameters by name.
    ``sample.x`` has the checked rows, ``sample.mean(values)`` averages over them with their
    weights, and `fixed` has the pinned parameters. Its keyword-only arguments become options of
    ``fit``. With `streams`, which is for nbdist's own methods, it gets `Rows` for the sample.
    """

    def decorate(function: M) -> M:
        for family in families:
            family._fit_method = Method(function, family, streams)
        return function

    return decorate


def _method(cls: Any) -> Method:
    """Return the method that a class inherits, unless it has changed the law since."""
    method = getattr(cls, "_fit_method", None)
    facts = "kernels", "_members", "support", "constraints"
    if method and all(getattr(cls, k) == getattr(method.family, k) for k in facts):
        return method
    if not has_kernel(cls, "score"):
        raise TypeError(
            f"{cls.__name__} cannot be fitted, as it has no score kernel and no method from fits"
        )
    return Method(general.fit, cls)


def _pinned(family: Any, lengths: dict[str, int], given: Values) -> Values:
    """Check the fixed parameters, and return them in float64 with the dimensions that x gives."""
    members = family._members
    modes = next((m.choices for m in members.values() if isinstance(m, Singular)), ())
    fixed = {k: lengths[k] for k, m in members.items() if isinstance(m, Dimension) and k in lengths}
    for name, value in given.items():
        member = members[name]
        value = member.take(value, "subspace" if "subspace" in modes else "raise")
        shape = (member.describe(value) or [()])[0]
        wanted = tuple(
            lengths.get(axis, n)
            for axis, n in zip(member.axes, shape[-len(member.axes) :], strict=False)
        )
        if member.slot and shape != wanted:
            raise ValueError(f"{name} has shape {shape}, but x calls for shape {wanted}")
        fixed[name] = member.cast(value, F64)
    return fixed


def _set_by_constructor(cls: Any, given: Values) -> Values:
    """Return the parameters that a handwritten constructor fixes, as a Cauchy's does a t's df."""
    free = [k for k, member in cls._members.items() if member.has_gradient and k not in given]
    if (wired := wiring(cls)) is None:
        unknown = [k for k in free if k not in arguments(cls)]
    else:
        passed = [each.name for each in wired.values() if isinstance(each, Argument)]
        unknown = [k for k in free if passed.count(getattr(wired[k], "name", "")) > 1]
    if unknown:
        raise TypeError(
            f"{cls.__name__} cannot be fitted, as its constructor derives {unknown[0]} from others"
        )
    return {
        name: value
        for name, value in (wired or {}).items()
        if name != "singular" and not isinstance(value, Argument)
    }


def _fewest_rows(family: Any, lengths: dict[str, int], fixed: Values) -> int:
    """Count one row for each free parameter, and for a matrix as many as give it full rank."""
    unfitted = (*fixed, *(family.support.bounds or ()))
    free = [m for k, m in family._members.items() if m.has_gradient and k not in unfitted]
    size = math.prod(lengths[axis] for axis in family.event_axes)
    sides = [lengths.get(m.axes[0], 1) for m in free if isinstance(m, MatrixParameter)]
    return max(1, len(free) - len(sides) + max((-(-d * d // size) for d in sides), default=0))


def reported(name: str, shown: bool, work: Callable[[], tuple[Any, str]]) -> Any:
    """Do a fit's work under its progress bar, and warn its caller of the cause that it gives."""
    with progress.shown(name, shown), np.errstate(all="ignore"):
        dist, cause = work()
    if cause:
        warnings.warn(f"{name}: {cause}", FitWarning, stacklevel=3)
    return dist


def fit(
    cls: Any, x: Any, weights: Any, given: Values, way: Method | None = None
) -> tuple[Any, str]:
    """Fit a class to data, as `Distribution.fit` describes. Also return a cause for a warning."""
    (method, family, streams), given, members = way or _method(cls), dict(given), cls._members
    accepted = inspect.signature(method).parameters.values()
    options = {
        p.name: given.pop(p.name) for p in accepted if p.kind is p.KEYWORD_ONLY and p.name in given
    }
    mode = (
        {"singular": given.pop("singular")} if "singular" in given.keys() & members.keys() else {}
    )
    for name in given.keys() - members.keys():
        listed = ", ".join(k for k, member in members.items() if not isinstance(member, Singular))
        raise TypeError(f"{cls.__name__} has no parameter {name!r} to fix, only {listed}")

    given = _set_by_constructor(cls, given) | given

    # A factored matrix sets the order of the columns, and failing that the data does.
    factored = {name: value for name, value in given.items() if isinstance(value, Covariance)}
    known: labels.Labels = {}
    match_labels(cls, known, factored)
    x = labels.matched(known, "x", x, cls.event_axes)
    data = x, labels.matched(known, "weights", weights), cls.event_axes
    offered = any(p.name == "missing" for p in accepted)
    missing = bool(options.get("missing")) if offered else None
    sample = Rows.of(*data, missing, known.get("d")) if streams else Sample.of(*data)
    known = labels.of_points(known)
    lengths = dict(zip(cls.event_axes, sample.event_shape, strict=True))
    fixed = _pinned(cls, lengths, match_labels(cls, known, given))
    eased = streams and (options.get("ridge") or options.get("factors") or way)
    if sample.rows < (fewest := min(_fewest_rows(cls, lengths, fixed), 2 if eased else math.inf)):
        count, hint = sample.count_kept, ", or a ridge=" * (streams and fewest > 3)
        raise ValueError(
            f"too few rows: x has {count} with a positive weight, and needs {fewest}{hint}"
        )
    values, cause = {}, ""
    if any(member.has_gradient and name not in fixed for name, member in members.items()):
        found = method(family, sample, fixed, **options)
        values, cause = found if isinstance(found, Found) else (found, "")
    # A Python float would let float32 points be scored in float32.
    values = {
        k: members[k].cast(v, F64) if isinstance(members[k], Parameter) else v
        for k, v in values.items()
    }
    return cls._build(values | fixed | mode, known), cause
