"""Copies an installation's database and spool: to a backup folder, back from one, or to another database."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from pathlib import Path

from pydantic import BaseModel, ValidationError
from sqlalchemy import Connection, inspect, select
from sqlalchemy.exc import DBAPIError

from pipeline.digests import file_sha256
from pipeline.errors import HistogateError
from worker.config.settings import Settings
from worker.context import Context
from worker.lifecycle.deliveries import having, hold_for_review, stop_running
from worker.lifecycle.scans import require_review
from worker.storage.database import SQLITE_FILE, Database, DatabaseError
from worker.storage.learning_tables import slide_features
from worker.storage.reasons import ReviewReason
from worker.storage.schema import metadata
from worker.storage.spool import Spool, dataset_bytes, private_folder, relative_path, sync_to_disk
from worker.storage.states import OPEN_DELIVERIES, RETIRED, State, Status
from worker.storage.tables import deliveries, instances, now, results, scans
from worker.upkeep.copying import copy_rows, require_empty
from worker.upkeep.ids import skip_used_ids
from worker.upkeep.retention import adopt, unrecorded_files

log = logging.getLogger(__name__)

MANIFEST_FILE = "backup.json"
PARTIAL_FILE = f"{SQLITE_FILE}.partial"
NAMED_FILES = select(instances.c.file_name, instances.c.slide_id, instances.c.size_bytes).where(
    instances.c.file_name.is_not(None)
)


class Manifest(BaseModel):
    """What a whole backup holds. Data folders, and backups of the first release, have none."""

    database_sha256: str
    # None for a file that was not in the spool when its turn came.
    spool_sha256: dict[str, str | None]


class BrokenBackupError(HistogateError):
    def __init__(self, folder: Path, flaw: str) -> None:
        super().__init__(f"Nothing was restored, because {folder} is not a whole backup: {flaw}")


def back_up(context: Context, folder: Path) -> None:
    """Safe while the service runs. The database gets its name last, so a backup that fails half way has none."""
    if folder.exists() and any(folder.iterdir()):
        raise HistogateError(f"{folder} is not empty. Back up to a new folder.")
    # One that awaits its upgrade is copied as it is.
    revision = context.database.known_revision()
    try:
        spool = Spool(Settings.model_construct(data_dir=folder.absolute()))
        with _opened(folder / PARTIAL_FILE) as copy:
            copy_rows(context.database, copy.upgrade(revision))
            with copy.read() as connection:
                slide_of_file = _named_files(connection)
        digests = {name: _copy_file(context.spool.path(name), spool) for name in slide_of_file}
        manifest = Manifest(database_sha256=file_sha256(folder / PARTIAL_FILE), spool_sha256=digests)
        (folder / MANIFEST_FILE).touch(0o600)
        (folder / MANIFEST_FILE).write_text(manifest.model_dump_json(indent=1))
        sync_to_disk(folder / MANIFEST_FILE)
        (folder / PARTIAL_FILE).rename(folder / SQLITE_FILE)
        sync_to_disk(folder)
    except (OSError, DBAPIError) as error:
        raise HistogateError(f"The backup failed, and {folder} cannot be restored: {_cause(error)}.") from error
    # A file that has no row any more was purged since the snapshot.
    with context.database.read() as connection:
        lost = {slide_id for name, slide_id in _named_files(connection).items() if digests.get(name, "") is None}
    if lost:
        raise HistogateError(
            f"The backup is written and can be restored, but the spool itself lacks files of {_slides(lost)}."
        )


def restore(folder: Path, context: Context) -> bool:
    """All or nothing. The backup is only read: an older one is upgraded in a copy.

    True if the spool shows that the service lived on after the backup. Unsent reports then wait for a reviewer.
    """
    manifest = _read_manifest(folder)
    require_empty(context.database)
    try:
        with _checked_copy(folder, manifest, context) as database, ExitStack() as undo:
            if manifest:
                absent = {name for name, digest in manifest.spool_sha256.items() if digest is None}
            else:
                absent = _check_by_rows(folder, database, context.settings)
            with database.read() as connection:
                files, images = _named_files(connection), set(connection.scalars(NAMED_FILES))
            if not manifest:
                absent |= {name for name in files.keys() - images if not _spool_file(folder, name).exists()}
            is_own_folder = folder.samefile(context.settings.data_dir)
            is_outlived = not is_own_folder and _has_changed(context.spool, images, absent)
            if is_outlived:
                _hold_unsent(database)
            for name in (name for name in files if name not in absent):
                if (target := context.spool.path(name)).exists():
                    digest: str | None = file_sha256(target)
                else:
                    if not target.parent.exists():
                        undo.callback(_remove_if_empty, target.parent)
                    # Left behind without its row, it would be taken in as a live image.
                    undo.callback(target.unlink, missing_ok=True)
                    digest = _copy_file(_spool_file(folder, name), context.spool)
                if digest is None or (manifest and digest != manifest.spool_sha256.get(name)):
                    flaw = "is damaged" if digest else "is missing"
                    raise BrokenBackupError(folder, f"the file {name} of slide {files[name]} {flaw}.")
            copy_rows(database, context.database)
            undo.pop_all()
    except (OSError, DBAPIError) as error:
        raise HistogateError(f"Nothing was restored: {_cause(error)}.") from error
    with context.database.write() as connection:
        skip_used_ids(connection)
    if without_files := {slide_id for name, slide_id in files.items() if name in absent}:
        log.warning("Files of %s were gone when the backup was made.", _slides(without_files))
    if is_outlived:
        adopt(context, unrecorded_files(context))
    return is_outlived


def _named_files(connection: Connection) -> dict[str, int]:
    """Images and features, each with its slide's id. An earlier revision has no features."""
    named = {row.file_name: row.slide_id for row in connection.execute(NAMED_FILES)}
    if inspect(connection).has_table(slide_features.name):
        named |= {row.file_name: row.id for row in connection.execute(select(*slide_features.c["file_name", "id"]))}
    return named


