"""The taint that new nodes register with. It is lifted once they have validated, never placed."""

from collections.abc import Iterator
from typing import Any

from ...kinds import Node, Pod
from ...kube import Key
from ...nodes import SLICES_BY_NODE, Edit, Slice, some
from ...runtime import Cache, Context, Index, Watch, content_changed
from .._accelerator import Settings
from .observe import Observer
from .pools import DRIVERS, VALIDATORS

STARTUP = "startup"
"""The namespace of the keys under which nodes are looked at for this."""
BY_TAINT = Index(Node, lambda node: {each.key for each in node.taints})
# The pause gathers a burst of changes, and slows a contest with a provisioner that keeps putting
# the taint back.
_PAUSE_SECONDS = 0.5


class Startup:
    def __init__(self, observer: Observer) -> None:
        self._observer, self._accelerator = observer, observer.accelerator

    def watches(self) -> list[Watch[Any]]:
        def of_node(node: Node | None, cache: Cache) -> Iterator[Key]:
            if node and self.bears_taint(node, cache):
                yield Key(STARTUP, node.name)

        def of_resident(obj: Pod | Slice, cache: Cache) -> Iterator[Key]:
            return of_node(cache.get(Node, obj.node), cache)

        options: dict[str, Any] = {"when": content_changed, "after": _PAUSE_SECONDS}
        return [
            Watch(Node, of_node, **options),
            Watch(self._accelerator.pods_by_node.view, of_resident, **options),
            Watch(Slice, of_resident, optional=True, **options),
        ]

    def bears_taint(self, node: Node, cache: Cache) -> bool:
        key = self._accelerator.startup_taint(cache) if node.taints else ""
        return any(each.key == key for each in node.taints)

    def nodes(self, cache: Cache) -> list[Node]:
        return cache.find(BY_TAINT, self._accelerator.startup_taint(cache))

    async def lift_if_validated(self, name: str, settings: Settings, ctx: Context) -> None:
        node = ctx.cache.get(Node, name)
        if node and self.bears_taint(node, ctx.cache) and not self.lack(ctx.cache, node, settings):
            key = self._accelerator.startup_taint(ctx.cache)
            await Edit(taints={key: None}).write(ctx.client, node)
            ctx.log.info("Removed the startup taint", node=name, taint=key)
            message = f"The node has validated, and no longer has the taint {key}"
            ctx.events.normal(node, "StartupTaintRemoved", message)

    def lack(self, cache: Cache, node: Node, settings: Settings) -> str:
        """Completes the words "waits for". Empty if the node has validated."""
        observer, accelerator, pools = self._observer, self._accelerator, self._observer.pools
        driver = observer.driver(cache, node)
        if not node.ready:
            return "the node to be Ready"
        if not accelerator.is_classified(node):
            return "its devices to be discovered (NFD must tolerate the taint too)"
        if accelerator.keys.holds_slot(node):
            return "its upgrade to succeed"
        if observer.manages(cache, node) and (driver.pod or driver.expected) and not driver.ready:
            return f"its driver ({driver})"
        if awaited := accelerator.unsettled(node, cache) or accelerator.unprepared(node, cache):
            return awaited
        # A pod of any other DaemonSet may be left from a former machine of this name.
        sets = (*pools.selecting(cache, VALIDATORS, node), *pools.selecting(cache, DRIVERS, node))
        if not any(pools.validates(each.pod_labels, node) for each in sets):
            if settings.devices.advertised_by(node, cache.find(SLICES_BY_NODE, node.name)):
                return ""
            return "its devices to be advertised"
        operands = cache.find(accelerator.pods_by_node, node.name)
        validators = [pod for pod in operands if pools.validates(pod.labels, node)]
        if unready := [pod.name for pod in validators if pod.terminating or not pod.ready]:
            return f"pod {some(unready, 3)} to be Ready"
        return "" if validators else "a validator pod"
