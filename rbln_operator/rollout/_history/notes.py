"""Keeps each node's note of its attempts, in the writes that the engine makes anyway."""

from collections import Counter
from collections.abc import Callable, Sequence
from datetime import UTC, datetime

from attrs import evolve

from ...kinds import Node
from ...nodes import Edit, Reason, State, Workload
from ...runtime import Cache, Context
from .._engine.observe import Observer
from .._engine.running import running_driver
from .._stages.facts import Facts
from .._stages.transitions import clipped
from .attempt import (
    OTHER_OWNERS,
    UNKNOWN_VERSION,
    Attempt,
    AttemptOutcome,
    AttemptsNote,
    by_owner,
    largest,
)

EVICTED = "EvictedForDriverUpgrade"
_EVICTING = (State.EVICTION, State.DRAIN)


class AttemptNotes:
    """`keep` is given an attempt that no note will tell of, since the note or the node goes."""

    def __init__(
        self, observer: Observer, clock: Callable[[], float], keep: Callable[[Attempt], None]
    ) -> None:
        self._observer, self._keys = observer, observer.accelerator.keys
        self._clock, self._keep = clock, keep
        self._evicted: dict[str, tuple[Attempt, Counter[str]]] = {}

    def forget(self, node: str) -> None:
        self._evicted.pop(node, None)

    def lose(self, node: str) -> None:
        """The node has been deleted, perhaps before a write could note its evictions."""
        if found := self._evicted.pop(node, None):
            self._keep(
                evolve(found[0], evicted=largest(found[1]), end=self._now(), outcome="returned")
            )

    def _counted(self, attempt: Attempt) -> Counter[str] | None:
        known, evicted = self._evicted.get(attempt.node, (None, None))
        return evicted if known and known._identity == attempt._identity else None

    def count(self, facts: Facts, evicted: Sequence[Workload], ctx: Context) -> None:
        """Call it before a node's first eviction too, to count what a former leader evicted."""
        node, note = facts.node, AttemptsNote.on(facts.node, self._keys.attempts)
        attempt = note.unfinished
        if attempt and self._counted(attempt) is None:
            gone = Counter(note.evicting) - by_owner(p for p in facts.pods if not p.terminating)
            del gone[OTHER_OWNERS]  # which owners those were is not known
            self._evicted[node.name] = attempt, Counter(attempt.evicted) | gone
        if not evicted:
            return
        if attempt:
            self._evicted[node.name][1].update(by_owner(evicted))
        now = self._beginning(ctx.cache, node, 0)
        versions = f"from {(attempt or now).former_version} to {now.version or 'none'}"
        for pod in evicted:
            message = f"Evicted from node {node.name}, whose driver is changed {versions}"
            ctx.events.normal(pod, EVICTED, message)

    def edit_for(
        self, node: Node, edit: Edit, reason: Reason | None, facts: Facts | None, cache: Cache
    ) -> Edit:
        """What to add to this write."""
        keys, before = self._keys, AttemptsNote.on(node, self._keys.attempts)
        old, new = keys.state_of(node), keys.state_of(edit.applied_to(node))
        earlier, attempt = before.attempts[:-1], before.last
        evicting = before.evicting if new is old else {}
        if attempt and (evicted := self._counted(attempt)) is not None:
            attempt = evolve(attempt, evicted=largest(evicted))
        is_under_way = old.is_in_flight and before.unfinished
        if not (old.is_in_flight or new.is_in_flight):
            if attempt is None or not (before.unfinished or (reason and old is new)):
                return Edit()
        elif fresh := self._next(cache, node, attempt, bool(is_under_way), facts):
            if attempt and is_under_way:
                attempt, evicting = evolve(attempt, end=fresh.start, outcome="returned"), {}
            earlier = tuple(a for a in (*earlier, attempt) if a and not a._is_void)[-1:]
            attempt = fresh
            self._evicted[node.name] = attempt, Counter()
        assert attempt is not None
        if new in _EVICTING and new is not old and facts:
            due = by_owner(pod for pod in facts.leavers if not pod.terminating)
            evicting = largest(Counter(attempt.evicted) + due)
        if not new.is_in_flight:
            attempt = self._ended(attempt, new, reason, facts, cache)
        if edit.annotations.get(keys.attempts, "") is None:
            self._keep(attempt)
            return Edit()
        return Edit(annotations={keys.attempts: str(AttemptsNote((*earlier, attempt), evicting))})

    def _next(
        self, cache: Cache, node: Node, last: Attempt | None, goes_on: bool, facts: Facts | None
    ) -> Attempt | None:
        """One that `goes_on` gives way only to another version, which the node is heading for."""
        fresh = self._beginning(cache, node, last.number + 1 if last else 1)
        running, is_swapped = fresh.former_version, facts and not facts.can_turn_back
        if last and goes_on:
            if fresh.version in ("", last.version) or running == last.version:
                return None
            is_back = is_swapped and fresh.version == last.former_version
            return evolve(fresh, former_version=last.version if is_back else last.former_version)
        if self._keys.state_of(node).is_in_flight and is_swapped and running == fresh.version:
            return evolve(fresh, former_version=UNKNOWN_VERSION)  # it was begun without a note
        return fresh

    def _beginning(self, cache: Cache, node: Node, number: int) -> Attempt:
        driver = self._observer.driver(cache, node)
        owner, running = running_driver(self._observer.accelerator, cache, node, driver)
        return Attempt(
            node=node.name,
            number=number,
            driver=driver.lineage.driver or owner,
            former_version=running or UNKNOWN_VERSION,
            version=self._observer.accelerator.version(driver.source) if driver.source else "",
            start=self._now(),
        )

    def _ended(
        self,
        attempt: Attempt,
        state: State,
        reason: Reason | None,
        facts: Facts | None,
        cache: Cache,
    ) -> Attempt:
        if reason:
            outcome: AttemptOutcome = "skipped" if state is State.SKIPPED else "failed"
            attempt = evolve(attempt, reason=clipped(reason.text), reason_code=reason.code.value)
        elif state is State.DONE and facts and facts.state.is_in_flight:
            _, running = running_driver(self._observer.accelerator, cache, facts.node, facts.driver)
            is_replaced = not facts.can_turn_back or running != attempt.former_version
            outcome = "upgraded" if is_replaced else "returned"
            attempt = evolve(attempt, version=running) if is_replaced else attempt
        else:
            outcome = "returned"
        return evolve(attempt, end=self._now(), outcome=outcome)

    def _now(self) -> datetime:
        return datetime.fromtimestamp(int(self._clock()), UTC)
