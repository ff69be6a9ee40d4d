"""The multivariate t distribution."""

from typing import Any

from numpy.typing import NDArray

from nbdist._core.covariance.maps import Regression
from nbdist._core.domains import POSITIVE_OR_INFINITE, REAL
from nbdist._core.parameters import MatrixParameter, Parameter, Singular
from nbdist._engine.arrays import Floats
from nbdist._engine.elementwise import evaluate
from nbdist.distributions.multivariate._elliptical import Elliptical, symmetric_bounds
from nbdist.distributions.univariate.student_t import StudentT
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

    df: Parameter = Parameter(POSITIVE_OR_INFINITE)
    loc: Parameter = Parameter(REAL, "d")
    scale: MatrixParameter = MatrixParameter("d", elliptical=True)
    singular: Singular = Singular("raise", default="subspace")
    kernels = multivariate_t

    def _conditioned(
        self, regression: Regression, whitened: Floats, lengths: Floats
    ) -> tuple[Any, dict[str, Any]]:
        # The given coordinates tell how large the chi-square is.
        df, rank = self._float64("df"), regression.rank
        factor = evaluate(multivariate_t.conditional_factor, df=df, rank=rank, length=lengths)
        return type(self), {"df": df + rank, "scale": regression.cov.scaled(factor)}

    def _as_number(self, loc: Floats, scale: Floats) -> StudentT:
        return StudentT(self._float64("df"), loc, scale)

    def _bounds(self, tail: NDArray[Any]) -> tuple[Any, Any]:
        quantile = StudentT(self._float64("df")[..., None]).isf(tail)
        return symmetric_bounds(self.loc, self._values["scale"].variances, quantile)
