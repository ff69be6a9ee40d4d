"""The half-t distribution."""

from nbdist._core.distribution import UnivariateDistribution
from nbdist._core.domains import NONNEGATIVE, POSITIVE, POSITIVE_OR_INFINITE
from nbdist._core.parameters import Parameter
from nbdist.kernels import half_student_t


class HalfStudentT(UnivariateDistribution):
    """The distribution of the absolute value of a Student's t that is centred on 0.

    The density is f(x) / Z, with the f of `StudentT` and half its Z.

    Parameters
    ----------
    df : array_like
        Degrees of freedom; 1 gives the half-Cauchy distribution and infinity the half-normal.
    scale : array_like

    Examples
    --------
    >>> print(nbdist.HalfStudentT(1.0, 2.5).ppf(0.5).round(4))
    2.5
    """

    df: Parameter = Parameter(POSITIVE_OR_INFINITE)
    scale: Parameter = Parameter(POSITIVE, default=1.0)
    support = NONNEGATIVE
    kernels = half_student_t
