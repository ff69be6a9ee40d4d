"""The rule for matrices that are singular, nearly so, or slightly indefinite."""

import pickle

import mpmath as mp
import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_iris
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

from nbdist import (
    Covariance,
    CovarianceWarning,
    FitWarning,
    MultivariateNormal,
    MultivariateSkewNormal,
    MultivariateT,
)


def smooth(span, d, jitter=0.0):
    s = np.linspace(0, span, d)
    return np.exp(-(np.subtract.outer(s, s) ** 2) / 2) + jitter * np.eye(d), np.sin(s)


def normal(S, **keywords):
    return MultivariateNormal(np.zeros(len(S), np.asarray(S).dtype.type), S, **keywords)


def by_cholesky(S, x):
    L = np.linalg.cholesky(np.float64(S))
    z = np.linalg.solve(L, x)
    return -(z @ z + len(z) * np.log(2 * np.pi)) / 2 - np.log(L.diagonal()).sum()


def posterior():
    X, grid = np.linspace(0, 1, 30)[:, None], np.linspace(0, 1, 50)[:, None]
    process = GaussianProcessRegressor(kernels.RBF(0.3), alpha=1e-8, optimizer=None)
    return process.fit(X, np.sin(6 * X[:, 0])).predict(grid, return_cov=True)[1]


def widened():
    A = np.random.default_rng(0).normal(size=(5, 2)).astype(np.float32)
    return np.float64(A @ A.T)


@numba.njit
def build(S):
    return MultivariateNormal(np.zeros(len(S), S.dtype), S)


@numba.njit
def use(dist, x):
    return dist.valid, dist.rank, dist.logpdf(x), dist.mahalanobis(x), dist.draw(1, 2)


@pytest.mark.parametrize(
    ("span", "d", "jitter", "dtype", "expect"),
    [(10, 100, 1e-12, np.float64, 980.35), (5, 1000, 1e-4, np.float32, 3627.2)],
)
def test_a_small_jitter_gives_the_full_density(span, d, jitter, dtype, expect):
    S, x = map(dtype, smooth(span, d, jitter))
    for dist in normal(S), build(S):
        assert dist.rank == d
        assert_allclose(dist.logpdf(x), expect, atol=0.06)
        assert_allclose(dist.logpdf(x), by_cholesky(S, x), rtol=1e-5)


def classified(S, epsilon):
    """Return the rank, and whether there is a density, straight from the eigenvalues."""
    sd = np.sqrt(np.float64(S).diagonal())
    values = np.linalg.eigvalsh(S / sd / sd[:, None])
    unit = epsilon * len(S) ** 0.5 + 2.0**-52 * values[-1]
    kept = values[values > 4 * unit]
    gap = kept[0] / min(kept[1:3] / kept[:-1][:2], default=1) / (100 * unit)
    if np.any(abs(np.log(abs(values) / (4 * unit) + 1e-9)) < 0.5) or 0.5 < gap < 2:
        return None
    return len(kept), len(kept) == len(S) or gap > 1


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_the_rule_follows_the_eigenvalues_in_any_units(dtype, rng):
    seen = set()
    for _ in range(150):
        d = int(np.exp(rng.uniform(0.7, 5.5)))
        if rng.random() < 0.6:
            S = smooth(10 ** rng.uniform(-2, 1.5), d, rng.choice([0, 10 ** rng.uniform(-15, -3)]))[
                0
            ]
        else:
            S = np.cov(rng.normal(size=(d, int(np.exp(rng.uniform(0.7, np.log(2 * d)))))))
        units = 10 ** rng.uniform(-6, 6, d)
        S = dtype(S * np.outer(units, units))
        if expect := classified(S, np.finfo(dtype).eps):
            dist = normal(S)
            x = dist.rvs(rng=rng)
            valid, rank, value, *_ = use(build(S), x)
            assert (valid, dist.rank, rank, np.isfinite(value)) == (True, expect[0], *expect)
            root = Covariance(S).root / np.sqrt(S.diagonal())[:, None]
            sd = np.sqrt(np.float64(S).diagonal())
            assert_allclose(root @ root.T, S / sd / sd[:, None], atol=300 * d * np.finfo(dtype).eps)
            seen.add((expect[0] == d, expect[1]))
    assert len(seen) == 3


