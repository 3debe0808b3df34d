"""The little that a drain must know of every pod in the cluster, and of their budgets."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, Self

from ..kinds._kinds import READINESS, is_ready
from ..kube import EMPTY, Key, Manifest, Resource, Selector, VersionTooLarge, View
from ..kube._frozen import shared, shared_tuple
from ..kube._paths import under
from ..runtime import Cache, Context, Index
from ._replicas import _Replica, replica

_CORDON = "node.kubernetes.io/unschedulable"


class Workload(_Replica, Resource, api_version="v1", kind="Pod"):
    """A pod, in a few hundred bytes. Its annotations are not kept."""

    node: str = ""
    resources: tuple[str, ...] = ()
    """The names of all that any container asks for, init containers and sidecars included."""
    claims: tuple[str | None, ...] = ()
    """The names of its ResourceClaims; None for one that is not generated yet."""
    has_empty_dir: bool = False
    empty_dirs_are_memory: bool = False
    """It has an emptyDir, and none but of the medium Memory, as for `/dev/shm`."""
    is_mirror: bool = False
    healthy: bool = False
    """It is Ready, so evicting it spends budget."""
    tolerates_cordon: str = ""
    """The toleration by which it could be scheduled to a cordoned node, if it has one."""

    _paths = (
        "spec.nodeName spec.volumes.emptyDir.medium",
        "status.extendedResourceClaimStatus.resourceClaimName",
        *under("spec.containers spec.initContainers", "resources.requests resources.limits"),
        *under("spec.resourceClaims status.resourceClaimStatuses", "name resourceClaimName"),
        *under("spec.tolerations", "key value effect"),
        *READINESS,
    )

    @property
    def is_daemon(self) -> bool:
        owner = self.controller
        return owner is not None and (owner.api_version, owner.kind) == ("apps/v1", "DaemonSet")

    @classmethod
    def project(cls, raw: Manifest) -> dict[str, Any]:
        spec, annotations = raw["spec"], raw["metadata"].get("annotations") or EMPTY
        volumes = spec.get("volumes") or ()
        media = {(v["emptyDir"] or EMPTY).get("medium") for v in volumes if "emptyDir" in v}
        return {
            "annotations": EMPTY,
            "node": shared(spec.get("nodeName", "")),
            "resources": shared_tuple(tuple(sorted(set(_resource_names(spec))))),
            "claims": tuple(_claim_names(spec, raw.get("status") or EMPTY)),
            "has_empty_dir": bool(media),
            "empty_dirs_are_memory": media == {"Memory"},
            "healthy": is_ready(raw.get("status") or EMPTY),
            "is_mirror": "kubernetes.io/config.mirror" in annotations,
            "tolerates_cordon": _toleration_of_cordon(spec),
        }

    @classmethod
    def _made_of(cls, key: Key, values: dict[str, Any]) -> Self:
        # A subclass may keep something of one pod in its `__dict__`, as a cached property does.
        return replica(cls, key, values) if cls is Workload else super()._made_of(key, values)


def _toleration_of_cordon(spec: Manifest) -> str:
    for each in spec.get("tolerations") or ():
        key, is_any = each.get("key", ""), not each.get("value")
        if key in ("", _CORDON) and each.get("effect", "") in ("", "NoSchedule") and is_any:
            return shared(f"key: {key}" if key else "operator: Exists")
    return ""


def _resource_names(spec: Manifest) -> Iterator[str]:
    for container in (*spec["containers"], *(spec.get("initContainers") or ())):
        resources = container.get("resources") or EMPTY
        for amounts in (resources.get("requests"), resources.get("limits")):
            yield from (name for name, amount in (amounts or EMPTY).items() if amount != "0")


def _claim_names(spec: Manifest, status: Manifest) -> Iterator[str | None]:
    generated = {each["name"]: each for each in status.get("resourceClaimStatuses") or ()}
    for use in spec.get("resourceClaims") or ():
        source = use if "resourceClaimName" in use else generated.get(use["name"])
        if source is None:
            yield None
        elif name := source.get("resourceClaimName"):
            yield name
    if extended := status.get("extendedResourceClaimStatus"):
        yield extended["resourceClaimName"]


_UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"
_FEW_PODS = 500
_NO_POD = View(Workload, namespace="default", fields="metadata.name=only-the-version-is-wanted")

WORKLOADS = View(Workload, fields=f"spec.nodeName!=,{_UNFINISHED}")
"""Every pod that may hold a device: bound to a node, and not finished."""
WORKLOADS_BY_NODE = Index(WORKLOADS, lambda pod: [pod.node])


async def live_workloads(ctx: Context, node: str) -> list[Workload]:
    """What `WORKLOADS_BY_NODE` holds for a node, as the server has it now.

    The controller must read or watch `WORKLOADS`.
    """
    view = View(Workload, fields=f"spec.nodeName={node},{_UNFINISHED}")
    store = ctx.cache._store(WORKLOADS)
    if len(store.objects) > _FEW_PODS:
        # To list one node's pods consistently, many servers read every pod from etcd. Their cache
        # has an index, and is as good once it has reached the version that etcd has now.
        now = (await ctx.client._feed(_NO_POD).page()).version
        with suppress(VersionTooLarge):
            listed = await ctx.client._feed(view).not_older_than(now)
            return [store.same_version(raw) or Workload.from_manifest(raw) for raw in listed]
    return await ctx.client.list(view)


class Budget(Resource, api_version="policy/v1", kind="PodDisruptionBudget"):
    selector: Selector | None = None
    allowed: int = 0
    """How many more of its pods may be evicted just now."""
    capacity: int = 0
    """How many could be, if all were healthy."""
    observed: bool = True

    def covers(self, pod: Workload) -> bool:
        return (
            pod.namespace == self.namespace
            and self.selector is not None
            and self.selector.matches(pod.labels)
        )

    @classmethod
    def project(cls, raw: Manifest) -> dict[str, Any]:
        selector, status = raw.get("spec", EMPTY).get("selector"), raw.get("status") or EMPTY
        return {
            "annotations": EMPTY,
            "selector": None if selector is None else Selector.from_manifest(selector),
            "allowed": status.get("disruptionsAllowed", 0),
            "capacity": max(status.get("expectedPods", 0) - status.get("desiredHealthy", 0), 0),
            "observed": status.get("observedGeneration", 0) >= raw["metadata"].get("generation", 0),
        }


BUDGETS_BY_NAMESPACE = Index(Budget, lambda budget: [budget.namespace])


def budgets_around(cache: Cache, pods: Iterable[Workload]) -> tuple[Budget, ...]:
    """The budgets of these pods' namespaces. The controller must read `BUDGETS_BY_NAMESPACE`."""
    namespaces = sorted({pod.namespace for pod in pods})
    return tuple(budget for each in namespaces for budget in cache.find(BUDGETS_BY_NAMESPACE, each))
