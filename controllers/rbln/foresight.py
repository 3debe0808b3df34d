"""For `plan -f`: how the policy's and the drivers' reconcilers would relabel the nodes."""

from rbln_operator.kinds import Node
from rbln_operator.kube import Manifest
from rbln_operator.nodes import WORKLOADS_BY_NODE, Edit, some
from rbln_operator.runtime import Draft

from . import names
from .driver import fleet
from .driver.routing import Route
from .installation import Installation
from .policy import labels
from .stored import active_policy


def foresee_nodes(draft: Draft, installation: Installation) -> list[str]:
    policy = active_policy(draft)
    if policy is None or policy.spec is None:
        return []
    layout, upgrades = labels.Layout.of(policy.release, policy.spec), policy.spec.upgrades
    nodes, stripped = sorted(draft.all(Node), key=lambda node: node.name), []
    discovered = any(labels.shows_card(node.labels) for node in nodes)
    for before in (node for node in nodes if labels.is_examined(node.labels)):
        pods = draft.find(WORKLOADS_BY_NODE, before.name)
        patch = labels.patch(
            before,
            layout,
            auto_upgrade=upgrades.auto_upgrade,
            discovered=discovered,
            in_use=any(map(labels.may_use_an_npu, pods)),
        )
        node = _patched(before, patch)
        node = _patched(node, fleet.route_of(node, draft, installation, in_gap=False).patch(node))
        draft.put(node)
        if (old := Route.of(before).placement) != Route.of(node).placement:
            ours = draft.find(installation.pods_by_node, node.name)
            drivers = list(filter(fleet.is_driver, ours))
            if drivers and (old.pool or names.POOL not in node.labels):
                stripped.append(node.name)
                for pod in drivers:
                    draft.remove(pod)
    harm = f"The driver pod of {some(stripped, 5)} would go at once, with no cordon or eviction."
    ties = sorted({Route.of(node).tie for node in draft.all(Node)} - {()})
    conflicts = (f"The nodeSelectors of {' and '.join(each)} would tie." for each in ties)
    return [*([harm] if stripped else []), *conflicts]


def _patched(node: Node, patch: Manifest | None) -> Node:
    return Edit(**patch["metadata"]).applied_to(node) if patch else node
