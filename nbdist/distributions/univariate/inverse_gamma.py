"""The inverse gamma distribution."""

from typing import Any

import numpy as np

from nbdist._core.distribution import UnivariateDistribution
from nbdist._core.domains import POSITIVE
from nbdist._core.members import Parameter
from nbdist.kernels import inverse_gamma


def up_to(order: int, reach: Any, value: Any) -> Any:
    """Return a standardised moment of a law whose moments end at `reach`."""
    return np.where(reach > order, value, np.where(reach > 2, np.inf, np.nan))


class InverseGamma(UnivariateDistribution):
    """The distribution of ``scale / g``, for a gamma variate g with scale 1.

    The density is f(x) / Z, with ``f = (y / shape)**(shape + 1) exp(shape - y)``,
    ``y = scale / x`` and ``Z = scale Gamma(shape) exp(shape) / shape**(shape + 1)``.

    Parameters
    ----------
    shape : array_like
    scale : array_like
        The mean is ``scale / (shape - 1)``.

    Examples
    --------
    >>> print(nbdist.InverseGamma(3.0, 4.0).mean)
    2.0
    """

    shape: Parameter = Parameter(POSITIVE)
    scale: Parameter = Parameter(POSITIVE, default=1.0)
    support = POSITIVE
    kernels = inverse_gamma

    def _mean(self) -> Any:
        return self._float64("scale") / np.maximum(self._float64("shape") - 1, 0)

    def _std(self) -> Any:
        return self._mean() / np.sqrt(np.maximum(self._float64("shape") - 2, 0))

    def _var(self) -> Any:
        return np.square(self._std())

    def _skewness(self) -> Any:
        a = self._float64("shape")
        return up_to(3, a, 4 * np.sqrt(a - 2) / (a - 3))

    def _excess_kurtosis(self) -> Any:
        a = self._float64("shape")
        return up_to(4, a, (30 * a - 66) / (a - 3) / (a - 4))
