"""Linear maps and conditioning of a `Covariance`, in float64 and over batches."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from nbdist._core.covariance import packing
from nbdist._core.covariance.covariance import Covariance
from nbdist._core.covariance.structures import MATRIX, Form
from nbdist._engine.apply import apply
from nbdist._engine.arrays import F32, F64, Floats
from nbdist._jit.loops.formula import FACTOR, NEW_FACTOR, NUMBER, RESULT, VECTOR, Role, Slot
from nbdist.kernels.covariance import maps

Indices: TypeAlias = NDArray[np.intp]

_INDICES = Slot(Role.BITS, 1, dense=True)


def length(v: Floats, first: Any = 0.0) -> Floats:
    """Return the length of ``(first, *v)`` along the last axis, without overflow."""
    return np.hypot(first, np.hypot.reduce(v, axis=-1, initial=0.0))


def _times(M: Floats, v: Floats) -> Floats:
    return v @ M.T if M.ndim == 2 else (M @ v[..., None])[..., 0]


def _signs(upper: Floats) -> Floats:
    return np.copysign(1.0, np.diagonal(upper, axis1=-2, axis2=-1))[..., None, :]


def lower(rows: Floats) -> Floats:
    """Return the Cholesky factor of ``rows @ rows.T``, for independent rows."""
    upper: Any = np.linalg.qr(rows.mT, mode="r")
    return upper.mT * _signs(upper) + 0.0


def rotate(rows: Floats, v: Floats) -> Floats:
    """Rotate a whitened vector into the basis in which `rows` becomes ``[lower(rows), 0]``."""
    basis, upper = np.linalg.qr(rows.mT, mode="complete")
    basis[..., : rows.shape[-2]] *= _signs(upper)
    return _times(basis.mT, v)


class _Map:
    """The base of the maps. For `Multiples`, they map the stored matrix and scale the result."""

    cov: Covariance

    def __init__(self, source: Covariance) -> None:
        self._source, self._factor = source.shared.unprojected(), source.fields()[1:]
        # The float64 factor of a float32 matrix is as good as any, unless its rank was decided.
        self._is_float32 = bool(
            source.given_dtype == F32 and np.any(self._source.rank < source.dimension)
        )

    def _blank(self, form: Form, d: int, batch: tuple[int, ...]) -> Covariance:
        k = 0 if form is MATRIX else self._source.factors
        shape = (*batch, form.structure.sizes(d, k).packed)
        packing.require_room(shape)
        return Covariance.from_packed(np.empty(shape), form, d, k)

    def _run(self, generic: Any, result: Covariance, *operands: tuple[Slot, Any]) -> None:
        function = generic.on_packed(self._source.form.structure)
        first, last = (FACTOR, self._source.packed), (NEW_FACTOR, result.packed)
        packing.run(function, "the result's matrix", result.batch_shape, first, *operands, last)
        self.cov = result.scaled(*self._factor) if self._factor else result


class Selection(_Map):
    """The map that keeps some coordinates. `cov` is their covariance."""

    def __init__(self, source: Covariance, indices: Indices) -> None:
        super().__init__(source)
        self._indices, form = indices, source.form.derived
        result = self._blank(form, len(indices), self._source.batch_shape)
        self._run(maps.marginal, result, (_INDICES, indices), (NUMBER, self._is_float32))

    def __call__(self, v: Floats) -> Floats:
        return v[..., self._indices]

    def rotate(self, v: Floats) -> Floats:
        """Return a whitened vector in the result's whitened coordinates, then in those it drops."""
        if self._source.is_diagonal:
            return np.concatenate([self(v), np.delete(v, self._indices, -1)], -1)
        return rotate(self._source.root[..., self._indices, :], v)


class Product(_Map):
    """The map that multiplies by a matrix. `cov` is the product's covariance."""

    def __init__(self, source: Covariance, A: NDArray[Any]) -> None:
        super().__init__(source)
        self._A = np.asarray(A, F64)
        batch = np.broadcast_shapes(A.shape[:-2], self._source.batch_shape)
        operands = (
            (Slot(Role.READ, 2), self._A),
            (NUMBER, self._is_float32),
            (NUMBER, A.dtype == F32),
        )
        self._run(maps.affine, self._blank(MATRIX, A.shape[-2], batch), *operands)

    def __call__(self, v: Floats) -> Floats:
        return _times(self._A, v)

    def rotate(self, v: Floats) -> Floats:
        """Return a whitened vector in the result's whitened coordinates, then in those it drops."""
        if self._source.is_diagonal:
            return rotate(self._A * np.sqrt(self._source.variances)[..., None, :], v)
        return rotate(self._A @ self._source.root, v)


class Regression(_Map):
    """The regression of the `rest` of the coordinates on the `given` ones, which have `errors`.

    `cov` is the residuals' covariance, and `rank` that of the given coordinates' own.
    """

    def __init__(self, source: Covariance, given: Indices, rest: Indices, errors: Floats) -> None:
        super().__init__(source)
        self.given, self.rest = given, rest
        form, batch = source.form.derived, self._source.batch_shape
        self._block = self._blank(form, len(given), batch)
        self._gain = np.empty((*batch, len(rest), self._block.sizes.latent))
        self._run(
            maps.regress,
            self._blank(form, len(rest), batch),
            *[(_INDICES, given), (_INDICES, rest), (VECTOR, errors), (NUMBER, self._is_float32)],
            *[(NEW_FACTOR, self._block.packed), (Slot(Role.WRITE, 2), self._gain)],
        )
        self.rank = self._block.rank

    def observe(self, x: Floats, loc: Floats, rounding: float = 0.0) -> tuple[Floats, Floats]:
        """Whiten values of the given coordinates. Also return the lengths; NaN off the support."""
        block = self._block
        batch = np.broadcast_shapes(x.shape[:-1], loc.shape[:-1], block.batch_shape)
        whitened, lengths = np.empty((*batch, block.sizes.observed)), np.empty(batch)
        slots = VECTOR, VECTOR, NUMBER, Slot(Role.WRITE, 1), RESULT
        formula = packing.formula(block.form.unpack, maps.observe, *slots)
        apply(formula, [block.packed, x, loc, np.array(rounding), whitened, lengths], batch, F64)
        return whitened, lengths / self._factor[0] if self._factor else lengths

    def predict(self, whitened: Floats) -> Floats:
        """Return the conditional mean of `rest` minus its location, from `observe`'s result."""
        return _times(self._gain, whitened[..., : self._gain.shape[-1]])

    def rotate(self, v: Floats) -> Floats:
        """Return a whitened vector in the coordinates of `observe`, then in those of `cov`."""
        order = np.r_[self.given, self.rest]
        if self._source.is_diagonal:
            return v[..., order]
        return rotate(self._source.root[..., order, :], v)
