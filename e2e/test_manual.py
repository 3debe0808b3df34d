"""Every command in docs/driver-upgrades.md, in its order, on the fleet that it speaks of."""

import asyncio
import re
import subprocess
from pathlib import Path

from tests.rbln.fleet import NEW

MANUAL = Path(__file__).parent.parent / "docs/driver-upgrades.md"


class Reader:
    """Types the manual's commands into a shell, one at a time."""

    def __init__(self, control_plane):
        blocks = re.findall(r"```sh\n(.*?)```", MANUAL.read_text(), re.DOTALL)
        self.commands = "".join(blocks).replace("\\\n", "").splitlines()
        self._environ = control_plane.environ

    async def run(self, about, *, fails=False):
        command = self.commands.pop(0)
        assert about in command
        variable = re.match(r"(\w+)=", command)
        script = f'{command}; printf %s "${variable[1]}"' if variable else command
        done = await asyncio.to_thread(
            subprocess.run, ["sh", "-ec", script], env=self._environ, capture_output=True, text=True
        )
        assert bool(done.returncode) == fails, done.stderr
        if variable:
            self._environ[variable[1]] = done.stdout
        return done.stderr if fails else done.stdout


async def test_the_manuals_commands_do_what_it_says(fleet, operators, cluster, kubelets):
    operators.start()
    reader = Reader(cluster.control_plane)
    await fleet.install(3, jobs=False, autoUpgrade=False)
    bare = await fleet.add_pod("bare", "n01", owned=False)
    kubelets.crash_loop(11, image=f"rbln-driver:{NEW}", node="n02")

    await reader.run('"autoUpgrade":true')
    await reader.run(f'"version":"{NEW}"')
    await fleet.until(lambda: fleet.progress and fleet.progress.progress == "1/3 (1 skipped)")
    await fleet.until_condition("UpgradeIncomplete", "NodesSkipped")
    assert re.search(r"1/3 \(1 skipped\) +Degraded", await reader.run("get rblnclusterpolicy"))
    assert re.search(r"n03 .* upgrade-done", await reader.run("get nodes -L"))
    assert "UpgradeDegraded=True FailedNodes: 1 node(s) failed: n02" in await reader.run(
        "conditions"
    )
    await fleet.until(lambda: fleet.events("n01", "DriverUpgradeSkipped"))
    assert "DriverUpgradeSkipped" in await reader.run("get events")
    assert re.search(r"n01 +pod eviction blocked: .*default/bare", await reader.run("skip-reason"))
    failed = await reader.run("failure-reason")
    assert re.search(r"n02 +pod-restart-required +driver pod crash-looping", failed)

    assert (await reader.run("POD=")) == f"pod/{fleet.operand('n02', 'rbln-driver').name}"
    for about in ("logs", "logs", "rbln-smi"):
        # Pod and container are found; then the request stops short of the simulated kubelet.
        assert "no preferred addresses found" in await reader.run(about, fails=True)

    await cluster.delete(bare)
    await reader.run("annotate node n01")
    await fleet.until_on(NEW, "n01")
    await reader.run("skip=true")
    await fleet.request("n03")
    await fleet.until_waiting("skip to be removed: n03")
    await reader.run("skip-")
    await fleet.until_on(NEW, "n03")

    await reader.run('"autoUpgrade":false')
    await fleet.until(lambda: fleet.state("n01") is fleet.progress is None)
    await fleet.until(lambda: fleet.driver.status.conditions[0].reason == "DriverPoolNotReady")
    assert re.search(r"rbln-driver +DriverPoolNotReady", await reader.run("get rblndriver"))
    assert "n02" in await reader.run("rbln-operator-slots")
    assert reader.commands == []
