import pickle

import mpmath as mp
import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from nbdist import Covariance, FitWarning, MultivariateNormal, MultivariateT
from tests.table import S3, U3, V3
from tools.references import covariance

FORMS = {
    "matrix": (Covariance, lambda S: S),
    "cholesky": (Covariance.from_cholesky, np.linalg.cholesky),
    "precision": (Covariance.from_precision, np.linalg.inv),
    "diagonal": (Covariance.from_diagonal, np.diag),
}


@pytest.mark.parametrize("d", [1, 3, 6, 101])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_is_the_same_matrix(form, d, rng):
    S, x = covariance(rng, d), rng.normal(size=(40, d))
    S = np.diag(np.diag(S)) if form == "diagonal" else S
    build, convert = FORMS[form]
    cov, L = pickle.loads(pickle.dumps(build(convert(S)))), np.linalg.cholesky(S)
    for got, expect in [
        (cov.matrix, S),
        (cov.cholesky, L),
        (cov.precision, np.linalg.inv(S)),
        (cov.logdet, np.linalg.slogdet(S)[1]),
        (cov.whiten(x), np.linalg.solve(L, x.T).T),
        (cov.colorize(x), x @ L.T),
        (cov.solve(x), np.linalg.solve(S, x.T).T),
        (
            MultivariateNormal(x[0], cov).logpdf(x),
            stats.multivariate_normal(x[0], S).logpdf(x[..., None] if d == 1 else x),
        ),
    ]:
        assert_allclose(got, expect, 1e-12, 1e-13)
    assert cov.rank == d


@pytest.mark.parametrize("form", FORMS)
def test_gradients_come_in_the_given_form(form, rng):
    build, convert = FORMS[form]
    given, x = convert(S3), rng.normal(size=(9, 3))
    step = convert(covariance(rng, 3))
    ends = [MultivariateT(4, U3, build(given + h * step)).loglik(x) for h in (-1e-6, 1e-6)]
    gradient = MultivariateT(4, U3, build(given)).loglik_and_grad(x)[1].scale
    assert_allclose(np.sum(gradient * step), np.diff(ends) / 2e-6, rtol=1e-7)
    assert_array_equal(gradient != 0, (step != 0))


def test_canonical_form(rng):
    x, step = rng.normal(size=(9, 3)), covariance(rng, 3)
    dist = pickle.loads(pickle.dumps(MultivariateNormal.from_canonical(U3, S3)))
    assert_allclose(dist.mean, np.linalg.solve(S3, U3), rtol=1e-14)
    assert_allclose(dist.cov, np.linalg.inv(S3), rtol=1e-14)
    ends = [
        MultivariateNormal.from_canonical(U3 + h * V3, S3 + h * step).loglik(x)
        for h in (-1e-6, 1e-6)
    ]
    g = dist.loglik_and_grad(x)[1]
    assert_allclose(g.h @ V3 + np.sum(g.P * step), np.diff(ends) / 2e-6, rtol=1e-7)
    both = MultivariateNormal.from_canonical([U3, U3], S3).loglik_and_grad(x[:, None])[1]
    assert_allclose(both.h, [g.h, g.h], rtol=1e-13)
    assert_allclose(both.P, 2 * g.P, rtol=1e-13)
    compiled = numba.njit(
        lambda h, P, x: MultivariateNormal.from_canonical(h, P).loglik_and_grad(x)
    )
    assert_allclose(compiled(U3, S3, x)[1].P, g.P, rtol=1e-13)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_rank_ignores_units(dtype, rng):
    for d in range(2, 11):
        ranks = rng.integers(1, d, 600)
        F = rng.normal(size=(600, d, d)) * (np.arange(d) < ranks[:, None, None])
        F = (
            np.linalg.qr(F)[0]
            * (np.arange(d) < ranks[:, None, None])
            @ rng.uniform(0.5, 1, (d, d)).clip(0, np.eye(d))
        )
        F *= 10 ** rng.uniform(-6, 6, (600, d, 1))
        assert_array_equal(Covariance((F @ F.mT).astype(dtype)).rank, ranks)
    assert Covariance(np.diag([1e12, 1e-12]).astype(dtype)).rank == 2
    assert Covariance((0.97 + 0.03 * np.eye(128)).astype(dtype)).rank == 128


def test_ill_conditioned_is_not_singular(rng):
    for d in 2, 10, 60, 200:
        assert Covariance(covariance(rng, d, 3e10, units=6)).rank == d
    assert Covariance.from_cholesky([[1, 0], [1, 1e-30]]).rank == 2


