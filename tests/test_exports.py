"""What is public and what is private. The names themselves are in compatibility/surface.txt."""

import inspect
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


@pytest.mark.parametrize(("example", "limit"), [("greeter.py", 30), ("accelerator.py", 120)])
def test_the_surface_is_enough_for_a_short_operator(example, limit):
    source = (Path(__file__).parent.parent / "examples" / example).read_text()
    assert len(source.splitlines()) < limit
    assert "._" not in source
