"""NodeMaintenance as requestors use it: the installed command, and the real kubectl."""

import asyncio
import json
from collections import Counter
from itertools import groupby

import pytest

from rbln_controllers.maintenance.api import NodeMaintenance
from rbln_controllers.rbln.promises import check_rollout
from rbln_operator.kinds import ConfigMap, Node, Pod
from rbln_operator.testing import ClusterError
from tests.maintenance.requestor import config_manifest, filters, request_manifest, requestor_on
from tests.rbln.fleet import NAMESPACE, NEW, fleet_on

STATE = "rebellions.ai/npu-driver-upgrade-state"
AT_REST = (None, "upgrade-required", "upgrade-done", "upgrade-skipped")


@pytest.fixture
async def requestor(cluster, kubelets):
    async with requestor_on(cluster, kubelets) as requestor:
        yield requestor


async def kubectl_with(cluster, verb, *manifests):
    items = {"apiVersion": "v1", "kind": "List", "items": manifests}
    await cluster.kubectl(verb, "-f-", stdin=json.dumps(items))


async def wait_for_phase(cluster, name, phase):
    """Returns what the columns of `kubectl get` then show."""
    reason = f'--for=jsonpath={{.status.conditions[?(@.type=="Ready")].reason}}={phase}'
    await cluster.kubectl("wait", f"nodemaintenance/{name}", reason, "--timeout=90s")
    head, row = (await cluster.kubectl("get", "nodemaintenance", name)).splitlines()
    return dict(zip(head.split(), row.split(), strict=False))


async def test_a_gpu_pod_is_awaited_then_drained_and_runs_again_at_expiry(requestor, operators):
    cluster = requestor.cluster
    operators.start("--controllers=maintenance")
    await requestor.add_nodes("gpu-1")
    trainer = await requestor.add_workload("trainer", gpu=True)
    web = await requestor.add_workload("web")
    request = request_manifest(
        "firmware",
        "gpu-1",
        waitForPodCompletion={"podSelector": "app=trainer", "timeoutSeconds": 2},
        drainSpec={"podEvictionFilters": filters("nvidia.com/gpu*", "nvidia.com/rdma*")},
    )

    async with cluster.history(NodeMaintenance) as history:
        with requestor.kubelets.slow_stop():
            await kubectl_with(cluster, "apply", request)
            row = await wait_for_phase(cluster, "firmware", "Draining")
            assert (row["NODE"], row["READY"], row["PHASE"]) == ("gpu-1", "False", "Draining")
        row = await wait_for_phase(cluster, "firmware", "Ready")
        assert (row["READY"], row["PHASE"]) == ("True", "Ready")
        statuses = [h.object["status"] for h in await history.so_far() if "status" in h.object]
    phases = [phase for phase, _ in groupby(s["conditions"][0]["reason"] for s in statuses)]
    assert phases[-3:] == ["WaitForPodCompletion", "Draining", "Ready"]
    assert statuses[-1]["waitForCompletion"] == [str(trainer.key)]

    [replacement] = await requestor.until(
        lambda: requestor.seen.get(Pod, trainer.key) is None and requestor.pods("trainer")
    )
    assert "Pending" in await cluster.kubectl("get", "pod", replacement.name)
    assert "SchedulingDisabled" in await cluster.kubectl("get", "node", "gpu-1")
    assert await requestor.is_alive(web)

    await kubectl_with(cluster, "apply", config_manifest(maxNodeMaintenanceTimeSeconds=1))
    await cluster.kubectl("wait", "--for=delete", "nodemaintenance/firmware", "--timeout=90s")
    assert "SchedulingDisabled" not in await cluster.kubectl("get", "node", "gpu-1")
    await cluster.kubectl("wait", "--for=condition=Ready", "pod", replacement.name, "--timeout=90s")


