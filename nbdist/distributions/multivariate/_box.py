"""The probability of a box from Python: conversion, labels, threads and messages."""

import contextlib
import dataclasses
import math
import numbers
import warnings
from typing import Any, Self

import numpy as np

from nbdist._core.boxes import BAD_TOLERANCE, TOO_WIDE, bind_box
from nbdist._engine import arrays, labels
from nbdist._engine.apply import apply
from nbdist._engine.arrays import F32, F64, Floats
from nbdist._engine.backends import backend
from nbdist._jit.loops import threads
from nbdist._jit.loops.waiting import interruptibly
from nbdist.kernels.box.accuracy import LARGEST_ERROR, AccuracyWarning, warning_text
from nbdist.kernels.box.estimate import MOST_COORDINATES
from nbdist.kernels.box.sobol import REPLICATES

_THREADED = 5  # the fewest coordinates for which one box starts threads
_FEW = 4  # so many boxes do not repay the thread that `interruptibly` starts


def check_accuracy(errors: Any, tolerance: float, what: str, stacklevel: int) -> None:
    """Warn if an estimate missed its tolerance, and raise if one may have no correct digit."""
    missed = errors > min(tolerance, LARGEST_ERROR)
    if not missed.any():
        return
    index, where = arrays.first_index(errors == errors[missed].max())
    if errors[index] > LARGEST_ERROR:
        raise ValueError(
            f"{what}{where} could not be estimated to one digit: its relative error is put at"
            f" {errors[index]:.1e}. Limit fewer coordinates, or use a better conditioned matrix"
        )
    message = warning_text(what + where, errors[index], tolerance, missed.sum() - 1)
    warnings.warn(message, AccuracyWarning, stacklevel=stacklevel + 1)


@dataclasses.dataclass(frozen=True, eq=False)
class _JointCdf:
    """A call to `cdf` or `logcdf`, as a function of the upper limits alone.

    It has a batch shape and can be indexed, so that a back end can apply it to blocks of points.
    """

    dist: Any
    lower: Floats
    rtol: float
    as_log: bool
    dtype: np.dtype[Any]

    @property
    def event_shape(self) -> tuple[int, ...]:
        return self.dist.event_shape

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return arrays.broadcast(lower=self.lower.shape[:-1], parameters=self.dist.batch_shape)

    def __getitem__(self, index: tuple[slice, ...]) -> Self:
        lower = np.broadcast_to(self.lower, self.batch_shape + self.event_shape)[index]
        dist = self.dist._picked(self.batch_shape, index) if self.dist.batch_shape else self.dist
        return dataclasses.replace(self, dist=dist, lower=lower)

    def result_shape(self, x: Any) -> tuple[int, ...]:
        """Return the shape of the result at the points `x`, or raise if they do not fit."""
        if x.shape[-1:] != self.event_shape:
            raise ValueError(f"x has shape {x.shape}, but a point has shape {self.event_shape}")
        return arrays.broadcast(x=x.shape[:-1], parameters=self.batch_shape)

    def __call__(self, x: Any, order: labels.Orders | None = None) -> Floats:
        """Return the result for points in host memory, with its axes in that `order`."""
        shape = self.result_shape(x)
        values, errors = np.full(shape, np.nan, self.dtype), np.zeros(shape)
        if self.dist.valid:
            self._estimate(x, values, errors)
        check_accuracy(labels.reorder(errors, order or {}), self.rtol, "the probability", 4)
        return labels.reorder(values, order or {})

    def _estimate(self, x: Any, values: Floats, errors: Floats) -> None:
        dist, (d,), count = self.dist, self.event_shape, values.size
        bound = bind_box(dist._kind)
        # Compiled code holds a float32 distribution's fields rounded, and must give the same bits.
        held = F32 if dist.dtype is F32 and not dist._needs_float64 else F64
        fields = [arrays.clean(np.asarray(dist._field(name)), held) for name in bound.fields]
        is_sampled = d + ("alpha" in bound.fields) + ("df" in bound.fields) > 2
        # The engine gives each thread boxes of its own. If there are too few for that, the kernel
        # gets the pool of threads, and shares out each box's replicates.
        are_few = 1 < count <= _FEW or (d >= _THREADED and count < min(threads.MOST, REPLICATES))
        lends = is_sampled and are_few
        with threads.lend() if lends else contextlib.nullcontext((0, 1)) as (pool, _):
            options = np.array(self.rtol), int(self.as_log), pool
            operands = x, self.lower, *options, *fields, values, errors
            interruptibly(
                lambda: apply(bound.formula, operands, values.shape, F64),
                is_threaded=is_sampled and count > 1 and not are_few,
            )


def probability(dist: Any, x: Any, lower: Any, rtol: Any, as_log: bool) -> Any:
    """Return ``P(lower < X <= x)`` or its logarithm, for limits of any kind that users hold."""
    (d,), known = dist.event_shape, dict(dist._labels)
    if d > MOST_COORDINATES:
        raise ValueError(f"{TOO_WIDE}, not {d}: take a marginal")
    if not (isinstance(rtol, numbers.Real) and 0 < float(rtol) < 1):
        raise ValueError(f"{BAD_TOLERANCE}, but is {rtol!r}")
    if arrays.is_on_device(x) or arrays.is_on_device(getattr(x, "_meta", None)):
        raise TypeError("joint probabilities are for the CPU: copy x to the host")
    lower = -math.inf if lower is None else lower
    limits = arrays.floats(labels.matched(known, "lower", lower, "d"), "lower")
    if limits.ndim and limits.shape[-1] != d:
        raise ValueError(f"lower has shape {limits.shape}, but a point has shape {(d,)}")

    elsewhere: Any = backend(x)
    orders = labels.match(known, "x", x, "d") if known else {}
    points = labels.reorder(elsewhere.adopt(x, "x") if elsewhere else arrays.source(x, "x"), orders)
    # The result lines up with x as it was given.
    undone = {axis + 1: order for axis, order in labels.inverse(orders).items() if axis < -1}
    dtype = arrays.promote(dist.dtype, arrays.precision(x, points), arrays.precision(lower, limits))
    limits = limits if limits.ndim else np.full(d, limits)
    function = _JointCdf(dist, limits, float(rtol), as_log, dtype)
    if elsewhere:
        return labels.reorder(elsewhere.map_points(function, "cdf", points), undone)
    return function(points, undone)[()]
