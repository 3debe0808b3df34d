"""The world of `world.py`, with hosts that keep their kernel modules until they are rebooted."""

from collections import Counter

from attrs import evolve

from rbln_operator import Key
from rbln_operator.kinds import Container, Node, Pod
from rbln_operator.nodes import Workload
from rbln_operator.rollout import Drain, RebootKeys, RebootPolicy, State
from rbln_operator.rollout._engine.observe import Observer
from tests.rollout.world import CHIP, KEYS, Acme, World

REBOOT = RebootKeys.in_domain("acme.example")
REBOOT_KEYS = evolve(KEYS, reboot=REBOOT, done="acme.example/done")


class RebootingAcme(Acme):
    keys = REBOOT_KEYS


class RebootingWorld(World):
    keys, observer = REBOOT_KEYS, Observer(RebootingAcme())

    def __init__(self, policy):
        super().__init__(policy)
        self.boots, self.modules = {}, {}
        self.approved, self.ordered, self.sick = set(), set(), set()
        # By node, the driver pod whose status is still that of the last boot.
        self.unreported = {}
        self.untrustworthy = set()
        self.turns = Counter()
        self.was_ever_unattended = False
        self.set_reboots(upgrade=False, recovery=False, drain=True)

    def set_reboots(self, *, upgrade, recovery, drain):
        self.was_ever_unattended |= upgrade or recovery
        self.reboots = RebootPolicy(
            unattended_upgrade=upgrade,
            unattended_recovery=recovery,
            drain=Drain(enable=drain, delete_empty_dir=True),
        )

    # What people and hosts do.

    def add_node(self, name):
        super().add_node(name)
        self.boots[name] = f"boot-{next(self.numbers)}"
        self.put(self[Node][name].replace(boot_id=self.boots[name]))

    def delete_node(self, name):
        super().delete_node(name)
        for nodes in (self.approved, self.ordered, self.sick, self.untrustworthy):
            nodes.discard(name)
        self.modules.pop(name, None)
        self.unreported.pop(name, None)

    def approve(self, name):
        if REBOOT.approval not in self[Node][name].annotations:
            self.approved.add(name)
            self.edit(name, annotations={REBOOT.approval: "true"})

    def sicken(self, name):
        self.upgrade_was_asked_for = True
        self.sick.add(name)
        for pod in self.on(name, Pod, "driver"):
            self.put(pod.replace(ready=False, containers=(evolve(pod.containers[0], ready=False),)))

    def lose_rebooter(self, name):
        for pod in self.on(name, Pod, "rebooter"):
            self.remove(pod)

    def boot(self, name):
        """The API server hears of it only from the kubelet's next steps."""
        self.upgrade_was_asked_for = True  # a driver that is slow to come back is recovered
        self.boots[name] = f"boot-{next(self.numbers)}"
        self.modules.pop(name, None)
        self.sick.discard(name)
        node = self[Node][name]
        for pod in self.on(name, Pod, "driver"):
            self.unreported[name] = pod.name
            # Of a container that no operator saw before the boot, none can know.
            run = f"{pod.uid}/{pod.containers[0].restarts}"
            if run in node.annotations.get(REBOOT.old_pods, "").split():
                self.untrustworthy.add(name)

    def run_kubelet(self, name):
        node, rebooters = self[Node][name], self.on(name, Pod, "rebooter")
        if not node.ready:
            return
        if node.boot_id != self.boots[name]:
            self.put(node.replace(boot_id=self.boots[name]))
        elif rebooters and rebooters[0].terminating:
            self.remove(rebooters[0])
        elif rebooters and rebooters[0].containers[0].env["BOOT_ID"] == self.boots[name]:
            assert name in self.ordered, "rebooted twice"
            self.ordered.remove(name)
            self.put(rebooters[0].replace(phase="Running"))
            self.boot(name)
        elif name in self.unreported and self.is_slow(name):
            pass
        elif name in self.unreported:
            self.untrustworthy.discard(name)
            if pod := self[Pod].get(self.unreported.pop(name)):
                again = Container("main", restarts=pod.containers[0].restarts + 1)
                self.put(pod.replace(ready=False, containers=(again,)))
            for validator in self.on(name, Pod, "validator"):
                self.remove(validator)
        else:
            self._run_pods(name)

    def is_slow(self, name):
        """A kubelet tells of its pods only after the operator has had a few turns."""
        self.turns[name] += 1
        self.set("ledger", self["ledger"])  # so that the world does not look settled
        return self.turns[name] % 4 != 0

    def _run_pods(self, name):
        drivers = self.on(name, Pod, "driver")
        leaving = any(pod.terminating for pod in (*self.on(name, Workload), *drivers))
        if name in self.sick and drivers and not leaving:
            self.run_pullers(name)
            if drivers[0].phase != "Running":
                self.put(drivers[0].replace(phase="Running"))
            return
        super().run_kubelet(name)
        for pod in self.on(name, Pod, "driver"):
            if pod.ready and not pod.terminating:
                self.modules.setdefault(name, pod.annotations["digest"])

    # An operator's requests, judged.

    def write_node(self, read, edit):
        if not super().write_node(read, edit):
            return False
        name, after = read.name, self[Node][read.name]
        if REBOOT.clock in after.annotations and REBOOT.clock not in read.annotations:
            assert name in self.approved or self.was_ever_unattended, "rebooted without approval"
            self.approved.discard(name)
            self.ordered.add(name)
        if self.keys.state_of(after) is State.VALIDATION:
            assert name not in self.untrustworthy, "trusted a status from before the boot"
        return True

    def start_rebooter(self, name, boot_id):
        pods = self.on(name, Workload)
        assert self[Node][name].unschedulable, "rebooted a schedulable node"
        assert not any(CHIP in pod.resources for pod in pods), "rebooted under a pod"
        assert not (pods and self.reboots.drain.enable), "rebooted a node that was not drained"
        if not self.on(name, Pod, "rebooter"):
            key, labels = (
                Key("acme", f"reboot-{name}"),
                {"role": "rebooter", REBOOT.required: "true"},
            )
            containers = (Container("reboot", env={"BOOT_ID": boot_id}),)
            uid = f"rebooter-{next(self.numbers)}"
            self.put(Pod(key, uid=uid, node=name, labels=labels, containers=containers))

    def dismiss(self, pod):
        if (now := self[Pod].get(pod.name)) and now.uid == pod.uid and not now.terminating:
            self.terminate(now)
        return True

    def evict(self, pod, rules):
        if pod.labels["sort"] != "bystander":
            return super().evict(pod, rules)
        if (now := self[Workload].get(pod.name)) and not now.terminating:
            self.terminate(now)
        return True
