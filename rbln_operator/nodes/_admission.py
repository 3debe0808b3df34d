"""Which nodes a holder may take out of service. Upgrades and maintenance both ask here."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from datetime import datetime
from enum import Enum, auto
from typing import TypeVar

from attrs import define, field

from ..kinds import Node
from ..kube import AlreadyExists, ApiError, Conflict, Key, NotFound
from ..runtime import Context, Requeue
from ._edit import Edit
from ._ledger import MOST_SLOTS, Ledger, Slot
from ._states import is_taken, upgrade_in_flight

_T = TypeVar("_T")
_ASK_AGAIN_SECONDS = 10


class Limit(Enum):
    """What keeps a candidate from being admitted."""

    UPGRADING = auto()
    """An accelerator is upgrading one of its nodes."""
    PARALLEL = auto()
    UNAVAILABLE = auto()
    LEDGER = auto()
    """The ledger has `MOST_SLOTS` slots."""


@define(kw_only=True)
class Admission:
    """One pass of one holder over its candidates, on a cache that may be behind. It is pure.

    A candidate is a tuple of nodes, admitted together or not at all: `reserve` each one that
    `limit_on` finds no limit for.
    """

    holder: str
    now: datetime
    slots: list[Slot]
    """Give the ledger's. Afterwards these are the slots to write."""
    node: Callable[[str], Node | None]
    """Looks a node up by its name."""
    is_held: Callable[[Node], bool]
    """Whether this holder has the node."""
    start: Callable[[Node], Edit]
    """The write that gives the holder a node. It lists the holder there, for others to see."""
    busy: set[str]
    """Give the nodes that the holder has. Those that it has reserved are added."""
    down: Collection[str]
    """The nodes that are out of service, for whatever reason."""
    most_busy: int
    most_out: int | None
    counts: Callable[[Node], bool] = lambda _: True
    """Whether another holder's node counts against `most_out`."""
    out: set[str] = field(init=False)
    """All that counts against `most_out`."""
    starting: list[Node] = field(init=False)
    """The nodes to `start` once the slots are written."""

    def __attrs_post_init__(self) -> None:
        def is_needed(slot: Slot) -> bool:
            is_held = self.is_held if slot.holder == self.holder else is_taken
            return slot.is_needed(self.node(slot.node), is_held)

        # A spent slot counts for nothing, but is left in the ledger for its own holder to strike.
        self.slots = [slot for slot in self.slots if slot.holder != self.holder or is_needed(slot)]
        self.out, self.starting = {*self.busy, *self.down}, []
        for slot in filter(is_needed, self.slots):
            node = self.node(slot.node)
            if slot.holder == self.holder:
                self.busy.add(slot.node)
                if node and slot.is_unused(node):  # a crash or an error followed the reservation
                    self.starting.append(node)
            if slot.holder == self.holder or node is None or self.counts(node):
                self.out.add(slot.node)

    @property
    def is_full(self) -> bool:
        return len(self.busy) >= self.most_busy or len(self.slots) >= MOST_SLOTS

    def limit_on(self, nodes: Sequence[Node]) -> Limit | None:
        names = {node.name for node in nodes}
        if any(map(upgrade_in_flight, nodes)):
            return Limit.UPGRADING
        if len(self.busy) + len(names - self.busy) > self.most_busy:
            return Limit.PARALLEL
        # A node that is down costs nothing more. One that only has a slot may yet stay up.
        is_free = self.most_out is None or all(name in self.down for name in names)
        if not is_free and len(self.out) + len(names - self.out) > (self.most_out or 0):
            return Limit.UNAVAILABLE
        return Limit.LEDGER if len(self.slots) + len(nodes) > MOST_SLOTS else None

    def reserve(self, nodes: Sequence[Node]) -> None:
        self.slots += (Slot.reserve(self.holder, node, self.now) for node in nodes)
        self.starting += nodes
        self.busy.update(node.name for node in nodes)
        self.out.update(node.name for node in nodes)


async def run_admission(
    ctx: Context,
    key: Key,
    namespace: str,
    decide: Callable[[Sequence[Slot], Mapping[str, ApiError]], Admission],
    write: Callable[[Node, Edit], Awaitable[object]],
    finds_obstacle: Callable[[Sequence[Node]], Awaitable[bool]] | None = None,
) -> Requeue | None:
    """Reserve the slots that `decide(slots, refusals)` asks for, then `write` each node's start.

    A node that cannot be written could never give its slot back, so each write is tried in a dry
    run first. `decide` is then asked again, and must leave out the nodes named in `refusals`.
    It is also asked again if `finds_obstacle` is true of the nodes that would start.
    `key` is the one being reconciled, in a controller that watches `Ledger.view(namespace)`.
    """
    ledger = Ledger.read(ctx.cache, namespace)
    deleted = {slot async for slot in ledger.slots_of_deleted_nodes(ctx.cache, ctx.client)}
    slots = [slot for slot in ledger.slots if slot not in deleted]
    refusals: dict[str, ApiError] = {}

    async def is_refused(node: Node) -> bool:
        try:
            await admission.start(node).rehearse(ctx.client, node)
        except (Conflict, NotFound):
            pass  # the node has moved on, and so will free the slot
        except ApiError as error:
            refusals[node.name] = error
        return node.name in refusals

    while True:
        admission = decide(slots, refusals)
        new = {slot.node for slot in set(admission.slots).difference(slots)}
        starting = [node for node in admission.starting if node.name in new]
        if finds_obstacle and await finds_obstacle(starting):
            continue
        if not any(await _gather(map(is_refused, starting))):
            break
    # No watch of the holder's need tell when a refusal ends, or an unused slot is spent.
    if refusals or any(s.is_unused(n) for s in slots if (n := admission.node(s.node))):
        ctx.enqueue(key, after=_ASK_AGAIN_SECONDS)
    try:
        await ledger.write(ctx.client, admission.slots)
    except (AlreadyExists, Conflict, NotFound):
        return Requeue()
    try:
        await _gather(write(node, admission.start(node)) for node in admission.starting)
    except NotFound:
        return Requeue()
    return None


async def _gather(work: Iterable[Awaitable[_T]]) -> list[_T]:
    """One node's error is raised only after the others have had their turn."""
    results = await asyncio.gather(*work, return_exceptions=True)
    if error := next((each for each in results if isinstance(each, BaseException)), None):
        raise error
    return [each for each in results if not isinstance(each, BaseException)]
