"""A run of EM for a mixture."""

import collections
from typing import Any, NamedTuple

import numpy as np

from nbdist._engine.arrays import Floats
from nbdist._fit import progress
from nbdist._fit.elliptical.acceleration import MEMORY, Anderson
from nbdist._fit.elliptical.em import Free, Model, Pass, Step
from nbdist._fit.elliptical.scarcity import REVIEW, Scarcity, enough_rows
from nbdist._fit.mixture.regularization import Regularizer, State, ample_rows, factored
from nbdist._fit.mixture.validation import validated
from nbdist._fit.rows import Rows

# Plain steps on complete rows, before Anderson's method starts. Its path depends on rounding.
_PATIENCE = 300
_FEWEST_VALUES = 4  # of a column in a component, below which it borrows the others' variance


class Run(NamedTuple):
    """Where EM has got to. `loglik` is the mean log-density before the last step."""

    model: Model
    scarcity: Scarcity | None
    state: State = State()
    loglik: float = -np.inf
    change: float = np.inf
    steps: int = 0

    @property
    def has_collapsed(self) -> bool:
        """Whether any component has collapsed."""
        return bool(np.any(self.state.collapsed))


class Problem(NamedTuple):
    """The rows that EM reads, which stand for `size` rows. `spread` is None for normals."""

    rows: Rows
    size: float
    regularizer: Regularizer
    spread: Any

    def _fill_in(self, step: Step, counts: Floats) -> None:
        """Give a component the others' variance in a column where it has next to no values."""
        rows, variances = np.maximum(counts, 1e-300)[:, None], np.einsum("kii->ki", step.scatter)
        observed = step.observed * rows
        pooled = np.sum(observed * variances, 0) / np.maximum(observed.sum(0), 1e-300)
        extra = np.maximum(np.minimum(_FEWEST_VALUES, rows) - observed, 0.0)
        variances += extra / (rows + extra) * np.maximum(pooled - variances, 0.0)

    def _maximize(self, step: Step, run: Run) -> tuple[Model, State]:
        model, counts = run.model, step.proportions * self.size
        if run.scarcity:
            self._fill_in(step, counts)
            run.scarcity.correct(step, model.scale, self.size)
        matrices, scale, state = self.regularizer.apply(
            step.scatter, step.loc, counts, run.state, step.observed
        )
        size: Floats
        df, stride, size = model.df, model.stride, np.ones(len(counts))
        if df is not None:
            df, stride, size = step.df(scale.variances)
        if df is not None or not counts.all():
            matrices = matrices * size[:, None, None]
            matrices[counts == 0] = model.scale.matrix[counts == 0]
            scale = factored(matrices)
        return Model(step.proportions, step.loc, scale, df, stride), state

    def advance(self, run: Run, steps: int, tol: float) -> Run:
        """Go on until a run has had that many `steps` in all, or has converged.

        With missing values, one small step proves nothing, so the change is a mean over several
        steps, and is counted for each value of the scarcest column.
        """
        window, patience = (MEMORY, MEMORY // 2) if self.rows.has_missing else (2, _PATIENCE)
        recent, jumps = collections.deque([run.loglik], window), None
        unit = (window - 1) * self.rows.observed.min() / self.rows.rows
        free = Free(df=run.model.df is not None, scored=True)
        while run.steps < steps and not run.change < tol:
            floor = self.regularizer.rounding(run.model.loc)
            step = Step(self.rows, run.model, free, floor, self.spread, slack=100.0)
            if jumps and (before := jumps.undone(step.loglik)):
                run = run._replace(model=before, steps=run.steps + 1)
                continue
            if not np.isfinite(step.loglik):
                raise ValueError("some rows of x are too far from every component to be scored")
            model, state = self._maximize(step, run)
            recent.append(step.loglik)
            change = (max(recent) - min(recent)) / unit if len(recent) == window else np.inf
            progress.note(f"change {change:.1e}")
            scarcity = run.scarcity
            if scarcity and (change < tol or run.steps % REVIEW == REVIEW - 1):
                before = scarcity.shrinkage
                scarcity = scarcity.reviewed(step, run.model.scale, self.size, change < tol)
                if np.any(scarcity.shrinkage > before):
                    recent.clear()
                    change, jumps = np.inf, None
            # A run never ends on a jump, which only the next step can vouch for.
            if patience <= run.steps < steps - 1 and not change < tol:
                jumps = jumps or Anderson(self.rows, model)
                model = jumps.after(run.model, model, step.loglik)
            run = Run(model, scarcity, state, step.loglik, change, run.steps + 1)
        return run

    def is_thin(self, run: Run) -> bool:
        """Tell whether any component may borrow rows."""
        k, d = run.model.loc.shape
        few = run.model.proportions * self.size < (ample_rows(d) if k > 1 else enough_rows(d))
        return self.regularizer.ridge != 0 and bool(few.any())

    def validated(self, run: Run, x: Floats, weights: Floats) -> Run:
        """Return a run that borrows what suits these rows, which have `weights` as frequencies."""
        if not self.is_thin(run):
            return run
        laws = Pass.of(self.rows, run.model, Free(df=False, scored=True), self.spread)
        x, pulls, shares, *_ = laws.expect(x, weights)
        state = validated(self.regularizer, run.state, x, run.model.loc, shares, pulls)
        return run._replace(state=state, change=np.inf)
