import pytest

from rbln_controllers.rbln.simulation import NodeFeatureRule


@pytest.fixture
async def nfd(cluster):
    """Node Feature Discovery's rule API, without which no policy is ready."""
    await cluster.install(NodeFeatureRule)
