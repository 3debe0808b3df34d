"""The schedules with rings, deferral, gangs, steering and acceptance: their policy, their further
faults, and what those features promise. Their seeds begin at `mix.SPARING`."""

from tests.shared_fleet import objects as o
from tests.shared_fleet.faults import a_busy_node
from tests.shared_fleet.limits import slots_in
from tests.shared_fleet.operators import CHIPS, NAMESPACE
from tests.shared_fleet.safety import on_write
from tests.shared_fleet.sight import drivers_seen, nodes_seen, versions_seen

EARLY, LATE = "early", "late"
_TEMPLATE = "burn-in"


def policy(chip, dice):
    """Half of the schedules have everything on. In the rest, one feature cannot hide another."""
    early = {"name": EARLY, "nodeSelector": {"zone": "east"}, "soakSeconds": dice.choice([0, 10])}
    late = {"name": LATE, "nodeSelector": {"zone": "west"}, "after": [EARLY], "approval": True}
    late["maxParallelUpgrades"] = dice.choice([0, 1])
    deferral = {
        "podSelector": "sort=plain",
        "mode": "Defer",
        "timeoutSeconds": dice.choice([0, 20]),
    }
    features = {
        "rings": [early, late],
        "waitForCompletion": deferral,
        "gangLabels": ["gang"],
        "steerWorkloads": True,
        "acceptance": {"podTemplate": f"{_TEMPLATE}-{chip.name}", "timeoutSeconds": 90},
    }
    share = dice.choice([1, 0.5])
    return {field: value for field, value in features.items() if dice.random() < share}


def restore_templates(world):
    for chip in world.chips:
        if not world.server.get("PodTemplate", name := f"{_TEMPLATE}-{chip.name}"):
            container = {
                "name": "main",
                "image": "test",
                "resources": {"limits": {chip.resource: "1"}},
            }
            template = {"spec": {"containers": [container]}}
            world.server.create(o.new("v1", "PodTemplate", name, NAMESPACE, template=template))


# Faults.


def a_template_goes_or_comes_back(world, dice):
    if template := world.server.get("PodTemplate", f"{_TEMPLATE}-{dice.choice(world.chips).name}"):
        world.server.delete(template)
    else:
        restore_templates(world)


def a_node_changes_its_ring(world, dice):
    zone = dice.choice(["east", "west", "north"])
    world.server.patch(a_busy_node(world, dice), {"metadata": {"labels": {"zone": zone}}})


def a_person_deletes_an_acceptance_pod(world, dice):
    if pods := [pod for pod in world.server.all("Pod") if o.tested_chip(pod)]:
        world.server.delete(dice.choice(pods), grace=dice.choice([0, 30]))


def a_version_is_released_that_only_acceptance_fails(world, dice):
    world.change_driver(dice.choice(world.chips), o.SLOW)


def a_gang_arrives(world, dice):
    chip, sort = dice.choice(world.chips), dice.choice(["plain", "guarded"])
    for node in world.managed_by(chip):
        name = f"{sort}-gang-{world.server.revision}-pod"
        pod = o.new_workload(name, o.name_of(node), sort, chip.resource)
        pod["metadata"]["labels"]["gang"] = dice.choice("aab")
        world.server.create(pod)


FAULTS = [
    *(a_template_goes_or_comes_back, a_node_changes_its_ring, a_person_deletes_an_acceptance_pod),
    *(a_version_is_released_that_only_acceptance_fails, a_gang_arrives, a_gang_arrives),
]


class Sparing:
    """Plays the person who approves, and follows which drivers have passed their test."""

    def __init__(self, world):
        self._world = world
        self._approved = set()
        self._untested = set()
        world.server.listeners.append(self._notice)

    def _notice(self, write):
        if write.kind == "Policy":
            self._follow_policy(write)
        elif write.kind == "Pod" and (chip := o.tested_chip(write.obj)):
            if (
                write.new
                and o.is_finished(write.new)
                and write.new["status"]["phase"] == "Succeeded"
            ):
                self._untested.discard((chip.name, o.node_of(write.new)))
        elif write.kind == "Node" and write.new is None:
            self._untested -= {(name, o.name_of(write.old)) for name in CHIPS}
        elif (
            write.kind == "Node" and write.request and (chip := CHIPS.get(write.request.by.holder))
        ):
            self._follow_node(write, chip, write.request.by)

    def _follow_policy(self, write):
        name, world = o.name_of(write.obj), self._world
        if write.new is None:  # and with it, any need for a test
            self._untested = {each for each in self._untested if each[0] != name}
            return
        for ring in write.new.get("status", {}).get("driverUpgrade", {}).get("rings", ()):
            if ring["state"] == "AwaitingApproval":
                pause = world.dice["approvals"].uniform(0.1, 20)
                world.loop.call_later(pause, self._approve, CHIPS[name], ring["revisions"][name])

    def _approve(self, chip, revision):
        if policy := self._world.server.get("Policy", chip.name):
            self._approved.add((chip.name, revision.partition("@")[0]))
            notes = {chip.keys.approval_of(LATE): revision}
            self._world.server.patch(policy, {"metadata": {"annotations": notes}})

    def _follow_node(self, write, chip, by):
        world, name = self._world, o.name_of(write.new)
        before, after = o.state_of(write.old, chip), o.state_of(write.new, chip)
        policies = [spec["upgrade"] for spec in world.specs_seen_by(by)]
        has_test = all("acceptance" in each for each in policies)
        if before == o.RESTARTING and after == o.VALIDATING and has_test:
            self._untested.add((chip.name, name))
        elif not has_test:
            self._untested.discard((chip.name, name))
        elif before != after == o.DONE:
            complaint = f"{by} calls {name} done, whose acceptance pod has not passed"
            world.require((chip.name, name) not in self._untested, "P12", complaint)
        if o.has_passed_its_checks(write, chip) and all("rings" in each for each in policies):
            self._check_approval(chip, write.old, by)

    def _check_approval(self, chip, node, by):
        """For a node that is being cordoned. A way back needs none, and nor does a retry."""
        world, name = self._world, o.name_of(node)
        drivers, versions = drivers_seen(world, by, chip, name), versions_seen(world, by, chip)
        states = world.server.states("Node", name, 0)
        is_late = all(o.labels_of(each)["zone"] == "west" for each in states if each)
        is_change = all(o.works(d, chip) and o.version_of(d) not in versions for d in drivers)
        is_retry = o.notes_of(node).get(chip.keys.cause) == "retry"
        if is_late and is_change and not is_retry and chip.name not in world.with_driver_kind:
            is_approved = any((chip.name, version) in self._approved for version in versions)
            world.require(is_approved, "rings", f"{by} cordoned {name} for {versions}, unapproved")


