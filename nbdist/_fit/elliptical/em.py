"""One step of EM for a mixture of normals or t's. A single law is a mixture of one."""

import functools
import numbers
from typing import Any, NamedTuple, Self

import numpy as np

from nbdist._core.covariance import packing
from nbdist._core.covariance.structures import MATRIX, Form
from nbdist._engine.apply import apply
from nbdist._engine.arrays import F64, Floats
from nbdist._fit import moments
from nbdist._fit.rows import Rows
from nbdist._fit.sample import bulk, upper_factor
from nbdist._jit.loops.formula import FACTOR, TOTAL, VECTOR, WEIGHT, Role, Slot, formula_of
from nbdist.kernels.fitting import expectation
from nbdist.kernels.fitting.expectation import BEND, FEWEST_DF, MOST_DF, SLOPE, TERMS

_STACK, _OUT = Slot(Role.SHARED, 2, dense=True), Slot(Role.WRITE, 1)
_LAWS = VECTOR, WEIGHT, FACTOR, _STACK, _STACK
_COMPLETE = VECTOR, WEIGHT, FACTOR, FACTOR, _OUT, Slot(Role.ADD, 1, pooled_from=1)
_FARTHEST = 1e60  # spreads from the centre, beyond which a row's pull on a t is constant
_LONGEST_STRIDE = np.log(10)
_OUTLIER = 30  # median absolute deviations, which are 20 of a normal's standard ones


class Model(NamedTuple):
    """k laws, or one with a lone `scale`.

    `df` is None for normals, and `stride` is the last change in its logarithm.
    """

    proportions: Floats
    loc: Floats
    scale: Any = None
    df: Any = None
    stride: Any = 0.0


class Sums(NamedTuple):
    """What a pass adds up. The moments count each row by its pull, and `terms` does not."""

    total: float
    loglik: float
    terms: Floats
    moments: moments.Moments
    absent: Any = 0.0
    """Each law's weight of missing entries in each column, if there are several laws."""
    unknown: Any = 0.0
    """The part of its second moments that is their covariance, given the rest of their rows."""


class Free(NamedTuple):
    """Which parameters are fitted."""

    loc: bool = True
    scale: bool = True
    df: bool = True
    scored: bool = False
    """Whether normals need their responsibilities and log-likelihood."""


