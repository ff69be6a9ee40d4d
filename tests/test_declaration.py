"""All that follows from a family's declaration, and the mistakes that it reports."""

import inspect
import pickle

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import nbdist
from nbdist import POSITIVE, Parameter, kernel
from nbdist.kernels import random
from tests import families
from tests.families import (
    L2,
    Binomial,
    Categorical,
    Gumbel,
    LKJCholesky,
    Mixture,
    Pareto,
    exponential,
)
from tests.table import S3, T3, U3, V3


def test_the_constructor_is_written():
    assert str(inspect.signature(Gumbel)) == "(loc=0.0, scale=1.0)"
    assert str(inspect.signature(nbdist.TruncatedNormal)).endswith("*, lower=-inf, upper=inf)")
    assert repr(Gumbel(scale=2)) == "Gumbel(loc=0.0, scale=2.0)"
    with pytest.raises(TypeError, match="no parameter 'sigma'"):
        Gumbel(sigma=1.0)
    with pytest.raises(TypeError, match="'least'"):
        Pareto(1.0)


def test_a_subclass_may_add_parameters():
    class Named(Gumbel):
        code = Parameter(nbdist.COUNT)

        def __init__(self, code, loc):
            super().__init__(loc, code=code)

    assert Named(3, 1.0).parameters == {"loc": 1, "scale": 1, "code": 3}
    assert numba.njit(lambda: Named(3, 1.0).logpdf(0.5))() == Gumbel(1.0).logpdf(0.5)


def test_a_support_that_a_parameter_bounds(rng):
    dist, x = Pareto(3.0, 2.0), np.array([np.nan, -1, 1.9, 2, 5, np.inf])
    assert_allclose(dist.logpdf(x), stats.pareto(3, scale=2).logpdf(x), rtol=1e-14)
    assert_allclose(dist.logsf(x), stats.pareto(3, scale=2).logsf(x), rtol=1e-14)
    assert_allclose(dist.cdf(x), stats.pareto(3, scale=2).cdf(x), rtol=1e-14)
    assert dist.loglik_and_grad(x[2:4])[0] == -np.inf
    assert dist.support.bounds == (2, np.inf)
    assert numba.njit(lambda dist: dist.support.constrain(0.0))(dist) == (3, 0)
    x = 2 * (1 + rng.pareto(3, 500))
    fitted = Pareto.fit(x)
    assert fitted.least == x.min()
    assert_allclose(fitted.alpha, 1 / np.log(x / x.min()).mean(), rtol=1e-5)


def test_a_discrete_family_has_a_cdf_and_gradients(rng):
    dist, k = Binomial(7, 0.3), np.array([np.nan, -np.inf, -1, -0.5, 0, 2.5, 3, 7, 8, np.inf])
    assert_allclose(dist.cdf(k), stats.binom(7, 0.3).cdf(k), rtol=1e-13)
    assert_allclose(dist.pmf(k), [np.nan, 0, 0, 0, 0.7**7, 0, 35 * 0.3**3 * 0.7**4, 0.3**7, 0, 0])
    for value, gradient in (
        dist.loglik_and_grad([1, 4]),
        numba.njit(lambda k: Binomial(7, 0.3).loglik_and_grad(k))(np.array([1, 4])),
    ):
        assert gradient._fields == ("p",)
        assert_allclose([value, gradient.p], [dist.loglik([1, 4]), 5 / 0.3 - 9 / 0.7])
    counts = rng.binomial(7, 0.3, 200)
    assert_allclose(Binomial.fit(counts, n=7).p, counts.mean() / 7, rtol=1e-7)
    with pytest.raises(TypeError, match="n is not fitted"):
        Binomial.fit(counts)
    with pytest.raises(ValueError, match="n must be a count"):
        Binomial(7.5, 0.3)


