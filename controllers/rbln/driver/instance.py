"""An RBLNDriver as its reconcilers read it: also one that cannot be used, and why not."""

import re
from collections.abc import Hashable, Iterable
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar, cast

import orjson
from attrs import evolve

from rbln_operator import Key
from rbln_operator.kinds import DaemonSet
from rbln_operator.kube import DecodeError, Manifest, decode
from rbln_operator.runtime import Cache

from .. import names
from ..api.driver import DriverRevisions, DriverSpec, DriverStatus, RBLNDriver
from ..installation import Installation

T = TypeVar("T")

INVALID_SPEC, ERROR = "InvalidSpec", "Error"
LONGEST_LABEL = 63

_RESERVED = (names.OWNER, names.DEPLOY_DRIVER, names.POOL)
_TAG = re.compile(r"\w[\w.-]*", re.ASCII)


class Problem(NamedTuple):
    reason: str
    message: str


class Instance(RBLNDriver):
    """The cache would leave out an unreadable RBLNDriver, which would then pass for deleted."""

    status: DriverStatus = DriverStatus()
    problem: Problem | None = None
    """While it has one, it keeps its nodes and DaemonSets as they are, and gains no node."""

    @classmethod
    def project(cls, raw: Manifest) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        with suppress(DecodeError):  # an unreadable status is simply written anew
            fields["status"] = _status(raw.get("status") or {})
        try:
            spec = decoded(raw.get("spec") or {}, DriverSpec)
        except DecodeError as error:
            return {**fields, "problem": Problem(INVALID_SPEC, f"cannot read spec.{error}")}
        return {**fields, "spec": spec, "problem": _problem(raw["metadata"]["name"], spec)}


def decoded(raw: Manifest, cls: type[T]) -> T:
    """`decode` for specs and revisions, which can be large, and seldom change."""
    return cast(T, _decoded(orjson.dumps(raw), cast(Hashable, cls)))


@lru_cache(maxsize=8)
def _decoded(text: bytes, cls: Any) -> Any:
    return decode(orjson.loads(text), cls)


def _status(raw: Manifest) -> DriverStatus:
    status, revisions = decode({**raw, "revisions": None}, DriverStatus), raw.get("revisions")
    if revisions is None:
        return status
    return evolve(status, revisions=decoded(revisions, DriverRevisions))


def _problem(name: str, spec: DriverSpec) -> Problem | None:
    if len(name) > LONGEST_LABEL:
        advice = f"it becomes a label value, so use at most {LONGEST_LABEL} characters"
        return Problem(INVALID_SPEC, f"the name {name} is too long: {advice}")
    if key := next((key for key in _RESERVED if key in spec.node_selector), ""):
        return Problem(INVALID_SPEC, f"the operator routes by {key}; remove it from nodeSelector")
    image, version = spec.image.strip().strip("/"), spec.version.strip()
    if not version:
        return Problem(ERROR, 'spec.version is empty; set it to a driver version, as in "3.4.1"')
    if not _TAG.fullmatch(version):
        advice = "each pool's tag is made from it, so give a plain version and no digest"
        return Problem(ERROR, f"spec.version cannot start an image tag: {advice}")
    if not image or ":" in image.rpartition("/")[2]:
        advice = "with no tag or digest, as in rebellions/rbln-driver"
        return Problem(ERROR, f"spec.image must name a repository, {advice}")
    return None


def living(cache: Cache) -> list[Instance]:
    """The RBLNDrivers that are not being deleted, by name."""
    instances = (each for each in cache.all(Instance) if not each.terminating)
    return sorted(instances, key=lambda each: each.name)


def source_of_spec(instance: Instance) -> object:
    """What the spec in force changes with: the user's spec, and a rollback."""
    revisions = instance.status.revisions
    return instance.generation, revisions is None or revisions.rejected is None


def named_instance(name: str, _: Cache) -> Iterable[Key]:
    return [Key("", name)]


def every_instance(_: object, cache: Cache) -> Iterable[Key]:
    return (instance.key for instance in cache.all(Instance))


def driver_sets(cache: Cache, installation: Installation, instance: str) -> list[DaemonSet]:
    """The instance's driver DaemonSets, by name."""
    return cache.find(installation.driver_sets, instance)


def instances_of(daemon_set: DaemonSet, cache: Cache) -> Iterable[Key]:
    """Whom a DaemonSet concerns: its instance, and any that might want its name."""
    name = daemon_set.name
    prefixes = (Key("", name[:end]) for end, letter in enumerate(name) if letter == "-")
    return (key for key in prefixes if cache.get(Instance, key))
