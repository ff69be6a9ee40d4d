"""Fit a skew normal by reducing its likelihood to one dimension.

A skew normal is skewed along one direction, and given that projection it is an ordinary normal
regression. In whitened data the best regression is the same for every direction. What is left is
to find a unit vector, and a `UESN` for the projection on it. A candidate's `values` have those as
"direction" and "law", and for an interior maximum the law's centred parameters too.
"""

import math
from typing import Any, NamedTuple, Self

import numpy as np
import scipy  # which loads its subpackages on first use

from nbdist._core.covariance import maps
from nbdist._engine.arrays import Floats
from nbdist._engine.elementwise import evaluate
from nbdist._fit import matrices, optimize
from nbdist._fit.estimate import Values
from nbdist._fit.optimize import Shape, Variable, Variables
from nbdist._fit.sample import Sample
from nbdist._fit.skew import centred, grid_search
from nbdist._fit.skew.centred import Candidate, ranked
from nbdist._fit.skew.penalty import Penalty
from nbdist.distributions.multivariate.mesn import MESN
from nbdist.distributions.univariate.skew_normal import SkewNormal
from nbdist.distributions.univariate.uesn import UESN
from nbdist.kernels.special import gaussian

_TAUS = (-1e3, 8.0)  # at these ends the latent variable is exponential to 1e-6, and exactly normal
_MAX_RATIO, _MAX_ROUGH_RATIO = 1e5, 100.0
_LARGE = 10**6  # from this many numbers on, only the best few starts are followed


class Whitened(NamedTuple):
    """A sample as ``mean + root @ z``, where `z` has mean 0 and covariance I."""

    z: Sample
    mean: Floats
    root: Floats
    rounding: Floats
    """Of each coordinate of `z`."""

    @classmethod
    def of(cls, sample: Sample) -> Self:
        """Whiten a sample, which must have full rank."""
        mean = sample.mean(sample.x)
        residuals = sample.x - mean
        cov = matrices.full_rank(matrices.covariance(residuals, sample.weights, sample.rounding))
        root, magnitude = cov.cholesky, np.atleast_1d(sample.magnitude)
        rounding = np.finfo(float).eps * abs(np.linalg.inv(root)) @ magnitude
        return cls(sample.with_x(cov.whiten(residuals)), mean, root, rounding)

    def embed(self, family: Any, found: Candidate) -> Values:
        """Return a family's parameters for a candidate, with a factor for its matrix."""
        return embed(family, self.mean, self.root, found.values["direction"], found.values["law"])


def embed(family: Any, mean: Floats, root: Floats, u: Floats, law: Any) -> Values:
    """Return the parameters for whitened data that follow `law` along `u`, and N(0, I) across."""
    across, along = root @ scipy.linalg.null_space(u[None]), root @ u
    if family is MESN:
        rows = np.column_stack([across, along * law.scale])
        alpha, loc = along * law.alpha, law.loc
    else:
        rows = np.column_stack([across, along * np.hypot(law.alpha, law.scale)])
        alpha = maps.rotate(rows, np.eye(len(u))[-1]) * (law.alpha / law.scale)
        loc = law.loc + law.alpha * law.tau
    values = {"alpha": alpha, "loc": mean + along * loc, "scale": maps.lower(rows), "tau": law.tau}
    return {name: value for name, value in values.items() if name in family._parameters}


def _score_at_tau_zero(sample: Sample, law: Any) -> tuple[float, Values]:
    """Score a `UESN` whose tau is 0 as a `SkewNormal`, whose kernel takes a third of the time."""
    alpha, width = float(law.alpha / law.scale), math.hypot(law.alpha, law.scale)
    value, g = sample.score(SkewNormal(alpha, float(law.loc), width))
    d_alpha = g["alpha"] / law.scale + g["scale"] * law.alpha / width
    d_scale = g["scale"] * law.scale / width - g["alpha"] * alpha / law.scale
    return value, {"alpha": d_alpha, "loc": g["loc"], "scale": d_scale, "tau": 0.0}


