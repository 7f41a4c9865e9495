"""Holds the kept features within their limit, and removes files that a crash left."""

import logging
from datetime import timedelta

from sqlalchemy import Select, func, select

from worker.context import Context
from worker.lifecycle.features import drop_features
from worker.storage.learning_tables import slide_diagnoses, slide_features
from worker.storage.states import JobStatus
from worker.storage.tables import jobs, now

log = logging.getLogger(__name__)

BATCH_SIZE = 200
# A slide that has no diagnosis by then is unlikely to get one.
DIAGNOSIS_DUE = timedelta(days=90)


def limit_features(context: Context) -> None:
    """The oldest go first, starting with those whose diagnosis is overdue. With a limit of 0, all go."""
    with context.database.read() as connection:
        used_bytes = int(connection.scalar(select(func.sum(slide_features.c.size_bytes))) or 0)
    excess_bytes, removed_count = used_bytes - context.settings.features_gb * 1e9, 0
    oldest = select(*slide_features.c["id", "size_bytes"]).order_by(slide_features.c.id).limit(BATCH_SIZE)
    is_diagnosed = select(slide_diagnoses).where(
        slide_diagnoses.c.id == slide_features.c.id, slide_diagnoses.c.diagnosis_id.is_not(None)
    )
    overdue = oldest.where(slide_features.c.created_at < now() - DIAGNOSIS_DUE, ~is_diagnosed.exists())
    for query in (overdue, oldest):
        while excess_bytes > 0 and (sizes := _remove_some(context, query, excess_bytes)):
            excess_bytes -= sum(sizes)
            removed_count += len(sizes)
    if removed_count:
        log.info("Removed the features of %d slides, to stay within features_gb.", removed_count)


def remove_unrecorded_features(context: Context) -> None:
    """The order of the three readings matters: a job ends and its file gets its row in one transaction."""
    scan_of_file = context.spool.feature_files()
    with context.database.read() as connection:
        being_analyzed = set(connection.scalars(select(jobs.c.slide_id).where(jobs.c.status == JobStatus.RUNNING)))
        known = set(connection.scalars(select(slide_features.c.file_name)))
    context.spool.remove(name for name in scan_of_file.keys() - known if scan_of_file[name] not in being_analyzed)


def _remove_some(context: Context, query: Select[int, int], excess_bytes: float) -> list[int]:
    sizes: dict[int, int] = {}
    with context.database.write() as connection:
        for scan_id, size_bytes in connection.execute(query).all():
            if sum(sizes.values()) < excess_bytes:
                sizes[scan_id] = size_bytes
        files = drop_features(connection, list(sizes))
    context.spool.remove(files)
    return list(sizes.values())
