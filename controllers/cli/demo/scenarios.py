"""What the demo does once the fleet is up. Each is checked against the API server's record."""

import time

from rbln_operator.kinds import Node, Pod
from rbln_operator.kube import Manifest
from rbln_operator.rollout import ROLLED_BACK, State

from ...rbln.api import RBLNDriver
from ...rbln.driver.status import ready_condition
from ...rbln.keys import KEYS
from ...rbln.promises import check_rollback, check_rollout
from .rings import RINGS
from .story import LIMIT, NAMESPACE, NEW, NODES, OLD, Demo, Scenario

_GUARDED = "npu-07"
_DRIVER = "rbln-driver"


async def _roll_out(demo: Demo) -> list[str]:
    """Change the version, and retry the node that a budget keeps from being emptied."""
    say, cluster = demo.screen.say, demo.cluster
    budget = await cluster.create(_budget_for(f"train-{_GUARDED}"))
    say(f"A PodDisruptionBudget guards the job on {_GUARDED}")
    say(f"Setting spec.version to {NEW}, with maxParallelUpgrades: {LIMIT}")
    started = time.monotonic()
    async with cluster.history(Node, Pod) as history:
        with demo.screen.showing(demo.seen):
            await demo.set_version(NEW)
            await demo.until_all("the first pass", lambda r: r.is_serving(NEW) or r.is_skipped)
            skipped = [n for n in demo.seen.all(Node) if KEYS.state_of(n) is State.SKIPPED]
            await cluster.delete(budget)
            for node in skipped:
                say(f"{node.name} was skipped: {node.annotations[KEYS.skip_reason]}", "magenta")
                say(f"Removing the budget, and annotating {node.name} {KEYS.requested}=true")
                await cluster.patch(node, {"metadata": {"annotations": {KEYS.requested: "true"}}})
            await demo.until_all("the retry", lambda row: row.is_serving(NEW))
        findings = check_rollout(await history.so_far(), limit=LIMIT, namespace=NAMESPACE)

    if _GUARDED not in (node.name for node in skipped):
        findings.violations.append(f"{_GUARDED} was emptied in spite of its budget")
    say(f"All {len(NODES)} nodes run {NEW}, after {time.monotonic() - started:.0f} s.")
    say(f"At most {findings.most_out} were out of service at once; the limit was {LIMIT}.")
    say(f"Pods evicted: {len(findings.evicted)}. Nodes that needed a retry: {len(skipped)}.")
    return findings.violations


async def _roll_back(demo: Demo) -> list[str]:
    """Change to a version that crashes, and then only watch."""
    say = demo.screen.say

    def driver() -> RBLNDriver:
        return demo.seen.all(RBLNDriver)[0]

    def rollback_message() -> str:
        ready = ready_condition(driver().status)
        is_rolled_back = ready and (ready.status, ready.reason) == ("False", ROLLED_BACK)
        return ready.message.partition(". Change the spec")[0] if ready and is_rolled_back else ""

    demo.kubelets.crash_loop(11, image=f"{_DRIVER}:{NEW}")
    say(f"The policy has maxParallelUpgrades: {LIMIT}, one canary, and onFailure: Rollback")
    say(f"Setting spec.version to {NEW}, which crashes. From here on nobody steps in")
    started = time.monotonic()
    async with demo.cluster.history(Node, Pod) as history:
        with demo.screen.showing(demo.seen):
            await demo.set_version(NEW)
            await demo.until(
                "the rollback",
                lambda: rollback_message() or demo.all_are(lambda r: r.version == NEW),
            )
            if rollback_message():
                say(rollback_message(), "yellow")
                await demo.until_all(f"the return to {OLD}", lambda row: row.is_serving(OLD))
        record = await history.so_far()
    findings = check_rollback(record, cost=1, namespace=NAMESPACE, good=OLD, bad=NEW)

    if not rollback_message():
        findings.violations.append(f"the RBLNDriver does not say {ROLLED_BACK}")
    if driver().spec.version != NEW:
        findings.violations.append("the spec was written")
    if not findings.violations:
        [reached] = findings.driver_deletions
        say(f"All {len(NODES)} nodes run {OLD}, after {time.monotonic() - started:.0f} s.")
        say(f"{NEW} reached only {reached}. Pods evicted: {len(findings.evicted)}.")
        say(f"The spec still says {NEW}, and the status says Ready=False, {ROLLED_BACK}.")
    return findings.violations


def _budget_for(app: str) -> Manifest:
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"namespace": "default", "name": "keep-training"},
        "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": app}}},
    }


_REVERT = (
    f"""kubectl patch rblndriver {_DRIVER} --type merge -p '{{"spec":{{"version":"{OLD}"}}}}'"""
)

SCENARIOS = {
    "rollout": Scenario(
        policy={"podDeletion": {"timeoutSeconds": 4}},
        play=_roll_out,
        moral="By the API server's record, no driver left a busy node and no web server moved.",
        things_to_try=[_REVERT],
    ),
    "bad-driver": Scenario(
        policy={"onFailure": "Rollback", "canary": {"nodes": 1, "soakSeconds": 5}},
        play=_roll_back,
        moral="By the API server's record, no other node was cordoned or lost its driver.",
        things_to_try=[
            f"kubectl events --for rblndriver/{_DRIVER}",
            f"kubectl annotate rblndriver {_DRIVER} {KEYS.requested}=true",
            _REVERT,
        ],
    ),
    "rings": RINGS,
}
