"""Find the local maxima of a univariate skew normal's likelihood on a grid of shapes.

It can have several. At each shape the density is log-concave, so the best location and scale are
unique, and Newton's method finds them for the whole grid at once.
"""

from typing import Any

import numpy as np
import scipy  # which loads its subpackages on first use

from nbdist._engine.arrays import Floats
from nbdist._fit.estimate import Values
from nbdist._fit.sample import Sample
from nbdist._fit.skew import centred
from nbdist._fit.skew.penalty import Penalty

_SIZES = np.array([0.3, 0.6, 1.0, 1.5, 2.3, 3.5, 6.0, 10.0, 20.0, 50.0])
_RATIOS = np.concatenate([-_SIZES[::-1], _SIZES])
_TAUS = (-10.0, -2.0, -0.5, 0.0, 0.7, 1.5, 2.5)
_BINS = 200
_MARGIN = 0.003  # what the grid's spacing can cost a maximum's mean log-likelihood


def _binned(sample: Sample) -> tuple[Floats, Any]:
    """Return a few points that stand for a standardised sample, and their weights."""
    places = np.arcsinh(sample.x.astype(np.float32))
    bins = ((places - places.min()) * (_BINS / np.ptp(places))).astype(np.intp)
    weights, sums = np.bincount(bins, sample.weights), np.bincount(bins, sample.weights * sample.x)
    return sums[weights > 0] / weights[weights > 0], weights[weights > 0]


def _profile(laws: Any, x: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Return each law's best mean log-likelihood for ``rate * x + shift``, and that pair."""

    def mean(values: Floats) -> Floats:
        return np.einsum("...i,i", values, weights)

    shape = laws.batch_shape[:-1]
    best, logliks = np.stack([np.ones(shape), np.zeros(shape)]), np.full(shape, -np.inf)
    step = np.zeros_like(best)
    for _ in range(12):
        rate, shift = trial = best + step
        y = rate[..., None] * x + shift[..., None]
        reached = mean(laws.logpdf(y)) + np.log(rate)
        better, change = reached > logliks, np.max(abs(reached - logliks))
        best, logliks = np.where(better, trial, best), np.where(better, reached, logliks)
        if change < _MARGIN / 10:
            break
        slope, beside = laws.grad_logpdf([y, y + 1e-5])
        curvature = (slope - beside) / 1e-5
        a, b, c = mean(curvature * x * x) + rate**-2, mean(curvature * x), mean(curvature)
        d_rate, d_shift = mean(slope * x) + 1 / rate, mean(slope)
        newton = np.stack([c * d_rate - b * d_shift, a * d_shift - b * d_rate]) / (a * c - b * b)
        step = np.where(better, newton, step / 2)  # a step that failed is halved
    return logliks, best


def maxima(
    sample: Sample, tau: float | None, penalty: Penalty | None
) -> list[tuple[float, Values]]:
    """Return the best few maxima for a standardised sample: objectives and centred parameters."""
    taus = np.array(_TAUS if tau is None else [tau])
    latent = np.transpose([centred.cumulants(t) for t in taus])[..., None, None]
    laws = centred.law(0.0, 0.0, _RATIOS[:, None], taus[:, None, None], latent)
    objective, (rates, shifts) = _profile(laws, *_binned(sample))
    if penalty:
        objective = objective - penalty(_RATIOS, taus[:, None])[0]
    is_peak = objective == scipy.ndimage.maximum_filter(objective, 3)
    peaks = zip(*np.nonzero(is_peak & (objective > objective.max() - _MARGIN)), strict=True)
    found = []
    for i, j in sorted(peaks, key=lambda peak: -objective[peak])[:3]:
        values = {"mean": -shifts[i, j] / rates[i, j], "log_sd": -np.log(rates[i, j])}
        found.append((objective[i, j], values | {"ratio": _RATIOS[j], "tau": taus[i]}))
    return found
