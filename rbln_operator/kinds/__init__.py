"""Kubernetes' own kinds, cut down to what an accelerator operator reads, and parts of pod specs.

Where one lacks a field that you need, declare a class of your own for the same kind.
"""

from ._kinds import ConfigMap, Container, DaemonSet, Node, Pod, Secret
from ._parts import Affinity, EnvVar, ResourceRequirements, Taint, Toleration

__all__ = [
    "Affinity",
    "ConfigMap",
    "Container",
    "DaemonSet",
    "EnvVar",
    "Node",
    "Pod",
    "ResourceRequirements",
    "Secret",
    "Taint",
    "Toleration",
]
