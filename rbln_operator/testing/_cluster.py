"""The test's own hands on a control plane."""

import asyncio
import os
import shutil
import subprocess
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from pathlib import Path
from typing import Any

from ..kube import (
    Client,
    Key,
    Resource,
    UnknownKind,
    Unstructured,
    View,
    crd_for,
    load_connection,
    metadata_of,
)
from ..kube._crd import crd_name
from ..kube._resource import R, as_key
from ..kube._view import ViewLike
from ..runtime import Index, KeyedController, Manager
from ..runtime._mirror import PATIENCE, Mirror, mirror
from ._control_plane import ControlPlane
from ._errors import ClusterError
from ._history import History, history
from ._sweep import Creations

_Crd = Unstructured.of("apiextensions.k8s.io/v1", "CustomResourceDefinition")
_CrdMetadata = metadata_of(_Crd.api_version, _Crd.kind)
# Applying a large CRD is slow, even if it is there already.
_installed: dict[type[Resource], tuple[str, int]] = {}


class Cluster(Client):
    """An administrator's `Client` that can also wait, and run controllers.

    `source` is a running control plane, or the kubeconfig of a disposable cluster.
    """

    def __init__(self, source: ControlPlane | Path) -> None:
        self._local = source if isinstance(source, ControlPlane) else None
        self._kubeconfig = source.kubeconfig if isinstance(source, ControlPlane) else Path(source)
        super().__init__(load_connection(self._kubeconfig), field_manager="test")
        self._creations = None if self._local else Creations()
        if self._creations:
            self._creations.follow(self)

    @property
    def control_plane(self) -> ControlPlane:
        """Raises `ClusterError` on a disposable cluster."""
        if self._local is None:
            raise ClusterError(
                f"the cluster in {self._kubeconfig} is not a local control plane; "
                "run this test on Linux, without naming a cluster"
            )
        return self._local

    async def kubectl(self, *args: str | os.PathLike[str], stdin: str | None = None) -> str:
        """What the real kubectl prints. Raises `ClusterError` if it fails."""
        if self._local:
            return await asyncio.to_thread(self._local.kubectl, *args, input=stdin)
        return await asyncio.to_thread(_kubectl_on_path, self._kubeconfig, args, stdin or "")

    async def install(self, *kinds: type[Resource]) -> None:
        """Apply the CRDs of these classes, and wait until they are served and garbage-collected.

        A disposable cluster's garbage collector may take another 30 seconds to notice them.
        """
        absent = []
        for kind in kinds:
            if (found := await self.get(_CrdMetadata, crd_name(kind))) is None:
                absent.append(kind)
            if found is None or _installed.get(kind) != (found.uid, found.generation):
                crd = crd_for(kind, server_version=await self.server_version())
                applied = await self.apply(crd)
                _installed[kind] = applied.uid, applied.generation
        for kind in absent:
            await self.wait_for(_Crd, crd_name(kind), _is_established)
            await self._wait_for_discovery(kind)
        if absent and self._local:
            await asyncio.to_thread(self._local.restart_controller_manager)

    async def _wait_for_discovery(self, kind: type[Resource]) -> None:
        """It follows the CRD's status by a moment, and cannot be watched."""
        async with asyncio.timeout(PATIENCE):
            while True:
                with suppress(UnknownKind):
                    await self.is_namespaced(kind)
                    return
                await asyncio.sleep(0.02)

    async def namespace(self, name: str) -> str:
        """Make sure that pods can be created in this namespace, and return its name."""
        await self.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
        await self.wait_for(metadata_of("v1", "ServiceAccount"), Key(name, "default"))
        return name

    def mirror(self, *reads: ViewLike[Any] | Index[Any]) -> AbstractAsyncContextManager[Mirror]:
        """Follow views and indexes for as long as the `async with` block lasts."""
        return mirror(self, *reads)

    def history(self, *kinds: type[Resource]) -> AbstractAsyncContextManager[History]:
        """Record all that happens to objects of these kinds during the `async with` block."""
        return history(self, kinds)

    async def wait_for(
        self,
        kind: type[R],
        key: Key | str,
        condition: Callable[[R], object] = lambda _: True,
        *,
        timeout: float = PATIENCE,
    ) -> R:
        """The object, as soon as it exists and meets the condition."""
        view = _only(kind, as_key(key))
        async with self.mirror(view) as seen:
            try:
                return await seen.until(
                    lambda: next(filter(condition, seen.all(view)), None), timeout=timeout
                )
            except TimeoutError:
                last = seen.get(view, key) or "absent"
                raise TimeoutError(f"waited {timeout:g} s for {kind.kind} {key}: {last}") from None

    async def wait_until_gone(self, obj: Resource, *, timeout: float = PATIENCE) -> None:
        """Return when this object no longer exists, though another may have its name."""
        view = _only(type(obj), obj.key)
        async with self.mirror(view) as seen:
            await seen.until(
                lambda: all(other.uid != obj.uid for other in seen.all(view)), timeout=timeout
            )

    @asynccontextmanager
    async def running(
        self, *controllers: KeyedController, **options: Any
    ) -> AsyncIterator[Manager]:
        """Run controllers during the block, locally as the user `operator`.

        The options are `Manager`'s. The block starts once the cache is synced, and is interrupted
        if the manager fails.
        """
        # Even for `connection=None`, which to a manager means the default kubeconfig.
        if options.get("connection") is None:
            own = self._local.kubeconfig_for("operator") if self._local else self._kubeconfig
            options["connection"] = load_connection(own)
        manager = Manager(*controllers, **options)
        if self._creations:
            for client in manager._clients:
                self._creations.follow(client)
        async with running(manager):
            yield manager


@asynccontextmanager
async def running(manager: Manager) -> AsyncIterator[Manager]:
    try:
        async with asyncio.TaskGroup() as tasks:
            run = tasks.create_task(manager.run())
            try:
                await manager.synced.wait()
                yield manager
            finally:
                manager.stop()
                await asyncio.wait([run])
    except BaseExceptionGroup as failures:
        # A test's own assertion should not come out wrapped in a group.
        first = failures.exceptions[0]
        raise first from first.__cause__


def _kubectl_on_path(kubeconfig: Path, args: Sequence[str | os.PathLike[str]], stdin: str) -> str:
    if not (program := shutil.which("kubectl")):
        raise ClusterError("there is no kubectl on PATH; install it")
    done = subprocess.run(
        [program, f"--kubeconfig={kubeconfig}", *args],
        input=stdin,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    if done.returncode:
        raise ClusterError(f"kubectl {' '.join(map(str, args))} failed: {done.stderr.strip()}")
    return done.stdout


def _only(kind: type[R], key: Key) -> View[R]:
    return View(kind, namespace=key.namespace, fields=f"metadata.name={key.name}")


def _is_established(crd: Unstructured) -> bool:
    conditions = crd.to_manifest().get("status", {}).get("conditions") or ()
    return any(c["type"] == "Established" and c["status"] == "True" for c in conditions)
