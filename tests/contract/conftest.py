import pytest

from tests.table import TABLE


@pytest.fixture(params=TABLE, ids=lambda row: row.name)
def row(request):
    return request.param


@pytest.fixture
def dist(row):
    return row.make()


@pytest.fixture
def x(dist):
    """Enough points for whole sets of lanes and a ragged one."""
    return dist.rvs(75, rng=1)
