"""Marginals, conditionals and affine maps of the vector families."""

import math
import numbers
from collections.abc import Hashable, Sequence
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nbdist._core.covariance.covariance import Covariance
from nbdist._core.covariance.maps import Indices, Product, Regression, Selection
from nbdist._core.distribution import UnivariateDistribution
from nbdist._core.methods import method
from nbdist._engine import arrays, labels
from nbdist._engine.arrays import F64, Floats
from nbdist._engine.labelled import labelled
from nbdist._jit.classes import maps as compiled
from nbdist.distributions.multivariate._joint_cdf import WithJointCdf

Image: TypeAlias = Selection | Product
Choice: TypeAlias = ArrayLike | slice | Sequence[Hashable]


def in_precision(dist: Any, dtype: np.dtype[Any]) -> Any:
    """Return a distribution that was worked out in float64 in the precision of its inputs."""
    return dist if dist.dtype == dtype else dist.astype(dtype)


def _positions(names: list[Any], columns: tuple[Any, ...] | None) -> Indices:
    if columns is None:
        raise TypeError(
            f"indices must be integers or a boolean mask, not {type(names[0]).__name__}:"
            " this distribution has no columns"
        )
    for name in names:
        if not isinstance(name, numbers.Integral) and columns.count(name) != 1:
            raise ValueError(f"{name!r} does not name one of the columns {columns}")
    return np.array([k if isinstance(k, numbers.Integral) else columns.index(k) for k in names])


def coordinates(indices: Any, d: int, columns: tuple[Any, ...] | None = None) -> Indices:
    """Return distinct coordinates from 0 to d - 1, given positions, names, a mask or a slice."""
    given = np.arange(d)[indices] if isinstance(indices, slice) else np.atleast_1d(indices)
    if given.dtype.kind == "b":
        if given.shape != (d,):
            raise ValueError(f"the mask has shape {given.shape}, but there are {d} coordinates")
        mask = labels.matched({"d": columns} if columns else {}, "the mask", indices, "d")
        given = np.flatnonzero(mask)
    elif given.size and given.dtype.kind not in "iu":
        given = _positions(list(indices) if np.ndim(indices) else [indices], columns)
    if given.ndim != 1:
        raise ValueError(f"indices has shape {given.shape}, but must be a flat list")
    if np.any(outside := (given < -d) | (given >= d)):
        raise ValueError(f"index {given[outside][0]} is out of range for {d} coordinates")
    chosen = given.astype(np.intp) % d
    if np.any(repeated := np.bincount(chosen) > 1):
        raise ValueError(f"indices must be distinct, but {np.argmax(repeated)} is repeated")
    return chosen


def _finite(value: ArrayLike, name: str) -> tuple[NDArray[Any], np.dtype[Any] | None]:
    """Return an argument as an array, and the precision that it asks for."""
    array = arrays.floats(value, name)
    arrays.require_finite(array, name)
    return array, arrays.precision(value, array)


