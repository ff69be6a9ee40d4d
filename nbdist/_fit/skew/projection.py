"""The skew normals' likelihood, reduced to one dimension.

A skew normal is skewed along one direction, and given that projection it is an ordinary normal
regression. In whitened data the best regression is the same for every direction. What is left
is to find a unit vector, and a `UESN` for the projection on it.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import scipy  # which loads its subpackages on first use

from nbdist._core.covariance import maps
from nbdist._engine.arrays import Floats
from nbdist._engine.elementwise import evaluate
from nbdist._fit import search
from nbdist._fit.sample import Sample, Values
from nbdist._fit.skew import survey
from nbdist._fit.skew.penalty import Penalty
from nbdist.distributions.multivariate.mesn import MESN
from nbdist.distributions.univariate.skew_normal import SkewNormal
from nbdist.distributions.univariate.uesn import UESN
from nbdist.kernels.special import gaussian

TAUS = (-1e3, 8.0)
"""At these ends the latent variable is exponential to 1e-6, and normal to rounding."""
_STEEPEST = {True: 100.0, False: 1e5}  # the slant in a rough climb, and in a full one
_LARGE = 10**6  # from this many numbers on, only the best few starts are climbed


class Projection(NamedTuple):
    """A direction and the law along it. `height` is the mean log-density there."""

    height: float
    direction: Floats
    law: Any
    at: Values | None = None
    """Where a climb ended; None for a wall."""
    converged: bool = True

    @property
    def slant(self) -> float:
        """The size of the slant in `survey.member`."""
        return abs(float(self.at["slant"])) if self.at else math.inf

    @property
    def tau(self) -> float:
        return float(self.law.tau)


def embed(family: Any, mean: Floats, root: Floats, u: Floats, law: Any) -> Values:
    """Return the member that is `law` along `u` in whitened data, and standard normal across."""
    across, along = root @ scipy.linalg.null_space(u[None]), root @ u
    if family is MESN:
        rows = np.column_stack([across, along * law.scale])
        alpha, loc = along * law.alpha, law.loc
    else:
        rows = np.column_stack([across, along * np.hypot(law.alpha, law.scale)])
        alpha = maps.rotate(rows, np.eye(len(u))[-1]) * (law.alpha / law.scale)
        loc = law.loc + law.alpha * law.tau
    values = {"alpha": alpha, "loc": mean + along * loc, "scale": maps.lower(rows), "tau": law.tau}
    return {name: value for name, value in values.items() if name in family._members}


def _plain_score(sample: Sample, law: Any) -> tuple[float, Values]:
    """Score a `UESN` whose tau is 0 as a `SkewNormal`, whose kernel takes a third of the time."""
    slant, width = float(law.alpha / law.scale), math.hypot(law.alpha, law.scale)
    value, g = sample.score(SkewNormal(slant, float(law.loc), width))
    d_alpha = g["alpha"] / law.scale + g["scale"] * law.alpha / width
    d_scale = g["scale"] * law.scale / width - g["alpha"] * slant / law.scale
    return value, {"alpha": d_alpha, "loc": g["loc"], "scale": d_scale, "tau": 0.0}


def _climb(
    z: Sample,
    start: Values,
    free_tau: bool,
    rough: bool = False,
    penalty: Penalty | None = None,
    reach: float = math.inf,
) -> Projection:
    """Climb in the direction, and in the coordinates of `survey.member`."""
    direction, tau = start["direction"], float(start["tau"])
    steepest = min(_STEEPEST[rough], reach)

    def member(free: Values) -> tuple[Any, Floats, Floats]:
        at = start | free
        latent = survey.cumulants(float(at["tau"]))
        law = survey.member(at["mean"], at["log_sd"], at["slant"], at["tau"], latent)
        return law, at["direction"] / np.linalg.norm(at["direction"]), latent

    def objective(free: Values) -> tuple[float, Values]:
        law, u, (mean, variance, third) = member(free)
        along = z.along(u) if turns else line
        value, g = along.score(law) if free_tau or tau else _plain_score(along, law)
        d_alpha, share = g["alpha"] - g["loc"] * mean, 1 / (1 + free["slant"] ** 2)
        gradient = {
            "mean": g["loc"],
            "log_sd": d_alpha * law.alpha + g["scale"] * law.scale,
            "slant": law.scale * share * (d_alpha / np.sqrt(variance) - g["scale"] * free["slant"]),
            "tau": g["tau"] - law.alpha * (g["loc"] * variance + d_alpha * third / (2 * variance)),
        }
        if turns:
            turn = np.einsum("i,ij", z.shares * law.grad_logpdf(along.x), z.x)
            gradient["direction"] = (turn - u * (u @ turn)) / np.linalg.norm(free["direction"])
        if penalty:
            cost, d_slant, d_tau = penalty(free["slant"], law.tau)
            value -= cost
            gradient["slant"] -= d_slant
            gradient["tau"] -= d_tau
        return value, gradient

    turns, line = len(direction) > 1, z.along(direction)
    charts = {
        "mean": search.linear(start["mean"]),
        "log_sd": search.linear(start["log_sd"]),
        "slant": search.hyperbolic(start["slant"], -steepest, steepest),
    }
    charts |= {"tau": search.hyperbolic(tau, *TAUS)} if free_tau else {}
    charts |= {"direction": search.linear(direction)} if turns else {}
    summit = search.climb(objective, charts, rough)
    law, u, _ = member(summit.values)
    at = start | summit.values | {"direction": u}
    cost = penalty(at["slant"], at["tau"])[0] if penalty else 0.0
    return Projection(summit.height + cost, u, law, at, summit.converged)


def _nearest_face(x: Floats, u: Floats) -> Floats:
    """Turn `u` to the inward normal of a face of the rows' hull, locally the nearest to 0."""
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


