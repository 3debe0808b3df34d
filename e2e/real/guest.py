"""A node in a QEMU guest. Its network reaches nothing but the ports that are forwarded to it."""

import asyncio
import base64
import json
import shutil
import subprocess
from contextlib import closing

from rbln_operator.testing import ClusterError
from rbln_operator.testing._pki import embedded, write_kubeconfig
from rbln_operator.testing._processes import reserve_port

API_SERVER = "10.96.0.1"
QEMU = "qemu-system-x86_64"
_NETWORK = "10.96.0.0/16"
_MACHINE = ("-machine", "q35", "-nodefaults", "-display", "none", "-m", "2G")
_KVM = ("-accel", "kvm", "-cpu", "host", "-smp", "2")
# Under QEMU 7.2, the kernel's use of cmpxchg16b can leave garbage in the flags, and it panics.
_EMULATION = ("-accel", "tcg,tb-size=1024", "-cpu", "Nehalem,cx16=off", "-smp", "1")
# Each boot gets a new QEMU: one that holds the code of an earlier boot is several times slower.
_POWER_CYCLE = ("sh", "-c", 'while "$@" -no-reboot; do :; done', "sh")
_KERNEL_ARGUMENTS = (
    "root=/dev/vda rw console=ttyS0 loglevel=6 printk.devkmsg=on systemd.show_status=error "
    "net.ifnames=0 mitigations=off audit=0 init_on_alloc=0 apparmor=0 no_timer_check "
    # QEMU translates code anew for each address at which it is loaded.
    "norandmaps nokaslr transparent_hugepage=never"
)


def has_kvm(disks):
    """A /dev/kvm that opens may still be unable to run an ordinary kernel, so boot one."""
    boot = ("-kernel", disks.kernel, "-append", "panic=-1", "-no-reboot")
    try:
        subprocess.run([QEMU, *_MACHINE, *_KVM, *boot], capture_output=True, timeout=10, check=True)
    except subprocess.SubprocessError:
        return False
    return True


def free_port():
    with reserve_port() as reservation:
        return reservation.getsockname()[1]


