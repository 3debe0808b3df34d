"""The device config manager, played by its contract. It knows no more of the operator than that."""

import asyncio
from contextlib import asynccontextmanager, suppress

from rbln_operator import Key
from rbln_operator.kinds import Node, Pod
from rbln_operator.kube import NotFound

LABEL = "rebellions.ai/npu.partition"
CHANGING, CORDONED = f"{LABEL}.transition-pfs", f"{LABEL}.cordoned-by"
CLAIM = "rebellions.ai/npu-driver-upgrade-cordon"
COMPONENT = "device-config-manager"


class Partitioner:
    """While its pod is Ready on a node, it gives the node the partitions of its label."""

    def __init__(self, kubelets):
        self._kubelets, self._client = kubelets, kubelets.client
        self.made = {}
        self.may_finish = asyncio.Event()
        """Clear it to keep nodes in mid-change."""
        self.may_finish.set()

    async def serve(self, name):
        def has_work():
            pods, node = self._kubelets.pods_on(name), self._kubelets.node(name)
            own = (p for p in pods if p.labels.get("app.kubernetes.io/component") == COMPONENT)
            wanted = node and node.labels.get(LABEL, "pf")
            is_due = wanted in ("pf", "vf1", "vf4") and wanted != self.made.get(name)
            return is_due and any(pod.ready and not pod.terminating for pod in own) and wanted

        while True:
            wanted = await self._kubelets.until(name, has_work)
            if wanted != self.made.get(name, "pf"):
                await self._change(name, wanted)
            await self._say(name, "True")
            self.made[name] = wanted

    async def _change(self, name, wanted):
        node = await self._client.get(Node, name)
        # Whether the real one writes the claim is not known, and writing it is the harder case.
        cordon = {} if node.unschedulable else {CORDONED: COMPONENT, CLAIM: COMPONENT}
        await self._edit(name, {CHANGING: "0000:3b:00.0", **cordon}, True)
        await self._say(name, "False")
        for pod in self._kubelets.pods_on(name):
            if pod.name.startswith("job-"):
                with suppress(NotFound):
                    await self._client.delete(Pod(pod.key))
        await self.may_finish.wait()
        if wanted != "pf":
            functions = {f"rebellions.ai/npu-{wanted}": 8 * int(wanted[2:])}
            await self._report(name, {"capacity": functions, "allocatable": functions})
        await self._edit(name, dict.fromkeys([CHANGING, *cordon]), node.unschedulable)

    async def _edit(self, name, notes, cordoned):
        patch = {"metadata": {"annotations": notes}, "spec": {"unschedulable": cordoned}}
        await self._client.patch(Node(Key("", name)), patch)

    async def _say(self, name, status):
        reason = "AsConfigured" if status == "True" else "Changing"
        condition = {"type": "NPUPartitionReady", "status": status, "reason": reason}
        await self._report(name, {"conditions": [condition]})

    async def _report(self, name, status):
        node = Node(Key("", name))
        await self._client.patch(node, {"status": status}, style="strategic", subresource="status")


@asynccontextmanager
async def partitioner_on(kubelets, *nodes):
    partitioner = Partitioner(kubelets)
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(partitioner.serve(name)) for name in nodes]
        yield partitioner
        for task in tasks:
            task.cancel()
