import os
import shutil
import subprocess
import sys

import pytest

from e2e.environments import ROOT, copy_sources, environment
from e2e.harness import Operators


@pytest.fixture
async def operators(cluster):
    async with Operators(cluster) as none_yet:
        yield none_yet


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """The `bin` of a new environment, with a wheel that was built from the checkout."""
    folder = tmp_path_factory.mktemp("installed")
    copy_sources(folder / "source")
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", folder]
    subprocess.run([*build, folder / "source"], check=True, capture_output=True)
    shutil.rmtree(folder / "source")
    return environment(folder / "venv", *folder.glob("*.whl"))


@pytest.fixture(scope="session")
def outside(tmp_path_factory):
    """From an environment's `bin`, the variables of a user's terminal that has no cluster."""
    skipped = ("PYT", "KUBE")
    plain = {name: value for name, value in os.environ.items() if not name.startswith(skipped)}
    # mypy takes longest over the dependencies, which the checkout's run has been through.
    cache = tmp_path_factory.mktemp("mypy")
    if (ROOT / ".mypy_cache").is_dir():
        shutil.copytree(ROOT / ".mypy_cache", cache, dirs_exist_ok=True)
    plain |= {"KUBECONFIG": os.devnull, "MYPY_CACHE_DIR": str(cache)}
    return lambda tools: plain | {"PATH": f"{tools}{os.pathsep}{plain['PATH']}"}
