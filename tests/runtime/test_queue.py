"""The workqueue, on a virtual clock."""

import asyncio
from contextlib import closing
from itertools import count

import looptime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rbln_operator.runtime import Backoff
from rbln_operator.runtime._queue import LOW_PRIORITY, WorkQueue
from rbln_operator.telemetry import Metrics
from tests.runtime.scripted import now

virtual = pytest.mark.looptime


async def take(queue):
    key, _ = await queue.get()
    queue.done(key)
    return key


async def drain(queue):
    return [await take(queue) for _ in range(len(queue))]


async def wait_of_a_retry(queue, key="a"):
    start = now()
    queue.retry(key)
    await take(queue)
    return now() - start


async def test_keys_run_once_each_by_priority_and_then_in_order():
    queue = WorkQueue()
    for key, priority in [("low", -1), ("a", 0), ("b", 0), ("a", 0), ("high", 1), ("b", -5)]:
        queue.add(key, priority=priority)
    assert await drain(queue) == ["high", "a", "b", "low"]


async def test_a_key_added_while_it_runs_runs_once_more_and_blocks_no_other():
    queue = WorkQueue()
    queue.add("a")
    await queue.get()
    for key in "aaab":
        queue.add(key)
    assert await drain(queue) == ["b"]
    queue.done("a")
    assert await drain(queue) == ["a"]
    assert len(queue) == 0


@virtual
@pytest.mark.parametrize(("first", "second", "due"), [(5, 9, 5), (9, 5, 5), (9, 0, 0), (0, 9, 0)])
@pytest.mark.parametrize("priorities", [(1, 7), (7, 1)])
async def test_the_sooner_time_and_the_higher_priority_win(first, second, due, priorities):
    queue, start = WorkQueue(), now()
    queue.add("a", after=first, priority=priorities[0])
    queue.add("a", after=second, priority=priorities[1])
    assert await queue.get() == ("a", 7)
    assert now() - start == pytest.approx(due)
    queue.done("a")
    await asyncio.sleep(100)
    assert len(queue) == 0


async def test_a_delayed_key_comes_due_in_the_midst_of_a_burst_of_adds():
    queue = WorkQueue()
    async with asyncio.timeout(10):
        while not len(queue):
            queue.add("a", after=0.01)
            await asyncio.sleep(0)
    assert await drain(queue) == ["a"]


@virtual
async def test_the_retry_delay_doubles_from_five_milliseconds_to_a_thousand_seconds():
    queue = WorkQueue()
    waits = [await wait_of_a_retry(queue) for _ in range(20)]
    assert waits == pytest.approx([min(0.005 * 2**n, 1000) for n in range(20)])
    assert await wait_of_a_retry(queue, "another") == pytest.approx(0.005)


@virtual
async def test_thousands_of_failures_do_not_overflow_the_delay():
    queue = WorkQueue()
    for _ in range(3000):
        queue.retry("a")
    await take(queue)
    assert await wait_of_a_retry(queue) == pytest.approx(1000)


@virtual
async def test_forgetting_starts_the_delay_over_and_dequeues_nothing():
    queue = WorkQueue()
    for _ in range(5):
        queue.retry("a")
    queue.forget("a")
    assert await take(queue) == "a"
    assert await wait_of_a_retry(queue) == pytest.approx(0.005)


@virtual
async def test_a_shared_rate_holds_back_retries_after_the_burst_but_never_events():
    queue, start = WorkQueue(backoff=Backoff(per_second=10, burst=100)), now()
    for key in range(110):
        queue.retry(key)
    queue.add("event")
    times = {await take(queue): now() - start for _ in range(111)}
    assert times["event"] == 0
    assert [times[key] for key in range(100)] == pytest.approx([0.005] * 100)
    assert [times[key] for key in range(100, 110)] == pytest.approx([n / 10 for n in range(1, 11)])


async def test_start_up_keys_all_run_while_fresh_keys_requeue_without_pause():
    queue = WorkQueue()
    for key in range(2000):
        queue.add(key, priority=LOW_PRIORITY)
    for key in "abc":
        queue.add(key)
    order = []
    for _ in range(20_000):
        order.append(key := await take(queue))
        if isinstance(key, str):
            queue.add(key)
    assert order[:9] == list("abcabcabc")
    assert order[9::10] == list(range(2000))


