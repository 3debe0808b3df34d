"""The test's own hands on a control plane."""

import asyncio
import os
import shutil
import subprocess
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, cast

from ..kube import (
    Client,
    Connection,
    Key,
    Manifest,
    Resource,
    UnknownKind,
    Unstructured,
    View,
    crd_for,
    load_connection,
    metadata_of,
)
from ..kube._crd import crd_name
from ..kube._misuse import require_kind
from ..kube._resource import R, as_key
from ..kube._view import ViewLike
from ..runtime import Election, Index, KeyedController, Manager, Operator
from ..runtime._mirror import PATIENCE, Mirror, mirror
from ..runtime._misuse import require_lists, require_plain
from ._control_plane import ControlPlane
from ._errors import ClusterError
from ._history import History, history
from ._installing import require_whole
from ._running import running
from ._sweep import Creations

if TYPE_CHECKING:
    from ..webhooks import Versions

_Crd = Unstructured.of("apiextensions.k8s.io/v1", "CustomResourceDefinition")
_CrdMetadata = metadata_of(_Crd.api_version, _Crd.kind)
# Applying a large CRD is slow, even if it is there already.
_installed: dict[object, tuple[str, int]] = {}


class Cluster(Client):
    """An administrator's `Client` that can also wait, and run controllers.

    `source` is a running control plane, or the kubeconfig of a disposable cluster. With `strict`,
    a field that the server does not know fails its writes, and those of the controllers it runs.
    """

    def __init__(self, source: ControlPlane | Path, *, strict: bool = False) -> None:
        self._local = source if isinstance(source, ControlPlane) else None
        self._kubeconfig = source.kubeconfig if isinstance(source, ControlPlane) else Path(source)
        super().__init__(load_connection(self._kubeconfig), field_manager="test", strict=strict)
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

    async def install(self, *kinds: "type[Resource] | Versions") -> None:
        """Apply the CRDs of these classes, and wait until they are served and garbage-collected.

        Raises `ClusterError` rather than take fields from a CRD that is there. `Versions` are
        converted only while `running` has their operator. A disposable cluster's garbage collector
        may take another 30 seconds to notice a new kind.
        """
        absent = [_hub_of(each) for each in kinds if await self._apply_crd(each)]
        for kind in absent:
            await self.wait_for(_Crd, crd_name(kind), _is_established)
            await self._wait_for_discovery(kind)
        if absent and self._local:
            await asyncio.to_thread(self._local.restart_controller_manager)

    async def _apply_crd(self, api: "type[Resource] | Versions") -> bool:
        """Whether it is new."""
        name = crd_name(kind := _hub_of(api))
        found = await self.get(_CrdMetadata, name)
        if found and _installed.get(api) == (found.uid, found.generation):
            return False
        version = await self.server_version()
        crd = (partial(crd_for, api) if isinstance(api, type) else api.crd)(server_version=version)
        if found and (stored := await self.get(_Crd, name)):
            is_foreign = all(uid != found.uid for uid, _ in _installed.values())
            require_whole(crd, stored.to_manifest(), is_foreign=is_foreign)
        elif await self._is_served(kind):
            raise ClusterError(
                f"the cluster has {kind.kind}, but not as {name}; it needs no install"
            )
        applied = await self.apply(crd)
        _installed[api] = applied.uid, applied.generation
        return found is None

    async def _is_served(self, kind: type[Resource]) -> bool:
        """Under another plural than the class's. One whose CRD has just gone does not count."""
        self._discovery.forget(kind.api_version)
        with suppress(UnknownKind):
            return (await self._endpoint(kind)).plural != crd_name(kind).partition(".")[0]
        return False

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
        require_plain(condition, "obj")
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
        self,
        *controllers: Operator | KeyedController,
        expect: Sequence[type[Exception]] = (),
        **options: Any,
    ) -> AsyncIterator[Manager]:
        """Run an operator, or some controllers, during the block. The options are `Manager`'s.

        An `Operator` gets its CRDs installed and its webhooks called, and has exactly the rights
        of `rbac_for`, unless it is given a `connection`. Bare controllers may do anything, locally
        as the user `operator`.

        The block starts once the cache is synced. If the manager fails, or a reconciler, mapper,
        predicate or webhook raises, the block ends with that error, unless its class is in
        `expect`. Races and outages are retried as ever. Bare controllers without `strict` may also
        be refused by the server, raise `TerminalError`, and mend any error by a retry within 10 s.
        """
        require_lists(expect=expect)
        async with AsyncExitStack() as stack:
            # Even for `connection=None`, which to a manager means the default kubeconfig.
            connection = options.pop("connection", None)
            match controllers:
                case [Operator() as operator]:
                    folder = Path(stack.enter_context(TemporaryDirectory()))
                    manager = await self._manager_of(operator, connection, folder, options)
                case _:
                    if connection is None:
                        local = self._local and self._local.kubeconfig_for("operator")
                        connection = load_connection(local or self._kubeconfig)
                    bare: Any = controllers  # the manager names a mistake
                    options = {"strict": self.strict, **options}
                    manager = Manager(*bare, connection=connection, **options)
            if self._creations:
                for client in manager._clients:
                    self._creations.follow(client)
            yield await stack.enter_async_context(running(manager, tuple(expect)))

    async def _manager_of(
        self, operator: Operator, connection: Connection | None, folder: Path, options: Manifest
    ) -> Manager:
        # Imported here, because pytest loads this package in every run.
        from ..deploy import rbac_for
        from ..deploy._assembly import manager_of
        from ._accounts import log_in

        rbac = rbac_for(
            operator,
            namespace=operator.name,
            namespaces=options.get("namespaces"),
            metrics=bool(options.get("metrics_address")),
            issues_certificates=False,
        )
        await self.install(*operator.crds)
        for name in {each["metadata"].get("namespace", operator.name) for each in rbac}:
            await self.namespace(name)
        if connection is None:
            own = await self.kubectl("config", "view", "--minify", "--flatten", "--output=json")
            connection = await log_in(self, rbac, own, folder)
        options = {"lease": Election(operator.lease, namespace=operator.name), **options}
        return manager_of(operator, connection, administrator=self.connection, **options)


def _hub_of(api: "type[Resource] | Versions") -> type[Resource]:
    kind: Any = api if isinstance(api, type) or not hasattr(api, "hub") else api.hub
    require_kind(kind)
    return cast("type[Resource]", kind)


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
