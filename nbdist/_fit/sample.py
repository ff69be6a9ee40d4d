"""The data of a fit, and its result."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
import scipy

from nbdist._core.covariance import packing
from nbdist._core.covariance.covariance import Covariance
from nbdist._core.covariance.structures import MATRIX
from nbdist._core.domains import REAL, Domain
from nbdist._engine import arrays
from nbdist._engine.arrays import Floats
from nbdist._engine.tables import rounded

Values: TypeAlias = dict[str, Any]

NO_SPREAD = "x has no spread: all its rows are the same"
STALLED = "the search did not converge, so the result is not a maximum"
_WELL_POSED = 1e-6  # a matrix whose correlations have no smaller eigenvalue keeps ten digits
_BLOCK = 64


class Found(NamedTuple):
    """Parameters by name, and what the user must know if they are no ordinary maximum."""

    values: Values
    cause: str = ""


def require_shape(shape: tuple[int, ...], event_axes: str) -> None:
    """Refuse data that has not a row for each point."""
    square = event_axes == "dd"
    if len(shape) != 1 + len(event_axes) or 0 in shape[1:] or (square and shape[1] != shape[2]):
        wanted = ", ".join(["rows", *event_axes]) + "," * (not event_axes)
        raise ValueError(f"x has shape {shape}, but must have shape ({wanted})")


def bad_weight(weights: Floats) -> tuple[str, tuple[int, ...]] | None:
    """Return a complaint about the first weight that is no frequency, and its index."""
    if not np.any(bad := ~((weights >= 0) & (weights < np.inf))):
        return None
    index = arrays.first_index(bad)[0]
    return f"weights must be finite and not negative, but is {weights[index]}", index


def as_given(x: Floats, given_dtype: np.dtype[Any]) -> Any:
    """Return rows so that a test of a support allows for their rounding."""
    return x if given_dtype == arrays.F64 else rounded(x, given_dtype)


def _median(values: Floats) -> Floats:
    """Return each coordinate's upper median, leaving NaN out."""
    middle = np.count_nonzero(values == values, axis=0, keepdims=True) // 2
    return np.take_along_axis(np.sort(values, axis=0), middle, 0)[0]


def bulk(some: Floats, low: Any, high: Any, reach: float) -> tuple[Floats, Floats]:
    """Do as `Sample.bulk`, from some of the rows and the ends of them all."""
    centre = np.fmax(_median(some), low)
    # Ties at the centre, such as a sparse column's zeros, say nothing of the spread.
    typical = _median(np.where(some == centre, np.nan, abs(some - centre)))
    widest = np.maximum(high - centre, centre - low)
    spread = np.where(typical > 0, np.maximum(typical, widest / reach), widest)
    return centre, np.where(spread > 0, spread, np.where(centre == 0, 1.0, abs(centre)))


