"""Anderson acceleration, for when EM is slow, as it is if a column is seldom observed.

It fits a linear model to the last few steps, and extrapolates to that model's fixed point. It works
on Cholesky factors with the best observed columns first. A row of such a factor is the regression
of its column on those before, in which EM is nearly linear. Degrees of freedom are left to EM.
"""

import collections

import numpy as np

from nbdist._engine.arrays import Floats
from nbdist._fit import matrices
from nbdist._fit.em.step import Model
from nbdist._fit.rows import Rows

MEMORY = 10
"""The number of steps that an extrapolation uses."""
_TOLERANCE = 0.01  # by how much an extrapolation may lower the total log-likelihood


class Anderson:
    """The accelerator of one run."""

    def __init__(self, rows: Rows, model: Model) -> None:
        sd = np.sqrt(np.atleast_2d(model.scale.variances))
        order = np.argsort(-rows.observed, kind="stable")
        self._order = order[sd.all(0)[order]]
        self._sd = sd[:, self._order]
        self._tolerance = _TOLERANCE / rows.size
        self._history: collections.deque[Floats] = collections.deque(maxlen=MEMORY + 1)
        self._trust_radius = 1.0
        self._pending: tuple[Model, float] | None = None
        """After an extrapolation, the plain step's model and the least acceptable likelihood."""
        self._last_plain: tuple[float, float] | None = None
        """The log-likelihood before the last plain step, and that step's length."""
        self._descent = 0.0
        """The rate at which plain steps lower the log-likelihood, as they do under shrinkage."""

    def _flatten(self, model: Model) -> Floats:
        order, sd = self._order, self._sd
        scaled = model.scale.matrix[..., order[:, None], order] / sd[:, None] / sd[..., None]
        factors = matrices.cholesky(scaled).reshape(len(sd), -1)
        return np.c_[model.proportions, model.loc[:, order] / sd, factors]

    def _unflatten(self, flat: Floats, like: Model) -> Model:
        order, sd, (k, d) = self._order, self._sd, self._sd.shape
        loc, scale = like.loc.copy(), np.array(like.scale.matrix)
        loc[:, order] = flat[:, 1 : 1 + d] * sd
        factors = flat[:, 1 + d :].reshape(k, d, d) * sd[..., None]
        products = np.einsum("kij,klj->kil", factors, factors)
        matrices.diagonal(products)[...] *= 1 + matrices.jitter(d) / 10
        scale[..., order[:, None], order] = products
        proportions = np.maximum(flat[:, 0], like.proportions / 2)
        proportions /= proportions.sum()
        return like._replace(proportions=proportions, loc=loc, scale=matrices.factored(scale))

    def reject(self, loglik: float) -> Model | None:
        """Return the model to go back to, if the last extrapolation has too low a `loglik`."""
        pending, self._pending = self._pending, None
        if pending is None:
            return None
        fallback, least_loglik = pending
        if loglik >= least_loglik:
            self._trust_radius *= 4
            self._last_plain = None
            return None
        self._trust_radius = max(self._trust_radius / 16, 1e-6)
        return fallback

    def extrapolate(self, old: Model, new: Model, loglik: float) -> Model:
        """Return the model to go on from, after a step from `old`, which had `loglik`, to `new`."""
        end = self._flatten(new)
        step = end - self._flatten(old)
        self._history.append(np.stack([end, step]).reshape(2, -1))
        if self._last_plain:
            self._descent = max(self._last_plain[0] - loglik, 0.0) / self._last_plain[1]
        self._last_plain = loglik, abs(step).max() + 1e-300
        if len(self._history) < 3:
            return new
        d_ends, d_steps = np.diff(self._history, axis=0).transpose(1, 0, 2)
        norms = np.sqrt(np.einsum("ij,ij->i", d_steps, d_steps))[:, None] + 1e-300
        d_ends, d_steps = d_ends / norms, d_steps / norms
        gram = np.einsum("ij,kj", d_steps, d_steps) + 1e-14 * np.eye(len(d_steps))
        coefficients = np.linalg.solve(gram, np.einsum("ij,j", d_steps, step.ravel()))
        jump = -np.einsum("i,ij", coefficients, d_ends).reshape(end.shape)
        if not 0 < (length := abs(jump).max()) < np.inf:
            return new
        self._trust_radius = min(self._trust_radius, 4 * length)
        jump *= min(self._trust_radius / length, 1.0)
        found = self._unflatten(end + jump, new)
        if np.any(found.scale.rank != new.scale.rank):
            return new
        self._pending = new, loglik - self._tolerance - 2 * self._descent * abs(step + jump).max()
        return found
