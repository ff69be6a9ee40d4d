import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal

import nbdist
from tests.table import S3, T3, U3, V3

DIST = nbdist.MultivariateNormal(U3, S3)
X = DIST.rvs(500, rng=0)


def lazily_equal(lazy, expect):
    assert isinstance(lazy, da.Array)
    assert (lazy.dtype, lazy.ndim) == (expect.dtype, expect.ndim)
    assert_allclose(lazy.compute(), expect, rtol=1e-14, strict=True)


@pytest.mark.parametrize("chunks", [(128, 3), (77, 1), ((0, 499, 1), (2, 1)), -1])
@pytest.mark.parametrize("method", ["logpdf", "pdf", "loglik", "mahalanobis", "grad_logpdf"])
def test_any_chunks(method, chunks):
    lazily_equal(getattr(DIST, method)(da.from_array(X, chunks)), getattr(DIST, method)(X))


def test_batches_and_lone_points():
    x = da.from_array(X, (128, 2))
    by_row, mixture = (nbdist.MultivariateNormal(*p) for p in [(X[::-1], S3), ([U3, V3], [S3, T3])])
    lazily_equal(by_row.logpdf(x), by_row.logpdf(X))
    lazily_equal(by_row.logpdf(x[0]), by_row.logpdf(X[0]))
    lazily_equal(mixture.logpdf(x[:, None]), mixture.logpdf(X[:, None]))
    lazily_equal(mixture.loglik(x[:, None]), mixture.loglik(X[:, None]))
    lazily_equal(DIST.logpdf(x[0]), DIST.logpdf(X[0]))
    lazily_equal(DIST.loglik(x[0]), DIST.loglik(X[0]))
    lazily_equal(nbdist.Normal(U3).cdf(x), nbdist.Normal(U3).cdf(X))
    lazily_equal(nbdist.Normal().logpdf(x.astype("f4")), nbdist.Normal().logpdf(X.astype("f4")))


def test_unknown_lengths():
    x = da.from_array(X, (128, 2))
    lazily_equal(DIST.logpdf(x[x[:, 0] > 1]), DIST.logpdf(X[X[:, 0] > 1]))
    lazily_equal(DIST.loglik(x[x[:, 0] > 1]), DIST.loglik(X[X[:, 0] > 1]))


def test_special_functions():
    x, single = da.from_array(X, (128, 2)), np.float32(abs(X) + 2)
    lazily_equal(nbdist.special.log_ndtr(x), nbdist.special.log_ndtr(X))
    for d in 2, np.arange(1, 4):
        got = nbdist.special.multigammaln(da.from_array(single, 99), d)
        lazily_equal(got, nbdist.special.multigammaln(single, d))


def test_mistakes_show_before_anything_runs():
    x = da.from_array(X)
    with pytest.raises(ValueError, match="a point has shape"):
        DIST.logpdf(x[:, :2])
    with pytest.raises(TypeError, match="real numbers"):
        DIST.logpdf(x + 0j)
    with pytest.raises(TypeError, match="lazy"):
        DIST.logpdf(x, out=np.empty(500))


def test_on_a_cluster_of_processes():
    options = {"n_workers": 2, "threads_per_worker": 2, "dashboard_address": None}
    x = da.from_array(X, (64, 2))
    with LocalCluster(host="127.0.0.1", **options) as cluster, Client(cluster):
        assert_array_equal(DIST.logpdf(x).compute(), DIST.logpdf(X))
        lazily_equal(DIST.loglik(x), DIST.loglik(X))
        lazily_equal(nbdist.special.ndtr(x), nbdist.special.ndtr(X))
