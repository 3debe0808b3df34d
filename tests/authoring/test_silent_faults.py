"""Where the library could do something other than it was told, and say nothing."""

import asyncio
import enum
import logging
from typing import Annotated

import orjson
import pytest
from attrs import frozen

from rbln_operator import (
    Conditions,
    Controller,
    Dependents,
    Index,
    Key,
    Operator,
    Resource,
    TerminalError,
    View,
    Watch,
    crd_for,
    owned_by,
)
from rbln_operator.kinds import ConfigMap, Secret
from rbln_operator.kube import (
    ApiError,
    Definition,
    Forbidden,
    Invalid,
    NotFound,
    OwnershipError,
    Scale,
    Schema,
    Unstructured,
    encode,
)
from rbln_operator.kube._built_in import CLUSTER_SCOPED, SPELLINGS, english_plural, is_built_in
from rbln_operator.kube._codec import camel_case
from rbln_operator.kube._misuse import warn_once
from rbln_operator.runtime import KeyedController, Right
from rbln_operator.testing import ClusterError
from tests.runtime.reconciling import context

KEY = Key("default", "quiet")
MISSPELT = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": KEY._asdict(), "dta": {"a": "b"}}


@pytest.fixture(autouse=True)
def nothing_warned_of_yet():
    warn_once.cache_clear()


class Size(enum.IntEnum):
    SMALL = 1
    LARGE = 2


@frozen
class HerdSpec:
    replicas: int = 1
    size: Size = Size.SMALL
    host_ip: str = ""


@frozen
class HerdStatus:
    replicas: int = 0
    note: str = ""


class Herd(Resource, api_version="faults.example/v1", definition=Definition(scale=Scale())):
    spec: HerdSpec
    status: HerdStatus | None = None


async def test_a_misspelt_field_is_warned_of_or_refused(cluster, caplog):
    with caplog.at_level(logging.WARNING):
        stored = await cluster.create(MISSPELT)
    assert caplog.messages == ['The server warns: unknown field "dta"']

    cluster.strict = True
    writes = cluster.create(MISSPELT), cluster.update(MISSPELT), cluster.apply(MISSPELT)
    for write in (*writes, cluster.patch(stored, {"dta": {}})):
        with pytest.raises(ApiError, match="dta"):
            await write


async def test_the_part_of_a_patch_that_the_server_would_drop(cluster, caplog):
    await cluster.install(Herd)
    herd = await cluster.create(Herd(KEY, spec=HerdSpec()))
    await cluster.patch(herd, {"status": {"replicas": 1}}, strict=True)
    assert 'only with `subresource="status"`' in caplog.text
    cluster.strict = True
    with pytest.raises(ValueError, match="only with `subresource"):
        await cluster.patch(herd, [{"op": "add", "path": "/status", "value": {}}], style="json")
    with pytest.raises(ValueError, match="only with `subresource"):
        await cluster.update(herd.replace(status=HerdStatus(1)))
    for rest in {"spec": {"replicas": 2}}, {"metadata": {"labels": {"a": "b"}}}:
        with pytest.raises(ValueError, match="patch the rest by itself"):
            await cluster.patch(herd, rest, subresource="status")


@frozen
class ServiceSpec:
    cluster_ip: str = ""
    cluster_ips: tuple[str, ...] = ()
    sort: Annotated[str, Schema(name="type")] = ""


class Service(Resource, api_version="v1"):
    spec: ServiceSpec


async def test_kubernetes_own_spellings_are_read_and_written(cluster):
    cluster.strict = True
    service = await cluster.create(Service(KEY, spec=ServiceSpec(cluster_ip="None")))
    assert service.spec == ServiceSpec("None", ("None",), "ClusterIP")
    assert await cluster.patch(service, {"spec": service.spec}) == service
    assert await cluster.apply({**service.to_manifest(), "spec": service.spec})


