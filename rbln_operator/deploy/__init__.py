"""An `Operator`'s manifests, made from its code. The command `manifests` of `run` prints them."""

from ._manifests import manifests_for
from ._rbac import rbac_for

__all__ = ["manifests_for", "rbac_for"]