def test_a_table_of_any_shape():
    p = np.array([[0.2, 0.5, 0.3], [0.6, 0.1, 0.3]])
    batch, x = Categorical(p), np.array([[-1], [0], [2], [3], [1e18]])
    assert_allclose(batch.steps, np.stack([np.log(p), p.cumsum(1)], -1))
    assert_allclose(batch.pmf(x), [[0, 0], p[:, 0], p[:, 2], [0, 0], [0, 0]])
    assert_allclose(batch[0].cdf([-1, 0.5, 1, 9]), [0, 0.2, 0.7, 1])
    built = numba.njit(lambda p: (Categorical(p).steps, Categorical(2 * p).valid))(p[1])
    assert_array_equal(built[0], batch.steps[1])
    assert not built[1]
    draws = batch[0].rvs(2000, rng=0)
    fitted = Categorical.fit(draws, start={"p": [0.3, 0.3, 0.4]})
    assert_allclose(fitted.p, np.bincount(draws) / 2000, rtol=1e-5)
    assert_allclose(batch[0].loglik_and_grad([0, 2, 9], [2, -3, 0])[1].p, [10, 0, -10])
    with pytest.raises(ValueError, match="start="):
        Categorical.fit(draws)
    with pytest.raises(ValueError, match="p must be proportions that add up to 1 at index 1"):
        Categorical(p * [[1], [2]])


def test_a_dimension():
    dist, points = LKJCholesky(2, 7.0), np.array([L2, 2 * L2, L2.T, L2 * np.nan])
    expect = [-2.2949745339465846, -np.inf, -np.inf, np.nan]
    assert dist.event_shape == (2, 2)
    assert_allclose(dist.logpdf(points), expect, rtol=1e-13)
    assert_allclose(dist.logpdf(points.astype(np.float32)), expect, rtol=1e-5)
    assert_allclose(LKJCholesky(2, [1.0, 7.0]).logpdf(L2), [np.log(0.5), expect[0]], rtol=1e-13)
    built, values = numba.njit(lambda d, x: (LKJCholesky(d, 7), LKJCholesky(d, 7).logpdf(x)))(
        2, points
    )
    assert_allclose(values, expect, rtol=1e-13)
    assert repr(pickle.loads(pickle.dumps(built))) == "LKJCholesky(d=2, eta=7.0)"
    for bad in 0, 2.5, [2]:
        with pytest.raises(ValueError, match="d must be a positive integer"):
            LKJCholesky(bad)


@pytest.mark.parametrize(
    "components",
    [
        lambda: nbdist.StudentT(7.0, [-1.0, 4.0]),
        lambda: nbdist.MultivariateNormal([U3, V3], [S3, T3]),
        lambda: nbdist.Wishart([4.0, 9.0], S3),
    ],
    ids=["numbers", "vectors", "with scratch"],
)
def test_a_mixture(components):
    p, parts = np.array([0.3, 0.7]), components()
    dist = Mixture(p, parts)
    x = dist.rvs(4000, rng=0)
    assert np.all(abs(x.mean(0) - np.tensordot(p, parts.mean, 1)) < 4 * x.std(0) / 4000**0.5)
    expect = special.logsumexp(parts.logpdf(x[:, None]) + np.log(p), axis=1)
    assert_allclose(dist.logpdf(x), expect, rtol=1e-13)
    assert_allclose(Mixture([p[::-1], p], parts)[1].logpdf(x[0]), expect[0], rtol=1e-13)
    assert_array_equal(pickle.loads(pickle.dumps(dist)).logpdf(x), dist.logpdf(x))

    @numba.njit
    def use(p, parts, x):
        built = Mixture(p, parts)
        return built, built.logpdf(x), len(built.components)

    built, value, count = use(p, parts, x[0])
    assert_allclose([value, built.logpdf(x[0]), count], [expect[0], expect[0], 2], rtol=1e-13)
    with pytest.raises(ValueError, match=r"proportions has shape \(3,\), but components"):
        Mixture([0.2, 0.3, 0.5], parts)


def test_parts_with_the_same_shape_but_other_arrays_do_not_share_a_plan():
    x, p = np.linspace(-1, 1, 9), [0.5, 0.5]
    for parts in nbdist.Normal([1.0, 2.0], 1.0), nbdist.Normal(1.0, [1.0, 2.0]):
        assert_allclose(Mixture(p, parts).pdf(x), parts.pdf(x[:, None]).mean(1), rtol=1e-14)


WEIGHT, CONSTANT = kernel(lambda x, a: -a * x), kernel(lambda a: 0.0)


