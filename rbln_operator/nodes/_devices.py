"""Whether a pod uses an accelerator, by its resources or by a DRA claim."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from typing import Any

from attrs import frozen

from ..kinds import Node
from ..kube import Client, Key, KubeError, Manifest, Resource, UnknownKind, Unstructured
from ..runtime import Index
from ..telemetry import get_logger
from ._workloads import Workload

log = get_logger("nodes")

_DRA_VERSIONS = ("resource.k8s.io/v1", "resource.k8s.io/v1beta2", "resource.k8s.io/v1beta1")


class Slice(Resource, api_version="resource.k8s.io/v1", kind="ResourceSlice"):
    """How many devices a DRA driver offers on a node."""

    node: str = ""
    driver: str = ""
    size: int = 0

    @classmethod
    def project(cls, raw: Manifest) -> dict[str, Any]:
        spec = raw["spec"]
        size = len(spec.get("devices") or ())
        return {"node": spec.get("nodeName", ""), "driver": spec["driver"], "size": size}


SLICES_BY_NODE = Index(Slice, lambda each: [each.node])


@frozen(kw_only=True)
class Devices:
    """One vendor's accelerators, as pods ask for them."""

    resource_prefixes: tuple[str, ...]
    """Of extended resources, and of those that a DeviceClass stands in for."""
    device_classes: tuple[str, ...] = ()
    drivers: tuple[str, ...] = ()
    """DRA drivers. What one has allocated counts, through whatever class it was asked for."""
    ignored_classes: tuple[str, ...] = ()
    """Classes of those drivers that do not count, such as passthrough to a virtual machine."""

    def requested_by(self, pod: Workload) -> bool:
        return any(name.startswith(self.resource_prefixes) for name in pod.resources)

    def advertised_by(self, node: Node, slices: Iterable[Slice]) -> int:
        """How many the node offers, through a device plugin or through DRA."""
        amounts = node.extended_resources.items()
        ours = (amount for name, amount in amounts if name.startswith(self.resource_prefixes))
        plugin = sum(int(amount) for amount in ours if amount.isdecimal())
        return plugin + sum(each.size for each in slices if each.driver in self.drivers)

    async def claimed_by(self, client: Client, pods: Iterable[Workload]) -> dict[str, bool]:
        """By pod UID, whether it claims such a device. A pod is left out if that is unknown."""
        claimants = [pod for pod in pods if pod.claims]
        if not claimants:
            return {}
        if not (version := await _served_version(client)):
            return {pod.uid: False for pod in claimants}
        classes = {*self.device_classes, *await self._bridged_classes(client, version)}
        verdicts = {}
        for pod in claimants:
            claims = [await _claim(client, version, pod.namespace, name) for name in pod.claims]
            if any(self._is_ours(claim, classes) for claim in claims if claim):
                verdicts[pod.uid] = True
            elif all(claims):
                verdicts[pod.uid] = False
        return verdicts

    async def _bridged_classes(self, client: Client, version: str) -> list[str]:
        try:
            classes = await client.list(Unstructured.of(version, "DeviceClass"))
        except KubeError as error:
            log.info("Cannot list DeviceClasses", error=str(error), effect="going by names")
            return []
        return [
            each.name
            for each in classes
            if (each.to_manifest()["spec"].get("extendedResourceName") or "").startswith(
                self.resource_prefixes
            )
        ]

    def _is_ours(self, claim: Manifest, classes: Collection[str]) -> bool:
        class_of = dict(_requests(claim))
        results = _at(claim, "status", "allocation", "devices", "results")
        if not results:
            return any(name in classes for name in class_of.values())
        return any(
            name in classes
            or (result["driver"] in self.drivers and name not in self.ignored_classes)
            for result in results
            for name in [class_of.get(result["request"])]
        )


async def _served_version(client: Client) -> str:
    for version in _DRA_VERSIONS:
        with suppress(UnknownKind):
            await client.is_namespaced(Unstructured.of(version, "ResourceClaim"))
            return version
    return ""


async def _claim(client: Client, version: str, namespace: str, name: str | None) -> Manifest | None:
    if name is None:
        return None
    try:
        claim = await client.get(Unstructured.of(version, "ResourceClaim"), Key(namespace, name))
    except KubeError as error:
        log.info("Cannot read a ResourceClaim", claim=f"{namespace}/{name}", error=str(error))
        return None
    return claim.to_manifest() if claim else None


def _requests(claim: Manifest) -> Iterator[tuple[str, str]]:
    """Each request and alternative, named as an allocation names it, with its class."""
    for request in _at(claim, "spec", "devices", "requests") or ():
        if name := request.get("exactly", request).get("deviceClassName"):
            yield request["name"], name
        for option in request.get("firstAvailable") or ():
            yield f"{request['name']}/{option['name']}", option["deviceClassName"]


def _at(value: Any, *path: str) -> Any:
    for step in path:
        value = (value or {}).get(step)
    return value
