"""Surveys the fleet, and writes the rollout's part of the status."""

from datetime import datetime

from attrs import evolve

from ...kinds import Node
from ...kube import encode, with_conditions
from ...nodes import Ledger, State
from ...runtime import Cache, Context, Requeue
from .._accelerator import Accelerator
from .._engine.observe import Observer
from .._engine.pools import ROLLING
from .._engine.waits import WaitList
from .._policy import UpgradePolicy
from .._stages.steps import Cause
from .conditions import ADMISSION, CONDITION_TYPES, MOST_NAMED, Remark, Survey

_REPORTED = ("driver_upgrade", "conditions")
_BECAUSE_IN_USE = ", because its driver cannot start while pods use the old one"


def take_survey(
    observer: Observer, waits: WaitList, policy: UpgradePolicy, cache: Cache, now: datetime
) -> Survey:
    accelerator, keys = observer.accelerator, observer.accelerator.keys
    slots = Ledger.read(cache, accelerator.daemon_sets.namespace).slots
    since = {slot.uid: slot.since for slot in slots if slot.holder == keys.holder}

    def first(*states: State) -> list[Node]:
        nodes = (node for each in states for node in cache.first(observer.nodes, each, MOST_NAMED))
        return sorted(nodes, key=lambda node: node.name)[:MOST_NAMED]

    def whereabouts(node: Node) -> str:
        wait = waits.of(node.name)
        return (
            keys.state_of(node)
            + (_BECAUSE_IN_USE if node.annotations.get(keys.cause) == Cause.IN_USE else "")
            + (f", started {encode(since[node.uid])}" if node.uid in since else "")
            + (f", waits for {wait.what}" if wait else "")
        )

    def reasons(state: State) -> list[Remark]:
        return [Remark(n.name, reason.text) for n in first(state) if (reason := keys.reason_of(n))]

    canaries, in_flight = observer.canaries(cache), first(*(s for s in State if s.is_in_flight))
    return Survey(
        now=now,
        counts=observer.counts(cache),
        reasons=observer.reasons(cache),
        waiting=waits.counts(),
        in_flight=[Remark(node.name, whereabouts(node)) for node in in_flight],
        queues=waits.queues(),
        failed=reasons(State.FAILED),
        skipped=reasons(State.SKIPPED),
        soaking=[
            Remark(n.name, f"waits for {w.what}") for n in canaries if (w := waits.of(n.name))
        ],
        failed_soaks=[Remark(n.name, why) for n in canaries if (why := keys.soak_failure(n))],
        halts=[Remark(*halt) for halt in sorted(waits.halts.items())],
        problem=policy.problem,
        rolling=[each.name for each in cache.find(observer.pools.index, ROLLING)],
        refusals={
            **observer.pools.dry_runs.refusals,
            **({ADMISSION: waits.refusal} if waits.refusal else {}),
        },
        zone=waits.zone,
        rings=observer.rings(cache, policy, waits.census, now),
        cannot_roll_back=policy.rolls_back and accelerator.driver_kind is None,
        request_key=keys.requested,
    )


async def publish(survey: Survey | None, accelerator: Accelerator, ctx: Context) -> Requeue | None:
    """Without a survey, and from an object that does not govern, the rollout's part is removed."""
    valid_for = None
    for obj in ctx.cache.all(accelerator.reports_on):
        status, progress = getattr(obj, "status", None), None
        if status is None or not all(hasattr(status, name) for name in _REPORTED):
            fields = " and ".join(_REPORTED)
            raise TypeError(f"give {obj.kind} a default `status` with the fields {fields}")
        if survey and accelerator.governs(obj, ctx.cache):
            progress, ours, valid_for = survey.report(status.driver_upgrade, obj.generation)
            conditions = with_conditions(status.conditions, *ours)
        else:
            conditions = tuple(c for c in status.conditions if c.type not in CONDITION_TYPES)
        await ctx.set_status(obj, evolve(status, driver_upgrade=progress, conditions=conditions))
    return None if valid_for is None else Requeue(after=valid_for)
