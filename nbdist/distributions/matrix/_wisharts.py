"""What the Wishart and the inverse Wishart share."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbdist._core.distribution import ContinuousDistribution
from nbdist._core.domains import POSITIVE_DEFINITE, Domain
from nbdist.kernels.shared import bartlett


class PositiveDefinite(ContinuousDistribution):
    """A distribution of a positive definite matrix, with `df` and `scale` for parameters."""

    event_axes = "dd"
    support = POSITIVE_DEFINITE
    constraints = (Domain(bartlett.has_density, "greater than the dimension less one"),)

    def _entries(self) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
        """Return `df`, ``scale[i, j]`` and ``sqrt(scale[i, i] scale[j, j])``, in float64."""
        scale = self._values["scale"].astype(np.float64)
        std = np.sqrt(scale.variances)
        products = std[..., :, None] * std[..., None, :]
        return self._float64("df")[..., None, None], scale.matrix, products

    def _var(self) -> Any:
        return np.square(self._std())
