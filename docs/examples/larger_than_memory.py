"""Score 13 GB of rows on two workers that have 1 GB each."""

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster, progress

import nbdist


def main(rows=200_000_000):
    dist = nbdist.MultivariateNormal(np.zeros(8), np.eye(8) + 0.5)
    X = da.random.default_rng(0).standard_normal((rows, 8), chunks=(500_000, 8))  # or da.from_zarr
    options = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": "1GB"}
    with (
        LocalCluster(host="127.0.0.1", dashboard_address=None, **options) as cluster,
        Client(cluster),
    ):
        mean = dist.logpdf(X).mean().persist()
        progress(mean)
        return mean.compute()


if __name__ == "__main__":
    print(f"\nmean log-density {main():.4f}")
