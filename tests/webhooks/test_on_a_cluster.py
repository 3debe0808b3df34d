"""Webhooks as the real API server calls them, wired up as for a test or on a laptop."""

import asyncio
from base64 import b64encode
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest
from attrs import evolve, frozen

from rbln_operator import Client, Key, Operator, Resource, View, crd_for
from rbln_operator.deploy._assembly import manager_of
from rbln_operator.kinds import ConfigMap, Secret
from rbln_operator.kube import Forbidden, NotFound
from rbln_operator.runtime import ManagerError, Right
from rbln_operator.webhooks import (
    Conversion,
    Defaulter,
    Denied,
    MigrationError,
    Validator,
    Versions,
    _local,
)
from rbln_operator.webhooks._configuration import CONFIGURATIONS
from rbln_operator.webhooks._issuer import Issuer
from rbln_operator.webhooks._keys import TURN, issue
from rbln_operator.webhooks._migration import CRD

KEY = Key("default", "hooked")
HOOKED = View(ConfigMap, labels="hooked")


class Labelled(Resource, api_version="v1", kind="ConfigMap"):
    immutable: bool = False


async def test_a_webhook_is_told_of_each_write_and_its_patch_keeps_the_rest(cluster, caplog):
    asked, locks = [], View(Secret, labels="lock")

    async def default(request):
        return request.obj.replace(labels={**request.obj.labels, "by": request.user})

    async def validate(request):
        old = request.old and dict(request.old.data)
        asked.append((request.operation, old, dict(request.obj.data), request.dry_run))
        await request.client.apply(Secret(Key("default", request.operation.lower())))
        request.warnings.append(f"seen {request.operation}")
        if request.operation == "DELETE" and request.cache.all(locks):
            raise Denied("it is locked")

    validator = Validator(
        HOOKED,
        validate,
        operations=["CREATE", "UPDATE", "DELETE"],
        reads=[locks],
        rights=[Right(View(Secret, namespace="default"), "create patch")],
    )
    hooks = [Defaulter(View(Labelled, labels="hooked"), default), validator]
    await cluster.create(Secret(KEY, labels={"lock": ""}))
    wanted = ConfigMap(KEY, labels={"hooked": ""}, data={"a": "1"})
    async with cluster.running(Operator("hooks", webhooks=hooks)):
        await cluster.create(wanted, dry_run=True)
        assert await cluster.get(Secret, Key("default", "create")) is None
        stored = await cluster.create(wanted)
        assert await cluster.get(Secret, Key("default", "create"))
        await cluster.patch(stored, {"data": {"a": "2"}})
        with pytest.raises(Forbidden, match="denied the request: it is locked"):
            await cluster.delete(stored)
        await cluster.create(ConfigMap(Key("default", "unlabelled")))
        await cluster.create(wanted.replace(key=Key("kube-system", "spared")))
    assert (stored.labels, stored.data) == ({"hooked": "", "by": "admin"}, {"a": "1"})
    assert asked == [
        ("CREATE", None, {"a": "1"}, True),
        ("CREATE", None, {"a": "1"}, False),
        ("UPDATE", {"a": "1"}, {"a": "2"}, False),
        ("DELETE", {"a": "2"}, {"a": "2"}, False),
    ]
    assert "The server warns: seen UPDATE" in caplog.messages
    assert [await cluster.list(kind) for kind in CONFIGURATIONS.values()] == [[], []]
    assert await cluster.delete(stored)


async def refuse(request):
    raise Denied("always")


async def test_a_server_that_cannot_call_back_is_given_no_webhook_that_could_refuse(
    cluster, monkeypatch
):
    operator = Operator("far", webhooks=[Validator(HOOKED, refuse)])
    remote = evolve(cluster.connection, server="https://cluster.invalid")
    with pytest.raises(ManagerError, match="is on another machine"):
        await manager_of(operator, cluster.connection, administrator=remote).run()

    # As through a tunnel: on the server's side, nothing listens at that port.
    monkeypatch.setattr(_local, "_PATIENCE", 0.5)
    monkeypatch.setattr(_local.LocalWiring, "_place", lambda *_: {"url": "https://127.0.0.1:1/"})
    async with cluster.history(*CONFIGURATIONS.values()) as history:
        with pytest.raises(ManagerError, match=r"does not reach .* --webhooks=false"):
            await manager_of(operator, cluster.connection).run()
        hooks = [hook for _, _, obj in await history.so_far() for hook in obj["webhooks"]]
    assert {hook["failurePolicy"] for hook in hooks} == {"Ignore"}
    assert await cluster.list(CONFIGURATIONS[Validator]) == []


async def test_a_run_that_stops_leaves_the_webhooks_of_a_later_one(cluster):
    operator = Operator("twice", webhooks=[Validator(HOOKED, refuse)])
    first = manager_of(operator, cluster.connection)
    running = asyncio.create_task(first.run())
    await first.synced.wait()
    async with cluster.running(operator):
        first.stop()
        await running
        with pytest.raises(Forbidden, match="always"):
            await cluster.create(ConfigMap(KEY, labels={"hooked": ""}))


