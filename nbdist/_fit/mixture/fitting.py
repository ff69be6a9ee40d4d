"""`Mixture.fit`: check its arguments, run EM, and build the result."""

import operator
from typing import Any

import numpy as np

from nbdist._engine import labels
from nbdist._engine.arrays import F64, Floats
from nbdist._fit.em.iteration import Run
from nbdist._fit.em.step import Model
from nbdist._fit.estimate import join_warnings
from nbdist._fit.mixture import starts
from nbdist._fit.mixture.algorithm import MixtureEM
from nbdist._fit.mixture.regularization import Regularizer, State, factored
from nbdist._fit.rows import Rows
from nbdist.distributions.multivariate.multivariate_normal import MultivariateNormal
from nbdist.distributions.multivariate.multivariate_t import MultivariateT
from nbdist.distributions.univariate.normal import Normal
from nbdist.distributions.univariate.student_t import StudentT

_FAMILIES = MultivariateNormal, MultivariateT, Normal, StudentT


def _count(name: str, value: Any) -> int:
    if not hasattr(value, "__index__") or operator.index(value) < 1:
        raise ValueError(f"{name} must be a positive integer, not {value!r}")
    return operator.index(value)


def _check_init(cls: Any, init: Any, k: Any, family: Any) -> tuple[int, Any]:
    """Return the number of components, and their family."""
    if init is None:
        if k is None:
            raise TypeError("give k, the number of components, or init, a Mixture to start from")
        return _count("k", k), MultivariateNormal if family is None else family
    if not isinstance(init, cls) or init.batch_shape or not isinstance(init.components, _FAMILIES):
        raise TypeError(f"init must be one Mixture of normals or t's, not {init!r}")
    init.check()
    if k is not None and k != len(init.proportions):
        raise ValueError(f"k is {k}, but init has {len(init.proportions)} components")
    own = next(each for each in _FAMILIES if isinstance(init.components, each))
    return len(init.proportions), own if family is None else family


def _from_init(init: Any, em: MixtureEM, origin: Floats, unit: float) -> Model:
    """Return a user's mixture as a model for the rows ``x / unit - origin``."""
    components, k, d = init.components.astype(F64), len(init.proportions), len(origin)
    if init.event_shape:
        loc, scale = (
            getattr(components, components._centre),
            getattr(components, components._matrix),
        )
    else:
        loc = components.loc[..., None] / unit
        scale = (components.scale[..., None, None] / unit) ** 2
    loc = loc - origin + np.zeros((k, d))
    matrices = np.array(np.broadcast_to(scale, (k, d, d)))
    if np.any((cov := factored(matrices)).rank < d):
        cov = em.regularizer.apply(matrices, loc, init.proportions * em.size, State())[1]
    df = None if em.spread is None else getattr(components, "df", starts.FIRST_DF) + np.zeros(k)
    return Model(init.proportions.astype(F64), loc, cov, df)


def _rows(
    x: Any, weights: Any, family: Any, init: Any, missing: bool
) -> tuple[Rows, labels.Labels]:
    """Return the checked rows in the order of `init`'s columns, and their labels."""
    if family.event_axes and len(getattr(x, "shape", None) or np.shape(x)) == 1:
        raise ValueError("x must have shape (rows, d): for numbers, pass family=nbdist.Normal")
    known: labels.Labels = labels.of_points(init.components._labels) if init else {}
    x = labels.matched(known, "x", x, family.event_axes)
    weights = labels.matched(known, "weights", weights)
    rows = Rows.of(x, weights, family.event_axes, bool(missing), labels.names(known, "d"))
    if init and init.event_shape != rows.event_shape:
        raise ValueError(f"a row of x has shape {rows.event_shape}, not init's {init.event_shape}")
    return rows, labels.of_points(known)


def _warning(run: Run, rows: Rows, tol: float) -> str:
    """Return why a finished run is not an ordinary maximum, or ""."""
    warnings = [run.shrinkage.warning(rows) if run.shrinkage else ""]
    if starts.has_collapsed(run):
        warnings.append(
            f"component {np.argmax(run.state.collapsed)} has collapsed on tied values, or on rows"
            " in one plane, so it was widened: try a smaller k, or leave out discrete columns"
        )
    if not run.change < tol:
        warnings.append(f"EM did not converge in max_iter={run.steps} steps")
    return join_warnings(*warnings)


def fit(
    cls: Any,
    x: Any,
    weights: Any,
    *,
    k: Any,
    init: Any,
    family: Any,
    rng: Any,
    ridge: float | None,
    max_iter: int,
    tol: float,
    missing: bool,
) -> tuple[Any, str]:
    """Return the mixture that `Mixture.fit` describes, and a warning or ""."""
    k, family = _check_init(cls, init, k, family)
    max_iter = _count("max_iter", max_iter)
    if not any(family is each for each in _FAMILIES):
        names = ", ".join(each.__name__ for each in _FAMILIES)
        raise TypeError(f"family must be one of {names}, not {family!r}")
    if not tol >= 0:
        raise ValueError(f"tol must not be negative, but is {tol!r}")
    rows, known = _rows(x, weights, family, init, missing)
    if (n := rows.count) < (1 if init else k):
        raise ValueError(f"too few rows: x has {n} with a positive weight, and needs {k}")

    rows, unit = (rows, 1.0) if family.event_axes else rows.as_column()
    rows, origin = rows.near_origin()
    is_t = "df" in family._parameters
    spread = rows.centre_and_spread(1e300)[1] if is_t else None
    em = MixtureEM(rows, rows.size, Regularizer.of(rows, ridge), spread)
    if init:
        run = starts.given(em, _from_init(init, em, origin, unit), max_iter, tol)
    else:
        run = starts.best(em, k, np.random.default_rng(rng), max_iter, tol)
    run = em.advance(run, max_iter, tol)

    loc, scale = run.model.loc + origin, run.model.scale
    if not family.event_axes:
        loc, scale = loc[:, 0] * unit, np.sqrt(scale.variances[:, 0]) * unit
    values = (run.model.df, loc, scale) if is_t else (loc, scale)
    components = family._build(dict(zip(family._parameters, values, strict=False)), known)
    return cls(run.model.proportions, components), _warning(run, rows, tol)
