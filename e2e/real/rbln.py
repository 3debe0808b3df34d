"""Steps on the Rebellions driver that the scenarios share."""

from contextlib import asynccontextmanager

from rbln_controllers.rbln import simulation
from rbln_controllers.rbln.api import RBLNDriver
from rbln_controllers.rbln.keys import KEYS

from . import jobs
from .images import NEW, OLD
from .world import say

_HOLD = "/run/rbln/hold"
POOL = "rbln-driver-atom"
_ON_EACH_NODE = ("job", POOL, "rbln-driver-smd", "rbln-container-toolkit")
_ON_EACH_NODE += ("rbln-device-plugin", "rbln-operator-validator")


def versions(guest):
    """The one that the guest has loaded, and the other that works."""
    return (OLD, NEW) if guest.told("rebellions")[-1].endswith(OLD) else (NEW, OLD)


async def ask_for(world, version):
    say(f"Asking for the driver {version}")
    # `helm upgrade` would add a minute of hooks each time.
    world.manual.edit({"driver.image.tag": version})
    await world.cluster.patch(await driver(world), {"spec": {"version": version}})


async def driver(world):
    return await world.cluster.get(RBLNDriver, "rbln-driver")


async def start_jobs(world):
    for guest in world.guests:
        await world.cluster.create(jobs.on(guest, "job", simulation.NPU, "/dev/rebellions"))


async def at_rest(world, *guests, version=None):
    """Wait until these nodes, or all, are in service, each with its job working on the module."""
    version = version or world.manual.values["driver"]["image"]["tag"]
    for guest in guests or world.guests:
        await world.until(
            f"{guest.name} to serve with {version}", lambda g=guest: _serves(world, g, version)
        )
        loaded = await guest.run("cd /sys/module/rebellions; cat version refcnt")
        assert loaded.split() == [version, "1"], loaded
        say(f"{guest.name}: /sys/module has {version}, and the job holds the device")


def _serves(world, guest, version):
    node = world.node(guest)
    ready = [pod for pod in world.pods("", guest) if pod.ready and not pod.terminating]
    return (
        node.ready
        and not node.unschedulable
        and node.labels.get(KEYS.state) == "upgrade-done"
        and guest.told("rebellions")[-1:] == [f"opened {version}"]
        and all(any(pod.name.startswith(name) for pod in ready) for name in _ON_EACH_NODE)
    )


def swap(old, new):
    """A guest's journal of a safe upgrade."""
    return [
        f"rebellions: closed {old}",
        "manager: paused",
        "manager: unloading with 0 users",
        f"rebellions: unloaded {old}",
        "manager: resuming",
        f"rebellions: loaded {new}",
        f"rebellions: opened {new}",
    ]


@asynccontextmanager
async def held_in_mid_swap(world, guest, version):
    """During the block the guest's old driver pod is gone, and its new one has not loaded."""
    mark = guest.mark()
    await guest.run(f"touch {_HOLD}")
    await ask_for(world, version)
    await world.cluster.kubectl("label", "node", guest.name, f"{KEYS.skip}-")
    await world.until(f"the swap on {guest.name}", lambda: "paused" in guest.told("manager", mark))
    say(f"{guest.name} is in mid-swap")
    yield
    await guest.run(f"rm -f {_HOLD}")
