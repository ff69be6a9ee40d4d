"""What the multivariate normal and t share."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nbdist._core.distribution import Out
from nbdist.distributions import roots
from nbdist.distributions.closure import Closed


class Elliptical(Closed):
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

    def _conditioned(
        self, regression: roots.Regression, whitened: roots.Floats
    ) -> tuple[Any, dict[str, Any]]:
        if "df" not in self._parameters:
            return type(self), {}
        # The given coordinates tell how large a t's chi-square is.
        df = self._float64("df")
        factor = roots.length(whitened, np.sqrt(df)) / np.sqrt(df + regression.rank)
        scale = roots.stretch(regression.cov, np.where(df == np.inf, 1.0, factor))
        return type(self), {"df": df + regression.rank, "scale": scale}


def symmetric_bounds(loc: Any, variances: Any, quantile: Any) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return ``loc -+ quantile sqrt(variances)``; a coordinate with no variance stays put."""
    reach = np.where(variances == 0, 0.0, quantile * np.sqrt(variances))
    return loc - reach, loc + reach
