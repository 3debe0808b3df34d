"""Whether a cluster can be taken over from the vendor's operator with no workload evicted."""

from collections import defaultdict
from collections.abc import Mapping

from attrs import evolve

from rbln_operator import Client, Resource, View
from rbln_operator.commands import list_if_served
from rbln_operator.kinds import DaemonSet, Node
from rbln_operator.kube import Unstructured
from rbln_operator.nodes import naming

from . import names, planned
from .api.driver import DriverSpec
from .api.policy import PolicySpec
from .driver.instance import Instance
from .driver.manifests import CONTAINER
from .driver.pools import Platform, driver_image
from .driver.revision import fingerprint
from .driver.routing import choose_owner, matches
from .driver.takeover import is_foreign
from .releases import release_of
from .stored import StoredPolicy, oldest

DRIVER_SETS = View(DaemonSet, labels=f"{names.COMPONENT}={names.DRIVER},{names.INSTANCE}")
_OPERATORS = View(
    Unstructured.of("apps/v1", "Deployment"), labels="control-plane=controller-manager"
)
_VENDORS_COMMAND = ["/usr/bin/npu-operator"]


async def objections(client: Client) -> list[str]:
    policies = await list_if_served(client, StoredPolicy)
    resources: list[Resource] = [*policies, *await list_if_served(client, Instance)]
    spec, has_no_policy = planned.policy(), planned.has_no_policy()
    doomed = [f"{r.kind} {r.name}" for r in resources if has_no_policy and planned.owns(r)]
    if has_no_policy and not doomed:
        return []  # a release of our other operators, beside whatever serves the NPUs
    foreign = [each for each in await client.list(DRIVER_SETS) if is_foreign(each)]
    if not (foreign or await _has_vendors_operator(client)):
        return []
    if doomed:
        return [
            f"with rbln.enabled=false, the switch from the vendor's operator would delete "
            f"{naming(doomed)}, and their pods; switch with rbln.enabled=true"
        ]
    return _policy_changes(policies, spec) + await _driver_changes(client, foreign)


async def _has_vendors_operator(client: Client) -> bool:
    return any(
        container.get("command") == _VENDORS_COMMAND
        for deployment in await client.list(_OPERATORS)
        for container in deployment.to_manifest()["spec"]["template"]["spec"]["containers"]
    )


def _policy_changes(policies: list[StoredPolicy], spec: PolicySpec | None) -> list[str]:
    if (policy := oldest(policies)) is None:
        return []
    if policy.status.state == "ignored":
        return [
            f"the vendor's operator ignores RBLNClusterPolicy {policy.name}, but it is the "
            "oldest, so this operator would make it the active one; delete it first"
        ]
    if policy.spec is None:
        return [f"RBLNClusterPolicy {policy.name} could not be served: {policy.problem}"]
    if not (spec and planned.owns(policy)):
        if policy.spec.vfio_manager or not (later := policy.release.successor):
            return []
        return [
            f"RBLNClusterPolicy {policy.name} has no vfioManager, as in release {later.name}, but "
            f"would be served as {policy.release.name}; first add `deviceConfigManager: {{}}`"
        ]
    before, after = _switched_as_is(policy.spec), _switched_as_is(spec)
    return [
        f"the switch from the vendor's operator would also change {name} from {before[name]} to "
        f"{after[name]}; switch with the values in use (`helm get values --all`), and change it "
        "afterwards"
        for name in before
        if before[name] != after[name]
    ]


def _switched_as_is(spec: PolicySpec) -> dict[str, str]:
    """By the chart's name for each, the settings whose change would disturb nodes."""
    manager = spec.device_config_manager
    return {
        "vendorRelease": release_of(spec).name,
        "workloadType": spec.workload_type,
        "rds.enabled": str(bool(spec.rds and spec.rds.enabled)).lower(),
        "deviceConfigManager.enabled": str(bool(manager and manager.enabled)).lower(),
    }


async def _driver_changes(client: Client, foreign: list[DaemonSet]) -> list[str]:
    """What the release would change about the drivers that the vendor's operator deployed."""
    if not foreign:
        return []
    present = [each for each in await list_if_served(client, Instance) if not each.terminating]
    before, after = {each.name: each.spec for each in present}, planned.drivers(present)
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
