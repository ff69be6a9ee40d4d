"""The three univariate skew normals, Owen's T and the bivariate normal cdf.

The cdf comes from Plackett's integral over the correlation, which the kernels do not use.
"""

import functools
import itertools

import mpmath as mp
import numpy as np
from mpmath.calculus.quadrature import GaussLegendre

from tools.references import CDF, DENSITY, GRADIENT, Recorder, derivative
from tools.references.gaussian import inverse_mills, log_ndtr

RULE = GaussLegendre(mp.mp).calc_nodes(4, 200)  # 24 nodes
DROP = 55  # an integrand is followed until it has fallen by exp(-DROP)


def gauss(function, a, b):
    middle, half = (a + b) / 2, (b - a) / 2
    return abs(half) * mp.fsum(w * function(middle + half * x) for x, w in RULE)


def march(log_f, start, end, width):
    """Integrate ``exp(log_f)``, which falls from `start` to `end`, in panels up to `width` wide."""
    total, floor = 0, log_f(start) - DROP
    while start != end and (top := log_f(start)) > floor:
        step = mp.sign(end - start) * width
        while log_f(stop := end if abs(end - start) <= abs(step) else start + step) < top - 20:
            step /= 2
        total, start = total + gauss(lambda v: mp.exp(log_f(v)), start, stop), stop
    return total


def ndtr(x):
    return mp.exp(log_ndtr(x)) if mp.isfinite(x) else mp.mpf(x > 0)


@functools.cache
def bvn_cdf(h, k, rho):
    h, k = max(h, k), min(h, k)
    if rho == 1 or h == mp.inf or k == -mp.inf:
        return ndtr(k)
    with mp.workdps(2 * mp.mp.dps):
        strip = max(ndtr(k) - ndtr(-h), 0)
    if rho == -1:
        return strip
    # Over v = atanh(r), from r = -1, the derivative of the cdf is log-concave.
    a, b, end = (h + k) ** 2 / 8, (h - k) ** 2 / 8, mp.atanh(rho)

    def log_f(v):
        t = mp.exp(2 * v)
        return v - a / t - b * t - mp.log(1 + t)

    low, peak = mp.mpf(-100), end
    for _ in range(45):
        v = (low + peak) / 2
        t = mp.exp(2 * v)
        low, peak = (v, peak) if 2 * (a / t - b * t) > (t - 1) / (t + 1) else (low, v)
    total = march(log_f, peak, -mp.inf, 1.5) + march(log_f, peak, end, 1.5)
    return strip + mp.exp(-a - b) * total / mp.pi


def owens_t(h, a):
    if h == 0:
        return mp.atan(a) / (2 * mp.pi)

    def log_f(v):  # over v = asinh(x)
        return -((h * mp.cosh(v)) ** 2) / 2 - mp.log(mp.cosh(v))

    return mp.sign(a) * march(log_f, mp.mpf(0), mp.asinh(abs(a)), 1) / (2 * mp.pi)


TERMS = (
    lambda x, alpha, loc, scale, tau: mp.log(mp.npdf(x, loc, scale)),
    lambda x, alpha, loc, scale, tau: log_ndtr(
        alpha * (x - loc) / scale + tau * mp.hypot(1, alpha)
    ),
    lambda x, alpha, loc, scale, tau: -log_ndtr(tau),
)


def logpdf(x, alpha, loc, scale, tau):
    return mp.fsum(term(x, alpha, loc, scale, tau) for term in TERMS)


def cdf(x, alpha, loc, scale, tau):
    return bvn_cdf((x - loc) / scale, tau, -alpha / mp.hypot(1, alpha)) / ndtr(tau)


def logcdf(x, alpha, loc, scale, tau):
    if x < mean(alpha, loc, scale, tau):
        return mp.log(cdf(x, alpha, loc, scale, tau))
    return mp.log1p(-cdf(-x, -alpha, -loc, scale, tau))


