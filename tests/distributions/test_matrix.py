"""The matrix normal and the matrix t."""

import functools
import itertools

import mpmath as mp
import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from nbdist import Covariance, MatrixNormal, MatrixT, MultivariateNormal, MultivariateT
from nbdist.kernels import matrix_normal, matrix_t
from tools.references import exact, plain
from tools.references.matrix import KINDS, digits, parameters, point, t_gradient, t_logpdf

A, C = np.array([[1.5, 0.5], [0.5, 2.5]]), np.array([[0.5, 0.1], [0.1, 1.5]])
M = np.array([[-1.5, -0.5], [3.5, -2.5]])

shapes = st.tuples(st.integers(1, 6), st.integers(1, 6))
seeds = st.integers(0, 2**32).map(np.random.default_rng)
dfs = st.floats(-1, 15).map(lambda power: 10.0**power)
both_ways = pytest.mark.parametrize("shape", [(4, 3), (2, 5)])


def whitened(x, loc, row, column):
    return (
        np.linalg.inv(np.linalg.cholesky(row))
        @ (x - loc)
        @ np.linalg.inv(np.linalg.cholesky(column)).T
    )


def oracle(function, reach, *values):
    with mp.workdps(digits(reach)):
        return np.array(plain(function(*map(exact, values))), float)


def test_worked_values():
    assert_allclose(MatrixT(2.5, M, A, C).logpdf(np.zeros((2, 2))), -12.0109444374, rtol=1e-11)
    assert_allclose(MatrixNormal(M, A, C).logpdf(np.zeros((2, 2))), -14.4150567962, rtol=1e-11)


@given(shapes, seeds)
def test_the_normal_is_a_multivariate_normal(shape, rng):
    mean, row, column = parameters(rng, shape, 10, 3)
    dist, flat = (
        MatrixNormal(mean, row, column),
        MultivariateNormal(mean.ravel(), np.kron(row, column)),
    )
    x = dist.rvs(3, rng)
    assert_allclose(dist.logpdf(x), flat.logpdf(x.reshape(3, -1)), rtol=1e-12, atol=1e-11)
    assert_allclose(dist.entropy(), flat.entropy(), rtol=1e-12, atol=1e-11)
    assert_allclose(np.reshape(dist.interval(0.9), (2, -1)), flat.interval(0.9), rtol=1e-9)


@given(st.integers(1, 6), dfs, seeds, st.sampled_from([0.0, 1.0, 1e4, 1e200]))
def test_one_column_of_a_t_is_a_multivariate_t(n, df, rng, reach):
    loc, row, column = parameters(rng, (n, 1), 10, 3, df)
    x = np.array([point(rng, "full", reach, df, loc, row, column)])
    expect = MultivariateT(df, loc[:, 0], row * column / df).logpdf(x[..., 0])
    assert_allclose(MatrixT(df, loc, row, column).logpdf(x), expect, rtol=1e-12, atol=1e-12)


@given(shapes, seeds)
def test_the_t_tends_to_the_normal(shape, rng):
    loc, row, column = parameters(rng, shape, 10, 3)
    normal, t = MatrixNormal(loc, row, column), MatrixT(1e17, loc, 1e17 * row, column)
    x = normal.rvs(3, rng)
    assert_allclose(t.logpdf(x), normal.logpdf(x), rtol=1e-12, atol=1e-12)
    assert_allclose(t.grad_logpdf(x), normal.grad_logpdf(x), rtol=1e-9)


@given(shapes, dfs, seeds, st.sampled_from(KINDS), st.floats(-3, 250))
def test_the_transpose_of_a_t_is_a_t(shape, df, rng, kind, power):
    loc, row, column = parameters(rng, shape, 10, 3, df)
    x = np.array([point(rng, kind, 10.0**power, df, loc, row, column)])
    dist, turned = MatrixT(df, loc, row, column), MatrixT(df, loc.T, column, row)
    assert_allclose(dist.logpdf(x), turned.logpdf(x.mT), rtol=1e-12, atol=1e-12)


