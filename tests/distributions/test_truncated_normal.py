"""`TruncatedNormal` and `log_ndtr_diff`; tests/references/truncated.jsonl holds their accuracy."""

import itertools

import numba
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats

from nbdist import Normal, TruncatedNormal
from nbdist._jit.loops.formula import Counters
from nbdist.kernels import truncated_normal
from nbdist.special import log_ndtr, log_ndtr_diff

INF = np.inf
LAWS = [
    (0.0, 1.0, -INF, INF),
    (1.5, 1.5, -0.5, 2.5),
    (0.0, 1.0, -INF, 0.3),
    (-2.9, 1.0, 0.0, INF),
    (3.6, 1.0, -INF, 0.0),
    (-4.0, 1.0, 0.0, 0.2),
    (-2.0, 1.0, 0.0, 0.05),
    (2.0, 1.0, -0.04, 0.0),
    (0.02, 1.0, 0.0, 0.12),
    (0.0, 1.0, 0.0, 3e-19),
    (-1e6, 1.0, 0.0, INF),
    (1e6, 1.0, -1.2e-7, 0.0),
    (-4e17, 5e8, 0.0, 2.0),
]
"""Each way of drawing and of integrating, on both sides of each switch."""


def make(loc, scale, lower, upper):
    return TruncatedNormal(loc, scale, lower=lower, upper=upper)


def powers(low, high):
    return st.floats(low, high).map(lambda exponent: 10.0**exponent)


@st.composite
def laws(draw):
    near = draw(st.floats(-40, 40) | powers(0, 9))
    width, scale = draw(powers(-19, 3) | st.just(INF)), draw(powers(-8, 8))
    loc, lower, upper = draw(st.sampled_from([(0, near, near + width), (-near, 0, width)]))
    if draw(st.booleans()):
        loc, lower, upper = -loc, -upper, -lower
    assume(lower * scale < upper * scale)
    return make(loc * scale, scale, lower * scale, upper * scale)


def by_quadrature(loc, scale, lower, upper):
    """Return a grid over the law's bulk and its cdf there, by the trapezoid rule."""
    mode = np.clip(loc, lower, upper)
    reach = scale * min(9, 40 * scale / (abs(mode - loc) or scale))
    x = np.linspace(max(lower, mode - reach), min(upper, mode + reach), 40_001)
    weight = np.exp(-(x - mode) * (x + mode - 2 * loc) / (2 * scale**2))
    cdf = integrate.cumulative_trapezoid(weight, x, initial=0)
    return x, cdf / cdf[-1]


def test_worked_values():
    dist = TruncatedNormal(1.5, 1.5, lower=-0.5, upper=2.5)
    expect = -0.958816194418, 1.14473833447, 0.64396621375
    assert_allclose([dist.logpdf(1), dist.mean, dist.var], expect, rtol=1e-11)


@given(laws(), st.floats(0, 1) | powers(-200, 0))
def test_quantiles_invert_the_cdf(dist, p):
    for inverse, forward in (dist.ppf, dist.cdf), (dist.isf, dist.sf):
        x = inverse(p)
        assert dist.lower <= x <= dist.upper
        if np.isfinite(x):
            ends = forward(x + np.array([-4, 4]) * np.spacing(x))
            assert ends.min() * (1 - 1e-12) - 1e-320 <= p <= ends.max() * (1 + 1e-12) + 1e-320


@given(laws())
def test_the_cdf_group_is_monotone_and_consistent(dist):
    tails = np.geomspace(1e-30, 0.499, 150)
    x = np.concatenate([dist.ppf(tails), dist.isf(tails[::-1])])
    cdf, sf = dist.cdf(x), dist.sf(x)
    assert np.all((np.diff(x) >= 0) & (np.diff(cdf) >= 0) & (np.diff(sf) <= 0))
    assert_allclose(cdf + sf, 1, rtol=1e-14)
    assert_allclose(np.exp([dist.logcdf(x), dist.logsf(x)]), [cdf, sf], rtol=1e-13)


