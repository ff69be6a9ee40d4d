"""Large matrices take other code. It must agree with the small code, and with plain NumPy."""

import pickle

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, stats

import nbdist
from nbdist import Covariance, MultivariateNormal
from tests.covariances.test_forms import FORMS
from tools.references import covariance

SIZES = [15, 16, 47, 50, 130, 603]


def check_slopes(build, params, x, rng, weights=None):
    """Compare each gradient with a difference along a random step."""
    g = build(**params).loglik_and_grad(x, weights)[1]
    for (name, value), part in zip(params.items(), g, strict=True):
        step = rng.normal(size=np.shape(value))
        if name in ("cov", "scale", "rowcov", "colcov", "rowscale", "colscale"):
            step = value @ (step + step.T) @ value / len(value) if step.ndim == 2 else step
        ends = [
            np.sum(
                build(**params | {name: value + h * step}).logpdf(x)
                * (1 if weights is None else weights)
            )
            for h in (-1e-6, 1e-6)
        ]
        assert_allclose(np.sum(part * step), np.diff(ends) / 2e-6, 1e-5, 1e-4, err_msg=name)


@numba.njit
def scored(mean, cov, x):
    dist = MultivariateNormal(mean, cov)
    return dist.logpdf(x), dist.logpdf(x[0]), dist.loglik_and_grad(x), dist.loglik_and_grad(x[0])


@pytest.mark.parametrize("d", SIZES)
@pytest.mark.parametrize("form", ["matrix", "cholesky", "precision"])
def test_the_normal(form, d, rng):
    S, mean, x = covariance(rng, d), rng.normal(size=d), rng.normal(size=(75, d))
    (build, convert), P = FORMS[form], np.linalg.inv(S)
    dist = MultivariateNormal(mean, build(convert(S)))
    values, one, (total, g), (_, first) = scored(mean, build(convert(S)), x)
    assert_allclose(values, stats.multivariate_normal(mean, S).logpdf(x), rtol=1e-12)
    assert_array_equal([*values, one], [*dist.logpdf(x), dist.logpdf(x[0])])
    assert one == values[0]
    assert_allclose(dist.grad_logpdf(x), (mean - x) @ P, atol=1e-11)
    assert_allclose(total, values.sum(), rtol=1e-14)
    for got, rows in (g, x), (dist.loglik_and_grad(x)[1], x), (first, x[:1]):
        a = (rows - mean) @ P
        G = (a.T @ a - len(rows) * P) / 2
        G = {"cholesky": np.tril(2 * G @ np.linalg.cholesky(S)), "precision": -S @ G @ S}.get(
            form, G
        )
        assert_allclose(got.mean, a.sum(0), atol=1e-10)
        assert_allclose(got.cov, G, atol=1e-11 * abs(G).max())


@pytest.mark.parametrize("order", ["C", "F", "strided", "float32", "integers"])
def test_matrices_as_users_hold_them(order, rng):
    A = rng.integers(-3, 4, (21, 40))
    S, x = np.float64(A @ A.T), rng.normal(size=(3, 21))
    held = {
        "F": S.T,
        "strided": np.repeat(S, 2, 1)[:, ::2],
        "float32": np.float32(S),
        "integers": A @ A.T,
    }
    score = numba.njit(lambda S, x: MultivariateNormal(x[1], S).logpdf(x[0]))
    assert score(held.get(order, S), x) == MultivariateNormal(x[1], S).logpdf(x[0])


@pytest.mark.parametrize("d", [20, 70])
def test_a_stack_is_its_elements(d, rng):
    S, x = np.array([covariance(rng, d) for _ in range(9)]), rng.normal(size=(40, 1, d))
    S[4] = S[4, :, :3] @ S[4, :3]
    x[:, 0] = x[:, 0, :3] @ S[4, :3]
    batch = MultivariateNormal(np.zeros(d), S)
    for rows in x, x[:9, 0]:
        g = batch.loglik_and_grad(rows)[1]
        for k in 0, 4, 8:
            own = rows[:, 0] if rows.ndim == 3 else rows[k]
            element = MultivariateNormal(np.zeros(d), S[k])
            assert_allclose(batch.logpdf(rows)[..., k], element.logpdf(own), rtol=1e-11)
            expect = element.loglik_and_grad(own)[1].cov
            assert_allclose(g.cov[k], expect, atol=1e-10 * abs(expect).max())


