"""The scenario of Ascend, whose driver is replaced by a reboot."""

from rbln_controllers.ascend import names

from . import images, jobs, rbln
from .images import NEW, OLD
from .world import ASCEND_NPU, say

_APPROVAL = "npu.openfuyao.com/approve-reboot"


async def ascend(world):
    guest, cluster = world.worker, world.cluster
    policy = await cluster.create(_policy(guest))
    job = await cluster.create(jobs.on(guest, "ascend-job", ASCEND_NPU, "/dev/ascend"))
    await world.until("the first driver", lambda: _serves(world, guest, OLD))

    mark, first_boot = guest.mark(), await _boot_id(guest)
    await cluster.patch(policy, {"spec": {"driver": {"version": NEW}}})
    await world.until("the gate", lambda: _state(world, guest) == "node-reboot-required")
    await cluster.wait_for(type(policy), policy.key, lambda p: _APPROVAL in str(p.to_manifest()))
    assert await guest.run("cd /sys/module/ascend; cat version refcnt") == f"{OLD}\n0"
    assert (await _boot_id(guest), world.pods("app.kubernetes.io/component=node-reboot")) == (
        first_boot,
        [],
    )
    say(f"{guest.name} is empty, still has {OLD}, and waits for approval")

    await cluster.kubectl("annotate", "node", guest.name, f"{_APPROVAL}=true")
    await world.until("the new driver", lambda: _serves(world, guest, NEW))
    second_boot = await _boot_id(guest)
    assert guest.told("guest", mark) == [f"booted {second_boot}"]
    assert guest.told("ascend", mark) == [f"closed {OLD}", f"loaded {NEW}", f"opened {NEW}"]
    assert await guest.run("cat /sys/module/ascend/version") == NEW
    events = await cluster.kubectl("get", "events", "--field-selector=reason=RebootCompleted")
    assert f"The new boot ID is {second_boot}" in events, events
    assert _APPROVAL not in world.node(guest).annotations
    say(f"{guest.name} has rebooted once, and /sys/module has {NEW}")

    await cluster.delete(job)
    await cluster.delete(policy)
    await rbln.at_rest(world)


def _policy(guest):
    off = {"managed": False}
    spec = {
        "daemonsets": {"imageSpec": {"registry": images.REGISTRY}},
        "driver": {"version": OLD, "nodeSelector": {"kubernetes.io/hostname": guest.name}},
        **dict.fromkeys(("ociRuntime", "devicePlugin", "exporter"), off),
    }
    head = {"apiVersion": "npu.openfuyao.com/v1", "kind": "NPUClusterPolicy"}
    return head | {"metadata": {"name": "cluster"}, "spec": spec}


def _state(world, guest):
    return world.node(guest).labels.get(names.KEYS.state)


def _serves(world, guest, version):
    node = world.node(guest)
    return (
        guest.told("ascend")[-1:] == [f"opened {version}"]
        and names.REBOOT.loaded in node.annotations
        and _state(world, guest) is None
        and not node.unschedulable
    )


async def _boot_id(guest):
    return await guest.run("cat /proc/sys/kernel/random/boot_id")
