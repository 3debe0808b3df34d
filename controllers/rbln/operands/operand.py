"""How an operand is declared, and the objects that follow from a declaration."""

from collections.abc import Callable, Sequence
from typing import Protocol

from attrs import frozen

from rbln_operator.kinds import EnvVar, ResourceRequirements
from rbln_operator.kube import EMPTY, Manifest
from rbln_operator.manifests import (
    cluster_role,
    image_reference,
    merge_env,
    privileged,
    pull_policy,
    pull_secrets,
    role,
    service_account,
)

from .. import names, pods
from ..api.components import Component, Validator
from ..api.policy import CONTAINER, PodDefaults, PolicySpec
from ..pods import Mount

ALL_WORKLOADS = "all"


@frozen(kw_only=True)
class Site:
    """All that the operands' objects depend on."""

    spec: PolicySpec
    namespace: str
    openshift: bool = False
    runtime: str = "containerd"

    @property
    def validator(self) -> Validator:
        return self.spec.validator or Validator()


class Image(Protocol):
    @property
    def registry(self) -> str: ...
    @property
    def image(self) -> str: ...
    @property
    def version(self) -> str: ...
    @property
    def image_pull_policy(self) -> str: ...


@frozen(kw_only=True)
class Container:
    name: str = ""
    """Default: the operand's."""
    image: Image
    command: Sequence[str] = ()
    args: Sequence[str] = ()
    env: Sequence[EnvVar] = ()
    mounts: Sequence[Mount] = ()
    resources: ResourceRequirements | None = None
    security: Manifest = privileged()
    more: Manifest = EMPTY
    """Further fields, by Kubernetes' names."""

    def manifest(self, default_name: str) -> Manifest:
        image = self.image
        return {
            "name": self.name or default_name,
            "image": image_reference(image.registry, image.image, image.version),
            "imagePullPolicy": pull_policy(image.version, image.image_pull_policy),
            "command": self.command or None,
            "args": self.args or None,
            "env": merge_env(self.env) or None,
            "resources": self.resources,
            "securityContext": self.security,
            "volumeMounts": [each.mount for each in self.mounts],
            **self.more,
        }


@frozen(kw_only=True)
class Pod:
    init: Sequence[Container]
    main: Container
    more: Manifest = EMPTY
    """Further fields of the pod's spec, by Kubernetes' names."""


@frozen(kw_only=True)
class Operand:
    """A DaemonSet on the nodes labelled `npu.deploy.<id>=true`, and what its pods need."""

    id: str
    workload: str = CONTAINER
    settings: Callable[[PolicySpec], Component | None]
    pod: Callable[[Site], Pod]
    """Raises `ValueError`, naming the field, if the spec cannot be served."""
    rules: Sequence[Manifest] = ()
    cluster_rules: Sequence[Manifest] = ()
    cluster_role: str = ""
    cluster_binding: str = ""
    extras: Callable[[Site], Sequence[Manifest]] = lambda _: ()

    @property
    def name(self) -> str:
        return f"rbln-{self.id}"

    def enabled(self, spec: PolicySpec) -> bool:
        settings = self.settings(spec)
        return settings is not None and settings.enabled

    def objects(self, site: Site) -> list[Manifest]:
        """All that should exist, the DaemonSet last; nothing if the operand is disabled."""
        settings = self.settings(site.spec)
        if settings is None or not settings.enabled:
            return []
        return [*self.support(site), self._daemon_set(settings, site)]

    def support(self, site: Site) -> list[Manifest]:
        """The objects besides the DaemonSet, whether or not the operand is enabled."""
        return [
            service_account(self.name, site.namespace),
            *role(self.name, site.namespace, self.rules, openshift=site.openshift),
            *cluster_role(
                self.name,
                site.namespace,
                self.cluster_rules,
                name=self.cluster_role,
                binding=self.cluster_binding,
            ),
            *self.extras(site),
        ]

    def _daemon_set(self, settings: Component, site: Site) -> Manifest:
        defaults, pod = site.spec.pod_defaults or PodDefaults(), self.pod(site)
        labels = {**defaults.labels, **settings.labels}
        annotations = {**defaults.annotations, **settings.annotations} or None
        containers = (*pod.init, pod.main)
        volumes = {m.volume["name"]: m.volume for each in containers for m in each.mounts}
        pulls_validator = any(isinstance(each.image, Validator) for each in containers)
        spec = {
            "serviceAccountName": self.name,
            "nodeSelector": {names.DEPLOY + self.id: "true"},
            "affinity": settings.affinity,
            "tolerations": settings.tolerations or defaults.tolerations or None,
            "priorityClassName": defaults.priority_class_name or None,
            "imagePullSecrets": pull_secrets(
                settings.image_pull_secrets,
                site.validator.image_pull_secrets if pulls_validator else (),
            ),
            "initContainers": [each.manifest(self.name) for each in pod.init],
            "containers": [pod.main.manifest(self.name)],
            "volumes": list(volumes.values()),
            **pod.more,
        }
        return {
            "apiVersion": "apps/v1",
            "kind": "DaemonSet",
            "metadata": {
                "namespace": site.namespace,
                "name": self.name,
                "labels": labels or None,
                "annotations": annotations,
            },
            "spec": {
                "selector": {"matchLabels": pods.labels(self.id)},
                "template": {
                    "metadata": {
                        "labels": labels | pods.labels(self.id),
                        "annotations": annotations,
                    },
                    "spec": spec,
                },
            },
        }