class NvidiaOperator:
    """What NVIDIA's operators do to requests in their requestor mode, played with kubectl."""

    def __init__(self, cluster, identity):
        self.cluster, self.identity = cluster, identity

    async def ask(self, node):
        drain = {"podEvictionFilters": filters("nvidia.com/gpu-*", "nvidia.com/rdma*")}
        manifest = request_manifest(name_for(node), node, by=self.identity, drainSpec=drain)
        try:
            await kubectl_with(self.cluster, "create", manifest)
        except ClusterError as error:
            if "AlreadyExists" not in str(error):
                raise
            await self._change_list(node, lambda others: [*others, self.identity])

    async def finish(self, node):
        if (await self._read(node))["spec"]["requestorID"] == self.identity:
            await self.cluster.kubectl("delete", "nodemaintenance", name_for(node), "--wait=false")
        else:
            await self._change_list(node, lambda ids: [i for i in ids if i != self.identity])

    async def _read(self, node):
        return json.loads(
            await self.cluster.kubectl("get", "nodemaintenance", name_for(node), "-ojson")
        )

    async def _change_list(self, node, change):
        while True:
            request = await self._read(node)
            others = change(request["spec"].get("additionalRequestors", []))
            patch = {
                "metadata": {"resourceVersion": request["metadata"]["resourceVersion"]},
                "spec": {"additionalRequestors": others},
            }
            flags = "--type=merge", f"--patch={json.dumps(patch)}"
            try:
                return await self.cluster.kubectl(
                    "patch", "nodemaintenance", name_for(node), *flags
                )
            except ClusterError as error:
                if "Conflict" not in str(error):
                    raise


def name_for(node):
    return f"nvidia-operator-{node}"


async def test_two_requestors_share_requests_and_a_node_returns_when_both_are_done(
    requestor, operators
):
    cluster = requestor.cluster
    operators.start("--controllers=maintenance")
    await requestor.add_nodes("a", "b")
    pods = {node: await requestor.add_pod(f"job-{node}", node, gpu=True) for node in "ab"}
    owner, joiner = (NvidiaOperator(cluster, f"{n}.nvidia.com") for n in ("gpu", "network"))
    for operator in (owner, joiner):
        for node in "ab":
            await operator.ask(node)

    assert (await wait_for_phase(cluster, name_for("a"), "Ready"))["REQUESTOR"] == owner.identity
    await requestor.until_phase(name_for("b"), "Pending", "(now a)")
    assert [await requestor.is_alive(pod) for pod in pods.values()] == [False, True]

    # On one node the owner is done first.
    await owner.finish("a")
    await requestor.until_phase(name_for("a"), "Ready", f"{joiner.identity} to leave")
    assert [await requestor.is_cordoned(node) for node in "ab"] == [True, False]
    await joiner.finish("a")
    await requestor.until_given_back("a")

    # On the other, the joiner is.
    await wait_for_phase(cluster, name_for("b"), "Ready")
    await joiner.finish("b")
    await requestor.until(lambda: requestor.condition(name_for("b")).observed_generation == 3)
    assert await requestor.is_cordoned("b")
    await owner.finish("b")
    await requestor.until_given_back("b")
    await requestor.until(lambda: not requestor.seen.all(NodeMaintenance))


