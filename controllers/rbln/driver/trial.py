"""Gathers what the nodes show of a revision, and keeps the verdict in the RBLNDriver's status."""

from collections.abc import Iterator

from attrs import evolve

from rbln_operator import Context, Index, Key
from rbln_operator.kinds import Node, Pod
from rbln_operator.rollout import State, UpgradePolicy
from rbln_operator.runtime import Cache

from .. import names, placement
from ..api.driver import DriverInputs, DriverStatus, Failure
from ..installation import Installation
from ..keys import KEYS
from . import fleet, rollback, status
from .instance import Instance
from .revision import digest_of, read_aliases, stamps_of
from .rollback import Evidence

_LONGEST_REASON = 400


def is_retry_requested(instance: Instance) -> bool:
    return instance.annotations.get(KEYS.requested) == "true"


def rolls_back(policy: UpgradePolicy) -> bool:
    return policy.auto_upgrade and policy.on_failure == "Rollback"


def standing(node: Node) -> object:
    """All that the evidence reads of a node, besides its route."""
    return KEYS.failed_digest(node), _is_unproven(node)


class Trial:
    def __init__(self, installation: Installation) -> None:
        self._installation = installation
        self._ready = Index(installation.pods, _ready_driver)
        self.indexes = (self._ready, _FAILED, _UNPROVEN)

    async def record(self, ctx: Context, instance: Instance, policy: UpgradePolicy) -> Instance:
        """Returns the instance as it is stored. No template may change before that."""
        revisions = rollback.decide(
            instance,
            lambda inputs: self.evidence(ctx.cache, instance, inputs),
            rolls_back=rolls_back(policy),
            retry_requested=is_retry_requested(instance),
        )
        before = rollback.rejection(instance)
        new = evolve(instance.status or DriverStatus(), revisions=revisions)
        instance = await ctx.set_status(instance, new)
        now, version = rollback.rejection(instance), instance.spec.version
        if now and not before and not now.retrying:
            ctx.events.warning(instance, status.ROLLED_BACK, status.why_rolled_back(instance))
            ctx.log.info(
                "Rolling back", driver=instance.name, version=version, node=now.failure.node
            )
        elif before and not now:
            ctx.log.info("Ended a rollback", driver=instance.name, version=version)
        return instance

    async def take_request(self, ctx: Context, instance: Instance) -> None:
        """Call it after `record`, which has noted the request if there is anything to retry."""
        if is_retry_requested(instance):
            patch = {"metadata": {"annotations": {KEYS.requested: None}}}
            await ctx.client.patch(instance, patch, if_unchanged=True)

    def evidence(self, cache: Cache, instance: Instance, inputs: DriverInputs) -> Evidence:
        """Its cost grows with the pools and the nodes in flight, and not with the fleet."""
        owner, installation = instance.name, self._installation
        keys = set(self._digests(cache, instance, inputs))
        failed = [node for key in keys for node in cache.first(_FAILED, key, 1)]
        unproven = cache.find(_UNPROVEN, owner)
        on_unproven = (p for n in unproven for p in cache.find(installation.pods_by_node, n.name))
        serving = sum(cache.count(self._ready, key) for key in keys)
        serving -= sum(key in keys for pod in on_unproven for key in _ready_driver(pod))
        nodes = cache.count(fleet.PLACED, owner) + cache.count(fleet.ARRIVING, owner)
        return Evidence(
            failure=_failure(min(failed, key=lambda node: node.name)) if failed else None,
            serves=serving > 0,
            everywhere=0 < nodes <= serving and not failed,
        )

    def _digests(self, cache: Cache, instance: Instance, inputs: DriverInputs) -> Iterator[str]:
        """As the indexes file them: for each pool, the digest that its pods would bear."""
        spec, installation = rollback.with_inputs(instance.spec, inputs), self._installation
        for pool in fleet.wanted_pools(cache, instance.name):
            key = Key(installation.namespace, f"{instance.name}-{pool.name}")
            daemon_set = cache.get(installation.daemon_sets, key)
            aliases = read_aliases(daemon_set.annotations) if daemon_set else {}
            digest = digest_of(spec, pool)
            yield f"{instance.name}/{aliases.get(digest, digest)}"


def _ready_driver(pod: Pod) -> Iterator[str]:
    if fleet.is_driver(pod) and pod.ready and not pod.terminating:
        yield f"{pod.labels.get(names.INSTANCE)}/{stamps_of(pod).digest}"


def _failed(node: Node) -> Iterator[str]:
    if digest := KEYS.failed_digest(node):
        yield f"{(placement.pending(node) or placement.present(node)).owner}/{digest}"


def _is_unproven(node: Node) -> bool:
    return KEYS.holds_slot(node) or KEYS.is_on_trial(node)


def _failure(node: Node) -> Failure:
    notes = node.annotations
    if KEYS.state_of(node) is State.FAILED:
        step, reason = notes.get(KEYS.failure_step, ""), notes.get(KEYS.failure_reason)
    else:
        step, reason = status.SOAK, KEYS.soak_failure(node)
    reason = reason or "no reason was noted"
    return Failure(node=node.name, step=step[:_LONGEST_REASON], reason=reason[:_LONGEST_REASON])


_FAILED = Index(Node, _failed)
_UNPROVEN = Index(Node, lambda node: [placement.present(node).owner] if _is_unproven(node) else [])
