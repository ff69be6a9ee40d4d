"""Fit the matrix normal by the flip-flop algorithm, and the matrix t by its gradient from there."""

import functools
from typing import Any

import numpy as np

from nbdist._core.covariance.covariance import Covariance
from nbdist._engine.arrays import Floats
from nbdist._fit import matrices, optimize
from nbdist._fit.adapters import fit_centred
from nbdist._fit.driver import fits
from nbdist._fit.estimate import COLLAPSE, NORMAL_LIMIT, NOT_CONVERGED, Estimate, Values
from nbdist._fit.optimize import Shape, Variable, Variables
from nbdist._fit.sample import Sample
from nbdist.distributions.matrix.matrix_normal import MatrixNormal
from nbdist.distributions.matrix.matrix_t import MatrixT
from nbdist.kernels.fitting.expectation import MAX_DF, MIN_DF


def _row_covariance(residuals: Floats, weights: Floats, columns: Covariance) -> Covariance:
    """Return the best covariance of the matrices' rows, given that of their columns."""
    _, n, p = residuals.shape
    whitened = columns.whiten(residuals).mT.reshape(-1, n)
    return matrices.full_rank(matrices.covariance(whitened, np.repeat(weights / p, p)))


def _flip_flop(
    sample: Sample, mean: Any, row: Any, column: Any, robust: bool = False
) -> tuple[Floats, Covariance, Covariance, bool]:
    """Fit those of the mean and the two covariances that are None, and tell whether it converged.

    With `robust`, far points count for less, which gives a start for heavy tails.
    """
    x, weights = sample.x, sample.weights
    centre, spread = sample.centre_and_spread()
    M = centre if mean is None else mean
    U = row or Covariance.from_diagonal(np.square(spread / spread.max(0)).max(1))
    V = column or Covariance.from_diagonal(np.square(spread.max(0)))
    previous = np.inf
    for _ in range(30 if robust else 2000):
        q = np.square(U.whiten(V.whiten(x - M).mT)).mean((1, 2))
        if converged := bool(np.max(abs(np.log1p(q) - previous)) < 1e-10):
            break
        previous = np.log1p(q)
        if robust:
            weights = sample.weights / (np.median(q) + q + 1e-300)
            weights /= weights.sum()
        M = np.tensordot(weights, x, 1) if mean is None else mean
        U = row or _row_covariance(x - M, weights, V)
        V = column or _row_covariance((x - M).mT, weights, U)
    return M, U, V, converged


def _normalized(row: Covariance, column: Covariance) -> tuple[Covariance, Covariance]:
    """Return the same Kronecker product, with column variances whose mean is 1."""
    size = np.sqrt(column.variances.mean())
    factors = row.cholesky * size, column.cholesky / size
    row, column = (matrices.as_matrix(Covariance.from_cholesky(L)) for L in factors)
    return row, column


def _fit_normal(family: Any, sample: Sample, fixed: Values) -> Estimate:
    mean, row, column = map(fixed.get, ("mean", "rowcov", "colcov"))
    mean, row, column, converged = _flip_flop(sample, mean, row, column)
    if not fixed.keys() & {"rowcov", "colcov"}:
        row, column = _normalized(row, column)
    values = {"mean": mean, "rowcov": row, "colcov": column}
    return Estimate(values, "" if converged else NOT_CONVERGED)


def _t_variables(at: Values) -> Variables:
    return {
        "df": Shape.between(at["df"], MIN_DF, MAX_DF, power=-1),
        "loc": Variable.around(at["loc"], at["rowscale"], at["colscale"]),
        "rowscale": Variable.cholesky(at["rowscale"]),
        "colscale": Variable.cholesky(at["colscale"]),
    }


def _fit_t(family: Any, sample: Sample, fixed: Values) -> Estimate:
    """One free scale matrix is searched for as a multiple of `df`, since the two grow together."""
    free_scales = [name for name in ("rowscale", "colscale") if name not in fixed]
    tied = free_scales[0] if free_scales else None
    likelihood = optimize.likelihood(family, sample, fixed)

    def untied(free: Values) -> Values:
        return free | {tied: free[tied] * np.sqrt((free | fixed)["df"])} if tied else free

    def objective(free: Values) -> tuple[float, Values]:
        value, gradient = likelihood(untied(free))
        if tied:
            df = (free | fixed)["df"]
            gradient[tied] = gradient[tied] * np.sqrt(df)
            gradient["df"] += np.sum(gradient[tied] * free[tied]) / (2 * df)
        return value, gradient

    loc, row, column = map(fixed.get, ("loc", "rowscale", "colscale"))
    loc, row, column, _ = _flip_flop(sample, loc, row, column, robust=True)
    start = {"df": 4.0, "loc": loc, "rowscale": row.cholesky, "colscale": column.cholesky}
    optimum = optimize.maximize(objective, _t_variables, start, fixed)
    values = optimize.parameters(family, untied(optimum.values)) | fixed
    if len(free_scales) == 2:
        values["rowscale"], values["colscale"] = _normalized(values["rowscale"], values["colscale"])
    elif tied:
        values[tied] = matrices.as_matrix(values[tied])
    if "df" not in fixed and values["df"] > MAX_DF / 10:
        return Estimate(values, NORMAL_LIMIT)
    return Estimate(values, "" if optimum.converged else f"{NOT_CONVERGED}; perhaps {COLLAPSE}")


fits(MatrixNormal)(functools.partial(fit_centred, _fit_normal))
fits(MatrixT)(functools.partial(fit_centred, _fit_t))
