"""`status`: once, live, or until the rollout has ended."""

import argparse
import asyncio
import sys
import time
from collections import defaultdict
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator
from contextlib import aclosing, contextmanager, suppress
from typing import Any

from attrs import evolve
from rich.live import Live

from .._flags import printable
from ..kube import View
from ..nodes import WORKLOADS
from ..runtime import Cache, Index, NotWatched, mirror, snapshot
from . import _events as events
from ._command_line import CommandError, CommandLine
from ._output import console, dump, duration, show
from ._overview import Overview, overview
from ._picture import picture, tally
from ._rollout_flags import INCOMPLETE, TIMED_OUT
from ._session import Session, visit

_TIMINGS = (events.STARTS, events.ENDS)
_FRAME_SECONDS = 0.5
_REST_PER_WORK = 4
_Claimed = defaultdict[str, dict[str, bool]]


async def main(program: CommandLine, flags: argparse.Namespace) -> int:
    try:
        async with (
            asyncio.timeout(flags.timeout or None) as limit,
            visit(program, flags) as session,
        ):
            if flags.watch or flags.wait:
                return await _follow(session, flags)
            _print(await _glance(session), flags.output)
            return 0
    except TimeoutError:
        if not limit.expired():
            raise
        print(f"{program.name}: timed out after {duration(flags.timeout)}", file=sys.stderr)
        return TIMED_OUT


async def _glance(session: Session) -> Overview:
    """The pods of a whole cluster take longest to list, and a fleet at rest is told without."""

    async def look(reads: Iterable[View[Any] | Index[Any]]) -> Overview:
        cache = await snapshot(session.client, *reads, optional=session.optional(*_TIMINGS))
        return await _look(session, cache, defaultdict(dict))

    statuses = (getattr(it.policy, "status", None) for it in session.rollouts)
    reported = filter(None, (getattr(each, "driver_upgrade", None) for each in statuses))
    if all(each.done == each.total for each in reported):
        with suppress(NotWatched):
            return await look(r for r in session.reads if getattr(r, "view", r) != WORKLOADS)
    return await look(session.reads)


async def _follow(session: Session, flags: argparse.Namespace) -> int:
    first, *others = session.rollouts
    if flags.wait and others:
        print(f"Waiting for {first.name} only; name another with --accelerator.", file=sys.stderr)
    with _display(flags) as display:
        async with aclosing(_frames(session)) as frames:
            async for seen in frames:
                if flags.wait and not seen.auto_upgrade:
                    raise CommandError(
                        "there is no rollout to wait for; turn on "
                        f"{first.accelerator.upgrade_switch} in {first.policy.name}"
                    )
                display(seen)
                if flags.wait and seen.outcome != "Running":
                    break
    return 0 if seen.outcome == "Succeeded" else INCOMPLETE


async def _frames(session: Session) -> AsyncGenerator[Overview, None]:
    """They are drawn from watches, and so cost the API server nothing."""
    claimed: _Claimed = defaultdict(dict)
    async with mirror(
        session.client, *session.reads, optional=session.optional(*_TIMINGS)
    ) as cache:
        while True:
            began = time.process_time()
            seen = await _look(session, cache, claimed)
            if problems := cache.problems():
                notes = [*seen.notes, f"This may be out of date: {problems[0]}"]
                seen = evolve(seen, outcome="Running", notes=notes)
            yield seen
            await asyncio.sleep(max(_FRAME_SECONDS, _REST_PER_WORK * (time.process_time() - began)))


async def _look(session: Session, cache: Cache, claimed: _Claimed) -> Overview:
    """Adds to `claimed`, which is by accelerator, so that no claim is read twice."""
    rollouts = session.rollouts[:1]
    rollouts += (it for it in session.rollouts[1:] if cache.all(it.accelerator.reports_on))
    for it in rollouts:
        unread = [
            node
            for node in filter(it.keys.is_mid_upgrade, it.inspector.nodes(cache))
            if any(pod.uid not in claimed[it.name] for pod in it.inspector.claimants(cache, [node]))
        ]
        claimed[it.name] |= await session.claimed(it, cache, unread)
    first, *others = (overview(it, cache, time.time(), claimed[it.name]) for it in rollouts)
    notes = [*first.notes, *session.notes]
    return evolve(first, notes=notes, others=others, maintenance=session.requests(cache))


@contextmanager
def _display(flags: argparse.Namespace) -> Iterator[Callable[[Overview], None]]:
    """A terminal is redrawn. Elsewhere each change is printed: whole, or for `--wait` as a line."""
    if (screen := console()).is_terminal and not flags.output:
        with Live(console=screen, auto_refresh=False) as live:
            yield lambda seen: live.update(picture(seen, time.time()), refresh=True)
        return
    last: Overview | None = None

    def note(seen: Overview) -> None:
        nonlocal last
        if flags.watch and seen != last:
            if last and not flags.output:
                print()
            _print(seen, flags.output)
        elif not flags.watch and (last is None or _line(seen) != _line(last)):
            print(_line(seen), file=sys.stderr)
        last = seen

    try:
        yield note
    finally:
        if last and not flags.watch:
            _print(last, flags.output)


def _line(seen: Overview) -> str:
    waits = [d.waits_for for d in seen.drivers if d.waits_for] + [q.waits_for for q in seen.waiting]
    clauses = [tally(seen.counts), *(f"waiting for {what}" for what in waits[:1])]
    return printable(f"{seen.state}: {'; '.join(clauses)}")


def _print(seen: Overview, form: str | None) -> None:
    if form:
        dump(seen, form)
    else:
        show(picture(seen, time.time()))
