"""What Kubernetes does by itself: kubelets, hosts, the DaemonSet controller and the collector."""

import asyncio

from tests.shared_fleet import objects as o
from tests.shared_fleet.operators import CHIPS, REBOOT, RELOAD

_VALIDATOR = {
    "metadata": {"labels": {"app": f"{RELOAD.name}-validator"}},
    "spec": {"containers": [{"name": "main", "image": "validator"}]},
}


class Cluster:
    """A node takes one step at a time, a moment after anything about it has changed."""

    def __init__(self, server, dice):
        self.loaded = {}
        """By a node's UID, the rebooting driver's version that its kernel runs."""
        self._server, self._dice = server, dice
        self._loop = asyncio.get_running_loop()
        self._due, self._booting = set(), set()
        self._templates = {}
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

    def _notice(self, write):
        obj = write.obj
        if write.kind == "Pod":
            self._wake(o.node_of(obj))
        elif write.kind == "Node" and not (write.old and write.request):
            self._wake(o.name_of(obj))
        elif write.kind == "DaemonSet" and write.old is None:
            self._templates[o.name_of(obj)] = obj["spec"]["template"]
        elif write.kind == "DaemonSet" and write.old["spec"] != obj["spec"]:
            self._loop.call_later(self._pause("DaemonSets"), self._observe, o.name_of(obj))
        elif write.kind == "NodeMaintenance" and not self._server.get("Node", o.node_of(obj)):
            self._wake(o.node_of(obj))

    def _pause(self, name):
        return self._dice["kubelet", name].uniform(0.05, 2)

    def _observe(self, name):
        daemon_set = self._server.get("DaemonSet", name)
        self._templates[name] = daemon_set["spec"]["template"]
        status = {"observedGeneration": daemon_set["metadata"]["generation"]}
        self._server.patch(daemon_set, {"status": status})

    def _wake(self, name):
        if name not in self._due:
            self._due.add(name)
            self._loop.call_later(self._pause(name), self._turn, name)

    def _turn(self, name):
        self._due.remove(name)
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
            elif any(chip.keys.prepull in o.labels_of(pod) for chip in CHIPS.values()):
                yield self._run_puller(pod)
        for chip in CHIPS.values():
            driver = next((pod for pod in pods if o.is_driver(pod, chip)), None)
            if driver:
                yield self._run_driver(driver, chip, node)
            elif chip.present in o.labels_of(node):
                owner = o.uid_of(self._server.get("DaemonSet", chip.name))
                yield self._start(node, f"{chip.name}-driver", self._templates[chip.name], owner)
            if driver and chip.validator_labels:
                yield self._run_validator(driver, pods, node)

    def _start(self, node, app, template, owner_uid):
        name = f"{app}-{self._server.revision}"
        self._server.create(o.new_operand(name, o.name_of(node), template, app, owner_uid))

    def _run_driver(self, pod, chip, node):
        version, restarts = o.version_of(pod), _restarts(pod)
        if version == o.UNPULLABLE:
            return self._report(pod, "Pending", waiting="ImagePullBackOff")
        if chip.reboots and self.loaded.setdefault(o.uid_of(node), version) != version:
            return self._report(pod, "Running", restarts=restarts)
        if version == o.CRASHING:
            return self._report(pod, "Running", restarts=max(restarts, 11), waiting="Error")
        return self._report(pod, "Running", restarts=restarts, ready=version != o.HANGING)

    def _run_validator(self, driver, pods, node):
        labels = _VALIDATOR["metadata"]["labels"]
        if validator := next((pod for pod in pods if o.labels_of(pod) == labels), None):
            passes = o.is_ready(driver) and o.version_of(driver) != o.INVALID
            self._report(validator, "Running", ready=passes, restarts=_restarts(validator))
        else:
            self._start(node, labels["app"], _VALIDATOR, "validators")

    def _run_puller(self, pod):
        if o.version_of(pod) == o.UNPULLABLE:
            self._report(pod, "Pending", waiting="ImagePullBackOff")
        else:
            self._report(pod, "Succeeded")

    def _run_reboot_pod(self, pod, node):
        (boot,) = pod["spec"]["containers"][0]["env"]
        if boot["value"] != node["status"]["nodeInfo"]["bootID"]:
            self._report(pod, "Succeeded")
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

    def _report(self, pod, phase, *, ready=False, restarts=0, waiting=""):
        state = {"waiting": {"reason": waiting}} if waiting else {}
        container = {
            "name": pod["spec"]["containers"][0]["name"],
            "ready": ready,
            "restartCount": restarts,
            "state": {"terminated": {}} if phase == "Succeeded" else state,
        }
        status = {"phase": phase, "containerStatuses": [container], **o.readiness(ready)}
        if status != pod.get("status"):
            self._server.patch(pod, {"status": status})


def _restarts(pod):
    return sum(each["restartCount"] for each in pod["status"].get("containerStatuses", ()))
