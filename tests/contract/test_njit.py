"""What every family promises under @njit. Few functions, because each is slow to compile."""

import numba
import numpy as np
import pytest
from numba.core.runtime import _nrt_python, rtsys
from numpy.testing import assert_allclose, assert_array_equal

from tests.marks import each_row_but
from tests.table import CDF_GROUP, TABLE


@numba.njit(fastmath=True)
def score(dist, x):
    return dist.logpdf(x[0]), dist.pdf(x[0]), dist.log_weight(x[0]), dist.grad_logpdf(x[0])


@numba.njit
def score_all(dist, x):
    return dist.logpdf(x), dist.loglik_and_grad(x)


@numba.njit
def sample(dist, rng):
    return dist.draw(3, 4), dist.rvs(rng=rng)


@numba.njit
def cdf_group(dist, x, p):
    return dist.cdf(x), dist.sf(x), dist.logcdf(x), dist.logsf(x), dist.ppf(p), dist.isf(p)


@numba.njit
def checked(dist):
    dist.check()
    return dist.support, bool(dist)


@each_row_but(
    TABLE,
    "ExtendedSkewNormal",
    "UESN",
    "MultivariateExtendedSkewNormal",
    "MatrixT",
    "InverseWishart",
    "MESN",
    "MatrixNormal",
    "Wishart",
)
def test_methods_match_python(dist, x):
    names = "logpdf", "pdf", "log_weight", "grad_logpdf"
    for name, got in zip(names, score(dist, x), strict=True):
        assert_array_equal(got, getattr(dist, name)(x)[0])
    logpdf, (value, gradient) = score_all(dist, x)
    assert_array_equal(logpdf, dist.logpdf(x))
    assert_allclose(value, dist.loglik(x), rtol=1e-14)
    for got, expect in zip(gradient, dist.loglik_and_grad(x)[1], strict=True):
        assert_allclose(got, expect, rtol=1e-12, atol=1e-13)
    drawn, sampled = sample(dist, np.random.default_rng(5))
    assert_array_equal(drawn, dist.draw(3, 4))
    assert_array_equal(sampled, dist.rvs(rng=5))


@pytest.mark.parametrize("row", [r for r in TABLE if r.has("cdf")], ids=lambda row: row.name)
def test_cdf_group_matches_python(dist, x):
    for name, got in zip(CDF_GROUP, cdf_group(dist, x[0], 0.3), strict=True):
        assert got == getattr(dist, name)([0.3 if name in ("ppf", "isf") else x[0]])[0]


@each_row_but(TABLE, "UESN", "MESN", "MatrixT", "InverseWishart")
def test_it_is_built_in_compiled_code(row, dist, x):
    cls = numba.njit(row.build) if row.build else row.cls

    @numba.njit
    def build(params, point):
        built = cls(*params)
        return built, built.valid, built.logpdf(point), built.log_normalizer

    built, valid, logpdf, log_normalizer = build(tuple(row.params().values()), x[0])
    assert valid
    assert_allclose(checked(built)[0].unconstrain(x[0]), dist.support.unconstrain(x[0]))
    assert_allclose([logpdf, log_normalizer], [dist.logpdf(x[0]), dist.log_normalizer], rtol=1e-14)
    assert repr(built) == repr(dist)
    for name, values in row.choices.items():
        params = tuple((row.params() | {name: values[2]}).values())
        built, valid, logpdf, log_normalizer = build(params, x[0])
        assert (valid, built.valid, logpdf) == (False, False, -np.inf)
        assert np.isnan(log_normalizer)
        for check in built.check, lambda built=built: checked(built):
            with pytest.raises(ValueError, match=rf"{row.name}: {name} (must|is|holds)"):
                check()
        assert np.isnan(sample(built, np.random.default_rng(5))).all()
        assert score_all(built, x)[1][0] == built.loglik(x) == -np.inf


@numba.njit
def at_points(dist, x, work):
    total = 0.0
    for i in range(len(x)):
        total += dist.logpdf(x[i], work=work)
    return total


def test_a_point_allocates_nothing_and_arrays_leak_nothing(dist, x):
    def count(function, *args):
        function(*args)
        before = rtsys.get_allocation_stats()
        function(*args)
        after = rtsys.get_allocation_stats()
        assert after.alloc - before.alloc == after.free - before.free
        return after.alloc - before.alloc

    work = np.empty(dist.work_size)
    _nrt_python.memsys_enable_stats()
    assert count(at_points, dist, x, work) == count(at_points, dist, x[:0], work)
    count(score_all, dist, x)
    count(score, dist, x)


def test_float32_points_promote(dist, x):
    single, work = x.astype(np.float32), np.empty(dist.work_size)
    assert_allclose(at_points(dist, single, work), dist.loglik(single.astype(float)), rtol=1e-13)
