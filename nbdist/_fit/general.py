"""Fit any family that has a `score` kernel, in the free numbers that its domains map from.

Nothing is known of what a parameter means, or of its units. So the start is the best of many
guesses from the data, and each climb is in coordinates that the rows' own gradients set.
"""

import dataclasses
import itertools
import math
from typing import Any

import numpy as np
import scipy

from nbdist._core.domains import CHOLESKY, REAL, Domain
from nbdist._core.members import REQUIRED, MatrixParameter
from nbdist._engine.arrays import Floats
from nbdist._fit import search
from nbdist._fit.sample import NO_SPREAD, STALLED, Found, Sample, Values, scatter

_GUESSES = 3000  # the most combinations that are tried
_ROWS = 200  # that judge a guess, and that set the coordinates
_ROUNDS = 40
_MOST_CRAWLED = 8  # free numbers
_BOUNDARY = "the likelihood does not fall as {} runs to the boundary"


def _guesses(member: Any, domain: Domain, shape: tuple[int, ...], sample: Sample) -> list[Any]:
    """Return values that a parameter might have as a location, a scale, a rate or a shape."""
    x, (centre, spread) = sample.x, sample.bulk()
    mean = sample.mean(x)
    guesses: list[Any]
    if domain.array_map:
        guesses = [
            domain.constrain(np.zeros((*shape[: -domain.rank], domain.array_map.count(shape[-1]))))[
                0
            ]
        ]
        if isinstance(member, MatrixParameter) and x.shape[1:] == shape[1:]:
            guesses += [np.diag(spread), scatter(x - mean, sample.shares).cholesky]
        elif isinstance(member, MatrixParameter) and x.shape[1:] == shape:
            guesses.append(np.diag(np.sqrt(abs(np.diagonal(mean)))))
        return guesses
    logs, variance = np.log(abs(x)), sample.mean(np.square(x - mean))
    sizes = [spread, variance, abs(mean), np.square(mean) / variance, logs.std(0)]
    lower, upper = domain.bounds or (-math.inf, math.inf)
    guesses = [] if member.default is REQUIRED else [member.default]
    if upper - lower < math.inf or not domain.bounds:
        first, last = domain.bounds or (0.0, 1.0)
        guesses += [first + share * (last - first) for share in (0.5, 0.05, 0.95)]
        guesses += [mean, 1 / (1 + mean), 1 / mean]
    if lower == -math.inf and upper == math.inf:
        guesses += [0.0, 1.0, centre, logs.mean(0), -logs.mean(0)]
    if math.isfinite(lower) != math.isfinite(upper) or not domain.bounds:
        end, sign = (
            (upper, -1)
            if math.isfinite(upper)
            else (max(lower, 0.0) if not domain.bounds else lower, 1)
        )
        guesses += [end + sign * size for size in (1.0, 5.0, *sizes, *[1 / s for s in sizes[:3]])]
    fitting = [g if np.shape(g) == shape else np.full(shape, np.mean(g)) for g in guesses]
    return [g for g in fitting if domain.contains(g).all() and np.isfinite(g).all()]


