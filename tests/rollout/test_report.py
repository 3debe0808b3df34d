from datetime import UTC, datetime, timedelta

import pytest

from rbln_operator.nodes import ReasonCode
from rbln_operator.rollout import Awaiting, State
from rbln_operator.rollout._status.conditions import Remark, Survey, WaitGroup

NOW = datetime(2027, 1, 1, tzinfo=UTC)


def survey(now=NOW, lists=None, **counts):
    counts = {State[name.upper()]: count for name, count in counts.items()}
    return Survey(now=now, counts=counts, request_key="a.example/requested", **(lists or {}))


@pytest.mark.parametrize(
    ("counts", "state", "progress", "reasons"),
    [
        ({}, "Complete", "0/0", "NoUpgradeInProgress NoFailedNodes NoSkippedNodes"),
        ({"done": 1, "unknown": 1}, "InProgress", "1/2", "UpgradeInProgress NoFailedNodes NoSkippedNodes"),
        ({"skipped": 2, "uncordon": 1}, "InProgress", "0/3 (2 skipped)", "UpgradeInProgress NoFailedNodes RolloutInProgress"),
        ({"skipped": 1, "done": 3}, "PartiallyComplete", "3/4 (1 skipped)", "NoUpgradeInProgress NoFailedNodes NodesSkipped"),
        ({"failed": 1, "queued": 3}, "Degraded", "0/4", "UpgradeInProgress FailedNodes NoSkippedNodes"),
    ],
)  # fmt: skip
def test_the_counts_decide_the_state_and_the_reasons(counts, state, progress, reasons):
    report = survey(**counts).report(None, generation=7)

    assert (report.progress.state, report.progress.progress) == (state, progress)
    assert [each.reason for each in report.conditions] == [*reasons.split(), "Progressing"]
    holding = {each.reason for each in report.conditions if each.status == "True"}
    assert holding == {"UpgradeInProgress", "FailedNodes", "NodesSkipped"} & set(reasons.split())
    assert {each.observed_generation for each in report.conditions} == {7}


def test_the_time_moves_only_with_a_count_and_half_an_hour_without_is_a_stall():
    first = survey(eviction=1, queued=1).report(None, 1)
    later = NOW + timedelta(seconds=first.valid_for)

    same = survey(later, restart=1, queued=1).report(first.progress, 1)
    moved = survey(later, done=1, cordon=1).report(first.progress, 1)
    blocked = survey(NOW, failed=1, queued=1).report(None, 1)

    assert (first.valid_for, same.progress.last_transition_time) == (1801, NOW)
    assert (same.conditions[3].reason, same.valid_for) == ("NoRecentTransition", None)
    assert (moved.progress.last_transition_time, moved.conditions[3].status) == (later, "False")
    assert blocked.valid_for is None


def test_messages_stay_short_in_the_largest_fleet():
    names = [f"{number}".ljust(253, "n") for number in range(500)]
    remarks = [Remark(name, "x" * 10_000) for name in names]
    lists = dict.fromkeys(("in_flight", "failed", "skipped", "soaking", "halts"), remarks)
    lists["queues"] = [WaitGroup(name * 50, 5000, names) for name in names]

    report = survey(lists=lists, failed=5000, restart=5000, queued=5000).report(None, 1)

    assert max(len(each.message) for each in report.conditions) < 15_000
    assert "and 4995 more" in report.conditions[1].message


def test_the_codes_are_counted_and_are_no_sign_of_progress():
    first = survey(skipped=1, queued=1).report(None, 1).progress
    codes = {
        "reasons": {ReasonCode.IMAGE_PULL: 1, ReasonCode.UNKNOWN: 0},
        "waiting": {Awaiting.PAUSE: 1},
    }

    later = survey(NOW + timedelta(hours=1), codes, skipped=1, queued=1).report(first, 1).progress

    assert (later.reasons, later.waiting) == ({"image-pull": 1}, {"pause": 1})
    assert later.last_transition_time == NOW


def test_an_accelerator_that_cannot_roll_back_says_so_before_and_after_a_failure():
    before = survey(lists={"cannot_roll_back": True}, done=1)
    after = survey(lists={"cannot_roll_back": True, "halts": [Remark("d", "a failed")]}, failed=1)

    stalled = [each.report(None, 1).conditions[3] for each in (before, after)]

    assert [each.reason for each in stalled] == ["Progressing", "CannotRollBack"]
    assert all("Rollback can only halt here" in each.message for each in stalled)


def test_a_daemon_set_that_would_roll_by_itself_is_named():
    stalled = survey(done=1, lists={"rolling": ["warp"]}).report(None, 1).conditions[-1]
    assert (stalled.status, stalled.reason) == ("True", "InvalidUpdateStrategy")
    assert "DaemonSet warp" in stalled.message
