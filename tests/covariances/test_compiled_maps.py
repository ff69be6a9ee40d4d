"""Marginals, conditionals and affine maps under njit, and a t's conditionals on many rows."""

import pickle
import tracemalloc

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from nbdist import Covariance, MultivariateNormal, MultivariateT, Wishart
from tests.table import S3, U3, V3
from tools.references import covariance


def everything(dist, given, x, A):
    images = dist.marginal(given), dist.conditional(given, x[given]), dist.affine(A, A[:, 0])
    return images, images[1].mean, images[1].cov, images[1].rank


compiled = numba.njit(everything)


def matrices(rng, d):
    F = rng.normal(size=(d, d - 2))
    return {
        "matrix": covariance(rng, d),
        "singular": F @ F.T,
        "cholesky": Covariance.from_cholesky(np.linalg.cholesky(covariance(rng, d))),
        "diagonal": Covariance.from_diagonal(np.r_[0, rng.uniform(1, 2, d - 1)]),
        "low rank": Covariance.from_low_rank(F[:, :2], 0.5),
    }


@pytest.mark.parametrize(
    ("case", "df", "dtype"),
    [
        *[(case, None, np.float64) for case in ("matrix", "singular", "cholesky")],
        *[(case, 5.0, np.float64) for case in ("matrix", "singular")],
        pytest.param("diagonal", None, np.float64, marks=pytest.mark.slow),
        pytest.param("low rank", 5.0, np.float64, marks=pytest.mark.slow),
        pytest.param("matrix", None, np.float32, marks=pytest.mark.slow),
        pytest.param("singular", None, np.float32, marks=pytest.mark.slow),
    ],
)
@pytest.mark.parametrize("d", [6, 40])
def test_they_are_pythons(case, df, dtype, d, rng):
    loc, S = rng.normal(size=d), matrices(rng, d)[case]
    dist = (MultivariateT(df, loc, S) if df else MultivariateNormal(loc, S)).astype(dtype)
    args = dist, rng.permutation(d)[: d // 2], dist.rvs(rng=rng), dtype(rng.normal(size=(3, d)))
    (images, *moments), (expected, *others) = compiled(*args), everything(*args)
    tolerance = 1e4 * np.finfo(dtype).eps
    for got, expect in zip(moments, others, strict=True):
        assert_allclose(got, expect, tolerance, tolerance)
    for got, expect in zip(images, expected, strict=True):
        y = expect.rvs(5, rng)
        assert (type(got), got.dtype, got.rank) == (type(dist), dtype, expect.rank)
        assert_allclose(
            pickle.loads(pickle.dumps(got)).logpdf(y), expect.logpdf(y), tolerance, tolerance
        )


@pytest.mark.slow
def test_ways_to_name_coordinates():
    @numba.njit
    def run(dist):
        return (
            dist.conditional([2, 0], [1.0, 2.0]).mean,
            dist.conditional((-1, 0), (1, 2)).mean,
            dist.conditional(np.array([True, False, True]), np.array([2.0, 1.0])).mean,
            dist.conditional(slice(0, 3, 2), values=np.array([2.0, 1.0])).mean,
            dist.conditional(0, 2.0).conditional(-1, 1).mean,
            dist.affine(np.eye(3))
            .conditional(np.arange(0), np.ones(0))
            .conditional([2, 0], [1, 2])
            .mean,
        )

    dist = MultivariateNormal(U3, S3)
    assert_allclose(run(dist), [dist.conditional([2, 0], [1, 2]).mean] * 6, rtol=1e-14)


def test_bad_input():
    condition = numba.njit(lambda S, given, x: MultivariateNormal(U3, S).conditional(given, x))
    for given, x in ([0, 0], [1, 1]), ([3], [1]), ([0, 1, 2], U3), ([0], [1, 2]):
        with pytest.raises(ValueError, match="indices must"):
            condition(S3, np.array(given), np.float64(x))
    for S, x, cause in [
        (-S3, [1, 1], "not positive semidefinite"),
        (S3, [1, np.nan], "finite"),
        (np.ones((3, 3)), [1, 1], "off the support"),
    ]:
        dist = condition(S, np.arange(2), np.float64(x))
        assert (dist.valid, dist.logpdf([0.0])) == (False, -np.inf)
        with pytest.raises(ValueError, match=cause):
            dist.check()
    with pytest.raises(numba.TypingError, match="one distribution of the batch"):
        numba.njit(lambda batch: batch.marginal(0))(MultivariateNormal([U3, V3], S3))


def test_a_kalman_filter_keeps_one_type(rng):
    F, H, Q = np.array([[1.0, 1.0], [0.0, 1.0]]), np.array([[1.0, 0.0]]), 0.1 * np.eye(2)

    @numba.njit
    def run(y):
        state, total = MultivariateNormal(np.zeros(2), np.eye(2)), 0.0
        for value in y:
            ahead = state.affine(F)
            both = MultivariateNormal(ahead.mean, ahead.cov + Q).affine(np.vstack((H, np.eye(2))))
            joint = MultivariateNormal(both.mean, both.cov + np.diag(np.array([0.5, 0.0, 0.0])))
            total += joint.marginal(0).logpdf(np.array([value]))
            state = joint.conditional(0, value)
        return state, total

    y, m, P, total = rng.normal(size=50).cumsum(), np.zeros(2), np.eye(2), 0.0
    for value in y:
        m, P = F @ m, F @ P @ F.T + Q
        s, r = P[0, 0] + 0.5, value - m[0]
        m, P, total = (
            m + P[0] * r / s,
            P - np.outer(P[0], P[0]) / s,
            total - (r * r / s + np.log(2 * np.pi * s)) / 2,
        )
    state, got = run(y)
    assert_allclose([*state.mean, *state.cov.ravel(), got], [*m, *P.ravel(), total], rtol=1e-12)


@pytest.mark.parametrize("df", [0.5, 1.5, 5.0, np.inf])
def test_the_moments_of_a_t(df):
    dist = MultivariateT(df, np.r_[U3, 1], np.pad([[1.0, 2, 0.5], [2, 4, 1], [0.5, 1, 3]], (0, 1)))
    mean, cov, rank = numba.njit(lambda dist: (dist.mean, dist.cov, dist.rank))(dist)
    assert_array_equal([mean, *cov], [dist.mean, *dist.cov])
    assert (rank, mean[3], np.isnan(mean[0])) == (2, 1, df < 1)


def test_a_ts_conditionals_share_one_matrix(rng):
    dist, values = MultivariateT(5, np.zeros(31), np.eye(31) + 0.3), rng.normal(size=(50_000, 1))

    def job(values):
        given = pickle.loads(pickle.dumps(dist.conditional([0], values)))
        return (
            given.logpdf(given.rvs(rng=0)),
            given.std,
            given.marginal([3, 1]).cov,
            given[::2].entropy(),
        )

    job(values[:99])
    tracemalloc.start()
    job(values)
    assert tracemalloc.get_traced_memory()[1] < 100e6
    tracemalloc.stop()


@pytest.mark.parametrize("case", ["matrix", "singular", "low rank"])
@pytest.mark.parametrize("d", [6, 25])
def test_shared_matrices_are_their_elements(case, d, rng):
    dist = MultivariateT(5.0, rng.normal(size=d), matrices(rng, d)[case])
    values = np.r_[rng.normal(size=(39, 1)), [[1e140]]]
    batch = dist.conditional([0], values)
    x, read = (
        batch.rvs(rng=0),
        numba.njit(lambda batch, i, x: (batch[i].loglik_and_grad(x), batch[i].scale, batch[i])),
    )
    g = batch.loglik_and_grad(x)[1].scale
    for i in 3, 39:
        element, ((value, own), scale, returned) = (
            dist.conditional([0], values[i]),
            read(batch, i, x[i]),
        )
        expect, size = element.loglik_and_grad(x[i])[1].scale, element.scale.max()
        got = batch.logpdf(x)[i], batch[i].logpdf(x[i]), value, returned.logpdf(x[i])
        assert_allclose(got, element.logpdf(x[i]), rtol=1e-12)
        assert_allclose([batch.scale[i], scale], [element.scale] * 2, atol=1e-14 * size)
        assert_allclose(batch.grad_logpdf(x)[i], element.grad_logpdf(x[i]), atol=1e-10 / size**0.5)
        assert_allclose(batch.entropy()[i], element.entropy(), rtol=1e-12)
        again = batch.conditional([1], x[:, [1]])[i], element.conditional([1], x[i, [1]])
        assert_allclose(*[each.logpdf(np.delete(x[i], 1)) for each in again], rtol=1e-11)
        if case == "low rank":
            assert_allclose(
                [g.diagonal[i], own.scale.diagonal], [expect.diagonal] * 2, atol=1e-10 / size
            )
        else:
            assert_allclose([g[i], own.scale], [expect] * 2, atol=1e-9 * abs(expect).max())
    if case == "matrix":
        assert_allclose(
            Wishart(d, batch[:5].parameters["scale"]).mean, d * batch[:5].scale, atol=1e-12
        )


def test_ranges_mixed_tuples_and_infinite_values():
    dist = MultivariateNormal(np.zeros(3), S3)
    given = numba.njit(lambda dist, y: dist.conditional(range(2), (0, y)))
    assert_allclose(given(dist, 2.5).mean, dist.conditional([0, 1], [0, 2.5]).mean)
    assert np.isnan(given(dist, np.inf).mean).all()


def test_the_gradient_of_many_conditionals_takes_little_more_than_its_result(rng):
    dist = MultivariateT(5, np.zeros(31), np.eye(31) + 0.3)
    values, x = rng.normal(size=(8000, 1)), rng.normal(size=(8000, 30))
    last = dist.conditional([0], values[-2:]).loglik_and_grad(x[-2:])[1].scale
    tracemalloc.start()
    found = dist.conditional([0], values).loglik_and_grad(x)[1].scale
    assert tracemalloc.get_traced_memory()[1] < 3 * found.nbytes
    tracemalloc.stop()
    assert_allclose(found[-2:], last, atol=1e-13)
