import pytest

from rbln_controllers import ascend
from tests.ascend.fleet import site_on
from tests.rbln.fleet import NAMESPACE


@pytest.fixture
async def site(cluster, kubelets, registry):
    await cluster.install(*ascend.KINDS)
    async with site_on(cluster, kubelets, registry) as empty:
        yield empty


@pytest.fixture
def operator(cluster):
    """Each call gives a new operator, to run with `async with`."""
    return lambda: cluster.running(*ascend.controllers(NAMESPACE))
