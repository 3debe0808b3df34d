"""What the demo does once the fleet is up. The witness judges each from the API server's record."""

import time

from rbln_operator.kinds import Node, Pod
from rbln_operator.kube import Manifest
from rbln_operator.rollout import State

from ...rbln.api import RBLNDriver
from ...rbln.driver.status import ROLLED_BACK, ready_condition, why_rolled_back
from ...rbln.keys import KEYS
from ...rbln.witness import judge, judge_rollback
from .story import LIMIT, NAMESPACE, NEW, NODES, OLD, Scenario, Stage

_GUARDED = "npu-07"
_DRIVER = "rbln-driver"


async def _roll_out(stage: Stage) -> list[str]:
    """Change the version, and retry the node that a budget keeps from being emptied."""
    say, cluster = stage.screen.say, stage.cluster
    budget = await cluster.create(_budget_for(f"train-{_GUARDED}"))
    say(f"A PodDisruptionBudget guards the job on {_GUARDED}")
    say(f"Setting spec.version to {NEW}, with maxParallelUpgrades: {LIMIT}")
    started = time.monotonic()
    async with cluster.history(Node, Pod) as history:
        with stage.screen.showing(stage.seen):
            await stage.set_version(NEW)
            await stage.until_all("the first pass", lambda r: r.is_serving(NEW) or r.is_skipped)
            skipped = [n for n in stage.seen.all(Node) if KEYS.state_of(n) is State.SKIPPED]
            await cluster.delete(budget)
            for node in skipped:
                say(f"{node.name} was skipped: {node.annotations[KEYS.skip_reason]}", "magenta")
                say(f"Removing the budget, and annotating {node.name} {KEYS.requested}=true")
                await cluster.patch(node, {"metadata": {"annotations": {KEYS.requested: "true"}}})
            await stage.until_all("the retry", lambda row: row.is_serving(NEW))
        verdict = judge(await history.so_far(), limit=LIMIT, namespace=NAMESPACE)

    if _GUARDED not in (node.name for node in skipped):
        verdict.violations.append(f"{_GUARDED} was emptied in spite of its budget")
    say(f"All {len(NODES)} nodes run {NEW}, after {time.monotonic() - started:.0f} s.")
    say(f"At most {verdict.most_out} were out of service at once; the limit was {LIMIT}.")
    say(f"Pods evicted: {len(verdict.evicted)}. Nodes that needed a retry: {len(skipped)}.")
    return verdict.violations


async def _roll_back(stage: Stage) -> list[str]:
    """Change to a version that crashes, and then only watch."""
    say = stage.screen.say

    def driver() -> RBLNDriver:
        return stage.seen.all(RBLNDriver)[0]

    def is_rolled_back() -> bool:
        ready = ready_condition(driver().status)
        return ready is not None and (ready.status, ready.reason) == ("False", ROLLED_BACK)

    stage.kubelets.crash_loop(11, image=f"{_DRIVER}:{NEW}")
    say(f"The policy has maxParallelUpgrades: {LIMIT}, one canary, and onFailure: Rollback")
    say(f"Setting spec.version to {NEW}, which crashes. From here on nobody steps in")
    started = time.monotonic()
    async with stage.cluster.history(Node, Pod) as history:
        with stage.screen.showing(stage.seen):
            await stage.set_version(NEW)
            await stage.until(
                "the rollback",
                lambda: is_rolled_back() or stage.all_are(lambda r: r.version == NEW),
            )
            if is_rolled_back():
                say(why_rolled_back(driver()), "yellow")
                await stage.until_all(f"the return to {OLD}", lambda row: row.is_serving(OLD))
        record = await history.so_far()
    verdict = judge_rollback(record, cost=1, namespace=NAMESPACE, good=OLD, bad=NEW)

    if not is_rolled_back():
        verdict.violations.append(f"the RBLNDriver does not say {ROLLED_BACK}")
    if driver().spec.version != NEW:
        verdict.violations.append("the spec was written")
    if not verdict.violations:
        [reached] = verdict.driver_deletions
        say(f"All {len(NODES)} nodes run {OLD}, after {time.monotonic() - started:.0f} s.")
        say(f"{NEW} reached only {reached}. Pods evicted: {len(verdict.evicted)}.")
        say(f"The spec still says {NEW}, and the status says Ready=False, {ROLLED_BACK}.")
    return verdict.violations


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
}