@dataclasses.dataclass
class _Problem:
    """The likelihood as a function of one flat vector of free numbers."""

    family: Any
    sample: Sample
    fixed: Values
    domains: dict[str, Domain]
    shapes: dict[str, tuple[int, ...]] = dataclasses.field(default_factory=dict)

    def _map(self, name: str) -> Domain:
        return self.domains[name] if self.domains[name].has_map else REAL

    def flat(self, values: Values) -> Floats:
        """Return the free numbers of some parameters, and note their shapes."""
        parts = {name: self._map(name).unconstrain(value) for name, value in values.items()}
        self.shapes = {name: np.shape(part) for name, part in parts.items()}
        return np.clip(np.concatenate([np.ravel(part) for part in parts.values()]), -1e300, 1e300)

    def _split(self, flat: Floats) -> Values:
        cuts = np.cumsum([math.prod(shape) for shape in self.shapes.values()])[:-1]
        pairs = zip(self.shapes.items(), np.split(flat, cuts), strict=True)
        return {name: part.reshape(shape) for (name, shape), part in pairs}

    def values(self, flat: Floats) -> Values:
        """Return the parameters, with a factor for each matrix."""
        return {name: self._map(name).constrain(u)[0] for name, u in self._split(flat).items()}

    def build(self, values: Values) -> Any:
        """Return the distribution."""
        return self.family._build(search.parameters(self.family, values) | self.fixed)

    def height(self, values: Values, sample: Sample) -> float:
        """Return the mean log-density; -inf for parameters that the family refuses."""
        try:
            dist = self.build(values)
        except ValueError:
            return -math.inf
        x = sample.points_for(dist)
        total = sample.mean((dist.logpmf if dist._discrete else dist.logpdf)(x))
        return float(total) if total < math.inf else -math.inf

    def pull(self, flat: Floats, gradient: Values) -> Floats:
        """Carry a gradient back to the free numbers, without the Jacobian's share."""
        parts = [
            self._map(k).pull_back(u, gradient[k]) - self._map(k).pull_back(u, 0 * gradient[k])
            for k, u in self._split(flat).items()
        ]
        return np.concatenate([np.ravel(part) for part in parts])

    def objective(self, at: Values) -> tuple[float, Values]:
        """Return what `search.climb` takes, for one chart that is called "flat"."""
        value, gradient = self.sample.score(self.build(self.values(at["flat"])))
        return value, {"flat": self.pull(at["flat"], gradient)}

    def reach(self) -> Floats:
        """Return the longest sensible step in each free number: 10, unless it has units."""
        has_units = {name: self._map(name).bounds == REAL.bounds for name in self.shapes}
        counts = [math.prod(shape) for shape in self.shapes.values()]
        return np.repeat(np.where([*has_units.values()], np.inf, 10.0), counts)

    def owner(self, k: int) -> str:
        """Return the parameter that free number `k` belongs to."""
        return [name for name, shape in self.shapes.items() for _ in range(math.prod(shape))][k]

    def slopes(self, flat: Floats, rows: Sample) -> tuple[Floats, Floats]:
        """Return the gradients of some groups of rows over their typical sizes, and those sizes."""
        dist = self.build(self.values(flat))
        groups = np.array_split(rows.x, min(len(rows.x), 20 + 3 * len(flat)))
        slopes = [
            self.pull(flat, rows._replace(x=x).score(dist)[1]) * math.sqrt(len(x)) for x in groups
        ]
        sizes = np.hypot.reduce(slopes, axis=0, initial=0.0) / math.sqrt(len(slopes))
        # A number that no row cares about still moves in steps of its own size.
        sizes = np.fmax(np.where(np.isfinite(sizes), sizes, 1.0), 1e-300)
        return np.nan_to_num(np.array(slopes) / sizes), sizes

    def steps(self, flat: Floats, rows: Sample) -> Floats:
        """Return steps that each change a typical row's log-density by about 1, independently."""
        scaled, sizes = self.slopes(flat, rows)
        strengths, axes = np.linalg.eigh(scaled.T @ scaled / len(scaled))
        floor = 1e-10 if len(scaled) > 2 * len(flat) else 0.1
        return axes / np.sqrt(np.maximum(strengths, floor)) / sizes[:, None]

    def basis(self, flat: Floats, rows: Sample) -> Floats:
        """Return those steps, cut to a sensible length."""
        steps = self.steps(flat, rows)
        return steps / np.maximum(np.max(abs(steps) / self.reach()[:, None], axis=0), 1.0)

    def crawl(self, flat: Floats, rows: Sample) -> Floats:
        """Return a place at least as high, found without gradients, which a cliff misleads."""
        basis, count = self.basis(flat, rows), len(flat)
        end = scipy.optimize.minimize(
            lambda step: -self.height(self.values(flat + basis @ step), self.sample),
            np.zeros(count),
            method="Nelder-Mead",
            options={"initial_simplex": np.eye(count + 1, count, -1), "maxfev": 150 * count},
        )
        return flat + basis @ end.x

    def climb(self, flat: Floats, rows: Sample, rounds: int) -> tuple[float, Floats, bool]:
        """Return the height and the place of a summit, and whether it is flat enough there."""
        height, stride = self.height(self.values(flat), self.sample), 1.0
        for _ in range(rounds):
            basis = self.basis(flat, rows)
            chart = search.linear(flat, stride * basis)
            summit = search.climb(self.objective, {"flat": chart}, rounds == 1)
            gain = summit.height - height
            height, flat = (summit.height, summit.values["flat"]) if gain > 0 else (height, flat)
            if gain >= 1e-13 * (1 + abs(height)):
                stride = min(1.0, 10 * stride)
            elif summit.converged or stride < 1e-9:
                break
            else:  # an end of the support may lie within one step
                stride /= 100
        # A kink, such as a Laplace density has, leaves a slope that is small beside the noise.
        slope = self.objective({"flat": flat})[1]["flat"] @ basis
        return height, flat, bool(slope @ slope * self.sample.size < 4)


