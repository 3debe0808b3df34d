"""The pure parts of webhooks: patches, keys and conversions."""

import copy
from datetime import UTC, datetime, timedelta
from functools import reduce
from typing import Annotated, Literal

import pytest
from attrs import evolve, frozen
from cryptography import x509
from hypothesis import given, settings
from hypothesis import strategies as st

from rbln_operator import Key, Resource
from rbln_operator.kinds import Pod as FlatPod
from rbln_operator.kube import Schema
from rbln_operator.kube._blanks import read_leniently
from rbln_operator.testing import check_round_trip
from rbln_operator.webhooks import Conversion, Versions
from rbln_operator.webhooks._issuer import _trusting
from rbln_operator.webhooks._keys import TURN, Keys, _public, keys_for
from rbln_operator.webhooks._patching import patch_for


@frozen
class Container:
    name: str
    image: str = ""


@frozen
class Toleration:
    key: str = ""


@frozen
class PodSpec:
    containers: tuple[Container, ...]
    tolerations: tuple[Toleration, ...] = ()
    host_ipc: bool = False
    priority: int | None = None


class Pod(Resource, api_version="v1"):
    spec: PodSpec


def raw_pod(names):
    return {
        "metadata": {"name": "p", "labels": {"a/b~": "1"}, "managedFields": [{}]},
        "spec": {
            "containers": [{"name": name, "image": "old", "unseen": name} for name in names],
            "tolerations": [{"key": name, "unseen": name} for name in names],
            "priority": 1,
            "unseen": True,
        },
    }


def patched(raw, change, kind=Pod):
    before, result = read_leniently(kind, raw), copy.deepcopy(raw)
    for step in patch_for(raw, before, change(before)):
        *path, last = (p.replace("~1", "/").replace("~0", "~") for p in step["path"].split("/")[1:])
        parent = reduce(dict.__getitem__, path, result)
        if step["op"] == "remove":
            del parent[last]
        else:
            parent[last] = step["value"]
    return result


def with_spec(**changes):
    return lambda pod: pod.replace(spec=evolve(pod.spec, **changes))


NAMES = st.lists(st.sampled_from("abcde"), unique=True)


@settings(derandomize=True)
@given(NAMES, NAMES, st.sets(st.sampled_from("abcde")))
def test_items_keep_their_own_undeclared_fields_and_get_no_others(before, after, edited):
    containers = tuple(Container(name, "new" if name in edited else "old") for name in after)
    kept = tuple(Toleration(name) for name in after if name in before)
    result = patched(raw_pod(before), with_spec(containers=containers, tolerations=kept))
    assert Pod.from_manifest(result).spec == PodSpec(containers, kept, priority=1)
    for item in (*result["spec"]["containers"], *result["spec"].get("tolerations", ())):
        name = item.get("name", item.get("key"))
        assert item.get("unseen") == (name if name in before else None)


def test_only_what_was_changed_is_patched():
    raw = raw_pod("a")
    assert patch_for(raw, pod := Pod.from_manifest(raw), pod) == []
    spec = patched(raw, with_spec(host_ipc=True, priority=None, tolerations=(Toleration("z"),)))[
        "spec"
    ]
    assert spec == {
        "containers": raw["spec"]["containers"],
        "tolerations": [{"key": "z", "unseen": "a"}],
        "hostIPC": True,
        "unseen": True,
    }
    relabelled = patched(raw, lambda pod: pod.replace(labels={"c/d": "2"}), FlatPod)
    assert relabelled == {**raw, "metadata": {**raw["metadata"], "labels": {"c/d": "2"}}}


def test_a_required_field_that_is_missing_stays_so_unless_it_is_defaulted():
    raw = {"metadata": {"name": "p"}, "spec": {"containers": [{"image": "i"}]}}
    assert patched(raw, with_spec(priority=2))["spec"] == {**raw["spec"], "priority": 2}
    assert patched({"metadata": {}}, with_spec(priority=2))["spec"] == {"priority": 2}
    named = patched(raw, with_spec(containers=(Container("main", "i"),)))
    assert named["spec"]["containers"] == [{"name": "main", "image": "i"}]


def test_a_change_that_could_not_be_stored_is_refused():
    with pytest.raises(TypeError, match="rbln-operator types Pod"):
        patched(raw_pod("a"), lambda pod: pod.replace(node="n"), FlatPod)
    with pytest.raises(TypeError, match="keeps the namespace"):
        patched(raw_pod("a"), lambda pod: pod.replace(key=Key("other", "p")))


