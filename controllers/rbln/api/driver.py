"""RBLNDriver: which driver version runs on which nodes."""

from collections.abc import Mapping
from typing import Annotated, Literal, TypeAlias

from attrs import frozen

from rbln_operator import Resource
from rbln_operator.kinds import EnvVar, ResourceRequirements, Toleration
from rbln_operator.kube import EMPTY, Column, Conditions, Definition, Schema

from .common import ImageName, Int32, PullPolicy, State

PoolState: TypeAlias = Literal["ready", "progressing"]


@frozen(kw_only=True)
class ManagerSpec:
    """The image of the init container that prepares a node for its driver."""

    registry: str = "docker.io"
    image: ImageName = "rebellions/rbln-k8s-driver-manager"
    version: str = "latest"
    """A tag, v0.3.0 or later, or a `sha256:` digest."""
    image_pull_policy: PullPolicy = "IfNotPresent"
    image_pull_secrets: tuple[str, ...] = ()


@frozen(kw_only=True)
class SmdSpec:
    """The image of the system management daemon (RSMD). Its tag is the driver's version."""

    registry: str = "docker.io"
    image: ImageName = "rebellions/rbln-smd"


@frozen(kw_only=True)
class DriverSpec:
    registry: str = "repo.rebellions.ai"
    image: str = "rebellions/rbln-driver"
    """The repository, without the NPU family, which goes in before its last segment."""
    version: str = ""
    """The driver's version, in quotes. Changing it starts a rollout."""
    image_pull_policy: PullPolicy = "IfNotPresent"
    image_pull_secrets: tuple[str, ...] = ()
    """Names of Secrets in the operator's namespace."""
    node_selector: Annotated[Mapping[str, str], Schema(map_type="atomic")] = EMPTY
    """Which nodes to serve. The most specific selector wins; an empty one is the fallback."""
    tolerations: tuple[Toleration, ...] = ()
    annotations: Mapping[str, str] = EMPTY
    """For the driver's DaemonSets, not their pods."""
    priority_class_name: str = "system-node-critical"
    resources: ResourceRequirements | None = None
    """For the driver container. Requests default to 250m of CPU and 40Mi of memory."""
    env: tuple[EnvVar, ...] = ()
    """For the driver container."""
    manager: ManagerSpec = ManagerSpec()
    smd: SmdSpec = SmdSpec()


@frozen(kw_only=True)
class SmdStatus:
    desired: Int32
    ready: Int32
    state: PoolState


@frozen(kw_only=True)
class PoolStatus:
    name: str
    """The DaemonSet of the nodes that share an NPU family, an OS and a kernel."""
    desired: Int32
    ready: Int32
    state: PoolState


@frozen(kw_only=True)
class DriverStatus:
    state: State | None = None
    namespace: str = ""
    desired_nodes: Int32 | None = None
    ready_nodes: Int32 | None = None
    node_pools: tuple[PoolStatus, ...] | None = None
    smd: SmdStatus | None = None
    conditions: Conditions = ()
    warned_of: tuple[str, ...] = ()
    """The Ready reasons that have had their one Warning event for the present generation."""


class RBLNDriver(
    Resource,
    api_version="rebellions.ai/v1alpha1",
    definition=Definition(
        scope="Cluster",
        columns=[
            Column("Status", ".status.state"),
            Column("Ready", ".status.readyNodes", "integer"),
            Column("Desired", ".status.desiredNodes", "integer"),
            Column("Age", ".metadata.creationTimestamp", "date"),
        ],
    ),
):
    """A version of the Rebellions NPU driver, and the nodes that run it."""

    spec: DriverSpec = DriverSpec()
    status: DriverStatus | None = None
