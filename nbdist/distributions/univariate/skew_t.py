"""The skew-t distribution (Azzalini and Capitanio 2003)."""

from typing import Any

import numpy as np

from nbdist._core.distribution import UnivariateDistribution
from nbdist._core.domains import POSITIVE, POSITIVE_OR_INFINITE, REAL
from nbdist._core.members import Parameter
from nbdist._engine.arrays import Floats
from nbdist._engine.elementwise import evaluate
from nbdist.distributions.univariate.student_t import t_variance
from nbdist.kernels import skew_t
from nbdist.kernels.special.gamma import log_gamma_ratio


def half_mean(df: Floats) -> Any:
    """Return the mean of a standard t's size; NaN up to one degree of freedom."""
    less = np.where(df > 1, df - 1, np.nan)
    return np.sqrt(2 / np.pi * (1 + 1 / less)) * np.exp(
        -evaluate(log_gamma_ratio, a=less / 2, b=0.5)
    )


def variance(df: Floats, delta: Any) -> Any:
    """Return the variance of a standard skew-t."""
    return t_variance(df, 1.0) - np.square(half_mean(df) * delta)


class SkewT(UnivariateDistribution):
    """The skew-t distribution: a `SkewNormal` about 0, divided by ``sqrt(chi2 / df)``.

    The density is f(x) / Z. With ``z = (x - loc) / scale``, f is `StudentT`'s times Student's cdf
    ``T(alpha z sqrt((df + 1) / (df + z**2)); df + 1)``, and Z is half of `StudentT`'s.

    Parameters
    ----------
    df : array_like
        Degrees of freedom; infinity gives the skew normal.
    alpha : array_like
        The slant. At 0 the law is Student's t.
    loc, scale : array_like
        Those of the t that is slanted, not the mean and the standard deviation.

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

    def _standard(self) -> tuple[Any, Any, Any, Any]:
        """Return df, delta, and the mean and the variance at a scale of 1."""
        df, delta = self._float64("df"), self._float64("delta")
        return df, delta, half_mean(df) * delta, variance(df, delta)

    def _mean(self) -> Any:
        return self._float64("loc") + self._float64("scale") * self._standard()[2]

    def _std(self) -> Any:
        return self._float64("scale") * np.sqrt(self._standard()[3])

    def _var(self) -> Any:
        return np.square(self._std())

    def _skewness(self) -> Any:
        df, delta, mean, variance = self._standard()
        third = mean * (2 * mean**2 + (1 + 3 / (df - 3)) * (3 / (df - 2) - delta**2))
        return np.where(df > 3, third / variance**1.5, np.nan)

    def _excess_kurtosis(self) -> Any:
        df, delta, mean, variance = self._standard()
        mixed = 4 * (1 + 3 / (df - 3)) * (delta**2 - 3 / (df - 2)) - 6 * mean**2
        fourth = 6 * (1 + 2 / (df - 2)) ** 2 / (df - 4) + mean**2 * mixed
        return np.where(df > 4, fourth / variance**2, np.where(df > 2, np.inf, np.nan))
