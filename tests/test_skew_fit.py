import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import nbdist
from nbdist import FitWarning
from tests.table import TABLE
from tests.test_fit import SN, WINE, bounds, quietly
from tools import held_out

each_family = pytest.mark.parametrize("cls", held_out.FAMILIES, ids=lambda cls: cls.__name__)
SPLIT = np.split(WINE[np.random.default_rng(0).permutation(178)][:, [6, 8]], [124])


def over_skewed(cls, rows=60):
    rng = np.random.default_rng(1)
    x = np.column_stack([rng.exponential(size=rows), rng.normal(size=rows)])
    return x @ [[1.0, 0.5], [0.0, 1.0]] if cls.event_axes else x[:, 0]


def penalized(cls, *args, **fixed):
    with pytest.warns(FitWarning, match="shrunk by a penalty.*penalize=False") as caught:
        dist = cls.fit(*args, **fixed)
    assert "converge" not in str(caught[0].message)
    return dist


def assert_plain(cls, x):
    assert repr(cls.fit(x)) == repr(cls.fit(x, penalize=False))


@each_family
def test_the_wines_at_the_edge_predict(cls):
    train, test = SPLIT if cls.event_axes else (part[:, :1] for part in SPLIT)
    assert held_out.gain(cls, train, test) > -0.1


def test_the_edge_does_not_predict():
    assert held_out.gain(nbdist.MultivariateSkewNormal, *SPLIT, penalize=False) < -1e6


@each_family
def test_held_out_rows(cls):
    rng = np.random.default_rng(2)
    sizes = [(20, 8), (30, 4), (60, 2), (178, 3)] if cls.event_axes else [(20, 1), (60, 1)] * 8
    gains = [held_out.gain(cls, *held_out.split(WINE, *size, rng)) for size in sizes]
    assert np.median(gains) > -0.1
    assert min(gains) > -1


def test_rows_tied_at_the_edge_leave_room_beyond_it(rng):
    train = np.column_stack([rng.choice([4, 6, 8], 140, p=[0.5, 0.25, 0.25]), rng.normal(size=140)])
    test = np.vstack([train[:59], [3.0, 0.0]])
    assert held_out.gain(nbdist.MultivariateSkewNormal, train, test) > -1


def test_a_determined_alpha_is_not_penalised():
    assert_plain(nbdist.MultivariateSkewNormal, WINE[:, [6, 8]])
    steep = nbdist.SkewNormal(50.0, 0.0, 1.0).rvs(100_000, rng=1)
    assert_plain(nbdist.SkewNormal, steep)
    assert_plain(nbdist.UESN, steep[:5000])


def test_150_rows_determine_an_alpha_of_up_to_12():
    cls = nbdist.MultivariateSkewNormal
    x = cls([5.0, 5.0], np.zeros(2), np.eye(2)).rvs(150, rng=4)
    assert 7 < np.linalg.norm(cls.fit(x).alpha) < 12
    assert_plain(cls, x)
    assert_allclose(cls.fit(x, np.full(150, 1 / 150)).alpha, cls.fit(x).alpha, rtol=1e-5)
    penalized(cls, x[:149])


def test_an_interior_maximum_stands_below_a_higher_edge():
    x = WINE[:, 0]
    dist = nbdist.ExtendedSkewNormal.fit(x)
    assert dist.loglik(x) < quietly(nbdist.ExtendedSkewNormal, x, penalize=False).loglik(x)
    assert_allclose(dist.loglik_and_grad(x)[1], 0, atol=1e-3)


def test_a_poor_interior_maximum_does_not():
    x = WINE[:, [1, 9]]
    assert penalized(nbdist.MultivariateSkewNormal, x).loglik(x) > SN[1, 9] + 10


def manuals_objective(x, alpha, loc, scale, tau=0.0):
    k = alpha * stats.truncnorm(-tau, np.inf).std() / stats.halfnorm.std()
    cost = 0.87591 * np.log1p(0.85625 * k**2) + (12.5 * k / len(x)) ** 2 + np.log1p(tau**2) / 2
    return nbdist.ExtendedSkewNormal(alpha, loc, scale, tau).loglik(x) - cost


