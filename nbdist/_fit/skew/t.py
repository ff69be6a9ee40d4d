"""The fitting methods of the skew-t's.

Under the IRLS weights of a fitted t, the rows have a normal's tails. So the skew normals' search
finds the starts, and their truncated limit serves as a step of EM towards the skew-t's.
"""

import functools
from typing import Any

import numpy as np

from nbdist._core.covariance.covariance import Covariance
from nbdist._engine.arrays import Floats
from nbdist._fit import matrices, optimize
from nbdist._fit.adapters import fit_as, fit_as_vector, fit_centred
from nbdist._fit.driver import fits
from nbdist._fit.estimate import COLLAPSE, NORMAL_LIMIT, Estimate, Values, join_warnings
from nbdist._fit.sample import Sample
from nbdist._fit.skew import centred, direct, normal, projection
from nbdist._fit.skew.penalty import Penalty
from nbdist.distributions.multivariate.multivariate_skew_normal import MultivariateSkewNormal
from nbdist.distributions.multivariate.multivariate_skew_t import MultivariateSkewT
from nbdist.distributions.multivariate.multivariate_t import MultivariateT
from nbdist.distributions.univariate.skew_t import SkewT
from nbdist.kernels.fitting.expectation import MAX_DF

_MAX_STEPS = 500
_FARTHEST = 1e6  # a whitened distance beyond which a row's influence on a t is constant
_SHARPER = 1e4  # than a skew normal's must the limit's alpha be, as a t's cdf tends slowly to 1


def _reweighted(sample: Sample, df: float, loc: Floats, scale: Covariance) -> Sample:
    """Return the rows under a t's IRLS weights, with those beyond `_FARTHEST` moved in to there."""
    if df == np.inf:
        return sample
    lengths = np.hypot.reduce(scale.whiten(sample.x - loc), -1, initial=0.0)
    excess = np.maximum(lengths / (_FARTHEST * np.sqrt(df + 1)), 1.0)
    x = sample.x if excess.max() == 1 else loc + (sample.x - loc) / excess[:, None]
    magnitude = sample.magnitude if x is sample.x else abs(x).max(0)
    weights = sample.weights / (df + np.square(lengths / excess))
    return sample.with_x(x, weights=weights / weights.sum(), weighted=True, magnitude=magnitude)


def _starts(reweighted: Sample, fixed: Values, df: float) -> tuple[list[Values], Floats]:
    """Return starts near the skew normals that suit the rows, and a factor for their units."""
    starts, root = direct.starts(MultivariateSkewNormal, reweighted, fixed, 0.0)
    if fixed.keys() <= {"df"}:
        data = projection.Whitened.of(direct.thinned(reweighted))
        root, law = data.root, centred.law(0.0, 0.0, 4.0, 0.0)
        for u in projection.best_directions(data):
            starts.append(projection.embed(MultivariateSkewNormal, data.mean, root, u, law))
    return [start | {"df": min(df, 100.0)} for start in starts], root


def _truncated_limit(
    family: Any, sample: Sample, fixed: Values, at: Values
) -> tuple[float, Values]:
    """Return the log-likelihood and parameters next to the limit that `at` is skewed towards."""
    at, loglik = fixed | at, -np.inf
    for _ in range(_MAX_STEPS):
        scale = Covariance.from_cholesky(at["scale"])
        data = projection.Whitened.of(_reweighted(sample, at["df"], at["loc"], scale))
        u = data.root.T @ np.linalg.solve(at["scale"].T, at["alpha"])
        limit = projection.truncated_limit(data, u / np.linalg.norm(u), 0.0)
        at |= data.embed(MultivariateSkewNormal, limit)
        at["alpha"] = at["alpha"] * _SHARPER
        values = optimize.parameters(family, at)
        if "df" not in fixed:
            t = fit_as(MultivariateT, sample, {"loc": values["loc"], "scale": values["scale"]})
            at["df"] = values["df"] = min(t.values["df"], MAX_DF)
        previous, loglik = loglik, sample.score(family(**values))[0]
        if loglik - previous < 1e-11:
            break
    return loglik, {name: value for name, value in at.items() if name not in fixed}


def _fit_skew_normal(sample: Sample, fixed: Values, penalize: bool) -> Estimate:
    """Return the best skew-t with an infinite df."""
    values, warning = {name: value for name, value in fixed.items() if name != "df"}, ""
    if not values.keys() >= {"alpha", "loc", "scale"}:
        values, warning = normal.fit(MultivariateSkewNormal, sample, values, penalize)
    return Estimate(values | {"df": np.inf}, warning)


def _fit(family: Any, sample: Sample, fixed: Values, penalize: bool) -> Estimate:
    if fixed.get("df") == np.inf:
        return _fit_skew_normal(sample, fixed, penalize)
    t = {name: value for name, value in fixed.items() if name != "alpha"}
    if not t.keys() >= {"df", "loc", "scale"}:
        t, warning = fit_as(MultivariateT, sample, t)
        if warning == COLLAPSE:
            return Estimate(t | {"alpha": np.zeros(len(t["loc"]))} | fixed, warning)
    matrices.full_rank(t["scale"])

    free_alpha, d = "alpha" not in fixed, len(t["loc"])
    penalty = Penalty(sample.effective_size, d, False) if penalize and free_alpha else None
    starts, root = _starts(_reweighted(sample, t["df"], t["loc"], t["scale"]), fixed, t["df"])
    limit = None
    if fixed.keys() <= {"df"}:
        limit = functools.partial(_truncated_limit, family, sample, fixed)
    best, penalized = direct.Search(family, sample, fixed, 0.0, root).fit(starts, penalty, limit)
    truncated = free_alpha and best.alpha >= direct.INFINITE_ALPHA
    found = normal.result(family, best.values, fixed, penalized, truncated, best.converged)
    if "df" in fixed or found.values["df"] < 1e-2 * MAX_DF:
        return found

    # df runs to infinity, where the skew normals' own search is better at finding their limits.
    found = Estimate(found.values | {"df": np.inf}, found.warning)
    skew_normal = _fit_skew_normal(sample, fixed, penalize)
    own, other = (sample.score(family(**each.values))[0] for each in (found, skew_normal))
    values, warning = skew_normal if penalty or other >= own else found
    return Estimate(values, join_warnings(warning, NORMAL_LIMIT))


@fits(MultivariateSkewT)
def _fit_vector(family: Any, sample: Sample, fixed: Values, *, penalize: bool = True) -> Estimate:
    return fit_centred(_fit, family, sample, fixed, penalize=normal.checked(penalize))


@fits(SkewT)
def _fit_number(family: Any, sample: Sample, fixed: Values, *, penalize: bool = True) -> Estimate:
    options: Values = {"max_spreads": 1e300, "penalize": penalize}
    return fit_as_vector(MultivariateSkewT, family, sample, fixed, **options)
