"""The chart from `helm install` to `helm uninstall`, with the operator under its own RBAC."""

import pytest
import yaml

from e2e.harness import COMMAND
from e2e.release import ACCOUNT, NAME, release_on, run
from rbln_controllers.rbln import KINDS, names, simulation
from rbln_controllers.rbln.api import RBLNDriver
from rbln_operator import Key, View, crd_for
from rbln_operator.kinds import DaemonSet, Pod
from rbln_operator.kube import Unstructured, find_condition, metadata_of
from tests.deploy.chart import SAMPLES
from tests.rbln.driver.private_registry import private_registry
from tests.rbln.fleet import NAMESPACE, NEW, OLD, fleet_on
from tests.rbln.partitioner import partitioner_on
from tests.rbln.policy.world import serve, withdraw

SHARED = {"rbln-operator-validator", "rbln-npu-feature-discovery"}
FOR_CONTAINERS = SHARED | {"rbln-container-toolkit", "rbln-metrics-exporter"}
FOR_MACHINES = SHARED | {"rbln-sandbox-device-plugin", "rbln-device-config-manager"}
OWNED_KINDS = "ds,cm,svc,sa,roles,rolebindings,clusterroles,clusterrolebindings,nodefeaturerules"


@pytest.fixture
async def release(cluster, kubelets, registry, tmp_path):
    await cluster.install(simulation.NodeFeatureRule)
    async with release_on(cluster, kubelets, registry, tmp_path) as none_yet:
        yield none_yet
    await withdraw(cluster, "clusterversions.config.openshift.io")


async def until_ready(fleet, operands, drivers=()):
    """The policy and these RBLNDrivers, as they are stored now, are ready, and these run."""
    stored = [each for kind in KINDS for each in await fleet.cluster.list(kind)]
    assert {each.name for each in stored} == {"rbln-cluster-policy", *drivers}

    def is_ready(wanted):
        found = fleet.seen.get(type(wanted), wanted.key)
        ready = found and found.status and find_condition(found.status.conditions, "Ready")
        is_current = ready and ready.observed_generation == wanted.generation
        return is_current and found.status.state == "ready"

    def running():
        sets = fleet.seen.all(DaemonSet)
        return {each.name for each in sets if names.INSTANCE not in each.labels}

    await fleet.until(lambda: all(map(is_ready, stored)) and running() == operands)


async def test_every_sample_becomes_ready_with_no_request_refused(
    cluster, kubelets, registry, release
):
    mark, used = cluster.control_plane.audit.mark(), set()

    def sample(name):
        used.add(name)
        return SAMPLES / name

    async def upgrade(name, *flags):
        await release.deploy("upgrade", "--no-hooks", "-f", sample(name), *flags)

    def manifest(name):
        return yaml.safe_load(sample(name).read_text().replace("repo.rebellions.ai", registry.host))

    async def set_policy(name):
        """`kubectl replace` would race with the operator's writes to the status."""
        whole_spec = {"op": "replace", "path": "/spec", "value": manifest(name)["spec"]}
        await cluster.patch(fleet.policy, [whole_spec], style="json")

    for kind in KINDS:
        await withdraw(cluster, crd_for(kind)["metadata"]["name"])
    older = "--set=vendorRelease=0.6,vfioManager.enabled=true"
    await release.deploy("install", "-f", sample("sample-values-SandboxWorkload.yaml"), older)
    assert [(name, outcome.status) for name, outcome in release.hooks] == [
        ("preflight-install", 0),
        ("crd-upgrade", 0),
    ]
    cluster.control_plane.restart_controller_manager()  # to collect garbage of the new kinds

    async with (
        fleet_on(cluster, kubelets, registry) as fleet,
        partitioner_on(kubelets, "atom", "canary", "rebel"),
    ):
        for version, family in (("3.4.1", "atom"), ("3.4.2", "atom"), ("3.7.0", "rebel100")):
            simulation.publish_driver(registry, version, family=family)
        await simulation.add_npu_node(kubelets, "atom")
        await simulation.add_npu_node(kubelets, "canary", labels={"env": "canary"})
        await simulation.add_npu_node(kubelets, "rebel", family="rebel100")
        await until_ready(fleet, SHARED | {"rbln-sandbox-device-plugin", "rbln-vfio-manager"})
        await upgrade("sample-values-SandboxWorkload.yaml")
        await until_ready(fleet, FOR_MACHINES)

        await upgrade("sample-values-ContainerWorkload.yaml")
        with_plugin = FOR_CONTAINERS | {"rbln-device-plugin"}
        await until_ready(fleet, with_plugin)
        await upgrade("sample-values-DRA.yaml")
        await until_ready(fleet, FOR_CONTAINERS | {"rbln-dra-kubelet-plugin"})

        # The new value replaces the pod, and its successor takes the cluster for OpenShift.
        await serve(cluster, "config.openshift.io", "ClusterVersion", version="v1")
        openshift = {"apiVersion": "config.openshift.io/v1", "kind": "ClusterVersion"}
        await cluster.create(openshift | {"metadata": {"name": "version"}})
        await upgrade("sample-values-MultiDriver.yaml", "--set=operator.logging.level=debug")
        instances = {f"rbln-driver-{key}" for key in ("atom", "atom-canary", "rebel100")}
        await until_ready(fleet, with_plugin, instances)
        await fleet.until_on("3.4.1", "atom")
        await fleet.until_on("3.4.2", "canary")
        await fleet.until_on("3.7.0", "rebel")
        role = metadata_of("rbac.authorization.k8s.io/v1", "RoleBinding")
        await cluster.wait_for(role, Key(NAMESPACE, "rbln-driver"))

        await cluster.kubectl("delete", "rblndrivers", "--all")
        await set_policy("policy-sandbox.yaml")
        await until_ready(fleet, FOR_MACHINES)
        await set_policy("policy-container.yaml")
        await cluster.create(manifest("driver.yaml"))
        await until_ready(fleet, with_plugin, {"rbln-driver-atom"})
        await fleet.until_on("3.4.1", "atom", "canary")

    assert release.forbidden(mark) == []
    ours = ("sample-values-*", "policy-*", "driver*")
    assert used == {path.name for pattern in ours for path in SAMPLES.glob(pattern)}


