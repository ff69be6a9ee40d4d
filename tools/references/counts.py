"""The Poisson, binomial, negative binomial and categorical distributions."""

import mpmath as mp
import numpy as np

from tools.references import CDF, DENSITY, GRADIENT, Recorder, derivative, incomplete


def poisson(k, rate):
    return k * mp.log(rate) - rate - mp.loggamma(k + 1)


def binomial(k, n, logits):
    ways = mp.loggamma(n + 1) - mp.loggamma(k + 1) - mp.loggamma(n - k + 1)
    return ways - k * mp.log1p(mp.exp(-logits)) - (n - k) * mp.log1p(mp.exp(logits))


def negative_binomial(k, mean, dispersion):
    return binomial(k, k + dispersion, mp.log(mean / dispersion)) - mp.log1p(k / dispersion)


def binomial_tails(k, n, logits):
    return incomplete.beta_tails(k + 1, n - k, logits)[::-1]


def add_counts(out, on, params, points, logpmf, log_tails, exact=None, **extra):
    """Record every method at each count. Counts are exact, so no tolerance comes from them."""

    def add(get, oracle, k, rtol, **more):
        given = {name: mp.mpf(value) for name, value in (exact or {}).items()}
        out.add(
            on, get, lambda **p: oracle(mp.mpf(k), **p, **given), params, rtol=rtol, **more, **extra
        )
        out.rows[-1]["args"] = [float(k)]
        out.rows[-1]["params"] |= exact or {}

    for k in points:
        add("logpmf", logpmf, k, DENSITY)
        for name in params:
            slope = derivative(logpmf, name)
            add(
                "loglik_and_grad",
                lambda k, slope=slope, **p: slope(k=k, **p),
                k,
                GRADIENT,
                field=name,
            )
        for side, name in enumerate(["cdf", "sf"]) if k < (exact or {}).get("n", np.inf) else ():
            add(f"log{name}", lambda k, side=side, **p: log_tails(k, **p)[side], k, CDF)
            add(name, lambda k, side=side, **p: incomplete.exp(log_tails(k, **p)[side]), k, CDF)


def around(mean, sd, last=np.inf):
    points = np.floor([0, 1, mean + 0.4 * sd, mean - 3 * sd, mean + 50 * sd + 200, last])
    return [k for k in np.unique(points) if 0 <= k <= min(last, 9e15)]


def add_entropy(out, on, logpmf, params, end):
    def entropy(**inputs):
        return -mp.fsum(mp.exp(v := logpmf(mp.mpf(k), **inputs)) * v for k in range(end))

    out.add(on, "entropy", entropy, params, rtol=CDF)


def categorical(out):
    def log_tails(k, logits):
        parts = [
            mp.fsum(map(mp.exp, part)) for part in (logits[: int(k) + 1], logits[int(k) + 1 :])
        ]
        return [-mp.log1p(other / own) for own, other in (parts, parts[::-1])]

    def logpmf(k, logits):
        return -mp.log1p(
            mp.fsum(mp.exp(v - logits[int(k)]) for j, v in enumerate(logits) if j != k)
        )

    for logits in [-900.0, 1.5, -0.25, 0.0, -2000.0], [800.0, 850.0, 790.0, -3.0, 0.0]:
        add_counts(out, "Categorical", {"logits": logits}, [0, 1, 3], logpmf, log_tails)
        add_entropy(out, "Categorical", logpmf, {"logits": logits}, 5)


if __name__ == "__main__":
    with Recorder("counts") as out:
        for rate in 1e-300, 1e-4, 3.5, 700.0, 1e15:
            tails = lambda k, rate: incomplete.gamma_tails(k + 1, rate)[::-1]  # noqa: E731
            add_counts(out, "Poisson", {"rate": rate}, around(rate, rate**0.5), poisson, tails)
        for n, p in (1, 0.3), (20, 1e-25), (6000, 0.375), (1e9, 1 - 1e-8), (1e15, 0.2):
            points = around(n * p, (n * p * (1 - p)) ** 0.5, n)
            add_counts(
                out,
                "Binomial",
                {"p": p},
                points,
                lambda k, n, p: binomial(k, n, incomplete.logit(p)),
                lambda k, n, p: binomial_tails(k, n, incomplete.logit(p)),
                {"n": n},
            )
        for n, logits in (1, 800.0), (7, -800.0), (50, 40.0), (1e12, 0.7):
            points = around(n * np.exp(-np.logaddexp(0, -logits)), n**0.5 / 2, n)
            params, keywords = {"logits": logits}, {"exact": {"n": n}, "make": "from_logits"}
            add_counts(out, "Binomial", params, points, binomial, binomial_tails, **keywords)
        for mean, r in (
            (1e-4, 1e-4),
            (9.5, 2.0),
            (9.5, 3e15),
            (1e6, 1e-4),
            (1e15, 0.5),
            (1e12, 1e13),
        ):
            add_counts(
                out,
                "NegativeBinomial",
                {"mean": mean, "dispersion": r},
                around(mean, (mean + mean**2 / r) ** 0.5),
                negative_binomial,
                lambda k, mean, dispersion: incomplete.beta_tails(
                    k + 1, dispersion, mp.log(mean / dispersion)
                )[::-1],
            )
        for rate in 1e-9, 3.5, 150.0, 700.0:
            add_entropy(out, "Poisson", poisson, {"rate": rate}, 1300)
        for mean, r in (9.5, 2.0), (100.0, 0.3), (3000.0, 40.0):
            add_entropy(
                out, "NegativeBinomial", negative_binomial, {"mean": mean, "dispersion": r}, 12_000
            )
        categorical(out)
