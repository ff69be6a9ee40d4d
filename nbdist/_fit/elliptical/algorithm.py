"""Estimate one normal or t: in closed form for a normal with complete rows, and otherwise by EM."""

import dataclasses
from typing import Any

import numpy as np

from nbdist._core.covariance.covariance import Covariance
from nbdist._engine.arrays import Floats
from nbdist._fit import matrices
from nbdist._fit.em import ridge
from nbdist._fit.em.anderson import Anderson
from nbdist._fit.em.iteration import Run, iterate
from nbdist._fit.em.shrinkage import Shrinkage, enough_rows
from nbdist._fit.em.step import Free, Model, Step
from nbdist._fit.estimate import (
    COLLAPSE,
    NO_SPREAD,
    NORMAL_LIMIT,
    NOT_CONVERGED,
    Estimate,
    Values,
    join_warnings,
)
from nbdist._fit.rows import Rows
from nbdist.kernels.fitting.expectation import MIN_DF

COLLINEAR = (
    "the likelihood has no maximum, as some columns are constant or follow from others: pass ridge="
)
_DF_LIMITS = {np.inf: NORMAL_LIMIT, MIN_DF: "df runs to 0: the tails of x are heavier than any t's"}
_FIRST_DF = 4.0
_MAX_STEPS = 5000
_TOL = 1e-10  # on the change in the parameters, in standard deviations
_PLAIN_STEPS = 20  # before acceleration may start
_NEARLY_CONVERGED = 1e-7  # a change after those steps from which plain ones finish sooner


def _matrix(step: Step, added: Any, multiple: float = 1.0) -> Covariance:
    """Return a `multiple` of a step's scatter, with what a ridge has `added` to its diagonal."""
    rows, scatter = step.rows, step.scatter[0]
    added = np.broadcast_to(added, len(scatter))
    if not scatter.any() and not added.any():
        raise ValueError(NO_SPREAD)
    scatter *= multiple
    variances = matrices.diagonal(scatter)
    if rows.has_missing:
        variances += added + matrices.jitter(len(scatter)) * variances
        return matrices.factored(scatter)
    variances += added

    def qr() -> Floats:
        R = step.upper_factor() * np.sqrt(multiple)
        return matrices.upper_factor(np.vstack([R, np.diag(np.sqrt(added))])) if added.any() else R

    return matrices.from_scatter(scatter, rows.count, 0.0 if added.any() else rows.rounding, qr)


@dataclasses.dataclass
class _SingleLaw:
    """EM for one law. It stops once the parameters converge, or only rounding moves them."""

    rows: Rows
    free: Free
    added: Any
    """What a ridge adds to the variances in each step."""
    spread: Floats
    factors: Any
    """The factor analysis that structures each step's matrix, or None."""
    condition: float = 1.0
    first: tuple[Covariance, float] | None = None
    """The first step's matrix and its condition, against which a collapse is judged."""
    best_multiple: float = 1.0
    """With a ridge, the multiple of the matrix that has the highest likelihood."""

    @property
    def size(self) -> float:
        return self.rows.size

    def expect(self, model: Model, accelerated: bool) -> Step:
        rows, free = self.rows, self.free
        return Step(rows, model, free, self.spread, with_loglik=accelerated, floor=self.added)

    def maximize(self, step: Step, run: Run) -> Run | None:
        old = run.model
        df, df_step, multiple = self._update_df(step) if self.free.df else (old.df, 0.0, 1.0)
        scale = old.scale
        if self.free.scale:
            S = step.scatter[0]
            scale = self.factors.matrix(S) if self.factors else _matrix(step, self.added, multiple)
            if self._has_collapsed(scale):
                return None
        new = Model(old.proportions, step.loc, scale, df, df_step)
        change = self._change(old, new)
        # The history is the smallest change so far, and up to three that came after it.
        is_smallest = not run.history or change < run.history[0]
        history = (change,) if is_smallest else (*run.history, change)[:4]
        rounding = min(1e-14 * self.condition + (1e-6 if self.factors else 0.0), 1e-4)
        is_noise = change < rounding and len(history) == 4
        return run._replace(model=new, change=0.0 if is_noise else change, history=history)

    def accelerator(self, step: Step, run: Run) -> Anderson | None:
        is_slow = run.steps + 1 >= _PLAIN_STEPS and run.change > _NEARLY_CONVERGED
        worthwhile = is_slow and self.rows.has_missing and self.free.scale
        return Anderson(self.rows, run.model) if worthwhile else None

    def _update_df(self, step: Step) -> tuple[Floats, Floats, float]:
        """Return the new `df` and `df_step`, and the factor on the scatter."""
        old = step.model.scale
        if not np.any(self.added):
            variances = step.scatter[0].diagonal() if self.free.scale else old.variances
            df, df_step, size = step.update_df(np.where(old.variances > 0, variances, 0.0)[None])
            return df, df_step, size[0]
        # A ridge makes every row seem near, which a small df would otherwise be chosen to explain.
        # So df is fitted together with the best multiple of the matrix, in a pass of its own.
        scale = old.scaled(np.sqrt(self.best_multiple))
        model, free = step.model._replace(scale=scale), self.free._replace(loc=False)
        own = Step(self.rows, model, free, self.spread)
        if not own.scatter.any():
            raise ValueError(NO_SPREAD)
        whiten = matrices.whitening(scale)
        growth = np.trace(whiten(whiten(own.scatter[0]).T)) / scale.dimension
        df, df_step, size = own.update_df(growth * scale.variances[None])
        self.best_multiple *= growth * size[0]
        return df, df_step, 1.0

    def _has_collapsed(self, scale: Covariance) -> bool:
        self.condition = matrices.condition(scale)
        first, first_condition = self.first = self.first or (scale, self.condition)
        is_flat = scale.rank != first.rank or self.condition > 1e13 * first_condition
        return bool(is_flat or np.any(scale.variances < 1e-30 * first.variances))

    def _change(self, old: Model, new: Model) -> float:
        sd = np.sqrt(np.where(new.scale.variances > 0, new.scale.variances, np.inf))
        changes = [(new.loc - old.loc) / sd]
        if self.free.df:
            changes.append(new.df_step / (1 + new.df))
        if self.free.scale:
            changes.append((new.scale.matrix - old.scale.matrix) / sd / sd[:, None])
        if not (self.rows.has_missing or np.any(self.added)):  # narrow directions must converge too
            changes.append((new.scale.logdet - old.scale.logdet) / len(sd))
        return max(abs(each).max() for each in changes)

    def warning(self, run: Run) -> str:
        """Return why a finished run is not an ordinary maximum, or ""."""
        if not run.change < _TOL:
            return COLLAPSE if run.steps < _MAX_STEPS else NOT_CONVERGED
        rests_on_jitter = self.condition * matrices.jitter(len(self.spread)) > 1e-3
        if self.rows.has_missing and not self.factors and rests_on_jitter:
            return COLLINEAR
        return _DF_LIMITS.get(run.model.df[0], "") if self.free.df else ""