NO_DENSITY = {
    "smooth": lambda: smooth(0.5, 50)[0],
    "smooth and large": lambda: smooth(3, 400)[0],
    "a negative variance": lambda: np.diag([-1e-16, 1254]),
    "a zero variance that covaries": lambda: np.array([[0, 1e-13], [1e-13, 1254]]),
    "an asymmetric zero": lambda: np.array([[0, 1e-13], [-1e-13, 1254]]),
    "a posterior": posterior,
    "widened": widened,
    "asymmetric": lambda: np.array([[1, 0.5], [0.5 + 1e-6, 1]]),
    "a correlation past 1": lambda: np.array([[1e-20, 1 + 1e-9], [1 + 1e-9, 1e20]]),
}


@pytest.mark.parametrize("case", NO_DENSITY)
def test_draws_but_no_density(case):
    S = NO_DENSITY[case]()
    dist, d, size = normal(S), len(S), abs(S).max()
    x = dist.rvs(4000, rng=0)
    assert_allclose(dist.cov, S, atol=1e-4 * size)
    assert_allclose(np.cov(x.T), S, atol=0.15 * size)
    assert np.isfinite([dist.std, *dist.interval(0.9)]).all()
    assert (
        np.linalg.matrix_rank(Covariance(S).root / np.maximum(dist.std, 1e-300)[:, None])
        == dist.rank
    )
    copies = pickle.loads(pickle.dumps(dist)), MultivariateNormal(**dist.parameters), build(S)
    for each in dist, *copies, MultivariateT(3.0, x[0], S):
        assert (each.valid, each.rank) == (True, dist.rank)
        for call in each.logpdf, each.mahalanobis, each.grad_logpdf, each.loglik_and_grad:
            with pytest.raises(ValueError, match=r"no density: add jitter"):
                call(x[0])
        for call in each.check, each.entropy, lambda each=each: each.log_normalizer:
            with pytest.raises(ValueError, match=r"no density: add jitter"):
                call()
    for each in copies:
        valid, rank, value, distance, draw = use(each, x[0])
        assert (valid, rank, value, np.isnan(distance)) == (True, dist.rank, -np.inf, True)
        assert_array_equal(draw, dist.draw(1, 2))
    for cause in "whiten", "solve":
        with pytest.raises(ValueError, match="jitter"):
            getattr(Covariance(S), cause)(x[0])
    for refusing in (
        lambda: normal(S, singular="raise"),
        lambda: MultivariateSkewNormal(x[0], x[0], S),
    ):
        with pytest.raises(ValueError, match=rf"of {d}\), and must have full rank: add jitter"):
            refusing()


def test_no_density_in_compiled_code():
    @numba.njit
    def run(batch, x):
        dist = batch[1]
        value, g = dist.loglik_and_grad(x)
        results = dist.logpdf(x)[0], dist.loglik(x), value
        return batch[0].logpdf(x[0]), results, g.cov[0, 0], dist.grad_logpdf(x)[0, 0]

    batch = MultivariateNormal(np.zeros(2), [np.eye(2), np.diag([-1e-16, 1254])])
    first, results, *gradients = run(batch, np.zeros((3, 2)))
    assert_allclose(first, -np.log(2 * np.pi))
    assert results == (-np.inf,) * 3
    assert np.isnan(gradients).all()
    with pytest.raises(ValueError, match="cov at index 1 is slightly indefinite"):
        batch.logpdf(np.zeros(2))
    with pytest.raises(ValueError, match=r"cov is numerically rank-deficient.* add jitter"):
        numba.njit(lambda S: build(S).check())(smooth(0.5, 50)[0])


def test_a_diagonal_follows_the_same_rule():
    dist = MultivariateNormal([1.0, 2.0], Covariance.from_diagonal([-1e-16, 1254]))
    dist = pickle.loads(pickle.dumps(dist))
    assert (dist.rank, dist.std[0], dist.rvs(rng=0)[0]) == (1, 0, 1)
    with pytest.raises(ValueError, match="no density"):
        dist.logpdf([1.0, 2.0])


