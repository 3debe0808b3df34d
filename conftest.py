"""Fixtures for the operators' tests, on top of those of rbln_operator.testing.plugin."""

import gc
import logging

import pytest

from rbln_controllers.rbln.api import RBLNClusterPolicy, RBLNDriver
from rbln_controllers.rbln.installation import Installation
from rbln_controllers.rbln.simulation import play_vendor_containers
from tests.cli.commands import Commands
from tests.rbln.fleet import fleet_on


def pytest_collection_finish():
    """Or a twelfth of a worker's time would go to collections that find next to nothing."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(autouse=True)
def own_log_level():
    """An operator in this process sets the level of all logging, for whichever test comes next."""
    level = logging.getLogger().level
    yield
    logging.getLogger().setLevel(level)


@pytest.fixture
async def installation(cluster, kubelets, registry):
    """The CRDs and the operator's namespace, with kubelets that play the vendor's containers."""
    await cluster.install(RBLNClusterPolicy, RBLNDriver)
    play_vendor_containers(kubelets)
    return Installation(namespace=await cluster.namespace("rbln-system"))


@pytest.fixture
async def fleet(cluster, kubelets, registry):
    """The CRDs, the namespace and the driver images, with no node and no operator yet."""
    async with fleet_on(cluster, kubelets, registry) as empty:
        yield empty


@pytest.fixture
def rbln(cluster, capsys, monkeypatch):
    """`await rbln("status")` runs `kubectl rbln status` in this process."""
    return Commands(cluster, capsys, monkeypatch)
