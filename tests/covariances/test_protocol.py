"""A structure that supplies only what the protocol requires gets everything else."""

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose

from nbdist import Covariance, MultivariateNormal, MultivariateSkewNormal, MultivariateT
from nbdist._core.covariance import structures
from nbdist._jit import kernel, view, zero
from nbdist.kernels import log, sqrt
from nbdist.kernels.covariance import packed
from nbdist.kernels.covariance.packed import DIMENSION, HEADER, LOGDET
from nbdist.kernels.covariance.protocol import Elliptical, Sizes, Structure


class Walk(Elliptical):
    """The covariance of a random walk, which is given by the variances of its steps."""

    steps: np.ndarray

    @kernel(simd=True)
    def whiten_vector(self, v, out):
        for j in range(self.d):
            out[j] = (v[j] - v[j - 1] if j else v[j]) / sqrt(self.steps[j])

    @kernel(simd=True)
    def colorize(self, z, out):
        total = zero(out)
        for j in range(self.d):
            total += z[j] * sqrt(self.steps[j])
            out[j] = total

    @kernel(simd=True)
    def scaled_step(self, j, x, loc):
        return (x[j] - loc[j] - (x[j - 1] - loc[j - 1] if j else zero(x, loc))) / self.steps[j]

    @kernel(simd=True)
    def solve(self, x, loc, factor, out):
        for j in range(self.d):
            after = self.scaled_step(j + 1, x, loc) if j + 1 < self.d else zero(x, loc)
            out[j] = factor * (self.scaled_step(j, x, loc) - after)

    @kernel(simd=True)
    def finish_score(self, x, loc, root, d_loc, adjoint, work):
        self.solve(x, loc, root * root, work)
        for j in range(self.d):
            step = root * self.scaled_step(j, x, loc)
            d_loc[j] += work[j]
            adjoint.add(j, step * step - 1.0 / self.steps[j])


@kernel
def sizes(d, k):
    return Sizes(HEADER + d, 1, d, d, 0, 0)


@kernel
def pack(steps, is_float32, out):
    packed.start(len(steps), 0, packed.OTHER, out)
    for j in range(len(steps)):
        out[HEADER + j] = steps[j]
        out[LOGDET] += log(steps[j])
    return packed.OK if np.isfinite(out[LOGDET]) else packed.NOT_POSITIVE


@kernel(simd=True)
def unpack(cov):
    d = int(cov[DIMENSION])
    return Walk(cov, d, view(cov, HEADER, (d,)))


@kernel(work=1)
def gradient(S, adjoint, out, work):
    for j in range(S.d):
        out[j] = 0.5 * adjoint[j]


WALK = structures.Form("from_walk", 1, Structure(Walk, unpack, sizes), pack, gradient)
STEPS, LOC = np.array([1.0, 0.5, 2.0, 0.1, 3.0]), np.arange(5.0)
SUMS = np.tri(5)
S = SUMS * STEPS @ SUMS.T


@pytest.fixture
def cov(monkeypatch):
    monkeypatch.setattr(structures, "WALK", WALK, raising=False)
    return Covariance.in_form(WALK, STEPS, "steps")


def test_its_matrices(cov):
    assert_allclose([cov.matrix, cov.cholesky], [S, np.linalg.cholesky(S)], atol=1e-14)
    assert_allclose(cov.precision, np.linalg.inv(S), atol=1e-13)
    assert_allclose([cov.variances, cov.multiply(LOC)], [S.diagonal(), S @ LOC])
    assert_allclose(cov.scaled(2.0).matrix, 4 * S)
    with pytest.raises(ValueError, match="cannot be of walk"):
        MultivariateSkewNormal(LOC, LOC, cov)


def test_densities_draws_and_gradients(cov, rng):
    dist, dense = MultivariateT(4.0, LOC, cov), MultivariateT(4.0, LOC, S)
    x = dense.rvs(40, rng=0)
    assert_allclose(dist.rvs(40, rng=0), x, atol=1e-12)
    assert_allclose(dist.logpdf(x), dense.logpdf(x), rtol=1e-13)
    got, expect = dist.loglik_and_grad(x)[1], dense.loglik_and_grad(x)[1]
    assert_allclose([got.loc, got.scale], [expect.loc, np.diag(SUMS.T @ expect.scale @ SUMS)])


@pytest.mark.slow
def test_maps_missing_values_and_sparks_rule(cov, rng):
    dist, dense = MultivariateNormal(LOC, cov, "spark"), MultivariateNormal(LOC, S)
    A = rng.normal(size=(2, 5))

    def images(dist):
        return dist.marginal([3, 0]), dist.conditional([0, 1, 2], LOC[2:]), dist.affine(A)

    for found in images(dist), numba.njit(images)(dist):
        for got, expect in zip(found, images(dense), strict=True):
            assert_allclose([got.mean, *got.cov], [expect.mean, *expect.cov], atol=1e-12)
    x = np.where(rng.random((40, 5)) < 0.3, np.nan, dense.rvs(40, rng))
    assert_allclose(dist.marginal_logpdf(x), dense.marginal_logpdf(x), rtol=1e-12)
    assert_allclose(dist.residuals(x), dense.residuals(x), atol=1e-12)
    with pytest.raises(ValueError, match="below Spark's cutoff"):
        MultivariateNormal(LOC, Covariance.in_form(WALK, STEPS**20, "steps"), "spark")