def _closed_form(rows: Rows, mean: Any, cov: Any, added: Any) -> tuple[Floats, Covariance]:
    """Return a normal's mean and covariance. Those that are not None are fixed."""
    if cov is not None:
        return rows.means_and_variances()[0], cov
    model = Model(np.ones(1), (rows.rough_mean if mean is None else mean)[None])
    step = Step(rows, model, Free(loc=mean is None), max_shift=4.0)
    return step.loc[0], _matrix(step, added)


def estimate(family: Any, rows: Rows, fixed: Values, added: Any, factors: Any = None) -> Estimate:
    """Return all the parameters. A ridge has `added` to the variances.

    With `factors`, a `FactorAnalysis`, that gives each step's matrix.
    """
    names = family._centre, family._matrix
    loc: Any = fixed.get(family._centre)
    scale: Any = fixed.get(family._matrix)
    is_t = "df" in family._parameters and fixed.get("df", _FIRST_DF) < np.inf
    if not (is_t or rows.has_missing):
        return Estimate(
            dict(zip(names, _closed_form(rows, loc, scale, added), strict=True)) | fixed
        )

    free = Free(loc is None, scale is None, is_t and "df" not in fixed)
    rows, origin = rows.near_origin()
    if is_t:
        centre, spread = rows.centre_and_spread(1e300)
    else:
        centre, variances = rows.means_and_variances()
        spread = np.sqrt(np.where(variances > 0, variances, 1.0))
    centre = centre if free.loc else loc - origin
    if free.scale:
        # A constant column starts with no variance, or its imputed values would keep some.
        constant = np.all(rows.extremes == centre, axis=0) & (factors is None)
        scale = matrices.factored(np.diag(np.where(constant, 0.0, spread**2)), "x's spread")
    df = np.array([fixed.get("df", _FIRST_DF)], float) if is_t else None
    # A ridge is the remedy for too few rows, whether or not some values are missing.
    relies_on_ridge = np.any(added) and rows.size < enough_rows(len(centre))
    shrinks = free.scale and not relies_on_ridge
    shrinkage = Shrinkage.of(rows, factors and factors.k) if shrinks else None

    algorithm = _SingleLaw(
        rows, free, ridge.per_step(added, rows.observed / rows.size), spread, factors
    )
    start = Run(Model(np.ones(1), centre[None], scale.whole(), df), shrinkage)
    run = iterate(algorithm, start, _MAX_STEPS, _TOL)
    values = dict(zip(names, (run.model.loc[0] + origin, run.model.scale), strict=True))
    if is_t:
        values["df"] = run.model.df[0]
    shrunk = run.shrinkage.warning(rows) if run.shrinkage else ""
    return Estimate(values | fixed, join_warnings(shrunk, algorithm.warning(run)))
