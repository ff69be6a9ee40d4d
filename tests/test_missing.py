"""Rows with missing entries, and what decides on them: p-values, residuals and projections."""

import numba
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import nbdist
from nbdist import Covariance, MultivariateNormal, MultivariateT
from tests.missing import KINDS, draws_with_nan, matrices
from tests.table import S3, T3, TABLE, U3, V3

METHODS = "marginal_logpdf", "impute", "pvalue", "residuals"


def by_blocks(dist, row):
    """Return each method's result from the observed block, in standard deviations."""
    o, mean, sd = ~np.isnan(row), dist.mean, np.where(dist.std > 0, dist.std, 1.0)
    if not o.any():
        return 0.0, mean, 1.0, row
    part, R, r = dist.marginal(o), dist.cov / sd / sd[:, None], ((row - mean) / sd)[o]
    P, residuals = np.linalg.pinv(R[np.ix_(o, o)], 1e-11, hermitian=True), row.copy()
    free = np.isclose(np.diagonal(P @ R[np.ix_(o, o)]), 1, 0, 1e-6)
    residuals[o] = np.where(free, P @ r / np.sqrt(np.where(free, P.diagonal(), 1)), 0.0)
    p = stats.chi2.sf(part.mahalanobis(row[o]), max(part.rank, 1))
    return part.logpdf(row[o]), mean + sd * (R[:, o] @ P @ r), p, residuals


@pytest.mark.parametrize("d", [6, 70])
@pytest.mark.parametrize("kind", KINDS)
def test_each_row_has_its_own_pattern(kind, d, rng):
    cov = matrices(kind, d, rng)
    sd = np.sqrt(np.diagonal(np.asarray(cov)))
    dist = MultivariateNormal(rng.normal(size=d) * sd, cov)
    x = draws_with_nan(dist, rng)
    expected = map(np.array, zip(*[by_blocks(dist, row) for row in x], strict=True))
    for name, expect in zip(METHODS, expected, strict=True):
        unit = np.where(sd > 0, sd, 1) if name == "impute" else 1
        assert_allclose(getattr(dist, name)(x) / unit, expect / unit, 1e-8, 1e-8, err_msg=name)
    assert_array_equal(dist.impute(x)[~np.isnan(x)], x[~np.isnan(x)])
    assert (dist.marginal_logpdf(x)[0], dist.marginal_logpdf(x)[-1]) == (dist.logpdf(x)[0], 0)
    assert np.isnan(dist.logpdf(x[-2]))


