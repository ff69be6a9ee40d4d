"""Fits of any size and shape: wide rows, missing values, memory maps and clusters."""

import _thread
import signal
import threading
import tracemalloc

import dask.array as da
import dask.dataframe as dd
import numba
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import datasets
from sklearn.decomposition import FactorAnalysis

import nbdist
from nbdist import Covariance, FitWarning, Mixture, MultivariateNormal, MultivariateT
from nbdist._fit import moments
from tests.table import S3, T3, U3, V3

TRUTH = Mixture([0.3, 0.7], MultivariateT(5.0, [U3, V3], [S3, T3]))
X = TRUTH.rvs(3000, rng=0)
FITS = {
    "normal": MultivariateNormal.fit,
    "t": MultivariateT.fit,
    "mixture": lambda *args, **more: Mixture.fit(*args, k=2, rng=0, tol=1e-3, **more),
}
each_fit = pytest.mark.parametrize("fit", FITS.values(), ids=FITS)


def wide(n, d, rng):
    factor, noise = np.random.default_rng(0).normal(size=(3, d)), rng.normal(size=(n, d))
    return (rng.normal(size=(n, 3)) @ factor + noise) * np.exp(np.sin(np.arange(d)) * 5)


@pytest.mark.parametrize("d", [1, 2, 8, 9, 17, 130, 530])
def test_moments_of_any_width(d, rng):
    x, weights = rng.normal(1e9, 1.0, (1500, d)), rng.integers(3, size=1500)
    dist = MultivariateNormal.fit(x, weights)
    assert_allclose(dist.mean, np.average(x - 1e9, 0, weights) + 1e9, rtol=2e-16)
    assert_allclose(
        dist.cov, np.atleast_2d(np.cov((x - 1e9).T, fweights=weights, bias=True)), 0, 1e-13
    )


@pytest.mark.parametrize("d", [1, 3, 17])
def test_small_slabs_are_summarised_like_large_ones(d, rng, monkeypatch):
    x, weights, centre = rng.normal(size=(100, d)), rng.random(100), rng.normal(size=d)
    x[rng.random(x.shape) < 0.2] = np.nan
    by_numpy = moments.columns(x, weights, centre), moments.contiguous(x[::2], centre, 3.0)
    monkeypatch.setattr(moments, "_SMALL", 0)
    assert_allclose(moments.columns(x, weights, centre), by_numpy[0], 1e-12, 1e-13)
    assert_array_equal(moments.contiguous(x[::2], centre, 3.0), by_numpy[1])


def test_a_far_row_with_next_to_no_weight():
    x, weights = np.r_[X, [[1e12] * 3]], np.r_[np.ones(len(X)), 1e-60]
    assert_allclose(MultivariateNormal.fit(x, weights).cov, np.cov(X.T, bias=True), rtol=1e-12)


@each_fit
def test_threads_and_layouts_change_no_bit(fit):
    x = TRUTH.rvs(400_000, rng=1)
    expect, threads = fit(x).logpdf(X), numba.get_num_threads()
    assert_array_equal(fit(pd.DataFrame(x)).logpdf(X), expect)
    try:
        numba.set_num_threads(1)
        assert_array_equal(fit(x).logpdf(X), expect)
    finally:
        numba.set_num_threads(threads)


@each_fit
def test_a_memory_map_is_not_copied(fit, tmp_path):
    x = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.float32, (4_000_000, 3))
    TRUTH.astype(np.float32).rvs(rng=0, out=x)
    fit(X)
    tracemalloc.start()
    try:
        dist = fit(x)
        assert tracemalloc.get_traced_memory()[1] < 48e6
    finally:
        tracemalloc.stop()
    assert_allclose(dist.mean, fit(x[:100_000]).mean, atol=0.1)


