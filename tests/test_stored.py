"""What a release pickled must open in every later one. Never rewrite a file in tests/stored."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import nbdist
from nbdist import Covariance, MultivariateNormal
from tests.table import S3, TABLE, U3


def odd(x):
    return x * x * x - x


def members():
    forms = [
        Covariance.from_cholesky(np.linalg.cholesky(S3)),
        Covariance.from_precision(S3),
        Covariance.from_diagonal(U3**2),
    ]
    return [
        *[row.make() for row in TABLE],
        *[MultivariateNormal(U3, cov) for cov in forms],
        MultivariateNormal(U3, np.ones((3, 3)), singular="spark"),
        MultivariateNormal.from_canonical(U3, S3),
        MultivariateNormal([U3, -U3], S3).astype(np.float32),
    ]


def record():
    """Return what a new release adds to tests/stored: distributions, points and scores."""
    return pickle.dumps([(d, x := d.rvs(rng=0), d.logpdf(x), repr(d)) for d in members()])


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).with_name("stored").glob("*.pickle")), ids=lambda p: p.stem
)
def test_an_old_pickle_opens_whole(path):
    for dist, x, logpdf, text in pickle.loads(path.read_bytes()):
        assert repr(dist) == text
        assert_allclose(dist.logpdf(x), logpdf, rtol=1e3 * np.finfo(dist.dtype).eps)


def test_a_pickle_names_only_the_public_package():
    skewed = nbdist.SkewSymmetric(nbdist.Normal(), odd, nbdist.Normal())
    assert b"nbdist." not in pickle.dumps([*members(), skewed])
