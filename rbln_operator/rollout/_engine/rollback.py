"""Gathers what the nodes show of a revision, stores the verdict, and shows it in the status."""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from attrs import evolve

from ...kinds import Node, Pod
from ...kube import (
    ApiError,
    Condition,
    Conflict,
    Key,
    KubeError,
    find_condition,
    with_conditions,
)
from ...runtime import (
    Cache,
    Context,
    Controller,
    Index,
    Pace,
    Right,
    Watch,
    changed,
    content_changed,
)
from .._accelerator import Accelerator
from .._fleet.faults import SOAK
from .._fleet.revisions import Evidence, Failure, Revisions, next_revisions
from .._policy import UpgradePolicy
from .._stages.blame import Blame
from .._stages.transitions import clipped
from .._status.conditions import CANNOT_ROLL_BACK, ROLLED_BACK
from .._status.health import without_outdated_stall
from .halts import Halts, failure_on
from .observe import Observer
from .records import Record

_UNPROVEN = "unproven"
_REFUSED_SECONDS = 30


def driver_controller(accelerator: Accelerator, *, name: str = "") -> Controller:
    """Keeps the DaemonSets of each driver of `accelerator.driver_kind`, and rolls them back.

    For an operator whose drivers need no other object. Others use a `Rollback` themselves.
    """
    rollback = Rollback(accelerator)

    async def reconcile(driver: Any, ctx: Context) -> None:
        if not driver.terminating and (settings := accelerator.settings(ctx.cache)):
            chosen = await rollback.choose(driver, settings.policy, ctx)
            for daemon_set in rollback._kind._manifests(chosen):
                await ctx.apply(daemon_set, owner=driver)
            fresh = rollback._kind.get(ctx.cache, driver.name)
            if fresh and fresh.uid == driver.uid and hasattr(fresh.status, "observed_generation"):
                status = evolve(fresh.status, observed_generation=driver.generation)
                await ctx.set_status(fresh, status)

    def every_driver(_: object, cache: Cache) -> list[Key]:
        return [each.key for each in cache.all(rollback._kind.view)]

    policies = (Watch(view, every_driver, when=when) for view, when in accelerator.inputs)
    return Controller(
        rollback._kind.view,
        reconcile,
        name=name,
        when=changed(lambda driver: driver.generation),
        owns=[accelerator.daemon_sets],
        watches=[*rollback.watches(Pace()), *policies],
        reads=rollback.reads,
        rights=rollback.rights,
    )