@given(st.data(), shapes, dfs, seeds, st.sampled_from([32, 64]))
def test_finite_points_give_numbers(data, shape, df, rng, width):
    entries = st.floats(allow_nan=False, allow_infinity=False, width=width)
    size, dtype = shape[0] * shape[1], np.dtype(f"float{width}")
    x = np.array(data.draw(st.lists(entries, min_size=size, max_size=size)), dtype)
    x, values = x.reshape(1, *shape), parameters(rng, shape, 1e4, 6)
    t = MatrixT(df, *values).astype(dtype)
    assert np.isfinite(t.logpdf(x)).all()
    assert MatrixNormal(*values).astype(dtype).logpdf(x) < np.inf
    if width == 64:
        assert np.isfinite(t.grad_logpdf(x)).all()


@both_ways
def test_float32_is_accurate_far_out(shape, rng):
    for df, kind, reach in itertools.product([0.1, 1e9], KINDS[:-1], [1.0, 25.0, 1e4, 1e30]):
        values = [value.astype(np.float32) for value in parameters(rng, shape, 4, 2, df)]
        x = np.array([point(rng, kind, reach, df, *values)], np.float32)
        single, double = MatrixT(df, *values), MatrixT(df, *(v.astype(float) for v in values))
        assert_allclose(single.logpdf(x), double.logpdf(x.astype(float)), rtol=1e-5, atol=3e-5)


@pytest.mark.parametrize(
    ("x", "loc", "scale"),
    [
        (2.0**700 * np.outer([1, 3, 7], [5, 3, 11]), 0.0, 1.0),
        ([[0, 0, 0], [0, 1e200, 0], [0, 0, 0]], 0.0, 1.0),
        ([[1.7e308, 1, 2], [3, -1.7e308, 4], [5, 6, 7]], np.diag([-1e308, 1e308, 0]), 1.0),
        ([[1e-150, 2e-150, 0], [0, 3e-150, 1e200], [1e-150, 0, 0]], 0.0, 1e-150),
    ],
    ids=["rank one", "one entry", "x - loc overflows", "W overflows"],
)
def test_extreme_points_need_no_allowance(x, loc, scale, rng):
    _, row, column = parameters(rng, (3, 3), 10, 0)
    values = 2.5, loc + np.zeros((3, 3)), scale * row, scale * column
    dist, x = MatrixT(*values), np.array(x, float)
    assert_allclose(dist.logpdf([x]), oracle(t_logpdf, 1e300, x, *values), rtol=1e-14)
    gradient = dist.loglik_and_grad([x])[1]
    for name, got in gradient._asdict().items():
        with mp.workdps(900):
            expect = np.array(plain(t_gradient(name, exact(x), *map(exact, values))), float)
        assert_allclose(got, expect, rtol=1e-11, atol=1e-14 * abs(expect).max(), err_msg=name)


def crossed(rng, shape, rows, columns, reach, peak=4.0):
    """Return a matrix with huge rows and columns, whose largest entry is where two cross."""
    sizes = np.ones(shape)
    sizes[:rows] = sizes[:, :columns] = reach
    x = sizes * rng.normal(size=shape)
    x[0, 0] = peak * reach
    return x[rng.permutation(shape[0])][:, rng.permutation(shape[1])]


