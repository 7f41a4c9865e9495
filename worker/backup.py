"""Copies a site's database and spool: to a backup folder, back from one, or to another database."""

import os
import shutil
from pathlib import Path

from sqlalchemy import func, insert, select, text

from pipeline.errors import HistogateError
from worker.config.settings import Settings
from worker.db.database import SQLITE_FILE, Database
from worker.db.tables import artifacts, instances, metadata, slides, workers
from worker.site import Site

ROWS_AT_ONCE, ARTIFACTS_AT_ONCE = 5000, 50


def back_up(site: Site, folder: Path) -> None:
    """Safe while the service runs. The backup is itself a data folder, with SQLite."""
    if folder.exists() and any(folder.iterdir()):
        raise HistogateError(f"{folder} is not empty. Back up to a new folder.")
    copy = Site.create(_settings_of(folder))
    copy_rows(site.database, copy.database)
    _copy_spool(site, copy, listed_in=copy)


def restore(folder: Path, site: Site) -> None:
    if not (folder / SQLITE_FILE).exists():
        raise HistogateError(f"{folder} is not a backup: it has no {SQLITE_FILE}.")
    backup = Site.open(_settings_of(folder))
    _require_empty(site.database)
    _copy_spool(backup, site, listed_in=backup)
    copy_rows(backup.database, site.database)


def copy_rows(source: Database, target: Database) -> None:
    """One snapshot of the source, in one transaction of the target."""
    _require_empty(target)
    with source.read() as reading, target.write() as writing:
        if source.is_sqlite:
            reading.exec_driver_sql("BEGIN")
        else:
            reading.execution_options(isolation_level="REPEATABLE READ")
        for table in reversed(metadata.sorted_tables):
            writing.execute(table.delete())
        for table in (table for table in metadata.sorted_tables if table is not workers):
            size = ARTIFACTS_AT_ONCE if table is artifacts else ROWS_AT_ONCE
            for rows in (
                reading.execute(select(table).order_by(table.c.id).execution_options(yield_per=size))
                .mappings()
                .partitions(size)
            ):
                writing.execute(insert(table), [dict(row) for row in rows])
            if not target.is_sqlite and (last_id := writing.scalar(select(func.max(table.c.id)))):
                writing.execute(
                    text("SELECT setval(pg_get_serial_sequence(:name, 'id'), :id)"), {"name": table.name, "id": last_id}
                )


def _settings_of(folder: Path) -> Settings:
    return Settings.model_construct(data_dir=folder.absolute())


def _require_empty(database: Database) -> None:
    with database.read() as connection:
        if connection.scalar(select(slides.c.id).limit(1)):
            raise HistogateError(f"{database.name} holds slides already. Use an empty database.")


def _copy_spool(source: Site, target: Site, listed_in: Site) -> None:
    with listed_in.database.read() as connection:
        names = connection.scalars(select(instances.c.file_name).where(instances.c.file_name.is_not(None))).all()
    for name in names:
        # A file may have been purged since the snapshot.
        if source.spool.path(name).exists() and not target.spool.path(name).exists():
            staged = Path(shutil.copy(source.spool.path(name), target.spool.incoming.folder / name))
            with staged.open("rb") as file:
                os.fsync(file.fileno())
            target.spool.keep(staged)
