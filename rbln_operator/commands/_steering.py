"""`approve`, `retry`, `pause` and `resume`. Each writes an annotation, and the operator acts."""

import argparse
import asyncio
import time
from collections.abc import Callable, Sequence
from functools import partial

from attrs import frozen

from .._flags import printable
from ..kinds import Node
from ..kube import KubeError, Resource
from ..nodes import State, some
from ..rollout import UpgradePolicy
from ..runtime import Cache, snapshot
from ._command_line import CommandError, CommandLine
from ._explain import no_such_node
from ._output import dump
from ._session import Rollout, Session, visit

_WRITERS = 8


@frozen(kw_only=True)
class Result:
    changed: Sequence[str]
    """As `kind/name`."""
    notes: Sequence[str]


class _Writer:
    """Writes annotations, and tells of them. An object that cannot be written stops no other."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self.changed: set[str] = set()
        self.errors: list[str] = []

    async def annotate(
        self,
        objects: Sequence[Resource],
        key: str,
        value: str | None,
        is_due: Callable[[Resource], bool] | None = None,
    ) -> None:
        """An object that is no longer due by the time of its write is left alone."""
        client, remaining = self._session.client, iter(objects)
        patch = {"metadata": {"annotations": {key: value}}}

        async def write(obj: Resource) -> bool:
            if is_due is None:
                return bool(await client.patch(obj, patch))
            stored = await client.modify(obj, lambda now: patch if is_due(now) else None)
            return stored is not None and is_due(stored)

        async def work() -> None:
            for obj in remaining:
                name = f"{obj.kind.lower()}/{obj.name}"
                try:
                    if await write(obj):
                        self.changed.add(name)
                except KubeError as error:
                    self.errors.append(f"cannot write {name}: {error}")

        await asyncio.gather(*(work() for _ in range(_WRITERS)))

    def report(self, verb: str, notes: list[str], if_nothing: str) -> int:
        changed, form = sorted(self.changed), self._session.flags.output
        notes = [*(notes if changed or self.errors else [if_nothing]), *self._session.notes]
        if form:
            dump(Result(changed=changed, notes=notes), form)
        for line in () if form else (*(f"{name} {verb}" for name in changed), *notes):
            print(printable(line))
        if self.errors:
            raise CommandError(some(sorted(self.errors), 3, joint="; "))
        return 0


async def pause(program: CommandLine, flags: argparse.Namespace) -> int:
    async with visit(program, flags) as session:
        done = await _set_paused(session, session.rollouts, "true")
    note = "No further node is started. Those in flight finish."
    return done.report("paused", [note] if done.changed else [], "It was paused already.")


async def resume(program: CommandLine, flags: argparse.Namespace) -> int:
    async with visit(program, flags) as session:
        by_spec = [each for each in session.rollouts if (await _spec_of(session, each)).paused]
        done = await _set_paused(session, [r for r in session.rollouts if r not in by_spec], None)
    done.errors += (
        f"{it.policy.kind} {it.policy.name} is paused by its spec, which no command writes; turn "
        "off upgradePolicy.paused where you keep it"
        + (", and resume again" if it.keys.paused in it.policy.annotations else "")
        for it in by_spec
    )
    return done.report("resumed", [], "It was not paused.")


async def approve(program: CommandLine, flags: argparse.Namespace) -> int:
    async with visit(program, flags) as session:
        cache = await snapshot(session.client, *session.reads, optional=session.optional())
        it, done = _with_ring(session, cache, flags.ring), _Writer(session)
        rings = it.inspector.inspect(cache, it.settings(cache), time.time()).progress.rings
        queued = next((ring.revisions for ring in rings if ring.name == flags.ring), {})
        chosen = {name: each for name, each in queued.items() if flags.driver in (None, name)}
        if not chosen:
            of_driver = f" of {flags.driver}" if flags.driver else ""
            raise CommandError(
                f"no node of ring {flags.ring} is queued for a new revision{of_driver}, so nothing "
                f"was approved; see `{session.again(it, 'status')}`"
            )
        key = it.keys.approval_of(flags.ring)
        value = it.inspector.approval(cache, flags.ring, chosen.values())
        if it.policy.annotations.get(key) != value:
            await done.annotate([it.policy], key, value)
    what = ", ".join(f"{revision} of {driver}" for driver, revision in chosen.items())
    notes = [f"Ring {flags.ring} may take {what}."] if done.changed else []
    return done.report("approved", notes, f"Ring {flags.ring} was approved for {what} already.")


def _with_ring(session: Session, cache: Cache, name: str) -> Rollout:
    rings = [(it, ring) for it in session.rollouts for ring in it.settings(cache).policy.rings]
    gated = [(it, ring.name) for it, ring in rings if ring.approval]
    if len(found := [it for it, each in gated if each == name]) > 1:
        raise CommandError(f"several accelerators have a ring {name}; name one with --accelerator")
    if found:
        return found[0]
    is_known = any(ring.name == name for _, ring in rings)
    problem = f"ring {name} needs no approval" if is_known else f"there is no ring {name}"
    choice = some(sorted({each for _, each in gated}), 10)
    raise CommandError(
        f"{problem}; " + (f"choose from {choice}" if gated else "none has `approval`")
    )


async def retry(program: CommandLine, flags: argparse.Namespace) -> int:
    if bool(flags.nodes) == bool(flags.failed or flags.skipped):
        flags.refuse("give either the names of nodes, or --failed, --skipped or both")

    def is_due(it: Rollout, obj: Resource) -> bool:
        if obj.uid in stand_ins[it.name]:
            return True
        if not isinstance(obj, Node):
            return it.driver_kind is not None and it.driver_kind.rejection(obj) is not None
        is_asked = flags.skipped if it.keys.state_of(obj) is State.SKIPPED else flags.failed
        return it.keys.reason_of(obj) is not None and bool(flags.nodes or is_asked)

    async with visit(program, flags) as session:
        done, notes, nodes = _Writer(session), list[str](), await session.client.list(Node)
        stand_ins = {it.name: await _stand_ins(session, it) for it in session.rollouts}
        nodes = _named(session, nodes, is_due) if flags.nodes else nodes
        for it in session.rollouts:
            kind, is_its = it.driver_kind, partial(is_due, it)
            drivers = await session.client.list(kind.view) if kind and flags.failed else []
            if due := list(filter(is_its, [*drivers, *nodes])):
                await done.annotate(due, it.keys.requested, "true", is_its)
                notes += _why_not_yet(it, await _spec_of(session, it))
    return done.report("will be retried", notes, "There is nothing to retry.")


async def _stand_ins(session: Session, it: Rollout) -> set[str]:
    """The UIDs of what takes the request, for each halt whose failed node has left the rollout."""
    inspector, flags, kind = it.inspector, session.flags, it.driver_kind
    if not (flags.failed or flags.nodes):
        return set()
    cache = await snapshot(session.client, optional=[*inspector.reads, *inspector.optional_reads])
    halted = inspector.orphaned_halts(cache)
    if kind and flags.failed:
        return {each.uid for each in cache.all(kind.view) if each.name in halted}
    queued = [node for node in inspector.nodes(cache) if it.keys.state_of(node) is State.QUEUED]
    drivers = {node.uid: inspector.driver_on(cache, node)[0] for node in queued}
    waiting = {uid: driver for uid, driver in drivers.items() if driver in halted}
    return set(waiting if flags.nodes else {name: uid for uid, name in waiting.items()}.values())


def _named(
    session: Session, nodes: Sequence[Node], is_due: Callable[[Rollout, Node], bool]
) -> list[Node]:
    """All or none, since a request would have a healthy node emptied."""
    known, rollouts = {node.name: node for node in nodes}, session.rollouts
    for name in session.flags.nodes:
        if (node := known.get(name)) is None:
            raise no_such_node(name, list(known))
        if not any(is_due(each, node) for each in rollouts):
            it = next((each for each in rollouts if each.keys.has_state(node)), rollouts[0])
            raise CommandError(
                f"{name} is {it.keys.state_of(node)}, and neither failed nor skipped, so "
                f"nothing was retried; see `{session.again(it, 'explain', name)}`"
            )
    return [known[name] for name in dict.fromkeys(session.flags.nodes)]


async def _set_paused(session: Session, rollouts: Sequence[Rollout], value: str | None) -> _Writer:
    done = _Writer(session)
    for it in (each for each in rollouts if each.policy.annotations.get(each.keys.paused) != value):
        await done.annotate([it.policy], it.keys.paused, value)
    return done


async def _spec_of(session: Session, it: Rollout) -> UpgradePolicy:
    """The policy without a pause by annotation. One that cannot be used holds up no command."""
    views = (it.accelerator.reports_on, *(each.view for each in it.accelerator.inputs))
    settings = it.accelerator.settings(await snapshot(session.client, optional=views))
    return settings.policy if settings else UpgradePolicy(auto_upgrade=True)


def _why_not_yet(it: Rollout, policy: UpgradePolicy) -> list[str]:
    if not policy.auto_upgrade:
        return [f"{it.accelerator.upgrade_switch} is off, so nothing happens until it is on."]
    if policy.paused or it.policy.annotations.get(it.keys.paused) == "true":
        return ["The rollout is paused: only nodes that hold a slot start before it is resumed."]
    return []
