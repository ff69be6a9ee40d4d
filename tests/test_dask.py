import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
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
    components = nbdist.MultivariateNormal([U3, V3], [S3, T3])
    for method in components.logpdf, components.grad_logpdf, components.loglik:
        lazily_equal(method(x[x[:, 0] > 1][:, None]), method(X[X[:, 0] > 1][:, None]))
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        components.logpdf(x[x[:, 0] > 1])


def never(*_, **__):
    raise AssertionError("this was computed")


@pytest.mark.parametrize(
    "kind",
    [
        lambda x: dd.from_pandas(pd.DataFrame(x).astype({0: "Float64"}), 4),
        lambda x: xr.DataArray(x).chunk(99),
        lambda x: da.ma.masked_invalid(da.from_array(x, 99)),
    ],
    ids=["frame", "xarray", "masked"],
)
def test_other_kinds_stay_lazy(kind):
    x = kind(X)
    with dask.config.set(scheduler=never):
        results = DIST.logpdf(x), DIST.loglik(x), DIST.loglik_and_grad(x)[1].cov
        results += nbdist.special.ndtr(x), nbdist.Covariance(S3).whiten(x)
    expect = DIST.logpdf(X), DIST.loglik(X), DIST.loglik_and_grad(X)[1].cov
    expect += nbdist.special.ndtr(X), nbdist.Covariance(S3).whiten(X)
    for lazy, wanted in zip(results, expect, strict=True):
        assert type(lazy._meta) is np.ndarray or not lazy.ndim
        assert_allclose(lazy.compute(), wanted, rtol=1e-11, strict=True)


def test_gradients(rng):
    x, weights = da.from_array(X, (37, 2)), rng.normal(size=500)
    kept, lazy_weights = X[:, 0] > 1, da.from_array(weights, 37)
    for dist, points, given in [
        (DIST, lambda x: x, None),
        (DIST, lambda x: x, weights),
        (DIST, lambda x: x[0], 2.0),
        (
            nbdist.MultivariateT(4.0, X[::-1], nbdist.Covariance.from_diagonal(U3**2)),
            lambda x: x,
            weights,
        ),
        (
            nbdist.MultivariateNormal.from_canonical([U3, V3], S3),
            lambda x: x[:, None],
            np.outer(weights, [1, 2]),
        ),
        (nbdist.Normal(X[:, :1], U3**2), lambda x: x, [1, 2, 3]),
    ]:
        ((value, gradient),) = dask.compute(dist.loglik_and_grad(points(x), given))
        expect = dist.loglik_and_grad(points(X), given)
        for got, wanted in zip((value, *gradient), (expect[0], *expect[1]), strict=True):
            assert_allclose(got, wanted, 1e-10, 1e-12, strict=True)
    value = DIST.loglik_and_grad(x[x[:, 0] > 1], lazy_weights[x[:, 0] > 1])[0]
    assert_allclose(value.compute(), weights[kept] @ DIST.logpdf(X[kept]), rtol=1e-12)


def test_the_meta_of_blocks_on_a_gpu_is_their_own():
    class OnDevice(np.ndarray):
        __cuda_array_interface__ = None

    blocks = da.from_array(X, 99)
    x = da.Array(blocks.dask, blocks.name, blocks.chunks, meta=np.empty((0, 0)).view(OnDevice))
    assert type(DIST.logpdf(x)._meta) is type(nbdist.special.ndtr(x)._meta) is OnDevice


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


@pytest.mark.slow
def test_on_a_cluster_of_processes():
    options = {"n_workers": 2, "threads_per_worker": 2, "dashboard_address": None}
    x = da.from_array(X, (64, 2))
    with LocalCluster(host="127.0.0.1", **options) as cluster, Client(cluster):
        assert_array_equal(DIST.logpdf(x).compute(), DIST.logpdf(X))
        lazily_equal(DIST.loglik(x), DIST.loglik(X))
        lazily_equal(nbdist.special.ndtr(x), nbdist.special.ndtr(X))


def test_a_frame_with_one_rounded_column(rng):
    rows = rng.normal(100, 1, (1000, 2)) @ [[1, 0, 1], [0, 1, 1]]
    frame = pd.DataFrame(rows, columns=list("abc"))
    with pytest.warns(nbdist.FitWarning, match="singular"):
        dist = nbdist.MultivariateNormal.fit(frame)
    rounded = frame.astype({"c": "f4"})[list("cab")]
    lazy, expect = dd.from_pandas(rounded, 3), dist.logpdf(rounded)
    assert np.isfinite(expect).all()
    lazily_equal(dist.logpdf(lazy), expect)
    for total in dist.loglik(lazy), dist.loglik_and_grad(lazy)[0]:
        assert_allclose(total.compute(), expect.sum(), rtol=1e-13)
