"""What the pods of drivers and operands have in common."""

from collections.abc import Sequence
from typing import NamedTuple

from attrs import frozen

from rbln_operator.kinds import EnvVar
from rbln_operator.kube import Manifest
from rbln_operator.manifests import (
    HostPathType,
    MountPropagation,
    cluster_role,
    field_env,
    host_path,
    literal_env,
    mount,
    role,
    rule,
)

from . import names

NODE_NAME = field_env("NODE_NAME", "spec.nodeName")
NODE_IP = field_env("NODE_IP", "status.hostIP")
NAMESPACE = field_env("NAMESPACE", "metadata.namespace")
OPERATOR_NAMESPACE = field_env("OPERATOR_NAMESPACE", "metadata.namespace")
WHEREABOUTS = (NODE_NAME, OPERATOR_NAMESPACE)
"""What the validator's program needs to find its node's driver pod, besides a `reader`."""


class Mount(NamedTuple):
    """A mount with its volume, so that a pod has exactly the volumes that it uses."""

    volume: Manifest
    mount: Manifest


@frozen
class HostPath:
    name: str
    path: str
    type: HostPathType = "Directory"

    @property
    def volume(self) -> Manifest:
        return host_path(self.name, self.path, self.type)

    def mount(
        self,
        at: str = "",
        *,
        read_only: bool = False,
        propagation: MountPropagation | None = None,
    ) -> Mount:
        """By default, at the path that it has on the host."""
        return Mount(
            self.volume,
            mount(self.name, at or self.path, read_only=read_only, propagation=propagation),
        )


VALIDATIONS = HostPath("run-rbln-validations", "/run/rbln/validations", "DirectoryOrCreate")
"""The files by which a node's pods tell each other that it is their turn to start."""


def labels(component: str) -> dict[str, str]:
    """What a component's DaemonSet selects its pods by, which can never change."""
    return {names.APP_LABEL: names.APP, names.COMPONENT: component}


def reader(
    name: str, account: str, namespace: str, further: Sequence[Manifest] = ()
) -> list[Manifest]:
    """Lets the account read its node, and list the pods of the namespace."""
    of_cluster = [rule("", "nodes", "get"), *further]
    return [
        *cluster_role(account, namespace, of_cluster, name=name, binding=name),
        *role(account, namespace, [rule("", "pods", "list")], name=name),
    ]


def eviction_env(*, force: bool, delete_empty_dirs: bool, device_class: str) -> list[EnvVar]:
    """How a driver manager is to empty its node."""
    return literal_env(
        ENABLE_NPU_POD_EVICTION=True,
        NPU_POD_EVICTION_FORCE=force,
        NPU_POD_EVICTION_DELETE_EMPTYDIR_DATA=delete_empty_dirs,
        NPU_POD_EVICTION_DEVICE_CLASS=device_class,
    )