def _has_changed(spool: Spool, named: set[str], absent: set[str]) -> bool:
    """It has gained a file, or lost one. A file that was removed leaves its folder, which a fresh spool lacks."""
    present = {path.name for path in spool.folder.glob("??/*.dcm")}
    return bool(present - named) or any(spool.path(name).parent.exists() for name in named - absent - present)


def _hold_unsent(database: Database) -> None:
    """Also the reports that have yet to be made."""
    unsent = select(results.c.slide_id).join(deliveries).where(having(*OPEN_DELIVERIES))
    is_unfinished = scans.c.state.not_in([State.ANALYZED, State.SKIPPED, *RETIRED]) | scans.c.unsettled
    with database.write() as connection:
        stop_running(connection)
        for scan_id in connection.scalars(select(scans.c.id).where(is_unfinished | scans.c.id.in_(unsent))).all():
            require_review(connection, scan_id, ReviewReason.OUTLIVED)
            hold_for_review(connection, scan_id, ReviewReason.OUTLIVED)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def _read_manifest(folder: Path) -> Manifest | None:
    if (folder / PARTIAL_FILE).exists():
        raise BrokenBackupError(folder, "it was never finished.")
    if not (folder / SQLITE_FILE).exists():
        raise HistogateError(f"{folder} is not a backup: it has no {SQLITE_FILE}.")
    if not (folder / MANIFEST_FILE).exists():
        return None
    try:
        return Manifest.model_validate_json((folder / MANIFEST_FILE).read_bytes())
    except ValidationError as error:
        raise BrokenBackupError(folder, f"its {MANIFEST_FILE} is damaged.") from error