@pytest.mark.parametrize(
    "name", ["MultivariateT", "MultivariateSkewNormal", "MultivariateExtendedSkewNormal", "MESN"]
)
@pytest.mark.parametrize("d", [21, 53])
def test_vector_families(name, d, rng):
    cls = getattr(nbdist, name)
    S, loc, alpha = covariance(rng, d), rng.normal(size=d), 0.3 * rng.normal(size=d)
    params = {"df": 4.0, "alpha": alpha, "loc": loc, "scale": S, "tau": -0.5}
    params = {k: params[k] for k in cls.Gradient._fields}
    dist, L = cls(**params), np.linalg.cholesky(S)
    x = dist.rvs(3000, rng)
    assert_allclose((x.mean(0) - dist.mean) / dist.std, 0, atol=0.1)
    # The same law in whitened coordinates has a diagonal matrix, whose code has no large case.
    white = params | {"loc": 0 * loc, "scale": Covariance.from_diagonal(np.ones(d))}
    white = cls(**white | ({"alpha": np.linalg.solve(L, alpha)} if name == "MESN" else {}))
    z = np.linalg.solve(L, (x - loc).T).T
    assert_allclose(dist.logpdf(x), white.logpdf(z) - np.log(L.diagonal()).sum(), rtol=1e-12)
    assert_allclose(dist.grad_logpdf(x) @ L, white.grad_logpdf(z), atol=1e-11)
    weights = rng.normal(size=70) * (np.arange(70) != 3)
    check_slopes(cls, params, x[:70], rng, weights)
    check_slopes(cls, params | {"loc": x[70:140] / 9}, x[:70], rng)
    with_nan = np.where(weights[:, None] == 0, np.nan, x[:70])
    assert_array_equal(
        *[dist.loglik_and_grad(each, weights)[1].scale for each in (x[:70], with_nan)]
    )


def test_far_points_and_bad_ones(rng):
    S, x = covariance(rng, 50), rng.normal(size=50)
    dist = nbdist.MultivariateT(3.0, 0 * x, S)
    near, far, infinite, missing = dist.logpdf(x * np.c_[[1e100, 1e200, np.inf, np.nan]])
    assert_allclose(far - near, -53 * np.log(1e100), rtol=1e-13)
    assert (infinite, np.isnan(missing)) == (-np.inf, True)


@pytest.mark.parametrize("rows", [1, 9])
@pytest.mark.parametrize(("n", "p"), [(53, 3), (18, 49)])
@pytest.mark.parametrize("heavy", [False, True])
def test_matrix_families(heavy, n, p, rows, rng):
    U, V, loc = covariance(rng, n), covariance(rng, p), rng.normal(size=(n, p))
    if heavy:
        cls, params = nbdist.MatrixT, {"df": 9.0, "loc": loc, "rowscale": U, "colscale": V}
        peer = stats.matrix_t(loc, U, V, 9.0)
    else:
        cls, params = nbdist.MatrixNormal, {"mean": loc, "rowcov": U, "colcov": V}
        peer = stats.matrix_normal(loc, U, V)
    dist = cls(**params)
    x, step = dist.rvs(rows, rng=0), rng.normal(size=(n, p))
    assert_allclose(x[0], dist.rvs(9, rng=0)[0], atol=1e-11)
    assert_allclose(dist.logpdf(x), peer.logpdf(x), rtol=1e-11)
    slopes = (dist.logpdf(x + 1e-6 * step) - dist.logpdf(x - 1e-6 * step)) / 2e-6
    assert_allclose(np.sum(dist.grad_logpdf(x) * step, (1, 2)), slopes, 1e-6, 1e-5)
    check_slopes(cls, params, x, rng)


@pytest.mark.parametrize("rows", [1, 9])
@pytest.mark.parametrize("diagonal", [False, True])
@pytest.mark.parametrize("inverse", [False, True])
def test_wisharts(inverse, diagonal, rows, rng):
    d, S = 21, covariance(rng, 21)
    cls, peer = (
        (nbdist.InverseWishart, stats.invwishart) if inverse else (nbdist.Wishart, stats.wishart)
    )

    def build(df, scale):
        return cls(df, Covariance.from_diagonal(scale) if diagonal else scale)

    params = {"df": 40.0, "scale": S.diagonal() if diagonal else S}
    dist = build(**params)
    x, step = dist.rvs(rows, rng=0), covariance(rng, d) / 100
    assert_allclose(x[0], dist.rvs(9, rng=0)[0], atol=1e-12 * x.max())
    assert_allclose(dist.logpdf(x), peer(40, dist.scale).logpdf(x.T), rtol=1e-11)
    slopes = (dist.logpdf(x + 1e-6 * step) - dist.logpdf(x - 1e-6 * step)) / 2e-6
    assert_allclose(np.sum(dist.grad_logpdf(x) * step, (1, 2)), slopes, 1e-6, 1e-5)
    check_slopes(build, params, x, rng)
    assert_array_equal(dist.logpdf([-x[0], x[0] + np.triu(x[0], 1)]), -np.inf)
    assert np.isfinite((thin := cls(d - 0.9, S)).logpdf(thin.rvs(rows, rng=0))).all()


