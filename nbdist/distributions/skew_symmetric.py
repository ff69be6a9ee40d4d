"""Any symmetric distribution, skewed by any odd function."""

import copy
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numba
import numpy as np
from numpy.typing import ArrayLike

from nbdist._core import binding
from nbdist._core.compiled import composite
from nbdist._core.distribution import ContinuousDistribution
from nbdist._core.family import Family
from nbdist._core.parameters import REAL, Domain, Parameter
from nbdist._engine import arrays
from nbdist._engine.apply import Counters
from nbdist._jit import Mask, Real, by_precision, kernel
from nbdist._jit.calls import cached
from nbdist._jit.compiler import wrapping
from nbdist.kernels import skew_symmetric
from nbdist.kernels.elementary import LOG_2

_NOISE = (1e-3, 1e-6)


def _negligible(flaw: str, subject: str, text: str) -> Domain:
    def negligible(size: Real) -> Mask:
        return size < by_precision(size, _NOISE)

    negligible.arguments = (flaw,)  # type: ignore[attr-defined]
    return Domain(kernel(negligible), text, subject)


@kernel
def _possible(log_normalizer: Real, tau: Real) -> Mask:
    return (log_normalizer <= 0.0) & ((tau != 0.0) | (abs(log_normalizer + LOG_2) < 1e-6))


_CONDITIONS = (
    _negligible("base_asymmetry", "base", "symmetric"),
    _negligible("w_evenness", "w", "odd"),
    _negligible("G_asymmetry", "G", "symmetric about 0"),
    Domain(_possible, "at most 0, and log(1/2) where tau is 0"),
)


class SkewSymmetric(ContinuousDistribution):
    """A symmetric distribution, skewed by an odd function.

    The density is f(x) / Z, with ``f = f0(x) G(w(x - centre) + tau)``. Z is 1/2 if `tau` is 0.

    Parameters
    ----------
    base : distribution
        Gives f0. It is symmetric about its centre: its `loc` or `mean` parameter, or 0 if
        it has neither. Its points may be numbers, vectors or matrices.
    w : callable
        An odd ``@njit`` function from a point to a number.
    G : distribution
        Univariate and symmetric about 0; its cdf is used.
    tau : array_like
    log_normalizer : array_like, optional
        log Z. Where `tau` is not 0, it is found by quadrature if points are numbers and the
        constructor runs in Python, and must be given otherwise.

    Notes
    -----
    Where `tau` is not 0, a draw takes 1 / Z tries on average, and Z below 1e-4 is refused.

    Examples
    --------
    >>> import numba
    >>> cubic = numba.njit(lambda x: x**3 - x)
    >>> dist = nbdist.SkewSymmetric(nbdist.Normal(), cubic, nbdist.Normal())
    >>> dist.pdf([-0.5, 0.5]).round(4)
    array([0.455 , 0.2491])
    """

    _parts: ClassVar[dict[str, type[Family]]]
    w: ClassVar[Any]
    """The odd function."""

    def __new__(
        cls, base: Any, w: Any, G: Any, tau: Any = 0.0, log_normalizer: Any = None
    ) -> "SkewSymmetric":
        return object.__new__(specialise(type(base), _jitted(w), type(G)))

    def __init__(
        self,
        base: ContinuousDistribution,
        w: Callable[..., Any],
        G: ContinuousDistribution,
        tau: ArrayLike = 0.0,
        log_normalizer: ArrayLike | None = None,
    ) -> None:
        values = {f"base_{name}": value for name, value in base._values.items()}
        values |= {f"G_{name}": value for name, value in G._values.items()}
        values["tau"] = self._parameters["tau"].take(tau, "raise")
        centre = centre_name(type(base))
        origin = np.zeros(base.event_shape, base.dtype) if base.event_shape else 0.0
        values["centre"] = base._values[centre] if centre else origin
        given = -LOG_2 if log_normalizer is None else log_normalizer
        values["log_normalizer"] = self._parameters["log_normalizer"].take(given, "raise")
        self._hold(values, base._singular)
        for condition in self.constraints:
            self._require(condition)
        if log_normalizer is None and np.any(values["tau"]):
            if self.event_shape:
                raise ValueError(
                    "log_normalizer must be given where tau is not 0 and x is an array"
                )
            found = [_integrate(self[i]) for i in np.ndindex(self.batch_shape)]
            log_z = np.reshape(found, self.batch_shape).astype(self.dtype)
            log_z.setflags(write=False)
            self._hold(
                values | {"log_normalizer": log_z if log_z.ndim else float(log_z)}, base._singular
            )

    def _part(self, prefix: str) -> Any:
        part = object.__new__(self._parts[prefix])
        vars(part)["valid"] = self.valid
        values = {name: self._values[f"{prefix}_{name}"] for name in part._parameters}
        part._hold(values, self._singular if part.singular_modes else "raise")
        return part

    @property
    def base(self) -> Any:
        """The symmetric distribution."""
        return self._part("base")

    @property
    def G(self) -> Any:
        """The distribution whose cdf does the skewing."""
        return self._part("G")

    def _constructor(self) -> tuple[Any, Mapping[str, Any]]:
        numbers = {name: self._values[name] for name in ("tau", "log_normalizer")}
        return SkewSymmetric, {"base": self.base, "w": self.w, "G": self.G} | numbers

    def _sample(self, counters: Counters, size: Any, out: Any) -> Any:
        rate = np.exp(self._float64("log_normalizer"))
        if self.valid and np.any(hopeless := rate < skew_symmetric.RAREST):
            index, where = arrays.first_index(hopeless)
            raise ValueError(
                f"the rejection rate is hopeless: the sampler would accept {rate[index]:.1e}"
                f" of its tries{where}"
            )
        draws = super()._sample(counters, size, out)
        if (
            self.valid
            and isinstance(draws, np.ndarray | np.generic)
            and np.isnan(np.max(draws, initial=0))
        ):
            raise ValueError("the rejection rate is hopeless: log_normalizer is too large")
        return draws

    @staticmethod
    def _type_construction(context: Any, base: Any, w: Any, G: Any, tau: Any, log_z: Any) -> Any:
        family = specialise(
            composite.family_of(base), composite.function_of(w), composite.family_of(G)
        )
        if composite.is_none(log_z) and not isinstance(tau, numba.types.Omitted):
            raise numba.TypingError("in compiled code, give log_normalizer whenever you give tau")
        centre = centre_name(base.family)
        extra: dict[str, Any] = {
            "tau": 3,
            "log_normalizer": -LOG_2 if composite.is_none(log_z) else 4,
        }
        extra["centre"] = f"base_{centre}" if centre else 0.0
        return composite.construct(
            family, context, (base, w, G, tau, log_z), {"base": 0, "G": 2}, extra
        )