def test_maps_of_a_smooth_prior():
    S, x = smooth(3, 60)
    dist, few = normal(S), np.arange(0, 60, 12)
    assert_allclose(dist.marginal(few).logpdf(x[few]), by_cholesky(S[np.ix_(few, few)], x[few]))
    for given in few, np.arange(0, 60, 2):
        rest, conditional = np.delete(np.arange(60), given), dist.conditional(given, x[given])
        block = S[np.ix_(given, given)] + 1e-13 * np.eye(len(given))
        gain = np.linalg.solve(block, S[np.ix_(given, rest)]).T
        assert_allclose(conditional.mean, gain @ x[given], atol=1e-5)
        expect = S[np.ix_(rest, rest)] - gain @ S[np.ix_(given, rest)]
        assert_allclose(conditional.cov, expect, atol=1e-9)
        with pytest.raises(ValueError, match="no density"):
            conditional.logpdf(conditional.rvs(rng=0))
    with pytest.raises(ValueError, match="noisy"):
        dist.conditional(given, (-1.0) ** np.arange(30))


@pytest.mark.parametrize("d", [2, 40])
@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e3, 1e9])
def test_an_indefinite_block_never_gets_a_density(d, unit):
    S = unit**2 * np.eye(d + 2)
    S[:2, :2] = [[1, 1.2], [1.2, 1]]
    valid, _, value, *_ = use(build(S), np.zeros(d + 2))
    assert (valid, value) == (unit == 1e9, -np.inf)
    if valid:
        with pytest.warns(CovarianceWarning, match="small variances") as caught:
            dist = normal(S)
        assert caught[0].filename == __file__
        assert_allclose(dist.cov[:2, :2], 1.1)
    with pytest.raises(ValueError, match="no density" if valid else "not positive semidefinite"):
        (dist if valid else normal(S)).logpdf(np.zeros(d + 2))


@pytest.mark.parametrize("d", [3, 40])
def test_a_slight_asymmetry_is_averaged(d, rng):
    S, x = smooth(30, d, 0.1)
    tilt = np.triu(1e-9 * rng.normal(size=(d, d)), 1)
    for dist in normal(S + tilt - tilt.T), build(S + tilt - tilt.T):
        assert_allclose(dist.logpdf(x), by_cholesky(S, x), rtol=1e-13)
        assert_array_equal(dist.cov, dist.cov.T)


@pytest.mark.parametrize("d", [1, 3, 40])
@pytest.mark.parametrize(
    "zeros", [lambda d: np.zeros((d, d)), lambda d: Covariance.from_diagonal(np.zeros(d))]
)
def test_a_point_mass(zeros, d):
    x = np.arange(1.0, d + 1)
    for dist in MultivariateNormal(x, zeros(d)), MultivariateT(0.5, x, zeros(d)):
        assert_array_equal([dist.rvs(), dist.mean, *dist.interval(0.5)], [x] * 4)
        assert_array_equal(dist.logpdf([x, x + 1e-9]), [0, -np.inf])
        assert (dist.rank, dist.entropy(), dist.cov.any()) == (0, 0, False)
        assert not dist.loglik_and_grad(x)[1][-1].any()


def test_a_conditional_that_is_a_point_mass():
    dist = normal([[1.0, 0, 1], [0, 1, 1], [1, 1, 2]]).conditional([0, 1], [1, 1])
    for each in dist, pickle.loads(pickle.dumps(dist)):
        assert_allclose([each.mean, each.rvs()], 2, rtol=1e-15)
        assert (each.rank, each.var) == (0, 0)
        assert_array_equal(each.logpdf([[2.0], [2.001]]), [0, -np.inf])


def test_exact_zeros_need_no_gap():
    S, x = smooth(10, 100, 1e-12)
    dist = normal(np.pad(S, (0, 1)))
    assert_allclose(dist.logpdf(np.append(x, 0)), 980.35, atol=0.06)


@pytest.mark.parametrize(("d", "rank"), [(20, 3), (20, 18), (60, 5)])
def test_large_pseudo_determinants_in_mixed_units(d, rank, rng):
    F = rng.integers(-8, 9, (d, rank)) * 2.0 ** rng.integers(-20, 20, (d, 1))
    with mp.workdps(200):
        exact = float(mp.log(mp.det(mp.matrix(F.T) * mp.matrix(F))))
    for cov in Covariance(F @ F.T), Covariance.from_factor(F):
        assert cov.rank == rank
        assert_allclose(cov.logdet, exact, atol=1e-9)


