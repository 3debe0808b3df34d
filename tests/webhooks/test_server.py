"""The webhook server as anything on the network may meet it."""

import asyncio
import gzip
import io
from contextlib import suppress
from types import SimpleNamespace

import orjson
import pytest

from rbln_operator.kinds import ConfigMap
from rbln_operator.runtime import ManagerError
from rbln_operator.webhooks import Defaulter, Denied, Validator, _server, serve_webhooks
from tests.webhooks.reviews import MAP, new_certificate, review, session

PATH = "/validate/configmap"
JSON = {"Content-Type": "application/json"}


async def validate(request):
    match request.obj.data.get("do"):
        case "deny":
            request.warnings.append("two\nlines")
            raise Denied("no \x1b[2J")
        case "raise":
            raise KeyError("a secret")
        case "return":
            return False
        case "hang":
            await asyncio.Event().wait()
    return None


async def forget_to_return(request):
    pass


@pytest.fixture
async def served(tmp_path):
    trust = new_certificate(tmp_path)
    hooks = Validator(ConfigMap, validate, timeout=1), Defaulter(ConfigMap, forget_to_return)
    async with (
        serve_webhooks(*hooks, address="127.0.0.1:0", certificates=tmp_path) as port,
        session(port, trust) as client,
    ):

        async def post(body, path=PATH, headers=JSON):
            data = orjson.dumps(body) if isinstance(body, dict) else body
            async with client.post(path, data=data, headers=headers) as answer:
                return answer.status, await answer.text()

        async def verdict(do="", path=PATH):
            status, text = await post(review({**MAP, "data": {"do": do}}), path)
            assert status == 200
            return orjson.loads(text)["response"]

        async def connect():
            return await asyncio.open_connection("127.0.0.1", port, ssl=trust)

        yield SimpleNamespace(post=post, verdict=verdict, port=port, connect=connect, client=client)
        assert (await verdict())["allowed"], "it no longer serves"


async def test_a_denial_and_its_warnings_are_plain_text(served):
    denial = {"code": 403, "message": "no  [2J"}
    assert await served.verdict("deny") == {
        "uid": "1",
        "allowed": False,
        "status": denial,
        "warnings": ["two lines"],
    }


@pytest.mark.parametrize(
    ("do", "path", "error", "logged"),
    [
        ("raise", PATH, "KeyError", "a secret"),
        ("return", PATH, "TypeError", "raise Denied to refuse"),
        ("", "/default/configmap", "TypeError", "returns the ConfigMap, changed or not"),
    ],
)
async def test_an_exception_is_a_denial_and_only_the_log_has_the_rest(
    served, caplog, do, path, error, logged
):
    verdict = await served.verdict(do, path)
    assert not verdict["allowed"]
    assert (
        verdict["status"]["message"] == f"the webhook failed with {error}; see the operator's log"
    )
    assert logged in caplog.text


async def test_what_is_no_review_gets_a_400_that_says_why(served):
    bodies = {
        "not JSON": [b"", b"{", b"\xff", b"[" * 100_000],
        "is no AdmissionReview": [b"[]", b"null", {}, {**review(), "apiVersion": "v1beta1"}],
        "has no request": [{**review(), "request": 1}],
        "request.uid": [review(uid=None), review(uid=1)],
        "request.operation": [review(operation="EAT")],
        "request.dryRun": [review(dryRun="yes")],
        "request.kind is not ConfigMap": [review(kind={"version": "v1", "kind": "Pod"})],
        "request.object is no object": [review(None), review([]), review({"metadata": 1})],
        "request.oldObject is no object": [review(operation="UPDATE")],
    }
    for why, each in ((why, each) for why, several in bodies.items() for each in several):
        status, text = await served.post(each)
        assert (status, why in text) == (400, True), (each, text)
    assert (await served.post(review(), headers={}))[0] == 400
    bomb = gzip.compress(b" " * 10**7 + orjson.dumps(review()))
    assert (await served.post(bomb, headers=JSON | {"Content-Encoding": "gzip"}))[0] == 400
    assert (await served.post(review(), path="/"))[0] == 404
    assert (await served.client.get(PATH)).status == 405


async def test_an_object_that_does_not_fit_its_class_is_denied_by_field(served):
    _, text = await served.post(review({**MAP, "data": {"a": 1}}))
    assert "data: expected str, found int" in orjson.loads(text)["response"]["status"]["message"]


