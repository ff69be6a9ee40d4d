import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, Matern, WhiteKernel

import nbdist

X = np.random.default_rng(0).uniform(0, 5, (25, 1))
Y = np.sin(X[:, 0]) + 1.0
NEW = np.array([[-1.0], [0.7], [2.2], [7.0]])


def plain(kernel, y, noise=0.05):
    return GaussianProcessRegressor(kernel, alpha=noise, optimizer=None).fit(X, y)


@pytest.mark.parametrize("kernel", [2.0 * RBF(0.8), Matern() + WhiteKernel(0.1)], ids=str)
def test_without_skew_it_is_scikit_learns(kernel):
    theirs, ours = plain(kernel, Y), nbdist.ESGP(kernel, 0.0, 0.3, 0.05).condition(X, Y)
    mean, cov = theirs.predict(NEW, return_cov=True)
    assert_allclose(ours.log_marginal_likelihood, theirs.log_marginal_likelihood_value_, 1e-12)
    assert_allclose(ours.predict(NEW).mean, mean, rtol=1e-11)
    assert_allclose(ours.predict(NEW).cov, cov, atol=1e-13)
    assert_allclose(ours.predict(NEW, noisy=True).cov, cov + 0.05 * np.eye(4), atol=1e-13)


@pytest.mark.parametrize(("alpha", "tau"), [(1.5, -0.5), (-2.0, 1.0)])
def test_against_quadrature_over_the_latent_variable(alpha, tau):
    nodes, weights = special.roots_legendre(120)
    u, kernel = 4 * (nodes + 1), RBF(0.8)
    given_u = plain(kernel, Y[:, None] - 0.3 - alpha * u)
    C = kernel(X) + 0.05 * np.eye(len(X))
    evidence = stats.multivariate_normal(cov=C).pdf(Y - 0.3 - alpha * u[:, None])
    weights = 4 * weights * evidence * stats.norm.pdf(u - tau) / special.ndtr(tau)
    means, sd = given_u.predict(NEW, return_std=True)
    means, shares = means + 0.3 + alpha * u, weights / weights.sum()

    process = nbdist.ESGP(kernel, alpha, tau, 0.05, mean=0.3)
    posterior = process.condition(X, Y)
    dist = posterior.predict(NEW)
    assert_allclose(posterior.log_marginal_likelihood, np.log(weights.sum()), rtol=1e-10)
    assert_allclose(dist.mean, means @ shares, rtol=1e-10)
    assert_allclose(dist.var, (sd**2 + (means - dist.mean[:, None]) ** 2) @ shares, rtol=1e-9)
    below = special.ndtr((dist.error_bars()[0][:, None] - means) / sd) @ shares
    assert_allclose(below, special.ndtr(-1), rtol=1e-9)
    prior = process.prior(NEW)
    assert_allclose(prior.mean, 0.3 + alpha * stats.truncnorm(-tau, np.inf, tau).mean())
    assert_allclose(prior.scale, kernel(NEW), atol=1e-14)
    assert_array_equal(pickle.loads(pickle.dumps(posterior)).predict(NEW).mean, dist.mean)


@pytest.mark.parametrize("m", [60, 400])
@pytest.mark.parametrize("noise", [0.05, 1e-8])
def test_a_dense_grid(m, noise):
    process, grid = nbdist.ESGP(RBF(0.8), 1.5, -0.5, noise), np.linspace(-1, 6, m)[:, None]
    for law in process.prior, process.condition(X, Y).predict:
        dist = law(grid)
        assert_allclose(dist.var[::20], law(grid[::20]).var, rtol=1e-4, atol=1e-12)
        draws, (lower, upper) = dist.rvs(2000, rng=1), dist.error_bars()
        assert_allclose([(draws < lower).mean(0), (draws > upper).mean(0)], 0.1587, atol=0.04)
        assert np.isfinite(dist.marginal([3]).logpdf(dist.mean[3:4]))
        assert_array_equal(pickle.loads(pickle.dumps(dist)).rvs(9, rng=1), draws[:9])
        with pytest.raises(ValueError, match="need full rank"):
            dist.logpdf(draws)


def test_noiseless_observations_are_reproduced():
    dist = nbdist.ESGP(RBF(0.5), 1.0, 0.0, 0.0).condition(NEW, NEW[:, 0]).predict(NEW)
    assert_allclose(dist.error_bars(), [NEW[:, 0]] * 2, atol=1e-7)


def test_bad_input():
    process = nbdist.ESGP(RBF(), 1.0, 0.0, 0.0)
    for call, message in [
        (lambda: nbdist.ESGP(RBF(), 1.0, 0.0, -1.0), "noise"),
        (lambda: nbdist.ESGP(RBF(), np.nan, 0.0, 1.0), "alpha must be finite"),
        (lambda: process.condition(X, Y[1:]), "y has shape"),
        (lambda: process.condition(X, Y * np.nan), "y must be finite"),
        (lambda: process.condition(np.ones((3, 1)), Y[:3]), "raise noise"),
        (lambda: process.condition(NEW, Y[:4]).predict(np.ones((2, 2))), "X_new has shape"),
        (lambda: nbdist.ESGP(lambda A, B: abs(A - B.T), 1, 0, 1).prior(X), "semidefinite"),
        (lambda: nbdist.ESGP(lambda A, B: np.exp(A - B.T), 1, 0, 1).prior(X), "symmetric"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_a_place_with_no_normal_part_has_a_marginal():
    brownian = nbdist.ESGP(lambda A, B: np.minimum(A, B.T), 2.0, 0.0, 0.1)
    start = brownian.prior(np.arange(4.0)[:, None]).marginal([0])
    assert_allclose(start.logpdf([[0.5], [3.0]]), stats.halfnorm(0, 2).logpdf([0.5, 3.0]), 1e-12)
