"""The code under measurement: the working tree, and perhaps a commit beside it."""

import io
import subprocess
import tarfile
import tempfile
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from compileall import compile_dir
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, TypeAlias

from .measuring import Figures

ROOT = Path(__file__).resolve().parents[2]
Compared: TypeAlias = AsyncIterator[tuple[str, Sequence[float]]]
"""Each figure with a value for each build."""


class Build(NamedTuple):
    name: str
    environ: Mapping[str, str]
    """With this, a Python process imports it."""


TREE = Build("tree", {})


@contextmanager
def checked_out(commit: str) -> Iterator[Build]:
    """Only its two packages. It runs on the tree's dependencies, under the tree's benchmarks."""
    argv = ["git", "archive", "--end-of-options", commit, "rbln_operator", "controllers"]
    if (archive := subprocess.run(argv, cwd=ROOT, stdout=subprocess.PIPE)).returncode:
        raise SystemExit(f"hack/bench: cannot check out {commit!r}")
    with tempfile.TemporaryDirectory() as folder:
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            files.extractall(folder, filter="data")
        Path(folder, "controllers").rename(Path(folder, "rbln_controllers"))
        compile_dir(folder, quiet=1)
        yield Build(commit, {"PYTHONPATH": folder})


async def in_turn(builds: Sequence[Build], measure: Callable[[Build], Figures]) -> Compared:
    """A figure that a build does not give counts as zero."""
    results = [{title: value async for title, value in measure(build)} for build in builds]
    for title in dict.fromkeys(title for each in reversed(results) for title in each):
        yield title, [each.get(title, 0) for each in results]
