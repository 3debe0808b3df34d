from contextlib import suppress
from datetime import UTC, datetime
from zoneinfo import ZoneInfo, available_timezones

from attrs import evolve
from cronsim import CronSim, CronSimError

from rbln_operator import Context, Controller, Index, Key, Operator, Requeue, View, owned_by
from rbln_operator.kube import AlreadyExists
from rbln_operator.webhooks import Admission, Defaulter, Denied, Validator

from .api import Schedule, ScheduleSpec, ScheduleStatus, versions
from .kinds import Job

LABEL = "jobs.example/schedule"
LONGEST_NAME = 52  # with a hyphen and ten digits, a Job's name still fits in a label
ZONES = available_timezones()
JOBS = View(Job, labels=LABEL)
JOBS_BY_OWNER = Index(JOBS, lambda job: [owner.uid for owner in job.owners])


def around(spec: ScheduleSpec, now: datetime) -> tuple[datetime, datetime]:
    """The latest time that was due, and the next. Of several missed runs, one is made up for."""
    # In an hour that the clocks repeat, count from its first pass.
    local = now.astimezone(ZoneInfo(spec.time_zone or "UTC")).replace(microsecond=0, fold=0)
    later = CronSim(spec.cron, due := next(CronSim(spec.cron, local, reverse=True)))
    while (upcoming := next(later).astimezone(UTC)) <= now:
        due = upcoming
    return due.astimezone(UTC), upcoming


def outcome(job: Job) -> str:
    conditions = job.status.conditions if job.status else ()
    ends = (c.type for c in conditions if c.type in ("Complete", "Failed") and c.status == "True")
    return next(ends, "")


async def reconcile(schedule: Schedule, ctx: Context) -> Requeue | None:
    if schedule.terminating:
        return None
    spec, now, last = schedule.spec, datetime.now(UTC), schedule.status.last_due
    jobs = [job for job in ctx.cache.find(JOBS_BY_OWNER, schedule.uid) if not job.terminating]
    for end, kept in (("Complete", spec.history.succeeded), ("Failed", spec.history.failed)):
        for job in [job for job in reversed(jobs) if outcome(job) == end][kept:]:
            await ctx.client.delete(job)

    due, upcoming = around(spec, now)
    # The name is the time, so that a reconcile that is repeated starts no second Job.
    key = Key(schedule.namespace, f"{schedule.name}-{int(due.timestamp())}")
    running = {job.key: job for job in jobs if not outcome(job)}
    earlier = [job for job in running.values() if job.key != key]
    if due > (last or schedule.creation_time or now) and not (earlier and spec.overlap == "Wait"):
        for job in earlier if spec.overlap == "Replace" else ():
            await ctx.client.delete(running.pop(job.key))
        running[key] = Job(key, labels={LABEL: schedule.name}, spec=spec.job)
        with suppress(AlreadyExists):
            await ctx.client.create(owned_by(running[key], schedule))
            ctx.events.normal(schedule, "Started", f"Started the Job {key.name}")
        last = due
    await ctx.set_status(schedule, ScheduleStatus(last, len(running)))
    return Requeue(after=(upcoming - datetime.now(UTC)).total_seconds())


async def default(request: Admission[Schedule]) -> Schedule:
    spec = request.obj.spec
    if (pod := spec.job.template.spec) and not pod.restart_policy:
        template = evolve(spec.job.template, spec=evolve(pod, restart_policy="OnFailure"))
        spec = evolve(spec, job=evolve(spec.job, template=template))
    return request.obj.replace(spec=spec)


async def validate(request: Admission[Schedule]) -> None:
    spec = request.obj.spec
    if request.old and request.old.spec == spec:
        return  # a finalizer must come off even if the rules have changed
    if len(request.obj.name) > LONGEST_NAME:
        raise Denied(f"the name may have {LONGEST_NAME} characters")
    if spec.time_zone and spec.time_zone not in ZONES:
        raise Denied(f"spec.timeZone: {spec.time_zone!r} is no zone, such as Asia/Seoul")
    try:
        around(spec, datetime.now(UTC))
    except (CronSimError, StopIteration) as error:
        raise Denied(f"spec.cron: {str(error) or 'that time never comes'}") from None
    if not spec.history.failed:
        request.warnings.append("failed Jobs are deleted at once, and their logs with them")


controller = Controller(Schedule, reconcile, owns=[JOBS], reads=[JOBS_BY_OWNER])
webhooks = (Defaulter(Schedule, default), Validator(Schedule, validate))
operator = Operator("scheduler", controller, crds=[versions], webhooks=webhooks)
