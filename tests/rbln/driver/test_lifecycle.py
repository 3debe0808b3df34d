"""One RBLNDriver, from its creation to its deletion, on a real control plane."""

import base64
import json

import pytest
from attrs import evolve

from rbln_controllers.rbln import names
from rbln_controllers.rbln.api import RBLNDriver
from rbln_controllers.rbln.api.driver import PoolStatus, SmdStatus
from rbln_controllers.rbln.driver.revision import revision_of
from rbln_controllers.rbln.driver.status import ready_condition
from rbln_controllers.rbln.simulation import driver_manifest, publish_driver
from rbln_operator import Key
from rbln_operator.kinds import ConfigMap, Node, Secret
from rbln_operator.kube import Invalid, Unstructured, crd_for, find_condition
from rbln_operator.testing import ClusterError, Registry
from tests.rbln import vendor
from tests.rbln.driver.scene import DRIVERS, POOL, READY, SMD

RBAC = "rbac.authorization.k8s.io/v1"


async def test_a_driver_is_installed_updated_left_in_peace_and_removed(scene):
    readies = []

    def note_readiness(change):
        ready = change.new and ready_condition(change.new.status)
        if ready and ready.status == "True":
            readies.append(change.new.status)

    scene.seen.on_change(RBLNDriver, note_readiness)
    node = await scene.add_node("a")
    await scene.add_node("cpu", {names.DEPLOY_DRIVER: "false"})
    driver = await scene.add_driver(imagePullSecrets=["absent"])
    async with scene.operator():
        await scene.reason("MissingClusterPolicy")
        assert names.OWNER not in scene.node("a").labels

        with scene.kubelets.never_ready(image="rbln-smd"):
            with scene.kubelets.never_ready(image="rbln-driver"):
                await scene.add_policy()
                await scene.reason("DriverPoolNotReady", saying=f"{DRIVERS}(0/1)")
            await scene.reason("SmdNotReady", saying=f"{SMD}(0/1)")
        status = await scene.reason(READY)
        assert (status.state, status.namespace) == ("ready", "rbln-system")
        assert (status.desired_nodes, status.ready_nodes) == (1, 1)
        assert status.node_pools == (PoolStatus(name=DRIVERS, desired=1, ready=1, state="ready"),)
        assert scene.node("a").labels[names.POOL] == POOL
        assert names.OWNER not in scene.node("cpu").labels

        pod = scene.pod("a")
        publish_driver(scene.registry, "3.1.0")
        await scene.edit(version="3.1.0")
        await scene.reason(READY, saying="older driver still runs on 1 node, because autoUpgrade")
        for name in (DRIVERS, SMD):
            daemon_set = await scene.whole("DaemonSet", name, "apps/v1")
            assert daemon_set["metadata"]["annotations"][names.VERSION] == "3.1.0"
            assert ":3.1.0" in daemon_set["spec"]["template"]["spec"]["containers"][0]["image"]
        assert scene.pod("a").uid == pod.uid

        # Each poke runs every controller. The label at the end shows that they are through.
        await scene.until(lambda: scene.events(driver) == ["DriverReady"])
        mark = scene.cluster.control_plane.audit.mark()
        await scene.label("a", {"rack": "7"})
        await scene.edit_policy(driver={"upgradePolicy": {"autoUpgrade": True}})
        await scene.until(lambda: "older" not in ready_condition(readies[-1]).message)
        await scene.label("cpu", {names.OWNER: "nobody"})
        await scene.cluster.wait_for(Node, "cpu", lambda cpu: names.OWNER not in cpu.labels)
        requests = scene.cluster.control_plane.audit.requests(user="operator", since=mark)
        assert [(r.verb, r.resource, r.name) for r in requests if r.verb != "watch"] == [
            ("patch", "rblndrivers", "rbln-driver"),
            ("patch", "nodes", "cpu"),
        ]
        assert {each.smd for each in readies} == {SmdStatus(desired=1, ready=1, state="ready")}

        account = await scene.cluster.get(
            Unstructured.of("v1", "ServiceAccount"), scene.key("rbln-driver")
        )
        await scene.cluster.delete(driver)
        await scene.cluster.wait_until_gone(account)
        await scene.until(lambda: not scene.seen.all(scene.installation.daemon_sets))
        await scene.until(lambda: "DriverNodeUncovered" in scene.events(node))
        assert scene.events(node) == ["DriverOwnerChanged", "DriverNodeUncovered"]
        assert scene.node("a").labels.keys().isdisjoint({names.OWNER, names.POOL})


