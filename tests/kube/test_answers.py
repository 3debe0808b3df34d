"""Leaving managedFields out of pods and nodes must change nothing else."""

import orjson
from hypothesis import given, settings
from hypothesis import strategies as st

from rbln_operator.kube._answers import parser_for

PIECES = [',"managedFields":[', ']},"spec":', "]", '"', "\\", "a"]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=4).map("".join)


def pod(note, field):
    managed = {"managedFields": [{"fieldsV1": {field: {}}}]} if field is not None else {}
    return {"metadata": {"annotations": {note: note}, **managed}, "spec": {"args": [note]}}


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.tuples(TEXTS, st.none() | TEXTS), max_size=3))
def test_no_text_in_a_pod_is_taken_for_its_managed_fields(pods):
    body = orjson.dumps({"items": [pod(note, field) for note, field in pods]})
    # With a bracket in them, their end is not certain, and so they are kept.
    expected = [pod(note, field if "]" in (field or "") else None) for note, field in pods]
    assert parser_for("v1", "Pod")(body) == {"items": expected}


def test_other_kinds_are_parsed_whole():
    assert parser_for("demo.example/v1", "Pod")(orjson.dumps(pod("", ""))) == pod("", "")
