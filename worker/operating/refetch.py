"""Fetches a purged slide from an archive again, to be looked at. That never starts an analysis or a report."""

import shutil
from contextlib import suppress
from functools import partial
from pathlib import Path

from sqlalchemy import func, select

from dicom_io.header import describe, identity, read_header
from dicom_io.network.errors import PeerError
from dicom_io.reading.fingerprint import fingerprint_of
from pipeline.errors import UnreadableError
from worker.context import Context
from worker.lifecycle import scans as scan_lifecycle
from worker.lifecycle.instances import replace_file
from worker.operating.actions import ActionError
from worker.operating.backfill import open_archive
from worker.storage.history import NotFoundError, record_event
from worker.storage.instances import identity_of
from worker.storage.spool import DISK_HEADROOM, dataset_sha256
from worker.storage.tables import instances, scans, studies

OTHER_IMAGES = "{} holds none of the images that were analyzed, or not all of them."
_IS_PURGED_IMAGE = instances.c.file_name.is_(None) & instances.c.skip_reason.is_(None)


def refetch(context: Context, slide_id: int, actor: str) -> None:
    """Asks one archive after the other, until every image that was purged is back."""
    lacking = (
        select(studies.c.study_uid, instances.c.series_uid)
        .select_from(instances.join(scans, scans.c.id == instances.c.slide_id).join(studies))
        .where(scans.c.id == slide_id, _IS_PURGED_IMAGE)
    )

    def wanted() -> tuple[str, ...]:
        with context.database.read() as connection:
            return tuple(connection.execute(lacking).first() or ())

    if not context.settings.archives:
        raise ActionError("The settings name no archive to fetch it from.")
    _require_room(context, slide_id)
    problems = []
    for source in context.settings.archives:
        if not (uids := wanted()):
            return
        archive = open_archive(context, source, use_move=False, store=partial(_take_back, context, slide_id, actor))
        try:
            archive.retrieve(*uids)
            problems.append(OTHER_IMAGES.format(source.name))
        except (PeerError, UnreadableError) as error:
            problems.append(str(error))
    if wanted():
        raise ActionError(f"The slide could not be fetched. {' '.join(problems)}")


def _require_room(context: Context, slide_id: int) -> None:
    """Looking at an old slide must never cost a scanner its new one."""
    size = select(func.sum(instances.c.size_bytes)).where(instances.c.slide_id == slide_id, _IS_PURGED_IMAGE)
    with context.database.read() as connection:
        size_bytes = int(connection.scalar(size) or 0)
    spool = context.spool
    if size_bytes and shutil.disk_usage(spool.folder).free - size_bytes < DISK_HEADROOM * spool.incoming.reserve_bytes:
        raise ActionError("The disk has too little room for it. Look at it in the archive's own viewer.")


def _take_back(context: Context, slide_id: int, actor: str, synced: Path, _sender: str) -> None:
    """Keeps only the very pixels that were purged. The archive may have rewritten the header, but not whose it is."""
    spool, header = context.spool, read_header(synced)
    own = instances.c.slide_id == slide_id, instances.c.sop_instance_uid == str(header.get("SOPInstanceUID"))
    spool.keep(synced)
    instance, is_kept = describe(header, spool.path(synced.name)), False
    try:
        sha256, fingerprint = dataset_sha256(instance.path), fingerprint_of(instance)
        with suppress(NotFoundError), context.database.write() as connection:
            scan = scan_lifecycle.lock_series(connection, slide_id)
            row = connection.execute(select(instances).where(*own, _IS_PURGED_IMAGE)).first()
            is_same = bool(row and row.sha256 == sha256)
            is_rewritten = bool(row and fingerprint and row.fingerprint == fingerprint.as_text())
            is_own = identity(header).is_same_patient_and_study(identity_of(connection, spool, scan))
            if row is None or not (is_same or (is_rewritten and is_own)):
                return
            replace_file(connection, row.id, instance, sha256, is_same=is_same)
            if scan.purged_at:
                record_event(connection, "fetched", slide_id, "From the archive, to be looked at.", actor)
            scan_lifecycle.note_pixels_back(connection, slide_id)
            is_kept = True
    finally:
        if not is_kept:
            spool.remove([synced.name])
