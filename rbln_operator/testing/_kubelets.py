"""Simulated kubelets: they write the status of pods and remove ended ones, and run nothing."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import Any, Literal, Self, TypeAlias, TypedDict, TypeVar, Unpack
from uuid import uuid4

from attrs import field, frozen

from ..kinds import Node, Pod
from ..kube import (
    EMPTY,
    ApiError,
    Client,
    Conflict,
    ConnectionFailed,
    Invalid,
    Key,
    NotFound,
    Selector,
    Unstructured,
    View,
    load_connection,
)
from ..runtime import Change, Index
from ..runtime._mirror import PATIENCE, mirror
from ..runtime._tasks import Tasks
from ._control_plane import ControlPlane
from ._pod_status import PodStatus

T = TypeVar("T")

InitStep: TypeAlias = Callable[[Pod, "Kubelets"], Awaitable[None]]
_Symptom: TypeAlias = Literal["refuse", "pull", "crash", "unready", "stop"]

_BOUND_PODS = View(Pod, fields="spec.nodeName!=")
_PODS_BY_NODE = Index(_BOUND_PODS, lambda pod: [pod.node])
_WholePod = Unstructured.of("v1", "Pod")
_RETRY_SECONDS = 0.2
_STATUS_LAG_SECONDS = 0.5


class Which(TypedDict, total=False):
    image: str
    """A part of a main container's image."""
    node: str
    labels: str
    """A label selector."""


@frozen(eq=False)
class Trouble:
    """Something wrong with some pods, until `remove` is called or its `with` block ends."""

    remove: Callable[[], None] = field(repr=False)
    _symptom: _Symptom
    _which: Which
    _amount: float | None = None
    _reason: str = ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()

    def _strikes(self, pod: Pod) -> bool:
        return (
            self._which.get("node", pod.node) == pod.node
            and Selector.parse(self._which.get("labels", "")).matches(pod.labels)
            and any(self._which.get("image", "") in each.image for each in pod.containers)
        )


