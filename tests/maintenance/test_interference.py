"""What people, tools and the API server do to a request under way, on a real control plane."""

import asyncio

import pytest

from rbln_controllers.maintenance import api
from rbln_controllers.maintenance.api import NodeMaintenance
from rbln_operator.kinds import Node
from rbln_operator.kube import load_connection
from rbln_operator.nodes import holders
from tests.maintenance.requestor import config_manifest, request_manifest
from tests.maintenance.test_emptying import guard, long_ago
from tests.rbln.fleet import NAMESPACE

OPEN, CLOSED = ({"spec": {"unschedulable": value}} for value in (False, True))
HANDS_OFF = {"message": "hands off"}


def held_by(value):
    return {"metadata": {"annotations": {"rbln-operator/held-by": value}}}


@pytest.fixture
async def proxied(idle_requestor, proxy):
    async with idle_requestor.operating(connection=load_connection(proxy.kubeconfig)):
        yield idle_requestor


async def handed_over(requestor, name):
    await requestor.until(lambda: api.READY_CLOCK in requestor.request(name).annotations)
    return requestor.request(name)


async def test_ready_is_withdrawn_before_the_cordon_and_a_late_joiner_is_not_misled(proxied, proxy):
    await proxied.ask("r", "a")
    request = await handed_over(proxied, "r")
    uncordon = proxy.reject(403, method="PATCH", path="/nodes/a", status=HANDS_OFF)
    await proxied.cluster.delete(request)
    await uncordon.hit()
    joined = await proxied.cluster.patch(request, {"spec": {"additionalRequestors": ["late"]}})
    assert [(c.status, c.reason) for c in joined.status.conditions] == [("False", "Pending")]
    await proxied.until_phase("r", "Pending", "refuses the next step: hands off")
    uncordon.remove()
    await proxied.until_given_back("a")


async def test_an_uncordon_stops_a_drain_and_withdraws_ready_until_the_node_is_cordoned(requestor):
    db = await requestor.add_pod("db", "a")
    budget = await guard(requestor, "db")
    await requestor.ask("r", "a", drainSpec={"force": True})
    await requestor.until_phase("r", "Draining", "keep-db")
    await requestor.edit_node("a", OPEN)
    await requestor.until_phase("r", "WaitForPodCompletion", "a to be cordoned again")
    await requestor.cluster.delete(budget)
    await requestor.edit("r", {"spec": {"drainSpec": {"deleteEmptyDir": True}}})
    await requestor.until(lambda: requestor.condition("r").observed_generation == 2)
    assert await requestor.is_alive(db)
    assert not await requestor.is_cordoned("a")

    await requestor.edit_node("a", CLOSED)
    await handed_over(requestor, "r")
    assert not await requestor.is_alive(db)
    await requestor.edit_node("a", OPEN)
    await requestor.until_phase("r", "WaitForPodCompletion", "a to be cordoned again")


async def test_a_pod_that_lands_after_ready_withdraws_it_and_is_evicted_only_on_demand(requestor):
    await requestor.ask("r", "a", drainSpec={})
    await handed_over(requestor, "r")
    flasher = await requestor.add_pod("flasher", "a", restartPolicy="Never")
    await requestor.until_phase("r", "Draining", "default/flasher to leave")
    await requestor.kubelets.finish(flasher)
    await requestor.until_phase("r", "Ready")
    assert await requestor.is_alive(flasher)

    stray = await requestor.add_pod("stray", "a", tolerations=[{"operator": "Exists"}])
    await requestor.until_phase(
        "r", "Draining", "stray to leave (the toleration `operator: Exists`"
    )
    await requestor.until_phase("r", "Draining", f"remove the annotation {api.READY_CLOCK}")
    await requestor.edit("r", {"metadata": {"annotations": {api.READY_CLOCK: None}}})
    await requestor.until_phase("r", "Ready")
    assert not await requestor.is_alive(stray)


