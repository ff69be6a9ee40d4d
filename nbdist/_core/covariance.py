"""A covariance matrix, factored once."""

import operator
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from nbdist._core import packing
from nbdist._core.immutable import Immutable, index_batch, show
from nbdist._core.packing import CHOLESKY, DIAGONAL, MATRIX, PRECISION, Form
from nbdist._engine import arrays
from nbdist._engine.apply import apply
from nbdist._engine.arrays import F32, F64
from nbdist._engine.formula import FACTOR, NEW_FACTOR, VECTOR, WORK, Formula, Role, Slot
from nbdist.kernels import covariance, factoring, forms

_OUT = Slot(Role.WRITE, 1)
_WHITEN = Formula(covariance.whiten_point, (VECTOR, FACTOR, _OUT, WORK))
_COLORIZE = Formula(covariance.colorize_point, (VECTOR, FACTOR, _OUT))
_SOLVE = Formula(covariance.solve_point, (VECTOR, FACTOR, _OUT, WORK))
_PROJECTED = Formula(factoring.as_projected, (FACTOR, NEW_FACTOR))
_ROOT = Formula(forms.root, (FACTOR, Slot(Role.WRITE, 2)))
_CHOLESKY = Formula(forms.lower_root, _ROOT.slots)


class Covariance(Immutable):
    """A positive semidefinite matrix, or a stack of them, checked and factored once.

    It goes wherever a distribution takes a covariance or scale matrix. Rank is decided on the
    correlation matrix, so units never change it.

    Parameters
    ----------
    matrix : array_like, shape (..., d, d)

    Examples
    --------
    >>> cov = nbdist.Covariance([[4.0, 2.0], [2.0, 10.0]])
    >>> cov.cholesky
    array([[2., 0.],
           [1., 3.]])
    >>> cov.whiten([2.0, 4.0])
    array([1., 1.])
    """

    _packed: NDArray[np.float64]
    _form: Form
    _d: int
    _given_dtype: np.dtype[Any]
    dtype: np.dtype[Any]
    """float32 or float64."""

    def __init__(self, matrix: ArrayLike) -> None:
        self._factor(MATRIX, matrix, "matrix")

    @classmethod
    def from_cholesky(cls, L: ArrayLike) -> Self:
        """Build ``L @ L.T`` from a lower triangular `L` with a positive diagonal."""
        return cls._from(CHOLESKY, L, "L")

    @classmethod
    def from_precision(cls, P: ArrayLike) -> Self:
        """Build the inverse of a positive definite `P`."""
        return cls._from(PRECISION, P, "P")

    @classmethod
    def from_diagonal(cls, variances: ArrayLike) -> Self:
        """Build a diagonal matrix, which costs O(d) to store and O(d) a point."""
        return cls._from(DIAGONAL, variances, "variances")

    @classmethod
    def _from(cls, form: Form, value: ArrayLike, name: str, *needs: float) -> Self:
        self = object.__new__(cls)
        self._factor(form, value, name, *needs)
        return self

    def _factor(self, form: Form, value: ArrayLike, name: str, *needs: float) -> None:
        given, state = arrays.floats(value, name), self.__dict__
        state["_packed"], state["_form"] = packing.pack(form, given, name, *needs), form
        state["_d"] = given.shape[-1]
        state["dtype"] = state["_given_dtype"] = F64 if given.itemsize == 8 else F32

    @classmethod
    def _adopt(cls, packed: NDArray[Any], form: Form, d: int, **changes: Any) -> Self:
        """Wrap an array that is already packed."""
        self = object.__new__(cls)
        dtype = arrays.float_type(packed.dtype)
        vars(self).update(_form=form, _d=d, _given_dtype=dtype, dtype=dtype)
        vars(self).update(changes, _packed=packed.astype(np.float64, copy=False))
        return self

    def _replace(self, packed: NDArray[Any] | None = None, **changes: Any) -> Self:
        changes = {"_given_dtype": self._given_dtype, "dtype": self.dtype} | changes
        return self._adopt(
            self._packed if packed is None else packed, self._form, self._d, **changes
        )

    def _projected(self) -> Self:
        packed = np.empty_like(self._packed)
        apply(_PROJECTED, [self._packed, packed], self.batch_shape, F64)
        return self._replace(packed)

    def _result(self, value: NDArray[Any]) -> Any:
        return np.array(value, self.dtype)[()]

    @property
    def _given(self) -> NDArray[np.float64]:
        return packing.parts(self._packed, self._form, self._d)[2]

    @property
    def _variances(self) -> NDArray[np.float64]:
        if self._form is DIAGONAL:
            return self._given
        if self._form is MATRIX:
            return np.diagonal(self._given, axis1=-2, axis2=-1)
        return np.square(self._root).sum(-1)

    @property
    def _root(self) -> NDArray[np.float64]:
        """Return F, with ``F F.T`` the matrix and zeros past the rank."""
        return self._read(_ROOT)

    def _read(self, formula: Formula) -> NDArray[np.float64]:
        matrix = np.empty((*self.batch_shape, self._d, self._d))
        apply(formula, [self._packed, matrix], self.batch_shape, F64)
        return matrix

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The shape of the stack."""
        return self._packed.shape[:-1]

    @property
    def matrix(self) -> NDArray[Any]:
        """The matrix."""
        if self._form is MATRIX:
            return self._result(self._given)
        if self._form is DIAGONAL:
            return self._result(self._given[..., None] * np.eye(self._d))
        root = self._root
        return self._result(root @ root.mT)

    @property
    def cholesky(self) -> NDArray[Any]:
        """The lower triangular L with ``L @ L.T`` the matrix."""
        return self._result(self._read(_CHOLESKY))

    @property
    def precision(self) -> NDArray[Any]:
        """The inverse; the pseudo-inverse of a singular matrix."""
        if self._form is PRECISION:
            return self._result(self._given)
        identity = np.eye(self._d).reshape(self._d, *[1] * len(self.batch_shape), self._d)
        rows = np.moveaxis(self.whiten(identity), 0, -2)
        return self._result(rows @ rows.mT)

    @property
    def rank(self) -> Any:
        """The rank."""
        return self._packed[..., covariance.RANK].astype(int)[()]

    @property
    def logdet(self) -> Any:
        """The logarithm of the determinant; of the pseudo-determinant if singular."""
        return self._result(self._packed[..., covariance.LOGDET])

    def whiten(self, x: ArrayLike) -> NDArray[Any]:
        """Return z with ``colorize(z) == x``, along the last axis: ``L^-1 x`` at full rank.

        For a singular matrix, `x` is projected on the support and z is zero past the rank.
        """
        return self._transform(_WHITEN, x, "x")

    def colorize(self, z: ArrayLike) -> NDArray[Any]:
        """Give white noise this covariance, along the last axis: ``L z`` at full rank."""
        return self._transform(_COLORIZE, z, "z")

    def solve(self, b: ArrayLike) -> NDArray[Any]:
        """Return ``precision @ b``, along the last axis."""
        return self._transform(_SOLVE, b, "b")

    def _transform(self, formula: Formula, value: ArrayLike, name: str) -> NDArray[Any]:
        x = arrays.source(value, name)
        if x.shape[-1:] != (self._d,):
            raise ValueError(f"{name} has shape {x.shape}, but the matrix is {(self._d, self._d)}")
        shape = arrays.broadcast(**{name: x.shape[:-1]}, matrix=self.batch_shape)
        out = np.empty((*shape, self._d), arrays.promote(self.dtype, arrays.precision(value, x)))
        apply(formula, [x, self._packed, out, self._d][: len(formula.slots)], shape, out.dtype)
        return out

    def astype(self, dtype: DTypeLike) -> Self:
        """Return it for use in float32 or float64. The factor and the rank are kept."""
        return self._replace(dtype=arrays.float_type(dtype))

    def __getitem__(self, index: Any) -> Self:
        np.broadcast_to(0, self.batch_shape)[index]
        return self._replace(index_batch(self._packed, 1, self.batch_shape, index))

    def __reduce__(self) -> tuple[Any, ...]:
        if self.dtype != self._given_dtype:
            original = self.astype(self._given_dtype)
            return operator.methodcaller("astype", self.dtype.name), (original,)
        build = type(self) if self._form is MATRIX else getattr(type(self), self._form.method)
        return build, (self._result(self._given),)

    def __repr__(self) -> str:
        method = "" if self._form is MATRIX else f".{self._form.method}"
        return f"Covariance{method}({show(self._result(self._given))})"