class Pass(NamedTuple):
    """What a slab meets. It travels to the workers, so it holds plain arrays."""

    logs: Floats
    loc: Floats
    matrices: Any
    form: Form
    df: Any
    free: Free
    has_missing: bool
    spread: Any
    """Each column's spread, if some rows lie too many of them out."""

    @classmethod
    def of(cls, rows: Rows, model: Model, free: Free, spread: Any) -> Self:
        """Return the pass for a model. `spread` is a t's rough scale about 0."""
        far = spread is not None and np.any(abs(rows.ends) / _FARTHEST > spread)
        packed, form = (
            (None, MATRIX)
            if model.scale is None
            else (np.atleast_2d(model.scale.packed), model.scale.form)
        )
        packed = packing.for_missing(np.asarray(packed), form) if rows.has_missing else packed
        laws = np.log(model.proportions), np.ascontiguousarray(model.loc), packed, form, model.df
        return cls(*laws, free, rows.has_missing, spread if far else None)

    def expect(self, x: Floats, weights: Floats) -> tuple[Floats, Floats, Floats, Floats, Any]:
        """Return the rows, their weights in each law with pulls and without, and the other sums."""
        n, k, loglik = len(x), len(self.logs), np.zeros(())
        terms, laws = (
            np.zeros((k, TERMS if self.free.df else 1)),
            (self.logs, self.loc, self.matrices),
        )
        if self.df is None:
            shares = weights[:, None]
            if self.free.scored:
                shares = np.empty((n, k))
                formula = formula_of(expectation.of_normals(self.has_missing), *_LAWS, _OUT, TOTAL)
                apply(formula, [x, weights, *laws, shares, loglik], (n,), F64)
            return x, shares, shares, terms, loglik
        if self.spread is not None:
            excess = np.fmax(np.fmax.reduce(abs(x) / _FARTHEST / self.spread, 1), 1.0)
            x = x / excess[:, None]
        out, function = np.empty((n, 2 * k)), expectation.of_ts(self.has_missing, self.form.unpack)
        formula = formula_of(function, *_LAWS, FACTOR, _OUT, Slot(Role.ADD, 2), TOTAL)
        apply(formula, [x, weights, *laws, self.df, out, terms, loglik], (n,), F64)
        if self.spread is not None and self.free.df:
            lost = np.einsum("i,ik", np.log(excess), out[:, k:])
            df = np.minimum(self.df, MOST_DF)
            terms[:, SLOPE] += df**2 * lost
            terms[:, BEND] -= 2 * df**3 * lost
        return x, out[:, :k], out[:, k:], terms, loglik

    def sums(self, centres: Floats, x: Floats, weights: Floats) -> Sums:
        x, pulls, shares, terms, loglik = self.expect(x, weights)
        total = len(x) * weights[0] if len(x) and not weights.strides[0] else weights.sum()
        if not self.has_missing:
            return Sums(total, loglik, terms, moments.about(x, pulls, centres))
        d, filled, each = x.shape[1], np.empty(x.shape), []
        absent = np.einsum("ik,ij->kj", shares, 1.0 * np.isnan(x)) if len(centres) > 1 else 0.0
        formula = formula_of(expectation.completer(self.form.unpack), *_COMPLETE)
        unknown = np.zeros((len(centres), d * d * self.free.scale))
        for k, spread in enumerate(unknown):
            apply(
                formula,
                [x, shares[:, k], self.loc[k], self.matrices[k], filled, spread],
                x.shape[:1],
                F64,
            )
            each.append(moments.about(filled, pulls[:, k : k + 1], centres[k : k + 1]))
        joined = moments.Moments(*map(np.concatenate, zip(*each, strict=True)))
        if not self.free.scale:
            return Sums(total, loglik, terms, joined, absent)
        joined.second[...] += unknown.reshape(-1, d, d)
        return Sums(total, loglik, terms, joined, absent, unknown.reshape(-1, d, d))

    def factor(self, centre: Floats, x: Floats, weights: Floats) -> Floats:
        x, pulls, *_ = self.expect(x, weights)
        return upper_factor((x - centre) * np.sqrt(pulls))


def _stacked(first: Floats, second: Floats) -> Floats:
    return upper_factor(np.concatenate([first, second]))


