"""The election's timing and its races, on a virtual clock."""

import asyncio
import re
from contextlib import suppress
from random import Random

import pytest

from rbln_operator.kube import Conflict, ConnectionFailed
from rbln_operator.runtime import Election, LeadershipLost
from rbln_operator.runtime._election import Elector
from rbln_operator.telemetry import Metrics
from tests.runtime.scripted import LEASE, Lock, ScriptedClient, forever, now, raising

pytestmark = pytest.mark.looptime

CUT = ConnectionFailed("cut")


class Candidate:
    """Campaigns and then holds, and notes when each ended."""

    def __init__(self, lock, seed):
        self.client, self.metrics = ScriptedClient(lock), Metrics()
        self.restores = []
        self.elector = Elector(
            Election(LEASE.name),
            self.client,
            self.metrics,
            Random(seed),
            on_restore=lambda: self.restores.append(now()),
        )
        self.led_at = self.lost_at = self.loss = None
        self.task = asyncio.create_task(self._run())

    async def _run(self):
        await self.elector.acquire()
        self.led_at = now()
        try:
            await self.elector.hold()
        except LeadershipLost as loss:
            self.lost_at, self.loss = round(now(), 2), str(loss)

    @property
    def may_write(self):
        try:
            self.elector.check()
        except LeadershipLost:
            return False
        return True

    def metric(self, name):
        return self.metrics.registry.get_sample_value(f"leader_election_{name}", {"name": "lock"})

    def lose_the_network(self):
        self.client.before = dict.fromkeys(("get", "create", "update"), forever)

    async def stop(self):
        self.task.cancel()
        await asyncio.wait([self.task])
        await self.elector.release()


@pytest.fixture
def lock():
    return Lock()


@pytest.fixture
async def candidate(lock):
    started = []

    def start():
        started.append(Candidate(lock, seed=len(started)))
        return started[-1]

    yield start
    for each in started:
        each.task.cancel()
        with suppress(asyncio.CancelledError):
            await each.task


@pytest.mark.parametrize(
    "times", [{"duration": 10}, {"renew_deadline": 2.4}, {"retry_period": 0}], ids=str
)
async def test_times_that_leave_no_margin_are_refused(times):
    with pytest.raises(ValueError, match="duration > renew_deadline"):
        Election("lock", **times)


async def test_an_absent_lease_is_created_and_renewed_with_one_write_every_two_seconds(
    lock, candidate
):
    leader = candidate()
    await asyncio.sleep(7)
    assert leader.client.calls == [(0, "create"), (2, "update"), (4, "update"), (6, "update")]
    (_, first), *_, (_, last) = lock.history
    assert (last.acquire_time, last.lease_transitions) == (first.acquire_time, 0)
    assert last.renew_time > first.renew_time
    assert re.fullmatch(r"[-\d]{10}T[:\d]{8}\.\d{6}Z", last.renew_time)
    assert (last.lease_duration_seconds, leader.metric("master_status")) == (15, 1)


@pytest.mark.parametrize("holder", ["", None])
async def test_a_lease_without_a_holder_is_taken_at_once(lock, candidate, holder):
    lock.write(holder, lease_transitions=4)
    leader = candidate()
    await asyncio.sleep(1)
    assert (leader.led_at, lock.lease.spec.lease_transitions) == (0, 5)


@pytest.mark.parametrize("year", [1999, 2999])
@pytest.mark.parametrize("duration", [5, 60])
async def test_a_holder_gets_its_own_duration_from_first_sight_whatever_its_clock_says(
    lock, candidate, year, duration
):
    lock.write("rival", duration, renew_time=f"{year}-01-01T00:00:00.000000Z")
    await asyncio.sleep(100)
    standby = candidate()
    await asyncio.sleep(100)
    assert standby.led_at == 100 + duration


async def test_only_a_change_to_the_record_starts_the_wait_over(lock, candidate):
    lock.write("rival", renew_time="first")
    standby = candidate()
    for _ in range(2):
        await asyncio.sleep(10)
        lock.write("rival", renew_time="second")
    await asyncio.sleep(20)
    assert standby.led_at == 25


