"""The priors and the counts at their edges, and their special functions."""

import pickle

import mpmath as mp
import numba
import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import nbdist
from nbdist import (
    Beta,
    Binomial,
    Categorical,
    Dirichlet,
    FitWarning,
    Gamma,
    HalfStudentT,
    InverseGamma,
    LKJCholesky,
    LogNormal,
    NegativeBinomial,
    Poisson,
)

INF = np.inf
each_precision = pytest.mark.parametrize("dtype", [np.float32, np.float64])


@each_precision
@pytest.mark.parametrize("shape", [1e-4, 1e-3, 1e15])
def test_draws_have_a_density(shape, dtype):
    for dist in (
        Gamma(shape, 1e-3),
        InverseGamma(shape, 1e3),
        Beta(shape, shape),
        Beta(2.0, shape),
        LogNormal(0.0, 1 / shape),
        HalfStudentT(shape),
        Dirichlet([shape, shape, 2 * shape]),
        LKJCholesky(3, shape),
    ):
        dist = dist.astype(dtype)
        assert np.isfinite(dist.logpdf(dist.rvs(5000, rng=0))).all(), dist


def test_draws_that_underflow_are_not_drawn_again():
    for dist in Gamma(1e-3), Beta(1e-3, 2.0):
        assert_allclose(np.mean(dist.rvs(100_000, rng=0) < 1e-300), dist.cdf(1e-300), atol=0.005)


@pytest.mark.parametrize(
    ("dist", "k"),
    [
        (Poisson(0.0), 0),
        (Binomial(5, 0.0), 0),
        (Binomial(5, 1.0), 5),
        (Binomial(0, 0.3), 0),
        (Binomial.from_logits(5, -INF), 0),
        (Binomial.from_logits(5, INF), 5),
        (NegativeBinomial(0.0, 2.0), 0),
        (NegativeBinomial(0.0, INF), 0),
        (Categorical([-INF, -INF, 800.0, -INF]), 2),
    ],
    ids=repr,
)
def test_a_point_mass_is_exact(dist, k):
    counts = np.arange(-1.0, 8)
    assert_array_equal(dist.logpmf(counts), np.where(counts == k, 0, -INF))
    assert_array_equal([dist.cdf(counts), dist.sf(counts)], [counts >= k, counts < k])
    assert_array_equal(dist.logcdf(counts), np.where(counts >= k, 0, -INF))
    assert_array_equal([*dist.ppf([1e-300, 0.5, 1]), *dist.isf([0, 0.5]), *dist.rvs(70)], k)
    assert (dist.mean, dist.var, dist.entropy()) == (k, 0, 0)
    assert np.isfinite(np.hstack(dist.loglik_and_grad(np.full(3, float(k)))[1])).all()


def test_densities_at_the_ends():
    assert_allclose(Gamma([0.5, 1, 1.5, 9], 2.0).logpdf(0.0), [INF, -np.log(2), -INF, -INF])
    assert_allclose(Beta(3.5, [0.5, 1, 1.5, 9]).logpdf(1.0), [INF, np.log(3.5), -INF, -INF])
    assert_allclose(
        Dirichlet([[1, 2, 3], [1, 20, 30]]).logpdf([0, 0.4, 0.6]),
        Beta([2, 20], [3, 30]).logpdf(0.4) + np.log([5, 50]),
    )
    assert_array_equal(Dirichlet([[2, 1, 1], [0.5, 2, 1], [40, 1, 1]]).logpdf([0, 0, 1.0]), -INF)
    for dist in Gamma(0.3), Gamma(40.0), InverseGamma(2.0), LogNormal(), HalfStudentT(3.0):
        assert_array_equal(dist.cdf([-1, -0.0, 0, INF, np.nan]), [0, 0, 0, 1, np.nan])
        assert_array_equal([dist.ppf([0, 1, 2]), dist.isf([1, 0, -1])], [[0, INF, np.nan]] * 2)


def test_limits_are_the_relatives():
    x, k = np.geomspace(1e-9, 30, 50), np.arange(60.0)
    for name in "logpdf", "cdf", "logsf":
        for ours, theirs in (
            (HalfStudentT(INF), stats.halfnorm),
            (HalfStudentT(1.0), stats.halfcauchy),
        ):
            assert_allclose(getattr(ours, name)(x), getattr(theirs, name)(x), 1e-12)
    for name in "logpmf", "cdf", "logsf":
        assert_allclose(
            getattr(NegativeBinomial(9.5, INF), name)(k), getattr(Poisson(9.5), name)(k), 1e-12
        )


def test_entropies_of_huge_counts():
    normal = np.log(2 * np.pi * np.e * 1e14) / 2
    assert_allclose([Poisson(1e14).entropy(), Binomial(4e14, 0.5).entropy()], normal, 1e-12)
    assert_allclose(NegativeBinomial(1e15, 3.0).entropy(), Gamma(3.0, 1e15 / 3).entropy(), 1e-12)
    assert_allclose(Binomial(40, 0.9).entropy(), stats.binom.entropy(40, 0.9), 1e-12)


def test_counts_past_an_int64_are_refused():
    with pytest.raises(OverflowError, match="int64"):
        Poisson(1e19).rvs()


def test_logits_are_kept():
    dist = pickle.loads(pickle.dumps(Binomial.from_logits([3, 4], 800.0)))[1]
    assert isinstance(dist, Binomial)
    assert (repr(dist), dist.p, dist.logpmf(3)) == (
        "Binomial.from_logits(n=4.0, logits=800.0)",
        1,
        np.log(4) - 800,
    )


