"""The multivariate skew-t distribution (Azzalini and Capitanio 2003)."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from nbdist._core.covariance.covariance import Covariance
from nbdist._core.domains import POSITIVE_OR_INFINITE, REAL
from nbdist._core.methods import method
from nbdist._core.parameters import MatrixParameter, Parameter
from nbdist._engine.arrays import Floats
from nbdist._engine.elementwise import evaluate
from nbdist.distributions.multivariate._azzalini import AzzaliniTForm, t_from_azzalini
from nbdist.distributions.multivariate._closure import in_precision
from nbdist.distributions.multivariate._whitened import Whitened, outer
from nbdist.distributions.multivariate.multivariate_t import MultivariateT
from nbdist.distributions.univariate.skew_t import SkewT
from nbdist.kernels import multivariate_skew_t, skew_t


class AzzaliniT(NamedTuple):
    """The parameters of a skew-t, as R's ``sn`` takes them. It calls the last `nu`."""

    xi: Floats
    Omega: Floats
    alpha: Floats
    df: Floats


class MultivariateSkewT(Whitened):
    """The multivariate skew-t: a `MultivariateSkewNormal` about 0, divided by ``sqrt(chi2 / df)``.

    The density is f(x) / Z. With ``z = L^-1 (x - loc)`` and L the Cholesky factor of `scale`, f is
    `MultivariateT`'s times Student's cdf ``T(alpha'z sqrt((df + d) / (df + z'z)); df + d)``, and Z
    is half of `MultivariateT`'s. Its conditionals leave the family, so it has none.

    Parameters
    ----------
    df : array_like
        Degrees of freedom; infinity gives the skew normal.
    alpha : array_like, shape (..., d)
        The skewness parameter of each whitened coordinate; zeros give the t. It is not R's
        `alpha`, for which see `from_azzalini`.
    loc : array_like, shape (..., d)
    scale : array_like of shape (..., d, d), or Covariance
        The scale matrix, of full rank.

    Examples
    --------
    >>> dist = nbdist.MultivariateSkewT(4.0, [3.0, 0.0], [0.0, 0.0], np.eye(2))
    >>> print(dist.logpdf([0.0, 0.0]).round(6), dist.mean.round(6))
    -1.837877 [0.948683 0.      ]
    """

    df: Parameter = Parameter(POSITIVE_OR_INFINITE)
    alpha: Parameter = Parameter(REAL, "d")
    loc: Parameter = Parameter(REAL, "d")
    scale: MatrixParameter = MatrixParameter("d")
    kernels = multivariate_skew_t

    @classmethod
    @method(compiled=t_from_azzalini)
    def from_azzalini(
        cls, xi: ArrayLike, Omega: ArrayLike | Covariance, alpha: ArrayLike, df: ArrayLike
    ) -> Self:
        """Build it from the parameters of R's ``sn``, which calls the last `nu`.

        There `alpha` acts on ``(x - xi) / sqrt(diag(Omega))``. Gradients are in this class's
        own parameters.
        """
        given = AzzaliniTForm(xi=xi, Omega=Omega, alpha=alpha, df=df)
        return in_precision(given.as_member_of(cls), given.dtype)

    def to_azzalini(self) -> AzzaliniT:
        """Return ``(xi, Omega, alpha, df)``, the parameters that `from_azzalini` takes."""
        return AzzaliniT(*self._in_azzalinis_form("df"))

    def _as_number(self, loc: Floats, scale: Floats) -> SkewT:
        return SkewT(self._float64("df"), self._float64("alpha")[..., 0], loc, scale)

    def _mean_less_loc(self) -> Floats:
        return evaluate(skew_t.standard_mean, df=self._column("df"), delta=self._loading())

    def _mean(self) -> Any:
        return self._float64("loc") + self._mean_less_loc()

    def _var(self) -> Any:
        variances = self._factored.variances
        delta = self._loading() / np.sqrt(variances)
        return variances * evaluate(skew_t.standard_variance, df=self._column("df"), delta=delta)

    def _cov(self) -> Any:
        plain = MultivariateT(self._float64("df"), self._float64("loc"), self._factored)
        return plain.cov - outer(self._mean_less_loc())

    def _bounds(self, tail: Floats) -> tuple[Any, Any]:
        return SkewT(self._column("df"), *self._margins())._bounds(tail)
