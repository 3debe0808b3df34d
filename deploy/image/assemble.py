"""Fill one layer of the image: `assemble.py python|dependencies|code FOLDER`.

The Dockerfile runs this with the Python of the operator's virtual environment.
"""

import compileall
import py_compile
import re
import shutil
import ssl
import subprocess
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from pathlib import Path

_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))
_PACKAGES = Path(sysconfig.get_path("purelib"))

_UNUSED_IN_STANDARD_LIBRARY = (
    *("config-*", "site-packages", "ensurepip", "venv", "lib2to3", "distutils", "pydoc_data"),
    *("test", "_test*", "_ctypes_test*", "_xx*", "xx*"),
    *("idlelib", "tkinter", "_tkinter*", "turtle*", "curses", "_curses*", "readline.*"),
    *("sqlite3", "_sqlite3*", "dbm", "_dbm*", "_gdbm*", "nis.*"),
)
_UNUSED_IN_PACKAGES = (
    *("*.c", "*.h", "*.pyx", "*.pxd", "*.pxi", "*.pyi"),
    *("pytest_plugin.py", "test_utils.py", "_testcapi.*"),
)
_TEST_SUPPORT = (
    "rbln_operator/testing",
    "rbln_controllers/rbln/simulation.py",
    "rbln_controllers/rbln/promises.py",
)
# Of 29 MB, the operator imports only what refreshes an OIDC token.
_USED_IN_KUBERNETES_ASYNCIO = ("config/config_exception.py", "config/openid.py")


def python(layer: Path) -> None:
    """The interpreter, the public CAs, and the libraries that any extension module links to."""
    interpreter = Path(sys.executable).resolve()
    _copy_tree(_STANDARD_LIBRARY, layer, without=_UNUSED_IN_STANDARD_LIBRARY)
    modules = [*_inside(layer, _STANDARD_LIBRARY).rglob("*.so"), *_PACKAGES.rglob("*.so")]
    libraries = _linked_by([interpreter, *modules])
    authorities = Path(ssl.get_default_verify_paths().openssl_cafile)
    system = [*libraries, Path("/etc/ld.so.cache"), Path("/etc/os-release"), authorities]
    for file in (Path(sys.base_prefix, "bin/python3"), *system):
        _copy(file, layer)
    _credit([interpreter, *libraries, Path("/usr/share/ca-certificates")], layer)
    (layer / "tmp").mkdir()
    (layer / "tmp").chmod(0o1777)


def dependencies(layer: Path) -> None:
    _copy_tree(Path(sys.prefix), layer, without=_UNUSED_IN_PACKAGES)
    client = _PACKAGES / "kubernetes_asyncio"
    _remove(_inside(layer, client))
    for name in _USED_IN_KUBERNETES_ASYNCIO:
        _copy(client / name, layer)


def code(layer: Path) -> None:
    """Trim what pip has put into the layer."""
    for name in _TEST_SUPPORT:
        _remove(_inside(layer, _PACKAGES / name))


def _inside(layer: Path, path: Path) -> Path:
    return layer / path.relative_to("/")


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink()


def _copy_tree(folder: Path, layer: Path, *, without: Iterable[str]) -> None:
    ignore = shutil.ignore_patterns("__pycache__", *without)
    shutil.copytree(folder, _inside(layer, folder), symlinks=True, ignore=ignore)
    for link in list(_inside(layer, folder).rglob("*.py")):
        if link.is_symlink():
            _copy(Path("/", link.relative_to(layer)), layer)


def _copy(file: Path, layer: Path) -> None:
    """Copy a file, and each symbolic link on the way to it."""
    for step in (*reversed(file.parents), file):
        place = _inside(layer, step.parent.resolve() / step.name)
        if step.is_symlink():
            if not place.is_symlink():
                place.symlink_to(step.readlink())
            _copy(step.parent.resolve() / step.readlink(), layer)
        elif step.is_dir():
            place.mkdir(parents=True, exist_ok=True)
        else:
            shutil.copy2(step, place)


def _linked_by(programs: Iterable[Path]) -> set[Path]:
    listing = subprocess.run(["ldd", *programs], capture_output=True, text=True, check=True).stdout
    paths = map(Path, re.findall(r"(/\S+) \(0x", listing))
    return {path for path in paths if not path.is_relative_to(sys.prefix)}


def _credit(files: Iterable[Path], layer: Path) -> None:
    """Keep each Debian package's licence, and its record where image scanners look for it."""
    records = layer / "var/lib/dpkg/status.d"
    records.mkdir(parents=True)
    for package in set(_packages_of(files)):
        (records / package).write_bytes(subprocess.check_output(["dpkg-query", "-s", package]))
        _copy(Path("/usr/share/doc", package, "copyright"), layer)


def _packages_of(files: Iterable[Path]) -> Iterator[str]:
    # dpkg knows a library by one of /lib and /usr/lib, and a Python in /usr/local not at all.
    patterns = ["*" + str(file.resolve()).removeprefix("/usr") for file in files]
    found = subprocess.run(["dpkg-query", "-S", *patterns], capture_output=True, text=True)
    return (re.split(r"[:,]", line)[0] for line in found.stdout.splitlines())


def _compile(layer: Path) -> None:
    """The root is read-only at run time, so what is not compiled now would be at each start."""
    unchecked = py_compile.PycInvalidationMode.UNCHECKED_HASH
    if not compileall.compile_dir(
        layer, quiet=1, stripdir=str(layer), prependdir="/", invalidation_mode=unchecked
    ):
        sys.exit(f"cannot compile {layer}")


if __name__ == "__main__":
    fill, folder = {f.__name__: f for f in (python, dependencies, code)}[sys.argv[1]], sys.argv[2]
    fill(Path(folder))
    _compile(Path(folder))
