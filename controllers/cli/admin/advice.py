"""What a person can do about a node."""

from collections.abc import Sequence

from attrs import frozen

from rbln_operator.rollout import Awaiting, Standing, State

from ...rbln import names
from ...rbln.keys import KEYS
from .site import Site

# The reasons for the other kinds of skip name their own remedy.
_REMEDIES = {
    "under more than one PodDisruptionBudget": "Make only one budget select the pod.",
    "PodDisruptionBudget": "Relax the budget, add replicas, or move the pods yourself.",
    "image pre-pull failed": "Check the image, its pull Secret and the node's way to the registry.",
}


@frozen
class Advice:
    why: str
    command: str


def remedy(reason: str) -> str:
    return next((cure for sign, cure in _REMEDIES.items() if sign in reason), "")


def advise(site: Site, it: Standing, fleet: Sequence[Standing]) -> list[Advice]:
    """Empty for a node that needs nothing."""
    name = it.node.name
    if not it.node.ready and KEYS.holds_slot(it.node):
        excuse = ("label", "node", name, f"{names.DEPLOY_SKIP}=true", "--overwrite")
        return [
            Advice("It is not Ready and holds a slot. To free the slot", site.kubectl(*excuse)),
            Advice("Or, if it is gone for good", site.kubectl("delete", "node", name)),
        ]
    if it.reason and not it.is_due:
        cure = remedy(it.reason) if it.state is State.SKIPPED else ""
        why = f"{cure} Then" if cure else "Once the cause is gone"
        return [Advice(why, site.kubectl("rbln", "retry", name))]
    if not it.waits_for:
        return []
    why, *words = _for_a_wait(site, it, any(each.state is State.FAILED for each in fleet))
    return [Advice(why, site.kubectl(*words))]


def _for_a_wait(site: Site, it: Standing, any_failed: bool) -> tuple[str, ...]:
    name, namespace, policy = it.node.name, site.installation.namespace, site.policy
    edit = ("edit", "rblnclusterpolicy", policy.name)
    on_it = f"--field-selector=spec.nodeName={name}"
    match it.awaiting:
        case None:
            operator = ("get", "pods", "-n", namespace, "-l", "control-plane=controller-manager")
            return "If this lasts, see whether the operator runs", *operator
        case Awaiting.PAUSE if policy.spec and policy.spec.upgrades.paused:
            return "Turn off upgradePolicy.paused", *edit
        case Awaiting.PAUSE:
            return "To go on", "rbln", "resume"
        case Awaiting.SKIP_LABEL:
            return "To let it take part", "label", "node", name, f"{KEYS.skip}-"
        case Awaiting.POLICY:
            return "Correct upgradePolicy", *edit
        case Awaiting.WINDOW:
            return "To start sooner, change upgradePolicy.windows", *edit
        case Awaiting.HALT:
            return "Set another version, or once the cause is gone", "rbln", "retry", "--failed"
        case Awaiting.SLOT if any_failed:
            return "Failed nodes keep their slots. To try them again", "rbln", "retry", "--failed"
        case Awaiting.SLOT | Awaiting.CANARY | Awaiting.ZONE | Awaiting.SOAK:
            return "It moves on by itself. To follow the rollout", "rbln", "status", "--watch"
        case Awaiting.OTHER_HOLDER:
            return "It moves on when the maintenance ends. See", "get", "nodemaintenances", "-A"
        case Awaiting.DAEMON_SET:
            return (
                "See what holds the driver up",
                "describe",
                "rblndriver",
                *filter(None, [it.driver]),
            )
        case Awaiting.JOBS:
            return "It moves on when the jobs end or are deleted. See", "get", "pods", "-A", on_it
        case Awaiting.EVICTION if cure := remedy(it.waits_for):
            return f"{cure} See", "get", "poddisruptionbudgets", "-A"
        case Awaiting.EVICTION:
            return "It moves on when the pods are gone. See", "get", "pods", "-A", on_it
        case Awaiting.DRIVER | Awaiting.VALIDATOR | Awaiting.IMAGE:
            return "If this lasts, look at its pods", "get", "pods", "-n", namespace, on_it
        case Awaiting.REQUESTOR:
            return (
                "To let the operator uncordon it",
                "annotate",
                "node",
                name,
                f"{KEYS.requestor_mode}-",
            )
        case _:
            return "Look at the node", "describe", "node", name
