"""The rules of admission that are the same for every holder."""

from datetime import UTC, datetime

import pytest

from rbln_operator import Key
from rbln_operator.kinds import Node
from rbln_operator.nodes import Admission, Cordon, Edit, Limit, Slot, holders

NOW = datetime(2027, 1, 1, tzinfo=UTC)
A, B, C = (Node(Key("", name), uid=name, resource_version="1") for name in "abc")
STATE = "other.example/upgrade-state"


def admission(*nodes, slots=(), down=(), most_busy=9, most_out=None):
    return Admission(
        holder="ours",
        now=NOW,
        slots=list(slots),
        node={node.name: node for node in (A, B, C, *nodes)}.get,
        is_held=lambda node: "ours" in holders(node),
        start=lambda _: Edit(),
        busy=set(),
        down=down,
        most_busy=most_busy,
        most_out=most_out,
    )


def later(node, state=None, holder=None):
    node = node.replace(resource_version="2", labels={STATE: state} if state else {})
    return Cordon.of(node).joined_by(holder).edit.applied_to(node) if holder else node


@pytest.mark.parametrize(
    ("limits", "limit"),
    [
        ({"most_busy": 3}, None),
        ({"most_busy": 2}, Limit.PARALLEL),
        ({"most_out": 3}, None),
        ({"most_out": 2}, Limit.UNAVAILABLE),
        ({"most_out": 2, "down": {"a", "b"}}, Limit.UNAVAILABLE),
        ({"most_out": 2, "down": {"a", "b", "c"}}, None),
    ],
)
def test_a_candidates_nodes_fit_together_or_not_at_all(limits, limit):
    assert admission(**limits).limit_on([A, B, C]) is limit


def test_a_reserved_candidate_has_a_slot_for_each_node():
    (it := admission(most_busy=2)).reserve([A, B])
    assert ([slot.node for slot in it.slots], it.starting) == (["a", "b"], [A, B])
    assert it.limit_on([C]) is Limit.PARALLEL


@pytest.mark.parametrize(
    ("node", "limit"),
    [
        (later(A, "cordon-required", "other"), Limit.UPGRADING),
        (later(A, "pod-restart-required", "other"), Limit.UPGRADING),
        (later(A, "upgrade-failed", "other"), None),
        (later(A, "upgrade-required"), None),
        # Another vendor's operator, which may itself be waiting for a NodeMaintenance.
        (later(A, "pod-restart-required"), None),
        (later(A, "cordon-required"), None),
    ],
)
def test_no_holder_takes_a_node_that_an_accelerator_is_upgrading(node, limit):
    assert admission(node).limit_on([node]) is limit


@pytest.mark.parametrize(
    ("node", "counts"),
    [
        (A, True),
        (later(A, holder="other"), True),
        (later(A).replace(annotations={"other.example/upgrade-no-driver": "holds-slot"}), True),
        (later(A).replace(annotations={"other.example/upgrade-no-driver": "waiting"}), False),
        (later(A, "upgrade-done"), False),
    ],
)
def test_another_holders_slot_counts_until_it_is_spent_and_stays_in_the_ledger(node, counts):
    theirs = Slot.reserve("other", A, NOW)
    it = admission(node, slots=[theirs], most_out=1)
    assert (it.limit_on([B]) is Limit.UNAVAILABLE, it.slots) == (counts, [theirs])
