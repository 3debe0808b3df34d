"""The upgrade reconciler: the library's engine, told what is particular to Rebellions NPUs."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

from rbln_operator import Context, Key, Resource, View
from rbln_operator.kinds import DaemonSet, Node, Pod
from rbln_operator.nodes import Devices, Edit, Workload, near_miss_warner
from rbln_operator.rollout import (
    Accelerator,
    Input,
    Revision,
    Settings,
    UpgradePolicy,
    upgrade_controller,
)
from rbln_operator.runtime import Cache, Draft, KeyedController, changed

from . import names, partitions, placement
from .api import RBLNDriver
from .driver.instance import Instance, source_of_spec
from .driver.kind import RblnDrivers
from .driver.revision import revision_of
from .driver.router import announce_move
from .driver.routing import Route
from .foresight import foresee_nodes
from .installation import Installation
from .keys import KEYS
from .releases import Release
from .stored import StoredPolicy, active_policy

_VALIDATORS = ",".join((names.VALIDATOR, names.DRA_PLUGIN, names.SANDBOX_PLUGIN))


def controllers(installation: Installation) -> list[KeyedController]:
    return [
        upgrade_controller(Npu(installation)),
        near_miss_warner(
            names.WARNER,
            labels=[KEYS.skip, names.DEPLOY_SKIP, names.RDS_PRESENT],
            annotations=[KEYS.requested],
        ),
        near_miss_warner("ignored-pauses", on=StoredPolicy, annotations=[KEYS.paused]),
        near_miss_warner("ignored-retries", on=RBLNDriver, annotations=[KEYS.requested]),
    ]


class Npu(Accelerator):
    keys = KEYS
    driver_labels = f"{names.COMPONENT}={names.DRIVER}"
    validator_labels = f"{names.APP_LABEL}={names.APP},{names.COMPONENT} in ({_VALIDATORS})"
    companion_labels = f"{names.COMPONENT}={names.SMD}"
    resource_prefixes = names.RESOURCES
    reports_on = View(StoredPolicy)
    unmanage_label = names.DEPLOY_SKIP

    def __init__(self, installation: Installation, *, acts: bool = True) -> None:
        """An engine that `acts` waits for the policy's reconciler. A command does not."""
        self._installation, self._acts = installation, acts
        self.driver_kind = self._drivers = RblnDrivers(installation)
        self.daemon_sets = installation.daemon_sets
        self.pods_by_node = installation.pods_by_node
        self.inputs = [
            Input(View(StoredPolicy), changed(_governing)),
            Input(View(Instance), changed(source_of_spec)),
            Input(installation.daemon_sets, changed(_smd_version)),
        ]

    def settings(self, cache: Cache) -> Settings | None:
        if (policy := active_policy(cache)) is None:
            return Settings(UpgradePolicy(), Devices(resource_prefixes=names.RESOURCES))
        if policy.spec is None or (self._acts and not _is_observed(policy)):
            return None
        return Settings(policy.spec.upgrades, _devices(policy.release, policy.spec.device_class))

    def revision(self, obj: Pod | DaemonSet) -> Revision:
        return revision_of(obj)

    def version(self, daemon_set: DaemonSet) -> str:
        return daemon_set.annotations.get(names.VERSION) or super().version(daemon_set)

    def version_on(self, node: Node, pod: Pod) -> str:
        """An image's tag is the version, the kernel and the OS."""
        tag, platform = super().version_on(node, pod), Route.of(node).platform
        kernel = platform.kernel if platform else node.labels.get(names.KERNEL)
        return tag.rpartition(f"-{kernel}-")[0] or tag

    def startup_taint(self, cache: Cache) -> str:
        policy = active_policy(cache)
        return policy.spec.startup_taint if policy and policy.spec else ""

    def is_classified(self, node: Node) -> bool:
        return "true" in (node.labels.get(names.NPU_PRESENT), node.labels.get(names.DEPLOY_SKIP))

    def foresee(self, draft: Draft) -> Sequence[str]:
        return foresee_nodes(draft, self._installation)

    def manages(self, node: Node) -> bool:
        return node.labels.get(names.DEPLOY_DRIVER) == "true"

    def why_unmanaged(self, node: Node) -> str:
        if node.labels.get(names.DEPLOY_SKIP) == "true":
            return f"it has the label {names.DEPLOY_SKIP}=true"
        if not self.manages(node):
            return f"the operator has not labelled it {names.DEPLOY_DRIVER}=true"
        return (
            "it has no driver pod yet" if self.expects_driver(node) else "no RBLNDriver selects it"
        )

    def expects_driver(self, node: Node) -> bool:
        return names.OWNER in node.labels

    def is_own(self, pod: Workload) -> bool:
        installation = self._installation
        return pod.key.namespace == installation.namespace and (
            (pod.labels.get(names.APP_LABEL) == names.APP and pod.is_daemon)
            or pod.name == installation.own_pod
        )

    def held_back(self, node: Node, daemon_set: DaemonSet, cache: Cache) -> str:
        if node.annotations.get(names.UPGRADE_ENABLED) != "true":
            # Without it the driver manager would cordon and evict by itself.
            return f"the annotation {names.UPGRADE_ENABLED}"
        instance = daemon_set.labels.get(names.INSTANCE, "")
        if (owner := cache.get(Instance, instance)) is None or not owner.spec.version:
            return f"RBLNDriver {instance}"
        good = self._drivers.rejection(owner) and owner.status.revisions
        version = good.last_good.version if good and good.last_good else owner.spec.version
        if daemon_set.annotations.get(names.VERSION) != version:
            return f"RBLNDriver {instance} to put version {version} into {daemon_set.name}"
        # RSMD returns with the driver, from whatever template its DaemonSet has by then.
        smd = cache.get(self.daemon_sets, Key(daemon_set.namespace, names.smd_set(instance)))
        if smd is None or _smd_version(smd) != version:
            return f"DaemonSet {names.smd_set(instance)} to carry version {version}"
        return ""

    def validates(self, labels: Mapping[str, str], node: Node) -> bool:
        """A VM node has no validator pod. Its plugin's gate opens only on a driver that works."""
        is_gated_vm = (
            names.DEPLOY_SANDBOX in node.labels and names.DEPLOY_PARTITIONER in node.labels
        )
        return (labels.get(names.COMPONENT) == names.VALIDATOR) != is_gated_vm

    def unsettled(self, node: Node, cache: Cache) -> str:
        return partitions.unsettled(node)

    def unprepared(self, node: Node, cache: Cache) -> str:
        is_concerned = names.PARTITION in node.labels or names.DEPLOY_PARTITIONER in node.labels
        policy = active_policy(cache) if is_concerned else None
        return partitions.unprepared(node, policy.release) if policy else ""

    def unpaused(self, node: Node) -> Node:
        """A driver manager that has failed leaves the operands' labels paused."""
        if names.PAUSED not in node.labels.values():
            return node
        paused = [key for key, value in node.labels.items() if value == names.PAUSED]
        return Edit(labels=dict.fromkeys(paused, "true")).applied_to(node)

    def move(self, node: Node) -> Edit | None:
        destination = placement.pending(node)
        if destination is None:
            return None
        return Edit(labels=destination.labels, annotations={placement.NEXT: None})

    def moved(self, before: Node, after: Node, ctx: Context) -> None:
        announce_move(ctx.events, after, placement.present(before), placement.present(after))

    def governs(self, obj: Resource, cache: Cache) -> bool:
        return (policy := active_policy(cache)) is not None and policy.uid == obj.uid


@lru_cache(maxsize=1)
def _devices(release: Release, driver: str) -> Devices:
    return Devices(
        resource_prefixes=names.RESOURCES,
        device_classes=tuple(each.name.format(driver) for each in release.evicted_classes),
        drivers=(driver,),
        ignored_classes=tuple(each.name.format(driver) for each in release.spared_classes),
    )


def _governing(policy: StoredPolicy) -> object:
    return policy.generation, _is_observed(policy)


def _is_observed(policy: StoredPolicy) -> bool:
    return policy.status.observed_generation == policy.generation


def _smd_version(daemon_set: DaemonSet) -> str | None:
    """The version that new RSMD pods get, if this is an RSMD DaemonSet and that is certain."""
    is_smd = daemon_set.labels.get(names.COMPONENT) == names.SMD
    return daemon_set.annotations.get(names.VERSION) if is_smd and daemon_set.observed else None
