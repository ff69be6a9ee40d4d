"""The skew normal distribution."""

from typing import Any

import numpy as np

from nbdist._core.domains import POSITIVE, REAL
from nbdist._core.members import Parameter
from nbdist.distributions.univariate._skew import Skewed
from nbdist.kernels import skew_normal


class SkewNormal(Skewed):
    """The skew normal distribution (Azzalini 1985).

    The density is f(x) / Z, with ``f = exp(-z**2 / 2) Phi(alpha z)``, ``z = (x - loc) / scale``
    and ``Z = scale sqrt(pi / 2)``.

    Parameters
    ----------
    alpha : array_like
        The slant. At 0 the law is normal, and it tends to a half-normal as `alpha` grows.
    loc, scale : array_like
        Those of the normal that is slanted, not the mean and the standard deviation.

    Examples
    --------
    >>> nbdist.SkewNormal(8.0).logcdf([-6.0, 0.5]).round(4)
    array([-1.1809834e+03, -9.5990000e-01])
    """

    alpha: Parameter = Parameter(REAL)
    loc: Parameter = Parameter(REAL, default=0.0)
    scale: Parameter = Parameter(POSITIVE, default=1.0)
    kernels = skew_normal

    def _tau(self) -> Any:
        return np.zeros(())
