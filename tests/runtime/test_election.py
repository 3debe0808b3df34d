"""Election on a real API server: among ourselves, and against client-go."""

import asyncio
from contextlib import asynccontextmanager
from datetime import datetime

import aiohttp
import pytest

from rbln_operator import Controller, Key, Manager, View
from rbln_operator.kinds import ConfigMap
from rbln_operator.kube import load_connection
from rbln_operator.kube._transport import POOL_SIZE
from rbln_operator.runtime import Election, KeyedController, LeadershipLost, ManagerError
from rbln_operator.runtime._election import Lease, LeaseSpec

KEY = Key("default", "contested")
MAPS = View(ConfigMap, labels="test=election")
# Renewed often, but never expiring during a test.
LASTING = Election(KEY.name, duration=3600, renew_deadline=600, retry_period=0.1)
BRIEF = Election(KEY.name, duration=3, renew_deadline=2.5, retry_period=0.2)


async def nothing(_obj, _ctx):
    pass


def config_map(name):
    return ConfigMap(Key("default", name), labels={"test": "election"})


def identity(manager):
    return manager._elector.identity


@asynccontextmanager
async def records(cluster):
    """Gives a mirror whose `specs` are every state that the Lease has been in."""
    view = View(Lease, namespace=KEY.namespace, fields=f"metadata.name={KEY.name}")
    async with cluster.mirror(view) as seen:
        seen.specs = []
        seen.on_change(view, lambda change: change.new and seen.specs.append(change.new.spec))
        yield seen


def terms(specs):
    """Each (holder, transitions), in order."""
    return list(dict.fromkeys((spec.holder_identity, spec.lease_transitions) for spec in specs))


async def renewals(seen, count):
    enough = len(seen.specs) + count
    await seen.until(lambda: len(seen.specs) >= enough)


def seconds_between(sooner, later):
    return (datetime.fromisoformat(later) - datetime.fromisoformat(sooner)).total_seconds()


async def test_a_standby_is_warm_only_watches_and_takes_over_with_no_expiry(cluster, proxy):
    reconciled = asyncio.Queue()

    async def reconcile(obj, _ctx):
        reconciled.put_nowait(obj)

    subject = await cluster.create(config_map("a"))
    options = {"connection": load_connection(proxy.kubeconfig), "probes": "127.0.0.1:0"}
    async with (
        records(cluster) as seen,
        cluster.running(Controller(MAPS, nothing), lease=LASTING) as leader,
    ):
        await leader.leading.wait()
        async with cluster.running(
            Controller(MAPS, reconcile), lease=LASTING, **options
        ) as standby:
            url = f"http://127.0.0.1:{standby.probe_port}/readyz"
            async with aiohttp.ClientSession() as session, session.get(url) as answer:
                assert answer.status == 200
            assert standby.cache.all(MAPS) == [subject]

            await seen.until(lambda: standby._elector._lease)
            settled = len(proxy.requests)
            await renewals(seen, 5)
            assert [request for request in proxy.requests[settled:] if not request.watch] == []
            assert {request.method for request in proxy.requests} == {"GET"}
            assert reconciled.empty()

            leader.stop()
            assert await reconciled.get() == subject
            assert not any("/configmaps" in r.path for r in proxy.requests[settled:] if not r.watch)
            await seen.until(lambda: seen.specs[-1].holder_identity == identity(standby))
            assert terms(seen.specs) == [(identity(leader), 0), ("", 0), (identity(standby), 1)]
            (released,) = (spec for spec in seen.specs if not spec.holder_identity)
            assert released.lease_duration_seconds == 1


async def test_a_leader_puts_back_a_deleted_lease_and_the_standby_stays_out(cluster):
    idle = Controller(MAPS, nothing)
    async with records(cluster) as seen, cluster.running(idle, lease=LASTING) as leader:
        await leader.leading.wait()
        async with cluster.running(idle, lease=LASTING) as standby:
            await seen.until(lambda: standby._elector._lease)
            await cluster.delete(await cluster.get(Lease, KEY))
            await renewals(seen, 5)
            assert terms(seen.specs) == [(identity(leader), 0)]
            assert not standby.leading.is_set()


async def test_the_lease_is_renewed_while_reconciles_fill_the_connection_pool(cluster, proxy):
    async def hog(key, ctx):
        await asyncio.gather(*(ctx.client.get(ConfigMap, key) for _ in range(POOL_SIZE + 50)))

    controller = KeyedController("hog", hog, watches=[], start_with=[Key("default", "slow")])
    stall = proxy.stall(path="/configmaps/slow")
    options = {"connection": load_connection(proxy.kubeconfig), "stop_timeout": 1}
    async with records(cluster) as seen, cluster.running(controller, lease=LASTING, **options):
        await seen.until(lambda: stall.hits >= POOL_SIZE)
        await renewals(seen, 5)
        assert stall.hits == POOL_SIZE


