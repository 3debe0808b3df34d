"""`rbln-operator new`."""

import argparse
import json
import keyword
import re
import sys
from importlib.metadata import distribution, packages_distributions
from pathlib import Path
from string import Template

from rbln_operator import Operator
from rbln_operator.commands import CommandError

HELP = "Make a project with a resource, a controller, tests and a Dockerfile, in a new folder."

_TEMPLATE = Path(__file__).with_name("template")
_KIND = re.compile(r"[A-Z][A-Za-z0-9]{0,39}")
_GROUP = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)+")
# The project would hide these from its tools, or they from it.
_MODULES_IN_USE = {*sys.stdlib_module_names, "hypothesis", "mypy", "pytest", "tests", "wheels"}
_CLASSES_IN_USE = {
    "Cluster",
    "Condition",
    "Conditions",
    "ConfigMap",
    "Context",
    "Controller",
    "Definition",
    "Key",
    "Operator",
    "Resource",
}


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, help="its name becomes the operator's")
    parser.add_argument("--kind", default="Greeting", help="of its resource (default: Greeting)")
    parser.add_argument("--group", help="that resource's API group (default: NAME.example)")
    parser.add_argument(
        "--library",
        metavar="WHEEL|URL",
        help="where pip gets rbln-operator, such as git+https://... (default: as this copy came)",
    )


async def main(flags: argparse.Namespace) -> int:
    print(f"Made {_make(flags)}. Its README.md says how to test, run and deploy it.")
    return 0


def _make(flags: argparse.Namespace) -> str:
    folder: Path = flags.folder.resolve()
    values = _values(folder.name, flags.kind.strip(), flags.group) | {
        "library": _requirement(flags.library)
    }
    try:
        if folder.exists() and any(not each.name.startswith(".") for each in folder.iterdir()):
            raise CommandError(f"{flags.folder} has files in it; name a new or an empty folder")
        files = {
            folder / _place(source, values["package"]): Template(source.read_text("utf-8"))
            for source in _TEMPLATE.iterdir()
        }
        if there := next((each for each in files if each.exists()), None):
            raise CommandError(f"{there} is there already; name a new or an empty folder")
        for file, template in files.items():
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(template.substitute(values), "utf-8")
    except OSError as error:
        raise CommandError(f"cannot write to {flags.folder}: {error.strerror}") from None
    return values["name"]


def _place(source: Path, package: str) -> Path:
    """A template's name has `+` for a slash and `dot-` for a dot, so that tools leave it alone."""
    return Path(*source.stem.replace("dot-", ".").replace("package", package).split("+"))


def _values(folder: str, kind: str, group: str | None) -> dict[str, str]:
    name = folder.lower().replace("_", "-")
    package, group = name.replace("-", "_"), (group or f"{name}.example").strip().lower()
    try:
        Operator(name)
    except ValueError as error:
        raise CommandError(str(error)) from None
    if keyword.iskeyword(package) or package in {*_MODULES_IN_USE, *packages_distributions()}:
        raise CommandError(f"Python has a use for {package!r}; choose a name like {name}-operator")
    if not _KIND.fullmatch(kind) or kind in _CLASSES_IN_USE or keyword.iskeyword(kind):
        raise CommandError(f"--kind takes a new word in CamelCase, like WebSite, not {kind!r}")
    if not _GROUP.fullmatch(group) or group.endswith((".k8s.io", ".kubernetes.io")):
        raise CommandError(f"--group takes a domain of yours, like shop.example.com, not {group!r}")
    lower = kind.lower()
    plural = re.sub(r"(?<=[^aeiou])y$", "ie", re.sub(r"(s|x|ch|sh)$", r"\1e", lower)) + "s"
    return {"name": name, "package": package, "kind": kind, "group": group, "plural": plural}


def _requirement(given: str | None) -> str:
    """An older pip wants a host in the URL of a named requirement."""
    return _url(given).replace("+file:///", "+file://localhost/")


def _url(given: str | None) -> str:
    """The library is on no package index, where its name could be a stranger's."""
    if given and "://" in given:
        if re.search(r"\s", given.strip()):
            raise CommandError(f"--library {given!r} has a space in it; write that as %20")
        return given.strip()
    if given:
        if not (path := Path(given).expanduser()).exists():
            raise CommandError(f"--library {given!r} is neither a URL nor a file or folder")
        return path.resolve().as_uri()
    origin = json.loads(distribution("rbln-operator").read_text("direct_url.json") or "{}")
    if "url" not in origin:
        raise CommandError("cannot tell where this copy came from; pass --library WHEEL or URL")
    vcs = origin.get("vcs_info")
    return f"{vcs['vcs']}+{origin['url']}@{vcs['commit_id']}" if vcs else str(origin["url"])
