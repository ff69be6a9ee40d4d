"""Speed up EM where it creeps, as it does when a column is seldom observed.

Anderson's method fits a linear model to the last few steps, and jumps to its fixed point. It works
on Cholesky factors with the best observed columns first. A row of such a factor is the regression
of its column on those before, in which EM is nearly linear.
"""

import collections

import numpy as np

from nbdist._core.covariance.covariance import Covariance
from nbdist._core.covariance.structures import MATRIX
from nbdist._engine.arrays import Floats
from nbdist._fit.elliptical.em import Model, least_share
from nbdist._fit.rows import Rows

MEMORY = 10
"""The steps that a jump rests on."""
_SLACK = 0.01  # how far a jump may lower the whole log-likelihood


class Anderson:
    """Follows a run of EM, on one law or on a mixture. Degrees of freedom are left to EM."""

    def __init__(self, rows: Rows, model: Model) -> None:
        sd = np.sqrt(np.atleast_2d(model.scale.variances))
        order = np.argsort(-rows.observed, kind="stable")
        self._order = order[sd.all(0)[order]]
        self._sd = sd[:, self._order]
        self._slack = _SLACK / rows.rows
        self._history: collections.deque[Floats] = collections.deque(maxlen=MEMORY + 1)
        self._before_jump: tuple[Model, float] | None = None
        self._reach = 1.0
        self._plain: tuple[float, float] | None = None
        """The log-likelihood before the last plain step, and that step's length."""
        self._fall = 0.0
        """How steeply plain steps lower the log-likelihood, as they do under shrinkage."""

    def _flat(self, model: Model) -> Floats:
        order, sd = self._order, self._sd
        matrices = model.scale.matrix[..., order[:, None], order] / sd[:, None] / sd[..., None]
        factors = Covariance.in_form(MATRIX, matrices, "a step's matrix").cholesky
        return np.c_[model.proportions, model.loc[:, order] / sd, factors.reshape(len(sd), -1)]

    def _model(self, flat: Floats, like: Model) -> Model:
        order, sd, (k, d) = self._order, self._sd, self._sd.shape
        loc, matrices = like.loc.copy(), np.array(like.scale.matrix)
        loc[:, order], factors = flat[:, 1 : 1 + d] * sd, flat[:, 1 + d :].reshape(k, d, d)
        products = np.einsum("kij,klj->kil", *[factors * sd[..., None]] * 2)
        np.einsum("kii->ki", products)[...] *= 1 + least_share(d) / 10
        matrices[..., order[:, None], order] = products
        shares = np.maximum(flat[:, 0], like.proportions / 2)
        scale = Covariance.in_form(MATRIX, matrices, "a step's matrix")
        return like._replace(proportions=shares / shares.sum(), loc=loc, scale=scale)

    def undone(self, loglik: float) -> Model | None:
        """Return where to go back to, if the model that has this `loglik` was a jump too far."""
        last, self._before_jump = self._before_jump, None
        if last is None:
            return None
        if loglik >= last[1]:
            self._reach, self._plain = 4 * self._reach, None
            return None
        self._reach = max(self._reach / 16, 1e-6)
        return last[0]

    def after(self, old: Model, new: Model, loglik: float) -> Model:
        """Return where to go on from, after a step to `new` from `old`, of that `loglik`."""
        end = self._flat(new)
        step = end - self._flat(old)
        self._history.append(np.stack([end, step]).reshape(2, -1))
        if self._plain:
            self._fall = max(self._plain[0] - loglik, 0.0) / self._plain[1]
        self._plain = loglik, abs(step).max() + 1e-300
        if len(self._history) < 3:
            return new
        moves, turns = np.diff(self._history, axis=0).transpose(1, 0, 2)
        sizes = np.sqrt(np.einsum("ij,ij->i", turns, turns))[:, None] + 1e-300
        moves, turns = moves / sizes, turns / sizes
        gram = np.einsum("ij,kj", turns, turns) + 1e-14 * np.eye(len(turns))
        mix = np.linalg.solve(gram, np.einsum("ij,j", turns, self._history[-1][1]))
        jump = -np.einsum("i,ij", mix, moves).reshape(end.shape)
        if not 0 < (length := abs(jump).max()) < np.inf:
            return new
        self._reach = min(self._reach, 4 * length)
        jump *= min(self._reach / length, 1.0)
        found = self._model(end + jump, new)
        if np.any(found.scale.rank != new.scale.rank):
            return new
        self._before_jump = new, loglik - self._slack - 2 * self._fall * abs(step + jump).max()
        return found