@pytest.mark.parametrize(
    ("members", "kernels", "message"),
    [
        ({}, {"logpdf": WEIGHT}, "nothing uses the kernel logpdf. Did you mean log_weight"),
        ({}, {"log_weight": None, "logpdf": WEIGHT}, "include log_weight, in place of logpdf"),
        ({}, {"gradlogpdf": WEIGHT}, "Did you mean grad_logpdf"),
        ({}, {"log_normalizer": None}, "must include log_normalizer"),
        ({}, {"draw": lambda stream, a: a}, "draw must be decorated"),
        ({}, {"cdf": WEIGHT}, "its base class has no cdf"),
        ({}, {"log_normalizer": kernel(lambda aa: aa)}, "asks for aa.*Did you mean a"),
        ({}, {"mean": kernel(lambda var: var), "var": kernel(lambda mean: 1)}, "need each other"),
        ({"v": Parameter(axes="k")}, {"score": WEIGHT}, "score must take d_v"),
        ({"event_axes": "d"}, {}, r"declare d = Dimension\(\)"),
        ({"t": nbdist.Table(3)}, {}, "the table t needs a kernel"),
        ({"support": nbdist.SIMPLEX}, {}, "support must be a Domain of one number or of one point"),
        ({"support": nbdist.Domain.between("b", 1)}, {}, "the support's end b is no parameter"),
        ({"b": Parameter(POSITIVE, default=0.0)}, {}, "the default is refused"),
        ({"b": Parameter(default=0.0), "c": Parameter()}, {}, "no default follows one with"),
        ({"out": Parameter()}, {}, "cannot be called out"),
        ({"suport": POSITIVE}, {}, "Did you mean support"),
        ({"a": POSITIVE}, {}, "a is a bare Domain"),
        ({}, {"log_weight": numba.njit(lambda x, a: x)}, "must be decorated with @nbdist.kernel"),
        ({}, {"log_weight": kernel(lambda self, x, a: x)}, "drop self"),
        ({}, {"log_weight": kernel(lambda a: a)}, "must take the point first"),
        ({}, {"mean": kernel(lambda log_weight: 1)}, "mean cannot ask for log_weight"),
        ({"v": Parameter(axes="k"), "event_axes": "k"}, {"mean": CONSTANT}, "mean must take out"),
    ],
)
def test_a_mistake_is_reported_when_the_class_is_defined(members, kernels, message):
    kernels = {"log_weight": WEIGHT, "log_normalizer": CONSTANT} | kernels
    namespace = type("kernels", (), {k: v for k, v in kernels.items() if v})
    with pytest.raises(TypeError, match=message):
        type(
            "Wrong",
            (nbdist.ContinuousDistribution,),
            {"a": Parameter(), **members, "kernels": namespace},
        )


class Folded(nbdist.Normal):
    def __init__(self, loc, scale):
        super().__init__(loc, abs(scale))


class Doubled(nbdist.Normal):
    def __init__(self, loc, scale):
        super().__init__(loc, 2 * scale)


class Clipped(nbdist.Normal):
    def __init__(self, loc, scale):
        super().__init__(loc, scale if scale > 0 else 1.0)


class Picky(nbdist.Normal):
    def __init__(self, loc, scale):
        super().__init__(loc, -scale if isinstance(scale, float) else scale)


@pytest.mark.parametrize(
    ("cls", "scale"), [(Folded, -2.0), (Doubled, 1), (Clipped, 2), (Picky, -2.0)]
)
def test_a_constructor_that_computes(cls, scale):
    """Compiled code refuses it, and nothing else runs it a second time."""
    dist = cls(0.0, scale)
    with pytest.raises(numba.TypingError, match="build it in Python"):
        numba.njit(lambda: cls(0.0, scale))()
    assert numba.njit(lambda dist: dist.scale)(dist) == 2
    for other in pickle.loads(pickle.dumps(dist)), cls.fit([-2, 2]), dist.astype(float):
        assert (type(other), other.scale) == (cls, 2)


def test_a_constructor_may_rename_and_fix_parameters():
    class Centred(nbdist.Normal):
        def __init__(self, sigma=2.0):
            super().__init__(1.0, scale=sigma)

    assert numba.njit(lambda: Centred().logpdf(0.0))() == nbdist.Normal(1.0, 2.0).logpdf(0.0)


def test_compiled_code_does_not_pass_over_a_method_in_python():
    class Tempered(nbdist.Normal):
        def logpdf(self, x):
            return super().logpdf(x) / 2

    with pytest.raises(numba.TypingError, match=r"Tempered\.logpdf is written in Python"):
        numba.njit(lambda: Tempered().logpdf(0.0))()


