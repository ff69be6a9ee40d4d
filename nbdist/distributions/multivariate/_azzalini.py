"""Azzalini's form of the multivariate skew normal, and its conversion in compiled code."""

from typing import Any, NamedTuple

import numpy as np

from nbdist._core.covariance import packing
from nbdist._core.covariance.covariance import Covariance
from nbdist._core.domains import POSITIVE_OR_INFINITE, REAL
from nbdist._core.family import Family
from nbdist._core.parameters import MatrixParameter, Parameter
from nbdist._engine.apply import apply
from nbdist._engine.arrays import F64, Floats
from nbdist._jit import Array, Real, kernel, zero
from nbdist._jit.classes.covariance import as_covariance, unpacked
from nbdist._jit.loops.formula import VECTOR, Role, Slot
from nbdist._jit.scratch import fill_nan
from nbdist.kernels import multivariate_extended_skew_normal as extended
from nbdist.kernels.covariance.protocol import Factored
from nbdist.kernels.linalg.vectors import shift


class Azzalini(NamedTuple):
    """The parameters of Azzalini's form, as R's ``sn`` takes them."""

    xi: Floats
    Omega: Floats
    alpha: Floats
    tau: Floats


class _Form(Family):
    """Checks the parameters of Azzalini's form, under their own names."""

    xi: Parameter = Parameter(REAL, "d")
    Omega: MatrixParameter = MatrixParameter("d")
    alpha: Parameter = Parameter(REAL, "d")
    event_axes = "d"

    def as_member_of(self, cls: Any) -> Any:
        """Return the same law in a class of the Cholesky form."""
        xi, Omega, alpha = (self._values[name] for name in _Form._parameters)
        batch = self._batch_of(("alpha", "Omega"))
        turned = np.empty(batch + self.event_shape)
        formula = packing.formula(
            Omega.form.unpack, extended.from_azzalini, VECTOR, Slot(Role.WRITE, 1)
        )
        apply(formula, [Omega.packed, alpha, turned], batch, F64)
        rest = {k: value for k, value in self._values.items() if k not in _Form._parameters}
        return cls._build({"alpha": turned, "loc": xi, "scale": Omega} | rest, self._labels)


class AzzaliniForm(_Form):
    """That of a skew normal."""

    tau: Parameter = Parameter(REAL)


class AzzaliniTForm(_Form):
    """That of a skew-t."""

    df: Parameter = Parameter(POSITIVE_OR_INFINITE)


@kernel(allocates=True)
def _turned(xi: Array, Omega: Factored, alpha: Array, tau: Real) -> Array:
    if xi.shape != (Omega.d,) or alpha.shape != (Omega.d,):
        raise ValueError("xi, Omega and alpha differ in dimension")
    out = np.empty(Omega.d, type(zero(xi, Omega.size(), alpha, tau)))
    extended.from_azzalini(Omega, alpha, out)
    return out


@kernel(allocates=True)
def plain_from_azzalini(cls: Any, xi: Array, Omega: Any, alpha: Array, tau: Real) -> Any:
    scale = as_covariance(Omega)
    turned = _turned(xi, unpacked(scale), alpha, 0.0)
    if tau != 0.0:
        fill_nan(turned)
    return cls(turned, xi, scale)


@kernel(allocates=True)
def extended_from_azzalini(cls: Any, xi: Array, Omega: Any, alpha: Array, tau: Real) -> Any:
    scale = as_covariance(Omega)
    return cls(_turned(xi, unpacked(scale), alpha, tau), xi, scale, tau)


@kernel(allocates=True)
def t_from_azzalini(cls: Any, xi: Array, Omega: Any, alpha: Array, df: Real) -> Any:
    scale = as_covariance(Omega)
    return cls(df, _turned(xi, unpacked(scale), alpha, df), xi, scale)


@kernel(allocates=True)
def mesn_from_azzalini(cls: Any, xi: Array, Omega: Any, alpha: Array, tau: Real) -> Any:
    scale = unpacked(as_covariance(Omega))
    turned = _turned(xi, scale, alpha, tau)
    d = len(turned)
    loading, loc = np.empty(d, turned.dtype), xi.astype(turned.dtype)
    root = np.empty((d, d), turned.dtype)
    extended.to_mesn(scale, turned, loading, root)
    shift(loc, -tau, loading)
    return cls(loading, loc, Covariance.from_cholesky(root), tau)
