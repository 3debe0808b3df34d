"""Emptying a node through the Eviction API."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from ..kube import ApiError, Client, ConnectionFailed, Key, NotFound
from ..runtime import Context
from ._drain import NodeDrain, Refusal
from ._workloads import Budget, Workload

_RETRY_SECONDS = 5
_RETRY_SOON_SECONDS = 1
_RETRY_SLOWLY_SECONDS = 30
_AT_ONCE = 16


class _Attempt(NamedTuple):
    again_at: float
    budgets: Sequence[Budget]


class Evictor:
    """Evicts the pods of one drain, each once and with its own grace period.

    It never deletes a pod, so a budget always holds. What it remembers only saves requests.
    """

    def __init__(self) -> None:
        self._refusals: dict[str, Refusal] = {}
        self._attempts: dict[str, _Attempt] = {}
        self._settled: set[str] = set()

    @property
    def refusals(self) -> Mapping[str, Refusal]:
        """By pod UID, the last answer that was not a yes."""
        return self._refusals

    async def drain(self, ctx: Context, key: Key, drain: NodeDrain) -> None:
        """`evict` the drain's pods, and have `key` reconciled once there is more to say or do."""
        again = await self.evict(ctx.client, drain.pods, drain.budgets)
        if self._refusals != drain.refusals:
            again = 0
        if again is not None:
            ctx.enqueue(key, after=again)

    async def evict(
        self, client: Client, pods: Iterable[Workload], budgets: Sequence[Budget]
    ) -> float | None:
        """Ask for those pods that are due. Returns the seconds until a refused one is due again.

        A pod is due at once when its budget has changed.
        """
        now, limit = asyncio.get_running_loop().time, asyncio.Semaphore(_AT_ONCE)

        async def ask_if_due(pod: Workload) -> None:
            its_budgets = [budget for budget in budgets if budget.covers(pod)]
            last = self._attempts.get(pod.uid)
            if last is None or last.again_at <= now() or last.budgets != its_budgets:
                async with limit:
                    pause = await self._ask(client, pod)
                if pause is None:
                    self._settled.add(pod.uid)
                else:
                    self._attempts[pod.uid] = _Attempt(now() + pause, its_budgets)

        open_pods = [pod for pod in pods if not pod.terminating and pod.uid not in self._settled]
        # Every request ends before an error leaves here, so none outlives its reconcile.
        for result in await asyncio.gather(*map(ask_if_due, open_pods), return_exceptions=True):
            if result is not None:
                raise result
        due = [self._attempts[p.uid].again_at for p in open_pods if p.uid not in self._settled]
        return max(min(due) - now(), 0) if due else None

    async def rehearse(self, client: Client, pods: Iterable[Workload]) -> None:
        """Ask in a dry run, which evicts nothing and spends no budget. See `refusals`."""
        for pod in pods:
            await self._ask(client, pod, dry_run=True)

    async def _ask(self, client: Client, pod: Workload, *, dry_run: bool = False) -> float | None:
        """The seconds to wait before asking again, or None if there is no need or no use."""
        self._refusals.pop(pod.uid, None)
        try:
            await client.evict(pod, dry_run=dry_run)
        except NotFound:
            pass
        except ConnectionFailed as error:
            self._refusals[pod.uid] = Refusal(str(error))
            return _RETRY_SOON_SECONDS
        except ApiError as error:
            if error.cause("NamespaceTerminating"):
                return None  # the pod goes with its namespace
            pause, by_budget = _pause_after(error), bool(error.cause("DisruptionBudget"))
            self._refusals[pod.uid] = Refusal(str(error), pause is None, by_budget)
            return pause
        return None


def _pause_after(error: ApiError) -> float | None:
    if "more than one PodDisruptionBudget" in error.message:
        return _RETRY_SLOWLY_SECONDS
    if error.code == 403 and error.details.get("kind") == "poddisruptionbudget":
        return _RETRY_SLOWLY_SECONDS
    if error.code == 429:
        return error.retry_after or _RETRY_SECONDS
    # After a 409 the name may be another pod's; the cache will then stop offering this one.
    if error.code in (401, 409) or error.code >= 500:
        return error.retry_after or _RETRY_SOON_SECONDS
    return None
