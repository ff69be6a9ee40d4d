"""Maximise a family's likelihood over the unconstrained parameters of its domains.

Nothing is known of the parameters' units. So the optimiser is preconditioned with the empirical
Fisher information of a subsample, which is estimated afresh in each round.
"""

import math
from typing import Any

import numpy as np
import scipy

from nbdist._core.domains import CHOLESKY, REAL, Domain
from nbdist._core.parameters import REQUIRED, MatrixParameter
from nbdist._engine.arrays import Floats
from nbdist._fit import matrices, optimize
from nbdist._fit.estimate import NO_SPREAD, NOT_CONVERGED, Estimate, Values
from nbdist._fit.generic import guesses
from nbdist._fit.optimize import Coordinates, Variable
from nbdist._fit.sample import Sample

_SUBSAMPLE = 200  # rows, which rank the guesses and give the preconditioner
_STARTS = 3
_ROUNDS = 40
_MOST_FOR_NELDER_MEAD = 8  # unconstrained parameters


def _is_unbounded(domain: Domain) -> bool:
    return not domain.has_map or domain.bounds == REAL.bounds


def _variable(domain: Domain, value: Any) -> Variable:
    if _is_unbounded(domain):
        return Variable(np.asarray(value, float))
    return Variable(domain.unconstrain(value), domain)


