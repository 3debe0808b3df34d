from datetime import datetime
from typing import Annotated, Literal

from attrs import frozen

from rbln_operator import Resource
from rbln_operator.kube import Schema
from rbln_operator.webhooks import Conversion, Versions

from .kinds import JobSpec

Count = Annotated[int, Schema(minimum=0, maximum=100)]
Overlap = Literal["Allow", "Wait", "Replace"]
ZONE = "jobs.example/time-zone"


@frozen
class History:
    succeeded: Count = 3
    failed: Count = 1


@frozen(kw_only=True)
class ScheduleSpec:
    cron: str
    time_zone: str = ""
    overlap: Overlap = "Wait"
    """What to do when a Job is due and an earlier one still runs."""
    history: History = History()
    """How many finished Jobs to keep."""
    job: JobSpec


@frozen
class ScheduleStatus:
    last_due: datetime | None = None
    running: int = 0


class Schedule(Resource, api_version="jobs.example/v2"):
    spec: ScheduleSpec
    status: ScheduleStatus = ScheduleStatus()


@frozen(kw_only=True)
class SpecV1:
    cron: str
    overlap: Overlap = "Wait"
    keep_succeeded: Count = 3
    keep_failed: Count = 1
    job: JobSpec


class ScheduleV1(Resource, api_version="jobs.example/v1", kind="Schedule"):
    spec: SpecV1
    status: ScheduleStatus = ScheduleStatus()


def to_v2(old: ScheduleV1) -> Schedule:
    spec = ScheduleSpec(
        cron=old.spec.cron,
        time_zone=old.annotations.get(ZONE, ""),
        overlap=old.spec.overlap,
        history=History(old.spec.keep_succeeded, old.spec.keep_failed),
        job=old.spec.job,
    )
    return Schedule(old.key, annotations={ZONE: ""}, spec=spec, status=old.status)


def to_v1(new: Schedule) -> ScheduleV1:
    spec = SpecV1(
        cron=new.spec.cron,
        overlap=new.spec.overlap,
        keep_succeeded=new.spec.history.succeeded,
        keep_failed=new.spec.history.failed,
        job=new.spec.job,
    )
    return ScheduleV1(new.key, annotations={ZONE: new.spec.time_zone}, spec=spec, status=new.status)


versions = Versions(Schedule, Conversion(ScheduleV1, to_hub=to_v2, from_hub=to_v1))