def _maximize(
    z: Sample,
    start: Values,
    free_tau: bool,
    *,
    rough: bool = False,
    penalty: Penalty | None = None,
    max_ratio: float = math.inf,
) -> Candidate:
    """Maximise the likelihood in the direction and the centred parameters."""
    max_ratio = min(_MAX_ROUGH_RATIO if rough else _MAX_RATIO, max_ratio)
    free_direction = len(start["direction"]) > 1
    only_projection = None if free_direction else z.projected(start["direction"])

    def law_and_direction(free: Values) -> tuple[Any, Floats]:
        at = start | free
        law = centred.law(at["mean"], at["log_sd"], at["ratio"], at["tau"])
        return law, at["direction"] / np.linalg.norm(at["direction"])

    def objective(free: Values) -> tuple[float, Values]:
        law, u = law_and_direction(free)
        mean, variance, third = centred.cumulants(float((start | free)["tau"]))
        line, ratio = only_projection or z.projected(u), free["ratio"]
        value, g = line.score(law) if free_tau or start["tau"] else _score_at_tau_zero(line, law)
        d_alpha, normal_fraction = g["alpha"] - g["loc"] * mean, 1 / (1 + ratio**2)
        gradient = {
            "mean": g["loc"],
            "log_sd": d_alpha * law.alpha + g["scale"] * law.scale,
            "ratio": law.scale
            * normal_fraction
            * (d_alpha / np.sqrt(variance) - g["scale"] * ratio),
            "tau": g["tau"] - law.alpha * (g["loc"] * variance + d_alpha * third / (2 * variance)),
        }
        if free_direction:
            d_u = np.einsum("i,ij", z.weights * law.grad_logpdf(line.x), z.x)
            gradient["direction"] = (d_u - u * (u @ d_u)) / np.linalg.norm(free["direction"])
        if penalty:
            cost, d_ratio, d_tau = penalty(ratio, law.tau)
            value -= cost
            gradient["ratio"] -= d_ratio
            gradient["tau"] -= d_tau
        return value, gradient

    def variables(at: Values) -> Variables:
        return {
            "mean": Variable.around(at["mean"]),
            "log_sd": Variable.around(at["log_sd"]),
            "ratio": Shape.between(at["ratio"], -max_ratio, max_ratio),
            "tau": Shape.between(at["tau"], *_TAUS),
            "direction": Variable.around(at["direction"]),
        }

    fixed = [name for name, free in (("tau", free_tau), ("direction", free_direction)) if not free]
    optimum = optimize.maximize(objective, variables, start, fixed, rough=rough, attempts=3)
    law, u = law_and_direction(optimum.values)
    values = start | optimum.values | {"direction": u, "law": law}
    ratio, tau = abs(float(values["ratio"])), float(values["tau"])
    cost = penalty(ratio, tau)[0] if penalty else 0.0
    return Candidate(optimum.loglik + cost, values, ratio, tau, optimum.converged)


def _nearest_face(x: Floats, u: Floats) -> Floats:
    """Turn `u` to the inward normal of a face of the rows' convex hull, locally nearest to 0."""
    if len(u) == 1:
        return u
    near = np.argsort(x @ u)[: 20 * len(u)]
    for _ in range(100):
        # With the face at w.x = -1, a longer w is a nearer face.
        limit = 1e3 / -np.min(x @ u)
        w = scipy.optimize.linprog(-u, -x[near], np.ones(len(near)), bounds=(-limit, limit)).x
        if w is None:
            break
        if (depths := x @ w).min() < -1 - 1e-7:
            near = np.union1d(near, np.argsort(depths)[: 20 * len(u)])
            continue
        previous, u = u, w / np.linalg.norm(w)
        if abs(u - previous).max() < 1e-10:
            break
    return u


def truncated_limit(data: Whitened, direction: Floats, tau: float | None) -> Candidate:
    """Return a point next to the limit of infinite alpha: a normal truncated at the lowest row."""
    u = _nearest_face(data.z.x, direction)
    t = -data.z.projected(u).x.min()

    def rate(tau: float) -> float:
        """Return the best 1 / scale of the truncated normal."""
        radical = np.sqrt((tau * t) ** 2 + 4 * (1 + t * t))
        return 2 / (radical - tau * t) if tau < 0 else (radical + tau * t) / (2 + 2 * t * t)

    def loss(asinh_tau: float) -> float:
        tau = np.sinh(asinh_tau)
        r, hazard = rate(tau), evaluate(gaussian.inverse_mills, x=tau)
        return r * r * (1 + t * t) / 2 - r * t * tau - np.log(r * hazard)

    if tau is None:
        ends = np.arcsinh(_TAUS)
        inside = scipy.optimize.minimize_scalar(loss, bounds=ends, options={"xatol": 1e-9}).x
        tau = math.sinh(min([*ends, inside], key=loss))
    # The normal part must stay well above the rounding of the location.
    rounding = abs(u) @ data.rounding + np.finfo(float).eps * (1 + tau * tau)
    noise = max(1e-6 / max(data.z.count, 100), 16 * float(rounding))
    law = UESN(1 / rate(tau), -t - 6 * noise, noise, tau)
    return Candidate(-loss(math.asinh(tau)), {"direction": u, "law": law}, math.inf, float(tau))


