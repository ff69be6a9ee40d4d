"""The three multivariate skew normals, beyond the contract and the reference values."""

import pickle

import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import nbdist
from nbdist import MESN, Covariance
from nbdist import MultivariateExtendedSkewNormal as Extended
from nbdist import MultivariateSkewNormal as Plain
from nbdist.kernels import mesn, multivariate_extended_skew_normal, multivariate_skew_normal
from tests.table import S2, S3, T3, U3, V3

CLASSES = pytest.mark.parametrize("cls", [Plain, Extended, MESN], ids=lambda cls: cls.__name__)
ALPHAS = st.lists(st.floats(-1e3, 1e3), min_size=3, max_size=3).map(np.array)
TAUS = st.floats(-30, 30)


def make(cls, alpha=V3, loc=U3, scale=S3, tau=-0.7):
    return cls(alpha, loc, scale) if cls is Plain else cls(alpha, loc, scale, tau)


def test_worked_values():
    one = np.ones(4)
    shared = 1.2 * one, one, 1.5 * np.eye(4)
    got = [d.logpdf(0 * one) for d in (Plain(*shared), Extended(*shared, 0.2), MESN(*shared, 0.2))]
    assert_allclose(got, [-15.1485852236, -13.2666654021, -7.60216908984], rtol=1e-11)


@settings(max_examples=30)
@given(ALPHAS, TAUS)
def test_it_reduces_to_its_relatives(alpha, tau):
    normal = nbdist.MultivariateNormal(U3, S3)
    x = normal.rvs(9, rng=0)
    for cls in Plain, Extended, MESN:
        assert_allclose(make(cls, 0 * alpha, tau=tau).logpdf(x), normal.logpdf(x), rtol=1e-14)
    assert_array_equal(make(Extended, alpha, tau=0.0).logpdf(x), make(Plain, alpha).logpdf(x))
    for cls, scalar in (Extended, nbdist.ExtendedSkewNormal), (MESN, nbdist.UESN):
        dist, expect = cls(alpha[:1], [0.5], [[4.0]], tau), scalar(alpha[0], 0.5, 2.0, tau)
        x = dist.rvs(9, rng=0)
        assert_allclose(dist.logpdf(x), expect.logpdf(x[:, 0]), rtol=1e-10, atol=1e-10)
        assert_allclose([*dist.mean, *dist.var], [expect.mean, expect.var], 1e-12, 1e-14)
        assert_allclose(np.ravel(dist.interval(0.9)), expect.interval(0.9), 1e-11, 1e-11)


@settings(max_examples=30)
@given(ALPHAS, TAUS)
def test_the_forms_are_one_law(alpha, tau):
    dist = make(Extended, alpha, tau=tau)
    x, azzalini = dist.rvs(9, rng=0), dist.to_azzalini()
    same = dist.to_mesn()
    assert same.to_mesn() is same
    for other in same, MESN.from_azzalini(*azzalini), Extended.from_azzalini(*azzalini):
        assert_allclose(other.logpdf(x), dist.logpdf(x), rtol=1e-10)
        assert_allclose(other.mean, dist.mean, atol=1e-13)
        assert_allclose(other.cov, dist.cov, atol=1e-14)
        assert_allclose(other.error_bars(2), dist.error_bars(2), atol=1e-11)
        for got, expect in zip(other.to_azzalini(), azzalini, strict=True):
            assert_allclose(got, expect, rtol=1e-9, atol=1e-9)


@settings(max_examples=30)
@given(ALPHAS, st.floats(-1e6, 1e6), st.sampled_from([1.0, 1e-25, 1e25]))
def test_valid_input_gives_no_nan(alpha, tau, size):
    x = np.array([U3, V3, 1e3 * V3, -1e3 * V3, 1e30 * V3])
    for cls in Plain, Extended, MESN:
        for dtype in np.float32, np.float64:
            dist = make(cls, size * alpha, tau=tau).astype(dtype)
            assert (dist.logpdf(x.astype(dtype)) < np.inf).all()
            assert np.isfinite([*dist.rvs(9, rng=0), dist.mean, dist.std]).all()


