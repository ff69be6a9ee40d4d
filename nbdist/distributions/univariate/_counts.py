"""What the Poisson, binomial and negative binomial share."""

from typing import Any

import numpy as np

from nbdist._core.distribution import DiscreteDistribution
from nbdist.kernels.shared.counts import LARGEST


class Counts(DiscreteDistribution):
    """A law with a mean, whose variance is `_inflation` times that."""

    def _inflation(self) -> Any:
        raise NotImplementedError

    def _lean(self) -> Any:
        """Return the third cumulant over the variance."""
        return 2 * self._inflation() - 1

    def _var(self) -> Any:
        return self._mean() * self._inflation()

    def _mean(self) -> Any:
        raise NotImplementedError

    def _skewness(self) -> Any:
        return np.where(self._var() > 0, self._lean() / self._std(), np.nan)

    def _excess_kurtosis(self) -> Any:
        fourth = 1 + 6 * self._inflation() * (self._inflation() - 1)
        return np.where(self._var() > 0, fourth / self._var(), np.nan)

    def _require_draws(self) -> None:
        with np.errstate(all="ignore"):
            too_large = np.max(self._mean() * np.maximum(self._inflation(), 1), initial=0) > LARGEST
            if too_large and np.any(self.sf(LARGEST) > 1e-18):
                raise OverflowError("its draws may pass 2**62, which is too large for their int64")