def ppf(p, alpha, loc, scale, tau, start):
    if p > 0.5:
        return -ppf(1 - p, -alpha, -loc, scale, tau, -start)
    # The log cdf is concave, so Newton's method converges from anywhere.
    x, miss = mp.mpf(start), 1
    while abs(miss) > 1e-11:
        value = logcdf(x, alpha, loc, scale, tau)
        miss = value - mp.log(p)
        x -= miss * mp.exp(value - logpdf(x, alpha, loc, scale, tau))
    return x


def mean(alpha, loc, scale, tau):
    return loc + scale * alpha / mp.hypot(1, alpha) * inverse_mills(tau)


def cumulant(n, alpha, loc, scale, tau):
    k1 = inverse_mills(tau)
    k2 = -k1 * (tau + k1)
    k3 = -k2 * (tau + 2 * k1) - k1
    k4 = -k3 * (tau + 2 * k1) - 2 * k2 * (1 + k2)
    return scale**n * ((n == 2) + (alpha / mp.hypot(1, alpha)) ** n * (k2, k3, k4)[n - 2])


def standardised(n, **params):
    return cumulant(n, **params) / cumulant(2, **params) ** (mp.mpf(n) / 2)


@functools.cache
def _standard_entropy(alpha, tau):
    def integrand(z):
        value = logpdf(z, alpha, 0, 1, tau)
        return -value * mp.exp(value)

    centre, std = mean(alpha, 0, 1, tau), mp.sqrt(cumulant(2, alpha, 0, 1, tau))
    ends = [centre + std * n for n in (-50, -30, -16, -9, -4, 0, 4, 9, 16, 30, 50)]
    edge = [(w - tau * mp.hypot(1, alpha)) / alpha for w in (-12, -6, -2, 2, 6, 12) if alpha]
    cuts = sorted(ends + [z for z in edge if ends[0] < z < ends[-1]])
    return mp.fsum(gauss(integrand, *panel) for panel in itertools.pairwise(cuts))


def entropy(alpha, loc, scale, tau):
    return _standard_entropy(alpha, tau) + mp.log(scale)


def sf(x, alpha, loc, scale, tau):
    return cdf(-x, -alpha, -loc, scale, tau)


def logsf(x, alpha, loc, scale, tau):
    return logcdf(-x, -alpha, -loc, scale, tau)


def isf(p, alpha, loc, scale, tau, start):
    return -ppf(p, -alpha, -loc, scale, tau, -start)


def pdf(**inputs):
    return mp.exp(logpdf(**inputs))


MOMENTS = {
    "mean": (mean, DENSITY),
    "var": (functools.partial(cumulant, 2), DENSITY),
    "skewness": (functools.partial(standardised, 3), CDF),
    "excess_kurtosis": (functools.partial(standardised, 4), CDF),
}


def in_form(on, oracle, **extra):
    """Turn an oracle in `ExtendedSkewNormal`'s parameters into one in those of `on`."""

    def converted(alpha, loc, scale, tau=0, **point):
        if on == "UESN":
            alpha, loc, scale = alpha / scale, loc + alpha * tau, mp.hypot(alpha, scale)
        return oracle(**point, alpha=alpha, loc=loc, scale=scale, tau=mp.mpf(tau), **extra)

    return converted


def point(on, params, depth):
    """Return an x at which the log-density is `depth` below its value at the mean, on that side."""
    exact = {name: mp.mpf(value) for name, value in params.items()}
    centre, density = in_form(on, mean)(**exact), functools.partial(in_form(on, logpdf), **exact)
    step = mp.sign(depth) * mp.sqrt(in_form(on, MOMENTS["var"][0])(**exact))
    target, low, high = density(x=centre) - abs(depth), 0, 1
    while density(x=centre + high * step) > target:
        low, high = high, 2 * high
    while density(x=centre + high * step) < target - 0.1 * abs(depth):
        middle = (low + high) / 2
        low, high = (middle, high) if density(x=centre + middle * step) > target else (low, middle)
    return float(centre + high * step)


