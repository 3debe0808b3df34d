"""The runbook's commands, as they are printed there, in the incidents that they are for."""

import asyncio
import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from e2e.harness import COMMAND
from rbln_controllers.rbln import controllers
from rbln_controllers.rbln.installation import Installation
from rbln_controllers.rbln.keys import KEYS
from tests.cli.commands import Commands
from tests.rbln.fleet import NAMESPACE, NEW, OLD

RUNBOOK = (Path(__file__).parent.parent / "docs/runbook.md").read_text()
STOP, INSPECT, REVERT, EXCUSE, TAKE_BACK, DELETE, TRY_AGAIN = re.findall(
    r"```sh\n(.*?)```", RUNBOOK, re.DOTALL
)


@pytest.fixture
async def run(fleet, cluster, capsys, monkeypatch):
    """Runs a block beside an operator, and returns what it printed. Every line must succeed."""
    rbln = Commands(cluster, capsys, monkeypatch)

    async def line(words):
        if words[1] != "rbln":
            return await cluster.kubectl(*words[1:])
        status, out, err = await rbln(*words[2:])
        assert status == 0, out + err
        return out

    async def block(text):
        return "".join([await line(shlex.split(each)) for each in text.splitlines()])

    async with cluster.running(*controllers(Installation(namespace=NAMESPACE))):
        yield block


async def test_a_bad_version_is_stopped_inspected_and_reverted(fleet, cluster, kubelets, run):
    await fleet.install(2, jobs=False)
    untouched = fleet.operand("n02", "rbln-driver")
    kubelets.crash_loop(11, image=f"rbln-driver:{NEW}")
    await fleet.set_version(NEW)
    await fleet.until_state("n01", "upgrade-failed")

    environ = cluster.control_plane.environ
    environ["PATH"] += os.pathsep + str(COMMAND.parent)
    said = await asyncio.to_thread(
        subprocess.check_output, STOP, shell=True, env=environ, text=True
    )
    assert said.startswith("rblnclusterpolicy/rbln-cluster-policy paused\n")
    await fleet.until_waiting("the rollout to be resumed: n02")

    seen = await run(INSPECT)
    assert "Driver rollout: Degraded (paused)" in seen
    assert "for the rollout to be resumed: n02" in seen
    assert "driver pod crash-looping" in seen
    assert "Slot: It was given a slot" in seen
    assert "kubectl rbln retry n01" in seen

    assert "1 node upgraded in 1 wave" in await run(REVERT)
    await fleet.until_on(OLD)
    assert fleet.is_alive(untouched)


@pytest.mark.parametrize("is_gone", [False, True])
async def test_a_dead_nodes_slot_is_freed(fleet, kubelets, run, is_gone):
    await fleet.install(2, jobs=False)
    with kubelets.never_ready(image=f"rbln-driver:{NEW}", node="n01"):
        await fleet.set_version(NEW)
        await fleet.until_state("n01", "pod-restart-required")
        await kubelets.set_ready("n01", False)
    await fleet.run_out("n01", KEYS.restart_clock)
    await fleet.until_state("n01", "upgrade-failed")
    await fleet.until_waiting("(1 of 1 slots are taken): n02")
    cure, seen = DELETE if is_gone else EXCUSE, await run(INSPECT)
    assert "NotReady, cordoned, holds a slot" in seen
    assert cure in seen

    await run(cure)
    await fleet.until_on(NEW, "n02")

    if not is_gone:
        assert not fleet.node("n01").unschedulable
        await kubelets.set_ready("n01", True)
        await run(TAKE_BACK)
        await fleet.until_on(NEW)


async def test_a_skipped_node_is_tried_again(fleet, cluster, run):
    await fleet.install(1, jobs=False)
    bare = await fleet.add_pod("bare", "n01", owned=False)
    await fleet.set_version(NEW)
    await fleet.until_state("n01", "upgrade-skipped")
    await run(STOP)
    await cluster.delete(bare)

    assert "node/n01 will be retried\nThe rollout is paused" in await run(TRY_AGAIN)
    await fleet.until_on(NEW)
