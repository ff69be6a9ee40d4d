"""The multivariate normal distribution."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nbdist._core.compiled import compiled_as, mark_origin, member
from nbdist._core.covariance import Covariance
from nbdist._core.parameters import REAL, MatrixParameter, Parameter
from nbdist._engine.apply import apply
from nbdist._engine.arrays import F64
from nbdist._engine.formula import FACTOR, VECTOR, WORK, Formula, Role, Slot
from nbdist._jit import Array, kernel, like
from nbdist.distributions.elliptical import Elliptical, symmetric_bounds
from nbdist.distributions.normal import Normal
from nbdist.kernels import covariance, multivariate_normal

_H = Parameter(REAL, "d")
_H.name = "h"
_MULTIPLY = Formula(covariance.multiply_point, (VECTOR, FACTOR, Slot(Role.WRITE, 1)))
_THROUGH_MEAN = Formula(
    multivariate_normal.add_canonical_gradient,
    (VECTOR, VECTOR, FACTOR, Slot(Role.ADD, 1), Slot(Role.ADD, 2), WORK),
)


class CanonicalGradient(NamedTuple):
    """The gradient of a normal that `from_canonical` built."""

    h: Array
    P: Array


@kernel(allocates=True)
def _from_canonical(cls: Any, h: Array, P: Array) -> Any:
    cov = Covariance.from_precision(P)
    if len(h) != len(P):
        raise ValueError("h and P differ in dimension")
    packed = member(cov, "packed")
    mean = np.empty(len(h), type(like(packed, 1.0) * like(h, 1.0)))
    covariance.multiply_point(h, packed, mean)
    return mark_origin(cls(mean, cov), "from_canonical")


@kernel(allocates=True)
def _canonical_gradient(dist: Any, d_mean: Array, d_precision: Array) -> CanonicalGradient:
    d_h, work = np.zeros(len(d_mean)), np.empty(len(d_mean))
    cov = member(dist, "cov")
    multivariate_normal.add_canonical_gradient(d_mean, dist.mean, cov, d_h, d_precision, work)
    return CanonicalGradient(d_h, d_precision)


class MultivariateNormal(Elliptical):
    """The multivariate normal distribution, with a covariance of any rank.

    The density is f(x) / Z, with ``f = exp(-q / 2)``, ``q = (x - mean)' cov^-1 (x - mean)``
    and ``Z = sqrt(det(2 pi cov))``.

    Parameters
    ----------
    mean : array_like, shape (..., d)
    cov : array_like of shape (..., d, d), or Covariance
    singular : {"subspace", "spark", "raise"}
        What a singular `cov` gives: the density on its support, and -inf off it; Spark ML's
        numbers, which project points on the support and count all d dimensions in Z; or an
        error.

    Examples
    --------
    >>> dist = nbdist.MultivariateNormal([0.0, 0.0], [[1.0, 0.5], [0.5, 2.0]])
    >>> dist.logpdf([[0.0, 0.0], [1.0, -1.0]]).round(4)
    array([-2.1177, -3.2605])
    """

    mean = Parameter(REAL, "d")
    cov = MatrixParameter("d")
    kernels = multivariate_normal
    singular_modes = ("subspace", "spark", "raise")
    _centre, _matrix = "mean", "cov"

    def __init__(
        self, mean: ArrayLike, cov: ArrayLike | Covariance, singular: str = "subspace"
    ) -> None:
        super().__init__(singular, mean=mean, cov=cov)

    @classmethod
    @compiled_as(_from_canonical, gradient=_canonical_gradient)
    def from_canonical(cls, h: ArrayLike, P: ArrayLike) -> Self:
        """Build the normal with precision `P` and mean ``P^-1 h``, as Gibbs steps need."""
        h, cov = _H.take(h, "raise"), Covariance.from_precision(P)
        mean = cov.astype(np.float64)._transform(_MULTIPLY, h, "h")
        self = cls(mean.astype(np.result_type(h, cov.dtype)), cov)
        vars(self).update(_origin="from_canonical", _h=h)
        return self

    @property
    def _canonical(self) -> tuple[NDArray[Any], NDArray[Any]]:
        P = self._values["cov"].precision
        return vars(self).get("_h", (P @ self.mean[..., None])[..., 0]), P

    def _constructor(self) -> tuple[Any, Mapping[str, Any]]:
        if self._origin:
            return type(self).from_canonical, dict(zip("hP", self._canonical, strict=True))
        return super()._constructor()

    def _gradient(self, *parts: Any) -> Any:
        if not self._origin:
            return super()._gradient(*parts)
        d_mean, d_precision = parts
        d_h, cov = np.zeros(self._canonical[0].shape), self._values["cov"]
        operands = [d_mean, self.mean, cov._packed, d_h, d_precision, cov._d]
        apply(_THROUGH_MEAN, operands, self.batch_shape, F64)
        return CanonicalGradient(d_h, d_precision)

    def _var(self) -> Any:
        return self._values["cov"]._variances

    def _entropy(self) -> Any:
        cov = self._values["cov"].astype(np.float64)
        return (cov.rank * (1 + np.log(2 * np.pi)) + cov.logdet) / 2

    def _bounds(self, tail: NDArray[Any]) -> tuple[Any, Any]:
        return symmetric_bounds(self.mean, self._var(), Normal().isf(tail))
