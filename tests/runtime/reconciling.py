"""A running manager's `Context`, for a test to use as a reconciler would."""

import asyncio
from contextlib import asynccontextmanager

from rbln_operator import Key, Watch
from rbln_operator.kube import load_connection
from rbln_operator.runtime import KeyedController, Mirror


@asynccontextmanager
async def context(cluster, proxy, *reads, **options):
    """The context talks through the proxy, and gains `until`, which waits as a mirror's does."""
    contexts = asyncio.Queue()

    async def hand_over(key, ctx):
        contexts.put_nowait(ctx)

    controller = KeyedController(
        "test",
        hand_over,
        watches=[read for read in reads if isinstance(read, Watch)],
        reads=[read for read in reads if not isinstance(read, Watch)],
        start_with=[Key("", "start")],
    )
    async with cluster.running(controller, connection=load_connection(proxy.kubeconfig), **options):
        ctx = await contexts.get()
        ctx.until = Mirror(ctx._informers).until
        yield ctx


class Calls:
    """A reconciler that notes what it is called with."""

    def __init__(self):
        self._calls = asyncio.Queue()

    async def __call__(self, subject, _ctx):
        self._calls.put_nowait(subject)

    async def next(self):
        return await asyncio.wait_for(self._calls.get(), 60)

    async def before(self, last):
        """One worker and one watch keep the order, so a last change shows what came before it."""
        calls = []
        while (call := await self.next()) != last:
            calls.append(call)
        return calls
