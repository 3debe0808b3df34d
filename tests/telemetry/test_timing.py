import pytest
from prometheus_client import CollectorRegistry, generate_latest

from rbln_operator import Key
from rbln_operator.kinds import Node
from rbln_operator.nodes import Edit
from rbln_operator.rollout import Keys, State
from rbln_operator.rollout._status.metrics import Telemetry, Trail
from rbln_operator.telemetry._traces import tracing
from tests.telemetry.scraping import series
from tests.telemetry.tools import collecting

KEYS = Keys.with_prefix("example.com/upgrade")


class Upgrade:
    """One node, moved by hand on a clock of its own."""

    def __init__(self, state=State.QUEUED, **annotations):
        self.now = 1000.0
        self.node = Node(Key("", "n"), labels={KEYS.state: state}, annotations=annotations)
        self.restart()

    def restart(self):
        self.telemetry = Telemetry(KEYS, lambda: self.now)

    def enter(self, state, *, after=0):
        self.now += after
        with self.telemetry.timing(self.node, Edit(labels={KEYS.state: state}), "") as edit:
            self.node = edit.applied_to(self.node)

    def collect(self):
        return self.telemetry.collect("c", None, {}, {})

    def seconds(self, of):
        (registry := CollectorRegistry()).register(self)
        sums = series(generate_latest(registry).decode(), f"rbln_operator_rollout_{of}_seconds_sum")
        return {label: value for (_, label), value in sums.items() if value}


@pytest.fixture
async def collector(monkeypatch):
    async with collecting() as started:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", started.url)
        yield started


def test_without_tracing_steps_are_timed_and_the_node_gets_no_annotation():
    upgrade = Upgrade()
    upgrade.enter(State.CORDON, after=500)
    upgrade.enter(State.EVICTION, after=1)
    assert upgrade.node.annotations == {}
    upgrade.enter(State.EVICTION, after=10)
    upgrade.enter(State.SKIPPED, after=20)
    assert upgrade.seconds("step") == {State.CORDON: 1, State.EVICTION: 30}
    assert upgrade.seconds("node") == {"skipped": 31}


def test_what_began_before_a_restart_is_not_reported_as_shorter_than_it_was():
    upgrade = Upgrade(State.RESTART)
    upgrade.enter(State.VALIDATION, after=5)
    upgrade.enter(State.DONE, after=7)
    assert (upgrade.seconds("step"), upgrade.seconds("node")) == ({State.VALIDATION: 7}, {})


def test_a_node_is_counted_though_its_watch_outran_the_answer_to_its_admission():
    upgrade = Upgrade()
    admit = Edit(labels={KEYS.state: State.CORDON})
    with upgrade.telemetry.timing(upgrade.node, admit, "") as edit:
        upgrade.node = edit.applied_to(upgrade.node)
        upgrade.enter(State.RESTART, after=1)
    upgrade.enter(State.FAILED, after=2)
    assert upgrade.seconds("step") == {State.CORDON: 1, State.RESTART: 2}
    assert upgrade.seconds("node") == {"failed": 3}


def test_a_write_that_fails_counts_nothing():
    upgrade = Upgrade()
    upgrade.enter(State.CORDON)
    upgrade.now += 1
    done = Edit(labels={KEYS.state: State.DONE})
    with pytest.raises(TimeoutError), upgrade.telemetry.timing(upgrade.node, done, ""):
        raise TimeoutError
    upgrade.enter(State.DONE, after=1)
    assert upgrade.seconds("node") == {"done": 2}


async def test_a_node_that_goes_to_and_fro_keeps_a_bounded_trail_over_restarts(collector):
    upgrade = Upgrade()
    async with tracing("service"):
        upgrade.enter(State.CORDON)
        for state in [State.EVICTION, State.RESTART] * 50:
            upgrade.restart()
            upgrade.enter(state, after=1)
        assert len(upgrade.node.annotations[KEYS.trace]) < 1000
        upgrade.enter(State.QUEUED, after=1)
    assert upgrade.node.annotations == {}
    assert upgrade.seconds("node") == {"abandoned": 101}
    [root] = await collector.until(lambda: collector.named("upgrade"))
    assert len(collector.children(root)) == 24


@pytest.mark.parametrize("text", ["", "junk", "0" * 32, f"{'a' * 32} upgrade-done@1", "a b@c"])
def test_an_unreadable_or_leftover_trail_goes_with_the_next_write(text):
    upgrade = Upgrade(State.RESTART, **{KEYS.trace: text})
    upgrade.enter(State.VALIDATION)
    assert (Trail.parse(text), upgrade.node.annotations) == (None, {})
