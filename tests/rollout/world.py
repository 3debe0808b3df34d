"""A model of a fleet and of operators that see it late, for driving the pure decisions.

The world keeps every past state, so that an operator can be any distance behind. It checks the
promises itself, from what it knows to be true, whenever an operator's write lands.
"""

import json
from datetime import UTC, datetime
from itertools import count

from attrs import evolve

from rbln_operator import Index, Key, Resource, View
from rbln_operator.kinds import Container, DaemonSet, Node, Pod
from rbln_operator.kube import Owner, Selector
from rbln_operator.nodes import Budget, Devices, Edit, Slice, Workload
from rbln_operator.rollout import Accelerator, Keys, RebootPolicy, Revision, Settings, State
from rbln_operator.rollout._engine.observe import Observer
from rbln_operator.rollout._fleet.census import Census
from rbln_operator.rollout._fleet.lineup import Lineup
from rbln_operator.rollout._fleet.order import admit
from rbln_operator.rollout._stages.acceptance_pod import AcceptancePod
from rbln_operator.rollout._stages.steps import Accept, Dismiss, Evict, Pull, Reboot, Replace, Write
from rbln_operator.rollout._workflow import decide

KEYS = Keys.with_prefix("acme.example/upgrade")
DEVICES = Devices(resource_prefixes=("acme.example/",))
CHIP = "acme.example/chip"
BROKEN, UNVALIDATED, UNPULLABLE, LOSSY = "broken", "unvalidated", "unpullable", "lossy"
ZONES = {"a": "west", "b": "east", "c": "west", "d": "east", "e": "west"}
LONG_AGO = datetime(2026, 1, 1, tzinfo=UTC)
AT_REST = (None, "upgrade-required", "upgrade-done", "upgrade-skipped")


class Report(Resource, api_version="acme.example/v1"):
    """Shows the rollout, and bears its approvals."""

    status: None = None


KINDS = (
    Node,
    Pod,
    DaemonSet,
    Workload,
    Budget,
    Slice,
    AcceptancePod,
    Report,
    "policy",
    "ledger",
)

DRIVER_SET = Owner("apps/v1", "DaemonSet", "driver", "driver-set", controller=True)
REPLICA_SET = Owner("apps/v1", "ReplicaSet", "app", "app-set", controller=True)


class Acme(Accelerator):
    keys = KEYS
    daemon_sets = View(DaemonSet, namespace="acme")
    pods_by_node = Index(View(Pod), lambda pod: [pod.node])
    driver_labels = "role=driver"
    validator_labels = "role=validator"
    resource_prefixes = DEVICES.resource_prefixes
    reports_on = View(Report)
    settings = None

    def revision(self, obj):
        notes = obj.annotations if isinstance(obj, Pod) else obj.pod_annotations
        return Revision(notes["digest"], notes["template"])

    def manages(self, node):
        return "unmanaged" not in node.labels

    def unsettled(self, node, cache):
        return node.annotations.get("unsettled", "")

    def unprepared(self, node, cache):
        return node.annotations.get("unprepared", "")


OBSERVER = Observer(Acme())


class Sight:
    """Reads like a cache. Each kind is as it was at a moment of its own."""

    def __init__(self, world, moments):
        self.state = {kind: world.past[moments[kind]][kind] for kind in KINDS}

    def get(self, kind, name):
        return self.state.get(kind, {}).get(name)

    def all(self, view):
        return list(self.state[view.kind].values())

    def find(self, index, value):
        kind = index.view.kind if isinstance(index.view, View) else index.view
        selector = Selector.parse(index.view.labels if isinstance(index.view, View) else "")
        filed = (
            obj for _, obj in sorted(self.state.get(kind, {}).items()) if value in index.values(obj)
        )
        return [obj for obj in filed if selector.matches(obj.labels)]

    def count(self, index, value):
        return len(self.find(index, value))


