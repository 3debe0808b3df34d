"""Printing for people and for programs. Every string reaches a terminal through `text`."""

import json
import os
import sys
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import TextIO

from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from .._flags import printable
from ..kube import encode
from ..manifests import to_yaml
from ._lifecycle import RequestLine

_UNWRAPPED = 10_000


def console(file: TextIO | None = None) -> Console:
    """Into a pipe it wraps no line, unless COLUMNS asks for that."""
    file = file or sys.stdout
    return Console(
        file=file,
        width=None if file.isatty() or os.environ.get("COLUMNS") else _UNWRAPPED,
        color_system=None if os.environ.get("NO_COLOR") else "auto",
        markup=False,
        highlight=False,
        emoji=False,
    )


def text(words: str, style: str = "") -> Text:
    return Text(printable(words), style, overflow="fold")


def command(line: str) -> Text:
    """Left for the terminal to wrap, so that it can be copied whole."""
    return Text(f"  {printable(line)}", "cyan", overflow="ignore", no_wrap=True)


def section(title: str, *body: RenderableType, style: str = "") -> Group:
    indented = (Padding(each, (0, 0, 0, 2), expand=False) for each in body)
    return Group(Text(), text(title, f"bold {style}"), *indented)


def table(rows: Iterable[Sequence[str | Text]], *headings: str) -> Table:
    """Nothing is cut off. The last column gets what the others leave, and they leave it room."""
    widest = console().width // 3
    cells = [[text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows]
    grid = Table(box=None, show_header=bool(headings), header_style="dim", pad_edge=False)
    *fixed, _ = zip(*cells, *([list(map(text, headings))] if headings else []), strict=True)
    for number, column in enumerate(fixed):
        width = min(max(cell.cell_len for cell in column), widest)
        grid.add_column(headings[number] if headings else "", width=width, overflow="fold")
    grid.add_column(headings[-1] if headings else "", overflow="fold")
    for row in cells:
        grid.add_row(*row)
    return grid


def requests_table(requests: Iterable[RequestLine]) -> Table:
    rows = ((r.node, r.name, r.requestor, f"{r.phase}: {r.message}".rstrip(": ")) for r in requests)
    return table(rows, "NODE", "REQUEST", "BY", "PHASE")


def show(picture: RenderableType) -> None:
    print(*_drawn(picture, console()), sep="\n", flush=True)


def plain_lines(picture: RenderableType, width: int) -> list[str]:
    """Without colour, whatever the environment asks for."""
    return _drawn(picture, Console(width=width, color_system=None))


def _drawn(picture: RenderableType, screen: Console) -> list[str]:
    with screen.capture() as drawn:
        screen.print(picture, crop=False)
    return [line.rstrip() for line in drawn.get().splitlines()]


def more(items: Sized, shown: int) -> Iterator[Text]:
    if len(items) > shown:
        yield text(f"and {len(items) - shown} more; -o yaml lists them all", "dim")


def dump(document: object, form: str) -> None:
    """Both forms escape all but plain ASCII, so they are as harmless on a terminal as `text`."""
    if form == "json":
        print(json.dumps(encode(document), indent=2), flush=True)
    else:
        print(to_yaml(document), end="")
        sys.stdout.flush()


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}" + ("" if number == 1 else "s")


def duration(seconds: float) -> str:
    """Its two largest units, as kubectl gives ages."""
    minutes, seconds = divmod(max(int(seconds), 0), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    parts = [(days, "d"), (hours, "h"), (minutes, "m"), (seconds, "s")]
    while len(parts) > 1 and not parts[0][0]:
        del parts[0]
    return "".join(f"{amount}{unit}" for amount, unit in parts[:2] if amount) or "0s"
