import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from e2e.harness import Operators

ROOT = Path(__file__).parent.parent
SOURCES = ("rbln_operator", "controllers", "pyproject.toml", "README.md", "LICENSE")


@pytest.fixture
async def operators(cluster):
    async with Operators(cluster) as none_yet:
        yield none_yet


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """The `bin` of a new environment. It borrows our dependencies, and so needs no network."""
    folder = tmp_path_factory.mktemp("installed")
    for name in SOURCES:
        copy = shutil.copytree if (ROOT / name).is_dir() else shutil.copy
        (folder / "source").mkdir(exist_ok=True)
        copy(ROOT / name, folder / "source" / name)
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", folder]
    subprocess.run([*build, folder / "source"], check=True, capture_output=True)
    shutil.rmtree(folder / "source")

    venv.create(folder / "venv")
    python = folder / "venv/bin/python"
    pip = [sys.executable, "-m", "pip", "--python", python, "install", "--no-index", "--no-deps"]
    subprocess.run([*pip, *folder.glob("*.whl")], check=True, capture_output=True)
    [site] = folder.glob("venv/lib/*/site-packages")
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    return folder / "venv/bin"