@pytest.mark.parametrize("gap", [1e-3, 1e-7])
def test_twins_that_are_both_missing(gap):
    L = np.array([[1, 0, 0, 0], [1, gap, 0, 0], [0.5, 0.3, 1, 0], [0.2, -0.4, 0.3, 1]])
    dist = MultivariateNormal(np.zeros(4), Covariance.from_cholesky(L))
    for missing in [0, 1], [1], [0]:
        x, o = np.tile(L @ [0.3, -1, 2, 0.5], (9, 1)), np.delete(np.arange(4), missing)
        x[:, missing] = np.nan
        part = MultivariateNormal(0 * o, L[o] @ L[o].T)
        assert_allclose(dist.marginal_logpdf(x), part.logpdf(x[:, o]), rtol=1e-13)
        assert_allclose(dist.residuals(x)[:, o], part.residuals(x[:, o]), rtol=1e-9)
    tight = MultivariateNormal(np.zeros(4), Covariance.from_low_rank(L[:, :1], [gap**2, 1, 1, 1]))
    x = np.array([[np.nan, 1, 2, 3], [0.5, 1, 2, 3]])
    assert_allclose(tight.marginal_logpdf(x)[0], tight.marginal([1, 2, 3]).logpdf(x[0, 1:]), 1e-13)
    assert_allclose(
        tight.residuals(x), MultivariateNormal(tight.mean, tight.cov).residuals(x), 1e-12
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("seed", range(4))
def test_relations_in_very_mixed_units(seed, dtype):
    """Units change a conditional mean by their factor alone."""
    rng = np.random.default_rng(seed)
    F = np.r_[np.eye(12), rng.integers(-1, 2, (8, 12))][rng.permutation(20)]
    units = 2.0 ** rng.integers(-20, 20, 20)
    plain = MultivariateNormal(np.zeros(20), F @ F.T)
    mixed = MultivariateNormal(np.zeros(20), F @ F.T * units * units[:, None]).astype(dtype)
    x, tolerance = draws_with_nan(plain, rng)[:50], 1e-9 if dtype is np.float64 else 1e-2
    assert_allclose(mixed.impute(dtype(x * units)) / units, plain.impute(x), 0, tolerance)
    expect = [mixed.marginal(~np.isnan(row)).logpdf(row[~np.isnan(row)]) for row in x * units]
    assert_allclose(mixed.marginal_logpdf(dtype(x * units)), expect, tolerance)


@pytest.mark.parametrize("ridge", [0.0, 1e-6])
@pytest.mark.parametrize("extra", [2, 50])
@pytest.mark.filterwarnings("ignore::nbdist.FitWarning")
def test_one_hot_columns_and_a_total(ridge, extra, rng):
    x = rng.normal(size=(300, extra))
    x = np.c_[
        x, x.sum(1), np.eye(3)[rng.integers(3, size=300)], np.eye(4)[rng.integers(4, size=300)]
    ]
    dist = MultivariateNormal.fit(x, ridge=ridge)
    x = np.where(rng.random((60, extra + 8)) < 0.25, np.nan, x[:60])
    x[::7, -1] += 1
    expect = [dist.marginal(~np.isnan(row)).logpdf(row[~np.isnan(row)]) for row in x]
    assert_allclose(dist.marginal_logpdf(x), expect, 1e-9 if ridge else 1e-12)


def test_off_the_support():
    F = np.array([[1.0, 0, 0], [0, 1, 0], [1, 1, 0], [0, 0, 1], [0, 0, 0]])
    dist = MultivariateNormal(np.zeros(5), F @ F.T)
    x = np.tile([[1, 2, 4, 0.5, 0], [1, 2, 3, np.nan, 1], [1, np.nan, 4, 0.5, 0]], (4, 1))
    assert_array_equal(np.isinf(dist.marginal_logpdf(x)[:3]), [True, True, False])
    assert_array_equal(dist.pvalue(x)[:2], 0)
    assert_allclose(dist.residuals(x)[0], [-np.inf, -np.inf, np.inf, 0.5, 0])
    assert_allclose(dist.residuals(x)[1], [0, 0, 0, np.nan, np.inf])
    assert_allclose(dist.impute(x)[2], [1, 3, 4, 0.5, 0])
    far = np.tile([np.inf, np.nan, 1.0], (9, 1))
    dist = MultivariateNormal(U3, S3)
    assert (dist.marginal_logpdf(far)[0], dist.pvalue(far)[0]) == (-np.inf, 0)
    assert np.nanargmax(abs(dist.residuals(far)[0])) == 0


def test_infinite_residuals_ignore_the_order_and_the_size_of_other_misses():
    pairs = MultivariateNormal(np.zeros(4), np.kron(np.eye(2), np.ones((2, 2))))
    found = pairs.residuals([[1, 2, 1e6, 1e6], [1, 2, 1, 2e6]])
    assert_array_equal(found, [[-np.inf, np.inf, 0, 0], [-np.inf, np.inf, -np.inf, np.inf]])
    A, x = np.array([[1.0, 0], [0, 1], [1, 1], [1, -1]]), np.array([1.0, 1, 2, 5])
    for order in [0, 1, 2, 3], [3, 2, 1, 0]:
        dist = MultivariateNormal(np.zeros(4), A[order] @ A[order].T)
        assert np.isinf(dist.residuals(x[order])).all()


def test_sparks_cutoff_is_that_of_the_marginal():
    dist = MultivariateNormal(np.zeros(3), np.diag([1e20, 1, 2]), singular="spark")
    x = np.tile([[np.nan, 1, 2], [1e10, np.nan, 2]], (5, 1))
    expect = dist.marginal([1, 2]).logpdf(x[0, 1:]), dist.marginal([0, 2]).logpdf(x[1, ::2])
    assert_allclose(dist.marginal_logpdf(x)[:2], expect, rtol=1e-14)


@pytest.mark.slow
def test_batches_and_float32(rng):
    shared = MultivariateT(4.0, np.zeros(4), np.eye(4) + 0.5).conditional(
        [0], rng.normal(size=(70, 1))
    )
    own = MultivariateT(rng.uniform(2, 9, 70), U3, np.where(rng.random((70, 1, 1)) < 0.5, S3, T3))
    for dist in shared, own:
        x = draws_with_nan(dist, rng)
        for name in METHODS:
            each = [getattr(dist[i], name)(row) for i, row in enumerate(x)]
            assert_allclose(getattr(dist, name)(x), each, 1e-12, 1e-14)
            single = getattr(dist.astype(np.float32), name)(x.astype(np.float32))
            assert_allclose(single, np.float32(each), 1e-4, 1e-5, strict=True)


@pytest.mark.parametrize("d", [3, pytest.param(60, marks=pytest.mark.slow)])
def test_under_njit(d, rng):
    @numba.njit
    def score(mean, cov, x):
        dist = nbdist.MultivariateNormal(mean, cov)
        rows = dist.marginal_logpdf(x), dist.impute(x), dist.pvalue(x), dist.residuals(x)
        x = x[9]
        return rows, (dist.marginal_logpdf(x), dist.impute(x), dist.pvalue(x), dist.residuals(x))

    dist = MultivariateNormal(rng.normal(size=d), np.eye(d) + 0.5)
    x = draws_with_nan(dist, rng, 20)
    for name, rows, one in zip(METHODS, *score(dist.mean.copy(), dist.cov, x), strict=True):
        assert_allclose(rows, getattr(dist, name)(x), 1e-12, 1e-14)
        assert_allclose(one, rows[9], 1e-12, 1e-14)
    value, _, p, _ = score(dist.mean.copy(), -dist.cov, x)[0]
    assert np.all((value == -np.inf) & np.isnan(p))


def test_frames_are_matched_by_name(rng):
    dist = MultivariateNormal(U3, pd.DataFrame(S3, list("abc"), list("abc")))
    x = draws_with_nan(dist, rng)
    frame = pd.DataFrame(x, columns=list("abc")).astype("Float64")[list("cab")]
    for name in METHODS:
        expect = getattr(dist, name)(x)
        assert_array_equal(
            getattr(dist, name)(frame), expect[:, [2, 0, 1]] if expect.ndim > 1 else expect
        )


def test_a_matrix_with_no_density_is_refused():
    t = np.linspace(0, 1, 60)
    dist = MultivariateNormal(0 * t, np.exp(-((t - t[:, None]) ** 2)))
    for name in METHODS:
        with pytest.raises(ValueError, match="no density"):
            getattr(dist, name)(t)


@pytest.mark.parametrize("n", [4, 12])
def test_the_predictive_false_alarm_rate_is_exact(n, rng):
    draws = MultivariateNormal(U3, S3).rvs((1500, n + 1), rng)
    p = [MultivariateNormal.predictive(x[:-1]).pvalue(x[-1]) for x in draws]
    assert stats.kstest(p, "uniform").pvalue > 0.01
    plain = [MultivariateNormal.fit(x[:-1]).pvalue(x[-1]) for x in draws[:300]]
    assert np.mean(np.less(plain, 0.05)) > 0.12


def test_the_predictive_law():
    x = pd.DataFrame(MultivariateNormal(U3, S3).rvs(10, rng=0), columns=list("abc"))
    dist = MultivariateNormal.predictive(x)
    assert (type(dist), dist.df, dist.columns) == (MultivariateT, 7, tuple("abc"))
    assert_allclose(dist.scale, np.cov(x.T, bias=True) * 11 / 7, rtol=1e-13)
    with pytest.warns(nbdist.FitWarning, match="singular"):
        assert MultivariateNormal.predictive(x.assign(d=1.0)).df == 7
    with pytest.raises(ValueError, match="too few rows"):
        MultivariateNormal.predictive(x[:3])


@pytest.mark.parametrize("row", [r for r in TABLE if r.has("project")], ids=lambda row: row.name)
def test_project(row):
    dist, at = row.make(), np.array([-3.0, 0.5, 4.0])
    assert_allclose(dist.project(V3).logpdf(at), dist.affine([V3]).logpdf(at[:, None]), rtol=1e-12)
    assert_allclose(dist.project(-1).logpdf(at), dist.marginal([2]).logpdf(at[:, None]), rtol=1e-12)
    both = row.batch().project(np.array([V3, -U3, U3])[:, None])
    assert_allclose(both.mean[1], row.batch().mean @ -U3, rtol=1e-12)
    assert dist.astype(np.float32).project(0).dtype == np.float32
    for w, cause in (
        (0 * V3, "all zeros"),
        (V3[:2], "has shape"),
        (3, "out of range"),
        (V3 * np.nan, "finite"),
    ):
        with pytest.raises(ValueError, match=cause):
            dist.project(w)


def test_project_by_name():
    dist = MultivariateT(4.0, U3, pd.DataFrame(S3, list("abc"), list("abc")))
    assert repr(dist.project("b")) == repr(dist.project(1)) == repr(nbdist.StudentT(4.0, -0.5, 1.0))
    assert repr(dist.project(pd.Series({"c": 1, "a": 2, "b": 0}))) == repr(dist.project([2, 0, 1]))
    shared = dist.conditional(["a"], [[0.0], [9.0]])
    assert_allclose(shared.project("c").var, shared.var[:, 1], rtol=1e-14)
    with pytest.raises(ValueError, match="no variance"):
        MultivariateNormal(U3, np.ones((3, 3))).project([1, -1, 0])
