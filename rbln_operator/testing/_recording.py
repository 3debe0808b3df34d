"""A reconciler's calls, noted down. Nothing here stands in for an API server."""

from collections.abc import Iterable, Mapping, Sequence
from random import Random
from typing import Any, NamedTuple, NoReturn
from urllib.parse import unquote

from attrs import frozen

from ..kube import Client, Key, Manifest, Resource, View, ViewLike, encode
from ..kube._blanks import read_leniently
from ..kube._built_in import is_built_in
from ..kube._crd import is_cluster_scoped
from ..kube._discovery import Endpoint
from ..kube._misuse import require_kind, require_object
from ..kube._resource import R, as_key, is_whole, key_of
from ..kube._selectors import parse_fields
from ..kube._view import as_view
from ..kube._writing import Hooks, kind_and_manifest
from ..runtime import Context, Controller, KeyedController, Recorder, Requeue
from ..runtime._cache import Informers
from ..runtime._misuse import require_each, require_lists
from ..runtime._queue import WorkQueue
from ..runtime._runner import checked, declare
from ..runtime._tasks import Tasks
from ..telemetry import Metrics

_PREFIX = "recorded:"
_VERBS = {"POST": "create", "PUT": "update", "PATCH": "patch", "DELETE": "delete"}


@frozen
class Write:
    """A request that would have been sent."""

    verb: str
    """`create`, `update`, `apply`, `patch` or `delete`."""
    kind: str
    """Empty for a raw request, whose path is then the key's name."""
    key: Key
    body: Any
    """As JSON."""
    subresource: str = ""
    dry_run: bool = False


class RecordedEvent(NamedTuple):
    type: str
    key: Key
    reason: str
    message: str


@frozen
class Reconciled:
    """What one reconcile did, in order."""

    writes: list[Write]
    events: list[RecordedEvent]
    requeue: Requeue | None


async def reconcile_once(
    controller: KeyedController,
    subject: Resource | Key,
    *,
    given: Iterable[Resource | Manifest] = (),
) -> Reconciled:
    """Call a reconciler with no cluster, and return its writes. What it raises is raised.

    The cache and live reads hold the subject and the `given` objects, and go on holding just
    those: a write changes nothing and never fails. An object without a UID gets one, made from
    its kind and key. A task that it starts is cancelled as soon as it waits.
    Test whatever depends on the server's answers with the `cluster` fixture.
    """
    require_each([controller], KeyedController, "pass the Controller, not its function")
    require_lists(given=given)
    key = subject if isinstance(subject, Key) else subject.key
    objects = [_Given(each) for each in (subject, *given) if not isinstance(each, Key)]
    client, events, metrics = _RecordingClient(objects), _Events(), Metrics()
    failures: list[BaseException] = []
    informers, tasks = Informers(client, Random(0), strict=True), Tasks(failures.append)
    declare(controller, informers)
    for informer in informers:
        informer.feed.namespaced = not is_cluster_scoped(informer.store.view.kind)
        for obj in await client.list(informer.store.view):
            informer.store.preload(obj.key, obj)
    if isinstance(controller, Controller) and key is not subject:
        view = as_view(controller._watches[0].view)
        if key not in informers[view].store.objects:
            raise ValueError(f"{controller.name} would never see {key}: it watches {view}")
    ctx = Context(
        name=controller.name,
        informers=informers,
        client=client,
        events=events,
        metrics=metrics,
        queue=(queue := WorkQueue[Key](controller.name, metrics=metrics)),
        tasks=tasks,
    )
    try:
        requeue = checked(await controller._reconcile(key, ctx))
        await tasks.wait(0)
    finally:
        queue.close()
        await tasks.stop(1)
    if failures:
        raise failures[0]
    return Reconciled(client.writes, events.recorded, requeue)


