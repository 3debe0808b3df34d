"""Keeps each NPU node's deploy labels and upgrade annotation. The key is the node."""

from collections.abc import Iterable
from functools import partial

from rbln_operator import Context, Controller, Index, Key, Requeue, Watch
from rbln_operator.kinds import Node, Pod
from rbln_operator.kube import Manifest
from rbln_operator.nodes import WORKLOADS, WORKLOADS_BY_NODE, Workload
from rbln_operator.runtime import Cache, Right, changed

from .. import names
from ..installation import Installation
from ..keys import labels_but_state
from ..stored import StoredPolicy, active_policy
from . import fleet, labels
from .labels import Layout
from .pause import Pauses, manager_of

_EXAMINED = Index(Node, lambda node: ["yes"] if labels.is_examined(node.labels) else [])


def controller(installation: Installation) -> Controller:
    held: set[Key] = set()  # the nodes that keep their labels until some node shows a card

    def released(_: Node, cache: Cache) -> Iterable[Key]:
        return [held.pop() for _ in range(len(held))] if fleet.is_discovered(cache) else []

    return Controller(
        Node,
        partial(_reconcile, Pauses(installation), held),
        name="rblnclusterpolicy-nodes",
        when=changed(_what_labels_follow),
        watches=[
            Watch(StoredPolicy, _examined_nodes, when=changed(_what_nodes_follow)),
            Watch(installation.pods, _managed_node, when=changed(manager_of)),
            Watch(Node, released, when=changed(lambda node: labels.shows_card(node.labels))),
            Watch(WORKLOADS, _node_awaiting_idle, when=lambda c: c.new is None, at_start=False),
        ],
        reads=[_EXAMINED, fleet.FACTS, installation.pods_by_node, WORKLOADS_BY_NODE],
        rights=[Right(Node, "patch")],
        workers=8,
    )


def _what_labels_follow(node: Node) -> object:
    enabled = node.annotations.get(names.UPGRADE_ENABLED)
    return labels_but_state(node), enabled, node.container_runtime


def _what_nodes_follow(policy: StoredPolicy) -> object:
    spec = policy.spec
    return policy.terminating, spec and (
        Layout.of(policy.release, spec),
        spec.upgrades.auto_upgrade,
    )


def _examined_nodes(_: StoredPolicy, cache: Cache) -> Iterable[Key]:
    return (node.key for node in cache.find(_EXAMINED, "yes"))


def _managed_node(pod: Pod, _: Cache) -> Iterable[Key]:
    return [Key("", pod.node)] if pod.node and manager_of(pod) is not None else []


def _node_awaiting_idle(pod: Workload, cache: Cache) -> Iterable[Key]:
    node = cache.get(Node, pod.node) if labels.may_use_an_npu(pod) else None
    return [node.key] if node and names.DEPLOY_SANDBOX in node.labels else []


async def _reconcile(pauses: Pauses, held: set[Key], node: Node, ctx: Context) -> Requeue | None:
    policy = active_policy(ctx.cache)
    if policy is None or policy.spec is None:
        return None
    layout, auto_upgrade = Layout.of(policy.release, policy.spec), policy.spec.upgrades.auto_upgrade

    def patch(latest: Node) -> Manifest | None:
        discovered = fleet.is_discovered(ctx.cache) or labels.shows_card(latest.labels)
        if not discovered and labels.takes_away(latest, layout):
            held.add(latest.key)
        in_use = any(map(labels.may_use_an_npu, ctx.cache.find(WORKLOADS_BY_NODE, latest.name)))
        return labels.patch(
            latest, layout, auto_upgrade=auto_upgrade, discovered=discovered, in_use=in_use
        )

    if change := patch(node):
        ctx.log.info("Labelling a node", node=node.name, **change["metadata"])
    current = await ctx.client.modify(node, patch)
    if current is None:
        return None
    wanted = labels.wanted(current.labels, layout)
    if empty := sorted(key for key in wanted if current.labels.get(key) == ""):
        ctx.log.info("Deploy labels are empty", node=node.name, labels=empty, effect="no pod")
    return await pauses.end_if_abandoned(current, labels.paused(current.labels, layout), ctx)
