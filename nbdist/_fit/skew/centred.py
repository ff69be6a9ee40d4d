"""The centred parameters of a univariate skew normal, and the candidates that a search compares.

A `UESN` is a normal variable plus `alpha` times a latent one, a normal truncated at ``-tau``. Its
centred parameters are its mean, its log standard deviation, `tau` and the `ratio`: the latent
part's standard deviation over the normal part's, with the sign of `alpha`. The first two do not
drift as the shape changes. The ratio says how much thinner than a normal's the short tail is,
whatever `tau` may be.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from nbdist._engine.arrays import Floats
from nbdist._engine.elementwise import evaluate
from nbdist._fit.estimate import Values
from nbdist._jit import Real, kernel, select
from nbdist.distributions.univariate.uesn import UESN
from nbdist.kernels.shared import one_sided


@kernel(simd=True)
def _cumulant(tau: Real, order: Real) -> Real:
    second, third, _ = one_sided.cumulants(tau)
    return select(order == 1.0, one_sided.mean(tau), select(order == 2.0, second, third))


@functools.lru_cache(16)
def cumulants(tau: float) -> Floats:
    """Return the latent variable's mean, variance and third cumulant."""
    return evaluate(_cumulant, tau=tau, order=np.arange(1.0, 4.0))


def law(mean: Any, log_sd: Any, ratio: Any, tau: Any, latent: Any = None) -> Any:
    """Return the `UESN` with these centred parameters. For an array `tau`, give its `cumulants`."""
    latent_mean, latent_variance, _ = cumulants(float(tau)) if latent is None else latent
    noise = np.exp(log_sd) / np.hypot(1.0, ratio)
    alpha = noise * ratio / np.sqrt(latent_variance)
    values = alpha, mean - alpha * latent_mean, noise, tau
    return UESN(*(values if np.ndim(alpha) else map(float, values)))


class Candidate(NamedTuple):
    """A local maximum, or a limit in which `alpha` is infinite."""

    loglik: float
    """The mean log-likelihood, with no penalty."""
    values: Values
    """The parameters, as the search that found it holds them."""
    ratio: float
    """Without its sign."""
    tau: float
    converged: bool = True

    @property
    def alpha(self) -> float:
        """The length of the skewness parameter, in the Cholesky form."""
        return self.ratio / math.sqrt(cumulants(self.tau)[1])


def ranked(candidates: list[Candidate]) -> list[Candidate]:
    """Return the candidates from the highest likelihood down."""
    return sorted(candidates, key=lambda each: -each.loglik)