@CLASSES
@pytest.mark.parametrize("tau", [-30.0, 0.4, 30.0])
def test_the_density_integrates_to_one_and_to_the_moments(cls, tau):
    dist = make(cls, [2.0, -1.0], [0.5, 1.0], S2, tau)
    axis = np.linspace(-14, 14, 281)
    z, root = np.stack(np.meshgrid(axis, axis), -1).reshape(-1, 2), np.linalg.cholesky(dist.cov)
    x = z @ root.T
    mass = dist.pdf(dist.mean + x) * np.linalg.det(root) * 0.1**2
    assert_allclose(mass.sum(), 1, rtol=1e-10)
    assert_allclose(mass @ x, 0, atol=1e-9)
    assert_allclose((x.T * mass) @ x, dist.cov, rtol=1e-8)


def test_draws_match_selection_from_a_normal(rng):
    dist, root = make(Extended), np.linalg.cholesky(S3)
    z = rng.normal(size=(80_000, 3))
    kept = rng.normal(size=len(z)) < z @ V3 + dist.tau * np.sqrt(1 + V3 @ V3)
    expect = U3 + z[kept] @ root.T
    for each in dist, dist.to_mesn():
        draws = each.rvs(20_000, rng=1)
        for direction in np.eye(3).tolist() + [V3]:
            assert stats.ks_2samp(draws @ direction, expect @ direction).pvalue > 1e-3


@pytest.mark.parametrize("cls", [Extended, MESN])
@pytest.mark.parametrize("tau", [-30.0, 0.0, 30.0, 1e9])
def test_draws_far_out(cls, tau):
    dist = make(cls, 1e3 * V3, tau=tau)
    draws, skewing = dist.rvs(20_000, rng=2), np.linalg.solve(np.linalg.cholesky(S3).T, V3)
    thin = skewing if cls is Extended else np.cross(V3, U3)
    for direction in [1.0, 0.0, 0.0], thin:
        law = dist.affine([direction])
        scalar = nbdist.UESN if cls is MESN else nbdist.ExtendedSkewNormal
        law = scalar(law.alpha[0], law.loc[0], np.sqrt(law.scale[0, 0]), tau)
        assert stats.kstest(draws @ direction, law.cdf).pvalue > 1e-3


@CLASSES
@pytest.mark.parametrize("d", [1, 4, 7, 13])
def test_every_form_of_the_scale(cls, d, rng):
    alpha, loc, variances = 3 * rng.normal(size=d), rng.normal(size=d), rng.uniform(0.5, 2, d)
    full = np.diag(variances) + 0.3
    for matrix, scale in [
        (np.diag(variances), Covariance.from_diagonal(variances)),
        (full, Covariance.from_cholesky(np.linalg.cholesky(full))),
        (full, Covariance.from_precision(np.linalg.inv(full))),
    ]:
        dist, dense = make(cls, alpha, loc, scale), make(cls, alpha, loc, matrix)
        x = dense.rvs(40, rng=0)
        xi, Omega, skewing, tau = dense.to_azzalini()
        eta = skewing / np.sqrt(np.diag(Omega))
        expect = special.log_ndtr((x - xi) @ eta + tau * np.sqrt(1 + eta @ Omega @ eta))
        expect += stats.multivariate_normal(xi, Omega).logpdf(x) - special.log_ndtr(tau)
        assert_allclose(dist.logpdf(x), expect, rtol=1e-11)
        assert_allclose(dist.rvs(40, rng=0), x, atol=1e-12)
        assert_allclose(dist.grad_logpdf(x), dense.grad_logpdf(x), atol=1e-10)
        assert_allclose(dist.var, np.diag(dense.cov), rtol=1e-12)
        got, expect = dist.loglik_and_grad(x)[1], dense.loglik_and_grad(x)[1]
        assert_allclose([got.alpha, got.loc], [expect.alpha, expect.loc], atol=1e-9)
        if got.scale.ndim == 1:
            assert_allclose(got.scale, np.diag(expect.scale), atol=1e-9)


@CLASSES
def test_a_diagonal_scale_is_never_made_dense(cls):
    d = 200_000
    dist = make(cls, np.full(d, 0.01), np.zeros(d), Covariance.from_diagonal(np.ones(d)))
    x = dist.rvs(rng=0)
    assert np.isfinite([dist.logpdf(x), dist.loglik_and_grad(x)[0]]).all()
    assert np.isfinite([dist.mean, dist.var, dist.grad_logpdf(x)]).all()
    assert dist.conditional([0], [1.0]).marginal(slice(1, None)).event_shape == (d - 2,)


