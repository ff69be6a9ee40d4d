"""The log-normal distribution."""

from typing import Any

import numpy as np

from nbdist._core.distribution import UnivariateDistribution
from nbdist._core.domains import POSITIVE, REAL
from nbdist._core.members import Parameter
from nbdist.kernels import log_normal


class LogNormal(UnivariateDistribution):
    """The distribution of the exponential of a normal variate.

    The density is f(x) / Z, with ``f = exp(-z**2 / 2) / x``, ``z = (log(x) - mu) / sigma`` and
    ``Z = sigma sqrt(2 pi)``.

    Parameters
    ----------
    mu, sigma : array_like
        The mean and the standard deviation of the logarithm.

    Examples
    --------
    >>> print(nbdist.LogNormal(0.0, 16.0).logpdf(1e-280).round(4))
    -170.8208
    """

    mu: Parameter = Parameter(REAL, default=0.0)
    sigma: Parameter = Parameter(POSITIVE, default=1.0)
    support = POSITIVE
    kernels = log_normal

    def _square(self) -> Any:
        return np.square(self._float64("sigma"))

    def _mean(self) -> Any:
        return np.exp(self._float64("mu") + self._square() / 2)

    def _root(self) -> Any:
        """Return ``sqrt(1 - exp(-sigma**2))``."""
        square = self._square()
        return np.where(square < 1e-20, self._float64("sigma"), np.sqrt(-np.expm1(-square)))

    def _std(self) -> Any:
        return np.exp(self._float64("mu") + self._square() + np.log(self._root()))

    def _var(self) -> Any:
        return np.square(self._std())

    def _skewness(self) -> Any:
        return (np.exp(self._square()) + 2) * np.exp(self._square() / 2) * self._root()

    def _excess_kurtosis(self) -> Any:
        return sum(c * np.expm1(k * self._square()) for c, k in ((1, 4), (2, 3), (3, 2)))

    def _entropy(self) -> Any:
        return self._float64("mu") + (self._field("log_normalizer") + 0.5)