class World:
    keys, observer, reboots = KEYS, OBSERVER, RebootPolicy()

    def __init__(self, policy):
        self.numbers = count(1)
        self.now = 1_800_000_000
        self.past = [{kind: {} for kind in KINDS} | {"policy": policy, "ledger": (0, ())}]
        self.cordoned_by_a_person = set()
        self.upgrade_was_asked_for = False
        self.limit_at_last_reservation = 0
        self.set_template(digest="v1", template="t1")
        self.upgrade_was_asked_for = False

    def __getitem__(self, kind):
        return self.past[-1].get(kind, {})

    def set(self, kind, value):
        self.past.append(self.past[-1] | {kind: value})

    def put(self, obj):
        stored = obj.replace(resource_version=str(next(self.numbers)))
        self.set(type(obj), self[type(obj)] | {obj.name: stored})

    def remove(self, obj):
        self.set(type(obj), {name: o for name, o in self[type(obj)].items() if name != obj.name})

    def present(self):
        return dict.fromkeys(KINDS, len(self.past) - 1)

    def on(self, node, kind, role=None):
        return [
            pod
            for pod in self[kind].values()
            if pod.node == node and (role is None or pod.labels["role"] == role)
        ]

    @property
    def clock(self):
        return datetime.fromtimestamp(self.now, UTC)

    @property
    def template(self):
        return self[DaemonSet]["driver"].pod_annotations

    # What people and other controllers do.

    def set_template(self, **notes):
        before = self.template if self[DaemonSet] else {}
        self.upgrade_was_asked_for |= "digest" in notes
        key, labels = Key("acme", "driver"), {"role": "driver"}
        notes = before | notes
        fields = {"pod_annotations": notes, "containers": (Container("main", notes["digest"]),)}
        self.put(DaemonSet(key, uid="driver-set", labels=labels, **fields))

    def add_node(self, name, **labels):
        labels, uid = {"zone": ZONES.get(name, "west"), **labels}, f"node-{next(self.numbers)}"
        self.put(Node(Key("", name), uid=uid, labels=labels, extended_resources={CHIP: "8"}))

    def delete_node(self, name):
        for pod in (*self.on(name, Pod), *self.on(name, Workload)):
            self.remove(pod)
        self.remove(self[Node][name])
        self.cordoned_by_a_person.discard(name)

    def edit(self, name, **changes):
        self.put(Edit(**changes).applied_to(self[Node][name]))

    def cordon(self, name):
        node = self[Node][name]
        # While our claim is still on the node, nobody could tell this cordon from ours.
        if not node.unschedulable and KEYS.claims.key not in node.annotations:
            self.cordoned_by_a_person.add(name)
        self.edit(name, unschedulable=True)

    def uncordon(self, name):
        self.cordoned_by_a_person.discard(name)
        self.edit(name, unschedulable=False)

    def request(self, name):
        self.upgrade_was_asked_for = True
        self.edit(name, annotations={KEYS.requested: "true"})

    def add_workload(self, node, sort, **labels):
        name = f"{sort}-{next(self.numbers)}"
        self.put(
            Workload(
                Key("default", name),
                uid=name,
                node=node,
                labels={"sort": sort, **labels},
                owners=() if sort == "bare" else (REPLICA_SET,),
                resources=("cpu",) if sort == "bystander" else (CHIP,),
                healthy=True,
                has_empty_dir=sort in ("scratch", "bystander"),
            )
        )

    def set_budget(self, present):
        budget = Budget(Key("default", "guard"), selector=Selector.parse("sort=guarded"))
        self.put(budget) if present else self.remove(budget)

    def terminate(self, pod):
        self.put(pod.replace(deletion_time=LONG_AGO))

    def run_kubelet(self, name):
        """One step of the node's kubelet and of the DaemonSet controller."""
        if not self[Node][name].ready:
            return
        drivers, validators = self.on(name, Pod, "driver"), self.on(name, Pod, "validator")
        self.run_pullers(name)
        if leaving := [p for p in (*self.on(name, Workload), *drivers) if p.terminating]:
            self.remove(leaving[0])
        elif not drivers:
            for validator in validators:
                self.remove(validator)
            self._add_operand(name, "driver", annotations=self.template, owners=(DRIVER_SET,))
        elif not drivers[0].containers[0].ready:
            restarts = drivers[0].containers[0].restarts
            crashing = Container("main", restarts=max(restarts, 11), waiting="CrashLoopBackOff")
            is_broken = drivers[0].annotations["digest"] in (BROKEN, UNPULLABLE)
            containers = (
                crashing if is_broken else Container("main", ready=True, restarts=restarts),
            )
            if containers != drivers[0].containers:
                self.put(
                    drivers[0].replace(phase="Running", ready=not is_broken, containers=containers)
                )
        elif not validators and drivers[0].annotations["digest"] != UNVALIDATED:
            self._add_operand(name, "validator", ready=True)
            chips = "7" if drivers[0].annotations["digest"] == LOSSY else "8"
            self.put(self[Node][name].replace(extended_resources={CHIP: chips}))

    def run_pullers(self, name):
        for pod in self.on(name, Pod, "puller"):
            image = pod.containers[0].image
            reason = "ImagePullBackOff" if image == UNPULLABLE else ""
            containers = (Container("pull", image, waiting=reason, terminated=not reason),)
            if containers != pod.containers:
                self.put(pod.replace(containers=containers))

    def _add_operand(self, node, role, **fields):
        name = f"{role}-{next(self.numbers)}"
        labels, containers = {"role": role}, (Container("main"),)
        self.put(
            Pod(
                Key("acme", name),
                uid=name,
                node=node,
                labels=labels,
                containers=containers,
                **fields,
            )
        )

    # An operator's requests, each answered as the API server would, and judged.

    def write_node(self, read, edit):
        before = self[Node].get(read.name)
        if before is None or before.resource_version != read.resource_version:
            return False
        after = edit.applied_to(before)
        if before.unschedulable and not after.unschedulable:
            assert read.name not in self.cordoned_by_a_person, "lifted a person's cordon"
        if after.unschedulable and not before.unschedulable:
            assert self.upgrade_was_asked_for, "cordoned though no driver changed"
        self.put(after)
        if is_out(after) and not is_out(before):
            out = sum(map(is_out, self[Node].values()))
            assert out <= self.limit_at_last_reservation, "too many nodes are out of service"
        return True

    def write_ledger(self, version, slots, policy):
        if self["ledger"][0] != version:
            return False
        if set(slots) - set(self["ledger"][1]):
            self.limit_at_last_reservation = policy.max_parallel_upgrades or len(self.past)
        if slots != self["ledger"][1]:
            self.set("ledger", (next(self.numbers), slots))
        return True

    def pull(self, node, image):
        if node in self[Node] and not self.on(node, Pod, "puller"):
            labels, containers = (
                {"role": "puller", KEYS.prepull: "true"},
                (Container("pull", image),),
            )
            key = Key("acme", f"puller-{node}")
            self.put(Pod(key, uid=key.name, node=node, labels=labels, containers=containers))
        return True

    def start_test(self, node, name):
        key, labels = Key("acme", name), {KEYS.acceptance: "true"}
        self.put(AcceptancePod(key, uid=name, node=node, labels=labels, phase="Running"))
        return True

    def delete_puller(self, pod):
        if pod.name in self[Pod]:
            self.remove(pod)
        return True

    def evict(self, pod, rules):
        sort = pod.labels["sort"]
        assert sort != "bystander", "evicted a pod that the policy does not cover"
        assert sort != "bare" or rules.force, "evicted a pod that nothing brings back"
        assert sort != "scratch" or rules.delete_empty_dir_data, "lost an emptyDir"
        pod = self[Workload].get(pod.name)
        if pod and not pod.terminating and not (sort == "guarded" and self[Budget]):
            self.terminate(pod)
        return True

    def delete_driver(self, pod):
        if (pod := self[Pod].get(pod.name)) and not pod.terminating:
            users = [each for each in self.on(pod.node, Workload) if CHIP in each.resources]
            assert self[Node][pod.node].unschedulable, "deleted the driver of a schedulable node"
            assert not users, "deleted the driver under a pod"
            self.terminate(pod)
        return True


