"""The verdicts on each driver, in a ConfigMap that has no owner, and so outlives any object."""

import hashlib
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

import orjson

from ...kube import (
    AlreadyExists,
    Client,
    Conflict,
    DecodeError,
    Key,
    Manifest,
    NotFound,
    Resource,
    View,
    decode,
    encode,
)
from ...runtime import Cache, Change, Index, Watch
from .._fleet.faults import Fault, halting
from .._fleet.revisions import Failure, Revisions
from .._keys import Keys

LABEL = "rbln-operator/verdicts"


class Record(Resource, api_version="v1", kind="ConfigMap"):
    holder: str = ""
    driver: str = ""
    revisions: Revisions | None = None
    faults: tuple[Fault, ...] = ()

    @classmethod
    def project(cls, raw: Manifest) -> dict[str, Any]:
        data = raw.get("data") or {}
        fields: dict[str, Any] = {name: data.get(name, "") for name in ("holder", "driver")}
        # A part that was garbled by hand is made again, from the status and from the nodes.
        with suppress(KeyError, DecodeError, ValueError):
            fields["revisions"] = decode(orjson.loads(data["revisions"]), Revisions)
        with suppress(KeyError, DecodeError, ValueError, TypeError):
            fields["faults"] = tuple(decode(each, Fault) for each in orjson.loads(data["faults"]))
        return fields

    @property
    def data(self) -> dict[str, str]:
        parts = {"revisions": encode(self.revisions), "faults": encode(self.faults)}
        texts = {k: orjson.dumps(v, option=orjson.OPT_SORT_KEYS) for k, v in parts.items() if v}
        return {"holder": self.holder, "driver": self.driver} | {
            name: text.decode() for name, text in texts.items()
        }


async def stored_verdicts(client: Client, holder: str) -> list[Resource]:
    """The ConfigMaps in which an accelerator's verdicts are kept, in any namespace."""
    return [each for each in await client.list(View(Record, labels=LABEL)) if each.holder == holder]


class Records:
    """The records of one holder's drivers."""

    def __init__(self, holder: str, namespace: str) -> None:
        self._holder, self._namespace = holder, namespace
        self.view = View(Record, namespace=namespace, labels=LABEL)
        self.index = Index(self.view, self._file)

    def of(self, cache: Cache, driver: str) -> Record:
        key = Key(self._namespace, name_for("verdicts", self._holder, driver))
        found = cache.get(self.view, key) or Record(key)
        return found.replace(holder=self._holder, driver=driver)

    def with_faults(self, cache: Cache) -> list[Record]:
        return cache.find(self.index, self._holder)

    async def write(self, client: Client, old: Record, new: Record) -> None:
        """Raises `Conflict` unless `old` is what is stored."""
        if new.data == old.data:
            return
        try:
            await (client.update if old.uid else client.create)(
                config_map_of(new, LABEL, {"data": new.data})
            )
        except (AlreadyExists, NotFound) as error:
            if isinstance(error, NotFound) and not old.uid:
                raise
            # A record that has lost its label is in no cache, and could never be made again.
            by_name = View(Record, namespace=old.namespace, fields=f"metadata.name={old.name}")
            for stored in await client.list(by_name):
                if LABEL not in stored.labels:
                    await client.update(config_map_of(stored, LABEL, {"data": stored.data}))
            raise Conflict({"code": 409, "message": error.message}) from error

    def _file(self, record: Record) -> Iterator[str]:
        if record.faults and record.name == name_for("verdicts", record.holder, record.driver):
            yield record.holder


class Verdicts:
    """For a controller that gives new nodes their first driver, which no rollout does."""

    def __init__(self, keys: Keys, namespace: str) -> None:
        self._holder, self._records = keys.holder, Records(keys.holder, namespace)

    def watch(self, to: Callable[[str, Cache], Iterable[Key]]) -> Watch[Any]:
        """Reconciles `to(driver, cache)` when the answer of `against` may have changed."""

        def is_news(change: Change[Record]) -> bool:
            return _against(change.old) != _against(change.new)

        def keys(record: Record, cache: Cache) -> Iterable[Key]:
            return to(record.driver, cache) if record.holder == self._holder else ()

        return Watch(self._records.view, keys, when=is_news, optional=True)

    def against(self, cache: Cache, driver: str) -> Failure | None:
        """Why no new node is to get the driver: it is halted on a version that was never good."""
        return _against(self._records.of(cache, driver))


def config_map_of(stored: Resource, label: str, content: Manifest) -> Manifest:
    """To write one of a driver's ConfigMaps whole, with the label that the cache selects on."""
    metadata = {
        "name": stored.name,
        "namespace": stored.namespace,
        "labels": {**stored.labels, label: "true"},
        "annotations": stored.annotations,
        "resourceVersion": stored.resource_version or None,
    }
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, **content}


def _against(record: Record | None) -> Failure | None:
    if record is None or not (record.revisions and record.revisions.on_trial):
        return None
    return next((each.failure for each in halting(record.faults)), None)


def name_for(purpose: str, holder: str, driver: str) -> str:
    """The name of one of a driver's ConfigMaps."""
    stem = re.sub("[^a-z0-9]+", "-", driver.lower())[:40]
    digest = hashlib.sha256(f"{holder}/{driver}".encode()).hexdigest()[:8]
    return f"rbln-operator-{purpose}-{stem}-{digest}"