async def test_a_pod_that_keeps_coming_back_is_named_and_left_through_later_attempts(requestor):
    tolerations = [{"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}]
    await requestor.add_workload("limpet", tolerations=tolerations)
    audit = requestor.cluster.control_plane.audit
    mark = audit.mark()
    async with requestor.cluster.history(NodeMaintenance) as history:
        request = await requestor.ask("r", "a", drainSpec={})
        await requestor.until_phase("r", "Draining", "`key: node.kubernetes.io/unschedulable`")
        for _ in range(2):
            await requestor.edit("r", long_ago(api.DRAIN_CLOCK))
            await requestor.until(
                lambda: "2020" not in requestor.request("r").annotations[api.DRAIN_CLOCK]
            )
        await requestor.until(lambda: requestor.events(request, "DrainAttemptFailed"))
        await requestor.until_phase("r", "Draining", "default/limpet-")
        statuses = [h.object["status"] for h in await history.so_far() if "status" in h.object]
    assert {status["conditions"][0]["status"] for status in statuses} == {"False"}
    made = audit.requests(user="operator", since=mark)
    assert sum(each.subresource == "eviction" for each in made) == 2


@pytest.mark.parametrize("kind", ["nodemaintenances", "nodes"])
async def test_nothing_is_evicted_on_the_word_of_a_cache_that_is_behind(proxied, proxy, kind):
    await proxied.add_pod("web", "a")
    evictions = proxy.reject(403, path="/eviction")
    request = await proxied.ask("r", "a", drainSpec={})
    await proxied.until_phase("r", "Draining", "was refused")
    with proxy.hold_watches(f"/{kind}"):
        await (proxied.edit_node("a", OPEN) if kind == "nodes" else proxied.cluster.delete(request))
        asked = []
        for _ in range(2):  # each try begins by reading the node
            await proxy.delay(0, method="GET", path="/nodes/a", times=1).hit()
            asked.append(evictions.hits)
    assert asked[0] == asked[1]


async def test_a_deletion_ends_a_drain_between_two_evictions(proxied, proxy):
    pods = await asyncio.gather(*(proxied.add_pod(f"web-{n}", "a") for n in range(20)))
    first_round = proxy.stall(path="/eviction", times=16)  # as many as are asked for at once
    request = await proxied.ask("r", "a", drainSpec={})
    await first_round.hit()
    await proxied.cluster.delete(request)
    await proxied.until_given_back("a")
    assert all([await proxied.is_alive(pod) for pod in pods])


async def test_a_lost_status_is_rebuilt_with_its_clock_and_its_cordon(requestor):
    await requestor.ask("r", "a", drainSpec={})
    before = await handed_over(requestor, "r")
    flasher = await requestor.add_pod("flasher", "a")
    await requestor.until_phase("r", "Draining")
    await requestor.edit("r", {"status": None}, subresource="status")
    assert (await requestor.until_phase("r", "Draining")).annotations == before.annotations
    assert await requestor.is_alive(flasher)
    await requestor.withdraw("r")
    await requestor.until_given_back("a")


@pytest.mark.parametrize("nonsense", ["nonsense", "maintenance:no/body@0"])
async def test_an_overwritten_list_of_holders_is_rebuilt(requestor, nonsense):
    await requestor.add_nodes("b")
    await requestor.ask("r", "a")
    await handed_over(requestor, "r")
    await requestor.ask("next", "b")
    listed = holders(requestor.node("a"))
    async with requestor.cluster.history(Node) as history:
        await requestor.edit_node("a", held_by(nonsense))
        await requestor.until(lambda: holders(requestor.node("a")) == listed)
        seen = [each.object for each in await history.so_far()]
    closed = {(node["metadata"]["name"], "unschedulable" in node["spec"]) for node in seen}
    assert closed <= {("a", True), ("b", False)}
    await requestor.withdraw("r")
    await requestor.until_given_back("a")


async def test_a_request_that_is_restored_as_ready_waits_its_turn(idle_requestor):
    requestor = idle_requestor
    await requestor.add_nodes("b")
    async with requestor.operating():
        await requestor.ask("r", "a")
        backup = await handed_over(requestor, "r")
    metadata = {"annotations": dict(backup.annotations), "finalizers": [api.FINALIZER]}
    await requestor.ask("restored", "b", metadata=metadata)
    await requestor.edit("restored", {"status": backup.status}, subresource="status")
    async with requestor.operating():
        await requestor.until_phase("restored", "Pending", "(now a)")
        assert not holders(requestor.node("b"))
        await requestor.withdraw("r")
        await requestor.until_phase("restored", "Ready")
        assert await requestor.is_cordoned("b")


async def test_refused_writes_are_quoted_and_tried_again(proxied, proxy):
    await proxied.add_nodes("b")
    await proxied.add_pod("web", "a")
    ledger = proxy.reject(403, method="POST", path="/configmaps", status={"message": "no maps"})
    eviction = proxy.reject(403, path="/eviction", status={"message": "no evictions"})
    await proxied.ask("r", "a", drainSpec={"timeoutSeconds": 0})
    await proxied.ask("second", "b")
    for name in ("r", "second"):
        await proxied.until_phase(name, "Pending", "no maps")

    node = proxy.reject(
        422, path="/nodes/a", method="PATCH", query=lambda q: "dryRun" not in q, status=HANDS_OFF
    )
    ledger.remove()
    await proxied.until_phase("r", "Pending", "hands off")
    node.remove()
    await proxied.until_phase("r", "Draining", "default/web was refused: no evictions")
    eviction.remove()
    await proxied.until_phase("r", "Ready")


async def test_a_setting_that_has_no_effect_gets_one_warning_with_the_fix(requestor):
    cluster = requestor.cluster
    right = await requestor.configure()
    strays = [config_manifest("limits"), config_manifest(namespace="default")]
    strays = [await cluster.create(each) for each in strays]
    for stray in strays:
        await cluster.patch(stray, {"spec": {"maxUnavailable": 0}})
    request = await requestor.ask("r", "a", metadata={"annotations": {api.NEVER_EXPIRE: "True"}})
    await requestor.until(lambda: "Ready" in requestor.events(request, "ConditionChanged"))

    for stray in strays:
        [warning] = await requestor.until(lambda s=stray: requestor.events(s, "IgnoredSetting"))
        assert f"name default in the namespace {NAMESPACE}" in warning
    assert requestor.events(right, "IgnoredSetting") == []
    [warning] = requestor.events(request, "IgnoredSetting")
    assert f"{api.NEVER_EXPIRE}=true" in warning


async def test_requests_that_only_wait_delay_no_other(proxied, proxy):
    stalled = proxy.stall(method="PATCH", path="/nodemaintenances/lost-")
    lost = (request_manifest(f"lost-{n}", f"nowhere-{n}") for n in range(20))
    await asyncio.gather(*map(proxied.cluster.create, lost))
    await stalled.hit()
    await proxied.ask("r", "a")
    await proxied.until_phase("r", "Ready")


async def test_a_turn_does_not_rewrite_all_of_a_nodes_many_requests(requestor):
    await requestor.ask("first", "a")
    await handed_over(requestor, "first")
    names = [f"r{n:02}" for n in range(30)]
    for name in names:
        await requestor.ask(name, "a")
    last = await requestor.until_phase(names[-1], "Pending", "its turn among the many requests")
    await requestor.withdraw("first")
    await handed_over(requestor, names[0])
    assert requestor.request(names[-1]).resource_version == last.resource_version
