"""Our shell scripts, run as their pods would run them, on a temporary sysfs and host."""

import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

import rbln_controllers
from rbln_controllers.rbln.driver.manifests import script
from rbln_operator.testing import fetch_binaries
from tests.rbln.operands.rendering import containers, objects, pod, runs


class Host:
    """Stand-ins for the programs print their calls, and so do the drivers' bind and unbind."""

    def __init__(self, root):
        self.root, self.pci = root, root / "sys/bus/pci"
        self.validations = root / "validations"
        for folder in (root / "bin", self.validations, self.pci / "devices"):
            folder.mkdir(parents=True)
        for driver, file in (("rebellions", "unbind"), ("vfio-pci", "bind")):
            (self.pci / "drivers" / driver).mkdir(parents=True)
            (self.pci / "drivers" / driver / file).symlink_to("/dev/stdout")
        self.program("chroot", 'echo "chroot $*"')
        scripts = objects("vfio-manager")["ConfigMap/rbln-vfio-manager-config"]["data"]
        self.env = {
            "PATH": f"{root / 'bin'}{os.pathsep}{os.environ['PATH']}",
            "RBLN_SCRIPT_ROOT": str(root),
            "RBLN_SYSFS": str(root / "sys"),
            "RBLN_HOST_ROOT": str(root),
            "RBLN_VALIDATIONS_DIR": str(self.validations),
            "RBLN_VFIO_MANAGE": self.install("vfio-manage.sh", scripts["vfio-manage.sh"]),
        }

    def install(self, name, text):
        file = self.root / "bin" / name
        file.write_text(text)
        file.chmod(0o755)
        return str(file)

    def program(self, name, body):
        self.install(name, f"#!/bin/sh\n{body}\n")

    def device(self, address, driver=None, vendor="0x1eff", device_class="0x120000"):
        folder = self.pci / "devices" / address
        folder.mkdir()
        (folder / "vendor").write_text(f"{vendor}\n")
        (folder / "class").write_text(f"{device_class}\n")
        (folder / "driver_override").write_text("(null)\n")
        if driver:
            (folder / "driver").symlink_to(f"../../drivers/{driver}")
        return folder

    def run(self, *command, **env):
        return subprocess.run(
            command, env=self.env | env, capture_output=True, text=True, timeout=60, check=False
        )

    def manage(self, *args):
        return self.run(self.env["RBLN_VFIO_MANAGE"], *args)


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path / "a host")


