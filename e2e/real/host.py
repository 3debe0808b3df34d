"""What this machine must have, and getting what it lacks."""

import fcntl
import os
import platform
import shutil
import subprocess
from contextlib import contextmanager

import platformdirs

from rbln_operator.testing import ClusterError

from .guest import QEMU

_PACKAGES = {
    QEMU: "qemu-system-x86",
    "buildah": "buildah",
    "mkfs.ext4": "e2fsprogs",
    "mmdebstrap": "mmdebstrap",
    "socat": "socat",
    "unshare": "util-linux",
}
_MEMORY_GIB, _DISK_GIB = 8, 10


@contextmanager
def prepared():
    """The cache's folder, which no other run uses meanwhile. Raises `ClusterError`."""
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        raise ClusterError("needs Linux on x86_64, where the guests' programs are built")
    if os.geteuid() != 0:
        raise ClusterError("needs root, to build the images; run it with sudo")
    if os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") < (_MEMORY_GIB - 1) * 2**30:
        raise ClusterError(f"needs {_MEMORY_GIB} GiB of memory")
    _install_programs()
    if subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode:
        raise ClusterError("needs the right to mount; in a container, make that privileged")
    cache = platformdirs.user_cache_path("rbln-operator") / "real"
    cache.mkdir(parents=True, exist_ok=True)
    if shutil.disk_usage(cache).free < _DISK_GIB * 2**30:
        raise ClusterError(f"needs {_DISK_GIB} GiB free in {cache}; XDG_CACHE_HOME moves that")
    with (cache / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ClusterError(f"another run is using {cache}") from None
        yield cache


def _install_programs():
    missing = {name: package for name, package in _PACKAGES.items() if not shutil.which(name)}
    if not missing:
        return
    if shutil.which("apt-get"):
        print(f"Installing {', '.join(missing.values())} with apt-get", flush=True)
        script = 'apt-get update -qq && apt-get install -qq --no-install-recommends "$@"'
        env = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
        subprocess.run(["sh", "-c", script, "sh", *missing.values()], env=env)
    if still := [name for name in missing if not shutil.which(name)]:
        raise ClusterError(f"needs {', '.join(still)}; install them and run it again")
