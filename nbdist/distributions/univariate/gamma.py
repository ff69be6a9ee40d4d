"""The gamma distribution."""

from nbdist._core.distribution import UnivariateDistribution
from nbdist._core.domains import NONNEGATIVE, POSITIVE
from nbdist._core.parameters import Parameter
from nbdist.kernels import gamma


class Gamma(UnivariateDistribution):
    """The gamma distribution. A shape of 1 is the exponential, and ``Gamma(k / 2, 2)`` chi-squared.

    The density is f(x) / Z, with ``f = (y / shape)**(shape - 1) exp(-y)``, ``y = x / scale`` and
    ``Z = scale Gamma(shape) / shape**(shape - 1)``. Above a shape of 2, both are divided by f at
    the mode.

    Parameters
    ----------
    shape : array_like
    scale : array_like
        The inverse of the rate. The mean is ``shape scale``.

    Examples
    --------
    >>> print(nbdist.Gamma(3.5, 2.0).logsf(2500.0).round(4))
    -1233.3717
    """

    shape: Parameter = Parameter(POSITIVE)
    scale: Parameter = Parameter(POSITIVE, default=1.0)
    support = NONNEGATIVE
    kernels = gamma