class Guest:
    def __init__(self, plane, number):
        self.name = f"npu-{number}"
        self._plane, self._subnet = plane, f"10.96.{10 + number}"
        self._mac = f"52:54:00:00:00:{number:02x}"
        self._folder = plane.directory / self.name
        self._console = plane.directory / f"{self.name}-console.log"
        self._agent = asyncio.Lock()

    def power_on(self, disks, services, *, kvm):
        """`services` maps addresses in the guest's network to ports of this machine's loopback."""
        self._console.touch()
        kubelet_port = free_port()
        network = [
            f"user,id=net,restrict=on,ipv6=off,net={_NETWORK}",
            f"hostfwd=tcp:127.0.0.1:{kubelet_port}-{self._subnet}.1:{kubelet_port}",
            *(
                f"guestfwd=tcp:{address}:443-cmd:socat STDIO TCP:127.0.0.1:{port},,nodelay"
                for address, port in services.items()
            ),
        ]
        settings = self._settings(kubelet_port)
        subprocess.run(["cp", disks.root, disks.images, self._folder], check=True)
        drives = (self._folder / disks.root.name, self._folder / disks.images.name, settings)
        options = [
            ("-kernel", disks.kernel, "-initrd", disks.initrd, "-append", _KERNEL_ARGUMENTS),
            *(("-drive", f"file={each},format=raw,if=virtio,cache=unsafe") for each in drives),
            ("-netdev", ",".join(network), "-device", "virtio-net-pci,netdev=net,romfile="),
            ("-chardev", f"file,id=console,append=on,path={self._console}"),
            ("-serial", "chardev:console", "-device", "virtio-rng-pci"),
            ("-device", "virtio-serial-pci"),
            ("-chardev", f"file,id=kubelet,append=on,path={self._folder}-kubelet.log"),
            ("-device", "virtserialport,chardev=kubelet,name=kubelet"),
            ("-chardev", f"socket,id=agent,path={self._folder}/agent,server=on,wait=off"),
            ("-device", "virtserialport,chardev=agent,name=org.qemu.guest_agent.0"),
        ]
        argv = [*_POWER_CYCLE, QEMU, *_MACHINE, *(_KVM if kvm else _EMULATION)]
        argv += (word for option in options for word in option)
        self._qemu = self._plane.spawn(argv, name=f"{self.name}-qemu")

    def check_alive(self):
        if self._qemu.poll() is not None:
            raise ClusterError(f"{self.name} is off: {self._qemu.log()}")
        if b"Kernel panic" in self._console.read_bytes():
            raise ClusterError(f"the kernel of {self.name} has panicked; see its console")

    def mark(self):
        """The present place in the journal."""
        return len(self.journal())

    def told(self, speaker, since=0):
        """One speaker's part of the journal."""
        lines = (line.partition(": ") for line in self.journal(since))
        return [what for who, _, what in lines if who == speaker]

    def journal(self, since=0):
        """What the guest's kernel has been told by the stand-ins, through all its boots."""
        speakers = ("guest: ", "manager: ", "rebellions: ", "ascend: ")
        lines = self._console.read_text(errors="replace").split("\n")[:-1]
        said = (line.partition("] ")[2] for line in lines)
        return [line for line in said if line.startswith(speakers) and "taint" not in line][since:]

    async def run(self, script):
        """What a shell script prints, run as root in the guest."""
        command = {"path": "/bin/sh", "arg": ["-ec", script], "capture-output": True}
        process = await self._ask("guest-exec", command)
        # The agent tells of a process's end only when asked.
        while not (status := await self._ask("guest-exec-status", process))["exited"]:  # noqa: ASYNC110
            await asyncio.sleep(0.2)
        out, err = (base64.b64decode(status.get(f"{s}-data", "")).decode() for s in ("out", "err"))
        if status.get("exitcode") != 0:
            raise ClusterError(f"on {self.name}, {script!r} failed: {err}")
        return out.strip()

    async def _ask(self, command, arguments):
        async with self._agent, asyncio.timeout(120):
            self.check_alive()
            reader, writer = await asyncio.open_unix_connection(self._folder / "agent", limit=2**25)
            with closing(writer):
                writer.write(json.dumps({"execute": command, "arguments": arguments}).encode())
                answer = json.loads(await reader.readline())
        if "error" in answer:
            raise ClusterError(f"the agent of {self.name} says: {answer['error']}")
        return answer["return"]

    async def reboot(self, *, cleanly):
        """Returns once the order is given. Unless `cleanly`, no process is warned."""
        order = "systemctl reboot" if cleanly else "sync; echo b >/proc/sysrq-trigger"
        await self._ask("guest-exec", {"path": "/bin/sh", "arg": ["-c", order]})

    def _settings(self, kubelet_port):
        """The disk that `join` reads."""
        plane, folder = self._plane, self._folder / "settings"
        folder.mkdir(parents=True)
        (folder / "settings").write_text(
            f"NAME={self.name}\nMAC={self._mac}\nADDRESS={self._subnet}.1\n"
            f"KUBELET_PORT={kubelet_port}\n"
        )
        shutil.copy(plane.ca_file, folder / "ca.crt")
        certificate, key = plane.certificate_for(f"system:node:{self.name}", ["system:nodes"])
        write_kubeconfig(
            folder / "kubeconfig",
            {"server": f"https://{API_SERVER}", "certificate-authority": "/run/guest/ca.crt"},
            {"client-certificate-data": embedded(certificate), "client-key-data": embedded(key)},
        )
        pool = {"rangeStart": f"{self._subnet}.2", "rangeEnd": f"{self._subnet}.254"}
        ipam = {"type": "host-local", "subnet": _NETWORK, **pool}
        plugins = [{"type": "bridge", "bridge": "pods", "ipam": ipam}]
        network = {"cniVersion": "1.0.0", "name": "pods", "plugins": plugins}
        (folder / "pods.conflist").write_text(json.dumps(network))
        disk = folder.with_suffix(".ext4")
        subprocess.run(
            ["mkfs.ext4", "-q", "-d", folder, disk, "4M"], check=True, capture_output=True
        )
        return disk
