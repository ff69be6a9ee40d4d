"""Factor analysis: the likeliest ``F F.T + D`` for a covariance S, worked out on its correlations.

Given D, the best F comes from the leading eigenpairs of ``D^-1/2 S D^-1/2`` (Joreskog 1967).
"""

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nbdist._core.covariance.covariance import Covariance
from nbdist._core.covariance.structures import MATRIX
from nbdist._engine.arrays import Floats
from nbdist._fit import progress
from nbdist._fit.elliptical.em import Free, Model, Step
from nbdist._fit.elliptical.estimation import THIN, estimate
from nbdist._fit.rows import SLAB, Rows
from nbdist._fit.sample import NO_SPREAD, STALLED, Found, Values

_LEAST = 1e-9
"""The least share of a variance that is left to D, for a likelihood that has no maximum."""
_NARROW = 200
"""The most columns for which each step finds all the eigenpairs."""
_WIDEST = 1000  # columns, beyond which no d x d matrix is formed
_CONSTANT = 1e-12  # a constant column's variance
_CHEAP = 2 * 10**7  # multiplications for a column of a product, over all the further starts
_SPARE = 10  # vectors, which speed up the iteration on a subspace
_MOST_STEPS = 1000


class _Solution(NamedTuple):
    """`value` is minus twice the mean log-density, less a constant."""

    value: float
    F: Floats
    noise: Floats
    converged: bool


def _profile(log_noise: Floats, R: Floats, k: int) -> tuple[float, Floats, Floats, Any]:
    """Return a solution's value, the eigenpairs behind it, and which of them are factors."""
    progress.advance()
    root = np.exp(log_noise / 2)
    values, vectors = np.linalg.eigh(R / root / root[:, None])
    kept = (values > 1) & (np.arange(len(R)) >= len(R) - k)
    value = log_noise.sum() + values[~kept].sum() + (np.log(values[kept]) + 1).sum()
    return value, values, vectors, kept


def _derivatives(values: Floats, vectors: Floats, kept: Any) -> tuple[Floats, Floats]:
    """Return the value's gradient and Hessian in the logarithm of D."""
    small, rest = values[~kept], vectors[:, ~kept]
    hessian = ((rest * small) @ rest.T) * (rest @ rest.T)
    for value, vector in zip(values[kept], vectors.T[kept], strict=True):
        weights = (small - 1) * (small + value) / np.minimum(small - value, -1e-9)
        hessian += ((rest * weights) @ rest.T) * np.outer(vector, vector)
    return np.square(rest) @ (1 - small), hessian


def _newton(log_noise: Floats, R: Floats, k: int, tol: float) -> _Solution:
    """Take Newton's steps in the logarithm of D, until one promises to gain less than `tol`.

    SciPy's bounded optimisers would wake a second pool of BLAS threads to fight with NumPy's.
    """
    lowest, (value, *pairs) = np.log(_LEAST), _profile(log_noise, R, k)
    for _ in range(_MOST_STEPS):
        gradient, hessian = _derivatives(*pairs)
        free, step = (log_noise > lowest) | (gradient < 0), np.zeros(len(R))
        curvatures, axes = np.linalg.eigh(hessian[np.ix_(free, free)])
        slopes = gradient[free] @ axes
        step[free] = -axes @ (slopes / np.maximum(abs(curvatures), abs(slopes) / 3 + 1e-12))
        if settled := bool(-gradient @ step < tol):  # the last step is too small to test
            log_noise = np.clip(log_noise + step * (abs(step) < 1e-3).all(), lowest, 1.0)
            value, *pairs = _profile(log_noise, R, k)
            break
        for length in 0.25 ** np.arange(8):
            trial = np.clip(log_noise + length * step, lowest, 1.0)
            if (found := _profile(trial, R, k))[0] < value:
                break
        else:
            settled = True  # on the value's rounding
            break
        log_noise, (value, *pairs) = trial, found
    values, vectors = pairs[0][: -k - 1 : -1], pairs[1][:, : -k - 1 : -1]
    F = np.exp(log_noise / 2)[:, None] * vectors * np.sqrt(np.maximum(values - 1, 0))
    return _Solution(value, F, np.exp(log_noise), settled)


def _by_newton(R: Floats, k: int, start: Any) -> _Solution:
    """Maximise the likelihood from a `start` for D, or else from several."""
    d, rng = len(R), np.random.default_rng(0)
    if start is None:
        alone = 1 / np.linalg.inv(R + _LEAST * np.eye(d)).diagonal()
        starts = [(1 - k / (2 * d)) * alone, np.ones(d), np.maximum(alone, 0.01)]
        # The likelihood has a maximum for each choice of columns to explain in full.
        count = int(np.clip(2e6 / d**3, 2, 40))
        starts += [alone ** rng.random(d) * 0.02 ** (rng.random(d) < k / d) for _ in range(count)]
        ends = [_newton(np.log(np.clip(each, _LEAST, 1)), R, k, 1e-4) for each in starts]
        start = min(ends, key=lambda end: end.value).noise
    return _newton(np.log(start), R, k, 1e-12)