def is_out(node):
    """In flight or failed, or kept cordoned by us for a retry."""
    kept = node.unschedulable and KEYS.claims.key in node.annotations
    return kept or node.labels.get(KEYS.state) not in AT_REST


class Operator:
    """Decides from its sight of the world, and sends its requests later, or never."""

    def __init__(self, world):
        self.world = world
        self.restart()

    def restart(self):
        self.moments = self.world.present()
        self.unsent = []

    def catch_up(self, kinds=KINDS):
        self.moments |= {kind: len(self.world.past) - 1 for kind in kinds}

    def send(self):
        """Send the oldest request. One that fails ends its reconcile."""
        requests = self.unsent[0]
        if not requests.pop(0)() or not requests:
            self.unsent.pop(0)

    def send_all(self):
        while self.unsent:
            self.send()

    def step(self, name, moments=None):
        sight = Sight(self.world, moments or self.moments)
        if (node := sight.get(Node, name)) is None:
            return None, None
        settings = Settings(sight.state["policy"], DEVICES, self.world.reboots)
        facts = self.world.observer.facts(sight, node, settings, self.world.now)
        # Dry runs pass: this world has no webhooks, and budgets are weighed before them.
        facts = evolve(facts, probed={pod.uid for pod in facts.pods})
        return facts, decide(facts)

    def reconcile(self, name):
        world, (facts, step) = self.world, self.step(name)
        if isinstance(step, Replace | Reboot):
            live = self.moments | {kind: len(world.past) - 1 for kind in (Node, Workload)}
            facts, step = self.step(name, live)
        if facts and facts.puller and (isinstance(step, Pull) or state_in(facts) != State.CORDON):
            self.unsent.append([lambda: world.delete_puller(facts.puller)])
        if isinstance(step, Write) and step.edit.unschedulable and state_in(facts) == State.CORDON:
            check_preparations(facts)
        match step:
            case Pull(source):
                self.unsent.append([lambda: world.pull(name, source.containers[0].image)])
            case Write(edit):
                self.unsent.append([lambda: world.write_node(facts.node, edit)])
            case Evict(drain):
                pods, rules = [p for p in drain.pods if not p.terminating], facts.procedure.eviction
                self.unsent += [[lambda pod=pod: world.evict(pod, rules)] for pod in pods]
            case Replace(pod):
                # Nothing can guard the moment between the last check and the deletion.
                world.delete_driver(pod)
            case Reboot(boot_id):
                world.start_rebooter(name, boot_id)
            case Accept(pod_name):
                self.unsent.append([lambda: world.start_test(name, pod_name)])
            case Dismiss(AcceptancePod() as pod):
                world.remove(pod)
            case Dismiss(pod):
                self.unsent.append([lambda: world.dismiss(pod)])

    def admit(self, backwards=False):
        world, sight = self.world, Sight(self.world, self.moments)
        policy, (version, slots) = sight.state["policy"], sight.state["ledger"]
        alive = {node.uid for node in world[Node].values()}
        settings = Settings(policy, DEVICES, world.reboots)
        observer, nodes = world.observer, sight.state[Node].values()
        census = Census((n.name, observer.census_entry(sight, n, policy)) for n in nodes)
        fleet = observer.fleet(sight, settings, world.now, census)
        candidates = [observer.candidate(sight, n, settings) for n in nodes if fleet.still_waits(n)]
        if backwards:
            candidates = [each._replace(load=200 - ord(each.node[0])) for each in candidates]
        living = [slot for slot in slots if slot.uid in alive]
        lineup = Lineup(candidates)
        for node in nodes if policy.gang_labels else ():
            if (wait := fleet.wait_of(node)) and wait.jobs:
                lineup.drop(node.name, wait.jobs)
        outcome, waits = admit(living, fleet, lineup, policy, world.keys, world.clock)
        for name, turn in waits.turns.items():
            world.edit(name, annotations={KEYS.gang_turn: turn})
        reserved = tuple(outcome.slots)

        for slot in set(outcome.slots) - set(slots):
            check_gates(sight, sight.get(Node, slot.node), outcome, world.clock)

        def start(node):
            world.write_node(node, outcome.start(node))
            return True

        # An unchanged ledger is not written, and so is not compared either.
        unchanged = reserved == slots
        self.unsent.append(
            [
                lambda: unchanged or world.write_ledger(version, reserved, policy),
                *(lambda node=node: start(node) for node in outcome.starting),
            ]
        )

    def reconcile_all(self):
        for name in self.world[Node]:
            self.catch_up()
            self.reconcile(name)
            self.send_all()

    def work(self):
        """One pass over everything, on a fresh sight."""
        self.reconcile_all()
        self.catch_up()
        self.admit()
        self.send_all()


