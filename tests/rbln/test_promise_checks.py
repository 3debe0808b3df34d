"""The checks of the promises must be able to fail."""

import pytest

from rbln_controllers.rbln.promises import check_rollout
from rbln_operator.testing import Happening

STATE = "rebellions.ai/npu-driver-upgrade-state"


def node(event, name, state="upgrade-done", cordoned=False):
    body = {"metadata": {"name": name, "labels": {STATE: state}}}
    return Happening("Node", event, body | {"spec": {"unschedulable": cordoned}})


def pod(event, name, namespace="default", npus=0):
    metadata = {"name": name, "uid": name, "namespace": namespace}
    limits = {"rebellions.ai/npu": npus} if npus else {}
    body = {
        "metadata": metadata | {"labels": {"app.kubernetes.io/component": name}},
        "spec": {"nodeName": "a", "containers": [{"resources": {"limits": limits}}]},
        "status": {},
    }
    return Happening("Pod", event, body)


def in_flight(name):
    return node("MODIFIED", name, "pod-restart-required", cordoned=True)


@pytest.mark.parametrize(
    ("happenings", "complaint"),
    [
        ([in_flight("a"), in_flight("b")], "2 nodes were out of service"),
        ([in_flight("a"), node("MODIFIED", "b", cordoned=True)], "2 nodes were out of service"),
        ([pod("DELETED", "rbln-driver", "ours")], "which was schedulable"),
        (
            [in_flight("a"), pod("ADDED", "job", npus=1), pod("DELETED", "rbln-driver", "ours")],
            "under ['job']",
        ),
        ([pod("ADDED", "web"), pod("DELETED", "web")], "the bystander web"),
        ([pod("ADDED", "job", npus=1), pod("DELETED", "job", npus=1)], "deleted, not evicted"),
        ([node("MODIFIED", "theirs", "upgrade-skipped")], "somebody else's cordon"),
        ([in_flight("a"), node("MODIFIED", "a")], "unvalidated"),
    ],
)
def test_each_broken_promise_is_named(happenings, complaint):
    found = [node("FOUND", "a"), node("FOUND", "b"), node("FOUND", "theirs", cordoned=True)]
    found.append(pod("FOUND", "rbln-driver", "ours"))
    [violation] = check_rollout(found + happenings, limit=1, namespace="ours").violations
    assert complaint in violation
