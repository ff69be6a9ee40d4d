"""Survey a skew normal's likelihood over a grid of shapes, to learn where its summits are.

Over the shape it can have several. At each shape the density is log-concave, so the best
location and scale are unique, and Newton's method finds them for the whole grid at once.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy  # which loads its subpackages on first use

from nbdist._engine.arrays import Floats
from nbdist._engine.elementwise import evaluate
from nbdist._fit.sample import Sample, Values
from nbdist._jit import Real, kernel, select
from nbdist.distributions.univariate.uesn import UESN
from nbdist.kernels.shared import one_sided

_SIZES = np.array([0.3, 0.6, 1.0, 1.5, 2.3, 3.5, 6.0, 10.0, 20.0, 50.0])
_SLANTS = np.concatenate([-_SIZES[::-1], _SIZES])
_TAUS = (-10.0, -2.0, -0.5, 0.0, 0.7, 1.5, 2.5)
_BINS = 200
_MARGIN = 0.003  # what the grid's spacing can cost a summit's mean log-density


@kernel(simd=True)
def _cumulant(tau: Real, order: Real) -> Real:
    second, third, _ = one_sided.cumulants(tau)
    return select(order == 1.0, one_sided.mean(tau), select(order == 2.0, second, third))


@functools.lru_cache(16)
def cumulants(tau: float) -> Floats:
    """Return the latent variable's mean, variance and third cumulant."""
    return evaluate(_cumulant, tau=tau, order=np.arange(1.0, 4.0))


def member(mean: Any, log_sd: Any, slant: Any, tau: Any, latent: Floats) -> Any:
    """Return a `UESN` by its mean and deviation, which do not drift as its shape changes.

    `slant` is the latent part's deviation over the normal part's, and `latent` its `cumulants`.
    """
    noise = np.exp(log_sd) / np.hypot(1.0, slant)
    alpha = noise * slant / np.sqrt(latent[1])
    values = alpha, mean - alpha * latent[0], noise, tau
    return UESN(*(values if np.ndim(alpha) else map(float, values)))


def _binned(line: Sample) -> tuple[Floats, Any]:
    """Return a few points that stand for a standardised sample, and their shares."""
    places = np.arcsinh(line.x.astype(np.float32))
    bins = ((places - places.min()) * (_BINS / np.ptp(places))).astype(np.intp)
    shares, sums = np.bincount(bins, line.shares), np.bincount(bins, line.shares * line.x)
    return sums[shares > 0] / shares[shares > 0], shares[shares > 0]


def survey(
    line: Sample, tau: float | None, penalty: Callable[[Any, Any], Any] | None = None
) -> list[tuple[float, Values]]:
    """Return the heights and places of the grid's best summits, for a standardised sample."""
    x, shares = _binned(line)
    taus = np.array(_TAUS if tau is None else [tau])
    latent = np.transpose([cumulants(t) for t in taus])[..., None, None]
    laws = member(0.0, 0.0, _SLANTS[:, None], taus[:, None, None], latent)

    def mean(values: Floats) -> Floats:
        return np.einsum("...i,i", values, shares)

    # The point is rate x + shift. A step that loses height is halved.
    at = np.stack([np.ones((len(taus), len(_SLANTS))), np.zeros((len(taus), len(_SLANTS)))])
    heights, step = np.full(at.shape[1:], -np.inf), np.zeros_like(at)
    for _ in range(12):
        rate, shift = trial = at + step
        y = rate[..., None] * x + shift[..., None]
        reached, (slope, beside) = (
            mean(laws.logpdf(y)) + np.log(rate),
            laws.grad_logpdf([y, y + 1e-5]),
        )
        better, gain = reached > heights, np.fmax(reached - heights, heights - reached).max()
        at, heights = np.where(better, trial, at), np.where(better, reached, heights)
        if gain < _MARGIN / 10:
            break
        bend = (slope - beside) / 1e-5
        a, b, c = mean(bend * x * x) + rate**-2, mean(bend * x), mean(bend)
        first, second = mean(slope * x) + 1 / rate, mean(slope)
        newton = np.stack([c * first - b * second, a * second - b * first]) / (a * c - b * b)
        step = np.where(better, newton, step / 2)

    if penalty:
        heights = heights - penalty(_SLANTS, taus[:, None])[0]
    tops = (heights == scipy.ndimage.maximum_filter(heights, 3)) & (
        heights > heights.max() - _MARGIN
    )
    found = []
    for i, j in sorted(zip(*np.nonzero(tops), strict=True), key=lambda ij: -heights[ij])[:3]:
        rate, shift = at[:, i, j]
        place = {
            "mean": -shift / rate,
            "log_sd": -np.log(rate),
            "slant": _SLANTS[j],
            "tau": taus[i],
        }
        found.append((heights[i, j], place))
    return found
