"""Rings, deferral, gangs, steering and acceptance on the control plane, by the guide's policy."""

import json
import re

import pytest
import yaml
from prometheus_client import generate_latest

from rbln_controllers.rbln import simulation
from rbln_controllers.rbln.keys import KEYS
from rbln_operator.kinds import Pod
from rbln_operator.kube import Invalid, Unstructured
from tests.deploy.chart import SAMPLES, policy_of_the_guide
from tests.rbln.fleet import NAMESPACE, NEW, NEWER, OLD
from tests.telemetry.scraping import series

POLICY = policy_of_the_guide()
POOLS = {"n01": {"env": "staging"}, "n02": {"pool": "serving"}, "n03": {"pool": "serving"}}
POOLS["n04"] = {"pool": "training"}
SHM = {"volumes": [{"name": "shm", "emptyDir": {"medium": "Memory"}}]}
THEIRS = {"key": "theirs", "effect": "PreferNoSchedule", "timeAdded": "2026-01-01T00:00:00Z"}


def running_test(fleet, node):
    pods = (p for p in fleet.seen.all(Pod) if KEYS.acceptance in p.labels and p.node == node)
    return next((pod for pod in pods if pod.phase == "Running"), None)


async def end_test(fleet, node, **how):
    pod = await fleet.until(lambda: running_test(fleet, node))
    assert fleet.node(node).unschedulable
    await fleet.kubelets.finish(pod, **how)
    await fleet.until(lambda: running_test(fleet, node) != pod)
    return pod


async def offer_a_device_by_dra(cluster, node):
    """Returns what a pod's spec needs to claim it."""
    pool = {"name": node, "resourceSliceCount": 1}
    offer = {"driver": "acme.example", "nodeName": node, "pool": pool, "devices": [{"name": "d0"}]}
    request = {"name": "npu", "exactly": {"deviceClassName": "npu"}}
    for kind, place, spec in (
        ("DeviceClass", {}, {}),
        ("ResourceSlice", {}, offer),
        (
            "ResourceClaimTemplate",
            {"namespace": NAMESPACE},
            {"spec": {"devices": {"requests": [request]}}},
        ),
    ):
        made = {"kind": kind, "metadata": {"name": "npu", **place}, "spec": spec}
        await cluster.create({"apiVersion": "resource.k8s.io/v1", **made})
    return {"resourceClaims": [{"name": "npu", "resourceClaimTemplateName": "npu"}]}


async def create_template(fleet, **spec):
    template = yaml.safe_load((SAMPLES / "acceptance.yaml").read_text())
    template["template"]["spec"]["containers"][0]["image"] = fleet.image
    template["template"]["spec"] |= spec
    await fleet.cluster.create(template)


