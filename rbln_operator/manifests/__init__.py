"""Builders for the pods that an operator runs on nodes, and for what those pods may do."""

from ._pods import (
    HostPathType,
    MountPropagation,
    daemon_set,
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
from ._rbac import cluster_role, role, rule, service_account
from ._yaml import to_yaml

__all__ = [
    "HostPathType",
    "MountPropagation",
    "cluster_role",
    "daemon_set",
    "field_env",
    "host_path",
    "image_reference",
    "literal_env",
    "merge_env",
    "mount",
    "privileged",
    "pull_policy",
    "pull_secrets",
    "role",
    "rule",
    "service_account",
    "to_yaml",
    "with_default_requests",
]
