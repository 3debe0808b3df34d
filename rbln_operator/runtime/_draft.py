"""A cache to try things out on."""

from collections.abc import Collection, Mapping
from typing import Any

from ..kube import Key, KubeError, Resource, Selector, View
from ..kube._resource import R
from ..kube._view import ViewLike, as_view
from ._cache import Cache
from ._store import Index, Store


class Draft(Cache):
    """Reads like the cache that it is made from, but for what is `put` or `remove`d here.

    Each view is copied when it is first read, so do not `await` while the original is watching.
    A change reaches the views of the object's class that have its namespace and labels; their
    field selectors are not asked. An object without a UID that takes the place of another is an
    edit of that one: it keeps its UID and generation, and its owners unless it names some.
    """

    def __init__(self, original: Cache) -> None:
        self._original = original
        self._found = {}
        self._stores: dict[View[Any], Store[Any]] = {}
        self._changes: dict[tuple[type[Resource], Key], Resource | None] = {}

    def put(self, obj: Resource) -> None:
        self._change(type(obj), obj.key, obj)

    def remove(self, obj: Resource) -> None:
        self._change(type(obj), obj.key, None)

    def unreadable(self, view: ViewLike[R]) -> dict[Key, str]:
        return self._original.unreadable(view)

    def error(self, view: ViewLike[R]) -> KubeError | None:
        return self._original.error(view)

    def _change(self, kind: type[Resource], key: Key, obj: Resource | None) -> None:
        self._changes[kind, key] = obj
        for view, store in self._stores.items():
            if view.kind is kind:
                _show(store, key, obj)

    def _look_up(self, view: ViewLike[R]) -> Store[R]:
        view = as_view(view)
        if view not in self._stores:
            store = Store(view)
            store.objects = {obj.key: obj for obj in self._original.all(view)}
            for (kind, key), obj in self._changes.items():
                if view.kind is kind:
                    _show(store, key, obj)
            self._stores[view] = store
        return self._stores[view]

    def _entries(self, index: Index[R]) -> Mapping[str, Collection[Key]]:
        store = self._store(index.view)
        store.add_index(index)
        return store.index(index) or {}


def _show(store: Store[Any], key: Key, obj: Resource | None) -> None:
    view = store.view
    if obj and not obj.uid and (old := store.objects.get(key)) and old.uid:
        obj = obj.replace(uid=old.uid, generation=old.generation, owners=obj.owners or old.owners)
    is_near = view._covers(key.namespace)
    is_selected = obj is not None and is_near and Selector.parse(view.labels).matches(obj.labels)
    store._set(key, obj if is_selected else None)
