"""The public base classes, with each member documented once."""

import importlib
import math
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nbdist._core import binding, packing
from nbdist._core.binding import bind
from nbdist._core.covariance import Covariance
from nbdist._core.family import Family
from nbdist._engine import elementwise
from nbdist._engine.apply import Counters
from nbdist._engine.arrays import as_bits, floats
from nbdist._engine.routing import backend
from nbdist.kernels import gaussian

Out = NDArray[Any] | None


class FitWarning(UserWarning, RuntimeWarning):
    """A fit ended on a boundary of its parameters, or did not converge."""


class Distribution(Family):
    """What continuous and discrete distributions share.

    Event axes come last. Parameters broadcast against each other, and against points, over
    the leading axes.
    """

    def loglik(self, x: ArrayLike) -> Any:
        """Return the sum of the log-densities of `x`, in float64 and with no temporary array."""
        if (total := self._on_few("loglik", x)) is not None:
            return total
        if elsewhere := backend(x):
            return elsewhere.loglik(self, x)
        points, shape, dtype = self._points(x)
        total = np.zeros(())
        if not self.valid:
            return total - np.inf
        self._apply(bind(type(self), "loglik"), points, [total], shape, dtype)
        return total[()]

    def log_weight(self, x: ArrayLike, out: Out = None) -> Any:
        """Return log f(x), where the density is f(x) / Z. Each class says what its f is."""
        return self._evaluate("log_weight", x, out)

    @property
    def log_normalizer(self) -> Any:
        """log Z, where the density is f(x) / Z."""
        return self._spread(self._field("log_normalizer"))

    def rvs(
        self, size: int | tuple[int, ...] | None = None, rng: Any = None, out: Out = None
    ) -> Any:
        """Return random draws, of shape ``size + event_shape``.

        Parameters
        ----------
        size : int or tuple of int, optional
            The parameters broadcast to it. By default, `batch_shape` or what `out` holds.
        rng : optional
            Whatever `numpy.random.default_rng` takes; under ``@njit``, a `Generator`.
        out : ndarray, optional
        """
        key, counter = np.random.default_rng(rng).integers(2**64, size=2, dtype=np.uint64).tolist()
        return self._sample(Counters(key, counter), size, out)

    def draw(self, key: int, counter: int, out: Out = None) -> Any:
        """Return one draw, as a pure function of two 64-bit integers.

        Use it in ``prange`` and on a GPU, and never use a pair twice. The members of a batch
        take consecutive counters.
        """
        counters = Counters(int(as_bits(key, "key")), int(as_bits(counter, "counter")))
        return self._sample(counters, self.batch_shape, out)

    @classmethod
    def fit(cls, x: ArrayLike, weights: ArrayLike | None = None, **fixed: Any) -> Self:
        """Return the member of greatest likelihood, in float64.

        Where the maximum lies on a boundary, the result is the limit or a point next to it, and
        a `FitWarning` gives the cause.

        Parameters
        ----------
        x : array_like, shape (rows, *event_shape)
        weights : array_like of shape (rows,), optional
            Frequencies.
        **fixed
            Parameters to pin. A truncated normal's bounds are given here, and never fitted.
        """
        return importlib.import_module("nbdist._fitting").fit(cls, x, weights, fixed)

    def plot(self, data: ArrayLike | None = None, ax: Any = None) -> Any:
        """Draw the density on matplotlib axes, by default the current ones, and return them.

        In one dimension it is a curve over a histogram of `data`. In two it is contours that
        hold 50, 80, 95 and 99% of the probability, over a scatter.
        """
        return importlib.import_module("nbdist._plot").plot(self, data, ax)

    @property
    def work_size(self) -> int:
        """The length of a ``work=`` array that serves every method in compiled code."""
        most = max(bind(type(self), method).work for method in binding.methods(type(self)))
        return most * math.prod(self.event_shape)

    def _moment(self, name: str, event_shape: tuple[int, ...]) -> Any:
        """Return what the method ``_<name>`` gives, or failing that the kernel of that name."""
        method = getattr(self, f"_{name}", None)
        with np.errstate(all="ignore"):
            value = np.nan if not self.valid else method() if method else self._field(name)
        return self._spread(value, event_shape)

    @property
    def mean(self) -> Any:
        """The mean; infinite where it diverges and NaN where it is undefined."""
        return self._moment("mean", self.event_shape)

    @property
    def var(self) -> Any:
        """The variance of each coordinate."""
        return self._moment("var", self.event_shape)

    @property
    def std(self) -> Any:
        """The standard deviation of each coordinate."""
        return self._moment("std", self.event_shape)

    def _var(self) -> Any:
        return self._field("var")

    def _std(self) -> Any:
        return np.sqrt(self._var())


