"""Checks a rollout against the API server's record of nodes and pods, for the demo and the tests.

It spells out its own labels and rules, and shares nothing with the code that it checks.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from attrs import Factory, define

from rbln_operator.kube import Manifest
from rbln_operator.testing import Happening

_STATE = "rebellions.ai/npu-driver-upgrade-state"
_AT_REST = (None, "upgrade-required", "upgrade-done", "upgrade-skipped")


@define
class Findings:
    violations: list[str] = Factory(list)
    most_out: int = 0
    """The most nodes that were in flight, failed or newly cordoned at any one moment."""
    states: defaultdict[str, list[str]] = Factory(lambda: defaultdict(list))
    """By node, each state that it entered."""
    driver_deletions: Counter[str] = Factory(Counter)
    evicted: list[str] = Factory(list)
    versions: defaultdict[str, list[str]] = Factory(lambda: defaultdict(list))
    """By node, the version of each driver pod that it has had, from the one found there."""


def check_rollout(happenings: Iterable[Happening], *, limit: int, namespace: str) -> Findings:
    """While it records, nobody but the operator may cordon, uncordon or delete workloads."""
    checker = _Checker(limit, namespace)
    checker.replay(happenings)
    return checker.findings


def check_rollback(
    happenings: Iterable[Happening], *, cost: int, namespace: str, good: str, bad: str
) -> Findings:
    """As `check_rollout`. `bad` may reach only `cost` nodes, once, and all must end on `good`."""
    checker = _Checker(cost, namespace)
    checker.replay(happenings)
    checker.check_rollback(good, bad)
    return checker.findings


class _Checker:
    def __init__(self, limit: int, namespace: str) -> None:
        self.findings = Findings()
        self._limit = limit
        self._namespace = namespace
        self._nodes: dict[str, Manifest] = {}
        self._cordoned_by_people: set[str] = set()
        self._disturbed: set[str] = set()
        self._pods: dict[str, Manifest] = {}

    def replay(self, happenings: Iterable[Happening]) -> None:
        for kind, event, obj in happenings:
            (self.replay_node if kind == "Node" else self.replay_pod)(event, obj)

    def check_rollback(self, good: str, bad: str) -> None:
        versions, complain = self.findings.versions, self.findings.violations.append
        reached = sorted(name for name in versions if bad in versions[name])
        if not 0 < len(reached) <= self._limit:
            complain(f"{bad} reached {len(reached)} nodes: {reached}")
        for name, node in self._nodes.items():
            if versions[name] != ([good, bad, good] if name in reached else [good]):
                complain(f"{name} ran the drivers {versions[name]}")
            if self._is_out(node) or _state(node) != "upgrade-done":
                complain(f"{name} was left in {_state(node)}")
            if name not in reached and name in self._disturbed:
                complain(f"{name} was cordoned for nothing")

    def replay_node(self, event: str, node: Manifest) -> None:
        name, before = _name(node), self._nodes.pop(_name(node), None)
        if event == "DELETED":
            return
        self._nodes[name] = node
        if before is None:
            if _is_cordoned(node) and _state(node) in _AT_REST:
                self._cordoned_by_people.add(name)
        elif _state(node) != _state(before):
            self.findings.states[name].append(_state(node) or "")
        if before and _is_cordoned(before) and not _is_cordoned(node):
            self._disturbed.add(name)
            self._check_uncordon(node)

        out = [name for name, node in self._nodes.items() if self._is_out(node)]
        if len(out) > max(self._limit, self.findings.most_out):
            self.findings.violations.append(f"{len(out)} nodes were out of service: {out}")
        self.findings.most_out = max(self.findings.most_out, len(out))

    def replay_pod(self, event: str, pod: Manifest) -> None:
        uid = pod["metadata"]["uid"]
        before = self._pods.pop(uid, None)
        if event != "DELETED":
            self._pods[uid] = pod
        if _component(pod) == "rbln-driver" and _node(pod) and not (before and _node(before)):
            self.findings.versions[_node(pod)].append(_version(pod))
        is_going = event == "DELETED" or _is_terminating(pod)
        if before and is_going and not _is_terminating(before) and _node(pod) in self._nodes:
            self._check_deletion(pod)

    def _is_out(self, node: Manifest) -> bool:
        newly_cordoned = _is_cordoned(node) and _name(node) not in self._cordoned_by_people
        return newly_cordoned or _state(node) not in _AT_REST

    def _check_uncordon(self, node: Manifest) -> None:
        name = _name(node)
        if name in self._cordoned_by_people:
            self.findings.violations.append(f"somebody else's cordon on {name} was lifted")
        ready = {_component(pod) for pod in self._pods_on(name) if _is_ready(pod)}
        if _state(node) == "upgrade-done" and not ready >= {"rbln-driver", "operator-validator"}:
            self.findings.violations.append(f"{name} went back into service unvalidated")

    def _check_deletion(self, pod: Manifest) -> None:
        node, complain = _node(pod), self.findings.violations.append
        if _component(pod) == "rbln-driver":
            self.findings.driver_deletions[node] += 1
            if not _is_cordoned(self._nodes[node]):
                complain(f"the driver was deleted on {node}, which was schedulable")
            if users := [_name(other) for other in self._pods_on(node) if _uses_npu(other)]:
                complain(f"the driver was deleted on {node} under {users}")
        elif pod["metadata"]["namespace"] != self._namespace:
            self.findings.evicted.append(_name(pod))
            if not _uses_npu(pod):
                complain(f"the bystander {_name(pod)} was removed")
            elif _condition(pod, "DisruptionTarget").get("reason") != "EvictionByEvictionAPI":
                complain(f"{_name(pod)} was deleted, not evicted")

    def _pods_on(self, node: str) -> list[Manifest]:
        return [
            pod
            for pod in self._pods.values()
            if _node(pod) == node and pod["status"].get("phase") not in ("Succeeded", "Failed")
        ]


def _name(obj: Manifest) -> str:
    return str(obj["metadata"]["name"])


def _labels(obj: Manifest) -> Mapping[str, str]:
    return obj["metadata"].get("labels") or {}


def _state(node: Manifest) -> str | None:
    return _labels(node).get(_STATE)


def _is_cordoned(node: Manifest) -> bool:
    return bool(node["spec"].get("unschedulable"))


def _node(pod: Manifest) -> str:
    return str(pod["spec"].get("nodeName", ""))


def _component(pod: Manifest) -> str | None:
    return _labels(pod).get("app.kubernetes.io/component")


def _version(pod: Manifest) -> str:
    image: str = pod["spec"]["containers"][0].get("image", "")
    return image.rpartition(":")[2].partition("-")[0]


def _is_terminating(pod: Manifest) -> bool:
    return "deletionTimestamp" in pod["metadata"]


def _is_ready(pod: Manifest) -> bool:
    return _condition(pod, "Ready").get("status") == "True" and not _is_terminating(pod)


def _condition(pod: Manifest, name: str) -> Mapping[str, Any]:
    return next((each for each in pod["status"].get("conditions", ()) if each["type"] == name), {})


def _uses_npu(pod: Manifest) -> bool:
    limits = (each.get("resources", {}).get("limits", {}) for each in pod["spec"]["containers"])
    return any(name.startswith("rebellions.ai/") for amounts in limits for name in amounts)
