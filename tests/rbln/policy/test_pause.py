"""When a pause counts as abandoned. Its wiring is in test_nodes_in_a_cluster.py."""

import asyncio
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import pytest

from rbln_controllers.rbln import names
from rbln_controllers.rbln.installation import Installation
from rbln_controllers.rbln.policy.pause import Pauses
from rbln_operator import Key, Requeue
from rbln_operator.kinds import Container, Node, Pod

pytestmark = pytest.mark.looptime

PLUGIN = f"{names.DEPLOY}device-plugin"


def driver(phase, *, ready=False, manager_has_terminated=True):
    manager = Container(names.MANAGER_CONTAINER, terminated=manager_has_terminated)
    return Pod(Key("rbln", "driver"), phase=phase, ready=ready, init_containers=(manager,))


READY, DELETED = driver("Running", ready=True), driver("Failed")
REBOOTED, REBOOTED_IN_MID_SWAP = driver("Running"), driver("Pending")
AT_WORK = driver("Pending", manager_has_terminated=False)
OTHER = Pod(Key("rbln", "validator"), phase="Running", ready=True)


class PausedNode:
    def __init__(self, *pods, owned=True):
        self.pods = pods
        self._node = Node(Key("", "a"), labels={names.OWNER: "rbln-driver"} if owned else {})
        self._pauses = Pauses(Installation(namespace="rbln"))
        self._client = AsyncMock()
        self._client.get.return_value = self._node
        self._client.list.side_effect = lambda _: self.pods

    async def is_resumed_after(self, seconds):
        await asyncio.sleep(seconds)
        cache = SimpleNamespace(find=lambda *_: self.pods)
        ctx = SimpleNamespace(cache=cache, client=self._client, log=Mock())
        self.requeue = await self._pauses.end_if_abandoned(self._node, [PLUGIN], ctx)
        return self._client.patch.called


@pytest.mark.parametrize(
    "pods",
    [(), (OTHER,), (AT_WORK,), (REBOOTED,), (REBOOTED_IN_MID_SWAP,), (DELETED,), (READY, AT_WORK)],
)
async def test_a_pause_stays_while_a_manager_may_run_or_come(pods):
    node = PausedNode(*pods)
    assert [await node.is_resumed_after(seconds) for seconds in (0, 3600)] == [False, False]


async def test_a_pause_ends_with_the_last_driver_pod():
    assert await PausedNode(DELETED, OTHER, owned=False).is_resumed_after(0)


async def test_a_ready_pod_is_believed_once_its_status_has_had_time_to_catch_up():
    node = PausedNode(READY, OTHER)
    assert not await node.is_resumed_after(0)
    assert not await node.is_resumed_after(14)
    assert node.requeue == Requeue(after=1)
    assert await node.is_resumed_after(1)


async def test_the_doubt_starts_anew_after_the_manager_has_run_again():
    node = PausedNode()
    for pod in (READY, AT_WORK, READY):
        node.pods = [pod]
        assert not await node.is_resumed_after(10)
    assert not await node.is_resumed_after(14)
