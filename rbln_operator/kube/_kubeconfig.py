"""Merging kubeconfig files and choosing a context, by kubectl's rules."""

from collections.abc import Sequence
from pathlib import Path

from attrs import frozen

from ._documents import Section, parse_document, read_file, shown
from ._errors import ConfigError

_MOST_NAMES_LISTED = 8


@frozen
class Context:
    """A context, with the entries that it refers to."""

    name: str
    namespace: str
    cluster: Section
    user: Section | None
    """None if the context names a user that no file defines."""
    where: str


def select_context(paths: Sequence[Path], name: str | None) -> Context:
    """The named context, or the current one. The first file to define something wins."""
    files = [_read(path) for path in paths]
    clusters, users, contexts = (_merge(files, kind) for kind in ("cluster", "user", "context"))
    source = "kubeconfig " + ", ".join(map(shown, paths))
    if not contexts:
        raise ConfigError(f"{source} defines no context; get a kubeconfig from the cluster's owner")
    name = name or next(filter(None, (file.text("current-context") for file in files)), "")
    if name not in contexts:
        problem = f"has no context {name!r}" if name else "sets no current-context"
        raise ConfigError(f"{source} {problem}; pass --context with one of: {_names(contexts)}")

    context = contexts[name]
    cluster, user = context.text("cluster"), context.text("user")
    if cluster not in clusters:
        raise context.error(
            f"its cluster {cluster!r} is not defined; add it, or name one of: {_names(clusters)}"
        )
    return Context(
        name=name,
        namespace=context.text("namespace"),
        cluster=clusters[cluster],
        user=users.get(user, None if user else Section({}, context.where)),
        where=context.where,
    )


def _read(path: Path) -> Section:
    content = read_file(path, "kubeconfig")
    file = parse_document(content, f"kubeconfig {shown(path)}", path.absolute().parent)
    if file.text("kind") not in ("", "Config"):
        raise file.error("its kind is not Config, so it is not a kubeconfig; check the path")
    return file


def _merge(files: Sequence[Section], kind: str) -> dict[str, Section]:
    merged: dict[str, Section] = {}
    for file in files:
        defined: dict[str, Section] = {}
        for entry in file.sections(f"{kind}s"):
            name = entry.text("name")
            if name in defined:
                raise file.error(f"{kind} {name!r} is defined twice; remove or rename one")
            defined[name] = entry.section(kind, f"{file.where}, {kind} {name!r}")
        merged = defined | merged
    return merged


def _names(entries: dict[str, Section]) -> str:
    names = [repr(name) for name in sorted(entries)]
    more = len(names) - _MOST_NAMES_LISTED
    listed = ", ".join(names[:_MOST_NAMES_LISTED]) or "(none)"
    return f"{listed} and {more} more" if more > 0 else listed