@pytest.mark.parametrize("shape", [0.01, 3.0, 1e6, 1e15])
def test_fits_at_any_shape(shape):
    for truth in (
        Gamma(shape, 1e-100),
        InverseGamma(shape * 3, 1e100),
        Beta(shape, shape + 1),
        Dirichlet(shape * np.r_[3, 4, 5]),
    ):
        x = truth.rvs(3000, rng=0)
        x = x[x > 1e-300] if x.ndim == 1 else x
        fitted = type(truth).fit(x)
        assert_allclose(
            np.hstack([*fitted.parameters.values()]), np.hstack([*truth.parameters.values()]), 0.3
        )


def test_fits_at_an_edge():
    with pytest.warns(FitWarning, match="no more than a Poisson"):
        assert NegativeBinomial.fit([2, 3, 3, 4]).dispersion == INF
    assert (Poisson.fit([0, 0]).rate, Binomial.fit([4, 4], n=4).p) == (0, 1)
    assert_allclose(Categorical.fit([0, 2, 2, 2], k=4).probabilities, [0.25, 0, 0.75, 0])
    for family, x, message in [
        (Gamma, [0.0, 1, 2], "positive"),
        (Gamma, [2.0, 2, 2], "no spread"),
        (LogNormal, [-1.0, 1, 2], "positive"),
        (Beta, [0.2, 0.5, 1], "edge"),
        (Dirichlet, [[0.5, 0.5], [0, 1]], "edge"),
        (Categorical, [0, 1e12], "at most"),
    ]:
        with pytest.raises(ValueError, match=message):
            family.fit(x)
    with pytest.raises(TypeError, match="number of trials"):
        Binomial.fit([1, 2])


def test_a_binomial_fit_with_trials_by_row():
    dist = Binomial.fit([0, 1, 3, 9], [1, 1, 1, 0], n=[3, 4, 5, 9])
    assert_allclose([dist.p, *dist.n], [1 / 3, 3, 4, 5, 9])
    with pytest.raises(ValueError, match=r"x must be .* at index 1"):
        Binomial.fit([0, 5], n=[3, 4])


def test_extreme_parameters():
    assert_allclose(Dirichlet([1e15, 1e-2]).mean_log[0], -1e-17, 1e-12)
    assert Categorical([1e308, -1e308]).entropy() == 0


def test_a_posterior_falls_past_the_largest_float():
    for domain, shape in (nbdist.POSITIVE, ()), (nbdist.CHOLESKY, (1,)):
        free = [np.full(shape, u) for u in (0.0, 700.0, 800.0, 5000.0)]
        values = [HalfStudentT(1.0).loglik(x) + more for x, more in map(domain.constrain, free)]
        assert np.all(np.diff(values) < 0)
        assert domain.pull_back(free[-1], np.ones(2 * shape)) == -1


def test_plots_of_proportions_and_correlations():
    for dist, curves in (Dirichlet([2.0, 3, 5]), 3), (LKJCholesky(4, 2.0), 1):
        ax = dist.plot(dist.rvs(200, rng=0), Figure().subplots())
        assert len(ax.lines) == curves
        assert ax.patches
        assert_allclose(np.trapezoid(*ax.lines[0].get_data()[::-1]), 1, atol=0.01)


@each_precision
@pytest.mark.parametrize(("name", "exact"), [("gammaln", mp.loggamma), ("digamma", mp.digamma)])
def test_gamma_functions_within_8_ulp(name, exact, dtype, rng):
    x = np.r_[10 ** rng.uniform(-30, 30, 200), rng.uniform(0, 12, 300), 1.4616321].astype(dtype)
    with mp.workdps(40):
        expect = np.array([exact(mp.mpf(each)) for each in x.tolist()], float)
    error = abs(getattr(nbdist.special, name)(x) - expect) / np.spacing(abs(expect).astype(dtype))
    assert error.max() <= 8
    poles = np.array([0, -1, -2.5, -1e-3, INF, np.nan], dtype)
    assert_allclose(getattr(nbdist.special, name)(poles), getattr(special, name)(poles), 1e-6)


@pytest.mark.parametrize("side", ["", "c"])
def test_the_incomplete_functions_are_those_of_the_families(side):
    x, tail, inverse = np.array([1e-200, 0.3, 0.99]), *(("sf", "isf") if side else ("cdf", "ppf"))
    for stem, dist, shapes in (
        ("gammainc", Gamma(2.5), [2.5]),
        ("betainc", Beta(2.5, 0.3), [2.5, 0.3]),
    ):
        for name, method in {
            stem + side: tail,
            f"log_{stem}{side}": f"log{tail}",
            f"{stem}{side}inv": inverse,
        }.items():
            function = getattr(nbdist.special, name)
            assert_allclose(function(*shapes, x), getattr(dist, method)(x), 1e-14)
            assert np.isnan([function(*shapes, -0.1), function(-1.0, *shapes[1:], 0.5)]).all()
    assert numba.njit(lambda: nbdist.special.gammainc(2.5, 0.3))() == Gamma(2.5).cdf(0.3)


@pytest.mark.parametrize("shape", [1e6, 1e8, 1e11, 1e15, 1e30])
def test_narrow_quantiles_in_float32(shape):
    p = np.float32([1e-30, 1e-3, 0.5, 0.9])
    for dist in Gamma(shape), InverseGamma(shape), Beta(shape, 3 * shape):
        single = dist.astype(np.float32)
        assert_allclose(single.ppf(p), single.astype(float).ppf(p), 1e-6)