@pytest.mark.parametrize(
    ("shape", "rows", "columns"), [((3, 3), 1, 1), ((3, 5), 1, 1), ((5, 4), 2, 1), ((6, 6), 2, 2)]
)
def test_huge_rows_may_cross_huge_columns(shape, rows, columns, rng):
    values = 2.5, *parameters(rng, shape, 10, 0)
    dist, cases = MatrixT(*values), [(1e6, 4.0), (1e20, 4.0), (1e20, 1e5), (1e100, 4.0), (1.0, 1.0)]
    points = np.array([crossed(rng, shape, rows, columns, *case) for case in cases])
    assert_array_equal(dist.logpdf(points), [dist.logpdf(x) for x in points])
    assert_array_equal(dist.grad_logpdf(points), [dist.grad_logpdf(x) for x in points])
    for x in points:
        assert_allclose(dist.logpdf(x), oracle(t_logpdf, 1e110, x, *values), rtol=1e-14)
        for name, got in dist.loglik_and_grad(x)[1]._asdict().items():
            expect = oracle(functools.partial(t_gradient, name), 1e110, x, *values)
            assert_allclose(got, expect, rtol=1e-9, err_msg=name)
    points = points[[0, 1, 2]].astype(np.float32)
    single = dist.astype(np.float32)
    assert_allclose(single.logpdf(points), dist.logpdf(points.astype(float)), rtol=1e-5)


def test_far_gradients_with_ill_conditioned_scales(rng):
    # The outlier removes a row and a column, and what is left is well conditioned.
    for df in 1.0, 1e8, 1e15:
        values = df, *parameters(rng, (2, 2), 1e8, 3, df)
        x = point(rng, "entry", 1e17, *values)
        expect = oracle(functools.partial(t_gradient, "x"), 1e17, x, *values)
        assert_allclose(MatrixT(*values).grad_logpdf([x])[0], expect, rtol=1e-11)


def test_a_far_column_leaves_the_other_variances_their_gradient(rng):
    values = 1e15, np.zeros((3, 3)), np.eye(3), np.diag([1.0, 2.0, 3.0])
    x = 1e-7 * rng.normal(size=(3, 3)) + [1e9, 0, 0]
    expect = oracle(functools.partial(t_gradient, "colscale"), 1e9, x, *values)
    assert_allclose(MatrixT(*values).loglik_and_grad([x])[1].colscale, expect, rtol=1e-9)


@both_ways
def test_far_points_leave_their_neighbours_alone(shape, rng):
    values = 0.5, *parameters(rng, shape, 10, 1)
    dist = MatrixT(*values)
    cases = itertools.product([1.0, 1e3, 1e20, 1e200, 0.1], KINDS)
    x = np.array([point(rng, kind, reach, *values) for reach, kind in cases])
    assert_array_equal(dist.logpdf(x), [dist.logpdf(each) for each in x])
    assert_array_equal(dist.grad_logpdf(x), [dist.grad_logpdf(each) for each in x])
    each = [dist.loglik_and_grad(one)[1] for one in x]
    for got, parts in zip(dist.loglik_and_grad(x)[1], zip(*each, strict=True), strict=True):
        assert_allclose(got, np.sum(parts, axis=0), rtol=1e-11)


def test_a_determinant_may_overflow():
    x, identity = np.array([30 * np.eye(120, 110)]), Covariance.from_diagonal(np.ones(120))
    dist = MatrixT(3.0, 0 * x[0], identity, np.eye(110))
    assert_allclose(dist.log_weight(x), -116 * 110 * np.log(901), rtol=1e-14)


@pytest.mark.slow
@both_ways
@pytest.mark.parametrize("family", [MatrixNormal, MatrixT])
def test_every_form_of_a_matrix_gives_the_same(family, shape, rng):
    def forms(matrix):
        """Yield each form, and what turns the gradient in the matrix into the one in that form."""
        L, diagonal = np.linalg.cholesky(matrix), np.diag(matrix)
        yield matrix, Covariance.from_cholesky(L), lambda G: np.tril(2 * G @ L)
        yield (
            matrix,
            Covariance.from_precision(np.linalg.inv(matrix)),
            lambda G: -matrix @ G @ matrix,
        )
        yield np.diag(diagonal), Covariance.from_diagonal(diagonal), np.diag

    loc, row, column = parameters(rng, shape, 10, 1)
    lead = (3.0, loc) if family is MatrixT else (loc,)
    x = np.array([point(rng, "entry", reach, 3.0, loc, row, column) for reach in (0, 1, 1e5)])
    for (S, left, to_left), (O, right, to_right) in itertools.product(forms(row), forms(column)):  # noqa: E741
        full, dist = family(*lead, S, O), family(*lead, left, right)
        assert_allclose(dist.logpdf(x), full.logpdf(x), rtol=1e-12)
        assert_allclose(dist.grad_logpdf(x), full.grad_logpdf(x), rtol=1e-9)
        assert_allclose(dist.rvs(3, 1), full.rvs(3, 1), rtol=1e-10)
        assert_allclose(dist.var, full.var, rtol=1e-13)
        expect, got = full.loglik_and_grad(x[:2])[1], dist.loglik_and_grad(x[:2])[1]
        assert_allclose(got[-2], to_left(expect[-2]), rtol=1e-9)
        assert_allclose(got[-1], to_right(expect[-1]), rtol=1e-9)


