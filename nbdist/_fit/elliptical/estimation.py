"""The normal in closed form, and by EM where it has holes or is a t. All of them stream."""

import dataclasses
from typing import Any

import numpy as np

from nbdist._core.covariance.covariance import Covariance
from nbdist._core.covariance.structures import MATRIX
from nbdist._engine.arrays import Floats
from nbdist._fit import progress, sample
from nbdist._fit.elliptical import em
from nbdist._fit.elliptical.acceleration import Anderson
from nbdist._fit.elliptical.em import Free, Model, Step
from nbdist._fit.elliptical.scarcity import REVIEW, Scarcity, enough_rows
from nbdist._fit.rows import Rows
from nbdist._fit.sample import NO_SPREAD, STALLED, Found, Values
from nbdist.kernels.fitting.expectation import FEWEST_DF

NORMAL_LIMIT = "df runs to infinity: the tails of x are no heavier than a normal's"
HEAVY_LIMIT = "df runs to 0: the tails of x are heavier than any t's"
COLLAPSE = (
    "the likelihood has no maximum: too many rows coincide or lie in one plane, and the scale"
    " collapses on them"
)
THIN = (
    "the likelihood has no maximum, as some columns are constant or follow from others: pass ridge="
)
_MOST_STEPS = 5000
_PATIENCE = 20  # plain steps


def predictive(family: Any, rows: Rows, fixed: Values) -> Found:
    """Return the t that a new row follows, if these are a normal's."""
    if (n := rows.count_kept) <= (d := rows.event_shape[0]):
        raise ValueError(f"too few rows: x has {n}, and needs {d + 1}")
    values, cause = on_support(family, rows, {"df": np.inf}, 0.0)
    df = n - int(values["scale"].rank)
    return Found(values | {"df": df, "scale": values["scale"].scaled(np.sqrt((n + 1) / df))}, cause)


def _misses(family: Any, rows: Rows, values: Values, as_given: bool = False) -> bool:
    """Tell whether any row is off a singular support."""
    if (matrix := values[family._matrix]).rank == matrix.dimension:
        return False
    dist, dtype = family._build(values), rows.given_dtype if as_given else np.dtype(float)
    method = dist.marginal_logpdf if rows.has_missing else dist.logpdf
    return bool(rows.reduce(lambda x, _: np.isinf(method(sample.as_given(x, dtype))).sum()))


def on_support(family: Any, rows: Rows, fixed: Values, added: Any) -> Found:
    """Fit, and see that the result gives each of its own rows a density."""
    centre, name = family._centre, family._matrix
    values, cause = estimate(family, rows, fixed, added)
    if name in fixed:
        if _misses(family, rows, values, as_given=True):
            raise ValueError("some rows of x are off the support of the singular matrix")
        return Found(values, cause)
    if _misses(family, rows, values):  # a few rows have more than rounding
        values, cause = estimate(family, dataclasses.replace(rows, epsilon=0.0), fixed, added)
    loc, matrix = values[centre], values[name]
    if _misses(family, rows, values):  # those rows have next to no weight

        def gaps(x: Floats, _: Floats) -> Floats:
            r = np.nan_to_num(x - loc)
            return abs(r - matrix.colorize(matrix.whiten(r))).max(0, initial=0.0)

        slack = rows.reduce(gaps, np.maximum, 3 * len(loc)) * np.sqrt(matrix.dimension)
        values[name] = Covariance.from_factor(matrix.root, slack=slack)
    if matrix.rank < matrix.dimension:
        dropped = (
            f"x varies in only {matrix.rank} of its {matrix.dimension} dimensions, so the result is"
            " singular, and gives -inf off their plane"
        )
        cause = "; ".join(filter(None, [dropped, cause]))
    return Found(values, cause)


def estimate(family: Any, rows: Rows, fixed: Values, added: Any, shape: Any = None) -> Found:
    """Return all the parameters. ``shape(scatter)`` may give each step ``shape.k`` factors."""
    names, has_df = (family._centre, family._matrix), "df" in family._members
    loc: Any = fixed.get(family._centre)
    scale: Any = fixed.get(family._matrix)
    is_t = has_df and fixed.get("df", 4.0) < np.inf
    free = Free(loc is None, scale is None, is_t and "df" not in fixed)
    if not (is_t or rows.has_missing):
        if not free.scale:
            return Found({family._centre: rows.column_moments()[0]} | fixed)
        step = Step(
            rows, Model(np.ones(1), (rows.middle if free.loc else loc)[None]), free, slack=4.0
        )
        return Found(
            dict(zip(names, (step.loc[0], _scatter(rows, step, added)), strict=True)) | fixed
        )
    rows, origin = rows.near_origin()
    if is_t:
        centre, spread = rows.bulk(1e300)
    else:
        centre, variances = rows.column_moments()
        spread = np.sqrt(np.where(variances > 0, variances, 1.0))
    centre, (low, high) = centre if free.loc else loc - origin, rows.ends
    constant = (
        (low == high) & (low == centre) & (not shape)
    )  # or its holes would give it a variance
    if free.scale:
        scale = Covariance.in_form(
            MATRIX, np.diag(np.where(constant, 0.0, spread**2)), "x's spread"
        )
    df = np.array([fixed.get("df", 4.0)], float) if is_t else None
    model = Model(np.ones(1), centre[None], scale.whole(), df)
    scarcity = None
    # A ridge is the remedy for too few rows, whether or not some entries are missing.
    is_wide = np.any(added) and rows.rows < enough_rows(len(centre))
    if rows.has_missing and free.scale and not is_wide:
        scarcity = Scarcity.of(rows, shape and shape.k)
    added = em.once(added, rows.observed / rows.rows)
    model, scarcity, cause = _iterate(rows, model, free, added, spread, shape, scarcity)
    cause = "; ".join(filter(None, [scarcity and scarcity.cause(), cause]))
    values = {
        family._centre: model.loc[0] + origin if free.loc else loc,
        family._matrix: model.scale if free.scale else scale,
    }
    return Found(values | ({"df": model.df[0]} if is_t else {}) | fixed, cause)


