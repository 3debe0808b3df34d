"""A newcomer's mistakes are refused where they are made, with what to do instead."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from functools import partial, wraps
from types import new_class
from typing import Annotated, Literal

import pytest
from attrs import define, frozen

from rbln_operator import (
    Condition,
    Controller,
    Dependents,
    Index,
    Key,
    Manager,
    Operator,
    Resource,
    View,
    Watch,
    crd_for,
    run,
    with_finalizer,
)
from rbln_operator.deploy import manifests_for
from rbln_operator.kinds import ConfigMap, Secret
from rbln_operator.kube import Definition, Schema, Selector, metadata_of
from rbln_operator.manifests import rule
from rbln_operator.runtime import KeyedController, NotWatched, Right, any_of, changed
from rbln_operator.webhooks import Conversion, Validator, Versions
from tests.runtime.reconciling import context

KEY = Key("default", "a")
MAP = ConfigMap(KEY)


async def fine(obj, ctx):
    pass


def blocking(obj, ctx):
    pass


async def short(obj):
    pass


class Versionless(Resource):
    pass


@define
class Mutable:
    size: int = 0


@dataclass(frozen=True)
class Plain:
    size: int = 0


@frozen
class Listing:
    names: Annotated[list[str], Schema(max_items=3)] | None = None


def thing(hint):
    class Thing(Resource, api_version="misuse.example/v1"):
        spec: hint

    return Thing


def with_spec(hint):
    return Controller(thing(hint), fine)


def deployed(**parts):
    return manifests_for(Operator("a", **parts), image="a")


MISTAKES = {
    "write `async def blocking(obj, ctx)`": lambda: Controller(ConfigMap, blocking),
    "write `async def blocking(key, ctx)`": lambda: Controller(ConfigMap, fine, gone=blocking),
    "blocking would block": lambda: with_finalizer("a.example/b", fine, partial(blocking)),
    "is called as short(obj, ctx)": lambda: Controller(ConfigMap, short),
    "pass an `async def` that takes (obj, ctx)": lambda: Controller(ConfigMap, None),
    "class Versionless(Resource, api_version=": lambda: Controller(Versionless, fine),
    "Versionless has no api_version": lambda: crd_for(Versionless),
    "pass the class `ConfigMap`": lambda: Controller(MAP, fine),
    "'ConfigMap' is no kind; declare one": lambda: View("ConfigMap"),
    "write `owns=[...]`": lambda: Controller(ConfigMap, fine, owns=Secret),
    "write `reads=[...]`": lambda: Controller(ConfigMap, fine, reads=View(Secret)),
    "write `watches=[Watch(kind, keys)]`": lambda: Controller(ConfigMap, fine, watches=[Secret]),
    "takes a name first": lambda: KeyedController(ConfigMap, fine, watches=[]),
    "start_with=[Key(": lambda: KeyedController("c", fine, watches=[], start_with=["a"]),
    "pass each `Controller(kind, reconcile)`": lambda: Manager(fine),
    "declare it as Mapping[str, X]": lambda: with_spec(dict[str, str]),
    "Listing.names is a list": lambda: with_spec(Mapping[str, Listing]),
    "decorate Mutable, the type of Thing.spec": lambda: with_spec(Mutable | None),
    "decorate Plain": lambda: with_spec(tuple[Plain, ...]),
    "write it as example.com/cleanup": lambda: with_finalizer("cleanup", fine, fine),
    "name each kind once": lambda: Dependents(ConfigMap, View(ConfigMap, labels="a")),
    # Unless refused, each of these would silently give an empty or a wrong result.
    'write `namespaces=["a", "b"]`': lambda: View(ConfigMap, namespace="a,b"),
    "'Prod' is not the name of one namespace": lambda: View(ConfigMap, namespace="Prod"),
    "' b' is not the name of one": lambda: View(ConfigMap, namespaces=["a", " b"]),
    "is a list of one or more": lambda: View(ConfigMap, namespaces=[]),
    "`namespaces` is a list": lambda: View(ConfigMap, namespaces="ab"),
    "list all in the latter": lambda: View(ConfigMap, namespace="a", namespaces=["b"]),
    "a selector is text": lambda: View(ConfigMap, labels={"a": "b"}),
    "put it in matchLabels": lambda: Selector.from_manifest({"app": "web"}),
    "write `def fine(change)`": lambda: Controller(ConfigMap, fine, when=fine),
    "write `def fine(obj, cache)`": lambda: Watch(ConfigMap, fine),
    "write `def short(obj)`": lambda: Index(ConfigMap, short),
    "call it: `changed(...)`": lambda: Controller(ConfigMap, fine, when=any_of(changed)),
    "`after` is a number of seconds": lambda: Watch(ConfigMap, after=timedelta(1)),
    "`timeout` is a number of seconds": lambda: Controller(ConfigMap, fine, timeout="5"),
    "`resync` is a number of seconds above 0": lambda: Controller(ConfigMap, fine, resync=0),
    "takes (ctx) and yields keys": lambda: Controller(ConfigMap, fine, sources=[short]),
    "pass the bool `False`": lambda: Condition.of("Ready", "False", "Why"),
    "write `short_names=['gr']`": lambda: Definition(short_names="gr"),
    "write `list_map_keys=['name']`": lambda: Schema(list_map_keys="name"),
    "write `Schema(...)`": lambda: crd_for(thing(Annotated[int, Schema])),
    "all text, or all numbers": lambda: crd_for(thing(Literal[1, "a"])),
    "so give its `api_version": lambda: new_class("B", (ConfigMap,), {"kind": "Secret"}),
    "with a comma, nothing matches": lambda: rule("", "pods,nodes", "get"),
    "are not RBAC's verbs": lambda: Right(ConfigMap, "get,list"),
    'is `subresource="log"`': lambda: Right(ConfigMap, "get", subresource="logs"),
    "'scope' must be in": lambda: Definition(scope="cluster"),
    "cannot name a Lease": lambda: Operator("a", lease="b,c=d"),
    "or use `writes`": lambda: Controller(ConfigMap, fine, rights=[Secret]),
    "takes its name first": lambda: Operator(Controller(ConfigMap, fine)),
    "'My App' cannot name an operator": lambda: Operator("My App"),
    "hooks in `webhooks=`": lambda: Operator("a", Validator(ConfigMap, short)),
    "write `run(operator)`": lambda: run(Operator("a"), lease="b"),
    "use minItems or maxItems": lambda: deployed(
        crds=[thing(Annotated[tuple[str, ...], Schema(max_length=3)])]
    ),
    "join them in one `Versions`": lambda: deployed(crds=[thing(int), thing(str)]),
    "write `Validator(kind, validate)`": lambda: deployed(webhooks=[short]),
    "give one another `name`": lambda: deployed(webhooks=2 * [Validator(ConfigMap, short)]),
    "is called as fine(request)": lambda: Validator(ConfigMap, fine),
    "one of 'CREATE', 'UPDATE'": lambda: Validator(ConfigMap, short, operations=["create"]),
    "test them in the webhook": lambda: Validator(View(ConfigMap, fields="a=b"), short),
    "Secret is no version of ConfigMap": lambda: Versions(
        ConfigMap, Conversion(Secret, to_hub=repr, from_hub=repr)
    ),
}


@pytest.mark.parametrize("cure", MISTAKES)
def test_a_mistake_in_the_wiring_is_refused_before_anything_runs(cure):
    with pytest.raises((TypeError, ValueError)) as refusal:
        MISTAKES[cure]()
    assert cure in str(refusal.value)


def test_whatever_gives_a_coroutine_is_a_reconciler():
    class Callable:
        async def __call__(self, obj, ctx):
            pass

    @wraps(fine)
    def decorated(*arguments):
        return fine(*arguments)

    for each in (Callable(), Callable().__call__, decorated, partial(fine), lambda *a: fine(*a)):
        assert Controller(ConfigMap, each).name == "configmap"


async def test_a_mistake_in_a_reconciler_is_refused_before_any_write(cluster, proxy):
    maps, owner = Dependents(ConfigMap, namespace="other"), MAP.replace(uid="1")

    async def at_once(call, *arguments):
        call(*arguments)

    async with context(cluster, proxy, *maps.views) as ctx:
        mistakes = {
            "add it to the controller's `reads`": at_once(ctx.cache.get, Secret, KEY),
            "pass `obj.key`": at_once(ctx.enqueue, MAP),
            "pass the class `ConfigMap`": ctx.client.get(MAP, KEY),
            "has no api_version": ctx.client.create(Versionless(KEY)),
            "is no object; pass one such as": ctx.client.delete(ConfigMap),
            "first argument is Key(namespace, name)": ctx.apply(ConfigMap("a")),
            "pass an owner that was read from the cluster": ctx.apply(MAP, owner=MAP),
            "declares no `status` field; add one": ctx.set_status(MAP, {}),
            'add `metadata_of("v1", "Secret")`': maps.keep(ctx, owner, [Secret(KEY)]),
            "could never be pruned": maps.keep(ctx, owner, [MAP]),
            "`style` is one of 'merge'": ctx.client.patch(MAP, {}, style="Merge"),
            "give the view `labels` or `fields`": ctx.client.delete_all(
                View(ConfigMap, labels=" ")
            ),
            "would delete every": ctx.client.delete_all(View(ConfigMap, fields=",")),
            "take it out of the view": ctx.client.delete_all(
                View(metadata_of("v1", "Node"), namespace="a", labels="b")
            ),
            "list its pods": anext(ctx.client.logs(MAP)),
            "name the method": ctx.client.subresource(MAP, "scale", {"spec": {}}),
            "pass `query=` apart": ctx.client.request("GET", "/api?watch=1"),
        }
        for cure, mistake in mistakes.items():
            with pytest.raises((TypeError, ValueError, NotWatched)) as refusal:
                await mistake
            assert cure in str(refusal.value)
    assert {request.method for request in proxy.requests} == {"GET"}


async def test_a_bare_name_for_a_namespaced_kind_is_refused(cluster):
    await cluster.create(ConfigMap(Key("default", "here")))
    async with cluster.mirror(ConfigMap) as cache:
        with pytest.raises(ValueError, match=r"give Key\(namespace, name\)"):
            cache.get(ConfigMap, "here")


async def test_a_lookup_that_could_never_find_anything_is_refused(cluster):
    namespaces, by_name = metadata_of("v1", "Namespace"), Index(ConfigMap, lambda each: [each.name])
    here, cluster.strict = await cluster.create(ConfigMap(Key("default", "here"))), True
    async with cluster.mirror(namespaces, by_name) as cache:
        mistakes = {
            "give Key(namespace, name)": lambda: cache.get(ConfigMap, "default/here"),
            "pass `obj.key`": lambda: cache.get(ConfigMap, here),
            "has no namespace": lambda: cache.get(namespaces, Key("default", "default")),
            "pass a str": lambda: cache.find(by_name, here.key),
        }
        for cure, mistake in mistakes.items():
            with pytest.raises((TypeError, ValueError)) as refusal:
                mistake()
            assert cure in str(refusal.value)
    with pytest.raises(TypeError, match="never awaited"):
        await cluster.wait_for(ConfigMap, here.key, short)