@both_ways
def test_the_plain_kernels_take_cholesky_factors(shape, rng):
    loc, row, column = parameters(rng, shape, 10, 3)
    factors = np.linalg.cholesky(row), np.linalg.cholesky(column)
    for reach in 0.0, 1e6, 1e200, np.nan:
        x = point(rng, "entry", reach, 3.0, loc, row, column)
        expect = MatrixNormal(loc, row, column).logpdf(x), MatrixT(3.0, loc, row, column).logpdf(x)
        assert_allclose(plain_logpdfs(x, loc, *factors, np.empty(10 * x.size)), expect, rtol=1e-12)


@numba.njit
def plain_logpdfs(x, loc, L_row, L_col, work):
    normal = matrix_normal.logpdf(x, loc, L_row, L_col, work)
    return normal, matrix_t.logpdf(x, 3, loc, L_row, L_col, work)


def test_the_densities_integrate_to_one():
    # The trapezoid rule, in a variable that makes power tails exponential.
    t = np.linspace(-3.0, 3.0, 31)
    grid = np.stack(np.meshgrid(t, t, t, t), axis=-1).reshape(-1, 2, 2)
    weights = np.prod(0.2 * 0.5 * np.cosh(grid), axis=(1, 2))
    x = M + 0.5 * np.sinh(grid)
    for dist in MatrixNormal(M, A / 4, C), MatrixT(12.0, M, 2 * A, C):
        assert_allclose(np.exp(dist.logpdf(x)) @ weights, 1, rtol=1e-4)


@both_ways
def test_normal_draws_are_white_once_whitened(shape, rng):
    values = parameters(rng, shape, 100, 3)
    W = whitened(MatrixNormal(*values).rvs(40_000, rng), *values).reshape(40_000, -1)
    assert_allclose(W.T @ W / len(W), np.eye(W.shape[1]), atol=0.03)
    assert stats.kstest(np.square(W).sum(1), stats.chi2(W.shape[1]).cdf).pvalue > 1e-3


@both_ways
@pytest.mark.parametrize("df", [0.1, 1.0, 6.0, 1e15])
def test_every_bilinear_form_of_a_t_is_students_t(shape, df, rng):
    loc, row, column = parameters(rng, shape, 10, 0, df)
    x = MatrixT(df, loc, row, column).rvs(20_000, rng) - loc
    for _ in range(3):
        a, b = (rng.normal(size=d) for d in shape)
        scale = np.sqrt((a @ row @ a) * (b @ column @ b) / df)
        assert stats.kstest(a @ x @ b / scale, stats.t(df).cdf).pvalue > 1e-4


@both_ways
@pytest.mark.parametrize("df", [0.7, 6.0])
def test_the_determinant_of_t_draws_is_wilks_lambda(shape, df, rng):
    # One chi-square shared by all entries would pass the test above, but not this one.
    (n, p), dist = shape, MatrixT(df, *parameters(rng, shape, 10, 2))
    logdet = -2 * dist.log_weight(dist.rvs(20_000, rng)) / (df + n + p - 1)
    betas = rng.beta((df + np.arange(p)) / 2, n / 2, (20_000, p))
    assert stats.ks_2samp(logdet, -np.log(betas).sum(1)).pvalue > 1e-3


