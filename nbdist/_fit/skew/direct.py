"""Maximise in a skew family's own parameters: for a skew-t, or with alpha, loc or scale fixed.

A candidate's `values` are the free parameters, with a Cholesky factor for the scale.
"""

import dataclasses
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nbdist._engine.arrays import Floats
from nbdist._fit import matrices, optimize
from nbdist._fit.estimate import Values
from nbdist._fit.optimize import Shape, Variable, Variables
from nbdist._fit.sample import Sample
from nbdist._fit.skew import centred, projection
from nbdist._fit.skew.centred import Candidate, ranked
from nbdist._fit.skew.penalty import Penalty
from nbdist.distributions.multivariate.mesn import MESN
from nbdist.kernels.fitting.expectation import MAX_DF

INFINITE_ALPHA = 1e4
"""The length of alpha from which no data can tell the law from its truncated limit."""

_MIN_DF = 0.01
_ENOUGH = 20_000  # rows


def thinned(sample: Sample) -> Sample:
    """Return enough of the rows to show which maximum a start leads to."""
    return sample if sample.count <= _ENOUGH else sample.resampled(_ENOUGH)


def starts(family: Any, sample: Sample, fixed: Values, tau: float | None) -> tuple[Any, Floats]:
    """Return starting values of several shapes, and a factor that gives a location's units."""
    mean = sample.mean(sample.x)
    loc = fixed.get("loc", mean)
    cov = fixed.get("scale") or matrices.full_rank(
        matrices.covariance(sample.x - loc, sample.weights, sample.rounding)
    )
    z, root = cov.whiten(sample.x - mean), cov.cholesky
    third_moment = sample.mean(z * np.square(z).sum(1)[:, None])
    directions = cov.whiten(mean - loc), third_moment, np.ones(len(mean))
    u = next(v / np.linalg.norm(v) for v in directions if v.any())
    taus = [-2.0, 0.0, 1.0, 2.0] if tau is None else [tau]
    shapes = itertools.product([-10.0, -3.0, -1.0, 1.0, 3.0, 10.0], taus)
    found = [projection.embed(family, mean, root, u, centred.law(0.0, 0.0, *s)) for s in shapes]
    if family is MESN and "scale" in fixed:
        found += _one_sided_starts(mean, root, sample.with_x(z), taus)
    return found, root


def _one_sided_starts(mean: Floats, root: Floats, z: Sample, taus: list[float]) -> list[Values]:
    """Return an `MESN`'s starts for rows that spread far beyond its scale, all on one side."""
    widest, starts = np.linalg.eigh((z.x.T * z.weights) @ z.x)[1][:, -1], []
    for u, tau in itertools.product([widest, -widest], taus):
        edge_to_mean = -z.projected(u).x.min() * root @ u
        alpha = edge_to_mean / centred.cumulants(tau)[0]
        starts.append({"alpha": alpha, "loc": mean - edge_to_mean, "scale": root, "tau": tau})
    return starts


