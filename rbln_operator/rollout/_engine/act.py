"""Carries out one node's decisions. Whatever is remembered here only saves requests."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial

from attrs import Factory, define, evolve

from ...kinds import Node
from ...kube import AlreadyExists, ApiError, Conflict, KubeError
from ...nodes import (
    WORKLOADS_BY_NODE,
    Edit,
    Evictor,
    Reason,
    ReasonCode,
    State,
    live_workloads,
    reboot_pod,
)
from ...runtime import Cache, Context
from .._accelerator import Settings
from .._history.notes import AttemptNotes
from .._keys import Keys
from .._stages.acceptance_pod import AcceptancePod, PodTemplate, acceptance_pod
from .._stages.facts import Facts
from .._stages.prepare import puller
from .._stages.stage import Reads
from .._stages.steps import (
    Accept,
    Dismiss,
    Evict,
    Probe,
    Pull,
    Reboot,
    Replace,
    Rest,
    Step,
    Wait,
    Write,
)
from .._status.metrics import Telemetry
from .._workflow import decide
from .halts import Halts
from .observe import Observer

_REPEAT_STUCK_SECONDS = 60
_STALE_CACHE_SECONDS = 2
_PROBE_LASTS_SECONDS = 4
_WRITERS = 8
_ABOUT_PODS = (
    *(ReasonCode.UNEVICTABLE_POD, ReasonCode.OVERLAPPING_BUDGETS, ReasonCode.DISRUPTION_BUDGET),
    *(ReasonCode.EVICTION_REFUSED, ReasonCode.POD_REMAINS, ReasonCode.POD_RETURNS),
)


@define
class _Memo:
    """Kept while a node is in the stages that read its pods."""

    is_of_queue: bool
    evictor: Evictor = Factory(Evictor)
    claimed: dict[str, bool] = Factory(dict)
    probed: dict[str, float] = Factory(dict)
    cache_is_behind: bool = False
    stuck_told: tuple[str, float] = ("", 0)


class Actor:
    def __init__(
        self, observer: Observer, attempts: AttemptNotes, clock: Callable[[], float]
    ) -> None:
        self._attempts = attempts
        self._keys = observer.accelerator.keys
        self._observer = observer
        self._halts = Halts(observer)
        self._clock = clock
        self.telemetry = Telemetry(self._keys, clock)
        self._memos: dict[str, _Memo] = {}

    def forget(self, node: str) -> None:
        self._memos.pop(node, None)

    async def advance(self, node: Node, settings: Settings, ctx: Context) -> Wait | None:
        """Take the node's next step. Whatever that changes brings the node up again."""
        memo = self._memo_for(node)
        live = memo.cache_is_behind
        facts = await self._facts(node, settings, memo, ctx, live=live)
        step = decide(facts) if facts else Rest()
        if facts and _needs_dry_run(step, facts):
            await self._observer.pools.dry_runs.ask(ctx.client, self._observer.pools.sources(facts))
            # That may have taken a while, so everything is asked again.
            live = live or isinstance(step, Replace)
            latest = self._observer.settings(ctx.cache), ctx.cache.get(Node, node.key)
            if not (latest[0] and latest[1] and latest[1].uid == node.uid):
                return None
            facts = await self._facts(latest[1], settings := latest[0], memo, ctx, live=live)
            step = decide(facts) if facts else Rest()
        if not live and facts and _needs_live_facts(step, facts):
            facts = await self._facts(node, settings, memo, ctx, live=True)
            step = decide(facts) if facts else Rest()
        if facts and facts.puller and self._keys.state_of(node) is not State.CORDON:
            await ctx.client.delete(facts.puller)
        wait = await self._take(step, facts, memo, ctx) if facts else None
        if memo.cache_is_behind:
            ctx.enqueue(node.key, after=_STALE_CACHE_SECONDS)
        return wait

    def _memo_for(self, node: Node) -> _Memo:
        """A queued node keeps only the memo that its own dry runs have made."""
        stage, memo = self._keys._stage_of(node), self._memos.get(node.name)
        is_queued, reads_pods = stage.state is State.QUEUED, Reads.PODS in stage.reads
        if memo and (is_queued if memo.is_of_queue else reads_pods):
            return memo
        self.forget(node.name)
        memo = _Memo(is_of_queue=is_queued)
        return self._memos.setdefault(node.name, memo) if reads_pods else memo

    async def write(
        self,
        node: Node,
        edit: Edit,
        ctx: Context,
        reason: Reason | None = None,
        facts: Facts | None = None,
    ) -> None:
        """Every change of state goes through here, to be noted, timed and announced."""
        why = reason.text if reason else ""
        edit |= self._attempts.edit_for(node, edit, reason, facts, ctx.cache)
        with self.telemetry.timing(node, edit, why) as edit:
            _announce(node, await edit.write(ctx.client, node), why, self._keys, ctx)

    async def note_turns(self, turns: Mapping[str, str], ctx: Context) -> None:
        """Give these queued nodes their gang's turn. One that cannot be written cannot start."""
        key, remaining = self._keys.gang_turn, iter(turns.items())

        async def work() -> None:
            for name, turn in remaining:
                if (node := ctx.cache.get(Node, name)) and key not in node.annotations:
                    with suppress(KubeError):
                        await ctx.client.patch(node, {"metadata": {"annotations": {key: turn}}})

        if turns:
            await asyncio.gather(*(work() for _ in range(_WRITERS)))

    async def _take(self, step: Step, facts: Facts, memo: _Memo, ctx: Context) -> Wait | None:
        node = facts.node
        self._count_evictions(facts, memo, ctx)
        match step:
            case Write(edit, reason, event):
                await self._record_first(facts, edit.applied_to(node), ctx)
                await self.write(node, edit, ctx, reason, facts)
                if event:
                    ctx.events.normal(node, *event)
                if reason and reason.code in _ABOUT_PODS:
                    pods = sorted(str(pod.key) for pod in (*facts.occupants, *facts.suspects))
                    ctx.log.info("Pods kept a node from its upgrade", node=node.name, pods=pods)
            case Replace(pod, None) | Dismiss(pod):
                if isinstance(step, Replace):
                    ctx.log.info("Deleting the driver pod", node=node.name, pod=pod.name)
                with suppress(Conflict):  # the name is a newer pod's
                    await ctx.client.delete(pod)
            case Replace(_, move):
                assert move is not None
                self._observer.accelerator.moved(node, await move.write(ctx.client, node), ctx)
            case Evict(drain, wait):
                is_wanted = partial(self._has_same_grounds, facts, ctx.cache)
                try:
                    await memo.evictor.drain(ctx, node.key, drain, is_wanted)
                finally:
                    self._count_evictions(facts, memo, ctx)
                return wait
            case Probe(pods):
                self._memos[node.name] = memo
                await memo.evictor.rehearse(ctx.client, pods)
                memo.probed |= {pod.uid: self._clock() for pod in pods}
                ctx.enqueue(node.key)
            case Pull(source):
                if facts.puller:
                    await ctx.client.delete(facts.puller)
                else:
                    await ctx.client.create(puller(facts, source))
            case Reboot(boot_id, source):
                ctx.log.info("Rebooting a node", node=node.name, bootID=boot_id)
                pod_labels = {self._keys._reboot.required: "true"}
                with suppress(AlreadyExists):  # the cache is behind
                    await ctx.client.create(reboot_pod(node, boot_id, source, pod_labels))
            case Accept(name):
                await self._start_test(name, facts, ctx)
            case Wait() as wait:
                self._tell_if_stuck(node, wait.stuck, memo, ctx)
                return wait
        return None

    def _count_evictions(self, facts: Facts, memo: _Memo, ctx: Context) -> None:
        if facts.state.is_in_flight:
            self._attempts.count(facts, memo.evictor.take_evicted(facts.pods), ctx)
        elif facts.state is not State.QUEUED:  # a queued node may have been admitted meanwhile
            self._attempts.forget(facts.node.name)

    async def _start_test(self, name: str, facts: Facts, ctx: Context) -> None:
        key, source = self._observer.pools.template_for(facts.procedure), facts.driver.source
        assert key is not None
        if (template := await ctx.client.get(PodTemplate, key)) is None:
            ctx.enqueue(facts.node.key, after=_STALE_CACHE_SECONDS)  # when a dry run will tell
            return
        pod = acceptance_pod(
            template,
            name,
            facts.node,
            label=self._keys.acceptance,
            version=self._observer.accelerator.version(source) if source else "",
            seconds=facts.stage.timeout(facts),
        )
        with suppress(AlreadyExists):  # the cache is behind
            await ctx.client.create(pod)
            ctx.log.info("Started an acceptance pod", node=facts.node.name, pod=name)

    def _has_same_grounds(self, facts: Facts, cache: Cache) -> bool:
        """Whether the node, its policy and its driver are as they were for the decision."""
        node, settings = cache.get(Node, facts.node.key), self._observer.settings(cache)
        if node is None or settings is None or settings.policy != facts.limits:
            return False
        is_newer = int(node.resource_version) > int(facts.node.resource_version)
        source = self._observer.driver(cache, node).lineage
        return not (is_newer and node != facts.node) and source == facts.driver.lineage

    async def _record_first(self, facts: Facts, after: Node, ctx: Context) -> None:
        """A node may be deleted the moment that it has failed, and a request is made only once."""
        try:
            if self._keys.failed_digest(after) and not self._keys.failed_digest(facts.node):
                await self._halts.note([after], facts.limits, ctx)
        except Conflict:
            raise
        except ApiError as error:  # which admission meets again, and reports
            ctx.log.info("Cannot record a failure", node=after.name, error=str(error))
        if facts.is_requested and self._keys.requested not in after.annotations:
            await self._halts.forgive(facts.driver.lineage.driver, ctx)

    async def _facts(
        self, node: Node, settings: Settings, memo: _Memo, ctx: Context, *, live: bool
    ) -> Facts | None:
        """None if the node is gone."""
        workloads = None
        if live:
            # The node first: if it is cordoned, no pod can be scheduled behind the list's back.
            if (fresh := await ctx.client.get(Node, node.key)) is None or fresh.uid != node.uid:
                return None
            # A write that undoes a change which the cache has yet to show is no event.
            memo.cache_is_behind = fresh != node
            node, workloads = fresh, await live_workloads(ctx, node.name)
        facts = self._observer.facts(ctx.cache, node, settings, self._clock(), workloads)
        if live:
            cached = {pod.uid for pod in ctx.cache.find(WORKLOADS_BY_NODE, node.name)}
            memo.cache_is_behind |= any(pod.uid not in cached for pod in facts.pods)

        refusals, lapsed = dict(memo.evictor.refusals), facts.now - _PROBE_LASTS_SECONDS
        probed = {uid for uid, at in memo.probed.items() if uid not in refusals or at > lapsed}
        if memo.claimed or refusals or probed:
            facts = evolve(facts, claimed=dict(memo.claimed), refusals=refusals, probed=probed)
        if seconds := memo.evictor.awaits_return(facts.pods):
            facts = evolve(facts, may_return_for=seconds)
        if (node.name in self._memos or facts.driver.cannot_prepare) and facts.suspects:
            memo.claimed |= await settings.devices.claimed_by(ctx.client, facts.suspects)
            facts = evolve(facts, claimed=dict(memo.claimed))
        return facts

    def _tell_if_stuck(self, node: Node, stuck: str, memo: _Memo, ctx: Context) -> None:
        if not stuck:
            return
        told, told_at = memo.stuck_told
        if stuck != told or self._clock() >= told_at + _REPEAT_STUCK_SECONDS:
            ctx.events.warning(node, "DriverUpgradePodStuck", f"The driver is stuck: {stuck}")
            memo.stuck_told = stuck, self._clock()
        ctx.enqueue(node.key, after=memo.stuck_told[1] + _REPEAT_STUCK_SECONDS - self._clock())


