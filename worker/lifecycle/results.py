"""Stores a job's result, and lets it replace the one that stood."""

from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import Connection, Table, insert

from worker.config.sections import Rule
from worker.config.settings import Settings
from worker.lifecycle import deliveries, scans
from worker.lifecycle.jobs import close_job
from worker.lifecycle.planning import plan_deliveries
from worker.storage.rows import Job, Result
from worker.storage.states import JobStatus, State
from worker.storage.tables import now, results


def store_result(
    connection: Connection,
    settings: Settings,
    rule: Rule,
    job: Job,
    columns: Mapping[str, Any],
    children: Mapping[Table, Sequence[Mapping[str, Any]]],
) -> Result | None:
    """None, and no change, if the job is no longer this worker's. `children` are its regions, files and fields."""
    if not close_job(connection, job, JobStatus.ANALYZED, reason=None, progress=1, finished_at=now()):
        return None
    scan = scans.lock_scan(connection, job.slide_id)
    supersedes_id = None if job.shadow else scan.result_id
    own = {"job_id": job.id, "slide_id": scan.id, "shadow": job.shadow, "supersedes_id": supersedes_id}
    result = Result.from_row(connection.execute(insert(results).returning(results), {**own, **columns}).one())
    for table, rows in children.items():
        if rows:
            connection.execute(insert(table), [{"result_id": result.id, **row} for row in rows])
    if not job.shadow:
        deliveries.cancel_unsent(connection, scan.id, deliveries.SUPERSEDED)
        incomplete = scan.incomplete or bool(result.unread_mm2)
        scans.move(connection, scan.id, State.ANALYZED, result.reason, result_id=result.id, incomplete=incomplete)
        plan_deliveries(connection, settings, rule, result)
    return result