@pytest.mark.parametrize(("d", "rank"), [(2, 1), (5, 3), (9, 1), (9, 8), (110, 40)])
def test_a_singular_matrix_has_its_pseudo_inverse(d, rank, rng):
    F = rng.normal(size=(d, rank))
    S, mean, x = F @ F.T, rng.normal(size=d), rng.normal(size=(40, d))
    cov, inverse = Covariance(S), np.linalg.pinv(S, rcond=1e-10)
    logdet = np.linalg.slogdet(F.T @ F)[1]
    assert_allclose(cov.logdet, logdet, 1e-11)
    assert_allclose(cov.precision, inverse, atol=1e-10)
    assert_allclose(cov.solve(x), x @ inverse, atol=1e-10)
    assert_allclose(cov.colorize(cov.whiten(x)), x @ inverse @ S, atol=1e-10)
    assert_allclose(np.tril(cov.cholesky) @ cov.cholesky.T, S, atol=1e-11)

    def density(x, count):
        return (
            -(np.sum((x - mean) @ inverse * (x - mean), 1) + logdet + count * np.log(2 * np.pi)) / 2
        )

    dist, on = MultivariateNormal(mean, cov), mean + rng.normal(size=(40, rank)) @ F.T
    assert_allclose(dist.logpdf(on), density(on, rank), 1e-11)
    assert_allclose(dist.grad_logpdf(on), (mean - on) @ inverse, atol=1e-10)
    assert_array_equal(dist.logpdf(on + 1e-2 * x), -np.inf)
    assert_allclose(MultivariateNormal(mean, S, "spark").logpdf(x), density(x, d), 1e-11)
    whitened = (on - mean) @ np.linalg.pinv(F).T
    expect = stats.multivariate_t(np.zeros(rank), df=3).logpdf(whitened) - logdet / 2
    assert_allclose(MultivariateT(3, mean, S).logpdf(on), expect, 1e-11)
    with pytest.raises(ValueError, match=f"rank {rank} of {d}"):
        MultivariateNormal(mean, S, singular="raise")


def test_pseudo_determinant_in_mixed_units():
    F = (
        np.array([[1, 2, 0], [3, 6, 0], [1, -1, 2], [0, 1, 1], [1, 0, 3]])
        * 2.0 ** np.c_[[20, 18, -20, 0, -15]]
    )
    with mp.workdps(80):
        exact = mp.log(mp.det(mp.matrix(F.T) * mp.matrix(F)))
    assert_allclose(Covariance(F @ F.T).logdet, float(exact), atol=1e-11)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_draws_and_data_are_on_the_support(dtype, rng):
    for d in 2, 3, 6, 20:
        for _ in range(8):
            units = 10 ** rng.uniform(-5, 5, d)
            F = rng.normal(size=(d, rng.integers(1, d))) * units[:, None]
            mean = units * 10 ** rng.uniform(-1, 8 if dtype is np.float64 else 2, d)
            data = (mean + rng.normal(size=(3000, F.shape[1])) @ F.T).astype(dtype)
            with pytest.warns(FitWarning, match=f"only {F.shape[1]} of"):
                assert np.isfinite(MultivariateNormal.fit(data).logpdf(data)).all()
            for dist in MultivariateNormal(mean, F @ F.T), MultivariateT(0.5, mean, F @ F.T):
                dist = dist.astype(dtype)
                assert np.isfinite(dist.logpdf(dist.rvs(3000, rng))).all()


@pytest.mark.parametrize("build", [np.diag, Covariance.from_diagonal])
def test_a_zero_variance(build):
    dist = MultivariateNormal(U3, build([4.0, 0.0, 1e-20]))
    assert_allclose(dist.logpdf(U3), -np.log(2 * np.pi * 2e-10), rtol=1e-15)
    assert_array_equal(
        dist.logpdf(U3 + [[0, 1e-9, 0], [0, np.inf, 0], [0, np.nan, 0]]), [-np.inf, -np.inf, np.nan]
    )
    assert_array_equal(dist.rvs(9)[:, 1], U3[1])
    spark = MultivariateNormal(U3, build([4.0, 0.0, 1e-10]), "spark")
    assert_allclose(spark.logpdf(U3 + [0, 5, 0]), -np.log((2 * np.pi) ** 1.5 * 2e-5), rtol=1e-15)


