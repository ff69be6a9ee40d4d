"""EM's loop, with Anderson acceleration and the shrinkage for missing values."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from nbdist._fit import progress
from nbdist._fit.em.anderson import Anderson
from nbdist._fit.em.shrinkage import Shrinkage
from nbdist._fit.em.step import Model, Step

_REVIEW = 10  # steps between two reviews of the shrinkage


class Run(NamedTuple):
    """The state of a run of EM."""

    model: Model
    shrinkage: Shrinkage | None = None
    state: Any = None
    """Whatever else the algorithm carries from step to step."""
    loglik: float = -np.inf
    """The mean log-likelihood before the last step, if the algorithm computes it."""
    change: float = np.inf
    """The algorithm's measure of the last step. The run has converged once it is below `tol`."""
    history: tuple[float, ...] = ()
    """What the algorithm remembers in order to measure the change."""
    steps: int = 0


class Algorithm(Protocol):
    """What differs between the fit of a single law and that of a mixture."""

    @property
    def size(self) -> float:
        """The sample size."""

    def expect(self, model: Model, accelerated: bool) -> Step:
        """Make a pass. An `accelerated` run needs its log-likelihood."""

    def maximize(self, step: Step, run: Run) -> Run | None:
        """Return the run with its new model and `change`, or None if it cannot go on."""

    def accelerator(self, step: Step, run: Run) -> Anderson | None:
        """Return an accelerator if it is time to start one, after the step that gave `run`."""


def iterate(algorithm: Algorithm, run: Run, max_steps: int, tol: float) -> Run:
    """Continue a run until it converges, cannot go on, or has had `max_steps` in all."""
    anderson = None
    while run.steps < max_steps and not run.change < tol:
        step = algorithm.expect(run.model, anderson is not None)
        if anderson and (fallback := anderson.reject(step.loglik)):
            run = run._replace(model=fallback, steps=run.steps + 1)
            continue
        if run.shrinkage:
            run.shrinkage.apply(step, algorithm.size)
        if (new := algorithm.maximize(step, run)) is None:
            break
        progress.note(f"change {new.change:.1e}")
        converged = new.change < tol
        if run.shrinkage and (converged or run.steps % _REVIEW == _REVIEW - 1):
            shrinkage = run.shrinkage.reviewed(step, algorithm.size, converged)
            new = new._replace(shrinkage=shrinkage)
            if np.any(shrinkage.overall > run.shrinkage.overall):  # the fixed point has moved
                new, anderson = new._replace(change=np.inf, history=()), None
        # A run never ends on an extrapolation, which only the next step can check.
        if not new.change < tol and run.steps < max_steps - 1:
            if anderson:
                new = new._replace(model=anderson.extrapolate(run.model, new.model, step.loglik))
            else:
                anderson = algorithm.accelerator(step, new)
        run = new._replace(steps=run.steps + 1)
    return run
