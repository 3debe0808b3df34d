"""Which objects to list, watch or cache."""

import re
from collections.abc import Iterable
from typing import Any, Generic, TypeAlias

from attrs import evolve, field, frozen

from ._codec import per_class
from ._frozen import EMPTY, Manifest
from ._misuse import require_kind
from ._resource import R
from ._selectors import Selector, fields_match, parse_fields

_NAMESPACE = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")


def require_namespace(name: object) -> None:
    if not (isinstance(name, str) and _NAMESPACE.fullmatch(name)):
        raise ValueError(
            f"{name!r} is not the name of one namespace, which has a to z, digits and hyphens; "
            'for several, write `namespaces=["a", "b"]`'
        )


def namespace_list(names: Iterable[str] | None) -> tuple[str, ...] | None:
    """Each once, in order. None stands for all."""
    if names is None:
        return None
    if isinstance(names, str) or not (names := tuple(names)):
        raise ValueError('`namespaces` is a list of one or more, as in `namespaces=["a", "b"]`')
    for name in names:
        require_namespace(name)
    return tuple(sorted(set(names)))


@frozen(cache_hash=True)
class View(Generic[R]):
    """The objects of a kind that pass two selectors, in one `namespace` or several (default: all).

    The server does the filtering. Equal views share one watch and one cache. Wherever a view
    is asked for, a bare class means all objects of its kind. Each of `namespaces` gets a watch
    of its own, so that a Role in each is enough.
    """

    kind: type[R]
    namespace: str = field(default="", kw_only=True)
    labels: str = field(default="", kw_only=True)
    fields: str = field(default="", kw_only=True)
    namespaces: tuple[str, ...] | None = field(default=None, kw_only=True, converter=namespace_list)

    def __attrs_post_init__(self) -> None:
        require_kind(self.kind)
        if self.namespace:
            require_namespace(self.namespace)
            if self.namespaces:
                raise ValueError("a view takes `namespace` or `namespaces`; list all in the latter")
        if not (isinstance(self.labels, str) and isinstance(self.fields, str)):
            raise TypeError('a selector is text; write `labels="app=web,tier=front"`')
        Selector.parse(self.labels)
        parse_fields(self.fields)

    def __str__(self) -> str:
        place = f" in {', '.join(self._places)}" if self._places else ""
        selectors = ",".join(filter(None, (self.labels, self.fields)))
        return f"{self.kind.kind}{place}" + (f" ({selectors})" if selectors else "")

    def contains(self, raw: Manifest) -> bool:
        """Whether the server would list this object of our kind."""
        metadata = raw["metadata"]
        return (
            self._covers(metadata.get("namespace", ""))
            and Selector.parse(self.labels).matches(metadata.get("labels") or EMPTY)
            and fields_match(self.fields, raw)
        )

    @property
    def _places(self) -> tuple[str, ...]:
        """Its namespaces; none if it has them all."""
        return (self.namespace,) if self.namespace else self.namespaces or ()

    def _covers(self, namespace: str) -> bool:
        return not (namespace and self._places) or namespace in self._places

    def _within(self, namespaces: tuple[str, ...] | None) -> "View[R]":
        """This view in those namespaces, unless it names its own."""
        return self if self._places or not namespaces else evolve(self, namespaces=namespaces)

    def _parts(self) -> "list[View[R]]":
        """The views that one request each can list."""
        parts = [evolve(self, namespace=name, namespaces=None) for name in self.namespaces or ()]
        return parts or [self]


ViewLike: TypeAlias = View[R] | type[R]


def as_view(view: ViewLike[R]) -> View[R]:
    if isinstance(view, View):
        return view
    return _all_of(view) if isinstance(view, type) else View(view)  # which names the mistake


@per_class
def _all_of(kind: type[Any]) -> View[Any]:
    return View(kind)
