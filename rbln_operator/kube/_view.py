"""Which objects to list, watch or cache."""

from typing import Any, Generic, TypeAlias

from attrs import field, frozen

from ._codec import per_class
from ._frozen import EMPTY, Manifest
from ._misuse import require_kind
from ._resource import R
from ._selectors import Selector, fields_match, parse_fields


@frozen(cache_hash=True)
class View(Generic[R]):
    """The objects of a kind in one namespace (default: all) that pass two selectors.

    The server does the filtering. Equal views share one watch and one cache. Wherever a view
    is asked for, a bare class means all objects of its kind.
    """

    kind: type[R]
    namespace: str = field(default="", kw_only=True)
    labels: str = field(default="", kw_only=True)
    fields: str = field(default="", kw_only=True)

    def __attrs_post_init__(self) -> None:
        require_kind(self.kind)
        Selector.parse(self.labels)
        parse_fields(self.fields)

    def __str__(self) -> str:
        place = f" in {self.namespace}" if self.namespace else ""
        selectors = ",".join(filter(None, (self.labels, self.fields)))
        return f"{self.kind.kind}{place}" + (f" ({selectors})" if selectors else "")

    def contains(self, raw: Manifest) -> bool:
        """Whether the server would list this object of our kind."""
        metadata = raw["metadata"]
        return (
            self.namespace in ("", metadata.get("namespace", self.namespace))
            and Selector.parse(self.labels).matches(metadata.get("labels") or EMPTY)
            and fields_match(self.fields, raw)
        )


ViewLike: TypeAlias = View[R] | type[R]


def as_view(view: ViewLike[R]) -> View[R]:
    if isinstance(view, View):
        return view
    return _all_of(view) if isinstance(view, type) else View(view)  # which names the mistake


@per_class
def _all_of(kind: type[Any]) -> View[Any]:
    return View(kind)
