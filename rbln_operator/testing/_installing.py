"""Whether a class may stand for a CRD that the cluster has already."""

from collections.abc import Iterator

from ..kube import Manifest
from ..kube._crd import walk
from ._errors import ClusterError

_NAMED = 5
_KEEPS_ANY_FIELD = "x-kubernetes-preserve-unknown-fields"


def require_whole(wanted: Manifest, stored: Manifest, *, is_foreign: bool) -> None:
    """Raises `ClusterError` if applying `wanted` would take a version or a field from `stored`.

    A foreign CRD, which no class has installed, must keep its defaults and limits too.
    """
    fields = dict(_fields(wanted))
    open_ended = tuple(path for path, schema in fields.items() if schema.get(_KEEPS_ANY_FIELD))
    lost = []
    for path, schema in _fields(stored):
        if path not in fields:
            if path.rpartition(".")[0] in ("", *fields) and not path.startswith(open_ended):
                lost.append(path)
        elif is_foreign:
            lacking = sorted(schema.keys() - fields[path].keys() - {"description"})
            lost += (f"`{keyword}` on {path}" for keyword in lacking)
    if lost:
        raise ClusterError(
            f"the cluster's {stored['metadata']['name']} has {', '.join(lost[:_NAMED])}, which "
            "this class lacks; to read part of a kind, install nothing, and to replace a CRD, "
            "delete it first"
        )


def _fields(crd: Manifest) -> Iterator[tuple[str, Manifest]]:
    for version in crd["spec"]["versions"]:
        yield from walk(version["schema"]["openAPIV3Schema"], version["name"])
