"""The vendor's two counters of reconciles."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from rbln_operator import Context, Requeue, Resource
from rbln_operator.kube import Conflict

R = TypeVar("R", bound=Resource)
_Reconcile = Callable[[R, Context], Awaitable[Requeue | None]]


def counted(controller: str, reconcile: _Reconcile[R]) -> _Reconcile[R]:
    """A pass has failed if it leaves the object not ready, or raises more than a lost race."""

    def count(ctx: Context, name: str, text: str) -> None:
        ctx.metrics.counter(name, text, "controller").labels(controller).inc()

    async def counting(obj: R, ctx: Context) -> Requeue | None:
        count(ctx, "rbln_operator_reconcile_total", "Reconciles started")
        raised = False
        try:
            return await reconcile(obj, ctx)
        except Exception as error:
            raised = not isinstance(error, Conflict)
            raise
        finally:
            now: Any = ctx.cache.get(type(obj), obj.key)
            if raised or (now and now.status and now.status.state == "notReady"):
                count(ctx, "rbln_operator_reconcile_failed_total", "Reconciles ending not ready")

    return counting
