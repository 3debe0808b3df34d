"""The scenarios of `hack/real`. Each can follow the install, or the one before it.

The operator is bound to one guest, so that losing it there leaves it nowhere else to go.
"""

from rbln_controllers.rbln import names, promises
from rbln_controllers.rbln.keys import KEYS
from rbln_operator.kinds import DaemonSet, Node, Pod
from rbln_operator.kube import find_condition

from . import images, rbln
from .acceptance import acceptance
from .ascend import ascend
from .images import BROKEN, OLD
from .manual import NAMESPACE, PATIENCE, TO_0_7
from .world import say

_OPERATOR = "control-plane=controller-manager"
_DRIVER = f"{names.COMPONENT}={names.DRIVER}"
# `cleanup` leaves these, since people and Huawei's own software set them too.
_LEFT_BY_ASCEND = {"openfuyao.com/npu.present", "accelerator", "host-arch", "workerselector"}


async def install(world):
    await world.manual.install()
    await rbln.start_jobs(world)
    await rbln.at_rest(world)
    for guest in world.guests:
        assert guest.told("rebellions") == [f"loaded {OLD}", f"opened {OLD}"], guest.journal()


async def rollout(world):
    old, new = rbln.versions(world.worker)
    marks = {guest: guest.mark() for guest in world.guests}
    async with world.cluster.history(Node, Pod) as history:
        await rbln.ask_for(world, new)
        await rbln.at_rest(world)
        verdict = promises.check_rollout(await history.so_far(), limit=1, namespace=NAMESPACE)
    assert (verdict.violations, verdict.most_out, len(verdict.evicted)) == ([], 1, 2), verdict
    for guest, mark in marks.items():
        assert guest.journal(mark) == rbln.swap(old, new), guest.journal(mark)


async def own_node(world):
    home = world.home
    old, new = rbln.versions(home)
    mark = home.mark()
    async with world.cluster.history(Node, Pod) as history:
        async with rbln.held_in_mid_swap(world, home, new):
            [victim] = world.pods(_OPERATOR, home)
            await home.run("kill -KILL $(grep -lx rbln-operator /proc/*/comm | cut -d/ -f3)")
            await world.cluster.delete(victim, grace_seconds=0)
            await world.until(
                "a successor", lambda: any(p.uid != victim.uid for p in world.pods(_OPERATOR, home))
            )
            assert world.node(home).unschedulable
            say("The operator is killed, and its successor is bound to the cordoned node")
        await rbln.at_rest(world, home)
        verdict = promises.check_rollout(await history.so_far(), limit=1, namespace=NAMESPACE)
    assert verdict.violations == [], verdict
    assert home.journal(mark) == rbln.swap(old, new), home.journal(mark)


async def bad_module(world):
    good, _ = rbln.versions(world.worker)
    (victim, spared), marks = world.guests, [guest.mark() for guest in world.guests]
    async with world.cluster.history(Node, Pod) as history:
        await rbln.ask_for(world, BROKEN)
        await world.until("the failure", lambda: f"failed {BROKEN}" in victim.told("rebellions"))
        say(f"{BROKEN} fails to load on {victim.name}")
        await rbln.at_rest(world, version=good)
        verdict = promises.check_rollback(
            await history.so_far(), cost=1, namespace=NAMESPACE, good=good, bad=BROKEN
        )
    assert verdict.violations == [], verdict
    assert spared.journal(marks[1]) == []
    told = list(dict.fromkeys(victim.told("rebellions", marks[0])))
    lost, regained = [f"closed {good}", f"unloaded {good}"], [f"loaded {good}", f"opened {good}"]
    assert told == [*lost, f"failed {BROKEN}", *regained], told
    ready = find_condition((await rbln.driver(world)).status.conditions, "Ready")
    assert ready.reason == "RolledBack", ready
    await rbln.ask_for(world, good)


async def reboot(world):
    await _reboot(world, world.worker, cleanly=True)
    await rbln.at_rest(world, world.worker)
    assert _pauses_ended_by_the_operator(world) == []


async def reset(world):
    guest = world.worker
    # To save minutes, the other half of this rollout is left for `own_node`.
    await world.cluster.kubectl("label", "node", world.home.name, f"{KEYS.skip}=true")
    async with world.cluster.history(Node, Pod) as history:
        async with rbln.held_in_mid_swap(world, guest, rbln.versions(guest)[1]):
            await _reboot(world, guest, cleanly=False)
        await rbln.at_rest(world, guest)
        happenings = await history.so_far()
    verdict = promises.check_rollout(happenings, limit=1, namespace=NAMESPACE)
    assert verdict.violations == [], verdict
    assert "upgrade-failed" not in verdict.states[guest.name], verdict
    assert _pauses_ended_by_the_operator(world) == []


