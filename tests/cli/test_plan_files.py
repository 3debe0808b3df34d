"""`plan -f` on a cluster: its four outcomes, and what the server and the operator refuse."""

import pytest
import yaml

from rbln_controllers.rbln import controllers, simulation
from rbln_controllers.rbln.installation import Installation
from rbln_controllers.rbln.keys import KEYS
from tests.rbln.fleet import NAMESPACE, NEW, NEWER, OLD


@pytest.fixture
def plan(rbln, tmp_path, monkeypatch):
    """Plans manifests or text, as the file `change.yaml`."""
    monkeypatch.chdir(tmp_path)

    async def of(*documents):
        texts = (d if isinstance(d, str) else yaml.safe_dump(d, sort_keys=False) for d in documents)
        (tmp_path / "change.yaml").write_text("---\n".join(texts))
        return await rbln("plan", "-f", "change.yaml", "-o", "json")

    return of


def operating(cluster):
    return cluster.running(*controllers(Installation(namespace=NAMESPACE)))


def verdict(answer):
    return answer.status, answer.json["outcome"]


def blockers(answer):
    assert verdict(answer) == (3, "Blocked")
    return " ".join(answer.json["plans"][0]["blockers"])


async def test_each_outcome_has_its_status_and_nothing_is_written(
    fleet, cluster, registry, rbln, plan
):
    def policy(**rules):
        return simulation.policy_manifest(registry, **{"autoUpgrade": True} | rules)

    def driver(version=NEW, name="rbln-driver", **spec):
        return simulation.driver_manifest(registry, version, name, **spec)

    async with operating(cluster):
        await fleet.install(2, jobs=False)
        await fleet.until_condition("Stalled", "Settled")
    await fleet.add_pod("train", "n01")
    stored = await cluster.kubectl("get", "rblndrivers,rblnclusterpolicies", "-oyaml")

    for same in ([policy(), driver(OLD)], [stored]):
        answer = await plan(*same)
        assert verdict(answer) == (0, "NothingToDo")
        assert {each["action"] for each in answer.json["plans"][0]["changes"]} == {"none"}
    harmless = await plan(policy(maxParallelUpgrades=2), driver(OLD, priorityClassName="other"))
    assert verdict(harmless) == (0, "NothingToDo")

    together = await plan(policy(maxParallelUpgrades=2), driver())
    [found] = together.json["plans"]
    assert verdict(together) == (5, "WillRoll")
    assert [(n["name"], n["wave"], n["evicted"]) for n in found["nodes"]] == [
        ("n02", 1, []),
        ("n01", 1, ["default/train"]),
    ]
    assert [each["fields"] for each in found["changes"]] == [
        ["spec.driver.upgradePolicy.maxParallelUpgrades"],
        ["spec.version"],
    ]
    second = await plan(driver(name="newer", nodeSelector={"kubernetes.io/hostname": "n02"}))
    assert verdict(second) == (5, "WillRoll")
    assert [each["name"] for each in second.json["plans"][0]["nodes"]] == ["n02"]
    narrower = await plan(driver(OLD, nodeSelector={"kubernetes.io/hostname": "n02"}))
    assert (narrower.status, narrower.json["plans"][0]["removals"]) == (5, ["n01"])

    assert "The registry lacks the image" in blockers(await plan(driver("9.9")))
    assert "autoUpgrade is off" in blockers(await plan(policy(autoUpgrade=False), driver()))
    assert "would be ignored" in blockers(await plan(policy() | {"metadata": {"name": "other"}}))
    assert "would tie" in blockers(await plan(driver(name="renamed")))
    misspelt = await plan(policy(), driver() | {"kind": "Driver"})
    assert (misspelt.status, "has no kind Driver" in misspelt.err) == (6, True)
    await fleet.edit("n01", labels={KEYS.skip: "true"})
    assert verdict(await plan(driver())) == (5, "WillRoll")
    await fleet.add_pod("bare", "n02", owned=False)
    assert "n02 would be skipped: pod eviction blocked" in blockers(await plan(driver()))
    forcing = policy(podDeletion={"force": True})
    assert verdict(await plan(forcing, driver())) == (5, "WillRoll")

    plain = yaml.safe_dump(driver(), sort_keys=False)
    windows = [{"start": "01:00", "end": "02:00", "timeZone": "Mars/Olympus"}]
    for text, marked, cause in [
        (plain.replace(NEW, "3.10"), "3.10", 'must be of type string: "number"; put the value in'),
        (plain.replace("version:", "verison:"), "verison", "unknown field spec.verison"),
        (plain.replace("name: rbln-driver", "name: new\n  label: {}"), "label", "metadata.label"),
        (plain.replace("\nspec", "\n  labels: {a: 1}\nspec"), "apiVersion", "in quotes"),
        (plain + "  resources: {limits: {cpu: 0.5}}\n", "cpu", "put the value in quotes"),
        (plain.replace(NEW, "a b"), "a b", "the operator would refuse it: spec.version"),
        (f"{plain}---\n{plain}", "apiVersion", "is also at change.yaml:1"),
        (yaml.safe_dump(policy(windows=windows)), "spec", "Mars/Olympus"),
        (yaml.safe_dump(policy(rings=[{"name": "a"}, {"name": "B"}])), "name: B", "rings[1].name"),
    ]:
        answer = await plan(text)
        assert verdict(answer) == (6, "BadInput"), text
        problem = answer.json["problems"][0]
        assert cause in problem["message"]
        assert marked in text.splitlines()[problem["line"] - 1], problem
        assert f"change.yaml:{problem['line']}: {problem['message']}\n" in answer.err
    assert await cluster.kubectl("get", "rblndrivers,rblnclusterpolicies", "-oyaml") == stored

    kernel = "6.8.0-51-generic"
    lacking = await rbln("plan", "rbln-driver", "--kernel", kernel, "-ojson")
    assert (lacking.status, lacking.json["images"][0]["state"]) == (3, "missing")
    image = simulation.publish_driver(registry, NEW, kernel=kernel)
    status, out, _ = await rbln("plan", "rbln-driver", "--kernel", kernel, "--version", NEW)
    assert (status, f"found  {image}" in out) == (0, True)


