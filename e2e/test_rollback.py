"""A broken version is rolled back by the installed command, unattended and through kills."""

import asyncio
import os
import re
import signal
import subprocess
from pathlib import Path

from e2e.harness import COMMAND
from rbln_controllers.rbln.promises import check_rollback
from rbln_operator.kinds import Node, Pod
from tests.rbln.fleet import NAMESPACE, NEW, OLD
from tests.rbln.upgrade.test_rollback import BAD, carried, until_driver_says


async def test_a_broken_version_costs_one_node_though_the_operator_is_killed(
    fleet, operators, cluster, kubelets
):
    async def kill_when(condition):
        await fleet.until(condition)
        await operators.started[-1].kill()
        await operators.void_lease()
        operators.start()

    operators.start()
    await fleet.install(3, maxParallelUpgrades=3, onFailure="Rollback", canary={"nodes": 1})
    kubelets.crash_loop(11, image=BAD)

    async with cluster.history(Node, Pod) as history:
        await fleet.set_version(NEW)
        await kill_when(lambda: fleet.state("n01") == "upgrade-failed")
        await kill_when(lambda: fleet.driver.status.revisions.rejected)
        await until_driver_says(fleet, "RolledBack", f"Version {NEW} failed on node n01")
        await fleet.until_on(OLD)
        record = await history.so_far()

    verdict = check_rollback(record, cost=1, namespace=NAMESPACE, good=OLD, bad=NEW)
    assert verdict.violations == []
    assert [name[:7] for name in verdict.evicted] == ["job-n01"]
    assert (carried(fleet), fleet.driver.spec.version, fleet.driver.generation) == ({OLD}, NEW, 2)


async def test_the_demo_shows_it_and_keeps_its_cluster_until_interrupted(control_plane, tmp_path):
    binaries = {"RBLN_OPERATOR_BINARIES": str(control_plane.binary("etcd").parent)}
    words = [COMMAND, "demo", "--scenario", "bad-driver", "--keep"]
    demo = await asyncio.create_subprocess_exec(
        *words,
        env=control_plane.environ | binaries,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        # A job in a shell's background, as this run may be, passes on that it ignores Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        story, _, offered = (
            (await demo.stdout.readuntil(b"tail -f")).decode().partition("terminal:")
        )
        for line in (
            "npu-01 upgrade-failed",
            f"Rolled back to {OLD}",
            f"{NEW} reached only npu-01",
        ):
            assert line in story
        look = ["sh", "-ec", "\n".join(offered.strip().splitlines()[:3])]
        terminal = {"PATH": os.defpath, "HOME": str(tmp_path)}  # for kubectl's cache
        nodes = await asyncio.to_thread(subprocess.check_output, look, env=terminal)
        assert nodes.count(b"upgrade-done") == 12
    finally:
        demo.send_signal(signal.SIGINT)
        _, errors = await demo.communicate()
    assert (demo.returncode, errors) == (130, b"")
    assert not Path(re.search(r"KUBECONFIG=(\S+)", offered)[1]).exists()
