"""The Wishart distribution."""

from typing import Any

import numpy as np

from nbdist._core.domains import POSITIVE
from nbdist._core.parameters import MatrixParameter, Parameter
from nbdist.distributions.matrix._wisharts import PositiveDefinite
from nbdist.kernels import wishart


class Wishart(PositiveDefinite):
    """The Wishart distribution: that of the sum of `df` outer products of normal vectors.

    The density is f(X) / Z, with ``f = det(R)**((df - d - 1) / 2) exp(-df (tr(R) - d) / 2)``
    and ``R = (df scale)^-1 X``. So f is 1 at the mean, and ``Z = det(df scale)**((d + 1) / 2)
    Gamma_d(df / 2) (2 e / df)**(df d / 2)``. A point that is not positive definite, or not
    symmetric to 1e-4 in its correlations, is outside the support.

    Parameters
    ----------
    df : array_like
        Degrees of freedom: any finite number above ``d - 1``.
    scale : array_like of shape (..., d, d), or Covariance
        A matrix of full rank. The mean is ``df scale``.

    Examples
    --------
    >>> dist = nbdist.Wishart(1.25, [[2.0, 0.5], [0.5, 1.5]])
    >>> print(dist.logpdf([[1.0, 0.25], [0.25, 0.5]]).round(6))
    -4.137044
    """

    df: Parameter = Parameter(POSITIVE)
    scale: MatrixParameter = MatrixParameter("d")
    kernels = wishart

    def _mean(self) -> Any:
        df, scale, _ = self._entries()
        return df * scale

    def _std(self) -> Any:
        df, scale, products = self._entries()
        return np.sqrt(df) * np.hypot(scale, products)
