"""What taking nodes out of service asks of the API server."""

from ..kinds import Node, Pod
from ..runtime import Right
from ._ledger import Ledger


def disruption_rights(namespace: str) -> list[Right]:
    """For the `rights` of a controller that cordons and drains, with its ledger in `namespace`."""
    return [
        Right(Node, "get patch"),
        Right(Pod, "get list"),
        Right(Pod, "create", subresource="eviction"),
        Right(Ledger.view(namespace), "get create update"),
    ]
