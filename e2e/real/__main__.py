"""Run the installed chart on real kubelets, in two QEMU guests."""

import argparse
import asyncio
import os
import sys
from contextlib import closing

from rbln_operator.testing import ClusterError
from rbln_operator.testing._processes import ProcessGroup

from . import host, operator_image
from .disks import build_disks
from .guest import has_kvm
from .images import ROOT, Images
from .plane import kubelet
from .scenarios import FULL_RUN, SCENARIOS, install, name_of
from .world import say, world_on

_LOGS = ROOT / "build/real"


def main():
    parser = argparse.ArgumentParser("hack/real", description=__doc__)
    parser.add_argument(
        "scenario",
        nargs="?",
        type=lambda name: name.strip().lower().replace("_", "-"),
        choices=SCENARIOS,
        help="run only this one, after the install",
    )
    chosen = SCENARIOS.get(parser.parse_args().scenario)
    steps = [[each] for each in dict.fromkeys([install, chosen])] if chosen else FULL_RUN
    try:
        with host.prepared() as cache:
            asyncio.run(_run(steps, build(cache)))
    except* ClusterError as errors:
        sys.exit(f"hack/real: {errors.exceptions[0]}")
    except* KeyboardInterrupt:
        sys.exit(130)
    say(f"Passed: {', '.join(name_of(each) for step in steps for each in step)}")


def build(cache):
    say(f"Building the images and disks that {cache} lacks")
    with closing(ProcessGroup(prefix="scratch-", inside=cache)) as group:

        def spawn(*argv):
            return group.spawn(argv, name="build", env=os.environ)

        images = Images(cache, group.directory, spawn)
        operators = images.operators()
        say(f"The operator's image is {operator_image.check(images, *operators) / 1e6:.0f} MB")
        return build_disks(images, operators, kubelet(), cache, group.directory)


async def _run(steps, disks):
    kvm = has_kvm(disks)
    say(f"Starting the control plane and the guests, {'with KVM' if kvm else 'emulated'}")
    async with world_on(disks, kvm=kvm, logs=_LOGS) as world:
        for step in steps:
            say(f"== {' and '.join(map(name_of, step))}")
            async with asyncio.TaskGroup() as together:
                for scenario in step:
                    together.create_task(scenario(world))


if __name__ == "__main__":
    main()
