"""Fit the distributions on the counts."""

from typing import Any

import numpy as np

from nbdist._core.domains import COUNT
from nbdist._fit.driver import fits
from nbdist._fit.estimate import Estimate, Values
from nbdist._fit.optimize import maximize_positive
from nbdist._fit.sample import Sample
from nbdist.distributions.univariate.binomial import Binomial, LogitBinomial
from nbdist.distributions.univariate.categorical import MOST_CATEGORIES, Categorical
from nbdist.distributions.univariate.negative_binomial import NegativeBinomial
from nbdist.distributions.univariate.poisson import Poisson


@fits(Poisson)
def _fit_poisson(family: Any, sample: Sample, fixed: Values) -> Values:
    COUNT.require(sample.x, "x")
    return {"rate": sample.mean(sample.x)}


@fits(Binomial, LogitBinomial)
def _fit_binomial(family: Any, sample: Sample, fixed: Values) -> Values:
    if (n := fixed.get("n")) is None:
        raise TypeError("Binomial.fit needs the number of trials, as in fit(x, n=10)")
    family.support._with_ends(0.0, float(n)).require(sample.x, "x")
    successes, failures = (sample.mean(sample.x), sample.mean(n - sample.x)) if n else (1.0, 1.0)
    if family is Binomial:
        return {"p": successes / (successes + failures)}
    return {"logits": np.log(successes / failures)}


@fits(NegativeBinomial)
def _fit_negative_binomial(family: Any, sample: Sample, fixed: Values) -> Estimate:
    COUNT.require(sample.x, "x")
    values = {"mean": sample.mean(sample.x)} | fixed
    if "dispersion" in fixed:
        return Estimate(values)
    # This is twice the likelihood's derivative in 1 / dispersion, at the Poisson.
    if sample.mean(np.square(sample.x - values["mean"]) - sample.x) <= 0:
        warning = "dispersion runs to infinity: x varies no more than a Poisson count"
        return Estimate(values | {"dispersion": np.inf}, warning)
    found, warning = maximize_positive(family, sample, "dispersion", values)
    return Estimate(values | found, warning)


@fits(Categorical)
def _fit_categorical(family: Any, sample: Sample, fixed: Values, *, k: int | None = None) -> Values:
    COUNT.require(sample.x, "x")
    largest = int(sample.x.max())
    k = largest + 1 if k is None else k
    if not largest < k <= MOST_CATEGORIES:
        raise ValueError(
            f"k must be above x's largest, {largest}, and at most {MOST_CATEGORIES}, not {k}"
        )
    return {"logits": np.log(np.bincount(sample.x.astype(np.intp), sample.weights, k))}
