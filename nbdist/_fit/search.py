"""Climb a likelihood by its gradient, in coordinates that are free of units."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy  # which loads its subpackages on first use

from nbdist._core.covariance.covariance import Covariance
from nbdist._core.members import MatrixParameter
from nbdist._engine.arrays import Floats
from nbdist._fit import progress
from nbdist._fit.sample import Found, Sample, Values

_DENSE = 30
"""The most coordinates for SLSQP. L-BFGS-B wakes BLAS's threads, which slow the kernels."""
_RANGE = -30.0, 50.0  # of the logarithm of a shape
_FLAT = 1e-5  # a slope of the mean log-density that rounding can account for


class Chart(NamedTuple):
    """Coordinates for one parameter. ``pull(u, g)`` carries its gradient back to them."""

    start: Floats
    value: Callable[[Floats], Any]
    pull: Callable[[Floats, Any], Any]
    bounds: tuple[float, float] = (-np.inf, np.inf)


class Summit(NamedTuple):
    """Where a climb ended."""

    height: float
    values: Values
    converged: bool


def linear(origin: Any, left: Any = 1.0, right: Any = 1.0) -> Chart:
    """Return the chart ``origin + left u right.T``, for a location."""
    return Chart(
        np.zeros(np.shape(origin)),
        lambda u: origin + np.dot(np.dot(left, u), np.transpose(right)),
        lambda u, g: np.dot(np.dot(np.transpose(left), g), right),
    )


def hyperbolic(start: Any, lowest: float, highest: float) -> Chart:
    """Return the chart ``sinh(u)``, for a shape that may be of any size."""
    bounds = np.arcsinh(lowest), np.arcsinh(highest)
    return Chart(np.clip(np.arcsinh(start), *bounds), np.sinh, lambda u, g: g * np.cosh(u), bounds)


def factor(L: Floats) -> Chart:
    """Return the chart ``L T`` for a Cholesky factor; T is triangular, with a log diagonal."""
    lower = np.tril_indices(len(L))
    diagonal = lower[0] == lower[1]

    def value(u: Floats) -> Floats:
        T = np.zeros_like(L)
        T[lower] = np.where(diagonal, np.exp(u), u)
        return L @ T

    def pull(u: Floats, g: Floats) -> Floats:
        return (L.T @ g)[lower] * np.where(diagonal, np.exp(u), 1.0)

    return Chart(np.zeros(len(diagonal)), value, pull)


def climb(
    objective: Callable[[Values], tuple[float, Values]],
    charts: dict[str, Chart],
    rough: bool = False,
) -> Summit:
    """Maximise a function that returns its value and its gradient by name.

    A `rough` climb only shows which summit a start leads to.
    """
    sizes = [np.size(chart.start) for chart in charts.values()]
    bounds = np.repeat([chart.bounds for chart in charts.values()], sizes, axis=0)
    start = np.concatenate([np.ravel(chart.start) for chart in charts.values()])
    cuts = np.cumsum(sizes)[:-1]

    best = scipy.optimize.OptimizeResult(fun=np.inf)

    def unpack(flat: Floats) -> Values:
        parts = zip(charts.items(), np.split(flat, cuts), strict=True)
        return {name: part.reshape(np.shape(chart.start)) for (name, chart), part in parts}

    def descent(flat: Floats) -> tuple[float, Floats]:
        progress.advance()
        at = unpack(flat)
        try:
            value, gradient = objective({k: charts[k].value(u) for k, u in at.items()})
        except ValueError:  # a trial step overflowed
            return 1e30, np.zeros_like(flat)
        slope = np.concatenate([np.ravel(charts[k].pull(u, gradient[k])) for k, u in at.items()])
        if not np.isfinite(value + slope.sum()):
            return 1e30, np.zeros_like(flat)
        if -value < best.fun:
            best.update(fun=-value, x=flat.copy(), jac=-slope)
        return -value, -slope

    method = "SLSQP" if len(start) <= _DENSE else "L-BFGS-B"
    options = {"maxiter": 60, "ftol": 1e-10} if rough else {"maxiter": 500, "ftol": 1e-16}
    options |= {} if method == "SLSQP" else {"gtol": 1e-10, "maxcor": 30, "maxls": 40}
    for _ in range(1 if rough else 3):
        end = scipy.optimize.minimize(
            descent, start, jac=True, method=method, bounds=bounds, options=options
        )
        if end.fun > best.fun + 1e-9 * (1 + abs(best.fun)):  # it walked off a cliff
            end = scipy.optimize.OptimizeResult(best)
        step = np.clip(end.x - end.jac, *bounds.T) - end.x
        converged = bool(end.fun < 1e30 and abs(step).max() < _FLAT)
        if converged or np.array_equal(start, end.x):
            break
        start = end.x
    return Summit(-end.fun, {k: charts[k].value(u) for k, u in unpack(end.x).items()}, converged)


def climb_from(
    objective: Callable[[Values], tuple[float, Values]],
    charts: Callable[[Values], dict[str, Chart]],
    at: Values,
    fixed: Values,
    rough: bool = False,
) -> Summit:
    """Climb in what is not fixed, and centre the charts afresh wherever a climb stalls."""
    for _ in range(1 if rough else 4):
        summit = climb(objective, {k: c for k, c in charts(at).items() if k not in fixed}, rough)
        at = at | summit.values
        if summit.converged:
            break
    return summit


def parameters(family: Any, free: Values) -> Values:
    """Return the values of charts as a constructor takes them."""
    return {
        name: Covariance.from_cholesky(value)
        if isinstance(family._members[name], MatrixParameter)
        else value
        for name, value in free.items()
    }


def likelihood(family: Any, sample: Sample, fixed: Values) -> Callable[[Values], Any]:
    """Return the objective that `climb` takes, for charts of a family's own parameters."""
    return lambda free: sample.score(family(**parameters(family, free) | fixed))


def root(falling: Callable[[float], float], low: float, high: float) -> float:
    """Return the zero of a function that falls through it, or the end beyond which it lies."""
    if not falling(high) < 0:
        return high
    return (
        scipy.optimize.brentq(falling, low, high, xtol=1e-14, maxiter=500)
        if falling(low) > 0
        else low
    )


def along(family: Any, sample: Sample, name: str, fixed: Values) -> Found:
    """Maximise the likelihood in one positive parameter, by its slope."""

    def slope(t: float) -> float:
        progress.advance()
        value, gradient = sample.score(family(**fixed | {name: np.exp(t)}))
        if not np.isfinite(value):
            raise ValueError(
                "x has rows on the edge of the support, or off it, so it has no maximum"
            )
        return gradient[name]

    t = root(slope, *_RANGE)
    cause = f"{name} runs to {'infinity' if t > 0 else 'zero'}" if t in _RANGE else ""
    return Found({name: np.exp(t)}, cause)


def as_matrix(cov: Covariance) -> Covariance:
    """Return a fitted factor as a plain matrix, unless that would cost it accuracy."""
    L = cov.cholesky
    condition = np.linalg.cond(L / np.linalg.norm(L, axis=1, keepdims=True))
    return Covariance(cov.matrix) if condition < 1e3 and len(L) > 1 else cov
