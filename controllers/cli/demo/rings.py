"""The demo of rings: staging soaks, serving awaits an approval, and training waits for its jobs."""

from rbln_operator.kinds import Node, Pod
from rbln_operator.rollout import RingProgress, State

from ...rbln.api import RBLNClusterPolicy
from ...rbln.keys import KEYS
from ...rbln.promises import check_rollout
from .screen import rows
from .story import LIMIT, NAMESPACE, NEW, NODES, Demo, Scenario

_POOLS = {"staging": NODES[:2], "serving": NODES[2:9], "training": NODES[9:]}
_TRAINING = ",".join(f"train-{name}" for name in _POOLS["training"])
_RINGS: dict[str, dict[str, object]] = {
    "staging": {"soakSeconds": 3},
    "serving": {"after": ["staging"], "approval": True, "maxParallelUpgrades": 3},
    "training": {
        "after": ["staging"],
        "waitForCompletion": {"podSelector": f"app in ({_TRAINING})", "mode": "Defer"},
    },
}


async def _play(demo: Demo) -> list[str]:
    say, seen, wrong = demo.screen.say, demo.seen, list[str]()

    def ring(name: str, state: str) -> RingProgress | None:
        status = seen.all(RBLNClusterPolicy)[0].status
        rings = status.driver_upgrade.rings if status and status.driver_upgrade else ()
        return next((each for each in rings if (each.name, each.state) == (name, state)), None)

    def require_untouched(pool: str, why: str) -> None:
        touched = (r for r in rows(seen) if r.state is not State.QUEUED or r.cordoned)
        wrong.extend(f"{row.node} started {why}" for row in touched if row.node in _POOLS[pool])

    for name, nodes in _POOLS.items():
        say(f"Ring {name}: {nodes[0]} to {nodes[-1]}")
    say(f"Setting spec.version to {NEW}")
    async with demo.cluster.history(Node, Pod) as history:
        with demo.screen.showing(seen):
            await demo.set_version(NEW)
            await demo.until("staging", lambda: ring("serving", "AwaitingApproval"))
            if asking := ring("serving", "AwaitingApproval"):
                say(f"Staging has soaked. Serving waits for {asking.waits_for}", "yellow")
                require_untouched("serving", "without an approval")
                say("Approving it, as `kubectl rbln approve serving` does")
                approval = {KEYS.approval_of("serving"): ",".join(asking.revisions.values())}
                policy = seen.all(RBLNClusterPolicy)[0]
                await demo.cluster.patch(policy, {"metadata": {"annotations": approval}})
            await demo.until("serving", lambda: ring("serving", "Finished"))
            require_untouched("training", "under its job")
            say("Serving is done. The training nodes are still at work, and hold no slot", "yellow")
            for name in _POOLS["training"]:
                say(f"The job on {name} ends")
                await demo.end_job(name)
            await demo.until_all("training", lambda r: (r.state, r.version) == (State.DONE, NEW))
        findings = check_rollout(await history.so_far(), limit=LIMIT, namespace=NAMESPACE)
    say(f"All {len(NODES)} nodes run {NEW}. Pods evicted: {len(findings.evicted)}.")
    lost = (pod for pod in findings.evicted if any(n in pod for n in _POOLS["training"]))
    return [*wrong, *(f"{pod} was evicted" for pod in lost), *findings.violations]


RINGS = Scenario(
    policy={
        "steerWorkloads": True,
        "rings": [
            {"name": name, "nodeSelector": {"pool": name}, **rules}
            for name, rules in _RINGS.items()
        ],
    },
    labels_of=lambda node: {"pool": next(pool for pool in _POOLS if node in _POOLS[pool])},
    play=_play,
    moral="Serving waited for its approval, and no training job was evicted.",
    things_to_try=["kubectl get nodes -L pool", "kubectl get rblnclusterpolicy -o yaml"],
)
