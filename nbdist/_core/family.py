"""The machinery under every distribution: its parameters, and the road from them to kernels."""

import collections
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from nbdist._core import binding, plain
from nbdist._core.binding import Binding, bind
from nbdist._core.covariance import Covariance
from nbdist._core.immutable import Immutable, show
from nbdist._core.packing import MATRIX
from nbdist._core.parameters import Domain, Parameter, measure
from nbdist._engine import arrays
from nbdist._engine.apply import SMALL_POINT, Counters, apply
from nbdist._engine.arrays import F32, F64
from nbdist._engine.few import FewPoints
from nbdist._engine.routing import backend


class Family(Immutable):
    """Holds checked parameters, derives constants from them, and runs kernels on both."""

    kernels: Any
    """A module or class that holds the family's kernels."""
    event_axes: ClassVar[str] = ""
    """A letter for each axis of a point, from the parameters' axes."""
    constraints: ClassVar[tuple[Domain, ...]] = ()
    """Conditions on several fields, which each kernel names as its arguments."""
    singular_modes: ClassVar[tuple[str, ...]] = ()
    """What the constructor's ``singular`` may be, if it has one; the default first."""

    _parameters: ClassVar[dict[str, Parameter]] = {}
    _plan: ClassVar[Any] = None
    _discrete: ClassVar[bool] = False
    _on_subclass: ClassVar[list[Callable[[type], None]]] = []
    _compiled_attributes: ClassVar[dict[str, Callable[..., Any]]] = {}
    Gradient: ClassVar[Any]

    batch_shape: tuple[int, ...]
    """The shape to which the parameters broadcast, without their event axes."""
    event_shape: tuple[int, ...]
    """The shape of one point."""
    dtype: np.dtype[Any]
    """The precision of draws and moments."""
    valid: bool = True
    """False only for a distribution that compiled code built from bad parameters."""

    _singular: str
    _precision: np.dtype[Any] | None
    _fields: dict[Any, Any]
    _quick: dict[Any, Any]
    _origin: str = ""
    """The class method that built it, if gradients are to be in that method's parameters."""

    def __init_subclass__(cls) -> None:
        own = {name: value for name, value in vars(cls).items() if isinstance(value, Parameter)}
        cls._parameters = cls._parameters | own
        cls._plan = plain.plan(cls)
        cls.Gradient = gradient_type(cls, "Gradient", *cls._parameters)
        for announce in cls._on_subclass if cls.__init__ is not Family.__init__ else ():
            announce(cls)

    def __init__(self, singular: str = "raise", **values: Any) -> None:
        if singular != "raise" and singular not in self.singular_modes:
            raise ValueError(f"singular must be one of {self.singular_modes}, not {singular!r}")
        if not (self._plan and plain.hold(self.__dict__, self._plan, values, singular)):
            parameters = self._parameters.items()
            self._hold({k: p.take(values[k], singular) for k, p in parameters}, singular)
        for condition in self.constraints:
            self._require(condition)

    def _hold(self, values: dict[str, Any], singular: str) -> None:
        family: Any = type(self)
        shapes, fields, precision = [], {}, None
        for name, parameter in self._parameters.items():
            value = values[name]
            shapes.append(parameter.shape(value))
            fields[name] = parameter.operand(value)
            if type(value) is not float and precision is not F64:
                precision = F32 if value.dtype.itemsize == 4 else F64
        state = self.__dict__
        state["batch_shape"], state["event_shape"] = measure(family, *shapes)
        state["_values"], state["_singular"] = values, singular
        state["_fields"], state["_quick"] = fields, {}
        state["_precision"], state["dtype"] = precision, F64 if precision is None else precision

    @functools.cached_property
    def _values(self) -> dict[str, Any]:
        """The checked parameters, which `_hold` sets. Scoring needs only the fields."""
        return plain.values_of(self._plan, self._fields, self.event_shape)

    def _require(self, condition: Domain) -> None:
        fields = {name: self._field(name) for name in binding.arguments(condition.accepts)}
        if (accepted := condition.accepts(*fields.values())) is not True and not np.all(accepted):
            index, where = arrays.first_index(np.logical_not(accepted))
            shape = np.shape(accepted)
            found = [f"{k} = {np.broadcast_to(v, shape)[index]}" for k, v in fields.items()]
            raise ValueError(
                f"{condition.subject or next(iter(fields))} must be {condition.text}:"
                f" {', '.join(found)}{where}"
            )

    def _with(self, values: dict[str, Any]) -> Self:
        """Return a distribution like this one, with values that are already checked."""
        other = object.__new__(type(self))
        vars(other).update({k: v for k, v in vars(self).items() if k in ("valid", "_origin")})
        other._hold(values, self._singular)
        return other

    def _field(self, name: str) -> Any:
        """Return a parameter as kernels take it, or a derived constant in float64."""
        fields = self._fields
        if name not in fields:
            bound = bind(type(self), name)
            if self.batch_shape and (shape := self._batch_of(bound.fields)):
                out = np.empty(shape + self.event_shape * bound.takes_out)
                self._apply(bound, None, [out], shape, F64)
                fields[name] = out
            else:
                fields[name] = self._derive_one(bound)
        return fields[name]

    def _derive_one(self, bound: Binding) -> Any:
        if not bound.takes_out:
            return bound.entry(F64)(self._arguments(bound, F64))
        out = np.empty(self.event_shape)
        bound.entry(F64)(self._arguments(bound, F64, out))
        return out

    def _batch_of(self, fields: tuple[str, ...]) -> tuple[int, ...]:
        shapes = {name: np.shape(self._field(name)) for name in fields}
        ranks = {name: binding.slot(type(self), name).rank for name in fields}
        return arrays.broadcast(**{k: s[: len(s) - ranks[k]] for k, s in shapes.items()})

    def _arguments(self, bound: Binding, dtype: np.dtype[Any], *out: Any) -> tuple[Any, ...]:
        """Return what follows the point in a call to `Binding.entry`."""
        args, fields = [], self._fields
        for name in bound.fields:
            field = fields[name] if name in fields else self._field(name)
            differs = type(field) is np.ndarray and field.dtype is not dtype
            args.append(arrays.clean(field, dtype) if differs else field)
        if bound.work:
            return (*args, *out, np.empty(bound.work * math.prod(self.event_shape), dtype))
        return (*args, *out)

    def _apply(
        self, bound: Binding, lead: Any, outs: list[Any], shape: tuple[int, ...], dtype: Any
    ) -> None:
        """Run a kernel. `lead` is its point or stream, and `outs` are in its slots' order."""
        operands = [] if lead is None else [lead]
        operands += [np.asarray(self._field(name)) for name in bound.fields]
        remaining = iter(outs)
        for slot in bound.formula.slots[len(operands) :]:
            operands.append(
                next(remaining) if slot.is_output else bound.work * math.prod(self.event_shape)
            )
        apply(bound.formula, operands, shape, dtype)

    def _points(self, x: Any) -> tuple[Any, tuple[int, ...], np.dtype[Any]]:
        """Return `x` as an operand, the batch shape of the result, and its precision."""
        points = arrays.source(x, "x")
        return points, *self._fit_points(x, points)

    def _fit_points(self, x: Any, points: Any) -> tuple[tuple[int, ...], np.dtype[Any]]:
        self._require_density()
        split = points.ndim - len(self.event_shape)
        if split < 0 or points.shape[split:] != self.event_shape:
            raise ValueError(
                f"x has shape {points.shape}, but a point has shape {self.event_shape}"
            )
        shape = arrays.broadcast(x=points.shape[:split], parameters=self.batch_shape)
        return shape, arrays.promote(self._precision, arrays.precision(x, points))

    def _evaluate(self, method: str, x: Any, out: Any = None) -> Any:
        """Run the kernel behind `method` at each point of `x`."""
        if out is None and not self.batch_shape:
            # The short ways for one clean point, or a few: samplers written in Python live here.
            if type(x) is np.ndarray:
                lone = x.shape == self.event_shape != () and x.dtype is self.dtype
            else:
                lone = not self.event_shape and (type(x) is float or type(x) is self.dtype.type)
            if lone and (quick := self._quick.get(method) or self._prepare(method)):
                entry, args, number = quick
                return number(entry((x, *args)))
            if (result := self._on_few(method, x)) is not None:
                return result
        if elsewhere := backend(x):
            return elsewhere.evaluate(self, method, x, out)
        bound = bind(type(self), method)
        points, shape, dtype = self._points(x)
        whole = shape + self.event_shape * bound.takes_out
        result = arrays.output(out, whole, dtype, points, in_place=not self.event_shape)
        if self.valid:
            self._apply(bound, points, [result], shape, dtype)
        else:
            result[...] = -np.inf if method in binding.LOG_DENSITIES else np.nan
        return result[()] if out is None else out

    def _require_density(self) -> None:
        """Raise if this member of the family cannot score points."""

    def _prepare(self, method: str) -> tuple[Any, ...] | None:
        self._require_density()
        bound, dtype = bind(type(self), method), self.dtype
        if bound.takes_out or not self.valid:
            return None
        # The call holds the GIL, so threads can share its scratch.
        quick = self._quick[method] = bound.entry(dtype), self._arguments(bound, dtype), dtype.type
        return quick

    def _few(self, method: str) -> FewPoints | None:
        """Return the short way to run a method on a few points, if there is one."""
        if self.batch_shape or not self.valid or math.prod(self.event_shape) > SMALL_POINT:
            return None
        if (few := self._quick.get((method,))) is None:
            bound = bind(type(self), method)
            fields = [arrays.clean(np.asarray(self._field(k)), self.dtype) for k in bound.fields]
            result = F64 if method in ("loglik", "score") else self.dtype
            result = np.dtype(int) if self._discrete and method == "draw" else result
            few = FewPoints(bound.formula, fields, bound.work, self.event_shape, self.dtype, result)
            self._quick[(method,)] = few
        return few

    def _few_for(self, method: str, x: Any) -> FewPoints | None:
        """Return `_few` if `x` is a clean and short row of points."""
        clean = type(x) is np.ndarray and x.dtype is self.dtype and x.flags.aligned
        if clean and x.ndim and x.shape[1:] == self.event_shape and 0 < x.size <= 2**16:
            self._require_density()
            if (few := self._few(method)) and len(x) <= few.most:
                return few
        return None

    def _on_few(self, method: str, x: Any) -> Any:
        """Return a method's result by the short way, or None."""
        if type(x) is np.ndarray and x.shape == self.event_shape:
            few = self._few_for(method, row := x[None])
            return few(row[None], ()) if few else None
        return few(x[None], (len(x),)) if (few := self._few_for(method, x)) else None

    def _sample(self, counters: Counters, size: Any, out: Any) -> Any:
        """Fill an array with draws, which take consecutive counters in C order."""
        lone = size is None or (type(size) is tuple and not size)
        if lone and out is None and (few := self._few("draw")):
            return few((*counters, 1, 1), ())
        if elsewhere := backend(out):
            return elsewhere.sample(self, counters, size, out)
        shape, dtype = self._fit_draws(size, getattr(out, "shape", None))
        result = arrays.output(out, shape + self.event_shape, dtype)
        if self.valid:
            self._apply(bind(type(self), "draw"), counters, [result], shape, self.dtype)
        else:
            result[...] = np.nan
        return result[()] if out is None else out

    def _fit_draws(self, size: Any, out_shape: Any) -> tuple[tuple[int, ...], np.dtype[Any]]:
        if size is not None:
            shape = np.broadcast_shapes(size)
        elif out_shape is not None:
            shape = out_shape[: max(0, len(out_shape) - len(self.event_shape))]
        else:
            shape = self.batch_shape
        if arrays.broadcast(size=shape, parameters=self.batch_shape) != shape:
            raise ValueError(
                f"parameters of batch shape {self.batch_shape} do not fit size {shape}"
            )
        return shape, np.dtype(int) if self._discrete and self.valid else self.dtype

    def _spread(self, value: Any, event_shape: tuple[int, ...] = ()) -> Any:
        """Return a new array of this distribution's dtype, with its batch shape."""
        value = np.broadcast_to(value if self.valid else np.nan, self.batch_shape + event_shape)
        with np.errstate(over="ignore"):
            return value.astype(self.dtype)[()]

    def _float64(self, name: str) -> NDArray[np.float64]:
        """Return a parameter that is not a matrix, or a derived field, for NumPy formulas."""
        return np.asarray(self._field(name), F64)

    def astype(self, dtype: DTypeLike) -> Self:
        """Return the distribution with float32 or float64 parameters. Factors are kept."""
        dtype = arrays.float_type(dtype)
        values = {name: p.cast(self._values[name], dtype) for name, p in self._parameters.items()}
        other = self._with(values)
        if self.valid:
            Family.__init__(other, self._singular, **values)
        return other

    def __getitem__(self, index: Any) -> Self:
        """Return some members of the batch; `index` is any NumPy index."""
        shape = np.broadcast_to(0, self.batch_shape)[index].shape
        parameters = self._parameters.items()
        other = self._with(
            {k: p.pick(self._values[k], self.batch_shape, index) for k, p in parameters}
        )
        if other.batch_shape != shape:
            raise IndexError("a distribution with no batch axes cannot be indexed")
        return other

    def _constructor(self) -> tuple[Any, Mapping[str, Any]]:
        """Return the public callable and keywords that build this distribution again."""
        values = dict(self._values)
        for name, value in values.items():
            plain = isinstance(value, Covariance) and value._form is MATRIX
            values[name] = value.matrix if plain and value.dtype == value._given_dtype else value
        if self.singular_modes and self._singular != self.singular_modes[0]:
            values["singular"] = self._singular
        return type(self), values

    def __reduce__(self) -> tuple[Any, ...]:
        build, keywords = self._constructor()
        return functools.partial(build, **keywords), ()

    def __repr__(self) -> str:
        build, keywords = self._constructor()
        listed = [f"{name}={show(value)}" for name, value in keywords.items()]
        return f"{build.__qualname__}({', '.join(listed)})"


def gradient_type(owner: type, name: str, *fields: str) -> Any:
    """Return a named tuple for gradients, which pickles as an attribute of `owner`."""
    result = collections.namedtuple(name, fields, module=owner.__module__)  # type: ignore[misc]
    result.__qualname__ = f"{owner.__qualname__}.{name}"
    return result