class Closed(WithJointCdf):
    """A vector family with a centre and a matrix, whose parts and images are in the family.

    These operations move the centre and the matrix as they would a normal's. The hooks give
    whatever else changes.

    The result is always a vector family, also for one coordinate. A marginal or a conditional keeps
    a diagonal or low-rank matrix so. Any other result is dense, and its gradient is in the matrix.
    """

    def _mapped(self, image: Image) -> dict[str, Any]:
        """Return the other parameters that a linear map changes."""
        return {}

    def _as_number(self, loc: Floats, scale: Floats) -> Any:
        """Return a distribution of one coordinate, with that centre and root, as univariate."""
        raise NotImplementedError

    @property
    def _factored(self) -> Covariance:
        if not self.valid:
            self.check()
        return self._values[self._matrix].astype(F64)

    def _coordinates_of(self, indices: Choice) -> Indices:
        if self._labels.get("d") is labels.UNKNOWN and np.asarray(indices).dtype.kind == "b":
            labels.match(dict(self._labels), "the mask", indices, "d")
        return coordinates(indices, self.event_shape[0], self.columns)

    def _labels_of(self, chosen: Indices) -> labels.Labels:
        """Return the labels of a distribution of some of the coordinates."""
        columns = self.columns
        return self._labels | ({"d": tuple(columns[k] for k in chosen)} if columns else {})

    def _rebuild(
        self, cls: Any, changes: dict[str, Any], dtype: np.dtype[Any], known: labels.Labels
    ) -> Any:
        return in_precision(cls._build(self._values | changes, known), dtype)

    def _image(self, image: Image, b: Any, dtype: np.dtype[Any], known: labels.Labels) -> Any:
        changes = {self._centre: image(self._float64(self._centre)) + b, self._matrix: image.cov}
        return self._rebuild(type(self), changes | self._mapped(image), dtype, known)

    @method(compiled=compiled.type_marginal)
    def marginal(self, indices: Choice) -> Self:
        """Return the distribution of ``X[indices]``, in the same family.

        Parameters
        ----------
        indices : positions, names from `columns`, a boolean mask or a slice
            Distinct coordinates, in the order that the result is to have them. An integer is
            always a position, and a negative one counts from the end.
        """
        chosen = self._coordinates_of(indices)
        if not chosen.size:
            raise ValueError("indices must name at least one coordinate")
        return self._image(
            Selection(self._factored, chosen), 0.0, self.dtype, self._labels_of(chosen)
        )

    @method(compiled=compiled.type_affine)
    def affine(self, A: ArrayLike, b: ArrayLike = 0.0) -> Self:
        """Return the distribution of ``A @ X + b``, in the same family.

        Parameters
        ----------
        A : array_like, shape (..., m, d)
            Rows that depend on each other give a singular matrix, which the distribution's
            `singular` must allow. A frame's index gives the result's `columns`.
        b : array_like of shape (..., m), or a number
        """
        known = dict(self._labels)
        A, b = labels.matched(known, "A", A, "md"), labels.matched(known, "b", b, "m")
        known = {"d" if key == "m" else key: each for key, each in known.items() if key != "d"}
        (A, first), (b, second) = _finite(A, "A"), _finite(b, "b")
        if A.ndim < 2 or A.shape[-1:] != self.event_shape or not A.shape[-2]:
            d = self.event_shape[0]
            raise ValueError(f"A has shape {A.shape}, but must have shape (..., m, {d}), m >= 1")
        if b.ndim and b.shape[-1] != A.shape[-2]:
            raise ValueError(f"A has shape {A.shape}, but b has shape {b.shape}")
        arrays.broadcast(A=A.shape[:-2], b=b.shape[:-1], parameters=self.batch_shape)
        with np.errstate(over="ignore", invalid="ignore"):
            image = Product(self._factored, A)
            if self._kind.singular == "raise" and np.any(lacking := image.cov.rank < A.shape[-2]):
                where, name = arrays.first_index(lacking)[1], type(self).__name__
                raise ValueError(
                    f"the rows of A{where} depend on each other, so the result is singular,"
                    f" and this {name} must have full rank"
                )
            return self._image(image, b, arrays.promote(self.dtype, first, second), known)

    def project(self, w: ArrayLike | Hashable) -> UnivariateDistribution:
        """Return the univariate distribution of ``w . X``, which has `cdf` and `ppf`.

        Parameters
        ----------
        w : array_like of shape (..., d), or one coordinate's position or name
            Rows give a batch.
        """
        return self._project(w, False)

    def _project(self, w: Any, excused: Any) -> UnivariateDistribution:
        """Return `project(w)`. An `excused` element may be constant, and gets the least scale."""
        given: Any = w
        if np.ndim(given) == 0 or (type(w) is tuple and w in (self.columns or ())):
            is_name = not isinstance(w, numbers.Integral)
            line = self.marginal(_positions([w], self.columns) if is_name else [given])
        else:
            known = dict(self._labels)
            weights = _finite(labels.matched(known, "w", w, "d"), "w")[0]
            if weights.shape[-1:] != self.event_shape:
                raise ValueError(
                    f"w has shape {weights.shape}, but a point has shape {self.event_shape}"
                )
            if np.any(constant := np.asarray(~weights.any(-1))):
                raise ValueError(f"w{arrays.first_index(constant)[1]} is all zeros")
            line = self.affine(labelled(weights[..., None, :], labels.of_batch(known), "md"))
        scale = abs(line._factored.shared.root[..., 0, 0]) * math.prod(line._factored.fields()[1:])
        scale = np.where(excused & (scale == 0), np.finfo(line.dtype).tiny, scale)
        if np.any(constant := scale == 0):
            where = arrays.first_index(constant)[1]
            raise ValueError(f"the matrix{where} has no variance in that direction")
        result = line._as_number(line._float64(self._centre)[..., 0], np.asarray(scale))
        if known := labels.of_batch(line._labels):
            result = result._with(result._values, known)
        return in_precision(result, line.dtype)