@each_fit
def test_dask_gives_the_same(fit, rng):
    weights, lazy = rng.integers(3, size=len(X)), da.from_array(X, ((0, 1000, 1, 1999), 2))
    frame = dd.from_pandas(pd.DataFrame(X, columns=list("abc")).assign(w=weights), 3)
    expect = fit(X, weights).logpdf(X)
    assert_allclose(fit(lazy, weights).logpdf(X), expect, rtol=1e-8)
    named = fit(frame[list("abc")], frame.w)
    assert_allclose(named.logpdf(X), expect, rtol=1e-8)
    assert named.columns == tuple("abc")
    with pytest.raises(ValueError, match=r"nan at index \(2000, 1\)"):
        fit(da.where(np.arange(X.size).reshape(X.shape) == 6001, np.nan, lazy))


@pytest.mark.slow
def test_more_data_than_the_workers_have_memory():
    options = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": "700MB"}
    noise = da.random.default_rng(0).standard_normal((25_000_000, 8), chunks=(250_000, 8))
    x = noise + 6 * (da.random.default_rng(1).random((len(noise), 1), chunks=250_000) < 0.25)
    assert x.nbytes > 2 * 700e6
    with (
        LocalCluster(host="127.0.0.1", dashboard_address=None, **options) as cluster,
        Client(cluster),
    ):
        assert_allclose(MultivariateNormal.fit(x).cov, np.eye(8) + 6.75, atol=0.01)
        assert_allclose(np.sort(Mixture.fit(x, k=2, rng=0).proportions), [0.25, 0.75], atol=1e-3)


@pytest.mark.slow
def test_on_a_cluster_of_processes():
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with LocalCluster(host="127.0.0.1", **options) as cluster, Client(cluster):
        for fit in FITS.values():
            assert_allclose(fit(da.from_array(X, 800)).logpdf(X), fit(X).logpdf(X), rtol=1e-8)


@pytest.mark.parametrize("cls", [MultivariateNormal, MultivariateT])
def test_missing_entries_give_a_maximum(cls, rng):
    x = np.where(rng.random(X.shape) < 0.3, np.nan, X)
    dist = cls.fit(x, missing=True)
    for name, value in dist.parameters.items():
        for _ in range(4):
            step = 1e-5 * rng.normal(size=np.shape(value))
            step = step + step.T
            ends = [
                cls(**dist.parameters | {name: value + s}).marginal_logpdf(x).sum()
                for s in (step, -step)
            ]
            assert abs(ends[0] - ends[1]) < 1e-8
    assert_array_equal(cls.fit(X, missing=True).logpdf(X), cls.fit(X).logpdf(X))
    fixed = cls.fit(x, missing=True, **{cls._matrix: getattr(dist, cls._matrix)})
    assert_allclose(fixed.logpdf(X), dist.logpdf(X), atol=1e-7)
    with pytest.raises(ValueError, match="column 1 of x has nothing but NaN"):
        cls.fit(x * [1, np.nan, 1], missing=True)
    with pytest.raises(ValueError, match="must be finite"):
        cls.fit(np.r_[x, [[np.inf] * 3]], missing=True)


def test_missing_entries_among_columns_that_follow_from_others(rng):
    x = np.c_[X, np.full(len(X), 0.1), X[:, 0] - X[:, 1]][:400]
    incomplete = np.where(rng.random(x.shape) < 0.1, np.nan, x)
    with pytest.warns(FitWarning, match="follow from others"):
        dist = MultivariateNormal.fit(incomplete, missing=True)
    assert np.isfinite(dist.marginal_logpdf(incomplete)).all()
    told = np.isnan(incomplete[:, [0, 1, 4]]).sum(1) == 1
    assert_allclose(dist.impute(incomplete)[told, 3:], x[told, 3:], atol=1e-8)
    assert_allclose(
        nbdist.Normal.fit(incomplete[:, 0], missing=True).std, np.nanstd(incomplete[:, 0]), 1e-14
    )


def test_a_column_that_is_seldom_observed(rng):
    x = MultivariateNormal(U3, S3).rvs(5000, rng)
    x[10:, 2] = np.nan
    line = np.linalg.lstsq(np.c_[np.ones(10), x[:10, :2]], x[:10, 2])[0]
    expect = line @ np.r_[1, x[:, :2].mean(0)]
    assert_allclose(MultivariateNormal.fit(x, missing=True).mean[2], expect, atol=1e-6)