async def test_drift_is_repaired_and_openshift_gets_its_grants(scene):
    scene.installation = evolve(scene.installation, openshift=True, image_check=False)
    cluster = scene.cluster
    await scene.add_node("a")
    await scene.add_policy()
    await scene.add_driver(annotations={"team": "ml"})
    await scene.add_driver("spare", nodeSelector={"no": "node"})
    async with scene.operator():
        await scene.reason(READY)
        await scene.reason(READY, "spare", saying="owns no node")
        assert not scene.registry.requests
        for name in ("rbln-driver", "rbln-smd"):
            [rule] = (await scene.whole("Role", name, RBAC))["rules"]
            assert (rule["verbs"], rule["resourceNames"]) == (["use"], ["privileged"])
            owners = (await scene.whole("RoleBinding", name, RBAC))["metadata"]["ownerReferences"]
            assert {(each["name"], each.get("controller")) for each in owners} == {
                ("rbln-driver", None),
                ("spare", None),
            }

        role = Unstructured.of(RBAC, "ClusterRole")(Key("", "rbln-driver"))
        await cluster.patch(role, {"rules": []})
        await cluster.wait_for(
            type(role), role.key, lambda r: r.to_manifest().get("rules") == vendor.MANAGER_RULES
        )
        account = await cluster.get(Unstructured.of("v1", "ServiceAccount"), scene.key("rbln-smd"))
        await cluster.delete(account)
        await cluster.wait_for(type(account), account.key, lambda new: new.uid != account.uid)

        before, pod = scene.daemon_set(), scene.pod("a")
        await cluster.kubectl("-n", before.namespace, "set", "env", f"ds/{DRIVERS}", "EXTRA=1")
        await scene.edit(annotations={"team": None})
        await scene.until(lambda: "team" not in scene.daemon_set().annotations)
        await scene.until(lambda: scene.daemon_set().generation == before.generation + 2)
        assert scene.daemon_set().containers == before.containers
        assert scene.pod("a").uid == pod.uid


async def test_a_missing_image_holds_back_only_its_pool_and_warns_once(scene):
    cluster, stuck = scene.cluster, "rbln-driver-atom-ubuntu22.04-6.8.0"
    async with Registry(auth="bearer", users={"me": "right"}) as private:
        scene.registry = private
        for password in ("wrong", "right"):
            auths = {"auths": {private.host: {"username": "me", "password": password}}}
            data = {".dockerconfigjson": base64.b64encode(json.dumps(auths).encode()).decode()}
            kind = "kubernetes.io/dockerconfigjson"
            await cluster.create(Secret(scene.key(password), type=kind, data=data))
        await scene.add_node("a")
        await scene.add_node("b", kernel="6.8.0")
        await scene.add_policy()
        driver = await scene.add_driver(imagePullSecrets=["wrong", "absent", "right"])
        async with scene.operator():
            status = await scene.reason("DriverImageNotFound", saying="3.0.0-6.8.0-ubuntu22.04")
            assert "absent (it is not in namespace" in ready_condition(status).message
            await scene.until(lambda: scene.pod("a") and scene.events(driver))
            assert scene.daemon_set(stuck) is None
            await scene.label("b", {names.DEPLOY_DRIVER: "false"})
            await scene.reason(READY)

        async with scene.operator():
            await scene.label("b", {names.DEPLOY_DRIVER: "true"})
            await scene.reason("DriverImageNotFound")
            await scene.add_node("c", family="ATOM")
            status = await scene.reason("DriverFamilyLabelMissing", saying="1 node (c)")
            assert stuck in ready_condition(status).message
            await scene.until(lambda: "DriverFamilyLabelMissing" in scene.events(driver))
            assert scene.events(driver) == [
                "DriverImageNotFound",
                "DriverReady",
                "DriverFamilyLabelMissing",
            ]

            await scene.label("c", {names.DEPLOY_DRIVER: "false"})
            await scene.edit(version="9.9.9")
            await scene.reason("DriverImageNotFound", saying="2 of 2 pools")
            assert {scene.daemon_set(n).annotations[names.VERSION] for n in (DRIVERS, SMD)} == {
                "3.0.0"
            }

            # A registry that will not say is no reason to hold a driver back.
            await scene.edit(imagePullSecrets=["wrong"])
            await scene.until(lambda: scene.daemon_set(stuck))


