"""The data of a fit that streams: it is read a slab at a time, in memory or on a cluster."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

import numpy as np

from nbdist._engine import arrays
from nbdist._engine.arrays import F32, F64, Floats
from nbdist._engine.backends import Parts, backend
from nbdist._fit import moments, progress, sample
from nbdist.kernels.fitting.moments import FIRST, HIGH, LOW, SECOND, SEEN

SLAB = 2**20
"""The numbers in a slab, with those that a pass makes for each of its rows."""


def add(first: Any, second: Any) -> Any:
    """Add two numbers or arrays, or tuples of them."""
    if isinstance(first, tuple):
        return getattr(first, "_make", tuple)(map(add, first, second))
    return first + second


def _summary(centre: Floats, ends: Any, x: Floats, weights: Floats) -> Floats:
    x = x if ends is None else np.where((ends[0] <= x) & (x <= ends[1]), x, np.nan)
    return moments.summary(x, weights, centre)


class _Whole(NamedTuple):
    """Host data, as one part."""

    x: Any
    weights: Any

    def gather(self, function: Callable[..., Any], combine: Any) -> Any:
        return function(0, self.x, self.weights)


class _Survey(NamedTuple):
    """What a first pass finds. All but the first two are of the rows that count."""

    length: int
    fault: tuple[str, tuple[int, ...]] | None
    """The start of a complaint about the first bad number, and its index."""
    counts: tuple[int, ...]
    """In each part."""
    total: float
    top: float
    """The greatest weight."""
    summary: Floats
    coarse: Any
    """Which columns float32 holds."""

    def join(self, other: Self) -> "_Survey":
        fault = self.fault
        if other.fault and not fault:
            complaint, (row, *rest) = other.fault
            fault = complaint, (self.length + row, *rest)
        return _Survey(
            self.length + other.length,
            fault,
            self.counts + other.counts,
            self.total + other.total,
            max(self.top, other.top),
            moments.join_summaries(self.summary, other.summary),
            self.coarse & other.coarse,
        )


@dataclasses.dataclass(frozen=True)
class _Reader:
    """Turns a part into slabs. It travels to the workers."""

    event_shape: tuple[int, ...]
    missing: bool | None
    """None if the fit has no such option."""
    mixed: bool
    """Whether only some columns are float32."""
    drops: bool = False
    top: float = 1.0
    centre: Any = 0.0
    unit: float = 1.0

    def slabs(self, x: Any, weights: Any, width: int = 0) -> Iterator[tuple[Floats, Any]]:
        """Yield each slab's rows as they are, and its weights or None. An empty part has one."""
        x, d = arrays.source(x, "x"), math.prod(self.event_shape)
        weights = None if weights is None else arrays.source(weights, "weights")
        n, step = x.shape[0], max(SLAB // (d + width), 32)
        if weights is not None and weights.shape != (n,):
            raise ValueError(f"weights has shape {weights.shape}, but x has shape {x.shape}")
        for start in range(0, max(n, 1), step):
            some = (slice(start, start + step),)
            rows = arrays.clean(x[some], F64).reshape(-1, d)
            yield rows, None if weights is None else arrays.clean(weights[some], F64)
            progress.advance(len(rows) / max(n, 1))

    def kept(self, x: Floats, weights: Any) -> tuple[Floats, Any]:
        """Drop the rows that have no weight or no entries."""
        keep = True if weights is None else weights > 0
        keep = keep & ~np.isnan(x).all(1) if self.missing else keep
        return (
            (x, weights) if np.all(keep) else (x[keep], None if weights is None else weights[keep])
        )

    def ready(self, x: Floats, weights: Any) -> tuple[Floats, Floats]:
        shares = np.broadcast_to(1.0, len(x)) if weights is None else weights / self.top
        return moments.contiguous(x, self.centre, self.unit), shares

    def reduce(self, function: Any, combine: Any, width: int, _: int, x: Any, weights: Any) -> Any:
        slabs = self.slabs(x, weights, width)
        slabs = (self.kept(*slab) for slab in slabs) if self.drops else slabs
        with np.errstate(all="ignore"):
            return functools.reduce(combine, (function(*self.ready(*slab)) for slab in slabs))

    def pick(self, picks: list[Any], weighted: bool, part: int, x: Any, weights: Any) -> list[Any]:
        """Find the rows at some places in the running count; if `weighted`, in the running weight.

        A weighted row comes once, and its new weight is the number of places in it.
        """
        found, wanted = [], picks[part]
        for slab in self.slabs(x, weights):
            rows, own = self.kept(*slab) if self.drops else slab
            edges = np.cumsum(own / self.top) if weighted and len(rows) else None
            length = len(rows) if edges is None else edges[-1]
            here, wanted = wanted[wanted < length], wanted[wanted >= length] - length
            if edges is None:
                here = here.astype(int)
                found.append(self.ready(rows[here], None if own is None else own[here]))
            else:
                here, counts = np.unique(np.searchsorted(edges, here, "right"), return_counts=True)
                found.append((self.ready(rows[here], None)[0], counts.astype(float)))
        return found

    def weigh(self, part: int, x: Any, weights: Any) -> list[float]:
        return [self.reduce(lambda _, shares: shares.sum(), add, 0, part, x, weights)]

    def survey(self, _: int, x: Any, weights: Any) -> _Survey:
        with np.errstate(all="ignore"):
            each = (self._survey(*slab) for slab in self.slabs(x, weights))
            found = functools.reduce(_Survey.join, each)
        return found._replace(counts=(sum(found.counts),))

    def _survey(self, x: Floats, weights: Any) -> _Survey:
        def summarize(rows: Floats) -> Floats:
            return moments.summary(*self.ready(rows, None), np.zeros(x.shape[1]))

        summary, fault = summarize(x), None
        has_missing = np.any(summary[SEEN] < len(x))
        if (
            np.any(summary[LOW] == -np.inf)
            or np.any(summary[HIGH] == np.inf)
            or has_missing > bool(self.missing)
        ):
            given = x.reshape(len(x), *self.event_shape)
            index = arrays.first_index(np.isinf(given) if self.missing else ~np.isfinite(given))[0]
            hint = " (or pass missing=True)" * bool(
                self.missing is False and np.isnan(given[index])
            )
            wanted = "finite" if self.missing else f"finite, with no NaN{hint}"
            fault = f"x must be {wanted}, but is {given[index]}", index
        elif weights is not None:
            fault = sample.bad_weight(weights)
        kept = x
        if has_missing or weights is not None:
            kept, weights = self.kept(x, weights)
            summary = summary if kept is x else summarize(kept)
        coarse = np.all((kept == kept.astype(F32)) | np.isnan(kept), 0) if self.mixed else True
        total, top = (
            (0, 1) if weights is None else (np.minimum(weights, 1e9).sum(), weights.max(initial=0))
        )
        return _Survey(len(x), fault, (len(kept),), float(total), float(top), summary, coarse)


@dataclasses.dataclass(frozen=True)
class Rows:
    """Checked rows that have a positive weight, and an entry that is not missing."""

    parts: Parts
    reader: _Reader
    survey: _Survey
    given_dtype: np.dtype[Any]
    epsilon: Any
    """The relative spacing of each column's numbers."""
    columns: Any = None

    @classmethod
    def of(
        cls, x: Any, weights: Any, event_axes: str, missing: bool | None = None, columns: Any = None
    ) -> Self:
        """Check what a user gave, in one pass."""
        elsewhere = backend(x, weights)
        x = elsewhere.adopt(x, "x") if elsewhere else arrays.source(x, "x")
        sample.require_shape(x.shape, event_axes)
        parts = elsewhere.parts(x, weights) if elsewhere else _Whole(x, weights)
        if not elsewhere and weights is not None:
            parts = _Whole(x, arrays.source(weights, "weights"))
        dtype = F32 if arrays.rounding(F64, x) else F64
        reader = _Reader(x.shape[1:], missing, dtype is F32 and x.dtype.itemsize > 4)
        survey = parts.gather(reader.survey, _Survey.join)
        if survey.fault:
            raise ValueError(survey.fault[0] + arrays.at_index(survey.fault[1]))
        reader = dataclasses.replace(
            reader, drops=sum(survey.counts) < survey.length, top=survey.top
        )
        epsilon = np.where(survey.coarse, np.finfo(dtype).eps, np.finfo(float).eps)
        rows = cls(parts, reader, survey, dtype, epsilon, columns)
        if rows.count_kept and np.any(unseen := survey.summary[SEEN] == 0):
            raise ValueError(f"column {rows.name(np.argmax(unseen))} of x has nothing but NaN")
        return rows

    def reduce(self, function: Callable[..., Any], combine: Any = add, width: int = 0) -> Any:
        """Combine ``function(x, weights)`` over the slabs, in order.

        `x` is contiguous and has two axes, and the greatest weight in all the data is 1. The
        function may make `width` more numbers for each row.
        """
        return self.parts.gather(
            functools.partial(self.reader.reduce, function, combine, width), combine
        )

    def some(self, count: int, rng: Any = 0) -> tuple[Floats, Floats]:
        """Return up to `count` rows at random, in their order, and their weights."""
        picks = np.arange(min(count, self.count_kept))
        if count < self.count_kept:
            rng = np.random.default_rng(rng)
            picks = np.sort(rng.choice(self.count_kept, count, replace=False, shuffle=False))
        return self._at(picks, self.survey.counts, False)

    def by_weight(self, count: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Draw `count` rows in proportion to their weights. Return each once, with its count."""
        if not self.survey.total:
            return self.some(count, rng)
        places = (np.arange(count) + rng.random(count)) * (self.weight / count)
        return self._at(places, self._weights, True)

    def _at(self, places: Any, lengths: Any, weighted: bool) -> tuple[Floats, Floats]:
        starts = np.cumsum(lengths)[:-1]
        each = np.split(places, np.searchsorted(places, starts))
        local = [own - start for own, start in zip(each, (0, *starts), strict=True)]
        found = self.parts.gather(functools.partial(self.reader.pick, local, weighted), add)
        x, weights = map(np.concatenate, zip(*found, strict=True))
        return x, weights

    @functools.cached_property
    def _weights(self) -> list[float]:
        return self.parts.gather(self.reader.weigh, add)

    @property
    def weight(self) -> float:
        """The sum of the weights, as `reduce` gives them."""
        return sum(self._weights) if self.survey.total else self.count_kept

    @functools.cached_property
    def observed(self) -> Floats:
        """How many of the `rows` have a value in each column."""
        counts = self.survey.summary[SEEN]
        if not self.has_missing or self.survey.total <= self.count_kept:
            return counts * (self.rows / self.count_kept)
        summary = self.reduce(functools.partial(_summary, self.middle, None))
        return (summary[SEEN] * (self.rows / self.weight)).round(6)

    def name(self, column: Any) -> str:
        """Return a column's name or position, for a message."""
        return str(column) if self.columns is None else repr(list(self.columns)[column])

    @property
    def event_shape(self) -> tuple[int, ...]:
        """The shape of a row, as it was given."""
        return self.reader.event_shape

    @property
    def count_kept(self) -> int:
        """The number of rows."""
        return sum(self.survey.counts)

    @property
    def rows(self) -> float:
        """The number of rows, or the sum of their frequencies if that is more."""
        return max(self.count_kept, self.survey.total)

    @property
    def has_missing(self) -> bool:
        """Whether an entry is missing."""
        return bool(np.any(self.survey.summary[SEEN] < self.count_kept))

    def _moved(self, values: Floats) -> Floats:
        return (values - self.reader.centre) / self.reader.unit

    @property
    def ends(self) -> Floats:
        """Each column's least and greatest entry."""
        return self._moved(self.survey.summary[[LOW, HIGH]])

    @property
    def middle(self) -> Floats:
        """About each column's mean, without weights; exactly that of a constant column."""
        summary = self.survey.summary
        mean = np.nan_to_num(summary[FIRST] / summary[SEEN], posinf=0.0, neginf=0.0)
        return self._moved(np.clip(mean, summary[LOW], summary[HIGH]))

    @property
    def rounding(self) -> Floats:
        """About how far rounding may have moved each entry of a row."""
        return 2 * self.epsilon * abs(self.survey.summary[[LOW, HIGH]]).max(0) / self.reader.unit

    def column_moments(self, within: Any = None) -> tuple[Floats, Floats]:
        """Return each column's mean and variance, leaving out NaN and what is not `within` ends."""
        mean = self.middle if within is None else np.mean(within, 0)
        for _ in range(3):
            summary = self.reduce(functools.partial(_summary, mean, within))
            shift, square = summary[[FIRST, SECOND]] / summary[SEEN]
            mean, variance = mean + shift, np.maximum(square - shift**2, 0.0)
            if np.all(shift**2 <= 4 * variance):
                break
        if not np.isfinite(variance).all():
            name = self.name(np.argmin(np.isfinite(variance)))
            raise ValueError(f"the variance of column {name} of x overflows")
        return mean, variance

    def bulk(self, reach: float = 1e140) -> tuple[Floats, Floats]:
        """Do as `Sample.bulk`."""
        low, high = self.ends
        return sample.bulk(self.some(1000)[0], low, high, reach)

    def rescaled(self, centre: Any, unit: float = 1.0) -> Self:
        """Return the rows ``(x - centre) / unit``."""
        old = self.reader
        reader = dataclasses.replace(
            old, centre=old.centre + centre * old.unit, unit=old.unit * unit
        )
        return dataclasses.replace(self, reader=reader)

    def as_column(self, reach: float) -> tuple[Self, float]:
        """Return numbers as rows of one, in a unit that keeps their squares safe, and the unit."""
        safe = 1e-30 < float(np.ptp(self.ends)) < 1e30
        unit = 1.0 if safe else self.bulk(reach)[1].item()
        return self.rescaled(0.0, unit), unit

    def near_origin(self) -> tuple[Self, Floats]:
        """Return the rows about a centre at which a location has all its digits, and the centre."""
        (low, high), centre = self.ends, self.middle
        if np.ptp(self.ends, axis=0).max() < 1e30 and np.all(
            (low <= 0) & (high >= 0) | (low == high)
        ):
            return self, 0 * centre
        centre, spread = self.bulk(1e300)
        centre = np.where(abs(centre) > 1e3 * spread, centre, 0.0)
        return self.rescaled(centre), centre
