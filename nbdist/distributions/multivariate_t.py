"""The multivariate t distribution."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nbdist._core.covariance import Covariance
from nbdist._core.parameters import POSITIVE_OR_INFINITE, REAL, MatrixParameter, Parameter
from nbdist.distributions.elliptical import Elliptical, symmetric_bounds
from nbdist.distributions.student_t import StudentT, t_mean, t_variance
from nbdist.kernels import multivariate_t


class MultivariateT(Elliptical):
    """The multivariate t distribution, with a scale matrix of any rank.

    The density is f(x) / Z, with ``f = (1 + q / df)**(-(df + d) / 2)``,
    ``q = (x - loc)' scale^-1 (x - loc)`` and
    ``Z = sqrt(det(df pi scale)) Gamma(df / 2) / Gamma((df + d) / 2)``.

    Parameters
    ----------
    df : array_like
        Degrees of freedom; infinity gives the normal.
    loc : array_like, shape (..., d)
    scale : array_like of shape (..., d, d), or Covariance
        The scale matrix. The covariance is ``scale df / (df - 2)``.
    singular : {"subspace", "raise"}
        What a singular `scale` gives: the density on its support, with the rank for d, or an
        error.

    Examples
    --------
    >>> dist = nbdist.MultivariateT(2.5, [1.0, 0.0], [[1.5, 0.5], [0.5, 2.5]])
    >>> print(dist.logpdf([0.0, 0.0]).round(6))
    -3.029716
    """

    df = Parameter(POSITIVE_OR_INFINITE)
    loc = Parameter(REAL, "d")
    scale = MatrixParameter("d")
    kernels = multivariate_t
    singular_modes = ("subspace", "raise")

    def __init__(
        self,
        df: ArrayLike,
        loc: ArrayLike,
        scale: ArrayLike | Covariance,
        singular: str = "subspace",
    ) -> None:
        super().__init__(singular, df=df, loc=loc, scale=scale)

    def _mean(self) -> Any:
        mean = t_mean(self._float64("df")[..., None], self.loc)
        return np.where(self._values["scale"]._variances == 0, self.loc, mean)

    def _var(self) -> Any:
        squares = self._values["scale"]._variances
        return np.where(squares == 0, 0.0, t_variance(self._float64("df")[..., None], squares))

    def _cov(self) -> Any:
        scale, df = self._values["scale"].astype(np.float64), self._float64("df")[..., None, None]
        fixed = scale._variances == 0
        cov = t_variance(df, scale.matrix)
        # Without second moments a product of two coordinates diverges both ways, unless
        # one is a multiple of the other.
        deviations = np.sqrt(scale._variances)
        tied = (
            np.abs(scale.matrix) >= (1 - 1e-15) * deviations[..., None] * deviations[..., None, :]
        )
        cov = np.where((df > 2) | tied, cov, np.nan)
        return np.where(fixed[..., None] | fixed[..., None, :], 0.0, cov)

    def _bounds(self, tail: NDArray[Any]) -> tuple[Any, Any]:
        quantile = StudentT(self._float64("df")[..., None]).isf(tail)
        return symmetric_bounds(self.loc, self._values["scale"]._variances, quantile)
