"""The log-normal distribution."""

from nbdist._core.distribution import UnivariateDistribution
from nbdist._core.domains import POSITIVE, REAL
from nbdist._core.parameters import Parameter
from nbdist.kernels import log_normal


class LogNormal(UnivariateDistribution):
    """The distribution of the exponential of a normal variate.

    The density is f(x) / Z, with ``f = exp(-z**2 / 2) / x``, ``z = (log(x) - mu) / sigma`` and
    ``Z = sigma sqrt(2 pi)``.

    Parameters
    ----------
    mu, sigma : array_like
        The mean and the standard deviation of the logarithm.

    Examples
    --------
    >>> print(nbdist.LogNormal(0.0, 16.0).logpdf(1e-280).round(4))
    -170.8208
    """

    mu: Parameter = Parameter(REAL, default=0.0)
    sigma: Parameter = Parameter(POSITIVE, default=1.0)
    support = POSITIVE
    kernels = log_normal
