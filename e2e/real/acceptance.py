"""The sample acceptance pod on real kubelets, with a last line that opens the device."""

import yaml

from rbln_controllers.rbln.api import RBLNClusterPolicy
from rbln_controllers.rbln.keys import KEYS

from . import images, jobs, rbln
from .manual import NAMESPACE
from .world import say

_SAMPLE = images.ROOT / "deploy/samples/acceptance.yaml"
_OPEN = "exec 3</host/dev/rebellions\n"


async def acceptance(world):
    guest, (old, new) = world.worker, rbln.versions(world.worker)
    await world.cluster.apply(_template(world, _OPEN))
    await _set(world, {"podTemplate": "npu-burn-in"})
    marks = [each.mark() for each in world.guests]
    await rbln.ask_for(world, new)
    await rbln.at_rest(world)
    *swap, job = rbln.swap(old, new)
    for each, mark in zip(world.guests, marks, strict=True):
        tested = [f"rebellions: opened {new}", f"rebellions: closed {new}"]
        assert each.journal(mark) == [*swap, *tested, job], each.journal(mark)
    say("On each guest the test opened and closed the device, once, before the job came back")

    await world.cluster.apply(_template(world, f"{_OPEN}echo 'too slow'; exit 3"))
    await _request(world, guest)
    await world.until("the failure", lambda: KEYS.failure_reason in world.node(guest).annotations)
    notes = world.node(guest).annotations
    assert notes[KEYS.failure_reason].endswith("container test exited with 3: too slow"), notes
    logs = world.plane.kubectl("-n", NAMESPACE, "logs", notes[KEYS.acceptance])
    assert (logs.strip(), world.node(guest).unschedulable) == ("too slow", True)
    say(f"A failing test keeps {guest.name} cordoned, with its last words and its logs")

    await world.cluster.apply(_template(world, _OPEN))
    await _request(world, guest)
    await rbln.at_rest(world)
    await world.until("the test's pods to go", lambda: not world.pods(KEYS.acceptance))
    await _set(world, None)


def _template(world, last_lines):
    """It gets the device as the jobs do."""
    sample = yaml.safe_load(_SAMPLE.read_text())
    job = jobs.on(world.worker, "", "", "")["spec"]["template"]["spec"]
    spec = sample["template"]["spec"]
    [container], [like] = spec["containers"], job["containers"]
    container |= {name: like[name] for name in ("image", "securityContext", "volumeMounts")}
    container["command"][-1] += last_lines
    spec["volumes"] = job["volumes"]
    return sample


async def _set(world, rules):
    [policy] = await world.cluster.list(RBLNClusterPolicy)
    patch = {"spec": {"driver": {"upgradePolicy": {"acceptance": rules}}}}
    await world.cluster.patch(policy, patch)


async def _request(world, guest):
    await world.cluster.kubectl("annotate", "node", guest.name, f"{KEYS.requested}=true")
