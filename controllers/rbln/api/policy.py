"""RBLNClusterPolicy: what runs on NPU nodes besides the driver, and how drivers are upgraded."""

from collections.abc import Mapping
from typing import Annotated, Literal

from attrs import frozen

from rbln_operator import Resource
from rbln_operator.kinds import Toleration
from rbln_operator.kube import EMPTY, Column, Conditions, Definition, Rule, Schema
from rbln_operator.rollout import Progress, UpgradePolicy

from . import components
from .common import Int32, State

WORKLOADS = CONTAINER, VM_PASSTHROUGH = ("container", "vm-passthrough")

_PCI_ADDRESS = r"^[0-9a-fA-F]{4}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2}\.[0-7]$"


@frozen(kw_only=True)
class PodDefaults:
    """Settings for every component. A component's own take precedence."""

    labels: Mapping[str, str] = EMPTY
    annotations: Mapping[str, str] = EMPTY
    tolerations: tuple[Toleration, ...] = ()
    priority_class_name: str = ""


@frozen(kw_only=True)
class DriverPolicy:
    upgrade_policy: UpgradePolicy | None = None


@frozen(kw_only=True)
class DeviceSelection:
    node_name: Annotated[str, Schema(min_length=1)]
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
    workload_type: Annotated[str, Schema(enum=WORKLOADS)] = CONTAINER
    """What nodes serve, unless labelled `rebellions.ai/npu.workload.config`."""
    pod_defaults: PodDefaults | None = None
    device_plugin: components.DevicePlugin
    dra_kubelet_plugin: components.DraKubeletPlugin | None = None
    metrics_exporter: components.MetricsExporter
    npu_feature_discovery: components.FeatureDiscovery
    container_toolkit: components.ContainerToolkit
    sandbox_device_plugin: components.SandboxDevicePlugin
    vfio_manager: components.VfioManager
    validator: components.Validator | None = None
    driver: DriverPolicy
    rds: Rds | None = None

    @property
    def upgrades(self) -> UpgradePolicy:
        return self.driver.upgrade_policy or UpgradePolicy()

    @property
    def device_class(self) -> str:
        """The DRA class of NPUs in containers, whether or not our plugin serves it."""
        plugin = self.dra_kubelet_plugin or components.DraKubeletPlugin()
        return plugin.driver_name or components.DraKubeletPlugin().driver_name


_VM = "self.workloadType == 'vm-passthrough'"
_DRA = "(has(self.draKubeletPlugin) && self.draKubeletPlugin.enabled)"


@frozen(kw_only=True)
class ComponentStatus:
    name: str
    namespace: str
    state: State
    workload_type: str = ""
    desired: Int32 | None = None
    ready: Int32 | None = None
    message: str = ""


@frozen(kw_only=True)
class WorkloadStatus:
    type: str
    node_count: Int32
    component_count: Int32
    ready_count: Int32
    state: Literal["empty", "ready", "progressing", "uncovered"]
    message: str = ""


@frozen(kw_only=True)
class PolicyStatus:
    state: State | None = None
    namespace: str = ""
    """Where the operands run."""
    observed_generation: Annotated[int | None, Schema(format="int64")] = None
    components: tuple[ComponentStatus, ...] = ()
    workloads: tuple[WorkloadStatus, ...] = ()
    driver_upgrade: Progress | None = None
    conditions: Conditions = ()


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
        ],
    ),
):
    """What runs on the cluster's Rebellions NPU nodes. Only the oldest policy is active."""

    spec: Annotated[
        PolicySpec,
        Rule(
            f"!({_VM}) || self.vfioManager.enabled",
            "workloadType vm-passthrough needs vfioManager.enabled, to bind the NPUs to vfio-pci",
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
