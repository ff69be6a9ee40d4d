"""Joint probabilities, truncated draws and the skew-t."""

import numpy as np
from scipy import special, stats

import nbdist

from .workload import Topic, Work, add, add_overhead, ready


def _one_factor(d):
    rng = np.random.default_rng(d)
    loadings = rng.uniform(-0.8, 0.8, d)
    return np.outer(loadings, loadings) + np.diag(1 - loadings**2), 0.2 * rng.normal(size=d)


def box(d):
    (cov, noise), mean = _one_factor(d), np.zeros(d)
    ours = ready(lambda: nbdist.MultivariateNormal(mean, cov).cdf(1 + noise))
    peer = ready(stats.multivariate_normal.cdf, 1 + noise, mean, cov)
    return Work({"nbdist": ours, "SciPy": peer})


def truncated_draws(d, n):
    (cov, noise), mean, rng = _one_factor(d), np.zeros(d), np.random.default_rng(0)
    ours = ready(lambda: nbdist.TruncatedMultivariateNormal(mean, cov, upper=noise - 6).rvs(n, rng))
    plain = ready(lambda: nbdist.MultivariateNormal(mean, cov).rvs(n, rng))
    return Work({"nbdist": ours, "plain": plain}, n)


def skew_t(df=4.5, alpha=3.0):
    x = nbdist.SkewT(df, alpha).rvs(10**6, rng=0)

    def by_scipy():
        w = alpha * x * np.sqrt((df + 1) / (df + x * x))
        return np.log(2 * special.stdtr(df + 1, w)) + stats.t.logpdf(x, df)

    ours = ready(lambda: nbdist.SkewT(df, alpha).logpdf(x))
    return Work({"nbdist": ours, "SciPy": ready(by_scipy)}, len(x))


for _d in 5, 10, 20:
    add(Topic.JOINT_CDFS, f"MultivariateNormal.cdf, d = {_d}", box, _d)
add(Topic.ARRAYS, "SkewT.logpdf", skew_t)
add_overhead(
    "TruncatedMultivariateNormal.rvs, d = 10, below -6", "no truncation", truncated_draws, 10, 10**5
)
