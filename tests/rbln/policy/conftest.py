import pytest

from tests.rbln.policy.world import serve


@pytest.fixture
async def nfd(cluster):
    """Node Feature Discovery's rule API, without which no policy is ready."""
    await serve(cluster, "nfd.k8s-sigs.io", "NodeFeatureRule")
