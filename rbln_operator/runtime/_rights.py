"""What a controller asks of the API server, said in code so that RBAC can be made from it."""

from typing import Any

from attrs import field, frozen

from ..kube import ViewLike
from ..kube._view import as_view

READ = "get list watch"
OWN = "get create patch delete"
WRITE = "get create update patch delete"

_VERBS = {
    *f"{READ} {WRITE} deletecollection".split(),
    *("approve", "attest", "bind", "escalate", "impersonate", "sign", "use"),
}


@frozen
class Right:
    """Verbs on a view's kind, in its namespaces: `Right(Pod, "create", subresource="eviction")`.

    A view with `fields="metadata.name=..."` narrows it to that object. RBAC cannot go by labels.
    """

    view: ViewLike[Any]
    verbs: str
    """Divided by spaces."""
    subresource: str = field(default="", kw_only=True)

    def __attrs_post_init__(self) -> None:
        as_view(self.view)
        if self.subresource == "logs":
            raise ValueError('a pod\'s log is `subresource="log"`')
        verbs = set(self.verbs.split()) if isinstance(self.verbs, str) else set()
        if not verbs or verbs - _VERBS:
            raise ValueError(f'{self.verbs!r} are not RBAC\'s verbs; write them as in "{WRITE}"')
