"""Boxes that are hard to estimate: near 1, in many dimensions, or beyond the budget."""

import contextlib
import signal
import warnings

import dask.array as da
import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, special, stats

import nbdist
from nbdist import AccuracyWarning, MultivariateNormal, MultivariateT
from nbdist import TruncatedMultivariateNormal as Truncated
from nbdist._jit import interrupts

INF = np.inf
logcdf = numba.njit(lambda dist, x, rtol: dist.logcdf(x, rtol=rtol))
logpdf = numba.njit(lambda dist, x: dist.logpdf(x))


def one_factor(loadings):
    return np.outer(loadings, loadings) + np.diag(1 - loadings**2)


def complement(loadings, lower, upper, df=INF, tau=INF):
    """Integrate over the factor, which lies above ``-tau``, and over a t's scale."""
    edges, (nodes, weights) = np.linspace(max(-tau, -12), 12, 49), special.roots_legendre(12)
    half = (edges[1] - edges[0]) / 2
    z = (edges[:-1, None] + half * (nodes + 1)).reshape(-1, 1)
    weights = np.tile(half * weights, 48) * stats.norm.pdf(z[:, 0]) / special.ndtr(tau)
    rows, counts = np.unique(
        np.column_stack(np.broadcast_arrays(loadings, lower, upper)), axis=0, return_counts=True
    )
    (f, a, b), sd = rows.T, np.sqrt(1 - rows[:, 0] ** 2)

    def given(scale):
        beyond = special.ndtr((a * scale - f * z) / sd) + special.ndtr((f * z - b * scale) / sd)
        return weights @ -np.expm1(np.log1p(-np.minimum(beyond, 1 - 1e-16)) @ counts)

    if df == INF:
        return given(1.0)
    t, step = np.linspace(-12 - 20 / df, 3, 400, retstep=True)
    square = df * np.exp(2 * t)
    return step * (2 * square * stats.chi2.pdf(square, df)) @ [given(each) for each in np.exp(t)]


def correlations(d, condition, rng):
    axes = np.linalg.qr(rng.normal(size=(d, d)))[0]
    S = (axes * np.geomspace(1, 1 / condition, d)) @ axes.T
    return (S + S.T) / 2 / np.sqrt(np.outer(S.diagonal(), S.diagonal()))


def shuffled_blocks(count, condition, rng):
    """Return a matrix of blocks of 3, and its centred orthant's log-probability."""
    blocks = [correlations(3, condition, rng) for _ in range(count)]
    each = [1 / 8 + np.arcsin(np.triu(R, 1)).sum() / (4 * np.pi) for R in blocks]
    order = rng.permutation(3 * count)
    return linalg.block_diag(*blocks)[np.ix_(order, order)], np.log(each).sum()


def test_the_complement_in_200_dimensions():
    dist, x = MultivariateNormal(np.zeros(200), 0.8 + 0.2 * np.eye(200)), np.full(200, 4.5)
    expect = complement(np.full(200, 0.8**0.5), -INF, 4.5)
    assert_allclose(expect, 1.76e-4, 3e-3)
    assert_allclose(1 - dist.cdf(x), expect, 0.01)
    found = dist.logcdf(x)
    assert_allclose(-found, expect, 0.01)
    assert logcdf(dist, x, 1e-4) == found
    assert_array_equal(dist.logcdf(da.from_array(np.array([x, x]), (1, 200))).compute(), found)


@pytest.mark.parametrize("d", [2, 3, 30])
@pytest.mark.parametrize(
    ("df", "lower", "upper"),
    [(INF, -INF, 3), (INF, -4, 5), (INF, -9, 9), (3, -40, 60), (0.7, -INF, 1e5)],
)
def test_complements_in_mixed_units(d, df, lower, upper, rng):
    f, units = rng.uniform(-0.97, 0.97, d), 10 ** rng.uniform(-6, 6, d)
    S, upper = one_factor(f) * np.outer(units, units), upper + rng.uniform(size=d)
    dist = MultivariateNormal(0 * f, S) if df == INF else MultivariateT(df, 0 * f, S)
    found = -np.expm1(dist.logcdf(upper * units, lower=lower * units))
    expect = complement(f, lower, upper, df)
    assert_allclose(found, expect, 1e-8 if d == 2 and df == INF else 0.01)
    assert abs(found - expect) < 1e-4


