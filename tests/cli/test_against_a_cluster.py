"""The administrator's commands. Scenes are costly, so each test follows one through."""

import pytest
import yaml

from rbln_controllers.rbln import controllers, simulation
from rbln_controllers.rbln.installation import Installation
from rbln_controllers.rbln.keys import KEYS
from tests.rbln.fleet import NAMESPACE, NEW, NEWER, OLD

HOSTILE = "[red]x[/red] :boom: \x1b]0;title\x07\x9b2J"


@pytest.fixture
def operating(cluster):
    return lambda: cluster.running(*controllers(Installation(namespace=NAMESPACE)))


async def test_a_rollout_is_planned_without_an_operator_and_then_goes_as_planned(
    fleet, cluster, rbln, operating
):
    status, _, err = await rbln("status")
    assert (status, "there is no RBLNClusterPolicy" in err) == (1, True)
    async with operating():
        await fleet.install(4, jobs=False, maxParallelUpgrades=2, precheckEviction=True)
        await fleet.until_condition("DriverUpgradeInProgress", "NoUpgradeInProgress", "4 of 4")
    # With no operator running, the policy's status goes on saying that all are done.
    for state, done in (("cordon-required", 3), ("upgrade-done", 4)):
        await cluster.kubectl("label", "node", "n01", f"{KEYS.state}={state}", "--overwrite")
        assert (await rbln("status", "-ojson")).json["counts"]["done"] == done
        assert rbln.read_all_pods == (done < 4)
    await fleet.add_pod("train", "n01")
    await fleet.add_pod("web", "n01", npus=0)
    bare = await fleet.add_pod("bare", "n02", owned=False)
    await fleet.add_pod("guarded", "n03")
    budget = await fleet.guard("guarded")
    await cluster.kubectl("wait", "pdb/keep-guarded", "--for=jsonpath={.status.expectedPods}=1")

    planned = await rbln("plan", "rbln-driver", "--version", NEW, "-o", "json")
    nodes = {node["name"]: node for node in planned.json["nodes"]}
    assert (planned.status, rbln.verbs) == (3, {"list", "create"})  # of pods, in a dry run
    assert [(name, n["wave"], n["outcome"], n["evicted"]) for name, n in nodes.items()] == [
        ("n04", 1, "upgraded", []),
        ("n01", 1, "upgraded", ["default/train"]),
        ("n02", 2, "skipped", []),
        ("n03", 2, "skipped", []),
    ]
    shown = (await rbln("plan", "rbln-driver", "--version", NEW)).out
    assert "default/bare (set upgradePolicy.podDeletion.force=true)" in shown
    assert "default/guarded. Relax the budget" in shown
    assert "2 nodes upgraded in 2 waves, 2 skipped, 1 pod evicted." in shown

    missing = await rbln("plan", "rbln-driver", "--version", "9.9", "-oyaml")
    document = yaml.safe_load(missing.out)
    assert (missing.status, document["images"][0]["state"], document["nodes"]) == (3, "missing", [])
    for words, complaint in [
        (("plan", "other", "--version", NEW), "no RBLNDriver other; choose from rbln-driver"),
        (("plan", "rbln-driver", "--version", "a b"), "cannot start an image tag"),
        (("-n", "default", "status"), f"operated from the namespace {NAMESPACE}, not default"),
        (("explain", "n011"), "no node n011; did you mean n01?"),
        (("explain", "a,b=c"), "is not a node's name"),
        (("retry", "n01"), "n01 is upgrade-done, and neither failed nor skipped"),
    ]:
        status, out, err = await rbln(*words)
        assert (status, out, complaint in err, err.count("\n")) == (1, "", True, 1), err

    # The status in the cluster still says Complete.
    await fleet.set_version(NEW)
    assert (await rbln("status", "-ojson")).json["outcome"] == "Running"
    early = await rbln("status", "--wait", "--timeout", "1s")
    assert (early.status, fleet.progress.state) == (4, "Complete")

    await fleet.start_recording()
    async with operating():
        ended = await rbln("status", "--wait", "--timeout=2m", "-o", "json")
        assert (ended.status, ended.json["counts"]["done"]) == (3, 2)
        assert rbln.verbs <= {"list", "watch"}
        assert {node["name"]: node["reason"] for node in ended.json["skipped"]} == {
            name: nodes[name]["reason"] for name in ("n02", "n03")
        }
        assert list((await fleet.findings(limit=2)).evicted) == ["train"]

        await fleet.edit("n02", annotations={KEYS.skip_reason: HOSTILE})
        for words in (["status"], ["explain", "n02"], ["status", "-ojson"], ["status", "-oyaml"]):
            out = (await rbln(*words)).out
            assert "[red]x[/red] :boom:" in out
            assert out.replace("\n", "").isprintable()

        await fleet.until(lambda: fleet.events("n03", "DriverUpgradeSkipped"))
        told = (await rbln("explain", "n03", "-o", "json")).json
        assert told["timeline"][-1]["what"] == "DriverUpgradeSkipped"
        assert told["advice"][0]["command"] == "kubectl rbln retry n03"

        assert (await rbln("retry", "n02", "n04")).status == 1
        assert (await rbln("retry", "--failed")).out == "There is nothing to retry.\n"
        assert rbln.verbs == {"list"}
        await cluster.delete(budget)
        await cluster.delete(bare)
        assert (await rbln("retry", "n03")).out == "node/n03 will be retried\n"
        assert (await rbln("retry", "--skipped", "-ojson")).json["changed"][0] == "node/n02"
        assert (await rbln("status", "--wait", "--timeout=2m")).status == 0
        await fleet.until_on(NEW)

        await fleet.set_policy(paused=True)
        status, _, err = await rbln("resume")
        assert (status, "paused by its spec" in err) == (1, True)

        await fleet.set_version("9.9")
        status, out, _ = await rbln("status", "--wait", "--timeout=2m")
        assert (status, "The registry lacks the image" in out) == (3, True)


