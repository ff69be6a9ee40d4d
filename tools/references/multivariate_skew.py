"""The three multivariate skew normals, each from the textbook formula for its form."""

import itertools

import mpmath as mp
import numpy as np

from tools.references import GRADIENT, SYMMETRIC, Recorder, covariance, derivative, whiten
from tools.references.elliptical import normal_logpdf
from tools.references.gaussian import inverse_mills, log_ndtr

PLAIN, EXTENDED, MESN = "MultivariateSkewNormal", "MultivariateExtendedSkewNormal", "MESN"
MATRICES = SYMMETRIC | {"Omega"}
ZERO = mp.mpf(0)


def cholesky_normal(x, alpha, loc, scale, tau=ZERO):
    return normal_logpdf(x, loc, scale)


def cholesky_skew(x, alpha, loc, scale, tau=ZERO):
    t = mp.fdot(alpha, whiten(scale, x - loc)[0]) + tau * mp.sqrt(1 + mp.fdot(alpha, alpha))
    return log_ndtr(t)


def mesn_normal(x, alpha, loc, scale, tau):
    return normal_logpdf(x, loc + alpha * tau, scale + alpha * alpha.T)


def mesn_skew(x, alpha, loc, scale, tau):
    z, v = whiten(scale, x - loc)[0], whiten(scale, alpha)[0]
    return log_ndtr((tau + mp.fdot(v, z)) / mp.sqrt(1 + mp.fdot(v, v)))


def constant(x, alpha, loc, scale, tau=ZERO):
    return -log_ndtr(tau)


def terms(on):
    """Return the log-density's terms. Kept apart, they resolve a derivative of phi(30)."""
    if on == MESN:
        return mesn_normal, mesn_skew, constant
    return cholesky_normal, cholesky_skew, constant


def total(first, *others):
    return lambda **inputs: sum((other(**inputs) for other in others), first(**inputs))


def azzalini_logpdf(x, xi, Omega, alpha, tau):
    eta = mp.matrix([alpha[i] / mp.sqrt(Omega[i, i]) for i in range(len(x))])
    t = mp.fdot(eta, x - xi) + tau * mp.sqrt(1 + mp.fdot(eta, Omega * eta))
    return normal_logpdf(x, xi, Omega) + log_ndtr(t) - log_ndtr(tau)


def moments(on):
    def parts(alpha, loc, scale, tau=ZERO):
        k1 = inverse_mills(tau)
        k2 = -k1 * (tau + k1)
        if on == MESN:
            return loc + alpha * (tau + k1), scale + (1 + k2) * alpha * alpha.T
        loading = mp.cholesky(scale, tol=0) * alpha / mp.sqrt(1 + mp.fdot(alpha, alpha))
        return loc + loading * k1, scale + k2 * loading * loading.T

    def var(**params):
        cov = parts(**params)[1]
        return [cov[i, i] for i in range(cov.rows)]

    return {"mean": lambda **p: parts(**p)[0], "var": var, "cov": lambda **p: parts(**p)[1]}


def case(rng, on, d, size, tau, condition, units):
    """Return parameters, and a function that gives a point `reach` times as far out as a draw."""
    scale = covariance(rng, d, condition, units)
    root, alpha = np.linalg.cholesky(scale), size * rng.uniform(-1, 1, d)
    tau = 0.0 if on == PLAIN else tau
    loc = root @ rng.normal(size=d) * rng.choice([0.0, 3.0])
    if on == MESN and rng.random() < 0.7:
        alpha = root @ alpha

    def point(reach):
        latent = rng.exponential() / (1 - tau) if tau < 1 else tau + rng.normal()
        latent *= rng.choice([1.0, 1.0, 0.0])
        noise = reach * rng.normal(size=d)
        if on == MESN:
            return loc + alpha * latent + root @ noise
        s = np.sqrt(1 + alpha @ alpha)
        return loc + root @ (noise + alpha * (latent - tau - alpha @ noise / (1 + s)) / s)

    params = {"alpha": alpha, "loc": loc, "scale": scale}
    return params | ({} if on == PLAIN else {"tau": tau}), point


def gradients(out, on, params, x):
    for name in ("x", *params):
        slope = total(*[derivative(term, name) for term in terms(on)])
        get, field = ("grad_logpdf", {}) if name == "x" else ("loglik_and_grad", {"field": name})
        out.add(on, get, slope, params, {"x": x}, GRADIENT, **field)


def main():
    rng = np.random.default_rng(0)
    sizes, taus = (1e-9, 0.02, 1.0, 30.0, 1e3), (-30.0, -4.0, 0.3, 30.0)
    matrices = itertools.cycle([(3, 0), (1e8, 6), (10, 6), (1e8, 0), (10, 0), (2, 1), (1e4, 3)])
    dimensions, reaches = itertools.cycle([1, 2, 3, 6, 2, 1]), itertools.cycle([1.0, 6.0, 60.0])
    with Recorder("multivariate_skew") as out:
        for on, size, tau in itertools.product((PLAIN, EXTENDED, MESN), sizes, taus):
            d = next(dimensions)
            params, point = case(rng, on, d, size, tau, *next(matrices))
            for reach in (1.0, 1.0, 8.0, 60.0):
                out.add(on, "logpdf", total(*terms(on)), params, {"x": point(reach)})
            for get, oracle in moments(on).items() if d <= 3 else ():
                out.add(on, get, oracle, params)
            if d <= 2:
                gradients(out, on, params, point(next(reaches)))
            if on != MESN and d <= 3:
                std = np.sqrt(np.diag(params["scale"]))
                alpha = np.linalg.solve(np.linalg.cholesky(params["scale"]).T, params["alpha"])
                azzalini = {"xi": params["loc"], "Omega": params["scale"]}
                azzalini |= {"alpha": std * alpha, "tau": params.get("tau", 0.0)}
                for target in (on, MESN):
                    shared = {"symmetric": MATRICES, "make": "from_azzalini"}
                    out.add(target, "logpdf", azzalini_logpdf, azzalini, {"x": point(2)}, **shared)


if __name__ == "__main__":
    main()
