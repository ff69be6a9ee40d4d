"""What the three univariate skew normals share."""

from typing import Any

import numpy as np

from nbdist._core.distribution import UnivariateDistribution
from nbdist._engine.elementwise import evaluate
from nbdist.kernels.shared import skew
from nbdist.kernels.special import gaussian


class Skewed(UnivariateDistribution):
    """The moments of a shifted and scaled copy of `kernels.shared.skew`'s standard law."""

    def _tau(self) -> Any:
        return self._float64("tau")

    def _width(self) -> Any:
        return self._float64("scale")

    def _standard(self, function: Any) -> Any:
        delta, spread = self._float64("delta"), self._float64("spread")
        return evaluate(function, delta=delta, spread=spread, tau=self._tau())

    def _mean(self) -> Any:
        hazard = evaluate(gaussian.inverse_mills, x=self._tau())
        return self._float64("loc") + self._width() * self._float64("delta") * hazard

    def _std(self) -> Any:
        return self._width() * self._standard(skew.deviation)

    def _var(self) -> Any:
        return np.square(self._std())

    def _skewness(self) -> Any:
        return self._standard(skew.skewness)

    def _excess_kurtosis(self) -> Any:
        return self._standard(skew.excess_kurtosis)

    def _entropy(self) -> Any:
        return np.log(self._width()) + self._standard(skew.entropy)
