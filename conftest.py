"""Fixtures for the operators' tests, on top of those of rbln_operator.testing.plugin."""

import pytest

from rbln_controllers.rbln.api import RBLNClusterPolicy, RBLNDriver
from rbln_controllers.rbln.installation import Installation
from rbln_controllers.rbln.simulation import play_vendor_containers


@pytest.fixture
async def installation(cluster, kubelets, registry):
    """The CRDs and the operator's namespace, with kubelets that play the vendor's containers."""
    await cluster.install(RBLNClusterPolicy, RBLNDriver)
    play_vendor_containers(kubelets)
    return Installation(namespace=await cluster.namespace("rbln-system"))
