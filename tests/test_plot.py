import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import nbdist
from tests.table import S2, S3, U3


@pytest.fixture
def ax():
    return Figure().subplots()


def test_a_curve_over_a_histogram(ax):
    dist = nbdist.StudentT(1.0)
    data = pd.Series([*dist.rvs(5000, rng=1), np.nan], name="residual")
    assert dist.plot(data, ax) is ax
    x, y = ax.lines[0].get_data()
    assert_allclose(y, dist.pdf(x))
    area = sum(bar.get_width() * bar.get_height() for bar in ax.patches)
    assert_allclose(area, dist.cdf(x[-1]) - dist.cdf(x[0]), atol=0.01)
    assert ax.get_xlabel() == "residual"


def test_contours_over_a_scatter(ax):
    dist = nbdist.MultivariateNormal([1.0, 2.0], S2)
    dist.plot(dist.rvs(100, rng=1), ax)
    points, lines = ax.collections
    assert len(points.get_offsets()) == 100
    inside = 1 - np.exp(lines.levels + dist.log_normalizer)
    assert_allclose(inside, [0.99, 0.95, 0.8, 0.5], atol=0.01)


def test_what_cannot_be_drawn(ax):
    for dist, data, message in [
        (nbdist.MultivariateNormal(U3, S3), None, "marginal"),
        (nbdist.MultivariateNormal([0, 0], np.ones((2, 2))), None, "singular"),
        (nbdist.Normal(U3), None, "one member"),
        (nbdist.Normal(), S3, "data has shape"),
    ]:
        with pytest.raises(ValueError, match=message):
            dist.plot(data, ax)
    assert not ax.has_data()
