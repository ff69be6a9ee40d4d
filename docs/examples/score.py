"""Score real data, then ten million rows beside SciPy."""

import time

import numpy as np
from scipy import stats
from sklearn.datasets import load_wine

import nbdist


def wines():
    """Fit a normal to each cultivar of the UCI wine data, and find the wines that fit none."""
    X, cultivar = load_wine(return_X_y=True)
    groups = [X[cultivar == k] for k in range(3)]
    normals = nbdist.MultivariateNormal([g.mean(0) for g in groups], [np.cov(g.T) for g in groups])
    scores = normals.logpdf(X[:, None])  # every wine under every cultivar
    print(f"{np.sum(scores.argmax(1) == cultivar)} of {len(X)} wines fit their own cultivar best.")
    distances = np.sqrt(normals[cultivar].mahalanobis(X))
    for i in np.argsort(scores.max(1))[:5]:
        print(
            f"  outlier: wine {i:3}, log-density {scores[i].max():.1f}, {distances[i]:.1f} sd out"
        )
    return normals[0]


def timed(function, x):
    start = time.perf_counter()
    return function(x), time.perf_counter() - start


def main(rows=10_000_000):
    dist = wines()
    peer = stats.multivariate_normal(dist.mean, dist.cov)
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
