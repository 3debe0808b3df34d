"""A cluster of two guests, and the ways in which scenarios wait for it."""

import json
import shutil
import time
from contextlib import AsyncExitStack, asynccontextmanager, suppress

from rbln_controllers.rbln import names, simulation
from rbln_operator.kinds import Node, Pod
from rbln_operator.kube import Selector
from rbln_operator.testing import Cluster, ClusterError, Registry

from . import images
from .guest import API_SERVER, Guest, free_port
from .manual import PATIENCE, Manual
from .plane import PlaneForGuests

ASCEND_NPU = "huawei.com/Ascend910"
_STARTED = time.monotonic()


def say(text):
    minutes, seconds = divmod(int(time.monotonic() - _STARTED), 60)
    print(f"{minutes:3}:{seconds:02}  {text}", flush=True)


class World:
    def __init__(self, cluster, registry, seen, guests):
        self.cluster, self.plane = cluster, cluster.control_plane
        self.registry, self.seen, self.guests = registry, seen, guests
        self.worker, self.home = guests
        """The node that is upgraded first, and the one that the operator is bound to."""
        self.manual = Manual(self.plane)
        self.as_found = {}
        """By name, each node before the install."""

    def node(self, guest):
        return self.seen.get(Node, guest.name)

    def pods(self, labels, guest=None):
        found = (pod for pod in self.seen.all(Pod) if Selector.parse(labels).matches(pod.labels))
        return [pod for pod in found if guest is None or pod.node == guest.name]

    async def until(self, what, condition):
        """The condition is on nodes and pods, or on a guest's journal."""
        deadline = time.monotonic() + PATIENCE
        while time.monotonic() < deadline:
            for guest in self.guests:
                guest.check_alive()
            with suppress(TimeoutError):  # a journal wakes nobody
                return await self.seen.until(condition, timeout=0.5)
        raise TimeoutError(f"waited {PATIENCE} s for {what}")


@asynccontextmanager
async def world_on(disks, *, kvm, logs):
    """If the block fails, all that could tell why is saved in the folder `logs`."""
    async with AsyncExitStack() as stack:
        plane = stack.enter_context(PlaneForGuests())
        cluster = await stack.enter_async_context(Cluster(plane))
        registry = await stack.enter_async_context(Registry())
        await cluster.install(simulation.NodeFeatureRule)
        seen = await stack.enter_async_context(cluster.mirror(Node, Pod))
        history = await stack.enter_async_context(cluster.history(Node, Pod))
        world = World(cluster, registry, seen, [Guest(plane, number) for number in (1, 2)])
        try:
            await _start(world, disks, kvm)
            yield world
        except Exception:
            await save_evidence(world, history, logs)
            say(f"Failed. The consoles and logs are in {logs}")
            raise


async def _start(world, disks, kvm):
    for version in (images.OLD, images.NEW, images.BROKEN):
        driver = images.driver_image(version, disks.release)
        world.registry.push(driver.removeprefix(f"{images.REGISTRY}/"))
    services = {
        API_SERVER: world.plane.server.rpartition(":")[2],
        images.REGISTRY: _behind_tls(world.plane, world.registry),
    }
    for guest in world.guests:
        await world.cluster.create(_node(guest.name, disks.release))
        guest.power_on(disks, services, kvm=kvm)
    for guest in world.guests:
        [first] = await world.until("the boot", lambda g=guest: g.told("guest"))
        assert first.startswith("booted"), f"{guest.name} could not set itself up"
    await world.until("the nodes", lambda: all(_has_joined(world.node(g)) for g in world.guests))
    world.as_found = {guest.name: world.node(guest) for guest in world.guests}


def _has_joined(node):
    """A kubelet may say Ready before it has written its own labels and annotation."""
    return node.ready and "kubernetes.io/hostname" in node.labels


def _behind_tls(plane, registry):
    """The port of the registry under the cluster's CA, which to the operator is a private one."""
    port, (certificate, key) = free_port(), plane.certificate_for_server(images.REGISTRY)
    front = f"OPENSSL-LISTEN:{port},bind=127.0.0.1,fork,verify=0,cert={certificate},key={key}"
    plane.spawn(["socat", front, f"TCP:{registry.host}"], name="registry")
    return port


def _node(name, kernel):
    """What a cloud provider, Node Feature Discovery and the device plugins would have written."""
    labels = {
        names.PCI_LABELS[0]: "true",
        names.FAMILY: "atom",
        names.OS_ID: images.OS_ID,
        names.OS_VERSION: images.OS_VERSION,
        names.KERNEL: images.kernel_label(kernel),
        "feature.node.kubernetes.io/pci-1200_19e5_d802.present": "true",
    }
    status = {
        "capacity": {simulation.NPU: 1, ASCEND_NPU: 1},
        "addresses": [{"type": "ExternalIP", "address": "127.0.0.1"}],
    }
    metadata = {"name": name, "labels": labels}
    return {"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": status}


async def save_evidence(world, history, logs):
    shutil.rmtree(logs, ignore_errors=True)
    logs.mkdir(parents=True)
    for log in world.plane.directory.glob("*.log"):
        shutil.copy(log, logs)
    for guest in world.guests:
        with suppress(ClusterError, OSError):
            pods = await guest.run("find /var/log/pods -name '*.log' -exec tail -v -n 2000 {} +")
            (logs / f"{guest.name}-pods.log").write_text(pods)
    kinds = ["events", "daemonsets", "nodes", "pods"]
    kinds += world.plane.kubectl("get", "crds", "-o=jsonpath={..metadata.name}").split()
    (logs / "objects.yaml").write_text(world.plane.kubectl("get", ",".join(kinds), "-A", "-oyaml"))
    changes = map(json.dumps, await history.so_far())
    (logs / "nodes-and-pods.jsonl").write_text("\n".join(changes))
