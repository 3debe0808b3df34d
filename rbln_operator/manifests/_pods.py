"""Pieces of pods, as plain manifests. The client drops a `None` in them."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypeAlias

from attrs import evolve

from ..kinds import EnvVar, ResourceRequirements
from ..kube import EMPTY, Manifest, decode

HostPathType: TypeAlias = Literal["Directory", "DirectoryOrCreate", "Socket"]
MountPropagation: TypeAlias = Literal["HostToContainer", "Bidirectional"]

_UNITS = {
    **{unit: 1000.0**power for power, unit in enumerate(["n", "u", "m", "", *"kMGTPE"], -3)},
    **{f"{unit}i": 1024.0**power for power, unit in enumerate("KMGTPE", 1)},
}


def image_reference(registry: str, image: str, version: str) -> str:
    """A container's `image`. `version` is a tag or a `sha256:` digest; empty means `latest`."""
    repository = "/".join(filter(None, (registry.strip().rstrip("/"), image.strip().strip("/"))))
    version = version.strip() or "latest"
    if version.startswith(("sha256:", "@")):
        return f"{repository}@{version.removeprefix('@')}"
    return f"{repository}:{version}"


def pull_policy(version: str, wanted: str) -> str:
    """A container's `imagePullPolicy`: `wanted`, but `latest` moves and is always pulled."""
    return "Always" if version.strip() in ("", "latest") else wanted


def pull_secrets(*lists: Iterable[str]) -> list[Manifest] | None:
    """A pod's `imagePullSecrets`, each once."""
    unique = dict.fromkeys(name for secrets in lists for name in secrets if name)
    return [{"name": name} for name in unique] or None


def merge_env(*lists: Iterable[EnvVar]) -> list[EnvVar]:
    """A later variable replaces an earlier one of its name, in that one's place."""
    return list({variable.name: variable for env in lists for variable in env}.values())


def literal_env(**values: str | bool | int | None) -> list[EnvVar]:
    """Variables with these values, but for those that are None."""
    return [
        EnvVar(name, str(value).lower() if isinstance(value, bool) else str(value))
        for name, value in values.items()
        if value is not None
    ]


def field_env(name: str, path: str) -> EnvVar:
    """A variable from the downward API."""
    # The server would fill in the version, and then see a change in every apply.
    source = {"fieldRef": {"apiVersion": "v1", "fieldPath": path}}
    return decode({"name": name, "valueFrom": source}, EnvVar)


def with_default_requests(
    resources: ResourceRequirements | None, *, cpu: str = "250m", memory: str = "40Mi"
) -> ResourceRequirements:
    """Fill in the requests that the user left out, never above a limit, which no pod may have."""
    given = resources or ResourceRequirements()
    defaults = {
        name: min(default, given.limits.get(name, default), key=_amount)
        for name, default in (("cpu", cpu), ("memory", memory))
    }
    return evolve(given, requests={**defaults, **given.requests})


def _amount(quantity: int | str) -> float:
    number = str(quantity).rstrip("".join(_UNITS))
    return float(number) * _UNITS[str(quantity).removeprefix(number)]


def host_path(name: str, path: str, path_type: HostPathType = "Directory") -> Manifest:
    """An entry of a pod's `volumes`."""
    return {"name": name, "hostPath": {"path": path, "type": path_type}}


def mount(
    name: str,
    path: str,
    *,
    read_only: bool = False,
    propagation: MountPropagation | None = None,
    sub_path: str | None = None,
) -> Manifest:
    """An entry of a container's `volumeMounts`."""
    return {
        "name": name,
        "mountPath": path,
        "readOnly": read_only or None,
        "mountPropagation": propagation,
        "subPath": sub_path,
    }


def privileged(*, as_root: bool = True, selinux_level: str = "") -> dict[str, Any]:
    """A container's `securityContext`."""
    return {
        "privileged": True,
        "runAsUser": 0 if as_root else None,
        "seLinuxOptions": {"level": selinux_level} if selinux_level else None,
    }


def daemon_set(
    metadata: Manifest,
    selector: Mapping[str, str],
    pod: Manifest,
    *,
    pod_metadata: Manifest = EMPTY,
    on_delete: bool = False,
) -> Manifest:
    """A DaemonSet whose pods have the spec `pod`, and the labels `selector` besides their own.

    With `on_delete`, Kubernetes replaces no running pod: the upgrade engine does, once it is safe.
    """
    labels = {**pod_metadata.get("labels", {}), **selector}
    return {
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": metadata,
        "spec": {
            "selector": {"matchLabels": selector},
            "updateStrategy": {"type": "OnDelete"} if on_delete else None,
            "template": {"metadata": {**pod_metadata, "labels": labels}, "spec": pod},
        },
    }
