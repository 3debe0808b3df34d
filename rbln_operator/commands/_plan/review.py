"""`plan -f`: reads the files, has them checked and judged, and ends by a status for CI."""

import argparse
import sys
from collections.abc import Iterator, Sequence
from typing import Literal, TypeAlias

from attrs import frozen
from rich.console import RenderableType
from rich.text import Text

from ..._flags import printable
from ...nodes import some
from ...runtime import snapshot
from .._command_line import CommandError, CommandLine
from .._output import counted, section, table, text
from .._rollout_flags import BAD_INPUT, INCOMPLETE, WILL_ROLL
from .._session import visit
from .effects import effect_of, kinds_of
from .files import BadInput, Given, Problem, objects_in
from .picture import NOTHING_CHANGED, outlook_picture, summary
from .printing import Gist, tell
from .proposals import propose, require_served
from .verdict import Change, Effect

Outcome: TypeAlias = Literal["NothingToDo", "WillRoll", "Blocked", "BadInput"]
_ENDINGS: dict[Outcome, tuple[int, str, str]] = {
    "NothingToDo": (0, "nothing to do", "green"),
    "WillRoll": (WILL_ROLL, "will roll", "cyan"),
    "Blocked": (INCOMPLETE, "blocked", "red"),
    "BadInput": (BAD_INPUT, "bad input", "red"),
}
_MOST_PROBLEMS = 100


@frozen(kw_only=True)
class Review:
    outcome: Outcome
    problems: Sequence[Problem]
    plans: Sequence[Effect]
    """One for each accelerator that has an object in the files."""


async def plan_files(program: CommandLine, flags: argparse.Namespace) -> int:
    try:
        plans = await _effects(program, flags)
        outcome: Outcome = "WillRoll" if any(each.rolls for each in plans) else "NothingToDo"
        outcome = "Blocked" if any(each.blockers for each in plans) else outcome
        review = Review(outcome=outcome, problems=[], plans=plans)
    except BadInput as error:
        review = Review(outcome="BadInput", problems=error.problems[:_MOST_PROBLEMS], plans=[])
    for problem in review.problems:
        print(f"{program.name}: {printable(str(problem))}", file=sys.stderr)
    if flags.output or not review.problems:
        tell(review, flags.output, _gist(review), list(_picture(review)))
    return _ENDINGS[review.outcome][0]


async def _effects(program: CommandLine, flags: argparse.Namespace) -> list[Effect]:
    names = [flags.accelerator] if flags.accelerator else program.accelerators
    kinds = {name: kinds_of(program.accelerators[name]("")) for name in names}
    known = {kind: version for its in kinds.values() for kind, version in its.items()}
    objects = objects_in(flags.files, known)
    async with visit(program, flags) as session:
        await require_served(session.client, [each for each in objects if each.kind not in known])
        theirs: list[Given] = []
        for name in kinds.keys() - {it.name for it in session.rollouts}:
            theirs += (each for each in objects if each.kind in kinds[name])
        if theirs:
            why = "; ".join(session.notes) or "install its operator and its policy first"
            raise CommandError(f"cannot plan for {theirs[0].kind} {theirs[0].name}: {why}")
        switches = (k for it in session.rollouts for k in (it.keys.paused, it.keys.approved))
        ours = [each for each in objects if each.kind in known]
        proposals = await propose(session.client, ours, tuple(switches))
        cache = await snapshot(session.client, *session.reads, optional=session.optional())
        return [
            await effect_of(session, it, cache, its)
            for it in session.rollouts
            if (its := [each for each in proposals if each.given.kind in kinds[it.name]])
        ]


def _gist(review: Review) -> Gist:
    plans = review.plans
    lists = {
        "": [*map(str, review.problems), *(line for each in plans for line in _totals(each))],
        "Blocked by": [why for each in plans for why in each.blockers],
        "Changes": [_line(change) for each in plans for change in each.changes],
        "Notes": [note for each in plans for note in each.notes],
    }
    return Gist(_ENDINGS[review.outcome][1], lists)


def _totals(it: Effect) -> Iterator[str]:
    if it.nodes:
        yield summary(it.nodes)
    yield from _gains_and_losses(it)


def _gains_and_losses(it: Effect) -> Iterator[str]:
    for nodes, fate in ((it.installs, "get a first driver"), (it.removals, "lose the driver")):
        if nodes:
            yield f"{counted(len(nodes), 'node')} would {fate}: {some(nodes, 5)}."


def _line(it: Change) -> str:
    is_new_version = it.current_version not in ("", it.version)
    versions = [f"{it.current_version} to {it.version}"] if is_new_version else []
    what = {
        "create": f"new {it.version}".strip(),
        "update": some(it.fields, 8),
        "none": "unchanged",
    }
    return f"{it.kind} {it.name}: {'; '.join([*versions, what[it.action]])}"


def _picture(review: Review) -> Iterator[RenderableType]:
    for each in review.plans:
        yield text(f"Plan for {each.accelerator}", "bold")
        yield section("Changes", table([_line(change)] for change in each.changes))
        yield from outlook_picture(each)
        yield from (text(line, "bold") for line in _gains_and_losses(each))
        if each.blockers:
            yield section("Blocked by", table(("-", why) for why in each.blockers), style="red")
        yield Text()
    if review.plans:
        _, words, colour = _ENDINGS[review.outcome]
        yield Text.assemble(text(f"{words.capitalize()}. ", f"bold {colour}"), NOTHING_CHANGED)
