"""The multivariate extended skew normal in Adcock and Shutes' form."""

import math
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from nbdist._core.covariance.covariance import Covariance
from nbdist._core.covariance.maps import Regression, length
from nbdist._core.covariance.structures import DIAGONAL
from nbdist._core.domains import REAL
from nbdist._core.methods import method
from nbdist._core.parameters import MatrixParameter, Parameter, Singular
from nbdist._engine import arrays
from nbdist._engine.arrays import Floats
from nbdist.distributions.multivariate._azzalini import AzzaliniForm, mesn_from_azzalini
from nbdist.distributions.multivariate._closure import Choice, Image, coordinates, in_precision
from nbdist.distributions.multivariate._skew import MultivariateSkew, _latent_variance
from nbdist.distributions.multivariate._whitened import outer
from nbdist.distributions.multivariate.multivariate_extended_skew_normal import (
    MultivariateExtendedSkewNormal,
)
from nbdist.distributions.univariate.truncated_normal import TruncatedNormal
from nbdist.distributions.univariate.uesn import UESN
from nbdist.kernels import mesn
from nbdist.kernels.box.family import additive_skew
from nbdist.kernels.shared import one_sided


class MESN(MultivariateSkew):
    """The multivariate extended skew normal distribution, in Adcock and Shutes' form.

    It is the law of ``loc + alpha U + N(0, scale)``, for U ~ N(tau, 1) restricted to U > 0.
    The density is f(x) / Z, with ``f = c exp(-r' Omega^-1 r / 2) Phi(t)``,
    ``r = x - loc - alpha tau``, ``Omega = scale + alpha alpha'``,
    ``t = (tau + alpha' scale^-1 (x - loc)) / sqrt(1 + alpha' scale^-1 alpha)`` and
    ``Z = c sqrt(det(2 pi Omega)) Phi(tau)``. The factor ``c = exp(min(tau, 0)**2 / 2)`` keeps
    the logarithms of f and Z from cancelling.

    Parameters
    ----------
    alpha : array_like, shape (..., d)
        The multiple of U, in the units of the data.
    loc : array_like, shape (..., d)
    scale : array_like of shape (..., d, d), or Covariance
        The covariance of the normal part.
    tau : array_like
    singular : {"raise", "moments"}
        What a singular `scale` gives: an error, or a distribution that has moments, intervals
        and draws, but whose densities raise a `ValueError` (in compiled code they are NaN).

    Examples
    --------
    >>> dist = nbdist.MESN(np.full(4, 1.2), np.ones(4), 1.5 * np.eye(4), tau=0.2)
    >>> print(dist.logpdf(np.zeros(4)).round(6))
    -7.602169
    """

    alpha: Parameter = Parameter(REAL, "d")
    loc: Parameter = Parameter(REAL, "d")
    scale: MatrixParameter = MatrixParameter("d")
    tau: Parameter = Parameter(REAL, default=0.0)
    singular: Singular = Singular("moments", default="raise")
    kernels = mesn
    _box_constraints = additive_skew

    def _derive(self, name: str) -> Any:
        value = super()._derive(name)
        if name == "log_normalizer" and self.valid:
            finite = np.isfinite(value).all() if self.batch_shape else math.isfinite(value)
            if not finite:
                self._require_density()
                raise ValueError("the densities need an alpha whose whitened length is finite")
        return value

    def _as_number(self, loc: Floats, scale: Floats) -> UESN:
        return UESN(self._float64("alpha")[..., 0], loc, scale, self._float64("tau"))

    @classmethod
    @method(compiled=mesn_from_azzalini)
    def from_azzalini(
        cls, xi: ArrayLike, Omega: ArrayLike | Covariance, alpha: ArrayLike, tau: ArrayLike = 0.0
    ) -> Self:
        """Build it from the parameters of R's ``sn``.

        There `alpha` acts on ``(x - xi) / sqrt(diag(Omega))``. Gradients are in this class's
        own parameters, with `scale` held as a Cholesky factor.
        """
        given = AzzaliniForm(xi=xi, Omega=Omega, alpha=alpha, tau=tau)
        general = given.as_member_of(MultivariateExtendedSkewNormal)
        return in_precision(cls._build(general.to_mesn()._values, given._labels), given.dtype)

    def _coordinates(self) -> tuple[Floats, Floats]:
        return self._float64("alpha"), np.sqrt(self._factored.variances)

    def _mean(self) -> Any:
        return self._float64("loc") + self._float64("alpha") * self._latent(one_sided.mean)

    def _cov(self) -> Any:
        variance = self._latent(_latent_variance)[..., None]
        return self._factored.matrix + variance * outer(self._float64("alpha"))

    def _bounds(self, tail: Floats) -> tuple[Any, Any]:
        (alpha, noise), loc, tau = self._coordinates(), self._float64("loc"), self._column("tau")
        bounds = UESN(alpha, loc, np.where(noise > 0, noise, 1.0), tau)._bounds(tail)
        if noise.all():
            return bounds
        # A coordinate with no noise is a multiple of U.
        ends = TruncatedNormal(tau, lower=0.0)._bounds(tail)
        first, second = (loc + np.where(alpha == 0, 0.0, alpha * end) for end in ends)
        lower, upper = np.minimum(first, second), np.maximum(first, second)
        return np.where(noise > 0, bounds[0], lower), np.where(noise > 0, bounds[1], upper)

    def marginal(self, indices: Choice) -> Self:
        chosen = coordinates(indices, self.event_shape[0], self.columns)
        if len(chosen) != 1 or (variance := self._factored.variances[..., chosen]).all():
            return super().marginal(indices)
        # A coordinate with no noise is a multiple of U, which is this law to rounding.
        alpha, loc = (self._float64(name)[..., chosen] for name in ("alpha", "loc"))
        noise = np.where(variance > 0, variance, np.square(1e-17 * alpha))
        scale = Covariance.in_form(DIAGONAL, noise, "that coordinate's variance")
        return self._rebuild(
            type(self),
            {"alpha": alpha, "loc": loc, "scale": scale},
            self.dtype,
            self._labels_of(chosen),
        )

    def _mapped(self, image: Image) -> dict[str, Any]:
        return {"alpha": image(self._float64("alpha"))}

    def _conditioned(
        self, regression: Regression, whitened: Floats, lengths: Floats
    ) -> tuple[Any, dict[str, Any]]:
        if np.any(lacking := regression.rank < len(regression.given)):
            where = arrays.first_index(lacking)[1]
            raise ValueError(f"the scale of the given coordinates{where} must have full rank")
        alpha = self._float64("alpha")
        given = regression.observe(alpha[..., regression.given], np.zeros(len(regression.given)))[0]
        stretch = length(given, 1.0)
        alpha = (alpha[..., regression.rest] - regression.predict(given)) / stretch[..., None]
        tau = (self._float64("tau") + np.vecdot(given, whitened)) / stretch
        return type(self), {"alpha": alpha, "tau": tau}

    def _azzalini(self) -> tuple[Floats, Floats]:
        self._require_density("Azzalini's form needs")
        alpha = self._float64("alpha")
        xi = self._float64("loc") + alpha * self._column("tau")
        return xi, self._factored.matrix + outer(alpha)

    def to_mesn(self) -> Self:
        """Return the distribution itself."""
        return self
