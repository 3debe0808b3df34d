"""RBLNClusterPolicy: what runs on NPU nodes besides the driver, and how drivers are upgraded."""

from collections.abc import Mapping
from typing import Annotated, Literal

from attrs import frozen

from rbln_operator import Resource
from rbln_operator.kinds import Toleration
from rbln_operator.kube import EMPTY, Column, Conditions, Definition, Rule, Schema
from rbln_operator.rollout import Progress, StartupTaint, UpgradePolicy

from ...limits import MOST_ENTRIES, at_most
from . import components
from .common import Int32, State, refused
from .components import Block

WORKLOADS = CONTAINER, VM_PASSTHROUGH = ("container", "vm-passthrough")

_WITH_TOLERATIONS = (
    *("podDefaults", "devicePlugin", "draKubeletPlugin", "metricsExporter"),
    *("npuFeatureDiscovery", "containerToolkit", "sandboxDevicePlugin", "vfioManager"),
    "deviceConfigManager",
)
_PCI_ADDRESS = r"^[0-9a-fA-F]{4}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2}\.[0-7]$"


@frozen(kw_only=True)
class PodDefaults:
    """Settings for every component. A component's own take precedence."""

    labels: Mapping[str, str] = EMPTY
    """For each component's DaemonSet and its pods."""
    annotations: Mapping[str, str] = EMPTY
    """For each component's DaemonSet and its pods."""
    tolerations: tuple[Toleration, ...] = ()
    """For the pods of each component that has none of its own."""
    priority_class_name: str = ""
    """The PriorityClass of every component's pods."""


@frozen(kw_only=True)
class DriverUpgradePolicy(UpgradePolicy):
    """How a new driver is rolled over the nodes."""

    npu_pod_deletion: Annotated[
        Block, refused("npuPodDeletion is the Helm chart's name; in a manifest, write podDeletion")
    ] = None
    drain: Annotated[
        Block,
        refused(
            "drain was removed, as only NPU pods are evicted now; remove it, and set force, "
            "deleteEmptyDirData and timeoutSeconds under podDeletion"
        ),
    ] = None
    reboot: Annotated[
        Block, refused("reboot was removed, as a driver upgrade needs none; remove it")
    ] = None


@frozen(kw_only=True)
class DriverPolicy:
    """What holds for all drivers. Their versions and nodes are set in RBLNDrivers."""

    upgrade_policy: DriverUpgradePolicy | None = None


@frozen(kw_only=True)
class DeviceSelection:
    node_name: Annotated[str, Schema(min_length=1)]
    """The node that has these disks."""
    target_bdfs: Annotated[
        tuple[Annotated[str, Schema(pattern=_PCI_ADDRESS)], ...],
        Schema(name="targetBDFs", min_items=1),
    ]
    """The PCI addresses of the NVMe disks that may be bound, such as `0000:3b:00.0`."""


@frozen(kw_only=True)
class Rds:
    """Direct access from NPUs to NVMe disks, on nodes labelled `rebellions.ai/rds.present=true`."""

    enabled: bool = False
    """Binding formats the node's spare NVMe disks."""
    device_selection: Annotated[
        tuple[DeviceSelection, ...], Schema(list_type="map", list_map_keys=["nodeName"])
    ] = ()
    """Per node, the disks to use. For a node without an entry the driver chooses."""


@frozen(kw_only=True)
class PolicySpec:
    """A required component may be `{}`, which turns it on with its defaults."""

    workload_type: Annotated[str, Schema(enum=WORKLOADS)] = CONTAINER
    """What nodes serve, unless labelled `rebellions.ai/npu.workload.config`. In release 0.6, a
    node that becomes `vm-passthrough` loses its driver pod at once, outside any rollout."""
    pod_defaults: PodDefaults | None = None
    device_plugin: components.DevicePlugin
    dra_kubelet_plugin: components.DraKubeletPlugin | None = None
    metrics_exporter: components.MetricsExporter
    npu_feature_discovery: components.FeatureDiscovery
    container_toolkit: components.ContainerToolkit
    sandbox_device_plugin: components.SandboxDevicePlugin
    vfio_manager: components.VfioManager | None = None
    device_config_manager: components.DeviceConfigManager | None = None
    validator: components.Validator | None = None
    driver: DriverPolicy
    rds: Rds | None = None
    startup_taint: StartupTaint = ""
    """The key of a taint that new nodes register with. The operator's pods tolerate it, and it is
    removed from each node that has validated. A change replaces the components' pods."""

    name: Annotated[
        str | None, refused("name was removed, as the operands' names are fixed; remove it")
    ] = None
    namespace: Annotated[
        str | None,
        refused("namespace was removed, as operands run in the operator's namespace; remove it"),
    ] = None
    daemonsets: Annotated[Block, refused("daemonsets was renamed; write podDefaults")] = None
    rbln_daemon: Annotated[
        Block, refused("rblnDaemon has moved; remove it, and set spec.smd of the RBLNDriver")
    ] = None
    partition_manager: Annotated[
        Block, refused("partitionManager was renamed; write deviceConfigManager")
    ] = None

    @property
    def upgrades(self) -> UpgradePolicy:
        return self.driver.upgrade_policy or UpgradePolicy()

    @property
    def device_class(self) -> str:
        """The DRA class of NPUs in containers, whether or not our plugin serves it."""
        return (self.dra_kubelet_plugin or _USUAL_PLUGIN).driver_name or _USUAL_PLUGIN.driver_name