def _needs_dry_run(step: Step, facts: Facts) -> bool:
    """Whether the step starts or cordons the node, evicts a pod, or takes the driver away.

    Or it gives up on a validator that never came, which the server may be to blame for.
    """
    if isinstance(step, Accept):
        return True
    if isinstance(step, Write) and step.reason and facts.state is State.VALIDATION:
        return not facts.fresh_validators
    if isinstance(step, Write) and facts.state is State.QUEUED:
        return facts.keys.is_mid_upgrade(step.edit.applied_to(facts.node))
    if not facts.can_turn_back:
        return False
    if isinstance(step, Write):
        return bool(step.edit.unschedulable) and not facts.node.unschedulable
    if isinstance(step, Evict):
        return not all(pod.terminating for pod in step.drain.pods)
    return isinstance(step, Replace)


def _needs_live_facts(step: Step, facts: Facts) -> bool:
    """No cache is trusted with a step that cannot be undone, nor to say that none was taken."""
    if not isinstance(step, Write):
        ends_test = isinstance(step, Dismiss) and isinstance(step.pod, AcceptancePod)
        return ends_test or isinstance(step, Replace | Reboot | Accept)
    if facts.procedure.waiting.defers and facts.state in (State.CORDON, State.WAIT_FOR_JOBS):
        return facts.keys.is_mid_upgrade(step.edit.applied_to(facts.node))  # a job may have landed
    if facts.state is not State.RESTART and not facts.note(facts.keys.restart_clock):
        return False
    # Back at its evictions, a node is taken to have its old driver, and so may be skipped.
    keys, after = facts.keys, step.edit.applied_to(facts.node)
    goes_back = facts.state is State.RESTART and keys.state_of(after) is State.EVICTION
    return goes_back or not keys.holds_slot(after)


def _announce(before: Node, after: Node, reason: str, keys: Keys, ctx: Context) -> None:
    """Log a change of state that has been written, and record its event."""
    old, new = keys.state_of(before), keys.state_of(after)
    if old is new:
        if reason:
            ctx.log.info("Canary failed its soak", node=after.name, reason=reason)
            ctx.events.warning(after, "DriverCanaryFailed", f"The soak failed: {reason}")
        return
    why = reason or (after.annotations.get(keys.cause, "") if new is State.QUEUED else "")
    details = {"reason": why} if why else {}
    ctx.log.info("Node changed state", node=after.name, previousState=old, state=new, **details)
    if new is State.CORDON:
        ctx.events.normal(after, "DriverUpgradeStarted", "The driver upgrade has started")
    elif new is State.DONE and (old.is_in_flight or old is State.FAILED):
        ctx.events.normal(after, "DriverUpgradeCompleted", "The driver upgrade is complete")
    elif new is State.SKIPPED:
        ctx.events.warning(after, "DriverUpgradeSkipped", f"Skipped in {old}: {reason}")
    elif new is State.FAILED:
        ctx.events.warning(after, "DriverUpgradeFailed", f"Failed in {old}: {reason}")
