"""Start EM from several partitions of some of the rows, and keep the best run."""

import itertools
from typing import Any

import numpy as np

from nbdist._engine.arrays import Floats
from nbdist._fit.elliptical.em import Model
from nbdist._fit.elliptical.scarcity import Scarcity
from nbdist._fit.mixture import partitions, samples
from nbdist._fit.mixture.regularization import State
from nbdist._fit.mixture.runs import Problem, Run
from nbdist._fit.rows import SLAB, Rows

FIRST_DF = 10.0
_HEATS = (8, 20, 60)  # the steps in each, after which a third of the starts go on
_BUDGET = 3e9  # multiplications in a step of all the starts


def _scarcity(rows: Rows) -> Scarcity | None:
    return Scarcity.of(rows) if rows.has_missing else None


def _sample(problem: Problem, k: int, rng: Any) -> tuple[Floats, Floats, bool]:
    """Return some rows, their frequencies, and whether they are all the rows."""
    rows, d = problem.rows, len(problem.regularizer.variances)
    wanted = max(min(max(10_000, 20 * k * d), SLAB // 2 // max(d, k)), 4 * k)
    x, weights = samples.representative(rows, wanted, rng)
    is_whole = wanted >= rows.count_kept
    return x, weights * ((problem.size if is_whole else wanted) / weights.sum()), is_whole


def _partitioned(
    problem: Problem, x: Floats, weights: Floats, k: int, count: int, rng: Any
) -> list[Run]:
    """Start from partitions of rows with no missing values."""
    df, runs = None, []
    if problem.spread is not None:  # no t is to start on an outlier
        low, high = partitions.quantiles(x, weights, 0.02)
        reach = np.where(high > low, high - low, np.inf)
        x, df = np.clip(x, low - reach, high + reach), np.full(k, FIRST_DF)
    for labels in partitions.distinct(
        itertools.islice(partitions.several(x, weights, k, rng), count)
    ):
        sizes, means, scatter = partitions.clusters(x, weights, labels, k)
        _, scale, state = problem.regularizer.apply(scatter, means, sizes, State())
        runs.append(Run(Model(sizes / sizes.sum(), means, scale, df), None, state))
    return runs


def _merit(problem: Problem, run: Run) -> float:
    """Return about the mean log-density of new rows, less a penalty if the run has collapsed.

    As in AIC, each free parameter costs a nat, and a matrix that borrows rows is only partly free.
    A collapsed run must gain a nat for each row of such a component, and what BIC asks of one more.
    The collapse itself gains nothing, so it wins only if the sound runs have missed clear clusters.
    """
    d, counts = run.model.loc.shape[1], run.model.proportions * problem.size
    own = counts / np.maximum(counts + problem.regularizer.extra_rows(counts, run.state), 1.0)
    cost = d * (d + 1) / 2 * own.sum()
    if run.has_collapsed:
        cost += np.sum(counts * run.state.collapsed) + (d + 1) * (d + 2) / 4 * np.log(problem.size)
    return run.loglik - cost / problem.size


def best(problem: Problem, k: int, rng: Any, max_iter: int, tol: float) -> Run:
    """Return the best start on some of the rows. Its steps count if it had them all."""
    rows, (x, weights, is_whole) = problem.rows, _sample(problem, k, rng)
    n, d = x.shape
    filled = np.where(np.isnan(x), rows.middle, x) if rows.has_missing else x
    count = min(int(np.clip(_BUDGET / (n * k * (d + 8) ** 2), 5, 30)), SLAB // 2 // (k * d * d))
    # With too few rows for full matrices, likelihoods say nothing about the rest of the data.
    count = 1 if k == 1 or (not is_whole and n < 3 * k * d) else max(count, 1)
    runs, whole = _partitioned(problem, filled, weights, k, count, rng), _scarcity(rows)
    if count == 1:
        return problem.validated(runs[0]._replace(scarcity=whole), x, weights)
    if not is_whole:
        x = np.where(np.sum(x == x, 0) < 2, filled, x)
        problem = problem._replace(rows=Rows.of(x, weights, "d", True), size=weights.sum())
        tol = max(tol, 1e-5)
    scarcity = whole if is_whole else _scarcity(problem.rows)
    runs = [problem.validated(run._replace(scarcity=scarcity), x, weights) for run in runs]

    def ranked(runs: list[Run]) -> list[Run]:
        return sorted(runs, key=lambda run: -_merit(problem, run))

    reserves: list[Run] = []
    for steps in itertools.accumulate(_HEATS):
        runs = ranked([problem.advance(r, min(steps, max_iter - 1), max(tol, 1e-5)) for r in runs])
        kept = -(-len(runs) // 3)
        runs, reserves = runs[:kept], runs[kept:] + reserves
    # A run can lead just because it is on its way to collapse, so each must be seen to its end.
    ended: list[Run] = []
    for run in runs + reserves:
        if not (ended and run.has_collapsed):
            ended.append(problem.advance(problem.validated(run, x, weights), max_iter, tol))
            if not ended[-1].has_collapsed:
                break
    winner = ranked(ended)[0]
    return winner if is_whole else Run(winner.model, whole, State(*winner.state[:2]))


def given(problem: Problem, model: Model, max_iter: int, tol: float) -> Run:
    """Return the run from a user's start, which borrows as `best` would."""
    run = Run(model, _scarcity(problem.rows))
    for steps in 1, _HEATS[1]:
        if problem.is_thin(run):
            run = problem.validated(run, *_sample(problem, len(model.loc), 0)[:2])
        run = problem.advance(run, min(steps, max_iter), tol)
    return run
