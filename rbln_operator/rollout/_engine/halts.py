"""Keeps each driver's record of faults in step with what the nodes show."""

from collections import defaultdict
from collections.abc import Iterable

from ...kinds import Node
from ...nodes import State
from ...runtime import Cache, Context
from .._fleet.faults import MOST_FAULTS, SOAK, Fault
from .._fleet.revisions import Failure
from .._keys import Keys
from .._policy import Limits
from .._stages.blame import Blame
from .._stages.transitions import clipped
from .observe import Observer


def failure_on(node: Node, keys: Keys) -> Failure:
    reason = keys.reason_of(node)
    assert reason is not None
    has_failed = keys.state_of(node) is State.FAILED
    step = clipped(node.annotations.get(keys.failure_step, "")) if has_failed else SOAK
    return Failure(node=node.name, step=step, reason=clipped(reason.text), code=reason.code)


class Halts:
    def __init__(self, observer: Observer) -> None:
        self._observer, self._keys = observer, observer.accelerator.keys
        self._pools, self._records = observer.pools, observer.pools.records

    async def note(self, nodes: Iterable[Node], limits: Limits, ctx: Context) -> None:
        """Record the failures that these nodes bear, or are about to."""
        found: defaultdict[str, list[Node]] = defaultdict(list)
        for node in nodes if limits.halts and not ctx.cache.error(self._records.view) else ():
            digest, blame = self._keys.failed_digest(node), self._keys._blame_of(node)
            if digest and blame in (Blame.DRIVER, Blame.NODE_DOWN):
                lineage = self._observer.driver(ctx.cache, node).lineage
                if digest == lineage.digest:
                    found[lineage.driver].append(node)
        for driver, failed in found.items():
            record = self._records.of(ctx.cache, driver)
            faults = {f.node_uid: f for f in self._pools.faults(ctx.cache, record)}
            for node in failed:
                known, blame = faults.get(node.uid), self._keys._blame_of(node)
                if known is None or (known.blame is not blame and blame is Blame.DRIVER):
                    faults[node.uid] = self._fault(ctx.cache, driver, node)
            kept = tuple(faults.values())[:MOST_FAULTS]
            await self._records.write(ctx.client, record, record.replace(faults=kept))

    async def review(self, limits: Limits, ctx: Context) -> None:
        """Drop the faults that have ended, and add any that only a node knows of."""
        cache, is_waived = ctx.cache, limits.auto_upgrade and not limits.halts
        for record in self._records.with_faults(cache):
            standing = () if is_waived else self._pools.faults(cache, record)
            kept = tuple(each for each in standing if not self._is_mended(each, cache))
            await self._records.write(ctx.client, record, record.replace(faults=kept))
        if limits.halts:
            await self.note(self._observer.failed(cache), limits, ctx)

    async def forgive(self, driver: str, ctx: Context) -> None:
        """A person has asked for a retry. Drop the faults that no node is left to disprove."""
        record = self._records.of(ctx.cache, driver)
        kept = tuple(each for each in record.faults if self._pools.is_borne(ctx.cache, each))
        if kept != record.faults:
            await self._records.write(ctx.client, record, record.replace(faults=kept))

    def _fault(self, cache: Cache, driver: str, node: Node) -> Fault:
        return Fault(
            failure=failure_on(node, self._keys),
            node_uid=node.uid,
            blame=self._keys._blame_of(node),
            digests=self._pools.digests(cache, driver),
            generations={each.uid: each.generation for each in self._pools.of(cache, driver)},
            fingerprint=self._pools.fingerprint(cache, driver),
        )

    def _is_mended(self, fault: Fault, cache: Cache) -> bool:
        """Whether the node has come through on that version after all."""
        keys, node = self._keys, cache.get(Node, fault.failure.node)
        if node is None or node.uid != fault.node_uid or keys.state_of(node) is not State.DONE:
            return False
        driver = self._observer.driver(cache, node)
        is_that_version = driver.lineage.digest == fault.digests.get(driver.lineage.pool)
        return is_that_version and driver.serving and not keys.is_on_trial(node)
