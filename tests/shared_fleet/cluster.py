"""What Kubernetes does by itself: kubelets, hosts, the pods' controllers and the collector."""

import asyncio

from tests.shared_fleet import objects as o
from tests.shared_fleet.operators import CHIPS, REBOOT

_PULLER_LABELS = {chip.keys.prepull for chip in CHIPS.values()}


class Cluster:
    """A node takes one step at a time, a moment after anything about it has changed."""

    def __init__(self, server, dice):
        self.loaded = {}
        """By a node's UID, the rebooting driver's version that its kernel runs."""
        self.pulled = set()
        """Each is a node's UID, and an image that the node has."""
        self.validated = set()
        """The UIDs of the driver pods that a validator has passed."""
        self.restarts_validators = True
        """Whether a new driver pod deletes the old validator, as a vendor's driver manager does."""
        self.pullers_to_evict = 0
        self._server, self._dice = server, dice
        self._loop = asyncio.get_running_loop()
        self._due, self._booting = set(), set()
        self._observed = {}
        server.listeners.append(self._notice)

    def pods_on(self, name):
        return [pod for pod in self._server.all("Pod") if pod["spec"]["nodeName"] == name]

    def driver_on(self, name, chip):
        return next((pod for pod in self.pods_on(name) if o.is_driver(pod, chip)), None)

    def heartbeat(self, name):
        if node := self._server.get("Node", name):
            self._server.patch(node, {"status": {"heartbeat": self._server.revision}})

    def set_ready(self, node, ready):
        if o.uid_of(node) not in self._booting:
            self._server.patch(node, {"status": o.readiness(ready)})

    def add_node(self, manifest):
        """The node joins with its operands running."""
        node = self._server.create(manifest)
        while self._step(node):
            pass
        self._count_nodes()

    def _notice(self, write):
        obj = write.obj
        if write.kind == "Pod":
            self._wake(o.node_of(obj))
            if write.request and write.request.verb == "evict" and o.sort_of(obj) == o.RETURNING:
                self._loop.call_later(self._pause("returns"), self._bring_back, obj)
        elif write.kind == "Node" and not (write.old and write.request):
            self._wake(o.name_of(obj))
        elif write.kind == "DaemonSet" and write.old is None:
            self._observed[o.name_of(obj)] = obj
        elif write.kind == "DaemonSet" and write.old["spec"] != obj["spec"]:
            self._loop.call_later(self._pause("DaemonSets"), self._observe, o.name_of(obj))
        elif write.kind == "NodeMaintenance" and not self._server.get("Node", o.node_of(obj)):
            self._wake(o.node_of(obj))
        elif write.kind == "Outage" and write.new is None:
            for node in self._server.all("Node"):
                self._wake(o.name_of(node))

    def _pause(self, name):
        return self._dice["kubelet", name].uniform(0.05, 2)

    def _observe(self, name):
        self._observed[name] = daemon_set = self._server.get("DaemonSet", name)
        status = {"observedGeneration": daemon_set["metadata"]["generation"]}
        self._server.patch(daemon_set, {"status": status})

    def _count_nodes(self):
        for daemon_set in self._server.all("DaemonSet"):
            wanted = sum(not o.keeping_off(daemon_set, node) for node in self._server.all("Node"))
            if wanted != daemon_set["status"].get("desiredNumberScheduled"):
                self._server.patch(daemon_set, {"status": {"desiredNumberScheduled": wanted}})

    def _bring_back(self, pod):
        """Its controller makes another, which tolerates the cordon and is pinned to the node."""
        if self._server.get("Node", o.node_of(pod)):
            self._server.create(o.replacement_of(pod, self._server.revision))

    def _wake(self, name):
        if name not in self._due:
            self._due.add(name)
            self._loop.call_later(self._pause(name), self._turn, name)

    def _turn(self, name):
        self._due.remove(name)
        self._count_nodes()
        if (node := self._server.get("Node", name)) is None:
            self._collect(name)
        elif o.is_ready(node):
            self._step(node)

    def _collect(self, name):
        for pod in self.pods_on(name):
            self._server.delete(pod)
        for request in self._server.all("NodeMaintenance"):
            if o.node_of(request) == name and "ownerReferences" in request["metadata"]:
                self._server.delete(request)

    def _step(self, node):
        """Make the first change that is due on the node. Returns whether there was one."""
        before = self._server.revision
        return any(self._server.revision != before for _ in self._changes(node))

    def _changes(self, node):
        """Pauses after each thing that it sees to, whether that needed a change or not."""
        pods = self.pods_on(o.name_of(node))
        for pod in pods:
            if o.is_leaving(pod):
                yield self._server.delete(pod)
            elif REBOOT.keys.reboot.required in o.labels_of(pod):
                yield self._run_reboot_pod(pod, node)
            elif not _PULLER_LABELS.isdisjoint(o.labels_of(pod)) and not o.is_finished(pod):
                yield self._run_puller(pod, node)
            elif (tested := o.tested_chip(pod)) and not o.is_finished(pod):
                yield self._run_test(pod, self.driver_on(o.name_of(node), tested))
        for chip in CHIPS.values():
            if chip.present not in o.labels_of(node):
                continue
            driver = next((pod for pod in pods if o.is_driver(pod, chip)), None)
            if chip.validator_labels:
                validator = next((pod for pod in pods if o.is_validator(pod, chip)), None)
                yield self._run_validator(validator, driver, chip, node)
            yield self._run_driver(driver, chip, node) if driver else self._start(chip.name, node)

    def _start(self, name, node):
        daemon_set = self._observed[name]
        if not (o.keeping_off(daemon_set, node) or self._server.get("Outage", o.PODS)):
            self._server.create(o.new_operand(daemon_set, node, self._server.revision))

    def _pull(self, pod, node):
        """Returns whether the node has the pod's image now."""
        image = o.version_of(pod)
        if image != o.UNPULLABLE and not self._server.get("Outage", o.REGISTRY):
            self.pulled.add((o.uid_of(node), image))
        return (o.uid_of(node), image) in self.pulled

    def _run_driver(self, pod, chip, node):
        version, restarts = o.version_of(pod), _restarts(pod)
        if not self._pull(pod, node):
            return self._report(pod, "Pending", waiting=o.NO_IMAGE)
        if chip.reboots and self.loaded.setdefault(o.uid_of(node), version) != version:
            return self._report(pod, "Running", restarts=restarts)
        if version == o.CRASHING:
            return self._report(pod, "Running", restarts=max(restarts, 11), waiting="Error")
        return self._report(pod, "Running", restarts=restarts, ready=version != o.HANGING)

    def _run_validator(self, pod, driver, chip, node):
        """A validator runs once. Having passed, it stays Ready whatever becomes of the driver."""
        if pod is None:
            return self._start(f"{chip.name}-validator", node)
        is_new_driver = driver and "containerStatuses" not in driver["status"]
        is_in_the_way = is_new_driver and o.is_ready(pod) and self.restarts_validators
        if is_in_the_way or chip.validated not in o.labels_of(node):
            return self._server.delete(pod)
        if not o.is_ready(pod) and o.works(driver, chip):
            self.validated.add(o.uid_of(driver))
            self._report(pod, "Running", ready=True, restarts=_restarts(pod))
        elif driver and o.is_ready(driver) and "containerStatuses" not in pod["status"]:
            self._report(pod, "Pending", waiting="PodInitializing")
        return None

    def _run_puller(self, pod, node):
        if self.pullers_to_evict:
            self.pullers_to_evict -= 1
            self._report(pod, "Failed", ended="ContainerStatusUnknown")
        elif "status" not in pod:
            self._report(pod, "Pending", waiting="PodInitializing")
        elif self._pull(pod, node):
            self._report(pod, "Succeeded", ended="Completed")
        else:
            self._report(pod, "Pending", waiting=o.NO_IMAGE)

    def _run_test(self, pod, driver):
        if "status" not in pod:
            self._report(pod, "Running")
        elif driver and o.version_of(driver) == o.SLOW:
            self._report(pod, "Failed", ended="Error", exit_code=1)
        else:
            self._report(pod, "Succeeded", ended="Completed")

    def _run_reboot_pod(self, pod, node):
        (boot,) = pod["spec"]["containers"][0]["env"]
        if boot["value"] != node["status"]["nodeInfo"]["bootID"]:
            self._report(pod, "Succeeded", ended="Completed")
        else:
            self._report(pod, "Running")
            self.reboot(node)

    def reboot(self, node):
        self.set_ready(node, False)
        if o.uid_of(node) not in self._booting:
            self._booting.add(o.uid_of(node))
            self._loop.call_later(5 * self._pause(o.name_of(node)), self._come_up, node)

    def _come_up(self, node):
        self._booting.remove(o.uid_of(node))
        self.loaded.pop(o.uid_of(node), None)
        name = o.name_of(node)
        if (now := self._server.get("Node", name)) and o.uid_of(now) == o.uid_of(node):
            boot = {"nodeInfo": {"bootID": f"boot-{self._server.revision}"}}
            self._server.patch(now, {"status": o.readiness(True) | boot})
            for pod in self.pods_on(name):
                if o.owner_kind(pod) == "DaemonSet":
                    self._report(pod, "Running", restarts=_restarts(pod) + 1)

    def _report(self, pod, phase, *, ready=False, restarts=0, waiting="", ended="", exit_code=0):
        state = {"waiting": {"reason": waiting}} if waiting else {}
        container = {
            "name": pod["spec"]["containers"][0]["name"],
            "ready": ready,
            "restartCount": restarts,
            "state": {"terminated": {"reason": ended, "exitCode": exit_code}} if ended else state,
        }
        status = {"phase": phase, "containerStatuses": [container], **o.readiness(ready)}
        if status != pod.get("status"):
            self._server.patch(pod, {"status": status})


def _restarts(pod):
    return sum(each["restartCount"] for each in pod["status"].get("containerStatuses", ()))
