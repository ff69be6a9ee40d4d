"""The inverse Wishart distribution."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbdist._core.domains import POSITIVE
from nbdist._core.parameters import MatrixParameter, Parameter
from nbdist.distributions.matrix._wisharts import PositiveDefinite
from nbdist.kernels import inverse_wishart


class InverseWishart(PositiveDefinite):
    """The distribution of the inverse of a ``Wishart(df, scale^-1)`` matrix.

    The density is f(X) / Z, with ``f = det(R)**((df + d + 1) / 2) exp(-df (tr(R) - d) / 2)``
    and ``R = (df X)^-1 scale``. So f is 1 at ``scale / df``, and ``Z = det(scale / df)**((d +
    1) / 2) Gamma_d(df / 2) (2 e / df)**(df d / 2)``. A point that is not positive definite, or
    not symmetric to 1e-4 in its correlations, is outside the support.

    Parameters
    ----------
    df : array_like
        Degrees of freedom: any finite number above ``d - 1``. Up to ``d + 3`` the variances
        are infinite. Up to ``d + 1`` so is the mean's diagonal; the other entries diverge
        both ways, and their moments are NaN.
    scale : array_like of shape (..., d, d), or Covariance
        A matrix of full rank. The mean is ``scale / (df - d - 1)``.

    Examples
    --------
    >>> nbdist.InverseWishart(5.0, [[2.0, 0.5], [0.5, 1.5]]).mean
    array([[1.  , 0.25],
           [0.25, 0.75]])
    """

    df: Parameter = Parameter(POSITIVE)
    scale: MatrixParameter = MatrixParameter("d")
    kernels = inverse_wishart

    def _without_mean(self) -> NDArray[Any]:
        return np.where(np.eye(self.event_shape[0]), np.inf, np.nan)

    def _mean(self) -> Any:
        df, scale, _ = self._entries()
        excess_df = df - (self.event_shape[0] + 1)
        return np.where(excess_df > 0, scale / excess_df, self._without_mean())

    def _std(self) -> Any:
        df, scale, products = self._entries()
        excess_df = df - (self.event_shape[0] + 1)
        root = np.hypot(np.sqrt(1 + 2 / excess_df) * scale, products)
        finite = root / excess_df / np.sqrt((excess_df - 2) * (1 + 1 / excess_df))
        return np.where(
            excess_df > 2, finite, np.where(excess_df > 0, np.inf, self._without_mean())
        )
