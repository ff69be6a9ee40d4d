"""Batches under njit: array parameters broadcast, as they do in Python."""

import numba
import numpy as np
import pytest
from numba.core.runtime import _nrt_python, rtsys
from numpy.testing import assert_allclose, assert_array_equal

import nbdist
from nbdist import Binomial, Covariance, MultivariateNormal, Normal, StudentT
from tests.table import S3, T3, U3


def same(got, expect):
    if isinstance(expect, tuple):
        for pair in zip(got, expect, strict=True):
            same(*pair)
    else:
        assert np.shape(got) == np.shape(expect)
        assert_allclose(got, expect, 1e-11, 1e-12)


def check(function, *cases):
    compiled = numba.njit(function)
    for args in cases:
        same(compiled(*args), function(*args))
    _nrt_python.memsys_enable_stats()
    before = rtsys.get_allocation_stats()
    compiled(*cases[0])
    after = rtsys.get_allocation_stats()
    assert after.alloc - before.alloc == after.free - before.free
    return compiled


def test_a_regression(rng):
    def model(m, s, y):
        dist = StudentT(4.0, m, s)
        return dist.loglik_and_grad(y), dist.logpdf(y), dist.loglik(y), dist.draw(1, 2)

    m, y = rng.normal(size=(2, 75))
    compiled = check(model, (m, 2.0, y), (m[:1], 2.0, y), (m, 2.0, y[:1]), (m[:0], 2.0, y[:0]))
    with pytest.raises(ValueError, match="do not broadcast"):
        compiled(m, 2.0, y[1:])
    m[40] = np.nan
    (value, gradient), each, total, draws = compiled(m, 2.0, y)
    assert value == total == each.max() == -np.inf
    assert np.isnan([*np.hstack(gradient), *draws]).all()


def test_any_number_of_axes(rng):
    def model(loc, scale, x, weights):
        dist = Normal(loc, scale)
        return dist.loglik_and_grad(x, weights), dist.cdf(0.3), dist[1].draw(1, 2), dist[1, -1].loc

    def case(*shapes):
        return [rng.uniform(0.5, 2, shape) for shape in shapes]

    check(model, case((3, 1), 40, (2, 1, 40), 40), case((50, 3), 1, (1, 50, 1), 3))


@pytest.mark.parametrize("dtype", [bool, np.int32])
def test_logistic_regression(dtype, rng):
    logits, y = rng.normal(size=99), rng.integers(2, size=198).astype(dtype)
    model = check(lambda eta, y: Binomial.from_logits(1, eta).loglik_and_grad(y), (logits, y[::2]))
    assert_allclose(model(logits, y[::2])[1].logits, y[::2] - 1 / (1 + np.exp(-logits)))


def test_a_softmax_a_row(rng):
    def model(logits, y):
        dist = nbdist.Categorical(logits)
        return dist.loglik_and_grad(y), dist.draw(1, 2), dist.probabilities

    logits, y = rng.normal(size=(70, 4)), rng.integers(4, size=70)
    compiled = check(model, (logits, y))
    logits[50] = -np.inf
    assert compiled(logits, y)[0][0] == -np.inf


@pytest.mark.parametrize("d", [3, 20])
def test_a_mean_a_row(d, rng):
    check(_with_means, (rng.normal(size=(75, d)), np.eye(d) + 0.3, rng.normal(size=(75, d))))


_with_means = lambda means, cov, x: MultivariateNormal(means, cov).loglik_and_grad(x)  # noqa: E731


def test_a_matrix_a_row(rng):
    def model(covs, variances, x):
        dist, plain = (
            MultivariateNormal(U3, covs),
            MultivariateNormal(U3, Covariance.from_diagonal(variances)),
        )
        return dist.loglik_and_grad(x), dist.grad_logpdf(x), plain.loglik_and_grad(x)

    args = np.array([S3, T3]), rng.uniform(1, 2, (2, 3)), rng.normal(size=(30, 1, 3))
    assert check(model, args)(np.array([S3, -T3]), *args[1:])[0][0] == -np.inf


def test_a_batch_goes_in_and_out(rng):
    @numba.njit
    def use(dist, upper, rng):
        built = nbdist.TruncatedNormal(dist.loc, dist.scale, lower=0.0, upper=upper)
        return built, dist.rvs(rng=rng), dist.rvs((2, 3), rng)

    dist = Normal(U3, 2.0)
    built, one, many = use(dist, U3**2, np.random.default_rng(1))
    assert repr(built) == repr(nbdist.TruncatedNormal(U3, 2.0, lower=0.0, upper=U3**2))
    assert_array_equal(
        [one, *many], [dist.rvs(rng=(rng := np.random.default_rng(1))), *dist.rvs((2, 3), rng)]
    )
    with pytest.raises(ValueError, match="lower"):
        use(dist, U3, rng)[0].check()
    with pytest.raises(ValueError, match="do not broadcast"):
        use(dist, U3[:2], rng)