@pytest.mark.parametrize(
    ("kernels", "message"),
    [
        ({"log_weight": kernel(simd=True)(lambda x, a: a if x > 1 else x)}, "choose with select"),
        ({"log_weight": kernel(lambda x, a: np.zeros(2)[0])}, "allocates=True"),
        ({"score": kernel(lambda x, a: (x, x, x))}, "and then its derivative in a"),
    ],
)
def test_a_mistake_in_a_kernel_is_told_briefly(kernels, message):
    dist = exponential(**kernels)(2.0)
    with pytest.raises(numba.TypingError, match=message) as caught:
        (dist.loglik_and_grad if "score" in kernels else dist.logpdf)(np.ones(99))
    assert len(str(caught.value).splitlines()) < 12


def test_parts_draw_independently_of_their_owner_and_of_each_other():
    class Sum(nbdist.ContinuousDistribution):
        one, many = nbdist.Part(), nbdist.Part("k")

        class kernels:
            log_weight = kernel(lambda x, one: one.logpdf(x / 5**0.5))
            log_normalizer = kernel(lambda one: np.log(5) / 2)

            @kernel
            def draw(stream, one, many):
                total = random.normal(stream, 0) + one.draw(stream) + one.draw(stream, None, 1)
                return total + many[0].draw(stream) + many[1].draw(stream)

    draws = Sum(nbdist.Normal(), nbdist.Normal([0.0, 0.0])).rvs(10**5, rng=0)
    assert stats.kstest(draws / 5**0.5, "norm").pvalue > 1e-3


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_draw_that_rounds_onto_an_end_has_a_density(dtype):
    dist = families.Gamma(1e-3, 1.0).astype(dtype)
    assert np.isfinite(dist.logpdf(dist.rvs(1000, rng=0))).all()


def test_a_family_with_no_parameters():
    class Standard(nbdist.ContinuousDistribution):
        class kernels:
            log_weight, log_normalizer = kernel(lambda x: -abs(x)), kernel(lambda: np.log(2.0))

    assert numba.njit(lambda: Standard().logpdf(1.0))() == Standard().logpdf(1) == -1 - np.log(2)


def test_parameters_build_the_same_law():
    dist = nbdist.MultivariateNormal(U3, np.ones((3, 3)), singular="spark")
    assert type(dist)(**dist.parameters).logpdf(V3) == dist.logpdf(V3) > -np.inf


@pytest.mark.parametrize("simd", [True, False])
def test_a_support_of_numbers_holds_for_each_entry(simd):
    class Counts(nbdist.DiscreteDistribution):
        rates, n = Parameter(POSITIVE, "d"), Parameter(nbdist.COUNT)
        event_axes, support = "d", nbdist.Domain.between(0, "n")

        class kernels:
            log_weight = kernel(simd=simd)(lambda k, rates: -k[0] * rates[0] - k[1] * rates[1])
            log_normalizer = kernel(lambda n: 0.0)

    dist, k = Counts([1.0, 2.0], 3), np.array([[1, 3], [-1, 0], [0, 4], [0.5, 1], [np.nan, 9]] * 4)
    expect = np.array([-7, -np.inf, -np.inf, -np.inf, np.nan] * 4)
    assert_array_equal(dist.logpmf(k), expect)
    score = numba.njit(lambda dist, k: dist.logpmf(k))
    assert_array_equal(score(dist, k[:3].astype(int)), expect[:3])


def test_a_support_with_a_plain_test():
    class Beyond(Gumbel):
        support = nbdist.Domain(kernel(lambda x: abs(x) ** 2 > 1), "beyond 1")

    assert_array_equal(np.isfinite(Beyond().logpdf([0.5, 2.0] * 9)), [False, True] * 9)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_draws_keep_off_a_named_end_and_each_entrys_end(dtype):
    class Shifted(Pareto):
        class kernels:
            log_weight = kernel(lambda x, alpha, least: (alpha - 1) * np.log(x - least) - x)
            log_normalizer = kernel(lambda least: 0.0)
            draw = kernel(lambda stream, alpha, least: least + random.gamma(alpha, stream, 0))

    class Several(nbdist.ContinuousDistribution):
        alpha, event_axes, support = Parameter(POSITIVE, "d"), "d", POSITIVE

        class kernels:
            log_weight = kernel(lambda x: -np.log(x[0]) - np.log(x[1]))
            log_normalizer = kernel(lambda alpha: 0.0)

            @kernel(simd=True)
            def draw(stream, alpha, out):
                for j in range(len(out)):
                    out[j] = random.gamma(alpha[j], stream, j)

    for dist in Shifted(0.01, 1.0).astype(dtype), Several([1e-3, 1e-2]).astype(dtype):
        assert np.isfinite(dist.logpdf(dist.rvs(1000, rng=0))).all()