def _likely_directions(data: Whitened) -> list[Floats]:
    """Return two estimates from third moments, and the most skewed columns, all skewed right."""
    z, x = data.z, data.z.x
    axes = data.root / np.linalg.norm(data.root, axis=1, keepdims=True)
    skewness = z.mean((x @ axes.T) ** 3)
    estimates = z.mean(x * np.square(x).sum(1)[:, None]), np.linalg.solve(axes, np.cbrt(skewness))
    columns = [np.copysign(1.0, skewness[j]) * axes[j] for j in np.argsort(-abs(skewness))[:8]]
    return [v / np.linalg.norm(v) for v in estimates if v.any()] + columns


def _directions_of(found: list[Candidate], *others: Floats) -> list[Floats]:
    """Return the distinct directions in which some candidates are skewed to the right."""
    own = [np.copysign(1.0, each.values["law"].alpha) * each.values["direction"] for each in found]
    every = [*own, *others]
    return [u for i, u in enumerate(every) if all(u @ v < 0.999 for v in every[:i])]


def _starts(
    z: Sample, directions: list[Floats], tau: float | None, penalty: Penalty | None = None
) -> list[Values]:
    """Return the maxima of grid searches along some directions, the highest first."""
    found = [
        (objective, values | {"direction": u})
        for u in directions
        for objective, values in grid_search.maxima(z.projected(u), tau, penalty)
    ]
    return [values for _, values in sorted(found, key=lambda pair: -pair[0])]


def _search(data: Whitened, tau: float | None) -> tuple[Candidate, list[Candidate]]:
    """Return the highest maximum or truncated limit, and all the interior candidates."""
    z, free_tau = data.z, tau is None

    def explore(directions: list[Floats]) -> list[Candidate]:
        starts = _starts(z, directions, tau)[: 16 if z.x.size < _LARGE else 3]
        return [_maximize(z, start, free_tau, rough=True) for start in starts]

    def limits_near(found: list[Candidate], *directions: Floats) -> list[Candidate]:
        return [truncated_limit(data, u, tau) for u in _directions_of(found, *directions)]

    if len(data.root) == 1:
        maxima = [_maximize(z, start, free_tau) for start in _starts(z, [np.ones(1)], tau)]
        return ranked(maxima + limits_near([], np.ones(1), -np.ones(1)))[0], maxima
    directions = _likely_directions(data)
    if free_tau:
        directions += _directions_of([_search(data, 0.0)[0]])
    rough = explore(directions)
    limits = limits_near(rough, *directions)
    rough += explore(_directions_of([ranked(rough)[0], ranked(limits)[0]]))
    maximum = _maximize(z, ranked(rough)[0].values, free_tau)
    return ranked([maximum, *limits, *limits_near([maximum])])[0], [maximum, *rough]


def best_directions(data: Whitened) -> list[Floats]:
    """Return the few best directions of skewness, where tau is 0."""
    highest, interior = _search(data, 0.0)
    return _directions_of([highest, *ranked(interior)])[:4]


def fit(data: Whitened, tau: float | None, penalty: Penalty | None) -> tuple[Candidate, bool]:
    """Return the fit, and whether it is penalised. `tau` is None if it is free."""
    highest, plain = _search(data, tau)
    if penalty is None or penalty.is_determined(highest):
        return highest, False
    directions = _directions_of(ranked(plain))[: 3 if len(data.root) > 1 else 1]
    starts = _starts(data.z, directions, tau, penalty)[:3]
    penalized = [_maximize(data.z, start, tau is None, penalty=penalty) for start in starts]
    # The normal is always a penalised maximum, which an optimiser only approaches.
    values = {"direction": directions[0], "law": UESN(0.0, 0.0, 1.0, tau or 0.0)}
    normal = Candidate(-math.log(2 * math.pi * math.e) / 2, values, 0.0, float(tau or 0.0))
    penalized = [normal, *[each for each in penalized if each.ratio > 1e-3]]

    def refine(start: Values) -> Candidate:
        return _maximize(data.z, start, tau is None, max_ratio=penalty.max_ratio)

    if penalty.trusted_alpha:  # the search passed over maxima far below a truncated limit
        plain += map(refine, starts)
    return penalty.choose(plain, penalized, lambda each: refine(each.values))
