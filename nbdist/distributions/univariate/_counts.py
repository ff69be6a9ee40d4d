"""What the Poisson, binomial and negative binomial share."""

from typing import Any

import numpy as np

from nbdist._core.distribution import DiscreteDistribution
from nbdist.kernels.shared.counts import LARGEST


class Counts(DiscreteDistribution):
    """A law on the counts, which refuses to draw values that int64 may not hold."""

    def _magnitude(self) -> Any:
        """Return a cheap guide to the size of draws. The tail is checked only where it is huge."""
        raise NotImplementedError

    def _require_draws(self) -> None:
        with np.errstate(all="ignore"):
            is_huge = np.max(self._magnitude(), initial=0) > LARGEST
        if is_huge and np.any(self.sf(LARGEST) > 1e-18):
            raise OverflowError("its draws may pass 2**62, which is too large for their int64")
