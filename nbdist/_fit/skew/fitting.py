"""Fit the skew normals, in each class's own parameters."""

from typing import Any

import numpy as np

from nbdist._engine.arrays import Floats
from nbdist._fit import search
from nbdist._fit.driver import fits
from nbdist._fit.lifting import as_vector, centred
from nbdist._fit.sample import STALLED, Found, Sample, Values, full_rank, scatter
from nbdist._fit.skew import pinned, projection
from nbdist._fit.skew.penalty import Penalty
from nbdist.distributions.multivariate.mesn import MESN
from nbdist.distributions.multivariate.multivariate_extended_skew_normal import (
    MultivariateExtendedSkewNormal,
)
from nbdist.distributions.multivariate.multivariate_skew_normal import MultivariateSkewNormal
from nbdist.distributions.univariate.extended_skew_normal import ExtendedSkewNormal
from nbdist.distributions.univariate.skew_normal import SkewNormal
from nbdist.distributions.univariate.uesn import UESN

_EDGE = (
    "the slant alpha runs to infinity, so the maximum is on the boundary: x is too skewed for"
    " the family, or too small, and the fitted density has a sharp edge next to the outermost row"
)
_PENALIZED = (
    "x does not determine the slant alpha, so it was shrunk by a penalty, and the result is not"
    " the maximum of the likelihood: penalize=False gives that, but may rule out new points"
)
_TAU = "tau is barely identified, and runs to the boundary: fix it, as in fit(x, tau=0)"


def _tau_runs_off(tau: float, slant: float) -> bool:
    return not -30.0 < tau < 6.0 or slant < 1e-2


_RELATIVES = {
    SkewNormal: MultivariateSkewNormal,
    ExtendedSkewNormal: MultivariateExtendedSkewNormal,
    UESN: MESN,
}


@fits(*_RELATIVES)
def _fit_number(family: Any, sample: Sample, fixed: Values, *, penalize: bool = True) -> Found:
    in_units = ("loc", "scale", "alpha") if family is UESN else ("loc", "scale")
    return as_vector(_RELATIVES[family], family, sample, fixed, in_units, penalize=penalize)


@fits(*_RELATIVES.values())
def _fit_vector(family: Any, sample: Sample, fixed: Values, *, penalize: bool = True) -> Found:
    return centred(fit, family, sample, fixed, penalize=checked(penalize))


def checked(penalize: bool) -> bool:
    """Return `penalize`, unless it is no truth value."""
    if not isinstance(penalize, bool | np.bool_):
        raise TypeError(f"penalize must be True or False, not {penalize!r}")
    return penalize


def whitened(sample: Sample) -> tuple[Floats, Floats, Sample, Floats]:
    """Return the mean, the covariance's factor, the rows that they whiten, and their rounding."""
    mean = sample.mean(sample.x)
    cov = full_rank(scatter(sample.x - mean, sample.shares, sample.rounding))
    grain = np.finfo(float).eps * abs(np.linalg.inv(cov.cholesky)) @ np.atleast_1d(sample.magnitude)
    return mean, cov.cholesky, sample._replace(x=cov.whiten(sample.x - mean)), grain


def concluded(
    family: Any, free: Values, fixed: Values, penalized: bool, edge: bool, converged: bool
) -> Found:
    """Return the parameters at the end of a search, and what the user must know of them."""
    values = search.parameters(family, free) | fixed
    if "scale" not in fixed:
        values["scale"] = search.as_matrix(values["scale"])
    if penalized:
        return Found(values, _PENALIZED if converged else f"{_PENALIZED}; {STALLED}")
    return Found(values, _EDGE if edge else STALLED * (not converged))


def fit(family: Any, sample: Sample, fixed: Values, penalize: bool) -> Found:
    """Fit a multivariate skew normal to rows near the origin."""
    free_tau = "tau" in family._members and "tau" not in fixed
    tau = None if free_tau else fixed.get("tau", 0.0)
    # Only this parameter can carry the law to an edge.
    movable = ("scale" if family is MESN else "alpha") not in fixed
    penalty = Penalty(sample.size, sample.x.shape[1], free_tau) if penalize and movable else None
    if fixed.keys() - {"tau"}:
        starts = pinned.starts(family, sample, fixed, tau)
        end, penalized = pinned.best(family, sample, fixed, tau, penalty, starts)
        values, alpha = end.free, end.alpha
        edge, converged = movable and alpha >= pinned.STEEP, end.converged
    else:
        mean, root, z, grain = whitened(sample)
        best, penalized = projection.best(z, root, tau, grain, penalty)
        values = projection.embed(family, mean, root, best.direction, best.law)
        edge, converged = best.at is None, best.converged
        alpha = abs(best.law.alpha / best.law.scale)
    values, cause = concluded(family, values, fixed, penalized, edge, converged)
    if free_tau and not penalized and _tau_runs_off(values["tau"], alpha):
        cause = f"{cause}; {_TAU}" if edge else _TAU
    return Found(values, cause)
