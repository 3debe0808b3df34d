"""One accelerator's rollout, played on a draft of the cluster. `-o json` prints these fields."""

import time
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Literal

from attrs import evolve, frozen

from ...kube import EMPTY, Owner, Resource
from ...nodes import some
from ...rollout import Forecast, ImageCheck, Ring, State, plan
from ...runtime import Cache, Draft
from .._advice import remedy
from .._overview import notes_on
from .._session import Rollout, Session


@frozen(kw_only=True)
class NodePlan:
    name: str
    wave: int | None
    outcome: Literal["upgraded", "skipped", "failed", "waiting"]
    canary: bool
    evicted: Sequence[str]
    awaited: Sequence[str]
    reason: str
    reason_code: str
    remedy: str
    ring: str = ""
    restarted: Sequence[str] = ()


@frozen(kw_only=True)
class RingPlan:
    name: str
    nodes: int
    """Those that would be started."""
    waves: Sequence[int]
    after: Sequence[str]
    approval: str
    """The annotation that it waits for, as `key=value`, if it does."""
    soak_seconds: int


@frozen(kw_only=True)
class Outlook:
    accelerator: str
    notes: Sequence[str]
    images: Sequence[ImageCheck]
    next_window: datetime | None
    nodes: Sequence[NodePlan]
    assumptions: Sequence[str]
    rings: Sequence[RingPlan] = ()
    restarts: Mapping[str, int] = EMPTY
    """By job of `gangLabels`."""


async def render(
    session: Session, it: Rollout, driver: Resource, draft: Draft
) -> Sequence[ImageCheck]:
    """Puts the driver's DaemonSets into the draft, as the server would store them."""
    assert it.driver_kind is not None
    images = await it.driver_kind.foresee(driver, draft, session.client)
    owner = Owner(driver.api_version, driver.kind, driver.name, driver.uid, controller=True)
    for new in draft.all(it.accelerator.daemon_sets):
        if not new.resource_version:
            stored = {"uid": new.uid or new.name, "observed_generation": new.generation}
            draft.put(new.replace(owners=new.owners or (owner,), **stored))
    return images


async def look_ahead(
    session: Session,
    it: Rollout,
    draft: Cache,
    images: Sequence[ImageCheck],
    *,
    unattended: bool = False,
) -> Outlook:
    """With `unattended`, rings are resumed and reboots approved, besides what is always assumed."""
    settings, now = it.settings(draft), time.time()
    nodes, policy = it.inspector.nodes(draft), settings.policy
    claimed = await session.claimed(it, draft, nodes)
    # The pods of a first driver would be refused for want of what the operator makes for them.
    has_run = any(it.inspector.driver_on(draft, node)[1] for node in nodes)
    untried = await it.inspector.rehearse(session.client, draft) if has_run else []
    rings_on = tuple(evolve(each, paused=False) if unattended else each for each in policy.rings)
    resumed = settings._replace(policy=evolve(policy, paused=False, rings=rings_on))
    approves = unattended and it.keys.reboot and not settings.reboot.unattended_upgrade
    if approves:
        resumed = resumed._replace(reboot=evolve(settings.reboot, unattended_upgrade=True))
    result = plan(it.inspector, draft, resumed, now, claimed)
    # `inspect` goes by the refusals that the operator has reported, so it is asked after `plan`.
    rings = it.inspector.inspect(draft, resumed, now).progress.rings if policy.rings else ()
    steering = "Queued nodes would carry a PreferNoSchedule taint, to steer evicted pods away."
    paused = "The rollout is paused. This is what would happen once it is resumed."
    blind = f"You may not create pods, so those of {some(untried, 3)} were not tried in a dry run."
    return Outlook(
        accelerator=it.name,
        notes=[
            *notes_on(it, policy),
            *([paused] if policy.paused else []),
            *(
                f"Ring {r.name} is paused, and planned as if resumed."
                for r in policy.rings
                if r.paused and unattended
            ),
            *([steering] if policy.steer_workloads and result.nodes else []),
            *([blind] if untried else []),
        ],
        images=images,
        next_window=result.opens,
        nodes=[_node_plan(each) for each in result.nodes],
        assumptions=[*result.assumptions, *(["Each reboot is approved."] if approves else [])],
        rings=[
            _ring_plan(it, ring, progress.revisions.values(), result.nodes)
            for ring, progress in zip(policy.rings, rings, strict=False)
        ],
        restarts=result.restarts,
    )


def _ring_plan(
    it: Rollout, ring: Ring, revisions: Iterable[str], nodes: Sequence[Forecast]
) -> RingPlan:
    waves = [each.wave for each in nodes if each.ring == ring.name and each.wave is not None]
    approval = ",".join(sorted(revisions)) if ring.approval else ""
    return RingPlan(
        name=ring.name,
        nodes=len(waves),
        waves=sorted(set(waves)),
        after=ring.after,
        approval=approval and f"{it.keys.approval_of(ring.name)}={approval}",
        soak_seconds=ring.soak_seconds,
    )


def _node_plan(forecast: Forecast) -> NodePlan:
    outcome: Literal["upgraded", "skipped", "failed", "waiting"] = "upgraded"
    if forecast.waits_for:
        outcome = "waiting"
    elif forecast.reason:
        outcome = "skipped" if forecast.state is State.SKIPPED else "failed"
    reason = forecast.waits_for or forecast.reason
    return NodePlan(
        name=forecast.node,
        wave=forecast.wave,
        outcome=outcome,
        canary=forecast.is_canary,
        evicted=[str(pod) for pod in forecast.evicted],
        awaited=[str(pod) for pod in forecast.awaited],
        reason=reason,
        reason_code=forecast.reason_code or "",
        remedy=remedy(forecast.reason_code),
        ring=forecast.ring,
        restarted=forecast.restarted,
    )
