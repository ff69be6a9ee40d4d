"""Fit the distributions on the counts."""

from typing import Any

import numpy as np

from nbdist._core.domains import (
    COUNT,
)
from nbdist._fit.driver import fits
from nbdist._fit.sample import Found, Sample, Values
from nbdist._fit.search import along
from nbdist.distributions.univariate.binomial import Binomial, LogitBinomial
from nbdist.distributions.univariate.categorical import MOST_CATEGORIES, Categorical
from nbdist.distributions.univariate.negative_binomial import NegativeBinomial
from nbdist.distributions.univariate.poisson import Poisson


@fits(Poisson)
def _fit_poisson(family: Any, sample: Sample, fixed: Values) -> Values:
    sample.require(COUNT)
    return {"rate": sample.mean(sample.x)}


@fits(Binomial, LogitBinomial)
def _fit_binomial(family: Any, sample: Sample, fixed: Values) -> Values:
    if (n := fixed.get("n")) is None:
        raise TypeError("Binomial.fit needs the number of trials, as in fit(x, n=10)")
    sample.require(family.support._with_ends(0.0, float(n)))
    won, lost = sample.mean(sample.x), sample.mean(n - sample.x)
    if not n:
        won = lost = 1.0
    return {"p": won / (won + lost)} if family is Binomial else {"logits": np.log(won / lost)}


@fits(NegativeBinomial)
def _fit_negative_binomial(family: Any, sample: Sample, fixed: Values) -> Found:
    sample.require(COUNT)
    values = {"mean": sample.mean(sample.x)} | fixed
    if "dispersion" in fixed:
        return Found(values)
    # This is twice the likelihood's slope in 1 / dispersion, at the Poisson.
    if sample.mean(np.square(sample.x - values["mean"]) - sample.x) <= 0:
        cause = "dispersion runs to infinity: x varies no more than a Poisson count"
        return Found(values | {"dispersion": np.inf}, cause)
    found, cause = along(family, sample, "dispersion", values)
    return Found(values | found, cause)


@fits(Categorical)
def _fit_categorical(family: Any, sample: Sample, fixed: Values, *, k: int | None = None) -> Values:
    sample.require(COUNT)
    largest = int(sample.x.max())
    if not largest < (k := largest + 1 if k is None else k) <= MOST_CATEGORIES:
        raise ValueError(
            f"k must be above x's largest, {largest}, and at most {MOST_CATEGORIES}, not {k}"
        )
    return {"logits": np.log(np.bincount(sample.x.astype(np.intp), sample.shares, k))}