async def _reboot(world, guest, *, cleanly):
    """Returns when the driver manager has run again, and so no pod's status is of the last boot."""
    mark = guest.mark()
    say(f"{'Rebooting' if cleanly else 'Resetting'} {guest.name}")
    await guest.reboot(cleanly=cleanly)
    await world.until("the boot", lambda: guest.told("guest", mark))
    mark = guest.mark()
    await world.until("the driver manager", lambda: "resuming" in guest.told("manager", mark))


def _pauses_ended_by_the_operator(world):
    log = world.plane.kubectl("-n", NAMESPACE, "logs", "--tail=-1", f"--selector={_OPERATOR}")
    return [line for line in log.splitlines() if "Ended a pause" in line]


async def maintenance(world):
    guest, cluster = world.worker, world.cluster
    request = await cluster.create(
        {
            "apiVersion": "maintenance.nvidia.com/v1alpha1",
            "kind": "NodeMaintenance",
            "metadata": {"namespace": "default", "name": "firmware"},
            "spec": {"requestorID": "example.com", "nodeName": guest.name, "drainSpec": {}},
        }
    )
    await cluster.kubectl(
        "wait", "--for=condition=Ready", "nodemaintenance/firmware", "--timeout=5m"
    )
    assert await guest.run("cat /sys/module/rebellions/refcnt") == "0"
    assert world.node(guest).unschedulable
    say(f"{guest.name} is cordoned, and nothing holds its device")
    await cluster.delete(request)
    await rbln.at_rest(world)


async def helm_upgrade(world):
    def drivers():
        return {(pod.uid, pod.containers[0].restarts) for pod in world.pods(_DRIVER)}

    before, marks = drivers(), [guest.mark() for guest in world.guests]
    [pool] = [s for s in await world.cluster.list(DaemonSet) if s.name.startswith(rbln.POOL)]
    async with world.cluster.history(Node, Pod) as history:
        await world.manual.upgrade({"operator.image.tag": images.NEXT_BUILD})
        await world.cluster.wait_for(
            DaemonSet, pool.key, lambda s: s.observed_generation > pool.generation, timeout=PATIENCE
        )
        say("The new build leads, and has changed the template of the driver's pods")
        # Without its state a node is judged afresh, so no verdict can still be on its way.
        await world.cluster.kubectl("label", "nodes", "--all", f"{KEYS.state}-")
        await rbln.at_rest(world)
        verdict = promises.check_rollout(await history.so_far(), limit=0, namespace=NAMESPACE)
    assert (verdict.violations, drivers()) == ([], before), verdict
    for guest, mark in zip(world.guests, marks, strict=True):
        assert (verdict.states[guest.name], guest.journal(mark)) == (["", "upgrade-done"], [])


async def newer_release(world):
    def is_gated(guest, component):
        pods = world.pods(f"{names.COMPONENT}={component}", guest)
        return any(pod.ready and pod.init_containers[0].name == "component-gate" for pod in pods)

    def all_are_gated():
        components = ("device-plugin", "device-config-manager")
        return all(is_gated(guest, each) for guest in world.guests for each in components)

    drivers, marks = world.pods(_DRIVER), [guest.mark() for guest in world.guests]
    await world.manual.upgrade(TO_0_7)
    await world.until("the operands of 0.7", all_are_gated)
    await world.cluster.kubectl("wait", "--for=condition=Ready", "rcp", "--all", "--timeout=10m")
    assert {pod.uid for pod in world.pods(_DRIVER)} == {pod.uid for pod in drivers}
    assert [guest.journal(mark) for guest, mark in zip(world.guests, marks, strict=True)] == [
        [],
        [],
    ]
    say("The operands of 0.7 have passed their gates, and no driver or job was touched")
    await rollout(world)
    await world.until("the operands to be back", all_are_gated)


async def uninstall(world):
    await world.cluster.kubectl("delete", "replicasets", "--all", "--cascade=foreground")
    await world.manual.uninstall()
    await world.until("the last pod to go", lambda: not world.pods(""))
    for guest in world.guests:
        node, found = world.node(guest), world.as_found[guest.name]
        assert not node.unschedulable
        assert node.annotations == found.annotations, node.annotations
        assert node.labels.items() >= found.labels.items(), node.labels
        assert node.labels.keys() - found.labels.keys() <= _LEFT_BY_ASCEND, node.labels
        tasks = "nsenter --mount=/run/pods/mounts ctr --namespace=k8s.io tasks list --quiet"
        assert await guest.run(tasks) == ""
        say(f"{guest.name} is as it was found, and runs no container")


def name_of(scenario):
    return scenario.__name__.replace("_", "-")


FULL_RUN = (
    [install],
    [rollout],
    [acceptance],
    [bad_module],
    [reset],
    [own_node, reboot],
    [ascend],
    [maintenance],
    [helm_upgrade],
    [newer_release],
    [uninstall],
)
"""The scenarios of one step run at the same time, each on a guest of its own."""
SCENARIOS = {name_of(scenario): scenario for step in FULL_RUN for scenario in step}
