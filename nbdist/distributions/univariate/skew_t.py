"""The skew-t distribution (Azzalini and Capitanio 2003)."""

from nbdist._core.distribution import UnivariateDistribution
from nbdist._core.domains import POSITIVE, POSITIVE_OR_INFINITE, REAL
from nbdist._core.parameters import Parameter
from nbdist.kernels import skew_t


class SkewT(UnivariateDistribution):
    """The skew-t distribution: a `SkewNormal` about 0, divided by ``sqrt(chi2 / df)``.

    The density is f(x) / Z. With ``z = (x - loc) / scale``, f is `StudentT`'s times Student's cdf
    ``T(alpha z sqrt((df + 1) / (df + z**2)); df + 1)``, and Z is half of `StudentT`'s.

    Parameters
    ----------
    df : array_like
        Degrees of freedom; infinity gives the skew normal.
    alpha : array_like
        The skewness parameter. At 0 the law is Student's t.
    loc, scale : array_like
        Those of the t before it is skewed. They are not the mean and the standard deviation.

    Examples
    --------
    >>> print(f"{nbdist.SkewT(4.5, 20.0, 1.0, 2.0).cdf(-59.0):.8e}")
    2.67246178e-14
    """

    df: Parameter = Parameter(POSITIVE_OR_INFINITE)
    alpha: Parameter = Parameter(REAL)
    loc: Parameter = Parameter(REAL, default=0.0)
    scale: Parameter = Parameter(POSITIVE, default=1.0)
    kernels = skew_t
