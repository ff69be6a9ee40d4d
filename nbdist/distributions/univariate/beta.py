"""The beta distribution."""

from typing import Any

import numpy as np

from nbdist._core.distribution import UnivariateDistribution
from nbdist._core.domains import POSITIVE, UNIT_INTERVAL
from nbdist._core.members import Parameter
from nbdist.kernels import beta


class Beta(UnivariateDistribution):
    """The beta distribution, on 0 to 1.

    The density is f(x) / Z, with ``f = x**(a - 1) (1 - x)**(b - 1)`` and ``Z = B(a, b)``. If
    both shapes are above 2, f and Z are divided by f at the mode.

    Parameters
    ----------
    a, b : array_like
        The mean is ``a / (a + b)``.

    Examples
    --------
    >>> print(f"{nbdist.Beta(6.0, 3e6).isf(1e-14):.6e}")
    1.559554e-05
    """

    a: Parameter = Parameter(POSITIVE)
    b: Parameter = Parameter(POSITIVE)
    support = UNIT_INTERVAL
    kernels = beta

    def _shapes(self) -> tuple[Any, Any, Any, Any]:
        """Return a, b, their sum and 1, in a unit that keeps their roots and their sum normal."""
        a, b = self._float64("a"), self._float64("b")
        one = np.where(a + b == np.inf, 0.25, np.where(a + b < 1e-290, 2.0**100, 1.0))
        return one * a, one * b, one * a + one * b, one

    def _mean(self) -> Any:
        a, _, total, _ = self._shapes()
        return a / total

    def _var(self) -> Any:
        a, b, total, one = self._shapes()
        return (a / total) * (b / total) * one / (total + one)

    def _std(self) -> Any:
        a, b, total, one = self._shapes()
        return np.sqrt(a) * np.sqrt(b) / total * np.sqrt(one) / np.sqrt(total + one)

    def _skewness(self) -> Any:
        a, b, total, one = self._shapes()
        spread = np.sqrt(one) * np.sqrt(total + one) / (total + 2 * one)
        return 2 * ((b - a) / np.sqrt(np.maximum(a, b)) * spread) / np.sqrt(np.minimum(a, b))

    def _excess_kurtosis(self) -> Any:
        total, one = self._shapes()[2:]
        share = one / (total + 3 * one)
        return 1.5 * (1 - share) * self._skewness() ** 2 - 6 * share
