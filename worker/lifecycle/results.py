"""Stores a job's result, and lets it replace the one that stood."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass

from sqlalchemy import Connection, insert

from worker.config.sections import Rule
from worker.config.settings import Settings
from worker.lifecycle import deliveries, scans
from worker.lifecycle.jobs import close_job
from worker.lifecycle.planning import plan_deliveries
from worker.results.record import Record
from worker.storage.reasons import DeliveryReason
from worker.storage.rows import Job, OfferedField, Result
from worker.storage.states import JobStatus, State
from worker.storage.tables import now, output_files, regions, results, review_fields


@dataclass(frozen=True)
class NewResult:
    record: Record
    files: Mapping[str, bytes]
    offered: Sequence[OfferedField]
    # Why there is no report, if there is none.
    undeliverable: str | None


def store_result(connection: Connection, settings: Settings, rule: Rule, job: Job, new: NewResult) -> Result | None:
    """None, and no change, if the job is no longer this worker's."""
    if not close_job(connection, job, JobStatus.ANALYZED, reason=None, progress=1, finished_at=now()):
        return None
    scan = scans.lock_scan(connection, job.slide_id)
    supersedes_id = None if job.shadow else scan.result_id
    own = {"job_id": job.id, "slide_id": scan.id, "shadow": job.shadow, "supersedes_id": supersedes_id}
    columns = {
        name: value for name, value in asdict(new.record).items() if name not in ("source", "status", "diagnosis")
    }
    children = {
        regions: columns.pop("regions"),
        review_fields: list(map(asdict, new.offered)),
        output_files: [{"name": name, "content": content} for name, content in new.files.items()],
    }
    columns |= own | {"undeliverable": new.undeliverable}
    result = Result.from_row(connection.execute(insert(results).values(columns).returning(results)).one())
    for table, rows in children.items():
        if rows:
            connection.execute(insert(table), [{"result_id": result.id, **row} for row in rows])
    if not job.shadow:
        deliveries.cancel_unsent(connection, scan.id, DeliveryReason.SUPERSEDED)
        incomplete = scan.incomplete or bool(result.unread_mm2)
        scans.move(connection, scan.id, State.ANALYZED, result.reason, result_id=result.id, incomplete=incomplete)
        plan_deliveries(connection, settings, rule, result)
    return result
