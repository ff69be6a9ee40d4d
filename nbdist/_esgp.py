"""The extended skew Gaussian process."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nbdist._core.covariance.covariance import Covariance
from nbdist._core.covariance.maps import length
from nbdist._core.immutable import Immutable
from nbdist._engine import arrays, labels
from nbdist._engine.arrays import Floats
from nbdist.distributions.multivariate.mesn import MESN

_EPSILON = float(np.finfo(float).eps)


def _finite(value: Any, name: str, shape: tuple[int, ...] | None = None) -> Floats:
    array = arrays.floats(value, name).astype(float, copy=False)
    if shape is not None and array.shape != shape:
        raise ValueError(f"{name} has shape {array.shape}, but must have shape {shape}")
    arrays.require_finite(array, name)
    return array


def _inputs(X: ArrayLike, name: str) -> Floats:
    inputs = np.array(_finite(X, name))
    if not inputs.ndim or not len(inputs):
        raise ValueError(f"{name} has shape {inputs.shape}, but must have a row for each input")
    return inputs


def _factored(matrix: Floats, prior_variances: Floats) -> Covariance:
    """Return a covariance, less directions that are only rounding error at the prior's scale."""
    from scipy.linalg import lapack

    m = len(matrix)
    sizes = np.sqrt(np.where(prior_variances > 0, prior_variances, 1.0))
    standard = matrix / sizes / sizes[:, None]
    noise = max(16 * m * _EPSILON, -4 * standard.diagonal().min())
    upper, failed = lapack.dpotrf(standard.T)
    if not failed and lapack.dpocon(upper, 1.0)[0] > noise:
        return Covariance.from_cholesky(upper.T * sizes[:, None])
    upper, order, rank, _ = lapack.dpstrf(standard.T, tol=noise / 16)
    rows = np.triu(upper[:rank]).T[np.argsort(order)]
    if abs(standard - rows @ rows.T).max() > 1e-5:
        raise ValueError("the kernel's matrix is not positive semidefinite")
    if not rank:
        return Covariance.from_diagonal(_EPSILON * sizes**2)
    return Covariance.from_factor(rows * sizes[:, None], noise=np.sqrt(noise), density=False)


