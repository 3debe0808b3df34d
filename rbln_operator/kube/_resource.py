"""Kubernetes objects as frozen classes that hold only what their readers need."""

from collections.abc import Mapping
from datetime import datetime
from functools import cache, lru_cache
from types import new_class
from typing import Any, ClassVar, NamedTuple, Self, TypeVar, dataclass_transform

import attrs
import orjson

from ._built_in import is_built_in
from ._codec import Field, decode_fields, encode, encode_fields, fields_of, per_class
from ._errors import DecodeError
from ._frozen import EMPTY, RECENT, Manifest, frozen_annotations, frozen_labels, shared
from ._schema import Definition


class Key(NamedTuple):
    """Which object of a kind. The namespace is empty for a cluster-scoped one."""

    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


def as_key(key: Key | str) -> Key:
    """A bare name stands for a cluster-scoped object."""
    if isinstance(key, Key):
        return key
    if isinstance(key, tuple):
        return Key(*key)
    if not isinstance(key, str):
        raise TypeError(
            f"a {type(key).__name__} is no key; pass `obj.key`, or Key(namespace, name)"
        )
    if "/" in key:
        raise ValueError(f"{key!r} is no name; give Key(namespace, name)")
    return Key("", key)


def key_of(raw: Manifest) -> Key:
    metadata = raw["metadata"]
    return Key(shared(metadata.get("namespace") or ""), metadata.get("name", ""))


def group_of(api_version: str) -> str:
    return api_version.rpartition("/")[0]


@attrs.frozen
class Owner:
    """An entry of `metadata.ownerReferences`."""

    api_version: str
    kind: str
    name: str
    uid: str
    controller: bool = False
    block_owner_deletion: bool | None = attrs.field(default=None, eq=False, kw_only=True)

    def is_a(self, kind: type["Resource"]) -> bool:
        """Whether the owner has this group and kind, in any version."""
        return self.kind == kind.kind and group_of(self.api_version) == group_of(kind.api_version)


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=(attrs.field,))
class _Frozen:
    """Makes each subclass a frozen attrs class, with no decorator to forget."""

    def __init_subclass__(cls) -> None:
        # Not slotted: that would build the class a second time, without its keywords.
        attrs.frozen(cls, slots=False, kw_only=True, eq=True, unsafe_hash=False)


class Resource(_Frozen):
    """An object of one kind. Subclass it, and declare the fields that you read:

        class Greeting(Resource, api_version="demo.example/v1"):
            spec: GreetingSpec
            status: GreetingStatus | None = None

    Everything else is dropped when the object arrives. The class keywords are `api_version`,
    `kind` (default: the class's name), `definition` (for the CRD), and `metadata_only`, which
    asks the server for nothing but the metadata.

    Two objects are equal when all that is kept of them is, whatever their resource versions.
    """

    api_version: ClassVar[str]
    kind: ClassVar[str]
    definition: ClassVar[Definition] = Definition()
    metadata_only: ClassVar[bool] = False

    key: Key = attrs.field(kw_only=False)
    uid: str = ""
    resource_version: str = attrs.field(default="", eq=False)
    generation: int = 0
    labels: Mapping[str, str] = EMPTY
    annotations: Mapping[str, str] = EMPTY
    owners: tuple[Owner, ...] = ()
    finalizers: tuple[str, ...] = ()
    creation_time: datetime | None = None
    deletion_time: datetime | None = None
    generate_name: str = attrs.field(default="", eq=False)
    """What the server makes a name from, if the object is created without one."""

    def __init_subclass__(
        cls,
        *,
        api_version: str = "",
        kind: str = "",
        definition: Definition | None = None,
        metadata_only: bool = False,
    ) -> None:
        super().__init_subclass__()
        if api_version:
            cls.api_version, cls.kind = api_version, kind or cls.__name__
        elif kind and kind != getattr(cls, "kind", ""):
            raise TypeError(f'{cls.__name__} names a `kind`, so give its `api_version="..."` too')
        cls.definition = definition or cls.definition
        cls.metadata_only = metadata_only or cls.metadata_only

    @property
    def name(self) -> str:
        return self.key.name

    @property
    def namespace(self) -> str:
        return self.key.namespace

    @property
    def terminating(self) -> bool:
        return self.deletion_time is not None

    @property
    def controller(self) -> Owner | None:
        """The one owner that manages this object."""
        for owner in self.owners:
            if owner.controller:
                return owner
        return None

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed."""
        return attrs.evolve(self, **changes)  # type: ignore[misc]

    @classmethod
    def project(cls, raw: Manifest) -> dict[str, Any]:
        """The values of this class's own fields, from the object as JSON.

        Override it to keep something smaller or flatter than the JSON. The values must be
        immutable. Such a class can be read, patched and deleted, but not written whole.
        """
        return decode_fields(raw, own_fields(cls))

    @classmethod
    def from_manifest(cls, raw: Manifest) -> Self:
        """Keep what this class declares of `raw`. Raises `DecodeError`."""
        try:
            own = cls.project(raw)
            return cls._made_of(key_of(raw), _metadata_fields(raw["metadata"], own) | own)
        except Exception as error:
            cause = error if isinstance(error, DecodeError) else repr(error)
            name = (raw.get("metadata") or EMPTY).get("name", "")
            raise DecodeError(f"cannot read {cls.kind} {name!r}: {cause}") from error

    @classmethod
    def _made_of(cls, key: Key, values: dict[str, Any]) -> Self:
        return cls(key, **values)

    def to_manifest(self) -> dict[str, Any]:
        """The object as JSON, for the caller to keep or change."""
        cls = type(self)
        if cls.metadata_only or is_projection(cls):
            raise TypeError(
                f"{cls.__name__} keeps only part of a {cls.kind}, so writing it would lose the "
                "rest; patch it, or pass a manifest"
            )
        return {
            "apiVersion": cls.api_version,
            "kind": cls.kind,
            "metadata": {name: value for name, value in self._metadata().items() if value},
            **encode_fields(self, own_fields(cls), is_built_in(cls.api_version)),
        }

    def _metadata(self) -> dict[str, Any]:
        metadata = {
            "name": self.name,
            "generateName": self.generate_name,
            "namespace": self.namespace,
            "uid": self.uid,
            "resourceVersion": self.resource_version,
            "labels": self.labels,
            "annotations": self.annotations,
            "ownerReferences": self.owners,
            "finalizers": self.finalizers,
        }
        return {name: encode(value) for name, value in metadata.items()}


R = TypeVar("R", bound=Resource)


def is_whole(obj: Resource) -> bool:
    """Whether `to_manifest` can give it."""
    return isinstance(obj, Unstructured) or not (obj.metadata_only or is_projection(type(obj)))


def is_projection(cls: type[Resource]) -> bool:
    """Whether the class's fields are something else than those of the JSON."""
    return cls.project.__func__ is not Resource.project.__func__  # type: ignore[attr-defined]