@pytest.mark.timeout(600)
async def test_200_requests_during_a_rollout_with_kills_pass_no_limit_and_leave_no_cordon(
    requestor, registry, operators
):
    cluster, flags = requestor.cluster, "--controllers=rbln,maintenance"
    operator = operators.start(flags)
    async with fleet_on(cluster, requestor.kubelets, registry) as fleet:
        await fleet.install(5, maxParallelUpgrades=2, maxUnavailable=3)
        plain = [f"plain-{index:02}" for index in range(90)]
        await requestor.add_nodes(*plain)
        await requestor.configure(maxParallelOperations=6, maxUnavailable=7)
        drain = {"podEvictionFilters": filters("rebellions.ai/")}
        requests = [
            request_manifest(f"r{index:03}", node, by=f"team-{index % 3}", drainSpec=drain)
            for index, node in enumerate(fleet.names * 4 + plain * 2)
        ]
        served = set()

        def newly_ready():
            waiting = (r for r in requestor.seen.all(NodeMaintenance) if r.name not in served)
            return [
                r for r in waiting if getattr(requestor.condition(r.name), "status", "") == "True"
            ]

        async with cluster.history(Node, Pod, ConfigMap, NodeMaintenance) as history:
            until_the_first_kill = requestor.kubelets.never_ready(image=NEW)
            await fleet.set_version(NEW)
            await fleet.until(lambda: any(fleet.node(n).unschedulable for n in fleet.names))
            creating = asyncio.gather(*map(cluster.create, requests))
            kills = [5, 60, 130]
            while len(served) < 200:
                for request in await requestor.until(newly_ready):
                    served.add(request.name)
                    await cluster.delete(request)
                if kills and len(served) >= kills[0]:
                    del kills[0]
                    await operator.kill()
                    until_the_first_kill.remove()
                    await operators.void_lease()
                    operator = operators.start(flags)
            await creating
            await fleet.until_on(NEW)
            await requestor.until(lambda: not requestor.seen.all(NodeMaintenance))
            await requestor.until_given_back(*fleet.names, *plain)
            happenings = await history.so_far()

    assert "SchedulingDisabled" not in await cluster.kubectl("get", "nodes")
    of_nodes_and_pods = [each for each in happenings if each.kind in ("Node", "Pod")]
    verdict = check_rollout(of_nodes_and_pods, limit=8, namespace=NAMESPACE)
    assert verdict.violations == []
    assert verdict.driver_deletions == Counter(fleet.names)
    peaks = check_limits(happenings, fleet.names, requests=6, out=7, upgrades=2, npus_out=3)
    assert peaks["requests"] >= 5, "the limits never bound"
    assert peaks["at once"] > 0, "no request ran while a node was upgrading"


def check_limits(happenings, npus, *, requests, out, upgrades, npus_out):
    """Replays the API server's record. Each `maxUnavailable` binds when its side takes a slot."""
    held, upgrading, cordoned, ready, peaks = set(), set(), set(), {}, Counter()
    versions, known_slots = {}, set()
    for kind, event, obj in happenings:
        metadata, name = obj["metadata"], obj["metadata"]["name"]
        if kind == "Node":
            versions[name] = metadata["resourceVersion"]
            holders = metadata.get("annotations", {}).get("rbln-operator/held-by", "")
            assert holders.count("maintenance:") <= 1
            for nodes, belongs in (
                (held, "maintenance:" in holders),
                (upgrading, metadata["labels"].get(STATE) not in AT_REST),
                (cordoned, obj["spec"].get("unschedulable")),
            ):
                (nodes.add if belongs else nodes.discard)(name)
        elif name == "rbln-operator-slots":
            slots = set(obj.get("data", {}).values())
            # A slot for a version that the node has left behind admits nobody.
            usable = [s for s in map(json.loads, slots) if versions[s["node"]] == s["version"]]
            new = [slot for slot in map(json.loads, slots - known_slots) if slot in usable]
            taken = held | upgrading | cordoned | {slot["node"] for slot in usable}
            if any(slot["holder"] == "maintenance" for slot in new):
                assert len(taken) <= out
            if any(slot["holder"] == "driver-upgrade" for slot in new):
                assert len(taken & set(npus)) <= npus_out
            known_slots = slots
        elif kind == "NodeMaintenance":
            ready.pop(name, None)
            conditions = obj.get("status", {}).get("conditions", ())
            is_deleted = event == "DELETED" or "deletionTimestamp" in metadata
            if conditions and conditions[0]["status"] == "True" and not is_deleted:
                ready[name] = obj["spec"]["nodeName"]
        assert len(held) <= requests
        assert len(upgrading) <= upgrades
        assert not held & upgrading
        assert set(ready.values()) <= held & cordoned
        peaks |= Counter({"requests": len(held), "at once": min(len(held), len(upgrading))})
    return peaks
