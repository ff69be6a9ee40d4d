"""Find anomalies in real data with missing values, then score ten million rows beside SciPy."""

import time

import numpy as np
from scipy import stats
from sklearn.datasets import load_breast_cancer

import nbdist


def tumours():
    """Learn what benign tumours look like in the Wisconsin data, and flag those that do not."""
    data = load_breast_cancer()
    X, benign, names = data.data[:, :10], data.target == 1, data.feature_names
    X = np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X)  # drop 10%
    known = benign & (np.arange(len(X)) % 2 == 0)

    dist = nbdist.MultivariateNormal.fit(X[known], missing=True, ridge=0.05)
    p, residuals = dist.pvalue(X), dist.residuals(X)

    print(f"Fitted to {known.sum()} benign tumours; {np.isnan(X).mean():.0%} of values are NaN.")
    for kind, rows in ("malignant", ~benign), ("other benign", benign & ~known):
        print(f"  p < 0.001 flags {np.sum(p[rows] < 0.001)} of {rows.sum()} {kind} ones")
    for i in np.argsort(p)[:4]:
        j = np.nanargmax(abs(residuals[i]))
        print(f"  tumour {i}: p = {p[i]:.0e}, {names[j]} is {residuals[i, j]:+.1f} sd out")
    return dist


def timed(function, x):
    start = time.perf_counter()
    return function(x), time.perf_counter() - start


def main(rows=10_000_000):
    dist = tumours()
    peer = stats.multivariate_normal(
        dist.mean, stats.Covariance.from_cholesky(np.linalg.cholesky(dist.cov))
    )
    X = dist.rvs(rows, rng=0)
    dist.logpdf(X)  # the first call compiles
    (ours, our_time), (theirs, their_time) = timed(dist.logpdf, X), timed(peer.logpdf, X)
    print(f"\n{rows:,} rows of {X.shape[1]}")
    print(f"  nbdist {our_time:6.3f} s, mean log-density {ours.mean():.10f}")
    print(f"  SciPy  {their_time:6.3f} s, mean log-density {theirs.mean():.10f}")
    print(f"  {their_time / our_time:.0f} times as fast, and within {abs(ours - theirs).max():.0e}")
    return ours, theirs


if __name__ == "__main__":
    main()
