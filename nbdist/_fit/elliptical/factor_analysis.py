"""Factor analysis: the maximum likelihood ``F F.T + D`` for a covariance S, with D diagonal.

It works on the correlations. Given D, the best F comes from the leading eigenpairs of
``D^-1/2 S D^-1/2`` (Joreskog 1967), so only D is searched for.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nbdist._core.covariance.covariance import Covariance
from nbdist._engine.arrays import Floats
from nbdist._fit import matrices, progress
from nbdist._fit.elliptical.algorithm import COLLINEAR, estimate
from nbdist._fit.em.step import Free, Model, Step
from nbdist._fit.estimate import NO_SPREAD, NOT_CONVERGED, Estimate, Values
from nbdist._fit.rows import Rows
from nbdist._fit.slabs import SLAB

_LEAST = 1e-9  # the least fraction of a variance in D, for a likelihood that has no maximum
_NARROW = 200  # the most columns for which each step finds all the eigenpairs
_WIDEST = 1000  # the most columns for which a d x d matrix is formed
_CONSTANT = 1e-12  # a constant column's variance
_BUDGET = 2 * 10**7  # multiplications for a column of a product, over all the random starts
_SPARE = 10  # extra vectors, which speed up the subspace iteration
_MAX_STEPS = 1000


class _Solution(NamedTuple):
    """F and D's diagonal. `deviance` is minus twice the mean log-likelihood, less a constant."""

    deviance: float
    F: Floats
    noise: Floats
    converged: bool


def _profile(log_noise: Floats, R: Floats, k: int) -> tuple[float, Floats, Floats, Any]:
    """Return the deviance at the best F, the eigenpairs, and which of them are factors."""
    progress.advance()
    root = np.exp(log_noise / 2)
    values, vectors = np.linalg.eigh(R / root / root[:, None])
    kept = (values > 1) & (np.arange(len(R)) >= len(R) - k)
    deviance = log_noise.sum() + values[~kept].sum() + (np.log(values[kept]) + 1).sum()
    return deviance, values, vectors, kept


def _derivatives(values: Floats, vectors: Floats, kept: Any) -> tuple[Floats, Floats]:
    """Return the deviance's gradient and Hessian in the logarithm of D."""
    small, rest = values[~kept], vectors[:, ~kept]
    hessian = ((rest * small) @ rest.T) * (rest @ rest.T)
    for value, vector in zip(values[kept], vectors.T[kept], strict=True):
        weights = (small - 1) * (small + value) / np.minimum(small - value, -1e-9)
        hessian += ((rest * weights) @ rest.T) * np.outer(vector, vector)
    return np.square(rest) @ (1 - small), hessian


def _newton(log_noise: Floats, R: Floats, k: int, tol: float) -> _Solution:
    """Take Newton steps in the logarithm of D, until one promises to gain less than `tol`.

    SciPy's bounded optimisers would wake a second pool of BLAS threads to fight with NumPy's.
    """
    lowest = np.log(_LEAST)
    deviance, *pairs = _profile(log_noise, R, k)
    for _ in range(_MAX_STEPS):
        gradient, hessian = _derivatives(*pairs)
        free, step = (log_noise > lowest) | (gradient < 0), np.zeros(len(R))
        curvatures, axes = np.linalg.eigh(hessian[np.ix_(free, free)])
        slopes = gradient[free] @ axes
        step[free] = -axes @ (slopes / np.maximum(abs(curvatures), abs(slopes) / 3 + 1e-12))
        if converged := bool(-gradient @ step < tol):  # the last step is too small to test
            log_noise = np.clip(log_noise + step * (abs(step) < 1e-3).all(), lowest, 1.0)
            deviance, *pairs = _profile(log_noise, R, k)
            break
        for length in 0.25 ** np.arange(8):
            trial = np.clip(log_noise + length * step, lowest, 1.0)
            if (found := _profile(trial, R, k))[0] < deviance:
                break
        else:
            converged = True  # to within the deviance's rounding
            break
        log_noise, (deviance, *pairs) = trial, found
    values, vectors = pairs[0][: -k - 1 : -1], pairs[1][:, : -k - 1 : -1]
    F = np.exp(log_noise / 2)[:, None] * vectors * np.sqrt(np.maximum(values - 1, 0))
    return _Solution(deviance, F, np.exp(log_noise), converged)


def _by_newton(R: Floats, k: int, start: Any) -> _Solution:
    """Maximise the likelihood from a `start` for D, or else from several."""
    d, rng = len(R), np.random.default_rng(0)
    if start is None:
        unexplained = 1 / np.linalg.inv(R + _LEAST * np.eye(d)).diagonal()
        starts = [(1 - k / (2 * d)) * unexplained, np.ones(d), np.maximum(unexplained, 0.01)]
        # The likelihood has a maximum for each choice of columns to explain in full.
        count = int(np.clip(2e6 / d**3, 2, 40))
        starts += [
            unexplained ** rng.random(d) * 0.02 ** (rng.random(d) < k / d) for _ in range(count)
        ]
        ends = [_newton(np.log(np.clip(each, _LEAST, 1)), R, k, 1e-4) for each in starts]
        start = min(ends, key=lambda end: end.deviance).noise
    return _newton(np.log(start), R, k, 1e-12)


