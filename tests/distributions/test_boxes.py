"""Joint probabilities."""

import json
import pickle
from pathlib import Path

import cloudpickle
import dask.array as da
import numba
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import nbdist
from nbdist import AccuracyWarning, Covariance, MultivariateNormal, MultivariateT
from tests.table import S3, T3, TABLE, U3, V3

BOXES = json.loads((Path(__file__).parents[1] / "references" / "boxes.json").read_text())
DIST = MultivariateNormal(U3, S3)
X = DIST.rvs(20, rng=0)


def error_of(box, rtol=1e-4):
    """Return the error in a log-probability, and whether it should have all its digits."""
    df, f, lower, upper, units, expect = (np.array(each, float) for each in box.values())
    S = (np.outer(f, f) + np.diag(1 - f * f)) * np.outer(units, units)
    dist = MultivariateNormal(0 * f, S) if df == np.inf else MultivariateT(df, 0 * f, S)
    got = dist.logcdf(upper * units, lower=lower * units, rtol=rtol)
    is_exact = len(f) <= (2 if df == np.inf else 1)
    return abs(got - expect) / (1 + 1e-3 * abs(expect) * is_exact), is_exact  # a log has an ulp too


@pytest.mark.parametrize("box", BOXES, ids=lambda box: f"{box['df']}-{len(box['units'])}")
def test_against_mpmath(box):
    error, is_exact = error_of(box)
    assert error < (1e-10 if is_exact else 1e-4)


def test_a_finer_tolerance():
    assert max(error_of(box, 1e-6)[0] for box in BOXES if len(box["units"]) in (3, 5)) < 1e-6


def test_general_matrices(rng):
    """The chances of all the orthants add up to 1, and three dimensions have a closed form."""
    for d in 3, 5:
        A = rng.normal(size=(d, d + 1)) * 10.0 ** rng.uniform(-8, 8, (d, 1))
        signs = np.indices([2] * d).reshape(d, -1).T
        for dist in MultivariateNormal(A[:, 0], A @ A.T), MultivariateT(1.5, A[:, 0], A @ A.T):
            each = dist.cdf(np.where(signs, np.inf, 0), lower=np.where(signs, 0, -np.inf))
            assert_allclose(each.sum(), 1, 5e-5)
    R = S3 / np.outer(DIST.std, DIST.std)
    assert_allclose(DIST.cdf(U3), 1 / 8 + np.arcsin(np.triu(R, 1)).sum() / (4 * np.pi), 1e-4)


@pytest.mark.parametrize("shape", [(3, 1), (3, 2), (5, 2), (6, 4)])
@pytest.mark.parametrize("noise", [0.0, 1e-4])
def test_singular_matrices_match_their_draws(shape, noise, rng):
    A, n = rng.normal(size=shape), 400_000
    dist = MultivariateNormal(np.zeros(len(A)), A @ A.T + noise**2 * np.eye(len(A)))
    x = dist.rvs(n, rng)
    for lower in -np.inf, x[0] - 2 * dist.std:
        fraction = np.all((x > lower) & (x <= x[0] + dist.std), 1).mean()
        assert abs(dist.cdf(x[0] + dist.std, lower=lower) - fraction) < 5 * np.sqrt(fraction / n)


@pytest.mark.parametrize("gap", [1e-3, 1e-6, 1e-9])
def test_thin_wedges(gap):
    R = ((1 - gap) + gap * np.eye(3)) * np.outer([1, 1, -1], [1, 1, -1])
    angle = 2 * np.arcsin(np.sqrt((1 - R[0, 1]) / 2))
    assert_allclose(MultivariateNormal(0 * U3, R).cdf(0 * U3), angle / (4 * np.pi), 1e-4)
    assert_allclose(MultivariateT(4, [0, 0], R[1:, 1:]).cdf([0, 0]), angle / (2 * np.pi), 1e-4)
    skewed = nbdist.MultivariateSkewNormal([gap**-0.5, 0], [0, 0], np.eye(2))
    assert_allclose(skewed.cdf([0, 0]), np.arctan(gap**0.5) / (2 * np.pi), 1e-4)


def test_a_small_triangle_and_the_largest_limits():
    dist = MultivariateNormal(0 * U3, [[1, 0, -1], [0, 1, -1], [-1, -1, 2]])
    assert_allclose(dist.cdf([0, 0, 1e-4]), 1e-8 / (4 * np.pi), 1e-4)
    heavy = MultivariateT(3, 0 * U3, 0.5 + 0.5 * np.eye(3))
    assert_allclose(heavy.cdf([1.7e308] * 3, lower=0), 1 / 4, 1e-4)
    with pytest.warns(AccuracyWarning):
        nbdist.MultivariateExtendedSkewNormal([1, 0, 0], 0 * U3, np.eye(3), -1e7).cdf(
            [np.inf, 0, 0]
        )


