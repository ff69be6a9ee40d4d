import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nbdist
from nbdist import linalg
from nbdist.kernels import multivariate_normal, multivariate_t, normal
from tests.table import S3, U3, V3
from tools.references import covariance

L3 = np.linalg.cholesky(S3)


@pytest.mark.parametrize(
    ("d", "dtype"), [(1, float), (4, float), (11, float), (100, float), (4, "f4")]
)
def test_against_numpy(d, dtype, rng):
    A = np.array([covariance(rng, d) for _ in range(3)])
    b, L = rng.normal(size=(20, 1, d)), np.linalg.cholesky(A)

    def check(got, expect):
        assert got.dtype == dtype
        tolerance = 200 * np.finfo(dtype).eps
        assert_allclose(got, expect, tolerance, tolerance)

    a, factor, v = (array.astype(dtype) for array in (A, L, b))
    check(linalg.cholesky(a), L)
    check(linalg.solve_triangular(factor, v), np.linalg.solve(L, b[..., None])[..., 0])
    check(linalg.solve_triangular(factor, v, True), np.linalg.solve(L.mT, b[..., None])[..., 0])
    check(linalg.cho_solve(factor, v), np.linalg.solve(A, b[..., None])[..., 0])
    check(linalg.cho_logdet(factor), np.linalg.slogdet(A)[1])
    check(linalg.logdet(a), np.linalg.slogdet(A)[1])
    grown = np.linalg.cholesky(A + b[..., None] * b[..., None, :])
    check(linalg.cho_update(factor, v), grown)
    check(linalg.cho_update(grown.astype(dtype), v, -1), np.broadcast_to(L, grown.shape))


def test_bad_input_raises_and_damages_nothing():
    bad = np.array([S3, S3 - 2 * np.eye(3)])
    kept = bad.copy()
    with pytest.raises(np.linalg.LinAlgError, match="A at index 1"):
        linalg.cholesky(bad, bad)
    assert_array_equal(bad, kept)
    for call in (
        lambda: linalg.cholesky(L3),
        lambda: linalg.cholesky(-np.eye(100)),
        lambda: linalg.logdet(S3 * np.nan),
        lambda: linalg.cho_solve(L3.T, U3),
        lambda: linalg.cho_logdet(0 * L3),
        lambda: linalg.cho_update(L3, 9 * U3, -1),
    ):
        with pytest.raises(np.linalg.LinAlgError, match=r"not|no Cholesky"):
            call()
    with pytest.raises(ValueError, match=r"b \(2,\), L \(3, 3\)"):
        linalg.cho_solve(L3, U3[:2])


@numba.njit
def in_place(A, b, work):
    value = linalg.logdet(A, work)
    linalg.cholesky(A, A)
    linalg.cho_update(A, b, 1, A)
    linalg.cho_update(A, b, sign=-1, out=A)
    linalg.cho_solve(A, b, b)
    return value, linalg.cho_logdet(A), linalg.solve_triangular(A, b, trans=True)


def test_in_compiled_code():
    A, b = S3.copy(), U3.copy()
    first, second, solved = in_place(A, b, np.empty((3, 3)))
    assert_allclose([first, second], np.linalg.slogdet(S3)[1], rtol=1e-14)
    assert_allclose(A, L3, atol=1e-15)
    assert_allclose(b, np.linalg.solve(S3, U3), rtol=1e-14)
    assert_allclose(L3.T @ solved, b, rtol=1e-14)
    for A, b in (-S3, U3), (L3, U3), (S3[:2], U3):
        assert all(np.isnan(x).all() for x in in_place(A.copy(), b.copy(), np.empty((3, 3))))
    assert np.isnan(in_place(S3.copy(), U3.copy(), np.empty((2, 2)))[0])
    assert np.isnan(in_place(S3.copy(), np.ones(2), np.empty((3, 3)))[2]).all()


def test_public_kernels_take_a_factor():
    @numba.njit
    def each(x, work):
        t = multivariate_t.logpdf(x, 2.5, U3, L3, work)
        return multivariate_normal.logpdf(x, U3, L3, work), t, normal.logpdf(x[0], 1.0, 2.0)

    dists = nbdist.MultivariateNormal(U3, S3), nbdist.MultivariateT(2.5, U3, S3)
    for x in V3, 1e200 * V3, np.inf * V3, np.nan * V3:
        expect = [*(dist.logpdf(x) for dist in dists), nbdist.Normal(1, 2).logpdf(x[0])]
        assert_allclose(each(x, np.empty(3)), expect, rtol=1e-14)