def _domain(family: Any, name: str, sample: Sample) -> Domain:
    """Return where a parameter is searched; an end of the support stays beyond the rows."""
    member = family._members[name]
    domain = CHOLESKY if isinstance(member, MatrixParameter) else member.domain
    if name not in (family.support.bounds or ()):
        return domain
    lower, upper = domain.bounds or (-math.inf, math.inf)
    if name == family.support.bounds[0]:
        return Domain.between(lower, min(upper, sample.x.min()))
    return Domain.between(max(lower, sample.x.max()), upper)


def _starts(problem: _Problem, start: Values, rows: Sample) -> list[Values]:
    """Return the few best combinations of guesses."""
    family, choices = problem.family, []
    lengths = dict(zip(family.event_axes, problem.sample.x.shape[1:], strict=True))
    for name, value in (problem.fixed | start).items():
        axes = family._members[name].axes
        lengths |= dict(zip(axes, np.shape(value) or (value,), strict=False))
    for name, domain in problem.domains.items():
        member = family._members[name]
        if unknown := set(member.axes) - lengths.keys():
            raise ValueError(
                f"x does not give the length of {name}'s axis {unknown.pop()}:"
                f" pass a first guess, as in fit(x, start={{'{name}': ...}})"
            )
        if name in start:
            taken = member.take(start[name], "raise")
            choices.append([getattr(taken, "cholesky", taken)])
        else:
            choices.append(
                _guesses(
                    member, domain, tuple(map(lengths.__getitem__, member.axes)), problem.sample
                )
            )
    picks: Any = itertools.product(*choices)
    if math.prod(map(len, choices)) > _GUESSES:
        rng = np.random.default_rng(0)
        picks = ([own[rng.integers(len(own))] for own in choices] for _ in range(_GUESSES))
    tried = [dict(zip(problem.domains, pick, strict=True)) for pick in picks]
    ranked = sorted(((problem.height(at, rows), k) for k, at in enumerate(tried)), reverse=True)
    found: dict[float, Values] = {}
    for height, k in itertools.takewhile(
        lambda pair: len(found) < 3 and pair[0] > -math.inf, ranked
    ):
        inner = np.all(abs(problem.flat(tried[k])) < 1e300)
        if inner and problem.height(tried[k], problem.sample) > -math.inf:
            found.setdefault(height, tried[k])
    return list(found.values())


