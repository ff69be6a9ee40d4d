"""The fitting methods of the skew normals."""

import math
from typing import Any

import numpy as np

from nbdist._fit import matrices, optimize
from nbdist._fit.adapters import fit_as_vector, fit_centred
from nbdist._fit.driver import fits
from nbdist._fit.estimate import NOT_CONVERGED, Estimate, Values, join_warnings
from nbdist._fit.sample import Sample
from nbdist._fit.skew import direct, projection
from nbdist._fit.skew.penalty import Penalty
from nbdist.distributions.multivariate.mesn import MESN
from nbdist.distributions.multivariate.multivariate_extended_skew_normal import (
    MultivariateExtendedSkewNormal,
)
from nbdist.distributions.multivariate.multivariate_skew_normal import MultivariateSkewNormal
from nbdist.distributions.univariate.extended_skew_normal import ExtendedSkewNormal
from nbdist.distributions.univariate.skew_normal import SkewNormal
from nbdist.distributions.univariate.uesn import UESN

_TRUNCATED = (
    "the skewness parameter alpha runs to infinity, so the maximum is on the boundary: x is too"
    " skewed for the family, or too small, and the fitted density has a sharp edge next to the"
    " outermost row"
)
_PENALIZED = (
    "x does not determine the skewness parameter alpha, so it was shrunk by a penalty, and the"
    " result is not the maximum of the likelihood: penalize=False gives that, but may rule out new"
    " points"
)
_TAU = "tau is barely identified, and runs to the boundary: fix it, as in fit(x, tau=0)"

_MULTIVARIATE = {
    SkewNormal: MultivariateSkewNormal,
    ExtendedSkewNormal: MultivariateExtendedSkewNormal,
    UESN: MESN,
}


def checked(penalize: bool) -> bool:
    """Return `penalize`, and raise `TypeError` unless it is a truth value."""
    if not isinstance(penalize, bool | np.bool_):
        raise TypeError(f"penalize must be True or False, not {penalize!r}")
    return penalize


def result(
    family: Any, free: Values, fixed: Values, penalized: bool, truncated: bool, converged: bool
) -> Estimate:
    """Return the parameters that a search has found, with their warning."""
    values = optimize.parameters(family, free) | fixed
    if "scale" not in fixed:
        values["scale"] = matrices.as_matrix(values["scale"])
    failure = "" if converged else NOT_CONVERGED
    if penalized:
        return Estimate(values, join_warnings(_PENALIZED, failure))
    return Estimate(values, _TRUNCATED if truncated else failure)


def fit(family: Any, sample: Sample, fixed: Values, penalize: bool) -> Estimate:
    """Fit a multivariate skew normal to centred rows."""
    free_tau = "tau" in family._parameters and "tau" not in fixed
    tau = None if free_tau else fixed.get("tau", 0.0)
    # Only this parameter can carry the law to its truncated limit.
    can_truncate = ("scale" if family is MESN else "alpha") not in fixed
    penalty = None
    if penalize and can_truncate:
        penalty = Penalty(sample.effective_size, sample.x.shape[1], free_tau)
    if fixed.keys() - {"tau"}:
        starts, root = direct.starts(family, sample, fixed, tau)
        best, penalized = direct.Search(family, sample, fixed, tau, root).fit(starts, penalty)
        free, truncated = best.values, can_truncate and best.alpha >= direct.INFINITE_ALPHA
    else:
        data = projection.Whitened.of(sample)
        best, penalized = projection.fit(data, tau, penalty)
        free, truncated = data.embed(family, best), best.alpha == math.inf
    values, warning = result(family, free, fixed, penalized, truncated, best.converged)
    if free_tau and not penalized and (not -30.0 < best.tau < 6.0 or best.alpha < 1e-2):
        warning = join_warnings(warning if truncated else "", _TAU)
    return Estimate(values, warning)


@fits(*_MULTIVARIATE.values())
def _fit_vector(family: Any, sample: Sample, fixed: Values, *, penalize: bool = True) -> Estimate:
    return fit_centred(fit, family, sample, fixed, penalize=checked(penalize))


@fits(*_MULTIVARIATE)
def _fit_number(family: Any, sample: Sample, fixed: Values, *, penalize: bool = True) -> Estimate:
    in_units = ("loc", "scale", "alpha") if family is UESN else ("loc", "scale")
    return fit_as_vector(_MULTIVARIATE[family], family, sample, fixed, in_units, penalize=penalize)
