"""Fuzzing: however a stream is chunked, cut or garbled, it gives its own events or an error."""

from contextlib import suppress
from itertools import pairwise

import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rbln_operator.kinds import Pod
from rbln_operator.kube import DecodeError
from rbln_operator.kube._decoder import JSON, PROTOBUF, decoder_of
from rbln_operator.kube._errors import Malformed
from rbln_operator.kube._framing import LONGEST_FRAME, framing_of
from tests.kube.protobufs import encoded, envelope, event, field
from tests.kube.samples import Sample

DECODER = decoder_of(Pod)
PODS = [Sample(seed).pod() for seed in range(3)]
for number, pod in enumerate(PODS):
    pod["metadata"]["resourceVersion"] = str(number)
FRAMES = {
    JSON: [orjson.dumps({"type": "ADDED", "object": pod}) + b"\n" for pod in PODS],
    PROTOBUF: [event("ADDED", "Pod", encoded("Pod", pod)) for pod in PODS],
}
ITEMS = b"".join(field(2, encoded("Pod", pod)) for pod in PODS)
PAGES = {
    JSON: orjson.dumps({"metadata": {"resourceVersion": "9"}, "items": PODS}),
    PROTOBUF: envelope("PodList", field(1, field(2, "9")) + ITEMS),
}
PLACES = st.integers(0, 2**20)
fuzzed = settings(derandomize=True, database=None, deadline=None, max_examples=300)
in_both = pytest.mark.parametrize("content_type", FRAMES)


def pods_in(stream, content_type, cuts=()):
    """And whether the stream stops within a frame."""
    framing, ends = framing_of(content_type), sorted(cut % (len(stream) + 1) for cut in cuts)
    chunks = (stream[start:end] for start, end in pairwise([0, *ends, len(stream)]))
    frames = [frame for chunk in chunks for frame in framing.split(chunk)]
    events = [DECODER.event(frame) for frame in frames]
    return [Pod.from_manifest(each["object"]) for each in events], framing.is_midway()


@in_both
@fuzzed
@given(st.lists(PLACES, max_size=8), st.integers(0, 3), st.integers(-6, 6) | PLACES)
def test_a_stream_gives_the_events_that_have_come_whole(content_type, cuts, whole, more):
    frames = FRAMES[content_type]
    ends = [len(b"".join(frames[:count])) for count in range(4)]
    length = (ends[whole] + more) % (ends[-1] + 1)
    expected = [
        Pod.from_manifest(p) for p, end in zip(PODS, ends[1:], strict=True) if end <= length
    ]
    assert pods_in(b"".join(frames)[:length], content_type, cuts) == (expected, length not in ends)


@in_both
def test_no_part_of_an_event_or_of_a_page_passes_for_the_whole(content_type):
    frame = min(FRAMES[content_type], key=len)
    frame = frame[4:] if content_type == PROTOBUF else frame[:-1]
    for read, whole in ((DECODER.event, frame), (DECODER.page, PAGES[content_type])):
        read(whole)
        for length in [*range(60), *range(60, len(whole), 7)]:
            with pytest.raises(Malformed):
                read(whole[:length])


@in_both
@fuzzed
@given(st.lists(st.tuples(st.integers(0, 80) | PLACES, st.integers(0, 3), st.binary(max_size=3))))
def test_garbled_bytes_raise_nothing_that_would_end_a_reflector(content_type, edits):
    stream, page = bytearray(b"".join(FRAMES[content_type])), bytearray(PAGES[content_type])
    for data in (stream, page):
        for place, length, other in edits:
            data[place % len(data) : place % len(data) + length] = other
    with suppress(Malformed, DecodeError):
        assert len(pods_in(bytes(stream), content_type)[0]) <= len(PODS)
    with suppress(Malformed, DecodeError):
        assert len([*map(Pod.from_manifest, DECODER.page(bytes(page)).items)]) <= len(PODS)


@pytest.mark.parametrize(
    "frame",
    [
        event("ADDED", "Node", encoded("Pod", PODS[0]))[4:],
        event("OTHER", "Pod", encoded("Pod", PODS[0]))[4:],
        event("ADDED", "Pod", b"")[4:],
        event("ERROR", "Pod", encoded("Pod", PODS[0]))[4:],
        b'{"type": "ADDED", "object": {"metadata": {"name": "a"}}}',
        b'{"type": "ERROR", "object": "text"}',
        b'{"object": {"metadata": {"resourceVersion": "1"}}}',
        b'{"type": "ERROR", "object": {"code": 500, "details": "text"}}',
        b'{"type": "ADDED", "object": {"metadata": {"resourceVersion": "1", "namespace": ["a"]}}}',
        b"[]",
        b"",
    ],
)
def test_a_frame_that_is_whole_but_no_event_of_the_kind_is_refused(frame):
    with pytest.raises(Malformed):
        DECODER.event(frame)


def test_a_length_past_the_limit_is_refused_without_waiting_for_the_frame():
    with pytest.raises(Malformed, match="longer than 64 MiB"):
        framing_of(PROTOBUF).split((LONGEST_FRAME + 1).to_bytes(4))
