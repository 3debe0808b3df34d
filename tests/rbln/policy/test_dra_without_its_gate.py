"""Kubernetes 1.34 as it comes: with DRA, but without `DRAExtendedResource`."""

import pytest

from rbln_controllers.rbln.policy import controllers
from rbln_controllers.rbln.simulation import add_npu_node
from rbln_operator.kube import find_condition
from rbln_operator.testing import ControlPlane
from tests.rbln.policy.world import OFF, ON, edit, events_of, policy, ready

UNSERVED = "ExtendedResourceUnserved"


class Ungated(ControlPlane):
    _feature_gates = ""


@pytest.fixture(scope="module")
def control_plane():
    with Ungated() as started:
        yield started


async def test_the_dropped_field_is_reported_once_and_not_written_again(
    cluster, kubelets, registry, installation, nfd
):
    audit = cluster.control_plane.audit
    await add_npu_node(kubelets, "box")
    await cluster.create(policy(registry, draKubeletPlugin=ON))
    async with cluster.running(*controllers(installation)):
        found = await ready(cluster)
        message = find_condition(found.status.conditions, UNSERVED).message
        assert "DeviceClass npu.rebellions.ai" in message
        assert "DRAExtendedResource" in message

        mark = audit.mark()
        await edit(cluster, metricsExporter=ON)
        await ready(cluster)
        assert [r for r in audit.requests(since=mark) if r.resource == "deviceclasses"] == []
        # How often the policy became Ready depends on how quickly the new operand started.
        events = await events_of(cluster, found, UNSERVED)
        assert [each for each in events if each[0] == "Warning"] == [("Warning", UNSERVED, 1)]

        await edit(cluster, draKubeletPlugin=OFF)
        assert find_condition((await ready(cluster)).status.conditions, UNSERVED) is None
