import pytest

from rbln_controllers.rbln import controllers
from rbln_controllers.rbln.installation import Installation
from tests.rbln.fleet import NAMESPACE


@pytest.fixture
def operating(cluster):
    """`async with operating():` runs a fresh RBLN operator in this process."""

    def start(own_pod="", **options):
        installation = Installation(namespace=NAMESPACE, own_pod=own_pod)
        return cluster.running(*controllers(installation), **options)

    return start