@given(st.floats(-1e3, 1e3), powers(-3, 3), st.floats(-35, 35))
def test_without_bounds_it_is_the_normal(loc, scale, z):
    ours, normal, x = TruncatedNormal(loc, scale), Normal(loc, scale), loc + scale * z
    for name in "cdf", "sf", "logcdf", "logsf", "grad_logpdf":
        assert_allclose(getattr(ours, name)(x), getattr(normal, name)(x), rtol=1e-12)
    assert_allclose(ours.logpdf(x), normal.logpdf(x), rtol=1e-14, atol=1e-14)
    assert_allclose(ours.loglik_and_grad(x)[1][:2], normal.loglik_and_grad(x)[1], 1e-14, 1e-12)
    assert ours.loglik_and_grad(x)[1][2:] == (0, 0)
    assert (ours.mean, ours.std, ours.skewness, ours.excess_kurtosis) == (loc, scale, 0, 0)


def test_its_limits_are_the_uniform_and_the_exponential():
    pairs = (make(0.3, 1e30, 1, 3), stats.uniform(1, 2)), (make(-1e200, 1e100, 0, INF), stats.expon)
    for ours, limit in pairs:
        p = np.array([1e-9, 0.2, 0.9])
        assert_allclose(ours.ppf(p), limit.ppf(p), rtol=1e-14)
        assert_allclose(ours.logsf(p + 1), limit.logsf(p + 1), rtol=1e-14)
        got = ours.mean, ours.var, ours.skewness, ours.excess_kurtosis, ours.entropy()
        assert_allclose(
            got, [*limit.stats(moments="mvsk"), limit.entropy()], rtol=1e-13, atol=1e-50
        )


@pytest.mark.parametrize("half", [1e-19, 0.01, 1.0, 30.0, INF])
def test_a_symmetric_law_has_no_odd_moments(half):
    dist = make(0.0, 0.7, -half, half)
    assert dist.mean == dist.skewness == dist.ppf(0.5) == dist.loglik_and_grad(0.0)[1].loc == 0


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_valid_input_gives_no_nan(dtype):
    info = np.finfo(dtype)
    sizes = [info.smallest_subnormal, info.tiny**0.5, 1, 40, 3 * info.max**0.5, info.max]
    values = sorted([0, *sizes, *np.negative(sizes)])
    points = np.array([-INF, *values, INF], dtype)
    rows = itertools.product(values, sizes, itertools.combinations(points, 2))
    dist = make(*np.array([(loc, scale, *bounds) for loc, scale, bounds in rows], dtype).T)
    for name in "logpdf", "cdf", "sf", "logcdf", "logsf":
        assert not np.isnan(getattr(dist, name)(points[:, None])).any(), name
    p = np.array([0, info.smallest_subnormal, 0.01, 0.5, 1], dtype)[:, None]
    for x in dist.ppf(p), dist.isf(p), dist.rvs(rng=1):
        assert np.all((dist.lower <= x) & (x <= dist.upper))
    moments = dist.mean, dist.var, dist.skewness, dist.excess_kurtosis, dist.entropy()
    assert not np.isnan(moments).any()
    assert not np.isnan(dist.loglik_and_grad(np.clip(dist.loc, dist.lower, dist.upper))[1]).any()


@pytest.mark.parametrize("law", LAWS)
def test_the_density_integrates_to_one(law):
    x = by_quadrature(*law)[0]
    assert_allclose(integrate.simpson(make(*law).pdf(x), x=x), 1, rtol=1e-12)


