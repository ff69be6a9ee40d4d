"""The skew normal distribution."""

from nbdist._core.distribution import UnivariateDistribution
from nbdist._core.domains import POSITIVE, REAL
from nbdist._core.parameters import Parameter
from nbdist.kernels import skew_normal


class SkewNormal(UnivariateDistribution):
    """The skew normal distribution (Azzalini 1985).

    The density is f(x) / Z, with ``f = exp(-z**2 / 2) Phi(alpha z)``, ``z = (x - loc) / scale``
    and ``Z = scale sqrt(pi / 2)``.

    Parameters
    ----------
    alpha : array_like
        The skewness parameter. 0 gives the normal, and the half-normal is the limit as it grows.
    loc, scale : array_like
        Those of the normal before it is skewed. They are not the mean and the standard deviation.

    Examples
    --------
    >>> nbdist.SkewNormal(8.0).logcdf([-6.0, 0.5]).round(4)
    array([-1.1809834e+03, -9.5990000e-01])
    """

    alpha: Parameter = Parameter(REAL)
    loc: Parameter = Parameter(REAL, default=0.0)
    scale: Parameter = Parameter(POSITIVE, default=1.0)
    kernels = skew_normal
