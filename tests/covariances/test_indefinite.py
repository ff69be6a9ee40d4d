"""A clearly indefinite matrix is refused with no eigenvalues."""

import numba
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from nbdist import Covariance, MultivariateNormal
from nbdist._core.covariance import packing
from nbdist._core.covariance.structures import MATRIX, PRECISION
from nbdist._engine.apply import apply
from nbdist._engine.arrays import F64
from nbdist.kernels.covariance import packed
from tools.references import covariance


def with_least_eigenvalue(rng, d, fraction):
    """Return a matrix whose correlations' least eigenvalue is about -`fraction` of the largest."""
    S = covariance(rng, d)
    sd = np.sqrt(S.diagonal())
    values, vectors = np.linalg.eigh(S / sd / sd[:, None])
    values[0] = -fraction * values[-1]
    R = vectors * values @ vectors.T
    return (R + R.T) / 2


def statuses(form, stack, *steps):
    """Return the statuses after each step: packing, and then classifying by eigenvalues."""
    out = np.empty((*stack.shape[:-2], form.structure.sizes(stack.shape[-1], 0).packed))
    found = [np.zeros(stack.shape[:-2]) for _ in steps]
    for step, status in zip(steps, found, strict=True):
        apply(packing._packing(step, 2), [stack, np.array(0.0), out, status], status.shape, F64)
    return found


@pytest.mark.parametrize("form", [MATRIX, PRECISION], ids=str)
@pytest.mark.parametrize("d", [2, 5, 20, 70])
def test_the_quick_refusal_agrees_with_the_eigenvalues(form, d, rng):
    fractions = 10 ** rng.uniform(-7, 0, 40)
    units = 10 ** (rng.uniform(-1, 1, (40, d, 1)) * rng.choice([0, 4], (40, 1, 1)))
    stack = np.array([with_least_eigenvalue(rng, d, each) for each in fractions])
    stack *= units * units.mT
    quick, full = statuses(form, stack, form.pack, form.classify)
    assert_array_equal(full[quick == packed.INDEFINITE], packed.INDEFINITE)
    assert_array_equal(quick[(fractions > 3e-3) & (units == 1).all((1, 2))], packed.INDEFINITE)
    assert_array_equal([statuses(form, S, form.pack)[0] for S in stack], quick)


@numba.njit
def by_matrix(S, x):
    return MultivariateNormal(x[0], S).loglik(x)


@numba.njit
def by_precision(P, x):
    return MultivariateNormal(x[0], Covariance.from_precision(P)).loglik(x)


@pytest.mark.parametrize("d", [3, 60, 610])
def test_a_bad_proposal_compiles_nothing(d, rng):
    good, x = covariance(rng, d), rng.normal(size=(2, d))
    negative, infinite = good.copy(), good.copy()
    negative[-1, -1], infinite[0, 0] = -1.0, np.inf
    bad = [with_least_eigenvalue(rng, d, 0.05), -good, negative, infinite]
    for build, loglik in (Covariance, by_matrix), (Covariance.from_precision, by_precision):
        build(good)
        assert np.isfinite(loglik(good, x))
        with numba.core.event.install_recorder("numba:compiler_lock") as compilations:
            for S in bad:
                assert loglik(S, x) == -np.inf
                with pytest.raises(ValueError, match=r"not positive semidefinite|NaN or infinity"):
                    build(S)
        assert not compilations.buffer
    # An earlier test may have compiled the eigenvalue code, so also see that it is not asked for.
    for form in MATRIX, PRECISION:
        assert all(statuses(form, S, form.pack) != [packed.SINGULAR] for S in bad)