@pytest.mark.parametrize("cls", [nbdist.SkewNormal, nbdist.ExtendedSkewNormal])
@pytest.mark.parametrize("fixed", [{}, {"loc": -0.01}, {"scale": 1.5}], ids=str)
def test_it_maximises_what_the_manual_says(cls, fixed):
    x = over_skewed(cls)
    dist = penalized(cls, x, **fixed)
    at = dict(dist.parameters)
    for name in at.keys() - fixed.keys():
        moved = [manuals_objective(x, **at | {name: at[name] + step}) for step in (-1e-3, 1e-3)]
        assert max(moved) < manuals_objective(x, **at)


@pytest.mark.parametrize("name", ["loc", "alpha"])
def test_fixing_a_parameter_at_its_estimate_changes_nothing(name):
    x = over_skewed(nbdist.MESN, 100)
    free = penalized(nbdist.MESN, x, tau=-1.0)
    refitted = penalized(nbdist.MESN, x, tau=-1.0, **{name: getattr(free, name)})
    assert_allclose(refitted.logpdf(x), free.logpdf(x), atol=1e-4)


def test_a_fixed_alpha_is_not_penalised():
    x = over_skewed(nbdist.SkewNormal)
    for cls, fixed in (nbdist.SkewNormal, {"alpha": 50}), (nbdist.UESN, {"scale": 0.02, "tau": 0}):
        assert repr(cls.fit(x, **fixed)) == repr(cls.fit(x, penalize=False, **fixed))


@each_family
def test_weights_and_units(cls, rng):
    x, counts = over_skewed(cls), rng.integers(3, size=60)
    expected = penalized(cls, x).logpdf(x)
    assert_allclose(penalized(cls, x, np.full(60, 1 / 60)).logpdf(x), expected, atol=1e-4)
    unit = np.array([1e-9, 1e7]) if cls.event_axes else 1e-200
    scaled = penalized(cls, (x + 100) * unit).logpdf((x + 100) * unit)
    assert_allclose(scaled + np.log(unit).sum(), expected, atol=1e-4)
    repeated = penalized(cls, np.repeat(x, counts, axis=0))
    assert_allclose(penalized(cls, x, counts).logpdf(x), repeated.logpdf(x), atol=1e-4)


def test_rows_of_no_weight_do_not_count():
    x = over_skewed(nbdist.SkewNormal, 30)
    padded = penalized(nbdist.SkewNormal, np.tile(x, 10), np.r_[np.ones(30), np.full(270, 1e-12)])
    assert_allclose(padded.alpha, penalized(nbdist.SkewNormal, x).alpha, rtol=1e-5)


def test_very_few_rows_give_the_normal():
    x = WINE[:14, :8]
    dist = penalized(nbdist.MESN, x)
    assert_array_equal(np.r_[dist.alpha, dist.tau], 0)
    assert_allclose(dist.logpdf(x), nbdist.MultivariateNormal.fit(x).logpdf(x), atol=1e-9)


@pytest.mark.parametrize("row", TABLE, ids=lambda row: row.name)
def test_only_the_skew_families_take_penalize(row):
    skew = row.cls in held_out.FAMILIES or row.name.endswith("SkewT")
    with pytest.raises(TypeError, match="True or False" if skew else "no parameter 'penalize'"):
        row.cls.fit(row.make().rvs(50, rng=1), penalize=0.5 if skew else False, **bounds(row))


@pytest.mark.parametrize("scale", [0.01, 1e-6])
def test_a_fixed_scale_far_below_the_spread(scale):
    x = nbdist.SkewNormal(50.0).rvs(1000, rng=0)
    half_normal = nbdist.UESN(np.sqrt(np.mean((x - x.min()) ** 2)), x.min() - 3 * scale, scale)
    assert nbdist.UESN.fit(x, scale=scale).loglik(x) > half_normal.loglik(x)