def _iterate(times: Callable[[Floats], Floats], k: int, noise: Floats) -> _Solution:
    """Improve the subspace by one product in each step, and set D to what F leaves."""
    d, last = len(noise), np.inf
    span: Floats = np.random.default_rng(0).normal(size=(d, min(k + _SPARE, d)))
    for _ in range(_MAX_STEPS):
        root = np.sqrt(noise)[:, None]
        basis = np.linalg.qr(span / root)[0]
        span = times(basis / root)
        values, rotation = np.linalg.eigh(basis.T @ (span / root))
        values, rotation = np.maximum(values[: -k - 1 : -1], 1), rotation[:, : -k - 1 : -1]
        # This is EM's F, which explains no more than a column's variance however rough the basis.
        F = span @ rotation * (np.sqrt(values - 1) / values)
        deviance = np.sum(np.log(noise) + 1 / noise) + np.sum(np.log(values) + 1 - values)
        converged = abs(last - deviance) < 1e-8 * d**0.5 + 1e-15 * np.sum(1 / noise)
        progress.note(f"change {abs(last - deviance) / 2:.1e}")
        noise, last = np.maximum(1 - np.square(F).sum(1), _LEAST), deviance
        if converged:
            break
    return _Solution(deviance, F, noise, converged)


def _by_subspace_iteration(
    times: Callable[[Floats], Floats], d: int, k: int, cost: int, start: Any
) -> _Solution:
    """Maximise the likelihood from a `start` for D, or else from several.

    It needs only ``times(V)``, the correlations times V, which has that `cost` for each column.
    """
    if start is not None:
        return _iterate(times, k, start)
    rng, count = np.random.default_rng(0), min(_BUDGET // cost, 7)
    starts = [np.ones(d), *[np.exp(-2 * abs(rng.normal(size=d))) for _ in range(count)]]
    return min((_iterate(times, k, each) for each in starts), key=lambda found: found.deviance)


def _scatter_times(centre: Floats, V: Floats, x: Floats, weights: Floats) -> tuple[Floats, Any]:
    r = x - centre
    return r.T @ (r @ V * weights[:, None]), weights.sum()


class FactorAnalysis:
    """The k factors of the columns that vary. A constant column gets only a tiny variance."""

    def __init__(self, k: int, varies: Any, added: Any) -> None:
        self.varies, self.added, self.k = varies, added, min(k, int(varies.sum()))
        self.F, self.D = np.zeros((len(varies), k)), np.full(len(varies), _CONSTANT)
        self.solution: Any = None

    def _store(self, solution: _Solution, sd: Floats) -> None:
        self.solution = solution
        self.F[self.varies, : self.k] = solution.F * sd[:, None]
        self.D[self.varies] = solution.noise * sd**2

    def fit_scatter(self, S: Floats) -> None:
        """Analyse a matrix, starting from the last result if there is one."""
        sd, start = np.sqrt(S.diagonal()[self.varies]), self.solution and self.solution.noise
        R = S[np.ix_(self.varies, self.varies)] / sd / sd[:, None]
        if len(R) <= _NARROW:
            self._store(_by_newton(R, self.k, start), sd)
        else:
            self._store(_by_subspace_iteration(R.__matmul__, len(R), self.k, R.size, start), sd)

    def fit_rows(self, rows: Rows, mean: Floats, variances: Floats) -> None:
        """Analyse the rows' covariance without forming it, with a pass for each step."""
        d, sd = len(mean), np.sqrt(variances[self.varies])
        if rows.count * d <= SLAB:  # a pass over a cluster would cost far more than its sums
            rows = Rows.of(*rows.subsample(rows.count), "d")

        def times(V: Floats) -> Floats:
            whole = np.zeros((d, V.shape[1]))
            whole[self.varies] = V / sd[:, None]
            product, weight = rows.reduce(functools.partial(_scatter_times, mean, whole), width=d)
            return product[self.varies] / (weight * sd[:, None])

        self._store(_by_subspace_iteration(times, len(sd), self.k, 2 * d * rows.count, None), sd)

    def matrix(self, S: Floats) -> Covariance:
        """Analyse the scatter from a step of EM, and return the result as a dense matrix."""
        self.fit_scatter(S)
        return matrices.factored(self.F @ self.F.T + np.diag(self.D + self.added))

    def warning(self) -> str:
        """Return why the result is not an ordinary maximum, or ""."""
        is_collinear = not self.varies.all() or np.sum(self.solution.noise < 10 * _LEAST) > self.k
        if is_collinear and not np.any(self.added):
            return COLLINEAR
        return "" if self.solution.converged else NOT_CONVERGED


def fit(family: Any, rows: Rows, fixed: Values, added: Any, k: Any) -> Estimate:
    """Fit a normal with a low-rank covariance, to whose diagonal a ridge has `added`."""
    (d,), warning = rows.event_shape, ""
    if "cov" in fixed:
        raise ValueError("factors has no effect on a fixed cov: give only one")
    if not hasattr(k, "__index__") or not 1 <= operator.index(k) <= d:
        raise ValueError(f"factors must be an integer from 1 to x's {d} columns, not {k!r}")
    own, variances = rows.means_and_variances()
    mean = fixed.get("mean", own)
    if not np.any(variances := variances + (own - mean) ** 2):
        raise ValueError(NO_SPREAD)
    analysis = FactorAnalysis(k, variances > 0, added)
    if rows.has_missing:
        values, warning = estimate(family, rows, fixed, added, analysis)
        mean = values["mean"]
    elif d > _WIDEST or (d > _NARROW and rows.count < d / 2):
        analysis.fit_rows(rows, mean, variances)
    else:
        analysis.fit_scatter(Step(rows, Model(np.ones(1), mean[None]), Free(loc=False)).scatter[0])
    cov = Covariance.from_low_rank(analysis.F, analysis.D + added)
    return Estimate({"mean": mean, "cov": cov}, warning or analysis.warning())
