"""Shrink the correlations that missing values leave too few rows to estimate.

The likelihood then has no maximum, or one that is far too narrow for new rows. It happens in three
ways: a column is seldom observed; two columns are seldom observed together; or a narrow direction
of the matrix involves many columns, which few rows have all at once. In each case the fit gets
pseudo-observations that have no correlation there.
"""

from typing import Any, NamedTuple, Self

import numpy as np
import scipy

from nbdist._engine.arrays import Floats
from nbdist._fit import matrices, moments
from nbdist._fit.em.step import Step
from nbdist._fit.estimate import join_warnings
from nbdist._fit.rows import Rows

_FEWEST_TOGETHER = 5  # rows, for a pair of columns
_FEWEST_VALUES = 4  # of a column in a component, below which it takes the others' variance
_FIRST_OVERALL = 1 / 64  # pseudo-observations
_LISTED = 5  # columns in a warning


def enough_rows(d: int) -> int:
    """Return the fewest rows whose covariance of d columns gives new rows a sensible density."""
    return 2 * (d + 1)


def decorrelate(scatter: Floats, extra: Floats, count: Any) -> None:
    """Shrink in place the correlations of `count` rows, by `extra` uncorrelated ones a column."""
    if extra.any():
        kept, variances = count / (count + extra), matrices.diagonal(scatter).copy()
        scatter *= kept[..., None] * kept[..., None, :]
        matrices.diagonal(scatter)[...] = variances


def _observed_together(x: Floats, weights: Floats) -> Floats:
    present = (x == x).astype(float)
    return moments.about(present, weights[:, None], np.zeros((1, x.shape[1]))).second[0]


def _pool_variances(step: Step, counts: Floats) -> None:
    """Raise a component's variance towards the others' in a column where it has few values."""
    variances, observed = matrices.diagonal(step.scatter), step.observed * counts
    pooled = np.sum(observed * variances, 0) / np.maximum(observed.sum(0), 1e-300)
    extra = np.maximum(np.minimum(_FEWEST_VALUES, counts) - observed, 0.0)
    variances += extra / (counts + extra) * np.maximum(pooled - variances, 0.0)


def _counts(step: Step, size: float) -> Floats:
    """Return each component's rows, as a positive column."""
    return np.maximum(step.proportions * size, 1e-300)[:, None]


def _listed(names: list[str]) -> str:
    return ", ".join(names if len(names) <= _LISTED else [*names[:_LISTED], "..."])


