"""Choose how far to shrink a covariance towards its target, by leave-one-out cross-validation.

In a basis where the scatter and the target are both diagonal, leaving a row out is an update of
rank one, so every choice is scored in closed form.
"""

from typing import Any

import numpy as np

from nbdist._engine.arrays import Floats
from nbdist._fit import matrices, moments
from nbdist._fit.em.step import Weights
from nbdist._fit.mixture.regularization import Regularizer, State, ample_rows

_CHOICES = 2.0 ** np.arange(-4, 16)  # of the pseudo-count. The first stands for 0.


def _best_pseudo_count(z: Floats, weights: Floats, group: Any, in_target: float = 0.0) -> float:
    """Return the best choice, for residuals `z` in whose basis the target is the identity.

    Each is from the mean of a `group` of that many rows, and has the weight `in_target` there.
    """
    values, vectors = np.linalg.eigh(z.T @ (z * weights[:, None]))
    totals, left_out = np.maximum(values, 0.0)[:, None] + _CHOICES, np.minimum(weights, 1)[:, None]
    stretch, rows = group / (group - left_out), weights.sum() - left_out + _CHOICES
    leverage = np.square(z @ vectors) @ (1 / totals)
    kept = np.maximum(1 - left_out * (stretch + in_target * _CHOICES) * leverage, 1e-12)
    logdet = np.log(totals).sum(0) + np.log(kept) - len(values) * np.log(rows)
    best = np.argmin(weights @ (logdet + rows * stretch**2 * leverage / kept))
    return _CHOICES[best] if best else 0.0


def _whitening_basis(target: Floats) -> Floats:
    """Return a basis in which a matrix is the identity, without its null directions."""
    sd = np.sqrt(np.where(target.diagonal() > 0, target.diagonal(), np.inf))
    values, vectors = np.linalg.eigh(target / sd / sd[:, None])
    return vectors[:, values > 1e-9] / np.sqrt(values[values > 1e-9]) / sd[:, None]


def cross_validate(regularizer: Regularizer, state: State, loc: Floats, rows: Weights) -> State:
    """Return the state with its pseudo-counts, given an E-step on rows weighted by frequency."""
    responsibilities, irls, d = rows.responsibilities, rows.irls, loc.shape[1]
    counts, labels = responsibilities.sum(0), responsibilities.argmax(1)
    x = np.where(np.isnan(rows.x), loc[labels], rows.x)
    scatter = matrices.symmetric(moments.about(x, irls, loc).second)
    scatter /= np.maximum(counts, 1e-300)[:, None, None]

    # The pooled covariance is shrunk towards its diagonal.
    if counts.sum() < ample_rows(d) and np.any(own := counts[labels] > 1.5):
        variances = regularizer.targets(scatter, counts, state)[0].diagonal()
        weights, z = responsibilities[own].sum(1), (x - loc[labels])[own][:, variances > 0]
        z *= np.sqrt(irls[own].sum(1, keepdims=True) / weights[:, None] / variances[variances > 0])
        best = _best_pseudo_count(z, weights, counts[labels[own], None])
        state = state._replace(pooled_pseudo_count=best)

    # Each small component is shrunk towards a multiple of that.
    pooled, sizes = regularizer.targets(scatter, counts, state)
    basis, pseudo_counts = _whitening_basis(pooled), np.zeros(len(loc))
    for k in np.flatnonzero((counts > 3) & (counts < ample_rows(d)) & (sizes > 0)):
        own = responsibilities[:, k] > 1e-3 * responsibilities[:, k].max()
        weights, z = responsibilities[own, k], (x[own] - loc[k]) @ basis
        z *= np.sqrt(irls[own, k] / weights / sizes[k])[:, None]
        pseudo_counts[k] = _best_pseudo_count(z, weights, counts[k], sizes[k] / counts.sum())
    return state._replace(pseudo_counts=pseudo_counts)
