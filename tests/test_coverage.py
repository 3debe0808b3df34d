"""The nodes that a DaemonSet selects, and that Kubernetes does not count for a taint."""

import pytest

from rbln_controllers.coverage import TaintedNodes
from rbln_operator import Index, Key
from rbln_operator.kinds import DaemonSet, Node, Pod, Taint, Toleration
from rbln_operator.kube import Owner
from tests.drafts import draft_of
from tests.rbln.driver.test_many_drivers import calls

TEAM = Taint(key="team", value="a", effect="NoSchedule")
CORDON = Taint(key="node.kubernetes.io/unschedulable", effect="NoSchedule")
BECAUSE = "as it does not tolerate the taint team=a:NoSchedule"
SET = DaemonSet(Key("ns", "ds"), uid="ds", node_selector={"run": "yes"}, desired=1, ready=1)
PODS = Index(Pod, lambda pod: [pod.node])


def node(name, *taints, ready=True, **labels):
    labels = {"run": "yes", "group": "ours"} | labels
    return Node(Key("", name), labels=labels, taints=taints, ready=ready)


def pod(on, owner="ds", ready=True):
    owners = (Owner("apps/v1", "DaemonSet", owner, owner, controller=True),)
    return Pod(Key("ns", f"{owner}-{on}"), node=on, ready=ready, owners=owners)


def covered(daemon_set, *objects, pods=None):
    """By the index of labels and by a look at each node, which must agree."""
    (counted, gaps), by_looking = (
        TaintedNodes(lambda each: each.labels["group"], pods, labels).coverage(
            draft_of(*objects), daemon_set, "ours"
        )
        for labels in (["run"], [])
    )
    assert by_looking == (counted, gaps)
    return counted.ready, counted.desired, gaps


def test_only_a_selected_node_with_a_taint_that_bars_the_pod_is_added():
    others = (
        node("cordoned", CORDON, Taint(key="k", effect="PreferNoSchedule")),
        node("unselected", TEAM, run="no"),
        node("theirs", TEAM, group="ours-too"),
    )
    assert covered(SET, *others) == (1, 1, "")
    barred = node("a", TEAM), node("b", CORDON, TEAM)
    assert covered(SET, *others, *barred) == (1, 3, f"no Ready pod on a, b, {BECAUSE}")
    tolerant = SET.replace(tolerations=(Toleration(key="team", operator="Exists"),))
    assert covered(tolerant, *others, *barred) == (1, 1, "")


def test_a_pod_that_has_stayed_counts_while_it_is_ready():
    nodes = [node("plain"), *(node(name, TEAM) for name in "abc")]
    pods = pod("a"), pod("b", ready=False), pod("c", owner="other")
    found = covered(SET.replace(misscheduled=2), *nodes, *pods, pods=PODS)
    assert found == (2, 4, f"no Ready pod on b, c, {BECAUSE}")


@pytest.mark.parametrize("pods", [PODS, None])
def test_counts_from_before_a_taint_came_or_went_mislead_nobody(pods):
    before_it_came, before_it_went = SET.replace(desired=2, ready=2), SET.replace(misscheduled=1)
    for counts, taints in ((before_it_came, [TEAM]), (before_it_went, [])):
        assert covered(counts, node("plain"), node("a", *taints), pod("a"), pods=pods) == (2, 2, "")


@pytest.mark.parametrize(
    ("stayed", "is_up", "expected"),
    [
        (2, True, (3, 3, "")),
        (1, True, (2, 3, f"no Ready pod on 1 of a, b, {BECAUSE}")),
        (2, False, (2, 3, f"no Ready pod on b, {BECAUSE}")),
    ],
)
def test_without_the_pods_their_number_decides(stayed, is_up, expected):
    nodes = node("plain"), node("a", TEAM), node("b", TEAM, ready=is_up)
    assert covered(SET.replace(misscheduled=stayed), *nodes) == expected


def test_the_message_stays_short():
    taints = (Taint(key=f"k{number % 100}", effect="NoExecute") for number in range(2000))
    *_, gaps = covered(
        SET, node("plain"), *(node(f"n{n}", taint) for n, taint in enumerate(taints))
    )
    assert gaps.endswith("and 97 more")
    assert len(gaps) < 500


def test_only_the_barred_nodes_cost_anything():
    def cost(count):
        barred = node("barred", Taint(key="other", effect="NoExecute"))
        cache = draft_of(barred, *(node(f"n{number}", TEAM, CORDON) for number in range(count)))
        tolerant = SET.replace(tolerations=(Toleration(key="team", operator="Exists"),))
        tainted = TaintedNodes(lambda _: "ours", labels=["run"])
        return calls(lambda: tainted.coverage(cache, tolerant, "ours"))

    assert cost(1000) == cost(1)
