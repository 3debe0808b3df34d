"""The two custom resources of `rebellions.ai`. The CRDs are generated from these classes."""

from .driver import RBLNDriver
from .policy import RBLNClusterPolicy

__all__ = ["RBLNClusterPolicy", "RBLNDriver"]
