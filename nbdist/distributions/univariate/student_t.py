"""Student's t distribution."""

from typing import Any

from nbdist._core.distribution import UnivariateDistribution
from nbdist._core.domains import POSITIVE, POSITIVE_OR_INFINITE, REAL
from nbdist._core.members import Parameter
from nbdist._engine.elementwise import evaluate
from nbdist.kernels import multivariate_t, student_t


def t_mean(df: Any, loc: Any, square: Any = 1.0) -> Any:
    """Return the mean of a t's coordinates, which is undefined up to one degree of freedom."""
    return evaluate(multivariate_t.coordinate_mean, df=df, loc=loc, square=square)


def t_variance(df: Any, square: Any) -> Any:
    """Return the variance of a t's coordinates, from the squared scale."""
    return evaluate(multivariate_t.covariance, df=df, entry=square, first=square, second=square)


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