@pytest.mark.parametrize("law", LAWS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_draws_follow_the_law(law, dtype):
    dist = make(*law).astype(dtype)
    draws = dist.rvs(300_000, rng=7)
    assert np.all((dist.lower <= draws) & (draws <= dist.upper))
    assert stats.kstest(np.interp(draws, *by_quadrature(*law)), "uniform").pvalue > 1e-3


@numba.njit
def one_by_one(laws, x, p):
    out = np.empty((5, len(laws)))
    for i, (loc, scale, lower, upper) in enumerate(laws):
        dist = TruncatedNormal(loc, scale, lower=lower, upper=upper)
        logpdf = truncated_normal.logpdf(x[i], loc, scale, lower, upper)
        score = dist.loglik_and_grad(x[i])[1].loc
        out[:, i] = dist.draw(3, i), logpdf, dist.logcdf(x[i]), dist.ppf(p[i]), score
    return out


def test_no_lane_depends_on_its_neighbours(rng):
    table = rng.choice(np.array(LAWS), 2000)
    dist, p = make(*table.T), rng.random(2000) ** rng.choice([1, 30], 2000)
    x = dist._draws(Counters(3, 0), dist.batch_shape, None)
    together = x, dist.logpdf(x), dist.logcdf(x), dist.ppf(p), dist.loglik_and_grad(x)[1].loc
    assert_array_equal(one_by_one(table, x, p), together)


def test_float32_is_accurate_in_the_tails():
    single = make(*np.array(LAWS, np.float32).T)
    double, p = single.astype(float), np.float32([[1e-15], [1e-4], [0.3]])
    for inverse, forward in ("ppf", "logcdf"), ("isf", "logsf"):
        x = getattr(single, inverse)(p)
        assert_allclose(x, getattr(double, inverse)(p), rtol=3e-6)
        assert_allclose(getattr(single, forward)(x), getattr(double, forward)(x), rtol=3e-6)
        assert_allclose(single.logpdf(x), double.logpdf(x), rtol=3e-6)


def test_at_and_beyond_the_bounds():
    dist, x = make(0.0, 1.0, -0.5, 3.0), [-INF, -1, -0.5, 3, 4, INF, np.nan]
    assert_array_equal(dist.cdf(x), [0, 0, 0, 1, 1, 1, np.nan])
    assert_array_equal(dist.logsf(x), [0, 0, 0, -INF, -INF, -INF, np.nan])
    assert_array_equal(dist.logpdf(x) == -INF, [1, 1, 0, 0, 1, 1, 0])
    assert_array_equal(dist.grad_logpdf(x), [np.nan, np.nan, 0.5, -3, np.nan, np.nan, np.nan])
    assert_array_equal(dist.ppf([-0.1, 0, 1, 1.1, np.nan]), [np.nan, -0.5, 3, np.nan, np.nan])
    assert_array_equal(TruncatedNormal().isf([0, 1]), [INF, -INF])
    assert dist.loglik_and_grad([0.0, 4.0])[0] == -INF


def test_bounds_broadcast_against_each_other():
    lower, upper = np.array([[-INF], [0.0], [1.0]]), np.array([2.0, INF])
    dist = TruncatedNormal(0.5, lower=lower, upper=upper)
    peer = stats.truncnorm(lower - 0.5, upper - 0.5, loc=0.5)
    assert_allclose([dist.mean, dist.cdf(1.5)], [peer.mean(), peer.cdf(1.5)], rtol=1e-13)
    gradient = dist.loglik_and_grad(1.5)[1]
    assert_allclose(gradient.lower, peer.pdf(lower).sum(1, keepdims=True), rtol=1e-13)
    assert_allclose(gradient.upper, -peer.pdf(upper).sum(0), rtol=1e-13)


@pytest.mark.parametrize(("lower", "upper"), [(3, 0.5), (1, 1), (INF, INF), (-INF, -INF)])
def test_bounds_must_be_in_order(lower, upper):
    with pytest.raises(ValueError, match="lower must be below upper"):
        make(0, 1, lower, upper)


def test_bounds_are_keywords():
    with pytest.raises(TypeError):
        TruncatedNormal(0, 1, -1, 1)


def test_log_ndtr_diff_at_the_edges_of_its_domain():
    a, b = [1, INF, -INF, 2, np.nan, 0, -INF, 1e200], [1, INF, -INF, 1, 1, np.nan, INF, INF]
    assert_array_equal(log_ndtr_diff(a, b), [-INF, -INF, -INF, np.nan, np.nan, np.nan, 0, -INF])


@given(st.floats(-1e6, 1e6) | st.floats(-35, 35))
def test_log_ndtr_diff_of_a_half_line_is_log_ndtr(x):
    assert_allclose(log_ndtr_diff([-INF, -x], [x, INF]), log_ndtr(x), rtol=4e-15, atol=1e-320)