def test_worked_values():
    ones = np.zeros(3), np.ones((3, 3))
    for got, expect in [
        (MultivariateNormal([0, 0], [[1, 0.5], [0.5, 2]]).logpdf([0, 0]), -2.1176849603770567),
        (
            MultivariateNormal([1, 2], [[1, 0.9999], [0.9999, 1]]).logpdf([1.1, 2.1]),
            2.4157442799113485,
        ),
        (MultivariateNormal(*ones).logpdf([0.5] * 3), -1.5932446775387274),
        (MultivariateNormal(*ones, singular="spark").logpdf([0.5] * 3), -3.431121743948073),
    ]:
        assert_allclose(got, expect, rtol=1e-12)
    t = MultivariateT(2.5, [1, 0], [[1.5, 0.5], [0.5, 2.5]])
    assert_allclose(t.logpdf([0, 0]), -3.02971601429, atol=5e-12)


@pytest.mark.parametrize(
    ("build", "given", "cause"),
    [
        (Covariance, [[1, 2], [2, 1]], "not positive semidefinite"),
        (Covariance, [[1, 1 + 1e-3], [1 + 1e-3, 1]], "not positive semidefinite"),
        (Covariance, [[0, 1e-3], [1e-3, 1]], "not positive semidefinite"),
        (Covariance, [[1, 1, 1], [1, 1, -1], [1, -1, 1]], "not positive semidefinite"),
        (Covariance, -np.eye(100), "not positive semidefinite"),
        (Covariance, [[1e3, 0.5], [0.4, 1e-3]], "not symmetric"),
        (Covariance, [[1, np.nan], [0, 1]], "NaN"),
        (Covariance, np.ones((2, 3)), r"shape \(2, 3\)"),
        (Covariance, np.ones((0, 0)), r"shape \(0, 0\)"),
        (Covariance, 1.0, r"shape \(\)"),
        (Covariance.from_cholesky, [[1, 1], [0, 1]], "lower triangular"),
        (Covariance.from_cholesky, [[1, 0], [1, -1]], "positive diagonal"),
        (Covariance.from_precision, np.ones((2, 2)), "singular"),
        (Covariance.from_diagonal, [1, -1], "not positive"),
        (Covariance.from_diagonal, [1, -1e-7], "not positive"),
        (Covariance.from_diagonal, [1, np.inf], "infinity"),
        (Covariance.from_factor, [[1.0], [np.nan]], "NaN"),
        (Covariance.from_precision, [[1, 2], [2, 1]], "not positive"),
        (Covariance.from_precision, np.ones((20, 20)), "singular"),
        (Covariance.from_cholesky, np.ones((20, 20)), "lower triangular"),
        (Covariance, np.tri(20), "not symmetric"),
        (Covariance, np.diag([np.inf] * 20), "infinity"),
    ],
)
def test_bad_matrices(build, given, cause):
    with pytest.raises(ValueError, match=cause):
        build(given)


def test_a_diagonal_never_becomes_a_matrix():
    d = 200_000
    dist = MultivariateNormal(np.zeros(d), Covariance.from_diagonal(np.full(d, 4.0)))
    x = dist.rvs(2, rng=0)
    assert_allclose(dist.logpdf(x), stats.norm(0, 2).logpdf(x).sum(1), rtol=1e-12)
    assert_array_equal(dist.std, 2.0)
    assert_allclose(dist.loglik_and_grad(x)[1].cov, (x**2 / 32 - 1 / 8).sum(0), atol=1e-14)


def test_in_compiled_code():
    @numba.njit
    def use(S, x):
        cov = Covariance(S)
        spark = MultivariateNormal(x, cov, singular="spark").logpdf(2 * x)
        return cov, cov.rank, cov.logdet, cov.cholesky, cov.precision, cov.solve(x), spark

    for S in S3, np.ones((3, 3)):
        cov = Covariance(S)
        returned, *got = use(S, U3)
        spark = MultivariateNormal(U3, S, "spark").logpdf(2 * U3)
        for each, expect in zip(
            got,
            (cov.rank, cov.logdet, cov.cholesky, cov.precision, cov.solve(U3), spark),
            strict=True,
        ):
            assert_allclose(each, expect, atol=1e-15)
        assert_array_equal(returned.matrix, S)
    returned, rank, *rest, spark = use(-S3, U3)
    assert (rank, spark) == (0, -np.inf)
    assert all(np.isnan(each).all() for each in rest)
    with pytest.raises(ValueError, match="not valid"):
        MultivariateNormal(U3, returned)
