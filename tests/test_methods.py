"""The methods and moments that a family declares, from Python and under @njit."""

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nbdist
from nbdist import POSITIVE, Parameter, kernel
from nbdist.kernels import exp, log


@kernel
def _half_life(dist, count):
    return count * dist.scale * np.log(2.0)


class Waiting(nbdist.UnivariateDistribution):
    scale = Parameter(POSITIVE)
    support = nbdist.NONNEGATIVE

    @nbdist.method
    def hazard(self, x):
        """Return the density over the survival function."""

    @nbdist.method(compiled=_half_life)
    def half_life(self, count=1):
        return count * self.scale * np.log(2.0)

    class kernels:
        log_weight = kernel(simd=True)(lambda x, scale: -x / scale)
        log_normalizer = kernel(simd=True)(lambda scale: log(scale))
        logsf = kernel(simd=True)(lambda x, scale: -x / scale)
        mean = kernel(simd=True)(lambda scale: scale)
        var = kernel(simd=True)(lambda mean: mean * mean)
        skewness = kernel(lambda: 2.0)
        entropy = kernel(lambda log_normalizer: 1.0 + log_normalizer)

        @kernel(simd=True)
        def hazard(x, log_weight, log_normalizer, logsf):
            return exp(log_weight - log_normalizer - logsf)


class Spherical(nbdist.ContinuousDistribution):
    loc = Parameter(axes="d")
    scale = Parameter(POSITIVE)
    event_axes = "d"

    class kernels:
        log_weight = kernel(lambda x, loc, scale: 0.0)
        log_normalizer = kernel(lambda scale: 0.0)

        @kernel
        def var(scale, out):
            for j in range(len(out)):
                out[j] = scale * scale


def test_a_declared_method_runs_its_kernel():
    x, dist = np.linspace(0, 900, 50), Waiting(4.0)
    assert_allclose(dist.hazard(x), np.full(50, 0.25), strict=True)
    assert np.isnan(dist.hazard([-1.0, np.nan])).all()
    assert dist.hazard(x, out=x) is x
    assert dist.hazard.__doc__.startswith("Return the density over")
    both = numba.njit(lambda scale, x: (Waiting(scale).hazard(x), Waiting(scale).hazard(x[0])))
    assert_allclose(np.hstack(both(2.0, x)), 0.5)
    assert np.isnan(np.hstack(both(-1.0, x))).all()


def test_a_method_may_have_a_kernel_for_compiled_code():
    halves = numba.njit(lambda dist: (dist.half_life(), dist.half_life(count=3)))
    assert_allclose(halves(Waiting(2.0)), [Waiting(2.0).half_life(n) for n in (1, 3)])
    with pytest.raises(numba.TypingError, match=r"dist\[i\].half_life"):
        halves(Waiting([1.0, 2.0]))


def test_a_method_needs_its_kernel():
    with pytest.raises(TypeError, match=r"the method hazards needs a kernel.*Did you mean hazard"):

        class Misspelt(Waiting):
            @nbdist.method
            def hazards(self, x):
                """Return nothing."""


@pytest.mark.parametrize("scale", [3.0, np.float32(3), np.float32([[3, 5, 7]])])
def test_moments_under_njit(scale):
    @numba.njit
    def moments(scale):
        dist = Waiting(scale)
        return dist.mean, dist.var, dist.std, dist.skewness, dist.entropy(), dist.log_normalizer

    dist, one = Waiting(scale), np.ones_like(scale)
    expect = scale, scale**2, scale, 2 * one, 1 + np.log(scale), np.log(scale)
    assert_allclose(moments(scale), expect, rtol=2e-7)
    assert_allclose((dist.mean, dist.var, dist.std, dist.skewness), expect[:4])
    assert np.isnan(moments(-scale)).all()


def test_a_vectors_moments_under_njit():
    std = numba.njit(lambda loc, scale: Spherical(loc, scale).std)
    assert_array_equal(std(np.zeros(2), 3.0), [3.0, 3.0], strict=True)
    loc = np.zeros((3, 2), np.float32)
    assert_array_equal(std(loc, np.float32(3)), loc + 3, strict=True)
    with pytest.raises(numba.TypingError, match="works only in Python"):
        numba.njit(lambda dist: dist.mean)(Spherical(np.zeros(2), 1.0))


def test_a_method_takes_only_the_point():
    with pytest.raises(TypeError, match=r"declare it as hazard\(self, x\)"):

        @nbdist.method
        def hazard(self, x, lag):
            """Return nothing."""


def test_a_subclass_with_its_own_kernels_inherits_the_moments():
    class Fast(nbdist.Normal):
        class kernels:
            log_weight = kernel(lambda x, loc, scale: -0.5 * ((x - loc) / scale) ** 2)
            log_normalizer = kernel(lambda scale: np.log(scale * np.sqrt(2 * np.pi)))

    dist = Fast(1.0, 1e200)
    assert (dist.mean, dist.std, dist.var, dist.skewness) == (1.0, 1e200, np.inf, 0.0)
    assert dist.entropy() == nbdist.Normal(1.0, 1e200).entropy()


def test_a_parameter_called_mean_leaves_the_other_moments_alone():
    class Tagged(nbdist.Gamma):
        mean = Parameter(default=7.0)

    assert (Tagged(3.0, 2.0).mean, Tagged(3.0, 2.0).var) == (7.0, 12.0)


def test_one_moment_reaches_another_as_a_float():
    class Huge(nbdist.ContinuousDistribution):
        scale = Parameter(POSITIVE)

        class kernels:
            log_weight = kernel(lambda x, scale: 0.0)
            log_normalizer = kernel(lambda scale: 0.0)
            mean = kernel(lambda scale: 2)
            var = kernel(lambda mean: mean**64)

    assert Huge(1.0).var == 2.0**64
