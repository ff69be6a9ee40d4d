"""The truncated normal distribution."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nbdist._core.distribution import UnivariateDistribution
from nbdist._core.parameters import POSITIVE, REAL, REAL_OR_INFINITE, Domain, Parameter
from nbdist.kernels import truncated_normal


class TruncatedNormal(UnivariateDistribution):
    """A normal distribution restricted to an interval.

    On ``lower <= x <= upper`` the density is f(x) / Z, with ``f = phi(z) / phi(c)`` and
    ``Z = scale (Phi(b) - Phi(a)) / phi(c)``. Here z, a, b and c are ``(v - loc) / scale`` for
    v = x, `lower`, `upper` and the mode, which is the interval's point nearest to `loc`.

    Parameters
    ----------
    loc, scale : array_like
        The mean and the standard deviation before truncation.
    lower, upper : array_like
        The bounds, in the units of the data (SciPy's are standardised). Both are included, and
        either may be infinite.

    Examples
    --------
    >>> far = nbdist.TruncatedNormal(50_000.0, 2.0, lower=0.0, upper=300.0)
    >>> print(f"{far.mean:.8f} {far.var:.6e}")
    299.99991952 6.477497e-09
    """

    loc = Parameter(REAL)
    scale = Parameter(POSITIVE)
    lower = Parameter(REAL_OR_INFINITE)
    upper = Parameter(REAL_OR_INFINITE)
    constraints = (Domain(truncated_normal.ordered, "below upper"),)
    kernels = truncated_normal

    def __init__(
        self,
        loc: ArrayLike = 0.0,
        scale: ArrayLike = 1.0,
        *,
        lower: ArrayLike = -math.inf,
        upper: ArrayLike = math.inf,
    ) -> None:
        super().__init__(loc=loc, scale=scale, lower=lower, upper=upper)

    def _std(self) -> Any:
        return self._float64("std")

    def _var(self) -> Any:
        return np.square(self._std())

    def _entropy(self) -> Any:
        return self._field("log_normalizer") + self._field("mean_drop")
