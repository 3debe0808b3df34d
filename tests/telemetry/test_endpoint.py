import asyncio
import shutil
import ssl
from collections import Counter
from contextlib import suppress

import pytest

from rbln_operator import Manager
from rbln_operator.kube import load_connection
from rbln_operator.runtime import ManagerError
from rbln_operator.telemetry import configure_logging
from rbln_operator.telemetry._endpoint import MOST_CONNECTIONS
from rbln_operator.testing._pki import Authority
from tests.telemetry.scraping import scrape, series, token_of

ANYWHERE = "127.0.0.1:0"


@pytest.fixture
def serving(cluster, tmp_path):
    return lambda **options: cluster.running(
        metrics_address=ANYWHERE, metrics_certificates=tmp_path, **options
    )


def reviews(manager):
    requests = series(manager.metrics.exposition().decode(), "rest_client_requests_total")
    return sum(count for (_, _, method), count in requests.items() if method == "POST")


async def test_only_a_token_with_permission_gets_metrics(cluster, serving):
    reader = await token_of(cluster, "reader", may_scrape=True)
    outsider = await token_of(cluster, "outsider", may_scrape=False)
    async with serving() as manager:
        port = manager.metrics_port
        assert await scrape(port) == (401, "Unauthorized\n")
        assert await scrape(port, "made-up") == (401, "Unauthorized\n")
        assert await scrape(port, outsider) == (403, "Forbidden\n")
        assert (await scrape(port, reader, path="/"))[0] == 404
        assert (await scrape(port, reader, method="POST"))[0] == 405
        status, text = await scrape(port, reader)
        assert status == 200
        assert series(text, "rest_client_requests_total")


async def test_a_dry_run_serves_metrics_and_logs_no_token(cluster, serving, capsys, own_logging):
    reader = await token_of(cluster, "reader", may_scrape=True)
    configure_logging(level=1)
    async with serving(dry_run=True) as manager:
        assert (await scrape(manager.metrics_port, reader))[0] == 200
        incoming, outgoing = await connect(manager.metrics_port)
        outgoing.write(
            f"GET /metrics HTTP/1.1\r\nAuthorization: Bearer {reader}\0\r\n\r\n".encode()
        )
        assert b" 400 " in await incoming.readline()
        outgoing.transport.abort()
    logged = capsys.readouterr().out
    assert "Serving metrics" in logged
    assert reader[:30] not in logged
    assert reader[-30:] not in logged


async def test_an_operator_that_may_not_review_answers_500_and_says_why(cluster, serving, caplog):
    connection = load_connection(cluster.control_plane.kubeconfig_for("nobody", groups=()))
    async with serving(connection=connection) as manager:
        assert (await scrape(manager.metrics_port, "any"))[0] == 500
    (record,) = (r for r in caplog.records if r.msg == "Cannot review a scrape")
    assert "tokenreviews" in record.fields["error"]


async def test_many_bad_tokens_cost_few_reviews_and_keep_no_scraper_out(cluster, serving):
    reader = await token_of(cluster, "reader", may_scrape=True)
    async with serving() as manager:
        port, clock = manager.metrics_port, asyncio.get_running_loop().time
        assert (await scrape(port, reader))[0] == 200
        started, answers = clock(), Counter()
        for batch in range(6):
            tokens = [reader, *(f"bad-{batch}-{n}" for n in range(10))]
            ours, *theirs = await asyncio.gather(*(scrape(port, token) for token in tokens))
            assert ours[0] == 200
            answers.update(status for status, _ in theirs)
        assert answers.keys() == {401, 429}
        assert reviews(manager) == 2 + answers[401]
        assert answers[401] <= 10 + (clock() - started)


async def connect(port):
    trusting = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    trusting.check_hostname, trusting.verify_mode = False, ssl.CERT_NONE
    return await asyncio.open_connection("127.0.0.1", port, ssl=trusting)


async def test_clients_that_stall_are_dropped_to_make_room_for_a_scraper(cluster, serving):
    reader = await token_of(cluster, "reader", may_scrape=True)
    async with serving() as manager:
        port = manager.metrics_port
        silent = await asyncio.open_connection("127.0.0.1", port)
        slow = [await connect(port) for _ in range(MOST_CONNECTIONS)]
        for _, outgoing in slow:
            outgoing.write(b"GET /metrics HTTP/1.1\r\nHost: ")
        assert (await scrape(port, reader))[0] == 200
        for incoming, _ in (silent, slow[0]):
            with suppress(ConnectionError):
                assert await asyncio.wait_for(incoming.read(), 10) == b""
    for _, outgoing in (silent, *slow):
        outgoing.transport.abort()


async def test_plain_http_gets_no_answer(serving):
    async with serving() as manager:
        incoming, outgoing = await asyncio.open_connection("127.0.0.1", manager.metrics_port)
        outgoing.write(b"GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n")
        with suppress(ConnectionError):
            assert b"HTTP" not in await incoming.read()
        outgoing.close()


async def test_a_mounted_certificate_is_reloaded_and_a_broken_one_ignored(serving, tmp_path):
    def mount(name):
        authority = Authority(tmp_path / name)
        for source, target in zip(authority.server(), ("tls.crt", "tls.key"), strict=True):
            shutil.copy(source, tmp_path / "new")
            (tmp_path / "new").replace(tmp_path / target)
        return ssl.create_default_context(cafile=authority.file)

    trusts_first = mount("first")
    async with serving() as manager:
        assert (await scrape(manager.metrics_port, tls=trusts_first))[0] == 401
        trusts_second = mount("second")
        assert (await scrape(manager.metrics_port, tls=trusts_second))[0] == 401
        (tmp_path / "tls.key").write_text("half writ")
        assert (await scrape(manager.metrics_port, tls=trusts_second))[0] == 401


async def test_a_broken_certificate_or_a_taken_port_stops_the_start(cluster, serving, tmp_path):
    async def start(address):
        options = {"metrics_address": address, "metrics_certificates": tmp_path}
        await Manager(connection=cluster.connection, **options).run()

    async with serving() as first:
        with pytest.raises(ManagerError, match=r"cannot serve metrics on .* already in use"):
            await start(f"127.0.0.1:{first.metrics_port}")
    for name in ("tls.crt", "tls.key"):
        (tmp_path / name).write_text("not PEM")
    with pytest.raises(ManagerError, match=r"cannot use .*tls\.crt"):
        await start(ANYWHERE)
