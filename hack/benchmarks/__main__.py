"""Run benchmarks, by default all, and print their figures. Linux only."""

import argparse
import asyncio
import sys
from importlib import import_module

NAMES = (
    "runtime",
    "webhook",
    "rollout",
    "growth",
    "replay",
    "soak",
    "handover",
    "maintenance",
    "disruption",
)


async def report(name: str) -> None:
    print(name, flush=True)
    async for figure, value in import_module(f"{__package__}.scenarios.{name}").measure():
        shown = f"{value:,}" if isinstance(value, int) else f"{value:,.2f}"
        print(f"  {figure:64} {shown:>10}", flush=True)


parser = argparse.ArgumentParser(prog="hack/bench", description=__doc__)
parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(NAMES))
chosen = parser.parse_args().names or NAMES
if unknown := set(chosen) - set(NAMES):
    parser.error(f"no benchmark {min(unknown)!r}; choose from {', '.join(NAMES)}")
print("Python", sys.version)  # builds of one version differ by a third
for each in chosen:
    asyncio.run(report(each))
