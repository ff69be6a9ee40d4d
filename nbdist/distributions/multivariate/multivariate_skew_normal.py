"""The multivariate skew normal distribution."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from nbdist._core.covariance.covariance import Covariance
from nbdist._core.domains import REAL
from nbdist._core.methods import method
from nbdist._core.parameters import MatrixParameter, Parameter
from nbdist._engine import arrays
from nbdist._engine.arrays import Floats
from nbdist.distributions.multivariate._azzalini import AzzaliniForm, plain_from_azzalini
from nbdist.distributions.multivariate._closure import in_precision
from nbdist.distributions.multivariate._skew import CholeskyForm
from nbdist.distributions.multivariate.multivariate_extended_skew_normal import (
    MultivariateExtendedSkewNormal,
)
from nbdist.distributions.univariate.skew_normal import SkewNormal
from nbdist.kernels import multivariate_skew_normal


class MultivariateSkewNormal(CholeskyForm):
    """The multivariate skew normal distribution, in the Cholesky form.

    The density is f(x) / Z, with ``f = exp(-z'z / 2) Phi(alpha'z)``, ``z = L^-1 (x - loc)``,
    L the Cholesky factor of `scale`, and ``Z = sqrt(det(2 pi scale)) / 2``.

    Parameters
    ----------
    alpha : array_like, shape (..., d)
        The skewness parameter of each whitened coordinate; zeros give the normal. It is not R's
        `alpha`, for which see `from_azzalini`.
    loc : array_like, shape (..., d)
    scale : array_like of shape (..., d, d), or Covariance
        The scale matrix, of full rank.

    Examples
    --------
    >>> dist = nbdist.MultivariateSkewNormal(np.full(4, 1.2), np.ones(4), 1.5 * np.eye(4))
    >>> print(dist.logpdf(np.zeros(4)).round(6))
    -15.148585
    """

    alpha: Parameter = Parameter(REAL, "d")
    loc: Parameter = Parameter(REAL, "d")
    scale: MatrixParameter = MatrixParameter("d")
    kernels = multivariate_skew_normal

    def _as_number(self, loc: Floats, scale: Floats) -> SkewNormal:
        return SkewNormal(self._float64("alpha")[..., 0], loc, scale)

    @classmethod
    @method(compiled=plain_from_azzalini)
    def from_azzalini(
        cls, xi: ArrayLike, Omega: ArrayLike | Covariance, alpha: ArrayLike, tau: ArrayLike = 0.0
    ) -> Self:
        """Build it from the parameters of R's ``sn``; `tau` must be 0.

        There `alpha` acts on ``(x - xi) / sqrt(diag(Omega))``. Gradients are in this class's
        own parameters.
        """
        given = AzzaliniForm(xi=xi, Omega=Omega, alpha=alpha, tau=tau)
        general = given.as_member_of(MultivariateExtendedSkewNormal)
        if np.any(nonzero := general.tau != 0):
            index, where = arrays.first_index(nonzero)
            raise ValueError(
                f"tau must be 0, not {general.tau[index]}{where}:"
                " use MultivariateExtendedSkewNormal"
            )
        shape = np.broadcast_shapes(general.loc.shape, (*general.tau.shape, 1))
        values = {name: general._values[name] for name in ("alpha", "scale")}
        dist = cls._build(values | {"loc": np.broadcast_to(general.loc, shape)}, given._labels)
        return in_precision(dist, given.dtype)