class Rollback:
    """Says which revision of a driver to render.

    Give `watches` and `reads` to the controller of `accelerator.driver_kind`, and render what
    `choose` returns. While a driver is rolled back, or has failed and cannot be, its condition
    `RolledBack` says so.
    """

    def __init__(self, accelerator: Accelerator) -> None:
        if accelerator.driver_kind is None:
            raise TypeError(f"give {type(accelerator).__name__} a `driver_kind`")
        self._accelerator, self._keys = accelerator, accelerator.keys
        self._kind, self._observer = accelerator.driver_kind, Observer(accelerator)
        self._ready = Index(accelerator.pods_by_node.view, self._file_pod)
        self._nodes = Index(Node, self._file_node)
        self._records, self._halts = self._observer.pools.records, Halts(self._observer)
        own = (self._ready, self._nodes, accelerator.pods_by_node, self._observer.pools.index)
        self.reads = (*own, *self._kind.reads)

    @property
    def rights(self) -> list[Right]:
        """For the `rights` of the controller that calls `choose`."""
        view = self._kind.view
        verdicts = Right(self._records.view, "list create update")
        return [Right(view, "patch"), Right(view, "patch", subresource="status"), verdicts]

    def watches(self, after: Pace) -> list[Watch[Any]]:
        """`after` is the pace of the controller's other watches of nodes and pods."""

        def driver_of(node: Node, cache: Cache) -> Iterator[Key]:
            if name := self._observer.driver(cache, node).lineage.driver:
                yield Key(self._kind.view.namespace, name)

        def of_pod(pod: Pod, cache: Cache) -> Iterator[Key]:
            if self._observer.is_driver(pod.labels) and (node := cache.get(Node, pod.node)):
                yield from driver_of(node, cache)

        def standing(node: Node) -> object:
            return self._keys.failed_digest(node), list(self._file_node(node))

        def of_record(record: Record, _: Cache) -> Iterator[Key]:
            if record.holder == self._keys.holder:
                yield Key(self._kind.view.namespace, record.driver)

        def shown(driver: Any) -> object:
            return self._is_retry_requested(driver), getattr(driver.status, "revisions", None)

        return [
            Watch(self._kind.view, when=changed(shown)),
            Watch(self._records.view, of_record, when=content_changed, optional=True),
            Watch(Node, driver_of, when=changed(standing), after=after),
            Watch(self._ready.view, of_pod, when=changed(lambda pod: pod.ready), after=after),
        ]

    async def choose(self, driver: Any, policy: UpgradePolicy, ctx: Context) -> Any:
        """Store what has become of the driver's revisions, and return the driver to render."""
        kind, before = self._kind, driver
        if not all(hasattr(driver.status, name) for name in ("revisions", "conditions")):
            raise TypeError(f"give {driver.kind} a default `status` with revisions and conditions")
        if self._is_retry_requested(driver):
            await self._halts.forgive(driver.name, ctx)
        # The status stands in for a record that was lost, or that an earlier release never made.
        record = self._records.of(ctx.cache, driver.name)
        revisions = next_revisions(
            record.revisions or driver.status.revisions or Revisions(),
            kind.inputs_of(driver),
            kind.version_of(driver),
            partial(self._evidence, ctx.cache, driver),
            rolls_back=policy.rolls_back,
            retry_requested=self._is_retry_requested(driver),
            reached_every_ring=partial(self._reached_every_ring, ctx.cache, driver, policy),
        )
        if refusal := await self._store(record, revisions, driver, ctx):
            revisions = record.revisions or revisions  # or the two would undo each other
        current = without_outdated_stall(driver.status.conditions, driver.generation)
        status = evolve(driver.status, revisions=revisions, conditions=current)
        verdict = self._verdict(ctx.cache, driver.replace(status=status), policy)
        if refusal and record.revisions and policy.rolls_back and not verdict:
            message, generation = f"No verdict can be stored: {refusal}", driver.generation
            verdict = Condition.of(
                ROLLED_BACK, False, CANNOT_ROLL_BACK, message, generation=generation
            )
        others = tuple(each for each in status.conditions if each.type != ROLLED_BACK)
        conditions = with_conditions(status.conditions, verdict) if verdict else others
        driver = await ctx.set_status(driver, evolve(status, conditions=conditions))
        self._announce(before, driver, verdict, ctx)
        if self._is_retry_requested(driver):  # and noted above, if there is anything to retry
            try:
                taken = {"metadata": {"annotations": {self._keys.requested: None}}}
                await ctx.client.patch(driver, taken, if_unchanged=True)
            except Conflict:
                ctx.enqueue(driver.key)
            except KubeError as error:  # which must not hold up a rollback
                ctx.events.warning(driver, "RetryNotTaken", f"Cannot remove the request: {error}")
                ctx.enqueue(driver.key, after=_REFUSED_SECONDS)
        return kind.in_force(driver)

    async def _store(self, record: Record, revisions: Revisions, driver: Any, ctx: Context) -> str:
        """Returns the server's refusal, which must hold up no driver."""
        if ctx.cache.error(self._records.view):
            return ""  # an operator that may not read its records goes by the status
        try:
            await self._records.write(ctx.client, record, record.replace(revisions=revisions))
        except Conflict:
            raise
        except ApiError as error:
            ctx.events.warning(driver, "VerdictNotStored", f"Cannot write {record.name}: {error}")
            ctx.enqueue(driver.key, after=_REFUSED_SECONDS)
            return clipped(str(error))
        return ""

    def _announce(self, before: Any, after: Any, verdict: Condition | None, ctx: Context) -> None:
        old, new = self._kind.rejection(before), self._kind.rejection(after)
        about = {"driver": after.name, "version": self._kind.version_of(after)}
        if new and not old and not new.retrying:
            ctx.events.warning(after, ROLLED_BACK, self._why_rolled_back(after))
            ctx.log.info("Rolling back", **about, node=new.failure.node)
        elif old and not new:
            ctx.log.info("Ended a rollback", **about)
        told = find_condition(before.status.conditions, ROLLED_BACK)
        is_current = told and told.observed_generation == after.generation
        is_known = told and is_current and told.reason == CANNOT_ROLL_BACK
        if verdict and verdict.reason == CANNOT_ROLL_BACK and not is_known:
            ctx.events.warning(after, CANNOT_ROLL_BACK, verdict.message)

    def _verdict(self, cache: Cache, driver: Any, policy: UpgradePolicy) -> Condition | None:
        kind, revisions, request = self._kind, driver.status.revisions, self._keys.requested
        rejected, chosen = kind.rejection(driver), kind.in_force(driver)
        target = f"{driver.kind.lower()} {driver.name}"
        target += f" -n {driver.namespace}" if driver.namespace else ""

        def failure_of(candidate: Any) -> Failure | None:
            return self._evidence(cache, candidate, kind.inputs_of(candidate)).failure

        def saying(reason: str, *sentences: str) -> Condition:
            message = ". ".join(filter(None, (self._why_rolled_back(driver), *sentences)))
            holds, generation = rejected is not None, driver.generation
            return Condition.of(ROLLED_BACK, holds, reason, message, generation=generation)

        has_way_back = revisions.on_trial and revisions.last_good
        if policy.rolls_back and not has_way_back and (failure := failure_of(chosen)):
            lack = "It is itself the last good one"
            lack = lack if revisions.last_good else "No version is known to be good"
            bearer = f"node {failure.node}" if cache.get(Node, failure.node) else target
            retry = f"`kubectl annotate {bearer} {request}=true`"
            advice = f"{lack}, so the rollout stays halted. Change the spec, or retry with {retry}"
            return saying(CANNOT_ROLL_BACK, _failed(kind.version_of(chosen), failure), advice)
        if rejected is None:
            return None
        advice = f"Change the spec, or try it again with `kubectl annotate {target} {request}=true`"
        if rejected.retrying and (failure := failure_of(driver)):
            advice = f"The retry waits for the rollback to reach node {failure.node}"
        switch = self._accelerator.upgrade_switch
        idle = "" if policy.auto_upgrade else f"No node is moved, because {switch} is off"
        return saying(ROLLED_BACK, advice, idle)

    def _why_rolled_back(self, driver: Any) -> str:
        if (rejected := self._kind.rejection(driver)) is None:
            return ""
        good = self._kind.version_of(self._kind.in_force(driver))
        settings = " with its former settings" if good == rejected.version else ""
        return f"{_failed(rejected.version, rejected.failure)}. Rolled back to {good}{settings}"

    def _evidence(self, cache: Cache, driver: Any, inputs: Mapping[str, Any]) -> Evidence:
        """The cost grows with the pools, and the nodes that are in flight or soak."""
        driver, accelerator = self._kind.with_inputs(driver, inputs), self._accelerator
        digests = self._kind.digests(driver, cache)
        wanted = {f"{pool}/{digest}" for pool, digest in digests.items()}
        serving = sum(cache.count(self._ready, each) for each in wanted)
        fingerprint = self._kind.fingerprint(driver)
        faults = (f for f in self._records.of(cache, driver.name).faults if f.blame is Blame.DRIVER)
        failure = next((f.failure for f in faults if f.is_against(digests, fingerprint)), None)
        for node in cache.find(self._nodes, _UNPROVEN):
            pods = cache.find(accelerator.pods_by_node, node.name)
            serving -= sum(each in wanted for pod in pods for each in self._file_pod(pod))
            counts = not failure and self._keys._blame_of(node) is Blame.DRIVER
            digest = self._keys.failed_digest(node) if counts else ""
            if digest and digest == digests.get(self._observer.driver(cache, node).lineage.pool):
                failure = failure_on(node, self._keys)
        if self._keys.reboot:  # a pod may be Ready on the modules of the last boot
            loaded = (cache.count(self._nodes, f"runs {each}") for each in {*digests.values()})
            serving = min(serving, sum(loaded))
        if (nodes := self._kind.node_count(driver, cache)) is None:
            sets = cache.all(accelerator.daemon_sets)
            nodes = sum(each.desired for each in sets if each.name in digests)
        everywhere = 0 < nodes <= serving and not failure
        return Evidence(fingerprint, failure, serving > 0, everywhere)

    def _reached_every_ring(
        self, cache: Cache, driver: Any, policy: UpgradePolicy, inputs: Mapping[str, Any]
    ) -> bool:
        """Whether most nodes of each ring run it. A few may have joined with no approval.

        It goes over the fleet, and is asked only when the spec has left a revision on trial.
        """
        if not policy.rings:
            return True
        digests = self._kind.digests(self._kind.with_inputs(driver, inputs), cache)
        votes = Counter[str]()
        for node in cache.all(Node):
            its, ring = self._observer.driver(cache, node), policy.ring_of(node)
            if its.lineage.driver == driver.name and its.installed:
                runs_it = (its.loaded or its.installed.digest) == digests.get(its.lineage.pool)
                votes[ring.name if ring else ""] += 1 if runs_it else -1
        return all(lead > 0 for lead in votes.values())

    def _is_retry_requested(self, driver: Any) -> bool:
        return bool(driver.annotations.get(self._keys.requested) == "true")

    def _file_pod(self, pod: Pod) -> Iterator[str]:
        is_serving = pod.ready and not pod.terminating and self._observer.is_driver(pod.labels)
        if is_serving and pod.controller:
            yield f"{pod.controller.name}/{self._accelerator.revision(pod).digest}"

    def _file_node(self, node: Node) -> Iterator[str]:
        keys = self._keys
        if keys.holds_slot(node) or keys.is_on_trial(node):
            yield _UNPROVEN
        elif keys.reboot and (loaded := node.annotations.get(keys.reboot.loaded)):
            yield f"runs {loaded}"


def _failed(version: str, failure: Failure) -> str:
    what = "failed its soak" if failure.step == SOAK else "failed"
    return f"Version {version} {what} on node {failure.node}: {failure.reason}"