def test_a_custom_resource_keeps_the_spelling_that_it_was_stored_with():
    [version] = crd_for(Herd)["spec"]["versions"]
    assert "hostIp" in version["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]
    assert Herd(KEY, spec=HerdSpec(host_ip="a")).to_manifest()["spec"]["hostIp"] == "a"
    assert encode(HerdSpec(host_ip="a"))["hostIp"] == "a"


async def test_what_is_known_of_built_in_kinds_is_what_the_server_says(cluster):
    definitions = orjson.loads(await cluster.request("GET", "/openapi/v2"))["definitions"]
    fields = {
        f
        for name, s in definitions.items()
        if name.startswith("io.k8s.")
        for f in s.get("properties", ())
    }
    odd = {
        f
        for f in fields
        if any(
            map(str.isupper, (f[i : i + 2] for i in range(1, len(f) - 1) if f[i : i + 2].isalpha()))
        )
    }
    assert odd == {*SPELLINGS.values()}
    assert [f for f in fields - odd if f.lower() in SPELLINGS] == []
    assert SPELLINGS[camel_case("host_ipc").lower()] == "hostIPC"

    rows = [line.split() for line in (await cluster.kubectl("api-resources")).splitlines()[1:]]
    kinds = [(row[0], row[-2], row[-1]) for row in rows if is_built_in(row[-3])]
    assert len(kinds) > 50
    assert [kind for plural, _, kind in kinds if english_plural(kind) != plural] == []
    assert {kind for _, namespaced, kind in kinds if namespaced == "false"} == CLUSTER_SCOPED


@pytest.mark.parametrize("kind", [ConfigMap, Unstructured.of("v1", "ConfigMap")])
async def test_metadata_survives_a_get_and_an_update(cluster, kind):
    owner = await cluster.create(Secret(KEY))
    made = await cluster.create(
        owned_by(ConfigMap(Key("default", ""), generate_name="made-"), owner)
    )
    await cluster.update((await cluster.get(kind, made.key)).replace(labels={"a": "b"}))
    after = (await cluster.get(type(made), made.key)).to_manifest()["metadata"]
    assert after.pop("labels") == {"a": "b"}
    assert {**after, "resourceVersion": made.resource_version} == made.to_manifest()["metadata"]
    assert (after["generateName"], after["ownerReferences"][0]["blockOwnerDeletion"]) == (
        "made-",
        True,
    )


@pytest.mark.parametrize("reads", [[ConfigMap], [View(ConfigMap, labels="other")], []])
async def test_an_object_of_another_controller_is_not_taken(cluster, proxy, reads):
    first, second = [await cluster.create(Secret(Key("default", name))) for name in "ab"]
    dependents = Dependents(View(ConfigMap, labels="kept"))
    async with context(cluster, proxy, *reads, *dependents.views) as ctx:
        await ctx.apply(ConfigMap(KEY, data={"by": "a"}), owner=first)
        with pytest.raises(OwnershipError, match="controlled by Secret a"):
            await ctx.apply(ConfigMap(KEY, data={"by": "b"}), owner=second)
        with pytest.raises(OwnershipError, match="controlled by Secret a"):
            await dependents.keep(ctx, second, [ConfigMap(KEY, labels={"kept": "yes"})])
        await ctx.apply(ConfigMap(KEY, data={"by": "a again"}), owner=first)
    stored = await cluster.get(ConfigMap, KEY)
    assert (stored.data, stored.controller.uid) == ({"by": "a again"}, first.uid)


async def apply_once(cluster, name, obj, *, formerly="", owner=None, subresource=""):
    """Without a `name` it runs a bare controller, whose field manager is `rbln-operator`."""
    done = asyncio.Event()

    async def apply(key, ctx):
        await (
            ctx.client.apply(obj, subresource=subresource)
            if subresource
            else ctx.apply(obj, owner=owner)
        )
        done.set()

    controller = KeyedController("c", apply, watches=[], start_with=[KEY])
    program = Operator(name, controller, formerly=formerly) if name else controller
    async with cluster.running(program, connection=cluster.connection):
        await done.wait()
    return await cluster.get(type(obj), KEY)


def alike(**data):
    return ConfigMap(KEY, labels={"app": "shared"}, data=data)


async def test_operators_with_names_leave_each_others_fields_alone(cluster, caplog):
    await apply_once(cluster, "", alike(old="1"))
    await apply_once(cluster, "first", alike(a="1"))
    stored = await apply_once(cluster, "second", alike(b="1"))
    assert stored.data == {"old": "1", "a": "1", "b": "1"}
    assert 'pass formerly="rbln-operator"' in caplog.text


@pytest.mark.parametrize("value", ["as it was", "changed"])
@pytest.mark.parametrize("is_owned", [False, True])
async def test_what_was_applied_without_a_name_is_carried_over(cluster, value, is_owned):
    owner = await cluster.create(Secret(KEY)) if is_owned else None
    await apply_once(
        cluster, "", ConfigMap(KEY, data={"kept": "as it was", "dropped": "1"}), owner=owner
    )
    formerly, wanted = "" if owner else "rbln-operator", ConfigMap(KEY, data={"kept": value})
    stored = await apply_once(cluster, "first", wanted, formerly=formerly, owner=owner)
    assert stored.data == wanted.data
    raw = orjson.loads(await cluster.request("GET", "/api/v1/namespaces/default/configmaps/quiet"))
    assert [each["manager"] for each in raw["metadata"]["managedFields"]] == ["first"]


async def test_a_status_is_carried_over_too(cluster):
    await cluster.install(Herd)
    herd = await cluster.create(Herd(KEY, spec=HerdSpec()))
    for name, status in ("old", HerdStatus(1, "stale")), ("new", HerdStatus(2)):
        wanted = Herd(KEY, spec=herd.spec, status=status)
        stored = await apply_once(cluster, name, wanted, formerly="old", subresource="status")
        assert stored.status == status


@frozen
class PodStatus:
    conditions: Conditions = ()


class Pod(Resource, api_version="v1"):
    status: PodStatus


async def test_a_condition_needs_no_reason_message_or_time(cluster):
    spec = {"nodeName": "nowhere", "containers": [{"name": "c", "image": "localhost/i"}]}
    made = await cluster.create(
        {"apiVersion": "v1", "kind": "Pod", "metadata": KEY._asdict(), "spec": spec}
    )
    bare = {"status": {"conditions": [{"type": "a.example/Gate", "status": "True"}]}}
    await cluster.patch(made, bare, subresource="status")
    pod = await cluster.get(Pod, KEY)
    [gate] = pod.status.conditions
    assert (gate.status, gate.reason, gate.message) == ("True", "", "")
    again = await cluster.patch(made, {"status": pod.status}, subresource="status")
    assert again.to_manifest()["status"]["conditions"][0]["lastTransitionTime"] is None


async def test_scaling_gives_the_object_and_an_int_enum_is_a_number(cluster):
    await cluster.install(Herd)
    herd = await cluster.create(Herd(KEY, spec=HerdSpec(size=Size.LARGE)))
    herd = await cluster.patch(herd, {"spec": {"replicas": 2}}, subresource="scale")
    assert herd.spec == HerdSpec(2, Size.LARGE)
    herd = await cluster.update(herd.replace(spec=HerdSpec(3)), subresource="scale")
    assert herd.spec == HerdSpec(3, Size.LARGE)
    assert (await cluster.subresource(herd, "scale"))["spec"] == {"replicas": 3}
    with pytest.raises(Invalid, match="supported values"):
        await cluster.patch(herd, {"spec": {"size": 3}})


async def test_a_class_for_part_of_a_kind_is_not_installed_over_it(cluster):
    @frozen
    class Part:
        replicas: int = 1

    class Partial(Resource, api_version=Herd.api_version, kind="Herd"):
        spec: Part

    class Misnamed(Partial, definition=Definition(plural="cattle")):
        pass

    await cluster.install(Herd)
    with pytest.raises(ClusterError, match=r"has v1.spec.hostIp, v1.spec.size, v1.status, which"):
        await cluster.install(Partial)
    with pytest.raises(ClusterError, match="needs no install"):
        await cluster.install(Misnamed)
    assert (await cluster.create(Herd(KEY, spec=HerdSpec(host_ip="a")))).spec.host_ip == "a"


async def test_a_crd_from_a_file_keeps_its_limits(cluster):
    def flock(hint):
        class Flock(Resource, api_version="faults.example/v1"):
            size: hint

        return Flock

    await cluster.apply(crd_for(flock(Annotated[int, Schema(minimum=1)])))
    with pytest.raises(ClusterError, match=r"has `minimum` on v1\.size"):
        await cluster.install(flock(int))


async def test_a_write_that_never_finds_its_place_fails_an_operators_test(cluster, monkeypatch):
    async def misplace(obj, ctx):
        await ctx.client.create(Secret(Key("nowhere", "a")))

    monkeypatch.setattr("rbln_operator.testing._running._MOST_MISSES", 3)
    await cluster.create(ConfigMap(KEY, labels={"mine": ""}))
    with pytest.raises(NotFound, match="nowhere"):
        async with cluster.running(Operator("lost", Controller(MINE, misplace, writes=[Secret]))):
            await cluster.wait_for(ConfigMap, Key("default", "never"))


def broken(*_):
    raise KeyError("the author's bug")


async def raising(obj, ctx):
    broken()


async def nothing(obj, ctx):
    pass


MINE = View(ConfigMap, labels="mine")


@pytest.mark.parametrize(
    "controller",
    [
        Controller(MINE, raising),
        Controller(MINE, nothing, when=broken),
        Controller(MINE, nothing, watches=[Watch(MINE, broken)]),
        Controller(MINE, nothing, reads=[Index(MINE, broken)]),
    ],
)
async def test_an_error_in_the_authors_code_fails_the_test_with_its_traceback(
    cluster, controller, monkeypatch
):
    monkeypatch.setattr("rbln_operator.testing._running._SECONDS_TO_MEND", 0.1)
    await cluster.create(ConfigMap(KEY, labels={"mine": ""}))
    with pytest.raises(KeyError, match="the author's bug") as failure:
        async with cluster.running(controller):
            await cluster.wait_for(ConfigMap, Key("default", "never"))
    assert failure.traceback[-1].name == "broken"


async def test_a_test_that_would_pass_fails_for_an_error_that_no_retry_mends(cluster):
    async def write_and_raise(obj, ctx):
        await ctx.client.apply(Secret(KEY))
        broken()

    await cluster.create(ConfigMap(KEY, labels={"mine": ""}))
    with pytest.raises(KeyError, match="the author's bug"):
        async with cluster.running(Controller(MINE, write_and_raise)):
            await cluster.wait_for(Secret, KEY)


@pytest.mark.parametrize("options", [{}, {"strict": True, "expect": [KeyError, TerminalError]}])
async def test_an_error_that_is_expected_or_soon_mended_is_retried(cluster, options):
    errors = [KeyError(), TerminalError()]

    async def third_time_lucky(obj, ctx):
        if errors:
            ctx.enqueue(obj.key)
            raise errors.pop()
        await ctx.client.create(Secret(KEY))

    await cluster.create(ConfigMap(KEY, labels={"mine": ""}))
    async with cluster.running(Controller(MINE, third_time_lucky), **options):
        await cluster.wait_for(Secret, KEY)


async def test_an_operator_fails_its_test_for_a_misspelt_field_or_an_undeclared_right(cluster):
    async def misspell(obj, ctx):
        await ctx.client.patch(obj, {"dta": {}})

    await cluster.create(ConfigMap(KEY, labels={"mine": ""}))
    for rights, error, why in (
        ([], Forbidden, "cannot patch"),
        ([Right(MINE, "patch")], Invalid, "dta"),
    ):
        with pytest.raises(error, match=why):
            async with cluster.running(
                Operator("sloppy", Controller(MINE, misspell, rights=rights))
            ):
                await cluster.wait_for(ConfigMap, Key("default", "never"))
