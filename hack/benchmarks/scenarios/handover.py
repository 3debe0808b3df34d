"""How soon after SIGTERM to the leader a standby holds the Lease.

Both are the installed command, on a local control plane. The time is from sending the signal to
the arrival of the watch event that names the new holder.
"""

import signal
import statistics
import time

from e2e.harness import LEASE, Lease, Operators
from rbln_controllers.rbln import KINDS
from rbln_operator.testing import Cluster, ControlPlane

from ..measuring import Figures

ROUNDS = 10


async def measure() -> Figures:
    with ControlPlane() as plane:
        async with Cluster(plane) as cluster, cluster.mirror(Lease) as seen:
            await cluster.install(*KINDS)
            await cluster.namespace(LEASE.namespace)

            def holder() -> str | None:
                lease = seen.get(Lease, LEASE)
                return lease.spec.holder_identity if lease else None

            operators, times = Operators(cluster), []
            leader = operators.start()
            await leader.logged("Leading")
            for _ in range(ROUNDS):
                standby = operators.start()
                await standby.logged("Standing by")
                old, signalled = holder(), time.perf_counter()
                leader.send(signal.SIGTERM)
                await seen.until(lambda old=old: holder() not in (old, ""))
                times.append(time.perf_counter() - signalled)
                leader = standby
    yield "median, ms", statistics.median(times) * 1000
    yield "longest, ms", max(times) * 1000
