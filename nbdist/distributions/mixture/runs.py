"""Runs of EM for a mixture, and the race between several starts."""

import itertools
from typing import Any, NamedTuple

import numpy as np

from nbdist._core.covariance import Covariance
from nbdist._core.fitting.rows import SLAB, Rows
from nbdist._core.structures import MATRIX
from nbdist._engine.arrays import Floats
from nbdist.distributions.elliptical import em
from nbdist.distributions.elliptical.em import Free, Model, Step
from nbdist.distributions.mixture import partitions, samples

FIRST_DF = 10.0
RESOLUTION = 16 * np.finfo(float).eps
_HEATS = (8, 20, 60)  # the steps in each, after which a third of the starts go on
_BUDGET = 3e9  # multiplications in a step of all the starts


class Run(NamedTuple):
    """Where EM has got to. `loglik` is the mean log-density before the last step."""

    model: Model
    loglik: float = -np.inf
    change: float = np.inf
    steps: int = 0


class Problem(NamedTuple):
    """`floor` is added to the variances. `spread` is None for normals."""

    rows: Rows
    floor: Floats
    spread: Any

    def floors(self, loc: Floats) -> Floats:
        """Return what is added for each component, which cannot be finer than its centre."""
        return self.floor + (RESOLUTION * loc) ** 2

    def floored(self, scatter: Floats, loc: Floats) -> Floats:
        """Add the floors to a stack of matrices, in place, and a little more to keep their rank."""
        variances = np.einsum("kii->ki", scatter)
        variances += em.least_share(len(self.floor)) * abs(variances) + self.floors(loc)
        return scatter

    def advance(self, run: Run, steps: int, tol: float) -> Run:
        """Go on until a run has had that many `steps` in all, or has converged."""
        while run.steps < steps and not run.change < tol:
            model = run.model
            step = Step(
                self.rows,
                model,
                Free(df=model.df is not None, scored=True),
                self.floors(model.loc),
                self.spread,
            )
            if not np.isfinite(step.loglik):
                raise ValueError("some rows of x are too far from every component to be scored")
            scatter, df, stride = self.floored(step.scatter, step.loc), model.df, model.stride
            if not step.weight.all():
                scatter[step.weight == 0] = model.scale[step.weight == 0].matrix
            if df is not None:
                df, stride, size = step.df(np.einsum("kii->ki", scatter))
                scatter = scatter * size[:, None, None]
                np.einsum("kii->ki", scatter)[...] += np.maximum(1 - size, 0)[:, None] * self.floor
            model = Model(step.proportions, step.loc, factored(scatter), df, stride)
            run = Run(model, step.loglik, abs(step.loglik - run.loglik), run.steps + 1)
        return run


def factored(scatter: Floats) -> Covariance:
    """Return the components' matrices."""
    return Covariance.in_form(MATRIX, scatter, "a component's matrix")


def _starts(
    problem: Problem, x: Floats, weights: Floats, k: int, count: int, rng: Any, pooled: bool
) -> list[Run]:
    """Start from partitions of rows with no holes; if `pooled`, with one diagonal matrix."""
    df, runs = None, []
    if problem.spread is not None:  # no t is to start on an outlier
        low, high = np.quantile(x, [0.02, 0.98], axis=0)
        x, df = np.clip(x, low - (high - low), high + (high - low)), np.full(k, FIRST_DF)
    for labels in itertools.islice(partitions.several(x, weights, k, rng), count):
        sizes, means, scatter = partitions.clusters(x, weights, labels, k)
        shares = sizes / sizes.sum()
        if pooled:
            scatter[:] = np.diag(np.einsum("k,kii->i", shares, scatter))
        runs.append(Run(Model(shares, means, factored(problem.floored(scatter, means)), df)))
    return runs


def _ranked(runs: list[Run], typical: float, least: float, windfall: float) -> list[Run]:
    """Return the best runs first.

    A component of under the `least` proportion buys likelihood with no meaning, up to `windfall`
    for each of its rows. So a good run that has none goes before those that gain no more than that.
    """
    heights = np.array([run.loglik for run in runs])
    shares = np.array([run.model.proportions for run in runs])
    sound = (heights >= typical) & (shares.min(1) > least)
    earned = heights - windfall * np.sum(shares, 1, where=shares <= least)
    sound |= earned > heights.max(where=sound, initial=-np.inf)
    return [runs[i] for i in np.lexsort((heights, sound))[::-1]]


def race(problem: Problem, k: int, rng: Any, max_iter: int, tol: float) -> Run:
    """Return the best start on some of the rows. Its steps count if it had them all."""
    rows, d = problem.rows, len(problem.floor)
    wanted = max(min(max(10_000, 20 * k * d), SLAB // 2 // max(d, k)), 4 * k)
    x, weights = samples.representative(rows, wanted, rng)
    n, is_whole = len(x), wanted >= rows.count_kept
    filled = np.where(np.isnan(x), rows.middle, x) if rows.has_holes else x
    # With too few rows for full matrices, likelihoods say nothing about the rest of the data.
    is_thin = not is_whole and n < 3 * k * d
    count = min(int(np.clip(_BUDGET / (n * k * (d + 8) ** 2), 5, 30)), SLAB // 2 // (k * d * d))
    if k == 1 or is_thin or count < 2:
        return _starts(problem, filled, weights, k, 1, rng, is_thin)[0]
    runs, typical = _starts(problem, filled, weights, k, count, rng, False), None
    heat = problem._replace(
        rows=Rows.of(np.where(np.isnan(x).all(0), filled, x), weights, "d", True)
    )
    windfall = 0.5 * np.log1p(filled.var(0) / problem.floor).sum()
    for steps in itertools.accumulate(_HEATS):
        runs = [heat.advance(run, min(steps, max_iter - 1), max(tol, 1e-5)) for run in runs]
        typical = typical or np.quantile([run.loglik for run in runs], 0.6, method="higher")
        runs = _ranked(runs, typical, (d + 2) / n, windfall)[: -(-len(runs) // 3)]
    return Run(runs[0].model, steps=runs[0].steps * is_whole)
