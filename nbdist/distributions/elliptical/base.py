"""What the multivariate normal and t share."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nbdist._core import calls
from nbdist._engine.arrays import Floats, Out
from nbdist.distributions.closure import Closed


class Elliptical(Closed):
    """A distribution whose density depends on a point's Mahalanobis distance alone."""

    def mahalanobis(self, x: ArrayLike, out: Out = None, work: Out = None) -> Floats:
        """Return each point's squared Mahalanobis distance; infinite off the support."""
        return calls.run(self, "mahalanobis", x, out)

    def entropy(self) -> Floats:
        """Return the differential entropy, in nats; on the support, if the matrix is singular."""
        self._require_density()
        return self._moment("entropy", ())

    @property
    def rank(self) -> NDArray[np.intp]:
        """The rank of the matrix; that of the draws, if there is no density."""
        return (np.broadcast_to(self._values[self._matrix].rank, self.batch_shape) * self.valid)[()]


def symmetric_bounds(loc: Any, variances: Any, quantile: Any) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return ``loc -+ quantile sqrt(variances)``; a coordinate with no variance stays put."""
    reach = np.where(variances == 0, 0.0, quantile * np.sqrt(variances))
    return loc - reach, loc + reach
