"""What tells the API server to call an operator's webhooks."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from attrs import frozen

from ..kube import Manifest, Resource, Unstructured
from ..kube._crd import is_cluster_scoped, resource_name
from ..kube._resource import group_of
from ._admission import Defaulter, Validator, _Hook
from ._versions import Versions

Place: TypeAlias = Callable[[str], Manifest]
"""From a webhook's path to its `clientConfig`."""

_API_VERSION = "admissionregistration.k8s.io/v1"
CONFIGURATIONS: dict[type[_Hook[Any]], type[Unstructured]] = {
    Defaulter: Unstructured.of(_API_VERSION, "MutatingWebhookConfiguration"),
    Validator: Unstructured.of(_API_VERSION, "ValidatingWebhookConfiguration"),
}


@frozen(kw_only=True)
class Wiring:
    """An operator's webhooks, and which writes they are for."""

    name: str
    hooks: Sequence[_Hook[Any]]
    versions: Sequence[Versions]
    own_kinds: Sequence[type[Resource]]
    namespaces: tuple[str, ...] | None = None

    @property
    def needs_server(self) -> bool:
        return bool(self.hooks or self.versions)

    def is_ours(self, kind: type[Resource]) -> bool:
        return self.defined(kind) is not None

    def defined(self, kind: type[Resource]) -> type[Resource] | None:
        """The class that makes this kind's CRD, if the operator has one."""
        alike = (each for each in self.own_kinds if each.kind == kind.kind)
        group = group_of(kind.api_version)
        return next((each for each in alike if group_of(each.api_version) == group), None)

    def plural(self, kind: type[Resource]) -> str:
        return resource_name(self.defined(kind) or kind, is_ours=self.is_ours(kind))

    def is_cluster_scoped(self, kind: type[Resource]) -> bool:
        return is_cluster_scoped(self.defined(kind) or kind)

    def cluster_wide_name(self, home: str) -> str:
        """One for each installation, or a second in another namespace would take the first's."""
        return self.name if home == self.name else f"{home}.{self.name}"

    def entries(self, place: Place, home: str = "") -> dict[type[Unstructured], list[Manifest]]:
        """By the kind of configuration, its `webhooks`. `home` is the operator's namespace."""
        return {
            kind: entries
            for sort, kind in CONFIGURATIONS.items()
            if (entries := [self._entry(h, place, home) for h in self.hooks if isinstance(h, sort)])
        }

    def _entry(self, hook: _Hook[Any], place: Place, home: str) -> Manifest:
        kind = hook._view.kind
        group, _, version = kind.api_version.rpartition("/")
        rule = {"apiGroups": [group], "apiVersions": [version], "resources": [self.plural(kind)]}
        return {
            "name": f"{hook.name}.{hook._action}.{self.name}",
            "clientConfig": place(hook.path),
            "rules": [{**rule, "operations": list(hook._operations)}],
            "namespaceSelector": self._namespaces(hook, home),
            "objectSelector": hook._selector or None,
            "failurePolicy": hook._on_failure,
            "timeoutSeconds": hook._timeout,
            "sideEffects": "NoneOnDryRun",
            "admissionReviewVersions": ["v1"],
        }

    def _namespaces(self, hook: _Hook[Any], home: str) -> Manifest | None:
        """With no replica up, a webhook for pods would keep its own pods from starting."""
        view = hook._view
        if self.is_cluster_scoped(view.kind):
            return None
        spared = set() if self.is_ours(view.kind) or view._places else {"kube-system", home} - {""}
        terms = [
            {"key": "kubernetes.io/metadata.name", "operator": operator, "values": sorted(names)}
            for operator, names in (("In", view._places or self.namespaces), ("NotIn", spared))
            if names
        ]
        return {"matchExpressions": terms} if terms else None


def configuration(kind: type[Unstructured], name: str, entries: Sequence[Manifest]) -> Manifest:
    return {
        "apiVersion": _API_VERSION,
        "kind": kind.kind,
        "metadata": {"name": name},
        "webhooks": entries,
    }
