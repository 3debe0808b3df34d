"""What GitOps makes of every status that the server stored during rollouts."""

import yaml

from rbln_controllers.catalog import OPERATORS, kinds_of
from rbln_controllers.rbln import names, simulation
from rbln_controllers.rbln.api import RBLNClusterPolicy, RBLNDriver
from rbln_operator.kinds import Pod
from rbln_operator.kube import find_condition
from tests.health_checks import FOLDER, argo_cd, course, flux
from tests.rbln.fleet import NEW, NEWER, OLD


def up_to_date(driver):
    """As `kubectl wait` reads it."""
    conditions = driver.get("status", {}).get("conditions", ())
    current = (c for c in conditions if c["observedGeneration"] == driver["metadata"]["generation"])
    return next((c["reason"] for c in current if c["type"] == "UpToDate"), None)


def versions_when_up_to_date(happenings):
    """For each status that says so: the spec's version, and those of the Ready driver pods."""
    pods = {}
    for kind, change, obj in happenings:
        if kind == "RBLNDriver" and up_to_date(obj) == "Settled":
            yield obj["spec"]["version"], list(filter(None, pods.values()))
        elif kind == "Pod" and obj["metadata"]["labels"].get(names.COMPONENT) == names.DRIVER:
            pod = Pod.from_manifest(obj)
            tag = pod.containers[0].image.rpartition(":")[2]
            pods[pod.uid] = pod.ready and change != "DELETED" and tag.partition("-")[0]


async def test_health_follows_a_rollout_a_pause_an_approval_and_a_rollback(
    fleet, cluster, kubelets, operating, rbln
):
    rings = [
        {"name": "first", "nodeSelector": {"kubernetes.io/hostname": "n01"}},
        {"name": "rest", "after": ["first"], "approval": True},
    ]

    def is_(reason):
        found = find_condition(fleet.driver.status.conditions, "UpToDate")
        return found and (found.reason, found.observed_generation) == (
            reason,
            fleet.driver.generation,
        )

    async def until_settled():
        await fleet.until(lambda: is_("Settled"))
        await fleet.until_condition("Stalled", "Settled")
        await fleet.until_condition("Ready", "AllActiveWorkloadsReady")

    async with cluster.history(RBLNDriver, RBLNClusterPolicy, Pod) as record, operating():
        await fleet.install(3, jobs=False, rings=rings, onFailure="Rollback")
        await until_settled()
        assert fleet.driver.status.versions == {OLD: 3}

        await fleet.set_version(NEW)
        await fleet.until(lambda: is_("AwaitingApproval"))
        assert fleet.driver.status.versions == {OLD: 2, NEW: 1}
        with kubelets.never_ready(image=f"rbln-driver:{NEW}", node="n02"):
            await rbln("approve", "rest")
            await fleet.until_state("n02", "pod-restart-required")
            await rbln("pause")
            await fleet.until(lambda: is_("Paused"))
        await fleet.until_on(NEW, "n02")
        await rbln("resume")
        await until_settled()

        kubelets.crash_loop(11, image=f"rbln-driver:{NEWER}")
        await fleet.set_version(NEWER)
        await fleet.until(lambda: is_("RolledBack"))
        await fleet.until_on(NEW)
        await fleet.until_condition("Stalled", "RolledBack")
        assert (await cluster.kubectl("get", "rblnclusterpolicy,rblndriver")).count(
            "RolledBack"
        ) == 2

        await fleet.set_version(NEW)
        await until_settled()
        happenings = await record.so_far()

    claims = list(versions_when_up_to_date(happenings))
    assert [running for _, running in claims] == [[wanted] * 3 for wanted, _ in claims]
    drivers, policies = (
        [each.object for each in happenings if each.kind == kind.kind]
        for kind in (RBLNDriver, RBLNClusterPolicy)
    )
    reasons = course(up_to_date(each) for each in drivers if each["metadata"]["generation"] == 2)
    assert [each for each in reasons if each != "RollingOut"] == [
        *(None, "AwaitingApproval", "Paused", "Settled")
    ]

    rollouts = ["Progressing", "Healthy"] * 2
    assert course(argo_cd(drivers)) == [*rollouts, "Progressing", "Degraded", *rollouts[:2]]
    rollouts = ["inProgress", "current"] * 2
    assert course(flux(drivers)) == [*rollouts, "inProgress", "failed", *rollouts[:2]]
    # Between its creation and the driver's, the policy may have nothing to wait for.
    began = next(n for n, each in enumerate(policies) if "is rolling out" in str(each))
    for_argo = [each for each in course(argo_cd(policies[began:])) if each != "Progressing"]
    assert for_argo == ["Healthy", "Healthy", "Degraded", "Healthy"]
    assert course(flux(policies[began:])) == ["inProgress", "current"] * 3


async def test_neither_an_unvalidated_node_nor_an_edit_of_the_policy_passes_for_up_to_date(
    fleet, cluster, kubelets, registry, operating
):
    async with operating():
        await fleet.add_nodes(1, jobs=False)
        await fleet.edit("n01", labels={names.RDS_PRESENT: "true"})
        async with cluster.history(RBLNDriver) as record:
            with kubelets.never_ready(image="validator"):
                await cluster.create(simulation.policy_manifest(registry, autoUpgrade=True))
                await cluster.create(simulation.driver_manifest(registry, OLD))
                await fleet.until_state("n01", "upgrade-done")
                await fleet.until(lambda: fleet.progress and fleet.progress.done)
                assert "Settled" not in [up_to_date(each.object) for each in await record.so_far()]
        await fleet.until_condition("Stalled", "Settled", "up to date")

        async with cluster.history(RBLNDriver, RBLNClusterPolicy) as record:
            spec = {"rds": {"enabled": True}, "driver": {"upgradePolicy": {"paused": True}}}
            await cluster.patch(fleet.policy, {"spec": spec})
            await fleet.until_condition("Stalled", "Paused")
            happenings = await record.so_far()
    said = None
    for kind, _, obj in happenings:
        said = up_to_date(obj) if kind == "RBLNDriver" else said
        conditions = {(c["type"], c["observedGeneration"]) for c in obj["status"]["conditions"]}
        assert not (("Stalled", 2) in conditions and said == "Settled")


async def test_kubectl_takes_the_files_for_gitops(cluster):
    await cluster.kubectl("create", "configmap", "argocd-cm", "--from-literal=url=kept")
    patch = ("--type=merge", f"--patch-file={FOLDER / 'argocd-cm.yaml'}", "-oyaml")
    data = yaml.safe_load(await cluster.kubectl("patch", "configmap", "argocd-cm", *patch))["data"]
    assert (data.pop("url"), len(data), len(set(data.values()))) == ("kept", 3, 1)

    folders = [each.parent for each in FOLDER.parent.rglob("kustomization.yaml")]
    built = "---\n".join([await cluster.kubectl("kustomize", each) for each in folders])
    crds = list(yaml.load_all(built, yaml.CSafeLoader))
    kinds = sorted(each["spec"]["names"]["kind"] for each in crds)
    assert kinds == sorted(each.kind for each in kinds_of(OPERATORS))
    for crd in crds:
        fields = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]
        assert "observedGeneration" in fields["status"]["properties"]
