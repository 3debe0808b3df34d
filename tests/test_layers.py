"""import-linter checks the layers; this checks what it cannot, the use of private modules."""

import ast
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
# Both command lines parse with it, and neither should have to import the other.
SHARED = "rbln_operator._flags"


def library_imports(folder):
    for path in (ROOT / folder).rglob("*.py"):
        package = ".".join(path.parent.relative_to(ROOT).parts)
        for statement in ast.walk(ast.parse(path.read_text())):
            if isinstance(statement, ast.ImportFrom):
                module = resolve_name("." * statement.level + (statement.module or ""), package)
                if module.startswith("rbln_operator"):
                    yield from (f"{module}.{name.name}" for name in statement.names)


@pytest.mark.parametrize(
    "folder", ["controllers", "rbln_operator/rollout", "rbln_operator/commands"]
)
def test_only_the_public_names_of_other_packages_are_used(folder):
    others = [
        name for name in library_imports(folder) if not name.startswith(folder.replace("/", "."))
    ]
    assert len(others) > 0
    assert [name for name in others if "._" in name.replace(SHARED, "")] == []
