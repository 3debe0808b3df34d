"""How the recorder folds, rations and retries events, on a virtual clock."""

import asyncio
from itertools import pairwise
from random import Random

import pytest

from rbln_operator import Key
from rbln_operator.kinds import ConfigMap
from rbln_operator.kube import AlreadyExists, ConnectionFailed, Forbidden
from rbln_operator.runtime import Recorder
from tests.runtime.scripted import Lock, ScriptedClient, raising

pytestmark = pytest.mark.looptime

COMBINED = "(combined from similar events): "


def subject(name="a"):
    return ConfigMap(Key("default", str(name)), uid=f"uid-{name}")


@pytest.fixture
def client():
    return ScriptedClient(Lock())


@pytest.fixture
async def recorder(client):
    recorder = Recorder(client, "tester", Random(1))
    sending = asyncio.create_task(recorder._run())
    yield recorder
    assert not sending.done()
    sending.cancel()
    await asyncio.wait([sending])


@pytest.fixture
def sent(recorder, client):
    """Gives (is new, message, count) of each write since the last call."""

    async def since_last():
        await recorder._flushed()
        events, client.events = client.events, []
        return [("metadata" in event, event["message"], event["count"]) for _, event in events]

    return since_last


async def test_a_thousand_events_wait_and_the_rest_are_dropped(recorder, sent):
    for number in range(1100):
        recorder.normal(subject(number), "Made", str(number))
    assert [message for _, message, _ in await sent()] == [str(n) for n in range(1000)]


async def test_from_the_tenth_message_similar_events_fold_into_one(recorder, sent):
    for number in range(1, 13):
        recorder.normal(subject(), "Moved", f"to {number}")
    assert await sent() == [
        *((True, f"to {number}", 1) for number in range(1, 10)),
        (True, f"{COMBINED}to 10", 1),
        (False, f"{COMBINED}to 11", 2),
        (False, f"{COMBINED}to 12", 3),
    ]
    recorder.warning(subject(), "Moved", "another type")
    recorder.normal(subject(), "Stayed", "another reason")
    recorder.normal(subject("b"), "Moved", "another object")
    assert not any(message.startswith(COMBINED) for _, message, _ in await sent())


@pytest.mark.parametrize(("gap", "message"), [(599, f"{COMBINED}late"), (601, "late")])
async def test_ten_quiet_minutes_end_the_folding(recorder, sent, gap, message):
    for number in range(10):
        recorder.normal(subject(), "Moved", f"to {number}")
    await sent()
    await asyncio.sleep(gap)
    recorder.normal(subject(), "Moved", "late")
    assert [text for _, text, _ in await sent()] == [message]


async def test_a_flood_gets_25_writes_and_then_one_in_five_minutes_with_the_whole_count(
    recorder, sent
):
    for _ in range(100):
        recorder.warning(subject(), "Failed", "again")
    assert len(await sent()) == 25
    await asyncio.sleep(299)
    recorder.warning(subject(), "Failed", "again")
    assert await sent() == []
    await asyncio.sleep(2)
    for _ in range(5):
        recorder.warning(subject(), "Failed", "again")
    assert await sent() == [(False, "again", 102)]


async def test_a_flood_silences_no_other_reason_type_or_object(recorder, sent):
    for _ in range(30):
        recorder.warning(subject(), "Failed", "again")
    await sent()
    recorder.warning(subject(), "Evicted", "x")
    recorder.normal(subject(), "Failed", "x")
    recorder.warning(subject("b"), "Failed", "x")
    assert len(await sent()) == 3


@pytest.mark.parametrize(("others", "again"), [(4095, []), (4096, [(True, "again", 1)])])
async def test_the_recorder_remembers_only_the_latest_4096(recorder, sent, others, again):
    for _ in range(25):
        recorder.warning(subject(), "Failed", "again")
    for number in range(others):
        recorder.normal(subject(number), "Made", "x")
        if number % 500 == 0:
            await sent()
    await sent()
    recorder.warning(subject(), "Failed", "again")
    assert await sent() == again


async def test_a_message_is_cut_to_a_kilobyte_between_characters_even_when_folded(recorder, sent):
    for number in range(10):
        recorder.normal(subject(), "Said", f"{number}\ud800" + "한" * 1000)
    for _, message, _ in await sent():
        assert 1022 <= len(message.encode()) <= 1024
        assert message.endswith("한")


async def test_an_unreachable_server_gets_twelve_tries_ten_seconds_apart(recorder, client, sent):
    client.before["event"] = raising(ConnectionFailed("cut"), times=12)
    recorder.normal(subject(), "Made", "lost")
    recorder.normal(subject(), "Made", "next")
    assert await sent() == [(True, "next", 1)]
    first, *gaps = (b - a for (a, _), (b, _) in pairwise(client.calls[:12]))
    assert 0 < first < 10
    assert gaps == pytest.approx([10] * 10)


@pytest.mark.parametrize(("refusal", "is_new"), [(Forbidden({}), True), (AlreadyExists({}), False)])
async def test_the_servers_refusal_is_final(recorder, client, sent, refusal, is_new):
    client.before["event"] = raising(refusal, times=1)
    recorder.normal(subject(), "Made", "x")
    assert (await sent(), len(client.calls)) == ([], 1)
    recorder.normal(subject(), "Made", "x")
    assert await sent() == [(is_new, "x", 2)]
