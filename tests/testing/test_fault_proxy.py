import asyncio
import json
import uuid

import aiohttp
import pytest

from rbln_operator.testing import FaultProxy

MAPS = "/api/v1/namespaces/default/configmaps"
# A time in which nothing may come, or a least delay, so a slow machine fails no test by it.
A_MOMENT = 0.2


@pytest.fixture
def name():
    return f"proxy-{uuid.uuid4().hex[:8]}"


@pytest.fixture
async def proxy(control_plane, name, caplog):
    async with FaultProxy(control_plane, user=name) as proxy:
        yield proxy
    assert [record for record in caplog.get_records("call") if record.levelname == "ERROR"] == []
    control_plane.kubectl("delete", "--raw", f"{MAPS}?fieldSelector=metadata.name%3D{name}")


@pytest.fixture
async def http(proxy):
    async with aiohttp.ClientSession(proxy.url) as session:
        yield session


async def code(request):
    async with request as response:
        await response.read()
        return response.status


def create(http, name, **fields):
    return code(http.post(MAPS, json={"metadata": {"name": name}, **fields}))


def watch(http, name, **query):
    query |= {"watch": "1", "resourceVersion": "0", "fieldSelector": f"metadata.name={name}"}
    return http.get(MAPS, params=query)


async def next_event(response):
    return json.loads(await response.content.readline())


async def assert_silent(awaitable):
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(awaitable, A_MOMENT)


async def test_another_process_reaches_the_server_as_the_proxys_user(control_plane, proxy, name):
    whoami = await asyncio.to_thread(
        control_plane.kubectl, "--kubeconfig", proxy.kubeconfig, "auth", "whoami"
    )

    assert name in whoami
    request = await proxy.seen(lambda request: request.method == "POST")
    assert request.path.endswith("/selfsubjectreviews")
    assert request.headers["user-agent"].startswith("kubectl")


async def test_large_compressed_answers_and_odd_queries_pass_unchanged(proxy, http, name):
    data = {"text": "é" * 100_000}
    assert await create(http, name, data=data) == 201
    query = {"fieldSelector": f"metadata.name={name}", "labelSelector": "a notin (b, c),!d/e"}

    async with http.get(MAPS, params=query) as response:
        assert response.headers["Content-Encoding"] == "gzip"
        assert [item["data"] for item in (await response.json())["items"]] == [data]
    assert proxy.requests[-1].query == query


@pytest.mark.parametrize(("after", "then"), [(False, 404), (True, 200)])
async def test_a_cut_comes_before_or_after_the_server_acts(proxy, http, name, after, then):
    proxy.cut(after=after, method="POST")

    with pytest.raises(aiohttp.ClientConnectionError):
        await create(http, name)

    assert await code(http.get(f"{MAPS}/{name}")) == then


async def test_a_stalled_request_gets_nothing_even_after_healing(proxy, http, name):
    fault = proxy.stall()
    stalled = asyncio.ensure_future(create(http, name))
    assert (await fault.hit()).method == "POST"

    proxy.heal()

    await assert_silent(stalled)
    assert await code(http.get(f"{MAPS}/{name}")) == 404


async def test_a_delayed_request_goes_on_to_the_next_fault_or_the_server(proxy, http):
    proxy.delay(A_MOMENT)
    proxy.reject(503, times=1)
    clock = asyncio.get_running_loop().time
    start = clock()

    assert [await code(http.get("/version")) for _ in range(2)] == [503, 200]
    assert clock() - start >= 2 * A_MOMENT


async def test_a_rejection_is_a_status_with_the_given_fields(proxy, http):
    causes = [{"reason": "ResourceVersionTooLarge"}]
    proxy.reject(504, retry_after=3, status={"message": "Too large", "details": {"causes": causes}})

    async with http.get(MAPS) as response:
        status = await response.json()

    assert (response.status, response.headers["Retry-After"]) == (504, "3")
    assert (status["kind"], status["code"], status["reason"]) == ("Status", 504, "Timeout")
    assert status["message"] == "Too large"
    assert status["details"] == {"causes": causes, "retryAfterSeconds": 3}


