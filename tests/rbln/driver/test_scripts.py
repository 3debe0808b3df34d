"""The pods' shell scripts, run against a temporary tree."""

import os
import subprocess

import pytest

from rbln_controllers.rbln.driver.manifests import script

STARTED = "run/rbln/.driver-entrypoint-started"
INSTALLED = "run/rbln/driver-state/ready"
MODULE = "sys/module/rebellions/refcnt"
MARKER = "run/rbln/validations/.driver-ctr-ready"


def touch(root, *paths):
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).touch()


def files(root):
    return {str(path.relative_to(root)) for path in root.rglob("*") if path.is_file()}


def run(name, root, *args, **env):
    env = {"PATH": os.environ["PATH"], "RBLN_SCRIPT_ROOT": str(root), **env}
    command = ["/bin/sh", "-c", script(name), name, *args]
    return subprocess.run(command, env=env, capture_output=True, text=True, check=False)


def test_the_probe_tells_the_host_once_the_driver_is_installed_and_loaded(tmp_path):
    touch(tmp_path, STARTED, INSTALLED, MODULE)
    assert run("startup-probe.sh", tmp_path).returncode == 0
    assert files(tmp_path) == {STARTED, INSTALLED, MODULE, MARKER}
    assert (tmp_path / MARKER).read_text() == ""


@pytest.mark.parametrize("absent", [STARTED, INSTALLED, MODULE])
def test_a_failing_probe_says_why_and_withdraws_the_marker(tmp_path, absent):
    touch(tmp_path, *{STARTED, INSTALLED, MODULE, MARKER} - {absent})
    result = run("startup-probe.sh", tmp_path)
    assert result.returncode == 1
    assert absent in result.stderr
    assert MARKER not in files(tmp_path)


def test_a_restarted_container_cannot_pass_on_old_markers(tmp_path):
    touch(tmp_path, STARTED, INSTALLED, MODULE, MARKER)
    result = run("entrypoint.sh", tmp_path, "sh", "-c", 'echo "$0"; exit 7', "init")
    assert (result.returncode, result.stdout) == (7, "init\n")
    assert files(tmp_path) == {STARTED, MODULE}
    assert run("startup-probe.sh", tmp_path).returncode == 1


def test_stopping_withdraws_the_marker(tmp_path):
    touch(tmp_path, MARKER, INSTALLED)
    assert [run("pre-stop.sh", tmp_path).returncode for _ in range(2)] == [0, 0]
    assert files(tmp_path) == {INSTALLED}


@pytest.mark.parametrize(("node", "expected"), [("a", 'TARGET_BDFS="0000:3b:00.0"\n'), ("b", "")])
def test_a_node_gets_only_its_own_disks(tmp_path, node, expected):
    touch(tmp_path, "rds-bind-config/a", "rds-bind-conf/rblnfs-bind.conf")
    (tmp_path / "rds-bind-config/a").write_text('TARGET_BDFS="0000:3b:00.0"\n')
    (tmp_path / "rds-bind-conf/rblnfs-bind.conf").write_text("from an earlier start")
    assert run("select-rds-config.sh", tmp_path, NODE_NAME=node).returncode == 0
    assert (tmp_path / "rds-bind-conf/rblnfs-bind.conf").read_text() == expected


def test_rsmd_waits_for_the_marker(tmp_path):
    touch(tmp_path, "bin/sleep", "run/rbln/validations/other")
    sleep = tmp_path / "bin/sleep"
    sleep.write_text(f'#!/bin/sh\necho "slept $1"\n: >"$RBLN_SCRIPT_ROOT/{MARKER}"\n')
    sleep.chmod(0o755)
    path = f"{sleep.parent}:{os.environ['PATH']}"
    assert run("wait-for-driver.sh", tmp_path, PATH=path).stdout.endswith("slept 5\n")
    assert run("wait-for-driver.sh", tmp_path, PATH=path).stdout == ""


@pytest.mark.parametrize(
    "name", ["entrypoint.sh", "pre-stop.sh", "select-rds-config.sh", "wait-for-driver.sh"]
)
def test_the_kubelet_finds_nothing_to_expand_in_a_command(name):
    assert "$(" not in script(name)
    assert "$$" not in script(name)