@pytest.mark.parametrize("d", [1, 12])
@pytest.mark.parametrize(
    ("df", "tau", "lower", "upper"),
    [(INF, 0, -2.5, INF), (INF, -4, -1, 10), (INF, 2, -9, 9), (4, 0, -8, 60)],
)
def test_complements_of_skew_families(d, df, tau, lower, upper):
    f = np.full(d, 0.9)  # the latent variable is the factor
    delta = np.linalg.solve(np.linalg.cholesky(one_factor(f)), f)
    shape = delta / np.sqrt(1 - delta @ delta), 0 * f, one_factor(f)
    dist = nbdist.MultivariateExtendedSkewNormal(*shape, tau)
    dist = dist if df == INF else nbdist.MultivariateSkewT(df, *shape)
    found = -np.expm1(dist.logcdf(np.full(d, upper), lower=lower))
    assert_allclose(found, complement(f, lower, upper, df, tau), 0.01)


def test_complements_of_singular_matrices():
    angles, own = np.arange(40) * np.pi / 20, np.linspace(0, np.pi / 40, 2001)
    polygon, squares = np.cos(angles - angles[:, None]), 1 / np.cos(own) ** 2
    found = MultivariateNormal(0 * angles, polygon).logcdf(np.full(40, 5.0))
    assert_allclose(-found, np.exp(-12.5 * squares).mean(), 0.01)
    found = MultivariateT(3, 0 * angles, polygon).logcdf(np.full(40, 50.0))
    assert_allclose(-found, np.mean((1 + 2500 / 3 * squares) ** -1.5), 0.01)
    assert MultivariateNormal(0 * angles, polygon).logcdf(np.full(40, 1e300)) == 0


def test_independent_blocks_multiply(rng):
    (S, expect), zero = shuffled_blocks(66, 100, rng), np.zeros(198)
    found = MultivariateNormal(zero, S).logcdf(zero)
    assert abs(found - expect) < 1e-4
    assert logcdf(MultivariateNormal(zero, S), zero, 1e-4) == found
    assert abs(MultivariateT(3, zero, S).logcdf(zero) - expect) < 1e-4
    x = np.linspace(-3, 9, 198)
    found = MultivariateNormal(zero, np.eye(198)).logcdf(x)
    assert_allclose(found, special.log_ndtr(x).sum(), 1e-13)


def test_truncation_by_blocks(rng):
    (S, expect), zero = shuffled_blocks(40, 100, rng), np.zeros(120)
    dist, plain = Truncated(zero, S, upper=0), MultivariateNormal(zero, S)
    assert abs(plain.logpdf(zero) - dist.logpdf(zero) - expect) < 1e-4
    # Tallis's formula: each face of an orthant in three dimensions is a quadrant.
    faces = np.empty(120)
    for j in range(120):
        at = np.flatnonzero(S[j])
        R, (a, b) = S[np.ix_(at, at)], at[at != j]
        rho = (S[a, b] - S[a, j] * S[b, j]) / np.sqrt((1 - S[a, j] ** 2) * (1 - S[b, j] ** 2))
        faces[j] = np.arccos(-rho) / (np.pi / 4 + np.arcsin(np.triu(R, 1)).sum() / 2)
    assert np.all(abs(dist.mean + S @ faces * stats.norm.pdf(0)) < 1e-4 * dist.std)
    assert_array_equal(dist.cov[S == 0], 0)


def test_every_entry_of_a_truncated_covariance(rng):
    f, z = rng.uniform(-0.3, 0.3, 20), np.linspace(-10, 10, 401)[:, None]
    sd = np.sqrt(1 - f * f)
    given, logs = stats.truncnorm(-INF, -f * z / sd, f * z, sd), special.log_ndtr(-f * z / sd)
    weights, means = special.softmax(logs.sum(1) - z[:, 0] ** 2 / 2), given.mean()
    expect = np.cov(means.T, aweights=weights, ddof=0) + np.diag(weights @ given.var())
    dist = Truncated(0 * f, one_factor(f), upper=0)
    assert np.all(abs(dist.cov - expect) < 2e-4 * np.outer(dist.std, dist.std))
    assert_allclose(dist.cov.diagonal(), dist.var, 1e-14)


def test_a_common_factor_in_200_dimensions(rng):
    zero, f = np.zeros(200), rng.uniform(-0.9, 0.9, 200)
    assert_allclose(MultivariateNormal(zero, 1 + np.eye(200)).cdf(zero), 1 / 201, 1e-4)
    found = MultivariateT(4, zero, one_factor(f)).cdf(zero + 2.5)
    assert_allclose(found, 1 - complement(f, -INF, 2.5, 4), 1e-4)