def test_a_long_chain_of_maps_keeps_its_rank_and_its_support(rng):
    F = rng.normal(size=(4, 2))
    dist = normal(F @ F.T)
    for _ in range(200):
        turn = np.linalg.qr(rng.normal(size=(4, 4)))[0]
        dist, F = dist.affine(turn), turn @ F
    assert dist.rank == 2
    assert np.isfinite(dist.logpdf(F.sum(1)))
    assert dist.logpdf(F.sum(1) + 1e-3) == -np.inf


def times(rng):
    start = 1.7e9 + 3.15e7 * rng.random(5000)
    end = start + 0.5 + 0.1 * rng.normal(size=5000)
    return np.c_[start, end], np.c_[start, end - start]


@pytest.mark.filterwarnings("ignore:.*df runs to infinity")
@pytest.mark.parametrize("family", [MultivariateNormal, MultivariateT])
def test_a_fit_keeps_a_narrow_dimension(family, rng):
    x, plain = times(rng)
    dist, expect = family.fit(x), family.fit(plain).loglik(plain)
    copies = pickle.loads(pickle.dumps(dist)), family(**dist.parameters), dist.marginal([0, 1])
    for each in dist, *copies:
        assert_allclose(each.loglik(x), expect, rtol=1e-9)
    assert_allclose(dist.marginal([1, 0]).loglik(x[:, ::-1]), expect, rtol=1e-9)


def test_a_fit_drops_only_what_is_rounding(rng):
    x, plain = times(rng)
    x = np.c_[x, x[:, 0] + 0.3 * plain[:, 1], np.full(5000, 0.1)]
    with pytest.warns(FitWarning, match="only 2 of its 4 dimensions"):
        dist = MultivariateNormal.fit(x)
    for each in dist, pickle.loads(pickle.dumps(dist)), MultivariateNormal(**dist.parameters):
        assert_allclose(each.mahalanobis(x).mean(), 2, rtol=1e-5)
        assert_array_equal(each.rvs(rng=0), dist.rvs(rng=0))
        assert_array_equal(each.logpdf(x[0] + 1e-3 * np.eye(4)[2:]), -np.inf)
        assert [each.marginal(kept).rank for kept in ([0, 1], [2, 1, 0], [3])] == [2, 2, 0]


@pytest.mark.filterwarnings("ignore::nbdist.FitWarning")
@pytest.mark.parametrize("family", [MultivariateNormal, MultivariateT])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("error", [0, 1e-11, 1e-9, 1e-2, 0.2])
@pytest.mark.parametrize("weight", [1, 1e-40])
def test_a_fit_scores_its_own_rows(family, dtype, error, weight, rng):
    amounts = rng.uniform(0, 1e4, (2000, 2)).round(2)
    x = np.c_[amounts, amounts.sum(1)]
    x[7, 2] += error
    dist = family.fit(dtype(x), np.where(np.arange(2000) == 7, weight, 1))
    assert np.isfinite([dist.logpdf(dtype(x)), dist.logpdf(np.float64(dtype(x)))]).all()
    assert dist.rank == 2 or error


def in_spark(S, r):
    values, vectors = np.linalg.eigh(S)
    kept = values > 2.0**-52 * len(S) * values[-1]
    q = np.sum((r @ vectors[:, kept]) ** 2 / values[kept], -1)
    return -(q + len(S) * np.log(2 * np.pi) + np.log(values[kept]).sum()) / 2


@numba.njit
def compiled_spark(mean, S, x):
    return MultivariateNormal(mean, S, "spark").logpdf(x)


@pytest.mark.parametrize("variance", [None, -3.9e-18, -0.5])
def test_sparks_numbers_with_a_constant_column(variance):
    x = np.c_[load_iris().data, np.full(150, 0.1)]
    S = np.cov(x.T)
    S[4, 4] = S[4, 4] if variance is None else variance
    dist = MultivariateNormal(x.mean(0), S, "spark")
    for each in dist, pickle.loads(pickle.dumps(dist.astype(np.float32))):
        assert_allclose(each.logpdf(x[0]), -2.5323, atol=1e-4)
    assert_allclose(compiled_spark(x.mean(0), S, x), in_spark(S, x - x.mean(0)), rtol=1e-12)


