import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import nbdist
from tests.families import Binomial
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
    assert_allclose(sum(bar.get_width() * bar.get_height() for bar in ax.patches), 1)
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
        (nbdist.Normal(U3), None, "one element"),
        (nbdist.Normal(), S3, "data has shape"),
    ]:
        with pytest.raises(ValueError, match=message):
            dist.plot(data, ax)
    assert not ax.has_data()


def test_outliers_stay_on_the_axes(ax):
    nbdist.Normal().plot([-0.5, 0.0, 0.3] * 400 + [40.0], ax)
    x, y = ax.lines[0].get_data()
    assert ax.get_xlim()[1] > 40
    assert_allclose(np.trapezoid(y, x), 1, atol=2e-3)
    assert_allclose(sum(bar.get_width() * bar.get_height() for bar in ax.patches), 1)


@pytest.mark.parametrize(
    "dist",
    [
        nbdist.MultivariateNormal([0, 0], [[1, 0.999999], [0.999999, 1]]),
        nbdist.MultivariateT(0.7, [1e6, 0], np.diag([1e-6, 1e6])),
        nbdist.MultivariateSkewNormal([300.0, -100.0], [0, 0], S2),
    ],
    ids=["thin", "heavy", "steep"],
)
def test_no_contour_is_lost(dist, ax):
    data = np.vstack([dist.rvs(300, rng=1), [[3e6, -5e6]]])
    dist.plot(data, ax, label="mine", c="red", ls="--", lw=3)
    assert np.all((ax.viewLim.min <= data) & (data <= ax.viewLim.max))
    lines, draws = ax.collections[1], dist.rvs(4000, rng=2)
    inside = [path.contains_points(draws).mean() for path in lines.get_paths()]
    assert_allclose(inside, [0.99, 0.95, 0.8, 0.5], atol=0.03)
    assert (ax.get_legend_handles_labels()[1], *lines.get_linewidth()[:1]) == (["mine"], 3)


def test_named_columns_are_put_on_their_own_axes(ax):
    frame = pd.DataFrame(nbdist.MultivariateNormal([0, 50], S2).rvs(50, rng=1), columns=["a", "b"])
    nbdist.MultivariateNormal.fit(frame).plot(frame[["b", "a"]], ax)
    assert_allclose(ax.collections[0].get_offsets(), frame)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("a", "b")


def test_a_family_without_draws_is_drawn_over_its_data(ax):
    dist = Binomial(7, 0.3)
    (line,) = dist.plot([0, 2, 2, 3, 6], ax).lines
    assert_allclose(line.get_ydata(), dist.pmf(line.get_xdata()))
    assert set(range(7)) <= set(line.get_xdata())
