"""Simulated kubelets: they write the status of pods and remove ended ones, and run nothing."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from contextlib import AsyncExitStack, suppress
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
    View,
    load_connection,
)
from ..runtime import Change, Index
from ..runtime._mirror import PATIENCE, mirror
from ..runtime._tasks import Tasks
from . import _pod_status
from ._control_plane import ControlPlane

T = TypeVar("T")

InitStep: TypeAlias = Callable[[Pod, "Kubelets"], Awaitable[None]]
_Symptom: TypeAlias = Literal["pull", "crash", "unready", "stop"]

_BOUND_PODS = View(Pod, fields="spec.nodeName!=")
_PODS_BY_NODE = Index(_BOUND_PODS, lambda pod: [pod.node])
_RETRY_SECONDS = 0.2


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

    A pod bound to such a node becomes Ready after `start_seconds`, and is gone `stop_seconds`
    after its deletion. `init_steps` plays init containers by name: the pod waits for its step.

    `fail_pull`, `crash_loop`, `never_ready` and `slow_stop` strike all pods, or those picked by
    the keywords `image`, `node` and `labels`. The first three strike pods that start afterwards.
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
        """Give the node a new boot ID, and start its pods again from their init containers."""
        await self._report(Node(Key("", node)), {"nodeInfo": {"bootID": str(uuid4())}})
        for pod in self.pods_on(node):
            if not pod.terminating and pod.phase not in ("Succeeded", "Failed"):
                self._end_life(pod)
                restarts = max(container.restarts for container in pod.containers) + 1
                await self._report(pod, _pod_status.starting(pod, 0, restarts=restarts))
                self._begin_life(pod, self._start(pod, restarts))

    async def finish(self, pod: Pod) -> None:
        """Let the pod's containers end successfully."""
        self._end_life(pod)
        await self._report(pod, _pod_status.succeeded(pod))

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

    def _add(self, symptom: _Symptom, which: Which, amount: float | None = None) -> Trouble:
        def remove() -> None:
            self._troubles = [other for other in self._troubles if other is not trouble]
            for node in self._changed:
                self._wake(node)

        trouble = Trouble(remove, symptom, which, amount)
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

    async def _start(self, pod: Pod, restarts: int = 0) -> None:
        await self.until(pod.node, lambda: self._is_up(pod.node))
        for index, container in enumerate(pod.init_containers):
            if step := self.init_steps.get(container.name):
                await self._report(pod, _pod_status.starting(pod, index, restarts=restarts))
                await step(pod, self)
        if self._start_seconds:
            await self._report(pod, _pod_status.running(pod, ready=False, restarts=restarts))
            await asyncio.sleep(self._start_seconds)
        while trouble := self._trouble(pod, "pull", "crash", "unready"):
            if trouble._symptom == "crash":
                restarts += int(trouble._amount or 1)
                status = _pod_status.stuck(pod, "CrashLoopBackOff", restarts=restarts)
            elif trouble._symptom == "pull":
                status = _pod_status.stuck(pod, "ImagePullBackOff")
            else:
                status = _pod_status.running(pod, ready=False, restarts=restarts)
            await self._report(pod, status)
            await self._outlast(trouble, pod)
        await self._report(pod, _pod_status.running(pod, ready=True, restarts=restarts))

    async def _stop(self, pod: Pod) -> None:
        trouble = self._trouble(pod, "stop")
        if trouble and trouble._amount is None:
            await self._outlast(trouble, pod)
        else:
            await asyncio.sleep((trouble and trouble._amount) or self._stop_seconds)
        await self.until(pod.node, lambda: self._is_up(pod.node) or not self.node(pod.node))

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