def state_in(facts):
    return facts.node.labels.get(KEYS.state)


def check_preparations(facts):
    """A node is about to be cordoned. Judged by what the operator could see."""
    policy, rules = facts.procedure, facts.procedure.eviction
    if facts.node.unschedulable:
        return
    if policy.pre_pull_image and not facts.driver.current:
        assert facts.driver.target.digest != UNPULLABLE, "cordoned for an image that is not there"
    if policy.precheck_eviction:
        sorts = {pod.labels["sort"] for pod in facts.pods if not pod.terminating}
        stay = {
            "guarded": any(not budget.allowed for budget in facts.budgets),
            "bare": not rules.force,
            "scratch": not rules.delete_empty_dir_data,
        }
        assert not any(stay.get(sort) for sort in sorts), "cordoned a node that cannot be emptied"


def check_gates(sight, node, outcome, clock):
    """A slot is being reserved for the node. Judged by what the operator could see."""
    policy, nodes = sight.state["policy"], sight.state[Node].values()
    digest = sight.get(DaemonSet, "driver").pod_annotations["digest"]
    marks = [json.loads(n.annotations.get(KEYS.canary, "{}")) for n in nodes]
    marks = [mark for mark in marks if mark.get("digest") == digest]
    phases = ["passed" if mark.get("ring") == "canary-passed" else mark["phase"] for mark in marks]
    failed = [n for n in nodes if n.labels.get(KEYS.state) == "upgrade-failed"]
    ahead = [n for n in nodes if n.labels.get(KEYS.state) not in AT_REST]
    ahead += outcome.starting[: outcome.starting.index(node)]
    moving = [n for n in ahead if n not in failed]
    # A failure of another revision says nothing about this one.
    failed = [n for n in failed if n.annotations.get(KEYS.attempted_revision) == digest]
    failed = [n for n in failed if not n.annotations.get(KEYS.blame, "").startswith("node")]
    ahead = moving + failed

    assert not policy.paused, "started while paused"
    for window in policy.windows:
        assert window.start <= clock.strftime("%H:%M") < window.end, "started outside the window"
    if policy.on_failure != "Continue":
        assert not failed, "started after a failure"
        assert "failed" not in phases, "started after a failure"
    if policy.topology_key:
        assert {n.labels["zone"] for n in moving} <= {node.labels["zone"]}, "two zones at once"
    drivers = [p for p in sight.find(Acme.pods_by_node, node.name) if p.labels["role"] == "driver"]
    is_outdated = any(pod.annotations["digest"] != digest for pod in drivers)
    if policy.canary and is_outdated and phases.count("passed") < policy.canary.nodes:
        assert len(phases) + len(ahead) < policy.canary.nodes, "overtook the canaries"


def settle(world, operator):
    """Run without faults, letting time pass whenever all wait, until nothing happens any more."""
    quiet = 0
    for _ in range(1000):
        before = len(world.past)
        operator.work()
        for name in world[Node]:
            world.run_kubelet(name)
        quiet = quiet + 1 if len(world.past) == before else 0
        if quiet == 1:
            world.now += 3600
        elif quiet == 2:
            return
    raise AssertionError("the rollout never comes to rest")


def with_policy(world, **changes):
    world.set("policy", evolve(world["policy"], **changes))


def state_of(world, name):
    return world.keys.state_of(world[Node][name])
