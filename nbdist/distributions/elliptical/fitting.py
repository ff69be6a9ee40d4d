"""The normal in closed form, and the t by ECME."""

from typing import Any

import numpy as np

from nbdist._core.covariance import Covariance
from nbdist._core.fitting import fits, search
from nbdist._core.fitting.lifting import Method, as_vector, centred
from nbdist._core.fitting.sample import STALLED, Found, Sample, Values, scatter
from nbdist._engine.arrays import Floats
from nbdist._engine.elementwise import evaluate
from nbdist._jit import Real, kernel
from nbdist.distributions.elliptical.multivariate_normal import MultivariateNormal
from nbdist.distributions.elliptical.multivariate_t import MultivariateT
from nbdist.distributions.elliptical.normal import Normal
from nbdist.distributions.elliptical.student_t import StudentT
from nbdist.kernels.multivariate_t import log_decay, log_decay_slope, log_spread_slope

FEWEST_DF, MOST_DF = 1e-3, 1e8
NORMAL_LIMIT = "df runs to infinity: the tails of x are no heavier than a normal's"
COLLAPSE = (
    "the likelihood has no maximum: too many rows coincide or lie in one plane, and the scale"
    " collapses on them"
)


def _misses(family: Any, values: Values, x: Any) -> bool:
    """Tell whether any of the rows `x` is off a singular support."""
    matrix = values[family._matrix]
    if matrix.rank == matrix.dimension:
        return False
    return bool(np.isinf(MultivariateNormal(values[family._centre], matrix).mahalanobis(x)).any())


def _on_support(method: Method, family: Any, sample: Sample, fixed: Values) -> Found:
    """Run a method, and see that the result gives each of its own rows a density."""
    found, name = centred(method, family, sample, fixed), family._matrix
    if name in fixed:
        if _misses(family, found.values | fixed, sample.as_given()):
            raise ValueError("some rows of x are off the support of the singular matrix")
        return found
    if _misses(family, found.values | fixed, sample.x):  # a few rows have more than rounding
        found = centred(method, family, sample._replace(epsilon=0.0), fixed)
    (values, cause), matrix = found, found.values[name]
    if _misses(family, values | fixed, sample.x):  # those rows have next to no weight
        r = sample.x - (values | fixed)[family._centre]
        slack = abs(r - matrix.colorize(matrix.whiten(r))).max(0) * np.sqrt(matrix.dimension)
        values[name] = Covariance.from_factor(matrix.root, slack=slack)
    if matrix.rank < matrix.dimension:
        dropped = (
            f"x varies in only {matrix.rank} of its {matrix.dimension} dimensions, so the result is"
            " singular, and gives -inf off their plane"
        )
        cause = "; ".join(filter(None, [dropped, cause]))
    return Found(values, cause)


@fits(MultivariateNormal)
def _fit_multivariate_normal(family: Any, sample: Sample, fixed: Values) -> Found:
    return _on_support(_moments, family, sample, fixed)


@fits(MultivariateT)
def _fit_multivariate_t(family: Any, sample: Sample, fixed: Values) -> Found:
    return _on_support(_ecme, family, sample, fixed)


@fits(Normal)
def _fit_normal(family: Any, sample: Sample, fixed: Values) -> Found:
    return as_vector(MultivariateNormal, family, sample, fixed)


@fits(StudentT)
def _fit_student_t(family: Any, sample: Sample, fixed: Values) -> Found:
    return as_vector(MultivariateT, family, sample, fixed, reach=1e300)


def _moments(family: Any, sample: Sample, fixed: Values) -> Found:
    """Return the sample's mean, and its covariance about the mean that is used."""
    mean = fixed["mean"] if "mean" in fixed else sample.mean(sample.x)
    cov = fixed.get("cov") or scatter(sample.x - mean, sample.shares, sample.rounding)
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


def _ecme(family: Any, sample: Sample, fixed: Values) -> Found:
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
    previous: Any = np.inf
    first, initial, cause = None, 0.0, STALLED
    for step in range(5000):
        if scale.rank == scale.dimension:
            q = MultivariateNormal(loc, scale).mahalanobis(x)
        else:  # a guess of the centre may be off the support
            q = np.square(scale.whiten(x - loc)).sum(1)
        q, d = np.minimum(q, 1e290), float(scale.rank)
        if step and "df" not in fixed:
            df = _best_df(sample, q, d, df, lost)
        pulls = (1 + d / df) / (1 + q / df)
        # Distances settle only when the location and the scale have.
        state, condition = np.log1p(q), _condition(scale)
        if np.max(abs(state - previous)) < 1e-10 + 1e-14 * min(
            condition, 1e7 + 10 * condition**0.5
        ):
            cause = NORMAL_LIMIT if df == np.inf and "df" not in fixed else ""
            break
        shares = sample.shares * (pulls / sample.mean(pulls))
        previous, loc = (
            state,
            fixed["loc"] if "loc" in fixed else sample._replace(shares=shares).mean(x),
        )
        if "scale" not in fixed:
            new = scatter(x - loc, shares, sample.rounding)
            first, initial = first or new, initial or _condition(new)
            flat = new.rank != first.rank or condition > 1e13 * initial
            if flat or np.any(new.variances < 1e-30 * first.variances):
                cause = COLLAPSE
                break
            scale = new
    return Found({"df": df, "loc": loc, "scale": scale}, cause)


def _condition(scale: Covariance) -> float:
    """Return about the factor by which `scale` magnifies rounding in a distance."""
    if not scale.form.is_dense:
        return float(scale.dimension)
    return float(np.sum(scale.variances * np.diagonal(scale.precision)))
