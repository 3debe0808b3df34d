"""Whether DRA can serve the pods that ask for an NPU as an extended resource."""

from typing import Any

from rbln_operator import Resource
from rbln_operator.kube import Manifest
from rbln_operator.runtime import Cache

from ..api.policy import PolicySpec
from ..operands import dra_plugin


class DeviceClass(Resource, api_version="resource.k8s.io/v1"):
    extended_resource: str = ""

    @classmethod
    def project(cls, raw: Manifest) -> dict[str, Any]:
        return {"extended_resource": raw["spec"].get("extendedResourceName", "")}


def caveat(cache: Cache, spec: PolicySpec) -> str:
    """Without the feature gate, the API server drops the field and reports no error."""
    if not dra_plugin.OPERAND.enabled(spec) or cache.error(DeviceClass):
        return ""
    stored = cache.get(DeviceClass, spec.device_class)
    if stored is None or stored.extended_resource:
        return ""
    return (
        f"the API server dropped extendedResourceName from the DeviceClass {stored.name}, so only "
        f"ResourceClaims get NPUs, and pods that ask for {dra_plugin.RESOURCE} stay Pending; turn "
        "on the feature gate DRAExtendedResource, and restart the operator"
    )
