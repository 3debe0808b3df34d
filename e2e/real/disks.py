"""What a guest boots from. Each file is cached under a digest of all that went into it."""

import hashlib
import shutil
from pathlib import Path
from typing import NamedTuple

_ROOT = """
cp "$root"/boot/vmlinuz-* "$1/kernel"
cp "$root"/boot/initrd.img-* "$1/initrd"
ls "$root/lib/modules" >"$1/release"
mkfs.ext4 -q -d "$root" "$1/root" 4G
"""
# An emulated guest would take minutes to unpack an image, so its own containerd does that here.
_UNPACK = """
folder=$1 archives=$2
shift 2
mkdir -p "$folder/store" "$root/var/lib/containerd"
mount --bind "$folder/store" "$root/var/lib/containerd"
mount --bind "$archives" "$root/mnt"
mount --rbind /dev "$root/dev"
mount -t tmpfs tmpfs "$root/run"
unshare --net --pid --fork --mount-proc="$root/proc" chroot "$root" sh -euc '
    containerd --log-level=error &
    until ctr version >/dev/null 2>&1; do kill -0 $!; sleep 0.2; done
    for names; do
        set -- $names
        ctr -n k8s.io images import "/mnt/$1"
        ctr -n k8s.io images tag "docker.io/library/export:$@"
    done
    kill $!
    wait' sh "$@"
mkfs.ext4 -q -d "$folder/store" "$folder/images" 4G
rm -r "$folder/store"
"""


class Disks(NamedTuple):
    kernel: Path
    initrd: Path
    root: Path
    images: Path
    release: str
    """The kernel's."""


def build_disks(images, operators, kubelet, cache, scratch):
    node = images.node(kubelet)
    system = _cached(cache / "system", [node, _ROOT], lambda to: images.with_root(node, _ROOT, to))
    release = (system / "release").read_text().strip()
    named = images.stand_ins(release) | operators
    listing = [" ".join([image, *names]) for image, names in named.items()]

    def unpack(to):
        (archives := scratch / "archives").mkdir()
        for image in named:
            images.export(image, archives / image)
        images.with_root(node, _UNPACK, to, archives, *listing)
        shutil.rmtree(archives)

    store = _cached(cache / "images", [node, _UNPACK, *listing], unpack)
    return Disks(system / "kernel", system / "initrd", system / "root", store / "images", release)


def _cached(folder, inputs, fill):
    """Only the latest is kept."""
    wanted = folder / hashlib.sha256("\n".join(inputs).encode()).hexdigest()[:16]
    if not wanted.exists():
        shutil.rmtree(folder, ignore_errors=True)
        (partial := folder / "partial").mkdir(parents=True)
        fill(partial)
        partial.rename(wanted)
    return wanted
