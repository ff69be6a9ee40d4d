"""Keep a fit usable where missing values leave too few rows to estimate some correlations.

The likelihood then has no maximum, or one that is far too narrow for new rows. It happens in three
ways: a column is seldom observed; two columns are seldom observed together; or a narrow direction
of the matrix involves many columns, which few rows have all at once. In each, the fit gets
imaginary rows that have no correlation there.
"""

from typing import Any, NamedTuple, Self

import numpy as np
import scipy

from nbdist._core.covariance.covariance import Covariance
from nbdist._engine.arrays import Floats
from nbdist._fit import moments
from nbdist._fit.elliptical.em import Step
from nbdist._fit.rows import Rows

REVIEW = 10
"""The steps of EM between two looks at the narrow directions."""
_FEWEST_TOGETHER = 5  # rows, for a pair of columns
_FIRST_SHRINKAGE = 1 / 64  # rows
_LISTED = 5  # columns in a warning


def enough_rows(d: int) -> int:
    """Return the fewest rows whose covariance of d columns gives new rows a sensible density."""
    return 2 * (d + 1)


def decorrelate(scatter: Floats, extra: Floats, count: Any) -> None:
    """Add `extra` rows in which each column is independent to matrices of `count`, in place."""
    if extra.any():
        kept, variances = count / (count + extra), np.einsum("...ii->...i", scatter).copy()
        scatter *= kept[..., None] * kept[..., None, :]
        np.einsum("...ii->...i", scatter)[...] = variances


def _together(x: Floats, weights: Floats) -> Floats:
    present = (x == x).astype(float)
    return moments.about(present, weights[:, None], np.zeros((1, x.shape[1]))).second[0]


def _some(names: list[str]) -> str:
    return ", ".join(names[:_LISTED] + ["..."] * (len(names) > _LISTED))


class Scarcity(NamedTuple):
    """What the data lack, and how a run of EM makes up for it."""

    rows: Rows
    wanted: float
    """The rows that should bear on each direction."""
    lacks: Floats
    """How many of those each column lacks."""
    pairs: Any
    """How many each pair of the other columns lacks; None if none does."""
    shrinkage: Any = 0.0
    """The rows that each law gets for its narrow directions. They only grow."""
    informative: Any = 0.0
    """The fewest rows that bore on any direction of each law, at the last review."""

    @classmethod
    def of(cls, rows: Rows, factors: int | None = None) -> Self:
        """Count rows. A column depends on all the others, or on so many `factors`."""
        observed, n, varied = rows.observed, rows.rows, np.less(*rows.ends)
        if np.any(once := (observed <= 1) & (observed < n)):
            raise ValueError(
                f"column {rows.name(np.argmax(once))} of x is observed only once, so it has no"
                " variance: drop it"
            )
        d = len(observed)
        wanted = enough_rows(d if factors is None else factors + 1) * (d > 1)
        lacks, pairs = np.maximum(min(wanted, n / 2) - observed, 0.0) * varied, None
        if factors is None and np.sort(observed)[:2].sum() - n < _FEWEST_TOGETHER < n / 4 and d > 1:
            together = moments.symmetric(rows.reduce(_together, width=d)) * (n / rows.weight)
            plentiful = varied & (lacks == 0)
            rare = np.maximum(_FEWEST_TOGETHER - together.round(6), 0.0)
            rare *= plentiful & plentiful[:, None] & ~np.eye(d, dtype=bool)
            pairs = rare if rare.any() else None
        return cls(rows, wanted, lacks, pairs)

    def _lacks(self, step: Step, counts: Floats) -> Floats:
        """Return the rows that each law lacks in each column."""
        if len(counts) == 1:
            return self.lacks[None]
        # A component of few rows borrows complete ones anyway.
        own = np.maximum(self.wanted - step.observed * counts, 0.0) * (step.observed < 1)
        own *= np.clip(counts / max(self.wanted, 1) - 1, 0.0, 1.0)
        return np.maximum(own, self.lacks * counts / counts.sum())

    def correct(self, step: Step, scale: Covariance, count: float) -> None:
        """Add the imaginary rows to the scatter of a step from `scale`, which had `count` rows."""
        counts = np.maximum(step.proportions * count, 1e-300)[:, None]
        extra = self._lacks(step, counts) + np.reshape(self.shrinkage, (-1, 1)) / 2
        decorrelate(step.scatter, extra, counts)
        if self.pairs is not None:
            precision = scale.precision
            root = np.sqrt(np.einsum("...ii->...i", precision))
            unit = np.where(root > 0, root, np.inf)
            unit = unit[..., None] * unit[..., None, :]
            # Partial correlations move towards 0, slowly enough for the matrix to stay definite.
            rate = np.minimum(self.pairs / count, 0.25 / np.count_nonzero(self.pairs))
            step.scatter += rate * precision / unit / unit

    def reviewed(self, step: Step, scale: Covariance, count: float, settled: bool) -> Self:
        """Shrink more if too few rows bear on some direction, unless their number is still rising.

        A row bears on a direction by the fraction of its variance that the row's values explain.
        """
        counts, d = np.maximum(step.proportions * count, 1e-300)[:, None], scale.dimension
        lacks, eye = self._lacks(step, counts), np.eye(d)[:, None]
        precisions = np.square(scale.whiten(eye)).sum(-1).T
        made_up = np.where(precisions > 0, lacks / counts / precisions, 0.0)
        unknown = step.unknown.transpose(1, 0, 2) - eye * made_up
        fractions = scale.whiten(scale.whiten(unknown).T).transpose(1, 0, 2)
        needed = np.minimum(self.wanted, 0.7 * np.min(step.observed * counts + lacks, 1))
        informative = counts[:, 0] * (1 - abs(fractions).sum(-1).max(-1))  # a lower bound
        for k in np.flatnonzero(informative < needed):
            informative[k] = counts[k, 0] * (1 - scipy.linalg.eigvalsh(fractions[k])[-1])
        short = (informative < needed) & (settled | (informative < 1.02 * self.informative))
        # Those rows grow about as the cube root of the shrinkage, which aims a little past them.
        factor = np.minimum(2 * (needed / np.maximum(informative, 1e-9)) ** 3, 4.0)
        grown = np.clip(factor * self.shrinkage, _FIRST_SHRINKAGE, self.wanted)
        shrinkage = np.where(short, grown, self.shrinkage)
        return self._replace(shrinkage=shrinkage, informative=informative)

    def cause(self) -> str:
        """Return what the user must know."""
        causes, name = [], self.rows.name
        if (scarce := np.flatnonzero(self.lacks >= 1)).size:
            listed = _some(
                [name(j) for j in scarce[np.argsort(-self.lacks[scarce], kind="stable")]]
            )
            causes.append(
                f"too few rows have a value in column {listed} to estimate the correlations there,"
                " so they are shrunk towards 0"
            )
        if self.pairs is not None:
            both = np.argwhere(np.triu(self.pairs))
            listed = _some([f"{name(i)} and {name(j)}" for i, j in both[: _LISTED + 1]])
            causes.append(
                f"columns {listed} are seldom or never observed together, so they are taken as"
                " about independent, given the other columns"
            )
        if np.any(self.shrinkage):
            causes.append(
                "too few rows are complete enough to estimate every correlation, so all are shrunk"
                " towards 0"
            )
        return "; ".join(causes)
