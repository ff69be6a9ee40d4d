"""The half-t distribution."""

from typing import Any

import numpy as np

from nbdist._core.distribution import UnivariateDistribution
from nbdist._core.domains import NONNEGATIVE, POSITIVE, POSITIVE_OR_INFINITE
from nbdist._core.members import Parameter
from nbdist.distributions.univariate.inverse_gamma import up_to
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

    def _raw(self) -> tuple[Any, Any, Any, Any]:
        """Return the first four moments about 0, for a scale of 1."""
        df = self._float64("df")
        a, b, c, d = (np.where(df > k, 1 + k / (df - k), np.inf) for k in (1, 2, 3, 4))
        first = self._field("peak") * a
        return first, b, 2 * first * c, 3 * b * d

    def _mean(self) -> Any:
        return self._float64("scale") * self._raw()[0]

    def _spread(self) -> Any:
        first, second, *_ = self._raw()
        return np.where(second < np.inf, np.sqrt(second - first**2), np.inf)

    def _std(self) -> Any:
        return self._float64("scale") * self._spread()

    def _var(self) -> Any:
        return np.square(self._std())

    def _skewness(self) -> Any:
        a, b, c, _ = self._raw()
        return up_to(3, self._float64("df"), (c - 3 * a * b + 2 * a**3) / self._spread() ** 3)

    def _excess_kurtosis(self) -> Any:
        a, b, c, d = self._raw()
        central = d - 4 * a * c + 6 * a**2 * b - 3 * a**4
        return up_to(4, self._float64("df"), central / self._spread() ** 4 - 3)
