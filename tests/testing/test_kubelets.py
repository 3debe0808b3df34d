import asyncio
import itertools

import pytest

from rbln_operator import Key
from rbln_operator.kinds import Node, Pod
from tests.kube import objects

KEY = Key("default", "app")


def pod(**spec):
    return objects.pod(KEY.name, **spec)


async def test_a_pod_is_scheduled_becomes_ready_and_goes_when_deleted(cluster, kubelets):
    await kubelets.add_node("one")
    await cluster.create(pod())
    running = await cluster.wait_for(Pod, KEY, lambda p: p.ready)
    assert (running.node, running.phase) == ("one", "Running")

    await cluster.delete(running)
    await cluster.wait_until_gone(running)


@pytest.mark.parametrize(
    ("trouble", "waiting", "restarts"),
    [("fail_pull", "ImagePullBackOff", 0), ("crash_loop", "CrashLoopBackOff", 3)],
)
async def test_a_troubled_pod_waits_until_the_trouble_ends(
    cluster, kubelets, trouble, waiting, restarts
):
    await kubelets.add_node("one")
    with getattr(kubelets, trouble)(image="app:1"):
        await cluster.create(pod())
        stuck = await cluster.wait_for(Pod, KEY, lambda p: p.containers[0].waiting)
        assert (stuck.containers[0].waiting, stuck.containers[0].restarts) == (waiting, restarts)
        assert not stuck.ready
    await cluster.wait_for(Pod, KEY, lambda p: p.ready)


async def test_a_slow_pod_stays_terminating_while_others_go(cluster, kubelets):
    await kubelets.add_node("one")
    await kubelets.add_node("two")
    slow = await cluster.create(pod(nodeName="one"))
    quick = await cluster.create(
        pod(nodeName="two") | {"metadata": {"namespace": "default", "name": "quick"}}
    )
    with kubelets.slow_stop(node="one"):
        await cluster.delete(slow)
        await cluster.delete(quick)
        await cluster.wait_until_gone(quick)
        assert (await cluster.get(Pod, KEY)).terminating
    await cluster.wait_until_gone(slow)


async def test_a_reboot_changes_the_boot_id_and_runs_init_containers_again(cluster, kubelets):
    runs = asyncio.Queue()

    async def prepare(pod, _):
        runs.put_nowait(pod.name)

    kubelets.init_steps["prepare"] = prepare
    before = await kubelets.add_node("one")
    await cluster.create(pod(initContainers=[{"name": "prepare", "image": "localhost/init"}]))
    await kubelets.until("one", lambda: any(p.ready for p in kubelets.pods_on("one")))

    await kubelets.reboot("one")

    await cluster.wait_for(Pod, KEY, lambda p: p.ready and p.containers[0].restarts == 1)
    assert (await cluster.get(Node, "one")).boot_id != before.boot_id
    assert runs.qsize() == 2


async def statuses(history):
    """Each status of the pod: its phase, and each container's state and restarts."""

    def told(container):
        [(state, details)] = container["state"].items()
        return f"{details.get('reason', state)}/{container['restartCount']}"

    written = (obj["status"] for _, _, obj in await history.so_far())
    lists = ("initContainerStatuses", "containerStatuses")
    lines = (
        " ".join([status["phase"], *(told(c) for name in lists for c in status.get(name, ()))])
        for status in written
    )
    return [line for line, _ in itertools.groupby(lines)]


async def test_a_reboot_and_a_deletion_are_reported_as_a_real_kubelet_does(cluster, kubelets):
    async def prepare(*_):
        pass

    kubelets.init_steps["prepare"] = prepare
    await kubelets.add_node("one")
    init = [{"name": "prepare", "image": "localhost/init"}]
    async with cluster.history(Pod) as history:
        app = await cluster.create(pod(nodeName="one", initContainers=init))
        await cluster.wait_for(Pod, KEY, lambda p: p.ready)
        await kubelets.reboot("one")
        await cluster.wait_for(Pod, KEY, lambda p: p.ready and p.containers[0].restarts)
        await cluster.delete(app)
        await cluster.wait_until_gone(app)

        assert await statuses(history) == [
            "Pending",
            "Pending running/0 PodInitializing/0",
            "Running Completed/0 running/0",
            "Running Completed/0 Unknown/0",
            "Pending running/1 Unknown/0",
            "Running Completed/1 running/1",
            "Failed Completed/1 Error/1",
        ]


async def test_a_reboot_fails_a_pod_that_is_never_restarted(cluster, kubelets):
    await kubelets.add_node("one")
    await cluster.create(pod(restartPolicy="Never"))
    await cluster.wait_for(Pod, KEY, lambda p: p.ready)
    await kubelets.reboot("one")
    failed = await cluster.wait_for(Pod, KEY, lambda p: p.phase == "Failed")
    assert (failed.ready, failed.containers[0].terminated) == (False, True)


@pytest.mark.parametrize(("pool", "reason"), [("a", "OutOfcpu"), ("b", "NodeAffinity")])
async def test_a_pod_that_bypasses_the_scheduler_may_be_refused(cluster, kubelets, pool, reason):
    await kubelets.add_node("one", labels={"pool": "a"})
    with kubelets.refuse("OutOfcpu", node="one" if pool == "a" else "another"):
        await cluster.create(pod(nodeName="one", nodeSelector={"pool": pool}))
        await cluster.wait_for(Pod, KEY, lambda p: p.phase == "Failed")
    told = "-o=jsonpath={.status.reason}{.status.containerStatuses}"
    assert await cluster.kubectl("get", "pod", KEY.name, told) == reason
