"""Gathers what the nodes show of a revision, and keeps the verdict in the driver's status."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from attrs import evolve

from ...kinds import Node, Pod
from ...kube import Condition, Conflict, Key, KubeError, find_condition, with_conditions
from ...nodes import State
from ...runtime import Cache, Context, Controller, Index, Pace, Watch, changed
from .._accelerator import Accelerator
from .._fleet.revisions import Evidence, Failure, Revisions, next_revisions
from .._policy import UpgradePolicy
from .._stages.transitions import clipped
from .._status.conditions import CANNOT_ROLL_BACK, ROLLED_BACK
from .observe import Observer

_UNPROVEN, _SOAK = "unproven", "soak"
_REFUSED_SECONDS = 30


def driver_controller(accelerator: Accelerator, *, name: str = "") -> Controller:
    """Keeps the DaemonSets of each driver of `accelerator.driver_kind`, and rolls them back.

    For an operator whose drivers need no other object. Others use a `Rollback` themselves.
    """
    rollback = Rollback(accelerator)

    async def reconcile(driver: Any, ctx: Context) -> None:
        if not driver.terminating and (settings := accelerator.settings(ctx.cache)):
            chosen = await rollback.choose(driver, settings.policy, ctx)
            for daemon_set in rollback._kind.render(chosen):
                await ctx.apply(daemon_set, owner=driver)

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
        own = (self._ready, self._nodes, accelerator.pods_by_node, self._observer.daemon_sets)
        self.reads = (*own, *self._kind.reads)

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

        return [
            Watch(self._kind.view, when=changed(self._is_retry_requested)),
            Watch(Node, driver_of, when=changed(standing), after=after),
            Watch(self._ready.view, of_pod, when=changed(lambda pod: pod.ready), after=after),
        ]

    async def choose(self, driver: Any, policy: UpgradePolicy, ctx: Context) -> Any:
        """Store what has become of the driver's revisions, and return the driver to render."""
        kind, before = self._kind, driver
        if not all(hasattr(driver.status, name) for name in ("revisions", "conditions")):
            raise TypeError(f"give {driver.kind} a default `status` with revisions and conditions")
        revisions = next_revisions(
            driver.status.revisions or Revisions(),
            kind.inputs_of(driver),
            kind.version_of(driver),
            partial(self._evidence, ctx.cache, driver),
            rolls_back=policy.rolls_back,
            retry_requested=self._is_retry_requested(driver),
        )
        status = evolve(driver.status, revisions=revisions)
        verdict = self._verdict(ctx.cache, driver.replace(status=status), policy)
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
            retry = f"`kubectl annotate node {failure.node} {request}=true`"
            advice = f"{lack}, so the rollout stays halted. Change the spec, or retry with {retry}"
            return saying(CANNOT_ROLL_BACK, _failed(kind.version_of(chosen), failure), advice)
        if rejected is None:
            return None
        target = f"{driver.kind.lower()} {driver.name}"
        target += f" -n {driver.namespace}" if driver.namespace else ""
        advice = f"Change the spec, or try it again with `kubectl annotate {target} {request}=true`"
        if rejected.retrying and (failure := failure_of(driver)):
            advice = f"The retry waits for the rollback to reach node {failure.node}"
        idle = "" if policy.auto_upgrade else "No node is moved, because autoUpgrade is off"
        return saying(ROLLED_BACK, advice, idle)

    def _why_rolled_back(self, driver: Any) -> str:
        if (rejected := self._kind.rejection(driver)) is None:
            return ""
        good = self._kind.version_of(self._kind.in_force(driver))
        settings = " with its former settings" if good == rejected.version else ""
        return f"{_failed(rejected.version, rejected.failure)}. Rolled back to {good}{settings}"

    def _evidence(self, cache: Cache, driver: Any, inputs: Mapping[str, Any]) -> Evidence:
        """The cost grows with the pools and the nodes in flight, and not with the fleet."""
        driver, accelerator = self._kind.with_inputs(driver, inputs), self._accelerator
        digests = self._kind.digests(driver, cache)
        wanted = {f"{pool}/{digest}" for pool, digest in digests.items()}
        serving, failure = sum(cache.count(self._ready, each) for each in wanted), None
        for node in cache.find(self._nodes, _UNPROVEN):
            pods = cache.find(accelerator.pods_by_node, node.name)
            serving -= sum(each in wanted for pod in pods for each in self._file_pod(pod))
            digest = "" if failure else self._keys.failed_digest(node)
            if digest and digest == digests.get(self._observer.driver(cache, node).lineage.pool):
                failure = self._failure(node)
        if self._keys.reboot:  # a pod may be Ready on the modules of the last boot
            loaded = (cache.count(self._nodes, f"runs {each}") for each in {*digests.values()})
            serving = min(serving, sum(loaded))
        if (nodes := self._kind.node_count(driver, cache)) is None:
            sets = cache.all(accelerator.daemon_sets)
            nodes = sum(each.desired for each in sets if each.name in digests)
        everywhere = 0 < nodes <= serving and not failure
        return Evidence(self._kind.fingerprint(driver), failure, serving > 0, everywhere)

    def _failure(self, node: Node) -> Failure:
        keys, reason = self._keys, self._keys.reason_of(node)
        assert reason is not None
        has_failed = keys.state_of(node) is State.FAILED
        step = clipped(node.annotations.get(keys.failure_step, "")) if has_failed else _SOAK
        return Failure(node=node.name, step=step, reason=clipped(reason.text), code=reason.code)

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
    what = "failed its soak" if failure.step == _SOAK else "failed"
    return f"Version {version} {what} on node {failure.node}: {failure.reason}"
