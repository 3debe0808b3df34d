"""Which objects a policy has, and which it should no longer have."""

from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from attrs import evolve, frozen

from rbln_operator import Context, Key, Resource, View
from rbln_operator.kinds import DaemonSet
from rbln_operator.kube import Manifest, metadata_of
from rbln_operator.runtime import Dependents

from ..api import RBLNClusterPolicy
from ..api.components import RollingUpdate
from ..operands import Operand, OperandInputs
from ..releases import Release

_RBAC = "rbac.authorization.k8s.io/v1"
_KINDS = {
    "DaemonSet": "apps/v1",
    "Service": "v1",
    "ConfigMap": "v1",
    "RoleBinding": _RBAC,
    "Role": _RBAC,
    "ServiceAccount": "v1",
    "ClusterRoleBinding": _RBAC,
    "ClusterRole": _RBAC,
    "DeviceClass": "resource.k8s.io/v1",
}
_CLUSTER_WIDE = {"ClusterRoleBinding", "ClusterRole", "DeviceClass"}
OPTIONAL_KIND = "DeviceClass"


class Name(NamedTuple):
    kind: str
    name: str

    @staticmethod
    def of(manifest: Manifest) -> "Name":
        return Name(manifest["kind"], manifest["metadata"]["name"])


OBSOLETE = (
    *(
        Name(kind, "rbln-daemon")
        for kind in ("DaemonSet", "Service", "RoleBinding", "Role", "ServiceAccount")
    ),
    Name("ConfigMap", "rbln-sandbox-device-plugin-config"),
)
"""What older releases of the vendor's operator made."""


@cache
def _dependents(namespace: str) -> Dependents:
    """The views select no label, because the vendor's objects have none."""
    kinds = (
        View(metadata_of(api_version, kind), namespace="" if kind in _CLUSTER_WIDE else namespace)
        for kind, api_version in _KINDS.items()
    )
    return Dependents(*kinds, singleton=True)


def views(namespace: str) -> dict[str, View[Resource]]:
    return {view.kind.kind: view for view in _dependents(namespace).views}


def is_of_a_policy(obj: Resource) -> bool:
    return obj.controller is not None and obj.controller.is_a(RBLNClusterPolicy)


@frozen
class Objects:
    """Each method raises `KubeError`, or `ValueError` for what only the user can put right."""

    ctx: Context
    policy: Resource
    inputs: OperandInputs
    release: Release
    daemon_sets: View[DaemonSet]

    async def prune(self, operand: Operand) -> None:
        """Remove what the operand could have but should not. Only what is cached is deleted."""
        inputs, daemon_set = self.inputs, Name("DaemonSet", operand.name)
        possible = [daemon_set, *self._support(operand, *self.release.namesakes(operand))]
        if any(name.kind == OPTIONAL_KIND for name in possible):
            # Their names come from the spec, which may have said otherwise before.
            classes = self.ctx.cache.all(self._optional_view)
            possible += (Name(OPTIONAL_KIND, each.name) for each in classes)
        wanted = {daemon_set, *map(Name.of, operand.support(inputs))}
        await self.remove(
            n for n in possible if n not in wanted or not operand.enabled(inputs.spec)
        )

    async def retire(self, operand: Operand) -> None:
        """Remove another release's operand. Its DaemonSet stays for as long as its pods do."""
        if (found := self.daemon_set_of(operand)) is None:
            await self.remove(self._support(operand))
        elif not found.terminating and (is_of_a_policy(found) or found.controller is None):
            await self.ctx.client.delete(found, propagation="Foreground")

    async def apply(self, operand: Operand) -> None:
        # The strategy comes first, or a new template would roll out by the former one.
        await self._keep_strategy(operand)
        for each in operand.objects(self.inputs):
            if each["kind"] == OPTIONAL_KIND and (why := self.ctx.cache.error(self._optional_view)):
                raise ValueError(f"DRA needs Kubernetes 1.34 or later, and its API: {why}")
            await _dependents(self.inputs.namespace).apply(self.ctx, self.policy, each)

    def daemon_set_of(self, operand: Operand) -> DaemonSet | None:
        return self.ctx.cache.get(self.daemon_sets, Key(self.inputs.namespace, operand.name))

    async def _keep_strategy(self, operand: Operand) -> None:
        """The strategy is patched: what an apply has set goes when the next one leaves it out."""
        settings, found = operand.settings(self.inputs.spec), self.daemon_set_of(operand)
        if not (found and settings and settings.enabled and (wanted := settings.update_strategy)):
            return
        most = (wanted.rolling_update or RollingUpdate()).max_unavailable
        rolling = {} if wanted.type == "OnDelete" else {"maxUnavailable": most, "maxSurge": 0}
        as_text = {name: str(value) for name, value in rolling.items()}
        if (found.update_strategy, found.rolling_update) != (wanted.type, as_text):
            strategy = {"type": wanted.type, "rollingUpdate": rolling or None}
            await self.ctx.client.patch(found, {"spec": {"updateStrategy": strategy}})

    def _support(self, *operands: Operand) -> list[Name]:
        inputs = evolve(self.inputs, openshift=True)
        return [Name.of(each) for operand in operands for each in operand.support(inputs)]

    async def remove(self, names: Iterable[Name]) -> None:
        for kind, name in names:
            await _dependents(self.inputs.namespace).remove(self.ctx, self.policy, kind, name)

    @property
    def _optional_view(self) -> View[Resource]:
        return views(self.inputs.namespace)[OPTIONAL_KIND]
