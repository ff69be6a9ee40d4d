"""Linear algebra on a fit's covariance matrices.

NumPy and SciPy each have a pool of BLAS threads that spin when idle, so a loop must not alternate
between the two. Large matrices go to SciPy's, which the kernels use too. Small ones go to NumPy,
which starts no threads for them and has nothing to compile.
"""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy

from nbdist._core.covariance import packing
from nbdist._core.covariance.covariance import Covariance
from nbdist._core.covariance.structures import MATRIX
from nbdist._engine.arrays import Floats
from nbdist._fit.estimate import NO_SPREAD

_SMALL = 20  # the largest side that is left to NumPy
_WELL_POSED = 1e-6  # a matrix whose correlations have no smaller eigenvalue keeps ten digits


def diagonal(matrices: Floats) -> Floats:
    """Return a writable view of the matrices' diagonals."""
    return np.einsum("...ii->...i", matrices)


def plus_diagonal(matrices: Floats, added: Any) -> Floats:
    """Return a copy of the matrices, with something added to their diagonals."""
    result = matrices.copy()
    diagonal(result)[...] += added
    return result


def symmetric(lower: Floats) -> Floats:
    """Return the symmetric matrices that have these lower triangles."""
    return np.where(np.tri(lower.shape[-1], dtype=bool), lower, lower.mT)


def jitter(d: int) -> float:
    """Return the fraction of each variance which, if added, keeps a matrix clear of rounding."""
    return 1e-13 * max(d, 10)


def factored(matrices: Floats, name: str = "the covariance of x") -> Covariance:
    """Return the matrices as a `Covariance`. An error calls them `name`."""
    return Covariance.of(matrices, name, "subspace")


def _small_cholesky(matrices: Floats) -> Floats | None:
    if matrices.shape[-1] <= _SMALL:
        with contextlib.suppress(np.linalg.LinAlgError):
            return np.linalg.cholesky(matrices)
    return None


def cholesky(matrices: Floats) -> Floats:
    """Return the Cholesky factors of positive semidefinite matrices."""
    L = _small_cholesky(matrices)
    return factored(matrices).cholesky if L is None else L


def whitening(cov: Covariance) -> Callable[[Floats], Floats]:
    """Return a function that whitens vectors, as ``cov.whiten`` does up to a rotation."""
    variances = cov.variances
    if cov.dimension > _SMALL or np.count_nonzero(variances) != cov.rank.sum():
        return cov.whiten
    sd = np.sqrt(np.where(variances > 0, variances, np.inf))[..., None, :]
    correlations = cov.matrix / sd / sd.mT
    diagonal(correlations)[...] = 1.0
    L = _small_cholesky(correlations)
    if L is None or abs(W := np.linalg.inv(L)).max() > 1e4:  # its entries have lost digits
        return cov.whiten
    return lambda v: ((W / sd) @ v[..., None])[..., 0]


def numpy_inverse(matrices: Floats) -> Floats:
    """Invert positive definite matrices through their correlations, so units do not matter."""
    sd = np.sqrt(diagonal(matrices))
    products = sd[..., :, None] * sd[..., None, :]
    return np.linalg.inv(matrices / products) / products


def inverse(matrix: Floats) -> Floats:
    """Return the inverse of one well-conditioned matrix."""
    d = len(matrix)
    return numpy_inverse(matrix) if d <= _SMALL else factored(matrix).solve(np.eye(d))


def condition(cov: Covariance) -> float:
    """Return the trace of the inverse correlations, by which a distance magnifies rounding."""
    return float(np.square(whitening(cov)(np.diag(np.sqrt(cov.variances)))).sum())


def as_matrix(cov: Covariance) -> Covariance:
    """Return a fitted Cholesky factor in the form of a plain matrix, unless that loses accuracy."""
    L = cov.cholesky
    condition = np.linalg.cond(L / np.linalg.norm(L, axis=1, keepdims=True))
    return Covariance(cov.matrix) if condition < 1e3 and len(L) > 1 else cov


def upper_factor(rows: Floats) -> Any:
    """Return the R of a QR factorisation. It works in blocks, so that errors do not add up."""

    def upper(block: Floats) -> Floats:
        return np.triu(scipy.linalg.lapack.dgeqrf(block, 64 * d)[0][:d]) if len(block) else block

    d = rows.shape[1]
    while len(rows) > (size := 8 * max(d, 64)):
        rows = np.concatenate([upper(rows[i : i + size]) for i in range(0, len(rows), size)])
    return upper(rows)


def _noise_multiple(R: Floats) -> float:
    """Return by how much to widen the bounds on rounding, which are the units of R's columns.

    A linear relation among many columns can add up the errors of them all, as when a rounded mean
    is subtracted from each. Such a direction counts as rounding if it lies far below all others.
    """
    if not np.isfinite(R).all():
        return 1.0
    _, sizes, directions = scipy.linalg.svd(R, full_matrices=False)
    margin = max(8.0, 2 * np.sqrt(R.shape[1]))
    is_noise = sizes[1:] < abs(directions[1:]).sum(1)
    below_gap = np.flatnonzero(is_noise & (sizes[:-1] > 50 * margin * sizes[1:]))
    return max(margin * sizes[1 + below_gap[0]], 1.0) if below_gap.size else 1.0


def from_scatter(
    scatter: Floats, count: int, rounding: Any, qr: Callable[[], Floats]
) -> Covariance:
    """Return the sum of `count` rows' outer products as a covariance, with its numerical rank.

    The sum squares the rows' condition number. So if it is nearly singular, the result comes from
    ``qr()``, the rows' `upper_factor`, and drops what is within the columns' `rounding`.
    """
    sd = np.sqrt(scatter.diagonal())
    if np.count_nonzero(sd) <= 1 or not np.isfinite(sd).all():
        return factored(scatter)
    rounding = np.broadcast_to(rounding, sd.shape)
    varies = sd > (rounding / 2 if np.any(sd > rounding / 2) else 0.0)
    noise = np.clip(rounding[varies] / sd[varies], np.finfo(float).eps * (8 + np.sqrt(count)), 0.01)
    # This stays positive definite if the correlations' least eigenvalue is above that fraction.
    lowered = scatter.copy() if varies.all() else scatter[np.ix_(varies, varies)]
    diagonal(lowered)[...] *= 1 - max(_WELL_POSED, 4 * np.square(noise).sum())
    if not sd[~varies].any() and packing.is_clearly_definite(lowered):
        return factored(scatter)
    R, bounds = qr(), np.where(sd > 0, rounding, 0.0)
    bounds[varies] = sd[varies] * noise
    multiple = _noise_multiple(R[:, varies] / bounds[varies])
    bounds[varies] *= multiple
    return Covariance.from_packed(packing.pack_rows(R.T, bounds, noise.max() * multiple), MATRIX)


def covariance(residuals: Floats, weights: Floats, rounding: Any = 0.0) -> Covariance:
    """Return the weighted sum of the rows' outer products. Each column has that `rounding`."""
    rows = residuals * np.sqrt(weights)[:, None]
    if not rows.any():
        raise ValueError(NO_SPREAD)
    scatter = np.einsum("ij,ik", rows, rows) if rows.shape[1] == 1 else rows.T @ rows
    return from_scatter(scatter, len(rows), rounding, lambda: upper_factor(rows))


def full_rank(cov: Covariance) -> Covariance:
    """Return the covariance of the data, and raise `ValueError` if it is singular."""
    if cov.rank < cov.dimension:
        raise ValueError(
            f"x is collinear, or has too few rows: "
            f"its covariance has rank {cov.rank} of {cov.dimension}"
        )
    return cov
