"""The normal distribution."""

from nbdist._core.distribution import UnivariateDistribution
from nbdist._core.domains import POSITIVE, REAL
from nbdist._core.parameters import Parameter
from nbdist.kernels import normal


class Normal(UnivariateDistribution):
    """The normal distribution.

    The density is f(x) / Z, with ``f = exp(-z**2 / 2)``, ``z = (x - loc) / scale`` and
    ``Z = scale sqrt(2 pi)``.

    Parameters
    ----------
    loc : array_like
        The mean.
    scale : array_like
        The standard deviation.

    Examples
    --------
    >>> nbdist.Normal(1.0, 2.0).logcdf([-79.0, 1.0]).round(4)
    array([-8.046084e+02, -6.931000e-01])
    """

    loc: Parameter = Parameter(REAL, default=0.0)
    scale: Parameter = Parameter(POSITIVE, default=1.0)
    kernels = normal