async def test_a_failed_soak_and_a_rollback_end_the_wait_and_are_retried(
    fleet, cluster, kubelets, rbln, operating, tmp_path
):
    async with operating():
        await fleet.install(1, jobs=False, onFailure="Halt", canary={"soakSeconds": 3600})
        await fleet.set_version(NEW)
        await fleet.until_condition("DriverUpgradeInProgress", "NoUpgradeInProgress", "soak to end")
        soaking = (await rbln("status", "-ojson")).json
        assert (soaking["outcome"], soaking["soaking"][0]["name"]) == ("Running", "n01")

        for npus in ("7", "8"):
            patch = {"status": {"allocatable": {simulation.NPU: npus}}}
            await cluster.patch(fleet.node("n01"), patch, subresource="status")
            await fleet.until(lambda: KEYS.failed_digest(fleet.node("n01")))
        status, out, _ = await rbln("status", "--wait", "--timeout=2m")
        assert (status, "its soak failed: it advertises 7 devices" in out) == (3, True)
        await fleet.set_policy(canary={"soakSeconds": 0})
        assert (await rbln("retry", "--failed")).out == "node/n01 will be retried\n"
        assert (await rbln("status", "--wait", "--timeout=2m")).status == 0

        await fleet.until(lambda: fleet.driver.status.revisions.last_good.version != OLD)
        await fleet.set_policy(onFailure="Rollback")
        with kubelets.crash_loop(11, image=f"rbln-driver:{NEWER}"):
            await fleet.set_version(NEWER)
            status, out, _ = await rbln("status", "--wait", "--timeout=2m")
        assert (status, out.splitlines()[0]) == (3, "Driver rollout: RolledBack")
        assert f"Rolled back to {NEW}" in out

        changed = simulation.driver_manifest(fleet.registry, NEWER, imagePullSecrets=["new"])
        for notes, expected in [({}, 3), ({KEYS.requested: "true"}, 5)]:
            changed["metadata"]["annotations"] = notes
            (tmp_path / "driver.yaml").write_text(yaml.safe_dump(changed))
            assert (await rbln("plan", "-f", str(tmp_path))).status == expected

        assert (await rbln("plan", "rbln-driver", "--version", NEWER, "-ojson")).json["nodes"]
        assert (await rbln("retry", "--failed")).out == "rblndriver/rbln-driver will be retried\n"
        status, out, _ = await rbln("status", "--watch", "--wait", "--timeout=2m")
        assert (status, out.count("Driver rollout: Complete")) == (0, 1)
        await fleet.until_on(NEWER)