class DiscreteDistribution(Distribution):
    """The base class of distributions on the integers."""

    _discrete = True

    def logpmf(self, x: ArrayLike, out: Out = None) -> Any:
        """Return the logarithm of the probability of each point; -inf off the integers."""
        return self._evaluate("logpdf", x, out)

    def pmf(self, x: ArrayLike, out: Out = None) -> Any:
        """Return the probability of each point."""
        return self._evaluate("pdf", x, out)


class ContinuousDistribution(Distribution):
    """The base class of distributions with a density."""

    def logpdf(self, x: ArrayLike, out: Out = None) -> Any:
        """Return the log-density at each point of `x`.

        Parameters
        ----------
        x : array_like
            Its last axes are `event_shape`. NaN gives NaN, and a point that is infinite or
            off the support gives -inf.
        out : ndarray, optional
            It must have the result's shape and dtype.
        """
        return self._evaluate("logpdf", x, out)

    def pdf(self, x: ArrayLike, out: Out = None) -> Any:
        """Return the density at each point of `x`."""
        return self._evaluate("pdf", x, out)

    def grad_logpdf(self, x: ArrayLike, out: Out = None) -> Any:
        """Return the gradient of `logpdf` in `x`, at each point."""
        return self._evaluate("grad_logpdf", x, out)

    def loglik_and_grad(self, x: ArrayLike) -> tuple[Any, Any]:
        """Return `loglik` and its gradient in every parameter, from one pass and in float64.

        Returns
        -------
        value : float
        g : named tuple
            ``g.<parameter>`` has that parameter's shape. A matrix's gradient is in the form
            that it was given in: symmetric, with ``d value = sum(G * dS)``, for a matrix or a
            precision; lower triangular for a Cholesky factor; a vector for a diagonal.
        """
        return self._score(x, None)

    def _score(self, x: ArrayLike, weights: NDArray[Any] | None) -> tuple[Any, Any]:
        """Do `loglik_and_grad`; with `weights`, for one distribution and one axis of points."""
        points, shape, dtype = self._points(x)
        total, sums = np.zeros(()), {}
        for name, value in self._values.items():
            if isinstance(value, Covariance):
                sums[name] = np.zeros((*value.batch_shape, value._d**value._form.rank))
            else:
                sums[name] = np.zeros(np.shape(value))
        arrays = [sums[name] for name, parameter in self._parameters.items() if parameter.axes]
        numbers = [sums[name] for name, parameter in self._parameters.items() if not parameter.axes]
        bound, outs = bind(type(self), "score"), [*arrays, total, *numbers]
        if not self.valid:
            total -= np.inf
        elif weights is None and (few := self._few_for("score", points)):
            few.run(points[None], len(points), [out[None, None] for out in outs])
        elif weights is None:
            self._apply(bound, points, outs, shape, dtype)
        else:
            step = 2**18 // max(out.size for out in outs) + 1
            for rows in (slice(start, start + step) for start in range(0, len(weights), step)):
                each = [np.zeros(weights[rows].shape + out.shape) for out in outs]
                self._apply(bound, points[rows], each, weights[rows].shape, dtype)
                for out, parts in zip(outs, each, strict=True):
                    out += np.tensordot(weights[rows], parts, 1)
        for name, value in self._values.items():
            if isinstance(value, Covariance):
                sums[name] = packing.gradient(value._form, value._packed, sums[name], value._d)
            if not math.isfinite(total):
                sums[name][...] = np.nan
        return total[()], self._gradient(*(each[()] for each in sums.values()))

    def _gradient(self, *parts: Any) -> Any:
        return self.Gradient(*parts)


