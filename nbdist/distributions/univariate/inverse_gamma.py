"""The inverse gamma distribution."""

from nbdist._core.distribution import UnivariateDistribution
from nbdist._core.domains import POSITIVE
from nbdist._core.parameters import Parameter
from nbdist.kernels import inverse_gamma


class InverseGamma(UnivariateDistribution):
    """The distribution of ``scale / g``, for a gamma variate g with scale 1.

    The density is f(x) / Z, with ``f = (y / shape)**(shape + 1) exp(shape - y)``,
    ``y = scale / x`` and ``Z = scale Gamma(shape) exp(shape) / shape**(shape + 1)``.

    Parameters
    ----------
    shape : array_like
    scale : array_like
        The mean is ``scale / (shape - 1)``.

    Examples
    --------
    >>> print(nbdist.InverseGamma(3.0, 4.0).mean)
    2.0
    """

    shape: Parameter = Parameter(POSITIVE)
    scale: Parameter = Parameter(POSITIVE, default=1.0)
    support = POSITIVE
    kernels = inverse_gamma
