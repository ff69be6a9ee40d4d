"""Azzalini's form of the multivariate skew normal, and its conversion in compiled code."""

from typing import Any, NamedTuple

import numpy as np

from nbdist._core.compiled import covariance as compiled_covariance
from nbdist._core.compiled import member
from nbdist._core.covariance import Covariance
from nbdist._core.family import Family
from nbdist._core.parameters import REAL, MatrixParameter, Parameter
from nbdist._jit import Array, Real, kernel, zero
from nbdist._jit.scratch import fill_nan
from nbdist.kernels import multivariate_extended_skew_normal as extended
from nbdist.kernels.multivariate_skew import shift


class Azzalini(NamedTuple):
    """The parameters of Azzalini's form, as R's ``sn`` takes them."""

    xi: Any
    Omega: Any
    alpha: Any
    tau: Any


class AzzaliniForm(Family):
    """Checks the parameters of Azzalini's form, under their own names."""

    xi = Parameter(REAL, "d")
    Omega = MatrixParameter("d")
    alpha = Parameter(REAL, "d")
    tau = Parameter(REAL)
    event_axes = "d"
    kernels = extended

    def cholesky_form(self) -> tuple[Any, ...]:
        """Return `alpha`, `loc`, `scale` and `tau` in the Cholesky form."""
        xi, Omega, _, tau = self._values.values()
        return self._field("from_azzalini"), xi, Omega, tau


@kernel(allocates=True)
def _turned(xi: Array, packed: Array, alpha: Array, tau: Real) -> Array:
    d = compiled_covariance.dimension(packed)
    if xi.shape != (d,) or alpha.shape != (d,):
        raise ValueError("xi, Omega and alpha differ in dimension")
    out = np.empty(d, type(zero(xi, packed, alpha, tau)))
    extended.from_azzalini(alpha, packed, out)
    return out


@kernel(allocates=True)
def plain_from_azzalini(cls: Any, xi: Array, Omega: Any, alpha: Array, tau: Real) -> Any:
    scale = compiled_covariance.as_covariance(Omega)
    turned = _turned(xi, member(scale, "packed"), alpha, 0.0)
    if tau != 0.0:
        fill_nan(turned)
    return cls(turned, xi, scale)


@kernel(allocates=True)
def extended_from_azzalini(cls: Any, xi: Array, Omega: Any, alpha: Array, tau: Real) -> Any:
    scale = compiled_covariance.as_covariance(Omega)
    return cls(_turned(xi, member(scale, "packed"), alpha, tau), xi, scale, tau)


@kernel(allocates=True)
def mesn_from_azzalini(cls: Any, xi: Array, Omega: Any, alpha: Array, tau: Real) -> Any:
    packed = member(compiled_covariance.as_covariance(Omega), "packed")
    turned = _turned(xi, packed, alpha, tau)
    d = len(turned)
    loading, loc = np.empty(d, turned.dtype), xi.astype(turned.dtype)
    root = np.empty((d, d), turned.dtype)
    extended.to_mesn(turned, packed, loading, root)
    shift(loc, -tau, loading)
    return cls(loading, loc, Covariance.from_cholesky(root), tau)