class WithQuantiles(ContinuousDistribution):
    """A distribution whose coordinates' quantiles are known."""

    def _bounds(self, tail: NDArray[Any]) -> tuple[Any, Any]:
        """Return each coordinate's quantiles that leave `tail` below and above."""
        raise NotImplementedError

    def _tails(self, tail: Any) -> tuple[Any, Any]:
        tail = np.reshape(tail, np.shape(tail) + (1,) * len(self.event_shape))
        shape = np.broadcast_shapes(tail.shape, self.batch_shape + self.event_shape)
        with np.errstate(all="ignore"):
            bounds = self._bounds(tail) if self.valid else (np.nan, np.nan)
            lower, upper = (np.broadcast_to(b, shape).astype(self.dtype)[()] for b in bounds)
        return lower, upper

    def interval(self, confidence: ArrayLike) -> tuple[Any, Any]:
        """Return ``(lower, upper)``: each coordinate's central interval of that probability."""
        level = floats(confidence, "confidence").astype(float)
        if np.any((level < 0) | (level > 1)):
            raise ValueError(f"confidence must lie between 0 and 1, not {confidence!r}")
        return self._tails((1 - level) / 2)

    def error_bars(self, s: ArrayLike = 1) -> tuple[Any, Any]:
        """Return ``(lower, upper)``: each coordinate's quantiles at Phi(-s) and Phi(s)."""
        sigmas = floats(s, "s").astype(float)
        if np.any(sigmas < 0):
            raise ValueError(f"s must not be negative, but is {s!r}")
        return self._tails(elementwise.evaluate(gaussian.ndtr, x=-sigmas))


class UnivariateDistribution(WithQuantiles):
    """The base class of continuous distributions of one number that have a cdf."""

    def cdf(self, x: ArrayLike, out: Out = None) -> Any:
        """Return P(X <= x)."""
        return self._evaluate("cdf", x, out)

    def sf(self, x: ArrayLike, out: Out = None) -> Any:
        """Return P(X > x), accurate where it is small."""
        return self._evaluate("sf", x, out)

    def logcdf(self, x: ArrayLike, out: Out = None) -> Any:
        """Return the logarithm of `cdf`, accurate in both tails."""
        return self._evaluate("logcdf", x, out)

    def logsf(self, x: ArrayLike, out: Out = None) -> Any:
        """Return the logarithm of `sf`, accurate in both tails."""
        return self._evaluate("logsf", x, out)

    def ppf(self, p: ArrayLike, out: Out = None) -> Any:
        """Return the inverse of `cdf`; NaN outside [0, 1]."""
        return self._evaluate("ppf", p, out)

    def isf(self, p: ArrayLike, out: Out = None) -> Any:
        """Return the inverse of `sf`; NaN outside [0, 1]."""
        return self._evaluate("isf", p, out)

    def _bounds(self, tail: NDArray[Any]) -> tuple[Any, Any]:
        return self.ppf(tail), self.isf(tail)

    @property
    def skewness(self) -> Any:
        """The third standardised moment."""
        return self._moment("skewness", ())

    @property
    def excess_kurtosis(self) -> Any:
        """The fourth standardised moment, less 3."""
        return self._moment("excess_kurtosis", ())

    def entropy(self) -> Any:
        """Return the differential entropy, in nats."""
        return self._moment("entropy", ())


class VectorDistribution(WithQuantiles):
    """The base class of distributions of a vector."""

    event_axes = "d"

    @property
    def cov(self) -> Any:
        """The covariance matrix."""
        return self._moment("cov", 2 * self.event_shape)