async def test_a_first_driver_an_approval_and_the_cure_for_a_halt_will_roll(
    fleet, cluster, kubelets, registry, rbln, plan
):
    rules = {"autoUpgrade": True, "onFailure": "Halt", "maxParallelUpgrades": 2}
    rules["rings"] = [{"name": "all", "approval": True, "maxParallelUpgrades": 1}]
    policy = simulation.policy_manifest(registry, **rules)
    async with operating(cluster):
        await fleet.add_nodes(2, jobs=False)
        await cluster.create(policy)
        await fleet.until_condition("Stalled", "Settled")
        first = await plan(simulation.driver_manifest(registry, OLD))
        assert (first.status, first.json["plans"][0]["installs"]) == (5, fleet.names)

        await cluster.create(simulation.driver_manifest(registry, OLD))
        await fleet.until_on(OLD)
        kubelets.crash_loop(11, image=f"rbln-driver:{NEW}")
        await fleet.set_version(NEW)
        await fleet.until_condition("Stalled", "AwaitingApproval")
        waiting = await plan(policy)
        assert verdict(waiting) == (0, "NothingToDo")
        key, revision = waiting.json["plans"][0]["rings"][0]["approval"].split("=")
        policy["metadata"]["annotations"] = {key: f"{OLD}@0"}
        assert "would approve nothing" in blockers(await plan(policy))
        policy["metadata"]["annotations"] = {key: revision}
        assert (key, verdict(await plan(policy))) == (KEYS.approval_of("all"), (5, "WillRoll"))

        await cluster.patch(fleet.policy, {"metadata": policy["metadata"]})
        await fleet.until_condition("Stalled", "Halted")
        await fleet.until_state("n01", "upgrade-failed")
    policy["spec"]["validator"]["version"] = "v0.6.1"
    assert verdict(await plan(policy)) == (0, "NothingToDo")
    assert verdict(await plan(simulation.driver_manifest(registry, NEWER))) == (5, "WillRoll")
    assert (await rbln("plan", "rbln-driver", "--version", NEWER)).status == 0


@pytest.mark.parametrize("how", ["--server-side=false", "--server-side"])
async def test_what_a_file_no_longer_says_counts_too(fleet, cluster, registry, plan, how):
    policy = simulation.policy_manifest(registry, autoUpgrade=True)
    paused = policy | {"metadata": policy["metadata"] | {"annotations": {KEYS.paused: "true"}}}
    taint = {"key": "dedicated", "effect": "NoExecute"}
    async with operating(cluster):
        await fleet.add_nodes(2, jobs=False)
        await cluster.kubectl("apply", how, "-f-", stdin=yaml.safe_dump(paused))
        await cluster.create(simulation.driver_manifest(registry, OLD, tolerations=[taint]))
        await fleet.until_on(OLD)
        await fleet.set_version(NEW)
        await fleet.until_condition("Stalled", "Paused")
    await cluster.patch(fleet.node("n02"), {"spec": {"taints": [taint]}})

    assert verdict(await plan(paused)) == (0, "NothingToDo")
    assert verdict(await plan(policy)) == (5, "WillRoll")
    intolerant = await plan(simulation.driver_manifest(registry, NEW))
    assert "The driver pod of n02 would go at once" in blockers(intolerant)
