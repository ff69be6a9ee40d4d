import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from nbdist import Covariance, InverseWishart, Wishart
from nbdist.kernels import inverse_wishart, wishart
from tests.table import S2, S3, T3, U3

both = pytest.mark.parametrize("cls", [Wishart, InverseWishart])
EXPONENTS = st.floats(-250, 250)


@given(st.floats(0.01, 300), st.floats(1e-3, 1e3), st.floats(1e-3, 1e3))
def test_one_dimension_is_a_gamma_law(df, scale, x):
    expect = stats.gamma(df / 2, scale=2 * scale).logpdf(x)
    assert_allclose(Wishart(df, [[scale]]).logpdf([[x]]), expect, 1e-12, 1e-12)
    expect = stats.invgamma(df / 2, scale=scale / 2).logpdf(x)
    assert_allclose(InverseWishart(df, [[scale]]).logpdf([[x]]), expect, 1e-12, 1e-12)


@given(st.floats(2.01, 1e6))
def test_the_inverse_is_a_change_of_variable(df):
    x = df * T3
    expect = Wishart(df, S3).logpdf(x) + 4 * np.linalg.slogdet(x)[1]
    inverse = InverseWishart(df, Covariance.from_precision(S3))
    assert_allclose(inverse.logpdf(np.linalg.inv(x)), expect, rtol=1e-12)


@both
@given(st.floats(-12, 300), EXPONENTS, EXPONENTS)
def test_valid_input_gives_no_nan(cls, spare, of_scale, of_x):
    dist, x = cls(2 + 10**spare, 10**of_scale * S3), 10**of_x * T3
    assert dist.logpdf(x) < np.inf
    assert not np.isnan(dist.rvs(20, rng=0)).any()


@both
def test_the_density_integrates_to_one(cls):
    # Over the Cholesky factor [[e**a, 0], [e**a sinh(b), e**c]], with its Jacobian.
    step = 0.125
    a, b, c = np.meshgrid(*[np.arange(-5, 5, step)] * 3, indexing="ij", sparse=True)
    first, below, last = np.broadcast_arrays(np.exp(a), np.exp(a) * np.sinh(b), np.exp(c))
    x = np.stack([first**2, first * below, first * below, below**2 + last**2], -1)
    jacobian = 4 * np.exp(4 * a + 2 * c) * np.cosh(b)
    total = np.sum(cls(6.5, S2).pdf(x.reshape(*first.shape, 2, 2)) * jacobian) * step**3
    assert_allclose(total, 1, rtol=1e-7)


@pytest.mark.parametrize("df", [2.1, 3.5, 40, 1e15])
@pytest.mark.parametrize("diagonal", [False, True])
def test_quadratic_forms_of_draws_are_chi_squares(df, diagonal):
    scale = Covariance.from_diagonal([2.0, 0.1, 7.0]) if diagonal else Covariance(S3)
    draws = [cls(df, scale).rvs(50_000, rng=5) for cls in (Wishart, InverseWishart)]
    for v in (*np.eye(3), U3):
        size = v @ scale.matrix @ v
        for values, law in (draws[0] @ v @ v / size, df), (size / (draws[1] @ v @ v), df - 2):
            limit = stats.norm(law, np.sqrt(2 * law)) if law > 1e12 else stats.chi2(law)
            assert stats.kstest(values, limit.cdf).pvalue > 1e-4
    for each in draws:
        assert_array_equal(each, each.mT)


@both
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_draws_that_leave_the_range_of_floats_are_not_nan(cls, dtype):
    assert not np.isnan(cls(2 + 1e-9, S3.astype(dtype)).rvs(2000, rng=1)).any()
    assert not np.isnan(cls(2.02, S3.astype(dtype)).rvs(2000, rng=1)).any()


@both
def test_the_support(cls):
    dist, x = cls(4.5, S3), np.array([T3] * 7)
    x[1, 0, 2] += 1e-15
    x[2, 0, 2] += 1e-3
    x[3], x[4], x[5], x[6, 0, 1] = -T3, np.ones((3, 3)), 0, np.inf
    assert_array_equal(dist.logpdf(x), [dist.logpdf(T3)] * 2 + [-np.inf] * 5)
    gradient = dist.grad_logpdf(x)
    assert_array_equal(gradient[:2], gradient[:2].mT)
    assert np.isfinite(gradient[:2]).all()
    assert np.isnan(gradient[2:]).all()
    assert dist.loglik_and_grad(x)[0] == -np.inf
    x[0, 0, 2] = np.nan
    assert np.isnan(dist.logpdf(x[0]))


@both
def test_every_form_of_the_scale(cls):
    variances = np.array([2.0, 0.1, 7.0])
    L, P = np.linalg.cholesky(S3), np.linalg.inv(S3)
    for scale, matrix, carry in [
        (Covariance.from_cholesky(L), S3, lambda G: np.tril(2 * G @ L)),
        (Covariance.from_precision(P), S3, lambda G: -S3 @ G @ S3),
        (Covariance.from_diagonal(variances), np.diag(variances), np.diag),
    ]:
        dist, plain = cls(7.5, scale), cls(7.5, matrix)
        x = plain.rvs(40, rng=2)
        assert_allclose(dist.rvs(40, rng=2), x, 1e-12, 1e-13)
        assert_allclose([dist.mean, dist.var], [plain.mean, plain.var], 1e-14, 1e-15)
        assert_allclose(dist.logpdf(x), plain.logpdf(x), 1e-13, 1e-13)
        assert_allclose(dist.grad_logpdf(x), plain.grad_logpdf(x), 1e-11, 1e-12)
        got, expect = dist.loglik_and_grad(x)[1], plain.loglik_and_grad(x)[1]
        assert_allclose(got.df, expect.df, rtol=1e-12)
        assert_allclose(got.scale, carry(expect.scale), 1e-11, 1e-12)


@both
def test_the_weight_is_as_documented(cls):
    df, d = 6.5, 3
    sign = 1 if cls is Wishart else -1
    centre = S3 * df**sign
    R = np.linalg.matrix_power(np.linalg.solve(centre, T3), sign)
    expect = (df - sign * (d + 1)) * np.linalg.slogdet(R)[1] - df * (np.trace(R) - d)
    assert_allclose(np.exp(cls(df, S3).log_weight(T3)), np.exp(expect / 2), rtol=1e-13)


def test_inverse_moments_diverge_or_are_undefined():
    dist, inf, nan = InverseWishart([3, 4, 5], S2), np.inf, np.nan
    assert_array_equal(dist.mean, [[[inf, nan], [nan, inf]], S2, S2 / 2])
    assert_array_equal(dist.var, [[[inf, nan], [nan, inf]], S2 * inf, S2 * inf])


@both
def test_bad_parameters(cls):
    for df, scale, message in [
        (2, S3, "df must be greater than the dimension less one: df = 2.0, dimension = 3"),
        (np.inf, S3, "df must be positive and finite"),
        (5, np.ones((3, 3)), "scale is singular"),
    ]:
        with pytest.raises(ValueError, match=message):
            cls(df, scale)
    with pytest.raises(ValueError, match=r"\(2, 2\).*\(3, 3\)"):
        cls(5, S3).logpdf(S2)


def test_the_plain_kernels():
    @numba.njit
    def logpdfs(x, L, work):
        return wishart.logpdf(x, 4.5, L, work), inverse_wishart.logpdf(x, 4.5, L, work)

    expect = Wishart(4.5, S3).logpdf(T3), InverseWishart(4.5, S3).logpdf(T3)
    assert_allclose(logpdfs(T3, np.linalg.cholesky(S3), np.empty(9)), expect, rtol=1e-14)