class ESGP(Immutable):
    """The extended skew Gaussian process.

    It is ``f(x) = mean(x) + alpha U + g(x)``, with g a Gaussian process and one U ~ N(tau, 1)
    restricted to U > 0. An observation is f plus normal noise.

    Parameters
    ----------
    kernel : callable
        ``kernel(A, B)`` is the matrix of g's covariances between the rows of A and of B.
        scikit-learn's kernels work.
    alpha, tau : float
    noise : float
        The variance of an observation's error.
    mean : float or callable
        A callable takes the inputs, and returns a value for each.

    Notes
    -----
    The skew lies in one offset that all inputs share, not in the residuals. One series cannot
    identify `alpha` and `tau`: maximum likelihood runs to a plain Gaussian process.

    Examples
    --------
    >>> process = nbdist.ESGP(lambda A, B: np.exp(-np.subtract.outer(A, B) ** 2), 2.0, 0.0, 0.01)
    >>> process.condition([0.0, 1.0], [1.5, 2.5]).predict([0.5, 4.0]).mean.round(2)
    array([2.03, 1.73])
    """

    kernel: Callable[..., Any]
    alpha: float
    tau: float
    noise: float
    mean: float | Callable[..., Any]

    def __init__(
        self,
        kernel: Callable[..., Any],
        alpha: float,
        tau: float,
        noise: float,
        mean: float | Callable[..., Any] = 0.0,
    ) -> None:
        if not callable(kernel):
            raise TypeError(f"kernel must be callable, not {type(kernel).__name__}")
        numbers = {"alpha": alpha, "tau": tau, "noise": noise, "mean": mean}
        vars(self)["kernel"] = kernel
        for name, value in numbers.items():
            is_function = name == "mean" and callable(value)
            vars(self)[name] = value if is_function else float(_finite(value, name, ()))
        if self.noise < 0:
            raise ValueError(f"noise is a variance, and must not be negative, but is {noise}")

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(vars(self).values())

    def __repr__(self) -> str:
        return f"ESGP({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"

    def _mean(self, X: Floats) -> Floats:
        if callable(self.mean):
            return _finite(np.ravel(self.mean(X)), "mean(X)", (len(X),))
        return np.full(len(X), self.mean)

    def _kernel(self, *inputs: Floats) -> Floats:
        """Return the covariances within one set of inputs, or between two."""
        shape = len(inputs[0]), len(inputs[-1])
        scikit = getattr(sys.modules.get("sklearn.gaussian_process.kernels"), "Kernel", ())
        if isinstance(self.kernel, scikit):
            # A WhiteKernel shows itself only when given one argument.
            matrix = self.kernel(*[X.reshape(len(X), -1) for X in inputs])
        else:
            matrix = np.array(self.kernel(inputs[0], inputs[-1]))
        matrix = _finite(matrix, "the kernel's matrix", shape)
        if len(inputs) == 1:
            # A few whole rows show a kernel that is not symmetric.
            some = slice(None, None, len(matrix) // 16 + 1)
            if abs(matrix[some] - matrix.T[some]).max() > 1e-6 * abs(matrix.diagonal()).max():
                raise ValueError("the kernel's matrix is not symmetric")
        return matrix

    def prior(self, X: ArrayLike) -> MESN:
        """Return the law of f at the rows of `X`."""
        inputs = _inputs(X, "X")
        K = self._kernel(inputs)
        alpha, scale = np.full(len(K), self.alpha), _factored(K, K.diagonal())
        return MESN(alpha, self._mean(inputs), scale, self.tau, singular="moments")

    def condition(self, X: ArrayLike, y: ArrayLike) -> "ESGPPosterior":
        """Return the process given the observations `y` at the rows of `X`."""
        return ESGPPosterior(self, X, y)


class ESGPPosterior(Immutable):
    """An `ESGP` given observations; `ESGP.condition` makes one."""

    log_marginal_likelihood: float
    """The log-density of the observations under the prior."""

    _columns: labels.Labels
    _given: tuple[ESGP, Floats, Floats]
    _whitened: tuple[Floats, Floats, Floats]

    def __init__(self, process: ESGP, X: ArrayLike, y: ArrayLike) -> None:
        from scipy.linalg import lapack, solve_triangular

        known: labels.Labels = {}
        inputs = _inputs(labels.matched(known, "X", X, "nd"[: np.ndim(X)]), "X")
        n, y = len(inputs), labels.matched(known, "y", y, "n")
        values, C = np.array(_finite(y, "y", (n,))), process._kernel(inputs)
        C[np.diag_indices(n)] += process.noise
        floor = n * _EPSILON * C.diagonal()
        upper, failed = lapack.dpotrf(C.T, overwrite_a=True)
        if failed or np.any(upper.diagonal() ** 2 <= floor):
            raise ValueError("the kernel's matrix plus noise is not positive definite: raise noise")
        both = np.column_stack([values - process._mean(inputs), np.full(n, process.alpha)])
        z, v = solve_triangular(upper, both, trans="T", check_finite=False).T
        white = MESN(v, np.zeros(n), Covariance.from_diagonal(np.ones(n)), process.tau)
        vars(self).update(
            _columns={"d": tuple(known["d"])} if "d" in known else {},
            _given=(process, inputs, values),
            _whitened=(upper, z, v),
            log_marginal_likelihood=float(white.logpdf(z) - np.log(upper.diagonal()).sum()),
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._given, {"columns": self._columns["d"]} if self._columns else None

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self)["_columns"] = {"d": state["columns"]}

    def predict(self, X_new: ArrayLike, noisy: bool = False) -> MESN:
        """Return the joint law of f at the rows of `X_new`; of new observations, if `noisy`.

        Its `loc` and `scale` are not the predictive mean and covariance: read `mean`, `cov`
        and `error_bars`. On a dense grid its scale is singular to rounding, and it then has
        no joint density.
        """
        from scipy.linalg import solve_triangular

        (process, known, _), (upper, z, v) = self._given, self._whitened
        inputs = _inputs(labels.matched(dict(self._columns), "X_new", X_new, "d"), "X_new")
        if inputs.shape[1:] != known.shape[1:]:
            raise ValueError(f"X_new has shape {inputs.shape}, but X has shape {known.shape}")
        K = process._kernel(inputs)
        K[np.diag_indices(len(K))] += process.noise * bool(noisy)
        V = solve_triangular(upper, process._kernel(inputs, known).T, trans="T", check_finite=False)
        stretch = length(v, 1.0)
        return MESN(
            (process.alpha - v @ V) / stretch,
            process._mean(inputs) + z @ V,
            _factored(K - V.T @ V, K.diagonal()),
            float((process.tau + v @ z) / stretch),
            singular="moments",
        )
