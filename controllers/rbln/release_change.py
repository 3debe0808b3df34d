"""Whether a Helm upgrade can change the vendor's release with no driver lost outside a rollout."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Set
from typing import NamedTuple

from attrs import frozen

from rbln_operator import Client
from rbln_operator.commands import list_if_served
from rbln_operator.kinds import Node
from rbln_operator.nodes import naming

from . import names, partitions, planned
from .driver.instance import Instance
from .driver.routing import choose_owner, in_scope
from .releases import Release, release_of
from .stored import StoredPolicy, oldest

_LEAVE_OUT = "set the built-in driver.instances that you do not want to null"


class _Harm(NamedTuple):
    what: str
    fix: str


@frozen(kw_only=True)
class _Change:
    to: Release
    selectors: Mapping[str, Mapping[str, str]]
    """Of the RBLNDrivers that there will be."""
    added: Set[str]
    """The built-in ones that are new."""
    spares_the_unowned: bool
    """Whether a node that has no RBLNDriver was left out on purpose."""
    auto_upgrade: bool

    def harms(self, node: Node) -> Iterator[_Harm]:
        owner = node.labels.get(names.OWNER, "")
        successor, tie = choose_owner(node.labels, self.selectors, owner)
        if owner and owner not in self.selectors:
            fix = "while it has nodes, keep it by driver.deployDefault or driver.instances"
            yield _Harm(f"delete RBLNDriver {owner}, and at once its driver pods", fix)
        elif owner and successor != owner and not self.auto_upgrade:
            fix = f"turn driver.upgradePolicy.autoUpgrade on, or {_LEAVE_OUT}"
            yield _Harm(f"replace the driver pods of RBLNDriver {owner} all at once", fix)
        elif not self.added.isdisjoint(tie):
            yield _Harm(f"leave the RBLNDrivers {naming(tie)} in a tie", _LEAVE_OUT)
        elif not owner and successor in self.added and self.spares_the_unowned and in_scope(node):
            yield _Harm(
                f"start a first driver, of RBLNDriver {successor},", f"for now, {_LEAVE_OUT}"
            )
        if partitions.needs_its_manager(node) and not self.to.partitioner:
            fix = f"first label them {names.PARTITION}={partitions.WHOLE}, and let that finish"
            yield _Harm("leave nothing to manage the virtual functions", fix)


async def objections(client: Client) -> list[str]:
    policy, spec = oldest(await list_if_served(client, StoredPolicy)), planned.policy()
    if not (policy and policy.spec and spec and planned.owns(policy)):
        return []
    release, present = release_of(spec), await list_if_served(client, Instance)
    drivers, before = planned.drivers(present), {each.name for each in present}
    built_in, is_another = drivers.keys() & set(release.built_in), release is not policy.release
    # The chart's RBLNDrivers may follow its operands to a release later, or in two steps.
    if not (
        is_another or built_in - before or (built_in and names.FALLBACK in before - set(drivers))
    ):
        return []
    change = _Change(
        to=release,
        selectors={name: each.node_selector for name, each in drivers.items()},
        added=built_in - before,
        spares_the_unowned=is_another and bool(before),
        auto_upgrade=spec.upgrades.auto_upgrade,
    )
    harmed: dict[_Harm, list[str]] = defaultdict(list)
    for node in await client.list(Node):
        for harm in change.harms(node):
            harmed[harm].append(node.name)
    move = f"the move to the vendor's release {release.name}"
    return [
        f"{move} would {what} on {naming(nodes)}; {fix}" for (what, fix), nodes in harmed.items()
    ]