@per_class
def own_fields(cls: type[Resource]) -> tuple[Field, ...]:
    metadata = attrs.fields_dict(Resource)  # type: ignore[arg-type]
    return tuple(field for field in fields_of(cls) if field.name not in metadata)


def _metadata_fields(metadata: Manifest, own: Mapping[str, Any]) -> dict[str, Any]:
    created, deleted = metadata.get("creationTimestamp"), metadata.get("deletionTimestamp")
    annotations = None if "annotations" in own else metadata.get("annotations")
    return {
        "uid": metadata.get("uid", ""),
        "resource_version": metadata.get("resourceVersion", ""),
        "generation": metadata.get("generation", 0),
        "labels": frozen_labels(metadata.get("labels")),
        "annotations": frozen_annotations(annotations),
        "owners": _owners(metadata),
        "finalizers": tuple(metadata.get("finalizers") or ()),
        "creation_time": _moment(created) if created else None,
        "deletion_time": _moment(deleted) if deleted else None,
        "generate_name": shared(metadata.get("generateName", "")),
    }


_moment = lru_cache(maxsize=RECENT)(datetime.fromisoformat)


def _owners(metadata: Manifest) -> tuple[Owner, ...]:
    if not (references := metadata.get("ownerReferences")):
        return ()
    return _shared_owners(
        *[
            (
                r["apiVersion"],
                r["kind"],
                r["name"],
                r["uid"],
                r.get("controller"),
                r.get("blockOwnerDeletion"),
            )
            for r in references
        ]
    )


@lru_cache(maxsize=RECENT)
def _shared_owners(
    *references: tuple[str, str, str, str, bool | None, bool | None],
) -> tuple[Owner, ...]:
    return tuple(
        Owner(
            shared(api_version),
            shared(kind),
            name,
            uid,
            bool(controller),
            block_owner_deletion=blocks,
        )
        for api_version, kind, name, uid, controller, blocks in references
    )


class Unstructured(Resource):
    """A whole object (but for `managedFields`), kept as bytes and parsed when asked for."""

    json: bytes = attrs.field(default=b"{}", repr=False)

    @staticmethod
    @cache
    def of(api_version: str, kind: str) -> type["Unstructured"]:
        """The class for whole objects of a kind."""
        return new_class(kind, (Unstructured,), {"api_version": api_version})

    @classmethod
    def project(cls, raw: Manifest) -> dict[str, Any]:
        metadata = {k: v for k, v in raw["metadata"].items() if k not in _NOT_IN_THE_BYTES}
        # Items of a list come without their apiVersion and kind.
        whole = {**raw, "apiVersion": cls.api_version, "kind": cls.kind, "metadata": metadata}
        # Copied, because orjson's result holds on to a buffer several times its length.
        return {"json": bytes(memoryview(orjson.dumps(whole)))}

    def to_manifest(self) -> dict[str, Any]:
        manifest = {"apiVersion": self.api_version, "kind": self.kind, **orjson.loads(self.json)}
        # The fields win over the bytes, or what `replace` changed would not be written.
        stored, ours = manifest.get("metadata", {}), self._metadata()
        if ours["ownerReferences"] == encode(_owners(stored)):
            del ours["ownerReferences"]  # the bytes have them as the server spells them
        manifest["metadata"] = {k: v for k, v in (stored | ours).items() if v or k not in ours}
        return manifest


_NOT_IN_THE_BYTES = ("managedFields", "resourceVersion")


@cache
def metadata_of(api_version: str, kind: str) -> type[Resource]:
    """The class for objects of a kind of which only the metadata is fetched and kept."""
    return new_class(kind, (Resource,), {"api_version": api_version, "metadata_only": True})
