"""Student's t distribution."""

from nbdist._core.distribution import UnivariateDistribution
from nbdist._core.domains import POSITIVE, POSITIVE_OR_INFINITE, REAL
from nbdist._core.parameters import Parameter
from nbdist.kernels import student_t


class StudentT(UnivariateDistribution):
    """Student's t distribution.

    The density is f(x) / Z, with ``f = (1 + z**2 / df)**(-(df + 1) / 2)``,
    ``z = (x - loc) / scale`` and ``Z = scale sqrt(df) B(df / 2, 1 / 2)``.

    Parameters
    ----------
    df : array_like
        Degrees of freedom; 1 gives the Cauchy distribution and infinity the normal.
    loc : array_like
        The median.
    scale : array_like
        The standard deviation is ``scale sqrt(df / (df - 2))``.

    Examples
    --------
    >>> nbdist.StudentT(4.0).logcdf([-1e300, -2.0]).round(4).tolist()
    [-2762.0035, -2.8463]
    """

    df: Parameter = Parameter(POSITIVE_OR_INFINITE)
    loc: Parameter = Parameter(REAL, default=0.0)
    scale: Parameter = Parameter(POSITIVE, default=1.0)
    kernels = student_t