async def test_a_fault_strikes_only_requests_that_fit_all_its_limits(proxy, http):
    fault = proxy.reject(
        429, method="get", path="/configmaps", watch=False, query=lambda q: "limit" in q, times=2
    )

    assert await code(http.put(f"{MAPS}?limit=1")) == 405
    assert await code(http.get("/version?limit=1")) == 200
    assert await code(http.get(MAPS)) == 200
    async with http.get(f"{MAPS}?limit=1&watch=true") as response:
        assert response.status == 200
    assert fault.hits == 0
    assert [await code(http.get(f"{MAPS}?limit=1")) for _ in range(3)] == [429, 429, 200]
    assert fault.hits == 2


async def test_a_fault_lasts_until_it_is_removed(proxy, http):
    fault = proxy.reject(500)
    assert [await code(http.get("/version")) for _ in range(3)] == [500] * 3

    fault.remove()

    assert await code(http.get("/version")) == 200


async def test_a_misspelt_limit_is_refused(proxy):
    with pytest.raises(TypeError, match="paths"):
        proxy.cut(paths="/nodes")


async def test_an_expired_watch_is_an_error_event_inside_a_200(proxy, http, name):
    proxy.expire_watch()

    assert await code(http.get(MAPS)) == 200
    async with watch(http, name) as response:
        event = await next_event(response)
        assert await response.read() == b""
    assert (response.status, event["type"], event["object"]["code"]) == (200, "ERROR", 410)


async def test_cutting_watches_breaks_those_on_the_path(proxy, http, name):
    async with watch(http, name) as response:
        assert proxy.cut_watches("/pods") == 0
        await create(http, name)
        assert (await next_event(response))["type"] == "ADDED"

        assert proxy.cut_watches("/configmaps") == 1

        with pytest.raises(aiohttp.ClientPayloadError):
            await response.read()


async def test_a_stalled_watch_gives_neither_events_nor_its_end(proxy, http, name):
    async with watch(http, name, timeoutSeconds="1") as stalled:
        assert proxy.stall_watches() == 1
        await create(http, name)

        async with watch(http, name) as later:
            assert (await next_event(later))["type"] == "ADDED"
        async with watch(http, name, timeoutSeconds="1") as ends_after_the_stalled_one:
            await ends_after_the_stalled_one.read()

        await assert_silent(stalled.content.readany())


async def test_held_events_arrive_in_order_when_released(proxy, http, name):
    async with watch(http, name) as earlier:
        with proxy.hold_watches(path="/configmaps"):
            later = await watch(http, name)
            await create(http, name)
            await code(http.delete(f"{MAPS}/{name}"))
            await assert_silent(earlier.content.readany())
            await assert_silent(later.content.readany())

        async with later:
            for response in (earlier, later):
                assert (await next_event(response))["type"] == "ADDED"
                assert (await next_event(response))["type"] == "DELETED"


async def test_healing_releases_held_events(proxy, http, name):
    with proxy.hold_watches():
        async with watch(http, name) as response:
            await create(http, name)
            proxy.heal()
            assert (await next_event(response))["type"] == "ADDED"


async def test_connections_are_refused_for_a_while_and_then_taken_again(proxy, http, name):
    async with watch(http, name) as response, proxy.refuse_connections():
        with pytest.raises(aiohttp.ClientPayloadError):
            await response.read()
        with pytest.raises(aiohttp.ClientConnectorError):
            await http.get("/version")

    assert await code(http.get("/version")) == 200


async def test_seen_waits_for_a_request_or_says_what_came_instead(proxy, http):
    await code(http.get("/version?n=1"))
    waiting = asyncio.ensure_future(proxy.seen(lambda r: r.path == "/version", since=1))
    await code(http.get("/api"))
    await code(http.get("/version?n=2"))

    assert (await waiting).query == {"n": "2"}
    with pytest.raises(TimeoutError, match="/version"):
        await proxy.seen(lambda request: request.watch, timeout=0)


async def test_closing_the_proxy_ends_what_is_still_open(control_plane):
    async with aiohttp.ClientSession() as http:
        async with FaultProxy(control_plane) as proxy:
            response = await http.get(f"{proxy.url}{MAPS}?watch=1")
            fault = proxy.stall()
            stalled = asyncio.ensure_future(code(http.post(proxy.url + MAPS)))
            await fault.hit()

        with pytest.raises(aiohttp.ClientPayloadError):
            await response.read()
        with pytest.raises(aiohttp.ClientConnectionError):
            await stalled
    assert asyncio.all_tasks() == {asyncio.current_task()}