async def test_a_rollout_outlasts_an_uninstall_and_then_nothing_is_left(
    cluster, kubelets, registry, release, operators
):
    mark = cluster.control_plane.audit.mark()
    driver = "--set=driver.enabled=true,driver.upgradePolicy.autoUpgrade=true,driver.image.tag="
    async with fleet_on(cluster, kubelets, registry) as fleet:
        await fleet.add_nodes(2)
        before = {name: fleet.node(name) for name in fleet.names}
        await release.deploy("install", "--skip-crds", "--no-hooks", driver + OLD)
        await fleet.until_on(OLD)
        await fleet.start_recording()
        guards = [await fleet.guard(f"job-{name}") for name in fleet.names]
        await release.deploy("upgrade", driver + NEW)
        await fleet.until_waiting("keep-job")
        await fleet.until(lambda: "upgrade-done" not in map(fleet.state, fleet.names))

        await release.helm("uninstall", NAME, succeeds=False)
        hook, refusal = release.hooks[-1]
        assert (hook, refusal.status) == ("preflight-uninstall", 1)
        for name in fleet.names:
            assert f"{name} ({fleet.state(name)})" in refusal.output
        assert not (await cluster.get(RBLNDriver, "rbln-driver")).terminating

        for guard in guards:
            await cluster.delete(guard)
        await fleet.until_on(NEW)
        assert (await fleet.findings(limit=1)).driver_deletions == {"n01": 1, "n02": 1}
        assert release.forbidden(mark) == []
        requests = cluster.control_plane.audit.requests(user=ACCOUNT, since=mark)
        assert "eviction" in {request.subresource for request in requests}

        await release.helm("uninstall", NAME)
        await release.until_operators_end()
        pods = View(Pod, namespace=NAMESPACE)
        async with cluster.mirror(pods) as seen:
            await seen.until(lambda: not seen.all(pods))
        left = await cluster.kubectl("get", OWNED_KINDS, "-n", NAMESPACE, "-o=name")
        for kind, name in (line.split("/") for line in left.split() if "/rbln-" in line):
            if not name.startswith(
                tuple(f"rbln-operator-{n}" for n in ("slots", "verdicts", "history"))
            ):
                await cluster.kubectl("wait", "--for=delete", "-n", NAMESPACE, kind, name)

        await operators.void_lease()  # its account went before it could release the Lease
        assert (await run(cluster.control_plane, COMMAND, "cleanup")).status == 0
        for name, old in before.items():
            new = await cluster.get(Unstructured.of("v1", "Node"), name)
            assert (new.labels, new.annotations) == (old.labels, old.annotations)
        assert "rbln-operator-" not in await cluster.kubectl("get", "configmaps", "-n", NAMESPACE)


async def test_the_fallback_is_kept_until_the_rollout_has_moved_its_nodes_to_the_instances(
    cluster, kubelets, registry, release
):
    values = ("--no-hooks", "--set=driver.enabled=true,driver.upgradePolicy.autoUpgrade=true")
    older, newer = f"--set=driver.image.tag={OLD}", f"--set=driver.instances.atom.image.tag={NEW}"
    async with fleet_on(cluster, kubelets, registry) as fleet:
        await fleet.add_nodes(2)
        await release.deploy("install", "--skip-crds", *values, older)
        await fleet.until_on(OLD)
        await fleet.until(lambda: fleet.driver.status.desired_nodes == 2)
        await fleet.start_recording()

        assert "rbln-driver is kept" in await release.deploy("upgrade", *values, newer)
        await fleet.until_on(NEW)
        assert (await fleet.findings(limit=1)).driver_deletions == {"n01": 1, "n02": 1}
        assert {fleet.node(name).labels[names.OWNER] for name in fleet.names} == {
            "rbln-driver-atom"
        }

        await fleet.until(lambda: fleet.driver.status.desired_nodes == 0)
        await release.deploy("upgrade", *values, newer)
        assert await cluster.get(RBLNDriver, "rbln-driver") is None


async def test_the_image_check_trusts_the_ca_in_a_config_map(
    cluster, kubelets, registry, release, tmp_path
):
    async with (
        fleet_on(cluster, kubelets, registry) as fleet,
        private_registry(tmp_path / "pki") as (host, ca),
    ):
        await fleet.add_nodes(1, jobs=False)
        await cluster.kubectl("create", "cm", "-n", NAMESPACE, "ours", f"--from-file=root.pem={ca}")
        values = f"--set=driver.enabled=true,driver.image.registry={host}"
        values += ",operator.registryCA.configMap=ours,operator.registryCA.key=root.pem"
        await release.deploy("install", "--skip-crds", "--no-hooks", values)

        def has_heard(driver):
            return driver.status and "DriverImageNotFound" in {
                each.reason for each in driver.status.conditions
            }

        await cluster.wait_for(RBLNDriver, "rbln-driver", has_heard)
