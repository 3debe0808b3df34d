"""One store to read, over those of several namespaces."""

from collections import ChainMap
from collections.abc import Sequence
from functools import partial

from ..kube import Key, View
from ..kube._resource import R
from ._store import Change, Store


class JoinedStore(Store[R]):
    """Resource versions are ordered only within a watch, so writes and watches go to the parts."""

    def __init__(self, view: View[R], parts: Sequence[Store[R]]) -> None:
        super().__init__(view)
        self._parts = parts
        for part in parts:
            part.subscribe(partial(self._follow, part))

    def all_unreadable(self) -> dict[Key, str]:
        return dict(ChainMap(*(part.unreadable for part in self._parts)))

    def _follow(self, part: Store[R], change: Change[R]) -> None:
        key = change.objects[0].key
        # Every part holds all objects of a kind that turns out to have no namespaces.
        if key.namespace or part is self._parts[0]:
            self._swap(key, change.new)
            self._notify(change)
