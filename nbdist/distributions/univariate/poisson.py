"""The Poisson distribution."""

from typing import Any

from nbdist._core.domains import COUNT, NONNEGATIVE
from nbdist._core.parameters import Parameter
from nbdist.distributions.univariate._counts import Counts
from nbdist.kernels import poisson


class Poisson(Counts):
    """The Poisson distribution, with probabilities ``rate**k exp(-rate) / k!``. Its Z is 1.

    Parameters
    ----------
    rate : array_like
        The mean, which may be 0.

    Examples
    --------
    >>> print(nbdist.Poisson(2e15).logpmf(2_000_000_030_000_000).round(6))
    -18.7599
    """

    rate: Parameter = Parameter(NONNEGATIVE)
    support = COUNT
    kernels = poisson

    def _magnitude(self) -> Any:
        return self._float64("rate")
