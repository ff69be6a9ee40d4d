"""`Box`: any vector law that has a joint cdf, together with the lower limits and the tolerance."""

import contextlib
import math
import numbers
import warnings
from typing import Any

import numpy as np

from nbdist._core import calls
from nbdist._core.distribution import Distribution
from nbdist._core.domains import Domain
from nbdist._core.members import MatrixParameter, Parameter, Singular
from nbdist._core.methods import method
from nbdist._engine import arrays, labels
from nbdist._engine.arrays import F32, F64
from nbdist._engine.backends import backend
from nbdist._jit import Mask, Real, kernel
from nbdist._jit.loops import threads
from nbdist._jit.loops.waiting import interruptibly
from nbdist.kernels.box import family
from nbdist.kernels.box.accuracy import WORTHLESS, missed
from nbdist.kernels.box.accuracy import AccuracyWarning as AccuracyWarning
from nbdist.kernels.box.estimate import MOST_COORDINATES
from nbdist.kernels.box.sobol import REPLICATES

TOO_WIDE = f"a joint probability can have at most {MOST_COORDINATES} coordinates"
BAD_TOLERANCE = "rtol must lie between 0 and 1"
_THREADED = 5  # the fewest coordinates for which one box starts threads
_FEW = 4  # so many boxes do not repay the thread that `interruptibly` starts


@kernel
def _is_anything(x: Real) -> Mask:
    return (x == x) | (x != x)


_ANY = Domain(_is_anything, "a number")


class Box(Distribution):
    """Its values come from a distribution that has checked them. `lower` may hold NaN.

    `accuracy` has 1 if that distribution is in float32, and then the tolerance. `pool` is that of
    `threads.lend`: a float64 holds any address that a process has.
    """

    lower: Parameter = Parameter(_ANY, "d")
    df: Parameter = Parameter(_ANY)
    loc: Parameter = Parameter(axes="d")
    scale: MatrixParameter = MatrixParameter("d", elliptical=True)
    alpha: Parameter = Parameter(axes="d")
    tau: Parameter = Parameter()
    form: Parameter = Parameter()
    accuracy: Parameter = Parameter(axes="e")
    pool: Parameter = Parameter()
    singular: Singular = Singular(default="any")
    event_axes = "d"
    kernels = family

    @method(sized_by="accuracy", heavy=True)
    def estimate(self, x: Any, out: Any = None, work: Any = None) -> Any:
        """Return the logarithm of each box's probability, and its estimated error."""

    def _field(self, name: str) -> Any:
        """Return it as compiled code would have it, so that both give the same bits."""
        field, narrow = super()._field(name), self._values["accuracy"].flat[0]
        return (
            arrays.clean(np.asarray(field), F32)
            if narrow and name not in ("lower", "accuracy", "pool")
            else field
        )

    def _require_density(self, what: str = "") -> None:
        """Accept any matrix, as a probability needs only its root."""


def sources(cls: Any) -> dict[str, Any]:
    """Return what a family gives to `Box`: the names of its own members, or constants."""
    own = {name: name for name in ("df", "alpha", "tau") if name in cls._members}
    found = {"df": np.inf, "alpha": cls._centre, "tau": 0.0, "form": cls._slant, "pool": 0.0} | own
    return found | {"loc": cls._centre, "scale": cls._matrix}


def report(errors: Any, tolerance: float, what: str, stacklevel: int) -> None:
    """Warn of the worst error estimate if it misses the tolerance, or refuse if it is worthless."""
    if np.any(failed := errors > min(tolerance, WORTHLESS)):
        index, where = arrays.first_index(errors == errors[failed].max())
        if errors[index] > WORTHLESS:
            raise ValueError(
                f"{what}{where} could not be estimated to one digit: its relative error is put at"
                f" {errors[index]:.1e}. Limit fewer coordinates, or use a better conditioned matrix"
            )
        others = f", as did {failed.sum() - 1} more" * bool(failed.sum() > 1)
        message = missed(what + where, errors[index], tolerance, others)
        warnings.warn(message, AccuracyWarning, stacklevel=stacklevel + 1)


def _finish(found: Any, rtol: Any, as_log: bool, real: Any) -> Any:
    report(found[..., 1], rtol, "the probability", 4)
    with np.errstate(over="ignore", under="ignore"):
        return np.array(found[..., 0] if as_log else np.exp(found[..., 0]), real)[()]


def probability(dist: Any, x: Any, lower: Any, rtol: Any, as_log: bool) -> Any:
    """Do as `Closed.cdf`, or `logcdf`."""
    (d,), known = dist.event_shape, dict(dist._labels)
    if d > MOST_COORDINATES:
        raise ValueError(f"{TOO_WIDE}, not {d}: take a marginal")
    if not (isinstance(rtol, numbers.Real) and 0 < float(rtol) < 1):
        raise ValueError(f"{BAD_TOLERANCE}, but is {rtol!r}")
    if arrays.is_on_device(x) or arrays.is_on_device(getattr(x, "_meta", None)):
        raise TypeError("joint probabilities are for the CPU: copy x to the host")
    lower = -np.inf if lower is None else lower
    low = arrays.floats(labels.matched(known, "lower", lower, "d"), "lower")
    if low.ndim and low.shape[-1] != d:
        raise ValueError(f"lower has shape {low.shape}, but a point has shape {(d,)}")
    values = {
        name: dist._values[each] if isinstance(each, str) else each
        for name, each in sources(type(dist)).items()
    }
    values |= {"lower": low if low.ndim else np.full(d, low), "singular": "any"}
    values["accuracy"] = np.array([dist.dtype == F32, rtol], F64)
    box = object.__new__(Box)
    vars(box).update(valid=dist.valid, _labels=known)
    lazy = backend(x)
    points = lazy.adopt(x, "x") if lazy else arrays.source(x, "x")
    # The engine gives each thread boxes of its own. Too few are shared out by their replicates.
    boxes = max(map(math.prod, (points.shape[:-1], low.shape[:-1], dist.batch_shape)))
    is_slow = not lazy and d + (values["form"] != family.PLAIN) + ("df" in dist._members) > 2
    few = is_slow and (
        1 < boxes <= _FEW or (d >= _THREADED and boxes < min(threads.MOST, REPLICATES))
    )
    with threads.lend() if few else contextlib.nullcontext((0, 1)) as (pool, _):
        values["pool"] = float(pool)
        box._hold({name: values[name] for name in Box._members})
        found = interruptibly(
            lambda: calls.run(box, "estimate", x), is_slow and boxes > 1 and not few
        )
    real = arrays.promote(dist.dtype, arrays.precision(x, points), arrays.precision(lower, low))
    if lazy:
        return found.map_blocks(_finish, rtol, as_log, real, dtype=real, drop_axis=found.ndim - 1)
    return _finish(found, rtol, as_log, real)