def _iterate(times: Callable[[Floats], Floats], k: int, noise: Floats) -> _Solution:
    """Improve the subspace by one product in each step, and set D to what F leaves."""
    d, last = len(noise), np.inf
    span: Floats = np.random.default_rng(0).normal(size=(d, min(k + _SPARE, d)))
    for _ in range(_MOST_STEPS):
        root = np.sqrt(noise)[:, None]
        basis = np.linalg.qr(span / root)[0]
        span = times(basis / root)
        values, turn = np.linalg.eigh(basis.T @ (span / root))
        values, turn = np.maximum(values[: -k - 1 : -1], 1), turn[:, : -k - 1 : -1]
        # This is EM's F, which explains no more than a column's variance however rough the basis.
        F = span @ turn * (np.sqrt(values - 1) / values)
        value = np.sum(np.log(noise) + 1 / noise) + np.sum(np.log(values) + 1 - values)
        settled = abs(last - value) < 1e-8 * d**0.5 + 1e-15 * np.sum(1 / noise)
        progress.note(f"change {abs(last - value) / 2:.1e}")
        noise, last = np.maximum(1 - np.square(F).sum(1), _LEAST), value
        if settled:
            break
    return _Solution(value, F, noise, settled)


def _by_iterating(
    times: Callable[[Floats], Floats], d: int, k: int, cost: int, start: Any
) -> _Solution:
    """Do as `_by_newton`, given only a product of the correlations, at that `cost` a column."""
    if start is not None:
        return _iterate(times, k, start)
    rng, count = np.random.default_rng(0), min(_CHEAP // cost, 7)
    starts = [np.ones(d), *[np.exp(-2 * abs(rng.normal(size=d))) for _ in range(count)]]
    return min((_iterate(times, k, each) for each in starts), key=lambda found: found.value)


def _product(centre: Floats, V: Floats, x: Floats, weights: Floats) -> tuple[Floats, Any]:
    r = x - centre
    return r.T @ (r @ V * weights[:, None]), weights.sum()


class _Analysis:
    """The factors of the columns that vary. A constant one has none, and next to no variance."""

    def __init__(self, k: int, varied: Any, added: Any) -> None:
        self.varied, self.added, self.k = varied, added, min(k, int(varied.sum()))
        self.F, self.D = np.zeros((len(varied), k)), np.full(len(varied), _CONSTANT)
        self.found: Any = None

    def _keep(self, found: _Solution, sd: Floats) -> None:
        self.found = found
        self.F[self.varied, : self.k], self.D[self.varied] = (
            found.F * sd[:, None],
            found.noise * sd**2,
        )

    def of_scatter(self, S: Floats) -> None:
        """Analyse a matrix, starting from the last result."""
        sd, start = np.sqrt(S.diagonal()[self.varied]), self.found and self.found.noise
        R = S[np.ix_(self.varied, self.varied)] / sd / sd[:, None]
        if len(R) <= _NARROW:
            return self._keep(_by_newton(R, self.k, start), sd)
        self._keep(_by_iterating(R.__matmul__, len(R), self.k, R.size, start), sd)

    def of_rows(self, rows: Rows, mean: Floats, variances: Floats) -> None:
        """Analyse the scatter with a pass for each step, and without forming it."""
        d, sd = len(mean), np.sqrt(variances[self.varied])
        if rows.count_kept * d <= SLAB:  # a pass over a cluster would cost far more than its sums
            x, weights = rows.some(rows.count_kept)
            rows = Rows.of(x, weights, "d")

        def times(V: Floats) -> Floats:
            whole = np.zeros((d, V.shape[1]))
            whole[self.varied] = V / sd[:, None]
            product, weight = rows.reduce(functools.partial(_product, mean, whole), width=d)
            return product[self.varied] / (weight * sd[:, None])

        self._keep(_by_iterating(times, len(sd), self.k, 2 * d * rows.count_kept, None), sd)

    def __call__(self, S: Floats) -> Covariance:
        """Return the dense matrix for a step of EM."""
        self.of_scatter(S)
        matrix = self.F @ self.F.T + np.diag(self.D + self.added)
        return Covariance.in_form(MATRIX, matrix, "the covariance of x")

    @property
    def cause(self) -> str:
        """What the user must know."""
        exact = not self.varied.all() or np.sum(self.found.noise < 10 * _LEAST) > self.k
        return THIN if exact and not np.any(self.added) else STALLED * (not self.found.converged)


def factor_analysis(family: Any, rows: Rows, fixed: Values, added: Any, k: Any) -> Found:
    """Fit a normal with a low-rank covariance, to whose diagonal a ridge has `added`."""
    (d,), cause = rows.event_shape, ""
    if "cov" in fixed:
        raise ValueError("factors has no effect on a fixed cov: give only one")
    if not hasattr(k, "__index__") or not 1 <= operator.index(k) <= d:
        raise ValueError(f"factors must be an integer from 1 to x's {d} columns, not {k!r}")
    own, variances = rows.column_moments()
    mean = fixed.get("mean", own)
    if not np.any(variances := variances + (own - mean) ** 2):
        raise ValueError(NO_SPREAD)
    analysis = _Analysis(k, variances > 0, added)
    if rows.has_missing:
        values, cause = estimate(family, rows, fixed, added, analysis)
        mean = values["mean"]
    elif d > _WIDEST or (d > _NARROW and rows.count_kept < d / 2):
        analysis.of_rows(rows, mean, variances)
    else:
        analysis.of_scatter(Step(rows, Model(np.ones(1), mean[None]), Free(loc=False)).scatter[0])
    cov = Covariance.from_low_rank(analysis.F, analysis.D + added)
    return Found({"mean": mean, "cov": cov}, cause or analysis.cause)