class Conditional(Closed):
    """A closed family whose conditionals are in it too, or in a wider one."""

    def _conditioned(
        self, regression: Regression, whitened: Floats, lengths: Floats
    ) -> tuple[Any, dict[str, Any]]:
        """Return the conditional's class, and the other parameters that change."""
        return type(self), {}

    @method(compiled=compiled.type_conditional)
    def conditional(self, indices: Choice, values: ArrayLike) -> "Conditional":
        """Return the distribution of the other coordinates, given ``X[indices] == values``.

        They keep their order. A skew normal's conditional is an extended one.

        Parameters
        ----------
        indices : positions, names from `columns`, a boolean mask or a slice
            Distinct coordinates, but not all.
        values : array_like, shape (..., len(indices))
            Rows give a batch. They must lie on the support, also under ``singular="spark"``.
        """
        d = self.event_shape[0]
        given = self._coordinates_of(indices)
        rest = np.delete(np.arange(d), given)
        if not rest.size:
            raise ValueError(f"indices must leave at least one of the {d} coordinates free")
        known = self._labels_of(given)
        x, asked = _finite(labels.matched(known, "values", values, "d"), "values")
        known = {key: each for key, each in known.items() if key != "d"} | self._labels_of(rest)
        x, dtype = np.atleast_1d(x).astype(F64), arrays.promote(self.dtype, asked)
        if x.shape[-1] != given.size:
            raise ValueError(f"values has shape {x.shape}, but indices has shape {given.shape}")
        batch = arrays.broadcast(values=x.shape[:-1], parameters=self.batch_shape)
        centre = self._float64(self._centre)
        if not given.size:
            unmoved = np.broadcast_to(centre, (*batch, d))
            return self._rebuild(type(self), {self._centre: unmoved}, self.dtype, known)
        epsilon = max(float(np.finfo(each).eps) for each in (self.dtype, asked or F64))
        # A singular result's support is placed only as well as the values were rounded.
        errors = epsilon * abs(x).reshape(-1, given.size).max(0, initial=0.0)
        with np.errstate(over="ignore", invalid="ignore"):
            regression = Regression(self._factored, given, rest, errors)
            whitened, lengths = regression.observe(x, centre[..., given], epsilon)
            cls, others = self._conditioned(regression, whitened, np.nan_to_num(lengths))
            if np.any(off := np.isnan(lengths) & (regression.rank < given.size)):
                raise ValueError(
                    f"values{arrays.first_index(off)[1]} are off the support of the singular"
                    " matrix. If they are noisy, add the noise's variance to its diagonal"
                )
            centre = centre[..., rest] + regression.predict(whitened)
        changes: Any = {self._centre: centre, self._matrix: regression.cov} | others
        return self._rebuild(cls, changes, dtype, known)