class Kubelets:
    """The kubelets of all nodes that are Ready. Use it with `async with`.

    A pod bound to such a node becomes Ready after `start_seconds`, unless the node lacks a label
    of its `nodeSelector`. `stop_seconds` after its deletion it is Failed, and then gone.
    `init_steps` plays init containers by name: the pod waits for its step.

    `refuse`, `fail_pull`, `crash_loop`, `never_ready` and `slow_stop` strike all pods, or those
    picked by the keywords `image`, `node` and `labels`. All but the last strike pods that start
    afterwards.
    """

    def __init__(
        self,
        control_plane: ControlPlane,
        *,
        start_seconds: float = 0,
        stop_seconds: float = 0,
        init_steps: Mapping[str, InitStep] = EMPTY,
    ) -> None:
        connection = load_connection(control_plane.kubeconfig_for("kubelets"))
        self.client = Client(connection, field_manager="kubelet")
        self.init_steps = dict(init_steps)
        self._start_seconds = start_seconds
        self._stop_seconds = stop_seconds
        self._troubles: list[Trouble] = []
        self._changed: defaultdict[str, asyncio.Event] = defaultdict(asyncio.Event)
        self._statuses: dict[str, PodStatus] = {}
        self._lives: dict[str, Tasks] = {}
        self._ended: list[Tasks] = []
        self._failure: BaseException | None = None

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            await stack.enter_async_context(self.client)
            stack.push_async_callback(self._end_all_lives)
            self._seen = await stack.enter_async_context(mirror(self.client, Node, _PODS_BY_NODE))
            self._seen.on_change(Node, lambda change: self._wake(change.objects[0].name))
            self._seen.on_change(_BOUND_PODS, self._on_pod)
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()
        if self._failure:
            raise self._failure

    async def add_node(
        self,
        name: str,
        *,
        labels: Mapping[str, str] = EMPTY,
        resources: Mapping[str, int] = EMPTY,
        container_runtime: str = "containerd://1.7.27",
    ) -> Node:
        """Register a Ready node with plenty of CPU and memory, and these further resources."""
        room = {"cpu": "128", "memory": "1Ti", "pods": "250", **resources}
        node = {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name, **labels}},
            "status": {
                "capacity": room,
                "allocatable": room,
                "conditions": [{"type": "Ready", "status": "True"}],
                "nodeInfo": {"bootID": str(uuid4()), "containerRuntimeVersion": container_runtime},
            },
        }
        return Node.from_manifest((await self.client.create(node)).to_manifest())

    async def set_ready(self, node: str, ready: bool) -> None:
        """While a node is not Ready, its kubelet starts and removes nothing."""
        condition = {"type": "Ready", "status": "True" if ready else "Unknown"}
        await self._report(Node(Key("", node)), {"conditions": [condition]})
        await self.until(node, lambda: self._is_up(node) == ready)

    async def reboot(self, node: str) -> None:
        """Give the node a new boot ID, and start its pods again from their init containers.

        As on a busy node, a pod's first init step is at work before its status tells so.
        """
        for pod in self.pods_on(node):
            if not pod.terminating:
                self._end_life(pod)
        await self._report(Node(Key("", node)), {"nodeInfo": {"bootID": str(uuid4())}})
        for whole in await self.client.list(View(_WholePod, fields=f"spec.nodeName={node}")):
            manifest = whole.to_manifest()
            pod = Pod.from_manifest(manifest)
            if not (pod.terminating or self._status(pod).has_ended):
                for_good = manifest["spec"]["restartPolicy"] == "Never" and pod.phase != "Pending"
                self._begin_life(pod, self._start_again(pod, for_good=for_good))

    async def finish(self, pod: Pod, *, exit_code: int = 0, message: str = "") -> None:
        """Let the pod's containers end for good, with this code and termination message."""
        self._end_life(pod)
        await self._report(pod, self._status(pod).exited(exit_code, message))

    def refuse(self, reason: str = "OutOfpods", **which: Unpack[Which]) -> Trouble:
        """The pods are not admitted: they are Failed for good, and no container has a status."""
        return self._add("refuse", which, reason=reason)

    def fail_pull(self, **which: Unpack[Which]) -> Trouble:
        """The main containers wait in `ImagePullBackOff`."""
        return self._add("pull", which)

    def crash_loop(self, restarts: int = 3, **which: Unpack[Which]) -> Trouble:
        """The main containers wait in `CrashLoopBackOff`, having restarted so many times."""
        return self._add("crash", which, restarts)

    def never_ready(self, **which: Unpack[Which]) -> Trouble:
        """The main containers run, and fail their probes."""
        return self._add("unready", which)

    def slow_stop(self, seconds: float | None = None, **which: Unpack[Which]) -> Trouble:
        """A deleted pod takes that long to go; by default, as long as the trouble lasts."""
        return self._add("stop", which, seconds)

    def node(self, name: str) -> Node | None:
        return self._seen.get(Node, name)

    def pods_on(self, node: str) -> list[Pod]:
        return self._seen.find(_PODS_BY_NODE, node)

    async def until(self, node: str, condition: Callable[[], T | None]) -> T:
        """Wait for a condition on a node or its pods, as an init step may."""
        while not (result := condition()):
            await self._changed[node].wait()
        return result

    async def insist(self, request: Callable[[], Awaitable[object]]) -> None:
        """Repeat a request until the API server answers it, as a kubelet would."""
        while True:
            try:
                with suppress(NotFound):
                    await request()
                return
            except (ConnectionFailed, ApiError) as error:
                if isinstance(error, Invalid):
                    raise
                await asyncio.sleep(_RETRY_SECONDS)

    def _add(
        self, symptom: _Symptom, which: Which, amount: float | None = None, reason: str = ""
    ) -> Trouble:
        def remove() -> None:
            self._troubles = [other for other in self._troubles if other is not trouble]
            for node in self._changed:
                self._wake(node)

        trouble = Trouble(remove, symptom, which, amount, reason)
        self._troubles.append(trouble)
        return trouble

    def _trouble(self, pod: Pod, *symptoms: _Symptom) -> Trouble | None:
        return next((t for t in self._troubles if t._symptom in symptoms and t._strikes(pod)), None)

    def _wake(self, node: str) -> None:
        self._changed[node].set()
        self._changed[node].clear()

    def _is_up(self, name: str) -> bool:
        node = self.node(name)
        return node is not None and node.ready

    def _on_pod(self, change: Change[Pod]) -> None:
        old, pod = change.old, change.objects[-1]
        self._wake(pod.node)
        if change.new is None:
            self._end_life(pod)
            self._statuses.pop(pod.uid, None)
        elif pod.terminating and not (old and old.terminating):
            self._begin_life(pod, self._stop(pod))
        elif old is None and pod.phase == "Pending":
            self._begin_life(pod, self._start(pod))

    def _begin_life(self, pod: Pod, life: Coroutine[Any, Any, None]) -> None:
        self._end_life(pod)
        self._lives[pod.uid] = tasks = Tasks(self._fail)
        tasks.start(life, f"pod {pod.key}")

    def _end_life(self, pod: Pod) -> None:
        if (tasks := self._lives.pop(pod.uid, None)) is not None:
            tasks.cancel()
            self._ended = [other for other in (*self._ended, tasks) if len(other)]

    async def _end_all_lives(self) -> None:
        for tasks in (*self._lives.values(), *self._ended):
            await tasks.stop(PATIENCE)

    def _fail(self, error: BaseException) -> None:
        self._failure = self._failure or error

    def _status(self, pod: Pod) -> PodStatus:
        if pod.uid not in self._statuses:
            self._statuses[pod.uid] = PodStatus(pod)
        return self._statuses[pod.uid]

    async def _start_again(self, pod: Pod, *, for_good: bool) -> None:
        await self._report(pod, self._status(pod).lost(for_good=for_good))
        if not for_good:
            await self._start(pod, lag=_STATUS_LAG_SECONDS)

    async def _start(self, pod: Pod, *, lag: float = 0) -> None:
        await self.until(pod.node, lambda: self._is_up(pod.node))
        status = self._status(pod)
        if reason := await self._why_refuse(pod):
            await self._report(pod, status.refused(reason))
            return
        for index, container in enumerate(pod.init_containers):
            if step := self.init_steps.get(container.name):
                report = partial(self._report, pod, status.initialising(index))
                if lag:
                    await asyncio.gather(step(pod, self), _after(lag, report))
                else:
                    await report()
                    await step(pod, self)
                lag = 0
        if self._start_seconds:
            await self._report(pod, status.running(ready=False))
            await asyncio.sleep(self._start_seconds)
        while trouble := self._trouble(pod, "pull", "crash", "unready"):
            if trouble._symptom == "crash":
                stuck = status.stuck("CrashLoopBackOff", restarts=int(trouble._amount or 1))
            elif trouble._symptom == "pull":
                stuck = status.stuck("ImagePullBackOff")
            else:
                stuck = status.running(ready=False)
            await self._report(pod, stuck)
            await self._outlast(trouble, pod)
        await self._report(pod, status.running(ready=True))

    async def _why_refuse(self, pod: Pod) -> str:
        if trouble := self._trouble(pod, "refuse"):
            return trouble._reason
        node = self.node(pod.node)

        def fits() -> bool:
            return node is None or pod.node_selector.items() <= node.labels.items()

        async def look_again() -> None:
            nonlocal node
            node = await self.client.get(Node, pod.node)

        if not fits():  # the watch of nodes may be behind that of pods
            await self.insist(look_again)
        return "" if fits() else "NodeAffinity"

    async def _stop(self, pod: Pod) -> None:
        trouble = self._trouble(pod, "stop")
        if trouble and trouble._amount is None:
            await self._outlast(trouble, pod)
        else:
            await asyncio.sleep((trouble and trouble._amount) or self._stop_seconds)
        await self.until(pod.node, lambda: self._is_up(pod.node) or not self.node(pod.node))
        if not (status := self._status(pod)).has_ended:
            await self._report(pod, status.stopped())

        async def remove() -> None:
            with suppress(Conflict):  # the name is another pod's by now
                await self.client.delete(pod, grace_seconds=0)

        await self.insist(remove)

    async def _outlast(self, trouble: Trouble, pod: Pod) -> None:
        await self.until(pod.node, lambda: trouble not in self._troubles)

    async def _report(self, obj: Pod | Node, status: Mapping[str, Any]) -> None:
        patch = {"metadata": {"uid": obj.uid} if obj.uid else {}, "status": status}

        async def write() -> None:
            try:
                await self.client.patch(obj, patch, style="strategic", subresource="status")
            except Invalid as error:
                if "metadata.uid" not in error.message:  # else the name is another pod's by now
                    raise

        await self.insist(write)


async def _after(seconds: float, action: Callable[[], Awaitable[None]]) -> None:
    await asyncio.sleep(seconds)
    await action()
