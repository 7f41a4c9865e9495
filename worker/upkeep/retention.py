"""Removes pixels that are no longer needed, and takes in spool files that have no row."""

import os
import shutil
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from sqlalchemy import ColumnElement, Select, exists, select

from pipeline.errors import UnreadableError
from worker.context import Context
from worker.intake.receive import RECOVERED, Intake
from worker.lifecycle.instances import purge_files, read_remains
from worker.storage.case_tables import IS_OPEN, cases, slide_cases
from worker.storage.database import lock
from worker.storage.instances import load_instances
from worker.storage.spool import DISK_HEADROOM
from worker.storage.states import ACTIVE, OPEN_DELIVERIES, State
from worker.storage.tables import deliveries, instances, jobs, now, results, scans
from worker.upkeep.feature_limit import limit_features, remove_unrecorded_features

BATCH_SIZE = 200
# More than arrives between two looks at the disk.
OPEN_CASE_MARGIN_GB = 5
# Far longer than any transaction between a file's arrival and its row.
UNRECORDED_AFTER_S = 3600


def purge(context: Context) -> None:
    of_open_case = exists().where(slide_cases.c.id == scans.c.id, cases.c.id == slide_cases.c.case_id, IS_OPEN)
    is_recent = scans.c.finished_at > now() - timedelta(days=context.settings.open_case_limit_days)
    _purge_while(context, _past_retention(context, ~(is_recent & of_open_case)), lambda: True)
    make_room(context)
    limit_features(context)


def make_room(context: Context) -> None:
    """Slides that are kept only for their open case go, the oldest first, well before any feed would have to wait."""
    wanted_bytes = (DISK_HEADROOM * context.settings.min_free_gb + OPEN_CASE_MARGIN_GB) * 1e9

    def is_short() -> bool:
        return shutil.disk_usage(context.spool.folder).free < wanted_bytes

    if is_short():
        _purge_while(context, _past_retention(context).order_by(scans.c.finished_at), is_short)


def _past_retention(context: Context, *also: ColumnElement[bool]) -> Select[int, str]:
    cutoff = now() - timedelta(days=context.settings.retention_days)
    still_to_deliver = deliveries.c.status.in_(OPEN_DELIVERIES) | (deliveries.c.finished_at > cutoff)
    other_version = scans.alias()
    return select(scans.c.id, scans.c.source).where(
        *also,
        scans.c.purged_at.is_(None),
        scans.c.finished_at < cutoff,
        scans.c.active_at < cutoff,
        scans.c.state.in_([State.ANALYZED, State.SKIPPED]),
        ~scans.c.incomplete,
        ~scans.c.unsettled,
        ~exists().where(jobs.c.slide_id == scans.c.id, jobs.c.status.in_(ACTIVE)),
        ~exists().where(other_version.c.held_against_id == scans.c.id),
        ~exists().where(results.c.slide_id == scans.c.id, deliveries.c.result_id == results.c.id, still_to_deliver),
    )


def _purge_while(context: Context, due: Select[int, str], is_needed: Callable[[], bool]) -> None:
    while True:
        with context.database.read() as connection:
            batch = connection.execute(due.limit(BATCH_SIZE)).all()
        for slide in batch:
            if not is_needed():
                return
            with context.database.read() as connection:
                remains = read_remains(connection, load_instances(connection, context.spool, slide.id))
            with context.database.write() as connection:
                lock(connection, slide.source)
                if not connection.execute(due.where(scans.c.id == slide.id).with_for_update(key_share=True)).first():
                    continue
                purge_files(connection, slide.id, remains)
            context.spool.remove(remains)
        if len(batch) < BATCH_SIZE:
            return


def unrecorded_files(context: Context) -> list[Path]:
    """Left by a crash before a row's commit, or by restoring an older database. Either may be an only copy."""
    paths = list(context.spool.folder.glob("??/*.dcm"))
    with context.database.read() as connection:
        known = set(connection.scalars(select(instances.c.file_name).where(instances.c.file_name.is_not(None))))
    return [path for path in paths if path.name not in known]


def adopt_unrecorded(context: Context) -> None:
    context.spool.remove_abandoned_conversions(after_s=UNRECORDED_AFTER_S)
    remove_unrecorded_features(context)
    adopt(context, [path for path in unrecorded_files(context) if _age_s(path) > UNRECORDED_AFTER_S])


def adopt(context: Context, paths: list[Path]) -> None:
    """In order of arrival. Their reports wait for a reviewer. One that was sent again is a harmless repeat."""
    for path in sorted(paths, key=_age_s, reverse=True):
        # The rename lets only one sweep have it, and the new time keeps the others from finding it again.
        with suppress(FileNotFoundError, UnreadableError):
            os.utime(path)
            Intake(context).store_scan([path.rename(path.with_name(f"{uuid.uuid4().hex}.dcm"))], RECOVERED)


def _age_s(path: Path) -> float:
    try:
        return time.time() - path.stat().st_mtime
    except FileNotFoundError:
        return 0