def test_every_script_passes_shellcheck():
    scripts = sorted(Path(rbln_controllers.__file__).parent.rglob("*.sh"))
    assert scripts
    shellcheck = fetch_binaries(["shellcheck=0.11"], ["shellcheck"]) / "shellcheck"
    result = subprocess.run([shellcheck, *scripts], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize("component", ["device-plugin", "operator-validator", "vfio-manager"])
def test_inline_scripts_hold_no_comment_and_nothing_that_the_kubelet_would_expand(component):
    words = [word for container in containers(pod(component)) for word in runs(container)]
    assert not re.search(r"\$\$|\$\(|#", "".join(words))


def test_pods_wait_until_the_toolkit_is_validated(host):
    (host.validations / "driver-ready").touch()
    host.program(
        "sleep",
        'echo "sleep $1"; cd "$RBLN_VALIDATIONS_DIR"; [ -f once ] && : >toolkit-ready; : >once',
    )
    result = host.run(*runs(pod("device-plugin")["initContainers"][0]))
    assert (result.returncode, result.stdout.count("sleep 5\n")) == (0, 2)


def test_the_toolkit_starts_with_what_the_driver_check_found(host):
    entrypoint = host.install("entrypoint.sh", toolkit_entrypoint())
    found = "IS_HOST_DRIVER=true\n\n# a=b\nnonsense\nODD=a b=$(echo c) 'd'\nROOT=/run/rbln/driver"
    (host.validations / "later").write_text(found)
    host.program("sleep", 'echo "sleep $1"; cd "$RBLN_VALIDATIONS_DIR"; mv later driver-ready')
    host.program(
        "rbln-ctk-daemon", 'printf "%s\\n" "$PPID" "$IS_HOST_DRIVER" "$ODD" "$ROOT" "$KEPT" "$@"'
    )
    result = host.run(entrypoint, "--flag", "two words", ROOT="/of/the/pod", KEPT="yes")
    assert result.stdout.splitlines()[1:] == [
        "sleep 5",
        str(os.getpid()),  # the daemon has taken the script's place
        "true",
        "a b=$(echo c) 'd'",
        "/run/rbln/driver",
        "yes",
        "--flag",
        "two words",
    ]


def test_a_stopping_validator_withdraws_its_results_but_not_the_drivers(host):
    for name in ("driver-ready", "toolkit-ready", ".driver-ctr-ready"):
        (host.validations / name).touch()
    hook = pod("operator-validator")["containers"][0]["lifecycle"]["preStop"]["exec"]["command"]
    assert [host.run(*hook).returncode for _ in range(2)] == [0, 0]
    assert [file.name for file in host.validations.iterdir()] == [".driver-ctr-ready"]


def toolkit_entrypoint():
    return objects("container-toolkit")["ConfigMap/rbln-container-toolkit-entrypoint"]["data"][
        "entrypoint.sh"
    ]


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
@pytest.mark.parametrize(
    ("command", "status"),
    [
        pytest.param(runs(pod("operator-validator")["containers"][0]), 0, id="validator"),
        pytest.param(runs(pod("vfio-manager")["containers"][0]), 0, id="vfio"),
        # A gate that is stopped has not been passed.
        pytest.param(runs(pod("device-plugin")["initContainers"][0]), 143, id="toolkit's gate"),
        pytest.param(["sh", "-c", script("wait-for-driver.sh")], 143, id="driver's gate"),
        pytest.param(["sh", "-c", toolkit_entrypoint()], 143, id="toolkit"),
    ],
)
def test_a_waiting_shell_traps_the_signal_that_process_1_would_ignore(host, command, status, stop):
    reader, writer = os.pipe()  # The stand-in for sleep lasts until this is closed.
    host.program("sleep", f"echo idling; exec cat /dev/fd/{reader}")
    with subprocess.Popen(
        command,
        env=host.env,
        stdout=subprocess.PIPE,
        text=True,
        pass_fds=[reader],
        # A test run in the background ignores SIGINT, and a shell cannot trap what it inherits so.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            assert "idling\n" in process.stdout
            process.send_signal(stop)
            assert process.wait(60) == status
        finally:
            process.kill()
            os.close(reader)
            os.close(writer)


def test_a_vfio_manager_that_is_stopped_leaves_no_device_half_bound(host):
    manage = host.install("manage", '#!/bin/sh\nkill -TERM "$PPID"\necho bound\n')
    result = host.run(*runs(pod("vfio-manager")["containers"][0]), RBLN_VFIO_MANAGE=manage)
    assert (result.returncode, result.stdout) == (0, "bound\n")


def test_every_npu_and_nothing_else_is_bound_to_vfio(host):
    held, free = host.device("0000:01:00.0", "rebellions"), host.device("0000:02:00.0")
    untouched = [
        host.device("0000:03:00.0", "vfio-pci"),
        host.device("0000:04:00.0", "rebellions", device_class="0x060400"),
        host.device("0000:05:00.0", vendor="0x10de"),
    ]
    result = host.manage("bind", "--all")
    assert result.returncode == 0
    assert result.stdout.splitlines() == [
        f"chroot {host.root} modprobe vfio-pci",
        "0000:01:00.0",  # unbind
        "0000:01:00.0",  # bind
        "bound 0000:01:00.0 to vfio-pci",
        "0000:02:00.0",
        "bound 0000:02:00.0 to vfio-pci",
        "0000:03:00.0 is already bound to vfio-pci",
    ]
    assert {(d / "driver_override").read_text() for d in (held, free)} == {"vfio-pci\n"}
    assert {(d / "driver_override").read_text() for d in untouched} == {"(null)\n"}


def test_one_device_can_be_bound_or_checked(host):
    assert host.manage("check_bind", "-a").returncode == 0
    other = host.device("0000:01:00.0", "rebellions")
    host.device("0000:02:00.0", "vfio-pci")
    chosen = host.device("0000:03:00.0")
    assert host.manage("check_bind", "--device-id", "0000:02:00.0").returncode == 0
    assert host.manage("check_bind", "-d", "0000:03:00.0").returncode == 1
    unbound = host.manage("check_bind", "--all")
    assert (unbound.returncode, unbound.stderr) == (1, "0000:01:00.0 is not bound to vfio-pci\n")

    assert host.manage("bind", "-d", "0000:03:00.0").returncode == 0
    assert [(d / "driver_override").read_text() for d in (chosen, other)] == [
        "vfio-pci\n",
        "(null)\n",
    ]


@pytest.mark.parametrize(
    ("broken", "saying"),
    [
        ("bin/chroot", "cannot load the module"),
        ("sys/bus/pci/drivers/rebellions/unbind", "cannot unbind 0000:01:00.0 from rebellions"),
        ("sys/bus/pci/drivers/vfio-pci/bind", "IOMMU"),
        ("sys/bus/pci/devices/0000:01:00.0/driver_override", "driver_override"),
        ("sys/bus/pci/devices/0000:01:00.0/class", "cannot read the class"),
    ],
)
def test_the_vfio_container_fails_on_any_error(host, broken, saying):
    host.device("0000:01:00.0", "rebellions")
    if broken == "bin/chroot":
        host.program("chroot", "exit 1")
    else:
        (host.root / broken).unlink()
        (host.root / broken).mkdir()
    result = host.run(*runs(pod("vfio-manager")["containers"][0]))
    assert result.returncode == 1
    assert saying in result.stderr


@pytest.mark.parametrize(
    ("args", "saying"),
    [
        ([], "usage"),
        (["bind"], "usage"),
        (["unbind", "--all"], "usage"),
        (["bind", "-d"], "usage"),
        (["bind", "-d", "3b:00.0"], "no PCI device '3b:00.0'"),
    ],
)
def test_a_wrong_call_changes_nothing_and_says_why(host, args, saying):
    result = host.manage(*args)
    assert (bool(result.returncode), result.stdout) == (True, "")
    assert saying in result.stderr
