"""Climb in a skew family's own parameters: for a t, or with alpha, loc or scale fixed."""

import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nbdist._engine.arrays import Floats
from nbdist._fit import search
from nbdist._fit.sample import Sample, Values, full_rank, scatter
from nbdist._fit.skew import projection, survey
from nbdist._fit.skew.penalty import Penalty
from nbdist.distributions.multivariate.mesn import MESN

STEEP = 1e4
"""A length of alpha from which the law has an edge, for all that data can tell."""
MOST_DF = 1e8

_FEWEST_DF = 0.01
_ENOUGH = 20_000  # rows


class End(NamedTuple):
    """Where a climb ended. `alpha` is the length of the Cholesky form's."""

    height: float
    free: Values
    converged: bool
    alpha: float
    tau: float

    @property
    def slant(self) -> float:
        """The size of the slant in `survey.member`."""
        return self.alpha * math.sqrt(survey.cumulants(self.tau)[1])


def _whitened(family: Any, at: Values) -> Floats:
    """Return a vector that is as long as the Cholesky form's alpha."""
    return np.linalg.solve(at["scale"], at["alpha"]) if family is MESN else at["alpha"]


def _penalized(
    family: Any, penalty: Penalty, at: Values, value: float, gradient: Values
) -> tuple[float, Values]:
    """Take the penalty from a mean log-density and its gradient."""
    a, tau = _whitened(family, at), float(at["tau"])
    _, variance, third = survey.cumulants(tau)
    slant = np.sqrt(a @ a * variance)
    cost, d_slant, d_tau = penalty(slant, tau)
    d_a = d_slant * variance * a / (slant or 1.0)
    costs = {"alpha": d_a, "tau": d_tau + d_slant * slant * third / (2 * variance)}
    if family is MESN:
        costs["alpha"] = np.linalg.solve(at["scale"].T, d_a)
        costs["scale"] = -np.outer(costs["alpha"], a)
    return value - cost, {name: part - costs.get(name, 0.0) for name, part in gradient.items()}


def starts(family: Any, sample: Sample, fixed: Values, tau: float | None) -> tuple[Any, Floats]:
    """Return members of several shapes, and a factor that gives the units of a location."""
    mean = sample.mean(sample.x)
    cov = fixed.get("scale") or full_rank(
        scatter(sample.x - fixed.get("loc", mean), sample.shares, sample.rounding)
    )
    z = cov.whiten(sample.x - mean)
    leads = [sample.mean(z * np.square(z).sum(1)[:, None]), np.ones(len(mean))]
    leads.insert(0, cov.whiten(mean - fixed.get("loc", mean)))
    lead = next(v / np.linalg.norm(v) for v in leads if v.any())
    taus = [-2.0, 0.0, 1.0, 2.0] if tau is None else [tau]
    slants = [-10.0, -3.0, -1.0, 1.0, 3.0, 10.0]
    laws = [survey.member(0.0, 0.0, s, t, survey.cumulants(t)) for s in slants for t in taus]
    found = [projection.embed(family, mean, cov.cholesky, lead, law) for law in laws]
    if family is MESN and "scale" in fixed:
        found += _wide_starts(mean, cov.cholesky, sample._replace(x=z), taus)
    return found, cov.cholesky


def _wide_starts(mean: Floats, root: Floats, z: Sample, taus: list[float]) -> list[Values]:
    """Return an `MESN`'s starts for rows that spread far beyond its scale, all on one side."""
    widest, starts = np.linalg.eigh((z.x.T * z.shares) @ z.x)[1][:, -1], []
    for u, tau in itertools.product([widest, -widest], taus):
        reach = -z.along(u).x.min() * root @ u
        alpha = reach / survey.cumulants(tau)[0]
        starts.append({"alpha": alpha, "loc": mean - reach, "scale": root, "tau": tau})
    return starts


def thinned(sample: Sample) -> Sample:
    """Return enough of the rows to show which summit a start leads to."""
    if len(sample.x) <= _ENOUGH:
        return sample
    picks = np.random.default_rng(0).choice(len(sample.x), _ENOUGH, p=sample.shares)
    return sample._replace(x=sample.x[picks], shares=np.full(_ENOUGH, 1 / _ENOUGH), weighted=False)


