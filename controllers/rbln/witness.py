"""Judges a rollout from the API server's record of nodes and pods, for the demo and the tests.

It spells out its own labels and rules, and shares nothing with the code that it judges.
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
class Verdict:
    violations: list[str] = Factory(list)
    most_out: int = 0
    """The most nodes that were in flight, failed or newly cordoned at any one moment."""
    states: defaultdict[str, list[str]] = Factory(lambda: defaultdict(list))
    """By node, each state that it entered."""
    driver_deletions: Counter[str] = Factory(Counter)
    evicted: list[str] = Factory(list)


def judge(happenings: Iterable[Happening], *, limit: int, namespace: str) -> Verdict:
    """While it records, nobody but the operator may cordon, uncordon or delete workloads."""
    court = _Court(limit, namespace)
    for kind, event, obj in happenings:
        (court.hear_node if kind == "Node" else court.hear_pod)(event, obj)
    return court.verdict


class _Court:
    def __init__(self, limit: int, namespace: str) -> None:
        self.verdict = Verdict()
        self._limit = limit
        self._namespace = namespace
        self._nodes: dict[str, Manifest] = {}
        self._cordoned_by_people: set[str] = set()
        self._pods: dict[str, Manifest] = {}

    def hear_node(self, event: str, node: Manifest) -> None:
        name, before = _name(node), self._nodes.pop(_name(node), None)
        if event == "DELETED":
            return
        self._nodes[name] = node
        if before is None:
            if _is_cordoned(node) and _state(node) in _AT_REST:
                self._cordoned_by_people.add(name)
        elif _state(node) != _state(before):
            self.verdict.states[name].append(_state(node) or "")
        if before and _is_cordoned(before) and not _is_cordoned(node):
            self._check_uncordon(node)

        out = [name for name, node in self._nodes.items() if self._is_out(node)]
        if len(out) > max(self._limit, self.verdict.most_out):
            self.verdict.violations.append(f"{len(out)} nodes were out of service: {out}")
        self.verdict.most_out = max(self.verdict.most_out, len(out))

    def hear_pod(self, event: str, pod: Manifest) -> None:
        uid = pod["metadata"]["uid"]
        before = self._pods.pop(uid, None)
        if event != "DELETED":
            self._pods[uid] = pod
        is_going = event == "DELETED" or _is_terminating(pod)
        if before and is_going and not _is_terminating(before) and _node(pod) in self._nodes:
            self._check_deletion(pod)

    def _is_out(self, node: Manifest) -> bool:
        newly_cordoned = _is_cordoned(node) and _name(node) not in self._cordoned_by_people
        return newly_cordoned or _state(node) not in _AT_REST

    def _check_uncordon(self, node: Manifest) -> None:
        name = _name(node)
        if name in self._cordoned_by_people:
            self.verdict.violations.append(f"somebody else's cordon on {name} was lifted")
        ready = {_component(pod) for pod in self._pods_on(name) if _is_ready(pod)}
        if _state(node) == "upgrade-done" and not ready >= {"rbln-driver", "operator-validator"}:
            self.verdict.violations.append(f"{name} went back into service unvalidated")

    def _check_deletion(self, pod: Manifest) -> None:
        node, complain = _node(pod), self.verdict.violations.append
        if _component(pod) == "rbln-driver":
            self.verdict.driver_deletions[node] += 1
            if not _is_cordoned(self._nodes[node]):
                complain(f"the driver was deleted on {node}, which was schedulable")
            if users := [_name(other) for other in self._pods_on(node) if _uses_npu(other)]:
                complain(f"the driver was deleted on {node} under {users}")
        elif pod["metadata"]["namespace"] != self._namespace:
            self.verdict.evicted.append(_name(pod))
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


def _is_terminating(pod: Manifest) -> bool:
    return "deletionTimestamp" in pod["metadata"]


def _is_ready(pod: Manifest) -> bool:
    return _condition(pod, "Ready").get("status") == "True" and not _is_terminating(pod)


def _condition(pod: Manifest, name: str) -> Mapping[str, Any]:
    return next((each for each in pod["status"].get("conditions", ()) if each["type"] == name), {})


def _uses_npu(pod: Manifest) -> bool:
    limits = (each.get("resources", {}).get("limits", {}) for each in pod["spec"]["containers"])
    return any(name.startswith("rebellions.ai/") for amounts in limits for name in amounts)
