"""Whether a cluster can be taken over from the vendor's operator with no workload evicted."""

import os
from collections import defaultdict
from collections.abc import Mapping

import orjson

from rbln_operator import Client, View
from rbln_operator.kinds import DaemonSet, Node
from rbln_operator.kube import DecodeError, Unstructured, decode

from ..lifecycle import all_of, some
from ..settings import SetupError
from . import names, pods
from .api import RBLNClusterPolicy
from .api.driver import DriverSpec
from .driver.instance import Instance
from .driver.manifests import CONTAINER
from .driver.pools import Platform, driver_image
from .driver.revision import Revision, own_env
from .driver.routing import choose_owner, matches
from .driver.takeover import is_foreign

_Policy = Unstructured.of(RBLNClusterPolicy.api_version, RBLNClusterPolicy.kind)
DRIVER_SETS = View(DaemonSet, labels=f"{names.COMPONENT}={names.DRIVER},{names.INSTANCE}")
_ONLY_IN_0_7 = ("deviceConfigManager", "partitionManager")


async def newer_api(client: Client) -> list[str]:
    """Told by the policies and not by their CRD, which `helm install` replaces before any hook."""
    for policy in await all_of(client, _Policy):
        spec = policy.to_manifest().get("spec", {})
        signs = [f"has {name}" for name in _ONLY_IN_0_7 if name in spec]
        if signs := signs + ["lacks vfioManager"] * ("vfioManager" not in spec):
            return [
                f"the cluster is on the vendor's 0.7 API (RBLNClusterPolicy {policy.name} "
                f"{signs[0]}), and this operator serves that of 0.6; stay with the vendor's "
                "operator and its CRDs, or go back to its chart 0.6 first"
            ]
    return []


async def driver_changes(client: Client) -> list[str]:
    """What the release would change about the drivers that the vendor's operator deployed."""
    foreign = [each for each in await client.list(DRIVER_SETS) if is_foreign(each)]
    if not foreign:
        return []
    present = [each for each in await all_of(client, Instance) if not each.terminating]
    before, after = {each.name: each.spec for each in present}, _planned(present)
    changes: dict[str, set[str]] = defaultdict(set)
    for node in await client.list(Node):
        for daemon_set in foreign:
            if matches(daemon_set.node_selector, node.labels) and (
                change := _change(node, daemon_set, before, after)
            ):
                changes[change].add(node.name)
    return [
        f"the switch from the vendor's operator would also {change} on {some(nodes)}; switch "
        "with the values in use (`helm get values --all`), and change drivers afterwards"
        for change, nodes in changes.items()
    ]


def _planned(present: list[Instance]) -> dict[str, DriverSpec]:
    """The RBLNDrivers that will exist: those of the release, and those that it does not own."""
    release = os.environ.get("RELEASE_NAME")
    try:
        rendered = orjson.loads(os.environ.get("RELEASE_DRIVERS") or "{}")
        ours = {name: decode(spec, DriverSpec) for name, spec in rendered.items()}
    except (ValueError, AttributeError, DecodeError) as error:
        raise SetupError(f"RELEASE_DRIVERS must map names to specs, in JSON: {error}") from None

    def is_of_release(driver: Instance) -> bool:
        label = driver.labels.get("app.kubernetes.io/instance")
        owner = driver.annotations.get("meta.helm.sh/release-name", label)
        return bool(release) and owner == release

    return {each.name: each.spec for each in present if not is_of_release(each)} | ours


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
    revision = Revision(
        image="",
        pull_policy=spec.image_pull_policy,
        env=own_env(*spec.env),
        resources=pods.with_default_requests(spec.resources),
        manager_image="",
        manager_pull_policy="",
        device_class="",
    )
    return revision.stamps().digest
