"""Reference values for `TruncatedNormal` and `log_ndtr_diff`.

The oracles are the textbook formulas, with enough digits to outlast their cancellation.
"""

import functools
import itertools

import mpmath as mp
import numpy as np

from tools.references import CDF, GRADIENT, Recorder

INF = np.inf
NAME = "TruncatedNormal"


def precise(function):
    return mp.workdps(400)(function)


@functools.cache
def tail(a):
    return mp.erfc(a / mp.sqrt(2)) / 2


def between(a, b):
    """Return Phi(b) - Phi(a)."""
    if b - a < 1e-100:
        return (b - a) * mp.npdf(a)
    return tail(a) - tail(b) if b > -a else tail(-b) - tail(-a)


def log_between(a, b):
    outside = tail(-a) + tail(b)
    return mp.log1p(-outside) if outside < 0.5 else mp.log(between(a, b))


log_ndtr_diff = precise(log_between)


def below(x, loc, scale, lower, upper):
    a, b, z = ((v - loc) / scale for v in (lower, upper, x))
    if x - lower < 1e-100 * scale:
        return (x - lower) / scale * mp.npdf(a) / between(a, b) if x > lower else mp.mpf(0)
    return between(a, z) / between(a, b)


def above(x, loc, scale, lower, upper):
    return below(-x, -loc, scale, -upper, -lower)


def log_below(x, loc, scale, lower, upper):
    p = below(x, loc, scale, lower, upper)
    return mp.log(p) if p < 0.5 else mp.log1p(-above(x, loc, scale, lower, upper))


def logpdf(x, loc, scale, lower, upper):
    a, b, z = ((v - loc) / scale for v in (lower, upper, x))
    return -z * z / 2 - mp.log(scale * mp.sqrt(2 * mp.pi) * between(a, b))


def ppf(p, loc, scale, lower, upper):
    """Solve for the logarithm of the smaller tail, which is concave, by Newton's method."""
    if p > 0.5:
        return -ppf(1 - p, -loc, scale, -upper, -lower)
    law = loc, scale, lower, upper
    mode = min(max(loc, lower), upper)
    if p == 0.5 and loc - lower == upper - loc:
        return loc
    # The start lies to the left of the root, from where the method converges.
    reach = mp.hypot(mode - loc, scale * mp.sqrt(2 - 2 * mp.log(p))) - abs(mode - loc)
    x = max(mode - reach, lower + p / mp.exp(logpdf(mode, *law)))
    if mp.isfinite(lower):
        linear = p / mp.exp(logpdf(lower, *law))
        if linear * (abs(lower - loc) + scale) < 1e-40 * scale**2:
            return lower + linear
        if lower < loc:
            x = max(x, lower + min(linear, scale**2 / (loc - lower), mode - lower) / 9)
            x = x if below(x, *law) < p else lower + (x - lower) * p / below(x, *law) / 9
    for _ in range(200):
        cdf = below(x, *law)
        miss = mp.log(cdf / p)
        x -= miss * cdf / mp.exp(logpdf(x, *law))
        if abs(miss) < 1e-20:
            return x
    raise ArithmeticError(f"no quantile at {p} for {law}")


def standard_moments(loc, scale, lower, upper):
    """Return the bounds' densities, and the raw moments 0 to 4, in standard units."""
    a, b = (lower - loc) / scale, (upper - loc) / scale
    at_a, at_b = (mp.npdf(v) / between(a, b) for v in (a, b))
    a, b = (v if mp.isfinite(v) else 0 for v in (a, b))
    m = [1, at_a - at_b]
    for n in range(1, 4):
        m.append(n * m[n - 1] + a**n * at_a - b**n * at_b)
    return at_a, at_b, m


def moment(name, loc, scale, lower, upper):
    *_, (_, m1, m2, m3, m4) = standard_moments(loc, scale, lower, upper)
    var = m2 - m1**2
    if name == "excess_kurtosis":
        return (m4 - 4 * m1 * m3 + 6 * m1**2 * m2 - 3 * m1**4) / var**2 - 3
    if name == "entropy":
        return m2 / 2 - logpdf(loc, loc, scale, lower, upper)
    skewness = (m3 - 3 * m1 * m2 + 2 * m1**3) / var**1.5
    return {"mean": loc + scale * m1, "var": scale**2 * var, "skewness": skewness}[name]


def score(name, x, loc, scale, lower, upper):
    at_a, at_b, m = standard_moments(loc, scale, lower, upper)
    z = (x - loc) / scale
    return {"loc": z - m[1], "scale": z * z - m[2], "lower": at_a, "upper": -at_b}[name] / scale


def mirrored(function, sign=1):
    def oracle(loc, scale, lower, upper, x=None, p=None):
        return sign * function(p if x is None else -x, -loc, scale, -upper, -lower)

    return oracle


AT_POINTS = {
    "logpdf": logpdf,
    "cdf": below,
    "sf": above,
    "logcdf": log_below,
    "logsf": mirrored(log_below),
}
QUANTILES = {"ppf": ppf, "isf": mirrored(ppf, -1)}
MOMENTS = "mean", "var", "skewness", "excess_kurtosis", "entropy"


