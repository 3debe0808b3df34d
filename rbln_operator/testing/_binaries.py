"""Programs from conda-forge, fetched on first use into the user's cache folder."""

import contextlib
import hashlib
import importlib.util
import os
import platform
import shutil
import sys
import textwrap
from collections.abc import Sequence
from pathlib import Path

from ._errors import ClusterError
from ._processes import ProcessGroup

_SETTING = "RBLN_OPERATOR_BINARIES"


def fetch_binaries(
    packages: Sequence[str], programs: Sequence[str], *, channel: str = "conda-forge"
) -> Path:
    """Return a folder that holds `programs`, installing the conda `packages` on first use.

        fetch_binaries(["shellcheck=0.11"], ["shellcheck"]) / "shellcheck"

    If RBLN_OPERATOR_BINARIES names a folder, that is the answer and nothing is fetched. Many
    processes may ask at once, and an interrupted fetch starts over. Raises `ClusterError`.
    """
    by_hand = f"set {_SETTING} to a folder that holds {', '.join(programs)}"
    if chosen := os.environ.get(_SETTING):
        folder = Path(chosen).expanduser().absolute()
        if missing := _missing(folder, programs):
            raise ClusterError(
                f"{_SETTING} names {folder}, which has no executable {missing}; "
                f"add what is missing, or unset {_SETTING} to have it fetched"
            )
        return folder
    if platform.system() != "Linux":
        raise ClusterError(f"binaries are fetched only for Linux; run this on Linux, or {by_hand}")

    _require("platformdirs")
    import platformdirs

    identity = "\n".join([channel, platform.machine(), *sorted(packages)])
    cache = platformdirs.user_cache_path("rbln-operator") / "binaries"
    prefix = cache / hashlib.sha256(identity.encode()).hexdigest()[:16]
    try:
        if not _is_whole(prefix, programs):
            _fetch_once(prefix, packages, programs, channel)
    except OSError as error:
        raise ClusterError(
            f"cannot write to {cache} ({error.strerror}); "
            f"set XDG_CACHE_HOME to a writable folder, or {by_hand}"
        ) from error
    except _DownloadFailed as error:
        raise ClusterError(
            f"cannot fetch {', '.join(packages)} from {channel} ({error}); "
            f"check the network and try again, or {by_hand}"
        ) from None
    if missing := _missing(prefix / "bin", programs):
        raise ClusterError(f"no {missing} in {', '.join(packages)}; name the package that has it")
    return prefix / "bin"


class _DownloadFailed(Exception):
    pass


def _fetch_once(
    prefix: Path, packages: Sequence[str], programs: Sequence[str], channel: str
) -> None:
    import fcntl

    _require("rattler")
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with prefix.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if _is_whole(prefix, programs):
            return
        print(f"Fetching {', '.join(programs)} from {channel} into {prefix}", file=sys.stderr)
        # Packages may record where they were installed, so they cannot be moved into place after.
        shutil.rmtree(prefix, ignore_errors=True)
        with contextlib.closing(ProcessGroup(prefix="partial-", inside=prefix.parent)) as group:
            script = Path(__file__).with_name("_download.py")
            download = group.spawn(
                [sys.executable, "-P", script, channel, prefix, group.directory, *packages],
                name="download",
                env=os.environ,
                keep_stderr=os.isatty(2),  # for the progress bar
            )
            if status := download.wait():
                cause = textwrap.shorten(download.log(), 300, placeholder="...")
                raise _DownloadFailed(cause or f"exit status {status}")
        (prefix / ".complete").touch()


def _is_whole(prefix: Path, programs: Sequence[str]) -> bool:
    return (prefix / ".complete").exists() and not _missing(prefix / "bin", programs)


def _missing(folder: Path, programs: Sequence[str]) -> str:
    return ", ".join(name for name in programs if not shutil.which(folder / name))


def _require(module: str) -> None:
    if importlib.util.find_spec(module) is None:
        raise ClusterError(
            f"fetching binaries needs the module {module}; "
            "install the extra `cluster`: pip install 'rbln-operator[cluster]'"
        )