class _Problem:
    """The mean log-likelihood as a function of `u`, a flat vector of unconstrained parameters."""

    coordinates: Coordinates
    """Set by `starts`, since the guesses give the parameters' shapes."""

    def __init__(self, family: Any, sample: Sample, fixed: Values, free: list[str]) -> None:
        self.family, self.sample, self.fixed = family, sample, fixed
        self.domains = {name: self._domain(name) for name in free}
        self.subsample = sample.resampled(_SUBSAMPLE)

    def _domain(self, name: str) -> Domain:
        """Return where a parameter is searched for. An end of the support stays beyond the rows."""
        parameter = self.family._parameters[name]
        domain = CHOLESKY if isinstance(parameter, MatrixParameter) else parameter.domain
        if name not in (self.family.support.bounds or ()):
            return domain
        lower, upper = domain.bounds or (-math.inf, math.inf)
        if name == self.family.support.bounds[0]:
            return Domain.between(lower, min(upper, self.sample.x.min()))
        return Domain.between(max(lower, self.sample.x.max()), upper)

    def build(self, values: Values) -> Any:
        """Return the distribution, from the free parameters with a factor for each matrix."""
        return self.family._build(optimize.parameters(self.family, values) | self.fixed)

    def loglik(self, values: Values, sample: Sample | None = None) -> float:
        """Return the mean log-likelihood, or -inf for parameters that the family refuses."""
        try:
            dist, sample = self.build(values), sample or self.sample
        except ValueError:
            return -math.inf
        mean = sample.mean(
            (dist.logpmf if dist._discrete else dist.logpdf)(sample.points_for(dist))
        )
        return float(mean) if mean < math.inf else -math.inf

    def score(self, u: Floats, sample: Sample) -> tuple[float, Floats]:
        """Return the mean log-likelihood from the `score` kernel, and its gradient in `u`."""
        values, pull_back = self.coordinates.constrain(u)
        loglik, gradients = sample.score(self.build(values))
        return loglik, pull_back(gradients)

    def starts(self, given: Values) -> list[Floats]:
        """Return the few best guesses that lie inside the domains and give every row a density."""
        tried = guesses.combinations(self.family, self.sample, self.domains, self.fixed, given)
        ranked = [(self.loglik(values, self.subsample), k) for k, values in enumerate(tried)]
        found: dict[float, Floats] = {}
        for loglik, k in sorted(ranked, reverse=True):
            if len(found) == _STARTS or loglik == -math.inf:
                break
            variables = {name: _variable(self.domains[name], v) for name, v in tried[k].items()}
            self.coordinates = Coordinates(variables)
            if np.all(abs(self.coordinates.start) < 1e300) and self.loglik(tried[k]) > -math.inf:
                found.setdefault(loglik, self.coordinates.start)
        return list(found.values())

    @property
    def longest_steps(self) -> Floats:
        """The longest sensible step in each coordinate: 10, unless it has the data's units."""
        has_units = [_is_unbounded(self.domains[name]) for name in self.coordinates.names]
        return np.where(has_units, np.inf, 10.0)

    def row_gradients(self, u: Floats) -> tuple[Floats, Floats]:
        """Return the gradients of small groups of rows over their typical sizes, and the sizes."""
        values, pull_back = self.coordinates.constrain(u)
        dist, rows = self.build(values), self.subsample
        gradients = [
            pull_back(rows.with_x(x).score(dist)[1]) * math.sqrt(len(x))
            for x in np.array_split(rows.x, min(rows.count, 20 + 3 * len(u)))
        ]
        sizes = np.hypot.reduce(gradients, axis=0, initial=0.0) / math.sqrt(len(gradients))
        sizes = np.fmax(np.where(np.isfinite(sizes), sizes, 1.0), 1e-300)
        return np.nan_to_num(np.array(gradients) / sizes), sizes

    def natural_steps(self, u: Floats) -> Floats:
        """Return steps, as columns, that independently change a row's log-density by about 1."""
        scaled, sizes = self.row_gradients(u)
        information, axes = np.linalg.eigh(scaled.T @ scaled / len(scaled))
        floor = 1e-10 if len(scaled) > 2 * len(u) else 0.1
        return axes / np.sqrt(np.maximum(information, floor)) / sizes[:, None]

    def preconditioner(self, u: Floats) -> Floats:
        """Return the natural steps, each cut to the longest sensible length."""
        steps = self.natural_steps(u)
        return steps / np.maximum(np.max(abs(steps) / self.longest_steps[:, None], axis=0), 1.0)

    def maximize(self, u: Floats, rough: bool = False) -> tuple[float, Floats, bool]:
        """Return the optimum's log-likelihood and position, and whether it converged."""

        def objective(at: Values) -> tuple[float, Values]:
            value, gradient = self.score(at["u"], self.sample)
            return value, {"u": gradient}

        def variables(at: Values) -> optimize.Variables:
            return {"u": Variable.around(at["u"], damping * basis)}

        loglik, damping = self.loglik(self.coordinates.values(u)), 1.0
        for _ in range(1 if rough else _ROUNDS):
            basis = self.preconditioner(u)
            optimum = optimize.maximize(objective, variables, {"u": u}, rough=rough, attempts=3)
            if (gain := optimum.loglik - loglik) > 0:
                loglik, u = optimum.loglik, optimum.values["u"]
            if gain >= 1e-13 * (1 + abs(loglik)):
                damping = min(1.0, 10 * damping)
            elif optimum.converged or damping < 1e-9:
                break
            else:  # an end of the support may lie within one step
                damping /= 100
        # A kink, such as a Laplace density has, leaves a gradient that is small beside the noise.
        gradient = self.score(u, self.sample)[1] @ basis
        return loglik, u, bool(gradient @ gradient * self.sample.effective_size < 4)

    def nelder_mead(self, u: Floats) -> Floats:
        """Return a point at least as good, by a search that a discontinuity cannot mislead."""
        basis, count = self.preconditioner(u), len(u)
        end = scipy.optimize.minimize(
            lambda step: -self.loglik(self.coordinates.values(u + basis @ step)),
            np.zeros(count),
            method="Nelder-Mead",
            options={"initial_simplex": np.eye(count + 1, count, -1), "maxfev": 150 * count},
        )
        return u + basis @ end.x


