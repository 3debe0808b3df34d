"""`rbln-operator cleanup`, on what a killed operator leaves behind."""

from datetime import UTC, datetime, timedelta

from e2e.harness import COMMAND, LEASE
from e2e.release import run
from rbln_controllers.rbln import names
from rbln_controllers.rbln.api import RBLNClusterPolicy
from rbln_controllers.rbln.keys import KEYS
from rbln_operator import Key, owned_by
from rbln_operator.kinds import DaemonSet, Node, Pod
from rbln_operator.nodes import Ledger
from rbln_operator.runtime._election import Lease
from tests.rbln.fleet import NAMESPACE, NEW, fleet_on

LEFT_BY_AN_EARLY_BUILD = "rebellions.ai/clusterpolicy-cleanup"


async def cleanup(cluster, *flags, kubeconfig=None):
    plane = cluster.control_plane
    kubeconfig = kubeconfig or plane.kubeconfig_for("cleanup")
    return await run(plane, COMMAND, "cleanup", f"--kubeconfig={kubeconfig}", *flags)


def writes(cluster, mark):
    requests = cluster.control_plane.audit.requests(user="cleanup", since=mark)
    return [request for request in requests if request.verb not in ("get", "list")]


async def test_only_our_cordons_are_lifted_and_no_driver_is_lost(
    cluster, kubelets, registry, operators
):
    async with fleet_on(cluster, kubelets, registry) as fleet:
        operator = operators.start()
        await fleet.install(2, maxParallelUpgrades=2, preventScaleDown=True)
        ours, administrators = fleet.names
        await fleet.edit(administrators, cordon=True)
        for name in fleet.names:
            await fleet.guard(f"job-{name}")
        await fleet.set_version(NEW)
        for name in fleet.names:
            await fleet.until_state(name, "pod-deletion-required")
        finalizers = [LEFT_BY_AN_EARLY_BUILD, "example.com/theirs"]
        await cluster.patch(fleet.policy, {"metadata": {"finalizers": finalizers}})
        drivers = [fleet.operand(name, names.DRIVER) for name in fleet.names]
        pool = await cluster.get(DaemonSet, Key(NAMESPACE, drivers[0].controller.name))
        mark = cluster.control_plane.audit.mark()

        refusal = await cleanup(cluster)
        assert refusal.status == 1
        assert f"kubectl -n {NAMESPACE} scale deployment" in refusal.output

        await operator.kill()
        # Nobody releases its Lease, which runs out.
        long_ago = f"{datetime.now(UTC) - timedelta(minutes=1):%FT%T.%fZ}"
        await cluster.patch(await cluster.get(Lease, LEASE), {"spec": {"renewTime": long_ago}})
        metadata = {"namespace": NAMESPACE, "name": "puller", "labels": {KEYS.prepull: "true"}}
        spec = {"nodeSelector": {"no": "node"}, "containers": [{"name": "a", "image": "a"}]}
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
        puller = await cluster.create(owned_by(pod, fleet.node(ours), controller=False))
        lookalike = await cluster.create(pod | {"metadata": metadata | {"name": "lookalike"}})
        rehearsal = await cleanup(cluster, "--dry-run")
        assert rehearsal.status == 0
        assert f"Node {ours}: uncordon" in rehearsal.output
        assert f"Node {administrators}: leave its cordon" in rehearsal.output
        assert writes(cluster, mark) == []

        await operators.void_lease()
        done = await cleanup(cluster)
        assert done.status == 0
        assert lookalike.name not in done.output
        assert set(done.output.splitlines()) < set(rehearsal.output.splitlines())
        nodes = [await cluster.get(Node, name) for name in fleet.names]
        assert [node.unschedulable for node in nodes] == [False, True]
        for node, driver in zip(nodes, drivers, strict=True):
            assert KEYS.state not in node.labels
            assert set(node.annotations) == {"rebellions.ai/npu.driver.platform"}
            assert driver.node_selector.items() <= node.labels.items()
        assert await cluster.list(Ledger.view(NAMESPACE)) == []
        assert await cluster.get(Pod, puller.key) is None
        left = await cluster.get(DaemonSet, pool.key)
        assert pool.annotations.keys() - left.annotations.keys() == {names.TEMPLATE_HASH}
        assert left.generation == pool.generation
        [policy] = await cluster.list(RBLNClusterPolicy)
        assert policy.finalizers == ("example.com/theirs",)

        mark = cluster.control_plane.audit.mark()
        assert "Nothing to clean up" in (await cleanup(cluster)).output
        assert writes(cluster, mark) == []
        assert all(map(fleet.is_alive, drivers))


async def test_one_refused_node_does_not_stop_the_rest_and_peoples_labels_stay(
    cluster, kubelets, proxy
):
    peoples = {
        names.DEPLOY_DRIVER: "pre-installed",
        names.DEPLOY_SKIP: "true",
        KEYS.skip: "true",
    }
    for name in ("busy", "refused"):
        labels = peoples | {KEYS.state: "upgrade-failed", names.OWNER: "a", names.POOL: "b"}
        node = await kubelets.add_node(name, labels=labels)
        await cluster.patch(node, {"spec": {"unschedulable": True}})
    term = {"matchExpressions": [{"key": names.OWNER, "operator": "Exists"}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    pod = {"affinity": {"nodeAffinity": required}, "containers": [{"name": "a", "image": "a"}]}
    await cluster.create(
        {
            "apiVersion": "apps/v1",
            "kind": "DaemonSet",
            "metadata": {"namespace": "default", "name": "somebody-elses"},
            "spec": {
                "selector": {"matchLabels": {"app": "a"}},
                "template": {"metadata": {"labels": {"app": "a"}}, "spec": pod},
            },
        }
    )
    proxy.reject(403, method="PATCH", path="/nodes/refused")
    proxy.reject(409, method="PATCH", path="/nodes/busy", times=1)

    outcome = await cleanup(cluster, kubeconfig=proxy.kubeconfig)

    assert outcome.status == 1
    assert "could not clean Node refused" in outcome.output
    node = await cluster.get(Node, "busy")
    assert not node.unschedulable
    assert node.labels == peoples | {names.OWNER: "a", "kubernetes.io/hostname": "busy"}