@contextmanager
def _checked_copy(folder: Path, manifest: Manifest | None, context: Context) -> Iterator[Database]:
    # Its name is fixed, so that the next restore removes what a killed one left.
    scratch = context.spool.folder / "restoring"
    shutil.rmtree(scratch, ignore_errors=True)
    try:
        copy = Path(shutil.copyfile(folder / SQLITE_FILE, private_folder(scratch) / SQLITE_FILE))
        # It holds the last transactions of a service that was killed.
        journal = folder / f"{SQLITE_FILE}-wal"
        has_journal = journal.exists() and journal.stat().st_size > 0
        if manifest and (has_journal or file_sha256(copy) != manifest.database_sha256):
            advice = f"If you have since used it as a data folder, delete its {MANIFEST_FILE}."
            raise BrokenBackupError(folder, f"its database is not the one that was backed up. {advice}")
        if has_journal:
            shutil.copyfile(journal, scratch / journal.name)
        with _opened(copy) as database:
            if not _is_sound(database):
                raise BrokenBackupError(folder, "its database is damaged or cut short.")
            yield database.upgrade()
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _is_sound(database: Database) -> bool:
    try:
        with database.read() as connection:
            return connection.exec_driver_sql("PRAGMA integrity_check").scalar() == "ok" and bool(database.revision())
    except (DBAPIError, DatabaseError):
        return False


def _check_by_rows(folder: Path, database: Database, settings: Settings) -> set[str]:
    """For a folder without a manifest. Returns the files that are rightly absent."""
    cutoff = now() - timedelta(days=settings.retention_days)
    is_expired = (
        scans.c.status.in_([Status.ANALYZED, Status.SKIPPED]) & ~scans.c.incomplete & (scans.c.finished_at < cutoff)
    )
    with database.read() as connection:
        if not any(connection.scalar(select(table.c.id).limit(1)) for table in metadata.sorted_tables):
            raise BrokenBackupError(folder, "its database is empty, as it is when a backup fails half way.")
        files = connection.execute(NAMED_FILES.add_columns(is_expired.label("is_expired")).join(scans)).all()
    absent, broken = set(), set()
    for file in files:
        path = _spool_file(folder, file.file_name)
        # It may have been purged while the backup ran, and would be purged here too.
        if file.is_expired and not path.exists():
            absent.add(file.file_name)
        elif not path.exists() or dataset_bytes(path) != file.size_bytes:
            broken.add(file.slide_id)
    if broken:
        advice = "To restore the rest, run `db upgrade` and `db backup` with it as --data-dir, and restore that backup."
        raise BrokenBackupError(folder, f"files of {_slides(broken)} are missing or cut short. {advice}")
    return absent


@contextmanager
def _opened(path: Path) -> Iterator[Database]:
    """Closing the last connection moves SQLite's journal into the file."""
    database = Database(f"sqlite:///{path.absolute()}")
    try:
        yield database
    finally:
        database.engine.dispose()


def _spool_file(folder: Path, file_name: str) -> Path:
    """Opening the folder as a `Spool` would write to it."""
    return folder / "spool" / relative_path(file_name)


def _copy_file(source: Path, spool: Spool) -> str | None:
    """Returns the copy's digest, or None if there is no such file."""
    staged = spool.incoming.folder / source.name
    try:
        original = source.open("rb")
    except FileNotFoundError:
        return None
    staged.touch(0o600)
    with original, staged.open("wb") as copy:
        shutil.copyfileobj(original, copy)
    sync_to_disk(staged)
    return file_sha256(spool.keep(staged))


def _cause(error: OSError | DBAPIError) -> str:
    """Further lines of a database's message may quote a row."""
    return str(error.orig if isinstance(error, DBAPIError) else error.strerror or error).splitlines()[0]


def _slides(ids: set[int]) -> str:
    more = f" and {len(ids) - 10} more" if len(ids) > 10 else ""
    return f"slide{'s' * (len(ids) > 1)} {', '.join(map(str, sorted(ids)[:10]))}{more}"
