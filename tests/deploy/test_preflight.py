"""What the hooks object to."""

import json

import pytest

from rbln_controllers.rbln import lifecycle, names, simulation
from rbln_controllers.rbln.keys import KEYS
from rbln_operator import Key
from rbln_operator.kinds import Node
from tests.deploy.chart import SAMPLES
from tests.rbln.vendor import Vendor


async def test_a_switch_may_change_nothing_that_a_driver_loads(
    cluster, kubelets, registry, installation, monkeypatch
):
    async def objections(drivers):
        monkeypatch.setenv("RELEASE_NAME", "ours")
        monkeypatch.setenv("RELEASE_DRIVERS", json.dumps(drivers))
        return " ".join(await lifecycle().objections(cluster))

    await simulation.add_npu_node(kubelets, "a")
    await simulation.add_npu_node(kubelets, "b", labels={"env": "canary"})
    await cluster.create(simulation.policy_manifest(registry))
    manifest = simulation.driver_manifest(registry, "3.0.0", resources={"limits": {"cpu": 1}})
    driver, spec = await cluster.create(manifest), manifest["spec"]
    assert await objections({"rbln-driver": spec | {"version": "3.1.0"}}) == ""
    async with Vendor(cluster, installation.namespace) as vendor:
        await vendor.serve(["a", "b"])

    assert await objections({}) == ""  # an RBLNDriver that was applied by hand stays
    await cluster.patch(
        driver, {"metadata": {"annotations": {"meta.helm.sh/release-name": "ours"}}}
    )
    assert "remove the driver of RBLNDriver rbln-driver on a, b;" in await objections({})

    harmless = {"resources": {"limits": {"cpu": "1000m"}}, "manager": {"version": "v0.3.1"}}
    assert await objections({"rbln-driver": spec | harmless}) == ""
    for change, words in (
        ({"version": "3.1.0"}, "change the driver's image"),
        ({"image": "mirror/rbln-driver"}, "change the driver's image"),
        ({"env": [{"name": "A", "value": "1"}]}, "env or resources"),
        ({"nodeSelector": {"env": "canary"}}, "remove the driver of RBLNDriver rbln-driver on a;"),
    ):
        assert words in await objections({"rbln-driver": spec | change})
    canary = spec | {"nodeSelector": {"env": "canary"}}
    assert "by canary on b;" in await objections({"rbln-driver": spec, "canary": canary})


@pytest.fixture
def objections(cluster, chart, monkeypatch):
    """What the hook of a release with these values would object to."""

    async def ask(values="", release="ours"):
        job = chart.render(values, release=release)[
            "Job", f"{release}-rbln-npu-operator-preflight-install"
        ]
        [hook] = job["spec"]["template"]["spec"]["containers"]
        assert "rbln" in hook["args"][-1].removeprefix("--controllers=").split(",")
        for variable in hook["env"]:
            monkeypatch.setenv(variable["name"], variable["value"])
        return " ".join(await lifecycle().objections(cluster))

    return ask


async def test_a_change_of_release_may_take_no_driver_outside_a_rollout(
    cluster, kubelets, registry, installation, objections
):
    async def moving(of_driver=""):
        return await objections(f"{{vendorRelease: 0.7, driver: {{enabled: true, {of_driver}}}}}")

    labels = {names.OWNER: "rbln-driver", names.DEPLOY_PARTITIONER: "true"}
    node = await simulation.add_npu_node(kubelets, "a", labels=labels)
    for manifest in simulation.driver_manifest(registry, "1"), simulation.policy_manifest(registry):
        manifest["metadata"]["annotations"] = {"meta.helm.sh/release-name": "ours"}
        policy = await cluster.create(manifest)

    assert "delete RBLNDriver rbln-driver, and at once its driver pods on a;" in await moving()
    assert "all at once on a; turn" in await moving("deployDefault: true")
    assert await moving("deployDefault: true, upgradePolicy: {autoUpgrade: true}") == ""
    assert await moving("deployDefault: true, instances: {atom: null}") == ""

    kept = "deployDefault: true, upgradePolicy: {autoUpgrade: true}"
    own = "own: {nodeSelector: {kubernetes.io/hostname: a}}"
    assert "rbln-driver-own in a tie on a;" in await moving(f"{kept}, instances: {{{own}}}")
    await simulation.add_npu_node(kubelets, "left-out", labels={names.DEPLOY_DRIVER: "true"})
    assert "first driver, of RBLNDriver rbln-driver-atom, on left-out;" in await moving(kept)

    # The operands have moved by a tag, and the RBLNDrivers follow later.
    await cluster.patch(policy, {"spec": {"validator": {"version": "v0.7.0"}}})
    assert "all at once on a; turn" in await moving("deployDefault: true")
    assert await moving(kept) == await objections("driver: {enabled: true}") == ""

    await cluster.patch(node, {"metadata": {"annotations": {names.PARTITIONING[0]: "0"}}})
    assert "virtual functions on a; first label" in await objections("driver: {enabled: true}")


async def test_a_switch_keeps_the_active_policy_its_release_its_workload_and_rds(
    cluster, registry, installation, objections
):
    rds = "rds: {enabled: true}"
    off = "{rbln: {enabled: false}, maintenance: {enabled: true}}"
    vm = (SAMPLES / "sample-values-SandboxWorkload.yaml").read_text()
    manifest = simulation.policy_manifest(registry)
    manifest["metadata"]["annotations"] = {"meta.helm.sh/release-name": "ours"}
    policy = await cluster.create(manifest)
    assert await objections(rds) == await objections(off) == ""  # an upgrade, and no switch

    labels = {"control-plane": "controller-manager"}
    pod = {"containers": [{"name": "a", "image": "a", "command": ["/usr/bin/npu-operator"]}]}
    template = {"metadata": {"labels": labels}, "spec": pod}
    await cluster.create(
        {
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": {"namespace": installation.namespace, "name": "theirs", "labels": labels},
            "spec": {"replicas": 0, "selector": {"matchLabels": labels}, "template": template},
        }
    )
    assert await objections() == ""
    assert "change rds.enabled from false to true" in await objections(rds)
    assert "change workloadType from container to vm-passthrough" in await objections(vm)
    assert "change vendorRelease from 0.6 to 0.7" in await objections("vendorRelease: 0.7")
    assert "would delete RBLNClusterPolicy rbln-cluster-policy" in await objections(off)

    await cluster.patch(policy, {"spec": {"vfioManager": None}})
    assert "first add `deviceConfigManager: {}`" in await objections(release="beside")

    await cluster.patch(policy, {"status": {"state": "ignored"}}, subresource="status")
    assert "ignores RBLNClusterPolicy rbln-cluster-policy" in await objections()
    assert await objections(off, release="beside") == ""


@pytest.mark.parametrize(
    ("state", "labels", "auto_upgrade", "is_held"),
    [
        ("upgrade-done", {}, True, False),
        ("upgrade-skipped", {}, True, False),
        ("validation-required", {}, True, True),
        ("upgrade-failed", {}, False, True),
        ("upgrade-required", {}, True, True),
        ("upgrade-required", {}, False, False),
        ("upgrade-required", {KEYS.skip: "true"}, True, False),
    ],
)
async def test_an_uninstall_waits_for_held_nodes_and_those_whose_turn_may_come(
    state, labels, auto_upgrade, is_held
):
    notes = {names.UPGRADE_ENABLED: "true"} if auto_upgrade else {}
    node = Node(Key("", "a"), labels={KEYS.state: state} | labels, annotations=notes)
    assert await lifecycle().holds(None, [node]) == ({"a": state} if is_held else {})
