"""Turn the components' scatter into matrices that suit new rows too.

A component with plenty of rows keeps its own covariance, however narrow. One with few borrows rows
from the pooled covariance. One that collapses on tied values is held at the pooled variance there,
so that the collapse gains it nothing.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from nbdist._core.covariance.covariance import Covariance
from nbdist._core.covariance.structures import MATRIX
from nbdist._engine.arrays import Floats
from nbdist._fit.elliptical import em
from nbdist._fit.elliptical.scarcity import decorrelate, enough_rows
from nbdist._fit.rows import Rows

_RESOLUTION = 16 * np.finfo(float).eps
_RIDGE = 1e-6  # of a column's variance, where the data as a whole have none in some direction
_OWN_SIZE = 2, 8  # the rows from which a component starts to set its own size, and wholly does


def ample_rows(d: int) -> int:
    """Return the rows at which a component borrows none: two for each of its parameters."""
    return (d + 1) * (d + 2)


def factored(scatter: Floats) -> Covariance:
    """Return the components' matrices."""
    return Covariance.in_form(MATRIX, scatter, "a component's matrix")


def _diagonal(matrices: Floats) -> Floats:
    return np.einsum("...ii->...i", matrices)


def _plus(matrices: Floats, added: Any) -> Floats:
    result = matrices.copy()
    _diagonal(result)[...] += added
    return result


def _flat_directions(matrices: Floats, added: Floats, once: Covariance) -> Floats:
    """Return about how many directions owe all their variance to what was `added` for `once`."""
    twice = factored(_plus(matrices, 2 * added))
    return (twice.logdet - once.logdet) / np.log(2)


class State(NamedTuple):
    """What a run has learnt about its components."""

    borrowed: Any = 0.0
    """The rows that cross-validation has chosen for each to borrow."""
    pooled: float | None = None
    """Those that it has chosen for the pooled covariance, which borrows from its diagonal."""
    floors: Any = 0.0
    """The least variances, for the columns in which each has ever collapsed."""
    planar: Any = False
    """Whether each has ever collapsed onto a plane, after which its correlations are halved."""
    collapsed: Any = False
    """Whether each is held up by those two."""
    has_relations: bool = False
    """Whether some columns follow exactly from others in all the data."""


