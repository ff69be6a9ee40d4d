"""The multivariate extended skew normal distribution."""

from typing import Self

from numpy.typing import ArrayLike

from nbdist._core.covariance.covariance import Covariance
from nbdist._core.domains import REAL
from nbdist._core.methods import method
from nbdist._core.parameters import MatrixParameter, Parameter
from nbdist._engine.arrays import Floats
from nbdist.distributions.multivariate._azzalini import AzzaliniForm, extended_from_azzalini
from nbdist.distributions.multivariate._closure import in_precision
from nbdist.distributions.multivariate._skew import CholeskyForm
from nbdist.distributions.univariate.extended_skew_normal import ExtendedSkewNormal
from nbdist.kernels import multivariate_extended_skew_normal as extended


class MultivariateExtendedSkewNormal(CholeskyForm):
    """The multivariate extended skew normal distribution, in the Cholesky form.

    The density is f(x) / Z, with ``f = c exp(-z'z / 2) Phi(alpha'z + tau sqrt(1 + alpha'alpha))``,
    ``z = L^-1 (x - loc)``, L the Cholesky factor of `scale`, and
    ``Z = c sqrt(det(2 pi scale)) Phi(tau)``. The factor ``c = exp(min(tau, 0)**2 / 2)`` keeps
    the logarithms of f and Z from cancelling.

    Parameters
    ----------
    alpha : array_like, shape (..., d)
        The skewness parameter of each whitened coordinate; zeros give the normal. It is not R's
        `alpha`, for which see `from_azzalini`.
    loc : array_like, shape (..., d)
    scale : array_like of shape (..., d, d), or Covariance
        The scale matrix, of full rank.
    tau : array_like
        0 gives the skew normal, and a large value the normal.

    Examples
    --------
    >>> alpha, loc, scale = np.full(4, 1.2), np.ones(4), 1.5 * np.eye(4)
    >>> dist = nbdist.MultivariateExtendedSkewNormal(alpha, loc, scale, tau=0.2)
    >>> print(dist.logpdf(np.zeros(4)).round(6))
    -13.266665
    """

    alpha: Parameter = Parameter(REAL, "d")
    loc: Parameter = Parameter(REAL, "d")
    scale: MatrixParameter = MatrixParameter("d")
    tau: Parameter = Parameter(REAL, default=0.0)
    kernels = extended

    def _as_number(self, loc: Floats, scale: Floats) -> ExtendedSkewNormal:
        return ExtendedSkewNormal(self._float64("alpha")[..., 0], loc, scale, self._float64("tau"))

    @classmethod
    @method(compiled=extended_from_azzalini)
    def from_azzalini(
        cls, xi: ArrayLike, Omega: ArrayLike | Covariance, alpha: ArrayLike, tau: ArrayLike = 0.0
    ) -> Self:
        """Build it from the parameters of R's ``sn``.

        There `alpha` acts on ``(x - xi) / sqrt(diag(Omega))``. Gradients are in this class's
        own parameters.
        """
        given = AzzaliniForm(xi=xi, Omega=Omega, alpha=alpha, tau=tau)
        return in_precision(given.as_member_of(cls), given.dtype)
