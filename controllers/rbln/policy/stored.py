"""Policies as they are stored, those that cannot be used included."""

from contextlib import suppress
from typing import Any

from attrs import evolve

from rbln_operator import Resource
from rbln_operator.kube import DecodeError, Manifest, decode
from rbln_operator.runtime import Cache

from ..api import RBLNClusterPolicy
from ..api.policy import CONTAINER, WORKLOADS, PolicySpec, PolicyStatus
from ..installation import oldest


class StoredPolicy(
    Resource, api_version=RBLNClusterPolicy.api_version, kind=RBLNClusterPolicy.kind
):
    """A policy that was stored under another schema may not decode.

    It must still keep its place, or a younger policy would take over the nodes.
    """

    spec: PolicySpec | None = None
    """None if there is a `problem`."""
    problem: str = ""
    status: PolicyStatus = PolicyStatus()

    @classmethod
    def project(cls, raw: Manifest) -> dict[str, Any]:
        status = PolicyStatus()
        with suppress(DecodeError):
            status = decode(raw.get("status") or {}, PolicyStatus)
        try:
            return {"status": status, "spec": _usable_spec(raw.get("spec") or {})}
        except DecodeError as error:
            return {"status": status, "problem": f"spec.{error}"}


def _usable_spec(raw: Manifest) -> PolicySpec:
    spec = decode(raw, PolicySpec)
    workload = spec.workload_type or CONTAINER
    if workload not in WORKLOADS:
        raise DecodeError(f"workloadType is {workload!r}; set it to {' or '.join(WORKLOADS)}")
    return evolve(spec, workload_type=workload)


def active(cache: Cache) -> StoredPolicy | None:
    return oldest(cache.all(StoredPolicy))
