"""`explain`: one node's state, timeline and way forward."""

import argparse
import difflib
import re
import time
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from attrs import frozen
from rich.console import Group, RenderableType
from rich.text import Text

from rbln_operator.kinds import Node
from rbln_operator.rollout import Awaiting, Standing, UpgradePolicy
from rbln_operator.runtime import Cache, snapshot

from ...errors import SetupError
from ...rbln import names
from ...rbln.driver.fleet import is_driver
from ...rbln.keys import KEYS
from . import events
from .advice import Advice, advise
from .output import command, dump, duration, section, show, table, text
from .site import Site, visit

_MOST_MOMENTS = 20
_LONGEST_NAME = 253
_CAUSES = {
    "outdated": "its driver is not the one that its RBLNDriver asks for",
    "requested": "somebody asked for it",
    "safe-load": "its driver waits to be loaded safely",
    "driver-in-use": "its driver cannot start while pods use the old one",
    "retry": "it is being tried again after a failure",
}
_DEADLINES = {
    Awaiting.SOAK: ("Soak", "Its soak, or its time to become healthy, ends"),
    Awaiting.WINDOW: ("Window", "The next window opens"),
}


@frozen
class Moment:
    time: datetime
    what: str
    detail: str
    warning: bool


@frozen(kw_only=True)
class Explanation:
    node: str
    state: str
    ready: bool
    cordoned: bool
    holds_slot: bool
    driver: str
    image: str
    """Of the driver pod that it has now."""
    cause: str
    waits_for: str
    reason: str
    timeline: Sequence[Moment]
    advice: Sequence[Advice]


async def main(flags: argparse.Namespace) -> int:
    if not re.fullmatch(rf"[a-z0-9.-]{{1,{_LONGEST_NAME}}}", flags.node):
        raise SetupError(f"{flags.node!r} is not a node's name; `kubectl get nodes` lists them")
    its_events = events.of_nodes(f"involvedObject.name={flags.node}")
    async with visit(flags) as site:
        cache = await snapshot(site.client, *site.reads, optional=site.optional(its_events))
        if (node := cache.get(Node, flags.node)) is None:
            raise no_such_node(flags.node, [each.name for each in cache.all(Node)])
        claimed = await site.claimed(cache, [node])
    settings, now = site.settings(cache), time.time()
    fleet = site.inspector.inspect(cache, settings, now, claimed).nodes
    it = next((each for each in fleet if each.node.name == node.name), None)
    explanation = Explanation(
        node=node.name,
        state=it.state if it else "unmanaged",
        ready=node.ready,
        cordoned=node.unschedulable,
        holds_slot=KEYS.holds_slot(node),
        driver=node.labels.get(names.OWNER, ""),
        image=_image(site, cache, node),
        cause=it.cause if it else "",
        waits_for=it.waits_for if it else "",
        reason=it.reason if it else _why_unmanaged(node, settings.policy),
        timeline=_timeline(node, it, cache.all(its_events)),
        advice=advise(site, it, fleet) if it else [],
    )
    if flags.output:
        dump(explanation, flags.output)
    else:
        show(Group(*_picture(explanation, now)))
    return 0


def no_such_node(name: str, known: Sequence[str]) -> SetupError:
    near = difflib.get_close_matches(name, known, 1)
    cure = f"did you mean {near[0]}?" if near else "`kubectl get nodes` lists them"
    return SetupError(f"there is no node {name}; {cure}")


def _image(site: Site, cache: Cache, node: Node) -> str:
    pods = filter(is_driver, cache.find(site.installation.pods_by_node, node.name))
    return next((pod.containers[0].image for pod in pods), "")


def _why_unmanaged(node: Node, policy: UpgradePolicy) -> str:
    if not policy.auto_upgrade:
        return "autoUpgrade is off"
    if node.labels.get(names.DEPLOY_SKIP) == "true":
        return f"it has the label {names.DEPLOY_SKIP}=true"
    if node.labels.get(names.DEPLOY_DRIVER) != "true":
        return f"the operator has not labelled it {names.DEPLOY_DRIVER}=true"
    return "it has no driver pod yet" if names.OWNER in node.labels else "no RBLNDriver selects it"


def _timeline(node: Node, it: Standing | None, recorded: Sequence[events.Event]) -> list[Moment]:
    moments = []
    if it and it.admitted:
        moments.append(Moment(it.admitted, "Slot", "It was given a slot", False))
    moments += (
        Moment(e.time, e.reason, e.message + f" ({e.count} times)" * (e.count > 1), e.is_warning)
        # Names hold the time in nanoseconds, which orders the events of one second.
        for e in sorted(recorded, key=lambda event: event.name)
        if e.subject in (node.uid, node.name, "")
    )
    if it and it.since:
        step = it.state if KEYS.is_mid_upgrade(node) else "Its soak"
        moments.append(Moment(it.since, "Step", f"{step} began", False))
    if it and it.deadline and it.awaiting:
        what, detail = _DEADLINES.get(it.awaiting, ("Timeout", f"{it.state} times out"))
        moments.append(Moment(it.deadline, what, detail, False))
    return sorted(moments, key=lambda moment: moment.time)[-_MOST_MOMENTS:]


def _picture(it: Explanation, now: float) -> Iterator[RenderableType]:
    condition = ["Ready" if it.ready else "NotReady", "cordoned" if it.cordoned else "schedulable"]
    facts = {
        "Because": it.reason,
        "Waits for": it.waits_for,
        "Queued as": _CAUSES.get(it.cause, it.cause),
        "Node": ", ".join(condition + ["holds a slot"] * it.holds_slot),
        "Driver": it.driver,
        "Image": it.image,
    }
    yield text(f"{it.node}: {it.state}", "bold")
    yield table((text(f"  {name}", "dim"), value) for name, value in facts.items() if value)
    if it.timeline:
        rows = (
            (
                f"{m.time.astimezone(UTC):%H:%M:%S}",
                _relative(m.time.timestamp() - now),
                text(f"{m.what}: {m.detail}", "yellow" if m.warning else ""),
            )
            for m in it.timeline
        )
        yield section("Timeline, in UTC", table(rows))
    for each in it.advice:
        yield from (Text(), text(f"{each.why}:", "bold"), command(each.command))


def _relative(ahead: float) -> str:
    return f"in {duration(ahead)}" if ahead > 0 else f"{duration(-ahead)} ago"
