"""This runtime: caches whole pods, and reconciles each change."""

from tally import count

from rbln_operator import Context, Controller, run
from rbln_operator.kube import Unstructured


async def reconcile(pod: Unstructured, ctx: Context) -> None:
    count()


run(Controller(Unstructured.of("v1", "Pod"), reconcile))
