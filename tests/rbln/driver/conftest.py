import pytest

from tests.rbln.driver.scene import Scene


@pytest.fixture
async def scene(cluster, kubelets, registry, installation):
    async with Scene.of(cluster, kubelets, registry, installation) as scene:
        yield scene