@pytest.mark.parametrize("cls", [Extended, MESN])
@pytest.mark.parametrize("tau", [-30.0, 30.0])
@pytest.mark.parametrize("size", [1e-3, 1.0])
def test_float32_keeps_its_digits_where_log_phi_of_tau_is_large(cls, tau, size):
    single = make(cls, size * V3, tau=tau).astype(np.float32)
    x, double = single.rvs(200, rng=0), single.astype(float)
    assert_allclose(single.logpdf(x), double.logpdf(x), rtol=2e-6 + 1e-5 * size)
    assert_allclose(single.grad_logpdf(x), double.grad_logpdf(x), atol=2e-6 + 1e-4 * size)


def test_alpha_may_dwarf_the_noise():
    dist, u = MESN([1e3], [0.0], [[1e-18]], 2.0), np.linspace(0.1, 5, 50)
    expect = stats.norm.logpdf(u - 2) - special.log_ndtr(2) - np.log(1e3)
    assert_allclose(dist.logpdf(1e3 * u[:, None]), expect, rtol=1e-14)
    assert_allclose(dist.grad_logpdf(1e3 * u[:, None])[:, 0], (2 - u) / 1e3, atol=1e-17)


def test_a_huge_alpha_converts_from_the_root():
    dist = Plain(1e9 * V3, U3, S3)
    x = dist.rvs(20, rng=0)
    assert_allclose(dist.to_mesn().logpdf(x), dist.logpdf(x), rtol=1e-5)


def test_the_plain_kernels():
    @numba.njit
    def evaluate(x, L):
        work = np.empty(6)
        return (
            multivariate_skew_normal.logpdf(x, V3, U3, L, work),
            multivariate_extended_skew_normal.logpdf(x, V3, U3, L, -0.7, work),
            mesn.logpdf(x, V3, U3, L, -0.7, work),
        )

    for x in 5 * V3, -5 * V3, V3 * np.inf, V3 * np.nan:
        expect = [make(cls).logpdf(x) for cls in (Plain, Extended, MESN)]
        assert_allclose(evaluate(x, np.linalg.cholesky(S3)), expect, rtol=1e-14)


@CLASSES
def test_conversions_take_batches_and_float32(cls):
    tau = np.array([0.0, 0.0] if cls is Plain else [-1.0, 2.0])[:, None, None]
    xi, Omega, alpha = U3, np.array([S3, T3]), np.array([[V3], [-U3], [U3]])
    dist = cls.from_azzalini(xi, Omega, alpha, tau)
    assert dist.batch_shape == dist.to_mesn().batch_shape == (2, 3, 2)
    element = cls.from_azzalini(xi, T3, -U3, tau[1, 0, 0])
    assert_allclose(dist.to_mesn().logpdf(V3)[1, 1, 1], element.logpdf(V3), rtol=1e-13)
    for got, expect in zip(dist.to_azzalini(), (xi, Omega, alpha, tau), strict=True):
        assert_allclose(got, np.broadcast_to(expect, got.shape), atol=1e-13)
    single = cls.from_azzalini(*[np.float32(value) for value in (U3, S3, V3)])
    assert single.dtype == single.to_mesn().dtype == np.float32
    assert {value.dtype for value in single.to_azzalini()} == {single.dtype}
    assert_array_equal(pickle.loads(pickle.dumps(single)).logpdf(V3), single.logpdf(V3))
    assert cls.from_azzalini(U3, np.float32(S3), np.float32(V3)).dtype == np.float64


@CLASSES
def test_from_azzalini_names_its_own_parameters(cls):
    with pytest.raises(ValueError, match="xi must be finite"):
        cls.from_azzalini(U3 * np.nan, S3, V3)
    with pytest.raises(ValueError, match="Omega is singular"):
        cls.from_azzalini(U3, np.ones((3, 3)), V3)
    with pytest.raises(ValueError, match=r"xi has shape \(3,\), but alpha has shape \(2,\)"):
        cls.from_azzalini(U3, S3, V3[:2])


def test_the_skew_normal_refuses_a_tau():
    with pytest.raises(ValueError, match=r"tau must be 0, not 0\.5 at index 1"):
        Plain.from_azzalini(U3, S3, V3, [0.0, 0.5])


