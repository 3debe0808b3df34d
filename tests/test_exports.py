"""What is public and what is private. The names themselves are in compatibility/surface.txt."""

import ast
import inspect
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

import rbln_operator
from tests.compatibility.surface import packages

LIBRARY = Path(rbln_operator.__file__).parent


@pytest.mark.parametrize("package", packages())
def test_a_package_exports_all_that_can_be_reached_in_it(package):
    module = import_module(package)
    reachable = [
        name
        for name, value in vars(module).items()
        if not (name.startswith("_") or inspect.ismodule(value))
    ]
    assert sorted(module.__all__) == sorted(reachable)


def test_every_other_module_is_private():
    modules = {
        ".".join(path.relative_to(LIBRARY.parent).with_suffix("").parts).removesuffix(".__init__")
        for path in LIBRARY.rglob("*.py")
    }
    assert {name for name in modules if "._" not in name} == {
        *packages(),
        "rbln_operator.testing.plugin",
    }


def test_the_front_door_is_documented_and_typed():
    assert [name for name in rbln_operator.__all__ if not vars(rbln_operator)[name].__doc__] == []
    assert (LIBRARY / "py.typed").is_file()


@pytest.mark.parametrize(("example", "limit"), [("greeter.py", 26), ("accelerator.py", 120)])
def test_the_surface_is_enough_for_a_short_operator(example, limit):
    source = (Path(__file__).parent.parent / "examples" / example).read_text()
    assert len(source.splitlines()) < limit
    assert "._" not in source


def test_the_scheduler_is_short_and_uses_only_public_names():
    sources = [each.read_text() for each in (LIBRARY.parent / "examples/scheduler").glob("*.py")]
    assert sum(len(each.splitlines()) for each in sources) <= 250
    assert not re.search(r"\._\w|\bAny\b|type: ignore", "".join(sources))


def test_every_type_that_a_public_signature_names_can_be_imported():
    """The API reference has each signature as it is written. Type variables need no import."""
    defined = set()
    for path in LIBRARY.rglob("*.py"):
        for node in ast.parse(path.read_text()).body:
            match node:
                case ast.ClassDef(name) | ast.AnnAssign(ast.Name(name), ast.Name("TypeAlias")):
                    defined.add(name)
    exported = {name for package in packages() for name in import_module(package).__all__}
    reference = (LIBRARY.parent / "docs/api.md").read_text()
    signatures = re.findall(r"^(?:- |### )`([^`]+)`", reference, re.MULTILINE)
    named = {word for each in signatures for word in re.findall(r"(?<![\w.'])\w+", each)}
    assert len(named & defined) > 100
    assert sorted(named & defined - exported) == []


def test_the_front_door_imports_no_part_that_a_first_operator_lacks():
    script = "import sys, rbln_operator; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    optional = {f"rbln_operator.{name}" for name in ("webhooks", "deploy", "commands", "testing")}
    assert "rbln_operator.runtime" in loaded.split()
    assert {*optional, "aiohttp.web", "cryptography"}.isdisjoint(loaded.split())