async def test_a_standby_asks_nothing_and_takes_over_the_moment_the_lease_is_released(
    lock, candidate
):
    leader = candidate()
    await asyncio.sleep(1)
    standby = candidate()
    await asyncio.sleep(1000)
    assert (standby.client.calls, standby.may_write) == ([], False)

    await leader.stop()
    await asyncio.sleep(1)
    assert (standby.led_at, standby.may_write, leader.may_write) == (1001, True, False)
    assert (leader.metric("master_status"), lock.watches) == (0, [])


async def test_of_several_racers_one_wins(candidate):
    racers = [candidate() for _ in range(5)]
    await asyncio.sleep(100)
    assert sum(racer.led_at is not None for racer in racers) == 1


@pytest.mark.parametrize("fault", [forever, raising(CUT)], ids=["silence", "errors"])
async def test_a_leader_that_is_cut_off_gives_up_three_seconds_before_a_rival_acts(
    candidate, fault
):
    leader = candidate()
    await asyncio.sleep(1)
    standby = candidate()
    await asyncio.sleep(10)
    leader.client.before = {"update": fault, "get": fault}
    await asyncio.sleep(30)
    assert (leader.lost_at, standby.led_at) == (10 + 12, 10 + 15)
    assert (leader.may_write, leader.metric("master_status")) == (False, 0)


async def test_the_deadline_counts_from_when_a_renewal_was_sent(candidate):
    leader = candidate()
    leader.client.after["update"] = lambda: asyncio.sleep(4)
    await asyncio.sleep(7)
    leader.lose_the_network()
    await asyncio.sleep(30)
    assert leader.lost_at == 2 + 12


async def test_an_outage_shorter_than_the_deadline_costs_nothing(candidate):
    leader = candidate()
    leader.client.before = {"update": raising(CUT, times=4), "get": raising(CUT, times=4)}
    await asyncio.sleep(100)
    assert leader.may_write


async def test_a_renewal_whose_answer_was_lost_is_read_and_made_again(candidate):
    leader = candidate()
    leader.client.after["update"] = raising(CUT, times=1)
    await asyncio.sleep(5)
    assert leader.client.calls[1:] == [(2, "update"), (2, "get"), (2, "update"), (4, "update")]
    assert leader.metric("slowpath_total") == 1


async def test_a_leader_that_finds_another_holder_stops_at_once_and_leaves_it_be(lock, candidate):
    leader = candidate()
    await asyncio.sleep(1)
    lock.write("usurper")
    await asyncio.sleep(2)
    assert (leader.lost_at, leader.loss) == (2, "lost the Lease default/lock to usurper")
    assert not leader.may_write
    await leader.stop()
    assert lock.holder == "usurper"


async def test_a_lease_deleted_under_a_live_leader_stays_that_leaders(lock, candidate):
    leader = candidate()
    await asyncio.sleep(1)
    standby = candidate()
    await asyncio.sleep(4)
    lock.delete()
    await asyncio.sleep(100)
    assert (leader.may_write, standby.led_at) == (True, None)


async def test_a_deleted_lease_is_taken_once_its_holder_must_have_given_up(lock, candidate):
    leader = candidate()
    await asyncio.sleep(1)
    standby = candidate()
    await asyncio.sleep(4)
    leader.lose_the_network()
    lock.delete()
    await asyncio.sleep(100)
    assert (leader.lost_at, standby.led_at) == (4 + 12, 5 + 15)


async def test_a_standby_whose_watch_lags_and_then_replays_never_takes_a_live_lease(
    lock, candidate
):
    lock.write("rival")
    standby = candidate()
    await asyncio.sleep(1)
    standby.client.watch_flows.clear()
    lock.write("")
    leader = candidate()
    await asyncio.sleep(100)
    assert len(standby.client.calls) == 2 * 6  # a refused write and a read, once a duration

    standby.client.watch_flows.set()
    await asyncio.sleep(100)
    assert (leader.may_write, standby.led_at) == (True, None)


