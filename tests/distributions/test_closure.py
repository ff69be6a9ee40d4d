"""Marginals, conditionals and affine maps, against density ratios and quadrature."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from nbdist import MESN, Covariance
from nbdist import MultivariateExtendedSkewNormal as Extended
from nbdist import MultivariateNormal as Normal
from nbdist import MultivariateSkewNormal as Plain
from nbdist import MultivariateT as T

ALPHA, LOC = np.array([1.5, -2.0, 0.5, 3.0]), np.array([0.3, -1.0, 2.0, 0.5])
ROOT = np.array([[1.5, 0, 0, 0], [0.5, 1, 0, 0], [-0.4, 0.3, 2, 0], [0.2, -0.6, 0.7, 0.8]])
SCALE = ROOT @ ROOT.T
FORMS = {
    "matrix": lambda: SCALE,
    "cholesky": lambda: Covariance.from_cholesky(ROOT),
    "precision": lambda: Covariance.from_precision(np.linalg.inv(SCALE)),
    "diagonal": lambda: Covariance.from_diagonal(np.diag(SCALE)),
}
SEEDS = st.integers(0, 2**32)


def make(cls, scale=SCALE, loc=LOC, alpha=ALPHA, tau=-1.3):
    first = {Normal: (), T: (4.5,)}.get(cls, (alpha,))
    return cls(*first, loc, scale, *[tau] * (cls in (Extended, MESN)))


def rank(dist):
    return dist._values[dist._matrix].rank


@pytest.fixture(params=[Normal, T, Plain, Extended, MESN], ids=lambda cls: cls.__name__)
def cls(request):
    return request.param


@pytest.fixture(params=FORMS)
def dist(cls, request):
    return make(cls, FORMS[request.param]())


@pytest.mark.parametrize("fixed", [[2], [3, 0], [1, -1, 0]])
def test_a_conditional_is_the_joint_over_the_marginal(dist, cls, fixed):
    x = dist.rvs(9, rng=0)
    marginal, conditional = dist.marginal(fixed), dist.conditional(fixed, x[:, fixed])
    assert (type(marginal), marginal.event_shape) == (cls, (len(fixed),))
    assert type(conditional) is (Extended if cls is Plain else cls)
    assert conditional.batch_shape == (9,)
    product = marginal.logpdf(x[:, fixed]) + conditional.logpdf(np.delete(x, fixed, 1))
    assert_allclose(product, dist.logpdf(x), rtol=1e-13)


def test_a_marginal_is_the_integral_over_the_rest(dist):
    s = np.linspace(-7, 7, 2801)
    x = np.tile(dist.mean + 0.3, (len(s), 1))
    x[:, 1] = np.sinh(s)
    expect = dist.pdf(x) @ np.cosh(s) * 0.005
    assert_allclose(dist.marginal([3, 0, 2]).pdf(x[0, [3, 0, 2]]), expect, rtol=1e-11)


def test_an_affine_map_changes_variables(dist, cls, rng):
    A, b, x = rng.normal(size=(4, 4)), rng.normal(size=4), dist.rvs(9, rng=0)
    image = dist.affine(A, b)
    assert type(image) is cls
    expect = dist.logpdf(x) - np.linalg.slogdet(A)[1]
    assert_allclose(image.logpdf(x @ A.T + b), expect, rtol=1e-11)
    part, y = dist.affine(A[:2], b[:2]), x @ A[:2].T + b[:2]
    assert_allclose(part.logpdf(y), image.marginal([0, 1]).logpdf(y), rtol=1e-11)
    assert_allclose(part.mean, A[:2] @ dist.mean + b[:2], rtol=1e-12)
    assert_allclose(part.cov, A[:2] @ dist.cov @ A[:2].T, rtol=1e-12)


@pytest.mark.parametrize("tau", [-30.0, 30.0])
def test_large_alphas_and_mixed_units(cls, tau):
    units = np.array([1e-9, 1e7, 1.0, 1e12])
    alpha = 300 * ALPHA * (units if cls is MESN else 1)
    dist = make(cls, SCALE * np.outer(units, units), LOC * units, alpha, tau)
    x, fixed = dist.rvs(9, rng=0), [3, 0]
    product = dist.marginal(fixed).logpdf(x[:, fixed])
    product += dist.conditional(fixed, x[:, fixed]).logpdf(x[:, 1:3])
    assert_allclose(product, dist.logpdf(x), rtol=1e-11)
    plain = dist.affine(np.diag(1 / units)).logpdf(x / units) - np.log(units).sum()
    assert_allclose(plain, dist.logpdf(x), rtol=1e-11)


def test_a_conditional_variance_below_rounding_stays_positive():
    dist = Normal(np.zeros(2), Covariance.from_cholesky([[1.0, 0.0], [1.0, 1e-12]]))
    assert_allclose(dist.conditional([0], [0.5]).std, 1e-12, rtol=1e-14)
    assert_allclose(dist.conditional([1], [0.5]).std, 1e-12, rtol=1e-3)


def test_batches_are_their_elements(cls, rng):
    scales, locs = np.array([SCALE, SCALE + np.eye(4)]), rng.normal(size=(3, 1, 4))
    batch = make(cls, scales, locs, np.array([ALPHA, -ALPHA]), [0.5, -1.3])
    element, y = make(cls, scales[1], locs[2, 0], -ALPHA), np.array([0.4, -0.2])
    A, values = rng.normal(size=(5, 1, 1, 2, 4)), rng.normal(size=(5, 1, 1, 2))
    for got, expect in [
        (batch.marginal([2, 1])[2, 1], element.marginal([2, 1])),
        (batch.conditional([2, 1], values)[4, 2, 1], element.conditional([2, 1], values[4, 0, 0])),
        (batch.affine(A, values)[4, 2, 1], element.affine(A[4, 0, 0], values[4, 0, 0])),
    ]:
        assert_allclose(got.logpdf(y), expect.logpdf(y), rtol=1e-13)
    assert element.conditional([0], np.empty((0, 1))).batch_shape == (0,)


def test_float32_stays_float32(dist):
    single, A, y = dist.astype(np.float32), np.float32(ROOT[2:]), np.float32([0.4, -0.2])
    for operation in (
        lambda each: each.marginal([2, 1]),
        lambda each: each.conditional([2, 1], y),
        lambda each: each.affine(A, 1.0),
    ):
        result = operation(single)
        assert (result.dtype, operation(dist).dtype) == (np.float32, np.float64)
        assert_allclose(result.logpdf(y), operation(dist).logpdf(y), rtol=1e-5)
        assert pickle.loads(pickle.dumps(result)).logpdf(y) == result.logpdf(y)
    assert single.conditional([0], [1.0]).dtype == single.affine(ROOT).dtype == np.float64


def test_ways_to_name_coordinates(cls):
    dist = make(cls)
    assert repr(dist.marginal(slice(1, 3))) == repr(dist.marginal(np.uint8([1, 2])))
    assert repr(dist.conditional(-1, 0.5)) == repr(dist.conditional([3], [0.5]))
    assert repr(dist.conditional([], [])) == repr(dist)


def test_a_t_with_infinite_df_conditions_as_the_normal():
    got, expect = (d.conditional([1], [9.0]) for d in (T(np.inf, LOC, SCALE), make(Normal)))
    assert_allclose(got.logpdf(LOC[:3]), expect.logpdf(LOC[:3]), rtol=1e-14)


@pytest.mark.parametrize(
    ("method", "args", "message"),
    [
        ("marginal", ([1, -3],), "1 is repeated"),
        ("marginal", ([0, 4],), "index 4 is out of range for 4"),
        ("marginal", ([-5],), "index -5 is out of range"),
        ("marginal", ([],), "at least one"),
        ("marginal", ([[0, 1]],), "flat"),
        ("conditional", ([2, 2], [0, 0]), "2 is repeated"),
        ("conditional", (range(4), LOC), "leave at least one"),
        ("conditional", ([0], [1, 2]), r"values has shape \(2,\), but indices has shape \(1,\)"),
        ("conditional", ([0], [[1], [np.nan]]), r"values must be finite, not nan at index \(1"),
        ("affine", (LOC,), r"A has shape \(4,\)"),
        ("affine", (np.eye(3),), r"A has shape \(3, 3\)"),
        ("affine", (ROOT, [1, 2]), r"b has shape \(2,\)"),
        ("affine", (ROOT, np.inf), "b must be finite"),
    ],
)
def test_bad_input(cls, method, args, message):
    with pytest.raises(ValueError, match=message):
        getattr(make(cls), method)(*args)


@pytest.mark.parametrize("indices", [[0.0], ["a"]])
def test_indices_are_integers(indices):
    with pytest.raises(TypeError, match="integers"):
        make(Normal).marginal(indices)


def test_dependent_rows_give_a_singular_matrix_or_an_error(cls, rng):
    A = rng.normal(size=(3, 2)) @ rng.normal(size=(2, 4)) * [[1e-8], [1.0], [1e8]]
    if cls in (Normal, T):
        for matrix in A, np.float32(A):
            image = make(cls).affine(matrix)
            assert rank(image) == 2
            assert np.isfinite(image.logpdf(make(cls).rvs(99, rng=0) @ matrix.T)).all()
    else:
        with pytest.raises(ValueError, match="rows of A depend on each other"):
            make(cls).affine(A)


def test_a_singular_mesn(rng):
    dist = MESN(ALPHA, LOC, SCALE, 0.5, singular="moments")
    A = np.vstack([np.eye(4), rng.normal(size=(2, 4))])
    image = dist.affine(A)
    assert_allclose(image.cov, A @ dist.cov @ A.T, atol=1e-12)
    assert_allclose(image.marginal([0, 1]).logpdf([1, 2]), dist.marginal([0, 1]).logpdf([1, 2]))
    got, expect = image.conditional([0, 1], [1, 2]), dist.conditional([0, 1], [1, 2])
    assert_allclose(got.marginal([0, 1]).logpdf([3, 4]), expect.logpdf([3, 4]), rtol=1e-11)
    with pytest.raises(ValueError, match="given coordinates must have full rank"):
        MESN(ALPHA[:3], LOC[:3], [[1, 1, 0], [1, 1, 0], [0, 0, 1]], 0, "moments").conditional(
            [0, 1], [0, 0]
        )


@settings(max_examples=40)
@given(SEEDS, st.sampled_from([Normal, T]), st.sampled_from([np.float32, np.float64]))
def test_units_and_rounding_change_no_rank(seed, cls, dtype):
    rng = np.random.default_rng(seed)
    # Coordinate 2 follows from 0 and 1, and 3 is constant. Two more dimensions lie in the rest.
    F = np.vstack([ROOT[:2], rng.uniform(0.3, 1, 2) @ ROOT[:2], np.zeros(4), ROOT[2:], ROOT.sum(0)])
    F = F @ np.linalg.qr(rng.normal(size=(4, 4)))[0]
    units = 10 ** rng.uniform(-6, 6, 7)
    scale = F @ F.T * np.outer(units, units)
    dist, tolerance = make(cls, dtype(scale), dtype(units)), 3e3 * np.finfo(dtype).eps
    x = dist.rvs(5, rng=0)
    assert [rank(dist.marginal(kept)) for kept in ([0, 1, 2, 3], [2, 4], range(7))] == [2, 2, 4]

    # The redundant coordinates add nothing, and are fixed by the others.
    few, many = dist.conditional([0, 1], x[:, :2]), dist.conditional(range(4), x[:, :4])
    assert_array_equal([rank(few), rank(many)], 2)
    assert_array_equal(few.var[:, :2], 0)
    assert_allclose(few.mean / units[2:], np.c_[x[:, 2:4], many.mean] / units[2:], atol=tolerance)
    assert_allclose(few.var[:, 2:], many.var, rtol=tolerance)
    assert np.isfinite(many.logpdf(x[:, 4:])).all()
    full = make(cls, scale[np.ix_([0, 1, 4], [0, 1, 4])], units[[0, 1, 4]])
    expect = full.conditional([0, 1], x[:, :2]).logpdf(x[:, [4]])
    assert_allclose(many.marginal([0]).logpdf(x[:, [4]]), expect, atol=tolerance)

    for moved in 2, 3:
        values = x[:, :4].copy()
        values[1, moved] += 0.1 * units[moved]
        with pytest.raises(ValueError, match="values at index 1 are off the support"):
            dist.conditional(range(4), values)
    point = dist.conditional([0, 1, 4, 5], x[0, [0, 1, 4, 5]])
    assert (point.rank, point.logpdf(x[0, [2, 3, 6]])) == (0, 0)


def test_a_zero_variance_on_the_diagonal():
    dist = T(3.0, LOC, Covariance.from_diagonal([0.0, 4.0, 0.0, 1.0]))
    conditional = dist.conditional([0, 1], [0.3, 5.0])
    assert conditional.df == 4
    assert_allclose(conditional.scale, np.diag([0, 3]), rtol=1e-15)
    with pytest.raises(ValueError, match="off the support"):
        dist.conditional([0], [0.31])
    assert dist.marginal([0, 2]).rank == dist.affine(0 * ROOT).rank == 0


def test_a_batch_of_mixed_ranks_and_the_singular_mode():
    cov = np.array([np.eye(3) + 1, [[1, 1, 0], [1, 1, 0], [0, 0, 1]]])
    dist = Normal(np.zeros(3), cov, singular="spark")
    conditional = dist.conditional([0], [3.0])
    assert conditional.singular == "spark"
    assert_array_equal(rank(conditional), [2, 1])
    assert_allclose(conditional.mean, [[1.5, 1.5], [3, 0]], atol=1e-14)
    assert_allclose(conditional.cov, [[[1.5, 0.5], [0.5, 1.5]], [[0, 0], [0, 1]]], atol=1e-14)
