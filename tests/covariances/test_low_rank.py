import pickle

import dask.array as da
import mpmath as mp
import numba
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nbdist
from nbdist import Covariance, MultivariateNormal, MultivariateT


def model(rng, d, k):
    F, D = rng.normal(size=(d, k)), rng.uniform(0.2, 2, d)
    return F, D, F @ F.T + np.diag(D), rng.normal(size=d)


@pytest.fixture(params=[MultivariateNormal, lambda *args: MultivariateT(4.5, *args)], ids="nt")
def family(request):
    return request.param


@pytest.mark.parametrize(("d", "k"), [(1, 1), (3, 5), (9, 2), (42, 3), (71, 8), (20, 13)])
def test_it_is_the_dense_matrix(family, d, k, rng):
    F, D, S, mean = model(rng, d, k)
    dist, dense = (
        pickle.loads(pickle.dumps(family(mean, Covariance.from_low_rank(F, D)))),
        family(mean, S),
    )
    x, weights = dist.rvs(20_000, rng), rng.normal(size=45)
    assert_allclose(
        np.median(dense.mahalanobis(x)), np.median(dense.mahalanobis(dense.rvs(20_000, rng))), 0.06
    )
    x = x[:45]
    assert_array_equal(dist.logpdf(x)[3], dist.logpdf(x[3]))
    for read in "logpdf", "mahalanobis", "grad_logpdf":
        assert_allclose(getattr(dist, read)(x), getattr(dense, read)(x), 1e-11, 1e-12)
    assert_allclose([*dist.var, dist.entropy(), dist.rank], [*dense.var, dense.entropy(), d], 1e-12)
    assert_allclose(dist.cov, dense.cov, atol=1e-13)
    (_, g), (_, G) = dist.loglik_and_grad(x, weights), dense.loglik_and_grad(x, weights)
    assert_allclose(g[-2], G[-2], atol=1e-10)
    assert_allclose(g[-1].factor, 2 * G[-1] @ F, atol=1e-10)
    assert_allclose(g[-1].diagonal, G[-1].diagonal(), atol=1e-10)


def test_its_own_attributes(rng):
    F, D, S, x = model(rng, 19, 6)
    compiled = numba.njit(lambda F, D: Covariance.from_low_rank(F, D))
    for cov in Covariance.from_low_rank(F, D), compiled(F, D):
        assert_allclose(cov.cholesky, np.linalg.cholesky(S), atol=1e-13)
        assert_allclose(cov.precision, np.linalg.inv(S), atol=1e-13)
        assert_allclose([cov.solve(x), cov.multiply(x)], [np.linalg.solve(S, x), S @ x], atol=1e-12)
        root = cov.colorize(np.eye(19)).T
        assert_allclose(root @ root.T, S, atol=1e-12)
        assert_allclose(cov.whiten(root.T), np.eye(19), atol=1e-12)
    assert_allclose(compiled(F, 0.5).matrix, F @ F.T + np.eye(19) / 2, atol=1e-13)
    assert not compiled(F, -D).valid
    with pytest.raises(ValueError, match="does not fit"):
        compiled(F, D[:1])


@pytest.mark.parametrize("tiny", [[4], [0, 5], range(8)], ids=str)
def test_tiny_variances_and_mixed_units(tiny, rng):
    F, D, _, _ = model(rng, 8, 3)
    D[list(tiny)] *= 1e-14
    units = 2.0 ** rng.integers(-30, 30, 8)
    F, D = F * units[:, None], D * units**2
    dist = MultivariateNormal(np.zeros(8), Covariance.from_low_rank(F, D))
    x = dist.rvs(rng=rng)
    with mp.workdps(120):
        S = mp.matrix(F) * mp.matrix(F.T) + mp.diag(D.tolist())
        a = S**-1 * mp.matrix(x)
        exact = float(-((a.T * mp.matrix(x))[0] + mp.log(mp.det(2 * mp.pi * S))) / 2)
        G = (a * a.T - S**-1) / 2
        a, in_F, G = (np.array(each.tolist(), float) for each in (a, 2 * G * mp.matrix(F), G))
    # Where all are tiny, an ulp of x moves the distance by 1e-9.
    tolerance, (value, g) = 1e-7 if len(tiny) > 3 else 1e-11, dist.loglik_and_grad(x)
    assert_allclose(value, exact, atol=tolerance)
    for got, expect in (g.mean, a[:, 0]), (g.cov.diagonal, G.diagonal()), (g.cov.factor, in_F):
        assert_allclose(got, expect, rtol=100 * tolerance)


def test_maps(family, rng):
    F, D, S, mean = model(rng, 12, 3)
    dist, dense = family(mean, Covariance.from_low_rank(F, D)), family(mean, S)
    x, A = dist.rvs(5, rng), rng.normal(size=(4, 12))
    for operation in (
        lambda each: each.marginal([7, 2]),
        lambda each: each.conditional([3, 0], x[:, :2]),
        lambda each: each.conditional(np.arange(2, 12), x[0, 2:]),
        lambda each: each.affine(A, 1.0),
    ):
        got, expect = operation(dist), operation(dense)
        y = expect.rvs(rng=rng)
        assert_allclose(got.logpdf(y), expect.logpdf(y), rtol=1e-11)
        assert ("from_low_rank" in repr(got)) == (got.event_shape != (4,))


