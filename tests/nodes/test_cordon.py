"""The list of a node's holders, when others write to it."""

import pytest

from rbln_operator import Key
from rbln_operator.kinds import Node
from rbln_operator.nodes import Cordon, Edit, holders

NODE = Node(Key("", "a"))


def held(node, *names):
    for name in names:
        node = Cordon.of(node).held_by(name).edit.applied_to(node)
    return node


def released(node, name):
    return Cordon.of(node).released_by(name).edit.applied_to(node)


def listing(node, names):
    return Edit(annotations={"rbln-operator/held-by": names}).applied_to(node)


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("nonsense", {"one", "two"}),
        ("nonsense,others", {"one", "two"}),
        ("one", {"one"}),
        ("one,two,three", {"one", "two", "three"}),
        (None, set()),
    ],
)
def test_a_list_may_be_edited_but_not_overwritten(written, read):
    assert holders(listing(held(NODE, "one", "two"), written)) == read


@pytest.mark.parametrize("was_cordoned", [False, True])
def test_a_node_whose_list_was_overwritten_is_left_as_it_was_found(was_cordoned):
    found = NODE.replace(unschedulable=was_cordoned)
    assert released(listing(held(found, "one"), "nonsense"), "one") == found


def test_a_holder_that_keeps_no_copy_is_not_brought_back():
    shared = held(listing(NODE.replace(unschedulable=True), "earlier"), "one")
    assert holders(listing(released(shared, "one"), "another")) == {"another"}