class Step:
    """The sums of a pass under a model, and the moments that follow from them.

    Dividing a t's scatter by the sum of the pulls leaves the fixed point alone, and reaches it
    sooner. A law that has no weight keeps its place.
    """

    def __init__(
        self,
        rows: Rows,
        model: Model,
        free: Free,
        floor: Any = 0.0,
        spread: Any = None,
        slack: float = 1e6,
    ) -> None:
        """`floor` is what the variances will gain, and `spread` a t's rough scale about 0.

        The pass is repeated about the new centres if one moves by `slack` times a variance.
        """
        self._pass = Pass.of(rows, model, free, spread)
        self._rows, self._model, self._free = rows, model, free
        self.loc, width = (
            model.loc,
            len(model.loc) * (2 if model.df is not None else len(model.loc) > 1),
        )
        for _ in range(3):
            sums = rows.reduce(functools.partial(self._pass.sums, self.loc), width=width)
            self.weight, first, second = sums.moments
            weight = np.where(self.weight > 0, self.weight, 1.0)[:, None]
            shift = first / weight * free.loc
            self.loc, self.scatter = self.loc + shift, moments.symmetric(second)
            self.scatter /= weight[..., None]
            self.scatter -= shift[:, :, None] * shift[:, None, :]
            if not np.any(shift**2 > slack * (np.einsum("kii->ki", self.scatter) + floor)):
                break
        self.loglik = float(sums.loglik / sums.total)
        shares = self.weight if model.df is None else sums.terms[:, expectation.WEIGHT]
        self.proportions = shares / shares.sum()
        self._sums, self._shares = sums, np.where(shares > 0, shares, 1.0)[:, None]

    @functools.cached_property
    def observed(self) -> Floats:
        """The fraction of each law's rows that have a value, in each column."""
        if len(self.loc) == 1:
            return self._rows.observed[None] / self._rows.rows
        return np.maximum(1 - self._sums.absent / self._shares, 0.0)

    @property
    def unknown(self) -> Floats:
        """Each law's mean covariance of the missing entries, given the rest of their rows."""
        return moments.symmetric(self._sums.unknown) / self._shares[..., None]

    def enlarge(self, size: Floats) -> None:
        """Multiply each law's scatter by a number."""
        self.scatter *= size[:, None, None]
        self.weight = self.weight / size

    def factor(self) -> Floats:
        """Return the R of a QR factorisation whose square is a single law's scatter, in a pass."""
        function = functools.partial(self._pass.factor, self.loc[0])
        return self._rows.reduce(function, _stacked, width=self.loc.shape[1]) / np.sqrt(self.weight)

    def df(self, variances: Floats) -> tuple[Floats, Floats, Floats]:
        """Take Newton's step in 1 / df, for scales that now have these `variances`.

        Return df, its stride, and the factor by which the scales must follow.
        """
        model, (_, slope, bend, size_slope, size_bend, cross) = self._model, self._sums.terms.T
        ratios = variances / model.scale.variances
        growth = np.log(ratios).sum(-1, where=ratios > 0) / np.count_nonzero(ratios > 0, -1)
        growth = np.nan_to_num(growth)
        follows = (abs(growth + size_slope / size_bend) < 0.05) & self._free.scale
        slope = slope + cross * np.clip(growth, -0.5, 0.5)
        bend = np.where(follows, bend - cross * cross / size_bend, bend)
        old = 1 / np.minimum(model.df, MOST_DF)
        new = np.where(bend < 0, old - slope / bend, np.where(slope > 0, 2 * old + 0.01, old / 2))
        stride = np.nan_to_num(np.log(np.maximum(new, 0) / old))
        # A step that turns back is shorter than the last, so there are no cycles.
        limit = np.where(stride * model.stride < 0, 0.7 * abs(model.stride), _LONGEST_STRIDE)
        stride = np.where(self.weight > 0, np.clip(stride, -limit, limit), 0.0)
        new = np.clip(old * np.exp(stride), 1 / MOST_DF, 1 / FEWEST_DF)
        size = np.where(follows, np.clip(-cross * (new - old) / size_bend, -0.5, 0.5), 0.0)
        return np.where(new > 1 / MOST_DF, 1 / new, np.inf), np.log(new / old), np.exp(size)


def least_share(d: int) -> float:
    """Return the share of each variance which, added to a scatter, keeps it clear of rounding."""
    return 1e-13 * max(d, 10)


def checked(ridge: float) -> float:
    """Return a `ridge`, unless it is no share of a variance."""
    if not isinstance(ridge, numbers.Real) or not 0 <= float(ridge) < np.inf:
        raise ValueError(f"ridge must be one number, finite and not negative, not {ridge!r}")
    return ridge


def once(added: Any, observed: Any) -> Any:
    """Return what a step adds to the variances of columns that have this `observed` fraction.

    Missing entries carry the last step's addition over, which must not build up by over a quarter.
    """
    return added * np.minimum(1.25 * observed, 1.0)


def scales(rows: Rows, robust: bool) -> Floats:
    """Return the variances of which a ridge is a share; 1 for a constant column.

    A `robust` one leaves outliers out, for a law that would otherwise shrug them off.
    """
    variances, (low, high) = rows.column_moments()[1], rows.ends
    if np.any(lost := (variances < 1e-300) & (low < high) & (high - low < 1e-140)):
        raise ValueError(f"the variance of column {rows.name(np.argmax(lost))} of x underflows")
    one = np.float64(rows.reader.unit) ** -2
    if robust:
        some = rows.some(1000)[0]
        centre, spread = bulk(some, low, high, 1e300)
        # A column that is constant but for a stray value has no spread to judge it by.
        strays = np.sum(abs(some - centre) > 0, 0) <= min(2, len(some) // 10)
        ends = centre + np.outer([-_OUTLIER, _OUTLIER], spread)
        if np.any((low < ends[0]) | (high > ends[1])):
            variances = np.minimum(rows.column_moments(ends)[1], variances)
        variances = np.where(strays, np.minimum(variances, one), variances)
    return np.where(variances > 0, variances, one)
