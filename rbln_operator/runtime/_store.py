"""The objects of one view, their indexes, and who wants to hear of changes.

Nothing here awaits, so an object, its index entries and its notifications change together.

Our own writes enter the store as soon as the server confirms them, ahead of the watch. What the
watch then says about an older state of that object is skipped, so no reader ever steps back.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Set
from typing import Generic

from attrs import evolve, field, frozen

from ..kube import DecodeError, Key, Manifest, View
from ..kube._resource import R, key_of
from ..kube._view import ViewLike, as_view
from ..telemetry import get_logger
from ._filing import Entries, refile
from ._mishaps import mishap
from ._misuse import require_plain

log = get_logger("cache")

# Our deletions come without a version, so the watch cannot be seen to pass them.
_DELETIONS_REMEMBERED = 4096
_FILINGS_REMEMBERED = 128
_NONE = frozenset[str]()


@frozen
class Change(Generic[R]):
    """An add has no `old`, and a delete has no `new`."""

    old: R | None
    new: R | None
    replayed: bool = False
    """Nothing happened in the cluster: this is start-up, a resync, or a relist's repeat."""
    listed: bool = field(default=False, eq=False, kw_only=True)
    """A list found it, so anything may lie between `old` and `new`, even a restore from backup."""

    @property
    def objects(self) -> tuple[R, ...]:
        if self.old is None:
            return () if self.new is None else (self.new,)
        return (self.old,) if self.new is None else (self.old, self.new)


@frozen(eq=False)
class Index(Generic[R]):
    """Finds the objects of a view by the strings that `values` gives for each of them.

    `values` must depend on nothing but the object, and not on its resource version.
    """

    view: ViewLike[R]
    values: Callable[[R], Iterable[str]] = field(repr=False)

    def __attrs_post_init__(self) -> None:
        as_view(self.view)
        require_plain(self.values, "obj")


