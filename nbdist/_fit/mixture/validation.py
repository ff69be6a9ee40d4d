"""Choose how many rows a covariance borrows from its target, by leave-one-out cross-validation.

In a basis where the scatter and the target are both diagonal, leaving a row out is an update of
rank one, so every choice is scored in closed form.
"""

from typing import Any

import numpy as np

from nbdist._engine.arrays import Floats
from nbdist._fit import moments
from nbdist._fit.mixture.regularization import Regularizer, State, ample_rows

_CHOICES = 2.0 ** np.arange(-4, 16)


def _best(z: Floats, weights: Floats, group: Any, leak: float = 0.0) -> float:
    """Return the best choice, for residuals `z` in whose basis the target is the identity.

    Each was taken from the mean of a `group` of rows, and has the weight `leak` in the target.
    """
    values, vectors = np.linalg.eigh(z.T @ (z * weights[:, None]))
    totals, left = np.maximum(values, 0.0)[:, None] + _CHOICES, np.minimum(weights, 1.0)[:, None]
    stretch, rows = group / (group - left), weights.sum() - left + _CHOICES
    leverage = np.square(z @ vectors) @ (1 / totals)
    kept = np.maximum(1 - left * (stretch + leak * _CHOICES) * leverage, 1e-12)
    logdet = np.log(totals).sum(0) + np.log(kept) - len(values) * np.log(rows)
    best = np.argmin(weights @ (logdet + rows * stretch**2 * leverage / kept))
    return _CHOICES[best] * (best > 0)


def _whitener(target: Floats) -> Floats:
    """Return a basis in which a matrix is the identity, without the directions that it lacks."""
    sd = np.sqrt(np.where(target.diagonal() > 0, target.diagonal(), np.inf))
    values, vectors = np.linalg.eigh(target / sd / sd[:, None])
    return vectors[:, values > 1e-9] / np.sqrt(values[values > 1e-9]) / sd[:, None]


def validated(
    regularizer: Regularizer, state: State, x: Floats, loc: Floats, shares: Floats, pulls: Floats
) -> State:
    """Choose what the pooled covariance borrows from its diagonal, and each component from that.

    `shares` are the rows' frequencies in each component, and `pulls` their weights in its scatter.
    """
    counts, labels, d = shares.sum(0), shares.argmax(1), x.shape[1]
    x = np.where(np.isnan(x), loc[labels], x)
    scatter = moments.symmetric(moments.about(x, pulls, loc).second)
    scatter /= np.maximum(counts, 1e-300)[:, None, None]
    if counts.sum() < ample_rows(d) and np.any(own := counts[labels] > 1.5):
        variances = regularizer.targets(scatter, counts, state)[0].diagonal()
        weights, z = shares[own].sum(1), (x - loc[labels])[own][:, variances > 0]
        z *= np.sqrt(pulls[own].sum(1, keepdims=True) / weights[:, None] / variances[variances > 0])
        state = state._replace(pooled=_best(z, weights, counts[labels[own], None]))
    pooled, sizes = regularizer.targets(scatter, counts, state)
    basis, borrowed = _whitener(pooled), np.zeros(len(loc))
    for k in np.flatnonzero((counts > 3) & (counts < ample_rows(d)) & (sizes > 0)):
        own = shares[:, k] > 1e-3 * shares[:, k].max()
        weights, z = shares[own, k], (x[own] - loc[k]) @ basis
        z *= np.sqrt(pulls[own, k] / weights / sizes[k])[:, None]
        borrowed[k] = _best(z, weights, counts[k], sizes[k] / counts.sum())
    return state._replace(borrowed=borrowed)
