"""The public surface may only grow, and surface.txt records all that it has ever had."""

import argparse
from types import ModuleType

import pytest

from tests.compatibility import surface

LIBRARY = """
import abc, enum, typing
class State(enum.StrEnum):
    DONE = "done"
class Key(typing.NamedTuple):
    name: str
class Base:
    limit: int
class Vendor(Base, abc.ABC):
    def drain(self, node, force=False, *, grace): ...
__all__ = ["State", "Key", "Vendor"]
"""


async def test_the_surface_is_as_recorded(cluster, registry):
    broken, unrecorded = surface.compare(surface.read(), await surface.facts(cluster, registry))
    if broken:
        pytest.fail("\n".join(["These changes break callers:", *broken]), pytrace=False)
    if unrecorded:
        cure = "To promise these for ever, run `.venv/bin/python hack/record_surface.py`:"
        pytest.fail("\n".join([cure, *unrecorded]), pytrace=False)


def of_library(old="", new=""):
    assert old in LIBRARY
    module = ModuleType("library")
    exec(LIBRARY.replace(old, new), vars(module))
    return set(surface.of_package(module))


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        (', "Vendor"]', "]", "lost: python library.Vendor: exists"),
        ("limit: int", "pass", "lost: python library.Vendor.limit: exists"),
        ('"done"', '"finished"', "lost: python library.State.DONE: is 'done'"),
        ("name: str", "name: str; uid: str = ''", "lost: python library.Key: unpacks to name"),
        ("node, force", "node, why='', force", "lost: python library.Vendor.drain: takes force at"),
        ("force=False", "force=True", "lost: python library.Vendor.drain: force defaults to false"),
        ("def drain", "async def drain", "lost: python library.Vendor.drain: is called"),
        ("grace)", "grace, why)", "new demand: python library.Vendor.drain: requires why"),
        ("def drain", "@abc.abstractmethod\n    def drain", "new demand: python library.Vendor:"),
    ],
)
def test_a_change_that_breaks_a_caller_is_caught(old, new, complaint):
    broken, _ = surface.compare(of_library(), of_library(old, new))
    assert any(line.startswith(complaint) for line in broken), broken


@pytest.mark.parametrize(
    ("old", "new", "has_grown"),
    [
        ("grace)", "grace, why='')", True),
        ("grace)", "grace=30)", True),
        ("limit: int", "limit: int\n    def ask(self, node): ...", True),
        ("Base", "_Limits", False),
        ("limit: int", "limit: 'int'", False),
    ],
)
def test_other_changes_at_most_add_to_the_record(old, new, has_grown):
    broken, unrecorded = surface.compare(of_library(), of_library(old, new))
    assert (broken, bool(unrecorded)) == ([], has_grown)


def test_only_a_new_object_may_have_a_newly_required_field():
    def of_spec(**schema):
        return set(surface.of_schema("crd ", {"type": "object", **schema}))

    strict = {"properties": {"name": {"type": "string"}}, "required": ["name"]}
    assert surface.compare(of_spec(), of_spec(properties={"new": strict})).broken == []
    assert surface.compare(of_spec(), of_spec(**strict)).broken == [
        "new demand: crd .: requires name"
    ]


def test_a_flag_may_not_become_required():
    def of_flag(**options):
        parser = argparse.ArgumentParser()
        parser.add_argument("--node", **options)
        return set(surface.of_command("drain", parser))

    assert surface.compare(of_flag(), of_flag(required=True)).broken == [
        "new demand: command drain: requires --node"
    ]


def test_recording_hides_no_break(tmp_path):
    record = tmp_path / "surface.txt"
    record.touch()
    surface.grow(of_library(), record)
    first = surface.read(record)

    changed = of_library("force=False, *, grace", "*, grace, why")
    assert surface.grow(changed, record).broken == surface.grow(changed, record).broken != []
    assert surface.read(record) > first


def test_a_demand_that_was_dropped_cannot_come_back(tmp_path):
    record = tmp_path / "surface.txt"
    record.touch()
    for grace in ("grace", "grace=()"):
        assert surface.grow(of_library("grace", grace), record).broken == []
    assert surface.grow(of_library(), record).broken == [
        "lost: python library.Vendor.drain: no longer requires grace"
    ]