class _Given:
    def __init__(self, obj: Resource | Manifest) -> None:
        require_object(obj)
        if not isinstance(obj, Resource):
            kind, manifest = kind_and_manifest(obj)
            obj = kind.from_manifest(manifest)
        self.obj = obj.replace(
            uid=obj.uid or f"{obj.kind}/{obj.key}", resource_version=obj.resource_version or "1"
        )

    def seen_in(self, view: View[R]) -> R | None:
        obj = self.obj
        if (obj.api_version, obj.kind) != (view.kind.api_version, view.kind.kind):
            return None
        raw = obj.to_manifest() if is_whole(obj) else {"metadata": obj._metadata()}
        times = {"creationTimestamp": obj.creation_time, "deletionTimestamp": obj.deletion_time}
        raw["metadata"] |= encode({"generation": obj.generation, **times})
        paths = [path for path, _, _ in parse_fields(view.fields)]
        if not is_whole(obj) and not all(path.startswith("metadata.") for path in paths):
            raise ValueError(f"only a manifest can tell whether {obj.key} is in {view}; give that")
        if not view.contains(raw):
            return None
        return obj if isinstance(obj, view.kind) else view.kind.from_manifest(raw)


class _NoServer:
    def __getattr__(self, _: str) -> NoReturn:
        raise LookupError("only given objects can be read here; use the `cluster` fixture")


class _OfAnyScope(Endpoint):
    """A manifest does not tell whether its kind has namespaces."""

    def check_scope(self, namespace: str) -> None:
        pass


class _RecordingClient(Client):
    def __init__(self, given: Sequence[_Given]) -> None:
        self.dry_run, self.strict, self.field_manager = False, True, "test"
        self.writes: list[Write] = []
        self._given = given
        self._hooks = Hooks()
        self._transport = self._discovery = _NoServer()  # type: ignore[assignment]

    async def get(self, kind: type[R], key: Key | str) -> R | None:
        key = as_key(key)
        (await self._endpoint(kind)).check_scope(key.namespace)
        found = (each.seen_in(as_view(kind)) for each in self._given if each.obj.key == key)
        return next(filter(None, found), None)

    async def list(self, view: ViewLike[R]) -> list[R]:
        return [obj for each in self._given if (obj := each.seen_in(as_view(view)))]

    async def _endpoint(self, kind: type[Resource]) -> Endpoint:
        require_kind(kind)
        endpoint = Endpoint if is_built_in(kind.api_version) else _OfAnyScope
        return endpoint(_PREFIX, kind.kind, kind.kind, not is_cluster_scoped(kind))

    async def _store(
        self,
        kind: type[R],
        method: str,
        path: str,
        body: Any,
        content_type: str = "",
        query: Mapping[str, str] | None = None,
    ) -> R:
        await self._write(method, path, body, content_type, query)
        write = self.writes[-1]
        if write.verb == "patch" or write.subresource:
            body = {"metadata": {"namespace": write.key.namespace, "name": write.key.name}}
        known = await self.get(kind, write.key) if "apiVersion" not in body else None
        return known or _Given(read_leniently(kind, body)).obj  # type: ignore[return-value]

    async def _write(
        self,
        method: str,
        path: str,
        body: Any,
        content_type: str = "",
        query: Mapping[str, str] | None = None,
        obey_retry_after: bool = True,
        accept: str = "",
    ) -> bytes:
        verb = "apply" if "apply" in content_type else _VERBS[method]
        is_dry = "dryRun" in (query or ())
        if not path.startswith(_PREFIX):
            self.writes.append(Write(verb, "", Key("", path), body, dry_run=is_dry))
            return b"{}"
        parts, namespace = [unquote(each) for each in path.split("/")[1:]], ""
        if parts[0] == "namespaces":
            _, namespace, *parts = parts
        kind, name, subresource = (*parts, "", "")[:3]
        key = Key(namespace, name or key_of(body).name)
        self.writes.append(Write(verb, kind, key, body, subresource, is_dry))
        return b'{"kind": "Status"}'


class _Events(Recorder):
    def __init__(self) -> None:
        self.recorded: list[RecordedEvent] = []

    def _record(self, obj: Resource, severity: str, reason: str, message: str) -> None:
        self.recorded.append(RecordedEvent(severity, obj.key, reason, message))
