"""Typed resources, owners, conditions and errors, with no server."""

from datetime import UTC, datetime
from operator import setitem
from typing import Any, Literal

import pytest
from attrs import evolve, frozen

from rbln_operator import Key, Resource
from rbln_operator.kinds import ConfigMap, Node
from rbln_operator.kube import (
    Condition,
    ConnectionFailed,
    DecodeError,
    OwnershipError,
    Unstructured,
    decode,
    find_condition,
    metadata_of,
    owned_by,
    with_conditions,
)
from rbln_operator.kube._answers import error_from_response, parse

KEY = Key("default", "a")
OWNER = ConfigMap(Key("default", "owner"), uid="1")


@frozen
class Spec:
    is_on: bool = False
    mode: Literal["a", "b"] = "a"
    names: tuple[str, ...] = ()
    table: dict[str, list[int]] | None = None
    anything: Any = None


class Thing(Resource, api_version="example.com/v1"):
    spec: Spec


def thing(spec, **metadata):
    return {"metadata": {"name": "a", **metadata}, "spec": spec}


def test_only_declared_fields_are_kept_and_versions_do_not_count_for_equality():
    full = thing({"isOn": True, "other": 1}, managedFields=[{}], resourceVersion="7")
    assert Thing.from_manifest(full | {"status": {}}) == Thing(Key("", "a"), spec=Spec(is_on=True))


def test_no_reader_can_alter_an_object():
    spec = {"table": {"a": [1]}, "anything": {"a": [{}]}}
    obj = Thing.from_manifest(thing(spec, labels={"a": "b"}, annotations={"a": "b"}))
    table, anything = obj.spec.table, obj.spec.anything
    for part in (obj.labels, obj.annotations, table, table["a"], anything["a"], anything["a"][0]):
        with pytest.raises(TypeError):
            setitem(part, 0, "changed")
    with pytest.raises(AttributeError):
        obj.spec = Spec()
    obj.to_manifest()["spec"]["anything"]["a"].clear()
    assert obj.to_manifest()["spec"]["anything"] == spec["anything"]


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        (None, "spec: is missing"),
        ("text", "spec: expected an object, found str"),
        ({"isOn": "false"}, "spec.isOn: expected bool, found str"),
        ({"names": [7]}, "spec.names: expected str, found int"),
        ({"table": {"a": [True]}}, "spec.table: expected int, found bool"),
        ({"mode": "c"}, "spec.mode: c not in literal"),
        ({"names": "abc"}, "spec.names: expected a list, found str"),
        ({"table": []}, "spec.table: expected an object, found list"),
    ],
)
def test_a_value_of_the_wrong_shape_is_named_and_never_coerced(spec, cause):
    with pytest.raises(DecodeError, match=f"cannot read Thing 'a': {cause}"):
        Thing.from_manifest(thing(spec))
    with pytest.raises(DecodeError):
        decode(spec, Spec)


@pytest.mark.parametrize("kind", [Node, metadata_of("v1", "Node")])
def test_a_part_of_an_object_cannot_be_written_as_the_whole(kind):
    with pytest.raises(TypeError, match="patch it, or pass a manifest"):
        kind(KEY).to_manifest()


def test_a_whole_object_keeps_all_of_its_owner_references_until_they_are_changed():
    manifest = owned_by(ConfigMap(KEY), OWNER)
    whole = Unstructured.of("v1", "ConfigMap").from_manifest(manifest)
    assert whole.to_manifest() == manifest
    assert whole.replace(owners=()).to_manifest() == ConfigMap(KEY).to_manifest()


def test_an_owner_is_added_once_and_there_is_one_controller():
    rival = Node(Key("", "rival"), uid="2")
    owned = owned_by(owned_by(ConfigMap(KEY), OWNER), OWNER)
    shared = ConfigMap.from_manifest(owned_by(owned, rival, controller=False))
    assert ([owner.uid for owner in shared.owners], shared.controller.uid) == (["1", "2"], "1")
    with pytest.raises(OwnershipError, match="already controlled by ConfigMap owner"):
        owned_by(owned, rival)


@pytest.mark.parametrize(
    ("namespace", "owner", "cause"),
    [
        ("other", OWNER, "only objects in its namespace"),
        ("", OWNER, "only objects in its namespace"),
        ("default", OWNER.replace(uid=""), "has no UID"),
    ],
)
def test_an_owner_that_kubernetes_would_not_honour_is_refused(namespace, owner, cause):
    with pytest.raises(OwnershipError, match=cause):
        owned_by(ConfigMap(Key(namespace, "a")), owner)


def test_a_conditions_time_moves_only_with_its_status():
    then = datetime(2020, 1, 1, tzinfo=UTC)
    old = [evolve(Condition.of(name, True, "Old"), last_transition_time=then) for name in "ABC"]
    new = with_conditions(old, Condition.of("A", True, "New"), Condition.of("B", False, "New"))
    assert [(c.reason, c.last_transition_time == then) for c in new] == [
        ("New", True),
        ("New", False),
        ("Old", True),
    ]
    assert (find_condition(new, "C"), find_condition(new, "D")) == (old[2], None)


@pytest.mark.parametrize("body", [b"", b"<html>Log in</html>", b'{"items": ["', b"[" * 2000])
def test_an_answer_that_is_not_json_is_a_plain_error(body):
    with pytest.raises(ConnectionFailed, match="not whole JSON"):
        parse(body)


def test_a_proxys_error_page_becomes_one_short_line():
    error = error_from_response(502, b"Bad\ngateway " + b"x" * 9000)
    assert str(error).startswith("HTTP 502: Bad gateway x")
    assert len(str(error)) < 400