async def test_the_guides_policy_works_as_written(fleet, cluster, operating, rbln):
    async with operating():
        await fleet.install(4, jobs=False, **POLICY)
        for name, labels in POOLS.items():
            await fleet.edit(name, labels=labels)
        await cluster.patch(fleet.node("n02"), {"spec": {"taints": [THEIRS]}})
        for name in ("n02", "n03"):
            await fleet.add_pod(f"llm-{name}", name, labels={POLICY["gangLabels"][0]: "llm"}, **SHM)
        job = await fleet.add_pod("train", "n04")
        await fleet.start_recording()

        await fleet.set_version(NEW)
        await fleet.until_condition("UpgradeStalled", "Refused", "acceptance.podTemplate names")
        assert {fleet.state(name) for name in POOLS} == {"upgrade-required"}
        await create_template(fleet)
        plan = (await rbln("plan", "rbln-driver", "--version", NEW, "-ojson")).json
        assert [(node["name"], node["ring"]) for node in plan["nodes"]] == [
            *[("n01", "staging"), ("n02", "serving"), ("n03", "serving"), ("n04", "training")]
        ]
        assert plan["restarts"] == {"default/llm (jobset.sigs.k8s.io/jobset-name)": 1}
        shown = (await rbln("plan", "rbln-driver", "--version", NEW)).out
        assert ("soak for 1h" in shown, "1 restart of 1 job." in shown) == (True, True)
        first = await fleet.until(lambda: running_test(fleet, "n01"))

    assert first.containers[0].env == {"WANTED_DRIVER_VERSION": NEW}
    await end_test(fleet, "n01")
    async with operating() as manager:
        await fleet.until(lambda: "soaking" in (fleet.note("n01", KEYS.canary) or ""))
        soak = json.loads(fleet.note("n01", KEYS.canary))
        soak["since"] -= 3601
        await fleet.edit("n01", annotations={KEYS.canary: json.dumps(soak)})
        await fleet.until_waiting("for ring serving")
        metrics = generate_latest(manager.metrics.registry).decode()
        states = series(metrics, "rbln_operator_rollout_ring_state")
        assert sum(states.values()) == 3
        assert re.search(r'ring="serving",state="AwaitingApproval"} 1', metrics)
        assert re.search(r"steered_nodes{.*} 3", metrics)
        assert re.search(r"serving +AwaitingApproval +0/2", (await rbln("status")).out)
        explained = (await rbln("explain", "n02", "-ojson")).json
        assert (explained["ring"], explained["steered"], len(explained["gangs"])) == (
            "serving",
            True,
            1,
        )
        assert explained["advice"][0]["command"] == "kubectl rbln approve serving"

        for ring, complaint in (("staging", "needs no approval"), ("x", "choose from serving")):
            assert complaint in (await rbln("approve", ring)).err
        assert f"may take {NEW}@" in (await rbln("approve", " Serving")).out
        for name in ("n02", "n03"):
            await fleet.until(lambda name=name: running_test(fleet, name))
        key, _, value = plan["rings"][1]["approval"].partition("=")
        assert fleet.policy.annotations[key] == value

        failed = await end_test(fleet, "n02", exit_code=3, message="too slow")
        await end_test(fleet, "n03")
        await fleet.until_condition("UpgradeDegraded", "FailedNodes", "exited with 3: too slow")
        assert f"pod/{failed.name}" in (await rbln("explain", "n02")).out
        await fleet.request("n02")
        await end_test(fleet, "n02")
        await fleet.until_on(NEW, "n01", "n02", "n03")
        assert (fleet.version("n04"), fleet.node("n04").unschedulable) == (OLD, False)

        await fleet.kubelets.finish(job)
        await end_test(fleet, "n04")
        await fleet.until_on(NEW)
        await fleet.until(lambda: not any(KEYS.acceptance in p.labels for p in fleet.seen.all(Pod)))
        assert len((await fleet.findings(8)).evicted) == 2
        node = await cluster.get(Unstructured.of("v1", "Node"), "n02")
        assert node.to_manifest()["spec"]["taints"] == [THEIRS]


async def test_a_version_that_only_staging_ran_is_not_the_way_back(fleet, operating):
    rings = [
        {"name": "staging", "nodeSelector": {"env": "staging"}},
        {"name": "rest", "approval": True},
    ]
    async with operating():
        await fleet.install(2, jobs=False, rings=rings, onFailure="Rollback")
        await fleet.until(lambda: (stored := fleet.driver.status.revisions) and stored.last_good)
        await fleet.edit("n01", labels={"env": "staging"})
        await fleet.set_version(NEW)
        await fleet.until_on(NEW, "n01")
        await create_template(fleet, **await offer_a_device_by_dra(fleet.cluster, "n01"))
        await fleet.set_policy(acceptance={"podTemplate": "npu-burn-in"})

        await fleet.set_version(NEWER)
        await end_test(fleet, "n01", exit_code=1)
        await end_test(fleet, "n01")

        await fleet.until_on(OLD)
        assert fleet.driver.status.revisions.rejected.failure.code == "acceptance-failed"


async def test_the_server_refuses_what_it_can_tell_is_wrong(fleet, cluster, registry):
    many = [{"name": f"r{i}", "after": [f"r{j}" for j in range(i)]} for i in range(33)]
    await cluster.create(simulation.policy_manifest(registry, rings=many[:32]), dry_run=True)
    for policy, complaint in [
        ({"rings": many}, "at most 32"),
        ({"rings": [{"name": "a"}, {"name": "a"}]}, "the same name"),
        ({"rings": [{"name": "a", "after": ["b"]}, {"name": "b"}]}, "stand before it"),
        ({"rings": [{"name": "a", "after": ["a"]}]}, "stand before it"),
        ({"rings": [{"name": "a"}, {"name": "b", "after": ["c"]}]}, "stand before it"),
        ({"rings": [{"name": "Prod"}]}, r"rings\[0\].name"),
        ({"rings": [{"name": "a", "maxUnavailable": "1"}]}, "maxUnavailable"),
        ({"rings": [{"name": "a", "maxUnavailable": -1}]}, "maxUnavailable"),
        ({"waitForCompletion": {"mode": "defer"}}, '"Cordon", "Defer"'),
        ({"acceptance": {"timeoutSeconds": 1}}, "podTemplate: Required"),
    ]:
        with pytest.raises(Invalid, match=complaint):
            await cluster.create(simulation.policy_manifest(registry, **policy), dry_run=True)
