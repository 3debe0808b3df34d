"""Where this operator runs, and whom it shares the nodes with."""

from collections.abc import Iterable
from typing import NamedTuple

from attrs import evolve, frozen

from rbln_operator.kinds import Node
from rbln_operator.kube import Selector
from rbln_operator.nodes import Cordon, Edit, is_taken, upgrade_in_flight
from rbln_operator.rollout import Keys


class Vendor(NamedTuple):
    """An accelerator whose nodes may be upgraded by an operator that is not on our library."""

    keys: Keys
    nodes: str
    """A label selector for the nodes that have such an accelerator."""

    def knows(self, node: Node) -> bool:
        claims = self.keys.claims
        is_claimed = claims.key in node.annotations or claims.found_cordoned in node.annotations
        is_equipped = Selector.parse(self.nodes).matches(node.labels)
        return is_equipped or is_claimed or self.keys.state in node.labels


@frozen(kw_only=True)
class Installation:
    namespace: str
    """Of the config, the ledger of slots and the operator's pod."""
    vendors: tuple[Vendor, ...] = ()
    own_pod: str = ""
    has_pools: bool = False
    """This is OpenShift, with MachineConfigPools to pause."""

    def upgrade_of(self, node: Node) -> str:
        """The state of the driver upgrade that the node is in the middle of, if it is."""
        upgrading = (each.keys for each in self.vendors if each.keys.is_mid_upgrade(node))
        return next((keys.state_of(node) for keys in upgrading), upgrade_in_flight(node) or "")

    def is_taken(self, node: Node) -> bool:
        """Whether a request or an upgrade has been admitted to the node, cordoned yet or not."""
        return is_taken(node) or any(each.keys.holds_slot(node) for each in self.vendors)

    def is_unavailable(self, node: Node) -> bool:
        return node.unschedulable or not node.ready or self.is_taken(node)

    def cordon(self, node: Node, *, adopt: bool = False, inherit: bool = False) -> Cordon:
        """The node's cordon, with its vendor's claims if it has a vendor. See `Cordon.of`."""
        claims = next((each.keys.claims for each in self.vendors if each.knows(node)), None)
        return Cordon.of(node, claims, adopt=adopt, inherit=inherit)

    def released(self, node: Node, holds: Iterable[str]) -> Edit:
        """The edit that lifts these holds, of which there must be at least one."""
        cordon, (last, *rest) = self.cordon(node), holds
        return evolve(cordon, holders=cordon.holders.difference(rest)).released_by(last).edit
