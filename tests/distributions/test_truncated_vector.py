"""The truncated multivariate normal."""

import pickle

import numba
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from nbdist import Mixture, MultivariateNormal, TruncatedNormal
from nbdist import TruncatedMultivariateNormal as Truncated
from tests.table import S3, T3, U3, V3

LOWER, UPPER = np.array([0.0, -np.inf, 1.0]), np.array([np.inf, np.inf, 2.5])
DIST = Truncated(U3, S3, lower=LOWER, upper=UPPER)
X = DIST.rvs(75, rng=0)


def assert_moments(dist, x):
    assert np.all(abs(x.mean(0) - dist.mean) < 5 * dist.std / len(x) ** 0.5)
    assert np.all(abs(np.cov(x.T) - dist.cov) < 15 * np.outer(dist.std, dist.std) / len(x) ** 0.5)


def test_densities():
    plain = MultivariateNormal(U3, S3)
    expect = plain.logpdf(X) - plain.logcdf(UPPER, lower=LOWER)
    assert_allclose(DIST.logpdf(X), expect, 1e-12)
    assert_allclose(DIST.log_weight(X) - DIST.log_normalizer, expect, 1e-12)
    assert_allclose(DIST.loglik(X), expect.sum(), 1e-12)
    assert_allclose(DIST.grad_logpdf(X), plain.grad_logpdf(X), 1e-14)
    odd = [[-0.1, 0, 2], [0, 0, 2.6], [np.inf, 0, 2], [-1, np.nan, 2]]
    assert_array_equal(DIST.logpdf(odd), [-np.inf, -np.inf, -np.inf, np.nan])
    assert np.isfinite(DIST.logpdf([0.0, 0.0, 2.5]))
    assert DIST.support.contains(X).all()
    assert_array_equal(pickle.loads(pickle.dumps(DIST)).logpdf(X), DIST.logpdf(X))


def test_the_gradient_matches_differences(rng):
    given = {
        "loc": np.array([U3[:2], V3[:2]]),
        "scale": S3[:2, :2],
        "lower": LOWER[:2],
        "upper": U3[:2] + 2,
    }
    dist, weights = Truncated(**given), rng.uniform(size=(9, 2))
    x = dist.rvs((9, 2), rng)
    value, gradient = dist.loglik_and_grad(x, weights)
    assert_allclose(value, np.sum(weights * dist.logpdf(x)), 1e-14)
    for name, at in given.items():
        step = S3[1:, 1:] if name == "scale" else rng.normal(size=at.shape)
        ends = [
            np.sum(weights * Truncated(**given | {name: at + h * step}).logpdf(x))
            for h in (1e-6, -1e-6)
        ]
        assert_allclose(np.sum(getattr(gradient, name) * step), (ends[0] - ends[1]) / 2e-6, 0, 3e-3)
    assert np.isnan(DIST.loglik_and_grad(-X)[1].scale).all()


def test_draws_are_those_that_plain_rejection_gives(rng):
    dist = Truncated(U3, T3, lower=[1.0, -2.0, -np.inf], upper=[3.0, np.inf, 1.5])
    plain, x = MultivariateNormal(U3, T3).rvs(500_000, rng), dist.rvs(100_000, rng)
    plain = plain[np.all(dist.support.contains(plain), 1)]
    for w in *np.eye(3), V3:
        assert stats.ks_2samp(plain @ w, x @ w).pvalue > 1e-3
    assert_moments(dist, plain)


@pytest.mark.parametrize(
    "bounds",
    [{"upper": -11.0}, {"lower": 1e4}, {"lower": 2.0, "upper": 2.0 + 1e-9}, {}],
    ids=["1e-50", "remote", "narrow", "none"],
)
def test_hard_boxes_in_25_dimensions(bounds, rng):
    dist = Truncated(np.zeros(25), 0.5 + 0.5 * np.eye(25), **bounds)
    x = dist.rvs(20_000, rng)
    assert np.isfinite(dist.logpdf(x)).all()
    assert_moments(dist, x)


