"""The univariate skew normals, and the two special functions that share their kernel."""

import math

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats

from nbdist import UESN, ExtendedSkewNormal, Normal, SkewNormal, kernels, special
from tests.table import CDF_GROUP

alphas, taus = st.floats(-1e3, 1e3), st.floats(-30, 30)
extended = st.sampled_from([ExtendedSkewNormal, UESN])
laws = st.builds(SkewNormal, alphas) | st.builds(
    lambda c, a, t: c(a, tau=t), extended, alphas, taus
)
TAILS = np.array([1e-300, 1e-60, 1e-12, 1e-3, 0.1, 0.37, 0.5])
CORNERS = [(0.0, -3.0), (-0.5, 0.5), (3.0, -30.0), (-40.0, -4.0), (1e3, -30.0), (1e3, 30.0)]


def magnitudes(rng, low, high, n=20_000, dtype=float):
    return (rng.choice([-1, 1], n) * 10 ** rng.uniform(low, high, n)).astype(dtype)


def test_worked_values():
    for dist, expect in [
        (SkewNormal(-0.5, 1.5, 1.5), [-1.25564847722, 0.964762765154, 1.96352110243]),
        (ExtendedSkewNormal(-0.5, 1.5, 1.5, 0.5), [-1.27760724903, 1.15844479755, 2.01877894606]),
    ]:
        assert_allclose([dist.logpdf(1), dist.mean, dist.var], expect, rtol=5e-12)
    assert_allclose(UESN(-0.5, 1.5, 1.5, tau=0.5).logpdf(1), -1.35058885463, rtol=5e-12)


@given(laws)
def test_quantiles_invert_the_cdf(dist):
    for x, log_tail in (dist.ppf(TAILS), dist.logcdf), (dist.isf(TAILS), dist.logsf):
        ends = log_tail([x - 2 * np.spacing(x), x + 2 * np.spacing(x)]) / np.log(TAILS)
        assert np.all((ends.min(0) < 1 + 1e-13) & (ends.max(0) > 1 - 1e-13))
    assert_array_equal(dist.ppf([0.75, 1 - 2.0**-40]), dist.isf([0.25, 2.0**-40]))


@given(laws)
def test_the_cdf_is_monotone(dist):
    x = dist.mean + dist.std * np.sinh(np.linspace(-6, 6, 1001))
    for rising in dist.cdf(x), dist.logcdf(x), -dist.sf(x), -dist.logsf(x):
        assert np.all(np.diff(rising) >= 0)
    assert_allclose(dist.cdf(x) + dist.sf(x), 1, rtol=3e-16)
    assert np.all(np.diff(dist.ppf(np.linspace(0, 1, 501))) > 0)


@pytest.mark.parametrize("cls", [ExtendedSkewNormal, UESN])
@pytest.mark.parametrize(("dtype", "decades"), [(np.float32, 37), (np.float64, 307)])
def test_no_valid_input_gives_nan(cls, dtype, decades, rng):
    alpha, scale, tau, x = (magnitudes(rng, -decades, decades, dtype=dtype) for _ in range(4))
    alpha[::7], tau[::5], x[::11], x[1::11], x[2::11] = 0, 0, 0, np.inf, -np.inf
    dist = cls(alpha, dtype(0), abs(scale), tau)
    assert np.all(dist.logcdf(x) <= 0)
    assert_array_equal(dist.logcdf(x)[np.isinf(x)], np.minimum(x, 0)[np.isinf(x)])
    p = abs(magnitudes(rng, -decades, 0, dtype=dtype))
    for values in dist.logpdf(x), dist.ppf(p), dist.rvs(rng=1), dist.var, dist.skewness:
        assert not np.isnan(values).any()


@pytest.mark.parametrize("dist", [SkewNormal(0), SkewNormal(5), UESN(-2, tau=-1)], ids=repr)
def test_the_ends(dist):
    x, p = [-np.inf, np.inf, np.nan], [0, 1, np.nan, -0.1, 1.1]
    assert_array_equal([dist.cdf(x), dist.sf(x)], [[0, 1, np.nan], [1, 0, np.nan]])
    assert_array_equal(dist.logcdf(x), [-np.inf, 0, np.nan])
    assert_array_equal(dist.logsf(x), [0, -np.inf, np.nan])
    assert_array_equal(dist.ppf(p), [-np.inf, np.inf, np.nan, np.nan, np.nan])
    assert_array_equal(dist.isf(p), -dist.ppf(p))
    assert_allclose(dist.logcdf(dist.ppf(5e-324)), math.log(5e-324), rtol=1e-14)


