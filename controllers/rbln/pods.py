"""Pieces of the pods that we run: the library's, and what is RBLN's own."""

from rbln_operator.manifests import (
    HostPathType,
    MountPropagation,
    field_env,
    host_path,
    image_reference,
    literal_env,
    merge_env,
    mount,
    privileged,
    pull_policy,
    pull_secrets,
    with_default_requests,
)

from . import names

__all__ = [
    "NAMESPACE",
    "NODE_IP",
    "NODE_NAME",
    "OPERATOR_NAMESPACE",
    "HostPathType",
    "MountPropagation",
    "field_env",
    "host_path",
    "image_reference",
    "labels",
    "literal_env",
    "merge_env",
    "mount",
    "privileged",
    "pull_policy",
    "pull_secrets",
    "with_default_requests",
]

NODE_NAME = field_env("NODE_NAME", "spec.nodeName")
NODE_IP = field_env("NODE_IP", "status.hostIP")
NAMESPACE = field_env("NAMESPACE", "metadata.namespace")
OPERATOR_NAMESPACE = field_env("OPERATOR_NAMESPACE", "metadata.namespace")


def labels(component: str) -> dict[str, str]:
    """What a component's DaemonSet selects its pods by, which can never change."""
    return {names.APP_LABEL: names.APP, names.COMPONENT: component}