@pytest.mark.parametrize(("dtype", "df"), [(np.float32, 0.02), (np.float64, 0.002)])
def test_draws_reach_the_largest_float_as_often_as_they_should(dtype, df, rng):
    x = MatrixT(df, 0 * M, A / 1e12, C).astype(dtype).rvs(40_000, rng)
    assert np.isfinite(x).all()
    reach = np.log(float(np.finfo(dtype).max)) - np.log(A[0, 0] / 1e12 * C[0, 0]) / 2
    expect = np.exp(-df * reach - special.betaln(df / 2, 0.5)) * 2 / df
    assert_allclose(np.mean(abs(x[:, 0, 0]) == np.finfo(dtype).max), expect, atol=0.008)


def test_moments_and_intervals_of_the_t():
    df = np.array([0.5, 1.0, 1.5, 2.0, 5.0])
    dist, square = MatrixT(df, M, A, C), np.outer(np.diag(A), np.diag(C))
    assert_array_equal(dist.mean[:, 1, 0], [np.nan, np.nan, 3.5, 3.5, 3.5])
    assert_allclose(dist.var[:, 1, 0], [np.nan, np.nan, np.inf, np.inf, square[1, 0] / 3])
    assert_allclose(dist.std**2, dist.var)
    entries = stats.t(df[:, None, None], M, np.sqrt(square / df[:, None, None]))
    assert_allclose(dist.interval(0.9), entries.interval(0.9), rtol=1e-9)
    assert dist.interval([[0.5], [0.9], [1.0]])[0].shape == (3, 5, 2, 2)


def test_std_stays_finite_where_var_overflows():
    huge = 1e200 * np.eye(2)
    for dist in MatrixNormal(M, huge, huge), MatrixT(3.0, M, huge, huge):
        assert_array_equal(dist.var, np.inf)
        assert_allclose(dist.std, 1e200)
        assert np.isfinite(dist.error_bars()).all()


def test_rows_and_columns_broadcast_apart(rng):
    rows, columns = np.array([A, C])[:, None], np.array([A, C, A + C])
    x = rng.normal(size=(2, 2))
    dist = MatrixNormal(M, rows, columns)
    assert dist.batch_shape == dist.entropy().shape == dist.var.shape[:2] == (2, 3)
    assert_allclose(dist.logpdf(x)[1, 2], MatrixNormal(M, C, A + C).logpdf(x), rtol=1e-14)
    assert_allclose(dist.error_bars()[1][1, 2], MatrixNormal(M, C, A + C).error_bars()[1])


def test_bad_input_is_refused():
    with pytest.raises(ValueError, match="df must be positive and finite"):
        MatrixT(np.inf, M, A, C)
    with pytest.raises(ValueError, match=r"colscale is singular .* full rank"):
        MatrixT(3.0, M, A, Covariance.from_diagonal([1.0, 0.0]))
    with pytest.raises(ValueError, match=r"mean has shape \(2, 3\), but rowcov has shape \(3, 3\)"):
        MatrixNormal(np.zeros((2, 3)), np.eye(3), A)
    with pytest.raises(ValueError, match=r"mean has shape \(2,\)"):
        MatrixNormal(np.zeros(2), A, [[1.0]])
    with pytest.raises(ValueError, match=r"x has shape \(3, 2\), but a point has shape \(2, 3\)"):
        MatrixT(3.0, np.zeros((2, 3)), A, np.eye(3)).logpdf(np.zeros((3, 2)))


def test_the_gradient_at_a_bad_point_is_nan():
    x = np.zeros((3, 2, 2))
    x[0, 1, 0], x[1, 0, 1] = np.inf, np.nan
    gradient = MatrixT(3.0, M, A, C).grad_logpdf(x)
    assert np.isnan(gradient[:2]).all()
    assert np.isfinite(gradient[2]).all()
