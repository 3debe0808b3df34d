"""`plan`: the rollout of a version, on a draft of the cluster in which it has been set."""

import argparse
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from itertools import groupby
from typing import Any, Literal

from attrs import evolve, frozen
from rich.console import Group, RenderableType
from rich.text import Text

from ..kube import EMPTY, Owner, encode
from ..nodes import some
from ..rollout import DriverKind, Forecast, ImageCheck, Ring, State, plan
from ..runtime import Cache, Draft, snapshot
from ._advice import remedy
from ._command_line import CommandError, CommandLine
from ._output import counted, dump, duration, section, show, table, text
from ._overview import notes_on
from ._rollout_flags import INCOMPLETE
from ._session import Rollout, Session, visit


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
class Document:
    accelerator: str
    driver: str
    current_version: str
    version: str
    notes: Sequence[str]
    images: Sequence[ImageCheck]
    next_window: datetime | None
    nodes: Sequence[NodePlan]
    assumptions: Sequence[str]
    rings: Sequence[RingPlan] = ()
    restarts: Mapping[str, int] = EMPTY
    """By job of `gangLabels`."""


async def main(program: CommandLine, flags: argparse.Namespace) -> int:
    async with visit(program, flags) as session:
        cache = await snapshot(session.client, *session.reads, optional=session.optional())
        it, kind, current = _find(session, cache, flags.driver)
        settings, wanted = it.settings(cache), _with_version(kind, current, flags.version)
        draft = Draft(cache)
        draft.put(wanted)
        images = await kind.foresee(wanted, draft, session.client)
        claimed = await session.claimed(it, cache, it.inspector.nodes(cache))
        owner = Owner(wanted.api_version, wanted.kind, wanted.name, current.uid, controller=True)
        for new in (each for each in draft.all(it.accelerator.daemon_sets) if not each.uid):
            # As the server would store the DaemonSet, so that the running pods count as its own.
            old = cache.get(it.accelerator.daemon_sets, new.key) or new.replace(uid=new.name)
            draft.put(new.replace(uid=old.uid, owners=old.owners or (owner,)))
        untried = await it.inspector.rehearse(session.client, draft)

    policy = settings.policy
    resumed = settings._replace(policy=evolve(policy, paused=False))
    result = plan(it.inspector, draft, resumed, time.time(), claimed)
    # `inspect` goes by the refusals that the operator has reported, so it is asked after `plan`.
    rings = it.inspector.inspect(draft, resumed, time.time()).progress.rings if policy.rings else ()
    steering = "Queued nodes would carry a PreferNoSchedule taint, to steer evicted pods away."
    paused = "The rollout is paused. This is what would happen once it is resumed."
    blind = f"You may not create pods, so those of {some(untried, 3)} were not tried in a dry run."
    document = Document(
        accelerator=it.name,
        driver=wanted.name,
        current_version=kind.version_of(current),
        version=kind.version_of(wanted),
        notes=[
            *notes_on(it, policy),
            *([paused] if policy.paused else []),
            *([steering] if policy.steer_workloads and result.nodes else []),
            *([blind] if untried else []),
        ],
        images=images,
        next_window=result.opens,
        nodes=[_node_plan(each) for each in result.nodes],
        assumptions=result.assumptions,
        rings=[
            _ring_plan(it, ring, progress.revisions.values(), result.nodes)
            for ring, progress in zip(policy.rings, rings, strict=False)
        ],
        restarts=result.restarts,
    )
    if flags.output:
        dump(document, flags.output)
    else:
        show(Group(*_picture(document)))
    has_images = all(each.state != "missing" for each in images)
    is_whole = has_images and all(each.outcome == "upgraded" for each in document.nodes)
    return 0 if is_whole and policy.auto_upgrade else INCOMPLETE


def _find(session: Session, cache: Cache, name: str) -> tuple[Rollout, DriverKind, Any]:
    kinds = {each: each.driver_kind for each in session.rollouts if each.driver_kind}
    if not kinds:
        raise CommandError("there is nothing to plan with: the Accelerator has no driver_kind")
    known = [(it, kind, driver) for it, kind in kinds.items() for driver in it.drivers(cache)]
    if found := next((each for each in known if each[2].name == name), None):
        return found
    choice = f"choose from {some([d.name for *_, d in known], 10)}" if known else "create it first"
    what = " or ".join(kind.view.kind.kind for kind in kinds.values())
    raise CommandError(f"there is no {what} {name}; {choice}")