def test_compiled_code_warns_and_refuses():
    """Rounding in the latent variable's log-probability sets the error here."""

    def skewed(tau):
        return nbdist.MultivariateExtendedSkewNormal([1.0, 0, 0], np.zeros(3), np.eye(3), tau)

    x = np.array([INF, 0, 0])
    with pytest.warns(AccuracyWarning, match="estimated at 5.0e-02, not 0.0001") as record:
        assert_allclose(logcdf(skewed(-1e7), x, 1e-4), np.log(1 / 4), 0.05)
    assert record[0].filename == __file__
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with pytest.raises(AccuracyWarning):
            logcdf(skewed(-1e7), x, 1e-4)
    assert np.isnan(logcdf(skewed(-1e9), x, 1e-4))
    for call in skewed(-1e9).cdf, lambda x: skewed(-1e9).cdf(da.from_array(x[None])).compute():
        with pytest.raises(ValueError, match="could not be estimated to one digit"):
            call(x)


@pytest.mark.slow
def test_an_estimate_with_no_correct_digit_is_refused(rng):
    S, zero = correlations(200, 1e8, rng), np.zeros(200)
    plain, cut = MultivariateNormal(zero, S), Truncated(zero, S, upper=0)
    assert np.isnan(logcdf(plain, zero, 1e-4))
    assert np.isnan(logpdf(cut, -np.ones((100, 200)))).all()
    for call in lambda: plain.logcdf(zero, rtol=0.9), lambda: cut.mean:
        with pytest.raises(ValueError, match="could not be estimated to one digit"):
            call()


@pytest.mark.slow
def test_the_error_estimate_covers_heavy_tailed_weights(rng):
    (S, expect), zero = shuffled_blocks(66, 1e3, rng), np.zeros(198)
    plain, cut = MultivariateNormal(zero, S + 1e-12), Truncated(zero, S + 1e-12, upper=0)
    for call in lambda: logcdf(plain, zero, 1e-4), lambda: plain.logpdf(zero) - logpdf(cut, zero):
        with pytest.warns(AccuracyWarning) as record:
            found = call()
        (warning,) = record
        assert abs(found - expect) < float(str(warning.message).split(" at ")[1].split(",")[0])


class Stop(Exception):
    pass


@contextlib.contextmanager
def stopped():
    """Expect the third run of a signal's handler to stop the work. One call would give it one."""
    runs = []

    def handler(*_):
        runs.append(None)
        if len(runs) == 3:
            raise Stop

    before = signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, 0.02, 0.02)
    try:
        with pytest.raises(Stop) as caught:
            yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
    assert caught.value.__context__ is None


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs POSIX timers")
@pytest.mark.parametrize(
    "call",
    [
        lambda S, x: MultivariateNormal(x, S).logcdf(x),
        lambda S, x: MultivariateNormal(x, S).logcdf([x + np.nan] * 8 + [x] * 8),
        lambda S, x: logcdf(MultivariateNormal(x, S), x, 1e-4),
        lambda S, x: Truncated(x, S, upper=0).log_normalizer,
        lambda S, x: Truncated([x, x], S, upper=0).log_normalizer,
        lambda S, x: logpdf(Truncated(x, S, upper=0), x),
        lambda S, x: Truncated(x, S, upper=0).mean,
        lambda S, x: Truncated(x, S + 0.01 * np.eye(len(x)), upper=0).rvs(20_000, rng=0),
    ],
    ids=["box", "array", "njit", "normalizer", "batch", "lazy", "moments", "draws"],
)
def test_signals_stop_long_calls(call, rng):
    small, S = correlations(5, 10, rng), correlations(60, 1e6, rng)
    expect = call(small, np.zeros(5))  # which compiles it
    MultivariateNormal(np.zeros(60), S).logcdf(np.zeros(60), rtol=0.2)
    with stopped():
        call(S, np.zeros(60))
    assert interrupts.stops() % 2 == 0
    assert_array_equal(call(small, np.zeros(5)), expect)


@pytest.mark.parametrize("gap", [1e-12, 1e-13])
def test_a_wedge_between_two_nearly_equal_coordinates(gap):
    r = 1 - gap
    dist = nbdist.MultivariateNormal(np.zeros(3), [[1, r, 0.3], [r, 1, 0.3], [0.3, 0.3, 1]])
    found = dist.cdf([0, np.inf, 0], lower=[-np.inf, 0, -np.inf])
    assert_allclose(found, np.arccos(r) / (4 * np.pi), rtol=1e-3)
