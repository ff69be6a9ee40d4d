"""What the forms of the multivariate skew normal share."""

from typing import TYPE_CHECKING, Any

import numpy as np

from nbdist._core.covariance.covariance import Covariance
from nbdist._core.covariance.maps import Regression, length
from nbdist._engine.arrays import F64, Floats
from nbdist._engine.elementwise import evaluate
from nbdist._jit import Real, kernel
from nbdist.distributions.multivariate._azzalini import Azzalini
from nbdist.distributions.multivariate._closure import Conditional, in_precision
from nbdist.distributions.multivariate._whitened import SkewElliptical, Whitened, outer
from nbdist.distributions.univariate.extended_skew_normal import ExtendedSkewNormal
from nbdist.kernels.shared import one_sided
from nbdist.kernels.special import gaussian

if TYPE_CHECKING:
    from nbdist import MESN


@kernel(simd=True)
def _latent_variance(tau: Real) -> Real:
    return one_sided.cumulants(tau)[0]


class MultivariateSkew(SkewElliptical, Conditional):
    """A normal vector plus a fixed vector times U, which is N(tau, 1) restricted to U > 0."""

    def _latent(self, function: Any) -> Floats:
        """Return a function of tau, shaped to broadcast against vectors."""
        return evaluate(function, tau=self._column("tau"))

    def _std(self) -> Any:
        loading, noise = self._coordinates()
        return np.hypot(noise, loading * np.sqrt(self._latent(_latent_variance)))

    def _var(self) -> Any:
        return np.square(self._std())

    def to_azzalini(self) -> Azzalini:
        """Return ``(xi, Omega, alpha, tau)``, the parameters that `from_azzalini` takes."""
        return Azzalini(*self._in_azzalinis_form("tau"))


class CholeskyForm(Whitened, MultivariateSkew):
    """A skew normal whose `alpha` acts on points whitened by the scale's Cholesky factor."""

    def _mean(self) -> Any:
        return self._float64("loc") + self._loading() * self._latent(gaussian.inverse_mills)

    def _cov(self) -> Any:
        loading, root = self._split()
        variance = self._latent(_latent_variance)[..., None]
        reduction = (self._latent(gaussian.inverse_mills) * self._latent(one_sided.mean))[..., None]
        # Start from whichever end is nearer, so that nothing cancels.
        from_above = self._factored.matrix - reduction * outer(loading)
        return np.where(variance > 0.25, from_above, root @ root.mT + variance * outer(loading))

    def _bounds(self, tail: Floats) -> tuple[Any, Any]:
        return ExtendedSkewNormal(*self._margins(), self._column("tau"))._bounds(tail)

    def _conditioned(
        self, regression: Regression, whitened: Floats, lengths: Floats
    ) -> tuple[Any, dict[str, Any]]:
        from nbdist import MultivariateExtendedSkewNormal  # a subclass of this one

        turned = regression.rotate(self._float64("alpha"))
        given, alpha = np.split(turned, [len(regression.given)], -1)
        offset = np.vecdot(given, whitened) + self._float64("tau") * self._float64("stretch")
        return MultivariateExtendedSkewNormal, {"alpha": alpha, "tau": offset / length(alpha, 1.0)}

    def to_mesn(self) -> "MESN":
        """Return the same law as an `MESN`.

        Its scale matrix would cancel for a large `alpha`, so it is held as a Cholesky factor,
        and a gradient in it is one in that factor.
        """
        from nbdist import MESN  # which converts to this form too

        loading, root = self._split()
        tau = self._values.get("tau", 0.0)
        loc = self._float64("loc") - loading * np.asarray(tau, F64)[..., None]
        values = {"alpha": loading, "loc": loc, "scale": Covariance.from_cholesky(root), "tau": tau}
        return in_precision(MESN._build(values, self._labels), self.dtype)