def assert_same_law(first, second, rtol=1e-11):
    x = second.ppf([1e-100, 1e-5, 0.3, 0.8, 1 - 1e-9])
    for name in (*CDF_GROUP, "logpdf"):
        at = TAILS if name in ("ppf", "isf") else x
        atol = 1e-13 * (name in ("ppf", "isf", "logpdf"))
        assert_allclose(getattr(first, name)(at), getattr(second, name)(at), rtol, atol)
    for name in "mean", "var", "skewness", "excess_kurtosis":
        assert_allclose(getattr(first, name), getattr(second, name), rtol, 1e-14)
    assert_allclose(first.entropy(), second.entropy(), rtol, 1e-14)


@given(extended, taus)
def test_an_alpha_of_zero_is_the_normal(cls, tau):
    assert_same_law(cls(0, 1, 2, tau), Normal(1, 2))
    assert cls(0, tau=tau).ppf(0.5) == 0


@given(alphas)
def test_tau_gives_the_simpler_laws(alpha):
    assert_same_law(ExtendedSkewNormal(alpha, 0, 2), SkewNormal(alpha, 0, 2))
    assert_same_law(ExtendedSkewNormal(alpha, 1, 2, 1e9), Normal(1, 2))
    assert_same_law(UESN(alpha, 1, 2, -1e25), Normal(1, 2))


@given(st.floats(-10, 10), st.floats(-5, 5))
def test_the_two_forms_are_one_law(alpha, tau):
    same = ExtendedSkewNormal(alpha / 2, 1 + alpha * tau, math.hypot(alpha, 2), tau)
    assert_same_law(UESN(alpha, 1, 2, tau), same, rtol=1e-10)


def test_a_huge_alpha_is_the_half_normal():
    dist, x = SkewNormal(1e200), np.array([1e-150, 1e-9, 0.5, 30.0])
    assert_allclose(dist.cdf(x), stats.halfnorm.cdf(x), rtol=1e-14)
    assert_allclose(dist.sf(x), stats.halfnorm.sf(x), rtol=1e-12)
    assert_allclose(dist.ppf(stats.halfnorm.cdf(x[:3])), x[:3], rtol=1e-12)
    assert_allclose(dist.entropy(), stats.halfnorm.entropy(), rtol=1e-14)


@pytest.mark.parametrize(("alpha", "tau"), CORNERS)
@pytest.mark.parametrize("cls", [ExtendedSkewNormal, UESN])
def test_the_density_integrates_to_the_cdf(cls, alpha, tau):
    dist = cls(alpha, 0.5, 2, tau)
    p = np.array([1e-18, 1e-9, 1e-4, 1e-3, 0.01, 0.03, 0.1, 0.5])
    cuts = np.concatenate([dist.ppf(p), dist.isf(p[-2::-1])])
    pieces = integrate.tanhsinh(dist.pdf, cuts[:-1], cuts[1:]).integral
    assert_allclose(pieces.sum(), 1, rtol=1e-10)
    assert_allclose(pieces, [*np.diff(p), *np.diff(p)[::-1]], rtol=1e-8)


@pytest.mark.parametrize(("alpha", "tau"), CORNERS)
def test_draws_follow_the_definition(alpha, tau, rng):
    n = 50_000
    u = stats.truncnorm(-tau, np.inf, loc=tau).rvs(n, random_state=rng)
    sums = alpha * u + rng.normal(size=n)
    standard = (sums - alpha * tau) / math.hypot(alpha, 1)
    for dist, expect in [
        (UESN(alpha, tau=tau), sums),
        (ExtendedSkewNormal(alpha, tau=tau), standard),
        (SkewNormal(alpha), stats.skewnorm(alpha).rvs(n, random_state=rng)),
    ]:
        draws = dist.rvs(n, rng=rng)
        assert stats.ks_2samp(draws, expect).pvalue > 1e-4
        assert stats.kstest(draws, dist.cdf).pvalue > 1e-4


def test_a_result_does_not_depend_on_its_neighbours(rng):
    alpha, tau = magnitudes(rng, -6, 3, 300), magnitudes(rng, -2, 1.5, 300)
    dist, p = UESN(alpha, tau=tau), abs(magnitudes(rng, -30, 0, 300)) ** rng.random(300)
    x = dist.ppf(p)
    assert_array_equal(x, [dist[i].ppf(p[i]) for i in range(300)])
    assert_array_equal(dist.logcdf(x), [dist[i].logcdf(x[i]) for i in range(300)])


@pytest.mark.parametrize("cls", [ExtendedSkewNormal, UESN])
def test_float32_is_right_in_the_tails(cls, rng):
    alpha, tau = magnitudes(rng, -3, 3, dtype="f4"), magnitudes(rng, -2, 1.47, dtype="f4")
    single = cls(alpha, np.float32(0), np.ones_like(tau), tau)
    double, p = single.astype(float), abs(magnitudes(rng, -37, -0.3, dtype="f4"))
    x = single.ppf(p)
    assert np.all(abs(x - double.ppf(p)) < 3e-6 * (abs(x) + double.std + abs(double.mean)))
    expect = double.logcdf(x)
    one_ulp = abs(double.logcdf(x + np.spacing(x)) - expect)
    assert np.all(abs(single.logcdf(x) - expect) < 3e-6 * abs(expect) + 8 * one_ulp)


