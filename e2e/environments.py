"""Environments with the library installed. They borrow our dependencies, and need no network."""

import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

ROOT = Path(__file__).parent.parent
SOURCES = ("rbln_operator", "controllers", "pyproject.toml", "README.md", "LICENSE")


def copy_sources(folder):
    folder.mkdir()
    for name in SOURCES:
        if (ROOT / name).is_dir():
            shutil.copytree(
                ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__")
            )
        else:
            shutil.copy(ROOT / name, folder / name)


def environment(folder, *requirements):
    """Returns its `bin`."""
    venv.create(folder)
    [site] = folder.glob("lib/*/site-packages")
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python", "install"]
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--ignore-installed"]
    subprocess.run([*pip, *offline, *requirements], check=True, stdout=subprocess.DEVNULL)
    return folder / "bin"
