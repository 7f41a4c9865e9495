"""The life of an analysis job in the database."""

import logging
from typing import Any

from sqlalchemy import Connection, Row, bindparam, insert, select, update

from worker.config.sections import Rule
from worker.config.settings import Settings
from worker.db.history import NotFoundError, lock_slide, set_status
from worker.db.overview import is_paused
from worker.db.tables import ACTIVE, Priority, Status, jobs, now, slides
from worker.queue import leases

log = logging.getLogger(__name__)

PURGED = "Its pixels have been purged from the spool. Send the slide again to analyze it."
# How an analysis process tells its supervisor why it ended. The first is set by faulthandler.
EXIT_STALLED, EXIT_OUT_OF_MEMORY = 1, 70


def enqueue(connection: Connection, slide_id: int, rule: Rule) -> None:
    """Takes the place of any job that the slide has: that one would read the old input."""
    cancel_jobs(connection, slide_id)
    priority = connection.scalar(_PRIORITY, {"slide": slide_id})
    if rule.priority == "urgent" and priority != Priority.BACKFILL:
        priority = Priority.URGENT
    connection.execute(insert(jobs), {"slide_id": slide_id, "priority": priority})
    if rule.shadow_model and not rule.skip:
        connection.execute(insert(jobs), {"slide_id": slide_id, "priority": Priority.SHADOW, "shadow": True})
    set_status(connection, slide_id, Status.QUEUED)


def cancel_jobs(connection: Connection, slide_id: int) -> None:
    connection.execute(_CANCEL, {"slide": slide_id, "finished_at": now()})


def more_urgent_job(connection: Connection, job_id: int) -> int | None:
    own_priority = select(jobs.c.priority).where(jobs.c.id == job_id, leases.is_due(jobs)).scalar_subquery()
    waiting = select(jobs.c.id).where(leases.is_due(jobs), jobs.c.priority > own_priority)
    return connection.scalar(waiting.order_by(jobs.c.priority.desc(), jobs.c.id).limit(1))  # type: ignore[no-any-return]


def claim_job(connection: Connection, job_id: int, worker: str, lease_s: float) -> Row[Any] | None:
    slide_id = connection.scalar(select(jobs.c.slide_id).where(jobs.c.id == job_id, leases.is_due(jobs)))
    if slide_id is None or is_paused(connection):
        return None
    lock_slide(connection, slide_id)
    job = leases.claim(connection, jobs, job_id, worker, lease_s)
    if job and not job.shadow:
        set_status(connection, slide_id, Status.RUNNING)
    return job


def close_job(connection: Connection, job: Row[Any], **columns: Any) -> bool:
    """False if the job is no longer this worker's. The caller then changes nothing else."""
    try:
        lock_slide(connection, job.slide_id)
    except NotFoundError:
        return False
    return leases.change_if_held(connection, jobs, job, **columns)


def end_without_result(connection: Connection, job: Row[Any], status: Status, reason: str) -> None:
    _move(connection, job, {"status": status, "reason": reason, "finished_at": now()})


def retry_or_fail(connection: Connection, settings: Settings, job: Row[Any], cause: str) -> None:
    if job.attempts >= settings.max_attempts:
        end_without_result(connection, job, Status.FAILED, f"Gave up after {job.attempts} attempts. {cause}")
    else:
        _move(connection, job, leases.queued_again(cause, leases.backoff_s(settings, job.attempts)))


def hand_back(connection: Connection, job: Row[Any], cause: str, delay_s: float = 0) -> None:
    """For causes that are not the slide's fault, so the attempt does not count."""
    _move(connection, job, {**leases.queued_again(cause, delay_s), "attempts": job.attempts - 1})


def _move(connection: Connection, job: Row[Any], columns: dict[str, Any]) -> None:
    if close_job(connection, job, progress=0, **columns):
        log.info("Slide %d is %s: %s", job.slide_id, columns["status"], columns["reason"])
        if not job.shadow:
            set_status(connection, job.slide_id, columns["status"], columns["reason"])


_PRIORITY = select(slides.c.priority).where(slides.c.id == bindparam("slide"))
_CANCEL = (
    update(jobs).where(jobs.c.slide_id == bindparam("slide"), jobs.c.status.in_(ACTIVE)).values(status="cancelled")
)
