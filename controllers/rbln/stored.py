"""Policies as they are stored, those that cannot be used included."""

import math
from contextlib import suppress
from functools import cached_property
from operator import attrgetter
from typing import Any

from attrs import evolve

from rbln_operator import Resource
from rbln_operator.kube import DecodeError, Manifest, decode
from rbln_operator.runtime import Cache

from . import releases
from .api import RBLNClusterPolicy
from .api.policy import CONTAINER, WORKLOADS, PolicySpec, PolicyStatus
from .releases import Release


class StoredPolicy(
    Resource, api_version=RBLNClusterPolicy.api_version, kind=RBLNClusterPolicy.kind
):
    """A policy that was stored under another schema may not decode.

    It must still keep its place, or a younger policy would take over the nodes.
    """

    spec: PolicySpec | None = None
    """As its release reads it. None if there is a `problem`."""
    release: Release = releases.RELEASES[0]
    left_over: tuple[releases.Dropped, ...] = ()
    """What the stored spec uses, though its release has dropped it."""
    problem: str = ""
    status: PolicyStatus = PolicyStatus()

    @cached_property
    def rank(self) -> tuple[bool, float, str]:
        """The lowest is active. It is kept, as every reconcile compares all policies by it."""
        created = self.creation_time
        return self.terminating, created.timestamp() if created else math.inf, self.name

    @classmethod
    def project(cls, raw: Manifest) -> dict[str, Any]:
        status = PolicyStatus()
        with suppress(DecodeError):
            status = decode(raw.get("status") or {}, PolicyStatus)
        try:
            spec = _usable_spec(raw.get("spec") or {})
        except DecodeError as error:
            return {"status": status, "problem": f"spec.{error}"}
        release = releases.release_of(spec)
        return {
            "status": status,
            "spec": release.reading_of(spec),
            "release": release,
            "left_over": release.left_over(spec),
        }


def _usable_spec(raw: Manifest) -> PolicySpec:
    spec = decode(raw, PolicySpec)
    workload = spec.workload_type or CONTAINER
    if workload not in WORKLOADS:
        raise DecodeError(f"workloadType is {workload!r}; set it to {' or '.join(WORKLOADS)}")
    releases.check(spec)
    return evolve(spec, workload_type=workload)


def oldest(policies: list[StoredPolicy]) -> StoredPolicy | None:
    """The policy that counts: the oldest, then by name, so the same after every restart."""
    first = min(policies, key=attrgetter("rank"), default=None)
    return None if first is None or first.terminating else first


def active_policy(cache: Cache) -> StoredPolicy | None:
    return oldest(cache.all(StoredPolicy))


def usable_policy(cache: Cache) -> RBLNClusterPolicy | None:
    """The active policy, unless it cannot be used. A younger one never stands in for it."""
    stored = active_policy(cache)
    if stored is None or stored.spec is None:
        return None
    return RBLNClusterPolicy(
        stored.key, uid=stored.uid, generation=stored.generation, spec=stored.spec
    )