async def test_a_slow_read_does_not_hide_a_release_that_the_watch_has_shown(lock, candidate):
    async def rival_is_quicker():
        del standby.client.before["update"]
        lock.write("rival")

    async def rival_releases_while_the_answer_travels():
        lock.write("")
        await asyncio.sleep(1)

    lock.write("")
    standby = candidate()
    standby.client.before["update"] = rival_is_quicker
    standby.client.after["get"] = rival_releases_while_the_answer_travels
    await asyncio.sleep(30)
    assert standby.led_at == 1


@pytest.mark.parametrize("error", [CUT, Conflict({})])
async def test_a_claim_that_keeps_failing_is_tried_at_a_jittered_pace(lock, candidate, error):
    lock.write("")
    standby = candidate()
    standby.client.before["update"] = raising(error, times=20)
    await asyncio.sleep(100)
    tries = [time for time, verb in standby.client.calls if verb == "update"]
    gaps = [tries[n + 1] - tries[n] for n in range(20)]
    assert 2 <= min(gaps) < max(gaps) <= 4.4
    assert standby.may_write


async def test_a_claim_whose_answer_was_lost_needs_no_expiry(lock, candidate):
    leader = candidate()
    leader.client.after["create"] = raising(CUT)
    await asyncio.sleep(5)
    assert (leader.may_write, lock.lease.spec.lease_transitions) == (True, 0)


async def test_a_stop_during_the_claim_gives_back_what_may_have_been_stored(lock, candidate):
    leader = candidate()
    leader.client.after["create"] = forever
    await asyncio.sleep(1)
    assert lock.holder == leader.elector.identity
    await leader.stop()
    assert lock.holder == ""


@pytest.mark.parametrize("turns", range(12))
async def test_a_stop_is_heard_at_any_instant_of_a_takeover(lock, candidate, turns):
    lock.write("rival")
    standby = candidate()
    await asyncio.sleep(1)
    lock.write("")
    for _ in range(turns):
        await asyncio.sleep(0)
    await asyncio.wait_for(standby.stop(), 1)
    assert (lock.holder, lock.watches) == ("", [])


async def test_a_release_gives_up_on_a_silent_server(candidate):
    leader = candidate()
    await asyncio.sleep(1)
    leader.lose_the_network()
    await asyncio.wait_for(leader.stop(), 60)
    assert now() == 1 + 5


@pytest.mark.parametrize("seed", range(5))
async def test_no_two_candidates_may_ever_write_at_once(candidate, seed):
    random, alive, leaders = Random(seed), [], set()

    def flaky(mood):
        async def step():
            await asyncio.sleep(random.expovariate(1 / mood))
            if random.random() < mood / 10:
                raise CUT

        return step

    for _ in range(1000):
        alive = [each for each in alive if not each.task.done()]
        alive += [candidate() for _ in range(3 - len(alive))]
        victim, luck = random.choice(alive), random.random()
        if luck < 0.05:
            steps = dict.fromkeys(("get", "create", "update"), flaky(random.choice([0.1, 1, 6])))
            victim.client.before = victim.client.after = steps
        elif luck < 0.08:
            random.choice([victim.client.watch_flows.set, victim.client.watch_flows.clear])()
        elif luck < 0.1:
            await victim.stop()
        await asyncio.sleep(0.5)
        writers = [each for each in alive if each.may_write]
        assert len(writers) <= 1
        leaders.update(writers)
    assert len(leaders) > 1


async def test_a_lease_that_is_set_back_tells_of_a_restore_and_its_holder_leads_on(lock, candidate):
    leader = candidate()
    await asyncio.sleep(1)
    backup = lock.lease
    await asyncio.sleep(20)
    leader.client.after["update"] = raising(CUT, times=1)  # this too makes it read the Lease
    await asyncio.sleep(20)
    assert not leader.restores
    lock.lease = backup
    await asyncio.sleep(20)
    assert (len(leader.restores), leader.may_write) == (1, True)
