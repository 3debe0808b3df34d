"""The demo's picture of the fleet: a live table on a terminal, and plain lines elsewhere."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from rbln_operator import Index
from rbln_operator.kinds import Node, Pod
from rbln_operator.rollout import State
from rbln_operator.runtime import Cache, Change, Mirror

from ...rbln import names
from ...rbln.api import RBLNDriver
from ...rbln.driver.kind import RblnDrivers
from ...rbln.installation import Installation
from ...rbln.keys import KEYS

PODS_BY_NODE = Index(Pod, lambda pod: [pod.node])

_COLOURS = {
    State.DONE: "green",
    State.QUEUED: "dim",
    State.SKIPPED: "magenta",
    State.FAILED: "red",
}


class Row(NamedTuple):
    node: str
    state: State
    cordoned: bool
    version: str
    driver: str
    validator: str
    job: str

    def is_serving(self, version: str) -> bool:
        all_run = self.driver == self.validator == self.job == "running"
        return self.state is State.DONE and self.version == version and all_run

    @property
    def is_skipped(self) -> bool:
        return self.state is State.SKIPPED


def rows(cache: Cache) -> list[Row]:
    return [_row(node, cache) for node in sorted(cache.all(Node), key=lambda node: node.name)]


def _row(node: Node, cache: Cache) -> Row:
    pods = {
        pod.labels.get(names.COMPONENT) or pod.name.partition("-")[0]: pod
        for pod in cache.find(PODS_BY_NODE, node.name)
    }
    driver = pods.get(names.DRIVER)
    return Row(
        node.name,
        KEYS.state_of(node),
        node.unschedulable,
        driver.containers[0].image.rpartition(":")[2].partition("-")[0] if driver else "",
        _activity(driver),
        _activity(pods.get(names.VALIDATOR)),
        _activity(pods.get("train")),
    )


def _activity(pod: Pod | None) -> str:
    if pod is None or pod.phase == "Succeeded":
        return "-"
    if pod.terminating:
        return "stopping"
    if any(each.waiting == "CrashLoopBackOff" for each in pod.containers):
        return "crashing"
    return "running" if pod.ready else "starting"


class Screen:
    def __init__(self) -> None:
        self._console = Console(highlight=False, markup=False, emoji=False)

    def say(self, line: str, style: str = "") -> None:
        """On a terminal, a long line is broken between words."""
        self._console.print(line, style=style, soft_wrap=not self._console.is_terminal)

    def offer(self, command: str) -> None:
        """Never broken, so that it can be copied."""
        self._console.print(f"  {command}", soft_wrap=True)

    @contextmanager
    def showing(self, seen: Mirror) -> Iterator[None]:
        if not self._console.is_terminal:
            seen.on_change(Node, lambda change: self._print_change(change, seen))
            yield
            return
        with Live(picture(seen), console=self._console, refresh_per_second=8) as live:
            for kind in (Node, Pod, RBLNDriver):
                seen.on_change(kind, lambda _: live.update(picture(seen)))
            yield

    def _print_change(self, change: Change[Node], cache: Cache) -> None:
        old, new = change.old, change.new
        if old and new and KEYS.state_of(old) is not KEYS.state_of(new):
            self.say(f"[{_done(cache):2}/{len(rows(cache))}] {new.name} {KEYS.state_of(new)}")


def picture(cache: Cache) -> Group:
    fleet, target = rows(cache), _target(cache)
    table = Table(box=None, header_style="bold", pad_edge=False)
    widths = {"Node": 6, "State": 22, "Cordon": 8, "Driver": 14, "Validator": 9, "NPU job": 8}
    for title, width in widths.items():
        table.add_column(title, width=width, no_wrap=True)
    for row in fleet:
        is_old = row.state is State.DONE and row.version != target
        table.add_row(
            Text(row.node),
            Text(row.state, "dim" if is_old else _COLOURS.get(row.state, "yellow")),
            Text("cordoned" if row.cordoned else "", "yellow"),
            Text(f"{row.version} {row.driver}".strip(), "red" if row.driver == "crashing" else ""),
            Text(row.validator),
            Text(row.job),
        )
    done, bar = _done(cache), Table.grid(padding=(0, 2))
    bar.add_row(
        ProgressBar(total=len(fleet), completed=done, width=50, complete_style="green"),
        Text(f"{done}/{len(fleet)} on {target}"),
    )
    return Group(Text(), table, Text(), bar, Text())


def _target(cache: Cache) -> str:
    """The version that the nodes are being taken to, which in a rollback is not the spec's."""
    kind = RblnDrivers(Installation(namespace=""))
    return next((kind.in_force(driver).spec.version for driver in cache.all(RBLNDriver)), "")


def _done(cache: Cache) -> int:
    target = _target(cache)
    return sum(row.state is State.DONE and row.version == target for row in rows(cache))
