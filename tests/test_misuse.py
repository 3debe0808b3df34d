"""A newcomer's mistakes are refused where they are made, with what to do instead."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial, wraps
from typing import Annotated

import pytest
from attrs import define, frozen

from rbln_operator import (
    Controller,
    Dependents,
    Key,
    Manager,
    Resource,
    View,
    crd_for,
    with_finalizer,
)
from rbln_operator.kinds import ConfigMap, Secret
from rbln_operator.kube import Schema
from rbln_operator.runtime import KeyedController, NotWatched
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


def with_spec(hint):
    class Thing(Resource, api_version="misuse.example/v1"):
        spec: hint

    return Controller(Thing, fine)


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
