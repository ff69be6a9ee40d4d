"""The matrix normal by flip-flop, and the matrix t by its gradient from there."""

import functools
from typing import Any

import numpy as np

from nbdist._core.covariance.covariance import Covariance
from nbdist._engine.arrays import Floats
from nbdist._fit import search
from nbdist._fit.driver import fits
from nbdist._fit.elliptical.estimation import COLLAPSE, NORMAL_LIMIT
from nbdist._fit.lifting import centred
from nbdist._fit.sample import STALLED, Found, Sample, Values, full_rank, scatter
from nbdist.distributions.matrix.matrix_normal import MatrixNormal
from nbdist.distributions.matrix.matrix_t import MatrixT
from nbdist.kernels.fitting.expectation import FEWEST_DF, MOST_DF


def _side(residuals: Floats, shares: Floats, other: Covariance) -> Covariance:
    """Return the best covariance of the rows, given that of the columns."""
    _, n, p = residuals.shape
    columns = other.whiten(residuals).mT.reshape(-1, n)
    return full_rank(scatter(columns, np.repeat(shares / p, p)))


def _flip_flop(
    sample: Sample, given: list[Any], robust: bool = False
) -> tuple[Floats, Covariance, Covariance, bool]:
    """Fit the mean and the two sides where `given` has None, and tell whether they settled.

    With `robust`, far points count for less, which gives a start for heavy tails.
    """
    mean, row, column = given
    x, (centre, spread), shares = sample.x, sample.bulk(), sample.shares
    M = centre if mean is None else mean
    S = row or Covariance.from_diagonal(np.square(spread / spread.max(0)).max(1))
    O = column or Covariance.from_diagonal(np.square(spread.max(0)))  # noqa: E741
    previous = np.inf
    for _ in range(30 if robust else 2000):
        q = np.square(S.whiten(O.whiten(x - M).mT)).mean((1, 2))
        if settled := bool(np.max(abs(np.log1p(q) - previous)) < 1e-10):
            break
        previous = np.log1p(q)
        if robust:
            shares = sample.shares / (np.median(q) + q + 1e-300)
            shares /= shares.sum()
        M = np.tensordot(shares, x, 1) if mean is None else mean
        S = row or _side(x - M, shares, O)
        O = column or _side((x - M).mT, shares, S)  # noqa: E741
    return M, S, O, settled


def _balanced(row: Covariance, column: Covariance) -> tuple[Covariance, Covariance]:
    """Return the same Kronecker product, with column variances whose mean is 1."""
    size = np.sqrt(column.variances.mean())
    scaled = row.cholesky * size, column.cholesky / size
    first, second = (search.as_matrix(Covariance.from_cholesky(L)) for L in scaled)
    return first, second


def _fit_normal(family: Any, sample: Sample, fixed: Values) -> Found:
    """Fit a matrix normal."""
    mean, row, column, settled = _flip_flop(sample, [*map(fixed.get, family._members)])
    if not fixed.keys() & {"rowcov", "colcov"}:
        row, column = _balanced(row, column)
    return Found({"mean": mean, "rowcov": row, "colcov": column}, "" if settled else STALLED)


def _fit_t(family: Any, sample: Sample, fixed: Values) -> Found:
    """Fit a matrix t. One free scale is searched as a multiple of `df`, as both grow together."""
    sides = [name for name in ("rowscale", "colscale") if name not in fixed]
    tied = sides[0] if sides else None
    loc, row, column, _ = _flip_flop(
        sample, [*map(fixed.get, ("loc", "rowscale", "colscale"))], robust=True
    )
    plain = search.likelihood(family, sample, fixed)

    def untied(free: Values) -> Values:
        return free | {tied: free[tied] * np.sqrt((free | fixed)["df"])} if tied else free

    def objective(free: Values) -> tuple[float, Values]:
        value, gradient = plain(untied(free))
        if tied:
            df = (free | fixed)["df"]
            gradient[tied] = gradient[tied] * np.sqrt(df)
            gradient["df"] += np.sum(gradient[tied] * free[tied]) / (2 * df)
        return value, gradient

    def charts(at: Values) -> dict[str, search.Chart]:
        return {
            "df": _freedom(at["df"]),
            "loc": search.linear(at["loc"], at["rowscale"], at["colscale"]),
            "rowscale": search.factor(at["rowscale"]),
            "colscale": search.factor(at["colscale"]),
        }

    start = {"df": 4.0, "loc": loc, "rowscale": row.cholesky, "colscale": column.cholesky}
    summit = search.climb_from(objective, charts, start, fixed)
    values = search.parameters(family, untied(summit.values)) | fixed
    if len(sides) == 2:
        values["rowscale"], values["colscale"] = _balanced(values["rowscale"], values["colscale"])
    elif tied:
        values[tied] = search.as_matrix(values[tied])
    if "df" not in fixed and values["df"] > MOST_DF / 10:
        return Found(values, NORMAL_LIMIT)
    return Found(values, "" if summit.converged else f"{STALLED}; perhaps {COLLAPSE}")


def _freedom(df: Any) -> search.Chart:
    """Return the chart ``log(1 + 1 / df)``, in which the normal limit is an ordinary edge."""
    return search.Chart(
        np.log1p(1 / np.asarray(df)),
        lambda u: 1 / np.expm1(u),
        lambda u, g: -g * np.exp(u) / np.expm1(u) ** 2,
        (np.log1p(1 / MOST_DF), np.log1p(1 / FEWEST_DF)),
    )


fits(MatrixNormal)(functools.partial(centred, _fit_normal))
fits(MatrixT)(functools.partial(centred, _fit_t))