class Regularizer(NamedTuple):
    """What is known of the columns. A `ridge` of 0 turns borrowing off."""

    variances: Floats
    """Their own, without outliers."""
    finest: Floats
    """Their least variances. Below it, a density times the step between values would pass 1."""
    constant: Any
    ridge: float | None

    @classmethod
    def of(cls, rows: Rows, ridge: float | None) -> Self:
        """Measure the columns."""
        ridge = ridge if ridge is None else em.checked(ridge)
        some = np.sort(rows.some(1000)[0], 0)
        gaps = np.diff(some, axis=0)
        steps = np.min(gaps, 0, initial=np.inf, where=gaps > _RESOLUTION * abs(some[1:]))
        variances, constant = em.scales(rows, True), np.equal(*rows.ends)
        finest = np.minimum(steps**2 / 6, variances) * ~constant * (ridge != 0)
        return cls(variances, finest, constant, ridge)

    def rounding(self, loc: Floats) -> Floats:
        """Return the variances that are mere rounding, about each centre."""
        return _RESOLUTION**2 * (loc * loc + self.variances)

    def targets(self, scatter: Floats, counts: Floats, state: State) -> tuple[Floats, Floats]:
        """Return the pooled covariance, and the multiple of it that suits each component."""
        d, shares = scatter.shape[-1], counts / counts.sum()
        # Clusters cannot be wider than this, unless they have taken in an outlier.
        kept = np.sqrt(np.fmin(self.variances / (shares[:, None] * _diagonal(scatter)), 1.0))
        pooled = np.einsum("k,ki,kj,kij->ij", shares, kept, kept, scatter)
        spare = max(counts.sum() - np.count_nonzero(counts), 0.0)
        own = np.where(_diagonal(pooled) > 0, _diagonal(pooled), self.variances * (spare < 1))
        extra = max(enough_rows(d) - spare, 0.0) if state.pooled is None else state.pooled
        target = pooled * (spare / max(spare + extra, 1.0))
        _diagonal(target)[...] = own
        padded = _plus(target, _RIDGE * np.where(own > 0, own, self.variances))
        inverse = factored(padded).solve(np.eye(d))
        sizes = np.einsum("ij,kij->k", inverse, scatter) / max(np.sum(inverse * pooled), 0.5)
        trust = np.interp(counts, _OWN_SIZE, (0.0, 1.0))
        return target, np.fmax(sizes * counts / np.maximum(counts - 1, 1), 0.0) ** trust

    def extra_rows(self, counts: Floats, state: State) -> Floats:
        """Return the rows that components of `counts` rows borrow."""
        d = len(self.variances)
        extra = np.maximum(np.minimum(state.borrowed, ample_rows(d) - counts), 0.0)
        return np.maximum(extra, enough_rows(d) - counts) * (self.ridge != 0)

    def _borrow(self, scatter: Floats, counts: Floats, state: State) -> Floats:
        if not (extra := self.extra_rows(counts, state)).any():
            return scatter
        pooled, sizes = self.targets(scatter, counts, state)
        share = (extra / (counts + extra))[:, None, None]
        return (1 - share) * scatter + share * sizes[:, None, None] * pooled

    def _floors(self, raw: Floats, own: Floats, ridge: Floats, counts: Floats) -> Any:
        """Return a floor for each variance that has collapsed, and 0 for the others.

        `raw` are the variances in the data, and `own` those after borrowing, without the `ridge`.
        """
        tied = (raw <= np.maximum(1e-3 * (own + ridge), self.finest / 20)) & ~self.constant
        if not np.any(tied := tied & (counts > 0)[:, None]):
            return 0.0
        pooled = np.einsum("k,ki", counts / counts.sum(), np.where(tied, 0.0, raw))
        width = np.minimum(np.maximum(pooled, 1.5 * self.finest), self.variances)
        width = np.where(pooled > 0, width, self.variances)
        rows = np.maximum(counts, 1.0)[:, None]
        # Borrowing may have given enough, for a component of its size in the other columns.
        size = np.sum(own / width, 1, where=~tied) / np.maximum(np.sum(~tied, 1), 1)
        usual = np.clip(pooled, width / 100, width) * np.clip(size, 1e-6, 1.0)[:, None]
        tied &= own - raw < usual / (10 * rows)
        # Where x has only k distinct rows, wide components would just merge.
        return tied * (width if pooled.any() else width / rows)

    def apply(
        self, raw: Floats, loc: Floats, counts: Floats, state: State, observed: Any = 1.0
    ) -> tuple[Floats, Covariance, State]:
        """Return the matrices for components of `counts` rows, plain and factored.

        `observed` is the fraction of each one's rows that have a value in each column.
        """
        rounding = self.rounding(loc)
        if not np.all(varies := _diagonal(raw) > 4 * rounding):
            raw = np.where(varies[..., None] & varies[:, None], raw, 0.0)
        ridge = np.where(self.constant, self.ridge or _RIDGE, self.ridge or 0.0) * self.variances
        scatter = self._borrow(raw, counts, state)
        new = self._floors(_diagonal(raw), _diagonal(scatter), ridge, counts)
        own = _diagonal(scatter := _plus(scatter, em.once(ridge, observed)))
        floors = np.where(state.floors, state.floors, new)
        lowest = np.maximum(floors, self.finest)
        held, planar = (
            np.any((floors > 0) & (own < 0.9 * lowest), 1),
            np.full(len(own), state.planar),
        )
        own[...] = np.maximum(own, lowest) + rounding
        has_relations = state.has_relations
        while True:
            least = em.least_share(own.shape[1]) * own
            least += has_relations * em.once(
                np.minimum(_RIDGE * self.variances, own / 100), observed
            )
            loose = scatter.copy()
            decorrelate(loose, planar[:, None] * (np.sqrt(2) - 1), 1.0)
            scale = factored(matrices := _plus(loose, least))
            if np.all(scale.logdet - np.log(own).sum(1) > np.log(1e-5)):
                break
            flat = _flat_directions(loose, least, scale)
            shared = flat[counts > 0].min()
            if not has_relations and shared > 0.2 and self._is_flat(raw, loc, counts):
                has_relations = True
            elif np.any(new := (flat > shared * has_relations + 0.5) & ~planar & (counts > 0)):
                planar |= new
            else:
                break
        collapsed = (held | planar) & (counts > 0)
        return matrices, scale, State(*state[:2], floors, planar, collapsed, has_relations)

    def _is_flat(self, scatter: Floats, loc: Floats, counts: Floats) -> bool:
        """Tell whether all the components together have a direction with no variance."""
        shares = counts / counts.sum()
        offsets = loc - np.einsum("k,ki", shares, loc)
        total = np.einsum("k,kij", shares, scatter + offsets[:, None] * offsets[..., None])
        total = _plus(total, self.constant * self.variances)
        least = em.least_share(len(total)) * _diagonal(total)
        return bool(_flat_directions(total, least, factored(_plus(total, least))) > 0.2)
