import json
from datetime import UTC, datetime, timedelta
from typing import Any

import pytest
from attrs import evolve
from scheduler import kinds
from scheduler.api import (
    History,
    Schedule,
    ScheduleSpec,
    ScheduleStatus,
    ScheduleV1,
    SpecV1,
    versions,
)
from scheduler.app import LABEL, around, controller, operator, validate
from scheduler.kinds import Job

from rbln_operator import Key, View
from rbln_operator.kube import ApiError, Owner
from rbln_operator.testing import Cluster, check_round_trip, reconcile_once
from rbln_operator.webhooks import Admission, Denied

KEY = Key("default", "report")
POD = kinds.PodSpec(containers=[kinds.Container(name="main", image="localhost/report:1")])
JOB = kinds.JobSpec(template=kinds.PodTemplateSpec(spec=POD))
YEARLY = ScheduleSpec(cron="0 0 1 1 *", job=JOB)
LONG_AGO = datetime(2020, 1, 1, tzinfo=UTC)


def schedule(**changes: Any) -> Schedule:
    return Schedule(KEY, uid="ours", creation_time=LONG_AGO, spec=evolve(YEARLY, **changes))


def job(number: int, end: str = "") -> Job:
    conditions = [kinds.JobCondition(type=end, status="True")] if end else []
    return Job(
        Key("default", f"report-{number}"),
        labels={LABEL: "report"},
        owners=(Owner(Schedule.api_version, "Schedule", "report", "ours", controller=True),),
        status=kinds.JobStatus(conditions=conditions),
    )


@pytest.mark.parametrize(
    ("overlap", "verbs", "running"),
    [("Allow", ["create"], 2), ("Replace", ["delete", "create"], 1), ("Wait", [], 1)],
)
async def test_a_job_is_due_while_one_runs(overlap: str, verbs: list[str], running: int) -> None:
    done = await reconcile_once(controller, schedule(overlap=overlap), given=[job(1)])
    *writes, status = done.writes
    assert [each.verb for each in writes] == verbs
    assert status.body["status"]["running"] == running
    assert ("lastDue" in status.body["status"]) == bool(verbs)


async def test_only_the_newest_finished_jobs_are_kept() -> None:
    ends = ["Complete", "Failed", "Complete", "Failed", "Complete"]
    settled = schedule(history=History(2, 1)).replace(status=ScheduleStatus(datetime.now(UTC)))
    done = await reconcile_once(controller, settled, given=map(job, range(5), ends))
    assert [(each.verb, each.key.name) for each in done.writes] == [
        ("delete", "report-0"),
        ("delete", "report-1"),
    ]
    assert done.requeue and done.requeue.after  # noqa: PT018


def test_a_time_is_due_from_its_very_second_and_in_its_zone() -> None:
    daily = evolve(YEARLY, cron="0 9 * * *", time_zone="Asia/Seoul")
    nine, day = datetime(2030, 5, 1, tzinfo=UTC), timedelta(days=1)
    assert around(daily, nine) == (nine, nine + day)
    assert around(daily, nine - timedelta(microseconds=1)) == (nine - day, nine)


@pytest.mark.parametrize("cron", ["30 2 * * *", "15,45 2 * * *", "*/20 * * * *", "0 3 * * *"])
@pytest.mark.parametrize("night", [(3, 28), (10, 31)])
def test_time_goes_on_when_the_clocks_change(cron: str, night: tuple[int, int]) -> None:
    spec = evolve(YEARLY, cron=cron, time_zone="Europe/Berlin")
    midnight = datetime(2027, *night, tzinfo=UTC)
    due, upcoming = around(spec, midnight)
    for now in (
        midnight + timedelta(seconds=s) for m in range(1, 181) for s in (60 * m - 1, 60 * m)
    ):
        expected = upcoming if upcoming <= now else due
        due, upcoming = around(spec, now)
        assert expected == due <= now < upcoming


@pytest.mark.parametrize(
    ("changes", "why"),
    [
        ({"cron": "daily"}, "spec.cron"),
        ({"cron": "0 0 30 2 *"}, "spec.cron"),
        ({"time_zone": "KST"}, "no zone"),
    ],
)
async def test_what_could_never_run_is_refused(changes: dict[str, str], why: str) -> None:
    with pytest.raises(Denied, match=why):
        await validate(Admission(schedule(**changes)))


def test_each_version_survives_the_other() -> None:
    check_round_trip(versions, examples=20)


async def test_jobs_run_and_are_pruned_under_its_own_rights(cluster: Cluster) -> None:
    jobs, mark = View(Job, labels=LABEL), cluster.control_plane.audit.mark()
    async with cluster.running(operator), cluster.mirror(jobs) as seen:
        with pytest.raises(ApiError, match=r"spec\.cron"):
            await cluster.create(ScheduleV1(KEY, spec=SpecV1(cron="daily", job=JOB)))
        # With six fields, cronsim counts seconds.
        old = SpecV1(cron="* * * * * *", keep_failed=1, job=JOB)
        created = await cluster.create(ScheduleV1(KEY, spec=old))

        [first] = await seen.until(lambda: seen.all(jobs))
        assert first.spec and first.spec.template.spec  # noqa: PT018
        assert first.spec.template.spec.restart_policy == "OnFailure"
        await cluster.patch(first, {"spec": {"activeDeadlineSeconds": 1}})
        [second] = await seen.until(
            lambda: [each for each in seen.all(jobs) if each.key != first.key]
        )
        await cluster.patch(second, {"spec": {"activeDeadlineSeconds": 1}})
        await cluster.wait_until_gone(first)

        await cluster.delete(created)
        await seen.until(lambda: not seen.all(jobs))
    account = "system:serviceaccount:scheduler:scheduler"
    requests = cluster.control_plane.audit.requests(user=account, since=mark)
    assert {"create", "delete"} <= {each.verb for each in requests if each.resource == "jobs"}
    assert [each for each in requests if each.code == 403] == []


async def test_the_old_version_can_be_applied_again_and_again(cluster: Cluster) -> None:
    """Server-side apply has parts of the object converted, once both versions have a writer."""

    async def apply(**spec: object) -> Schedule:
        manifest = ScheduleV1(KEY, spec=SpecV1(cron=YEARLY.cron, job=JOB)).to_manifest()
        manifest["spec"] = {"cron": YEARLY.cron, "job": manifest["spec"]["job"], **spec}
        del manifest["status"]
        await cluster.kubectl("apply", "--server-side", "-f-", stdin=json.dumps(manifest))
        return await cluster.wait_for(Schedule, KEY)

    async with cluster.running(operator):
        first = await apply(keepFailed=7, overlap="Allow")
        await cluster.patch(first, {"spec": {"timeZone": "Asia/Seoul"}})
        assert (await apply(keepFailed=8, overlap="Allow")).spec.history.failed == 8
        spec = (await apply()).spec
    assert (spec.history, spec.overlap, spec.time_zone) == (History(), "Wait", "Asia/Seoul")
