import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats

from nbdist import Covariance, MultivariateNormal, MultivariateT, Normal, StudentT
from nbdist.kernels import student_t
from tests.table import CDF_GROUP, S2, S3, U3

DFS = st.floats(-1, 15).map(lambda e: 10.0**e) | st.floats(0.1, 40) | st.just(np.inf)
POSITIVE = st.floats(1e-300, 1e300)
FINITE = st.floats(allow_nan=False, allow_infinity=False)


@given(DFS, st.floats(-300, -0.302))
def test_ppf_inverts_cdf(df, exponent):
    dist, p = StudentT(df), 10.0**exponent
    x = dist.ppf(p)
    assert dist.isf(p) == -x
    if x == -np.inf:
        assert dist.cdf(-np.finfo(float).max) > p
    else:
        assert_allclose(dist.cdf(x), p, rtol=1e-12)


@given(DFS)
def test_the_cdf_group_is_monotone(df):
    dist, far = StudentT(df), np.geomspace(1e-12, 1e150, 3000)
    x = np.concatenate([-far[::-1], [0], far])
    for values in dist.cdf(x), dist.logcdf(x), -dist.sf(x), -dist.logsf(x):
        assert np.all(values[1:] >= values[:-1])
    assert np.all(np.diff(dist.ppf(np.linspace(0.001, 0.999, 3001))) > 0)


@given(POSITIVE | st.just(np.inf), FINITE, POSITIVE, FINITE, st.floats(0, 1))
def test_valid_input_gives_no_nan(df, loc, scale, x, p):
    dist = StudentT(df, loc, scale)
    assert 0 <= dist.cdf(x) <= 1
    assert dist.logsf(x) <= 0
    assert not np.isnan([dist.logpdf(x), dist.grad_logpdf(x), dist.ppf(p), dist.draw(1, 2)]).any()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_ends_and_centre(dtype):
    dist = StudentT(np.array([[1e-30], [0.1], [3], [1e30], [np.inf]], dtype), 2.0)
    x = np.array([-np.inf, 2, np.inf, np.nan], dtype)
    assert_array_equal(dist.cdf(x), [[0, 0.5, 1, np.nan]] * 5)
    assert_allclose(dist.logsf(x), [[0, -np.log(2), -np.inf, np.nan]] * 5, rtol=1e-7)
    assert_array_equal(dist.ppf(np.array([0, 0.5, 1, np.nan], dtype)), [x] * 5)
    assert np.isnan(dist.isf(np.array([-1e-9, 1.001, np.inf], dtype))).all()


def test_it_reduces_to_the_normal_the_cauchy_and_the_multivariate_t():
    x, p = np.array([-1e100, -140, -30, -1, 0.7, 9, 30]), np.array([1e-300, 1e-9, 0.3, 0.499, 0.9])
    for name in ("logpdf", "grad_logpdf", *CDF_GROUP):
        at = p if name in ("ppf", "isf") else x
        expect = getattr(Normal(0.5, 2.0), name)(at)
        assert_allclose(getattr(StudentT(np.inf, 0.5, 2.0), name)(at), expect, rtol=1e-13)
    assert_allclose(StudentT(1).cdf(x), np.arctan2(1, -x) / np.pi, rtol=1e-13)
    assert_allclose(StudentT(2).ppf(p), (2 * p - 1) / np.sqrt(2 * p * (1 - p)), rtol=1e-13)
    expect = MultivariateT(2.5, [1.0], [[4.0]]).logpdf(x[:, None])
    assert_allclose(StudentT(2.5, 1, 2).logpdf(x), expect, rtol=1e-14)


@pytest.mark.parametrize("df", [0.1, 1, 7.5, 1e15])
def test_the_density_integrates_to_one(df):
    dist, s = StudentT(df, 0.0, 3.0), np.linspace(-400, 400, 16001)
    assert_allclose(integrate.trapezoid(dist.pdf(np.sinh(s)) * np.cosh(s), s), 1, rtol=1e-13)


