"""The life of an analysis job, and what it does to its scan."""

import logging
from typing import Any

from sqlalchemy import ColumnElement, Connection, insert, select, update

from worker.config.sections import Rule
from worker.config.settings import Settings
from worker.lifecycle import scans
from worker.lifecycle.claims import Machine, due_in, is_due
from worker.lifecycle.leases import backoff_s
from worker.storage.history import NotFoundError
from worker.storage.presence import is_paused
from worker.storage.rows import Job
from worker.storage.states import ACTIVE, JobStatus, Priority, State
from worker.storage.tables import jobs, now

log = logging.getLogger(__name__)

TRANSITIONS = {
    JobStatus.QUEUED: {JobStatus.RUNNING, JobStatus.CANCELLED},
    JobStatus.RUNNING: {JobStatus.QUEUED, JobStatus.ANALYZED, JobStatus.SKIPPED, JobStatus.FAILED, JobStatus.CANCELLED},
    JobStatus.ANALYZED: set(),
    JobStatus.SKIPPED: set(),
    JobStatus.FAILED: set(),
    JobStatus.CANCELLED: set(),
}
JOBS = Machine(jobs, Job, TRANSITIONS)

# How an analysis process tells its supervisor why it ended. The first is set by faulthandler.
EXIT_STALLED, EXIT_OUT_OF_MEMORY = 1, 70


def running_jobs(connection: Connection, which: ColumnElement[bool]) -> list[Job]:
    return list(map(Job.from_row, connection.execute(select(jobs).where(jobs.c.status == JobStatus.RUNNING, which))))


def enqueue(connection: Connection, scan_id: int, rule: Rule) -> None:
    """Takes the place of any job that the scan has: that one would read the old input."""
    priority = scans.lock_scan(connection, scan_id).priority
    cancel_jobs(connection, scan_id)
    if rule.priority == "urgent" and priority != Priority.BACKFILL:
        priority = Priority.URGENT
    connection.execute(insert(jobs), {"slide_id": scan_id, "priority": priority})
    if rule.shadow_model and not rule.skip:
        connection.execute(insert(jobs), {"slide_id": scan_id, "priority": Priority.SHADOW, "shadow": True})
    scans.move(connection, scan_id, State.QUEUED)


def cancel_jobs(connection: Connection, scan_id: int) -> None:
    JOBS.move(connection, jobs.c.slide_id == scan_id, JobStatus.CANCELLED, finished_at=now())


def mark_urgent(connection: Connection, scan_id: int) -> None:
    scans.mark_urgent(connection, scan_id)
    own = jobs.c.slide_id == scan_id, jobs.c.status.in_(ACTIVE), ~jobs.c.shadow
    connection.execute(update(jobs).where(*own).values(priority=Priority.URGENT, published_at=None))


def more_urgent_job(connection: Connection, job_id: int) -> int | None:
    own_priority = select(jobs.c.priority).where(jobs.c.id == job_id, is_due(jobs)).scalar_subquery()
    waiting = select(jobs.c.id).where(is_due(jobs), jobs.c.priority > own_priority)
    return connection.scalar(waiting.order_by(jobs.c.priority.desc(), jobs.c.id).limit(1))  # type: ignore[no-any-return]


def claim_job(connection: Connection, job_id: int, worker: str, lease_s: float) -> Job | None:
    scan_id = connection.scalar(select(jobs.c.slide_id).where(jobs.c.id == job_id, is_due(jobs)))
    if scan_id is None or is_paused(connection):
        return None
    scans.lock_scan(connection, scan_id)
    if (job := JOBS.claim(connection, jobs.c.id == job_id, worker, lease_s)) is None:
        return None
    if not job.shadow:
        scans.move(connection, scan_id, State.RUNNING)
    return job


def renew_job(connection: Connection, job: Job, lease_s: float, progress: float) -> bool:
    return JOBS.renew(connection, job, lease_s, progress=progress)


def close_job(connection: Connection, job: Job, status: JobStatus, **columns: Any) -> bool:
    """False if the job is no longer this worker's. The caller then changes nothing else."""
    try:
        scans.lock_scan(connection, job.slide_id)
    except NotFoundError:
        return False
    return bool(JOBS.move(connection, JOBS.still_held(job), status, **columns))


def end_without_result(connection: Connection, job: Job, status: JobStatus, reason: str) -> None:
    if close_job(connection, job, status, reason=reason, progress=0, finished_at=now()):
        log.info("Slide %d is %s: %s", job.slide_id, status, reason)
        if not job.shadow:
            scans.end_without_result(connection, job.slide_id, State(status), reason)


def retry_or_fail(connection: Connection, settings: Settings, job: Job, cause: str) -> None:
    if job.attempts >= settings.max_attempts:
        end_without_result(connection, job, JobStatus.FAILED, f"Gave up after {job.attempts} attempts. {cause}")
    else:
        _queue_again(connection, job, cause, backoff_s(settings, job.attempts), job.attempts)


def hand_back(connection: Connection, job: Job, cause: str, delay_s: float = 0) -> None:
    """For causes that are not the slide's fault, so the attempt does not count."""
    _queue_again(connection, job, cause, delay_s, job.attempts - 1)


def _queue_again(connection: Connection, job: Job, cause: str, delay_s: float, attempts: int) -> None:
    if close_job(connection, job, JobStatus.QUEUED, reason=cause, progress=0, attempts=attempts, **due_in(delay_s)):
        log.info("Slide %d is queued: %s", job.slide_id, cause)
        if not job.shadow:
            scans.move(connection, job.slide_id, State.QUEUED, cause)