@dataclasses.dataclass
class Search:
    """A family's likelihood. `tau` is None if it is free, and `root` gives a location's units."""

    family: Any
    sample: Sample
    fixed: Values
    tau: float | None
    root: Floats

    def __post_init__(self) -> None:
        self._likelihood = optimize.likelihood(self.family, self.sample, self.fixed)
        self._rough_likelihood = optimize.likelihood(self.family, thinned(self.sample), self.fixed)
        self._known: Values = {"tau": self.tau} | self.fixed
        if "scale" in self.fixed:
            self._known["scale"] = self.root

    def _variables(self, at: Values) -> Variables:
        variables: dict[str, Variable | Shape] = {}
        if "df" in at:
            variables["df"] = Shape.between(at["df"], _MIN_DF, MAX_DF, power=-1)
        if self.family is MESN:  # whose alpha has the data's units
            size = max(1.0, float(np.linalg.norm(np.linalg.solve(self.root, at["alpha"]))))
            variables["alpha"] = Variable.around(at["alpha"], self.root * size)
        else:
            variables["alpha"] = Shape.between(at["alpha"], -1e8, 1e8)
        variables["loc"] = Variable.around(at["loc"], self.root)
        variables["scale"] = Variable.cholesky(at["scale"])
        if self.tau is None:
            variables["tau"] = Shape.between(at["tau"], -40.0, 8.0)
        return variables

    def _whitened_alpha(self, at: Values) -> Floats:
        """Return a vector that is as long as the Cholesky form's alpha."""
        return np.linalg.solve(at["scale"], at["alpha"]) if self.family is MESN else at["alpha"]

    def _candidate(self, loglik: float, free: Values, converged: bool = True) -> Candidate:
        at = self._known | free
        alpha, tau = float(np.linalg.norm(self._whitened_alpha(at))), float(at["tau"])
        return Candidate(loglik, free, alpha * math.sqrt(centred.cumulants(tau)[1]), tau, converged)

    def _cost(self, penalty: Penalty, free: Values) -> tuple[float, Values]:
        """Return the penalty, and its gradient in the parameters that it depends on."""
        at = self._known | free
        a, tau = self._whitened_alpha(at), float(at["tau"])
        _, variance, third = centred.cumulants(tau)
        ratio = np.sqrt(a @ a * variance)
        cost, d_ratio, d_tau = penalty(ratio, tau)
        d_a = d_ratio * variance * a / (ratio or 1.0)
        gradient = {"alpha": d_a, "tau": d_tau + d_ratio * ratio * third / (2 * variance)}
        if self.family is MESN:
            gradient["alpha"] = np.linalg.solve(at["scale"].T, d_a)
            gradient["scale"] = -np.outer(gradient["alpha"], a)
        return cost, gradient

    def _maximize(self, start: Values, penalty: Penalty | None, rough: bool = False) -> Candidate:
        def objective(free: Values) -> tuple[float, Values]:
            value, gradient = (self._rough_likelihood if rough else self._likelihood)(free)
            if not penalty:
                return value, gradient
            cost, d_cost = self._cost(penalty, free)
            return value - cost, {name: g - d_cost.get(name, 0.0) for name, g in gradient.items()}

        start = self._known | start
        value, free, converged = optimize.maximize(
            objective, self._variables, start, self.fixed, rough=rough
        )
        cost = self._cost(penalty, free)[0] if penalty else 0.0
        return self._candidate(value + cost, free, converged)

    def _refine(self, start: Candidate) -> Candidate:
        """Return the unpenalised maximum that a candidate leads to."""
        found = self._maximize(start.values, None)
        if "alpha" in found.values and self.family is not MESN:
            # With every row on one side of the edge, the gradient vanishes long before the limit.
            sharper = found.values | {"alpha": found.values["alpha"] * INFINITE_ALPHA}
            if self._likelihood(sharper)[0] >= found.loglik - 1e-14:
                return self._candidate(found.loglik, sharper, found.converged)
        return found

    def fit(
        self,
        starts: list[Values],
        penalty: Penalty | None,
        limit: Callable[[Values], tuple[float, Values]] | None = None,
    ) -> tuple[Candidate, bool]:
        """Return the fit, and whether it is penalised.

        ``limit(values)`` gives the log-likelihood and the parameters of a nearby truncated limit.
        """
        rough = ranked([self._maximize(start, None, rough=True) for start in starts])
        highest = ranked([self._refine(each) for each in rough[:2]])[0]
        if limit and (self.sample.effective_size < _ENOUGH or highest.alpha > 50):
            skewed = {
                round(each.loglik, 6): each for each in (highest, *rough) if each.alpha > 1e-3
            }
            limits = [self._candidate(*limit(each.values)) for each in list(skewed.values())[:3]]
            highest = ranked([highest, *limits])[0]
        if penalty is None or penalty.is_determined(highest):
            return highest, False
        if self.tau is None:
            starts = starts[1::4]  # those where tau is 0
        best = penalty.best([self._maximize(start, penalty, rough=True) for start in starts])
        return penalty.choose(rough, [self._maximize(best.values, penalty)], self._refine)
