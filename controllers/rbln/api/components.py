"""The parts of RBLNClusterPolicy's spec that each configure one operand."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypeAlias

from attrs import frozen

from rbln_operator.kinds import Affinity, EnvVar, ResourceRequirements, Toleration
from rbln_operator.kube import EMPTY, Rule, Schema

from .common import ImageName, Int32, PullPolicy, refused

_GO_DURATION = r"^(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|ms|s|m|h))+)$"
_DNS_NAME = r"^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)?$"

Block: TypeAlias = Mapping[str, Any] | None
"""The type of a refused field that held an object."""

_ResourceList: TypeAlias = Annotated[
    tuple[Mapping[str, Any], ...] | None,
    refused("resourceList was removed, as the plugin now names its resources itself; remove it"),
]
_Args: TypeAlias = Annotated[
    tuple[str, ...] | None, refused("args was removed; remove it, and give settings in env")
]


@frozen(kw_only=True)
class Logging:
    """What the component logs."""

    level: Literal["error", "warning", "warn", "info", "debug"] | None = None
    """The least severe level that is logged. Unset, the image uses `info`."""
    format: Literal["json", "text"] | None = None
    """How a record is written. Unset, the image uses `json`."""


@frozen(kw_only=True)
class RollingUpdate:
    """Not with `OnDelete`."""

    max_unavailable: Annotated[
        int | str, Schema(minimum=1, maximum=2**31 - 1, pattern="^([1-9][0-9]?|100)%$")
    ] = 1
    """How many of the pods may be down at once: a number from 1, or from `1%` to `100%`."""


@frozen(kw_only=True)
class UpdateStrategy:
    """How the pods are replaced. Unset, the DaemonSet keeps the strategy that it has."""

    type: Literal["RollingUpdate", "OnDelete"] = "RollingUpdate"
    """With `OnDelete` a pod stays until it is deleted, or its node's driver pod starts."""
    rolling_update: Annotated[RollingUpdate | None, Schema(nullable=True)] = None


_UpdateStrategy: TypeAlias = Annotated[
    UpdateStrategy | None,
    Schema(nullable=True),  # as in the vendor's samples; no rule is asked about a null
    Rule(
        "self.type != 'OnDelete' || !has(self.rollingUpdate)",
        "rollingUpdate has no meaning with the type OnDelete; remove it",
    ),
]


@frozen(kw_only=True)
class Component:
    enabled: bool = True
    """Turning it off deletes the component's DaemonSet and its other objects."""
    registry: str = "docker.io"
    """The host, perhaps with a port and a path, that the image is pulled from."""
    image: ImageName
    """The repository within the registry."""
    version: str = "latest"
    """A tag, in quotes if it looks like a number, or a `sha256:` digest."""
    image_pull_policy: PullPolicy = "IfNotPresent"
    """When the kubelet pulls the image. The version `latest` is always pulled."""
    image_pull_secrets: tuple[str, ...] = ()
    """Names of Secrets in the operator's namespace. A pod that waits with the validator's image
    gets the validator's too."""
    resources: ResourceRequirements | None = None
    """For the main container. Requests default to 250m of CPU and 40Mi of memory."""
    labels: Mapping[str, str] = EMPTY
    """For the DaemonSet and its pods, laid over those of `podDefaults`."""
    annotations: Mapping[str, str] = EMPTY
    """For the DaemonSet and its pods, laid over those of `podDefaults`."""
    affinity: Affinity | None = None
    """Narrows where the pods run, among the nodes that have the component's deploy label."""
    tolerations: tuple[Toleration, ...] = ()
    """If given, these replace those of `podDefaults`."""
    update_strategy: _UpdateStrategy = None

    priority_class_name: Annotated[
        str | None, refused("priorityClassName has moved; set spec.podDefaults.priorityClassName")
    ] = None


@frozen(kw_only=True)
class DevicePlugin(Component):
    """Advertises NPUs to the kubelet as `rebellions.ai/npu`."""

    image: ImageName = "rebellions/k8s-device-plugin"
    use_generic_resource_name: bool = True
    """If off, only the product-specific resource names are advertised. Only in release 0.6."""
    otlp_endpoint: str = ""
    """Where to send traces: `host:port` or a URL. Empty: no tracing."""
    logging: Logging | None = None

    resource_list: _ResourceList = None
    host_bin_path: Annotated[
        str | None, refused("hostBinPath was removed, as the path is now fixed; remove it")
    ] = None


@frozen(kw_only=True)
class DraKubeletPlugin(Component):
    """Offers NPUs through Dynamic Resource Allocation, in place of both device plugins.

    It needs Kubernetes 1.34 or later.
    """

    enabled: bool = False
    """Needs `devicePlugin` and `sandboxDevicePlugin` off. Turning it off deletes the DaemonSet
    and the DeviceClasses."""
    image: ImageName = "rebellions/k8s-dra-driver-npu"
    driver_name: Annotated[str, Schema(pattern=_DNS_NAME, max_length=63)] = "npu.rebellions.ai"
    """The DRA driver's name, and its DeviceClass's. The class for VMs has `vfio-` before it.
    Only in release 0.6."""
    kubelet_registrar_directory_path: str = "/var/lib/kubelet/plugins_registry"
    """The host directory in which the kubelet looks for plugins to register."""
    kubelet_plugins_directory_path: str = "/var/lib/kubelet/plugins"
    """The host directory in which the kubelet's plugins keep their sockets and state."""
    healthcheck_port: Int32 = 51515
    """For the liveness probe; 0 or less turns it off."""
    logging: Logging | None = None


