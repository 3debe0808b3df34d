import pytest

from tests.maintenance.desk import desk_on


@pytest.fixture
async def idle_desk(cluster, kubelets):
    """The CRDs and the node `a`, with no operator running."""
    async with desk_on(cluster, kubelets) as desk:
        await desk.add_nodes("a")
        yield desk


@pytest.fixture
async def desk(idle_desk):
    async with idle_desk.operating():
        yield idle_desk