@pytest.mark.parametrize("d", [3, 30])
def test_spark_has_its_own_cutoff_in_every_form(d, rng):
    S, x = np.diag(np.r_[1e12, np.ones(d - 2), 1e-12]), rng.normal(size=(5, d))
    expect = in_spark(S, x)
    for cov in (
        S,
        Covariance.from_diagonal(S.diagonal()),
        Covariance.from_cholesky(np.sqrt(S)),
        Covariance.from_precision(np.linalg.inv(S)),
    ):
        dist = pickle.loads(pickle.dumps(MultivariateNormal(np.zeros(d), cov, "spark")))
        assert_allclose(
            [dist.logpdf(x), compiled_spark(np.zeros(d), cov, x)], [expect] * 2, rtol=1e-13
        )
        assert (dist.rank, dist.marginal([-1]).rank) == (d - 1, 1)
        assert np.isfinite(dist.loglik_and_grad(x)[1].cov).all()
    with pytest.raises(ValueError, match="no eigenvalue above"):
        normal(0 * S, singular="spark")


def one_hot(seed, rows, levels, p=None):
    return np.eye(levels)[np.random.default_rng(seed).choice(levels, rows, p=p)]


@pytest.mark.parametrize(("rows", "levels"), [(500, 3), (2000, 2), (5000, 6), (200_000, 3)])
def test_repeated_values_add_no_dimension(rows, levels):
    for seed in range(4):
        x = one_hot(seed, rows, levels)
        for each in x, x[np.argsort(x[:, 0])]:
            with pytest.warns(FitWarning, match="varies in only"):
                assert MultivariateNormal.fit(each).rank == levels - 1
    with pytest.raises(ValueError, match="collinear"):
        MultivariateSkewNormal.fit(x)


def test_nor_do_they_to_a_t_or_to_np_cov():
    for seed in range(4):
        with pytest.warns(FitWarning, match="varies in only"):
            assert MultivariateT.fit(one_hot(seed, 2000, 3, [0.6, 0.3, 0.1])).rank == 2
    for seed in range(40):
        x = one_hot(seed, 5000 if seed % 2 else 500, 3)
        dist = MultivariateNormal(x.mean(0), np.cov(x.T))
        assert dist.rank == 2
        assert -2.5 < dist.logpdf(x[0]) < -1


def test_a_column_that_is_constant_to_rounding(rng):
    p = rng.dirichlet([1, 2, 3], 500)
    with pytest.warns(FitWarning, match="2 of its 3"):
        dist = MultivariateNormal.fit(x := np.c_[p[:, :2], p.sum(1)])
    assert_allclose(dist.logpdf(x), MultivariateNormal.fit(p[:, :2]).logpdf(p[:, :2]), 1e-9, 1e-9)


@pytest.mark.parametrize("units", [[1e-3, 1e-3, 1e6], [1e-3, 1e5, 1e-3], [1, 1, 1e9], [1e9, 1, 1]])
def test_a_repair_keeps_sound_variances_in_any_units(units):
    S = np.diag([0, 0, 0, -1e-20])
    S[:3, :3] = np.array([[1, 0.5, 0.3], [0.5, 1, 0.4], [0.3, 0.4, 1]]) * np.outer(units, units)
    assert normal(S).rank == 3
    assert_allclose(normal(S).cov[:3, :3], S[:3, :3], 1e-12)


def test_a_repaired_variance_gives_no_density():
    with pytest.warns(CovarianceWarning):
        dist = normal([[1, 2, 0], [2, 1, 0], [0, 0, 1e12]])
    assert_allclose(dist.marginal([2]).logpdf([0]), by_cholesky([[1e12]], [0]))
    with pytest.raises(ValueError, match="no density"):
        dist.marginal([0, 2]).logpdf([0, 0])


def test_affine_drops_only_what_its_matrix_does():
    S, x = smooth(10, 100, 1e-12)
    image = normal(S).affine(np.eye(100, dtype=np.float32))
    assert_allclose(image.logpdf(x), normal(S).logpdf(x))
    with pytest.raises(ValueError, match="no density"):
        normal(np.eye(100)).affine(smooth(10, 100)[0]).logpdf(x)