_USUAL_PLUGIN = components.DraKubeletPlugin()
_VM = "self.workloadType == 'vm-passthrough'"
_VFIO = "(has(self.vfioManager) && self.vfioManager.enabled)"
_BOUND = f"(has(self.deviceConfigManager) ? self.deviceConfigManager.enabled : {_VFIO})"
_DRA = "(has(self.draKubeletPlugin) && self.draKubeletPlugin.enabled)"


@frozen(kw_only=True)
class ComponentStatus:
    name: str
    """Its DaemonSet's name, or `rbln-npu-family` for the NodeFeatureRule."""
    namespace: str
    """Where it runs."""
    state: State
    """`ready` once all its pods are up to date and Ready, or if no node has its workload."""
    workload_type: str = ""
    """The workload that it serves: `container`, `vm-passthrough` or `all`."""
    desired: Int32 | None = None
    """How many pods it should have; for the rule, how many of NFD's API groups are served."""
    ready: Int32 | None = None
    """How many of those are ready."""
    message: str = ""
    """Why it is not ready."""


@frozen(kw_only=True)
class WorkloadStatus:
    type: str
    """`container` or `vm-passthrough`."""
    node_count: Int32
    """The NPU nodes that have this workload, without the skipped ones."""
    component_count: Int32
    """The enabled components that serve it."""
    ready_count: Int32
    """How many of those components are ready."""
    state: Literal["empty", "ready", "progressing", "uncovered"]
    """`empty`: it has no nodes. `uncovered`: it has nodes, but no component."""
    message: str = ""
    """What it waits for, with up to three nodes by name."""


@frozen(kw_only=True)
class PolicyStatus:
    """What the operator last saw."""

    state: State | None = None
    """`ready` when every workload that has nodes is; `ignored` if an older policy is active."""
    namespace: str = ""
    """Where the operands run."""
    vendor_release: str = ""
    """The release of the vendor's operator whose pods are run: `0.6` or `0.7`."""
    observed_generation: Annotated[int | None, Schema(format="int64")] = None
    """The `metadata.generation` that this status is about."""
    components: tuple[ComponentStatus, ...] = ()
    """The enabled components. Drivers and RSMD are reported by their RBLNDriver."""
    workloads: tuple[WorkloadStatus, ...] = ()
    """One entry for containers, then one for virtual machines."""
    driver_upgrade: Progress | None = None
    conditions: Conditions = ()
    """`Ready`, `Stalled`, `Hazards`, `ReadyForNextRelease`, `NodesAwaitingValidation`, and
    those of the driver upgrade."""


class RBLNClusterPolicy(
    Resource,
    api_version="rebellions.ai/v1beta1",
    definition=Definition(
        plural="rblnclusterpolicies",
        scope="Cluster",
        short_names=["rcp", "rblncp"],
        columns=[
            Column("Status", ".status.state"),
            Column("Container", ".status.workloads[?(@.type=='container')].state"),
            Column("VM-Passthrough", ".status.workloads[?(@.type=='vm-passthrough')].state"),
            Column("Upgrade", ".status.driverUpgrade.progress"),
            Column("Upgrade-State", ".status.driverUpgrade.state"),
            Column("Age", ".metadata.creationTimestamp", "date"),
            Column("Rollout", ".status.conditions[?(@.type=='Stalled')].reason"),
        ],
        rules=at_most(
            MOST_ENTRIES,
            "containerToolkit.env",
            "validator.env",
            "validator.driver.env",
            "validator.toolkit.env",
            "vfioManager.driverManager.env",
            "deviceConfigManager.env",
            *(f"{block}.tolerations" for block in _WITH_TOLERATIONS),
        ),
    ),
):
    """What runs on the cluster's Rebellions NPU nodes. Only the oldest policy is active."""

    spec: Annotated[
        PolicySpec,
        Rule(
            f"!({_VM}) || {_BOUND}",
            "workloadType vm-passthrough needs deviceConfigManager.enabled, or in release 0.6 "
            "needs vfioManager.enabled, to bind the NPUs to vfio-pci",
        ),
        Rule(
            f"!({_VM}) || self.sandboxDevicePlugin.enabled || {_DRA}",
            "workloadType vm-passthrough needs sandboxDevicePlugin.enabled or "
            "draKubeletPlugin.enabled, to advertise the NPUs",
        ),
        Rule(
            f"!({_DRA} && self.devicePlugin.enabled)",
            "draKubeletPlugin and devicePlugin would advertise the same NPUs; disable one",
        ),
        Rule(
            f"!({_DRA} && self.sandboxDevicePlugin.enabled)",
            "draKubeletPlugin and sandboxDevicePlugin would advertise the same NPUs; disable one",
        ),
    ]
    status: PolicyStatus | None = None
