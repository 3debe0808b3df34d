"""The ledger of nodes that have been allowed out of service.

A count taken from a cache may be stale, and two leaders may overlap for a moment. So an admission
first reserves a slot here, by compare-and-swap, and only then writes the node, on condition that
the node still has the resource version noted in the slot. Once the node has moved past that
version, the admission has either happened or never will, and its state tells which.
"""

from collections.abc import AsyncIterator, Callable, Iterable
from datetime import datetime
from functools import lru_cache
from typing import ClassVar

import orjson
from attrs import field, frozen

from ..kinds import ConfigMap, Node
from ..kube import Client, DecodeError, Key, View, decode, encode
from ..runtime import Cache

MOST_SLOTS = 2500
"""What fits in a ConfigMap, with the longest node names."""
_SLOTS_REMEMBERED = 256


@frozen(kw_only=True)
class Slot:
    holder: str
    node: str
    uid: str
    version: str
    since: datetime

    @staticmethod
    def reserve(holder: str, node: Node, now: datetime) -> "Slot":
        return Slot(
            holder=holder, node=node.name, uid=node.uid, version=node.resource_version, since=now
        )

    def is_for(self, node: Node | None) -> bool:
        return node is not None and node.uid == self.uid

    def is_unused(self, node: Node) -> bool:
        """Whether the admission's write to this node is still to be made."""
        return self.is_for(node) and node.resource_version == self.version

    def is_past(self, node: Node) -> bool:
        """Whether this view of the node is late enough to show the admission, if there was one."""
        return self.is_for(node) and int(node.resource_version) > int(self.version)

    def is_needed(self, node: Node | None, is_held: Callable[[Node], bool]) -> bool:
        """Whether the node is held, or may be for all that this view of it shows."""
        return node is None or not self.is_past(node) or is_held(node)


@frozen
class Ledger:
    """The ledger as it was at one moment."""

    NAME: ClassVar[str] = "rbln-operator-slots"
    """Of its ConfigMap."""

    _config_map: ConfigMap
    slots: tuple[Slot, ...] = field(init=False)

    @slots.default
    def _read_slots(self) -> tuple[Slot, ...]:
        # An entry that was garbled by hand is dropped: its node, if in flight, counts anyway.
        return tuple(filter(None, map(_read_slot, self._config_map.data.values())))

    @staticmethod
    def view(namespace: str) -> View[ConfigMap]:
        return View(ConfigMap, namespace=namespace, fields=f"metadata.name={Ledger.NAME}")

    @staticmethod
    def read(cache: Cache, namespace: str) -> "Ledger":
        key = Key(namespace, Ledger.NAME)
        return Ledger(cache.get(Ledger.view(namespace), key) or ConfigMap(key))

    async def slots_of_deleted_nodes(self, cache: Cache, client: Client) -> AsyncIterator[Slot]:
        """A cache that lacks a node may only be behind, so each absence is checked live."""
        for slot in self.slots:
            if not slot.is_for(cache.get(Node, slot.node)) and not slot.is_for(
                await client.get(Node, slot.node)
            ):
                yield slot

    async def write(self, client: Client, slots: Iterable[Slot]) -> None:
        """Make these the slots. Raises `Conflict` or `AlreadyExists` if the ledger has changed."""
        data = {f"{s.uid}.{s.holder}": _written(s) for s in slots}
        if data != self._config_map.data:
            store = client.update if self._config_map.uid else client.create
            await store(self._config_map.replace(data=data))


@lru_cache(maxsize=_SLOTS_REMEMBERED)
def _written(slot: Slot) -> str:
    return orjson.dumps(encode(slot)).decode()


@lru_cache(maxsize=_SLOTS_REMEMBERED)
def _read_slot(text: str) -> Slot | None:
    try:
        slot = decode(orjson.loads(text), Slot)
    except (DecodeError, ValueError):
        return None
    return slot if slot.version.isdecimal() else None