async def test_no_write_follows_a_lost_lease_even_from_a_reconcile_that_goes_on(cluster):
    started = asyncio.Event()

    async def write_when_cancelled(_key, ctx):
        try:
            started.set()
            await asyncio.Event().wait()
        finally:
            with pytest.raises(LeadershipLost):
                await ctx.client.create(config_map("too-late"))
            started.clear()

    controller = KeyedController("c", write_when_cancelled, watches=[], start_with=[KEY])
    run = asyncio.create_task(
        Manager(controller, connection=cluster.connection, lease=LASTING).run()
    )
    await started.wait()
    await cluster.patch(Lease(KEY), {"spec": {"holderIdentity": "usurper"}})
    with pytest.raises(LeadershipLost, match="to usurper"):
        await run
    assert not started.is_set()
    assert await cluster.list(MAPS) == []
    assert (await cluster.get(Lease, KEY)).spec.holder_identity == "usurper"


async def test_taking_a_lease_keeps_its_labels(cluster):
    await cluster.create(Lease(KEY, labels={"team": "a"}, spec=LeaseSpec(lease_duration_seconds=9)))
    async with cluster.running(Controller(MAPS, nothing), lease=LASTING) as manager:
        await manager.leading.wait()
    assert (await cluster.get(Lease, KEY)).labels == {"team": "a"}


@pytest.mark.parametrize(
    ("election", "cure"),
    [
        (Election("lock", namespace="nowhere"), "create the namespace"),
        (Election("Not_A_Name"), "choose another name"),
    ],
)
async def test_a_lease_that_cannot_exist_fails_the_manager_with_the_cure(cluster, election, cure):
    manager = Manager(Controller(MAPS, nothing), connection=cluster.connection, lease=election)
    with pytest.raises(ManagerError, match=f"^cannot take the Lease .*; {cure}$"):
        await manager.run()


@pytest.fixture
def start_scheduler(control_plane, tmp_path):
    """A client-go contender for the Lease. No pod names it, so it schedules nothing."""
    started = []

    def start():
        config = tmp_path / "scheduler.yaml"
        config.write_text(f"""
            apiVersion: kubescheduler.config.k8s.io/v1
            kind: KubeSchedulerConfiguration
            clientConnection: {{kubeconfig: "{control_plane.kubeconfig_for("contender")}"}}
            profiles: [{{schedulerName: contender}}]
        """)
        flags = [
            f"--config={config}",
            "--secure-port=0",
            f"--leader-elect-resource-name={KEY.name}",
            f"--leader-elect-resource-namespace={KEY.namespace}",
            "--leader-elect-lease-duration=3s",
            "--leader-elect-renew-deadline=2500ms",
            "--leader-elect-retry-period=250ms",
        ]
        binary = control_plane.binary("kube-scheduler")
        started.append(control_plane.spawn([binary, *flags], name="contender"))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


async def test_client_go_and_we_keep_each_other_out_and_take_over_from_each_other(
    cluster, start_scheduler
):
    idle, audit = Controller(MAPS, nothing), cluster.control_plane.audit
    mark = audit.mark()

    def has_been_reading_the_lease():
        return any(r.resource == "leases" for r in audit.requests(user="contender", since=mark))

    async def outlast_the_duration():
        since = seen.specs[-1].renew_time
        await seen.until(lambda: seconds_between(since, seen.specs[-1].renew_time) > 4)

    async with records(cluster) as seen:
        async with cluster.running(idle, lease=BRIEF) as first:
            await first.leading.wait()
            scheduler = start_scheduler()
            await seen.until(has_been_reading_the_lease)
            await outlast_the_duration()
            assert terms(seen.specs) == [(identity(first), 0)]

        await seen.until(lambda: len(terms(seen.specs)) == 3)
        go = seen.specs[-1].holder_identity
        assert terms(seen.specs) == [(identity(first), 0), ("", 0), (go, 1)]

        async with cluster.running(idle, lease=LASTING) as second:
            await outlast_the_duration()
            assert (second.leading.is_set(), scheduler.poll()) == (False, None)

            scheduler.kill()
            await seen.until(lambda: seen.specs[-1].holder_identity == identity(second))
            assert terms(seen.specs)[2:] == [(go, 1), (identity(second), 2)]
            *_, last_of_go = (spec for spec in seen.specs if spec.holder_identity == go)
            assert seconds_between(last_of_go.renew_time, seen.specs[-1].acquire_time) >= 3