def _with_version(kind: DriverKind, current: Any, version: str) -> Any:
    """The result has no rejection, so a version that was rolled back is planned as a retry."""
    changed = kind.with_inputs(current, kind.inputs_of(current) | {kind.inputs[0]: version})
    metadata = {"namespace": current.namespace, "name": current.name}
    wanted = type(current).from_manifest({"metadata": metadata, "spec": encode(changed.spec)})
    if problem := kind.problem(wanted):
        raise CommandError(f"the operator would refuse that: {problem}")
    if (other := kind.version_of(wanted)) != version:
        raise CommandError(f"another field of {current.name} overrides its version with {other}")
    if revisions := current.status.revisions:  # the way back needs no canary and no approval
        status = evolve(wanted.status, revisions=evolve(revisions, rejected=None))
        return wanted.replace(status=status)
    return wanted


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


def _picture(it: Document) -> Iterator[RenderableType]:
    """What needs attention comes last, where a long plan leaves it on the screen."""
    yield text(f"Plan for {it.driver}: {it.current_version} to {it.version}", "bold")
    if started := [each for each in it.nodes if each.wave is not None]:
        yield section("Waves", table(_waves(started), "WAVE", "NODE", "WOULD"))
        if it.rings:
            yield section(
                "Rings", table(map(_ring_row, it.rings), "RING", "NODES", "WAVES", "WOULD")
            )
        if it.restarts:
            jobs = sorted(it.restarts.items(), key=lambda job: -job[1])
            yield section("Jobs", table((counted(n, "restart"), job) for job, n in jobs))
        yield section("Assuming that", table(("-", each) for each in it.assumptions))
    for outcome, style in (("skipped", "yellow"), ("failed", "red")):
        if nodes := [each for each in it.nodes if each.outcome == outcome]:
            rows = ((n.name, ". ".join(filter(None, (n.reason, n.remedy)))) for n in nodes)
            yield section(outcome.capitalize(), table(rows), style=style)
    queues: defaultdict[str, list[str]] = defaultdict(list)
    for each in it.nodes:
        if each.outcome == "waiting":
            queues[each.reason].append(each.name)
    if queues:
        waits = (
            (counted(len(n), "node"), f"for {what}: {some(n, 3)}") for what, n in queues.items()
        )
        yield section("Left waiting", table(waits), style="yellow")
    if it.images:
        styles = {"found": "green", "missing": "red", "unknown": "yellow"}
        findings = (
            (text(i.state, styles[i.state]), f"{i.image} ({i.detail})" if i.detail else i.image)
            for i in it.images
        )
        yield section("Images", table(findings))
    yield Text()
    yield from (text(note, "yellow") for note in it.notes)
    if it.next_window:
        yield text(f"No node would start before the next window, at {encode(it.next_window)}.")
    yield text(_summary(it.nodes), "bold")
    if it.restarts:
        restarts, hit = counted(sum(it.restarts.values()), "restart"), len(it.restarts)
        yield text(f"{restarts} of {counted(hit, 'job')}.", "bold")
    yield text("Nothing was changed.")


def _waves(nodes: Sequence[NodePlan]) -> Iterator[tuple[str, str, Text]]:
    for wave, members in groupby(nodes, lambda each: each.wave):
        for place, node in enumerate(members):
            deeds = ["be a canary"] if node.canary else []
            for verb, pods in (("wait for", node.awaited), ("lose", node.evicted)):
                deeds += [f"{verb} {', '.join(pods)}"] if pods else []
            if is_short := node.outcome != "upgraded":
                deeds.append(f"be {node.outcome}" if node.outcome == "skipped" else "not finish")
            elif not node.evicted:
                deeds.append("lose no pod")
            label = "" if place else str(wave or "now")
            name = f"{node.name} ({node.ring})" if node.ring else node.name
            yield label, name, text("; ".join(deeds), "yellow" if is_short else "")


def _ring_row(ring: RingPlan) -> tuple[str, str, str, str]:
    deeds = [f"follow {', '.join(ring.after)}" if ring.after else "start at once"]
    deeds += [f"wait for the approval {ring.approval}"] if ring.approval else []
    deeds += [f"soak for {duration(ring.soak_seconds)}"] if ring.soak_seconds else []
    ends = dict.fromkeys(str(wave or "now") for wave in (*ring.waves[:1], *ring.waves[-1:]))
    return ring.name, str(ring.nodes), " to ".join(ends) or "-", "; ".join(deeds)


def _summary(nodes: Sequence[NodePlan]) -> str:
    if not nodes:
        return "No node would be upgraded."
    outcomes = Counter(each.outcome for each in nodes)
    waves, pods = len({n.wave for n in nodes} - {None}), sum(len(n.evicted) for n in nodes)
    upgraded = counted(outcomes.pop("upgraded", 0), "node")
    return (
        f"{upgraded} upgraded in {counted(waves, 'wave')}, "
        + "".join(f"{number} {outcome}, " for outcome, number in sorted(outcomes.items()))
        + f"{counted(pods, 'pod')} evicted."
    )
