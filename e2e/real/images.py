"""The container images, built with Buildah into a store of our own, which is also their cache."""

import shlex
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

from rbln_operator.testing import ClusterError

ROOT = Path(__file__).parents[2]
HERE = Path(__file__).parent
REGISTRY = "10.96.0.4"
"""An address inside each guest's private network, which QEMU forwards to the host's loopback."""
SUITE, OS_ID, OS_VERSION = "trixie", "debian", "13"
OLD, NEW, BROKEN = "1.0.0", "2.0.0", "3.0.0"
OF_0_6, OF_0_7 = "v0.6.0", "v0.7.0"
OPERAND = f"{REGISTRY}/stand-in/operand"
OPERATOR = f"{REGISTRY}/platform/rbln-operator"
FIRST_BUILD, NEXT_BUILD = "v0.1.0", "v0.1.1"

_BASE = f"localhost/debian-python:{SUITE}"
_AUTHORITIES = "/etc/ssl/certs/ca-certificates.crt"
_BUILD_CONTEXT = ("Dockerfile", ".dockerignore", "LICENSE", "README.md", "constraints.txt")
_BUILD_CONTEXT += ("pyproject.toml", "controllers", "rbln_operator", "deploy")


class Images:
    """`spawn(*argv)` starts a process that cannot outlive the run. `scratch` goes with the run."""

    def __init__(self, cache, scratch, spawn):
        self._cache, self._scratch, self._spawn = cache, scratch, spawn

    def run(self, *argv):
        """In a mount namespace of its own, so that nothing that it mounts can be left behind."""
        process = self._spawn("unshare", "--mount", *argv)
        if process.wait():
            raise ClusterError(f"{' '.join(map(str, argv))} failed:\n{process.log()[-4000:]}")
        return process.log().strip()

    @property
    def _buildah(self):
        store = self._cache / "containers"
        return "buildah", f"--root={store}", f"--runroot={store}.run", "--storage-driver=overlay"

    def buildah(self, *args):
        return self.run(*self._buildah, *args)

    def base(self):
        """What stands in for `python:3.13-slim`, since no public registry is asked."""
        if _BASE not in self.buildah("images", "--format={{.Name}}:{{.Tag}}").split():
            archive = self._scratch / "base.tar"
            packages = "--include=python3,python3-venv,ca-certificates"
            self.run("mmdebstrap", "--variant=apt", packages, SUITE, archive)
            with self._container("scratch") as container:
                self.buildah("add", container, archive, "/")
                self.buildah("config", "--env=PATH=/usr/local/bin:/usr/sbin:/usr/bin", container)
                self.buildah("commit", container, _BASE)
        return _BASE

    def build(self, context, *flags, **arguments):
        """The image's ID."""
        identity = self._scratch / "image-id"
        self.buildah(
            "build",
            *("--layers", "--isolation=chroot", "--pull-never", f"--iidfile={identity}"),
            *flags,
            *(f"--build-arg={k}={v}" for k, v in {"BASE": self.base(), **arguments}.items()),
            context,
        )
        return identity.read_text().removeprefix("sha256:")

    def node(self, kubelet):
        context = shutil.copytree(HERE / "node", self._scratch / "node")
        shutil.copy2(kubelet, context)
        return self.build(context)

    def stand_ins(self, kernel):
        """By image ID, the names under which the guests know it."""

        def build(target, **arguments):
            return self.build(HERE / "stand_ins", f"--target={target}", KERNEL=kernel, **arguments)

        versions = (OLD, NEW, BROKEN)
        return {
            build("pause"): [f"{REGISTRY}/stand-in/pause:1"],
            build("operand"): [f"{OPERAND}:{version}" for version in (*versions, OF_0_6)],
            build("newer"): [f"{OPERAND}:{OF_0_7}"],
            **{build("rebellions", VERSION=v): [driver_image(v, kernel)] for v in versions},
            **{
                build("ascend", VERSION=v): [f"{REGISTRY}/npu-driver-installer:{v}"]
                for v in (OLD, NEW)
            },
        }

    def operators(self):
        """This checkout's image, and a later release's that renders the driver's pod otherwise."""
        later = self._scratch / "later"
        later.mkdir()
        subprocess.run(["cp", "-a", *_BUILD_CONTEXT, later], cwd=ROOT, check=True)
        with (later / "controllers/rbln/driver/scripts/entrypoint.sh").open("a") as script:
            script.write("# A later release.\n")
        # Behind a proxy with a CA of its own, pip must trust what this machine trusts.
        trust = f"--volume={_AUTHORITIES}:{_AUTHORITIES}:ro"
        return {
            self.build(ROOT, trust): [f"{OPERATOR}:{FIRST_BUILD}"],
            self.build(later, trust): [f"{OPERATOR}:{NEXT_BUILD}"],
        }

    def export(self, image, archive):
        self.buildah("push", "--quiet", image, f"docker-archive:{archive}:export:{image}")

    def with_root(self, image, script, *args):
        """Run a shell script on this machine, with the image's files in the folder `$root`."""
        with self._container(image) as container:
            mount = shlex.join([*self._buildah, "mount", container])
            return self.run("sh", "-euc", f"root=$({mount})\n{script}", "sh", *args)

    @contextmanager
    def _container(self, image):
        container = self.buildah("from", "--pull-never", image)
        try:
            yield container
        finally:
            self.buildah("rm", container)


def kernel_label(kernel):
    """As Node Feature Discovery writes it: neither a label nor a tag may have a plus."""
    return kernel.replace("+", "_")


def driver_image(version, kernel):
    platform = f"{kernel_label(kernel)}-{OS_ID}{OS_VERSION}"
    return f"{REGISTRY}/rebellions/atom/rbln-driver:{version}-{platform}"
