"""The extended skew normal in Adcock and Shutes' form."""

from nbdist._core.distribution import UnivariateDistribution
from nbdist._core.domains import POSITIVE, REAL
from nbdist._core.parameters import Parameter
from nbdist.kernels import uesn


class UESN(UnivariateDistribution):
    """The extended skew normal distribution in Adcock and Shutes' form: `MESN` in one dimension.

    It is the law of ``loc + alpha U + scale V``, for a standard normal V and an independent U
    that is N(tau, 1) restricted to U > 0. Its f and Z are those of the same law as an
    `ExtendedSkewNormal`, ``(alpha / scale, loc + alpha tau, hypot(alpha, scale), tau)``.

    Parameters
    ----------
    alpha : array_like
        The weight of the one-sided term, in the units of x.
    loc, scale : array_like
        The mean and the standard deviation of the normal term.
    tau : array_like
        The mean of U before its restriction.

    Examples
    --------
    >>> print(nbdist.UESN(-0.5, 1.5, 1.5, tau=0.5).logpdf(1.0).round(8))
    -1.35058885
    """

    alpha: Parameter = Parameter(REAL)
    loc: Parameter = Parameter(REAL, default=0.0)
    scale: Parameter = Parameter(POSITIVE, default=1.0)
    tau: Parameter = Parameter(REAL, default=0.0)
    kernels = uesn