class Store(Generic[R]):
    def __init__(self, view: View[R]) -> None:
        self.view = view
        self.objects: dict[Key, R] = {}
        self.unreadable: dict[Key, str] = {}
        self.applied: dict[Key, object] = {}
        """What `Context.apply` remembers of an object, for as long as the object exists."""
        self._indexes: dict[Index[R], Entries] = {}
        self._filed_under: dict[Key, list[Set[str]]] = {}
        """For objects that changed lately, and so may again: their values in each index."""
        self._handlers: list[Callable[[Change[R]], None]] = []
        self._position = 0
        self._written: dict[Key, int] = {}
        self._deleted: dict[str, None] = {}
        """UIDs, oldest first."""
        self._before_list: tuple[dict[Key, int], set[str]] = {}, set()

    def add_index(self, index: Index[R]) -> None:
        if index not in self._indexes:
            entries = self._indexes.setdefault(index, {})
            self._filed_under.clear()
            for key, obj in self.objects.items():
                refile(entries, key, _NONE, self._values(index, obj))

    def index(self, index: Index[R]) -> Mapping[str, Collection[Key]] | None:
        return self._indexes.get(index)

    def all_unreadable(self) -> dict[Key, str]:
        return dict(self.unreadable)

    def subscribe(self, handler: Callable[[Change[R]], None]) -> None:
        """Tell `handler` of each stored object now, and of each change from here on."""
        for key in self.listen(handler):
            self.introduce(handler, key)

    def listen(self, handler: Callable[[Change[R]], None]) -> list[Key]:
        """Tell `handler` of each change from here on. Returns the keys to `introduce` to it."""
        self._handlers.append(handler)
        return list(self.objects)

    def introduce(self, handler: Callable[[Change[R]], None], key: Key) -> None:
        if (obj := self.objects.get(key)) is not None:
            self._tell(handler, Change(None, obj, replayed=True))

    def repeat(self, key: Key) -> None:
        """Tell the handlers of an object again, though it has not changed."""
        if (obj := self.objects.get(key)) is not None:
            self._notify(Change(obj, obj, replayed=True))

    def same_version(self, raw: Manifest) -> R | None:
        """The stored object, if it was made from this very state."""
        known, metadata = self.objects.get(key_of(raw)), raw["metadata"]
        identity = metadata.get("uid"), metadata.get("resourceVersion")
        return known if known and (known.uid, known.resource_version) == identity else None

    # What the reflector reports.

    def begin_list(self) -> None:
        """A consistent list starts, and will hold every write of ours so far."""
        self._before_list = dict(self._written), set(self._deleted)

    def project(self, raw: Manifest, *, listed: bool = False) -> R | None:
        """The object as we keep it. One that cannot be read keeps its last readable state.

        A `listed` object is read even if its version is known: a restore hands out versions twice.
        """
        key, metadata = key_of(raw), raw["metadata"]
        known = self.objects.get(key)
        if known is not None and known.uid != metadata.get("uid"):
            known = None
        is_known = known is not None and known.resource_version == metadata.get("resourceVersion")
        if is_known and not listed:
            return known
        try:
            obj = self.view.kind.from_manifest(raw)
        except DecodeError as error:
            if self.unreadable.get(key) != str(error):
                log.error("Ignoring an object that cannot be read", key=str(key), error=str(error))
            self.unreadable[key] = str(error)
            return known
        self.unreadable.pop(key, None)
        return known if is_known and obj == known else obj

    def preload(self, key: Key, obj: R | None) -> None:
        """Do part of the first `replace` ahead of it, while nobody reads yet."""
        if key in self._written:
            return
        if obj is None or self._handlers or self._deleted or key in self.objects:
            self._set(key, obj)
            return
        self.objects[key] = obj
        for index, entries in self._indexes.items():
            refile(entries, key, _NONE, self._values(index, obj))

    def replace(self, listed: Mapping[Key, R | None], version: str) -> list[Key]:
        """Swap in a whole list, and only then tell the handlers how it differs.

        Returns the keys of the objects that stayed as they were.
        """
        # The list overrules earlier writes whatever their versions: a restore may have undone them.
        (written, deleted), self._before_list = self._before_list, ({}, set())
        self._written = {key: at for key, at in self._written.items() if written.get(key) != at}
        self._deleted = {uid: None for uid in self._deleted if uid not in deleted}
        self.advance(version)
        self.unreadable = {key: why for key, why in self.unreadable.items() if key in listed}
        differing, same = [key for key in self.objects if key not in listed], list[Key]()
        for key, obj in listed.items():
            (same if obj is self.objects.get(key) else differing).append(key)
        changes = []
        for key in differing:
            if key not in self._written:
                # After a restore, the generation that an apply left may stand for another spec.
                self.applied.pop(key, None)
                changes += self._swap(key, listed.get(key))
        for change in changes:
            self._notify(evolve(change, listed=True))
        return same

    def advance(self, version: str) -> None:
        """The watch has shown everything up to `version`."""
        self._position = number(version)
        self._written = {key: at for key, at in self._written.items() if at > self._position}

    def observe(self, raw: Manifest, *, deleted: bool) -> None:
        key, metadata = key_of(raw), raw["metadata"]
        self._position = number(metadata["resourceVersion"])
        written = self._written.get(key, -1)
        if written > self._position:
            return
        self._written.pop(key, None)
        if deleted:
            self.unreadable.pop(key, None)
        obj = None if deleted else self.project(raw)
        # The echo of our own write is news only if we misjudged whether the view holds it.
        if written < self._position or obj is not self.objects.get(key):
            self._set(key, obj)

    # What our own client reports.

    def wrote(self, raw: Manifest) -> None:
        key, metadata = key_of(raw), raw["metadata"]
        version = number(metadata["resourceVersion"])
        if version > max(self._position, self._written.get(key, 0)):
            self._written[key] = version
            obj = self.project(raw) if self.view.contains(raw) else None
            if obj is not self.objects.get(key):
                self._set(key, obj)

    def removed(self, key: Key, uid: str) -> None:
        if not uid:
            return
        self._deleted[uid] = None
        if len(self._deleted) > _DELETIONS_REMEMBERED:
            del self._deleted[next(iter(self._deleted))]
        known = self.objects.get(key)
        if known is not None and known.uid == uid:
            self._set(key, None)

    def _set(self, key: Key, obj: R | None) -> None:
        for change in self._swap(key, obj):
            self._notify(change)

    def _swap(self, key: Key, new: R | None) -> list[Change[R]]:
        if new is not None and new.uid in self._deleted:
            new = None
        old = self.objects.get(key)
        if old is new:
            return [] if new is None else [Change(old, new, replayed=True)]
        if new is None:
            del self.objects[key]
        else:
            self.objects[key] = new
        if self._indexes and old != new:  # which spares a heartbeat the index functions
            self._reindex(key, old, new)
        if old is not None and (new is None or new.uid != old.uid):
            self.applied.pop(key, None)
            # As an update, a new object of the same name would slip past a generation filter.
            return [Change(old, None)] if new is None else [Change(old, None), Change(None, new)]
        return [Change(old, new)]

    def _reindex(self, key: Key, old: R | None, new: R | None) -> None:
        indexes, recent = self._indexes, self._filed_under
        before = recent.pop(key, None) or [self._values(index, old) for index in indexes]
        after = [self._values(index, new) for index in indexes]
        if before != after:
            for entries, *values in zip(indexes.values(), before, after, strict=True):
                refile(entries, key, *values)
        if old and new:
            recent[key] = after
            if len(recent) > _FILINGS_REMEMBERED:
                del recent[next(iter(recent))]

    def _values(self, index: Index[R], obj: R | None) -> Set[str]:
        if obj is None:
            return _NONE
        try:
            values = index.values(obj)
            return {values} if isinstance(values, str) else set(values) or _NONE
        except Exception as error:
            log.exception("An index function failed", view=str(self.view))
            mishap(error)
            return set()

    def _notify(self, change: Change[R]) -> None:
        for handler in self._handlers:
            self._tell(handler, change)

    def _tell(self, handler: Callable[[Change[R]], None], change: Change[R]) -> None:
        try:
            handler(change)
        except Exception as error:
            mishap(error)
            key = change.objects[0].key
            log.exception("A predicate or a mapper failed", view=str(self.view), key=str(key))


def number(version: str) -> int:
    """Versions of one kind are ordered numbers. A server that differs gets no write-through."""
    return int(version) if version.isdecimal() else 0