@on_write("ConfigMap")
def a_ring_starts_after_the_one_before_it_and_within_its_limit(world, write, by):
    chip = CHIPS.get(by.holder)
    rings = [spec["upgrade"].get("rings") for spec in world.specs_seen_by(by)] if chip else [None]
    if not all(rings) or o.name_of(write.obj) != "rbln-operator-slots":
        return

    def is_in(zone, name):
        return all(n and o.labels_of(n)["zone"] == zone for n in nodes_seen(world, by, name))

    def is_behind(name):
        """It has plainly been waiting for this version since before the schedule's last change."""
        states, versions = world.server.states("Node", name, 0), versions_seen(world, by, chip)
        drivers, keys = drivers_seen(world, by, chip, name), chip.keys
        is_plain = all(
            o.is_ready(n) and keys.skip not in o.labels_of(n) and o.state_of(n, chip) != o.SKIPPED
            for n in filter(None, states)
        ) and {o.labels_of(n)["zone"] for n in states if n} == {"east"}
        is_queued = all(n and o.state_of(n, chip) == o.QUEUED for n in nodes_seen(world, by, name))
        return (
            is_plain and is_queued and all(d and o.version_of(d) not in versions for d in drivers)
        )

    ours = [slot for slot in slots_in(write.new) if slot.holder == chip.name]
    for slot in set(ours).difference(slots_in(write.old)):
        if not is_in("west", slot.node):
            continue
        most = max(each[1]["maxParallelUpgrades"] or 9 for each in rings)
        late = [each.node for each in ours if is_in("west", each.node)]
        world.require(len(late) <= most, "P1", f"{by} holds {late}, in a ring with room for {most}")
        versions = versions_seen(world, by, chip)
        drivers = drivers_seen(world, by, chip, slot.node)
        is_change = all(o.works(d, chip) and o.version_of(d) not in versions for d in drivers)
        if is_change and chip.name not in world.with_driver_kind:
            behind = [name for name in map(o.name_of, world.nodes()) if is_behind(name)]
            world.require(not behind, "rings", f"{by} admitted {slot.node} before {behind}")


@on_write("Pod")
def a_deferred_job_is_not_evicted(world, write, by):
    chip, pod = CHIPS.get(by.holder), write.obj
    if chip is None or write.request.verb != "evict" or o.sort_of(pod) != "plain":
        return
    rules = [spec["upgrade"].get("waitForCompletion") or {} for spec in world.specs_seen_by(by)]
    if all(each.get("mode") == "Defer" and not each["timeoutSeconds"] for each in rules):
        # A node that is past its old driver cannot be given back.
        drivers = drivers_seen(world, by, chip, o.node_of(pod))
        versions = versions_seen(world, by, chip)
        can_stay = all(o.works(d, chip) and o.version_of(d) not in versions for d in drivers)
        world.require(not can_stay, "P11", f"{by} evicted {o.name_of(pod)}, a deferred job")


@on_write("Pod")
def an_acceptance_pod_runs_once_and_in_its_own_stage(world, write, by):
    if not (chip := o.tested_chip(pod := write.obj)):
        return
    name, states = o.name_of(pod), world.server.states("Node", o.node_of(pod), by.checked("Node"))
    is_named = [
        node is not None and o.notes_of(node).get(chip.keys.acceptance) == name for node in states
    ]
    if write.old is None:
        world.require(any(is_named), "acceptance", f"{by} started {name} outside its attempt")
    else:
        world.require(not all(is_named), "acceptance", f"{by} deleted {name} in its attempt")


@on_write("Node")
def no_other_writers_taint_is_touched(world, write, by):
    ours = CHIPS[by.holder].keys.queued if by.holder in CHIPS else None
    before, after = (
        [taint for taint in node["spec"].get("taints", ()) if taint["key"] != ours]
        for node in (write.old, write.new)
    )
    world.require(before == after, "steering", f"{by} changed the taints {before} to {after}")


def check_at_rest(world):
    for chip in (chip for chip in world.chips if world.is_running(chip.name)):
        steers = world.spec_of(chip.name)["upgrade"].get("steerWorkloads", False)
        for node in (n for n in world.nodes() if not world.server.get("Outage", o.name_of(n))):
            state, keys = o.state_of(node, chip), [t["key"] for t in node["spec"].get("taints", ())]
            is_due = steers and state == o.QUEUED and chip.keys.skip not in o.labels_of(node)
            is_right = (chip.keys.queued in keys) == is_due or state == o.ADMITTED
            world.require(is_right, "steering", f"{o.name_of(node)} is {state}, with taints {keys}")
