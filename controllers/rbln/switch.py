"""Whether a cluster can be taken over from the vendor's operator with no workload evicted."""

import os
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import orjson
from attrs import evolve

from rbln_operator import Client, Resource, View
from rbln_operator.commands import CommandError, list_if_served
from rbln_operator.kinds import DaemonSet, Node
from rbln_operator.kube import DecodeError, Manifest, Unstructured, decode
from rbln_operator.nodes import naming

from . import names
from .api import RBLNClusterPolicy
from .api.driver import DriverSpec
from .api.policy import CONTAINER as CONTAINER_WORKLOAD
from .driver.instance import Instance
from .driver.manifests import CONTAINER
from .driver.pools import Platform, driver_image
from .driver.revision import fingerprint
from .driver.routing import choose_owner, matches
from .driver.takeover import is_foreign
from .stored import StoredPolicy, oldest

_Policy = Unstructured.of(RBLNClusterPolicy.api_version, RBLNClusterPolicy.kind)
DRIVER_SETS = View(DaemonSet, labels=f"{names.COMPONENT}={names.DRIVER},{names.INSTANCE}")
_ONLY_IN_0_7 = ("deviceConfigManager", "partitionManager")
_OPERATORS = View(
    Unstructured.of("apps/v1", "Deployment"), labels="control-plane=controller-manager"
)
_VENDORS_COMMAND = ["/usr/bin/npu-operator"]


async def objections(client: Client) -> list[str]:
    """The chart's hook tells what the release will hold, in the variables `RELEASE_...`."""
    policies = await list_if_served(client, StoredPolicy)
    resources: list[Resource] = [*policies, *await list_if_served(client, Instance)]
    planned = _planned_policy()
    doomed = [f"{r.kind} {r.name}" for r in resources if planned == {} and _is_of_release(r)]
    if planned == {} and not doomed:
        return []  # a release of our other operators, beside whatever serves the NPUs
    if reasons := await _newer_api(client):
        return reasons
    foreign = [each for each in await client.list(DRIVER_SETS) if is_foreign(each)]
    if not (foreign or await _has_vendors_operator(client)):
        return []
    if doomed:
        return [
            f"with rbln.enabled=false, the switch from the vendor's operator would delete "
            f"{naming(doomed)}, and their pods; switch with rbln.enabled=true"
        ]
    return _policy_changes(policies, planned) + await _driver_changes(client, foreign)


async def _has_vendors_operator(client: Client) -> bool:
    return any(
        container.get("command") == _VENDORS_COMMAND
        for deployment in await client.list(_OPERATORS)
        for container in deployment.to_manifest()["spec"]["template"]["spec"]["containers"]
    )


def _planned_policy() -> Manifest | None:
    """The spec of the release's policy: empty if it has none, and None outside a hook."""
    try:
        spec: Any = orjson.loads(os.environ.get("RELEASE_POLICY") or "null")
        return None if spec is None else {**spec}
    except (ValueError, TypeError) as error:
        raise CommandError(f"RELEASE_POLICY must be a policy's spec, in JSON: {error}") from None


def _policy_changes(policies: list[StoredPolicy], planned: Manifest | None) -> list[str]:
    if (policy := oldest(policies)) is None:
        return []
    if policy.status.state == "ignored":
        return [
            f"the vendor's operator ignores RBLNClusterPolicy {policy.name}, but it is the "
            "oldest, so this operator would make it the active one; delete it first"
        ]
    if not (planned and policy.spec and _is_of_release(policy)):
        return []
    has_rds = bool(policy.spec.rds and policy.spec.rds.enabled)
    workload = planned.get("workloadType") or CONTAINER_WORKLOAD
    return [
        f"the switch from the vendor's operator would also change {name} from "
        f"{str(old).lower()} to {str(new).lower()}; switch with the values in use "
        "(`helm get values --all`), and change it afterwards"
        for name, old, new in (
            ("rds.enabled", has_rds, bool((planned.get("rds") or {}).get("enabled"))),
            ("workloadType", policy.spec.workload_type, workload),
        )
        if old != new
    ]


async def _newer_api(client: Client) -> list[str]:
    """Told by the policies and not by their CRD, which `helm install` replaces before any hook."""
    for policy in await list_if_served(client, _Policy):
        spec = policy.to_manifest().get("spec", {})
        signs = [f"has {name}" for name in _ONLY_IN_0_7 if name in spec]
        if "vfioManager" not in spec:
            signs.append("lacks vfioManager")
        if signs:
            return [
                f"the cluster is on the vendor's 0.7 API (RBLNClusterPolicy {policy.name} "
                f"{signs[0]}), and this operator serves that of 0.6; stay with the vendor's "
                "operator and its CRDs, or go back to its chart 0.6 first"
            ]
    return []


async def _driver_changes(client: Client, foreign: list[DaemonSet]) -> list[str]:
    """What the release would change about the drivers that the vendor's operator deployed."""
    if not foreign:
        return []
    present = [each for each in await list_if_served(client, Instance) if not each.terminating]
    before, after = {each.name: each.spec for each in present}, _planned(present)
    changes: dict[str, set[str]] = defaultdict(set)
    for node in await client.list(Node):
        for daemon_set in foreign:
            if matches(daemon_set.node_selector, node.labels) and (
                change := _change(node, daemon_set, before, after)
            ):
                changes[change].add(node.name)
    return [
        f"the switch from the vendor's operator would also {change} on {naming(nodes)}; switch "
        "with the values in use (`helm get values --all`), and change drivers afterwards"
        for change, nodes in changes.items()
    ]


def _planned(present: list[Instance]) -> dict[str, DriverSpec]:
    """The RBLNDrivers that will exist: those of the release, and those that it does not own."""
    try:
        rendered = orjson.loads(os.environ.get("RELEASE_DRIVERS") or "{}")
        ours = {name: decode(spec, DriverSpec) for name, spec in rendered.items()}
    except (ValueError, AttributeError, DecodeError) as error:
        raise CommandError(f"RELEASE_DRIVERS must map names to specs, in JSON: {error}") from None
    return {each.name: each.spec for each in present if not _is_of_release(each)} | ours


def _is_of_release(obj: Resource) -> bool:
    release, label = os.environ.get("RELEASE_NAME"), obj.labels.get("app.kubernetes.io/instance")
    return bool(release) and obj.annotations.get("meta.helm.sh/release-name", label) == release


def _change(
    node: Node,
    daemon_set: DaemonSet,
    before: Mapping[str, DriverSpec],
    after: Mapping[str, DriverSpec],
) -> str:
    owner = daemon_set.labels[names.INSTANCE]
    selectors = {name: spec.node_selector for name, spec in after.items()}
    successor, _ = choose_owner(node.labels, selectors, owner)
    if not successor:
        return f"remove the driver of RBLNDriver {owner}"
    if successor != owner:
        return f"replace RBLNDriver {owner} by {successor}"
    running = next((each.image for each in daemon_set.containers if each.name == CONTAINER), "")
    platform = Platform.of(node.labels)
    if platform and (image := driver_image(after[owner], platform)) != running:
        return f"change the driver's image from {running} to {image}"
    if owner in before and _rest_of_digest(before[owner]) != _rest_of_digest(after[owner]):
        return f"change the imagePullPolicy, env or resources of RBLNDriver {owner}"
    return ""


def _rest_of_digest(spec: DriverSpec) -> str:
    return fingerprint(evolve(spec, registry="", image="any", version="any"))