def wall(z: Sample, direction: Floats, given: float | None, grain: Floats) -> Projection:
    """Return a point next to the limit of infinite slant: a normal cut off at the lowest row."""
    u = _nearest_face(z.x, direction)
    t = -z.along(u).x.min()

    def rate(tau: float) -> float:
        radical = np.sqrt((tau * t) ** 2 + 4 * (1 + t * t))
        return 2 / (radical - tau * t) if tau < 0 else (radical + tau * t) / (2 + 2 * t * t)

    def loss(v: float) -> float:
        r, tau = rate(np.sinh(v)), np.sinh(v)
        hazard = evaluate(gaussian.inverse_mills, x=tau)
        return r * r * (1 + t * t) / 2 - r * t * tau - np.log(r * hazard)

    if given is None:
        ends = np.arcsinh(TAUS)
        inside = scipy.optimize.minimize_scalar(loss, bounds=ends, options={"xatol": 1e-9}).x
        places = np.array([*ends, inside])
        tau = math.sinh(places[np.argmin([loss(v) for v in places])])
    else:
        tau = given
    # The normal part must stay well above the rounding of the location.
    rounding = abs(u) @ grain + np.finfo(float).eps * (1 + tau * tau)
    noise = max(1e-6 / max(len(z.x), 100), 16 * float(rounding))
    law = UESN(1 / rate(tau), -t - 6 * noise, noise, tau)
    return Projection(-loss(math.asinh(tau)), u, law)


def _directions(z: Sample, root: Floats) -> list[Floats]:
    """Return the most skewed of some likely directions, each signed so that it skews right."""
    x = z.x
    axes = root / np.linalg.norm(root, axis=1, keepdims=True)
    skews = z.mean((x @ axes.T) ** 3)
    combined = [z.mean(x * np.square(x).sum(1)[:, None]), np.linalg.solve(axes, np.cbrt(skews))]
    order = np.argsort(-abs(skews))[:8]
    found = [v / np.linalg.norm(v) for v in combined if v.any()]
    return found + [np.copysign(1.0, skews[j]) * axes[j] for j in order]