@pytest.mark.parametrize("df", [0.1, 1, 2.5, 1e15, np.inf])
def test_draws_follow_the_cdf_far_out(df):
    dist = StudentT(df, 1.0, 2.0)
    draws = dist.rvs(1_000_000, rng=4)
    for levels in dist.cdf(draws), dist.sf(draws):
        assert stats.kstest(levels[:50_000], "uniform").pvalue > 1e-3
        assert stats.poisson(100).ppf(1e-4) < np.sum(levels < 1e-4) < stats.poisson(100).isf(1e-4)


def test_a_lane_does_not_depend_on_its_neighbours(rng):
    df, p = 10 ** rng.uniform(-1, 4, 99), 10 ** -np.geomspace(0.01, 200, 99)
    x = StudentT(df).ppf(p)
    assert_array_equal(x, [StudentT(df[[i]]).ppf(p[i])[0] for i in range(99)])
    assert_array_equal(StudentT(df).cdf(x), [StudentT(df[i]).cdf(x[i]) for i in range(99)])


def test_float32_is_accurate_in_the_tails():
    single = StudentT(np.float32([[0.5], [3], [40], [1e6], [1e15]]))
    double = single.astype(float)
    x, p = -np.float32([1e-3, 1, 12, 1e3, 1e18]), np.float32([1e-15, 1e-3, 0.3, 0.45, 0.4999])
    for name in "logpdf", "logcdf":
        assert_allclose(getattr(single, name)(x), getattr(double, name)(x), rtol=2e-6)
    assert_allclose(single.ppf(p), double.ppf(p), rtol=2e-5)


def test_moments_diverge_or_are_undefined():
    dist, inf, nan = StudentT([1, 2, 3, 4, 5, np.inf], 7.0, 2.0), np.inf, np.nan
    assert_array_equal(dist.mean, [nan, 7, 7, 7, 7, 7])
    assert_allclose(dist.var, [nan, inf, 12, 8, 20 / 3, 4], rtol=1e-15)
    assert_array_equal(dist.skewness, [nan, nan, nan, 0, 0, 0])
    assert_array_equal(dist.excess_kurtosis, [nan, nan, inf, inf, 6, 0])
    assert StudentT(4, 0, 1e200).std == 2**0.5 * 1e200
    assert StudentT(2, 0, 1e-200).var == inf


def test_the_plain_kernel():
    logpdf = numba.njit(lambda *args: student_t.logpdf(*args))
    assert logpdf(0.3, 2.5, 1.0, 2.0) == StudentT(2.5, 1.0, 2.0).logpdf(0.3)


def test_multivariate_worked_value():
    assert_allclose(MultivariateT(2.5, [1, 0], S2).logpdf([0, 0]), -3.02971601429, rtol=1e-11)


def test_multivariate_intervals_are_the_marginals():
    df, levels = np.array([0.3, 4, 1e15, np.inf]), np.array([[0.0], [0.5], [1 - 1e-12], [1.0]])
    marginals = StudentT(df[:, None], U3, np.sqrt(np.diag(S3)))
    got = MultivariateT(df, U3, S3).interval(levels)
    assert_allclose(got, marginals.interval(levels[..., None]), rtol=1e-14)
    assert_allclose(MultivariateT(df, U3, S3).error_bars(6), marginals.error_bars(6), rtol=1e-14)


def test_a_singular_multivariate_t_is_a_t_on_its_support():
    along = np.array([3.0, 0.0, 4.0])
    for scale in np.outer(along, along), Covariance.from_diagonal([25.0, 0, 0]):
        dist = MultivariateT(1.5, U3, scale)
        assert_allclose(dist.entropy(), StudentT(1.5, 0, 5).entropy(), rtol=1e-14)
        assert [end[1] for end in dist.interval(1)] == [U3[1], U3[1]]
        limit = MultivariateT(np.inf, U3, scale).entropy()
        assert_allclose(limit, MultivariateNormal(U3, scale).entropy(), rtol=1e-15)


def test_multivariate_second_moments_diverge_or_are_undefined():
    inf, nan = np.inf, np.nan
    assert_array_equal(MultivariateT(2, [0, 0], S2).cov, [[inf, nan], [nan, inf]])
    tied = [[1, -2], [-2, 4]]
    assert_array_equal(MultivariateT(1.5, [0, 0], tied).cov, [[inf, -inf], [-inf, inf]])
    assert np.isnan(MultivariateT(1, [0, 0], S2).cov).all()