def test_a_ridge_invents_no_tails_and_ignores_an_outlier(rng):
    x = MultivariateT(6.0, np.zeros(20), np.eye(20)).rvs(2000, rng)
    assert_allclose(MultivariateT.fit(x, ridge=2.0).df, MultivariateT.fit(x).df, rtol=0.05)
    x[0] = 999999
    ridged, plain = (MultivariateT.fit(x, ridge=ridge).scale.diagonal() for ridge in (1e-6, 0))
    assert_allclose(ridged, plain, rtol=0.01)


def test_ridge(rng):
    x, new = wide(30, 200, rng), wide(100, 200, rng)
    x[:, 0] = new[:, 0] = 7.0
    expect = np.cov(x.T, bias=True) + 0.2 * np.diag(np.r_[1, x.var(0)[1:]])
    assert_allclose(MultivariateNormal.fit(x, ridge=0.2).cov, expect, 1e-11)
    for ridge in 0.2, 1e-12:
        assert np.isfinite(MultivariateNormal.fit(x, ridge=ridge).logpdf(new)).all()
        with pytest.warns(FitWarning, match="df runs to infinity"):
            assert np.isfinite(MultivariateT.fit(x, ridge=ridge).logpdf(new)).all()
    for cls in MultivariateNormal, MultivariateT:
        with pytest.raises(ValueError, match=r"too few rows.*ridge"):
            cls.fit(x)
        with pytest.raises(ValueError, match="ridge must"):
            cls.fit(x, ridge=-0.1)


@pytest.mark.parametrize(
    "shape", ["wine", "breast_cancer", (30, 200), (900, 300), (60, 1500)], ids=str
)
def test_factors_reach_scikit_learn(shape, rng):
    x = wide(*shape, rng) if type(shape) is tuple else getattr(datasets, f"load_{shape}")().data
    ours = MultivariateNormal.fit(x, factors=3)
    assert repr(ours.parameters["cov"]).startswith("Covariance.from_low_rank")
    for units in 1.0, x.std(0):
        theirs = FactorAnalysis(3, svd_method="lapack").fit(x / units)
        cov = Covariance.from_low_rank(
            (theirs.components_ * units).T, theirs.noise_variance_ * units**2
        )
        assert ours.loglik(x) > MultivariateNormal(x.mean(0), cov).loglik(x) - 1e-4


def test_factors_with_missing_values_constants_and_mistakes(rng):
    x = wide(500, 12, rng)
    incomplete = np.where(rng.random(x.shape) < 0.2, np.nan, x)
    whole, dist = (
        MultivariateNormal.fit(x, factors=3),
        MultivariateNormal.fit(incomplete, factors=3, missing=True),
    )
    assert 0 < dist.marginal_logpdf(incomplete).sum() - whole.marginal_logpdf(incomplete).sum() < 30
    x[:, 0] = 1.0
    with pytest.warns(FitWarning, match="constant"):
        MultivariateNormal.fit(x, factors=2)
    assert_allclose(MultivariateNormal.fit(x, factors=2, ridge=0.01).var[0], 0.01)
    for factors in 0, 13, 1.5:
        with pytest.raises(ValueError, match="factors must"):
            MultivariateNormal.fit(x, factors=factors)


def test_progress_is_shown_on_request(capsys):
    for fit in (*FITS.values(), nbdist.MultivariateSkewNormal.fit):
        fit(X)
        assert capsys.readouterr() == ("", "")
        fit(X, progress=True)
        assert float(capsys.readouterr().err.rpartition(".fit: ")[2].split()[0]) >= 2


def test_ctrl_c_stops_a_fit():
    FITS["mixture"](X)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    threading.Timer(0.2, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        Mixture.fit(X, k=3, tol=0, max_iter=10**9)
