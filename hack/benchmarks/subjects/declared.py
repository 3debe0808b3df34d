"""This runtime: caches what `kinds.Pod` keeps of each pod, and reconciles each change."""

from tally import count

from rbln_operator import Context, Controller, run
from rbln_operator.kinds import Pod


async def reconcile(pod: Pod, ctx: Context) -> None:
    count()


run(Controller(Pod, reconcile))