def random_law(rng):
    """Return parameters: near or far, narrow or wide, often with a bound or `loc` at 0."""
    while True:
        near = rng.choice(
            [rng.uniform(-4, 4), 10 ** rng.uniform(0, 7), rng.uniform(-30, 10), -rng.random()]
        )
        spread = 1 / (1 + max(near, 0))
        width = rng.choice([INF, 10 ** rng.uniform(-19, 0), *spread * 10 ** rng.uniform(-2, 2, 3)])
        if near < 0 and rng.random() < 0.7:
            near = -width * rng.uniform(0, 0.5) if width < 1 else near
            width = width if width < 1 else width - 2 * near * rng.random()
        scale = rng.choice([1.0, 10 ** rng.uniform(-8, 8)])
        loc, lower, upper = rng.choice(
            [
                (0, near, near + width),
                (-near, 0, width),
                (-near - width, -width, 0) if width < INF else (-near, 0, width),
                np.add((0, near, near + width), rng.normal()),
            ]
        )
        if rng.random() < 0.5:
            loc, lower, upper = -loc, -upper, -lower
        values = [float(v) + 0.0 for v in (loc * scale, scale, lower * scale, upper * scale)]
        if np.nextafter(values[2], INF) + 16 * np.spacing(min(map(abs, values[2:]))) < values[3]:
            return dict(zip(("loc", "scale", "lower", "upper"), values, strict=True))


def random_tail(rng):
    return float(rng.choice([rng.random(), 10 ** -rng.uniform(0, 4), 10 ** -rng.uniform(0, 300)]))


def random_point(rng, law):
    """Return a point strictly inside, with a tail as small as exp(-1e4)."""
    p = rng.choice([random_tail(rng), mp.exp(-rng.uniform(0, 1e4))], p=[0.85, 0.15])
    exact = {name: mp.mpf(value) for name, value in law.items()}
    x = float(precise(QUANTILES[rng.choice(list(QUANTILES))])(p=mp.mpf(p), **exact))
    lower, upper = law["lower"], law["upper"]
    for _ in range(3):
        lower, upper = np.nextafter(lower, INF), np.nextafter(upper, -INF)
    return float(np.clip(x, lower, upper))


def record_law(recorder, rng, law, keep=1.0):
    """Record every method of one distribution, or a random fraction of them."""

    def add(get, oracle, *args, **options):
        if rng.random() < keep:
            recorder.add(NAME, get, precise(oracle), law, *args, **options)

    for name, oracle in AT_POINTS.items():
        add(name, oracle, {"x": random_point(rng, law)})
    for name, oracle in QUANTILES.items():
        add(name, oracle, {"p": random_tail(rng)})
    for name in MOMENTS:
        tolerance = {} if name in ("mean", "var") else {"rtol": CDF}
        add(name, functools.partial(moment, name), **tolerance)
    at = {"x": random_point(rng, law)}
    add("grad_logpdf", lambda x, loc, scale, **_: (loc - x) / scale**2, at, rtol=GRADIENT)
    for name in law:
        add("loglik_and_grad", functools.partial(score, name), at, rtol=GRADIENT, field=name)


def record_difference(recorder, law):
    a, b = ((law[name] - law["loc"]) / law["scale"] for name in ("lower", "upper"))
    if b > a and (b - a) > 4 * np.spacing(min(abs(a), abs(b))):
        recorder.add("special", "log_ndtr_diff", log_ndtr_diff, {}, {"a": a, "b": b})


CORNERS = [
    (0.0, 1.0, -INF, 0.0),
    (0.0, 1.0, -12.0, INF),
    (0.0, 1.0, -3.0, 3.0),
    (1e-9, 1.0, -5.0, 5.0),
    (0.0, 1.0, -1e-19, 1e-19),
    (0.9, 1e6, -1.0, 1.0),
    (0.0, 1e10, 0.0, 1.0),
    (30.0, 1.0, 0.0, INF),
    (-30.0, 1.0, -31.0, 0.0),
    (-4e17, 5e8, 0.0, 2.0),
    (1e6, 1.0, -1e-19, 0.0),
    (-1e12, 1.0, 0.0, INF),
    (0.0, 1e-150, 1e-149, 2e-149),
]


def main():
    rng = np.random.default_rng(1)
    with Recorder("truncated") as recorder:
        for values in CORNERS:
            law = dict(zip(("loc", "scale", "lower", "upper"), values, strict=True))
            record_law(recorder, rng, law)
            recorder.add(NAME, "ppf", precise(ppf), law, {"p": 0.5})
            record_difference(recorder, law)
        for _ in range(150):
            law = random_law(rng)
            record_law(recorder, rng, law, keep=0.4)
            record_difference(recorder, law)
        for scale in np.geomspace(0.3, 300, 12):
            law = {"loc": rng.normal(), "scale": scale, "lower": -0.4, "upper": 0.7}
            p = float(precise(below)(1e-4, *map(mp.mpf, law.values())))
            recorder.add(NAME, "ppf", precise(ppf), law, {"p": p})
        for a, b in itertools.product((-INF, -37.0, -9.0, -0.8), (0.9, 8.0, 30.0)):
            recorder.add("special", "log_ndtr_diff", log_ndtr_diff, {}, {"a": a, "b": b})


if __name__ == "__main__":
    main()