def _df_chart(df: float) -> search.Chart:
    """Return the chart ``1 / sinh(u)``, in which the normal is an ordinary point."""
    bounds = np.arcsinh(1 / MOST_DF), np.arcsinh(1 / _FEWEST_DF)
    start = np.clip(np.arcsinh(1 / df), *bounds)
    return search.Chart(
        start, lambda u: 1 / np.sinh(u), lambda u, g: -g / np.tanh(u) / np.sinh(u), bounds
    )


def best(
    family: Any,
    sample: Sample,
    fixed: Values,
    tau: float | None,
    penalty: Penalty | None,
    found: tuple[list[Values], Floats],
    wall: Callable[[Values], tuple[float, Values]] | None = None,
) -> tuple[End, bool]:
    """Climb from what `starts` has `found`. Return the fit, and whether it is penalised.

    ``wall(at)`` gives the height and the parameters of an infinite slant near those.
    """
    likelihood, roughly = (search.likelihood(family, s, fixed) for s in (sample, thinned(sample)))
    starts, root = found
    known: Values = {"tau": tau} | fixed | ({"scale": root} if "scale" in fixed else {})

    def breadth(at: Values) -> float:
        return max(1.0, float(np.linalg.norm(np.linalg.solve(root, at["alpha"]))))

    def charts(at: Values) -> dict[str, search.Chart]:
        more = {"df": _df_chart(at["df"])} if "df" in at else {}
        return (
            more
            | {
                "alpha": search.linear(at["alpha"], root * breadth(at))
                if family is MESN
                else search.hyperbolic(at["alpha"], -1e8, 1e8),
                "loc": search.linear(at["loc"], root),
                "scale": search.factor(at["scale"]),
            }
            | ({"tau": search.hyperbolic(at["tau"], -40.0, 8.0)} if tau is None else {})
        )

    def end(free: Values, height: float, converged: bool) -> End:
        at = known | free
        alpha = float(np.linalg.norm(_whitened(family, at)))
        return End(height, free, converged, alpha, float(at["tau"]))

    def climb(at: Values, rough: bool = False, penalty: Penalty | None = None) -> End:
        def objective(free: Values) -> tuple[float, Values]:
            score = (roughly if rough else likelihood)(free)
            return _penalized(family, penalty, known | free, *score) if penalty else score

        height, free, converged = search.climb_from(objective, charts, known | at, fixed, rough)
        reached = end(free, height, converged)
        cost = penalty(reached.slant, reached.tau)[0] if penalty else 0.0
        return reached._replace(height=height + cost)

    def summit(start: End) -> End:
        top = climb(start.free)
        if "alpha" in top.free and family is not MESN:
            # With every row on one side of the edge, the slope vanishes long before the limit.
            steeper = top.free | {"alpha": top.free["alpha"] * STEEP}
            if likelihood(steeper)[0] >= top.height - 1e-14:
                return end(steeper, top.height, top.converged)
        return top

    tried = sorted((climb(at, rough=True) for at in starts), key=lambda each: -each.height)
    highest = max(map(summit, tried[:2]), key=lambda each: each.height)
    if wall and (sample.size < _ENOUGH or highest.alpha > 50):
        leaning = {round(each.height, 6): each for each in (highest, *tried) if each.alpha > 1e-3}
        walls = [wall(each.free) for each in list(leaning.values())[:3]]
        limits = [end(free, height, True) for height, free in walls]
        highest = max([highest, *limits], key=lambda each: each.height)
    if penalty is None or penalty.spares(highest):
        return highest, False
    # One start of each slant, where tau is 0 if it is free.
    ends = [climb(at, True, penalty) for at in (starts[1::4] if tau is None else starts)]
    top = max(ends, key=lambda each: each.height - penalty(each.slant, each.tau)[0])
    return penalty.choose(tried, [climb(top.free, penalty=penalty)], summit)