async def test_an_unusable_driver_keeps_what_it_runs_and_takes_nothing(scene):
    await scene.add_node("a", {"zone": "a"})
    await scene.add_policy()
    driver = await scene.add_driver()
    async with scene.operator():
        await scene.reason(READY)
        pod, before = scene.pod("a"), scene.daemon_set()

        await scene.add_driver("blank", version="", nodeSelector={"zone": "a"})
        await scene.reason("Error", "blank", saying="spec.version is empty")
        await scene.edit(nodeSelector={names.OWNER: "x"})
        status = await scene.reason("InvalidSpec", saying=names.OWNER)
        assert (status.state, status.ready_nodes, status.smd.ready) == ("notReady", 1, 1)
        await scene.edit(nodeSelector=None, tolerations=[{"key": "k", "operator": "Sometimes"}])
        status = await scene.reason("Error", saying="Sometimes")
        assert find_condition(status.conditions, "Error").reason == "ReconcileFailed"

    lax = crd_for(RBLNDriver)
    schema = lax["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    schema["properties"]["spec"]["properties"]["version"] = {"x-kubernetes-int-or-string": True}
    await scene.cluster.apply(lax)
    raw = Unstructured.of(RBLNDriver.api_version, "RBLNDriver")(driver.key)
    while True:  # until the server has taken up the schema
        try:
            await scene.cluster.patch(raw, {"spec": {"version": 3, "tolerations": None}})
            break
        except Invalid:
            continue
    async with scene.operator():
        await scene.cluster.wait_for(
            type(raw), raw.key, lambda found: b"cannot read spec.version" in found.json
        )
        await scene.cluster.patch(raw, {"spec": {"version": "3.0.0"}})
        status = await scene.reason(READY)
        assert find_condition(status.conditions, "Error").status == "False"
        await scene.until(lambda: scene.events(driver).count("DriverReady") == 2)
    assert scene.events(driver)[1:-1] == ["InvalidSpec", "DriverInstallFailed", "InvalidSpec"]
    assert (scene.pod("a").uid, revision_of(scene.daemon_set())) == (pod.uid, revision_of(before))


async def test_names_of_others_are_never_adopted_and_the_legacy_daemon_goes(scene):
    def squatter(name):
        other = RBLNDriver.from_manifest(driver_manifest(scene.registry, "1", "other"))
        manifest = vendor.smd_daemon_set(other, scene.installation.namespace)
        manifest["metadata"]["name"] = name
        return scene.cluster.create(manifest)

    await scene.add_node("a")
    await scene.add_policy()
    await scene.add_driver()
    legacy, *squatters = [await squatter(name) for name in ("rbln-daemon", DRIVERS, SMD)]
    async with scene.operator():
        for each in squatters:
            await scene.reason(
                "Error", saying=f"{each.name} exists and belongs to RBLNDriver other"
            )
            assert scene.daemon_set(each.name).generation == 1
            await scene.cluster.delete(each)
        status = await scene.reason(READY)
        assert {condition.type for condition in status.conditions} == {"Ready", "Error"}
        await scene.cluster.wait_until_gone(legacy)


async def test_rds_nodes_get_their_pool_and_disks_through_the_rollout(scene):
    config = scene.key("rbln-driver-rds-bind-config")
    await scene.cluster.create(ConfigMap(config, data={"b": 'TARGET_BDFS="0000:00:00.0"\n'}))
    await scene.add_node("a", {names.RDS_PRESENT: "true"})
    await scene.add_policy(autoUpgrade=True)
    disks = {"nodeName": "a", "targetBDFs": ["0000:3b:00.0", "0000:3c:00.0"]}
    await scene.edit_policy(rds={"enabled": True, "deviceSelection": [disks]})
    await scene.add_driver()
    async with scene.operator():
        await scene.reason(READY)
        assert scene.pod("a").containers[0].env["RBLN_RDS_BINDING"] == "enabled"
        found = await scene.cluster.get(ConfigMap, config)
        assert found.data == {"a": 'TARGET_BDFS="0000:3b:00.0 0000:3c:00.0"\n'}

        await scene.edit_policy(rds={"enabled": False})
        await scene.until(
            lambda: len(scene.seen.get(RBLNDriver, "rbln-driver").status.node_pools) == 2
        )
        assert scene.node("a").labels[names.POOL] == f"{POOL}-rds"
        assert await scene.cluster.get(ConfigMap, config) == found

        # As the rollout would, once the node is empty.
        await scene.label("a", {names.POOL: POOL})
        await scene.cluster.wait_until_gone(found)
        assert scene.node("a").labels[names.POOL] == POOL


@pytest.mark.parametrize(
    ("spec", "answer"),
    [
        ("{version: 3.10}", "spec.version.*must be of type string"),
        ("{nodeAffinity: {a: b}}", "spec.nodeAffinity.*use nodeSelector"),
        ("{labels: {a: b}}", "spec.labels.*remove it"),
        ("{manager: {env: [{name: A, value: b}]}}", "spec.manager.env.*podDeletion"),
        ("{imagePullPolicy: always}", '"Always"'),
        ("{verison: '3.1'}", "verison"),
    ],
)
async def test_a_manifest_that_cannot_work_is_refused(cluster, spec, answer):
    await cluster.install(RBLNDriver)
    head = "{apiVersion: rebellions.ai/v1alpha1, kind: RBLNDriver, metadata: {name: d}"
    with pytest.raises(ClusterError, match=answer):
        await cluster.kubectl("apply", "-f", "-", stdin=f"---\n{head}, spec: {spec}}}")