@virtual
async def test_closing_drops_keys_ignores_adds_and_sends_every_worker_home():
    idle, busy = WorkQueue(), WorkQueue()
    workers = [asyncio.create_task(idle.get()) for _ in range(3)]
    busy.add("running")
    await busy.get()
    for key, after in [("running", 0), ("ready", 0), ("delayed", 5)]:
        busy.add(key, after=after)
    await asyncio.sleep(1)

    idle.close()
    busy.close()
    busy.add("late")
    busy.done("running")
    await asyncio.sleep(10)

    assert await asyncio.gather(*workers) == [None] * 3
    assert (len(busy), await busy.get()) == (0, None)


@virtual
async def test_a_worker_cancelled_as_it_is_woken_loses_no_key():
    queue = WorkQueue()
    first, second = (asyncio.create_task(queue.get()) for _ in range(2))
    await asyncio.sleep(1)
    queue.add("a")
    first.cancel()
    assert await asyncio.wait_for(second, 1) == ("a", 0)


@virtual
async def test_metrics_show_depth_waits_and_unfinished_work():
    metrics = Metrics()
    queue = WorkQueue("q", metrics=metrics)

    def value(name, **labels):
        labels |= {"name": "q", "controller": "q"}
        return metrics.registry.get_sample_value(f"workqueue_{name}", labels)

    queue.add("low", priority=LOW_PRIORITY)
    queue.add("later", after=100)
    for key in "ab":
        queue.add(key)
        await asyncio.sleep(1)
        await queue.get()
    await asyncio.sleep(2)
    assert (value("depth", priority="0"), value("depth", priority="-100")) == (0, 1)
    assert (value("adds_total"), value("retries_total")) == (3, 1)
    assert value("queue_duration_seconds_sum") == 2
    assert value("unfinished_work_seconds") == 5
    assert value("longest_running_processor_seconds") == 3
    queue.done("a")
    assert value("work_duration_seconds_sum") == 3


class Model:
    """The queue at its plainest: one wish per key, ready once it is due and not running."""

    def __init__(self):
        self.time, self.overtakes, self.turns = 0, 0, count()
        self.due, self.priority, self.turn, self.running = {}, {}, {}, []

    def add(self, key, priority, after):
        if key in self.turn and priority > self.priority[key]:
            self.turn[key] = next(self.turns)
        self.due[key] = min(self.due.get(key, float("inf")), self.time + after)
        self.priority[key] = max(self.priority.get(key, priority), priority)

    def settle(self):
        for key in sorted(self.due, key=self.due.get):
            if self.due[key] <= self.time and key not in self.running and key not in self.turn:
                self.turn[key] = next(self.turns)

    def get(self):
        oldest = min(self.turn, key=self.turn.get)
        best = min(self.turn, key=lambda key: (-self.priority[key], self.turn[key]))
        key = oldest if self.overtakes == 9 else best
        self.overtakes = 0 if key == oldest else self.overtakes + 1
        self.running.append(key)
        del self.due[key], self.turn[key]
        return key, self.priority.pop(key)


STEPS = st.one_of(
    st.tuples(st.just("add"), st.integers(0, 5), st.integers(-1, 1), st.sampled_from([0, 0, 1, 4])),
    st.tuples(st.just("get")),
    st.tuples(st.just("done"), st.integers(0, 5)),
    st.tuples(st.just("wait"), st.integers(1, 3)),
)


async def compare_with_the_model(steps):
    queue, model = WorkQueue(), Model()
    for step in steps:
        match step:
            case "add", key, priority, after:
                # Timers for one instant fire in no set order, so each key has its own instants.
                after = after and after - (key + 1) / 8
                queue.add(key, priority=priority, after=after)
                model.add(key, priority, after)
            case ("get",) if model.turn:
                assert await queue.get() == model.get()
            case "done", which if model.running:
                queue.done(model.running.pop(which % len(model.running)))
            case "wait", seconds:
                await asyncio.sleep(seconds)
                model.time += seconds
        model.settle()
        assert len(queue) == len(model.turn)
    while model.turn:
        assert await queue.get() == model.get()


@settings(derandomize=True, database=None, deadline=None, max_examples=100)
@given(st.lists(STEPS, min_size=20, max_size=80))
def test_the_queue_does_what_a_plain_model_does(steps):
    with closing(looptime.patch_event_loop(asyncio.new_event_loop())) as loop:
        loop.run_until_complete(compare_with_the_model(steps))
