"""Evictions that are refused, and pods that come back, on a virtual clock."""

import asyncio

import pytest

from rbln_operator.kube import ApiError, ConnectionFailed, Key, Owner
from rbln_operator.kube._errors import error_from_status
from rbln_operator.nodes import Evictor, NodeDrain, ReasonCode, Workload

pytestmark = pytest.mark.looptime
OWNER = Owner("apps/v1", "ReplicaSet", "web", "its-uid", controller=True)


class Server:
    def __init__(self, error: ApiError | None = None):
        self.error, self.asked = error, []

    async def evict(self, pod, dry_run):
        self.asked.append(pod.name)
        if self.error:
            raise self.error


def replica(name, **fields):
    return Workload(Key("default", name), uid=name, owners=(OWNER,), **fields)


@pytest.mark.parametrize("code", [400, 403, 422, 500])
async def test_any_refusal_is_followed_by_a_longer_pause(code):
    server = Server(error_from_status({"code": code, "message": "frozen"}))
    evictor, pauses = Evictor(), []
    for _ in range(6):
        pauses.append(await evictor.evict(server, [replica("a")], []))
        await asyncio.sleep(pauses[-1])
    assert pauses == [1, 2, 4, 8, 10, 10]

    server.error = None
    assert await evictor.evict(server, [replica("a")], []) is None
    assert not evictor.refusals


async def test_a_replacement_is_evicted_but_its_replacement_is_not():
    server, evictor = Server(), Evictor()
    for names in (["a", "b", "c"], ["a2"], ["a3"], ["a3"]):
        pods = [replica(name, tolerates_cordon="operator: Exists") for name in names]
        await evictor.evict(server, pods, [])

    drain = NodeDrain(pods, refusals=evictor.refusals)
    assert server.asked == ["a", "b", "c", "a2"]
    assert drain.refused_for_good == pods
    assert drain.holdouts() == (
        ReasonCode.POD_RETURNS,
        "default/a3 comes back whenever it is evicted: "
        "its toleration `operator: Exists` ignores the cordon",
    )


@pytest.mark.parametrize(("toleration", "seconds"), [("operator: Exists", 5), ("", 0)])
async def test_a_pod_that_may_come_back_is_waited_for_once_it_is_gone(toleration, seconds):
    evictor, pod = Evictor(), replica("a", tolerates_cordon=toleration)
    await evictor.evict(Server(), [pod], [])
    assert evictor.awaits_return([pod]) == 0
    await asyncio.sleep(60)

    assert evictor.awaits_return([]) == seconds
    await asyncio.sleep(seconds)
    assert evictor.awaits_return([]) == 0


@pytest.mark.parametrize(
    ("toleration", "named"),
    [
        ({"operator": "Exists"}, "operator: Exists"),
        ({"operator": "Exists", "effect": "NoSchedule"}, "operator: Exists"),
        ({"key": "node.kubernetes.io/unschedulable"}, "key: node.kubernetes.io/unschedulable"),
        ({"operator": "Exists", "effect": "NoExecute"}, ""),
        ({"key": "node.kubernetes.io/not-ready", "operator": "Exists"}, ""),
        ({"key": "node.kubernetes.io/unschedulable", "value": "true"}, ""),
    ],
)
def test_which_tolerations_ignore_a_cordon(toleration, named):
    spec = {"containers": [], "tolerations": [toleration]}
    assert (
        Workload.from_manifest({"metadata": {"name": "a"}, "spec": spec}).tolerates_cordon == named
    )


async def test_a_pod_is_spared_if_its_eviction_is_no_longer_wanted_when_its_turn_comes():
    server, pods = Server(), [replica(name) for name in "abc"]
    due = await Evictor().evict(server, pods, [], lambda: not server.asked)
    assert (server.asked, due) == (["a"], 0)


async def test_an_eviction_whose_answer_is_lost_counts_as_made():
    server, evictor = Server(ConnectionFailed("no answer came")), Evictor()
    for name in "abcd":
        await evictor.evict(server, [replica(name)], [])
    assert server.asked == ["a", "b"]
