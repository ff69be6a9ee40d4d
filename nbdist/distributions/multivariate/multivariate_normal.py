"""The multivariate normal distribution."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nbdist._core import ordering
from nbdist._core.covariance import packing
from nbdist._core.covariance.covariance import Covariance
from nbdist._core.domains import REAL
from nbdist._core.methods import method
from nbdist._core.parameters import MatrixParameter, Parameter, Singular
from nbdist._engine import labels
from nbdist._engine.apply import apply
from nbdist._engine.arrays import F64
from nbdist._jit import Array, kernel, like
from nbdist._jit.classes.covariance import unpacked
from nbdist._jit.classes.types import get_field
from nbdist._jit.loops.formula import VECTOR, Role, Slot
from nbdist.distributions.multivariate._elliptical import Elliptical, symmetric_bounds
from nbdist.distributions.multivariate._unfactored import StackParameter
from nbdist.distributions.multivariate.multivariate_t import MultivariateT
from nbdist.distributions.univariate.normal import Normal
from nbdist.kernels import multivariate_normal
from nbdist.kernels.covariance import dense

_H = Parameter(REAL, "d")
_H.name = "h"
_THROUGH_MEAN = packing.formula(
    dense.unpack,
    multivariate_normal.add_canonical_gradient,
    *(VECTOR, VECTOR, Slot(Role.ADD, 1), Slot(Role.ADD, 2)),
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
    mean = np.empty(len(h), type(unpacked(cov).size() * like(h, 1.0)))
    unpacked(cov).multiply(h, mean)
    return cls(mean, cov)


@kernel(allocates=True)
def _canonical_gradient(dist: Any, d_mean: Array, d_precision: Array) -> CanonicalGradient:
    d_h, work = np.zeros(len(d_mean)), np.empty(len(d_mean))
    cov = dense.unpack(get_field(dist, "cov"))
    multivariate_normal.add_canonical_gradient(cov, d_mean, dist.mean, d_h, d_precision, work)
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
        numbers, which use its own cutoff, project points on the support and count all d
        dimensions in Z; or an error.

    Examples
    --------
    >>> dist = nbdist.MultivariateNormal([0.0, 0.0], [[1.0, 0.5], [0.5, 2.0]])
    >>> dist.logpdf([[0.0, 0.0], [1.0, -1.0]]).round(4)
    array([-2.1177, -3.2605])
    """

    mean: Parameter = Parameter(REAL, "d")
    cov: MatrixParameter = StackParameter("d", elliptical=True)
    singular: Singular = Singular("spark", "raise", default="subspace")
    kernels = multivariate_normal
    _centre, _matrix = "mean", "cov"

    @classmethod
    @method(compiled=_from_canonical, gradient=_canonical_gradient)
    def from_canonical(cls, h: ArrayLike, P: ArrayLike) -> Self:
        """Build the normal with precision `P` and mean ``P^-1 h``, as Gibbs steps need."""
        cov = Covariance.from_precision(P)
        known, moves = dict(cov.labels), ordering.under("P", cov.moves, "d")
        if labels.may_have(h):
            h, more = _H.match(known, h)
            moves += more
        shift, cov = _H.validate(h, "raise"), cov.labelled({}) if known else cov
        if shift.shape[-1] != cov.dimension:
            raise ValueError(f"h has shape {shift.shape}, but P has shape {cov.shape}")
        mean = cov.astype(np.float64).multiply(shift).astype(np.result_type(shift, cov.dtype))
        self = cls._build({"mean": mean, "cov": cov}, known)
        vars(self).update(_h=shift, _moves=tuple(moves))
        return self

    @classmethod
    def predictive(cls, x: ArrayLike, *, progress: bool = False) -> MultivariateT:
        """Return the distribution of a new row, given rows `x` of a normal with unknown parameters.

        It is a t, whose `pvalue` is exactly uniform for any number of rows above d. A fitted
        normal's is too small, as it ignores the error of the fit.
        """
        from nbdist._fit import driver
        from nbdist._fit.elliptical.estimation import predictive

        way = driver.Method(predictive, MultivariateT, True)
        name = f"{cls.__name__}.predictive"
        return driver.reported(name, progress, lambda: driver.fit(MultivariateT, x, None, {}, way))

    @property
    def _canonical(self) -> tuple[NDArray[Any], NDArray[Any]]:
        P = self._values["cov"].precision
        return vars(self).get("_h", (P @ self._values["mean"][..., None])[..., 0]), P

    def _constructor(self) -> tuple[Any, Mapping[str, Any]]:
        if self._built_by:
            return type(self).from_canonical, dict(zip("hP", self._canonical, strict=True))
        return super()._constructor()

    def _gradient_type(self) -> Callable[..., Any]:
        if not self._built_by:
            return super()._gradient_type()
        shapes, mean, cov = (
            (self._canonical[0].shape, self.batch_shape),
            self._values["mean"],
            self._values["cov"],
        )

        def in_h_and_P(d_mean: Array, d_precision: Array) -> CanonicalGradient:
            d_h = np.zeros(shapes[0])
            operands = [cov.packed, d_mean, mean, d_h, d_precision, cov.dimension]
            apply(_THROUGH_MEAN, operands, shapes[1], F64)
            return CanonicalGradient(d_h, d_precision)

        return in_h_and_P

    def _as_number(self, loc: Array, scale: Array) -> Normal:
        return Normal(loc, scale)

    def _var(self) -> Any:
        return self._values["cov"].variances  # the kernel would factor an `Unfactored` stack

    def _bounds(self, tail: NDArray[Any]) -> tuple[Any, Any]:
        return symmetric_bounds(self.mean, self._var(), Normal().isf(tail))
