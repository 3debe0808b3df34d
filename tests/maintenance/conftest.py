import pytest

from tests.maintenance.requestor import requestor_on


@pytest.fixture
async def idle_requestor(cluster, kubelets):
    """The CRDs and the node `a`, with no operator running."""
    async with requestor_on(cluster, kubelets) as requestor:
        await requestor.add_nodes("a")
        yield requestor


@pytest.fixture
async def requestor(idle_requestor):
    async with idle_requestor.operating():
        yield idle_requestor
