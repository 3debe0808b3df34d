"""A whole operator as a value, which can be run, tested and deployed."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ..kube import Resource
from ..kube._managed import FormerName
from ._context import UNNAMED
from ._controller import KeyedController
from ._misuse import require_each, require_lists

if TYPE_CHECKING:
    from ..webhooks import Defaulter, Validator, Versions

# It names a Service too, and leaves room for a suffix.
NAME = re.compile(r"[a-z]([-a-z0-9]{0,38}[a-z0-9])?")
_LEASE = re.compile(r"[a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?")


class Operator:
    """Controllers, the CRDs that they serve and webhooks, under one name. Pass it to `run`.

    The name is its field manager, the source of its events, and the name of its Deployment and,
    unless `lease` gives another, of its Lease. Its writes are strict: a misspelt field fails.
    `crds` takes a class, or the `Versions` of one.

    `formerly` is the name that the program had, `"rbln-operator"` if it had none. What it applied
    under that name is carried over. Without it, only objects that it applied with an owner are.
    """

    def __init__(
        self,
        name: str,
        *controllers: KeyedController,
        crds: "Sequence[type[Resource] | Versions]" = (),
        webhooks: "Sequence[Defaulter[Any] | Validator[Any]]" = (),
        lease: str = "",
        formerly: str = "",
    ) -> None:
        require_each([name], str, 'an Operator takes its name first: `Operator("name", ...)`')
        if not NAME.fullmatch(name):
            raise ValueError(
                f"{name!r} cannot name an operator; use up to 40 of a to z, digits and hyphens"
            )
        require_each(controllers, KeyedController, "CRDs go in `crds=[...]`, hooks in `webhooks=`")
        if lease and not _LEASE.fullmatch(lease):
            raise ValueError(f"{lease!r} cannot name a Lease; use a to z, digits, hyphens and dots")
        require_lists(crds=crds, webhooks=webhooks)
        self.name = name
        self.controllers = controllers
        self.crds = tuple(crds)
        self.webhooks = tuple(webhooks)
        self.lease = lease or name
        former = FormerName(formerly or UNNAMED, is_certain=bool(formerly))
        self._formerly = None if former.name == name else former
