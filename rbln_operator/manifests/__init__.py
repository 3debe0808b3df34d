"""Builders for the pods that an operator runs on nodes, and for what those pods may do."""

from ._pods import (
    HostPathType,
    Propagation,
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

__all__ = [
    "HostPathType",
    "Propagation",
    "cluster_role",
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
    "with_default_requests",
]