@CLASSES
def test_from_azzalini_in_compiled_code(cls):
    @numba.njit
    def build(xi, Omega, alpha, tau):
        return cls.from_azzalini(xi, Omega, tau=tau, alpha=alpha)

    @numba.njit
    def build_without_tau(xi, Omega, alpha):
        return cls.from_azzalini(xi, Omega, alpha)

    tau = 0.0 if cls is Plain else -2.0
    built, expect = build(U3, S3, 50 * V3, tau), cls.from_azzalini(U3, S3, 50 * V3, tau)
    x = expect.rvs(9, rng=0)
    assert_allclose(built.logpdf(x), expect.logpdf(x), rtol=1e-12)
    for got, slope in zip(built.loglik_and_grad(x)[1], expect.loglik_and_grad(x)[1], strict=True):
        assert_allclose(got, slope, rtol=1e-9)
    assert build(U3, S3, V3, 0.5).valid == (cls is not Plain)
    for Omega, alpha in (np.ones((3, 3)), V3), (-S3, V3), (S3, V3 * np.inf):
        assert not build(U3, Omega, alpha, tau).valid
    with pytest.raises(ValueError, match="dimension"):
        build(U3, S3, V3[:2], tau)
    given = np.float32(U3), Covariance.from_diagonal(np.float32([1, 2, 3])), np.float32(V3)
    built = build_without_tau(*given)
    assert built.dtype == np.float32
    assert_allclose(built.logpdf(x), cls.from_azzalini(*given).logpdf(x), rtol=1e-5)


@pytest.fixture
def process():
    """A Gaussian process on a grid so dense that its scale is singular."""
    grid = np.linspace(0, 1, 40)
    scale = np.exp(-2 * np.subtract.outer(grid, grid) ** 2)
    return MESN(1 + grid, np.sin(grid), scale, -0.5, singular="moments")


def test_a_singular_scale_must_be_asked_for(process):
    for cls in Plain, Extended, MESN:
        with pytest.raises(ValueError, match=r"scale is singular.*full rank"):
            cls(process.alpha, process.loc, process.scale)
    with pytest.raises(ValueError, match="singular must be"):
        MESN(V3, U3, S3, singular="subspace")
    assert MESN(V3, U3, S3, -0.7, "moments").logpdf(U3) == make(MESN).logpdf(U3)


def test_a_singular_scale_has_moments_and_draws(process):
    draws = pickle.loads(pickle.dumps(process)).rvs(50_000, rng=0)
    assert_allclose(draws.mean(0), process.mean, atol=0.03)
    assert_allclose(np.cov(draws.T), process.cov, atol=0.05)
    lower, upper = process.interval(0.8)
    assert_allclose([(draws < lower).mean(0), (draws > upper).mean(0)], 0.1, atol=0.006)


def test_a_singular_scale_has_no_density(process):
    for name in "logpdf", "pdf", "log_weight", "loglik", "grad_logpdf", "loglik_and_grad":
        for x in process.loc, process.loc[None]:
            with pytest.raises(ValueError, match="densities need full rank"):
                getattr(process, name)(x)
    for attempt in lambda: process.log_normalizer, process.to_azzalini:
        with pytest.raises(ValueError, match="full rank"):
            attempt()

    @numba.njit
    def compiled(alpha, loc, scale):
        dist = MESN(alpha, loc, scale, -0.5, singular="moments")
        densities = dist.logpdf(loc), dist.log_weight(loc), dist.log_normalizer
        return dist.valid, densities, dist.grad_logpdf(loc), dist.draw(1, 2)

    valid, densities, slope, drawn = compiled(process.alpha, process.loc, process.scale)
    assert valid
    assert np.isnan([*densities, *slope]).all()
    assert_allclose(drawn, process.draw(1, 2), atol=1e-12)


@pytest.mark.parametrize("tau", [-8.0, 0.7])
def test_a_coordinate_without_noise_is_one_sided(tau):
    scale = Covariance.from_diagonal([0.0, 0.0, 0.0, 4.0])
    dist = MESN([2.0, -3.0, 0.0, 1.0], np.ones(4), scale, tau, singular="moments")
    low, high = stats.truncnorm(-tau, np.inf, tau).interval(0.9)
    noisy = nbdist.UESN(1.0, 1.0, 2.0, tau).interval(0.9)
    expect = [[1 + 2 * low, 1 - 3 * high, 1, noisy[0]], [1 + 2 * high, 1 - 3 * low, 1, noisy[1]]]
    assert_allclose(dist.interval(0.9), expect, rtol=1e-10)
    assert_array_equal(dist.interval(1), [[1, -np.inf, 1, -np.inf], [np.inf, 1, 1, np.inf]])
    draws = dist.rvs(99, rng=0) - 1
    assert_allclose(draws[:, :3], np.outer(abs(draws[:, 0]), [1, -1.5, 0]), atol=1e-14)
