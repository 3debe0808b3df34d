"""ServiceAccounts for pods, and what they may do."""

from collections.abc import Sequence

from ..kube import Manifest

GROUP = "rbac.authorization.k8s.io"
API_VERSION = f"{GROUP}/v1"


def rule(group: str, resources: str, verbs: str) -> Manifest:
    """Several resources or verbs are divided by spaces: `rule("", "nodes", "get list")`."""
    if "," in resources + verbs:
        raise ValueError(
            f"divide {resources!r} and {verbs!r} by spaces; with a comma, nothing matches"
        )
    return {"apiGroups": [group], "resources": resources.split(), "verbs": verbs.split()}


_USE_PRIVILEGED_SCC: Manifest = {
    **rule("security.openshift.io", "securitycontextconstraints", "use"),
    "resourceNames": ["privileged"],
}


def service_account(name: str, namespace: str) -> Manifest:
    """The account that `role` and `cluster_role` grant to."""
    metadata = {"name": name, "namespace": namespace}
    return {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}


def role(
    account: str,
    namespace: str,
    rules: Sequence[Manifest],
    *,
    openshift: bool = False,
    name: str = "",
    within: str = "",
) -> list[Manifest]:
    """A Role and its binding, by default named as the account; nothing without rules.

    With `openshift`, the account may also run privileged pods there. `within` is the Role's
    namespace, if it is not the account's.
    """
    rules = [*rules, _USE_PRIVILEGED_SCC] if openshift else rules
    metadata = {"name": name or account, "namespace": within or namespace}
    return _grant("Role", metadata, metadata, rules, account, namespace)


def cluster_role(
    account: str, namespace: str, rules: Sequence[Manifest], *, name: str = "", binding: str = ""
) -> list[Manifest]:
    """A ClusterRole and its binding, by default named as the account; nothing without rules."""
    metadata, of_binding = {"name": name or account}, {"name": binding or account}
    return _grant("ClusterRole", metadata, of_binding, rules, account, namespace)


def _grant(
    kind: str,
    metadata: Manifest,
    of_binding: Manifest,
    rules: Sequence[Manifest],
    account: str,
    namespace: str,
) -> list[Manifest]:
    if not rules:
        return []
    return [
        {"apiVersion": API_VERSION, "kind": kind, "metadata": dict(metadata), "rules": list(rules)},
        {
            "apiVersion": API_VERSION,
            "kind": f"{kind}Binding",
            "metadata": dict(of_binding),
            "roleRef": {"apiGroup": GROUP, "kind": kind, "name": metadata["name"]},
            "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": namespace}],
        },
    ]