async def test_keys_are_replaced_when_they_are_due_and_when_they_are_deleted(cluster):
    lifetimes = {"serving": TURN + timedelta(seconds=2), "next": 2 * TURN}
    data = {k: b64encode(issue("a.b", datetime.now(UTC), v)).decode() for k, v in lifetimes.items()}
    await cluster.create(Secret(KEY, data=data))
    async with Issuer(KEY, "a.b", []).keeping(cluster):
        turned = await cluster.wait_for(
            Secret, KEY, lambda now: now.data["serving"] == data["next"]
        )
        await cluster.delete(turned)
        fresh = await cluster.wait_for(Secret, KEY)
    assert {*fresh.data.values()}.isdisjoint(turned.data.values())


@frozen
class Old:
    minutes: int


@frozen
class New:
    seconds: int


class TimerV1(Resource, api_version="hooks.example/v1", kind="Timer"):
    spec: Old


class Timer(Resource, api_version="hooks.example/v2"):
    spec: New


V1 = Conversion(
    TimerV1,
    to_hub=lambda old: Timer(old.key, spec=New(old.spec.minutes * 60)),
    from_hub=lambda new: TimerV1(new.key, spec=Old(new.spec.seconds // 60)),
)


async def test_stored_objects_are_migrated_so_that_the_old_version_can_go(cluster):
    async def short(request):
        if request.obj.spec.seconds > 600:
            raise Denied("too long")

    await cluster.install(TimerV1)
    good, bad = [
        await cluster.apply(TimerV1(Key("default", f"t{n}"), spec=Old(n))) for n in (2, 11)
    ]
    versions, name = Versions(Timer, V1), "timers.hooks.example"
    with pytest.raises(MigrationError, match="does not store v2 yet"):
        await versions.migrate(cluster)
    await cluster.install(versions)
    with pytest.raises(MigrationError, match="has no conversion webhook"):
        await versions.migrate(cluster)

    async def stored_versions():
        return (await cluster.get(CRD, name)).to_manifest()["status"]["storedVersions"]

    async with cluster.running(
        Operator("timers", crds=[versions], webhooks=[Validator(Timer, short)])
    ):
        with pytest.raises(MigrationError, match=r"1 of timers.* default/t11: .*too long"):
            await versions.migrate(cluster)
        assert await stored_versions() == ["v1", "v2"]
        await cluster.patch(bad, {"spec": {"minutes": 3}})
        assert await versions.migrate(cluster) == 2
        assert await stored_versions() == ["v2"]
    # Nothing converts now, so this is what etcd holds.
    assert [each.spec for each in await cluster.list(Timer)] == [New(180), New(120)]

    # As deployed, with a bundle of the operator's; and then the documented step.
    await cluster.apply(versions.crd({"service": {"name": "a", "namespace": "b"}}))
    async with (
        Client(cluster.connection) as own,
        Issuer(KEY, "a.b.svc", [(CRD, name)]).keeping(own),
    ):
        assert b"caBundle" in (await cluster.get(CRD, name)).json
    await cluster.kubectl(
        "patch", "crd", name, "--type=merge", "-p", '{"spec":{"conversion":null}}'
    )
    await cluster.apply(crd_for(Timer))
    await until_unserved(cluster, "/apis/hooks.example/v1/timers")
    async with Client(cluster.connection, field_manager="another") as client:
        applied = await client.apply(Timer(good.key, spec=New(1)), force=False)
    assert applied.uid == good.uid


async def until_unserved(cluster, path):
    with suppress(NotFound):
        while await cluster.request("GET", path):  # noqa: ASYNC110 - it cannot be watched
            await asyncio.sleep(0.02)


async def test_a_run_puts_back_the_crd_that_a_killed_run_had_left(cluster):
    class Clock(Resource, api_version="hooks.example/v2"):
        pass

    class ClockV1(Resource, api_version="hooks.example/v1", kind="Clock"):
        pass

    versions = Versions(
        Clock,
        Conversion(
            ClockV1, to_hub=lambda old: Clock(old.key), from_hub=lambda new: ClockV1(new.key)
        ),
    )
    operator, name = Operator("clocks", crds=[versions]), "clocks.hooks.example"
    async with cluster.running(operator):
        left = await cluster.get(CRD, name)
    before = (await cluster.get(CRD, name)).to_manifest()["spec"]
    await cluster.patch(
        left, {"metadata": {"annotations": left.annotations}, "spec": left.to_manifest()["spec"]}
    )
    async with cluster.running(operator):
        await cluster.create(ClockV1(KEY))
    after = await cluster.get(CRD, name)
    assert (after.to_manifest()["spec"], after.annotations) == (before, {})
