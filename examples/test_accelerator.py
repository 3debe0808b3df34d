import asyncio
import json
from collections.abc import Awaitable, Callable

import pytest
from accelerator import COMMANDS, NAMESPACE, PRESENT, WarpDriver, WarpDriverSpec, controllers

from rbln_operator import Key, Operator
from rbln_operator.kinds import Node, Pod
from rbln_operator.kube import find_condition
from rbln_operator.nodes import Ledger, Slot
from rbln_operator.testing import Cluster, Happening, Kubelets

NODES = ["a", "b", "c"]
OLD, NEW = "registry.example/warp:1", "registry.example/warp:2"
TRAINER = {"name": "main", "image": "trainer", "resources": {"limits": {"warp.example/chip": 1}}}
TRAINING = {
    "apiVersion": "apps/v1",
    "kind": "Deployment",
    "metadata": {"namespace": "default", "name": "training"},
    "spec": {
        "replicas": len(NODES),
        "selector": {"matchLabels": {"app": "training"}},
        "template": {
            "metadata": {"labels": {"app": "training"}},
            "spec": {"containers": [TRAINER]},
        },
    },
}


Run = Callable[..., Awaitable[tuple[int, str]]]


@pytest.fixture
def warp(cluster: Cluster, capsys: pytest.CaptureFixture[str]) -> Run:
    """Runs a command, and gives its exit status and output."""

    async def run(*words: str) -> tuple[int, str]:
        capsys.readouterr()
        argv = [*words, f"--kubeconfig={cluster.control_plane.kubeconfig}"]
        return await asyncio.to_thread(COMMANDS.main, argv), capsys.readouterr().out

    return run


@pytest.fixture(autouse=True)
async def _nodes(cluster: Cluster, kubelets: Kubelets) -> None:
    await cluster.install(WarpDriver)
    await cluster.namespace(NAMESPACE)
    for name in NODES:
        await kubelets.add_node(name, labels={PRESENT: "true"}, resources={"warp.example/chip": 1})


async def test_drivers_change_on_one_empty_node_at_a_time(cluster: Cluster) -> None:
    async with cluster.running(*controllers()), cluster.mirror(Pod) as seen:

        def all_run(image: str) -> bool:
            pods = (pod for pod in seen.all(Pod) if pod.ready and not pod.terminating)
            return sorted(pod.node for pod in pods if pod.containers[0].image == image) == NODES

        driver = await cluster.create(WarpDriver(Key("", "cluster"), spec=WarpDriverSpec(OLD)))
        await cluster.create(TRAINING)
        await seen.until(lambda: all_run(OLD) and all_run("trainer"))

        async with cluster.history(Node, Pod) as history:
            await cluster.patch(driver, {"spec": {"image": NEW}})
            await seen.until(lambda: all_run(NEW) and all_run("trainer"))
            await cluster.wait_for(WarpDriver, driver.key, is_complete)
            assert safely_upgraded(await history.so_far()) == NODES


async def installed(cluster: Cluster, **policy: object) -> WarpDriver:
    driver = await cluster.create(WarpDriver(Key("", "cluster"), spec=WarpDriverSpec(OLD)))
    await cluster.patch(driver, {"spec": {"upgradePolicy": policy}})
    return await cluster.wait_for(WarpDriver, driver.key, lambda d: is_complete(d) and has_good(d))


def has_good(driver: WarpDriver) -> bool:
    return bool(driver.status.revisions and driver.status.revisions.last_good)


async def test_a_bad_image_is_planned_paused_rolled_back_and_retried(
    cluster: Cluster, kubelets: Kubelets, warp: Run
) -> None:
    # As an Operator, it has only the rights that the engine declares.
    async with cluster.running(Operator("warp", *controllers(), crds=[WarpDriver])):
        driver = await installed(cluster, onFailure="Rollback")
        status, out = await warp("plan", "cluster", "--version", NEW)
        assert (status, "3 nodes upgraded in 3 waves" in out) == (0, True)

        await warp("pause")
        with kubelets.crash_loop(11, image=NEW):
            await cluster.patch(driver, {"spec": {"image": NEW}})
            await cluster.wait_for(WarpDriver, driver.key, is_held_by_the_pause)
            assert "warp resume" in (await warp("explain", "a"))[1]
            await warp("resume")
            status, out = await warp("status", "--wait", "--timeout=1m", "-o", "json")
        assert (status, json.loads(out)["state"]) == (3, "RolledBack")
        assert [pod.containers[0].image for pod in await cluster.list(Pod)] == [OLD] * 3
        driver = await cluster.wait_for(WarpDriver, driver.key, is_complete)
        verdict = find_condition(driver.status.conditions, "RolledBack")
        assert verdict is not None
        assert verdict.message.startswith(f"Version {NEW} failed on node a")

        assert await warp("retry", "--failed") == (0, "warpdriver/cluster will be retried\n")
        assert (await warp("status", "--wait", "--timeout=1m"))[0] == 0
        assert [pod.containers[0].image for pod in await cluster.list(Pod)] == [NEW] * 3


def is_held_by_the_pause(driver: WarpDriver) -> bool:
    progress = driver.status.driver_upgrade
    return progress is not None and progress.waiting == {"pause": 3}


async def test_cleanup_gives_back_a_failed_node_and_leaves_other_programs_slots(
    cluster: Cluster, kubelets: Kubelets, warp: Run
) -> None:
    async with cluster.running(*controllers()):
        driver = await installed(cluster)
        kubelets.crash_loop(11, image=NEW)
        await cluster.patch(driver, {"spec": {"image": NEW}})
        await cluster.wait_for(Node, "a", lambda node: "upgrade-failed" in node.labels.values())
    [stored] = await cluster.list(Ledger.view(NAMESPACE))
    [ours] = Ledger(stored).slots
    theirs = Slot(holder="other", node="b", uid="b", version="1", since=ours.since)
    await Ledger(stored).write(cluster, [ours, theirs])

    assert (await warp("cleanup"))[0] == 0

    for node in await cluster.list(Node):
        assert (node.unschedulable, node.annotations) == (False, {})
        assert node.labels.keys() == {PRESENT, "kubernetes.io/hostname"}
    assert [Ledger(each).slots for each in await cluster.list(Ledger.view(""))] == [(theirs,)]


def is_complete(driver: WarpDriver) -> bool:
    progress = driver.status.driver_upgrade
    return progress is not None and (progress.state, progress.progress) == ("Complete", "3/3")


def safely_upgraded(happenings: list[Happening]) -> list[str]:
    """Replay what the API server stored, and return the nodes whose driver was deleted."""
    cordoned: dict[str, bool] = {}
    trainers: dict[str, str] = {}
    upgraded = set()
    for kind, event, raw in happenings:
        if kind == "Node":
            cordoned[raw["metadata"]["name"]] = Node.from_manifest(raw).unschedulable
            assert sum(cordoned.values()) <= 1
        elif (pod := Pod.from_manifest(raw)).namespace != NAMESPACE:
            trainers[pod.uid] = "" if event == "DELETED" else pod.node
        elif pod.terminating:
            assert cordoned[pod.node]
            assert pod.node not in trainers.values()
            upgraded.add(pod.node)
    assert not any(cordoned.values())
    return sorted(upgraded)