def _check_score(problem: _Problem, u: Floats) -> None:
    """Raise `ValueError` if the `score` kernel disagrees with the density or its differences."""
    name, rows, values = problem.family.__name__, problem.subsample, problem.coordinates.values
    (value, gradient), loglik = problem.score(u, rows), problem.loglik(values(u), rows)
    if abs(value - loglik) > 1e-6 * (1 + abs(loglik)):
        raise ValueError(f"{name}'s score gives {value:.6g} for a log-density of {loglik:.6g}")
    steps = 1e-3 * np.minimum(1 / problem.row_gradients(u)[1], problem.longest_steps / 10)
    for k in range(0, len(u), len(u) // 40 + 1):
        slopes = []
        for step in steps[k], -steps[k]:
            moved = u.copy()
            moved[k] += step
            slopes.append((problem.loglik(values(moved), rows) - loglik) / (moved - u)[k])
        # The derivative lies between the slopes on its two sides, at a kink too.
        slack = 0.02 * abs(gradient[k]) + (1e-5 + 1e-9 * abs(loglik)) / steps[k]
        if (
            np.isfinite(slopes).all()
            and not min(slopes) - slack <= gradient[k] <= max(slopes) + slack
        ):
            raise ValueError(
                f"{name}'s score has the wrong derivative in {problem.coordinates.names[k]}:"
                f" at {problem.build(values(u))!r}, it is not the slope of the log-density"
            )


def _at_boundary(problem: _Problem, u: Floats, loglik: float) -> list[str]:
    """Return the scalar parameters with a bound towards which the likelihood does not fall."""
    # Several parameters may follow a ridge together, in the least determined direction.
    coordinates, steps = problem.coordinates, problem.natural_steps(u)
    lengths = abs(steps) / problem.longest_steps[:, None]
    weakest, on_ridge = lengths.max(0).argmax(), set()
    if (longest := lengths[:, weakest].max()) > 0:
        probes = [coordinates.values(u + k * steps[:, weakest] / longest) for k in (-0.2, 0.2)]
        if loglik - max(map(problem.loglik, probes)) < 1e-3 / problem.sample.effective_size:
            moving = np.flatnonzero(lengths[:, weakest] > longest / 4)
            on_ridge = {coordinates.names[k] for k in moving}
    values, names = coordinates.values(u), []
    for name, domain in problem.domains.items():
        if domain.bounds not in (None, REAL.bounds) and not np.ndim(values[name]):
            own = domain.unconstrain(values[name])
            probes = [values | {name: domain.constrain(own + step)[0]} for step in (-5, 5)]
            if name in on_ridge or max(map(problem.loglik, probes)) > loglik - 1e-9:
                names.append(name)
    return names


def _require_support(support: Domain, sample: Sample, fixed: Values) -> None:
    """Raise `ValueError` for rows that no choice of the free parameters can cover."""
    if not support.accepts and support.bounds:
        lower, upper = (
            float(fixed.get(end, far) if isinstance(end, str) else end)
            for end, far in zip(support.bounds, (-math.inf, math.inf), strict=True)
        )
        support = Domain.between(lower, upper, support.whole) if lower < upper else REAL
    if support.accepts:
        support.require(sample.x.astype(sample.given_dtype), "x")


def fit(family: Any, sample: Sample, fixed: Values, *, start: Values | None = None) -> Estimate:
    """Fit a family by its gradient. `start` may have first guesses, by name."""
    parameters, support, start = family._parameters, family.support, start or {}
    for name, parameter in parameters.items():
        if not parameter.has_gradient and name not in fixed and parameter.default is REQUIRED:
            raise TypeError(f"{name} is not fitted: give it, as in fit(x, {name}=...)")
    _require_support(support, sample, fixed)
    free = [k for k, parameter in parameters.items() if parameter.has_gradient and k not in fixed]
    if unknown := start.keys() - set(free):
        raise TypeError(f"start has {unknown.pop()!r}, which is no free parameter")
    if len(free) > 1 and not family._discrete and not np.ptp(sample.x, axis=0).any():
        raise ValueError(NO_SPREAD)

    problem = _Problem(family, sample, fixed, free)
    if not (starts := problem.starts(start)):
        raise ValueError(
            "no guess at the parameters gives every row of x a density: check that x is on the"
            " support and that the kernels give no NaN there, or pass a guess, as in"
            " fit(x, start={...})"
        )
    _check_score(problem, starts[0])
    _, u, _ = max((problem.maximize(u, rough=True) for u in starts), key=lambda end: end[0])
    loglik, u, converged = problem.maximize(u)
    for _ in range(3):
        if not converged and len(u) <= _MOST_FOR_NELDER_MEAD:
            loglik, u, converged = problem.maximize(problem.nelder_mead(u))

    values, at_boundary = problem.coordinates.values(u), _at_boundary(problem, u, loglik)
    for name, row in zip(support.bounds or (), (sample.x.min(), sample.x.max()), strict=False):
        # The likelihood is often highest with an end of the support on the outermost row.
        if name in at_boundary and problem.loglik(values | {name: row}) > loglik - 1e-9:
            values[name], converged = row, True
            at_boundary.remove(name)
    values = {
        name: matrices.as_matrix(value) if isinstance(parameters[name], MatrixParameter) else value
        for name, value in optimize.parameters(family, values).items()
    }
    if at_boundary:
        names = " or ".join(at_boundary)
        return Estimate(values, f"the likelihood does not fall as {names} runs to the boundary")
    return Estimate(values, "" if converged else NOT_CONVERGED)
