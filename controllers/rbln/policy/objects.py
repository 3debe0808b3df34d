"""The one way in which the policy's objects are applied, adopted, repaired and removed."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from attrs import evolve, frozen

from rbln_operator import Context, Key, Resource, View
from rbln_operator.kube import Invalid, Manifest, owned_by

from .. import rbac
from ..api import RBLNClusterPolicy
from ..operands import Operand, Site
from .adoption import Written, adopt, written

_NAMESPACED = {
    "DaemonSet": "apps/v1",
    "Service": "v1",
    "ConfigMap": "v1",
    "RoleBinding": rbac.API_VERSION,
    "Role": rbac.API_VERSION,
    "ServiceAccount": "v1",
}
_CLUSTER_WIDE = {
    "ClusterRoleBinding": rbac.API_VERSION,
    "ClusterRole": rbac.API_VERSION,
    "DeviceClass": "resource.k8s.io/v1",
}
OPTIONAL_KIND = "DeviceClass"
_IMMUTABLE_FIELDS = {"spec.selector", "roleRef"}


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
def views(namespace: str) -> Mapping[str, View[Written]]:
    """By kind. They select no label, because the vendor's objects have none."""
    return {
        kind: View(written(api_version, kind), namespace=namespace if kind in _NAMESPACED else "")
        for kind, api_version in (_NAMESPACED | _CLUSTER_WIDE).items()
    }


def is_of_a_policy(obj: Resource) -> bool:
    return obj.controller is not None and obj.controller.is_a(RBLNClusterPolicy)


@frozen
class Objects:
    """Each method raises `KubeError`, or `ValueError` for what only the user can put right."""

    ctx: Context
    policy: Resource
    site: Site

    async def prune(self, operand: Operand) -> None:
        """Remove what the operand could have but should not. Only what is cached is deleted."""
        site, daemon_set = self.site, Name("DaemonSet", operand.name)
        possible = [daemon_set, *map(Name.of, operand.support(evolve(site, openshift=True)))]
        if any(name.kind == OPTIONAL_KIND for name in possible):
            # Their names come from the spec, which may have said otherwise before.
            classes = self.ctx.cache.all(self._view(OPTIONAL_KIND))
            possible += (Name(OPTIONAL_KIND, each.name) for each in classes)
        wanted = {daemon_set, *map(Name.of, operand.support(site))}
        await self.remove(n for n in possible if n not in wanted or not operand.enabled(site.spec))

    async def remove(self, names: Iterable[Name]) -> None:
        for kind, name in names:
            view = self._view(kind)
            obj = self.ctx.cache.get(view, Key(view.namespace, name))
            if obj is None or obj.terminating:
                continue
            # Outside our namespace, a name alone may be that of a plugin installed by hand.
            if is_of_a_policy(obj) or (obj.namespace and obj.controller is None):
                await self.ctx.client.delete(obj)
                self.ctx.log.info("Removed an object", kind=kind, object=str(obj.key))

    async def apply_all(self, manifests: Sequence[Manifest]) -> None:
        for manifest in manifests:
            view = self._view(manifest["kind"])
            if view.kind.kind == OPTIONAL_KIND and (error := self.ctx.cache.error(view)):
                raise ValueError(f"DRA needs Kubernetes 1.34 or later, and its API: {error}")
            await self.apply(manifest, view)

    async def apply(self, manifest: Manifest, view: View[Written]) -> None:
        """Make the object so. One that is as we left it costs no request."""
        client, metadata = self.ctx.client, manifest["metadata"]
        found = self.ctx.cache.get(view, Key(metadata.get("namespace") or "", metadata["name"]))
        if found and (owner := found.controller) and not is_of_a_policy(found):
            raise ValueError(
                f"{found.kind} {found.key} is controlled by {owner.kind} {owner.name}; "
                "remove it there, or delete it"
            )
        if found and found.terminating:
            return  # its end wakes us
        try:
            if found and await adopt(client, found):
                # The object looks unchanged, so `ctx.apply` might not ask.
                await client.apply(owned_by(manifest, self.policy))
            await self.ctx.apply(manifest, owner=self.policy)
        except Invalid as error:
            fields = {cause.field for cause in error.causes}
            if not (found and fields and fields <= _IMMUTABLE_FIELDS):
                raise
            await client.delete(found)
            await self.ctx.apply(manifest, owner=self.policy)

    def _view(self, kind: str) -> View[Written]:
        return views(self.site.namespace)[kind]