def centre_name(family: type[Family]) -> str | None:
    """Return the parameter about which a family's symmetric members are symmetric."""
    return next((name for name in ("loc", "mean") if name in family._parameters), None)


@functools.cache
def _jitted(w: Any) -> Any:
    if not callable(w):
        raise TypeError(f"w must be a function, not {type(w).__name__}")
    return w if hasattr(w, "py_func") else numba.njit(w)


def _renamed(function: Any, names: tuple[str, ...], prefix: str) -> Any:
    def renamed(*args: Any) -> Any:
        return function(*args)

    renamed.arguments = tuple(n if n in ("out", "work") else f"{prefix}_{n}" for n in names)  # type: ignore[attr-defined]
    return wrapping(function, tag=prefix)(renamed)


@cached
def specialise(base: Any, w: Any, G: Any) -> Any:
    """Return the subclass for one choice of families and function, with their fields prefixed."""
    for name, family, needs in (("base", base, "draw"), ("G", G, "logcdf")):
        if not (issubclass(family, ContinuousDistribution) and needs in binding.methods(family)):
            raise TypeError(
                f"{name} must be a continuous distribution with {needs}, not {family.__name__}"
            )
    members: dict[str, Any] = {}
    derived, conditions, steps, names = {}, [], [], []
    for prefix, family in (("base", base), ("G", G)):
        members |= {f"{prefix}_{n}": copy.copy(p) for n, p in family._parameters.items()}
        for name in binding.derived(family):
            derived[f"{prefix}_{name}"] = _renamed(*binding.resolve(family, name), prefix)
        for condition in family.constraints:
            accepts = _renamed(condition.accepts, binding.arguments(condition.accepts), prefix)
            conditions.append(condition._replace(accepts=accepts))
    for prefix, family, method in (
        ("base", base, "logpdf"),
        ("base", base, "draw"),
        ("G", G, "logcdf"),
    ):
        bound = binding.bind(family, method)
        steps.append((bound.formula.function, len(bound.fields)))
        names += [f"{prefix}_{name}" for name in bound.fields]
    parts = skew_symmetric.Parts(steps[0], steps[1], steps[2], w, len(base.event_axes))
    kernels = skew_symmetric.build(parts, tuple(names))
    vars(kernels).update(derived)
    members |= {
        "centre": Parameter(REAL, base.event_axes),
        "tau": Parameter(REAL),
        "log_normalizer": Parameter(REAL),
        "kernels": kernels,
        "event_axes": base.event_axes,
        "singular_modes": base.singular_modes,
        "constraints": (*conditions, *_CONDITIONS),
        "_eager": tuple(derived),
        "w": staticmethod(w),
        "_parts": {"base": base, "G": G},
        "_compiled_attributes": {
            "base": functools.partial(composite.part, "base", base),
            "w": functools.partial(composite.function, w),
            "G": functools.partial(composite.part, "G", G),
        },
        "__module__": __name__,
        "__qualname__": f"SkewSymmetric[{base.__name__}, {w.__qualname__}, {G.__name__}]",
    }
    return type("SkewSymmetric", (SkewSymmetric,), members)


def _integrate(dist: SkewSymmetric) -> float:
    """Return log Z, integrating over the logarithm of the distance from the centre.

    In that variable every scale and every tail has a modest width, so a grid finds the mass.
    """
    from scipy.integrate import quad

    if not dist._values["tau"]:
        return -LOG_2
    centre = dist._float64("centre")

    def log_integrand(t: Any) -> Any:
        sides = dist.log_weight(centre + np.multiply.outer([-1.0, 1.0], np.exp(t)))
        return np.logaddexp(*sides) + t

    with np.errstate(all="ignore"):
        grid = np.arange(-700, 700, 1 / 32)
        values = np.nan_to_num(log_integrand(grid), nan=-np.inf, neginf=-np.inf)
        peak = values.max()
        if peak == -np.inf:
            raise ValueError("tau leaves no mass at all")
        low, *_, high = np.repeat(grid[values > peak - 40], 2)
        near = grid[values.argmax()] + np.linspace(-1, 1, 17)
        breaks = np.concatenate([np.arange(low, high), near[(near > low) & (near < high)]])
        total, error, *_ = quad(
            lambda t: np.exp(log_integrand(t) - peak),
            low - 1,
            high + 1,
            points=breaks,
            epsabs=0,
            epsrel=1e-12,
            limit=len(breaks) + 500,
            full_output=True,
        )
    if not error <= 1e-8 * total:
        raise ValueError("the normaliser's integral does not converge: give log_normalizer")
    return min(0.0, peak + math.log(total))
