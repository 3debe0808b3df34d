"""Run benchmarks, by default all, and print their figures. Linux only."""

import argparse
import asyncio
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from importlib import import_module

from .builds import TREE, Build, checked_out

COMPARABLE = ("runtime", "rollout", "replay", "commands")
NAMES = (*COMPARABLE, "growth", "soak", "webhook", "handover", "maintenance", "disruption")


def show(title: str, cells: Sequence[str]) -> None:
    print(f"{title:66}", *(f"{cell:>10}" for cell in cells), flush=True)


async def report(name: str, builds: Sequence[Build]) -> None:
    scenario, is_compared = import_module(f"{__package__}.scenarios.{name}"), len(builds) > 1
    show(name, [*(build.name for build in builds), "ratio"] if is_compared else [])
    async for figure, value in scenario.measure(*([builds] if name in COMPARABLE else [])):
        values = list(value) if isinstance(value, Sequence) else [value]
        if len(values) > 1 and values[0]:
            values.append(values[1] / values[0])
        show(f"  {figure}", [f"{v:,}" if isinstance(v, int) else f"{v:,.2f}" for v in values])


parser = argparse.ArgumentParser(prog="hack/bench", description=__doc__)
parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(NAMES))
parser.add_argument(
    "--against", metavar="COMMIT", help=f"measure that commit too, in {', '.join(COMPARABLE)}"
)
flags = parser.parse_args()
known = COMPARABLE if flags.against else NAMES
if unknown := set(flags.names) - set(known):
    which = " with --against" if flags.against else ""
    parser.error(f"no benchmark {min(unknown)!r}{which}; choose from {', '.join(known)}")
with ExitStack() as stack:
    others = [stack.enter_context(checked_out(flags.against))] if flags.against else []
    print("Python", sys.version)  # builds of one version differ by a third
    for each in flags.names or known:
        asyncio.run(report(each, [*others, TREE]))
