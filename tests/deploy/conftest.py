import pytest

from tests.deploy.chart import Chart


@pytest.fixture(scope="session")
def chart(control_plane):
    return Chart(control_plane)
