"""`status`: once, live, or until the rollout has ended."""

import argparse
import asyncio
import sys
import time
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing, contextmanager

from attrs import evolve
from rich.live import Live

from rbln_operator.runtime import Cache, mirror, snapshot

from ...errors import SetupError
from ...rbln.keys import KEYS
from ..arguments import printable
from . import INCOMPLETE, TIMED_OUT, events
from .output import console, dump, duration, show
from .overview import Overview, overview
from .picture import picture, tally
from .site import Site, visit

_TIMINGS = (events.STARTS, events.ENDS)
_FRAME_SECONDS = 0.5
_REST_PER_WORK = 4


async def main(flags: argparse.Namespace) -> int:
    try:
        async with asyncio.timeout(flags.timeout or None) as limit, visit(flags) as site:
            if flags.watch or flags.wait:
                return await _follow(site, flags)
            cache = await snapshot(site.client, *site.reads, optional=site.optional(*_TIMINGS))
            _print(await _look(site, cache, {}), flags.output)
            return 0
    except TimeoutError:
        if not limit.expired():
            raise
        print(f"rbln-operator: timed out after {duration(flags.timeout)}", file=sys.stderr)
        return TIMED_OUT


async def _follow(site: Site, flags: argparse.Namespace) -> int:
    with _display(flags) as display:
        async with aclosing(_frames(site)) as frames:
            async for seen in frames:
                if flags.wait and not seen.auto_upgrade:
                    raise SetupError(
                        "there is no rollout to wait for; turn on "
                        f"spec.driver.upgradePolicy.autoUpgrade in {site.policy.name}"
                    )
                display(seen)
                if flags.wait and seen.outcome != "Running":
                    break
    return 0 if seen.outcome == "Succeeded" else INCOMPLETE


async def _frames(site: Site) -> AsyncGenerator[Overview, None]:
    """They are drawn from watches, and so cost the API server nothing."""
    claimed: dict[str, bool] = {}
    async with mirror(site.client, *site.reads, optional=site.optional(*_TIMINGS)) as cache:
        while True:
            began = time.process_time()
            seen = await _look(site, cache, claimed)
            if problems := cache.problems():
                notes = [*seen.notes, f"This may be out of date: {problems[0]}"]
                seen = evolve(seen, outcome="Running", notes=notes)
            yield seen
            await asyncio.sleep(max(_FRAME_SECONDS, _REST_PER_WORK * (time.process_time() - began)))


async def _look(site: Site, cache: Cache, claimed: dict[str, bool]) -> Overview:
    """Adds to `claimed`, so that no claim is read twice."""
    inspector = site.inspector
    unread = [
        node
        for node in filter(KEYS.is_mid_upgrade, inspector.nodes(cache))
        if any(pod.uid not in claimed for pod in inspector.claimants(cache, [node]))
    ]
    if unread:
        claimed |= await site.claimed(cache, unread)
    return overview(site, cache, time.time(), claimed)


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
