"""The normal in closed form, and the t by ECME."""

from typing import Any

import numpy as np

from nbdist._core.covariance import Covariance
from nbdist._engine.elementwise import evaluate
from nbdist._fitting import search
from nbdist._fitting.sample import STALLED, Found, Sample, Values, scatter
from nbdist._jit import Real, kernel
from nbdist.distributions.multivariate_normal import MultivariateNormal
from nbdist.distributions.roots import Floats
from nbdist.kernels.multivariate_t import log_decay, log_decay_slope, log_spread_slope

FEWEST_DF, MOST_DF = 1e-3, 1e8
NORMAL_LIMIT = "df runs to infinity: the tails of x are no heavier than a normal's"
COLLAPSE = (
    "the likelihood has no maximum: too many rows coincide or lie in one plane, and the scale"
    " collapses on them"
)


def _require_support(q: Floats, scale: Covariance) -> None:
    if scale.rank < scale._d and np.isinf(q).any():
        raise ValueError("some rows of x are off the support of the singular matrix")


def fit_normal(family: Any, sample: Sample, fixed: Values) -> Found:
    """Return the sample's mean, and its covariance about the mean that is used."""
    mean = fixed["mean"] if "mean" in fixed else sample.mean(sample.x)
    if "cov" in fixed:
        _require_support(family(mean, fixed["cov"]).mahalanobis(sample.x), fixed["cov"])
    cov = fixed["cov"] if "cov" in fixed else scatter(sample.x - mean, sample.shares)
    return Found({"mean": mean, "cov": cov})


@kernel(simd=True)
def _decay_slope(q: Real, df: Real, d: Real) -> Real:
    return log_decay_slope(q, log_decay(q, df, d), df, d)


def _best_df(sample: Sample, q: Floats, d: float, guess: float, lost: float) -> float:
    """Maximise the likelihood in `df`, given squared distances whose mean log is `lost` short."""

    def slope(t: float) -> float:
        df = float(np.exp(t))
        each = evaluate(_decay_slope, q=q, df=df, d=d)
        return df * df * (sample.mean(each) - lost / 2 - evaluate(log_spread_slope, df=df, d=d))

    ends = np.log([FEWEST_DF, MOST_DF])
    near = np.clip(np.log(guess) + np.array([-0.1, 0.1]), *ends)
    if (t := search.root(slope, *near)) in near:
        t = search.root(slope, *((t, ends[1]) if t == near[1] else (ends[0], t)))
    return np.inf if t == ends[1] else float(np.exp(t))


def fit_t(family: Any, sample: Sample, fixed: Values) -> Found:
    """Alternate weighted moments with the best `df`.

    Dividing the scatter by the sum of the weights leaves the fixed point alone, and reaches it
    sooner.
    """
    x, (centre, spread) = sample.x, sample.bulk(1e300)
    # A far row's pull no longer depends on its distance, so it is moved to where squares are safe.
    excess = np.maximum(np.max(abs(x - centre) / spread, axis=1) / 1e60, 1.0)
    x, lost = x / excess[:, None], 2 * sample.mean(np.log(excess))
    df, loc = fixed.get("df", 4.0), fixed.get("loc", centre)
    scale = fixed.get("scale") or Covariance.from_diagonal(spread**2)
    first, previous, cause = None, np.inf, STALLED
    for step in range(5000):
        q = MultivariateNormal(loc, scale).mahalanobis(x)
        if "scale" in fixed:
            _require_support(q, scale)
        q, d = np.minimum(q, 1e290), float(scale.rank)
        if step and "df" not in fixed:
            df = _best_df(sample, q, d, df, lost)
        pulls = (1 + d / df) / (1 + q / df)
        # Distances settle only when the location and the scale have.
        state = np.log1p(q)
        if np.max(abs(state - previous)) < 1e-10 + 1e-14 * _condition(scale):
            cause = NORMAL_LIMIT if df == np.inf and "df" not in fixed else ""
            break
        shares = sample.shares * (pulls / sample.mean(pulls))
        previous, loc = (
            state,
            fixed["loc"] if "loc" in fixed else sample._replace(shares=shares).mean(x),
        )
        if "scale" not in fixed:
            new = scatter(x - loc, shares)
            first = first or new
            if new.rank < first.rank or np.any(new._variances < 1e-30 * first._variances):
                cause = COLLAPSE
                break
            scale = new
    return Found({"df": df, "loc": loc, "scale": scale}, cause)


def _condition(scale: Covariance) -> float:
    """Return about the factor by which `scale` magnifies rounding in a distance."""
    return float(np.sum(scale._variances * np.diagonal(scale.precision)))
