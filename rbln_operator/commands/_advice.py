"""What a person can do about a node."""

from collections.abc import Sequence
from functools import partial

from attrs import frozen

from ..nodes import ReasonCode, holders
from ..rollout import Awaiting, Standing, State
from ._session import Rollout, Session

# The reasons of the other codes name their own remedy.
_REMEDIES = {
    ReasonCode.POD_RETURNS: "Remove the toleration, or scale the pod's owner down meanwhile.",
    ReasonCode.OVERLAPPING_BUDGETS: "Make only one budget select the pod.",
    ReasonCode.DISRUPTION_BUDGET: "Relax the budget, add replicas, or move the pods yourself.",
    ReasonCode.IMAGE_PULL: "Check the image, its pull Secret and the node's way to the registry.",
}


@frozen
class Advice:
    why: str
    command: str


def remedy(code: ReasonCode | None) -> str:
    return _REMEDIES.get(code or ReasonCode.UNKNOWN, "")


def advise(
    session: Session, rollout: Rollout, it: Standing, fleet: Sequence[Standing], *, by_spec: bool
) -> list[Advice]:
    """Empty for a node that needs nothing. `by_spec` tells whether the spec pauses the rollout."""
    name, kubectl, label = it.node.name, session.kubectl, rollout.accelerator.unmanage_label
    if not it.node.ready and rollout.keys.holds_slot(it.node):
        stuck, delete = "It is not Ready and holds a slot.", kubectl("delete", "node", name)
        if not label:
            return [Advice(f"{stuck} If it is gone for good", delete)]
        excuse = kubectl("label", "node", name, f"{label}=true", "--overwrite")
        return [
            Advice(f"{stuck} To free the slot", excuse),
            Advice("Or, if it is gone for good", delete),
        ]
    if it.reason and not it.is_due:
        cure = remedy(it.reason_code) if it.state is State.SKIPPED else ""
        why = f"{cure} Then" if cure else "Once the cause is gone"
        retry = Advice(why, session.again(rollout, "retry", name))
        if rollout.keys.acceptance in it.node.annotations:
            return [
                Advice("Its test's logs last until the retry", _test_logs(session, rollout, it)),
                retry,
            ]
        return [retry]
    if not it.waits_for:
        return []
    any_failed = any(each.state is State.FAILED for each in fleet)
    return [Advice(*_for_a_wait(session, rollout, it, any_failed, by_spec))]


def _test_logs(session: Session, rollout: Rollout, it: Standing) -> str:
    namespace = rollout.accelerator.daemon_sets.namespace
    pod = it.node.annotations.get(rollout.keys.acceptance, "")
    return session.kubectl("logs", "-n", namespace, f"pod/{pod}", "--all-containers")


def _for_a_wait(
    session: Session, rollout: Rollout, it: Standing, any_failed: bool, by_spec: bool
) -> tuple[str, str]:
    name, keys, policy, kind = it.node.name, rollout.keys, rollout.policy, rollout.driver_kind
    kubectl, again = session.kubectl, partial(session.again, rollout)
    where = ["-n", policy.namespace] if policy.namespace else []
    edit = kubectl("edit", policy.kind.lower(), policy.name, *where)
    own_pods = partial(kubectl, "get", "pods", "-n", rollout.accelerator.daemon_sets.namespace)
    on_it = f"--field-selector=spec.nodeName={name}"
    match it.awaiting:
        case None:
            only = ["-l", labels] if (labels := session.program.operator_labels) else []
            return "If this lasts, see whether the operator runs", own_pods(*only)
        case Awaiting.PAUSE if it.ring and f"ring {it.ring} " in it.waits_for:
            return f"Turn off `paused` of ring {it.ring}", edit
        case Awaiting.RING_APPROVAL:
            return "To let its ring start", again("approve", it.ring)
        case Awaiting.RING | Awaiting.GANG:
            return "It moves on when those nodes have. To see how they are", again("status")
        case Awaiting.PAUSE if by_spec:
            return "Turn off upgradePolicy.paused", edit
        case Awaiting.PAUSE:
            return "To go on", again("resume")
        case Awaiting.SKIP_LABEL:
            return "To let it take part", kubectl("label", "node", name, f"{keys.skip}-")
        case Awaiting.POLICY:
            return "Correct upgradePolicy", edit
        case Awaiting.WINDOW:
            of_ring = it.ring and f"ring {it.ring}," in it.waits_for
            field = f"the windows of ring {it.ring}" if of_ring else "upgradePolicy.windows"
            return f"To start sooner, change {field}", edit
        case Awaiting.HALT:
            return "Set another version, or once the cause is gone", again("retry", "--failed")
        case Awaiting.SLOT if any_failed:
            return "Failed nodes keep their slots. To try them again", again("retry", "--failed")
        case Awaiting.SLOT | Awaiting.CANARY | Awaiting.ZONE | Awaiting.SOAK:
            return "It moves on by itself. To follow the rollout", again("status", "--watch")
        case Awaiting.OTHER_HOLDER if any(h.startswith("maintenance:") for h in holders(it.node)):
            requests = kubectl("get", "nodemaintenances", "-A")
            return "It moves on when the maintenance ends. See", requests
        case Awaiting.DAEMON_SET if kind:
            words = ("describe", kind.view.kind.kind.lower(), *filter(None, [it.driver]))
            return "See what holds the driver up", kubectl(*words)
        case Awaiting.REPLACEMENT | Awaiting.DEVICES:
            return "It starts by itself once that has changed. See", kubectl(
                "describe", "node", name
            )
        case Awaiting.EVICTION if cure := remedy(it.reason_code):
            return f"{cure} See", kubectl("get", "poddisruptionbudgets", "-A")
        case Awaiting.JOBS | Awaiting.DEFERRED | Awaiting.EVICTION:
            end = "pods are gone" if it.awaiting is Awaiting.EVICTION else "jobs end or are deleted"
            return f"It moves on when the {end}. See", kubectl("get", "pods", "-A", on_it)
        case Awaiting.DRIVER | Awaiting.VALIDATOR | Awaiting.IMAGE | Awaiting.REBOOT:
            return "If this lasts, look at its pods", own_pods(on_it)
        case Awaiting.ACCEPTANCE:
            return "To follow its test", _test_logs(session, rollout, it)
        case Awaiting.APPROVAL if keys.reboot:
            return "To reboot it", kubectl("annotate", "node", name, f"{keys.reboot.approval}=true")
        case Awaiting.REQUESTOR:
            unset = kubectl("annotate", "node", name, f"{keys.requestor_mode}-")
            return "To let the operator uncordon it", unset
        case _:
            return "Look at the node", kubectl("describe", "node", name)
