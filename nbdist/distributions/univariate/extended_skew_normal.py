"""The extended skew normal distribution."""

from nbdist._core.distribution import UnivariateDistribution
from nbdist._core.domains import POSITIVE, REAL
from nbdist._core.parameters import Parameter
from nbdist.kernels import extended_skew_normal


class ExtendedSkewNormal(UnivariateDistribution):
    """The extended skew normal distribution, in Azzalini's form.

    The density is ``phi(z) Phi(w) / (scale Phi(tau))``, with ``z = (x - loc) / scale`` and
    ``w = alpha z + tau sqrt(1 + alpha**2)``. As f(x) / Z, ``f = phi(z) Phi(w) / c`` and
    ``Z = scale Phi(tau) / c``, where ``c = phi(min(tau, 0))`` keeps both of moderate size.

    Parameters
    ----------
    alpha : array_like
        The skewness parameter.
    loc, scale : array_like
        Those of the normal before it is skewed. They are not the mean and the standard deviation.
    tau : array_like
        The truncation parameter. 0 gives `SkewNormal`, and the normal is the limit as it grows.

    Examples
    --------
    >>> dist = nbdist.ExtendedSkewNormal(-0.5, 1.5, 1.5, tau=0.5)
    >>> print(dist.logpdf(1.0).round(8), dist.mean.round(8))
    -1.27760725 1.1584448
    """

    alpha: Parameter = Parameter(REAL)
    loc: Parameter = Parameter(REAL, default=0.0)
    scale: Parameter = Parameter(POSITIVE, default=1.0)
    tau: Parameter = Parameter(REAL, default=0.0)
    kernels = extended_skew_normal
