"""Several versions of one custom resource."""

from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar

import attrs
from attrs import field, frozen

from ..kube import (
    Client,
    DecodeError,
    Manifest,
    Resource,
    crd_for,
    encode,
)
from ..kube._blanks import read_leniently
from ..kube._codec import Field, encode_fields, fields_of
from ..kube._crd import crd_name
from ..kube._misuse import require_frozen, require_kind
from ..kube._resource import R, group_of, own_fields
from ..runtime._misuse import require_each, require_plain
from ._migration import migrate

Hub = TypeVar("Hub", bound=Resource)


@frozen
class Conversion(Generic[R, Hub]):
    """One more version of a kind, and two pure functions between it and the hub.

    Each returns an object with the key, spec and status. The metadata comes along by itself, and
    labels and annotations on the result are added to it; an empty value takes one off. Keep what
    a version has no field for in an annotation. Server-side apply has parts of objects converted,
    so a required field may be empty.
    """

    kind: type[R]
    to_hub: Callable[[R], Hub] = field(kw_only=True)
    from_hub: Callable[[Hub], R] = field(kw_only=True)

    def __attrs_post_init__(self) -> None:
        require_kind(self.kind)
        require_plain(self.to_hub, "obj")
        require_plain(self.from_hub, "obj")


class Versions:
    """All versions of a kind, for an `Operator`'s `crds`. Controllers and webhooks use the `hub`.

    Objects are written to etcd as `stored`, by default the hub. The hub's `Definition` gives the
    names and the scope, and each class's own gives its columns.
    """

    def __init__(
        self,
        hub: type[Hub],
        *conversions: Conversion[Any, Hub],
        stored: type[Resource] | None = None,
    ) -> None:
        require_kind(hub)
        require_each(conversions, Conversion, "write `Conversion(kind, to_hub=..., from_hub=...)`")
        if not conversions:
            raise ValueError(f"Versions needs a Conversion; for one version, pass `{hub.__name__}`")
        self.hub: type[Resource] = hub
        self.kinds: tuple[type[Resource], ...] = (hub, *(each.kind for each in conversions))
        self.stored = stored or hub
        self.path = f"/convert/{crd_name(hub)}"
        self._conversions = {each.kind: each for each in conversions}
        self._by_version = {kind.api_version: kind for kind in self.kinds}
        for kind in self.kinds:
            require_frozen(kind)
            if (group_of(kind.api_version), kind.kind) != (group_of(hub.api_version), hub.kind):
                raise ValueError(
                    f"{kind.__name__} is no version of {hub.kind}; declare it with "
                    f'`api_version="{group_of(hub.api_version)}/...", kind="{hub.kind}"`'
                )
        if len(self._by_version) < len(self.kinds):
            raise ValueError(f"two classes of {hub.kind} have one api_version; give each its own")
        if self.stored not in self.kinds:
            raise ValueError(f"`stored` is the class of one of the versions, not {stored!r}")

    def convert(self, obj: Resource, to: type[R]) -> R:
        """The object in another version, as the webhook would give it."""
        if type(obj) not in self.kinds or to not in self.kinds:
            raise TypeError(f"only {', '.join(each.__name__ for each in self.kinds)} are converted")
        result: Any = obj
        if type(obj) is not to and type(obj) is not self.hub:
            result = _through(self._conversions[type(obj)].to_hub, obj, self.hub)
        if type(result) is not to:
            result = _through(self._conversions[to].from_hub, result, to)
        converted: R = result
        return converted

    def _converted(self, raw: Manifest, api_version: str) -> Manifest:
        source, target = (self._kind_of(each) for each in (raw.get("apiVersion"), api_version))
        obj = read_leniently(source, raw)
        result = self.convert(obj, target)
        # The server has filled in the defaults of a whole spec or status. One that lacks some is a
        # part, made to find out which fields an apply drops: with defaults, it would keep them all.
        filled = encode_fields(obj, own_fields(source))
        is_part = {name: _lacks(raw, {name: each}) for name, each in filled.items()}
        body: dict[str, Any] = {}
        for each in own_fields(target):
            is_bare = is_part.get(each.json_name, any(is_part.values()))
            body |= (_without_defaults if is_bare else encode_fields)(result, (each,))
        notes = {"labels": dict(result.labels), "annotations": dict(result.annotations)}
        metadata = {k: v for k, v in (raw["metadata"] | notes).items() if v or k not in notes}
        return {"apiVersion": api_version, "kind": target.kind, "metadata": metadata, **body}

    def _kind_of(self, api_version: object) -> type[Resource]:
        if kind := self._by_version.get(str(api_version)):
            return kind
        raise DecodeError(f"this operator has no class for {api_version}; add a Conversion for it")

    def crd(
        self, client_config: Manifest | None = None, *, server_version: str | None = None
    ) -> dict[str, Any]:
        """The CRD, which calls the webhook at `client_config`. Without one, it converts nothing."""
        crd = crd_for(self.hub, server_version=server_version)
        crd["spec"]["versions"] = [
            {**version, "storage": kind is self.stored}
            for kind in self.kinds
            for version in crd_for(kind, server_version=server_version)["spec"]["versions"]
        ]
        if client_config is not None:
            crd["spec"]["conversion"] = conversion_by(client_config)
        return crd

    async def migrate(self, client: Client) -> int:
        """Have every object written again as `stored`, so that other versions can be removed.

        Whoever wrote fields in another version owns them no longer, until it writes them again.
        The webhook must be serving. Returns the number of objects. Raises `MigrationError`.
        """
        return await migrate(client, crd_name(self.hub), self.stored)


def conversion_by(client_config: Manifest) -> Manifest:
    webhook = {"conversionReviewVersions": ["v1"], "clientConfig": client_config}
    return {"strategy": "Webhook", "webhook": webhook}


def _through(function: Callable[[Any], Any], obj: Resource, kind: type[R]) -> R:
    if type(result := function(obj)) is not kind:
        name = getattr(function, "__name__", "a conversion")
        raise TypeError(f"{name} must return a {kind.__name__}, not a {type(result).__name__}")
    metadata = {name: getattr(obj, name) for name in attrs.fields_dict(Resource)}  # type: ignore[arg-type]
    metadata["labels"] = _added(obj.labels, result.labels)
    metadata["annotations"] = _added(obj.annotations, result.annotations)
    return result.replace(**metadata)


def _added(old: Mapping[str, str], new: Mapping[str, str]) -> Mapping[str, str]:
    return {key: value for key, value in {**old, **new}.items() if value or old.get(key) == ""}


def _lacks(raw: Any, whole: Any) -> bool:
    if isinstance(raw, dict) and isinstance(whole, dict):
        return any(name not in raw or _lacks(raw[name], each) for name, each in whole.items())
    if isinstance(raw, list) and isinstance(whole, list):
        return any(map(_lacks, raw, whole))
    return False


def _without_defaults(instance: object, fields: tuple[Field, ...]) -> dict[str, Any]:
    def said(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: said(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return [said(each) for each in value]
        is_record = attrs.has(type(value))
        return _without_defaults(value, fields_of(type(value))) if is_record else encode(value)

    values = ((field, getattr(instance, field.name)) for field in fields)
    return {f.json_name: said(value) for f, value in values if value not in (None, f.default)}