def test_empty_boxes_constants_and_nan():
    x = np.array([U3, U3, [np.nan, 0, 0], [-np.inf, 0, 0], [np.inf] * 3, U3])
    lower = np.array([U3, U3 + [-1, 1, -1], -V3, -V3, [-np.inf] * 3, [0, np.nan, 0]])
    assert_array_equal(DIST.cdf(x, lower=lower), [0, 0, np.nan, 0, 1, np.nan])
    flat = MultivariateNormal([0.0, 1.0], np.diag([1.0, 0.0]))
    assert_allclose(
        flat.cdf([[0, 1], [0, 0.9], [0, 2]], lower=[[-np.inf, 0]] * 2 + [[-9, 1]]), [0.5, 0, 0]
    )
    opposed = MultivariateNormal(np.zeros(3), [[1, -1, 0], [-1, 1, 0], [0, 0, 1]])
    assert opposed.cdf([-1.0, 0.5, 0.0]) == 0
    assert_allclose(opposed.cdf([1.0, 0.5, 0.0]), (special.ndtr(1) - special.ndtr(-0.5)) / 2, 1e-4)
    assert_allclose(DIST.cdf([np.inf, 0.3, 1.0]), DIST.marginal([1, 2]).cdf([0.3, 1.0]), 1e-13)


@pytest.mark.parametrize("row", [r for r in TABLE if r.has("project")], ids=lambda row: row.name)
def test_every_family_matches_its_draws_and_its_marginal(row):
    dist = row.make()
    x, upper = dist.rvs(200_000, rng=0), dist.mean + dist.std
    fraction = np.all((x <= upper) & (x > upper - 3), 1).mean()
    assert abs(dist.cdf(upper, lower=upper - 3) - fraction) < 5 * np.sqrt(fraction / len(x))
    far = dist.mean[1] - 30 * dist.std[1]
    assert_allclose(dist.logcdf([np.inf, far, np.inf]), dist.project(1).logcdf(far), 0, 1e-4)
    assert_array_equal(row.batch().cdf(upper), [dist.cdf(upper), row.make(1).cdf(upper)])


def test_a_point_always_gives_the_same_bits():
    @numba.njit
    def compiled(mean, cov, x):
        dist = MultivariateNormal(mean, cov)
        return dist.logcdf(x), dist.cdf(x[3], lower=x[3] - 1, rtol=1e-3), dist.logcdf(x, lower=-9)

    expect = DIST.logcdf(X)
    assert_array_equal([DIST.logcdf(point) for point in X], expect)
    threads = numba.get_num_threads()
    try:
        numba.set_num_threads(1)
        assert_array_equal(DIST.logcdf(X[::-1])[::-1], expect)
    finally:
        numba.set_num_threads(threads)
    found = compiled(U3, S3, X)
    assert_array_equal(found[0], expect)
    assert found[1] == DIST.cdf(X[3], lower=X[3] - 1, rtol=1e-3)
    assert_array_equal(found[2], DIST.logcdf(X, lower=-9))
    assert np.isnan(compiled(U3, -S3, X)[0]).all()
    with pytest.raises(ValueError, match="does not fit"):
        compiled(U3, S3, X[:, :2].copy())


@pytest.mark.parametrize(("level", "rtol"), [(0.5, 1e-4), (-30.0, 1e-4), (0.5, 3e-6)])
def test_threads_that_share_one_box_change_no_bit(level, rtol):
    dist, x = MultivariateNormal(np.zeros(7), np.eye(7) + 0.5), level + np.arange(7) / 7
    many = dist.logcdf(np.tile(x, (8, 1)), rtol=rtol)  # each of these has one thread
    assert_array_equal(many, np.full(8, dist.logcdf(x, rtol=rtol)))


@pytest.mark.slow
@pytest.mark.parametrize("row", [r for r in TABLE if r.has("project")], ids=lambda row: row.name)
def test_batches_and_float32_under_njit(row):
    compiled = numba.njit(lambda dist, x: dist.logcdf(x))
    for dist, x in (row.batch(), X[:, None]), (row.make().astype("f"), X.astype("f")):
        assert_array_equal(compiled(dist, x), dist.logcdf(x), strict=True)


