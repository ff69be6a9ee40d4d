"""The negative binomial distribution."""

from typing import Any

import numpy as np

from nbdist._core.domains import COUNT, NONNEGATIVE, POSITIVE_OR_INFINITE
from nbdist._core.parameters import Parameter
from nbdist.distributions.univariate._counts import Counts
from nbdist.kernels import negative_binomial


class NegativeBinomial(Counts):
    """A Poisson count whose rate has a gamma distribution. Its Z is 1.

    Parameters
    ----------
    mean : array_like
        It may be 0.
    dispersion : array_like
        The variance is ``mean + mean**2 / dispersion``, so infinity gives the Poisson.

    Examples
    --------
    >>> print(nbdist.NegativeBinomial(4.0, 2.0).var)
    12.0
    """

    mean: Parameter = Parameter(NONNEGATIVE)
    dispersion: Parameter = Parameter(POSITIVE_OR_INFINITE)
    support = COUNT
    kernels = negative_binomial

    def _magnitude(self) -> Any:
        mean = self._float64("mean")
        return mean * (1 + mean / self._float64("dispersion"))

    def _entropy(self) -> Any:
        if np.any(np.isnan(value := self._field("entropy"))):
            raise ValueError("the entropy needs counts below 1e300, but the mean is too large")
        return value