def test_a_thin_wedge(rng):
    dist = Truncated([0, 0], 1 - 1e-8 + 1e-8 * np.eye(2), lower=[0, -np.inf], upper=[np.inf, 0])
    assert (
        stats.kstest(dist.rvs(5000, rng) @ [1, -1], stats.rayleigh(0, 2e-8**0.5).cdf).pvalue > 1e-3
    )


def test_one_bounded_coordinate_has_closed_moments():
    dist = Truncated(U3, S3, lower=[-np.inf, 4.0, -np.inf])
    own, slopes = TruncatedNormal(U3[1], 1.0, lower=4.0), S3[1]
    assert_allclose(dist.mean, U3 + slopes * (own.mean - U3[1]), 0, 1e-4 * own.std)
    assert_allclose(dist.cov, S3 + np.outer(slopes, slopes) * (own.var - 1), 2e-4, 1e-5)
    assert_allclose(Truncated([U3[1]], [[1.0]], lower=4).var, own.var, 1e-14)


def test_batches_labels_and_float32():
    batch = Truncated([U3, V3], [S3, T3], lower=LOWER, upper=[UPPER, UPPER + 1])
    assert_allclose(batch.logpdf(X[:, None])[:, 0], DIST.logpdf(X), 1e-14)
    assert_allclose(batch.cov[0], DIST.cov, 1e-14)
    assert_allclose(batch.rvs((9, 2), rng=1)[:, 1], batch[1].rvs((9, 2), rng=1)[:, 1], 1e-14)
    named = Truncated(pd.Series(U3, list("abc")), S3, lower=pd.Series(LOWER, list("abc"))[::-1])
    assert_array_equal(named.lower, LOWER)
    single = Truncated(U3.astype("f"), S3.astype("f"), lower=4)
    x = single.rvs(50_000, rng=0)
    assert single.logpdf(x).dtype == np.float32
    assert_moments(single.astype(float), x.astype(float))


def test_under_njit(rng):
    @numba.njit
    def build(loc, scale, lower, rng, x):
        dist = Truncated(loc, scale, lower=lower, upper=9)
        return dist.rvs(5, rng), dist.logpdf(x), dist.log_normalizer

    expect = Truncated(U3, S3, lower=LOWER, upper=9)
    draws, values, normalizer = build(U3, S3, LOWER, np.random.default_rng(1), X)
    assert_allclose(draws, expect.rvs(5, rng=1), 1e-13)
    assert_allclose(values, expect.logpdf(X), 1e-13)
    assert_allclose(normalizer, expect.log_normalizer, 1e-13)
    for bad in (U3, -S3, LOWER), (U3, S3, LOWER + 9), (U3 * np.nan, S3, LOWER):
        draws, values, _ = build(*bad, rng, X)
        assert np.isnan(draws).all()
        assert np.all(values == -np.inf)


def test_drawing_does_not_pay_for_the_normaliser():
    dist = Truncated(U3, S3, upper=0)
    dist.rvs(3)
    numba.njit(lambda dist: dist.draw(1, 2))(dist)
    assert "memo" not in dist._fields
    assert_allclose(numba.njit(lambda: dist.logpdf(-np.ones(3)))(), dist.logpdf(-np.ones(3)))


def test_refusals(rng):
    with pytest.raises(ValueError, match=r"lower must be below upper.* at index 2"):
        Truncated(U3, S3, lower=LOWER, upper=1)
    with pytest.raises(ValueError, match="singular"):
        Truncated(U3, np.ones((3, 3)))
    with pytest.raises(ValueError, match="at most 1000"):
        Truncated(np.zeros(1001), np.eye(1001))
    A = rng.normal(size=(150, 150))
    narrow_cone = Truncated(np.zeros(150), A @ A.T, lower=0)
    for draw in (
        narrow_cone.rvs,
        lambda: numba.njit(lambda dist, rng: dist.rvs(2, rng))(narrow_cone, rng),
    ):
        with pytest.raises(ValueError, match="rejection would accept under"):
            draw()


@pytest.mark.slow
def test_in_a_mixture():
    dist = Mixture([0.3, 0.7], Truncated([U3, V3], S3, lower=LOWER))
    assert_allclose(dist.pdf(X), dist.components.pdf(X[:, None]) @ [0.3, 0.7], 1e-13)
    assert_moments(dist, dist.rvs(50_000, rng=0))