@pytest.mark.slow
def test_other_forms_of_a_matrix(rng):
    forms = Covariance.from_low_rank(T3[:, :1], U3**2), Covariance.from_diagonal(U3**2)
    for cov in *forms, Covariance.from_precision(T3), Covariance(T3).scaled(2.0):
        assert_allclose(
            MultivariateT(3.0, U3, cov).cdf(X), MultivariateT(3.0, U3, cov.matrix).cdf(X), 2e-4
        )
    t = np.linspace(0, 1, 30)
    smooth = MultivariateNormal(0 * t, np.exp(-np.square(t - t[:, None])))
    assert abs(smooth.cdf(1 + 0 * t) - np.all(smooth.rvs(10**6, rng) < 1, 1).mean()) < 2e-3


def test_data_as_users_hold_it():
    named = MultivariateNormal(pd.Series(U3, list("abc")), S3)
    frame, expect = pd.DataFrame(X, columns=list("abc")), DIST.cdf(X, lower=X - U3**2)
    assert_array_equal(
        named.cdf(frame[list("cab")], lower=(frame - U3**2)[::-1][list("bca")])[:], expect
    )
    assert_array_equal(DIST.cdf(da.from_array(X, chunks=(7, 2)), lower=X - U3**2).compute(), expect)
    assert DIST.cdf([1, 0, 2]) == DIST.cdf([1.0, 0.0, 2.0])
    assert DIST.astype("f").cdf(X.astype("f")).dtype == np.float32
    assert DIST.cdf(X[:0]).shape == (0,)


def test_results_line_up_with_the_rows_of_x():
    frame = pd.DataFrame(X, columns=list("abc"))
    expect = DIST.cdf(X, lower=X - U3**2)
    assert_array_equal(DIST.cdf(frame[::-1], lower=frame - U3**2), expect[::-1])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_dask_blocks_meet_their_own_parameters_and_lower_limits(dtype):
    batch = MultivariateT([3.0, 4.0, 5.0], [U3, V3, -U3], S3).astype(dtype)
    x = X[:12].reshape(4, 3, 3).astype(dtype)
    for upper, lower in (x, x[:, :1] - 3), (x[:, :1], -9), (x[0, 0], x - 3):
        lazy = batch.logcdf(da.from_array(upper, chunks=2), lower=lower)
        expect = batch.logcdf(upper, lower=lower)
        assert (lazy.shape, lazy.dtype) == (expect.shape, dtype)
        assert_array_equal(lazy.compute(), expect, strict=True)


def test_dask_rows_of_unknown_number():
    x = da.from_array(X, chunks=(7, 3))
    assert_array_equal(DIST.cdf(x[x[:, 0] > 1]).compute(), DIST.cdf(X[X[:, 0] > 1]))
    with pytest.raises(ValueError, match="must be known"):
        DIST.cdf(x[x[:, 0] > 1], lower=X - 1)


def test_python_numbers_beside_float32_give_the_same_bits_under_njit():
    compiled = numba.njit(lambda dist, x: dist.cdf(x, lower=-2))
    for df in 4.3, 1e-50:  # float32 cannot hold the second
        dist = MultivariateT(df, np.float32([0.1]), np.float32([[2.3]]))
        assert compiled(dist, np.ones(1)) == dist.cdf(np.ones(1), lower=-2)


def test_it_travels_to_other_processes():
    lazy = DIST.cdf(da.from_array(X, chunks=(7, 3)))
    assert_array_equal(pickle.loads(cloudpickle.dumps(lazy)).compute(), DIST.cdf(X))


def test_refusals():
    wide = MultivariateNormal(np.zeros(1001), Covariance.from_diagonal(np.ones(1001)))
    with pytest.raises(ValueError, match="at most 1000"):
        wide.cdf(np.zeros(1001))
    for options, cause in ({"rtol": 0}, "rtol"), ({"lower": [0, 0]}, "lower has shape"):
        with pytest.raises(ValueError, match=cause):
            DIST.cdf(U3, **options)
    with pytest.raises(ValueError, match="x has shape"):
        DIST.cdf([0.0, 0.0])


@pytest.mark.slow
def test_a_missed_tolerance_warns():
    dist = nbdist.MultivariateNormal(np.zeros(30), np.eye(30) + 1)
    with pytest.warns(AccuracyWarning, match=r"estimated at \d.\de-\d\d, not 1e-12"):
        assert_allclose(dist.cdf(np.zeros(30), rtol=1e-12), 1 / 31, 1e-8)
