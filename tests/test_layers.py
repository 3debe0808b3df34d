"""import-linter checks the layers; this checks what it cannot, the use of private modules."""

import ast
from pathlib import Path

CONTROLLERS = Path(__file__).parent.parent / "controllers"


def test_the_operators_use_only_the_librarys_public_names():
    imported = [
        (path.name, f"{statement.module}.{name.name}")
        for path in CONTROLLERS.rglob("*.py")
        for statement in ast.walk(ast.parse(path.read_text()))
        if isinstance(statement, ast.ImportFrom)
        and (statement.module or "").startswith("rbln_operator")
        for name in statement.names
    ]
    assert len(imported) > 0
    assert [each for each in imported if "._" in each[1]] == []
