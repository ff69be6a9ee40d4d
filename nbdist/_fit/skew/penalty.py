"""When the data determine a skew normal's slant, and the penalty for when they do not.

Here `slant` is that of `survey.member`: the latent part's deviation over the normal part's.
It says how much thinner than a normal's the short tail is, whatever tau may be.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import numpy as np

from nbdist._fit.skew import survey

_HALF_NORMAL = math.sqrt(1 - 2 / math.pi)  # the slant for an alpha of 1, where tau is 0
_ROWS_PER_ALPHA = 12.5  # in each dimension
_MANY_ROWS, _TRUSTED_ALPHA = 150, 12.0
_SHEER = 5e3  # a slant that is an edge, however many the rows
_C1, _C2 = 0.87591, 0.85625  # the penalty in one dimension is C1 log(1 + C2 alpha**2)


class Candidate(Protocol):
    """The end of a climb. Its height is the mean log-density, with no penalty."""

    @property
    def height(self) -> float: ...
    @property
    def slant(self) -> float: ...
    @property
    def tau(self) -> float: ...
    @property
    def converged(self) -> bool: ...


C = TypeVar("C", bound=Candidate)


@dataclass(frozen=True)
class Penalty:
    """The rule for a sample of so many rows and columns."""

    rows: float
    d: int
    free_tau: bool

    @property
    def _supported(self) -> float:
        return _HALF_NORMAL * self.rows / (_ROWS_PER_ALPHA * self.d)

    @property
    def trusted(self) -> float:
        """The length of alpha up to which any inner maximum counts as determined."""
        return _TRUSTED_ALPHA if self.rows >= _MANY_ROWS else 0.0

    @property
    def reach(self) -> float:
        """A slant beyond any that the data determine."""
        return 1.5 * max(self._supported, self.trusted)

    def spares(self, end: Candidate) -> bool:
        """Tell whether the data determine the slant at a maximum."""
        alpha = end.slant / math.sqrt(survey.cumulants(end.tau)[1])
        # A positive tau moves the edge out into the normal's tail, where few rows can show it.
        supported = self._supported * math.exp(-(max(end.tau, 0.0) ** 2) / 2)
        return end.slant <= min(supported, _SHEER) or alpha <= self.trusted

    def __call__(self, slant: Any, tau: Any) -> tuple[Any, Any, Any]:
        """Return the penalty for each row, and its derivatives in the slant and in tau."""
        weight, rate = _C1 * (self.d + 1) / 2, _C2 / _HALF_NORMAL**2
        # The logarithm alone is too weak against many rows tied at the edge.
        value = weight * np.log1p(rate * slant**2) + (slant / self._supported) ** 2
        d_slant = 2 * slant * (weight * rate / (1 + rate * slant**2) + self._supported**-2)
        free = tau * self.free_tau
        value = value + np.log1p(free**2) / 2
        return value / self.rows, d_slant / self.rows, free / (1 + free**2) / self.rows

    def choose(
        self, plain: list[C], penalized: list[C], release: Callable[[C], C]
    ) -> tuple[C, bool]:
        """Return the fit where the highest maximum is not spared, and whether it is penalised.

        A lower maximum stands if it is spared, and likelier than the penalised one. `release`
        climbs to it without the penalty, from the ends of `plain` and of `penalized` climbs.
        """
        best = max(penalized, key=lambda end: end.height - self(end.slant, end.tau)[0])
        spared = sorted(filter(self.spares, plain), key=lambda end: -end.height)[:1]
        spared += [end for end in penalized if end.slant > 0 and self.spares(end)]
        inner = [end for end in map(release, spared) if end.converged and self.spares(end)]
        winner = max([best, *inner], key=lambda end: end.height)
        return winner, winner is best
