"""What the multivariate normal and t share."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nbdist._core.distribution import Out, VectorDistribution


class Elliptical(VectorDistribution):
    """A distribution whose density depends on a point's Mahalanobis distance alone."""

    @property
    def singular(self) -> str:
        """How a singular matrix is treated."""
        return self._singular

    def mahalanobis(self, x: ArrayLike, out: Out = None) -> Any:
        """Return each point's squared Mahalanobis distance; infinite off the support."""
        return self._evaluate("mahalanobis", x, out)

    def entropy(self) -> Any:
        """Return the differential entropy, in nats; on the support, if the matrix is singular."""
        return self._moment("entropy", ())


def symmetric_bounds(loc: Any, variances: Any, quantile: Any) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return ``loc -+ quantile sqrt(variances)``; a coordinate with no variance stays put."""
    reach = np.where(variances == 0, 0.0, quantile * np.sqrt(variances))
    return loc - reach, loc + reach