def _check_score(problem: _Problem, flat: Floats, rows: Sample) -> None:
    """Refuse a `score` kernel that disagrees with the density, as it would lead anywhere."""
    at, name = problem.values(flat), problem.family.__name__
    (value, gradient), height = rows.score(problem.build(at)), problem.height(at, rows)
    if abs(value - height) > 1e-6 * (1 + abs(height)):
        raise ValueError(f"{name}'s score gives {value:.6g} for a log-density of {height:.6g}")
    slope = problem.pull(flat, gradient)
    steps = 1e-3 * np.minimum(1 / problem.slopes(flat, rows)[1], problem.reach() / 10)
    for k in range(0, len(flat), len(flat) // 40 + 1):
        sides = []
        for step in steps[k], -steps[k]:
            moved = flat + step * (np.arange(len(flat)) == k)
            sides.append((problem.height(problem.values(moved), rows) - height) / (moved - flat)[k])
        # The slope lies between those on its two sides, at a kink too.
        slack = 0.02 * abs(slope[k]) + (1e-5 + 1e-9 * abs(height)) / steps[k]
        if np.isfinite(sides).all() and not min(sides) - slack <= slope[k] <= max(sides) + slack:
            raise ValueError(
                f"{name}'s score has the wrong derivative in {problem.owner(k)}:"
                f" at {problem.build(at)!r}, it is not the slope of the log-density"
            )


def _at_boundary(problem: _Problem, flat: Floats, height: float, rows: Sample) -> list[str]:
    """Return the numbers with an end that the likelihood does not fall towards."""
    values, names = problem.values(flat), []
    # Several numbers may follow a ridge together, in the direction that the rows determine least.
    steps = problem.steps(flat, rows)
    shares = abs(steps) / problem.reach()[:, None]
    least, loose = shares.max(0).argmax(), set()
    if (longest := shares[:, least].max()) > 0:
        ends = [problem.values(flat + k * steps[:, least] / longest) for k in (-0.2, 0.2)]
        if (
            height - max(problem.height(at, problem.sample) for at in ends)
            < 1e-3 / problem.sample.size
        ):
            loose = {
                problem.owner(k) for k in np.flatnonzero(shares[:, least] > longest / 4).tolist()
            }
    for name, domain in problem.domains.items():
        if domain.bounds not in (None, REAL.bounds) and not np.ndim(values[name]):
            u = domain.unconstrain(values[name])
            beyond = [values | {name: domain.constrain(u + step)[0]} for step in (-5, 5)]
            heights = [problem.height(at, problem.sample) for at in beyond]
            if name in loose or max(heights) > height - 1e-9:
                names.append(name)
    return names


def _require_support(support: Domain, sample: Sample, fixed: Values) -> None:
    """Refuse rows that no choice of the free parameters can cover."""
    if not support.accepts and support.bounds:
        lower, upper = (
            float(fixed.get(end, far) if isinstance(end, str) else end)
            for end, far in zip(support.bounds, (-math.inf, math.inf), strict=True)
        )
        support = Domain.between(lower, upper, support.whole) if lower < upper else REAL
    if support.accepts:
        support.require(sample.x.astype(sample.given_dtype), "x")


def fit(family: Any, sample: Sample, fixed: Values, *, start: Values | None = None) -> Found:
    """Fit a family by its gradient; `start` may have first guesses, by name."""
    members, support, start = family._members, family.support, start or {}
    for name, member in members.items():
        if not member.has_gradient and name not in fixed and member.default is REQUIRED:
            raise TypeError(f"{name} is not fitted: give it, as in fit(x, {name}=...)")
    _require_support(support, sample, fixed)
    names = [k for k, member in members.items() if member.has_gradient and k not in fixed]
    if unknown := start.keys() - set(names):
        raise TypeError(f"start has {unknown.pop()!r}, which is no free parameter")
    if len(names) > 1 and not family._discrete and not np.ptp(sample.x, axis=0).any():
        raise ValueError(NO_SPREAD)
    problem = _Problem(family, sample, fixed, {k: _domain(family, k, sample) for k in names})
    some = np.random.default_rng(0).choice(len(sample.x), _ROWS, p=sample.shares)
    rows = sample._replace(x=sample.x[some], shares=np.full(_ROWS, 1 / _ROWS), weighted=False)
    if not (starts := _starts(problem, start, rows)):
        raise ValueError(
            "no guess at the parameters gives every row of x a density: check that x is on the"
            " support and that the kernels give no NaN there, or pass a guess, as in"
            " fit(x, start={...})"
        )
    _check_score(problem, problem.flat(starts[0]), rows)
    rough = [problem.climb(problem.flat(at), rows, 1) for at in starts]
    height, flat, converged = problem.climb(max(rough, key=lambda end: end[0])[1], rows, _ROUNDS)
    for _ in range(3 if len(flat) <= _MOST_CRAWLED else 0):
        if not converged:
            height, flat, converged = problem.climb(problem.crawl(flat, rows), rows, _ROUNDS)
    values, edges = problem.values(flat), _at_boundary(problem, flat, height, rows)
    for name, row in zip(support.bounds or (), (sample.x.min(), sample.x.max()), strict=False):
        # The likelihood is often greatest with an end of the support on the outermost row.
        if name in edges and problem.height(values | {name: row}, sample) > height - 1e-9:
            values[name], edges, converged = row, [k for k in edges if k != name], True
    values = search.parameters(family, values)
    values |= {
        k: search.as_matrix(v) for k, v in values.items() if isinstance(members[k], MatrixParameter)
    }
    if edges:
        return Found(values, _BOUNDARY.format(" or ".join(edges)))
    return Found(values, "" if converged else STALLED)