def test_parameters_broadcast():
    dist = UESN([[-2.0], [0.0]], 1.0, [1.0, 2.0, 3.0], tau=[[[0.5]], [[-6.0]]])
    assert dist.entropy().shape == dist.skewness.shape == dist.interval(0.9)[0].shape == (2, 2, 3)
    assert_allclose(dist.entropy()[1, 0, 2], UESN(-2, 1, 3, -6).entropy(), rtol=1e-15)
    assert SkewNormal(1, loc=[0, 1]).excess_kurtosis.shape == (2,)
    assert SkewNormal([]).entropy().shape == (0,)
    with pytest.raises(ValueError, match="alpha must be finite"):
        SkewNormal(np.inf)
    with pytest.raises(TypeError):
        SkewNormal(1, tau=1)


def test_the_plain_kernels():
    @numba.njit
    def plain(x):
        return (
            kernels.skew_normal.logpdf(x, 3.0, 1.0, 2.0),
            kernels.extended_skew_normal.logpdf(x, 3.0, 1.0, 2.0, -1.0),
            kernels.uesn.logpdf(x, 3.0, 1.0, 2.0, -1.0),
            special.owens_t(x, 2),
            special.bvn_cdf(x, -1, 0.5),
        )

    dists = SkewNormal(3, 1, 2), ExtendedSkewNormal(3, 1, 2, -1), UESN(3, 1, 2, -1)
    functions = [special.owens_t(0.3, 2), special.bvn_cdf(0.3, -1, 0.5)]
    assert_array_equal(plain(0.3), [dist.logpdf(0.3) for dist in dists] + functions)


limits, correlations = st.floats(-25, 25), st.floats(-1, 1)


@given(limits, limits, correlations)
def test_bvn_cdf_identities(h, k, rho):
    assert special.bvn_cdf(h, k, rho) == special.bvn_cdf(k, h, rho) >= 0
    both = special.bvn_cdf(h, k, rho) + special.bvn_cdf(h, -k, -rho)
    assert_allclose(both, special.ndtr(h), rtol=1e-13)
    assert_allclose(special.bvn_cdf(h, k, 0), special.ndtr(h) * special.ndtr(k), rtol=2e-13)
    assert_allclose(special.bvn_cdf(h, k, 1), special.ndtr(min(h, k)), rtol=1e-14)
    assert_allclose(special.bvn_cdf(0, 0, rho), math.acos(-rho) / (2 * math.pi), rtol=1e-14)


@given(limits, st.floats(1e-3, 1e3))
def test_owens_t_identities(h, a):
    assert special.owens_t(h, a) == special.owens_t(-h, a) == -special.owens_t(h, -a)
    assert_allclose(special.owens_t(h, 1), special.ndtr(h) * special.ndtr(-h) / 2, rtol=1e-14)
    p, q = special.ndtr([-abs(h), -abs(a * h)])
    both = special.owens_t(h, a) + special.owens_t(a * h, 1 / a)
    assert_allclose(both, (p + q) / 2 - p * q, rtol=1e-14)


def test_the_special_functions_at_their_edges():
    inf, nan, rho = np.inf, np.nan, [-1, 0.3, 1]
    assert_array_equal(special.bvn_cdf([[inf], [-inf]], inf, rho), [[1] * 3, [0] * 3])
    assert_allclose(special.bvn_cdf(-3, inf, rho), special.ndtr(-3), rtol=1e-15)
    assert np.isnan(special.bvn_cdf([nan, 0, 0, 0], [0, nan, 0, 0], [0, 0, nan, 1.1])).all()
    assert_allclose(special.owens_t([0, 0, inf, inf], [inf, 0, 0, inf]), [0.25, 0, 0, 0], 1e-15)
    assert np.isnan(special.owens_t([nan, 1, inf], [1, nan, nan])).all()


def test_the_special_functions_in_float32(rng):
    h, k = (magnitudes(rng, -3, 0.9, dtype="f4") for _ in range(2))
    rho = np.tanh(magnitudes(rng, -2, 1, dtype="f4"))
    got = special.bvn_cdf(h, k, rho)
    assert got.dtype == special.owens_t(h, k).dtype == np.float32
    assert_allclose(got, special.bvn_cdf(h.astype(float), k, rho), rtol=5e-5, atol=1e-37)
    assert_allclose(special.owens_t(h, k), special.owens_t(h.astype(float), k), rtol=1e-6)
