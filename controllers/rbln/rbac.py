"""ServiceAccounts for our pods, and what they may do."""

from rbln_operator.manifests import cluster_role, role, rule, service_account

__all__ = ["API_VERSION", "cluster_role", "role", "rule", "service_account"]

API_VERSION = "rbac.authorization.k8s.io/v1"
