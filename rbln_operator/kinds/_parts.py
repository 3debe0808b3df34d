"""Pieces of a pod's spec, for custom resources that pass them on to pods."""

from collections.abc import Mapping
from typing import Annotated, TypeAlias

from attrs import field, frozen

from ..kube import EMPTY, Schema

_NUMBER = r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)"
Quantity: TypeAlias = Annotated[
    int | str, Schema(pattern=rf"^{_NUMBER}([KMGTPE]i|[numkMGTPE]|[eE]{_NUMBER})?$")
]
Int32: TypeAlias = Annotated[int, Schema(format="int32")]


@frozen(kw_only=True)
class ClaimUse:
    name: str
    request: str = ""


@frozen(kw_only=True)
class ResourceRequirements:
    """CPU, memory and other resources, as in a container."""

    requests: Mapping[str, Quantity] = EMPTY
    limits: Mapping[str, Quantity] = EMPTY
    claims: tuple[ClaimUse, ...] = ()


@frozen(kw_only=True)
class KeyReference:
    name: str = ""
    key: str
    optional: bool | None = None


@frozen(kw_only=True)
class FieldReference:
    api_version: str = ""
    field_path: str


@frozen(kw_only=True)
class ResourceFieldReference:
    container_name: str = ""
    resource: str
    divisor: Quantity | None = None


@frozen(kw_only=True)
class FileKeyReference:
    volume_name: str
    path: str
    key: str
    optional: bool | None = None


@frozen(kw_only=True)
class EnvVarSource:
    config_map_key_ref: KeyReference | None = None
    secret_key_ref: KeyReference | None = None
    field_ref: FieldReference | None = None
    resource_field_ref: ResourceFieldReference | None = None
    file_key_ref: FileKeyReference | None = None


@frozen
class EnvVar:
    """An environment variable, as in a container."""

    name: str
    value: str = ""
    value_from: EnvVarSource | None = None


@frozen(kw_only=True)
class Taint:
    """A taint, as on a node."""

    key: str
    value: str = ""
    effect: str
    time_added: str = field(default="", eq=False)
    """In RFC 3339. A pod's `tolerationSeconds` may count from it."""

    def __str__(self) -> str:
        return self.key + (f"={self.value}" if self.value else "") + f":{self.effect}"


@frozen(kw_only=True)
class Toleration:
    """A toleration, as in a pod."""

    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""
    toleration_seconds: Annotated[int | None, Schema(format="int64")] = None

    def tolerates(self, taint: Taint) -> bool:
        if self.key not in ("", taint.key) or self.effect not in ("", taint.effect):
            return False
        if self.operator in ("Gt", "Lt") and self.value.isdecimal() and taint.value.isdecimal():
            excess = int(taint.value) - int(self.value)
            return excess > 0 if self.operator == "Gt" else excess < 0
        is_equal = self.operator in ("", "Equal") and self.value == taint.value
        return is_equal or self.operator == "Exists"


@frozen(kw_only=True)
class Expression:
    key: str
    operator: str
    values: tuple[str, ...] = ()


@frozen(kw_only=True)
class NodeSelectorTerm:
    match_expressions: tuple[Expression, ...] = ()
    match_fields: tuple[Expression, ...] = ()


@frozen(kw_only=True)
class NodeSelector:
    node_selector_terms: tuple[NodeSelectorTerm, ...]


@frozen(kw_only=True)
class PreferredNodes:
    weight: Int32
    preference: NodeSelectorTerm


@frozen(kw_only=True)
class NodeAffinity:
    required_during_scheduling_ignored_during_execution: NodeSelector | None = None
    preferred_during_scheduling_ignored_during_execution: tuple[PreferredNodes, ...] = ()


@frozen(kw_only=True)
class LabelSelector:
    match_labels: Mapping[str, str] = EMPTY
    match_expressions: tuple[Expression, ...] = ()


@frozen(kw_only=True)
class PodAffinityTerm:
    topology_key: str
    label_selector: LabelSelector | None = None
    namespace_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    match_label_keys: tuple[str, ...] = ()
    mismatch_label_keys: tuple[str, ...] = ()


@frozen(kw_only=True)
class PreferredPods:
    weight: Int32
    pod_affinity_term: PodAffinityTerm


@frozen(kw_only=True)
class PodAffinity:
    required_during_scheduling_ignored_during_execution: tuple[PodAffinityTerm, ...] = ()
    preferred_during_scheduling_ignored_during_execution: tuple[PreferredPods, ...] = ()


@frozen(kw_only=True)
class Affinity:
    """Scheduling constraints, as in a pod."""

    node_affinity: NodeAffinity | None = None
    pod_affinity: PodAffinity | None = None
    pod_anti_affinity: PodAffinity | None = None
