"""A plan in the form that `-o` asks for. In Markdown, all but our own headings is code."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

from rich.console import Group, RenderableType

from ..._flags import printable
from .._output import dump, plain_lines, show

# GitHub takes 65,536 characters in a comment.
_MOST_CHARACTERS, _MOST_FOR_A_LIST = 60_000, 10_000
_LONGEST_ITEM, _WIDTH = 1000, 120


class Gist(NamedTuple):
    """What a reviewer sees without unfolding the plan."""

    verdict: str
    lists: Mapping[str, Sequence[str]]
    """By heading. Only the items may hold users' text."""


def tell(document: object, form: str | None, gist: Gist, picture: Sequence[RenderableType]) -> None:
    if form == "markdown":
        print(markdown(gist, picture), flush=True)
    elif form:
        dump(document, form)
    else:
        show(Group(*picture))


def markdown(gist: Gist, picture: Sequence[RenderableType]) -> str:
    blocks = [f"### Driver plan: {gist.verdict}"]
    for heading, items in gist.lists.items():
        if items:
            bullets = [f"- {_code(each)}" for each in items]
            blocks += [f"**{heading}**"] if heading else []
            blocks.append("\n".join(_fitted(bullets, _MOST_FOR_A_LIST, "- and {} more")))
    if picture:
        lines = plain_lines(Group(*picture), _WIDTH)
        room = _MOST_CHARACTERS - sum(map(len, blocks))
        body = "\n".join(_fitted(lines, room, "({} more lines; -o json has them all)")).strip("\n")
        fence = "``" + _longer_than_any_in(body)
        folded = "<details><summary>The whole plan</summary>"
        blocks += [folded, f"{fence}text\n{body}\n{fence}", "</details>"]
    return "\n\n".join(blocks)


def _code(words: str) -> str:
    words = printable(words)
    words = words if len(words) <= _LONGEST_ITEM else f"{words[:_LONGEST_ITEM]}..."
    ticks = _longer_than_any_in(words)
    return f"{ticks} {words} {ticks}" if "`" in words else f"`{words}`"


def _longer_than_any_in(words: str) -> str:
    return "`" * (max(map(len, re.findall("`+", words)), default=0) + 1)


def _fitted(lines: Sequence[str], room: int, rest: str) -> Iterator[str]:
    fitting = sum(size <= room for size in accumulate(len(each) + 1 for each in lines))
    yield from lines[:fitting]
    if fitting < len(lines):
        yield rest.format(len(lines) - fitting)
