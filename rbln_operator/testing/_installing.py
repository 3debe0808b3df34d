"""Whether a class may stand for a CRD that the cluster has already."""

from collections.abc import Iterator

from ..kube import Manifest
from ..kube._crd import walk
from ._errors import ClusterError

_NAMED = 5


def require_whole(wanted: Manifest, stored: Manifest) -> None:
    """Raises `ClusterError` if applying `wanted` would take a version or a field from `stored`."""
    paths = dict(_paths(wanted))
    open_ended = tuple(path for path, is_open in paths.items() if is_open)
    lost = [
        path for path, _ in _paths(stored) if not (path in paths or path.startswith(open_ended))
    ]
    if lost:
        name = stored["metadata"]["name"]
        outermost = [path for path in lost if path.rpartition(".")[0] not in lost]
        raise ClusterError(
            f"the cluster's {name} has {', '.join(outermost[:_NAMED])}, which this class lacks; "
            "to read part of a kind, install nothing, and to replace a CRD, delete it first"
        )


def _paths(crd: Manifest) -> Iterator[tuple[str, bool]]:
    """Each with whether it keeps any field below it."""
    for version in crd["spec"]["versions"]:
        for path, schema in walk(version["schema"]["openAPIV3Schema"], version["name"]):
            is_open = bool(schema.get("x-kubernetes-preserve-unknown-fields"))
            if ".metadata." not in path:
                yield path, is_open
