"""What a field's annotation can say beyond its type: `Annotated[int, Schema(minimum=0)]`."""

from collections.abc import Sequence
from typing import Any, Literal

from attrs import Attribute, field, frozen, validators


def _a_list(_: object, of: "Attribute[Any]", value: object) -> None:
    if isinstance(value, str) and value:
        raise TypeError(f"`{of.name}` is a list; write `{of.name}=[{value!r}]`")


@frozen(kw_only=True, eq=False)
class Schema:
    """Constraints that the API server enforces on a field."""

    name: str | None = None
    """The JSON name, where it is not the field's name in camelCase."""
    format: str | None = None
    nullable: bool | None = None
    """Accept an explicit null, which server-side apply otherwise refuses."""
    enum: Sequence[str] | None = field(default=None, validator=_a_list)
    """Unlike `Literal`, this still reads a stored value that is not on the list."""
    pattern: str | None = None
    minimum: int | None = None
    maximum: int | None = None
    min_length: int | None = None
    max_length: int | None = None
    min_items: int | None = None
    max_items: int | None = None
    list_type: Literal["atomic", "set", "map"] | None = None
    list_map_keys: Sequence[str] | None = field(default=None, validator=_a_list)
    map_type: Literal["atomic", "granular"] | None = None


@frozen
class Rule:
    """A CEL expression that must hold, and what the user reads when it does not."""

    rule: str
    message: str


@frozen
class Column:
    """A column of `kubectl get`."""

    name: str
    path: str
    type: Literal["string", "integer", "boolean", "date"] = "string"


@frozen
class Scale:
    """Where a custom resource has its replicas, for `kubectl scale` and autoscalers."""

    spec: str = ".spec.replicas"
    status: str = ".status.replicas"
    selector: str | None = None
    """The path of its pods' label selector, as text."""


@frozen(kw_only=True, eq=False)
class Definition:
    """What a CustomResourceDefinition says besides the schema."""

    plural: str = ""
    """Default: the kind in lower case, with an `s`."""
    scope: Literal["Namespaced", "Cluster"] = field(
        default="Namespaced", validator=validators.in_(("Namespaced", "Cluster"))
    )
    short_names: Sequence[str] = field(default=(), validator=_a_list)
    columns: Sequence[Column] = ()
    selectable_fields: Sequence[str] = field(default=(), validator=_a_list)
    rules: Sequence[Rule] = ()
    """For the whole object. Of its metadata they see only the name."""
    scale: Scale | None = None