@frozen(kw_only=True)
class MetricsExporter(Component):
    """Serves the NPUs' metrics to Prometheus, on port 9090."""

    image: ImageName = "rebellions/rbln-metrics-exporter"
    logging: Logging | None = None


@frozen(kw_only=True)
class FeatureDiscovery(Component):
    """Labels nodes with their NPUs' product, count and driver version."""

    image: ImageName = "rebellions/rbln-npu-feature-discovery"
    logging: Logging | None = None


@frozen(kw_only=True)
class ContainerToolkit(Component):
    """Writes the CDI spec and sets up the container runtime, which it may restart."""

    image: ImageName = "rebellions/rbln-container-toolkit"
    env: tuple[EnvVar, ...] = ()
    """For the toolkit. Where the runtime keeps its files elsewhere, as on k3s, give their paths
    on the host in `RBLN_CTK_DAEMON_SOCKET` and `RBLN_CTK_DAEMON_CONFIG_PATH`."""
    refresh_interval: Annotated[str | None, Schema(pattern=_GO_DURATION)] = None
    """How often the CDI spec is refreshed, such as `1m30s`. Default `5s`; `0s` is never."""

    args: _Args = None


@frozen(kw_only=True)
class SandboxDevicePlugin(Component):
    """Advertises NPUs that are bound to vfio-pci, for virtual machines."""

    image: ImageName = "rebellions/sandbox-device-plugin"
    logging: Logging | None = None

    resource_list: _ResourceList = None
    vfio_checker: Annotated[
        Block, refused("vfioChecker was removed, as the validator now checks that; remove it")
    ] = None


@frozen(kw_only=True)
class VfioDriverManager:
    """The init container that clears a node before its NPUs are rebound."""

    registry: str = "docker.io"
    """The host, perhaps with a port and a path, that the image is pulled from."""
    image: ImageName = "rebellions/rbln-k8s-driver-manager"
    """The repository within the registry."""
    version: str = "latest"
    """A tag, in quotes if it looks like a number, or a `sha256:` digest."""
    image_pull_policy: PullPolicy = "IfNotPresent"
    """When the kubelet pulls the image. The version `latest` is always pulled."""
    env: tuple[EnvVar, ...] = ()
    """Laid over the variables that the operator sets."""


@frozen(kw_only=True)
class VfioManager(Component):
    """Binds NPUs to vfio-pci, for virtual machines. Only in release 0.6."""

    image: ImageName = "rebellions/rbln-vfio-manager"
    resources: ResourceRequirements | None = None
    """For the main container. Requests default to 100m of CPU and 200Mi of memory."""
    driver_manager: VfioDriverManager | None = None


@frozen(kw_only=True)
class DeviceConfigManager(Component):
    """Partitions NPUs, and binds them for their workload. With it, the policy is of release 0.7."""

    enabled: bool = False
    """Virtual machines need it. Turning it off deletes its DaemonSet and its other objects."""
    image: ImageName = "rebellions/k8s-device-config-manager"
    env: tuple[EnvVar, ...] = ()
    """Laid over the variables that the operator sets."""
    logging: Logging | None = None


@frozen(kw_only=True)
class Check:
    env: tuple[EnvVar, ...] = ()
    """Laid over the validator's `env` for this check."""


@frozen(kw_only=True)
class Validator:
    """Proves on each node that driver and toolkit work. Other pods wait with its image too."""

    registry: str = "docker.io"
    """The host, perhaps with a port and a path, that the image is pulled from."""
    image: ImageName = "rebellions/rbln-npu-operator-validator"
    """The repository within the registry."""
    version: str = "v0.6.0"
    """A version of the vendor's operator, or a `sha256:` digest. From `v0.7.0` on, the policy is
    of release 0.7. With `deviceConfigManager`, an earlier one is refused, the default included."""
    image_pull_policy: PullPolicy = "IfNotPresent"
    """When the kubelet pulls the image. The version `latest` is always pulled."""
    image_pull_secrets: tuple[str, ...] = ()
    """Names of Secrets in the operator's namespace, for every pod that uses this image."""
    resources: ResourceRequirements | None = None
    """For the main container. If given, requests default to 250m of CPU and 40Mi of memory."""
    env: tuple[EnvVar, ...] = ()
    """For the driver check, the toolkit check and the main container."""
    driver: Check | None = None
    """The check that a driver is installed, on the host or by a driver pod."""
    toolkit: Check | None = None
    """The check that the container toolkit has written a CDI spec."""
    update_strategy: _UpdateStrategy = None

    args: _Args = None
    plugin: Annotated[Block, refused("plugin was removed with its check; remove it")] = None
    vfio_pci: Annotated[
        Block,
        Schema(name="vfioPCI"),
        refused("vfioPCI was removed, as that check has no settings; remove it"),
    ] = None
