"""What the families on the counts, the simplex and correlation factors promise."""

import pickle

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import nbdist
from tests.marks import each_row
from tests.table import CDF_GROUP, CONFINED

discrete = pytest.mark.parametrize(
    "row", [r for r in CONFINED if r.has("pmf")], ids=lambda r: r.name
)


@pytest.fixture(params=CONFINED, ids=lambda row: row.name)
def row(request):
    return request.param


def score(dist, x):
    return dist.logpmf(x) if hasattr(dist, "logpmf") else dist.logpdf(x)


def test_calls_agree(row, dist, x):
    expect = score(dist, x)
    assert_array_equal([score(dist, point) for point in x], expect)
    assert_array_equal(score(dist, x.astype(float)), expect)
    assert_array_equal(score(pickle.loads(pickle.dumps(dist)), x), expect)
    assert_allclose(dist.log_weight(x) - dist.log_normalizer, expect, 1e-13)
    assert_allclose(dist.loglik(x), expect.sum(), 1e-13)
    assert_allclose(score(row.batch(), x[:, None]).T, [expect, score(row.make(1), x)], 1e-13)
    assert_allclose(row.batch().var, [dist.var, row.make(1).var], 1e-13)
    assert_allclose(row.batch().entropy(), [dist.entropy(), row.make(1).entropy()], 1e-13)
    single = score(dist.astype(np.float32), np.float32(x))
    assert single.dtype == np.float32
    assert_allclose(single, expect, 2e-5, 2e-5)


def test_bad_input(row, dist, x):
    x = x.astype(float)
    x[0], x[1], x[2], x[3] = np.nan, np.inf, -1, x[3] + 0.5
    assert_array_equal(score(dist, x)[:4], [np.nan, -np.inf, -np.inf, -np.inf])
    assert np.isfinite(score(dist, x)[4:]).all()
    for name, values in row.choices.items():
        with pytest.raises(ValueError, match=name):
            row.make(**{name: values[2]})
    with pytest.raises(ValueError, match=r"x.* must be"):
        row.cls.fit(x[2:], **{"n": 12} if row.has("n") else {})


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_draws_have_the_moments(row, dtype):
    n = 200_000
    for dist in row.make(0), row.make(1):
        draws = dist.astype(dtype).rvs(n, rng=3)
        assert np.all(abs(draws.mean(0, float) - dist.mean) <= 5 * dist.std / n**0.5)
        assert_allclose(draws.var(0, float), dist.var, rtol=0.04)
        each = score(dist, draws)
        assert abs(each.mean() + dist.entropy()) < 5 * each.std() / n**0.5
        if row.has("cov"):
            assert np.all(abs(np.cov(draws.T) - dist.cov) < 0.03 * np.outer(dist.std, dist.std))
            assert_allclose((draws < dist.interval(0.8)[0]).mean(0), 0.1, atol=0.004)
        if row.has("pmf"):
            k = np.arange(1000.0)
            shape = stats.rv_discrete(values=(k, dist.pmf(k))).stats(moments="sk")
            assert_allclose([dist.skewness, dist.excess_kurtosis], shape, 1e-6)


def test_gradients_and_the_fit(row, dist, rng):
    x, weights = dist.rvs(4000, rng), rng.uniform(size=4000)
    for name, part in dist.loglik_and_grad(x, weights)[1]._asdict().items():
        at = row.params()[name]
        step = 1e-6 * rng.normal(size=np.shape(at))
        ends = [score(row.make(**{name: at + s * step}), x) @ weights for s in (1, -1)]
        assert_allclose(np.sum(part * step), (ends[0] - ends[1]) / 2, 1e-4)
    fitted = row.cls.fit(x, weights, **{"n": 12} if row.has("n") else {})
    value, gradient = fitted.loglik_and_grad(x, weights)
    assert 0 < value - score(dist, x) @ weights < 10
    assert_allclose(np.hstack(gradient), 0, atol=1e-7)


@discrete
def test_quantiles_invert_the_cdf(row):
    for dist in row.make(0), row.make(1):
        k = np.unique(dist.rvs(1000, rng=0))
        assert_array_equal(dist.ppf(dist.cdf(k)), k)
        assert_array_equal(dist.isf(dist.sf(k)), k)
        assert_array_equal(dist.ppf(dist.cdf(k[:-1]) * (1 + 1e-12)), k[:-1] + 1)
        assert_allclose(dist.cdf(k + 0.5) - dist.cdf(k - 1), dist.pmf(k), 1e-9)
        assert_array_equal(dist.ppf([0, -0.1, np.nan]), [0, np.nan, np.nan])


@each_row(CONFINED, "Dirichlet", "Poisson", "Categorical")
def test_compiled_code_agrees(row, dist, x):
    cls, is_discrete = numba.njit(row.build) if row.build else row.cls, row.has("pmf")

    @numba.njit
    def use(params, x, rng):
        built = cls(*params)
        found = built.loglik(x[0]), built.loglik_and_grad(x), built.draw(3, 4), built.rvs(9, rng)
        if is_discrete:
            k, p = x[0], 0.3
            cdfs = (
                built.cdf(k),
                built.sf(k),
                built.logcdf(k),
                built.logsf(k),
                built.ppf(p),
                built.isf(p),
            )
            return built, found, cdfs, built.logpmf(x)
        return built, found, (), built.logpdf(x)

    built, (one, (value, gradient), drawn, draws), cdfs, each = use(
        tuple(row.params().values()), x, np.random.default_rng(5)
    )
    assert repr(built) == repr(dist)
    assert_allclose(
        [one, value, *each], [dist.loglik(x[0]), dist.loglik(x), *score(dist, x)], 1e-13
    )
    assert_allclose(np.hstack(gradient), np.hstack(dist.loglik_and_grad(x)[1]), 1e-12)
    assert_allclose([drawn, *draws], [dist.draw(3, 4), *dist.rvs(9, rng=5)], 1e-14)
    for name, got in zip(CDF_GROUP, cdfs, strict=False):
        assert got == getattr(dist, name)(0.3 if name in ("ppf", "isf") else x[0])
    for name, values in row.choices.items():
        built, found, *_ = use(
            tuple((row.params() | {name: values[2]}).values()), x, np.random.default_rng()
        )
        assert found[0] == found[1][0] == -np.inf
        with pytest.raises(ValueError, match=f"{row.name}: {name} must"):
            built.check()


@pytest.mark.parametrize(
    "dist",
    [
        *map(nbdist.Poisson, [0.02, 9.9, 10.0, 47.3, 1e6, 1e15]),
        *map(nbdist.Binomial, [1, 19, 20, 1000, 1e15, 1e15], [0.9, 0.5, 0.5, 0.97, 0.3, 4e-15]),
        nbdist.Binomial.from_logits(1e15, 33.0),
        *map(nbdist.NegativeBinomial, [3.0, 1e9, 30.0], [0.05, 2.0, np.inf]),
        nbdist.Categorical([-np.inf, 2.0, -np.inf, -3.0, 1.0, -np.inf]),
    ],
    ids=repr,
)
def test_draws_have_the_law(dist):
    draws = dist.rvs(400_000, rng=1)
    assert np.isfinite(dist.loglik(draws))
    edges = np.unique(dist.ppf(np.r_[1e-4, np.linspace(0.01, 0.99, 50), 1 - 1e-4]))
    expect = np.diff(np.r_[0, dist.cdf(edges), 1]) * len(draws)
    found = np.bincount(np.searchsorted(edges, draws), minlength=len(expect))
    assert stats.chisquare(found[expect > 0], expect[expect > 0]).pvalue > 1e-4