HOST, START = "a.b.svc", datetime(2030, 1, 1, tzinfo=UTC)


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.lists(st.integers(0, 3 * TURN.days), max_size=8))
def test_a_certificate_is_valid_and_was_trusted_before_it_serves(pauses):
    now, keys = START, keys_for(HOST, {}, START)
    for pause in pauses:
        now += timedelta(days=pause)
        before, keys = keys, keys_for(HOST, keys._asdict(), now)
        certificate = x509.load_pem_x509_certificate(keys.serving)
        assert certificate.not_valid_before_utc < now < certificate.not_valid_after_utc - TURN
        assert keys_for(HOST, keys._asdict(), now) == keys
        if now < x509.load_pem_x509_certificate(before.next).not_valid_after_utc - TURN:
            assert _public(keys.serving) in before.bundle
            assert _public(before.serving) in keys.bundle
    assert b"PRIVATE" not in keys.bundle


def test_keys_that_cannot_serve_are_replaced():
    good = keys_for(HOST, {}, START)
    mismatched = good.serving.replace(_public(good.serving), _public(good.next))
    other_host = keys_for("c.d.svc", {}, START)
    for keys in (
        Keys(b"junk", good.next),
        Keys(mismatched, good.next),
        Keys(good.serving, b""),
        other_host,
    ):
        assert keys_for(HOST, keys._asdict(), START).serving not in (*keys, *good)


def test_only_the_bundles_of_our_own_service_are_written():
    places = (
        {"service": {"name": "a", "namespace": "b"}},
        {"service": {"name": "a", "namespace": "c"}},
        {"url": "u"},
    )
    caller = {"kind": "", "webhooks": [{"clientConfig": each} for each in places]}
    hooks = _trusting(caller, HOST, "bundle")["webhooks"]
    assert [each["clientConfig"].get("caBundle") for each in hooks] == ["bundle", None, None]
    assert _trusting({**caller, "webhooks": hooks}, HOST, "bundle") is None


@frozen
class Size:
    bytes: Annotated[int, Schema(minimum=0)]
    mode: Literal["a", "b"] = "a"
    since: datetime | None = None


class Disk(Resource, api_version="pure.example/v2"):
    spec: Size


class DiskV1(Resource, api_version="pure.example/v1", kind="Disk"):
    spec: Size


class DiskV4(Resource, api_version="pure.example/v4", kind="Disk"):
    spec: Size
    status: Toleration = Toleration("none yet")


class DiskV3(Resource, api_version="pure.example/v3", kind="Disk"):
    spec: Size


def conversion(kind, down=lambda spec: spec, **notes):
    return Conversion(
        kind,
        to_hub=lambda old: Disk(old.key, spec=old.spec),
        from_hub=lambda new: kind(new.key, spec=down(new.spec), **notes),
    )


def test_the_round_trip_finds_a_loss_and_shows_it():
    rounding = Versions(
        Disk, conversion(DiskV1, lambda spec: evolve(spec, bytes=spec.bytes // 2 * 2))
    )
    with pytest.raises(AssertionError, match=r"(?s)through pure.example/v1.*bytes: 1\n.*bytes: 0"):
        check_round_trip(rounding)
    check_round_trip(rounding, where=lambda disk: disk.spec.bytes % 2 == 0, examples=10)


def test_metadata_comes_along_from_one_spoke_to_another():
    versions = Versions(
        Disk, conversion(DiskV1), conversion(DiskV3, annotations={"new": "1", "gone": ""})
    )
    metadata = {"name": "d", "uid": "1", "selfLink": "?", "annotations": {"gone": "1", "empty": ""}}
    raw = {
        "apiVersion": DiskV1.api_version,
        "metadata": metadata,
        "spec": {"bytes": 1, "mode": "a"},
    }
    assert versions._converted(raw, DiskV3.api_version) == {
        "apiVersion": DiskV3.api_version,
        "kind": "Disk",
        "metadata": {**metadata, "annotations": {"empty": "", "new": "1"}},
        "spec": raw["spec"],
    }


@pytest.mark.parametrize("spec", [{"bytes": 1, "mode": "a"}, {"bytes": 1}])
def test_a_default_is_kept_in_a_whole_spec_and_not_added_to_part_of_one(spec):
    raw = {"apiVersion": DiskV4.api_version, "metadata": {"name": "d"}, "spec": spec}
    assert Versions(Disk, conversion(DiskV4))._converted(raw, Disk.api_version)["spec"] == spec
