"""The parts of RBLNClusterPolicy's spec that each configure one operand."""

from collections.abc import Mapping
from typing import Annotated, Literal

from attrs import frozen

from rbln_operator.kinds import Affinity, EnvVar, ResourceRequirements, Toleration
from rbln_operator.kube import EMPTY, Schema

from .common import ImageName, Int32, PullPolicy

_GO_DURATION = r"^(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|ms|s|m|h))+)$"


@frozen(kw_only=True)
class Logging:
    """What the component logs. Its image defaults to `info` and `json`."""

    level: Literal["error", "warning", "warn", "info", "debug"] | None = None
    format: Literal["json", "text"] | None = None


@frozen(kw_only=True)
class Component:
    enabled: bool = True
    registry: str = "docker.io"
    image: ImageName
    version: str = "latest"
    """A tag or a `sha256:` digest. `latest` is always pulled."""
    image_pull_policy: PullPolicy = "IfNotPresent"
    image_pull_secrets: tuple[str, ...] = ()
    """Names of Secrets in the operator's namespace."""
    resources: ResourceRequirements | None = None
    """For the main container. Requests default to 250m of CPU and 40Mi of memory."""
    labels: Mapping[str, str] = EMPTY
    annotations: Mapping[str, str] = EMPTY
    affinity: Affinity | None = None
    tolerations: tuple[Toleration, ...] = ()
    """If given, these replace those of `podDefaults`."""


@frozen(kw_only=True)
class DevicePlugin(Component):
    """Advertises NPUs to the kubelet as `rebellions.ai/npu`."""

    image: ImageName = "rebellions/k8s-device-plugin"
    use_generic_resource_name: bool = True
    """If off, only the product-specific resource names are advertised."""
    otlp_endpoint: str = ""
    """Where to send traces: `host:port` or a URL."""
    logging: Logging | None = None


@frozen(kw_only=True)
class DraKubeletPlugin(Component):
    """Offers NPUs through Dynamic Resource Allocation, in place of both device plugins."""

    enabled: bool = False
    image: ImageName = "rebellions/k8s-dra-driver-npu"
    driver_name: str = "npu.rebellions.ai"
    """The DRA driver's name, and its DeviceClass's."""
    kubelet_registrar_directory_path: str = "/var/lib/kubelet/plugins_registry"
    kubelet_plugins_directory_path: str = "/var/lib/kubelet/plugins"
    healthcheck_port: Int32 = 51515
    """For the liveness probe; 0 or less turns it off."""
    logging: Logging | None = None


@frozen(kw_only=True)
class MetricsExporter(Component):
    """Serves the NPUs' metrics to Prometheus."""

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
    refresh_interval: Annotated[str | None, Schema(pattern=_GO_DURATION)] = None
    """How often the CDI spec is refreshed, such as `1m30s`. Default `5s`; `0s` is never."""


@frozen(kw_only=True)
class SandboxDevicePlugin(Component):
    """Advertises NPUs that are bound to vfio-pci, for virtual machines."""

    image: ImageName = "rebellions/sandbox-device-plugin"
    logging: Logging | None = None


@frozen(kw_only=True)
class VfioDriverManager:
    """The init container that clears a node before its NPUs are rebound."""

    registry: str = "docker.io"
    image: ImageName = "rebellions/rbln-k8s-driver-manager"
    version: str = "latest"
    image_pull_policy: PullPolicy = "IfNotPresent"
    env: tuple[EnvVar, ...] = ()


@frozen(kw_only=True)
class VfioManager(Component):
    """Binds NPUs to vfio-pci, for virtual machines."""

    image: ImageName = "rebellions/rbln-vfio-manager"
    driver_manager: VfioDriverManager | None = None


@frozen(kw_only=True)
class Check:
    env: tuple[EnvVar, ...] = ()
    """Laid over the validator's `env` for this check."""


@frozen(kw_only=True)
class Validator:
    """Proves on each node that driver and toolkit work. Other pods wait with its image too."""

    registry: str = "docker.io"
    image: ImageName = "rebellions/rbln-npu-operator-validator"
    version: str = "v0.6.0"
    image_pull_policy: PullPolicy = "IfNotPresent"
    image_pull_secrets: tuple[str, ...] = ()
    resources: ResourceRequirements | None = None
    env: tuple[EnvVar, ...] = ()
    driver: Check | None = None
    toolkit: Check | None = None