class Shrinkage(NamedTuple):
    """The pseudo-observations of a run of EM, for each of the three cases."""

    wanted: float
    """The number of rows that should inform each direction."""
    by_column: Floats
    """How many of those each column lacks."""
    by_pair: Any
    """How many rows each pair of the other columns lacks; None if none does."""
    overall: Any = 0.0
    """How many each component gets for its narrow directions. `reviewed` only ever raises it."""
    informative: Any = 0.0
    """The fewest rows that informed any direction of each component, at the last review."""

    @classmethod
    def of(cls, rows: Rows, factors: int | None = None) -> Self | None:
        """Return the first shrinkage, if values are missing.

        A column is regressed on all the others, or else on that many `factors`.
        """
        if not rows.has_missing:
            return None
        observed, n, varies = rows.observed, rows.size, np.less(*rows.extremes)
        if np.any(once := (observed <= 1) & (observed < n)):
            raise ValueError(
                f"column {rows.name(np.argmax(once))} of x is observed only once, so it has no"
                " variance: drop it"
            )
        d = len(observed)
        wanted = enough_rows(d if factors is None else factors + 1) if d > 1 else 0
        by_column = np.where(varies, np.maximum(min(wanted, n / 2) - observed, 0.0), 0.0)
        least_overlap = np.sort(observed)[:2].sum() - n
        if factors is None and d > 1 and least_overlap < _FEWEST_TOGETHER < n / 4:
            together = matrices.symmetric(rows.reduce(_observed_together, width=d))
            by_pair = np.maximum(_FEWEST_TOGETHER - (together * (n / rows.weight)).round(6), 0.0)
            plentiful = varies & (by_column == 0)
            by_pair *= plentiful & plentiful[:, None] & ~np.eye(d, dtype=bool)
            if by_pair.any():
                return cls(wanted, by_column, by_pair)
        return cls(wanted, by_column, None)

    def _by_component(self, step: Step, counts: Floats) -> Floats:
        """Return the rows that each component lacks in each column."""
        if len(counts) == 1:
            return self.by_column[None]
        own = np.where(step.observed < 1, np.maximum(self.wanted - step.observed * counts, 0), 0)
        # A component of few rows is shrunk towards the pooled covariance anyway.
        own *= np.clip(counts / max(self.wanted, 1) - 1, 0.0, 1.0)
        return np.maximum(own, self.by_column * counts / counts.sum())

    def apply(self, step: Step, size: float) -> None:
        """Add the pseudo-observations to the scatter of a step over `size` rows."""
        counts = _counts(step, size)
        if len(counts) > 1:
            _pool_variances(step, counts)
        extra = self._by_component(step, counts) + np.reshape(self.overall, (-1, 1)) / 2
        decorrelate(step.scatter, extra, counts)
        if self.by_pair is not None:
            precision = step.model.scale.precision
            root = np.sqrt(matrices.diagonal(precision))
            unit = np.where(root > 0, root, np.inf)
            unit = unit[..., None] * unit[..., None, :]
            # Partial correlations move towards 0, slowly enough for the matrix to stay definite.
            rate = np.minimum(self.by_pair / size, 0.25 / np.count_nonzero(self.by_pair))
            step.scatter += rate * precision / unit / unit

    def reviewed(self, step: Step, size: float, converged: bool) -> Self:
        """Raise `overall` if too few rows inform some direction, and their number is not rising.

        A row informs a direction by the fraction of its variance that the row's values explain.
        """
        counts, whiten = _counts(step, size), matrices.whitening(step.model.scale)
        lacking, eye = self._by_component(step, counts), np.eye(step.loc.shape[1])[:, None]
        precisions = np.square(whiten(eye)).sum(-1).T
        supplied = np.where(precisions > 0, lacking / counts / precisions, 0.0)
        unexplained = step.missing_covariance.transpose(1, 0, 2) - eye * supplied
        fractions = whiten(whiten(unexplained).T).transpose(1, 0, 2)
        needed = np.minimum(self.wanted, 0.7 * np.min(step.observed * counts + lacking, 1))
        informative = counts[:, 0] * (1 - abs(fractions).sum(-1).max(-1))  # a lower bound
        for k in np.flatnonzero(informative < needed):
            informative[k] = counts[k, 0] * (1 - scipy.linalg.eigvalsh(fractions[k])[-1])
        too_few = (informative < needed) & (converged | (informative < 1.02 * self.informative))
        # Informative rows grow about as the cube root of the shrinkage. This aims a little higher.
        factor = np.minimum(2 * (needed / np.maximum(informative, 1e-9)) ** 3, 4.0)
        raised = np.clip(factor * self.overall, _FIRST_OVERALL, self.wanted)
        overall = np.where(too_few, raised, self.overall)
        return self._replace(overall=overall, informative=informative)

    def warning(self, rows: Rows) -> str:
        """Return what was shrunk, or ""."""
        warnings = []
        if (scarce := np.flatnonzero(self.by_column >= 1)).size:
            scarce = scarce[np.argsort(-self.by_column[scarce], kind="stable")]
            warnings.append(
                f"too few rows have a value in column {_listed([rows.name(j) for j in scarce])} to"
                " estimate the correlations there, so they are shrunk towards 0"
            )
        if self.by_pair is not None:
            pairs = np.argwhere(np.triu(self.by_pair))[: _LISTED + 1]
            listed = _listed([f"{rows.name(i)} and {rows.name(j)}" for i, j in pairs])
            warnings.append(
                f"columns {listed} are seldom or never observed together, so they are taken as"
                " about independent, given the other columns"
            )
        if np.any(self.overall):
            warnings.append(
                "too few rows are complete enough to estimate every correlation, so all are shrunk"
                " towards 0"
            )
        return join_warnings(*warnings)