async def test_a_stored_object_that_no_longer_fits_can_be_mended_or_let_go(served):
    async def verdict(new, old):
        _, text = await served.post(review(new, oldObject=old, operation="UPDATE"))
        return orjson.loads(text)["response"]

    unfit = {**MAP, "data": {"a": 1}}
    mended = await verdict(MAP, unfit)
    assert (mended["allowed"], mended["warnings"][0][:12]) == (True, "not compared")
    going = {**unfit, "metadata": {"deletionTimestamp": "2030-01-01T00:00:00Z"}}
    assert [(await verdict(unfit, old))["allowed"] for old in (going, unfit)] == [True, False]


async def test_a_burst_of_calls_pushes_out_idle_connections_and_not_itself(served):
    idle, body = [], orjson.dumps(review())
    head = f"POST {PATH} HTTP/1.1\r\nHost: a\r\nContent-Type: application/json\r\n"
    for _ in range(_server._RATION.most_connections):
        incoming, outgoing = await served.connect()
        idle.append((incoming, outgoing))
        outgoing.write(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
        assert b" 200 " in await incoming.readline()
    burst = await asyncio.gather(*(served.verdict() for _ in range(25)))
    assert all(each["allowed"] for each in burst)
    with suppress(ConnectionResetError):
        await asyncio.wait_for(idle[0][0].read(), 30)  # well before it would time out by itself
    for _, outgoing in idle:
        outgoing.transport.abort()


async def test_a_body_has_a_limit_whether_or_not_it_states_its_length(served):
    whole = orjson.dumps(review()).ljust(_server.LARGEST_ADMISSION)
    assert (await served.post(io.BytesIO(whole)))[0] == 200
    head = f"POST {PATH} HTTP/1.1\r\nHost: a\r\nContent-Type: application/json\r\n".encode()
    stated = b"Content-Length: %d\r\n\r\n" % (len(whole) + 1)
    chunked = b"Transfer-Encoding: chunked\r\n\r\n%x\r\n%s " % (len(whole) + 1, whole)
    for rest in (stated, chunked):
        incoming, outgoing = await served.connect()
        outgoing.write(head + rest)
        assert b" 413 " in await incoming.readline()
        outgoing.transport.abort()


async def test_all_bodies_together_have_a_limit(served, monkeypatch):
    monkeypatch.setattr(_server, "MOST_BYTES_AT_ONCE", 1000)
    hanging = orjson.dumps(review({**MAP, "data": {"do": "hang"}})).ljust(600)
    answers = await asyncio.gather(served.post(hanging), served.post(hanging))
    assert sorted(answers) == [
        (503, "over 0 MiB of reviews are under way\n"),
        (504, "the webhook did not finish in 0.9 s\n"),
    ]


async def test_slow_and_idle_clients_are_dropped_and_keep_nobody_out(served, monkeypatch):
    monkeypatch.setattr(_server, "_BODY_SECONDS", 0.05)
    incoming, outgoing = await served.connect()
    head = f"POST {PATH} HTTP/1.1\r\nHost: a\r\nContent-Type: application/json\r\n"
    outgoing.write(f"{head}Content-Length: 9\r\n\r\n{{".encode())
    assert b" 408 " in await incoming.readline()
    outgoing.transport.abort()
    monkeypatch.undo()

    crowd = range(_server._RATION.most_connections + 1)
    idlers = [await asyncio.open_connection("127.0.0.1", served.port) for _ in crowd]
    assert await idlers[0][0].read() == b""
    assert (await served.verdict())["allowed"]
    for _, outgoing in idlers:
        outgoing.close()


async def test_a_new_certificate_is_taken_up_and_a_broken_one_is_not(served, tmp_path):
    await served.verdict()  # its connection stays, and is used again at the end
    trust = new_certificate(tmp_path)
    for _ in range(2):
        async with session(served.port, trust) as client:
            assert (await client.get("/readyz")).status == 200
        (tmp_path / "tls.key").write_text("half written")


async def test_a_folder_without_a_certificate_is_refused(tmp_path):
    with pytest.raises(ManagerError, match=r"cannot use .*tls\.crt"):
        async with serve_webhooks(address="127.0.0.1:0", certificates=tmp_path):
            pass