def _scatter(rows: Rows, step: Step, added: Any) -> Covariance:
    """Return a step's matrix, with what a ridge has `added` to its diagonal."""
    product, extra = step.scatter[0], np.broadcast_to(added, step.loc.shape[1:])
    if not product.any() and not extra.any():
        raise ValueError(NO_SPREAD)
    if rows.has_missing:
        extra = extra + em.least_share(len(product)) * product.diagonal()
    np.einsum("ii->i", product)[...] += extra
    if rows.has_missing:
        return Covariance.in_form(MATRIX, product, "the covariance of x")

    def factor() -> Floats:
        R = step.factor()
        return (
            sample.upper_factor(np.concatenate([R, np.diag(np.sqrt(extra))])) if extra.any() else R
        )

    return sample.judged(product, rows.count_kept, 0.0 if extra.any() else rows.rounding, factor)


def _iterate(
    rows: Rows, model: Model, free: Free, added: Any, spread: Floats, shape: Any, scarcity: Any
) -> tuple[Model, Any, str]:
    """Run EM until the parameters settle, or only rounding moves them."""
    least, idle = np.inf, 0
    first, initial, is_t = None, 0.0, model.df is not None
    shrink, jumps = 1.0, None
    for count in range(_MOST_STEPS):
        if count == _PATIENCE and rows.has_missing and free.scale:
            jumps = Anderson(rows, model)
        step = Step(rows, model, free._replace(scored=bool(jumps)), added, spread if is_t else None)
        if jumps and (before := jumps.undone(step.loglik)):
            model = before
            continue
        scale, old, condition = model.scale, model.scale, 1.0
        if scarcity:
            scarcity.correct(step, old, rows.rows)
        stride: Any
        df, stride = model.df, 0.0
        if free.df and np.any(added):
            df, stride, shrink = _df_without_ridge(rows, model, free, spread, shrink)
        elif free.df:
            variances = step.scatter[0].diagonal() if free.scale else old.variances
            df, stride, size = step.df(np.where(old.variances > 0, variances, 0.0)[None])
            step.enlarge(size)
        if free.scale:
            scale = shape(step.scatter[0]) if shape else _scatter(rows, step, added)
            condition = _condition(scale)
            first, initial = first or scale, initial or condition
            flat = scale.rank != first.rank or condition > 1e13 * initial
            if flat or np.any(scale.variances < 1e-30 * first.variances):
                return model, scarcity, COLLAPSE
        sd = np.sqrt(np.where(scale.variances > 0, scale.variances, np.inf))
        changes = [(step.loc - model.loc) / sd, stride / (1 + df) if free.df else 0.0]
        changes += [(scale.matrix - old.matrix) / sd / sd[:, None]] if free.scale else []
        exact = not (rows.has_missing or np.any(added))  # a narrow direction settles too
        changes += [(scale.logdet - old.logdet) / len(sd)] if exact else []
        change = max(np.max(abs(np.asarray(each))) for each in changes)
        last, model = model, Model(model.proportions, step.loc, scale, df, stride)
        progress.note(f"change {change:.1e}")
        least, idle = (change, 0) if change < least else (least, idle + 1)
        rounding = min(1e-14 * condition + 1e-6 * bool(shape), 1e-4)
        settled = change < 1e-10 or (change < rounding and idle >= 3)
        if scarcity and (settled or count % REVIEW == REVIEW - 1):
            shrinkage, scarcity = (
                scarcity.shrinkage,
                scarcity.reviewed(step, old, rows.rows, settled),
            )
            if scarcity.shrinkage > shrinkage:
                least, jumps = np.inf, jumps and Anderson(rows, model)
                continue
        if settled:
            thin = rows.has_missing and not shape and condition * em.least_share(len(sd)) > 1e-3
            limit = {np.inf: NORMAL_LIMIT, FEWEST_DF: HEAVY_LIMIT}.get(df[0], "") if free.df else ""
            return model, scarcity, THIN if thin else limit
        model = jumps.after(last, model, step.loglik) if jumps else model
    return model, scarcity, STALLED


def _df_without_ridge(
    rows: Rows, model: Model, free: Free, spread: Floats, shrink: float
) -> tuple[Floats, Floats, float]:
    """Step in df, and in the multiple of the scale that suits the rows best.

    A ridge makes every row seem near, which a small df would otherwise be chosen to explain.
    """
    scale = model.scale.scaled(np.sqrt(shrink))
    step = Step(rows, model._replace(scale=scale), free._replace(loc=False), 0.0, spread)
    if not step.scatter.any():
        raise ValueError(NO_SPREAD)
    growth = np.trace(scale.whiten(scale.whiten(step.scatter[0]).T)) / len(spread)
    df, stride, size = step.df(growth * scale.variances[None])
    return df, stride, shrink * growth * size[0]


def _condition(scale: Covariance) -> float:
    """Return about the factor by which `scale` magnifies rounding in a distance."""
    return float(np.square(scale.whiten(np.diag(np.sqrt(scale.variances)))).sum())
