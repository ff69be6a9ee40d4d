"""Fit the skew-t's.

Under the pulls of a fitted t, the rows have a normal's tails. So the skew normals' search finds the
starts, and their wall is each step of EM towards an infinite slant.
"""

import functools
from typing import Any

import numpy as np

from nbdist._core.covariance.covariance import Covariance
from nbdist._engine.arrays import Floats
from nbdist._fit import search
from nbdist._fit.driver import fits
from nbdist._fit.elliptical import estimation
from nbdist._fit.lifting import as_vector, centred, fitted
from nbdist._fit.sample import Found, Sample, Values, full_rank
from nbdist._fit.skew import fitting, pinned, projection
from nbdist._fit.skew.penalty import Penalty
from nbdist.distributions.multivariate.multivariate_skew_normal import MultivariateSkewNormal
from nbdist.distributions.multivariate.multivariate_skew_t import MultivariateSkewT
from nbdist.distributions.multivariate.multivariate_t import MultivariateT
from nbdist.distributions.univariate.skew_t import SkewT

_MOST_STEPS = 500
_FARTHEST = 1e6
_CLEARANCE = 1e4  # by which a wall's alpha exceeds a normal's, as a t's cdf comes slowly to 1


def _tamed(sample: Sample, df: float, loc: Floats, scale: Covariance) -> Sample:
    """Return the rows, each weighted by its pull on a t. One whose pull is constant moves in."""
    if df == np.inf:
        return sample
    lengths = np.hypot.reduce(scale.whiten(sample.x - loc), -1, initial=0.0)
    excess = np.maximum(lengths / (_FARTHEST * np.sqrt(df + 1)), 1.0)
    x = sample.x if excess.max() == 1 else loc + (sample.x - loc) / excess[:, None]
    magnitude = sample.magnitude if x is sample.x else abs(x).max(0)
    pulls = sample.shares / (df + np.square(lengths / excess))
    return sample._replace(x=x, shares=pulls / pulls.sum(), weighted=True, magnitude=magnitude)


def _starts(tamed: Sample, fixed: Values, df: float) -> tuple[list[Values], Floats]:
    """Return members near the skew normals that suit the tamed rows, and the units."""
    starts, root = pinned.starts(MultivariateSkewNormal, tamed, fixed, 0.0)
    if not fixed.keys() - {"df"}:
        mean, root, z, grain = fitting.whitened(pinned.thinned(tamed))
        found = projection.summits(z, root, grain)
        starts += [projection.embed(MultivariateSkewNormal, mean, root, *each) for each in found]
    return [at | {"df": min(df, 100.0)} for at in starts], root


def _wall(family: Any, sample: Sample, fixed: Values, at: Values) -> tuple[float, Values]:
    """Return a point next to the limit of infinite slant, on the side that `at` leans to."""
    at, height = fixed | at, -np.inf
    for _ in range(_MOST_STEPS):
        normal = np.linalg.solve(at["scale"].T, at["alpha"])
        mean, root, z, grain = fitting.whitened(
            _tamed(sample, at["df"], at["loc"], Covariance.from_cholesky(at["scale"]))
        )
        u = root.T @ normal
        found = projection.wall(z, u / np.linalg.norm(u), 0.0, grain)
        at = at | projection.embed(MultivariateSkewNormal, mean, root, found.direction, found.law)
        at["alpha"] = at["alpha"] * _CLEARANCE
        held = search.parameters(family, at)
        if "df" not in fixed:
            plain = {"loc": held["loc"], "scale": held["scale"]}
            at["df"] = held["df"] = min(
                fitted(MultivariateT, sample, plain)[0]["df"], pinned.MOST_DF
            )
        last, height = height, sample.score(family(**held))[0]
        if height - last < 1e-11:
            break
    return height, {name: value for name, value in at.items() if name not in fixed}


def _fit(family: Any, sample: Sample, fixed: Values, penalize: bool) -> Found:
    def skew_normal(given: Values) -> Found:
        rest = {name: value for name, value in given.items() if name != "df"}
        found = (
            fitting.fit(MultivariateSkewNormal, sample, rest, penalize)
            if len(rest) < 3
            else Found(rest)
        )
        return Found(found.values | {"df": np.inf}, found.cause)

    if fixed.get("df") == np.inf:
        return skew_normal(fixed)
    held = {name: value for name, value in fixed.items() if name != "alpha"}
    plain, cause = fitted(MultivariateT, sample, held) if len(held) < 3 else Found(held)
    if cause == estimation.COLLAPSE:
        return Found(plain | {"alpha": np.zeros(len(plain["loc"]))} | fixed, cause)
    full_rank(plain["scale"])
    movable = "alpha" not in fixed
    penalty = Penalty(sample.size, len(plain["loc"]), False) if penalize and movable else None
    tamed = _tamed(sample, plain["df"], plain["loc"], plain["scale"])
    wall = None if fixed.keys() - {"df"} else functools.partial(_wall, family, sample, fixed)
    end, penalized = pinned.best(
        family, sample, fixed, 0.0, penalty, _starts(tamed, fixed, plain["df"]), wall
    )
    values, cause = fitting.concluded(
        family, end.free, fixed, penalized, movable and end.alpha >= pinned.STEEP, end.converged
    )
    if "df" in fixed or values["df"] < 1e-2 * pinned.MOST_DF:
        return Found(values, cause)
    # The skew normals' own search knows more of their walls.
    both = [Found(values | {"df": np.inf}, cause), skew_normal(fixed)]
    heights = [sample.score(family(**each.values))[0] for each in both]
    values, cause = both[1] if penalty or heights[1] >= heights[0] else both[0]
    return Found(values, "; ".join(filter(None, [cause, estimation.NORMAL_LIMIT])))


@fits(MultivariateSkewT)
def _fit_vector(family: Any, sample: Sample, fixed: Values, *, penalize: bool = True) -> Found:
    return centred(_fit, family, sample, fixed, penalize=fitting.checked(penalize))


@fits(SkewT)
def _fit_number(family: Any, sample: Sample, fixed: Values, *, penalize: bool = True) -> Found:
    return as_vector(MultivariateSkewT, family, sample, fixed, reach=1e300, penalize=penalize)
