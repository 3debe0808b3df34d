"""Generated CRDs, as the real API server enforces them."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Annotated, Any, Literal

import pytest
from attrs import frozen

from rbln_operator import Key, Resource, View, crd_for
from rbln_operator.kinds import Affinity, EnvVar, ResourceRequirements, Toleration
from rbln_operator.kube import (
    EMPTY,
    ApiError,
    Column,
    Condition,
    Conditions,
    Definition,
    Invalid,
    Rule,
    Schema,
    decode,
)


class Speed(StrEnum):
    SLOW = "slow"
    FAST = "fast"


@frozen
class Limits:
    least: Annotated[int, Schema(minimum=0)] = 1
    most: int = 3


@frozen(kw_only=True)
class GadgetSpec:
    model: Annotated[str, Schema(pattern="^[a-z]+$"), Rule("self == oldSelf", "model is fixed")]
    """What the gadget
    is called."""
    mode: Literal["on", "off"] = "on"
    speed: Speed = Speed.SLOW
    enabled: bool = True
    limits: Annotated[Limits, Rule("self.least <= self.most", "least exceeds most")] = Limits()
    spare: Limits = Limits()
    share: int | str | None = None
    url: Annotated[str, Schema(name="URL")] | None = None
    extra: Mapping[str, Any] = EMPTY
    env: tuple[EnvVar, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    resources: ResourceRequirements | None = None
    affinity: Affinity | None = None


@frozen
class GadgetStatus:
    conditions: Conditions = ()


class Gadget(
    Resource,
    api_version="crd.example/v1",
    definition=Definition(
        scope="Cluster",
        short_names=["gd"],
        columns=[Column("Model", ".spec.model")],
        selectable_fields=[".spec.model"],
    ),
):
    spec: GadgetSpec
    status: GadgetStatus | None = None


def gadget(**spec):
    head = {"apiVersion": Gadget.api_version, "kind": "Gadget", "metadata": {"name": "one"}}
    return head | {"spec": {"model": "abc", **spec}}


@pytest.fixture
async def cluster(cluster):
    await cluster.apply(crd_for(Gadget))
    async with cluster.mirror(Gadget):
        return cluster


async def test_the_server_fills_in_the_classs_defaults(cluster):
    stored = (await cluster.create(gadget())).to_manifest()["spec"]
    defaults = {"mode": "on", "speed": "slow", "enabled": True, "limits": {"least": 1, "most": 3}}
    assert stored == {"model": "abc", "spare": defaults["limits"], **defaults}


async def test_every_type_of_field_comes_back_as_it_went(cluster):
    term = {"matchExpressions": [{"key": "a", "operator": "In", "values": ["b"]}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    raw = gadget(
        mode="off",
        speed="fast",
        enabled=False,
        limits={"least": 0, "most": 0},
        spare={"least": 2, "most": 2},
        share="25%",
        URL="here",
        extra={"any": [{"thing": 1.5}]},
        env=[{"name": "A", "valueFrom": {"resourceFieldRef": {"resource": "r", "divisor": "1m"}}}],
        tolerations=[{"operator": "Exists", "tolerationSeconds": 0}],
        resources={"limits": {"cpu": 1, "memory": "1Gi"}},
        affinity={"nodeAffinity": required},
    )
    created = await cluster.create(Gadget(Key("", "one"), spec=decode(raw["spec"], GadgetSpec)))
    assert created.to_manifest()["spec"] == raw["spec"]
    assert await cluster.list(View(Gadget, fields="spec.model=abc")) == [created]


@pytest.mark.parametrize(
    ("spec", "complaint"),
    [
        ({"model": None}, "spec.model: Required"),
        ({"model": "ABC"}, "should match"),
        ({"mode": "maybe"}, 'supported values: "on", "off"'),
        ({"speed": "warp"}, 'supported values: "slow", "fast"'),
        ({"limits": {"least": -1}}, "greater than or equal to 0"),
        ({"limits": {"least": 4}}, "least exceeds most"),
        ({"resources": {"limits": {"cpu": "lots"}}}, "should match"),
    ],
)
async def test_the_server_refuses_what_the_class_forbids(cluster, spec, complaint):
    with pytest.raises(Invalid, match=complaint):
        await cluster.create(gadget(**spec))


async def test_status_is_a_subresource_and_updates_obey_the_rules(cluster):
    created = await cluster.create(Gadget(Key("", "one"), spec=GadgetSpec(model="abc")))
    status = GadgetStatus((Condition.of("Ready", True, "Fine", generation=1),))
    updated = await cluster.update(created.replace(status=status), subresource="status")
    assert (updated.status, updated.generation) == (status, 1)
    with pytest.raises(Invalid, match="model is fixed"):
        await cluster.patch(updated, {"spec": {"model": "other"}})
    with pytest.raises(ApiError) as refused:
        await cluster.patch(updated, {}, style="strategic")
    assert refused.value.code == 415
    assert (await cluster.kubectl("get", "gd")).split() == ["NAME", "MODEL", "one", "abc"]


@pytest.mark.parametrize(
    ("version", "kept"),
    [("v1.29.15-eks-1", False), ("v1.9.0", False), ("v1.30.0+k3s1", True), ("1.34", True)],
)
def test_selectable_fields_are_left_out_for_a_server_that_would_refuse_them(version, kept):
    [served] = crd_for(Gadget, server_version=version)["spec"]["versions"]
    assert ("selectableFields" in served) == kept


def test_an_invalid_server_version_is_named():
    with pytest.raises(ValueError, match="not 'latest'"):
        crd_for(Gadget, server_version="latest")


def test_a_docstring_below_a_field_describes_it():
    schema = crd_for(Gadget)["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    model = schema["properties"]["spec"]["properties"]["model"]
    assert model["description"] == "What the gadget is called."


def test_a_class_that_cannot_be_served_says_why():
    class Groupless(Resource, api_version="v1"):
        pass

    class Mutable(Resource, api_version="crd.example/v1"):
        spec: set[str]

    with pytest.raises(TypeError, match="needs a domain"):
        crd_for(Groupless)
    with pytest.raises(TypeError, match="has no schema; use a scalar"):
        crd_for(Mutable)