def _starts(
    z: Sample, directions: list[Floats], tau: float | None, penalty: Penalty | None = None
) -> list[Values]:
    """Return the summits of the surveys along some directions, the highest first."""
    tops = [
        (h, at | {"direction": u})
        for u in directions
        for h, at in survey.survey(z.along(u), tau, penalty)
    ]
    return [at for _, at in sorted(tops, key=lambda top: -top[0])]


def _search(
    z: Sample, root: Floats, tau: float | None, grain: Floats
) -> tuple[Projection, list[Projection]]:
    """Return the highest of several climbs and the walls that they lead to, and all the climbs."""

    def explore(*directions: Floats) -> list[Projection]:
        chosen = _starts(z, [*directions], tau)[: 16 if z.x.size < _LARGE else 3]
        return [_climb(z, at, tau is None, rough=True) for at in chosen]

    def walls(found: list[Projection], *directions: Floats) -> list[Projection]:
        return [wall(z, u, tau, grain) for u in _leads(found, *directions)]

    found: list[Projection] = []
    if len(root) == 1:
        places, limits = _starts(z, [np.ones(1)], tau), walls([], np.ones(1), -np.ones(1))
    else:
        directions = _directions(z, root)
        directions += _leads([_search(z, root, 0.0, grain)[0]]) if tau is None else []
        found = explore(*directions)
        limits = walls(found, *directions)
        found += explore(*_leads([max(found, key=_height), max(limits, key=_height)]))
        places = [max(found, key=_height).at or {}]
    summits = [_climb(z, at, tau is None) for at in places]
    limits += walls(summits) if len(root) > 1 else []
    return max(summits + limits, key=_height), summits + found


def summits(z: Sample, root: Floats, grain: Floats) -> list[tuple[Floats, Any]]:
    """Return the few best directions where tau is 0, each with a law of a moderate slant."""
    highest, found = _search(z, root, 0.0, grain)
    leads = _leads([highest, *sorted(found, key=_height, reverse=True)])[:4]
    return [(u, survey.member(0.0, 0.0, 4.0, 0.0, survey.cumulants(0.0))) for u in leads]


def best(
    z: Sample, root: Floats, tau: float | None, grain: Floats, penalty: Penalty | None
) -> tuple[Projection, bool]:
    """Return the fit to a whitened sample, and whether it is penalised.

    `root` takes `z` back to the data, and `grain` is the rounding of `z`.
    """
    highest, plain = _search(z, root, tau, grain)
    if penalty is None or penalty.spares(highest):
        return highest, False
    leads = _leads(sorted(plain, key=_height, reverse=True))[: 3 if len(root) > 1 else 1]
    starts = _starts(z, leads, tau, penalty)[:3]
    ends = [_climb(z, at, tau is None, penalty=penalty) for at in starts]
    skewed = [end for end in ends if end.slant > 1e-3]
    # The normal is always a penalised maximum, which a climb only approaches.
    law = UESN(0.0, 0.0, 1.0, tau or 0.0)
    normal = Projection(-math.log(2 * math.pi * math.e) / 2, leads[0], law, {"slant": 0.0})

    def release(at: Values | None) -> Projection:
        return _climb(z, at or {}, tau is None, reach=penalty.reach)

    if penalty.trusted:  # the search passed over maxima far below an edge
        plain += map(release, starts)
    return penalty.choose(plain, [normal, *skewed], lambda end: release(end.at))


def _height(projection: Projection) -> float:
    return projection.height


def _leads(found: list[Projection], *others: Floats) -> list[Floats]:
    """Return the distinct directions in which the laws are skewed to the right."""
    leads = [*[np.copysign(1.0, each.law.alpha) * each.direction for each in found], *others]
    return [u for i, u in enumerate(leads) if all(u @ v < 0.999 for v in leads[:i])]