def test_batches_labels_float32_and_dask(rng):
    F, D, _, x = model(rng, 6, 2)
    batch = MultivariateNormal(x, Covariance.from_low_rank([F, 2 * F], D))
    element, rows = (
        MultivariateNormal(x, Covariance.from_low_rank(2 * F, D)),
        rng.normal(size=(50, 1, 6)),
    )
    assert_array_equal(batch.logpdf(rows)[:, 1], batch[1].logpdf(rows[:, 0]))
    expect = element.loglik_and_grad(rows)[1].cov
    lazy = batch.loglik_and_grad(da.from_array(rows, (20, 1, 6)))[1].cov
    for got in batch.loglik_and_grad(rows)[1].cov, lazy:
        assert_allclose(got.factor[1], expect.factor, rtol=1e-12)
        assert_allclose(got.diagonal[1], expect.diagonal, rtol=1e-12)
    single = MultivariateNormal(
        np.float32(x), Covariance.from_low_rank(np.float32(2 * F), np.float32(D))
    )
    assert single.logpdf(np.float32(rows)).dtype == np.float32
    assert_allclose(single.logpdf(np.float32(rows)), element.logpdf(rows), rtol=1e-5)
    names = list("abcdef")
    named = Covariance.from_low_rank(pd.DataFrame(2 * F, names), pd.Series(D, names)[::-1])
    assert_array_equal(
        MultivariateNormal(x, named).logpdf(pd.DataFrame(rows[:, 0], columns=names)[names[::-1]]),
        element.logpdf(rows[:, 0]),
    )


def test_in_compiled_code(rng):
    @numba.njit
    def run(F, D, mean, x):
        dist = MultivariateT(4.0, mean, Covariance.from_low_rank(F, D))
        return dist.logpdf(x), dist.draw(1, 2), dist.loglik_and_grad(x)[1].scale, dist

    F, D, _, mean = model(rng, 11, 3)
    dist, x = MultivariateT(4.0, mean, Covariance.from_low_rank(F, D)), rng.normal(size=(40, 11))
    values, draw, g, returned = run(F, D, mean, x)
    assert_allclose([values, returned.logpdf(x)], [dist.logpdf(x)] * 2, rtol=1e-14)
    assert_array_equal(draw, dist.draw(1, 2))
    assert_allclose(g.factor, dist.loglik_and_grad(x)[1].scale.factor, rtol=1e-12)
    values, draw, g, returned = run(F, 0 * D, mean, x)
    assert np.isneginf(values).all()
    assert np.isnan([*draw, *g.diagonal]).all()
    with pytest.raises(ValueError, match="diagonal that is not positive"):
        returned.check()


def test_nothing_dense_is_formed(family, rng):
    d = 200_000
    F, D = rng.normal(size=(d, 3)), rng.uniform(0.5, 2, d)
    dist = family(np.zeros(d), Covariance.from_low_rank(F, D))
    x = dist.rvs(3, rng)
    t = x / D @ F
    q = np.sum(x * x / D, 1) - np.sum(t * np.linalg.solve(np.eye(3) + F.T / D @ F, t.T).T, 1)
    assert_allclose(dist.mahalanobis(x), q, rtol=1e-10)
    half = np.arange(d) % 2 == 0
    parts = (
        dist.marginal(half).logpdf(x[:, half]),
        dist.conditional(half, x[:, half]).logpdf(x[:, ~half]),
    )
    assert_allclose(sum(parts), dist.logpdf(x), rtol=1e-12)
    assert dist.loglik_and_grad(x)[1][-1].factor.shape == (d, 3)
    assert len(repr(dist)) < 500
    assert dist.std.shape == dist.interval(0.9)[0].shape == (d,)
    cov = dist.parameters[dist._matrix]
    for dense in (
        lambda: dist.cov,
        lambda: cov.precision,
        lambda: cov.cholesky,
        lambda: np.asarray(cov),
    ):
        with pytest.raises(MemoryError, match="320 GB"):
            dense()
    with pytest.raises(MemoryError, match="too large"):
        numba.njit(lambda cov: cov.matrix)(cov)


@pytest.mark.parametrize(
    ("factor", "diagonal", "cause"),
    [
        (np.ones(3), np.ones(3), r"factor has shape \(3,\)"),
        (np.ones((3, 0)), np.ones(3), r"k >= 1"),
        (np.ones((3, 2)), np.ones(2), r"diagonal has shape \(2,\)"),
        (np.ones((3, 2)), [1, 0, 1], "diagonal must be"),
        (np.full((3, 2), np.nan), 1.0, "NaN"),
    ],
)
def test_bad_input(factor, diagonal, cause):
    with pytest.raises(ValueError, match=cause):
        Covariance.from_low_rank(factor, diagonal)


def test_other_families_refuse_it():
    with pytest.raises(ValueError, match="scale cannot be of low rank"):
        nbdist.Wishart(5.0, Covariance.from_low_rank(np.ones((3, 1)), 1.0))