@pytest.mark.parametrize("d", SIZES)
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_linalg(d, dtype, rng):
    S, b = dtype(covariance(rng, d)), dtype(rng.normal(size=(40, d)))
    L, tolerance = np.linalg.cholesky(np.float64(S)), 1e3 * np.finfo(dtype).eps

    @numba.njit
    def run(S, b):
        L = nbdist.linalg.cholesky(S)
        return L, nbdist.linalg.cho_solve(L, b), nbdist.linalg.logdet(S)

    expect = L, np.linalg.solve(S, b[0]), np.linalg.slogdet(S)[1]
    for got, each in zip(run(S, b[0]), expect, strict=True):
        assert_allclose(got, each, tolerance, tolerance)
    assert_allclose(nbdist.linalg.cholesky(S), L, tolerance, tolerance)
    for trans in False, True:
        got = nbdist.linalg.solve_triangular(dtype(L), b, trans)
        assert_allclose(
            got, linalg.solve_triangular(L, b.T, int(trans), True).T, tolerance, tolerance
        )
    for bad in -S, S + np.eye(d, k=d - 1, dtype=dtype), np.where(np.eye(d), dtype(np.inf), S):
        assert np.isnan(run(bad, b[0])[0]).all()


def test_first_use_under_prange(rng):
    @numba.njit(parallel=True)
    def each(S, x):
        out = np.empty(len(S))
        for i in numba.prange(len(S)):
            out[i] = MultivariateNormal(x, S[i]).logpdf(x)
        return out

    S = np.array(
        [covariance(rng, 40) * (np.arange(40) < k) * (np.c_[:40] < k) for k in (40, 9) * 4]
    )
    assert_allclose(each(S, np.ones(40)), MultivariateNormal(np.ones(40), S).logpdf(np.ones(40)))


@pytest.mark.parametrize("d", [1, 4, 8])
def test_a_small_matrix_for_each_point(d, rng):
    S, x = nbdist.Wishart(12.0, np.eye(d)).rvs((2, 2100), rng), rng.normal(size=(2, 2100, d))
    S[0, 0, 0, -1] += 1e-12
    x[1, :2] = [[np.nan], [np.inf]]
    dist, stored = MultivariateNormal(x[0, 0], S), MultivariateNormal(x[0, 0], Covariance(S))
    S[:] = 0
    for each in dist, pickle.loads(pickle.dumps(dist)):
        for read in (
            lambda it: it.logpdf(x),
            lambda it: it.logpdf(x[0, 5]),
            lambda it: it.loglik(x[0]),
            lambda it: it.cov,
            lambda it: it.rvs(rng=0),
            lambda it: it[1].astype(np.float32).logpdf(x[0]),
            lambda it: it.marginal([0]).std,
            lambda it: it.loglik_and_grad(x[0])[1].cov,
        ):
            assert_allclose(read(each), read(stored), rtol=1e-14)
    assert_array_equal(dist.logpdf(x), stored.logpdf(x))
    assert not MultivariateNormal(x[0], S).rank.any()


@pytest.mark.parametrize("order", "CF")
def test_many_rows_share_a_large_factor(order, rng):
    L = np.array(np.linalg.cholesky(S := covariance(rng, 95)), order=order)
    b = rng.normal(size=(2, 3, 95))
    assert_allclose(nbdist.linalg.cho_solve(L, b) @ S, b, atol=1e-11)
    assert_allclose(nbdist.linalg.solve_triangular(L, b) @ L.T, b, atol=1e-12)
    assert_allclose(nbdist.linalg.solve_triangular(L, b[0, 0], True) @ L, b[0, 0], atol=1e-12)
    assert nbdist.linalg.cho_solve(np.float32(L), np.float32(b)).dtype == np.float32
    with pytest.raises(np.linalg.LinAlgError, match="lower triangular"):
        nbdist.linalg.cho_solve(L.T, b)