class Sample(NamedTuple):
    """Finite rows, and their positive shares of the weight, which add up to 1."""

    x: Floats
    shares: Floats
    weighted: bool
    total: float
    """The sum of the frequencies, if any were given."""
    magnitude: Any
    """The size of each coordinate before any shift, which limits a location's resolution."""
    given_dtype: np.dtype[Any]
    """The narrowest type that the rows came in, which says how far they are rounded."""
    epsilon: Any
    """The relative spacing of each coordinate's numbers. A frame's columns can differ in it."""

    @classmethod
    def of(cls, x: Any, weights: Any, event_axes: str) -> Self:
        """Check what a user gave."""
        x = arrays.source(x, "x")
        given_dtype = arrays.F32 if arrays.rounding(arrays.F64, x) else arrays.F64
        x = np.asarray(arrays.clean(x, arrays.F64), order="C")
        require_shape(x.shape, event_axes)
        if not np.isfinite(x).all():
            index, where = arrays.first_index(~np.isfinite(x))
            raise ValueError(f"x must be finite, with no NaN, but is {x[index]}{where}")
        shares, total = np.ones(len(x)), 0.0
        if weights is not None:
            shares = arrays.floats(weights, "weights").astype(float)
            if shares.shape != x.shape[:1]:
                raise ValueError(f"weights has shape {shares.shape}, but x has shape {x.shape}")
            if fault := bad_weight(shares):
                raise ValueError(fault[0] + arrays.at_index(fault[1]))
            total = float(np.minimum(shares, 1e9).sum())
            x, shares = x[shares > 0], shares[shares > 0] / shares.max(initial=0)
        magnitude = np.maximum(x.max(0, initial=0), -x.min(0, initial=0))
        with np.errstate(over="ignore"):
            coarse = given_dtype == arrays.F32 and np.all(x == x.astype(given_dtype), axis=0)
        epsilon = np.where(coarse, np.finfo(given_dtype).eps, np.finfo(float).eps)
        shares = shares / shares.sum()
        return cls(x, shares, weights is not None, total, magnitude, given_dtype, epsilon)

    @property
    def event_shape(self) -> tuple[int, ...]:
        """The shape of a row."""
        return self.x.shape[1:]

    @property
    def count_kept(self) -> int:
        """The number of rows."""
        return len(self.x)

    @property
    def rows(self) -> float:
        """The number of rows, or the sum of their frequencies if that is more."""
        return max(len(self.x), self.total)

    @property
    def size(self) -> float:
        """How many rows the sample is worth, even if its weights were normalised."""
        if not self.weighted:
            return len(self.x)
        return round(max(self.total, 1 / float(np.square(self.shares).sum())), 6)

    def require(self, domain: Domain) -> None:
        """Raise `ValueError` unless every row lies in a domain."""
        domain.require(self.x, "x")

    def require_density(self, probe: Any, complaint: str) -> None:
        """Raise `ValueError` unless `probe` gives each row a density, allowing for its rounding."""
        if np.any(outside := probe.logpdf(self.as_given()) == -np.inf):
            raise ValueError(f"x{arrays.first_index(outside)[1]} {complaint}")

    def as_given(self) -> Any:
        """Return the rows so that a test of the support allows for their rounding."""
        return as_given(self.x, self.given_dtype)

    @property
    def rounding(self) -> Any:
        """About how far rounding may have moved each coordinate of a row."""
        return 2 * self.epsilon * self.magnitude

    def points_for(self, dist: Any) -> Any:
        """Return the rows, marked as rounded only if a distribution's support can tell."""
        return self.x if type(dist).support is REAL else self.as_given()

    def bulk(self, reach: float = 1e140) -> tuple[Floats, Floats]:
        """Return a central value of each coordinate, and a positive spread. Both are rough.

        No row lies more than `reach` spreads out, so by default squares do not overflow.
        """
        return bulk(self.x[:: len(self.x) // 1000 + 1], self.x.min(0), self.x.max(0), reach)

    def as_column(self, reach: float) -> tuple[Self, float]:
        """Return numbers as rows of one, in a unit that keeps their squares safe, and the unit."""
        unit = float(self.bulk(reach)[1])
        return self._replace(x=self.x[:, None]).rescaled(0.0, unit), unit

    def rescaled(self, centre: Any, unit: float = 1.0) -> Self:
        """Return the sample of ``(x - centre) / unit``."""
        return self._replace(x=(self.x - centre) / unit, magnitude=self.magnitude / unit)

    def mean(self, values: Floats) -> Any:
        """Average over the rows, in blocks: on repeated values a running sum's errors add up.

        BLAS would leave its threads spinning beside the kernels'.
        """
        odd, shares = len(values) % _BLOCK, self.shares
        blocks = values[odd:].reshape(-1, _BLOCK, *values.shape[1:])
        sums = np.einsum("bi,bi...->...b", shares[odd:].reshape(-1, _BLOCK), blocks)
        return np.ascontiguousarray(sums).sum(-1) + np.einsum("i,i...", shares[:odd], values[:odd])

    def along(self, direction: Floats) -> Self:
        """Return the sample of the rows' inner products with a vector."""
        return self._replace(x=np.einsum("ij,j", self.x, direction))

    def score(self, dist: Any) -> tuple[float, Values]:
        """Return the mean log-density, and its gradient by parameter."""
        weights = self.shares if self.weighted else None
        value, gradient = dist.loglik_and_grad(self.points_for(dist), weights)
        count = 1 if self.weighted else len(self.x)
        return value / count, {name: part / count for name, part in gradient._asdict().items()}


def upper_factor(rows: Floats) -> Any:
    """Return the R of a QR factorisation, by blocks for the same reason as `Sample.mean`.

    It uses SciPy's LAPACK, as the kernels do, since NumPy's threads would fight with SciPy's.
    """

    def upper(block: Floats) -> Floats:
        return np.triu(scipy.linalg.lapack.dgeqrf(block, 64 * d)[0][:d]) if len(block) else block

    d = rows.shape[1]
    while len(rows) > (size := 8 * max(d, _BLOCK)):
        rows = np.concatenate([upper(rows[i : i + size]) for i in range(0, len(rows), size)])
    return upper(rows)


def scatter(residuals: Floats, shares: Floats, rounding: Any = 0.0) -> Covariance:
    """Return the weighted sum of the rows' outer products; each column has that `rounding`."""
    rows = residuals * np.sqrt(shares)[:, None]
    if not rows.any():
        raise ValueError(NO_SPREAD)
    product = np.einsum("ij,ik", rows, rows) if rows.shape[1] == 1 else rows.T @ rows
    return judged(product, len(rows), rounding, lambda: upper_factor(rows))


def _growth(R: Floats) -> float:
    """Return by how much to widen the bounds on rounding, which are the units of R's columns.

    A relation among many columns can add up the errors of them all, as when a rounded mean is
    subtracted from each. Such a direction counts as rounding if it lies far below all the others.
    """
    if not np.isfinite(R).all():
        return 1.0
    _, sizes, directions = scipy.linalg.svd(R, full_matrices=False)
    margin = max(8.0, 2 * np.sqrt(R.shape[1]))
    is_noise = sizes[1:] < abs(directions[1:]).sum(1)
    below_gap = np.flatnonzero(is_noise & (sizes[:-1] > 50 * margin * sizes[1:]))
    return max(margin * sizes[1 + below_gap[0]], 1.0) if below_gap.size else 1.0


def judged(product: Floats, count: int, rounding: Any, factor: Callable[[], Floats]) -> Covariance:
    """Return the sum of `count` rows' outer products as a covariance.

    The sum squares the rows' condition number, so a nearly singular one comes from their `factor`.
    """
    sd = np.sqrt(product.diagonal())
    if np.count_nonzero(sd) > 1 and np.isfinite(sd).all():
        rounding = np.broadcast_to(rounding, sd.shape)
        varied = sd > (rounding / 2 if np.any(sd > rounding / 2) else 0.0)
        floor = np.finfo(float).eps * (8 + np.sqrt(count))
        noise = np.clip(rounding[varied] / sd[varied], floor, 0.01)
        # It stays definite if the correlations' least eigenvalue is above that share.
        lowered = product.copy() if varied.all() else product[np.ix_(varied, varied)]
        np.einsum("ii->i", lowered)[...] *= 1 - max(_WELL_POSED, 4 * np.square(noise).sum())
        if sd[~varied].any() or not packing.is_clearly_definite(lowered):
            bounds = np.where(sd > 0, rounding, 0.0)
            bounds[varied], R = sd[varied] * noise, factor()
            growth = _growth(R[:, varied] / bounds[varied])
            bounds[varied] *= growth
            packed = packing.pack_rows(R.T, bounds, noise.max() * growth)
            return Covariance.from_packed(packed, MATRIX)
    return Covariance.in_form(MATRIX, product, "the covariance of x")


def full_rank(cov: Covariance) -> Covariance:
    """Return a `scatter`, for a family that has no singular members."""
    if cov.rank < cov.dimension:
        raise ValueError(
            f"x is collinear, or has too few rows: "
            f"its covariance has rank {cov.rank} of {cov.dimension}"
        )
    return cov