def add_point(out, on, params, depth):
    """Record the density and the tail beyond a point, and the quantile that returns to it."""
    x = point(on, params, depth)
    tail, inverse = (cdf, ppf) if depth < 0 else (sf, isf)
    for oracle in (logpdf, tail, logcdf, logsf):
        out.add(on, oracle.__name__, in_form(on, oracle), params, {"x": x})
    p = float(in_form(on, tail)(x=mp.mpf(x), **{k: mp.mpf(v) for k, v in params.items()}))
    if 0 < p < 1:
        out.add(on, inverse.__name__, in_form(on, inverse, start=x), params, {"p": p})
    return x


def add_gradients(out, on, params, x):
    """Record each derivative term by term: one of 1e-200 would be lost in the sum's rounding."""

    def slope(name, **inputs):
        return mp.fsum(derivative(in_form(on, term), name)(**inputs) for term in TERMS)

    shared = {"params": params, "args": {"x": x}, "rtol": GRADIENT}
    out.add(on, "grad_logpdf", functools.partial(slope, "x"), **shared)
    for name in params:
        out.add(on, "loglik_and_grad", functools.partial(slope, name), field=name, **shared)


def laws(rng):
    """Yield classes and their parameters, over the corners of the stated ranges."""
    frames = itertools.cycle([(0.0, 1.0), (1.5, 0.3), (0.0, 1.0), (-2e3, 40.0), (0.0, 1e-7)])
    for alpha in (1e-9, -0.4, 1.0, 8.0, -1e3, 1e7):
        loc, scale = next(frames)
        yield "SkewNormal", {"alpha": alpha, "loc": loc, "scale": scale}
    classes = itertools.cycle(["ExtendedSkewNormal", "UESN"])
    for size, tau in itertools.product((1e-7, 0.6, 12.0, 1e3), (-30.0, -2.5, 0.01, 4.0, 30.0)):
        on, (loc, scale) = next(classes), next(frames)
        alpha = size * rng.choice([-1, 1]) * (scale if on == "UESN" else 1)
        yield on, {"alpha": alpha, "loc": loc, "scale": scale, "tau": tau}


def main():
    rng = np.random.default_rng(0)
    with Recorder("skew_normal") as out:
        for on, params in laws(rng):
            for get, (oracle, rtol) in MOMENTS.items():
                out.add(on, get, in_form(on, oracle), params, rtol=rtol)
            out.add(on, "entropy", in_form(on, entropy), params, rtol=CDF)
            sign = rng.choice([-1, 1])
            for depth in (-1e4, 1e4, -600.0, 600.0, -12.0, 12.0, 0.5 * sign):
                x = add_point(out, on, params, depth * rng.uniform(0.6, 1))
                if depth * sign in (1e4, -12.0, 0.5):
                    add_gradients(out, on, params, x)
                    out.add(on, "pdf", in_form(on, pdf), params, {"x": x})

        for h in (0.0, 1e-9, -0.3, 1.0, 4.0, -7.4, 7.6, 20.0, 37.0):
            for a in (1e-200, 0.02, -0.3, 1.0, 1.01, -9.0, 1e8, np.inf):
                out.add("special", "owens_t", owens_t, {}, {"h": h, "a": a})
        corners = [(0.0, 0.0), (1e-20, 3e-20), (0.0, -3.0), (0.4, 0.1), (1.0, -1.0), (-4.0, -5.0)]
        corners += [(2.0, -2.000001), (-6.0, 6.000001), (-25.0, -25.0), (-30.0, 2.0), (9.0, 5.0)]
        corners += [(-1e-3, -2e-3), (20.0, -19.9), (np.inf, -8.0), (-0.5, 0.45)]
        for h, k in corners:
            for rho in (-1.0, -1 + 1e-15, -0.999999, -0.97, -0.5, 0.0, 0.3, 0.95, 1 - 1e-12, 1.0):
                out.add("special", "bvn_cdf", bvn_cdf, {}, {"h": h, "k": k, "rho": rho})


if __name__ == "__main__":
    main()
